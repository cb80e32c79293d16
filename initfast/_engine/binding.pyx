# cython: language_level=3, auto_pickle=False, boundscheck=False, freethreading_compatible=True
"""The binding to the C library. It converts arguments; its callers validate them."""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport getenv

import threading


cdef extern from "Python.h":
    # Declared without `except`: the error stays set until the C library has returned.
    int PyErr_CheckSignals() noexcept

cdef extern from "cpu/fp_state.h":
    ctypedef struct initfast_fp_state:
        pass
    void initfast_enter_default_fp(initfast_fp_state *)
    void initfast_restore_fp(const initfast_fp_state *)

cdef extern from "initfast.h" nogil:
    ctypedef enum initfast_format:
        pass
    ctypedef struct initfast_plan:
        int kind
        bint clamps
        initfast_format format
    ctypedef struct initfast_key:
        uint32_t word[4]
    ctypedef struct initfast_axis:
        uint64_t extent, step
        int64_t stride
    ctypedef struct initfast_destination:
        char *data
        uint64_t first
        bint byte_swapped
        int axes
    ctypedef struct initfast_gpu_job:
        pass
    enum: INITFAST_GPU_THREADS, INITFAST_INTERRUPTED, INITFAST_NO_MEMORY

    void initfast_plan_constant(initfast_plan *, initfast_format, double)
    void initfast_plan_uniform(initfast_plan *, initfast_format, double, double)
    void initfast_plan_normal(initfast_plan *, initfast_format, double, double)
    void initfast_plan_truncated(initfast_plan *, initfast_format, double, double, double, double)
    void initfast_plan_lots(initfast_plan *)
    void initfast_add_axis(initfast_destination *, initfast_axis)
    int initfast_worthwhile_threads(const initfast_plan *, const initfast_destination *)
    int initfast_fill(const initfast_plan *, initfast_key, const initfast_destination *, int,
                      int (*)() noexcept)
    uint64_t initfast_prepare_gpu_job(initfast_gpu_job *, const initfast_plan *, initfast_key,
                                      const initfast_destination *)
    void initfast_thin(void *, initfast_format, const double *, double *, size_t, size_t, double,
                       double)
    void initfast_reflect(double *, size_t, size_t, double)
    void initfast_prefer_huge_pages(char *, size_t)
    int initfast_usable_cpus()
    const char *initfast_backend_name(int)
    void initfast_use_backend(int)


cdef class Plan:
    cdef initfast_plan plan

    @staticmethod
    def constant(int format, double value):
        cdef Plan self = Plan()
        initfast_plan_constant(&self.plan, <initfast_format>format, value)
        return self

    @staticmethod
    def uniform(int format, double low, double high):
        cdef Plan self = Plan()
        initfast_plan_uniform(&self.plan, <initfast_format>format, low, high)
        return self

    @staticmethod
    def normal(int format, double loc, double scale):
        cdef Plan self = Plan()
        initfast_plan_normal(&self.plan, <initfast_format>format, loc, scale)
        return self

    @staticmethod
    def truncated(int format, double loc, double scale, double low, double high):
        cdef Plan self = Plan()
        initfast_plan_truncated(&self.plan, <initfast_format>format, loc, scale, low, high)
        return self

    @staticmethod
    def lots():
        cdef Plan self = Plan()
        initfast_plan_lots(&self.plan)
        return self


def with_default_rounding(function, *arguments):
    """Call a function rounding to nearest and keeping subnormals, whatever the caller has set."""
    cdef initfast_fp_state callers
    initfast_enter_default_fp(&callers)
    try:
        return function(*arguments)
    finally:
        initfast_restore_fp(&callers)


cdef uintptr_t address(array) except? 0:
    # Asking for no format admits ml_dtypes' arrays too.
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef uintptr_t start = <uintptr_t>view.buf
    PyBuffer_Release(&view)
    return start


@cython.final
cdef class Cache:
    """Calls a function with default rounding, and keeps the result if `may_keep(arguments)`.

    It is `functools.lru_cache(typed=True)` in a third of the time, and starts afresh when full.
    """
    cdef dict results
    cdef object may_keep
    cdef Py_ssize_t most

    def __init__(self, may_keep, most):
        self.results, self.may_keep, self.most = {}, may_keep, most

    def clear(self):
        self.results.clear()

    def get(self, function, first, second, tuple others):
        cdef tuple call = (function, first, second, others), kept
        try:
            kept = self.results.get(call)
        except TypeError:  # an argument has no hash
            kept = call = None
        if kept is not None and have_same_types(others, <tuple>kept[0]):
            return kept[1]
        result = with_default_rounding(function, first, second, *others)
        if call is not None and self.may_keep(others):
            if len(self.results) >= self.most:
                self.results.clear()
            self.results[call] = others, result
        return result


cdef bint have_same_types(tuple first, tuple second) except -1:
    for i in range(len(first)):
        if type(first[i]) is not type(second[i]):
            return False
    return True


cdef initfast_key unpack_key(tuple key):
    cdef uint64_t low = key[0], high = key[1]
    cdef initfast_key unpacked
    unpacked.word[:] = [<uint32_t>low, low >> 32, <uint32_t>high, high >> 32]
    return unpacked


