"""initfast.random against numpy.random."""

# ruff: noqa: NPY002

import copy
import inspect
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import stats

import initfast
from initfast import random as ours

from .support import assert_same_bits

shapes = st.lists(st.integers(0, 3), max_size=3).map(tuple)
sizes = (
    st.none()
    | shapes
    | st.sampled_from([0, 4, np.int8(3), [2, 3], -1, (2, -1), 2.0, "3", True, np.array([2, 3])])
)
numbers = st.floats(-9, 9) | st.sampled_from(
    [
        0,
        -0.0,
        3,
        True,
        np.float32(2),
        np.int8(1),
        math.inf,
        -math.inf,
        math.nan,
        1e308,
        -1e308,
        10**400,
    ]
)
parameters = (
    numbers
    | arrays.arrays(st.sampled_from([float, np.float32]), shapes, elements=st.integers(-1, 9))
    | arrays.arrays(float, shapes, elements=st.sampled_from([1, 2, math.nan, math.inf]))
    | st.sampled_from(
        [[1, 2, 3], (0.5,), "1", "a", None, 1j, [1j], Decimal(2), [[1], [2, 3]], range(3)]
    )
)
dtypes = st.sampled_from(
    [np.float64, np.float32, "float32", "d", float, np.float16, int, None, "no"]
)
outs = st.sampled_from(
    [None] * 4
    + [
        np.zeros((2, 3)),
        np.zeros((3, 2)).T,
        np.zeros(4, "f"),
        np.zeros(8)[::2],
        np.zeros(()),
        [0.0],
        np.frombuffer(bytes(32)),
    ]
)


def outcome(function, *args):
    try:
        with np.errstate(all="ignore"):
            result = function(*args)
    except Exception as error:
        return type(error), str(error)
    is_out = any(result is arg for arg in args)
    return type(result), np.shape(result), np.result_type(result), is_out, np.isnan(result).tolist()


@settings(max_examples=1500)
@example("normal", False, "a", [[1], [2, 3]], None)
@given(st.sampled_from(["normal", "uniform"]), st.booleans(), parameters, parameters, sizes)
def test_two_parameters(name, is_global, first, second, size):
    pair = (ours, np.random) if is_global else (ours.default_rng(0), np.random.default_rng(0))
    np.random.seed(0)
    actual, expected = (outcome(getattr(each, name), first, second, size) for each in pair)
    has_infinities = any(
        np.isinf(each).any() for each in (first, second) if isinstance(each, float | np.ndarray)
    )
    assert actual[: 4 if has_infinities else 5] == expected[: 4 if has_infinities else 5]


@settings(max_examples=600)
@given(st.sampled_from(["random", "standard_normal"]), sizes, dtypes, outs)
def test_standard_methods(name, size, dtype, out):
    pair = ours.default_rng(0), np.random.default_rng(0)
    actual, expected = (outcome(getattr(each, name), size, dtype, out) for each in pair)
    assert actual == expected


@given(st.sampled_from(["random", "standard_normal", "rand", "randn"]), st.lists(sizes, max_size=2))
def test_standard_functions(name, args):
    args = args if name.startswith("rand") and name != "random" else args[:1]
    assert outcome(getattr(ours, name), *args) == outcome(getattr(np.random, name), *args)


@pytest.mark.parametrize("name", ["random", "standard_normal", "uniform", "normal"])
def test_signature_starts_as_numpys(name):
    mine, theirs = (
        [(p.name, p.default) for p in inspect.signature(getattr(rng, name)).parameters.values()]
        for rng in (ours.default_rng(), np.random.default_rng())
    )
    assert mine[: len(theirs)] == theirs


