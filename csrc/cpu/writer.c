#include "cpu/writer.h"

#include <stdatomic.h>

static const uint64_t TILES_PER_CARRY = ((uint64_t)1 << 32) / TILE_COLUMNS;

static void draw_tiles(const writer *w, uint64_t tile, size_t tiles, char *to, line_copy copy) {
    size_t before_carry = minimum(tiles, TILES_PER_CARRY - tile % TILES_PER_CARRY);
    w->kernel(w->plan, w->key, tile, before_carry, to, copy);
    if (before_carry < tiles) {
        draw_tiles(w, tile + before_carry, tiles - before_carry,
                   to + before_carry * TILE * FORMAT_SIZE(w->plan->format), (line_copy){0});
    }
}

/* Draws as much of a range as the free stage holds, shortening `count` to that. */
static char *draw_staged(writer *w, uint64_t index, size_t *count, line_copy copy) {
    size_t size = FORMAT_SIZE(w->plan->format), skipped = index % TILE;
    char *stage = w->stage[w->free_stage] + CACHE_LINE;
    *count = minimum(*count, STAGE_BYTES / size - skipped);
    draw_tiles(w, index / TILE, (skipped + *count + TILE - 1) / TILE, stage, copy);
    return stage + skipped * size;
}

void initfast_write(writer *w, uint64_t index, size_t count, char *to) {
    size_t size = FORMAT_SIZE(w->plan->format);
    /* Any index gives a constant, so choose the one that keeps stores within cache lines. */
    if (w->plan->kind == INITFAST_CONSTANT) index = (uintptr_t)to % CACHE_LINE / size;
    while (count) {
        size_t done = count;
        if (index % TILE == 0 && (count % TILE == 0 || count * size > STAGE_BYTES)) {
            done -= count % TILE;
            draw_tiles(w, index / TILE, done / TILE, to, (line_copy){0});
        } else {
            const char *drawn = draw_staged(w, index, &done, (line_copy){0});
            memcpy(to, drawn, done * size);
        }
        index += done;
        count -= done;
        to += done * size;
    }
}

static void drop_waiting(writer *w, size_t bytes) {
    w->waiting_to += bytes;
    w->waiting_from += bytes;
    w->waiting_bytes -= bytes;
}

static void store_waiting(writer *w, size_t bytes) {
    memcpy(w->waiting_to, w->waiting_from, bytes);
    drop_waiting(w, bytes);
}

/* Hands over the waiting bytes' whole cache lines. Less than a line stays waiting. */
static line_copy take_waiting_lines(writer *w) {
    if (!w->waiting_bytes) return (line_copy){0};
    store_waiting(w, minimum(w->waiting_bytes, -(uintptr_t)w->waiting_to % CACHE_LINE));
    line_copy copy = {w->waiting_to, w->waiting_from, w->waiting_bytes / CACHE_LINE};
    drop_waiting(w, copy.lines * CACHE_LINE);
    return copy;
}

void initfast_stream(writer *w, uint64_t index, size_t count, char *to) {
    size_t size = FORMAT_SIZE(w->plan->format);
    while (count) {
        size_t done = count;
        char *drawn = draw_staged(w, index, &done, take_waiting_lines(w));
        /* An ordinary store would fetch its line, so a part line joins the bytes that follow it. */
        if (w->waiting_bytes && w->waiting_to + w->waiting_bytes != to) {
            store_waiting(w, w->waiting_bytes);
        }
        size_t carried = w->waiting_bytes;
        if (carried) memcpy(drawn - carried, w->waiting_from, carried);
        w->waiting_to = to - carried;
        w->waiting_from = drawn - carried;
        w->waiting_bytes = carried + done * size;
        w->free_stage ^= 1;
        index += done;
        count -= done;
        to += done * size;
    }
}

void initfast_finish_stream(writer *w) {
    if (!w->waiting_bytes) return;
    draw_tiles(w, 0, 0, w->stage[w->free_stage], take_waiting_lines(w));
    store_waiting(w, w->waiting_bytes);
    atomic_thread_fence(memory_order_seq_cst); /* streaming stores are weakly ordered */
}
