/* What one GPU thread does. It is plain C over scalar primitives, so the host can run it too. */
#ifndef INITFAST_GPU_THREAD_H
#define INITFAST_GPU_THREAD_H

#include "stream/columns.h"
#include "gpu/job.h"

/* Tiles pass through shared memory, so that a thread can store 16 successive bytes at once. */
typedef struct __attribute__((aligned(16))) {
    uint32_t word[4];
} packet;

/* Padded so that the four tiles of a warp use different banks. */
#define TILE_PACKETS(format) (TILE * FORMAT_SIZE(format) / 16 + (FORMAT_SIZE(format) + 1) / 2)

typedef struct {
    bool idle;
    bool packed;        /* the tile is wanted whole, in memory that packets can be stored to */
    int slot, column;   /* which of the round's tiles, and which column of it */
    uint32_t high, low; /* that column's number */
    int64_t offset;     /* of the tile's first value within the run; negative if it comes before */
    char *run;          /* where the run's first value goes */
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
    ROLLED for (int i = axes - 1; i >= 0; i--) {
        uint64_t place = i ? divide(&number, axis[i].extent) : number;
        bytes += (int64_t)place * axis[i].stride;
        *index += place * axis[i].step;
    }
    return bytes;
}

INLINE bool is_packed(const initfast_gpu_job *job, const char *run, int64_t offset, uint64_t values,
                      initfast_format format) {
    return job->contiguous && offset >= 0 && offset + values <= job->run_length &&
           ((uint64_t)run + offset * FORMAT_SIZE(format)) % sizeof(packet) == 0;
}

/* A warp's stores should be neighbours in memory. Usually those are a tile's columns, so
 * successive threads take successive columns, and successive slots go along one run. Where memory
 * runs `across`, the neighbours are the same place in successive runs, so both orders swap:
 * successive threads take successive slots, and successive slots take successive runs. */
INLINE assignment assign(const initfast_gpu_job *job, uint32_t block, uint32_t round,
                         uint32_t thread, initfast_format format) {
    assignment mine;
    mine.slot = job->across ? thread % GPU_TILES : thread / TILE_COLUMNS;
    mine.column = job->across ? thread / GPU_TILES : thread % TILE_COLUMNS;
    mine.run = job->to.data;
    uint64_t nth_tile = ((uint64_t)block * job->rounds + round) * GPU_TILES + mine.slot;
    uint64_t first = job->to.first;
    if (job->run_axis > 0) {
        uint64_t slow = nth_tile;
        uint64_t fast = divide(&slow, job->across ? job->runs : job->tiles_per_run);
        uint64_t run = job->across ? fast : slow;
        nth_tile = job->across ? slow : fast;
        /* The last block may reach past the last run. A tile past the run's end makes it idle. */
        if (run >= job->runs) nth_tile = job->tiles_per_run;
        mine.run += locate(job->to.axis, job->run_axis, run < job->runs ? run : 0, &first);
    }
    mine.offset = (int64_t)(nth_tile * TILE - (first & (job->grain - 1)));
    mine.idle = mine.offset <= -TILE || mine.offset >= (int64_t)job->run_length;
    mine.packed = is_packed(job, mine.run, mine.offset, TILE, format);
    uint64_t column = (first + mine.offset) / TILE_ROWS + mine.column;
    mine.high = (uint32_t)(column >> 32);
    mine.low = (uint32_t)column;
    return mine;
}

/* Most blocks of a contiguous tensor are packed throughout. */
INLINE int64_t block_offset(const initfast_gpu_job *job, uint32_t block) {
    return (int64_t)((uint64_t)block * job->grain - (job->to.first & (job->grain - 1)));
}

INLINE bool is_interior(const initfast_gpu_job *job, uint32_t block, initfast_format format) {
    return job->run_axis == 0 &&
           is_packed(job, job->to.data, block_offset(job, block), job->grain, format);
}

/* `assign` for those, in a form that lets a compiler lift nearly all of it out of the rounds. */
INLINE assignment assign_interior(const initfast_gpu_job *job, uint32_t block, uint32_t round,
                                  uint32_t thread) {
    int64_t start = block_offset(job, block);
    uint64_t column = (job->to.first + start) / TILE_ROWS;
    int slot = thread / TILE_COLUMNS;
    assignment mine = {false,
                       true,
                       slot,
                       (int)(thread % TILE_COLUMNS),
                       (uint32_t)(column >> 32),
                       (uint32_t)column + round * GPU_THREADS + thread,
                       start + (round * GPU_TILES + slot) * TILE,
                       job->to.data};
    return mine;
}

INLINE void draw_column(const initfast_plan *plan, initfast_key key, assignment mine,
                        packet *shared, initfast_kind kind, initfast_format format) {
    position at = {key, mine.high, mine.low, 0};
    char *tile = (char *)(shared + mine.slot * TILE_PACKETS(format));
    fill_columns(tile + mine.column * FORMAT_SIZE(format), 0, plan, kind, format, at);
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
    if (mine.packed) {
        packet *to = (packet *)(mine.run + mine.offset * size);
        EACH(i, size) to[i * TILE_COLUMNS + mine.column] = tile[i * TILE_COLUMNS + mine.column];
        return;
    }

    /* The rows of this thread's column that lie within the run. */
    int64_t place = mine.offset + mine.column, beyond = (int64_t)job->run_length - place;
    int row = place < 0 ? (int)(TILE_COLUMNS - 1 - place) / TILE_COLUMNS : 0;
    int end = beyond >= TILE ? TILE_ROWS : ((int)beyond + TILE_COLUMNS - 1) / TILE_COLUMNS;
    uint64_t number = place + row * TILE_COLUMNS, unused = 0;
    const char *from = (const char *)tile + mine.column * size;
    const initfast_axis *axis = job->to.axis + job->run_axis;
    int axes = job->to.axes - job->run_axis;
    if (axes == 1) {
        int64_t bytes = place * axis->stride;
        EACH(r, TILE_ROWS) {
            if (r >= row && r < end)
                copy_value(mine.run + bytes, from + r * TILE_COLUMNS * size, size);
            bytes += TILE_COLUMNS * axis->stride;
        }
    } else if (axes == 2) { /* as for channels-last, stepped without a division for each value */
        uint32_t width = (uint32_t)axis[1].extent, inner = (uint32_t)divide(&number, width);
        uint32_t whole_steps = TILE_COLUMNS / width, more = TILE_COLUMNS - whole_steps * width;
        int64_t bytes = (int64_t)number * axis[0].stride + inner * axis[1].stride;
        int64_t step = whole_steps * axis[0].stride + more * axis[1].stride;
        int64_t wrap = axis[0].stride - width * axis[1].stride;
        ROLLED for (; row < end; row++) {
            copy_value(mine.run + bytes, from + row * TILE_COLUMNS * size, size);
            bool wraps = (inner += more) >= width;
            inner -= wraps ? width : 0;
            bytes += wraps ? step + wrap : step;
        }
    } else {
        ROLLED for (; row < end; row++, number += TILE_COLUMNS) {
            char *to = mine.run + locate(axis, axes, number, &unused);
            copy_value(to, from + row * TILE_COLUMNS * size, size);
        }
    }
}

#endif
