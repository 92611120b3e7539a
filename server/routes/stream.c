/* infer_stream. A window of items is in the queue, or has results waiting to be sent. An item's
 * place is given to the next only once its event has been sent, so a slow reader holds back its
 * own stream and nothing else. The window is bounded in bytes too, by the size of recent events. An
 * item that finds no memory is put off, not failed: until the stream's other items have gone, and
 * then for a while longer. */
#include "api/v2/stream.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "server/routes/request_task.h"
#include "server/routes/routes.h"

enum { FIRST_WINDOW = 2, WIDEST_WINDOW = 128 };
/* What the items of one stream may hold, unless there is just one. */
enum { BUDGET_SHARE = 8, MOST_WINDOW_BYTES = 32 << 20 };
/* A lone item that finds no memory tries again after these pauses, which double. */
enum { FIRST_PAUSE_MS = 20, LAST_PAUSE_MS = 2560 };

typedef struct item {
    struct stream *stream;
    size_t index;
    td_buffer event;
    size_t counted_bytes; /* In its stream's `event_bytes`. */
    bool is_submitted;
    bool is_alone; /* No other item of its stream holds memory while it does. */
    LIST_ENTRY(item) link;
    td_request_task work;
} item;

typedef struct stream {
    td_server *server;
    td_call *call;   /* NULL once it has ended, which may be before the items do. */
    int64_t version; /* As the path named it. */
    /* The request, which must outlast the call. */
    td_buffer body;
    size_t body_held;
    td_pool texts;
    td_field query[TD_MAX_QUERY_FIELDS];
    td_http_request http;

    td_stream source;
    bool has_summary;
    size_t started, succeeded, failed;
    size_t window, item_count;
    size_t item_bytes;         /* The most that an item has lately held; 0 before the first. */
    atomic_size_t event_bytes; /* Of the events that are not yet sent. Workers add to it. */
    LIST_HEAD(, item) items;
    td_buffer put_off;   /* Of size_t: the indices of items that are to start over. */
    uv_timer_t pause;    /* No item starts while it is active. */
    uint64_t pause_ms;   /* The next. */
    td_task_list unsent; /* Items whose events are ready. */
    td_buffer summary;
    size_t sent_bytes; /* Of the event that is going out. */
    td_servable *servable;
    td_task opener; /* Splits the body into items, on a worker. */
} stream;

static size_t window_bytes(const stream *self) {
    return TD_MIN(self->server->budget.limit / BUDGET_SHARE, (size_t)MOST_WINDOW_BYTES);
}

static void free_item(item *self) {
    self->stream->event_bytes -= self->counted_bytes;
    td_request_task_free(&self->work, self->stream->server);
    td_buffer_free(&self->event);
    LIST_REMOVE(self, link);
    self->stream->item_count--;
    free(self);
}

static void close_source(stream *self) {
    td_stream_free(&self->source);
    td_budget_hold(&self->server->budget, &self->opener.held_bytes, 0);
    td_repository_release(&self->server->repository, self->servable);
}

static void free_when_closed(uv_handle_t *pause) {
    free(pause->data);
}

static void free_if_unused(stream *self) {
    if (self->call || self->item_count)
        return;
    close_source(self);
    td_budget_hold(&self->server->budget, &self->body_held, 0);
    td_buffer_free(&self->body);
    td_buffer_free(&self->summary);
    td_buffer_free(&self->put_off);
    td_pool_clear(&self->texts);
    uv_close((uv_handle_t *)&self->pause, free_when_closed);
}

static item *item_of(const td_task *task) {
    return TD_CONTAINER(task, item, work.task);
}

/* Such an item must not be passed by the next. */
static bool may_be_step(const item *self) {
    const td_task *task = &self->work.task;
    return task->step.id || (task->stage == TD_TASK_UNREAD && task->queue->settings.is_stateful);
}

static td_status encode_item(td_task *task) {
    item *self = item_of(task);
    if (!self->is_alone && !may_be_step(self) &&
        self->stream->event_bytes > 2 * window_bytes(self->stream)) {
        task->lacks_memory = true;
        return td_fail(&task->error, TD_UNAVAILABLE, "the stream's earlier results are unread");
    }
    TD_TRY(td_stream_result(&self->work.request, &task->timing, &self->event, &task->error));
    self->stream->event_bytes += self->counted_bytes = self->event.size;
    return TD_OK;
}

static size_t count_item_bytes(const td_task *task) {
    const item *self = item_of(task);
    return td_request_bytes(&self->work.request) + self->event.size;
}

static void finish_item(td_task *task);

static void submit_item(item *self, td_servable *servable) {
    static const td_task_callbacks callbacks = {td_request_task_decode, encode_item,
                                                count_item_bytes, finish_item};
    td_request_task_init(&self->work, &callbacks, servable, td_now_ns());
    self->work.task.is_admitted = true;
    td_stream_item(&self->stream->source, &servable->presentation, self->index,
                   &self->work.request);
    td_request_task_decode_quickly(&self->work);
    td_scheduler_submit(self->stream->server->scheduler, &self->work.task);
}

