/* Tensors or texts for a model, on their way through a queue and a worker. A task knows nothing of
 * the protocol or the transport that it came by: those stand behind its callbacks.
 *
 * Its maker owns it, except from td_scheduler_submit until `finished` is called. */
#ifndef TD_SERVER_SCHEDULE_TASK_H
#define TD_SERVER_SCHEDULE_TASK_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/timing.h"
#include "engine/graph/tensor.h"
#include "server/schedule/budget.h"

typedef struct td_task td_task;
typedef TAILQ_HEAD(td_task_list, td_task) td_task_list;

/* Those that can fail fill `task->error`. */
typedef struct td_task_callbacks {
    /* On a worker, unless the task is decoded already. Fills in whatever is missing. */
    td_status (*decode)(td_task *task);
    /* On a worker, after a good run. The task can still fail afterwards. */
    td_status (*encode)(td_task *task);
    /* On a worker, after each slice, and after each of those and whenever they are about to take
     * more: what it holds, to be kept in the budget. */
    size_t (*bytes)(const td_task *task);
    /* On the loop, exactly once. */
    void (*finished)(td_task *task);
} td_task_callbacks;

typedef enum td_task_stage {
    TD_TASK_UNREAD,    /* Too large for the loop to have looked into. */
    TD_TASK_DESCRIBED, /* It can be put in its place in the queue. */
    TD_TASK_DECODED,   /* It can be run. */
} td_task_stage;

/* A task's part in a sequence. */
typedef struct td_sequence_step {
    const char *id;    /* NULL: none. */
    bool id_is_string; /* 7 and "7" are two sequences. */
    bool starts, ends;
} td_sequence_step;

/* How an ensemble's task and the tasks of its steps find each other. */
typedef struct td_task_family {
    /* The maker's, for a task of the parent runner. On a worker, at first and again after children
     * have returned. It puts new ones on `born`, and gives true once it has its outputs. It may
     * fail the task, which is then handed back as soon as its children have returned. */
    bool (*advance)(td_task *task);
    td_task_list born;
    /* Set when a child is over, in place of its `finished`. */
    atomic_bool has_returned;
    uint64_t returned_ns;

    /* The scheduler's. */
    td_task *parent;
    LIST_HEAD(, td_task) away;
    LIST_ENTRY(td_task) sibling;
    bool has_news, is_parked, is_over;
    uint64_t parked_ns;
} td_task_family;

struct td_task {
    const td_task_callbacks *callbacks;
    struct td_queue *queue; /* The maker keeps it alive. */
    uint64_t arrival_ns;
    bool is_admitted;  /* Belongs to work that was accepted before, so a full queue takes it. */
    size_t held_bytes; /* Of the budget; the maker gives them back. */
    size_t body_bytes; /* What its request holds of the budget besides. */
    td_task_stage stage;

    /* Known once it is described. With no runner, decoding is the whole of its work. */
    struct td_runner *runner;
    int signature;
    size_t cost;         /* In the runner's unit, and at least 1. */
    size_t rows, tokens; /* For the statistics. */
    uint64_t priority;   /* 0: not given. 1 is the most urgent. */
    uint64_t timeout_us; /* For the wait to begin, from its submission. 0: not given. */
    td_sequence_step step;

    /* Known once it is decoded. As in a td_job; the maker frees the outputs' data in any case. */
    const td_tensor *inputs;
    td_tensor *outputs;
    int input_count, output_count;
    const bool *is_wanted; /* By output. */
    size_t windows;
    /* In place of those, for a text runner. */
    const struct td_text_job *texts;
    size_t text_count;

    td_task_family family;

    /* The scheduler's. */
    TAILQ_ENTRY(td_task) link;
    uint64_t late_ns; /* If not 0, when it gives way to those that are not late. */
    bool is_late;
    uint64_t submitted_ns, deadline_ns;
    uint64_t early_decode_ns;        /* The part of `timing.decode` from before it was submitted. */
    bool is_cancelled, is_abandoned; /* Its client seems to have gone; it has for certain. */
    bool runs_alone;                 /* A batch that it was in has been stopped. */
    struct td_batch *batch;          /* While that runs. */
    struct td_sequence *sequence;
    uint64_t turn;                /* On its queue's clock. */
    size_t cost_done, texts_done; /* By the batches so far. */
    size_t slice;                 /* The cost that its present batch allows it. */

    /* The result. */
    td_timing timing;
    bool failed_in_run, is_over_budget;
    bool lacks_memory;   /* It failed because others held the memory that it needed. */
    bool lacks_sequence; /* It failed because its sequence is not open in this queue. */
    td_error error;      /* Its status is the task's. It comes last, to be left uncleared. */
};

/* Leaves it unread. */
void td_task_init(td_task *task, const td_task_callbacks *callbacks, struct td_queue *queue,
                  uint64_t arrival_ns);

static inline bool td_task_has_failed(const td_task *task) {
    return task->error.status != TD_OK;
}

/* Fails one whose share of the budget could not grow to `bytes`. */
td_status td_task_refuse(td_task *task, const td_budget *budget, size_t bytes);

/* Adds a task that is over to its queue's statistics. On the loop. */
void td_task_count(const td_task *task);

#endif
