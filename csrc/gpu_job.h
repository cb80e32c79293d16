/* A fill as a GPU sees it: runs of successive indices, each covered by the same number of tiles. */
#ifndef INITFAST_GPU_JOB_H
#define INITFAST_GPU_JOB_H

#include "destination.h"

/* Each thread draws one column of one tile at a time. */
enum { GPU_THREADS = 256, GPU_TILES = GPU_THREADS / TILE_COLUMNS };

typedef struct {
    initfast_plan plan;
    initfast_key key;
    uint64_t runs, run_length, tiles_per_run;
    /* A block takes GPU_TILES tiles in each of its rounds. A run's tiles are counted from the
     * multiple of `grain` values before it, so that a block of many rounds never meets a carry. */
    uint32_t rounds, grain;
    int run_axis;    /* axes from this one on lie within a run */
    bool contiguous; /* a run is one stretch of memory */
    bool across;     /* neighbours in memory belong to successive runs, as in a transposed matrix */
    initfast_destination to;
} initfast_gpu_job;

#endif
