/* One socket: TLS, reading and writing, its clock, and the stages of closing it. */
#include "server/grpc/connection.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/heap.h"

enum {
    /* For the answer to the ping that follows a warning, and for the client to close its side. */
    PARTING_NS = 1000000000,
    WRITES_PER_TURN = 8,
    /* A client with this many frames waiting for it is not read until it reads. */
    MAX_QUEUED_FRAMES = 4 * TD_GRPC_MAX_STREAMS,
    /* A stream may be silent for ever, so only TCP can tell that its client has vanished. */
    KEEPALIVE_SECONDS = 120,
    WOULD_BLOCK = -1,
    BROKEN = -2,
};

typedef td_grpc_connection connection;

static const td_settings *settings_of(const connection *self) {
    return &self->grpc->server->settings;
}

/* Each gives a number of bytes, WOULD_BLOCK or BROKEN. */

static ssize_t read_some(connection *self, unsigned char *into, size_t room) {
    if (!self->tls || self->state == TD_GRPC_LINGERING) {
        ssize_t size = recv(self->socket, into, room, 0);
        return size > 0 ? size : size < 0 && errno == EAGAIN ? WOULD_BLOCK : BROKEN;
    }
    /* A record must be taken whole, since the socket would not tell of a remainder. */
    enum { RECORD_BYTES = 16384 };
    size_t total = 0;
    ssize_t size;
    do {
        size = gnutls_record_recv(self->tls, into + total, room - total);
        total += (size_t)TD_MAX(size, 0);
    } while (size == RECORD_BYTES && room - total >= RECORD_BYTES);
    return total ? (ssize_t)total : size == GNUTLS_E_AGAIN ? WOULD_BLOCK : BROKEN;
}

static ssize_t write_some(connection *self, const char *bytes, size_t size) {
    ssize_t written = self->tls ? gnutls_record_send(self->tls, bytes, size)
                                : send(self->socket, bytes, size, MSG_NOSIGNAL);
    bool would_block = self->tls ? written == GNUTLS_E_AGAIN : errno == EAGAIN;
    return written >= 0 ? written : would_block ? WOULD_BLOCK : BROKEN;
}

static void on_poll(uv_poll_t *poll, int status, int events);

static void await(connection *self, int events) {
    if (events != self->events)
        uv_poll_start(&self->poll, self->events = events, on_poll);
}

static void enter(connection *self, td_grpc_connection_state state, uint64_t ends_ns) {
    self->state = state;
    self->state_ends_ns = ends_ns;
    td_grpc_connection_arm(self, ends_ns);
}

static void close_streams(connection *self) {
    td_grpc_stream *stream;
    LIST_FOREACH(stream, &self->streams, link)
    td_grpc_stream_close(stream);
    nghttp2_session_del(self->session);
    self->session = NULL;
}

static void free_when_closed(uv_handle_t *handle);

static void close_socket(connection *self) {
    if (self->state == TD_GRPC_CLOSED)
        return;
    enter(self, TD_GRPC_CLOSED, TD_NEVER);
    close_streams(self);
    /* First, since it names the descriptor to the kernel, and that may soon be another's. */
    uv_close((uv_handle_t *)&self->poll, free_when_closed);
    close(self->socket);
    td_grpc_connection_wake(self);
}

static void linger(connection *self) {
    if (self->tls)
        gnutls_bye(self->tls, GNUTLS_SHUT_WR);
    shutdown(self->socket, SHUT_WR);
    enter(self, TD_GRPC_LINGERING, td_now_ns() + PARTING_NS);
    close_streams(self);
    await(self, UV_READABLE);
}

static void free_when_closed(uv_handle_t *handle) {
    connection *self = handle->data;
    if (--self->open_handles)
        return;
    if (self->tls)
        gnutls_deinit(self->tls);
    td_certificate_release(self->certificate);
    td_buffer_free(&self->output);
    free(self);
}

static void retire(connection *self) {
    self->grpc->server->grpc_totals.connections--;
    td_heap_set_aside(-TD_GRPC_CONNECTION_BYTES);
    LIST_REMOVE(self, link);
    uv_close((uv_handle_t *)&self->timer, free_when_closed);
}

/* Only into an empty buffer, since GnuTLS must be offered the same bytes again after blocking. */
static bool gather_frames(connection *self) {
    td_buffer *output = &self->output;
    const uint8_t *bytes;
    ssize_t size = 0;
    output->size = self->written_bytes = 0;
    while (output->size < TD_GRPC_OUTPUT_BYTES &&
           (size = nghttp2_session_mem_send(self->session, &bytes)) > 0)
        td_buffer_append(output, bytes, (size_t)size);
    return size >= 0 && !output->failed;
}

