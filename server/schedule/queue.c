#include "server/schedule/queue.h"

#include "base/numeric.h"

enum {
    /* Tasks that run in turn gain little from a batch, and all wait for its last. */
    UNMERGED_BATCH_NS = 2000000,
    /* A long task of that kind gives way to others this often. */
    UNMERGED_SLICE_NS = 50000000,
    /* Less work than this is done sooner than another worker wakes. */
    SHARE_NS = 100000,
    /* A client that only shuts its sending side looks like one that has gone. Unless there is a
     * backlog, this is long enough for it to get its answer. */
    HALF_CLOSE_NS = 20000000,
    /* Where short tasks are favoured, one lets at most this many times its next slice go first. So
     * a query passes the turns of nearly as many long tasks, and none of those starves. */
    PATIENCE = 64,
    /* What a row of tensors counts for, on a clock of tokens. */
    TOKENS_PER_ROW = 128,
    /* Tasks of up to this share of a batch are all alike short. */
    SHORT_SHARE = 4,
    /* About what it costs the submitter to hand a task over and to take it back. */
    HAND_OVER_NS = 10000,
    /* A batch may be slow only because its thread was interrupted or woke on a cold core. That is
     * likelier on a worker, so an average, once it had sent tasks there, would keep them there. */
    FORGIVEN_SLOW_BATCHES = 8,
};

/* Longer than any process lasts, yet safe to add to a time. */
static uint64_t nanoseconds(uint64_t microseconds) {
    return TD_MIN(microseconds, (uint64_t)INT64_MAX / 1000) * 1000;
}

void td_queue_init(td_queue *queue, const td_queue_settings *settings, td_statistics *statistics) {
    *queue =
        (td_queue){.settings = *settings, .statistics = statistics, .next_expiry_ns = TD_NEVER};
    TAILQ_INIT(&queue->unread);
    TAILQ_INIT(&queue->ready);
    td_sequences_init(&queue->sequences, settings->max_sequences,
                      nanoseconds(settings->sequence_idle_us));
}

void td_queue_free(td_queue *queue) {
    td_sequences_free(&queue->sequences);
}

static size_t cost_left(const td_task *task) {
    return task->cost - task->cost_done;
}

static void expire_at(td_queue *queue, td_task *task, uint64_t deadline_ns) {
    task->deadline_ns = TD_MIN(task->deadline_ns, deadline_ns);
    queue->next_expiry_ns = TD_MIN(queue->next_expiry_ns, task->deadline_ns);
}

static bool goes_before(const td_task *a, const td_task *b) {
    if (a->priority != b->priority)
        return a->priority < b->priority;
    if (a->is_late != b->is_late)
        return b->is_late;
    return a->turn != b->turn ? a->turn < b->turn : a->submitted_ns < b->submitted_ns;
}

/* Any other task keeps the turn that it came with. */
static void delay_turn(const td_queue *queue, td_task *task) {
    if (task->runner->favours_short)
        task->turn = queue->clock + PATIENCE * TD_MIN(cost_left(task), task->runner->max_cost);
}

static bool is_short(const td_task *task) {
    return task->cost <= task->runner->max_cost / SHORT_SHARE;
}

static void insert_ready(td_queue *queue, td_task *task) {
    delay_turn(queue, task);
    td_task *before = TAILQ_LAST(&queue->ready, td_task_list);
    while (before && goes_before(task, before))
        before = TAILQ_PREV(before, td_task_list, link);
    if (before)
        TAILQ_INSERT_AFTER(&queue->ready, before, task, link);
    else
        TAILQ_INSERT_HEAD(&queue->ready, task, link);
    task->runner->ready_cost += cost_left(task);
    expire_at(queue, task, task->deadline_ns);
}

static void take_out(td_queue *queue, td_task_list *list, td_task *task) {
    TAILQ_REMOVE(list, task, link);
    if (list == &queue->ready)
        task->runner->ready_cost -= cost_left(task);
    queue->length--;
}

/* Passes the turn in its sequence on, to the first step that can take it. */
static void finish(td_queue *queue, td_task *task, uint64_t now_ns, td_task_list *finished) {
    for (;;) {
        TAILQ_INSERT_TAIL(finished, task, link);
        task = task->sequence ? td_sequences_leave(&queue->sequences, task, now_ns) : NULL;
        if (!task || !td_task_has_failed(task))
            break;
        queue->length--;
    }
    if (task)
        insert_ready(queue, task);
}

static td_queue_policy policy_for(const td_queue_settings *settings, uint64_t priority) {
    for (size_t i = 0; i < settings->policy_count; i++)
        if (settings->policies[i].priority == priority)
            return settings->policies[i];
    return (td_queue_policy){priority, settings->default_timeout_us, settings->max_level_size,
                             settings->delays_late};
}

