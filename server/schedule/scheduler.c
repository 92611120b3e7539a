#include "server/schedule/scheduler.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/numeric.h"
#include "server/schedule/batch.h"
#include "server/schedule/dispatcher.h"

enum {
    WORKER_STACK_BYTES = 8 << 20,
    /* A worker starts on this many tasks while the loop reads the rest of a burst. */
    EARLY_WAKE_LENGTH = 8,
    MOST_KEPT_TASKS = 64,
};

typedef struct worker {
    td_scheduler *scheduler;
    uv_thread_t thread;
    uv_cond_t woken;
    td_run_space space;
    size_t arena_bytes; /* Its share of `arenas`. */
    /* Under the lock. */
    LIST_ENTRY(worker) idle_link;
    bool is_idle, should_trim, should_shrink;
    td_workspace *borrower;
} worker;

struct td_scheduler {
    td_budget *budget, *state_budget;
    td_budget arenas;
    worker *workers;
    size_t worker_count;

    /* The loop's. */
    td_task_list kept;
    size_t kept_count;
    td_run_space space;
    uv_async_t finished_signal;
    uv_prepare_t before_sleep;
    uv_timer_t sweep_timer;
    int open_handles;
    bool has_new_work;
    size_t outstanding;
    uint64_t armed_for_ns;

    uv_mutex_t lock;
    td_dispatcher dispatcher;
    LIST_HEAD(, worker) idle; /* The latest first: its caches are the warmest. */
    size_t idle_count;
    bool is_stopping, should_trim_heap;
};

/* Arenas that wait for a run must leave room for requests. */
static void account_for_arenas(worker *me) {
    td_budget *arenas = &me->scheduler->arenas;
    if (td_budget_hold(arenas, &me->arena_bytes, td_workspace_bytes(me->space.workspace)))
        return;
    td_workspace_trim(me->space.workspace);
    td_budget_hold(arenas, &me->arena_bytes, 0);
}

/* The functions down to `work` are called with the lock held. */

static void leave_idle(td_scheduler *self, worker *sleeper) {
    LIST_REMOVE(sleeper, idle_link);
    sleeper->is_idle = false;
    self->idle_count--;
}

/* The caller signals the worker, best after unlocking. */
static worker *take_idle_worker(td_scheduler *self) {
    worker *sleeper = LIST_FIRST(&self->idle);
    if (sleeper)
        leave_idle(self, sleeper);
    return sleeper;
}

static void sleep_until(worker *me, uint64_t now_ns, uint64_t due_ns) {
    td_scheduler *self = me->scheduler;
    LIST_INSERT_HEAD(&self->idle, me, idle_link);
    me->is_idle = true;
    self->idle_count++;
    if (due_ns == TD_NEVER)
        uv_cond_wait(&me->woken, &self->lock);
    else
        (void)uv_cond_timedwait(&me->woken, &self->lock, due_ns - now_ns);
    if (me->is_idle)
        leave_idle(self, me);
}

/* Once its tasks are on `finished`, the loop may free the queue. */
static void serve_queue(worker *me, td_queue *queue, uint64_t start_ns) {
    td_scheduler *self = me->scheduler;
    td_batch batch;
    bool concerns_loop =
        td_dispatcher_take(&self->dispatcher, queue, self->idle_count, start_ns, &batch);
    uint64_t end_ns = start_ns;
    if (!TAILQ_EMPTY(&batch.tasks)) {
        worker *next = self->dispatcher.queue_count ? take_idle_worker(self) : NULL;
        uv_mutex_unlock(&self->lock);
        if (next)
            uv_cond_signal(&next->woken);
        if (concerns_loop)
            uv_async_send(&self->finished_signal);
        td_workspace_watch(me->space.workspace, &batch.is_stopped);
        td_batch_work(&batch, &me->space, self->budget, self->state_budget);
        td_workspace_watch(me->space.workspace, NULL);
        account_for_arenas(me);
        end_ns = td_now_ns();
        uv_mutex_lock(&self->lock);
    }

    if (td_dispatcher_return(&self->dispatcher, &batch, end_ns - start_ns, end_ns) ||
        !TAILQ_EMPTY(&self->dispatcher.finished)) {
        uv_mutex_unlock(&self->lock);
        uv_async_send(&self->finished_signal);
        uv_mutex_lock(&self->lock);
    }
}

