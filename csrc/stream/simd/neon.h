#include <arm_neon.h>

#define LANES 4
#define STREAMS 0
#define TAIL_WAYS 16 /* to cover the slow divider; see tools/estimate_neon.py */
#include "stream/simd/vector.h"

INLINE vf fused(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
INLINE vf root(vf x) { return vsqrtq_f32(x); }

/* These order -0 below +0, which the plan's choice of zero limits makes harmless. */
INLINE vf larger(vf a, vf b) { return vmaxq_f32(a, b); }
INLINE vf smaller(vf a, vf b) { return vminq_f32(a, b); }

INLINE vd widen(vf x, int half) {
    return half ? vcvt_high_f64_f32(x) : vcvt_f64_f32(vget_low_f32(x));
}

INLINE vd clamp_64(vd x, double least, double most) {
    return vminq_f64(vdupq_n_f64(most), vmaxq_f64(vdupq_n_f64(least), x));
}

INLINE vu join_halves(vu high, vu low) { return vbslq_u32(splat_word(0xFFFF), low, high); }

INLINE void multiply_wide(vu x, uint32_t by, bool last_round, vu *high, vu *low) {
    vu first = (vu)vmull_n_u32(vget_low_u32(x), by), second = (vu)vmull_high_n_u32(x, by);
    *high = vuzp2q_u32(first, second);
    *low = vuzp1q_u32(first, second);
}

INLINE void store_32(char *to, size_t gap, vf row) { memcpy(to, &row, sizeof row); }

INLINE void store_16(char *to, size_t gap, vu a, vu b) {
    vst1_u8((uint8_t *)to, (uint8x8_t)vshrn_n_u32(a, 16));
    vst1_u8((uint8_t *)to + 2 * TILE_COLUMNS, (uint8x8_t)vshrn_n_u32(b, 16));
}

INLINE void store_half(char *to, size_t gap, vf a, vf b) {
    vst1_u8((uint8_t *)to, (uint8x8_t)vcvt_f16_f32(a));
    vst1_u8((uint8_t *)to + 2 * TILE_COLUMNS, (uint8x8_t)vcvt_f16_f32(b));
}

INLINE void store_8(char *to, size_t gap, const vu rows[4]) {
    uint16x8_t ab = vuzp1q_u16((uint16x8_t)rows[0], (uint16x8_t)rows[1]);
    uint16x8_t cd = vuzp1q_u16((uint16x8_t)rows[2], (uint16x8_t)rows[3]);
    vu packed = (vu)vuzp1q_u8((uint8x16_t)ab, (uint8x16_t)cd);
    for (int row = 0; row < 4; row++) {
        uint32_t four = packed[row];
        memcpy(to + row * TILE_COLUMNS, &four, sizeof four);
    }
}