/* 0 if all is written, WOULD_BLOCK if more is to be, or BROKEN. */
static int write_frames(connection *self) {
    enum { KEPT_OUTPUT_BYTES = 16384 };
    td_buffer *output = &self->output;
    for (int writes = 0; writes < WRITES_PER_TURN; writes++) {
        if (self->written_bytes == output->size && !gather_frames(self))
            return BROKEN;
        if (!output->size) {
            if (output->capacity > KEPT_OUTPUT_BYTES)
                td_buffer_free(output);
            return 0;
        }
        ssize_t size = write_some(self, output->data + self->written_bytes,
                                  output->size - self->written_bytes);
        if (size < 0)
            return (int)size;
        self->written_bytes += (size_t)size;
        self->read_by_ns = TD_NEVER;
    }
    return WOULD_BLOCK;
}

static void flush(connection *self) {
    int result = write_frames(self);
    if (result == BROKEN) {
        close_socket(self);
    } else if (result == WOULD_BLOCK) {
        if (self->read_by_ns == TD_NEVER)
            self->read_by_ns = td_grpc_time_after(td_now_ns(), settings_of(self)->idle_timeout);
        td_grpc_connection_arm(self, self->read_by_ns);
        bool is_flooded =
            nghttp2_session_get_outbound_queue_size(self->session) > MAX_QUEUED_FRAMES;
        await(self, UV_WRITABLE | (is_flooded ? 0 : UV_READABLE));
    } else if (nghttp2_session_want_read(self->session)) {
        await(self, UV_READABLE);
    } else {
        linger(self);
    }
}

/* Those that are woken meanwhile wait for the next call. */
static void serve_streams(connection *self) {
    td_grpc_stream *next;
    size_t count = 0;
    TAILQ_FOREACH(next, &self->due_streams, due_link)
    count++;
    while (count--) {
        next = TAILQ_FIRST(&self->due_streams);
        TAILQ_REMOVE(&self->due_streams, next, due_link);
        next->is_due = false;
        td_grpc_stream_serve(next);
    }
}

void td_grpc_connection_serve(connection *self) {
    if (self->is_due)
        TAILQ_REMOVE(&self->grpc->due_connections, self, due_link);
    self->is_due = true; /* What wakes it from here on is seen to below. */
    /* Sending closes streams, and the second round frees them. */
    for (int round = 0; round < 1 + !TAILQ_EMPTY(&self->due_streams); round++) {
        serve_streams(self);
        if (self->session && self->state != TD_GRPC_HANDSHAKING)
            flush(self);
    }
    self->is_due = false;
    if (!TAILQ_EMPTY(&self->due_streams))
        td_grpc_connection_wake(self);
    else if (self->state == TD_GRPC_CLOSED && !self->stream_count)
        retire(self);
}

void td_grpc_connection_leave(connection *self) {
    if (self->state == TD_GRPC_HANDSHAKING && self->grpc->listener < 0)
        enter(self, self->state, TD_MIN(self->state_ends_ns, td_now_ns() + PARTING_NS));
    if (self->state != TD_GRPC_OPEN)
        return;
    /* Calls that are on their way are still taken, until the ping comes back from behind them. */
    if (nghttp2_submit_shutdown_notice(self->session) != 0 ||
        nghttp2_submit_ping(self->session, NGHTTP2_FLAG_NONE, NULL) != 0) {
        close_socket(self);
        return;
    }
    enter(self, TD_GRPC_LEAVING, td_now_ns() + PARTING_NS);
    td_grpc_connection_wake(self);
}

static void shake_hands(connection *self) {
    int result = gnutls_handshake(self->tls);
    if (result == GNUTLS_E_SUCCESS) {
        self->state = TD_GRPC_OPEN;
        if (self->grpc->listener < 0)
            td_grpc_connection_leave(self);
    } else if (gnutls_error_is_fatal(result)) {
        gnutls_alert_send_appropriate(self->tls, result);
        close_socket(self);
    } else {
        await(self, gnutls_record_get_direction(self->tls) ? UV_WRITABLE : UV_READABLE);
    }
}

static void read_frames(connection *self) {
    unsigned char *input = self->grpc->input;
    ssize_t size = read_some(self, input, sizeof self->grpc->input);
    if (size == BROKEN || (size > 0 && self->session &&
                           nghttp2_session_mem_recv(self->session, input, (size_t)size) < 0))
        close_socket(self);
}

