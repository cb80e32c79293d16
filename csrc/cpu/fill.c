/* Shares a fill among threads. Each starts on a part of its own, which is kindest to caches and
 * page tables, and then goes round the others', so one that is late or absent is not missed. */
#include <stdatomic.h>
#include <stdlib.h>

#include "cpu/blocks.h"
#include "cpu/fp_state.h"
#include "cpu/thread_pool.h"
#include "initfast.h"
#include "cpu/pages.h"

/* Less than this may still be in a cache when it is next used. */
enum { STREAMING_BYTES = 40 << 20 };
enum { TURNS_EACH = 8 }; /* the fewest that a thread should get */
static const double SECONDS_BETWEEN_ASKING = 0.1;

typedef struct {
    _Alignas(CACHE_LINE) atomic_uint_fast64_t next_block;
    uint64_t end;
} part;

typedef struct {
    const initfast_plan *plan;
    initfast_key key;
    const backend *backend;
    blocking cut;
    bool may_stream;
    uint64_t turn; /* successive blocks that a thread takes at once */
    int threads;
    part *parts;
    atomic_bool stopped;
} job;

void initfast_add_axis(initfast_destination *to, initfast_axis axis) {
    if (axis.extent == 1) return;
    if (to->axes) {
        initfast_axis *outer = &to->axis[to->axes - 1];
        if (outer->step == axis.step * axis.extent &&
            (uint64_t)outer->stride == (uint64_t)axis.stride * axis.extent) {
            axis.extent *= outer->extent;
            to->axes--;
        }
    }
    to->axis[to->axes++] = axis;
}

typedef struct {
    int part, parts_left;
    uint64_t block, end; /* of the present turn */
} worker;

/* Moves on to the next block, and returns false if none is left. */
static bool take_block(const job *j, worker *me) {
    if (++me->block < me->end) return true;
    for (; me->parts_left; me->parts_left--, me->part = (me->part + 1) % j->threads) {
        part *from = &j->parts[me->part];
        me->block = atomic_fetch_add(&from->next_block, j->turn);
        me->end = minimum(me->block + j->turn, from->end);
        if (me->block < me->end) return true;
    }
    return false;
}

/* With malloc, this is several times quicker than aligned_alloc. */
static void *next_line(char *memory) { return memory + -(uintptr_t)memory % CACHE_LINE; }

static initfast_status work(job *j, int own_part, writer *w, int (*interrupted)(void)) {
    char *scratch = NULL;
    if (j->cut.scratch_bytes && !(scratch = malloc(j->cut.scratch_bytes + CACHE_LINE))) {
        return INITFAST_NO_MEMORY;
    }
    char *aligned = scratch ? next_line(scratch) : NULL;
    w->plan = j->plan;
    w->key = j->key;
    w->kernel = j->backend->kernel[j->plan->kind][j->plan->format];
    w->waiting_bytes = 0;
    w->free_stage = 0;

    if (j->cut.count == 1) interrupted = NULL;
    double asked = interrupted ? initfast_seconds() : 0;
    for (worker me = {own_part, j->threads, 0, 0}; !j->stopped && take_block(j, &me);) {
        initfast_fp_state callers;
        initfast_enter_default_fp(&callers);
        initfast_fill_block(&j->cut, me.block, w, aligned, j->may_stream);
        initfast_restore_fp(&callers);
        if (interrupted && initfast_seconds() > asked + SECONDS_BETWEEN_ASKING) {
            j->stopped = interrupted();
            asked = initfast_seconds();
        }
    }
    free(scratch);
    return j->stopped ? INITFAST_INTERRUPTED : INITFAST_DONE;
}

static void help(void *j, int seat) {
    writer w;
    work(j, 1 + seat, &w, NULL);
}

/* What the calling thread needs. Its stack may be as small as 32 KB, so this is on the heap. */
typedef struct {
    job job;
    crew helping;
    writer writer;
    part parts[];
} workspace;

