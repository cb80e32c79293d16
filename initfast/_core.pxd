from libc.stdint cimport uint64_t, uintptr_t


cpdef uintptr_t address(array) except? 0
cpdef fill_contiguous(plan, tuple key, uintptr_t data, uint64_t count, threads)
