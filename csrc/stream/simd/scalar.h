/* The primitives of vector.h, one lane wide: plain C, and one GPU thread. */
#include "stream/tile.h"

#define LANES 1
#define STREAMS 0

typedef uint32_t vu;
typedef float vf;
typedef double vd;

INLINE vf as_float(vu x) {
    vf same;
    memcpy(&same, &x, sizeof x);
    return same;
}

INLINE vu as_bits(vf x) {
    vu same;
    memcpy(&same, &x, sizeof x);
    return same;
}

INLINE vu splat_word(uint32_t x) { return x; }
INLINE vf splat(float x) { return x; }
INLINE vf from_signed(vu x) { return (vf)(int32_t)x; }
INLINE vu lane_numbers(void) { return 0; }
INLINE vf if_less(vf a, vf b, vf then, vf otherwise) { return a < b ? then : otherwise; }
INLINE vd widen(vf x, int half) { return x; }
INLINE vd clamp_64(vd x, double least, double most) {
    return x < least ? least : x > most ? most : x;
}

INLINE void multiply_wide(vu x, uint32_t by, bool last_round, vu *high, vu *low) {
    uint64_t product = (uint64_t)x * by;
    *high = (vu)(product >> 32);
    *low = (vu)product;
}

INLINE void store_8(char *to, size_t gap, const vu rows[4]) {
    for (int row = 0; row < 4; row++) to[row * TILE_COLUMNS] = (char)rows[row];
}
