/* Which of all the models' queues a free worker serves: the one that has had the least of the
 * workers' time, so that a slow model cannot starve a quick one. It also says when a run is to
 * stop. Like a queue, it knows no threads and no clock, and is used under the scheduler's lock.
 *
 * It also carries an ensemble's steps to their queues and back, so that they wait for no turn of
 * the loop and keep no worker waiting. */
#ifndef TD_SERVER_SCHEDULE_DISPATCHER_H
#define TD_SERVER_SCHEDULE_DISPATCHER_H

#include <stdatomic.h>

#include "server/schedule/queue.h"

typedef struct td_dispatcher {
    TAILQ_HEAD(, td_queue) queues; /* Those with work. */
    LIST_HEAD(, td_batch) running;
    /* For the caller to hand back. Once a queue's tasks are all here, it may be freed. */
    td_task_list finished;
    td_task_list over; /* Within a call: on their way there, or to their parents. */
    uint64_t least_service_ns, now_ns;
    bool is_refusing;
    /* These may also be read without the lock. */
    atomic_int queue_count;
    _Atomic uint64_t next_sweep_ns; /* No task or run expires before this. */
} td_dispatcher;

void td_dispatcher_init(td_dispatcher *dispatcher);

void td_dispatcher_add(td_dispatcher *dispatcher, td_task *task, uint64_t now_ns);
void td_dispatcher_cancel(td_dispatcher *dispatcher, td_task *task);
/* The same, for a task whose client has gone for certain. Its batch stops at once if nobody awaits
 * it, and otherwise when it is well overdue. The others in it then start over, each alone. */
void td_dispatcher_abandon(td_dispatcher *dispatcher, td_task *task);

/* Whether a decoded task would wait for nothing, is tiny, and is of a kind that has lately taken
 * less time than handing it to a worker does. */
bool td_dispatcher_is_quicker_in_place(const td_dispatcher *dispatcher, const td_task *task);

/* NULL if no queue is due; `*due_ns` is then when the first will be, or TD_NEVER. */
td_queue *td_dispatcher_choose(td_dispatcher *dispatcher, uint64_t now_ns, uint64_t *due_ns);
/* As td_queue_take, from the chosen queue. True if it finished any task, or `next_sweep_ns` has
 * come nearer. The batch must stay where it is until it is returned. */
bool td_dispatcher_take(td_dispatcher *dispatcher, td_queue *queue, size_t idle_workers,
                        uint64_t now_ns, td_batch *batch);
/* Takes back every batch, even an empty one. True if `next_sweep_ns` has come nearer. */
bool td_dispatcher_return(td_dispatcher *dispatcher, td_batch *batch, uint64_t spent_ns,
                          uint64_t now_ns);

/* Fails the tasks that have expired, and stops the runs that have. */
void td_dispatcher_sweep(td_dispatcher *dispatcher, uint64_t now_ns);
/* Stops every run, and fails every task that waits, now or later. */
void td_dispatcher_refuse_all(td_dispatcher *dispatcher);

#endif
