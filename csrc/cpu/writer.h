/* Writes any range of flat indices to contiguous memory. Each thread has a writer of its own. */
#ifndef INITFAST_WRITER_H
#define INITFAST_WRITER_H

#include "cpu/backend.h"

enum { STAGE_BYTES = 6144 };

INLINE uint64_t minimum(uint64_t a, uint64_t b) { return a < b ? a : b; }

typedef struct {
    const initfast_plan *plan;
    initfast_key key;
    tile_kernel *kernel;
    /* Streamed bytes wait in one stage while the next values are drawn into the other. */
    char *waiting_to;
    const char *waiting_from;
    size_t waiting_bytes;
    int free_stage;
    _Alignas(CACHE_LINE) char stage[2][CACHE_LINE + STAGE_BYTES];
} writer;

void initfast_write(writer *w, uint64_t index, size_t count, char *to);

/* The same past the caches. The memory is complete only after initfast_finish_stream. */
void initfast_stream(writer *w, uint64_t index, size_t count, char *to);
void initfast_finish_stream(writer *w);

#endif
