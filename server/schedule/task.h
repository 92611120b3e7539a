/* One request on its way through a queue and a worker. Every inference route makes these.
 *
 * Its maker owns it, except from td_scheduler_submit until `finished` is called. */
#ifndef TD_SERVER_SCHEDULE_TASK_H
#define TD_SERVER_SCHEDULE_TASK_H

#include <sys/queue.h>

#include "api/core/request.h"

#define TD_NEVER UINT64_MAX

/* The struct of `type` whose `member` is at `pointer`. */
#define TD_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* After the first, these are Triton's reasons for a failure. */
typedef enum td_outcome {
    TD_SUCCEEDED,
    TD_REJECTED, /* No room, or no time left. */
    TD_CANCELED, /* The client has gone. */
    TD_BACKEND,  /* The run failed. */
    TD_OTHER,    /* The request was wrong. */
    TD_OUTCOME_COUNT,
} td_outcome;

typedef struct td_task td_task;
typedef TAILQ_HEAD(td_task_list, td_task) td_task_list;

typedef struct td_task_kind {
    /* On a worker. If set, it is the whole of the work, and `request` is unused. */
    void (*chore)(td_task *task);
    /* On a worker, after a good run. Returns the bytes that its result holds. */
    size_t (*encode)(td_task *task);
    /* On the loop, exactly once. */
    void (*finished)(td_task *task);
    bool is_admitted; /* Belongs to work that was accepted before, so a full queue takes it. */
} td_task_kind;

struct td_task {
    const td_task_kind *kind;
    struct td_servable *servable; /* The maker holds a reference. */
    td_request request;
    uint64_t arrival_ns;
    size_t held_bytes; /* Of the budget; the maker gives them back. */

    /* The result. After a failure, `status` is for HTTP and `error` has the message. */
    td_outcome outcome;
    int status;
    bool lacks_sequence; /* It failed because its sequence is not open in this queue. */
    td_timing timing;

    /* The scheduler's. */
    TAILQ_ENTRY(td_task) link;
    uint64_t submitted_ns, deadline_ns, priority;
    uint64_t early_decode_ns; /* The part of `timing.decode` from before it was submitted. */
    bool is_abandoned;
    struct td_sequence *sequence;
    size_t rows_done; /* Of a request that takes several batches. */

    td_error error;
};

/* Leaves `request` zeroed, for the caller to make. */
void td_task_init(td_task *task, const td_task_kind *kind, struct td_servable *servable,
                  uint64_t arrival_ns);

/* Decodes what a few microseconds allow, or all that is left. False if the task has failed. */
bool td_task_decode_quickly(td_task *task);
bool td_task_decode(td_task *task);

void td_task_fail(td_task *task, td_outcome outcome, int status, const char *format, ...)
    TD_PRINTF(4, 5);
/* Fails with what `task->error` already says. */
void td_task_adopt_error(td_task *task, td_outcome outcome);

#endif
