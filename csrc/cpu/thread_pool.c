#define _DEFAULT_SOURCE
#include "cpu/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "cpu/affinity.h"
#include "stream/line_copy.h"

/* Waking a thread takes tens of microseconds, so it watches for about as long as Python takes from
 * one layer to the next before it sleeps. */
static const double WATCH_SECONDS = 200e-6;
enum { SLEEP_SECONDS = 1 };

enum { ABSENT, IDLE, INVITED, WORKING };

typedef struct helper {
    _Alignas(CACHE_LINE) atomic_int state;
    atomic_bool in_crew; /* whoever sets this may write the task */
    helper_task *task;
    void *argument;
    int seat;
    pthread_mutex_t lock; /* for sleeping until `state` changes, and for the fields below */
    pthread_cond_t changed;
    pthread_t thread;
    bool unjoined;
} helper;

static helper helpers[MAX_HELPERS];
static atomic_bool forking;
static _Thread_local int own_helpers;

double initfast_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static bool change(helper *h, int from, int to) {
    return atomic_compare_exchange_strong(&h->state, &from, to);
}

static void wake(helper *h) {
    pthread_mutex_lock(&h->lock);
    pthread_mutex_unlock(&h->lock);
    pthread_cond_broadcast(&h->changed);
}

/* Returns false if nothing happened for SLEEP_SECONDS. */
static bool await_change(helper *h, int from) {
    for (double until = initfast_seconds() + WATCH_SECONDS; initfast_seconds() < until;) {
        if (h->state != from || forking) return true;
        sched_yield();
    }
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += SLEEP_SECONDS;
    pthread_mutex_lock(&h->lock);
    bool woken = h->state != from || !pthread_cond_timedwait(&h->changed, &h->lock, &deadline);
    pthread_mutex_unlock(&h->lock);
    return woken;
}

static void *serve(void *self) {
    initfast_widen_affinity();
    for (helper *h = self;;) {
        if (change(h, INVITED, WORKING)) {
            h->task(h->argument, h->seat);
            h->state = IDLE;
            wake(h);
        }
        if ((forking || !await_change(h, IDLE)) && change(h, IDLE, ABSENT)) return NULL;
    }
}

static void join_departed(helper *h) {
    if (h->unjoined) pthread_join(h->thread, NULL);
    h->unjoined = false;
}

static bool start(helper *h) {
    /* Signals are for the program's own threads, except those that a bad address raises. */
    sigset_t blocked, callers;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &callers);
    pthread_mutex_lock(&h->lock);
    join_departed(h);
    bool started = h->unjoined = pthread_create(&h->thread, NULL, serve, h) == 0;
    pthread_mutex_unlock(&h->lock);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return started;
}

static void reset(void) {
    for (helper *h = helpers; h < helpers + MAX_HELPERS; h++) {
        *h = (helper){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    }
    forking = false;
}

/* Python warns of a fork in a process that has other threads. Another thread's crew is left to its
 * work, which the child does not need; a signal handler's fork waits for this thread's. */
static void send_all_away(void) {
    forking = true;
    for (helper *h = helpers; h < helpers + MAX_HELPERS; h++) {
        while (h->state != ABSENT && (own_helpers || !h->in_crew)) {
            wake(h);
            nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
        }
        pthread_mutex_lock(&h->lock);
        if (h->state == ABSENT) join_departed(h);
        pthread_mutex_unlock(&h->lock);
    }
    forking = false;
}

static void set_up(void) {
    reset();
    pthread_atfork(send_all_away, NULL, reset);
}

void initfast_invite(crew *invited, int wanted, helper_task *task, void *argument) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    invited->count = 0;
    if (!wanted) return;
    pthread_once(&once, set_up);
    for (helper *h = helpers; h < helpers + MAX_HELPERS && invited->count < wanted; h++) {
        if (atomic_exchange(&h->in_crew, true)) continue;
        h->seat = invited->count++;
        invited->member[h->seat] = h;
        own_helpers++;
        h->task = task;
        h->argument = argument;
        if (atomic_exchange(&h->state, INVITED) != ABSENT) {
            wake(h);
        } else if (!start(h)) {
            h->state = ABSENT;
            return;
        }
    }
}

void initfast_dismiss(crew *invited) {
    for (int i = 0; i < invited->count; i++) {
        helper *h = invited->member[i];
        change(h, INVITED, IDLE);
        while (h->state == WORKING) await_change(h, WORKING);
        h->in_crew = false;
        own_helpers--;
    }
}