static td_status check_level_room(const td_queue *queue, const td_task *task, td_error *error) {
    size_t limit = policy_for(&queue->settings, task->priority).max_size, count = 0;
    if (!limit || queue->length < limit || task->is_admitted)
        return TD_OK;
    for (const td_task *next = TAILQ_FIRST(&queue->ready); next; next = TAILQ_NEXT(next, link))
        count += next->priority == task->priority;
    if (count < limit)
        return TD_OK;
    return td_fail(
        error, TD_UNAVAILABLE,
        "Exceeds maximum queue size: %zu requests of its priority are waiting; try again", count);
}

/* Until a task is read, the model's timeout stands in for its own. */
static void set_deadline(td_queue *queue, td_task *task) {
    td_queue_policy policy = policy_for(&queue->settings, task->priority);
    uint64_t timeout_us = task->timeout_us ? task->timeout_us : policy.timeout_us;
    if (!task->is_cancelled)
        task->deadline_ns = TD_NEVER;
    if (timeout_us && policy.delays_late)
        task->late_ns = task->submitted_ns + nanoseconds(timeout_us);
    else if (timeout_us)
        expire_at(queue, task, task->submitted_ns + nanoseconds(timeout_us));
}

/* For a task that has been described. */
static void place(td_queue *queue, td_task *task, uint64_t now_ns, td_task_list *finished) {
    const td_queue_settings *settings = &queue->settings;
    if (!task->priority ||
        (settings->priority_levels && task->priority > settings->priority_levels))
        task->priority = settings->default_priority ? settings->default_priority : UINT64_MAX;
    task->late_ns = 0;
    set_deadline(queue, task);

    if (check_level_room(queue, task, &task->error) == TD_OK &&
        (!task->step.id || !settings->is_stateful ||
         td_sequences_join(&queue->sequences, task, now_ns)))
        insert_ready(queue, task);
    if (td_task_has_failed(task))
        TAILQ_INSERT_TAIL(finished, task, link);
    else
        queue->length++;
}

td_status td_queue_check_room(const td_queue *queue, td_error *error) {
    if (queue->length < queue->settings.max_queue_size)
        return TD_OK;
    return td_fail(error, TD_UNAVAILABLE,
                   "Exceeds maximum queue size: %zu requests are waiting; try again",
                   queue->length);
}

void td_queue_add(td_queue *queue, td_task *task, uint64_t now_ns, td_task_list *finished) {
    task->submitted_ns = now_ns;
    task->turn = queue->clock;
    task->early_decode_ns = task->timing.decode;
    if (td_task_has_failed(task) ||
        (!task->is_admitted && td_queue_check_room(queue, &task->error) != TD_OK)) {
        TAILQ_INSERT_TAIL(finished, task, link);
        return;
    }
    /* The steps of a sequence keep their order, so none may pass a task that is still unread. */
    bool must_follow =
        queue->settings.is_stateful && (queue->reading || !TAILQ_EMPTY(&queue->unread));
    /* Its reader also looks in the cache, so that a hit waits for no batch. */
    if (task->stage == TD_TASK_UNREAD || must_follow || queue->settings.cache) {
        set_deadline(queue, task);
        TAILQ_INSERT_TAIL(&queue->unread, task, link);
        queue->length++;
    } else {
        place(queue, task, now_ns, finished);
    }
}

static bool can_read(const td_queue *queue) {
    return !TAILQ_EMPTY(&queue->unread) && !(queue->settings.is_stateful && queue->reading);
}

static bool can_run(const td_queue *queue) {
    return !queue->settings.max_running || queue->running < queue->settings.max_running;
}

bool td_queue_is_direct(const td_queue *queue) {
    const td_queue_settings *settings = &queue->settings;
    return !settings->max_delay_us && !settings->cache && !settings->is_stateful && can_run(queue);
}

/* Reading comes first, except that a short task does not wait for the reading of a later one. */
static bool reads_next(const td_queue *queue) {
    const td_task *first = TAILQ_FIRST(&queue->ready);
    return can_read(queue) && (!first || !can_run(queue) || !first->runner->favours_short ||
                               !is_short(first) || queue->settings.max_delay_us ||
                               first->submitted_ns > TAILQ_FIRST(&queue->unread)->submitted_ns);
}

