import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import initializers as stock
from scipy import stats

import initfast
import initfast.jax as ours

from ..support import DTYPES, assert_same_bits

KEY = jax.random.key(0)
NAMES = [name for name in dir(stock) if name[0].islower()]
PRESETS = [
    name for name in NAMES if name.split("_")[0] in ("glorot", "xavier", "he", "kaiming", "lecun")
]
CALLS = [
    *((name, ()) for name in [*PRESETS, "uniform", "normal", "truncated_normal", "orthogonal"]),
    ("uniform", (-3,)),
    ("normal", (jnp.float32(2),)),
    ("truncated_normal", (0.5, None, -1, 3)),
    ("variance_scaling", (3, "fan_geo_avg", "normal", (0, 1), 3, 2)),
    ("variance_scaling", (jnp.float32(4), "fan_out", "uniform")),
    ("he_normal", (-1, 0)),
    ("orthogonal", (2, 1)),
    ("delta_orthogonal", (2,)),
]


def same(actual, expected):
    assert_same_bits(np.asarray(actual), np.asarray(expected))


@pytest.mark.parametrize("name", NAMES)
def test_signature_is_jaxs(name):
    def summary(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert summary(getattr(ours, name)) == summary(getattr(stock, name))
    if name in PRESETS:
        assert summary(getattr(ours, name)()) == summary(getattr(stock, name)())


@pytest.mark.parametrize(("name", "args"), CALLS)
def test_distribution_is_jaxs(name, args):
    actual, expected = (
        np.asarray(getattr(m, name)(*args)(KEY, (3, 4, 100, 150))) for m in (ours, stock)
    )
    assert actual.dtype == expected.dtype
    assert not np.array_equal(actual, expected)
    assert stats.ks_2samp(actual.ravel(), expected.ravel()).pvalue > 1e-4
    assert actual.std() == pytest.approx(expected.std(), rel=0.01)
    if name == "delta_orthogonal":
        np.testing.assert_array_equal(actual == 0, expected == 0)


def test_orthogonal_columns():
    matrix = np.moveaxis(ours.orthogonal(2, column_axis=1)(KEY, (5, 7, 6)), 1, -1).reshape(30, 7)
    np.testing.assert_allclose(matrix.T @ matrix, 4 * np.eye(7), atol=1e-5)


def outcome(module, name, args, *call):
    try:
        result = getattr(module, name)(*args)(*call)
    except Exception as error:
        return type(error), str(error)
    return result.shape, result.dtype


@pytest.mark.parametrize(
    "name", ["uniform", "truncated_normal", "he_uniform", "orthogonal", "delta_orthogonal"]
)
@pytest.mark.parametrize(
    "call",
    [
        *(
            (KEY, shape)
            for shape in [(), (3,), (0, 3), [2, np.int32(3)], (3, 5, 4), (3, -1), (2.0, 3)]
        ),
        *((KEY, (3, 4, 5), dtype) for dtype in [jnp.int32, jnp.complex64, jnp.float16, "float32"]),
        *((key, (3, 4, 5)) for key in [0, jax.random.split(KEY), jax.random.PRNGKey(0)]),
        (jax.random.key(0, impl="rbg"), (3, 4, 5)),
    ],
)
def test_shapes_dtypes_and_errors_are_jaxs(name, call):
    expected = outcome(stock, name, (), *call)
    if "orthogonal" in name and call[-1] is jnp.float16:  # JAX has no QR for it
        expected = (3, 4, 5), np.float16
    assert outcome(ours, name, (), *call) == expected


@pytest.mark.parametrize(
    "args", [(1, "fan", "normal"), (1, "fan_in", "t"), (1, "fan_in", "normal", 5)]
)
def test_bad_options_raise_jaxs_errors(args):
    actual, expected = (outcome(m, "variance_scaling", args, KEY, (3, 4)) for m in (ours, stock))
    assert actual == expected
    assert issubclass(actual[0], Exception)


@pytest.mark.parametrize("dtype", DTYPES)
def test_initfast_key_gives_numpys_bits(dtype):
    key, shape = initfast.Key(3), (3, 40, 50)
    options = {"size": shape, "rng": key, "dtype": dtype}
    truncated = {"factor": 2, "distribution": "truncated_normal", "layout": "in_out"}
    with jax.enable_x64(dtype == "float64"):
        for init, expected in [
            (ours.uniform(0.5), initfast.uniform(0, 0.5, **options)),
            (ours.normal(0.5), initfast.normal(0, 0.5, **options)),
            (ours.truncated_normal(0.5), initfast.truncated_normal(0, 0.5, **options)),
            (ours.glorot_uniform(), initfast.glorot_uniform(layout="in_out", **options)),
            (ours.he_normal(), initfast.variance_scaling(**truncated, **options)),
            (ours.orthogonal(), initfast.orthogonal(layout="in_out", **options)),
            (ours.delta_orthogonal(), initfast.delta_orthogonal(layout="in_out", **options)),
            (ours.ones, initfast.ones(**options)),
        ]:
            same(init(key, shape, dtype), expected)
            same(jax.jit(init, static_argnums=(1, 2))(key, shape, dtype), expected)


def test_key_is_the_jax_keys_words():
    expected = initfast.normal(0, 1, 9, rng=initfast.Key.from_bits(7 << 32))
    for key in jax.random.key(7), jax.random.PRNGKey(7), np.array([0, 7], np.uint32):
        same(ours.normal(1)(key, (9,)), expected)


@pytest.mark.parametrize("init", [ours.he_normal(), ours.orthogonal()])
def test_transformations(init):
    draw = functools.partial(init, shape=(5, 33))
    keys = jax.random.split(KEY, (2, 3))
    expected = np.array([[draw(key) for key in row] for row in keys])
    assert len({block.tobytes() for block in expected.reshape(6, -1)}) == 6
    nested = jax.vmap(jax.vmap(draw))
    for stacked in nested(keys), jax.jit(nested)(keys), jax.lax.map(jax.vmap(draw), keys):
        same(stacked, expected)
    same(jax.vmap(draw, in_axes=1)(jax.random.key_data(keys[0]).T), expected[0])
    same(jax.grad(lambda x: (x * draw(keys[0, 0])).sum())(jnp.ones((5, 33))), expected[0, 0])
    assert jax.eval_shape(functools.partial(init, shape=(2**20, 2**20)), KEY).shape == (
        2**20,
        2**20,
    )


def test_traced_scale():
    def norm(scale):
        return jnp.sum(ours.normal(scale)(KEY, (9,)) ** 2)

    assert float(jax.jit(jax.grad(norm))(3.0)) == pytest.approx(6 * float(norm(1.0)), rel=1e-5)


@pytest.mark.parametrize("scale", [1e5, 1e-8])
def test_an_array_variance_beyond_the_dtypes_range(scale):
    values = ours.variance_scaling(jnp.float32(scale), "fan_in", "normal")(
        KEY, (4, 4000), "float16"
    )
    assert np.asarray(values, float).std() == pytest.approx((scale / 4) ** 0.5, rel=0.02)
