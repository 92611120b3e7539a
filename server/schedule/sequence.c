#include "server/schedule/sequence.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

typedef struct cargo {
    size_t count;
    td_tensor tensors[];
} cargo;

typedef struct td_sequence {
    const char *id;
    bool id_is_string;
    bool is_open; /* Of the steps that succeeded, one started it and none has ended it since. */
    bool is_busy; /* A task has the turn. Otherwise it is open, and idle. */
    td_state *state, *draft;
    td_budget *budget; /* NULL until it has a state. */
    size_t held_bytes;
    cargo *carried, *carried_draft;
    td_task_list held;
    TAILQ_ENTRY(td_sequence) list_link;
    uint64_t idle_since_ns;
} td_sequence;

static int compare_ids(const void *a, const void *b) {
    const td_sequence *left = a, *right = b;
    int order = left->id_is_string - right->id_is_string;
    return order ? order : strcmp(left->id, right->id);
}

static void drop_state(td_state **state) {
    td_state_free(*state);
    *state = NULL;
}

static void drop_cargo(cargo **load) {
    for (size_t i = 0; *load && i < (*load)->count; i++)
        free((*load)->tensors[i].data);
    free(*load);
    *load = NULL;
}

static void free_sequence(void *node) {
    td_sequence *sequence = node;
    td_state_free(sequence->state);
    drop_cargo(&sequence->carried);
    if (sequence->budget)
        td_budget_hold(sequence->budget, &sequence->held_bytes, 0);
    free(sequence);
}

static void remove_sequence(td_sequences *sequences, td_sequence *sequence) {
    tdelete(sequence, &sequences->by_id, compare_ids);
    sequences->count--;
    free_sequence(sequence);
}

void td_sequences_init(td_sequences *sequences, size_t limit, uint64_t idle_limit_ns) {
    *sequences = (td_sequences){.limit = limit, .idle_limit_ns = idle_limit_ns};
    TAILQ_INIT(&sequences->idle);
    TAILQ_INIT(&sequences->busy);
}

void td_sequences_free(td_sequences *sequences) {
    tdestroy(sequences->by_id, free_sequence);
}

void td_sequences_expire(td_sequences *sequences, uint64_t now_ns) {
    td_sequence *oldest = sequences->idle_limit_ns ? TAILQ_FIRST(&sequences->idle) : NULL;
    while (oldest && now_ns > oldest->idle_since_ns + sequences->idle_limit_ns) {
        td_sequence *next = TAILQ_NEXT(oldest, list_link);
        TAILQ_REMOVE(&sequences->idle, oldest, list_link);
        remove_sequence(sequences, oldest);
        oldest = next;
    }
}

static td_sequence *find(const td_sequences *sequences, const td_sequence_step *step) {
    td_sequence key = {.id = step->id, .id_is_string = step->id_is_string};
    td_sequence **found = tfind(&key, &sequences->by_id, compare_ids);
    return found ? *found : NULL;
}

bool td_sequences_have(const td_sequences *sequences, const td_sequence_step *step) {
    return find(sequences, step) != NULL;
}

static td_sequence *add_sequence(td_sequences *sequences, td_task *task) {
    if (sequences->count >= sequences->limit) {
        td_error_set(&task->error, TD_UNAVAILABLE,
                     "the model has %zu open sequences, all that --max-sequences allows",
                     sequences->count);
        return NULL;
    }
    size_t id_bytes = strlen(task->step.id) + 1;
    td_sequence *sequence = calloc(1, sizeof *sequence + id_bytes);
    if (sequence) {
        sequence->id = memcpy(sequence + 1, task->step.id, id_bytes);
        sequence->id_is_string = task->step.id_is_string;
    }
    if (!sequence || !tsearch(sequence, &sequences->by_id, compare_ids)) {
        free(sequence);
        (void)td_fail_memory(&task->error);
        return NULL;
    }
    TAILQ_INIT(&sequence->held);
    TAILQ_INSERT_TAIL(&sequences->idle, sequence, list_link);
    sequences->count++;
    return sequence;
}

static void fail_not_open(td_task *task) {
    td_error_set(&task->error, TD_INVALID,
                 "sequence '%.100s' has ended, expired or never begun; "
                 "its first request must set sequence_start",
                 task->step.id);
    task->lacks_sequence = true;
}

bool td_sequences_join(td_sequences *sequences, td_task *task, uint64_t now_ns) {
    td_sequences_expire(sequences, now_ns);
    td_sequence *sequence = find(sequences, &task->step);
    if (!sequence && task->step.starts)
        sequence = add_sequence(sequences, task);
    else if (!sequence)
        fail_not_open(task);
    if (!sequence)
        return false;
    task->sequence = sequence;
    if (sequence->is_busy) {
        TAILQ_INSERT_TAIL(&sequence->held, task, link);
        return false;
    }
    TAILQ_REMOVE(&sequences->idle, sequence, list_link);
    TAILQ_INSERT_TAIL(&sequences->busy, sequence, list_link);
    sequence->is_busy = true;
    return true;
}