def test_distributions():
    rng, n = ours.default_rng(0), 200_000
    loc, scale = np.array([-3, 0, 50]), np.array([[0.1], [7]])
    np.random.seed(0)
    for values, expected in [
        (rng.random(n), stats.uniform()),
        (rng.standard_normal(n, np.float32), stats.norm()),
        (rng.uniform(-2, 5, n), stats.uniform(-2, 7)),
        (rng.normal(3, 0.5, n), stats.norm(3, 0.5)),
        ((rng.normal(loc, scale, (n, 2, 3)) - loc) / scale, stats.norm()),
        ((rng.uniform(loc, loc + scale, (n, 2, 3)) - loc) / scale, stats.uniform()),
        (ours.randn(n), stats.norm()),
        (ours.uniform(5, -2, n), stats.uniform(-2, 7)),
    ]:
        assert stats.kstest(values.ravel(), expected.cdf).pvalue > 1e-3


@pytest.mark.parametrize("loc", [1, [1, 2, 3]])
def test_dtype_and_out(loc):
    expected = ours.default_rng(0).normal(loc, 2, (5, 3))
    for dtype in "float32", "bfloat16":
        values = ours.default_rng(0).normal(loc, 2, (5, 3), dtype=dtype)
        assert values.dtype == dtype
        np.testing.assert_allclose(values.astype(float), expected, rtol=0.01)
    for out in np.empty((3, 5)).T, torch.empty(5, 3, dtype=torch.float64):
        assert ours.default_rng(0).normal(loc, 2, out=out) is out
        np.testing.assert_array_equal(out, expected)
    with pytest.raises(ValueError, match="dtype"):
        ours.normal(loc, out=np.empty(3), dtype="float32")


def test_each_call_is_the_cores_with_the_generators_next_key():
    rng, twin = ours.default_rng(5), np.random.default_rng(5)
    assert_same_bits(rng.normal(1, 2, 300), initfast.normal(1, 2, 300, rng=twin, dtype=float))
    assert rng.integers(2**60) == twin.integers(2**60)
    np.random.seed(5)
    first = ours.randn(300)
    ours.seed(5)
    assert_same_bits(initfast.normal(size=300, rng=np.random, dtype=float), first)
    assert_same_bits(initfast.normal(size=300, rng=np.random.RandomState(5), dtype=float), first)


@pytest.mark.parametrize(
    "name", ["normal", "uniform", "random", "standard_normal", "rand", "randn"]
)
def test_functions_follow_the_global_seed_and_advance_it(name):
    def two_draws(seed):
        np.random.seed(seed)
        return [getattr(ours, name)() for _ in range(2)]

    assert two_draws(0) == two_draws(0) and len({*two_draws(0), *two_draws(1)}) == 4


@pytest.mark.parametrize("name", ["normal", "uniform"])
def test_numpy_scalars_act_as_numbers_and_arrays_must_fit_the_dtype(name):
    def draw(*parameters, dtype):
        return getattr(ours.default_rng(0), name)(*parameters, 9999, dtype=dtype)

    for dtype in "bfloat16", "float32":
        assert_same_bits(
            draw(np.int8(0), np.float32(0.75), dtype=dtype), draw(0, 0.75, dtype=dtype)
        )
    for second, message in (np.float32(1e-9), "zeros"), ([1e-9], "zeros"), ([1e6], "overflows"):
        with pytest.raises(ValueError, match=message):
            draw(0, second, dtype="Half")


def test_it_is_a_generator():
    rng = ours.default_rng(0)
    assert isinstance(rng, np.random.Generator) and ours.default_rng(rng) is rng
    twins = pickle.loads(pickle.dumps(rng)), copy.deepcopy(rng), rng
    assert len({(type(twin), twin.normal()) for twin in twins}) == 1
    assert len({child.normal() for child in rng.spawn(3) if type(child) is ours.Generator}) == 3
    expected = ours.default_rng(1).standard_normal(9)
    assert_same_bits(stats.norm.rvs(size=9, random_state=ours.default_rng(1)), expected)


def test_threads_share_out_the_same_draws():
    shared, alone = ours.default_rng(0), ours.default_rng(0)
    with ThreadPoolExecutor(8) as pool:
        drawn = set(pool.map(lambda _: shared.random(5000)[-1], range(500)))
    assert drawn == {alone.random(5000)[-1] for _ in range(500)}
