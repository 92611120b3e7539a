/* The listener, and the turns that connections take. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/heap.h"
#include "server/grpc/connection.h"
#include "server/transport/address.h"

enum { ACCEPTS_PER_TURN = 64, ACCEPT_PAUSE_MS = 100, REVIEW_MS = 2 };

/* Those that are woken meanwhile wait for the next turn, so that the loop gets to poll. */
static void serve_due(uv_idle_t *idle) {
    td_grpc *self = idle->data;
    size_t count = 0;
    td_grpc_connection *next;
    TAILQ_FOREACH(next, &self->due_connections, due_link)
    count++;
    while (count-- && (next = TAILQ_FIRST(&self->due_connections)))
        td_grpc_connection_serve(next);
    if (TAILQ_EMPTY(&self->due_connections))
        uv_idle_stop(idle);
}

void td_grpc_connection_wake(td_grpc_connection *connection) {
    td_grpc *self = connection->grpc;
    if (connection->is_due)
        return;
    connection->is_due = true;
    TAILQ_INSERT_TAIL(&self->due_connections, connection, due_link);
    uv_idle_start(&self->idle, serve_due);
}

static void on_admission(td_ticket *ticket) {
    td_grpc_stream_wake(TD_CONTAINER(ticket, td_grpc_message, call.ticket)->stream);
}

static void review_admission(uv_timer_t *timer) {
    td_admission *admission = &((td_grpc *)timer->data)->admission;
    td_admission_review(admission, td_now_ns());
    if (!admission->waiting_count && !admission->promised_to_arriving)
        uv_timer_stop(timer);
}

void td_grpc_watch_admission(td_grpc *self) {
    if (!uv_is_active((uv_handle_t *)&self->admission_timer))
        uv_timer_start(&self->admission_timer, review_admission, REVIEW_MS, REVIEW_MS);
}

bool td_grpc_has_room(size_t bytes) {
    return td_heap_has_room(bytes) || !td_heap_is_critical();
}

/* False if the system has no room for another connection. */
static bool accept_some(td_grpc *self, int most) {
    const td_server *server = self->server;
    while (most--) {
        struct sockaddr_storage client;
        int socket = accept4(self->listener, (struct sockaddr *)&client,
                             &(socklen_t){sizeof client}, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket < 0)
            return errno == EAGAIN || errno == ECONNABORTED;
        if (server->grpc_totals.connections < server->settings.max_connections &&
            td_grpc_has_room(TD_GRPC_CONNECTION_BYTES))
            td_grpc_connection_open(self, socket, &client);
        else
            close(socket);
    }
    return true;
}

static void listen_again(uv_timer_t *timer);

static void on_listener(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    td_grpc *self = poll->data;
    if (accept_some(self, ACCEPTS_PER_TURN))
        return;
    uv_poll_stop(poll);
    uv_timer_start(&self->listener_timer, listen_again, ACCEPT_PAUSE_MS, 0);
}

static void listen_again(uv_timer_t *timer) {
    td_grpc *self = timer->data;
    uv_poll_start(&self->listener_poll, UV_READABLE, on_listener);
}

static void free_grpc(td_grpc *self) {
    if (self->listener >= 0)
        close(self->listener);
    nghttp2_session_callbacks_del(self->callbacks);
    nghttp2_option_del(self->options);
    free(self->schema);
    free(self);
}

static void free_when_closed(uv_handle_t *handle) {
    td_grpc *self = handle->data;
    if (--self->open_handles == 0)
        free_grpc(self);
}

td_status td_grpc_start(uv_loop_t *loop, td_server *server, td_grpc **grpc, td_error *error) {
    const td_settings *settings = &server->settings;
    td_grpc *self = calloc(1, sizeof *self);
    if (!self)
        return td_fail_memory(error);
    self->server = server;
    self->listener = -1;
    self->schema = td_schema_new();
    td_status status =
        self->schema && td_grpc_sessions_prepare(self)
            ? td_address_listen(settings->host, settings->grpc_port, "--grpc-port", &self->listener,
                                self->address, sizeof self->address, error)
            : td_fail_memory(error);
    if (status != TD_OK) {
        free_grpc(self);
        return status;
    }
    TAILQ_INIT(&self->due_connections);
    td_admission_init(&self->admission, &server->budget, on_admission);
    uv_poll_init(loop, &self->listener_poll, self->listener);
    uv_timer_init(loop, &self->listener_timer);
    uv_timer_init(loop, &self->admission_timer);
    uv_idle_init(loop, &self->idle);
    self->listener_poll.data = self->listener_timer.data = self->admission_timer.data =
        self->idle.data = self;
    self->open_handles = 4;
    *grpc = self;
    return TD_OK;
}

void td_grpc_accept(td_grpc *self) {
    listen_again(&self->listener_timer);
}

const char *td_grpc_address(const td_grpc *self) {
    return self->address;
}

void td_grpc_go_away(td_grpc *self) {
    for (td_grpc_connection *next = self ? LIST_FIRST(&self->connections) : NULL; next;
         next = LIST_NEXT(next, link))
        td_grpc_connection_leave(next);
}

static void end_streams(td_grpc *self, bool spares_inference) {
    td_grpc_connection *connection;
    td_grpc_stream *stream;
    LIST_FOREACH(connection, &self->connections, link) {
        LIST_FOREACH(stream, &connection->streams, link) {
            const td_method *method = stream->method;
            if (!spares_inference ||
                (method && method->kind != TD_METHOD_UNARY && !method->protocol))
                td_grpc_stream_fail(stream, 503, "the server is stopping");
        }
    }
}

void td_grpc_stop_accepting(td_grpc *self) {
    if (!self)
        return;
    /* Closing the listener resets the connections that the kernel has accepted for us. */
    accept_some(self, self->server->has_started ? SOMAXCONN : 0);
    uv_close((uv_handle_t *)&self->listener_poll, free_when_closed);
    uv_timer_stop(&self->listener_timer);
    close(self->listener);
    self->listener = -1;
    td_grpc_go_away(self);
    end_streams(self, true);
}

void td_grpc_refuse_all(td_grpc *self) {
    if (self)
        end_streams(self, false);
}

bool td_grpc_is_quiet(const td_grpc *self) {
    return !self || LIST_EMPTY(&self->connections);
}

void td_grpc_close(td_grpc *self) {
    if (!self)
        return;
    if (self->listener >= 0)
        uv_close((uv_handle_t *)&self->listener_poll, free_when_closed);
    uv_close((uv_handle_t *)&self->listener_timer, free_when_closed);
    uv_close((uv_handle_t *)&self->admission_timer, free_when_closed);
    uv_close((uv_handle_t *)&self->idle, free_when_closed);
}
