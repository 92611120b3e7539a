#include "server/schedule/task.h"

#include <string.h>

#include "server/schedule/queue.h"

void td_task_init(td_task *task, const td_task_callbacks *callbacks, td_queue *queue,
                  uint64_t arrival_ns) {
    memset(task, 0, offsetof(td_task, error.message) + 1);
    task->callbacks = callbacks;
    task->queue = queue;
    task->arrival_ns = arrival_ns;
    task->deadline_ns = TD_NEVER;
    TAILQ_INIT(&task->family.born);
}

td_status td_task_refuse(td_task *task, const td_budget *budget, size_t bytes) {
    task->is_over_budget = true;
    if (bytes + task->body_bytes > budget->limit)
        return td_fail(&task->error, TD_OVER_LIMIT,
                       "the request needs at least %zu bytes; --max-in-flight is %zu",
                       bytes + task->body_bytes, budget->limit);
    task->lacks_memory = true;
    return td_fail(&task->error, TD_UNAVAILABLE, TD_BUDGET_MESSAGE, budget->limit);
}

static td_outcome outcome_of(const td_task *task) {
    if (task->error.status == TD_CANCELLED)
        return TD_OUTCOME_CANCELLED;
    if (task->failed_in_run)
        return TD_OUTCOME_BACKEND;
    switch (task->error.status) {
    case TD_OK:
        return TD_OUTCOME_SUCCEEDED;
    case TD_UNAVAILABLE:
    case TD_DEADLINE:
    case TD_NO_MEMORY:
        return TD_OUTCOME_REJECTED;
    default:
        return TD_OUTCOME_OTHER;
    }
}

void td_task_count(const td_task *task) {
    td_statistics_count_request(task->queue->statistics, outcome_of(task), task->arrival_ns,
                                task->rows, &task->timing);
    if (!td_task_has_failed(task))
        task->queue->statistics->tokens += task->tokens;
}