/* True if the item has been passed on to an earlier model, which holds its sequence. */
static bool follow_line(item *self) {
    stream *owner = self->stream;
    if (!owner->source.lines || !owner->call)
        return false;
    td_servable *holder = td_request_task_follow(&self->work, owner->server, owner->version);
    if (!holder)
        return false;
    td_request_task_free(&self->work, owner->server);
    submit_item(self, holder);
    return true;
}

static void end_pause(uv_timer_t *pause) {
    const stream *self = pause->data;
    if (self->call)
        td_call_resume(self->call);
}

/* True if the item is freed, to start over once the stream, or the server, holds less. */
static bool put_off(item *self) {
    stream *owner = self->stream;
    if (!self->work.task.lacks_memory || !owner->call ||
        (may_be_step(self) && self->index + 1 < owner->started) ||
        (self->is_alone && owner->pause_ms > LAST_PAUSE_MS))
        return false;
    td_buffer_append(&owner->put_off, &self->index, sizeof self->index);
    if (owner->put_off.failed)
        return false;
    owner->window = 1;
    if (self->is_alone) {
        uv_timer_start(&owner->pause, end_pause, owner->pause_ms, 0);
        owner->pause_ms *= 2;
    }
    free_item(self);
    td_call_resume(owner->call);
    return true;
}

static void finish_item(td_task *task) {
    item *done = item_of(task);
    stream *self = done->stream;
    if (follow_line(done) || put_off(done))
        return;
    self->item_bytes = TD_MAX(TD_MAX(task->held_bytes, 1), self->item_bytes - self->item_bytes / 8);
    done->is_submitted = false;
    self->pause_ms = task->lacks_memory ? self->pause_ms : FIRST_PAUSE_MS;
    td_request_task_conclude(&done->work);
    if (td_task_has_failed(task)) {
        td_buffer_free(&done->event);
        td_stream_error(&done->work.request, &task->error, &done->event);
    }
    ++*(td_task_has_failed(task) ? &self->failed : &self->succeeded);
    td_request_free(&done->work.request);
    td_budget_hold(&self->server->budget, &task->held_bytes,
                   TD_MIN(task->held_bytes, done->event.size));
    if (self->call) {
        TAILQ_INSERT_TAIL(&self->unsent, task, link);
        td_call_resume(self->call);
    } else {
        free_item(done);
        free_if_unused(self);
    }
}

static bool has_unstarted(const stream *self) {
    return self->put_off.size || self->started < self->source.count;
}

static size_t take_index(stream *self) {
    if (!self->put_off.size)
        return self->started++;
    size_t index;
    memcpy(&index, self->put_off.data, sizeof index);
    self->put_off.size -= sizeof index;
    memmove(self->put_off.data, self->put_off.data + sizeof index, self->put_off.size);
    return index;
}

/* While the budget is mostly taken, each stream makes do with one large item. */
static size_t affordable_items(const stream *self) {
    const td_budget *budget = &self->server->budget;
    size_t bytes = TD_MIN(window_bytes(self), (budget->limit - budget->used) / BUDGET_SHARE);
    return TD_CLAMP(bytes / TD_MAX(self->item_bytes, 1), 1, self->window);
}

static bool is_paused(const stream *self) {
    return uv_is_active((const uv_handle_t *)&self->pause);
}

static void fill_window(stream *self) {
    if (is_paused(self))
        return;
    for (size_t most = affordable_items(self); self->item_count < most && has_unstarted(self);) {
        item *next = malloc(sizeof *next);
        if (!next)
            return;
        next->stream = self;
        next->index = take_index(self);
        next->counted_bytes = 0;
        next->is_alone = most == 1;
        next->event = (td_buffer){0};
        next->is_submitted = true;
        LIST_INSERT_HEAD(&self->items, next, link);
        self->item_count++;
        submit_item(next, self->servable);
    }
}

/* Starting narrow gets the first result out soon; widening lets batches form. */
static void widen_window(stream *self) {
    const td_queue_settings *queue = &self->servable->queue.settings;
    size_t max_batch = self->servable->tensors.runner.max_cost;
    size_t widest = TD_MIN(2 * max_batch * self->server->settings.workers, (size_t)WIDEST_WINDOW);
    widest = TD_MIN(widest, td_divide_up(queue->max_queue_size, 2));
    self->window = TD_MAX(self->window + 1, queue->max_delay_us ? max_batch : FIRST_WINDOW);
    self->window = TD_MIN(self->window, widest);
}

/* Adds to `*size`. True once all of the event has been copied. */
static bool copy_event(stream *self, const td_buffer *event, char *into, size_t room,
                       size_t *size) {
    size_t part = TD_MIN(event->size - self->sent_bytes, room - *size);
    if (part)
        memcpy(into + *size, event->data + self->sent_bytes, part);
    *size += part;
    self->sent_bytes += part;
    return self->sent_bytes == event->size;
}

