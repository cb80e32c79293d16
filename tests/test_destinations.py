import array
import ctypes
import mmap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import initfast

from .support import CASES, DTYPES, GUARD, assert_same_bits, cases, keys, numpy_dtype, views


@given(views(), cases, keys, st.integers(1, 4))
def test_any_view_of_any_region(backend, view, case, key, threads):
    memory, out = view.allocate()
    assert case(view.whole, out=out, region=view.region, rng=key, threads=threads) is out
    np.testing.assert_array_equal(memory, view.expected(case, key))


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float8_e5m2"])
@pytest.mark.parametrize(
    ("width", "padding", "offset"), [(2**26, 0, 3), (1031, 0, 16), (2050, 5, 0)]
)
def test_buffers_large_enough_to_stream(dtype, width, padding, offset):
    kind, case = numpy_dtype(dtype), CASES["symmetric"]
    width = min(width, 3 * 2**24 // kind.itemsize + 11)
    rows = 3 * 2**24 // kind.itemsize // width + 1
    memory, expected = np.full((2, rows * (width + padding) * kind.itemsize + 128), GUARD, np.uint8)
    out, copy = (
        np.ndarray((rows, width + padding), kind, bytes_, offset)[:, :width]
        for bytes_ in (memory, expected)
    )
    size = rows, width + 200
    for top in range(0, rows, 1000):
        for left in range(0, width, 10**6):
            part = copy[top : top + 1000, left : left + 10**6]
            region = np.s_[top : top + len(part), 77 + left : 77 + left + part.shape[1]]
            case(size, out=part, region=region, rng=0, threads=1)
    case(size, out=out, region=np.s_[:, 77 : 77 + width], rng=0, threads=3)
    assert np.array_equal(memory, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("order", [(1, 0, 2, 3), (0, 2, 3, 1), (3, 2, 1, 0), (2, 3, 1, 0)])
def test_permuted_memory(dtype, order):
    expected = initfast.he_normal((67, 301, 3, 7), rng=0, dtype=dtype)
    out = np.empty(expected.transpose(order).shape, expected.dtype).transpose(np.argsort(order))
    assert_same_bits(initfast.he_normal(out=out, rng=0), expected)


def test_region_far_inside_a_tensor_too_large_to_exist():
    case, side = CASES["normal"], 2**30
    part = case((side, side), region=np.s_[-2:, side - 5 :], rng=0, dtype="float64")
    for row, values in zip((side - 2, side - 1), part, strict=True):
        assert_same_bits(values, case.reference(0, row * side + side - 5, 5, "float64"))


def test_more_than_2_to_the_32_elements():
    options = {"size": 2**32 + 4096, "dtype": "float8_e4m3fn", "rng": 0}
    values = initfast.uniform(-1, 1, **options)
    assert_same_bits(values[-8192:], initfast.uniform(-1, 1, region=np.s_[-8192:], **options))
    assert np.mean(values[-4096:] == values[:4096]) < 0.05


@pytest.mark.parametrize(
    "region", [np.s_[1], np.s_[..., 2:], np.s_[-1, :, 3], np.s_[1, 2, 3], np.s_[2:2], np.s_[:, -2:]]
)
def test_region_spellings(region):
    for scheme in initfast.he_normal, initfast.dirac:
        expected = np.asarray(scheme((3, 4, 7), rng=0)[region])
        assert_same_bits(scheme((3, 4, 7), rng=0, region=region), expected)


def test_shape_with_no_axes_is_one_value():
    assert initfast.normal(size=(), rng=0)[()] == initfast.normal(size=5, rng=0)[0]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_objects_that_are_not_arrays():
    expected, behind = initfast.normal(size=12, rng=0), np.zeros(24, np.float32)[::2]
    with mmap.mmap(-1, 48) as mapped, memoryview(mapped).cast("f") as cast:
        for out in array.array("f", [0] * 12), (ctypes.c_float * 12)(), cast:
            assert initfast.normal(out=out, rng=0) is out
            assert bytes(out) == expected.tobytes()
    wrapper = OnlyDLPack(behind)
    assert initfast.normal(out=wrapper, rng=0) is wrapper
    assert_same_bits(behind, expected)


def test_memory_mapped_file(tmp_path):
    out = np.memmap(tmp_path / "weights", np.float32, "w+", shape=(3000, 3000))
    assert initfast.he_normal(out=out, rng=0) is out
    out.flush()
    assert (tmp_path / "weights").read_bytes() == initfast.he_normal(out.shape, rng=0).tobytes()


def test_subclass():
    out = np.ma.zeros((4, 5))
    assert initfast.orthogonal(out=out, rng=0) is out
    assert_same_bits(out.data, initfast.orthogonal((4, 5), rng=0, dtype=float))


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(-40, 40)), min_size=1, max_size=3))
def test_a_view_is_refused_exactly_when_it_overlaps(axes):
    shape, strides = zip(*axes, strict=True)
    out = as_strided(np.zeros(300, np.float32)[150:], shape, strides)
    addresses = np.sort(np.tensordot(strides, np.indices(shape), 1).ravel())
    if (np.diff(addresses) < 4).any():
        with pytest.raises(ValueError, match="out overlaps itself"):
            initfast.normal(out=out)
    else:
        assert_same_bits(initfast.normal(out=out, rng=0).copy(), initfast.normal(size=shape, rng=0))
