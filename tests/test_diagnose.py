from functools import partial

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import initfast
from initfast._api import diagnose as _diagnose

DEEP = [256] * 21
UNIT_NORMAL = partial(initfast.normal, 0, 1)


@pytest.mark.parametrize(
    ("widths", "init", "activation", "verdict", "advice"),
    [
        (DEEP, initfast.xavier_uniform, "tanh", "healthy", "keep"),
        (DEEP, initfast.he_normal, "relu", "healthy", "keep"),
        (DEEP, initfast.lecun_normal, "selu", "healthy", "keep"),
        (DEEP, initfast.orthogonal, "linear", "healthy", "keep"),
        ([4000, 2000, 1], initfast.lecun_normal, "linear", "healthy", "keep"),
        ([784, 100, 10], initfast.small_normal, "tanh", "healthy", "keep"),
        (DEEP, initfast.small_normal, "tanh", "vanishing", "use initfast.xavier_uniform"),
        (DEEP, initfast.xavier_normal, "ReLU", "vanishing", "use initfast.he_normal"),
        (DEEP, initfast.xavier_uniform, "sigmoid", "vanishing", "another activation"),
        ([64] * 200, initfast.small_normal, "relu", "vanishing", "he_normal"),
        ([9, 1], initfast.zeros, "tanh", "vanishing", "xavier"),
        (DEEP, initfast.he_normal, "linear", "exploding", "use initfast.lecun_normal"),
        ([64] * 500, UNIT_NORMAL, "relu", "exploding", "he_normal"),
        (DEEP, UNIT_NORMAL, "sigmoid", "saturated", "xavier"),
        (DEEP, partial(initfast.uniform, -0.1, 0), "relu", "saturated", "he_normal"),
        (DEEP, initfast.zeros, "relu", "symmetric", "he_normal"),
        (DEEP, lambda shape: np.full(shape, 0.01), "tanh", "symmetric", "xavier"),
        (DEEP, lambda shape, rng: rng.normal(0, 1 / 16, shape), "tanh", "healthy", "keep"),
    ],
)
def test_verdicts(widths, init, activation, verdict, advice):
    diagnosis = initfast.diagnose(widths, init, activation, rng=0)
    assert diagnosis.verdict == verdict
    assert advice in diagnosis.advice


@pytest.mark.parametrize("activation", _diagnose._ACTIVATIONS)
def test_measurements_match_autograd_and_predictions(activation):
    widths, key, weights = [300, 1000, 800, 900], initfast.Key(0), []

    def init(size, rng):
        weights.append(initfast.he_normal(size, rng=rng, dtype="float64"))
        return weights[-1]

    def noise(width, name):
        return torch.tensor(
            initfast.normal(size=(512, width), rng=key.child(name), dtype="float64")
        )

    layers = initfast.diagnose(widths, init, activation, rng=key).layers
    function = {"linear": torch.clone, "gelu": torch.nn.GELU("tanh")}.get(activation)
    function = function or getattr(torch.nn.functional, activation)
    signal, sums = noise(300, "inputs").requires_grad_(), []
    for weight in weights:
        sums.append(signal @ torch.tensor(weight).T)
        signal = function(sums[-1])
    gradients = torch.autograd.grad(sums[-1], sums, noise(900, "gradient"))
    for layer, z, gradient in zip(layers, sums, gradients, strict=True):
        assert layer.variance == pytest.approx(z.var(correction=0).item(), rel=1e-9)
        assert layer.gradient_variance == pytest.approx(gradient.var(correction=0).item(), rel=1e-9)
        assert layer.predicted_variance == pytest.approx(layer.variance, rel=0.1)
        assert layer.distinct == layer.width == z.shape[1]


def test_worked_predictions():
    first, second = initfast.diagnose([900] * 3, initfast.fan_in_uniform, "relu", rng=0).layers
    assert first.predicted_variance == pytest.approx(1 / 3, rel=0.005)
    assert second.predicted_variance == pytest.approx(1 / 18, rel=0.005)
    (layer,) = initfast.diagnose([16, 4000], UNIT_NORMAL, "sigmoid", rng=0).layers
    assert layer.saturated == pytest.approx(0.303, abs=0.01)  # P(|a sum of 16 products| > 4)


def test_table_and_plot():
    diagnosis = initfast.diagnose([8, 16, 4], initfast.ones, "tanh", rng=0)
    header, first, second, last = str(diagnosis).splitlines()
    assert len(header.split()) == len(first.split()) == 7
    assert (second.split()[:2], second.split()[-1]) == (["2", "4"], "1")
    assert last == "symmetric: use initfast.xavier_uniform"
    (ax,) = diagnosis.plot(Figure().subplots()).axes
    assert list(ax.lines[0].get_ydata()) == [layer.variance for layer in diagnosis.layers]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([8], initfast.ones, "tanh"), "widths"),
        (([8, 0], initfast.ones, "tanh"), "widths"),
        (([8, 4], "he", "tanh"), "init"),
        (([8, 4], lambda shape: np.ones(3), "tanh"), "init"),
        (([8, 4], initfast.ones, "step"), "activation.*'relu'"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        initfast.diagnose(*arguments)