static ssize_t read_events(td_call *call, char *into, size_t room) {
    stream *self = call->work;
    if (td_call_has_hung_up(call) && !td_call_is_half_closed(call))
        return TD_BODY_BROKEN;
    size_t size = 0;
    for (td_task *task = TAILQ_FIRST(&self->unsent), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        item *done = item_of(task);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not follow TAILQ_REMOVE. */
        if (done->event.failed)
            return TD_BODY_BROKEN;
        if (!copy_event(self, &done->event, into, room, &size))
            break;
        self->sent_bytes = 0;
        TAILQ_REMOVE(&self->unsent, task, link);
        free_item(done);
        widen_window(self);
    }
    fill_window(self);
    if (!self->item_count && !has_unstarted(self)) {
        if (!self->has_summary)
            td_stream_summary(&self->source, self->succeeded, self->failed,
                              td_now_ns() - call->arrival_ns, &self->summary);
        self->has_summary = true;
        if (self->summary.failed)
            return TD_BODY_BROKEN;
        copy_event(self, &self->summary, into, room, &size);
    }
    if (size)
        return (ssize_t)size;
    if (!self->item_count && !is_paused(self))
        return self->has_summary ? TD_BODY_ENDED : TD_BODY_BROKEN;
    td_call_suspend(call);
    return 0;
}

static void cancel(td_call *call) {
    stream *self = call->work;
    if (!call->reply.status)
        td_scheduler_cancel(self->server->scheduler, &self->opener);
    else if (!td_call_is_half_closed(call))
        td_call_resume(call);
}

static void release(td_call *call) {
    stream *self = call->work;
    self->call = NULL;
    for (item *next = LIST_FIRST(&self->items), *after; next; next = after) {
        after = LIST_NEXT(next, link);
        if (next->is_submitted)
            td_scheduler_abandon(self->server->scheduler, &next->work.task);
        else
            free_item(next);
    }
    free_if_unused(self);
}

static td_status open_source(td_task *task) {
    stream *self = TD_CONTAINER(task, stream, opener);
    return td_stream_open(&self->source, &self->servable->presentation,
                          &self->server->settings.request, &self->http, &task->error);
}

static size_t count_source_bytes(const td_task *task) {
    return td_request_bytes(&TD_CONTAINER(task, const stream, opener)->source.whole);
}

static void begin_reply(td_task *task);

static void make_opener(stream *self, td_servable *servable) {
    static const td_task_callbacks callbacks = {
        .decode = open_source, .bytes = count_source_bytes, .finished = begin_reply};
    td_repository_retain(servable);
    self->servable = servable;
    td_task_init(&self->opener, &callbacks, &servable->queue, self->call->arrival_ns);
}

/* As follow_line, for rows: they are decoded together, so they move together. */
static bool follow_rows(stream *self) {
    td_sequence_step step = td_request_step(&self->source.whole);
    td_servable *holder = td_repository_follow_sequence(&self->server->repository, self->servable,
                                                        self->version, &step);
    if (!holder)
        return false;
    close_source(self);
    make_opener(self, holder);
    td_scheduler_submit(self->server->scheduler, &self->opener);
    return true;
}

static void begin_reply(td_task *task) {
    stream *self = TD_CONTAINER(task, stream, opener);
    if (!td_task_has_failed(task) && follow_rows(self))
        return;
    td_reply *reply = &self->call->reply;
    if (!td_task_has_failed(task)) {
        reply->status = 200;
        td_reply_header(reply, "Content-Type", self->source.content_type);
        td_reply_header(reply, "Cache-Control", "no-cache");
        td_reply_header(reply, "X-Accel-Buffering", "no");
        widen_window(self);
        fill_window(self);
    } else {
        td_task_count(task);
        td_reply_failure(reply, &task->error);
    }
    td_call_resume(self->call);
}

static bool keep_text(stream *self, const char **text) {
    return !*text || (*text = td_pool_string(&self->texts, *text, strlen(*text)));
}

static bool take_request(stream *self, td_call *call) {
    td_http_request *http = &self->http;
    *http = td_routes_http_request(call, self->query);
    self->body = call->body;
    self->body_held = call->body_held;
    call->body = (td_buffer){0};
    call->body_held = 0;
    bool ok = keep_text(self, &http->content_type) && keep_text(self, &http->accept) &&
              keep_text(self, &http->content_encoding) && keep_text(self, &http->accept_encoding) &&
              keep_text(self, &http->header_length);
    for (size_t i = 0; ok && i < http->query_count; i++)
        ok = keep_text(self, &self->query[i].name) && keep_text(self, &self->query[i].value);
    return ok;
}

void td_route_infer_stream(td_server *server, td_call *call, const td_target *target) {
    static const td_responder responder = {cancel, release, read_events};
    stream *self = calloc(1, sizeof *self);
    if (!self) {
        td_reply_error(&call->reply, 503, "out of memory");
        return;
    }
    self->server = server;
    self->call = call;
    TAILQ_INIT(&self->unsent);
    uv_timer_init(server->repository.loop, &self->pause);
    self->pause.data = self;
    self->pause_ms = FIRST_PAUSE_MS;
    call->responder = &responder;
    call->work = self;
    self->version = target->version;
    make_opener(self, target->servable);
    if (!take_request(self, call))
        (void)td_fail_memory(&self->opener.error);
    td_call_suspend(call);
    td_scheduler_submit(server->scheduler, &self->opener);
}
