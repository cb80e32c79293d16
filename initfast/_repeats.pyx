# cython: language_level=3, auto_pickle=False
"""Repeats a call without checking its arguments again, which takes longer than a small fill.

A call is ``(scheme, parameters, size, out, dtype, region)``. It is remembered only if its arguments
are plain values, and its array is whole, contiguous and NumPy's own.
"""

cimport cpython.buffer as buffer
from libc.math cimport signbit
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from ._core cimport address, fill_contiguous

import numpy as np

from ._config import checked_threads
from ._keys import Key, key_words

cdef enum:
    MOST_CALLS = 1024
    MOST_SPOTS = 8192

cdef object ndarray = np.ndarray, numpy_dtype = np.dtype, float64 = np.float64
cdef object empty = np.empty, zeros = np.zeros
cdef dict outcomes = {}


cdef class Outcome:
    cdef object plan, shape, dtype
    cdef uint64_t count
    cdef bytes spots, spot_value  # the flat indices, as intp, of another value, and its bytes


cdef bint is_plain(value, uint64_t *floats) except -1:
    """Also note which values are floats, since 4.0 equals 4 but is not an extent."""
    if floats[0] >> 63:
        return False
    cdef bint is_float = type(value) is float or type(value) is float64
    floats[0] = 2 * floats[0] + is_float
    if is_float:
        return <double>value != 0 or not signbit(<double>value)  # -0.0 equals 0.0
    if type(value) is not tuple:
        return value is None or type(value) is int or type(value) is str
    for each in <tuple>value:
        if not is_plain(each, floats):
            return False
    return True


cdef bint is_ordinary(out) except -1:
    if type(out) is not ndarray:
        return False
    cdef Py_buffer view
    buffer.PyObject_GetBuffer(out, &view, buffer.PyBUF_STRIDES)
    cdef bint ordinary = not view.readonly and buffer.PyBuffer_IsContiguous(&view, b"C")
    buffer.PyBuffer_Release(&view)
    return ordinary


cdef tuple identify(tuple call):
    """Return what decides a call's outcome, or None if its arguments are not plain."""
    scheme, parameters, size, out, dtype, region = call
    cdef uint64_t floats = 1
    if region is not None or not is_plain(parameters, &floats) or not is_plain(size, &floats):
        return None
    if not (dtype is None or type(dtype) in (str, type) or isinstance(dtype, numpy_dtype)):
        return None
    if out is None:
        return scheme, parameters, size, dtype, floats
    if is_ordinary(out):
        return scheme, parameters, size, dtype, floats, out.shape, out.dtype
    return None


def remember(tuple call, result, plan, tuple spots=None, spot_value=None):
    identity = identify(call)
    if identity is None or not result.dtype.isnative or spots and len(spots[0]) > MOST_SPOTS:
        return
    cdef Outcome outcome = Outcome()
    outcome.plan, outcome.shape, outcome.dtype = plan, result.shape, result.dtype
    outcome.count = result.size
    if spots and len(spots[0]):
        outcome.spots = np.ravel_multi_index(spots, result.shape).tobytes()
        outcome.spot_value = spot_value.astype(result.dtype).tobytes()
    if len(outcomes) >= MOST_CALLS:
        outcomes.clear()
    outcomes[identity] = outcome


def repeat(tuple call, rng, threads):
    cdef Outcome outcome = outcomes.get(identify(call))
    if outcome is None:
        return None
    if threads is not None:
        threads = checked_threads(threads)
    out = call[3]
    if out is None:
        out = (zeros if outcome.plan is None else empty)(outcome.shape, outcome.dtype)
    if outcome.plan is not None:
        key = rng._words if type(rng) is Key else key_words(rng)
        fill_contiguous(outcome.plan, key, address(out), outcome.count, threads)
    if outcome.spots is not None:
        write_spots(outcome, <char *>address(out))
    return out


cdef write_spots(Outcome outcome, char *data):
    cdef size_t size = len(outcome.spot_value), index, i
    for i in range(len(outcome.spots) // sizeof(index)):
        memcpy(&index, <char *>outcome.spots + i * sizeof(index), sizeof(index))
        memcpy(data + index * size, <char *>outcome.spot_value, size)
