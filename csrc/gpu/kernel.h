/* The CUDA kernel, compiled at run time for one KIND and FORMAT, and whether the plan CLAMPS. */
#include "stream/simd/cuda.h"

#include "gpu/thread.h"

static const initfast_format format = (initfast_format)FORMAT;

INLINE void take_round(const initfast_gpu_job &job, assignment mine) {
    __shared__ packet shared[GPU_TILES * TILE_PACKETS(FORMAT)];
    initfast_plan plan = job.plan;
    plan.clamps = CLAMPS;
    if (!mine.idle) draw_column(&plan, job.key, mine, shared, (initfast_kind)KIND, format);
    __syncwarp(); /* threads share values only where a tile lies within one warp */
    if (!mine.idle) store_share(&job, mine, shared, format);
    __syncwarp();
}

extern "C" __global__ void __launch_bounds__(GPU_THREADS)
    fill(const __grid_constant__ initfast_gpu_job job) {
    if (is_interior(&job, blockIdx.x, format)) {
        ROLLED for (uint32_t round = 0; round < job.rounds; round++) {
            take_round(job, assign_interior(&job, blockIdx.x, round, threadIdx.x));
        }
        return;
    }
    ROLLED for (uint32_t round = 0; round < job.rounds; round++) {
        take_round(job, assign(&job, blockIdx.x, round, threadIdx.x, format));
    }
}
