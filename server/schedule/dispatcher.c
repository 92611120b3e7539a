#include "server/schedule/dispatcher.h"

#include "base/numeric.h"

void td_dispatcher_init(td_dispatcher *self) {
    *self = (td_dispatcher){.next_sweep_ns = TD_NEVER};
    TAILQ_INIT(&self->queues);
    TAILQ_INIT(&self->finished);
}

/* Call after any change to a queue. True if the next sweep has come nearer. */
static bool update(td_dispatcher *self, td_queue *queue) {
    while (self->is_refusing && td_queue_has_work(queue))
        td_queue_sweep(queue, TD_NEVER, &self->finished);
    bool has_work = td_queue_has_work(queue);
    if (has_work && !queue->is_listed) {
        /* Time spent idle earns no credit. */
        queue->service_ns = TD_MAX(queue->service_ns, self->least_service_ns);
        TAILQ_INSERT_TAIL(&self->queues, queue, link);
        self->queue_count++;
    } else if (!has_work && queue->is_listed) {
        TAILQ_REMOVE(&self->queues, queue, link);
        self->queue_count--;
    }
    queue->is_listed = has_work;
    if (!has_work)
        queue->next_expiry_ns = TD_NEVER;
    if (queue->next_expiry_ns >= self->next_sweep_ns)
        return false;
    self->next_sweep_ns = queue->next_expiry_ns;
    return true;
}

void td_dispatcher_add(td_dispatcher *self, td_task *task, uint64_t now_ns) {
    td_queue_add(task->queue, task, now_ns, &self->finished);
    update(self, task->queue);
}

void td_dispatcher_cancel(td_dispatcher *self, td_task *task) {
    td_queue_cancel(task->queue, task);
    update(self, task->queue);
}

td_queue *td_dispatcher_choose(td_dispatcher *self, uint64_t now_ns, uint64_t *due_ns) {
    td_queue *chosen = NULL, *queue;
    *due_ns = TD_NEVER;
    TAILQ_FOREACH(queue, &self->queues, link) {
        uint64_t due = td_queue_due(queue);
        *due_ns = TD_MIN(*due_ns, due);
        if (due <= now_ns && (!chosen || queue->service_ns < chosen->service_ns))
            chosen = queue;
    }
    return chosen;
}

bool td_dispatcher_take(td_dispatcher *self, td_queue *queue, size_t idle_workers, uint64_t now_ns,
                        td_batch *batch) {
    const td_task *last = TAILQ_LAST(&self->finished, td_task_list);
    td_queue_take(queue, idle_workers, now_ns, batch, &self->finished);
    self->least_service_ns = TD_MAX(self->least_service_ns, queue->service_ns);
    /* Charged in advance, so that the next worker already sees it. */
    queue->service_ns += batch->expected_ns;
    update(self, queue);
    return TAILQ_LAST(&self->finished, td_task_list) != last;
}

bool td_dispatcher_return(td_dispatcher *self, td_batch *batch, uint64_t spent_ns,
                          uint64_t now_ns) {
    batch->queue->service_ns += spent_ns - batch->expected_ns;
    td_queue_return(batch->queue, batch, spent_ns, now_ns, &self->finished);
    return update(self, batch->queue);
}

void td_dispatcher_sweep(td_dispatcher *self, uint64_t now_ns) {
    self->next_sweep_ns = TD_NEVER;
    for (td_queue *queue = TAILQ_FIRST(&self->queues), *next; queue; queue = next) {
        next = TAILQ_NEXT(queue, link);
        if (queue->next_expiry_ns <= now_ns)
            td_queue_sweep(queue, now_ns, &self->finished);
        update(self, queue);
    }
}

void td_dispatcher_refuse_all(td_dispatcher *self) {
    self->is_refusing = true;
    while (!TAILQ_EMPTY(&self->queues))
        update(self, TAILQ_FIRST(&self->queues));
}
