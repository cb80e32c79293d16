/* What every SIMD header shares: types with C's own operators, LANES elements wide.
 *
 * Each header then defines the same primitives. All are exact or correctly rounded:
 *   fused(a, b, c)           a * b + c with one rounding
 *   root(x)                  the square root of a positive, normal x
 *   larger, smaller(a, b)    b where they are equal; neither is NaN
 *   widen(x, half), clamp_64  half of the lanes as doubles, and larger then smaller for those
 *   join_halves(high, low)   the upper 16 bits of one word over the lower 16 of another
 *   multiply_wide            the 64-bit products of a Philox round
 *   store_64                 half of one tile row's lanes, as doubles
 *   store_32, _16, _half, _8 one, two, two and four successive tile rows; _16 takes each word's
 *                            upper half, _8 its lowest byte. Lanes past a row's end belong to the
 *                            next tile, `gap` bytes on, and are stored first.
 *   stream_line(to, from)    copies a cache line past the caches, where STREAMS is 1 */
#include "stream/tile.h"

typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef float vf __attribute__((vector_size(4 * LANES)));
typedef double vd __attribute__((vector_size(4 * LANES)));

INLINE vf as_float(vu x) { return (vf)x; }
INLINE vu as_bits(vf x) { return (vu)x; }
INLINE vu splat_word(uint32_t x) { return (vu){0} + x; }
INLINE vf splat(float x) { return x - (vf){0}; }
INLINE vf from_signed(vu x) { return __builtin_convertvector((vi)x, vf); }
INLINE void store_64(char *to, vd half_row) { memcpy(to, &half_row, sizeof half_row); }

INLINE vu lane_numbers(void) {
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vu lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

INLINE vf if_less(vf a, vf b, vf then, vf otherwise) {
    vu less = (vu)(a < b);
    return (vf)((less & (vu)then) | (~less & (vu)otherwise));
}