static void give_memory_back(worker *me) {
    td_scheduler *self = me->scheduler;
    bool trims_arenas = me->should_trim, trims_heap = self->should_trim_heap;
    me->should_trim = me->should_shrink = self->should_trim_heap = false;
    uv_mutex_unlock(&self->lock);
    (trims_arenas ? td_workspace_trim : td_workspace_shrink)(me->space.workspace);
    account_for_arenas(me);
    td_buffer_free(&me->space.scratch);
    (trims_heap ? td_heap_trim : td_heap_trim_own)();
    uv_mutex_lock(&self->lock);
}

static void work(void *argument) {
    worker *me = argument;
    td_scheduler *self = me->scheduler;
    pthread_setname_np(pthread_self(), "tensord-worker");
    td_heap_set_meter(&td_heap_ceiling);
    uv_mutex_lock(&self->lock);
    while (!self->is_stopping) {
        td_workspace *borrower = me->borrower;
        if (borrower) {
            me->borrower = NULL;
            uv_mutex_unlock(&self->lock);
            td_workspace_assist(borrower, &self->dispatcher.queue_count);
            uv_mutex_lock(&self->lock);
            continue;
        }
        if (me->should_trim || me->should_shrink) {
            give_memory_back(me);
            continue;
        }
        uint64_t now_ns = td_now_ns(), due_ns;
        td_queue *queue = td_dispatcher_choose(&self->dispatcher, now_ns, &due_ns);
        if (queue)
            serve_queue(me, queue, now_ns);
        else
            sleep_until(me, now_ns, due_ns);
    }
    uv_mutex_unlock(&self->lock);
}

static int lend(void *context, td_workspace *owner, int wanted) {
    td_scheduler *self = context;
    int lent = 0;
    for (; lent < wanted && !self->dispatcher.queue_count; lent++) {
        uv_mutex_lock(&self->lock);
        worker *helper = take_idle_worker(self);
        if (helper)
            helper->borrower = owner;
        uv_mutex_unlock(&self->lock);
        if (!helper)
            break;
        uv_cond_signal(&helper->woken);
    }
    return lent;
}

static void hand_back(td_scheduler *self, const td_task_list *finished) {
    for (td_task *task = TAILQ_FIRST(finished), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        self->outstanding--;
        task->callbacks->finished(task);
    }
}

static void deliver_finished(uv_async_t *signal) {
    td_scheduler *self = signal->data;
    td_task_list finished = TAILQ_HEAD_INITIALIZER(finished);
    uv_mutex_lock(&self->lock);
    TAILQ_CONCAT(&finished, &self->dispatcher.finished, link);
    uv_mutex_unlock(&self->lock);
    hand_back(self, &finished);
}

static void sweep(uv_timer_t *timer) {
    td_scheduler *self = timer->data;
    uint64_t now_ns = td_now_ns();
    uv_mutex_lock(&self->lock);
    self->armed_for_ns = TD_NEVER;
    td_dispatcher_sweep(&self->dispatcher, now_ns);
    uv_mutex_unlock(&self->lock);
    self->has_new_work = true;
    deliver_finished(&self->finished_signal);
}

/* One wake-up covers all that a turn of the loop has submitted; that worker wakes the next. */
static void before_loop_sleeps(uv_prepare_t *prepare) {
    td_scheduler *self = prepare->data;
    td_scheduler_run_kept(self);
    if (self->has_new_work) {
        self->has_new_work = false;
        uv_mutex_lock(&self->lock);
        worker *sleeper = self->dispatcher.queue_count ? take_idle_worker(self) : NULL;
        uv_mutex_unlock(&self->lock);
        if (sleeper)
            uv_cond_signal(&sleeper->woken);
    }
    uint64_t sweep_ns = self->dispatcher.next_sweep_ns;
    if (sweep_ns < self->armed_for_ns) {
        uint64_t now_ns = td_now_ns();
        self->armed_for_ns = sweep_ns;
        uv_timer_start(&self->sweep_timer, sweep, (TD_MAX(sweep_ns, now_ns) - now_ns) / 1000000 + 1,
                       0);
    }
}

