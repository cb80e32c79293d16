import math

import numpy as np
import pytest

import initfast

from .support import DTYPES, INF, assert_same_bits, numpy_dtype


def test_absolute_bounds_that_no_draw_reaches():
    options = {"size": 2**20, "dtype": "bfloat16", "rng": 0}
    values = initfast.truncated_normal(0, 0.02, bounds=(-2, 2), **options)
    assert_same_bits(values, initfast.normal(0, 0.02, **options))
    assert values.astype(float).std() == pytest.approx(0.02, rel=3e-3)
    assert abs(values.astype(float)).max() < 0.13


def test_cut_is_in_units_of_scale():
    values = initfast.truncated_normal(0, 0.02, 2**20, cut=2, rng=0)
    assert_same_bits(values, initfast.truncated_normal(0, 0.02, 2**20, rng=0))
    assert 0.0399 < abs(values).max() < 0.04
    assert values.std() == pytest.approx(0.01759, rel=2e-3)


def test_far_interval_with_a_huge_end():
    values = initfast.truncated_normal(size=2**20, bounds=(5.5, 1e6), rng=0)
    assert values.mean() == pytest.approx(5.671, abs=1e-3)
    assert values.max() < 9


def test_bfloat16_uniform_has_no_pile_at_the_top():
    values = initfast.uniform(size=10**7, dtype="bfloat16", rng=0).astype(np.float32)
    distinct, counts = np.unique(values, return_counts=True)
    assert (distinct[0] > 0, distinct[-1]) == (True, 1 - 2**-8)
    assert counts[-1] / counts[-2] == pytest.approx(1.5, abs=0.04)
    assert values.mean(dtype=float) == pytest.approx(0.5, abs=3e-4)


def test_bfloat16_normal_keeps_its_tails():
    values = initfast.normal(size=4 * 10**7, dtype="bfloat16", rng=0)
    assert np.count_nonzero(values < -3.5) / 40 == pytest.approx(230, abs=8)
    assert np.count_nonzero(np.bincount(values.view(np.uint16))) > 4000


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 1), (-1, 0), (-0.05, 0.05), (4, 5)])
def test_bounds_hold_after_rounding(dtype, low, high):
    uniform = initfast.uniform(low, high, 2**18, dtype=dtype, rng=0)
    truncated = initfast.truncated_normal(size=2**18, bounds=(low, high), dtype=dtype, rng=0)
    for values in uniform.astype(float), truncated.astype(float):
        assert low <= values.min() < values.max() <= high
        assert "float8" in dtype or not np.isin(values, [low, high]).any()


def test_extreme_cells_stay_inside_float32_bounds():
    values = initfast.uniform(1, 1 + 2**-20, 1000, rng=0)
    assert set(values.tolist()) == {1 + k * 2**-23 for k in range(1, 8)}


def test_8_bit_uniform_keeps_its_variance():
    values = initfast.uniform(-1, 1, 2**20, dtype="float8_e5m2", rng=0).astype(float)
    assert values.var() == pytest.approx(1 / 3, rel=0.01)


def test_nothing_inside_gives_the_midpoint():
    assert (initfast.uniform(1, 1 + 2**-10, 9, dtype="float16") == 1).all()
    assert (initfast.uniform(2.5, 2.5, 9) == 2.5).all()
    assert (initfast.normal(2.5, 0, 9) == 2.5).all()
    assert (initfast.truncated_normal(0, 0, 9, bounds=(1, INF)) == 1).all()


def test_widest_bounds_do_not_overflow():
    for dtype, end in ("float32", 3.4e38), ("float64", 1.7e308):
        values = initfast.uniform(-end, end, 1000, dtype=dtype, rng=0)
        assert 0.99 * end < abs(values).max() < end


@pytest.mark.parametrize("dtype", DTYPES)
def test_constants(dtype):
    kind = numpy_dtype(dtype)
    assert_same_bits(initfast.zeros((3, 50), dtype=dtype), np.zeros((3, 50), kind))
    assert_same_bits(initfast.zeros(out=np.ones(300, kind)), np.zeros(300, kind))
    assert_same_bits(initfast.ones(300, dtype=dtype), np.ones(300, kind))
    for value in 0.0, -0.0, 0.1, -3:
        assert_same_bits(initfast.constant(300, value, dtype=dtype), np.full(300, value, kind))


def test_constants_leave_the_generator_alone():
    generator = np.random.default_rng(0)
    initfast.zeros(3, rng=generator), initfast.ones(3, rng=generator)
    initfast.identity(3, rng=generator), initfast.dirac((1, 1, 1), rng=generator)
    assert generator.random() == np.random.default_rng(0).random()


def test_arguments_as_users_give_them():
    expected = initfast.normal(0.0, 0.5, (3, 4), rng=1)
    for size in [3, 4], np.array([3, 4]), (np.int32(3), np.uint8(4)), range(3, 5):
        assert_same_bits(initfast.normal(0, np.float16(0.5), size, rng=np.int64(1)), expected)
    for dtype in "float32", "f4", np.float32, np.dtype("float32"):
        assert_same_bits(initfast.normal(np.array(0), 0.5, (3, 4), rng=1, dtype=dtype), expected)
    assert initfast.normal(size=np.int64(3), dtype=float).dtype == np.float64
    assert initfast.normal(size=3, dtype=">f4").dtype == np.dtype(">f4")
    assert_same_bits(
        initfast.truncated_normal(size=9, cut=np.array([-1, math.inf]), rng=1),
        initfast.truncated_normal(size=9, bounds=[-1, INF], rng=1),
    )