static void on_poll(uv_poll_t *poll, int status, int events) {
    connection *self = poll->data;
    if (status < 0)
        close_socket(self);
    else if (self->state == TD_GRPC_HANDSHAKING)
        shake_hands(self);
    else if (events & UV_READABLE)
        read_frames(self);
    td_grpc_connection_serve(self);
}

static void on_timer(uv_timer_t *timer) {
    connection *self = timer->data;
    uint64_t now_ns = td_now_ns(), next_ns = TD_NEVER;
    self->armed_ns = TD_NEVER;
    if (self->state == TD_GRPC_LEAVING && now_ns >= self->state_ends_ns)
        td_grpc_session_say_last_call(self);
    if (now_ns >= self->state_ends_ns || now_ns >= self->read_by_ns)
        close_socket(self);
    td_grpc_stream *stream;
    LIST_FOREACH(stream, &self->streams, link) {
        uint64_t due_ns = td_grpc_stream_tick(stream, now_ns);
        next_ns = TD_MIN(next_ns, due_ns);
    }
    if (self->state == TD_GRPC_OPEN) {
        next_ns =
            TD_MIN(next_ns, td_grpc_time_after(self->stream_count ? now_ns : self->last_used_ns,
                                               settings_of(self)->idle_timeout));
        if (!self->stream_count && now_ns >= next_ns) {
            td_grpc_connection_leave(self);
            next_ns = TD_NEVER;
        }
    }
    if (self->state != TD_GRPC_CLOSED)
        td_grpc_connection_arm(self,
                               TD_MIN(next_ns, TD_MIN(self->state_ends_ns, self->read_by_ns)));
    td_grpc_connection_wake(self);
}

void td_grpc_connection_arm(connection *self, uint64_t due_ns) {
    if (due_ns >= self->armed_ns)
        return;
    uint64_t now_ns = td_now_ns();
    self->armed_ns = due_ns;
    uv_timer_start(&self->timer, on_timer, (TD_MAX(due_ns, now_ns) - now_ns) / 1000000 + 1, 0);
}

static bool start_tls(connection *self, td_certificate *certificate) {
    static const gnutls_datum_t http2 = {(unsigned char *)"h2", 2};
    if (gnutls_init(&self->tls, GNUTLS_SERVER | GNUTLS_NONBLOCK | GNUTLS_NO_SIGNAL) < 0) {
        self->tls = NULL;
        return false;
    }
    self->certificate = td_certificate_present(certificate, self->tls);
    gnutls_transport_set_int(self->tls, self->socket);
    return gnutls_priority_set_direct(self->tls, TD_TLS_PRIORITIES, NULL) >= 0 &&
           gnutls_alpn_set_protocols(self->tls, &http2, 1, GNUTLS_ALPN_MANDATORY) >= 0;
}

void td_grpc_connection_open(td_grpc *grpc, int socket, const struct sockaddr_storage *client) {
    uv_loop_t *loop = grpc->idle.loop;
    connection *self = calloc(1, sizeof *self);
    if (!self || uv_poll_init(loop, &self->poll, socket) != 0) {
        free(self);
        close(socket);
        return;
    }
    uv_timer_init(loop, &self->timer);
    self->poll.data = self->timer.data = self;
    self->open_handles = 2;
    self->grpc = grpc;
    self->socket = socket;
    self->armed_ns = self->read_by_ns = TD_NEVER;
    self->last_used_ns = td_now_ns();
    TAILQ_INIT(&self->due_streams);
    LIST_INSERT_HEAD(&grpc->connections, self, link);
    grpc->server->grpc_totals.connections++;
    td_heap_set_aside(TD_GRPC_CONNECTION_BYTES);
    getnameinfo((const struct sockaddr *)client, sizeof *client, self->client, sizeof self->client,
                NULL, 0, NI_NUMERICHOST);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int));

    /* The client's first frame stops this clock. */
    const td_settings *settings = settings_of(self);
    td_certificate *certificate = td_http_certificate(grpc->server->http);
    enter(self, certificate ? TD_GRPC_HANDSHAKING : TD_GRPC_OPEN,
          td_grpc_time_after(self->last_used_ns, settings->request_timeout));
    td_grpc_connection_arm(self, td_grpc_time_after(self->last_used_ns, settings->idle_timeout));
    await(self, UV_READABLE);
    if (!td_grpc_session_open(self) || (certificate && !start_tls(self, certificate)))
        close_socket(self);
    td_grpc_connection_wake(self);
}