static void unlock_and_report(td_scheduler *self) {
    bool has_finished = !TAILQ_EMPTY(&self->dispatcher.finished);
    uv_mutex_unlock(&self->lock);
    if (has_finished)
        uv_async_send(&self->finished_signal);
}

void td_scheduler_submit(td_scheduler *self, td_task *task) {
    uint64_t now_ns = td_now_ns();
    uv_mutex_lock(&self->lock);
    td_dispatcher_add(&self->dispatcher, task, now_ns);
    worker *sleeper = task->queue->length == EARLY_WAKE_LENGTH ? take_idle_worker(self) : NULL;
    unlock_and_report(self);
    if (sleeper)
        uv_cond_signal(&sleeper->woken);
    self->has_new_work = true;
    self->outstanding++;
}

bool td_scheduler_keep(td_scheduler *self, td_task *task) {
    if (task->stage != TD_TASK_DECODED || self->kept_count == MOST_KEPT_TASKS)
        return false;
    uv_mutex_lock(&self->lock);
    bool is_kept = self->idle_count && td_dispatcher_is_quicker_in_place(&self->dispatcher, task);
    uv_mutex_unlock(&self->lock);
    if (!is_kept)
        return false;
    task->submitted_ns = td_now_ns();
    task->early_decode_ns = task->timing.decode;
    TAILQ_INSERT_TAIL(&self->kept, task, link);
    self->kept_count++;
    self->outstanding++;
    return true;
}

void td_scheduler_run_kept(td_scheduler *self) {
    while (self->kept_count) {
        td_batch batch;
        td_batch_gather(&batch, &self->kept);
        self->kept_count -= batch.cost;
        uint64_t start_ns = td_now_ns();
        td_batch_work(&batch, &self->space, self->budget, self->state_budget);
        uint64_t spent_ns = td_now_ns() - start_ns;
        uv_mutex_lock(&self->lock);
        td_batch_note_time(&batch, spent_ns);
        uv_mutex_unlock(&self->lock);
        hand_back(self, &batch.tasks);
    }
}

td_status td_scheduler_check_room(td_scheduler *self, const td_queue *queue, td_error *error) {
    uv_mutex_lock(&self->lock);
    td_status status = td_queue_check_room(queue, error);
    uv_mutex_unlock(&self->lock);
    return status;
}

bool td_scheduler_is_idle(const td_scheduler *self) {
    return self->outstanding == 0;
}

void td_scheduler_cancel(td_scheduler *self, td_task *task) {
    uv_mutex_lock(&self->lock);
    td_dispatcher_cancel(&self->dispatcher, task);
    unlock_and_report(self);
}

void td_scheduler_abandon(td_scheduler *self, td_task *task) {
    uv_mutex_lock(&self->lock);
    td_dispatcher_abandon(&self->dispatcher, task);
    unlock_and_report(self);
}

void td_scheduler_refuse_all(td_scheduler *self) {
    uv_mutex_lock(&self->lock);
    td_dispatcher_refuse_all(&self->dispatcher);
    unlock_and_report(self);
}

void td_scheduler_trim(td_scheduler *self) {
    uv_mutex_lock(&self->lock);
    for (size_t i = 0; i < self->worker_count; i++) {
        self->workers[i].should_trim = true;
        uv_cond_signal(&self->workers[i].woken);
    }
    uv_mutex_unlock(&self->lock);
}

void td_scheduler_shrink(td_scheduler *self) {
    uv_mutex_lock(&self->lock);
    self->should_trim_heap = true;
    for (size_t i = 0; i < self->worker_count; i++) {
        self->workers[i].should_shrink = true;
        uv_cond_signal(&self->workers[i].woken);
    }
    uv_mutex_unlock(&self->lock);
}

td_queue_load td_scheduler_load(td_scheduler *self, td_queue *queue) {
    uv_mutex_lock(&self->lock);
    td_sequences_expire(&queue->sequences, td_now_ns());
    td_queue_load load = {queue->length, queue->sequences.count};
    uv_mutex_unlock(&self->lock);
    return load;
}

