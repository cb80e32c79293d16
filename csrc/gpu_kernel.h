/* The CUDA kernel, compiled at run time for one KIND and FORMAT. */
#include "simd/cuda.h"

#include "gpu_thread.h"

extern "C" __global__ void __launch_bounds__(GPU_THREADS)
    fill(const __grid_constant__ initfast_gpu_job job) {
    __shared__ packet shared[GPU_TILES * TILE_PACKETS(FORMAT)];
    assignment mine = assign(&job, blockIdx.x, threadIdx.x);
    if (!mine.idle) draw_column(&job, mine, shared, (initfast_kind)KIND, (initfast_format)FORMAT);
    __syncwarp(); /* threads share values only where a tile lies within one warp */
    if (!mine.idle) store_share(&job, mine, shared, (initfast_format)FORMAT);
}
