/* What one GPU thread does. It is plain C over scalar primitives, so the host can run it too. */
#ifndef INITFAST_GPU_THREAD_H
#define INITFAST_GPU_THREAD_H

#include "columns.h"
#include "gpu_job.h"

/* Tiles pass through shared memory, so that a thread can store 16 successive bytes at once. */
typedef struct __attribute__((aligned(16))) {
    uint32_t word[4];
} packet;

/* Padded so that the four tiles of a warp use different banks. */
#define TILE_PACKETS(format) (TILE * FORMAT_SIZE(format) / 16 + (FORMAT_SIZE(format) + 1) / 2)

typedef struct {
    bool idle;
    int slot, column; /* which of the block's tiles, and which column of it */
    uint64_t tile;
    int64_t offset; /* of the tile's first value within the run; negative if it comes before */
    char *run;      /* where the run's first value goes */
} assignment;

/* Divides `*number` and returns the remainder. A GPU is far quicker at this in 32 bits. */
INLINE uint64_t divide(uint64_t *number, uint64_t by) {
    uint64_t whole = *number;
    *number = (whole | by) >> 32 ? whole / by : (uint32_t)whole / (uint32_t)by;
    return whole - *number * by;
}

/* The address of element `number` of the box that some axes span. Its index is added to *index. */
INLINE int64_t locate(const initfast_axis *axis, int axes, uint64_t number, uint64_t *index) {
    int64_t bytes = 0;
    for (int i = axes - 1; i >= 0; i--) {
        uint64_t place = i ? divide(&number, axis[i].extent) : number;
        bytes += (int64_t)place * axis[i].stride;
        *index += place * axis[i].step;
    }
    return bytes;
}

INLINE assignment assign(const initfast_gpu_job *job, uint32_t block, uint32_t thread) {
    assignment mine;
    mine.slot = job->across ? thread % GPU_TILES : thread / TILE_COLUMNS;
    mine.column = job->across ? thread / GPU_TILES : thread % TILE_COLUMNS;
    mine.run = job->to.data;
    uint64_t nth_tile = (uint64_t)block * GPU_TILES + mine.slot, first = job->to.first;
    if (job->run_axis > 0) {
        uint64_t rest = nth_tile,
                 inner = divide(&rest, job->across ? job->runs : job->tiles_per_run);
        uint64_t run = job->across ? inner : rest;
        /* The last block may reach past the last run. */
        nth_tile = job->across ? rest : run < job->runs ? inner : job->tiles_per_run;
        mine.run += locate(job->to.axis, job->run_axis, run < job->runs ? run : 0, &first);
    }
    mine.tile = first / TILE + nth_tile;
    mine.offset = (int64_t)(nth_tile * TILE - first % TILE);
    mine.idle = mine.offset >= (int64_t)job->run_length;
    return mine;
}

INLINE void draw_column(const initfast_gpu_job *job, assignment mine, packet *shared,
                        initfast_kind kind, initfast_format format) {
    uint64_t column = mine.tile * TILE_COLUMNS + mine.column;
    position at = {job->key, (uint32_t)(column >> 32), (uint32_t)column, 0};
    char *tile = (char *)(shared + mine.slot * TILE_PACKETS(format));
    fill_columns(tile + mine.column * FORMAT_SIZE(format), 0, &job->plan, kind, format, at);
}

INLINE void copy_value(char *to, const char *from, int size) {
    if (size == 8) *(uint64_t *)to = *(const uint64_t *)from;
    if (size == 4) *(uint32_t *)to = *(const uint32_t *)from;
    if (size == 2) *(uint16_t *)to = *(const uint16_t *)from;
    if (size == 1) *to = *from;
}

/* Every thread of the tile must have drawn its column. */
INLINE void store_share(const initfast_gpu_job *job, assignment mine, const packet *shared,
                        initfast_format format) {
    int size = FORMAT_SIZE(format);
    const packet *tile = shared + mine.slot * TILE_PACKETS(format);
    bool whole = mine.offset >= 0 && (uint64_t)mine.offset + TILE <= job->run_length;
    if (job->contiguous && whole && ((uint64_t)mine.run + mine.offset * size) % 16 == 0) {
        packet *to = (packet *)(mine.run + mine.offset * size);
        EACH(i, size) to[i * TILE_COLUMNS + mine.column] = tile[i * TILE_COLUMNS + mine.column];
        return;
    }
    const initfast_axis *axis = job->to.axis + job->run_axis;
    int axes = job->to.axes - job->run_axis;
    for (int i = mine.column; i < TILE; i += TILE_COLUMNS) {
        uint64_t place = mine.offset + i, unused = 0;
        if (place >= job->run_length) continue; /* as is one before the run, having wrapped */
        int64_t bytes =
            axes == 1 ? (int64_t)place * axis->stride : locate(axis, axes, place, &unused);
        copy_value(mine.run + bytes, (const char *)tile + i * size, size);
    }
}

#endif
