/* Replaces backend_avx512.c, so that an AVX2 machine can check it: SIMDe emulates most of its
 * intrinsics, and the rest are spelled out here in halves. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define LOW(x) ((simde__m256i *)&(simde__m512i[]){(simde__m512i)(x)})[0]
#define HIGH(x) ((simde__m256i *)&(simde__m512i[]){(simde__m512i)(x)})[1]
#define JOIN(low, high)                                                                            \
    simde_mm512_inserti64x4(simde_mm512_castsi256_si512((__m256i)(low)), (__m256i)(high), 1)
#define BOTH(f, x, constant) JOIN(f(LOW(x), constant), f(HIGH(x), constant))

#define _mm512_extractf32x8_ps(x, half) (__m256) HIGH(x)
#define _mm512_cvtps_pd(x)                                                                         \
    (__m512d) JOIN(_mm256_cvtps_pd(_mm256_extractf128_ps(x, 0)),                                   \
                   _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1)))
#define _mm512_cvtps_ph(x, mode)                                                                   \
    _mm256_setr_m128i(_mm256_cvtps_ph((__m256)LOW(x), mode), _mm256_cvtps_ph((__m256)HIGH(x), mode))
#define _mm512_mask_shuffle_epi32(others, mask, x, order)                                          \
    _mm512_mask_mov_epi32(others, mask, BOTH(_mm256_shuffle_epi32, x, order))
#define _mm512_stream_si512(to, x)                                                                 \
    (_mm256_stream_si256((__m256i *)(to), LOW(x)),                                                 \
     _mm256_stream_si256((__m256i *)(to) + 1, HIGH(x)))

#define BACKEND initfast_avx512
#define PRIMITIVES "stream/simd/avx512.h"
#include "cpu/compile_backend.h"
