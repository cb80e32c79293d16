"""A call whose parameters are remembered skips their checks. It must act as if it had not."""

import weakref

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import initfast
from initfast._engine import plans

from .support import DTYPES, assert_same_bits, numpy_dtype

CALLS = [
    ("uniform", {"low": -1, "high": 0.5}),
    ("normal", {"scale": np.float64(2)}),
    ("truncated_normal", {"cut": (-1, 3.0)}),
    ("truncated_normal", {"bounds": (-1, 3.0), "scale": 2}),
    ("he_normal", {"layout": "in_out", "negative_slope": 0.5}),
    ("xavier_uniform", {"fans": (3, 4)}),
    ("constant", {"value": 0.3}),
    ("ones", {}),
    ("zeros", {}),
    ("identity", {"gain": -0.3}),
    ("dirac", {"groups": 2, "gain": 3}),
]


@given(st.sampled_from(CALLS), st.sampled_from(DTYPES), st.integers(0, 70), st.booleans())
def test_repeat_equals_the_checked_call(call, dtype, columns, in_place):
    name, options = call
    shape = (6, columns) if name == "identity" else (6, columns, 3)
    scheme, generator, twin = getattr(initfast, name), *map(np.random.default_rng, [0, 0])
    results = []
    for _ in range(3):
        out = np.full(shape, 7, numpy_dtype(dtype)) if in_place else None
        results.append(scheme(size=shape, out=out, dtype=dtype, rng=generator, **options))
        assert out is None or results[-1] is out
    for result in results:
        plans.cache.clear()
        assert_same_bits(result, scheme(size=list(shape), dtype=dtype, rng=twin, **options))
    assert not np.shares_memory(*results[1:])


class Changing:
    value = 1.0

    def __float__(self):
        return self.value


def test_a_parameter_that_can_change_is_read_each_time_and_not_kept():
    scale = Changing()
    for scale.value in 1.0, 2.0:
        expected = initfast.normal(0, scale.value, 9, rng=0)
        assert_same_bits(initfast.normal(0, scale, 9, rng=0), expected)
        expected = initfast.he_normal((3, 3), fans=(scale.value, 1), rng=0)
        assert_same_bits(initfast.he_normal((3, 3), fans=(scale, 1), rng=0), expected)
    scale = weakref.ref(scale)
    assert scale() is None


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"size": (4, 1, 3)}, {"size": (4.0, 1, 3)}),
        ({"size": (4, 1, 3)}, {"size": (4, True, 3)}),
        ({"size": (4, 1, 3), "groups": 2}, {"size": (4, 1, 3), "groups": 2.0}),
        ({"size": (4, 1, 3), "threads": 1}, {"size": (4, 1, 3), "threads": 0}),
        ({"out": np.ones((4, 1, 3))}, {"out": np.ones((4, 1, 3), np.int64)}),
        ({"out": np.ones((4, 1, 3))}, {"out": np.frombuffer(bytes(96)).reshape(4, 1, 3)}),
        ({"out": np.ones((4, 1, 3))}, {"out": np.ones((4, 1, 3), "M8[s]")}),
        ({"out": np.ones((4, 1, 3))}, {"out": np.ones((4, 1, 3), "T")}),
        ({"out": np.ones((4, 1, 3), ml_dtypes.bfloat16)}, {"out": np.zeros((4, 1, 3), "V2")}),
        (
            {"out": np.ones((4, 1, 3), ml_dtypes.float8_e4m3fn)},
            {"out": np.ones((4, 1, 3), ml_dtypes.float8_e4m3fnuz)},
        ),
    ],
)
def test_lookalikes_are_still_refused(good, bad):
    initfast.dirac(**good)
    with pytest.raises((TypeError, ValueError), match=r"size|groups|threads|out"):
        initfast.dirac(**bad)


def test_lookalikes_get_their_own_values():
    for _ in range(2):
        signs = [np.signbit(initfast.constant(1, value)[0]) for value in (0, 0.0, -0.0)]
        assert signs == [False, False, True]
        expected = initfast.he_normal((5, 5), rng=0)
        for dtype, order in ("<f4", "C"), (">f4", "C"), ("<f4", "F"):
            out = np.empty((5, 5), dtype, order)
            np.testing.assert_array_equal(initfast.he_normal(out=out, rng=0), expected)
            np.testing.assert_array_equal(initfast.he_normal((5, 5), dtype=dtype, rng=0), expected)


def test_changing_a_result_changes_no_later_one():
    for _ in range(3):
        result = initfast.identity(4)
        np.testing.assert_array_equal(result, np.eye(4))
        result += 5
        result.resize(16, refcheck=False)
