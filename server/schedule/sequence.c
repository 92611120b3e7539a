#include "server/schedule/sequence.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_ids(const void *a, const void *b) {
    return strcmp(((const td_sequence *)a)->id, ((const td_sequence *)b)->id);
}

static void forget_state(td_sequence *sequence) {
    if (sequence->state)
        td_state_free(sequence->state);
    sequence->state = NULL;
}

static void free_sequence(void *sequence) {
    forget_state(sequence);
    free(sequence);
}

static void close_sequence(td_sequences *sequences, td_sequence *sequence) {
    tdelete(sequence, &sequences->by_id, compare_ids);
    sequences->count--;
    free_sequence(sequence);
}

void td_sequences_init(td_sequences *sequences, size_t limit, uint64_t idle_limit_ns) {
    *sequences = (td_sequences){.limit = limit, .idle_limit_ns = idle_limit_ns};
    TAILQ_INIT(&sequences->idle);
}

void td_sequences_free(td_sequences *sequences) {
    tdestroy(sequences->by_id, free_sequence);
}

void td_sequences_expire(td_sequences *sequences, uint64_t now_ns) {
    td_sequence *oldest = sequences->idle_limit_ns ? TAILQ_FIRST(&sequences->idle) : NULL;
    while (oldest && now_ns > oldest->idle_since_ns + sequences->idle_limit_ns) {
        td_sequence *next = TAILQ_NEXT(oldest, idle_link);
        TAILQ_REMOVE(&sequences->idle, oldest, idle_link);
        close_sequence(sequences, oldest);
        oldest = next;
    }
}

static td_sequence *find(const td_sequences *sequences, const char *id) {
    td_sequence **found = tfind(&(td_sequence){.id = id}, &sequences->by_id, compare_ids);
    return found ? *found : NULL;
}

bool td_sequences_have(const td_sequences *sequences, const char *id) {
    const td_sequence *sequence = find(sequences, id);
    return sequence && !sequence->has_ended;
}

static td_sequence *open_sequence(td_sequences *sequences, td_task *task) {
    if (sequences->count >= sequences->limit) {
        td_task_fail(task, TD_REJECTED, 503,
                     "the model has %zu open sequences, all that --max-sequences allows",
                     sequences->count);
        return NULL;
    }
    const char *id = task->request.schedule.sequence_id;
    size_t id_bytes = strlen(id) + 1;
    td_sequence *sequence = calloc(1, sizeof *sequence + id_bytes);
    if (sequence)
        sequence->id = memcpy(sequence + 1, id, id_bytes);
    if (!sequence || !tsearch(sequence, &sequences->by_id, compare_ids)) {
        free(sequence);
        td_task_fail(task, TD_REJECTED, 503, "out of memory");
        return NULL;
    }
    TAILQ_INIT(&sequence->held);
    TAILQ_INSERT_TAIL(&sequences->idle, sequence, idle_link);
    sequences->count++;
    return sequence;
}

static void give_turn(td_task *task) {
    if (task->request.schedule.sequence_start)
        forget_state(task->sequence);
}

bool td_sequences_join(td_sequences *sequences, td_task *task, uint64_t now_ns) {
    const td_schedule *schedule = &task->request.schedule;
    td_sequences_expire(sequences, now_ns);
    td_sequence *found = find(sequences, schedule->sequence_id);
    if (!schedule->sequence_start && (!found || found->has_ended)) {
        td_task_fail(task, TD_OTHER, 400,
                     "sequence '%.100s' has ended, expired or never begun; "
                     "its first request must set sequence_start",
                     schedule->sequence_id);
        task->lacks_sequence = true;
        return false;
    }
    td_sequence *sequence = found ? found : open_sequence(sequences, task);
    if (!sequence)
        return false;
    task->sequence = sequence;
    sequence->has_ended = schedule->sequence_end;
    if (sequence->is_busy) {
        TAILQ_INSERT_TAIL(&sequence->held, task, link);
        return false;
    }
    TAILQ_REMOVE(&sequences->idle, sequence, idle_link);
    sequence->is_busy = true;
    give_turn(task);
    return true;
}

td_task *td_sequences_leave(td_sequences *sequences, td_task *task, uint64_t now_ns) {
    td_sequence *sequence = task->sequence;
    task->sequence = NULL;
    td_task *next = TAILQ_FIRST(&sequence->held);
    if (next) {
        TAILQ_REMOVE(&sequence->held, next, link);
        give_turn(next);
    } else if (sequence->has_ended) {
        close_sequence(sequences, sequence);
    } else {
        sequence->is_busy = false;
        sequence->idle_since_ns = now_ns;
        TAILQ_INSERT_TAIL(&sequences->idle, sequence, idle_link);
    }
    return next;
}
