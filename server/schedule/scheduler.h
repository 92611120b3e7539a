/* The one pool of workers, shared by the queues of all models: threads, a lock and a clock round
 * the dispatcher. Idle workers sleep, and are lent to large runs until a task arrives. Call all of
 * this on the loop's thread. */
#ifndef TD_SERVER_SCHEDULE_SCHEDULER_H
#define TD_SERVER_SCHEDULE_SCHEDULER_H

#include <uv.h>

#include "server/schedule/budget.h"
#include "server/schedule/queue.h"

typedef struct td_scheduler td_scheduler;

typedef struct td_scheduler_settings {
    size_t workers;
    size_t threads;                   /* The most workers that one run may use. */
    td_budget *budget, *state_budget; /* For requests, and for sequences. */
    size_t kept_arena_bytes;          /* What all the workers may keep between runs. */
} td_scheduler_settings;

td_status td_scheduler_start(uv_loop_t *loop, const td_scheduler_settings *settings,
                             td_scheduler **scheduler, td_error *error);
/* Waits for the workers. No task may be outstanding. The loop must run on, to free the rest. */
void td_scheduler_stop(td_scheduler *scheduler);

/* The task's `finished` is called later, never from within this call. One that has failed
 * already is only handed back. */
void td_scheduler_submit(td_scheduler *scheduler, td_task *task);
/* In place of that, a task may be kept for this thread to run, if that is quicker and a worker is
 * idle. Only a few tiny ones are, so the loop's work stays bounded. Their `finished` is called by
 * the second function, which is itself called before the loop sleeps. */
bool td_scheduler_keep(td_scheduler *scheduler, td_task *task);
void td_scheduler_run_kept(td_scheduler *scheduler);
/* Fails if the queue is full at this moment. */
td_status td_scheduler_check_room(td_scheduler *scheduler, const td_queue *queue, td_error *error);
/* Whether every task has been handed back. */
bool td_scheduler_is_idle(const td_scheduler *scheduler);
/* Drops a submitted task soon, unless it runs first. */
void td_scheduler_cancel(td_scheduler *scheduler, td_task *task);
/* Drops it at once, and stops its run. For a client that has gone for certain. */
void td_scheduler_abandon(td_scheduler *scheduler, td_task *task);
/* Stops every run, and fails every task that waits, now or later. */
void td_scheduler_refuse_all(td_scheduler *scheduler);

/* Has the workers give their arenas back, as after a model is unloaded. */
void td_scheduler_trim(td_scheduler *scheduler);
/* Has them give back free memory, and the arenas that they have hardly used since the last call. */
void td_scheduler_shrink(td_scheduler *scheduler);

typedef struct td_queue_load {
    size_t waiting, sequences;
} td_queue_load;
/* Both first close the queue's expired sequences. */
td_queue_load td_scheduler_load(td_scheduler *scheduler, td_queue *queue);
bool td_scheduler_has_sequence(td_scheduler *scheduler, td_queue *queue,
                               const td_sequence_step *step);

#endif
