#include <immintrin.h>

#define LANES 16
#define STREAMS 1
#include "stream/simd/vector.h"

INLINE vf fused(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf root(vf x) { return _mm512_sqrt_ps(x); }
INLINE vf larger(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE vf smaller(vf a, vf b) { return _mm512_min_ps(a, b); }

INLINE vd widen(vf x, int half) {
    return _mm512_cvtps_pd(half ? _mm512_extractf32x8_ps(x, 1) : _mm512_castps512_ps256(x));
}

INLINE vd clamp_64(vd x, double least, double most) {
    return _mm512_min_pd(_mm512_set1_pd(most), _mm512_max_pd(_mm512_set1_pd(least), x));
}

INLINE vu join_halves(vu high, vu low) {
    return (vu)_mm512_mask_blend_epi16(0x55555555, (__m512i)high, (__m512i)low);
}

INLINE void multiply_wide(vu x, uint32_t by, bool last_round, vu *high, vu *low) {
    __m512i factor = (__m512i)splat_word(by);
    __m512i odd = _mm512_mul_epu32(_mm512_srli_epi64((__m512i)x, 32), factor);
    __m512i even = _mm512_mul_epu32((__m512i)x, factor);
    *high = (vu)_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_CDAB);
    *low = (vu)_mm512_mask_shuffle_epi32(even, 0xAAAA, odd, _MM_PERM_CDAB);
}

INLINE void store_in_two_tiles(char *to, size_t gap, __m512i both) {
    _mm256_storeu_si256((__m256i_u *)(to + gap), _mm512_extracti64x4_epi64(both, 1));
    _mm256_storeu_si256((__m256i_u *)to, _mm512_castsi512_si256(both));
}

INLINE void store_32(char *to, size_t gap, vf row) { store_in_two_tiles(to, gap, (__m512i)row); }

INLINE void store_16(char *to, size_t gap, vu a, vu b) {
    /* The odd halves, two to a lane: a's first eight and b's, then the second eight of each. */
    vu first = {1, 5, 9, 13, 33, 37, 41, 45, 17, 21, 25, 29, 49, 53, 57, 61};
    __m512i order = (__m512i)(first | (first + 2) << 16);
    store_in_two_tiles(to, gap, _mm512_permutex2var_epi16((__m512i)a, order, (__m512i)b));
}

INLINE void store_half(char *to, size_t gap, vf a, vf b) {
    for (int row = 0; row < 2; row++) {
        __m256i both = _mm512_cvtps_ph(row ? b : a, _MM_FROUND_TO_NEAREST_INT);
        _mm_storeu_si128((__m128i_u *)(to + gap) + row, _mm256_extracti128_si256(both, 1));
        _mm_storeu_si128((__m128i_u *)to + row, _mm256_castsi256_si128(both));
    }
}

INLINE void store_8(char *to, size_t gap, const vu rows[4]) {
    __m512i ab = _mm512_packus_epi32((__m512i)(rows[0] & 255), (__m512i)(rows[1] & 255));
    __m512i cd = _mm512_packus_epi32((__m512i)(rows[2] & 255), (__m512i)(rows[3] & 255));
    vu order = {0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15};
    store_in_two_tiles(to, gap,
                       _mm512_permutexvar_epi32((__m512i)order, _mm512_packus_epi16(ab, cd)));
}

INLINE void stream_line(char *to, const char *from) {
    _mm512_stream_si512((__m512i *)to, _mm512_loadu_si512(from));
}