td_task *td_sequences_leave(td_sequences *sequences, td_task *task, uint64_t now_ns) {
    td_sequence *sequence = task->sequence;
    task->sequence = NULL;
    drop_state(&sequence->draft);
    drop_cargo(&sequence->carried_draft);
    if (!td_task_has_failed(task))
        sequence->is_open = !task->step.ends;
    td_task *next = TAILQ_FIRST(&sequence->held);
    if (next) {
        TAILQ_REMOVE(&sequence->held, next, link);
        if (!sequence->is_open && !next->step.starts)
            fail_not_open(next);
        return next;
    }
    TAILQ_REMOVE(&sequences->busy, sequence, list_link);
    if (sequence->is_open) {
        sequence->is_busy = false;
        sequence->idle_since_ns = now_ns;
        TAILQ_INSERT_TAIL(&sequences->idle, sequence, list_link);
    } else {
        remove_sequence(sequences, sequence);
    }
    return NULL;
}

uint64_t td_sequences_take_expired(td_sequences *sequences, uint64_t now_ns,
                                   td_task_list *expired) {
    uint64_t next_ns = TD_NEVER;
    td_sequence *sequence;
    TAILQ_FOREACH(sequence, &sequences->busy, list_link) {
        for (td_task *task = TAILQ_FIRST(&sequence->held), *next; task; task = next) {
            next = TAILQ_NEXT(task, link);
            if (now_ns < task->deadline_ns) {
                next_ns = TD_MIN(next_ns, task->deadline_ns);
                continue;
            }
            TAILQ_REMOVE(&sequence->held, task, link);
            TAILQ_INSERT_TAIL(expired, task, link);
            task->sequence = NULL;
        }
    }
    return next_ns;
}

static bool continues_state(const td_task *task) {
    return !task->step.starts && task->sequence->state;
}

td_state *td_sequence_draft(td_task *task, const td_model *model) {
    td_sequence *sequence = task->sequence;
    if (!sequence->draft)
        sequence->draft =
            continues_state(task) ? td_state_fork(sequence->state) : td_state_new(model);
    return sequence->draft;
}

const td_tensor *td_sequence_carried(const td_task *task) {
    const cargo *carried = task->sequence->carried;
    return carried && !task->step.starts ? carried->tensors : NULL;
}

td_tensor *td_sequence_carry(td_task *task, size_t count) {
    cargo *draft = task->sequence->carried_draft =
        calloc(1, sizeof *draft + count * sizeof(td_tensor));
    if (!draft)
        return NULL;
    draft->count = count;
    return draft->tensors;
}

void td_sequence_discard(td_task *task) {
    drop_state(&task->sequence->draft);
    drop_cargo(&task->sequence->carried_draft);
}

static td_status hold_state(td_task *task, td_budget *budget) {
    td_sequence *sequence = task->sequence;
    size_t bytes = continues_state(task) ? td_state_bytes(sequence->state, sequence->draft)
                                         : td_state_bytes(sequence->draft, NULL);
    const cargo *load = sequence->carried_draft;
    for (size_t i = 0; load && i < load->count; i++)
        bytes += td_tensor_bytes(&load->tensors[i]) + td_tensor_text_bytes(&load->tensors[i]);
    sequence->budget = budget;
    if (task->step.ends || td_budget_hold(budget, &sequence->held_bytes, bytes))
        return TD_OK;
    if (bytes > budget->limit)
        return td_fail(&task->error, TD_OVER_LIMIT,
                       "the sequence's state needs %zu bytes; --max-sequence-memory is %zu", bytes,
                       budget->limit);
    return td_fail(&task->error, TD_UNAVAILABLE,
                   "open sequences fill the %zu bytes of --max-sequence-memory; try again",
                   budget->limit);
}

td_status td_sequence_commit(td_task *task, td_budget *budget) {
    td_sequence *sequence = task->sequence;
    if (!sequence->draft) /* Its runner keeps no state. */
        return TD_OK;
    TD_TRY(hold_state(task, budget));
    if (!continues_state(task)) {
        td_state *replaced = sequence->state;
        sequence->state = sequence->draft;
        sequence->draft = replaced;
    } else if (!td_state_commit(sequence->state, sequence->draft)) {
        return td_fail_memory(&task->error);
    }
    drop_state(&sequence->draft);
    drop_cargo(&sequence->carried);
    sequence->carried = sequence->carried_draft;
    sequence->carried_draft = NULL;
    return TD_OK;
}
