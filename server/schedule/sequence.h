/* The open sequences of one stateful model. A sequence lets one of its tasks at a time into the
 * queue, and holds the others back in order. Used under the scheduler's lock. */
#ifndef TD_SERVER_SCHEDULE_SEQUENCE_H
#define TD_SERVER_SCHEDULE_SEQUENCE_H

#include "server/schedule/task.h"

typedef struct td_sequence {
    const char *id;
    /* NULL until a run needs it. The worker that runs the current task uses it without the lock. */
    td_state *state;
    bool is_busy, has_ended;
    td_task_list held;
    TAILQ_ENTRY(td_sequence) idle_link;
    uint64_t idle_since_ns;
} td_sequence;

typedef struct td_sequences {
    void *by_id;                    /* A tsearch tree. */
    TAILQ_HEAD(, td_sequence) idle; /* Longest idle first. */
    size_t count, limit;
    uint64_t idle_limit_ns; /* 0: none. */
} td_sequences;

void td_sequences_init(td_sequences *sequences, size_t limit, uint64_t idle_limit_ns);
/* No task may be in one. */
void td_sequences_free(td_sequences *sequences);

/* Closes those that have been idle too long. */
void td_sequences_expire(td_sequences *sequences, uint64_t now_ns);
/* Whether a step with this id would continue one. */
bool td_sequences_have(const td_sequences *sequences, const char *id);

/* Puts the task in the sequence that it names. True if it may run now; otherwise it is held back,
 * or has failed. */
bool td_sequences_join(td_sequences *sequences, td_task *task, uint64_t now_ns);

/* Call when a task that was free to run is over. Returns the next that may, or NULL. */
td_task *td_sequences_leave(td_sequences *sequences, td_task *task, uint64_t now_ns);

#endif
