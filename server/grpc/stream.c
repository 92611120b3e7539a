/* One call's life: its messages go to their route in order, and it ends with a status. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/grpc/connection.h"
#include "server/observe/log.h"

enum { WATCH_INTERVAL_NS = 250000000, CLIENT_CLOSED = 499, UNCOUNTED_BYTES = 2 };

static td_server *server_of(const td_grpc_stream *self) {
    return self->connection->grpc->server;
}

static const char *text_of(nghttp2_rcbuf *header) {
    return header ? (const char *)nghttp2_rcbuf_get_buf(header).base : NULL;
}

/* `call` is NULL for a stream that failed before any message was handled. */
static void log_access(td_grpc_stream *self, const td_call *call, int status) {
    self->is_logged = true;
    if (!server_of(self)->settings.access_log)
        return;
    char serial[24];
    snprintf(serial, sizeof serial, "g%" PRIu64, ++self->connection->grpc->serial);
    td_log_access(&(td_access_record){
        .client = self->connection->client,
        .method = "gRPC",
        .path = text_of(self->path),
        .id = self->request_id        ? td_text(text_of(self->request_id))
              : call && call->id.size ? call->id
                                      : td_text(serial),
        .status = status,
        .bytes_in = call ? call->received_bytes : 0,
        .bytes_out = call ? call->reply.size : 0,
        .total_ns = td_now_ns() - (call ? call->arrival_ns : self->arrival_ns),
        .timing = call ? call->timing : NULL,
    });
}

static void on_resume(td_call *call) {
    td_grpc_stream_wake(TD_CONTAINER(call, td_grpc_message, call)->stream);
}

td_grpc_message *td_grpc_message_new(td_grpc_stream *self) {
    td_grpc_message *message = malloc(sizeof *message);
    if (!message)
        return NULL;
    *message = (td_grpc_message){.stream = self};
    td_call *call = &message->call;
    call->method = "POST";
    call->path = self->method->path;
    call->headers.authorization = text_of(self->authorization);
    call->headers.accept_encoding = self->encoding;
    call->arrival_ns = self->has_had_message ? td_now_ns() : self->arrival_ns;
    call->reply.write_error = td_grpc_write_error;
    call->on_resume = on_resume;
    return message;
}

void td_grpc_message_free(td_grpc_message *message) {
    td_grpc_stream *self = message->stream;
    td_call *call = &message->call;
    if (message->state != TD_MESSAGE_RECEIVED && self->method->kind != TD_METHOD_WATCH)
        log_access(self, call,
                   message->sent_bytes || !self->status ? message->status : self->status);
    td_reply_free(&call->reply);
    if (call->responder)
        call->responder->release(call);
    td_buffer_free(&call->body);
    td_budget_hold(&server_of(self)->budget, &call->body_held, 0);
    td_budget_hold(&server_of(self)->budget, &message->reply_held, 0);
    td_admission_leave(&self->connection->grpc->admission, &call->ticket);
    td_grpc_inflater_free(message->inflater);
    free(message);
}

td_grpc_stream *td_grpc_stream_new(td_grpc_connection *connection, int32_t id) {
    td_grpc_stream *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    uint64_t now_ns = td_now_ns();
    *self = (td_grpc_stream){
        .connection = connection,
        .id = id,
        .arrival_ns = now_ns,
        .deadline_ns = TD_NEVER,
        .receive_by_ns =
            td_grpc_time_after(now_ns, connection->grpc->server->settings.request_timeout),
        .read_by_ns = TD_NEVER,
        .wake_ns = TD_NEVER,
    };
    STAILQ_INIT(&self->messages);
    LIST_INSERT_HEAD(&connection->streams, self, link);
    connection->stream_count++;
    td_grpc_connection_arm(connection, self->receive_by_ns);
    return self;
}

