#include "server/schedule/batch.h"

#include "base/heap.h"
#include "base/numeric.h"
#include "server/schedule/response_cache.h"

/* Has a task hold its share of the budget before it allocates. */
typedef struct task_meter {
    td_meter meter;
    td_task *task;
    td_budget *budget;
    size_t refused_bytes; /* 0 if the last reservation was granted. */
} task_meter;

static bool reserve(td_meter *meter, size_t more) {
    task_meter *self = TD_CONTAINER(meter, task_meter, meter);
    size_t bytes = self->task->callbacks->bytes(self->task) + more;
    bool is_held = td_budget_hold(self->budget, &self->task->held_bytes, bytes);
    self->refused_bytes = is_held ? 0 : bytes;
    return is_held;
}

static td_status refuse(const task_meter *self) {
    return td_task_refuse(self->task, self->budget, self->refused_bytes);
}

/* Does `work`, unless it is NULL, and leaves the task holding just what it then has. */
static td_status within_budget(td_task *task, td_status (*work)(td_task *), td_budget *budget) {
    task_meter self = {{reserve}, task, budget, 0};
    if (work) {
        td_meter *before = td_heap_set_meter(&self.meter);
        td_status status = work(task);
        td_heap_set_meter(before);
        task->lacks_memory |= status == TD_NO_MEMORY && !self.refused_bytes;
        if (status != TD_OK)
            return status == TD_NO_MEMORY && self.refused_bytes ? refuse(&self) : status;
    }
    return reserve(&self.meter, 0) ? TD_OK : refuse(&self);
}

static td_status decode(td_task *task, td_budget *budget) {
    if (task->stage == TD_TASK_DECODED)
        return within_budget(task, NULL, budget);
    uint64_t start = td_now_ns();
    td_status status = within_budget(task, task->callbacks->decode, budget);
    task->timing.decode += td_now_ns() - start;
    if (status == TD_OK)
        task->stage = TD_TASK_DECODED;
    return status;
}

/* A sequence's state moves last, when nothing else can fail. */
static td_status conclude(td_task *task, td_budget *budget, td_budget *state_budget) {
    if (task->cost_done < task->cost)
        return within_budget(task, NULL, budget);
    task->timing.total = td_now_ns() - task->arrival_ns;
    TD_TRY(within_budget(task, task->callbacks->encode, budget));
    return task->sequence ? td_sequence_commit(task, state_budget) : TD_OK;
}

static td_response_cache *cache_for(const td_task *task) {
    return task->runner && task->input_count && !task->texts ? task->queue->settings.cache : NULL;
}

static void try_cache(td_task *task, td_budget *budget, td_budget *state_budget) {
    td_statistics *statistics = task->queue->statistics;
    uint64_t start = td_now_ns();
    bool is_hit = td_response_cache_find(cache_for(task), task);
    td_cache_totals *totals = is_hit ? &statistics->cache_hits : &statistics->cache_misses;
    totals->count++;
    totals->ns += td_now_ns() - start;
    if (!is_hit)
        return;
    task->timing.queue = start - task->submitted_ns - (task->timing.decode - task->early_decode_ns);
    task->cost_done = task->cost;
    task->rows = 0;
    task->runner = NULL;
    task->error.status = conclude(task, budget, state_budget);
}

static void fill_cache(const td_task *task) {
    uint64_t start = td_now_ns();
    td_response_cache_store(cache_for(task), task);
    task->queue->statistics->cache_misses.ns += td_now_ns() - start;
}

static void run(td_batch *batch, td_run_space *space, td_budget *budget, td_budget *state_budget) {
    uint64_t decode_ns = 0, encode_ns = 0;
    td_task *task;
    TAILQ_FOREACH(task, &batch->tasks, link)
    decode_ns += task->cost_done ? 0 : task->timing.decode;
    if (space->scratch.failed)
        td_buffer_free(&space->scratch);
    space->scratch.size = 0;

    uint64_t start = td_now_ns();
    td_run_size size = batch->runner->run(batch->runner, &batch->tasks, space);
    uint64_t end = td_now_ns();
    batch->cost = TD_MAX(batch->cost, size.cost);

    TAILQ_FOREACH(task, &batch->tasks, link) {
        td_timing *timing = &task->timing;
        timing->infer += end - start;
        /* Whatever time since submission was not spent on this task. */
        timing->queue =
            end - task->submitted_ns - timing->infer - (timing->decode - task->early_decode_ns);
        timing->batch_size = TD_MAX(timing->batch_size, size.rows);
        task->failed_in_run = td_task_has_failed(task) && !task->is_over_budget;
        task->lacks_memory |= task->error.status == TD_NO_MEMORY;
        if (!td_task_has_failed(task) && task->cost_done >= task->cost && cache_for(task))
            fill_cache(task);
        if (!td_task_has_failed(task))
            task->error.status = conclude(task, budget, state_budget);
        encode_ns += timing->encode;
    }
    if (size.rows || !TAILQ_FIRST(&batch->tasks)->family.advance)
        td_statistics_count_run(batch->queue->statistics, size.rows, decode_ns, end - start,
                                encode_ns);
}

void td_batch_gather(td_batch *batch, td_task_list *tasks) {
    const td_task *first = TAILQ_FIRST(tasks);
    *batch = (td_batch){.queue = first->queue, .runner = first->runner};
    TAILQ_INIT(&batch->tasks);
    for (td_task *task; batch->cost < batch->runner->max_cost && (task = TAILQ_FIRST(tasks)) &&
                        task->runner == first->runner && task->signature == first->signature;) {
        TAILQ_REMOVE(tasks, task, link);
        TAILQ_INSERT_TAIL(&batch->tasks, task, link);
        batch->cost += task->slice = 1;
    }
}

void td_batch_work(td_batch *batch, td_run_space *space, td_budget *budget,
                   td_budget *state_budget) {
    td_task_list failed = TAILQ_HEAD_INITIALIZER(failed);
    for (td_task *task = TAILQ_FIRST(&batch->tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        if ((task->error.status = decode(task, budget)) != TD_OK) {
            TAILQ_REMOVE(&batch->tasks, task, link);
            TAILQ_INSERT_TAIL(&failed, task, link);
        } else if (batch->is_unread && cache_for(task)) {
            try_cache(task, budget, state_budget);
        }
    }
    if (!batch->is_unread && !TAILQ_EMPTY(&batch->tasks))
        run(batch, space, budget, state_budget);
    TAILQ_CONCAT(&batch->tasks, &failed, link);
}
