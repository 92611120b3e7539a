#include "server/schedule/batch.h"

#include "base/numeric.h"

static td_status hold_memory(td_task *task, td_budget *budget) {
    size_t bytes = task->callbacks->bytes(task);
    if (td_budget_hold(budget, &task->held_bytes, bytes))
        return TD_OK;
    if (bytes > budget->limit)
        return td_fail(&task->error, TD_OVER_LIMIT,
                       "the request needs %zu bytes; --max-in-flight is %zu", bytes, budget->limit);
    return td_fail(&task->error, TD_UNAVAILABLE, TD_BUDGET_MESSAGE, budget->limit);
}

static td_status decode(td_task *task, td_budget *budget) {
    if (task->stage != TD_TASK_DECODED) {
        uint64_t start = td_now_ns();
        td_status status = task->callbacks->decode(task);
        task->timing.decode += td_now_ns() - start;
        TD_TRY(status);
        task->stage = TD_TASK_DECODED;
    }
    return hold_memory(task, budget);
}

/* A sequence's state moves last, when nothing else can fail. */
static td_status conclude(td_task *task, td_budget *budget) {
    if (task->cost_done < task->cost)
        return hold_memory(task, budget);
    task->timing.total = td_now_ns() - task->arrival_ns;
    TD_TRY(task->callbacks->encode(task));
    TD_TRY(hold_memory(task, budget));
    return task->sequence ? td_sequence_commit(task) : TD_OK;
}

static void run(td_batch *batch, td_run_space *space, td_budget *budget) {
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
        task->failed_in_run = td_task_has_failed(task);
        if (!task->failed_in_run)
            task->error.status = conclude(task, budget);
        encode_ns += timing->encode;
    }
    td_statistics_count_run(batch->queue->statistics, size.rows, decode_ns, end - start, encode_ns);
}

void td_batch_work(td_batch *batch, td_run_space *space, td_budget *budget) {
    td_task_list failed = TAILQ_HEAD_INITIALIZER(failed);
    for (td_task *task = TAILQ_FIRST(&batch->tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        if ((task->error.status = decode(task, budget)) != TD_OK) {
            TAILQ_REMOVE(&batch->tasks, task, link);
            TAILQ_INSERT_TAIL(&failed, task, link);
        }
    }
    if (!batch->is_unread && !TAILQ_EMPTY(&batch->tasks))
        run(batch, space, budget);
    TAILQ_CONCAT(&batch->tasks, &failed, link);
}