static void free_stream(td_grpc_stream *self) {
    td_grpc_connection *connection = self->connection;
    if (!self->is_logged)
        log_access(self, NULL, self->status);
    server_of(self)->grpc_totals.calls[td_grpc_code_of(self->status)]++;
    if (self->is_due)
        TAILQ_REMOVE(&connection->due_streams, self, due_link);
    LIST_REMOVE(self, link);
    if (--connection->stream_count == 0)
        connection->last_used_ns = td_now_ns();
    nghttp2_rcbuf_decref(self->path);
    nghttp2_rcbuf_decref(self->authorization);
    nghttp2_rcbuf_decref(self->request_id);
    td_buffer_free(&self->status_message);
    td_buffer_free(&self->watched);
    free(self);
}

void td_grpc_stream_wake(td_grpc_stream *self) {
    if (!self->is_due)
        TAILQ_INSERT_TAIL(&self->connection->due_streams, self, due_link);
    self->is_due = true;
    td_grpc_connection_wake(self->connection);
}

static void set_status(td_grpc_stream *self, int status, td_string message) {
    self->status = status;
    td_buffer_free(&self->status_message);
    td_grpc_escape(message, &self->status_message);
    td_grpc_stop_receiving(self);
    td_grpc_stream_wake(self);
}

/* Ends the call now, and stops its work. A reply that is half sent leaves no place for a status. */
static void abandon(td_grpc_stream *self, int status, td_string text) {
    if (self->is_abandoned || self->has_sent_status)
        return;
    self->is_abandoned = true;
    set_status(self, status, text);
    td_grpc_message *message = STAILQ_FIRST(&self->messages);
    if (message && message->sent_bytes && !self->is_closed)
        td_grpc_reset(self, NGHTTP2_CANCEL);
    STAILQ_FOREACH(message, &self->messages, link) {
        td_call *call = &message->call;
        message->status = status;
        if (call->is_suspended && call->responder && call->responder->cancel)
            call->responder->cancel(call);
    }
}

void td_grpc_stream_fail(td_grpc_stream *self, int status, const char *format, ...) {
    if (self->status)
        return;
    td_error error;
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(&error, TD_INVALID, format, arguments);
    va_end(arguments);
    if (self->method && self->method->kind == TD_METHOD_UNARY)
        abandon(self, status, td_text(error.message));
    else
        set_status(self, status, td_text(error.message));
}

void td_grpc_stream_close(td_grpc_stream *self) {
    /* A client resets a call whose time is up, and its clock started before ours. */
    enum { CLOCK_LEAD_NS = 5000000 };
    self->is_closed = true;
    if (!self->has_sent_status)
        abandon(self, td_now_ns() + CLOCK_LEAD_NS >= self->deadline_ns ? 504 : CLIENT_CLOSED,
                td_text(""));
    td_grpc_stream_wake(self);
}

/* A failure ends the call, but in ModelStreamInfer, which reports it and goes on. */
static void conclude(td_grpc_stream *self, td_grpc_message *message) {
    const td_method *method = self->method;
    td_call *call = &message->call;
    td_admission_leave(&self->connection->grpc->admission, &call->ticket);
    if (method->conclude)
        method->conclude(self->connection->grpc->schema, method, call);
    message->status = call->reply.status;
    message->state = TD_MESSAGE_ANSWERED;
    if (message->status != 200 && method->kind == TD_METHOD_STREAM && method->protocol &&
        !self->wants_error_status)
        td_method_report_in_stream(call);
    /* A client may leave many replies unread. One as short as a health check's always passes. */
    td_budget *budget = &server_of(self)->budget;
    bool is_counted = method->protocol && message->status == 200;
    if (!is_counted && call->reply.status == 200 && call->reply.size > UNCOUNTED_BYTES &&
        !td_budget_hold(budget, &message->reply_held, sizeof *message + call->reply.text.capacity))
        td_reply_error(&call->reply, message->status = 503, TD_BUDGET_MESSAGE, budget->limit);
}

/* Hands the messages to their route in order, and concludes those that it has answered. */
static void advance_messages(td_grpc_stream *self) {
    td_grpc_message *message;
    STAILQ_FOREACH(message, &self->messages, link) {
        td_call *call = &message->call;
        if (message->state == TD_MESSAGE_RECEIVED && !td_grpc_unpack(message)) {
            td_grpc_stream_wake(self);
            return;
        }
        if (message->state == TD_MESSAGE_ANSWERED || call->is_suspended)
            continue;
        message->state = TD_MESSAGE_HANDLED;
        if (!call->is_handled && !call->reply.status) {
            call->is_handled = true;
            td_method_handle(server_of(self), self->method, call);
        }
        if (!call->is_suspended)
            conclude(self, message);
    }
}

