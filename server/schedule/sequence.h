/* The sequences of one stateful model. A sequence lets one of its tasks at a time into the queue,
 * and holds the others back in order. Only a task that succeeds opens, moves or ends it. */
#ifndef TD_SERVER_SCHEDULE_SEQUENCE_H
#define TD_SERVER_SCHEDULE_SEQUENCE_H

#include "engine/run/model.h"
#include "server/schedule/budget.h"
#include "server/schedule/task.h"

typedef struct td_sequences {
    void *by_id;                          /* A tsearch tree. */
    TAILQ_HEAD(, td_sequence) idle, busy; /* Longest idle first. */
    size_t count, limit;
    uint64_t idle_limit_ns; /* 0: none. */
} td_sequences;

/* These are called under the scheduler's lock. */

void td_sequences_init(td_sequences *sequences, size_t limit, uint64_t idle_limit_ns);
/* No task may be in one. */
void td_sequences_free(td_sequences *sequences);

/* Closes those that have been idle too long. */
void td_sequences_expire(td_sequences *sequences, uint64_t now_ns);
/* Whether the step's sequence is open here, or has a task that may open it. */
bool td_sequences_have(const td_sequences *sequences, const td_sequence_step *step);

/* Puts the task in the sequence that it names. True if it has the turn; otherwise it is held back,
 * or has failed. */
bool td_sequences_join(td_sequences *sequences, td_task *task, uint64_t now_ns);

/* Call when the task that has the turn is over. Returns the next to have it, or NULL. That one has
 * failed if it would continue a sequence that is not open, and must then leave too. */
td_task *td_sequences_leave(td_sequences *sequences, td_task *task, uint64_t now_ns);

/* Moves the held tasks whose deadlines have passed to `expired`, and gives the next deadline. */
uint64_t td_sequences_take_expired(td_sequences *sequences, uint64_t now_ns, td_task_list *expired);

/* These are for the worker that runs the task that has the turn, and need no lock. */

/* The state for all of the task's runs, which is dropped unless it is committed. NULL when memory
 * is short. */
td_state *td_sequence_draft(td_task *task, const td_model *model);
/* The tensors that the last step to succeed has left, or NULL if the task starts the sequence. */
const td_tensor *td_sequence_carried(const td_task *task);
/* Zeroed room for those that the task leaves, which are dropped with the draft. The sequence frees
 * their data. NULL when memory is short. */
td_tensor *td_sequence_carry(td_task *task, size_t count);
/* Drops the draft, for a task that is to start over. */
void td_sequence_discard(td_task *task);
/* Makes the draft the sequence's state, which holds its bytes of `budget` until the sequence ends.
 * A failure changes nothing. */
td_status td_sequence_commit(td_task *task, td_budget *budget);

#endif
