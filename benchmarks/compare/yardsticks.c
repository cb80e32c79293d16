/* Loaded before oneMKL by yardsticks.py. x86-64 Linux only. */
#include <immintrin.h>
#include <stddef.h>

/* oneMKL asks who made the CPU, and gives its AVX2 and AVX-512 kernels to Intel's alone. These
 * answer in its place, so that it is timed at its best on every machine. */
static int is_intel(void) { return 1; }
int (*mkl_serv_get_cpu_true(void))(void) { return is_intel; }
int (*mkl_serv_get_cpu(void))(void) { return is_intel; }

/* The memory limit: streaming stores, and no arithmetic. */
void store_loop(char *start, size_t bytes) {
    for (size_t at = -(size_t)start % 64; at + 32 <= bytes; at += 32) {
        _mm256_stream_ps((float *)(start + at), _mm256_set1_ps(1));
    }
    _mm_sfence();
}
