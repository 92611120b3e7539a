/* The tasks that wait for one model, and the policy that makes batches of them. It knows no
 * threads and no clock: it is used under the scheduler's lock. Tasks that it is done with, failed
 * or not, go on the caller's `finished` list. */
#ifndef TD_SERVER_SCHEDULE_QUEUE_H
#define TD_SERVER_SCHEDULE_QUEUE_H

#include <stdatomic.h>

#include "server/observe/statistics.h"
#include "server/schedule/runner.h"
#include "server/schedule/sequence.h"

/* For the tasks of one priority. */
typedef struct td_queue_policy {
    uint64_t priority, timeout_us;
    size_t max_size; /* 0: only the queue's own bound. */
    bool delays_late;
} td_queue_policy;

typedef struct td_queue_settings {
    uint64_t max_delay_us, default_timeout_us, sequence_idle_us; /* 0: none. */
    uint64_t run_timeout_us;                                     /* 0: none. */
    size_t max_queue_size, max_sequences, priority_levels, default_priority;
    bool is_stateful;   /* Otherwise the tasks' sequences mean nothing. */
    size_t max_running; /* Batches at a time. 0: any number. */
    /* A batch of one of these sizes waits for no more. They ascend. */
    const size_t *preferred_sizes;
    size_t preferred_count;
    /* For the priorities that have no policy of their own, with `default_timeout_us`. */
    size_t max_level_size;
    bool delays_late; /* A task whose time is up goes behind the others, rather than failing. */
    const td_queue_policy *policies;
    size_t policy_count;
    struct td_response_cache *cache; /* Or NULL. */
} td_queue_settings;

typedef struct td_queue {
    /* Constant. */
    td_queue_settings settings;
    td_statistics *statistics;

    /* These go first, one to a worker, and come back to `ready`. */
    td_task_list unread;
    td_task_list ready; /* By priority, then by turn, then by age. */
    size_t length;      /* Both lists, and what sequences hold back. */
    int reading;        /* Unread tasks that are with workers. */
    size_t running;     /* Other batches that are. */
    uint64_t clock;     /* The work given out so far, in tokens. */
    td_sequences sequences;
    uint64_t next_expiry_ns; /* No task that waits expires before this. */

    /* The dispatcher's. */
    TAILQ_ENTRY(td_queue) link;
    bool is_listed;
    uint64_t service_ns;
} td_queue;

typedef struct td_batch {
    td_queue *queue;
    td_task_list tasks;
    bool is_unread;    /* One task, to be decoded and not run. */
    td_runner *runner; /* Otherwise, that of all its tasks. */
    size_t cost;       /* The sum of their slices. */
    uint64_t expected_ns;

    /* The dispatcher's, while it runs. The worker only polls the flag. */
    LIST_ENTRY(td_batch) link;
    size_t task_count, awaited_count;
    uint64_t start_ns, stop_ns;
    atomic_bool is_stopped;
} td_batch;

void td_queue_init(td_queue *queue, const td_queue_settings *settings, td_statistics *statistics);
/* Also safe on a zeroed struct. */
void td_queue_free(td_queue *queue);

static inline bool td_queue_has_work(const td_queue *queue) {
    return !TAILQ_EMPTY(&queue->unread) || !TAILQ_EMPTY(&queue->ready);
}

/* Fails if it is full. */
td_status td_queue_check_room(const td_queue *queue, td_error *error);

void td_queue_add(td_queue *queue, td_task *task, uint64_t now_ns, td_task_list *finished);

/* Whether a decoded task that found it empty would wait for nothing. */
bool td_queue_is_direct(const td_queue *queue);

/* When a batch can be taken: a time already past, one to come, or TD_NEVER. */
uint64_t td_queue_due(const td_queue *queue);

/* Takes a batch from a queue that is due, leaving a share for each of `idle_workers`. It may be
 * empty, if all its tasks had expired. */
void td_queue_take(td_queue *queue, size_t idle_workers, uint64_t now_ns, td_batch *batch,
                   td_task_list *finished);

/* Takes back a batch that kept a worker for `spent_ns`. */
void td_queue_return(td_queue *queue, td_batch *batch, uint64_t spent_ns, uint64_t now_ns,
                     td_task_list *finished);

/* Lets the batch's runner learn from it. td_queue_return does this too. */
void td_batch_note_time(const td_batch *batch, uint64_t spent_ns);

/* Puts back a task that had been waiting for its children. */
void td_queue_wake(td_queue *queue, td_task *task, uint64_t now_ns);

/* Has a task expire, since its client seems to have gone. */
void td_queue_cancel(td_queue *queue, td_task *task);

/* Fails the tasks that have expired by `now_ns`. TD_NEVER fails them all, for shutting down. */
void td_queue_sweep(td_queue *queue, uint64_t now_ns, td_task_list *finished);

#endif
