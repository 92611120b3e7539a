#include "server/schedule/dispatcher.h"

#include "base/numeric.h"

/* A batch is well overdue after this many times its expected time, and this much more. */
enum { OVERDUE_FACTOR = 4, OVERDUE_NS = 20000000 };

void td_dispatcher_init(td_dispatcher *self) {
    *self = (td_dispatcher){.next_sweep_ns = TD_NEVER};
    TAILQ_INIT(&self->queues);
    TAILQ_INIT(&self->finished);
    TAILQ_INIT(&self->over);
}

static void sweep_by(td_dispatcher *self, uint64_t time_ns) {
    if (time_ns < self->next_sweep_ns)
        self->next_sweep_ns = time_ns;
}

/* Call after any change to a queue. */
static void update(td_dispatcher *self, td_queue *queue) {
    while (self->is_refusing && td_queue_has_work(queue))
        td_queue_sweep(queue, TD_NEVER, &self->over);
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
    if (!queue->length)
        queue->next_expiry_ns = TD_NEVER;
    sweep_by(self, queue->next_expiry_ns);
}

static void cancel(td_dispatcher *self, td_task *task) {
    td_queue_cancel(task->queue, task);
    update(self, task->queue);
    td_task *child;
    LIST_FOREACH(child, &task->family.away, family.sibling)
    cancel(self, child);
}

static void abandon(td_dispatcher *self, td_task *task) {
    td_batch *batch = task->is_abandoned ? NULL : task->batch;
    task->is_abandoned = true;
    td_queue_cancel(task->queue, task);
    update(self, task->queue);
    td_task *child;
    LIST_FOREACH(child, &task->family.away, family.sibling)
    abandon(self, child);
    if (!batch)
        return;
    if (--batch->awaited_count == 0)
        batch->is_stopped = true;
    uint64_t overdue_ns = batch->start_ns + OVERDUE_FACTOR * batch->expected_ns + OVERDUE_NS;
    batch->stop_ns = TD_MIN(batch->stop_ns, overdue_ns);
    sweep_by(self, batch->stop_ns);
}

static void return_to_parent(td_dispatcher *self, td_task *child) {
    td_task *parent = child->family.parent;
    td_task_family *family = &parent->family;
    LIST_REMOVE(child, family.sibling);
    child->family.returned_ns = self->now_ns;
    child->family.has_returned = true;
    family->has_news = true;
    if (family->is_parked) {
        td_queue_wake(parent->queue, parent, self->now_ns);
        update(self, parent->queue);
    } else if (family->is_over && LIST_EMPTY(&family->away)) {
        TAILQ_INSERT_TAIL(&self->over, parent, link);
    }
}

/* Ends each call. A task outlasts its children, which read its memory. */
static void settle(td_dispatcher *self, uint64_t now_ns) {
    self->now_ns = TD_MAX(self->now_ns, now_ns);
    for (td_task *task; (task = TAILQ_FIRST(&self->over));) {
        TAILQ_REMOVE(&self->over, task, link);
        task->family.is_over = true;
        if (!LIST_EMPTY(&task->family.away))
            abandon(self, task);
        else if (task->family.parent)
            return_to_parent(self, task);
        else
            TAILQ_INSERT_TAIL(&self->finished, task, link);
    }
}

static void send_children(td_dispatcher *self, td_task *parent, uint64_t now_ns) {
    for (td_task *child; (child = TAILQ_FIRST(&parent->family.born));) {
        TAILQ_REMOVE(&parent->family.born, child, link);
        child->family.parent = parent;
        LIST_INSERT_HEAD(&parent->family.away, child, family.sibling);
        td_queue_add(child->queue, child, now_ns, &self->over);
        child->is_abandoned = parent->is_abandoned;
        if (parent->is_cancelled)
            td_queue_cancel(child->queue, child);
        update(self, child->queue);
    }
}

void td_dispatcher_add(td_dispatcher *self, td_task *task, uint64_t now_ns) {
    td_queue_add(task->queue, task, now_ns, &self->over);
    update(self, task->queue);
    settle(self, now_ns);
}

void td_dispatcher_cancel(td_dispatcher *self, td_task *task) {
    cancel(self, task);
    settle(self, 0);
}

void td_dispatcher_abandon(td_dispatcher *self, td_task *task) {
    abandon(self, task);
    settle(self, 0);
}

