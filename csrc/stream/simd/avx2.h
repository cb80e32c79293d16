#include <immintrin.h>

#define LANES 8
#define STREAMS 1
#include "stream/simd/vector.h"

INLINE vf fused(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf root(vf x) { return _mm256_sqrt_ps(x); }
INLINE vf larger(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vf smaller(vf a, vf b) { return _mm256_min_ps(a, b); }

INLINE vd widen(vf x, int half) {
    return _mm256_cvtps_pd(half ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x));
}

INLINE vd clamp_64(vd x, double least, double most) {
    return _mm256_min_pd(_mm256_set1_pd(most), _mm256_max_pd(_mm256_set1_pd(least), x));
}

INLINE vu join_halves(vu high, vu low) {
    return (vu)_mm256_blend_epi16((__m256i)high, (__m256i)low, 0x55);
}

/* One shuffle gathers the high words, but swaps the middle two of every four lanes. They meet
 * low words that are a round older, so those stay in place, and ten swaps cancel. */
INLINE void multiply_wide(vu x, uint32_t by, bool last_round, vu *high, vu *low) {
    __m256i factor = (__m256i)splat_word(by);
    __m256 odd = (__m256)_mm256_mul_epu32(_mm256_shuffle_epi32((__m256i)x, 0xF5), factor);
    __m256 even = (__m256)_mm256_mul_epu32((__m256i)x, factor);
    *high = (vu)_mm256_shuffle_ps(even, odd, 0xDD);
    *low = last_round ? (vu)_mm256_shuffle_ps(even, odd, 0x88) : x * by;
}

INLINE void store_32(char *to, size_t gap, vf row) { memcpy(to, &row, sizeof row); }

INLINE void store_16(char *to, size_t gap, vu a, vu b) {
    __m256i packed = _mm256_packus_epi32((__m256i)(a >> 16), (__m256i)(b >> 16));
    _mm256_storeu_si256((__m256i_u *)to, _mm256_permute4x64_epi64(packed, 0xD8));
}

INLINE void store_half(char *to, size_t gap, vf a, vf b) {
    _mm_storeu_si128((__m128i_u *)to, _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
    _mm_storeu_si128((__m128i_u *)to + 1, _mm256_cvtps_ph(b, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void store_8(char *to, size_t gap, const vu rows[4]) {
    __m256i ab = _mm256_packus_epi32((__m256i)(rows[0] & 255), (__m256i)(rows[1] & 255));
    __m256i cd = _mm256_packus_epi32((__m256i)(rows[2] & 255), (__m256i)(rows[3] & 255));
    __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256((__m256i_u *)to,
                        _mm256_permutevar8x32_epi32(_mm256_packus_epi16(ab, cd), order));
}

INLINE void stream_line(char *to, const char *from) {
    _mm256_stream_si256((__m256i *)to, _mm256_loadu_si256((const __m256i_u *)from));
    _mm256_stream_si256((__m256i *)to + 1, _mm256_loadu_si256((const __m256i_u *)from + 1));
}