static uint64_t count_values(const initfast_destination *to) {
    uint64_t values = 1;
    for (int i = 0; i < to->axes; i++) values *= to->axis[i].extent;
    return values;
}

/* Rough costs on one core, in nanoseconds. They decide only where another thread joins. */
static const double DRAW_COST[] = {
    [INITFAST_UNIFORM] = 0.3,          [INITFAST_UNIFORM_FOLDED] = 0.3, [INITFAST_NORMAL] = 0.6,
    [INITFAST_TRUNCATED_CENTRE] = 0.8, [INITFAST_TRUNCATED_TAIL] = 2,
};
static const double STORE_COST = 0.03;  /* of a byte */
static const double SCATTER_COST = 0.3; /* of a value that goes through scratch */
static const double WAKE_COST = 1000;   /* of a helper, to the caller, who wakes them in turn */
static const double JOIN_COST = 6000;   /* of a helper's late start, and of waiting for it */

/* With n threads a fill takes work / n + n * WAKE_COST, which is least where the work is about
 * n * n * WAKE_COST. Each thread's share must also outweigh JOIN_COST. */
static bool repays(int threads, double work) {
    return work / threads > threads * WAKE_COST + JOIN_COST;
}

int initfast_worthwhile_threads(const initfast_plan *plan, const initfast_destination *to) {
    int size = FORMAT_SIZE(plan->format);
    double each = DRAW_COST[plan->kind] + STORE_COST * size;
    if (to->axes && to->axis[to->axes - 1].stride != size) each += SCATTER_COST;
    double work = each * (double)count_values(to);
    int threads = 1;
    while (threads <= MAX_HELPERS && repays(threads + 1, work)) threads++;
    return threads;
}

initfast_status initfast_fill(const initfast_plan *plan, initfast_key key,
                              const initfast_destination *to, int threads,
                              int (*interrupted)(void)) {
    size_t size = FORMAT_SIZE(plan->format);
    initfast_destination single;
    if (to->axes == 0) {
        single = *to;
        single.axis[single.axes++] = (initfast_axis){1, 1, (int64_t)size};
        to = &single;
    }
    uint64_t values = count_values(to);
    if (values == 0) return INITFAST_DONE;

    /* A turn is two huge pages, so that threads seldom fault on the same one. A smaller fill
     * has shorter turns, or one slow thread would keep the others waiting. */
    uint64_t turn_values = 2 * HUGE_PAGE / size;
    while (threads > 1 && turn_values > TILE && turn_values * TURNS_EACH * threads > values)
        turn_values /= 2;

    char *memory = malloc(sizeof(workspace) + threads * sizeof(part) + CACHE_LINE);
    if (!memory) return INITFAST_NO_MEMORY;
    workspace *space = next_line(memory);
    job *j = &space->job;
    j->plan = plan;
    j->key = key;
    j->backend = initfast_current_backend();
    /* Constants gain the most from staying cached, and several cores may have several caches. */
    uint64_t cached_bytes = STREAMING_BYTES << (plan->kind == INITFAST_CONSTANT && threads > 1);
    j->may_stream = j->backend->streams && values * size >= cached_bytes;
    initfast_cut(&j->cut, to, size, turn_values);
    /* Scratch may keep blocks far smaller than a turn; then several make up about half of one. */
    uint64_t block_values = values / j->cut.count + 1;
    j->turn = threads > 1 ? 1 + turn_values / block_values / 2 : j->cut.count;
    part *parts = space->parts;
    uint64_t blocks_each = (j->cut.count + threads - 1) / threads;
    for (int i = 0; i < threads; i++) {
        atomic_init(&parts[i].next_block, i * blocks_each);
        parts[i].end = minimum((i + 1) * blocks_each, j->cut.count);
    }
    j->threads = threads;
    j->parts = parts;
    atomic_init(&j->stopped, false);

    initfast_invite(&space->helping, threads - 1, help, j);
    initfast_status status = work(j, 0, &space->writer, interrupted);
    initfast_dismiss(&space->helping);
    free(memory);
    return status;
}
