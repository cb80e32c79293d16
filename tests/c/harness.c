/* Runs fills that stdin describes and writes each buffer to stdout, so that builds with no
 * Python (other compilers, sanitizers, emulated CPUs) can be compared with the extension.
 * The backend "gpu" runs the GPU's threads one after another. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "stream/simd/portable.h"

#include "gpu/thread.h"
#include "initfast.h"

static void run_gpu_threads(const initfast_plan *plan, initfast_key key,
                            const initfast_destination *to) {
    static packet shared[GPU_TILES * TILE_PACKETS(INITFAST_FLOAT64)];
    initfast_gpu_job job;
    uint64_t blocks = initfast_prepare_gpu_job(&job, plan, key, to);
    for (uint32_t block = 0; block < blocks; block++) {
        for (uint32_t step = 0; step < job.rounds * 2 * GPU_THREADS; step++) {
            uint32_t round = step / (2 * GPU_THREADS), thread = step % GPU_THREADS;
            assignment mine = is_interior(&job, block, plan->format)
                                  ? assign_interior(&job, block, round, thread)
                                  : assign(&job, block, round, thread, plan->format);
            if (mine.idle) continue;
            if (step / GPU_THREADS % 2 == 0) {
                draw_column(plan, key, mine, shared, plan->kind, plan->format);
            } else {
                store_share(&job, mine, shared, plan->format);
            }
        }
    }
}

static uint64_t number(void) {
    uint64_t value;
    if (scanf("%" SCNu64, &value) != 1) exit(2);
    return value;
}

static initfast_plan read_plan(void) {
    char kind[32];
    double p[4];
    if (scanf("%31s %la %la %la %la", kind, p, p + 1, p + 2, p + 3) != 5) exit(2);
    initfast_plan plan;
    initfast_format format = (initfast_format)number();
    if (kind[0] == 'u') initfast_plan_uniform(&plan, format, p[0], p[1]);
    if (kind[0] == 'n') initfast_plan_normal(&plan, format, p[0], p[1]);
    if (kind[0] == 't') initfast_plan_truncated(&plan, format, p[0], p[1], p[2], p[3]);
    return plan;
}

int main(void) {
    char backend[16];
    while (scanf("%15s", backend) == 1) {
        initfast_plan plan = read_plan();
        initfast_key key;
        for (int i = 0; i < 4; i++) key.word[i] = (uint32_t)number();
        size_t bytes = number();
        char *memory = memset(malloc(bytes), (int)number(), bytes);
        initfast_destination to = {.data = memory + number()};
        to.first = number();
        to.byte_swapped = number();
        for (uint64_t axes = number(); axes--;) {
            uint64_t extent = number(), step = number();
            initfast_add_axis(&to, (initfast_axis){extent, step, (int64_t)number()});
        }
        if (strcmp(backend, "gpu") == 0) {
            run_gpu_threads(&plan, key, &to);
        } else {
            int rank = 0;
            while (strcmp(initfast_backend_name(rank), backend)) rank++;
            initfast_use_backend(rank);
            if (initfast_fill(&plan, key, &to, 4, NULL) != INITFAST_DONE) return 3;
        }
        fwrite(memory, 1, bytes, stdout);
        fflush(stdout);
        free(memory);
    }
}