/* The largest preferred size, up to `limit`, that the first tasks add up to; or 0. */
static size_t preferred_cost(const td_queue *queue, size_t limit) {
    const size_t *size = queue->settings.preferred_sizes;
    size_t left = queue->settings.preferred_count, cost = 0, best = 0;
    const td_task *first = TAILQ_FIRST(&queue->ready);
    for (const td_task *task = first; left && task; task = TAILQ_NEXT(task, link)) {
        if (task->runner != first->runner || task->signature != first->signature ||
            task->runner->favours_short || (cost += cost_left(task)) > limit)
            break;
        for (; left && *size <= cost; size++, left--)
            best = *size == cost ? cost : best;
    }
    return best;
}

/* No batch waits to grow past the largest preferred size. */
static bool has_enough(const td_queue *queue, const td_runner *runner) {
    const td_queue_settings *settings = &queue->settings;
    return runner->ready_cost >= runner->max_cost ||
           (settings->preferred_count && !runner->favours_short &&
            (runner->ready_cost >= settings->preferred_sizes[settings->preferred_count - 1] ||
             preferred_cost(queue, runner->max_cost)));
}

static uint64_t end_of_delay(const td_queue *queue) {
    uint64_t oldest_ns = TD_NEVER;
    for (const td_task *task = TAILQ_FIRST(&queue->ready); task; task = TAILQ_NEXT(task, link))
        oldest_ns = TD_MIN(oldest_ns, task->submitted_ns);
    return oldest_ns + nanoseconds(queue->settings.max_delay_us);
}

uint64_t td_queue_due(const td_queue *queue) {
    const td_task *first = TAILQ_FIRST(&queue->ready);
    if (can_read(queue))
        return 0;
    if (!first || !can_run(queue))
        return TD_NEVER;
    if (!queue->settings.max_delay_us || first->cost_done || has_enough(queue, first->runner))
        return 0;
    return end_of_delay(queue);
}

static void fail_expired(td_task *task, uint64_t now_ns) {
    if (now_ns == TD_NEVER)
        td_error_set(&task->error, TD_UNAVAILABLE, "the server is shutting down");
    else if (task->is_cancelled)
        td_error_set(&task->error, TD_CANCELLED, "the client closed the connection while waiting");
    else
        td_error_set(&task->error, TD_DEADLINE,
                     "Request timeout expired after %.3f ms in the queue",
                     (double)(now_ns - task->submitted_ns) / 1e6);
}

/* The most of one task that runs at a time. */
static size_t slice_limit(const td_runner *runner, int signature) {
    if (runner->merges(runner, signature) || !runner->unit_ns)
        return runner->max_cost;
    return TD_CLAMP(UNMERGED_SLICE_NS / runner->unit_ns, 1, runner->max_cost);
}

/* The most that separate tasks may add up to. */
static size_t batch_limit(const td_queue *queue, const td_runner *runner, int signature,
                          size_t idle_workers) {
    if (queue->settings.max_delay_us)
        return runner->max_cost;
    uint64_t unit_ns = runner->unit_ns ? runner->unit_ns : UNMERGED_BATCH_NS;
    size_t limit = TD_MAX(td_divide_up(runner->ready_cost, idle_workers + 1), SHARE_NS / unit_ns);
    if (!runner->merges(runner, signature))
        limit = TD_MIN(limit, UNMERGED_BATCH_NS / unit_ns);
    return TD_CLAMP(limit, 1, runner->max_cost);
}

static void take_unread(td_queue *queue, uint64_t now_ns, td_batch *batch, td_task_list *finished) {
    td_task *task = TAILQ_FIRST(&queue->unread);
    take_out(queue, &queue->unread, task);
    queue->reading++;
    bool has_expired = now_ns >= task->deadline_ns;
    if (has_expired)
        fail_expired(task, now_ns);
    TAILQ_INSERT_TAIL(has_expired ? finished : &batch->tasks, task, link);
}

/* A batch is answered together, so a short task shares it only with others that are. */
static bool would_delay(const td_batch *batch, const td_task *task) {
    const td_task *first = TAILQ_FIRST(&batch->tasks);
    return task->runner->favours_short && is_short(first) && !is_short(task);
}

static void delay_late_tasks(td_queue *queue, uint64_t now_ns) {
    for (td_task *task = TAILQ_FIRST(&queue->ready), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        if (!task->late_ns || task->is_late || now_ns < task->late_ns)
            continue;
        take_out(queue, &queue->ready, task);
        task->is_late = true;
        insert_ready(queue, task);
        queue->length++;
    }
}