static void drop_first(td_grpc_stream *self) {
    td_grpc_message *first = STAILQ_FIRST(&self->messages);
    STAILQ_REMOVE_HEAD(&self->messages, link);
    self->message_count--;
    td_grpc_message_free(first);
}

/* A watch asks its one question again and again, and only a new answer is sent. */
static void keep_watching(td_grpc_stream *self) {
    td_grpc_message *message = STAILQ_FIRST(&self->messages);
    uint64_t now_ns = td_now_ns();
    if (!message && self->watched_answer && !self->status && self->wake_ns == TD_NEVER &&
        (message = td_grpc_message_new(self))) {
        td_buffer_append(&message->call.body, self->watched.data, self->watched.size);
        STAILQ_INSERT_TAIL(&self->messages, message, link);
        self->message_count++;
    }
    if (!message || message->state == TD_MESSAGE_ANSWERED)
        return;
    advance_messages(self);
    const td_call *call = &message->call;
    if (message->state != TD_MESSAGE_ANSWERED || call->reply.status != 200)
        return;
    if (!self->watched_answer)
        td_buffer_append(&self->watched, call->body.data, call->body.size);
    char answer = call->reply.text.data[call->reply.size - 1];
    if (answer == self->watched_answer)
        drop_first(self);
    self->watched_answer = answer;
    td_grpc_connection_arm(self->connection, self->wake_ns = now_ns + WATCH_INTERVAL_NS);
    if (self->watched.failed)
        td_grpc_stream_fail(self, 503, "out of memory");
}

void td_grpc_stream_serve(td_grpc_stream *self) {
    td_grpc_catch_up(self);
    td_grpc_message *first;
    if (!self->is_abandoned && self->method) {
        td_method_kind kind = self->method->kind;
        if (kind == TD_METHOD_WATCH)
            keep_watching(self);
        else if (kind == TD_METHOD_STREAM || self->status)
            advance_messages(self);
        first = STAILQ_FIRST(&self->messages);
        const td_reply *reply = first ? &first->call.reply : NULL;
        if (first && first->state == TD_MESSAGE_ANSWERED && reply->status != 200)
            abandon(self, reply->status, (td_string){reply->only_segment.data, reply->size});
    }
    while (self->is_abandoned && (first = STAILQ_FIRST(&self->messages)) &&
           !first->call.is_suspended)
        drop_first(self);
    if (!self->is_closed)
        td_grpc_send(self);
    else if (!self->message_count)
        free_stream(self);
}

uint64_t td_grpc_stream_tick(td_grpc_stream *self, uint64_t now_ns) {
    const td_server *server = server_of(self);
    if (self->is_closed)
        return TD_NEVER;
    if (now_ns >= self->deadline_ns) {
        self->deadline_ns = TD_NEVER;
        abandon(self, 504, td_text("the call's deadline has passed"));
    }
    if (now_ns >= self->read_by_ns) {
        self->read_by_ns = TD_NEVER;
        abandon(self, 408, td_text("the reply was not read"));
        td_grpc_reset(self, NGHTTP2_CANCEL);
    }
    if (now_ns >= self->receive_by_ns) {
        self->receive_by_ns = TD_NEVER;
        if (td_grpc_is_held_back(self))
            td_grpc_stream_fail(self, 503, TD_BUDGET_MESSAGE, server->budget.limit);
        else
            td_grpc_stream_fail(self, 408,
                                "the request took more than the %g s of --request-timeout",
                                server->settings.request_timeout);
    }
    if (now_ns >= self->wake_ns) {
        self->wake_ns = TD_NEVER;
        td_grpc_stream_wake(self);
    }
    return TD_MIN(TD_MIN(self->deadline_ns, self->read_by_ns),
                  TD_MIN(self->receive_by_ns, self->wake_ns));
}
