"""initfast.keras against Keras's own. test_backends.py runs this once for each backend."""

import inspect

import keras
import numpy as np
import pytest
from scipy import stats

import initfast
import initfast.keras as ours

from ..golden import assert_pinned
from ..support import assert_same_bits

stock = keras.initializers
NAMES = [
    name
    for name, kind in vars(stock).items()
    if inspect.isclass(kind) and "seed" in inspect.signature(kind).parameters
]
CALLS = [
    *((name, {}) for name in NAMES if name[0].isupper() and name != "OrthogonalInitializer"),
    ("RandomNormal", {"mean": 1, "stddev": 2}),
    ("TruncatedNormal", {"mean": 1, "stddev": 2}),
    ("RandomUniform", {"minval": 1, "maxval": 3}),
    ("Orthogonal", {"gain": -2}),
    ("VarianceScaling", {"scale": 3, "mode": "fan_out", "distribution": "untruncated_normal"}),
    ("VarianceScaling", {"mode": "fan_avg", "distribution": "normal"}),
]
WITH_AXES = [("HeUniform", {"input_axes": [0], "output_axes": [-1]})]
if "input_axes" not in inspect.signature(stock.HeUniform).parameters:  # as in Keras 3.10
    WITH_AXES = []


def values(tensor):
    return np.asarray(keras.ops.convert_to_numpy(tensor))


def test_every_name():
    assert len(NAMES) > 20
    assert all(issubclass(getattr(ours, name), getattr(stock, name)) for name in NAMES)


@pytest.mark.parametrize(("name", "options"), CALLS + WITH_AXES)
@pytest.mark.parametrize("shape", [(3, 2, 100, 150), (90_000,)])
def test_distribution_is_kerass(name, options, shape):
    initializers = [getattr(module, name)(seed=1, **options) for module in (ours, stock)]
    if name == "Orthogonal" and len(shape) == 1:
        with pytest.raises(ValueError, match="at least two-dimensional"):
            initializers[0](shape)
        return
    actual, expected = (each(shape) for each in initializers)
    assert (type(actual), actual.dtype, actual.shape) == (
        type(expected),
        expected.dtype,
        expected.shape,
    )
    actual, expected = values(actual).ravel(), values(expected).ravel()
    assert stats.ks_2samp(actual, expected).pvalue > 1e-4
    assert actual.std() == pytest.approx(expected.std(), rel=0.012)
    is_left_to_keras = "input_axes" in options and len(shape) == 1  # one axis has both roles
    assert np.array_equal(actual, expected) == is_left_to_keras


def test_a_dense_layer_has_kerass_layout():
    layer = keras.layers.Dense(16, kernel_initializer=ours.HeNormal(0), dtype="bfloat16")
    layer.build((None, 4096))
    assert values(layer.kernel).astype(float).std() == pytest.approx(0.0221, rel=0.01)


def test_seeds():
    def unseeded(seed):
        keras.utils.set_random_seed(seed)
        return [values(ours.HeNormal()((9, 9))).tobytes() for _ in range(2)]

    assert unseeded(0) == unseeded(0) and len({*unseeded(0), *unseeded(1)}) == 4
    expected = initfast.normal(0, 0.05, 300, rng=initfast.Key.from_bits(7))
    fixed, moving = ours.RandomNormal(seed=7), ours.RandomNormal(seed=keras.random.SeedGenerator(7))
    for initializer in fixed, fixed, moving:
        assert_same_bits(values(initializer((300,))), expected)
    assert_same_bits(
        values(moving((300,))), initfast.normal(0, 0.05, 300, rng=initfast.Key.from_bits(2**32 + 7))
    )


def test_golden_digests():
    def drawn(calls):
        for name, options in calls:
            if name != "Orthogonal":
                yield values(getattr(ours, name)(seed=7, **options)((3, 5, 40))).tobytes()

    assert_pinned("keras without axes", drawn(CALLS))
    if WITH_AXES:
        assert_pinned("keras", drawn(CALLS + WITH_AXES))


def test_a_saved_model_keeps_its_initializers(tmp_path):
    keras.utils.set_random_seed(0)
    first, second = ours.GlorotUniform(3), ours.Orthogonal(seed=keras.random.SeedGenerator(1))
    model = keras.Sequential(
        [
            keras.Input((5, 4)),
            keras.layers.LSTM(6, kernel_initializer=first, recurrent_initializer=second),
        ]
    )
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    cell = loaded.layers[0].cell
    assert (type(cell.kernel_initializer), type(cell.recurrent_initializer)) == (
        type(first),
        type(second),
    )
    assert_same_bits(values(cell.kernel_initializer((4, 24))), values(cell.kernel))
    assert_same_bits(values(loaded(np.ones((1, 5, 4)))), values(model(np.ones((1, 5, 4)))))


def test_orthogonal_is_orthogonal_and_follows_its_seed():
    first, again, other = (values(ours.Orthogonal(2, seed)((3, 20, 8))) for seed in (1, 1, 2))
    np.testing.assert_allclose(np.einsum("abi,abj", first, first), 4 * np.eye(8), atol=1e-5)
    assert np.array_equal(first, again) and not np.allclose(first, other)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="only JAX traces a seed")
def test_a_traced_seed():
    import jax

    seeds = keras.random.SeedGenerator(0)

    def draw(state):
        with keras.StatelessScope([(seeds.state, state)]):
            return ours.HeNormal(seeds)((9, 9))

    traced = jax.jit(draw)(np.array([5, 0], np.uint32))
    assert_same_bits(values(traced), values(ours.HeNormal(5)((9, 9))))


def test_a_layer_that_is_built_while_keras_traces():
    class Outer(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(
                8, kernel_initializer=ours.HeNormal(keras.random.SeedGenerator(1))
            )

        def call(self, x):
            return self.dense(x)

    (layer := Outer())(keras.Input((400,)))
    assert values(layer.dense.kernel).std() == pytest.approx((2 / 400) ** 0.5, rel=0.05)
