#include <math.h>

#include "stream/simd/scalar.h"

INLINE vf fused(vf a, vf b, vf c) { return fmaf(a, b, c); }
INLINE vf root(vf x) { return sqrtf(x); }
INLINE vf larger(vf a, vf b) { return a > b ? a : b; }
INLINE vf smaller(vf a, vf b) { return a < b ? a : b; }
INLINE vu join_halves(vu high, vu low) { return (high & 0xFFFF0000) | (low & 0xFFFF); }

INLINE void store_64(char *to, vd row) { memcpy(to, &row, sizeof row); }
INLINE void store_32(char *to, size_t gap, vf row) { memcpy(to, &row, sizeof row); }

INLINE void store_16(char *to, size_t gap, vu a, vu b) {
    uint16_t first = (uint16_t)(a >> 16), second = (uint16_t)(b >> 16);
    memcpy(to, &first, 2);
    memcpy(to + 2 * TILE_COLUMNS, &second, 2);
}

#include "stream/rounding.h"

INLINE vu round_to_half(vf x) {
    vf at_most_infinite = larger(-0x1p16f, smaller(0x1p16f, x));
    return round_to_small_float(at_most_infinite, 5, 10) << 16;
}

INLINE void store_half(char *to, size_t gap, vf a, vf b) {
    store_16(to, gap, round_to_half(a), round_to_half(b));
}
