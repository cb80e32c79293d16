/* Random words to standard draws, in the operations and order that docs/stream.md fixes.
 * Each function takes WAYS vectors step by step, as one alone would wait on its own results. */
#ifndef INITFAST_TRANSFORMS_H
#define INITFAST_TRANSFORMS_H

#include "stream/philox.h"
#include "stream/polynomials.h"

#define WAYS 4
#ifndef TAIL_WAYS
#define TAIL_WAYS (2 * WAYS) /* its chain is twice as long */
#endif

INLINE void horner(vf *sum, const vf *x, int ways, const float *coefficients, int terms) {
    EACH(i, ways) sum[i] = splat(coefficients[terms - 1]);
    EACH(k, terms - 1) {
        EACH(i, ways) sum[i] = fused(sum[i], x[i], splat(coefficients[terms - 2 - k]));
    }
}

/* Four signed 24-bit integers from every three words, each times 2^8. */
INLINE void uniform_cells(vf rows[TILE_ROWS], vu words[3][4]) {
    EACH(w, 4) {
        vu a = words[0][w], b = words[1][w], c = words[2][w];
        rows[4 * w] = from_signed(a & 0xFFFFFF00);
        rows[4 * w + 1] = from_signed(b & 0xFFFFFF00);
        rows[4 * w + 2] = from_signed(join_halves(c, a << 8));
        rows[4 * w + 3] = from_signed(join_halves(c << 16, b << 8));
    }
}

/* The middles of 2^24 cells of (-unit, unit), for a power of two. Exact. */
INLINE void cell_middles(vf rows[TILE_ROWS], float unit) {
    EACH(r, TILE_ROWS) rows[r] = fused(rows[r], splat(0x1p-31f * unit), splat(0x1p-24f * unit));
}

/* -2^47 ln(u), given how far u's bit pattern lies below 1's. That distance is a piecewise linear
 * logarithm, exact near 1, and LOG_BEND adds the curve. The constant keeps u = 1 off zero. */
INLINE void scaled_log(vf log[WAYS], const vu below_one[WAYS]) {
    vf fraction[WAYS], bend[WAYS];
    EACH(i, WAYS) fraction[i] = from_signed(below_one[i] & 0x7FFFFF);
    horner(bend, fraction, WAYS, LOG_BEND, TERMS(LOG_BEND));
    EACH(i, WAYS) bend[i] = fused(bend[i], fraction[i], splat(0x1p21f));
    EACH(i, WAYS) log[i] = fused(from_signed(below_one[i]), splat(0x1p23f * TWO_LN_2), bend[i]);
}

/* 2^23 times the radius of bits 1 to 28, signed by bit 0. Setting the other bits leaves an odd
 * negative integer: -2^29 times the middle of a cell of (0, 1). The largest radius is 6.3406. */
INLINE void signed_radius(vf radius[WAYS], const vu word[WAYS]) {
    vu below_one[WAYS];
    EACH(i, WAYS)
        below_one[i] = as_bits(splat(-0x1p29f)) - as_bits(from_signed(word[i] | 0xE0000001));
    scaled_log(radius, below_one);
    EACH(i, WAYS) radius[i] = as_float(as_bits(root(radius[i])) | word[i] << 31);
}

/* 2^-23 times the cosine and sine at the middle of one of 2^19 cells of a half turn. */
INLINE void direction(vf cosine[WAYS], vf sine[WAYS], const vu cell[WAYS]) {
    vf x[WAYS], square[WAYS];
    EACH(i, WAYS) x[i] = fused(from_signed(cell[i]), splat(0x1p-18f), splat(0x1p-19f - 1));
    EACH(i, WAYS) square[i] = x[i] * x[i];
    horner(cosine, square, WAYS, COSINE, TERMS(COSINE));
    horner(sine, square, WAYS, SINE, TERMS(SINE));
    EACH(i, WAYS) sine[i] = sine[i] * x[i];
}

/* Box-Muller. Words a and b each give a pair its radius and three bits of angle; c gives each
 * sixteen more. */
