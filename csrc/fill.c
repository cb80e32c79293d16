/* Shares a fill among threads. Each starts on a part of its own, which is kindest to caches and
 * page tables, and then goes round the others', so one that is late or absent is not missed. */
#include <stdatomic.h>
#include <stdlib.h>

#include "blocks.h"
#include "environment.h"
#include "helpers.h"
#include "initfast.h"
#include "pages.h"

/* Less than this may still be in a cache when it is next used. */
enum { STREAMING_BYTES = 40 << 20 };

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
        me->end = least(me->block + j->turn, from->end);
        if (me->block < me->end) return true;
    }
    return false;
}

static initfast_status work(job *j, int own_part, int (*interrupted)(void)) {
    char *scratch = NULL;
    if (j->cut.scratch_bytes && !(scratch = malloc(j->cut.scratch_bytes + CACHE_LINE))) {
        return INITFAST_NO_MEMORY;
    }
    char *aligned = scratch ? scratch + -(uintptr_t)scratch % CACHE_LINE : NULL;
    writer w;
    w.plan = j->plan;
    w.key = j->key;
    w.kernel = j->backend->kernel[j->plan->kind][j->plan->format];
    w.waiting_bytes = 0;
    w.free_stage = 0;

    if (j->cut.count == 1) interrupted = NULL;
    double asked = interrupted ? initfast_seconds() : 0;
    for (worker me = {own_part, j->threads, 0, 0}; !j->stopped && take_block(j, &me);) {
        initfast_environment callers;
        initfast_enter_default(&callers);
        initfast_fill_block(&j->cut, me.block, &w, aligned, j->may_stream);
        initfast_leave_default(&callers);
        if (interrupted && initfast_seconds() > asked + 0.1) {
            j->stopped = interrupted();
            asked = initfast_seconds();
        }
    }
    free(scratch);
    return j->stopped ? INITFAST_INTERRUPTED : INITFAST_DONE;
}

static void help(void *j, int seat) { work(j, 1 + seat, NULL); }

/* Huge pages over a view with gaps would commit memory that it does not use. */
static void prepare_pages(const initfast_destination *to, size_t size, uint64_t bytes) {
    int64_t lowest = 0, highest = 0;
    for (int i = 0; i < to->axes; i++) {
        int64_t reach = (int64_t)(to->axis[i].extent - 1) * to->axis[i].stride;
        *(reach < 0 ? &lowest : &highest) += reach;
    }
    if (highest - lowest + size == bytes) initfast_prefer_huge_pages(to->data + lowest, bytes);
}

static uint64_t count_values(const initfast_destination *to) {
    uint64_t values = 1;
    for (int i = 0; i < to->axes; i++) values *= to->axis[i].extent;
    return values;
}

/* Waking n threads takes the caller n times as long as waking one, so they repay it only
 * when the work grows as n squared. */
int initfast_worthwhile_threads(const initfast_plan *plan, const initfast_destination *to) {
    static const double NANOSECONDS[] = {[UNIFORM] = 0.3,
                                         [UNIFORM_FOLDED] = 0.3,
                                         [NORMAL] = 0.6,
                                         [TRUNCATED_CENTRE] = 0.8,
                                         [TRUNCATED_TAIL] = 2};
    const double THREAD_NANOSECONDS = 1000;
    int size = FORMAT_SIZE(plan->format);
    double each = NANOSECONDS[plan->kind] + 0.03 * size;
    if (to->axes && to->axis[to->axes - 1].stride != size) each += 0.3;
    double total = each * (double)count_values(to);
    int threads = 1;
    while (threads <= MAX_HELPERS && (threads + 1) * (threads + 7) * THREAD_NANOSECONDS < total) {
        threads++;
    }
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
    if (values * size >= HUGE_PAGE) prepare_pages(to, size, values * size);

    /* Turns shrink to a few for each thread, but a thread should have its huge pages to itself. */
    uint64_t turn_values = 2 * HUGE_PAGE / size;
    while (threads > 1 && turn_values > TILE && turn_values * 8 * threads > values)
        turn_values /= 2;

    job j;
    j.plan = plan;
    j.key = key;
    j.backend = initfast_current_backend();
    /* Constants gain the most from staying cached, and several cores may have several caches. */
    uint64_t cached_bytes = STREAMING_BYTES << (plan->kind == CONSTANT && threads > 1);
    j.may_stream = j.backend->streams && values * size >= cached_bytes;
    initfast_cut(&j.cut, to, size, turn_values);
    j.turn = threads > 1 ? 1 + turn_values / (values / j.cut.count + 1) / 2 : j.cut.count;
    part parts[threads];
    uint64_t blocks_each = (j.cut.count + threads - 1) / threads;
    for (int i = 0; i < threads; i++) {
        atomic_init(&parts[i].next_block, i * blocks_each);
        parts[i].end = least((i + 1) * blocks_each, j.cut.count);
    }
    j.threads = threads;
    j.parts = parts;
    atomic_init(&j.stopped, false);

    crew helping;
    initfast_invite(&helping, threads - 1, help, &j);
    initfast_status status = work(&j, 0, interrupted);
    initfast_dismiss(&helping);
    return status;
}
