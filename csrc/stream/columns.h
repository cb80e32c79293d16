/* The whole stream for LANES columns of a tile: draw, scale, clamp, round and store. */
#ifndef INITFAST_COLUMNS_H
#define INITFAST_COLUMNS_H

#include "stream/line_copy.h"
#include "stream/rounding.h"
#include "stream/transforms.h"

typedef struct {
    initfast_key key;
    uint32_t high, low; /* the first column's number; adding LANES - 1 must not carry */
    line_copy *meanwhile;
} position;

INLINE void advance_copy(line_copy *copy, int lines) {
#if STREAMS
    if (__builtin_expect(copy->lines < (size_t)lines, 0)) return;
    EACH(i, lines) stream_line(copy->to + i * CACHE_LINE, copy->from + i * CACHE_LINE);
    copy->to += lines * CACHE_LINE;
    copy->from += lines * CACHE_LINE;
    copy->lines -= lines;
#endif
}

/* Each column's twelve words. Its three counters differ only in their second word, so they share
 * products in the first three rounds. */
INLINE void draw_words(vu words[3][4], position at, uint32_t use) {
    EACH(b, 3) {
        words[b][0] = lane_numbers() + at.low;
        words[b][1] = splat_word(use << 28 | (uint32_t)b << 26 | at.high);
        words[b][2] = splat_word(at.key.word[2]);
        words[b][3] = splat_word(at.key.word[3]);
    }
    EACH(round, PHILOX_ROUNDS) {
        philox_round(words, 3, round, at.key.word[0], at.key.word[1]);
        /* A burst of streaming stores would fill the store queue and stall the arithmetic. */
        if (round >= 2) advance_copy(at.meanwhile, LANES / 8);
    }
}

INLINE void draw_cells(vf rows[TILE_ROWS], position at, uint32_t use) {
    vu words[3][4];
    draw_words(words, at, use);
    uniform_cells(rows, words);
}

INLINE void draw_standard(vf rows[TILE_ROWS], const initfast_plan *plan, initfast_kind kind,
                          position at) {
    if (kind == INITFAST_NORMAL) {
        vu words[3][4];
        draw_words(words, at, USE_NORMAL);
        normal_rows(rows, words);
        return;
    }
    draw_cells(rows, at, plan->use);
    if (kind != INITFAST_UNIFORM_FOLDED) cell_middles(rows, 1);
    if (kind == INITFAST_TRUNCATED_CENTRE) {
        EACH(group, TILE_ROWS / WAYS) truncate_centre(rows + group * WAYS, plan);
    } else if (kind == INITFAST_TRUNCATED_TAIL) {
        vf extra[TILE_ROWS];
        draw_cells(extra, at, USE_TAIL);
        cell_middles(extra, 1);
        EACH(group, TILE_ROWS / TAIL_WAYS)
            truncate_tail(rows + group * TAIL_WAYS, extra + group * TAIL_WAYS, plan);
    }
}

INLINE void store_rounded(char *to, size_t gap, initfast_format format, const vf rows[TILE_ROWS]) {
    if (format == INITFAST_FLOAT32) {
        EACH(r, TILE_ROWS) store_32(to + r * 4 * TILE_COLUMNS, gap, rows[r]);
    } else if (format == INITFAST_FLOAT16) {
        EACH(r, TILE_ROWS / 2)
            store_half(to + r * 4 * TILE_COLUMNS, gap, rows[2 * r], rows[2 * r + 1]);
    } else if (format == INITFAST_BFLOAT16) {
        EACH(r, TILE_ROWS / 2) {
            char *at = to + r * 4 * TILE_COLUMNS;
#ifdef ROUNDS_TO_BFLOAT16
            store_bfloat16(at, rows[2 * r], rows[2 * r + 1]);
#else
            store_16(at, gap, round_to_bfloat16(rows[2 * r]), round_to_bfloat16(rows[2 * r + 1]));
#endif
        }
    } else {
        int exponent_bits = format == INITFAST_FLOAT8_E4M3FN ? 4 : 5;
        EACH(r, TILE_ROWS / 4) {
            vu codes[4];
            EACH(i, 4)
                codes[i] = round_to_small_float(rows[4 * r + i], exponent_bits, 7 - exponent_bits);
            store_8(to + r * 4 * TILE_COLUMNS, gap, codes);
        }
    }
}

INLINE void store_doubles(char *to, size_t gap, int row, int half, vd value) {
    store_64(to + row * 8 * TILE_COLUMNS + half * (LANES > TILE_COLUMNS ? gap : sizeof value),
             value);
}

enum { HALVES = LANES > 1 ? 2 : 1 };

/* float64: a second uniform draw places each standard draw within its float32 cell. */
INLINE void store_refined(char *to, size_t gap, const initfast_plan *plan, initfast_kind kind,
                          const vf rows[TILE_ROWS], position at) {
    vf nudges[TILE_ROWS];
    draw_cells(nudges, at, plan->use + USE_REFINEMENT);
    cell_middles(nudges, 0x1p-24f);
    EACH(r, TILE_ROWS) {
        /* The binade of the next float toward zero. A zero's would come out infinite. */
        vf binade = as_float((as_bits(rows[r]) - 1) & 0x7F800000);
        if (kind != INITFAST_NORMAL)
            binade = smaller(binade, as_float(as_bits(rows[r]) & 0x7FFFFFFF));
        vf nudge = kind == INITFAST_UNIFORM ? nudges[r] : nudges[r] * binade;
        EACH(k, HALVES) {
            int half = HALVES - 1 - k;
            vd value = (widen(rows[r], half) + widen(nudge, half)) * plan->scale64 + plan->loc64;
            if (plan->clamps) value = clamp_64(value, plan->least64, plan->most64);
            store_doubles(to, gap, r, half, value);
        }
    }
}

INLINE void store_constant(char *to, size_t gap, const initfast_plan *plan,
                           initfast_format format) {
    vf rows[TILE_ROWS];
    EACH(r, TILE_ROWS) {
        rows[r] = splat(plan->loc);
        if (format != INITFAST_FLOAT64) continue;
        EACH(half, HALVES) store_doubles(to, gap, r, half, plan->loc64 - widen(splat(0), 0));
    }
    if (format != INITFAST_FLOAT64) store_rounded(to, gap, format, rows);
}

/* `to` is where the first column's first row goes. */
INLINE void fill_columns(char *to, size_t gap, const initfast_plan *plan, initfast_kind kind,
                         initfast_format format, position at) {
    if (kind == INITFAST_CONSTANT) {
        advance_copy(at.meanwhile, LANES * TILE_ROWS * FORMAT_SIZE(format) / CACHE_LINE);
        store_constant(to, gap, plan, format);
        return;
    }
    vf rows[TILE_ROWS];
    draw_standard(rows, plan, kind, at);
    if (format == INITFAST_FLOAT64) {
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