INLINE void normal_rows(vf rows[TILE_ROWS], vu words[3][4]) {
    EACH(group, TILE_ROWS / 2 / WAYS) {
        vu own[WAYS], cell[WAYS];
        vf radius[WAYS], cosine[WAYS], sine[WAYS];
        int first = group * WAYS;
        EACH(i, WAYS) own[i] = words[(first + i) % 2][(first + i) / 2];
        signed_radius(radius, own);
        EACH(i, WAYS) {
            vu shared = words[2][(first + i) / 2];
            cell[i] = join_halves(own[i] >> 13, (first + i) % 2 ? shared : shared >> 16);
        }
        direction(cosine, sine, cell);
        EACH(i, WAYS) {
            rows[2 * (first + i)] = radius[i] * cosine[i];
            rows[2 * (first + i) + 1] = radius[i] * sine[i];
        }
    }
}

/* The inverse distribution function, in place, for an interval around zero within 2.6. */
INLINE void truncate_centre(vf draw[WAYS], const initfast_plan *plan) {
    vf x[WAYS], log[WAYS], ratio[WAYS];
    vu below_one[WAYS];
    EACH(i, WAYS) x[i] = fused(draw[i], splat(plan->mass), splat(plan->origin));
    EACH(i, WAYS) below_one[i] = as_bits(splat(1)) - as_bits(fused(-x[i], x[i], splat(1)));
    scaled_log(log, below_one);
    EACH(i, WAYS) log[i] = log[i] * 0x1p-49f;
    horner(ratio, log, WAYS, QUANTILE, TERMS(QUANTILE));
    EACH(i, WAYS) draw[i] = ratio[i] * x[i];
}

/* The same for any interval, from 48 bits. It gives the distance from the interval's densest
 * point, times `depth`, and subtracts nothing large, so narrow and far intervals keep precision. */
INLINE void truncate_tail(vf draw[TAIL_WAYS], const vf extra[TAIL_WAYS],
                          const initfast_plan *plan) {
    vf inside[TAIL_WAYS], fraction[TAIL_WAYS], octaves[TAIL_WAYS], ratio[TAIL_WAYS],
        slope[TAIL_WAYS];
    vf shrink[TAIL_WAYS], centred[TAIL_WAYS];
    EACH(i, TAIL_WAYS) {
        vf up = fused(extra[i], splat(0x1p-25f), fused(draw[i], splat(0.5f), splat(0.5f)));
        vf down = fused(extra[i], splat(-0x1p-25f), fused(draw[i], splat(-0.5f), splat(0.5f)));
        vf beyond = smaller(fused(up, splat(plan->mass), splat(plan->below)),
                            fused(down, splat(plan->mass), splat(plan->above)));
        inside[i] = fused(up, splat(plan->mass), splat(plan->origin));
        /* beyond = 1 - |inside|; the logarithm is taken from whichever is smaller. */
        vf size = as_float(as_bits(inside[i]) & 0x7FFFFFFF);
        vu below_one = as_bits(splat(1)) - as_bits(beyond);
        fraction[i] =
            if_less(size, splat(0.5f), size, from_signed(below_one & 0x7FFFFF) * 0x1p-24f);
        octaves[i] = if_less(size, splat(0.5f), splat(0), from_signed(below_one >> 23));
    }
    horner(ratio, fraction, TAIL_WAYS, LOG_RATIO, TERMS(LOG_RATIO));
    EACH(i, TAIL_WAYS) {
        vf log = fused(ratio[i], fraction[i], octaves[i] * TWO_LN_2);
        vf growth = root(fused(log, splat(plan->curvature), splat(1)));
        draw[i] = log / (growth + 1.0f);
        shrink[i] = 8.0f / fused(growth, splat(plan->depth), splat(3));
        centred[i] = shrink[i] - 1.0f;
    }
    horner(slope, centred, TAIL_WAYS, plan->slope, INITFAST_SLOPE_TERMS);
    EACH(i, TAIL_WAYS) {
        vf distance = draw[i] * fused(slope[i], shrink[i], splat(1));
        draw[i] = as_float(as_bits(distance) | (as_bits(inside[i]) & 0x80000000));
    }
}

#endif
