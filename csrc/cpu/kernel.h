/* The CPU loop over tiles. A backend's file includes its primitives, then this. */
#include "cpu/backend.h"
#include "stream/columns.h"

enum { TILES_AT_ONCE = (LANES + TILE_COLUMNS - 1) / TILE_COLUMNS, AHEAD = 4096 };

INLINE void tile_loop(const initfast_plan *shared, initfast_kind kind, initfast_format format,
                      initfast_key key, uint64_t first_tile, size_t tiles, char *to,
                      line_copy copy) {
    const initfast_plan plan = *shared; /* a copy, which the stores cannot alias */
    size_t size = FORMAT_SIZE(format), tile_bytes = TILE * size;
    uint64_t first_column = first_tile * TILE_COLUMNS;
    position at = {key, (uint32_t)(first_column >> 32), (uint32_t)first_column, &copy};
    bool streaming = copy.lines;
    for (size_t tile = 0; tile < tiles; tile += TILES_AT_ONCE) {
        /* Without this, ordinary stores to memory run at under half speed on Intel's servers.
         * With AVX2's fewer registers it costs more than it gains. */
        if (LANES == 16 && !streaming && kind != INITFAST_CONSTANT &&
            (tiles - tile) * tile_bytes > 2 * AHEAD) {
            EACH(line, (int)(TILES_AT_ONCE * tile_bytes / CACHE_LINE)) {
                __builtin_prefetch(to + tile * tile_bytes + AHEAD + line * CACHE_LINE, 1);
            }
        }
        /* With no gap, a last single tile overwrites the surplus one. */
        size_t gap = tile + 1 < tiles ? tile_bytes : 0;
        ROLLED for (int column = 0; column < TILE_COLUMNS; column += LANES) {
            fill_columns(to + tile * tile_bytes + column * size, gap, &plan, kind, format, at);
            at.low += LANES;
        }
    }
    while (STREAMS && copy.lines) advance_copy(&copy, 1);
}

/* One loop for each kind and format, with neither tested inside it. */
#define FOR_FORMATS(X, kind)                                                                       \
    X(kind, INITFAST_FLOAT64)                                                                      \
    X(kind, INITFAST_FLOAT32)                                                                      \
    X(kind, INITFAST_FLOAT16)                                                                      \
    X(kind, INITFAST_BFLOAT16) X(kind, INITFAST_FLOAT8_E4M3FN) X(kind, INITFAST_FLOAT8_E5M2)
#define FOR_LOOPS(X)                                                                               \
    FOR_FORMATS(X, INITFAST_CONSTANT)                                                              \
    FOR_FORMATS(X, INITFAST_UNIFORM)                                                               \
    FOR_FORMATS(X, INITFAST_UNIFORM_FOLDED)                                                        \
    FOR_FORMATS(X, INITFAST_NORMAL)                                                                \
    FOR_FORMATS(X, INITFAST_TRUNCATED_CENTRE) FOR_FORMATS(X, INITFAST_TRUNCATED_TAIL)

#define DEFINE_LOOP(kind, format)                                                                  \
    static void kind##_##format(const initfast_plan *plan, initfast_key key, uint64_t first_tile,  \
                                size_t tiles, char *to, line_copy copy) {                          \
        tile_loop(plan, kind, format, key, first_tile, tiles, to, copy);                           \
    }
FOR_LOOPS(DEFINE_LOOP)

#define LIST_LOOP(kind, format) [kind][format] = kind##_##format,
const backend BACKEND = {.kernel = {FOR_LOOPS(LIST_LOOP)}, .streams = STREAMS};
