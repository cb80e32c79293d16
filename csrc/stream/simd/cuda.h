#include "stream/simd/scalar.h"

INLINE vf fused(vf a, vf b, vf c) { return __fmaf_rn(a, b, c); }

/* __fsqrt_rn less its branch for tiny and special inputs. One Newton step from the hardware's
 * estimate is correctly rounded; tests/cuda checks that on every float that can reach here. */
INLINE vf root(vf x) {
    vf inverse;
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(x));
    vf estimate = x * inverse;
    return fused(fused(-estimate, estimate, x), 0.5f * inverse, estimate);
}

/* These order -0 below +0, which the plan's choice of zero limits makes harmless. */
INLINE vf larger(vf a, vf b) { return fmaxf(a, b); }
INLINE vf smaller(vf a, vf b) { return fminf(a, b); }

INLINE vu join_halves(vu high, vu low) { return __byte_perm(low, high, 0x7610); }

INLINE void store_64(char *to, vd row) { *(vd *)to = row; }
INLINE void store_32(char *to, size_t gap, vf row) { *(vf *)to = row; }

INLINE void store_16(char *to, size_t gap, vu a, vu b) {
    ((uint16_t *)to)[0] = a >> 16;
    ((uint16_t *)to)[TILE_COLUMNS] = b >> 16;
}

#if __CUDA_ARCH__ >= 800
#define ROUNDS_TO_BFLOAT16

INLINE void store_bfloat16(char *to, vf a, vf b) {
    vu both;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(b), "f"(a));
    store_16(to, 0, both << 16, both);
}
#endif

INLINE void store_half(char *to, size_t gap, vf a, vf b) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(((uint16_t *)to)[0]) : "f"(a));
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(((uint16_t *)to)[TILE_COLUMNS]) : "f"(b));
}
