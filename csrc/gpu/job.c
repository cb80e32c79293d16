#include <stdlib.h>

#include "gpu/job.h"

enum { MOST_ROUNDS = 16 };

uint64_t initfast_prepare_gpu_job(initfast_gpu_job *job, const initfast_plan *plan,
                                  initfast_key key, const initfast_destination *to) {
    *job = (initfast_gpu_job){.plan = *plan, .key = key, .runs = 1, .run_length = 1, .to = *to};
    const initfast_axis *axis = to->axis;

    /* A run of several axes costs divisions for each value, so it stops once tiles fit it well. */
    int i = to->axes;
    while (i > 0 && axis[i - 1].step == job->run_length && job->run_length < 2 * TILE) {
        job->run_length *= axis[--i].extent;
    }
    job->run_axis = i;
    job->contiguous = i == to->axes - 1 && axis[i].stride == FORMAT_SIZE(plan->format);
    job->across = i > 0 && i < to->axes && !job->contiguous &&
                  llabs(axis[i - 1].stride) < llabs(axis[to->axes - 1].stride);

    /* Rounds spread a thread's set-up over more tiles, once there are blocks enough for a GPU. */
    job->rounds = 1;
    job->grain = TILE;
    if (i == 0 && job->contiguous) {
        while (job->rounds < MOST_ROUNDS && job->run_length >> 21 >= job->rounds) job->rounds *= 2;
        job->grain = job->rounds * GPU_TILES * TILE;
    }

    /* A run starts as far past its grain as the first does, plus some multiple of `alignment`. */
    uint64_t alignment = job->grain;
    while (i--) {
        job->runs *= axis[i].extent;
        while (axis[i].step % alignment) alignment /= 2;
    }
    uint64_t most_skipped = job->grain - alignment + to->first % alignment;
    job->tiles_per_run = (most_skipped + job->run_length + TILE - 1) / TILE;
    uint64_t per_block = job->rounds * GPU_TILES;
    return (job->runs * job->tiles_per_run + per_block - 1) / per_block;
}