/* A task that needs several batches has each of them to itself. */
static void take_ready(td_queue *queue, size_t idle_workers, uint64_t now_ns, td_batch *batch,
                       td_task_list *finished) {
    const td_queue_settings *settings = &queue->settings;
    if (settings->delays_late || settings->policy_count)
        delay_late_tasks(queue, now_ns);
    queue->running++;
    if (settings->max_running)
        idle_workers = TD_MIN(idle_workers, settings->max_running - queue->running);
    td_task *task = TAILQ_FIRST(&queue->ready);
    td_runner *runner = batch->runner = task->runner;
    int signature = task->signature;
    size_t limit = batch_limit(queue, runner, signature, idle_workers);
    size_t preferred = preferred_cost(queue, limit);
    if (preferred && (!settings->max_delay_us || now_ns < end_of_delay(queue)))
        limit = preferred;
    while (batch->cost < limit && (task = TAILQ_FIRST(&queue->ready))) {
        size_t cost = cost_left(task);
        if (task->runner != runner || task->signature != signature ||
            (batch->cost && (batch->cost + cost > limit || task->cost_done || task->runs_alone ||
                             would_delay(batch, task))))
            break;
        take_out(queue, &queue->ready, task);
        if (now_ns >= task->deadline_ns) {
            fail_expired(task, now_ns);
            finish(queue, task, now_ns, finished);
            continue;
        }
        TAILQ_INSERT_TAIL(&batch->tasks, task, link);
        task->slice = cost > limit ? TD_MIN(cost, slice_limit(runner, signature)) : cost;
        batch->cost += task->slice;
        if (task->cost_done || task->runs_alone || cost > limit)
            break;
    }
    queue->clock += batch->cost * (runner->favours_short ? 1 : TOKENS_PER_ROW);
    batch->expected_ns = batch->cost * runner->unit_ns;
}

void td_queue_take(td_queue *queue, size_t idle_workers, uint64_t now_ns, td_batch *batch,
                   td_task_list *finished) {
    *batch = (td_batch){.queue = queue, .is_unread = reads_next(queue)};
    TAILQ_INIT(&batch->tasks);
    if (batch->is_unread)
        take_unread(queue, now_ns, batch, finished);
    else
        take_ready(queue, idle_workers, now_ns, batch, finished);
}

void td_queue_wake(td_queue *queue, td_task *task, uint64_t now_ns) {
    td_task_family *family = &task->family;
    if (now_ns > family->parked_ns) /* Its steps are its run. */
        task->timing.infer += now_ns - family->parked_ns;
    family->is_parked = family->has_news = false;
    insert_ready(queue, task);
    queue->length++;
}

void td_batch_note_time(const td_batch *batch, uint64_t spent_ns) {
    if (!batch->cost)
        return;
    td_runner *runner = batch->runner;
    uint64_t unit_ns = spent_ns / batch->cost + 1;
    runner->unit_ns = runner->unit_ns ? (3 * runner->unit_ns + unit_ns) / 4 : unit_ns;
    runner->quick_credit =
        unit_ns <= HAND_OVER_NS ? 1 + FORGIVEN_SLOW_BATCHES : TD_MAX(runner->quick_credit - 1, 0);
}

void td_queue_return(td_queue *queue, td_batch *batch, uint64_t spent_ns, uint64_t now_ns,
                     td_task_list *finished) {
    queue->reading -= batch->is_unread;
    queue->running -= !batch->is_unread;
    td_batch_note_time(batch, spent_ns);
    for (td_task *task; (task = TAILQ_FIRST(&batch->tasks));) {
        TAILQ_REMOVE(&batch->tasks, task, link);
        bool goes_on = !td_task_has_failed(task) && task->runner;
        if (goes_on && batch->is_unread) {
            place(queue, task, now_ns, finished);
        } else if (goes_on && cost_left(task)) {
            if (!task->is_cancelled) /* A timeout covers only the wait to begin. */
                task->deadline_ns = TD_NEVER;
            task->late_ns = 0;
            task->family.parked_ns = now_ns;
            task->family.is_parked = task->family.advance && !task->family.has_news;
            if (!task->family.is_parked)
                td_queue_wake(queue, task, now_ns);
        } else {
            finish(queue, task, now_ns, finished);
        }
    }
}

void td_queue_cancel(td_queue *queue, td_task *task) {
    task->is_cancelled = true;
    expire_at(queue, task, task->submitted_ns + (task->is_abandoned ? 0 : HALF_CLOSE_NS));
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
    if (now_ns == TD_NEVER) /* A step that is held back then fails when its turn comes. */
        return;
    td_task_list expired = TAILQ_HEAD_INITIALIZER(expired);
    uint64_t next_ns = td_sequences_take_expired(&queue->sequences, now_ns, &expired);
    queue->next_expiry_ns = TD_MIN(queue->next_expiry_ns, next_ns);
    for (td_task *task = TAILQ_FIRST(&expired); task; task = TAILQ_NEXT(task, link)) {
        fail_expired(task, now_ns);
        queue->length--;
    }
    TAILQ_CONCAT(finished, &expired, link);
}
