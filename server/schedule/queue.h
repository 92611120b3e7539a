/* The tasks that wait for one model, and the policy that makes batches of them. It knows no
 * threads and no clock: the scheduler calls it under its lock. Tasks that it is done with, failed
 * or not, go on the caller's `finished` list. */
#ifndef TD_SERVER_SCHEDULE_QUEUE_H
#define TD_SERVER_SCHEDULE_QUEUE_H

#include "api/v2/documents.h"
#include "server/schedule/sequence.h"

typedef struct td_queue {
    /* Constant. */
    td_queue_settings settings;
    size_t max_batch;
    const td_model_info *info;

    /* Chores, and requests too large for the loop to have read their priority. These go first,
     * one to a worker, and come back to `ready`. */
    td_task_list unread;
    td_task_list ready; /* By priority, then by age. */
    size_t ready_rows;
    size_t length; /* Both lists, and what sequences hold back. */
    int reading;   /* Unread tasks that are with workers. */
    td_sequences sequences;
    uint64_t row_ns;         /* What a row has lately cost; 0 before the first. */
    uint64_t next_expiry_ns; /* No task in the lists expires before this. */

    /* The scheduler's. */
    TAILQ_ENTRY(td_queue) link;
    bool is_listed;
    uint64_t service_ns;
} td_queue;

typedef struct td_batch {
    td_task_list tasks;
    bool is_unread; /* One task, to be read and not run. */
    size_t rows;
} td_batch;

void td_queue_init(td_queue *queue, const td_model_info *info, const td_queue_settings *settings,
                   size_t max_batch, size_t max_sequences);
void td_queue_free(td_queue *queue);

static inline bool td_queue_has_work(const td_queue *queue) {
    return !TAILQ_EMPTY(&queue->unread) || !TAILQ_EMPTY(&queue->ready);
}

/* Fails the task if the queue has no room for it. */
void td_queue_check_room(const td_queue *queue, td_task *task);

void td_queue_add(td_queue *queue, td_task *task, uint64_t now_ns, td_task_list *finished);

/* When a batch can be taken: a time already past, one to come, or TD_NEVER. */
uint64_t td_queue_due(const td_queue *queue);

/* Takes a batch from a queue that is due, leaving a share for each of `idle_workers`. It may be
 * empty, if all its tasks had expired. */
void td_queue_take(td_queue *queue, size_t idle_workers, uint64_t now_ns, td_batch *batch,
                   td_task_list *finished);

/* Takes back a batch that kept a worker for `spent_ns`. */
void td_queue_return(td_queue *queue, td_batch *batch, uint64_t spent_ns, uint64_t now_ns,
                     td_task_list *finished);

/* Has a task expire, since its client seems to have gone. */
void td_queue_abandon(td_queue *queue, td_task *task);

/* Fails the tasks that have expired by `now_ns`. TD_NEVER fails them all, for shutting down. */
void td_queue_sweep(td_queue *queue, uint64_t now_ns, td_task_list *finished);

#endif
