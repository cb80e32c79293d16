/* The whole stream for LANES columns of a tile: draw, scale, clamp, round and store. */
#ifndef INITFAST_COLUMNS_H
#define INITFAST_COLUMNS_H

#include "rounding.h"
#include "transforms.h"

typedef struct {
    initfast_key key;
    uint32_t high, low; /* the first column's number; adding LANES - 1 must not carry */
} position;

INLINE void draw_cells(vf rows[TILE_ROWS], position at, uint32_t use) {
    vu words[3][4];
    column_words(words, at.key, use, at.high, at.low);
    uniform_cells(rows, words);
}

INLINE void draw_uniform(vf rows[TILE_ROWS], position at, uint32_t use) {
    draw_cells(rows, at, use);
    cell_middles(rows);
}

INLINE void draw_standard(vf rows[TILE_ROWS], const initfast_plan *plan, initfast_kind kind,
                          position at) {
    if (kind == NORMAL) {
        vu words[3][4];
        column_words(words, at.key, USE_NORMAL, at.high, at.low);
        normal_rows(rows, words);
        return;
    }
    draw_cells(rows, at, plan->use);
    if (kind != UNIFORM_FOLDED) cell_middles(rows);
    if (kind == TRUNCATED_CENTRE) {
        EACH(group, TILE_ROWS / WAYS) truncate_centre(rows + group * WAYS, plan);
    } else if (kind == TRUNCATED_TAIL) {
        vf extra[TILE_ROWS];
        draw_uniform(extra, at, USE_TAIL);
        EACH(group, TILE_ROWS / WAYS)
            truncate_tail(rows + group * WAYS, extra + group * WAYS, plan);
    }
}

INLINE void store_rounded(char *to, size_t gap, initfast_format format, const vf rows[TILE_ROWS]) {
    if (format == FLOAT32) {
        EACH(r, TILE_ROWS) store_32(to + r * 4 * TILE_COLUMNS, gap, rows[r]);
    } else if (format == FLOAT16) {
        EACH(r, TILE_ROWS / 2)
            store_half(to + r * 4 * TILE_COLUMNS, gap, rows[2 * r], rows[2 * r + 1]);
    } else if (format == BFLOAT16) {
        EACH(r, TILE_ROWS / 2) {
            store_16(to + r * 4 * TILE_COLUMNS, gap, round_to_bfloat16(rows[2 * r]),
                     round_to_bfloat16(rows[2 * r + 1]));
        }
    } else {
        int exponent_bits = format == FLOAT8_E4M3FN ? 4 : 5;
        EACH(r, TILE_ROWS / 4) {
            vu codes[4];
            EACH(i, 4)
                codes[i] = round_to_small_float(rows[4 * r + i], exponent_bits, 7 - exponent_bits);
            store_8(to + r * 4 * TILE_COLUMNS, gap, codes);
        }
    }
}

/* float64: a second uniform draw places each standard draw within its float32 cell. */
INLINE void store_refined(char *to, size_t gap, const initfast_plan *plan, initfast_kind kind,
                          const vf rows[TILE_ROWS], position at) {
    vf nudges[TILE_ROWS];
    draw_uniform(nudges, at, plan->use + USE_REFINEMENT);
    EACH(r, TILE_ROWS) {
        vf binade = kind == UNIFORM ? splat(1) : as_float((as_bits(rows[r]) - 1) & 0x7F800000);
        vf nudge = nudges[r] * 0x1p-24f * if_less(binade, splat(0x1p64f), binade, splat(0));
        EACH(part, LANES > 1 ? 2 : 1) {
            int half = LANES > 1 ? 1 - part : 0;
            vd value = (widen(rows[r], half) + widen(nudge, half)) * plan->scale64 + plan->loc64;
            if (plan->clamps) value = clamp_64(value, plan->least64, plan->most64);
            size_t offset = LANES > TILE_COLUMNS ? gap : sizeof value;
            memcpy(to + r * 8 * TILE_COLUMNS + half * offset, &value, sizeof value);
        }
    }
}

/* `to` is where the first column's first row goes. */
INLINE void fill_columns(char *to, size_t gap, const initfast_plan *plan, initfast_kind kind,
                         initfast_format format, position at) {
    vf rows[TILE_ROWS];
    draw_standard(rows, plan, kind, at);
    if (format == FLOAT64) {
        store_refined(to, gap, plan, kind, rows, at);
        return;
    }
    EACH(r, TILE_ROWS) rows[r] = fused(rows[r], splat(plan->scale), splat(plan->loc));
    if (plan->clamps) {
        EACH(r, TILE_ROWS)
            rows[r] = smaller(splat(plan->most), larger(splat(plan->least), rows[r]));
    }
    store_rounded(to, gap, format, rows);
}

#endif