cdef uint64_t describe(initfast_destination *to, tuple memory, tuple whole, tuple start) except? 0:
    """Fill in `to`, and return its number of elements."""
    cdef uintptr_t data
    cdef tuple shape, strides
    cdef int64_t stride_unit
    data, shape, strides, stride_unit, to.byte_swapped = memory
    to.data, to.first, to.axes = <char *>data, 0, 0
    cdef uint64_t step = 1, count = 1, extent
    for extent in shape:
        count *= extent
    if count == 0:
        return 0
    for extent in whole:
        step *= extent
    for i in range(len(shape)):
        step //= <uint64_t>whole[i]
        if start is not None:
            to.first += step * <uint64_t>start[i]
        initfast_add_axis(to, initfast_axis(shape[i], step, stride_unit * <int64_t>strides[i]))
    return count


default_threads = None  # a function, which settings.py supplies


cdef int interrupted() noexcept with gil:
    return PyErr_CheckSignals()


cdef extern from *:
    """static int initfast_raise_pending(void) { return -1; }"""
    int initfast_raise_pending() except -1


cpdef fill(Plan plan, tuple key, tuple memory, tuple whole, tuple start, threads):
    cdef initfast_destination to
    cdef uint64_t count = describe(&to, memory, whole, start)
    if count == 0:
        return
    cdef initfast_key unpacked = unpack_key(key)
    cdef int (*ask)() noexcept nogil
    ask = NULL
    cdef int status, used
    # Taking the GIL back from a busy thread costs milliseconds: too much for a small fill.
    if count <= 4096:
        status = initfast_fill(&plan.plan, unpacked, &to, 1, NULL)
    else:
        used = initfast_worthwhile_threads(&plan.plan, &to)
        if used > 1:  # finding the default takes as long as a small fill
            used = min(used, default_threads() if threads is None else threads)
        # Other threads get no signals, and at exit Python ends one that asks for the GIL, whose
        # stack the helpers would still be using.
        if count > 1 << 20 and threading.get_ident() == threading.main_thread().ident:
            ask = interrupted
        with nogil:
            status = initfast_fill(&plan.plan, unpacked, &to, used, ask)
    if status == INITFAST_NO_MEMORY:
        raise MemoryError("no memory for a fill's scratch")
    if status == INITFAST_INTERRUPTED:
        initfast_raise_pending()


known_formats = {}  # by dtype; target.py supplies it


cdef class HostArray:
    """A NumPy array as a target. Its subclass supplies `check`, for any that may not be one."""
    cdef public object array, shape, format

    def __init__(self, array):
        self.array, self.shape = array, array.shape
        self.format = (<dict>known_formats).get(array.dtype)
        if self.format is None or not array.flags.carray:
            self.check()

    def draw(self, Plan plan not None, tuple key, tuple whole, tuple start, threads):
        array = self.array
        memory = address(array), self.shape, array.strides, 1, not array.dtype.isnative
        fill(plan, key, memory, whole, start, threads)


cdef class GpuJob:
    cdef initfast_gpu_job job
    cdef void *argument
    cdef readonly uint64_t blocks
    cdef readonly int threads
    cdef readonly tuple variant
    cdef readonly uintptr_t arguments

    def __init__(self, Plan plan not None, tuple key, tuple memory, tuple whole, tuple start):
        cdef initfast_destination to
        if describe(&to, memory, whole, start):
            self.blocks = initfast_prepare_gpu_job(&self.job, &plan.plan, unpack_key(key), &to)
        self.threads = INITFAST_GPU_THREADS
        self.variant = plan.plan.kind, <int>plan.plan.format, <int>plan.plan.clamps
        self.argument = &self.job
        self.arguments = <uintptr_t>&self.argument


def thin(values, int format, const double[:, ::1] lots, double[::1] zeros_left, double rows_left,
         double smallest):
    cdef void *data = <void *>address(values)
    with nogil:
        initfast_thin(data, <initfast_format>format, &lots[0, 0], &zeros_left[0], lots.shape[0],
                      lots.shape[1], rows_left, smallest)


def reflect(vectors, double gain):
    cdef double[:, :, ::1] stack = vectors
    with nogil:
        for i in range(stack.shape[0]):
            initfast_reflect(&stack[i, 0, 0], stack.shape[1], stack.shape[2], gain)
    return vectors


# The head of NumPy's documented bitgen_t.
ctypedef struct bit_generator:
    void *state
    uint64_t (*next_uint64)(void *) noexcept nogil


def next_words(generator):
    cdef bit_generator *source
    source = <bit_generator *>PyCapsule_GetPointer(generator.capsule, "BitGenerator")
    with generator.lock:
        low = source.next_uint64(source.state)
        return low, source.next_uint64(source.state)


def prefer_huge_pages(uintptr_t start, size_t nbytes):
    initfast_prefer_huge_pages(<char *>start, nbytes)


def usable_cpus():
    return initfast_usable_cpus()


def setting(bytes name):
    # os.environ takes a microsecond to miss, which is a tenth of the smallest threaded fill.
    cdef const char *value = getenv(name)
    return value.decode(errors="replace").strip() if value else ""


def backends():
    names = []
    while initfast_backend_name(len(names)):
        names.append(initfast_backend_name(len(names)).decode())
    return names


def use_backend(name):
    initfast_use_backend(backends().index(name))
