/* Threads that help with a task. They stay for a second, since a model's tensors come in a burst
 * and starting a thread takes as long as filling 100,000 values. None outlives a fork. */
#ifndef INITFAST_THREAD_POOL_H
#define INITFAST_THREAD_POOL_H

enum { MAX_HELPERS = 255 };

/* Seats are numbered from 0. */
typedef void helper_task(void *argument, int seat);

typedef struct {
    int count;
    struct helper *member[MAX_HELPERS];
} crew;

/* Asks up to `wanted` helpers to call `task`. Any may come late or never, so the caller must be
 * able to do all the work. */
void initfast_invite(crew *invited, int wanted, helper_task *task, void *argument);

/* Waits for those who came, and withdraws the other invitations. */
void initfast_dismiss(crew *invited);

double initfast_seconds(void);

#endif
