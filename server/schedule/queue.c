#include "server/schedule/queue.h"

#include "base/numeric.h"

enum {
    /* Rows that run in turn gain little from a batch, and all wait for its last. */
    UNMERGED_BATCH_NS = 2000000,
    /* A request of many such rows gives way to others this often. */
    UNMERGED_SLICE_NS = 50000000,
    /* Less work than this is done sooner than another worker wakes. */
    SHARE_NS = 100000,
    /* A client that only shuts its sending side looks like one that has gone. Unless there is a
     * backlog, this is long enough for it to get its answer. */
    HALF_CLOSE_NS = 20000000,
};

void td_queue_init(td_queue *queue, const td_model_info *info, const td_queue_settings *settings,
                   size_t max_batch, size_t max_sequences) {
    *queue = (td_queue){
        .settings = *settings, .max_batch = max_batch, .info = info, .next_expiry_ns = TD_NEVER};
    TAILQ_INIT(&queue->unread);
    TAILQ_INIT(&queue->ready);
    td_sequences_init(&queue->sequences, max_sequences, settings->sequence_idle_us * 1000);
}

void td_queue_free(td_queue *queue) {
    td_sequences_free(&queue->sequences);
}

static size_t rows_left(const td_task *task) {
    return task->request.schedule.rows - task->rows_done;
}

static void expire_at(td_queue *queue, td_task *task, uint64_t deadline_ns) {
    task->deadline_ns = TD_MIN(task->deadline_ns, deadline_ns);
    queue->next_expiry_ns = TD_MIN(queue->next_expiry_ns, task->deadline_ns);
}

static bool goes_before(const td_task *a, const td_task *b) {
    return a->priority != b->priority ? a->priority < b->priority
                                      : a->submitted_ns < b->submitted_ns;
}

static void insert_ready(td_queue *queue, td_task *task) {
    td_task *before = TAILQ_LAST(&queue->ready, td_task_list);
    while (before && goes_before(task, before))
        before = TAILQ_PREV(before, td_task_list, link);
    if (before)
        TAILQ_INSERT_AFTER(&queue->ready, before, task, link);
    else
        TAILQ_INSERT_HEAD(&queue->ready, task, link);
    queue->ready_rows += rows_left(task);
    expire_at(queue, task, task->deadline_ns);
}

static void take_out(td_queue *queue, td_task_list *list, td_task *task) {
    TAILQ_REMOVE(list, task, link);
    if (list == &queue->ready)
        queue->ready_rows -= rows_left(task);
    queue->length--;
}

static void finish(td_queue *queue, td_task *task, uint64_t now_ns, td_task_list *finished) {
    td_task *next = task->sequence ? td_sequences_leave(&queue->sequences, task, now_ns) : NULL;
    if (next)
        insert_ready(queue, next);
    TAILQ_INSERT_TAIL(finished, task, link);
}

/* Until a request is read, the model's timeout stands in for its own. */
static void set_deadline(td_queue *queue, td_task *task, uint64_t own_timeout_us) {
    uint64_t timeout_us = own_timeout_us ? own_timeout_us : queue->settings.default_timeout_us;
    if (!task->is_abandoned)
        task->deadline_ns = TD_NEVER;
    if (timeout_us && timeout_us < INT64_MAX / 1000)
        expire_at(queue, task, task->submitted_ns + timeout_us * 1000);
}

/* For a task whose schedule has become known. */
static void place(td_queue *queue, td_task *task, uint64_t now_ns, td_task_list *finished) {
    const td_schedule *schedule = &task->request.schedule;
    const td_queue_settings *settings = &queue->settings;
    task->priority = schedule->priority;
    if (!task->priority ||
        (settings->priority_levels && task->priority > settings->priority_levels))
        task->priority = settings->default_priority ? settings->default_priority : UINT64_MAX;
    set_deadline(queue, task, schedule->timeout_us);

    if (!schedule->sequence_id || !queue->info->is_stateful ||
        td_sequences_join(&queue->sequences, task, now_ns))
        insert_ready(queue, task);
    if (task->outcome == TD_SUCCEEDED)
        queue->length++;
    else
        TAILQ_INSERT_TAIL(finished, task, link);
}

void td_queue_check_room(const td_queue *queue, td_task *task) {
    if (queue->length >= queue->settings.max_queue_size)
        td_task_fail(task, TD_REJECTED, 503,
                     "Exceeds maximum queue size: %zu requests are waiting; try again",
                     queue->length);
}

void td_queue_add(td_queue *queue, td_task *task, uint64_t now_ns, td_task_list *finished) {
    task->submitted_ns = now_ns;
    task->early_decode_ns = task->timing.decode;
    if (task->outcome == TD_SUCCEEDED && !task->kind->is_admitted)
        td_queue_check_room(queue, task);
    if (task->outcome != TD_SUCCEEDED) {
        TAILQ_INSERT_TAIL(finished, task, link);
        return;
    }
    /* The steps of a sequence keep their order, so none may pass a request that is still unread. */
    bool must_follow = queue->info->is_stateful && (queue->reading || !TAILQ_EMPTY(&queue->unread));
    if (task->request.stage == TD_STAGE_UNREAD || must_follow) {
        set_deadline(queue, task, task->request.schedule.timeout_us);
        TAILQ_INSERT_TAIL(&queue->unread, task, link);
        queue->length++;
    } else {
        place(queue, task, now_ns, finished);
    }
}

static bool can_read(const td_queue *queue) {
    return !TAILQ_EMPTY(&queue->unread) && !(queue->info->is_stateful && queue->reading);
}