bool td_scheduler_has_sequence(td_scheduler *self, td_queue *queue, const td_sequence_step *step) {
    uv_mutex_lock(&self->lock);
    td_sequences_expire(&queue->sequences, td_now_ns());
    bool has_it = td_sequences_have(&queue->sequences, step);
    uv_mutex_unlock(&self->lock);
    return has_it;
}

static void free_space(td_run_space *space) {
    td_workspace_free(space->workspace);
    td_buffer_free(&space->scratch);
}

static void free_worker(worker *member) {
    free_space(&member->space);
    uv_cond_destroy(&member->woken);
}

static int start_worker(td_scheduler *self, worker *member, size_t threads) {
    int code = uv_cond_init(&member->woken);
    if (code != 0)
        return code;
    member->scheduler = self;
    member->space.budget = self->budget;
    member->space.workspace = td_workspace_new();
    code = UV_ENOMEM;
    if (member->space.workspace) {
        td_workspace_set_lender(member->space.workspace, (int)threads, lend, self);
        uv_thread_options_t options = {UV_THREAD_HAS_STACK_SIZE, WORKER_STACK_BYTES};
        code = uv_thread_create_ex(&member->thread, &options, work, member);
    }
    if (code != 0)
        free_worker(member);
    return code;
}

td_status td_scheduler_start(uv_loop_t *loop, const td_scheduler_settings *settings,
                             td_scheduler **scheduler, td_error *error) {
    size_t workers = settings->workers;
    td_scheduler *self = calloc(1, sizeof *self + workers * sizeof(worker));
    td_workspace *workspace = td_workspace_new();
    if (!self || !workspace || uv_mutex_init(&self->lock) != 0 ||
        uv_async_init(loop, &self->finished_signal, deliver_finished) != 0) {
        td_workspace_free(workspace);
        free(self);
        return td_fail_memory(error);
    }
    TAILQ_INIT(&self->kept);
    self->space = (td_run_space){.workspace = workspace, .budget = settings->budget};
    self->budget = settings->budget;
    self->state_budget = settings->state_budget;
    self->arenas.limit = settings->kept_arena_bytes;
    self->workers = (worker *)(self + 1);
    self->armed_for_ns = TD_NEVER;
    td_dispatcher_init(&self->dispatcher);
    uv_prepare_init(loop, &self->before_sleep);
    uv_timer_init(loop, &self->sweep_timer);
    self->finished_signal.data = self->before_sleep.data = self->sweep_timer.data = self;
    self->open_handles = 3;
    uv_prepare_start(&self->before_sleep, before_loop_sleeps);
    for (; self->worker_count < workers; self->worker_count++) {
        int code = start_worker(self, &self->workers[self->worker_count], settings->threads);
        if (code != 0) {
            td_scheduler_stop(self);
            return td_fail(error, TD_SYSTEM, "cannot start %zu workers: %s", workers,
                           uv_strerror(code));
        }
    }
    *scheduler = self;
    return TD_OK;
}

static void free_when_closed(uv_handle_t *handle) {
    td_scheduler *self = handle->data;
    if (--self->open_handles == 0) {
        free_space(&self->space);
        uv_mutex_destroy(&self->lock);
        free(self);
    }
}

void td_scheduler_stop(td_scheduler *self) {
    uv_mutex_lock(&self->lock);
    self->is_stopping = true;
    for (size_t i = 0; i < self->worker_count; i++)
        uv_cond_signal(&self->workers[i].woken);
    uv_mutex_unlock(&self->lock);
    for (size_t i = 0; i < self->worker_count; i++)
        uv_thread_join(&self->workers[i].thread);
    for (size_t i = 0; i < self->worker_count; i++)
        free_worker(&self->workers[i]);
    uv_close((uv_handle_t *)&self->finished_signal, free_when_closed);
    uv_close((uv_handle_t *)&self->before_sleep, free_when_closed);
    uv_close((uv_handle_t *)&self->sweep_timer, free_when_closed);
}