static void begin_run(td_dispatcher *self, td_batch *batch, uint64_t now_ns) {
    uint64_t timeout_ns = batch->queue->settings.run_timeout_us * 1000, spent_ns = 0;
    for (td_task *task = TAILQ_FIRST(&batch->tasks); task; task = TAILQ_NEXT(task, link)) {
        task->batch = batch;
        batch->task_count++;
        spent_ns = task->timing.infer; /* On earlier slices, of a task that is alone here. */
    }
    batch->awaited_count = batch->task_count;
    batch->start_ns = now_ns;
    batch->stop_ns = timeout_ns ? now_ns + timeout_ns - TD_MIN(spent_ns, timeout_ns) : TD_NEVER;
    if (batch->stop_ns == now_ns)
        batch->is_stopped = true;
    LIST_INSERT_HEAD(&self->running, batch, link);
    sweep_by(self, batch->stop_ns);
}

/* Which task held the batch up cannot be told, so none is blamed until it has run alone. */
static void start_over(td_task *task) {
    task->error.status = TD_OK;
    task->cost_done = task->texts_done = task->timing.infer = task->timing.batch_size = 0;
    task->runs_alone = true;
    if (task->sequence)
        td_sequence_discard(task);
}

static void settle_stopped(const td_dispatcher *self, const td_batch *batch, td_task *task) {
    task->failed_in_run = false;
    if (task->is_abandoned)
        td_error_set(&task->error, TD_CANCELLED, "the client closed the connection during the run");
    else if (self->is_refusing)
        td_error_set(&task->error, TD_UNAVAILABLE, "the server is shutting down");
    else if (batch->task_count > 1)
        start_over(task);
    else
        td_error_set(&task->error, TD_DEADLINE, "the run took more than the %g s of --run-timeout",
                     (double)batch->queue->settings.run_timeout_us / 1e6);
}

static void end_run(const td_dispatcher *self, td_batch *batch) {
    LIST_REMOVE(batch, link);
    for (td_task *task = TAILQ_FIRST(&batch->tasks); task; task = TAILQ_NEXT(task, link)) {
        task->batch = NULL;
        if (task->error.status == TD_CANCELLED && batch->is_stopped)
            settle_stopped(self, batch, task);
    }
}

bool td_dispatcher_is_quicker_in_place(const td_dispatcher *self, const td_task *task) {
    const td_runner *runner = task->runner;
    return !self->queue_count && !self->is_refusing && td_queue_is_direct(task->queue) &&
           runner->quick_credit && runner->is_tiny && runner->is_tiny(runner, task);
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
    uint64_t sweep_ns = self->next_sweep_ns;
    td_queue_take(queue, idle_workers, now_ns, batch, &self->over);
    self->least_service_ns = TD_MAX(self->least_service_ns, queue->service_ns);
    /* Charged in advance, so that the next worker already sees it. */
    queue->service_ns += batch->expected_ns;
    update(self, queue);
    if (!batch->is_unread)
        begin_run(self, batch, now_ns);
    settle(self, now_ns);
    return self->next_sweep_ns < sweep_ns || TAILQ_LAST(&self->finished, td_task_list) != last;
}

bool td_dispatcher_return(td_dispatcher *self, td_batch *batch, uint64_t spent_ns,
                          uint64_t now_ns) {
    uint64_t sweep_ns = self->next_sweep_ns;
    if (!batch->is_unread)
        end_run(self, batch);
    batch->queue->service_ns += spent_ns - batch->expected_ns;
    td_task *task;
    TAILQ_FOREACH(task, &batch->tasks, link)
    send_children(self, task, now_ns);
    td_queue_return(batch->queue, batch, spent_ns, now_ns, &self->over);
    update(self, batch->queue);
    settle(self, now_ns);
    return self->next_sweep_ns < sweep_ns;
}

static void sweep_queue(td_dispatcher *self, td_queue *queue, uint64_t now_ns) {
    if (queue->next_expiry_ns <= now_ns)
        td_queue_sweep(queue, now_ns, &self->over);
    update(self, queue);
}

void td_dispatcher_sweep(td_dispatcher *self, uint64_t now_ns) {
    self->next_sweep_ns = TD_NEVER;
    for (td_queue *queue = TAILQ_FIRST(&self->queues), *next; queue; queue = next) {
        next = TAILQ_NEXT(queue, link);
        sweep_queue(self, queue, now_ns);
    }
    for (td_batch *batch = LIST_FIRST(&self->running); batch; batch = LIST_NEXT(batch, link)) {
        sweep_queue(self, batch->queue, now_ns); /* For the steps that wait behind its own. */
        if (batch->stop_ns <= now_ns)
            batch->is_stopped = true;
        else
            sweep_by(self, batch->stop_ns);
    }
    settle(self, now_ns);
}

void td_dispatcher_refuse_all(td_dispatcher *self) {
    self->is_refusing = true;
    for (td_batch *batch = LIST_FIRST(&self->running); batch; batch = LIST_NEXT(batch, link))
        batch->is_stopped = true;
    while (!TAILQ_EMPTY(&self->queues))
        update(self, TAILQ_FIRST(&self->queues));
    settle(self, 0);
}