uint64_t td_queue_due(const td_queue *queue) {
    const td_task *first = TAILQ_FIRST(&queue->ready);
    if (can_read(queue))
        return 0;
    if (!first)
        return TD_NEVER;
    if (!queue->settings.max_delay_us || queue->ready_rows >= queue->max_batch || first->rows_done)
        return 0;
    uint64_t oldest_ns = first->submitted_ns;
    for (const td_task *task = first; task; task = TAILQ_NEXT(task, link))
        oldest_ns = TD_MIN(oldest_ns, task->submitted_ns);
    return oldest_ns + queue->settings.max_delay_us * 1000;
}

static void fail_expired(td_task *task, uint64_t now_ns) {
    if (now_ns == TD_NEVER)
        td_task_fail(task, TD_REJECTED, 503, "the server is shutting down");
    else if (task->is_abandoned)
        td_task_fail(task, TD_CANCELED, 400, "the client closed the connection while waiting");
    else
        td_task_fail(task, TD_REJECTED, 503, "Request timeout expired after %.3f ms in the queue",
                     (double)(now_ns - task->submitted_ns) / 1e6);
}

/* The most rows of one request that run at a time. */
static size_t slice_limit(const td_queue *queue, int signature) {
    if (queue->info->signatures[signature].merges_rows || !queue->row_ns)
        return queue->max_batch;
    return TD_CLAMP(UNMERGED_SLICE_NS / queue->row_ns, 1, queue->max_batch);
}

/* The most rows that separate requests may add up to. */
static size_t batch_limit(const td_queue *queue, int signature, size_t idle_workers) {
    if (queue->settings.max_delay_us)
        return queue->max_batch;
    uint64_t row_ns = queue->row_ns ? queue->row_ns : UNMERGED_BATCH_NS;
    size_t limit = TD_MAX(td_divide_up(queue->ready_rows, idle_workers + 1), SHARE_NS / row_ns);
    if (!queue->info->signatures[signature].merges_rows)
        limit = TD_MIN(limit, UNMERGED_BATCH_NS / row_ns);
    return TD_CLAMP(limit, 1, queue->max_batch);
}

void td_queue_take(td_queue *queue, size_t idle_workers, uint64_t now_ns, td_batch *batch,
                   td_task_list *finished) {
    *batch = (td_batch){.is_unread = can_read(queue)};
    TAILQ_INIT(&batch->tasks);
    td_task *task = TAILQ_FIRST(batch->is_unread ? &queue->unread : &queue->ready);
    if (batch->is_unread) {
        take_out(queue, &queue->unread, task);
        queue->reading++;
        bool has_expired = now_ns >= task->deadline_ns;
        if (has_expired)
            fail_expired(task, now_ns);
        TAILQ_INSERT_TAIL(has_expired ? finished : &batch->tasks, task, link);
        return;
    }
    int signature = task->request.schedule.signature;
    size_t limit = batch_limit(queue, signature, idle_workers);
    while (batch->rows < limit && (task = TAILQ_FIRST(&queue->ready))) {
        size_t rows = TD_MAX(rows_left(task), 1);
        if (task->request.schedule.signature != signature ||
            (batch->rows && (batch->rows + rows > limit || task->rows_done)))
            break;
        take_out(queue, &queue->ready, task);
        if (now_ns >= task->deadline_ns) {
            fail_expired(task, now_ns);
            finish(queue, task, now_ns, finished);
            continue;
        }
        TAILQ_INSERT_TAIL(&batch->tasks, task, link);
        batch->rows += rows > limit ? TD_MIN(rows, slice_limit(queue, signature)) : rows;
        if (task->rows_done || rows > limit)
            break;
    }
}

void td_queue_return(td_queue *queue, td_batch *batch, uint64_t spent_ns, uint64_t now_ns,
                     td_task_list *finished) {
    queue->reading -= batch->is_unread;
    if (batch->rows) {
        uint64_t row_ns = spent_ns / batch->rows + 1;
        queue->row_ns = queue->row_ns ? (3 * queue->row_ns + row_ns) / 4 : row_ns;
    }
    for (td_task *task; (task = TAILQ_FIRST(&batch->tasks));) {
        TAILQ_REMOVE(&batch->tasks, task, link);
        bool goes_on = task->outcome == TD_SUCCEEDED && !task->kind->chore;
        if (goes_on && batch->is_unread) {
            place(queue, task, now_ns, finished);
        } else if (goes_on && rows_left(task)) {
            if (!task->is_abandoned) /* A timeout covers only the wait to begin. */
                task->deadline_ns = TD_NEVER;
            insert_ready(queue, task);
            queue->length++;
        } else {
            finish(queue, task, now_ns, finished);
        }
    }
}

void td_queue_abandon(td_queue *queue, td_task *task) {
    task->is_abandoned = true;
    expire_at(queue, task, task->submitted_ns + HALF_CLOSE_NS);
}

static void sweep_list(td_queue *queue, td_task_list *list, uint64_t now_ns,
                       td_task_list *finished) {
    for (td_task *task = TAILQ_FIRST(list), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        if (now_ns < task->deadline_ns) {
            expire_at(queue, task, task->deadline_ns);
            continue;
        }
        take_out(queue, list, task);
        fail_expired(task, now_ns);
        finish(queue, task, now_ns, finished);
    }
}

void td_queue_sweep(td_queue *queue, uint64_t now_ns, td_task_list *finished) {
    queue->next_expiry_ns = TD_NEVER;
    sweep_list(queue, &queue->unread, now_ns, finished);
    sweep_list(queue, &queue->ready, now_ns, finished);
}
