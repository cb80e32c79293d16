import numpy as np
import pytest

import initfast
from initfast import Layout

from .support import assert_same_bits

SHAPE = (200, 50, 3, 2)  # fans 300 and 1200


@pytest.mark.parametrize(
    ("name", "options", "bound"),
    [  # each worked out from its paper's formula
        ("fan_in_uniform", {}, 0.0577350269190),
        ("xavier_uniform", {}, 0.0632455532034),
        ("glorot_uniform", {"gain": 2}, 0.1264911064067),
        ("lecun_uniform", {}, 0.1),
        ("he_uniform", {}, 0.1414213562373),
        ("kaiming_uniform", {"mode": "fan_out"}, 0.0707106781187),
        ("he_uniform", {"negative_slope": 5**0.5}, 0.0577350269190),
        ("xavier_uniform", {"fans": (2, 4)}, 1.0),
        ("variance_scaling", {"distribution": "uniform", "mode": "fan_geo_avg", "factor": 2}, 0.1),
    ],
)
def test_uniform_schemes(name, options, bound):
    values = getattr(initfast, name)(SHAPE, rng=0, dtype="float64", **options)
    unit = initfast.uniform(-1, 1, SHAPE, rng=0, dtype="float64")
    np.testing.assert_allclose(values, bound * unit, rtol=1e-11)


@pytest.mark.parametrize(
    ("name", "options", "deviation"),
    [
        ("xavier_normal", {}, 0.0365148371670),
        ("glorot_normal", {"gain": 0.5}, 0.0182574185835),
        ("lecun_normal", {}, 0.0577350269190),
        ("he_normal", {}, 0.0816496580928),
        ("kaiming_normal", {"mode": "fan_out", "negative_slope": 0.75}, 0.0326598632371),
        ("he_normal", {"layout": "in_out"}, 0.0081649658093),
        ("msra", {}, 0.0516397779494),
        ("small_normal", {}, 0.01),
        ("variance_scaling", {}, 0.0577350269190),
    ],
)
def test_normal_schemes(name, options, deviation):
    values = getattr(initfast, name)(SHAPE, rng=0, dtype="float64", **options)
    unit = initfast.normal(size=SHAPE, rng=0, dtype="float64")
    np.testing.assert_allclose(values, deviation * unit, rtol=1e-11)


def test_truncated_scheme_restores_the_variance():
    values = initfast.variance_scaling((2**22, 1), distribution="truncated_normal", rng=0)
    assert values.var() == pytest.approx(1, abs=2e-3)
    assert abs(values).max() == pytest.approx(2.27369, abs=1e-4)


def test_shards_take_their_fans_from_the_whole():
    for left in range(0, 4096, 1024):
        shard = initfast.xavier_normal((32, 4096), region=np.s_[:, left : left + 1024], rng=0)
        assert shard.std() == pytest.approx(0.0220, rel=0.015)


@pytest.mark.parametrize(
    ("shape", "layout", "expected"),
    [
        ((4096, 1024), "out_in", (1024, 4096)),
        ((4096, 1024), "in_out", (4096, 1024)),
        ((3, 3, 16, 32), "in_out", (144, 288)),
        ((4, 1, 3, 3), Layout(in_axis=1, out_axis=0, groups=4), (9, 9)),
        ((8, 3, 5), Layout(in_axis=0, out_axis=1, groups=2, group_axis=0), (20, 15)),
        ((8, 2048, 512), Layout(in_axis=2, out_axis=1, batch_axis=0), (512, 2048)),
        ((64, 4, 16), Layout(in_axis=0, out_axis=[-2, -1]), (64, 64)),
        ((7,), Layout(in_axis=0, out_axis=()), (7, 1)),
    ],
)
def test_fans(shape, layout, expected):
    assert initfast.fans(shape, layout=layout) == expected
    by_layout = initfast.xavier_normal(shape, layout=layout, rng=0)
    assert_same_bits(by_layout, initfast.xavier_normal(shape, fans=expected, rng=0))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_empty_shapes_come_back_as_they_are(shape):
    for scheme in (
        initfast.xavier_uniform,
        initfast.he_normal,
        initfast.orthogonal,
        initfast.identity,
    ):
        assert scheme(shape).shape == shape
    assert initfast.sparse(shape, sparsity=0.5).shape == shape


def test_gain():
    names = ["linear", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"]
    expected = [1, 1, 1, 5 / 3, 2**0.5, (2 / 1.0001) ** 0.5, 0.75]
    assert [initfast.gain(name) for name in names] == pytest.approx(expected, rel=1e-15)
    assert initfast.gain("leaky_relu", 3) == pytest.approx(0.2**0.5)


def test_for_activation():
    for scheme, names in {
        initfast.xavier_uniform: ["sigmoid", "Tanh"],
        initfast.he_normal: ["relu", "LeakyReLU", "gelu", "silu"],
        initfast.lecun_normal: ["selu", "linear"],
    }.items():
        assert all(initfast.for_activation(name) is scheme for name in names)


def test_names_in_any_letter_case():
    names = {"mode": "fan_avg", "distribution": "uniform", "layout": "in_out", "dtype": "bfloat16"}
    shouted = {keyword: name.upper() for keyword, name in names.items()}
    first, second = (initfast.variance_scaling((3, 9), rng=0, **each) for each in (names, shouted))
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize("name", ["ReLU", "GELU", "SiLU", "swish", "mish", "elu", "relu6", "PReLU"])
def test_gain_agrees_with_the_scheme_for_an_activation(name):
    scaled = initfast.lecun_normal((9, 9), gain=initfast.gain(name), rng=0)
    np.testing.assert_allclose(scaled, initfast.for_activation(name)((9, 9), rng=0), rtol=1e-6)
    assert initfast.gain("LeakyReLU", 0.5) == initfast.gain("prelu", 0.5) == 1.6**0.5
