#include "server/transport/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "server/transport/tcp.h"

enum {
    DEADLINE_CHECK_MS = 200,
    /* For what a client sent before it hung up to be read, and for one over the limit to ask. */
    LAST_WORDS_NS = 1000000000,
    /* For a client that has stopped sending to read its refusal. */
    LINGER_NS = 2000000000,
    /* A connection this new is about to send its request. */
    NEW_CONNECTION_NS = 200000000,
    DISCARDED_AT_ONCE = 1 << 20,
    /* A client that has closed its side, and has been sent nothing for this long, has gone. */
    HALF_CLOSED_SECONDS = 10,
    /* The buffers of connections that are idle this long are given back, so many at each check. */
    SHRINK_NS = 2000000000,
    SHRUNK_AT_ONCE = 512,
};

static uint64_t after(uint64_t start_ns, double seconds) {
    return seconds > 0 ? start_ns + (uint64_t)(seconds * 1e9) : TD_NEVER;
}

void td_connection_enter(td_connection *self, td_connection_state state) {
    const td_settings *settings = self->http->settings;
    self->state = state;
    if (state == TD_CONNECTION_ANSWERING) { /* Only a time to look at it; see is_stalled. */
        self->deadline_ns = self->has_hung_up ? 0 : after(self->since_ns, settings->idle_timeout);
        return;
    }
    self->since_ns = td_now_ns();
    self->deadline_ns =
        after(self->since_ns, state == TD_CONNECTION_RECEIVING ? settings->request_timeout
                                                               : settings->idle_timeout);
    if (state == TD_CONNECTION_LINGERING)
        self->deadline_ns = self->since_ns + LINGER_NS;
    else if (self->has_hung_up || self->is_excess)
        self->deadline_ns = TD_MIN(self->deadline_ns, self->since_ns + LAST_WORDS_NS);
}

static void forget(td_connection *self) {
    epoll_ctl(self->http->hangups, EPOLL_CTL_DEL, self->socket, NULL);
    if (self->state == TD_CONNECTION_LINGERING)
        close(self->socket);
    td_head_end(self);
    LIST_REMOVE(self, link);
    self->http->connection_count--;
    /* Having run out of descriptors, libmicrohttpd listens again only in the run after a close. */
    td_http_run_soon(self->http);
    td_connection_give_room_back(self);
    td_certificate_release(self->certificate);
    free(self);
}

static gnutls_session_t session_of(const td_connection *self) {
    return MHD_get_connection_info(self->handle, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
}

void td_connection_write_reply(td_connection *self, unsigned status, const char *json) {
    char reply[1024];
    int size =
        snprintf(reply, sizeof reply,
                 "HTTP/1.1 %u %s\r\nConnection: close\r\n%sContent-Type: " TD_JSON_TYPE
                 "\r\nContent-Length: %zu\r\n\r\n%s",
                 status, MHD_get_reason_phrase_for(status),
                 status == 503 || status == 429 ? "Retry-After: 1\r\n" : "", strlen(json), json);
    size_t length = TD_MIN((size_t)size, sizeof reply - 1);
    if (self->certificate)
        gnutls_record_send(session_of(self), reply, length);
    else
        send(self->socket, reply, length, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void time_out(td_connection *self) {
    if (self->state == TD_CONNECTION_RECEIVING && !self->has_hung_up) {
        char message[128];
        snprintf(
            message, sizeof message,
            "{\"error\":\"the request took more than the %g s of --request-timeout to arrive\"}",
            self->http->settings->request_timeout);
        td_connection_write_reply(self, MHD_HTTP_REQUEST_TIMEOUT, message);
    }
    self->deadline_ns = TD_NEVER;
    shutdown(self->socket, SHUT_RDWR);
}

/* Whether a reply has waited too long for its client to read on, or is being made for one that has
 * probably gone. If not, sets when to ask again. */
static bool is_stalled(td_connection *self, uint64_t now_ns) {
    bool is_ours = !self->call || self->call->is_suspended;
    double most =
        is_ours && self->is_probed ? HALF_CLOSED_SECONDS : self->http->settings->idle_timeout;
    bool is_timed = is_ours ? self->is_probed : td_tcp_bytes_unsent(self->socket) > 0;
    double left = most - (is_timed ? td_tcp_seconds_since_sending(self->socket) : 0);
    self->deadline_ns = self->has_hung_up ? now_ns : after(now_ns, left);
    return most > 0 && left <= 0;
}

static void check_deadlines(uv_timer_t *timer) {
    td_http *http = timer->data;
    uint64_t now_ns = td_now_ns();
    size_t shrunk = 0;
    td_admission_review(&http->admission, now_ns);
    for (td_connection *self = LIST_FIRST(&http->connections), *next; self; self = next) {
        next = LIST_NEXT(self, link);
        if (self->state == TD_CONNECTION_IDLE && self->is_resident &&
            now_ns >= self->since_ns + SHRINK_NS && shrunk++ < SHRUNK_AT_ONCE)
            td_connection_shrink(self);
        bool is_held_back = self->call && self->call->ticket.state == TD_TICKET_WAITING;
        if (now_ns < self->deadline_ns || is_held_back)
            continue;
        if (self->state == TD_CONNECTION_LINGERING)
            forget(self);
        else if (self->state != TD_CONNECTION_ANSWERING || is_stalled(self, now_ns))
            time_out(self);
    }
    if (!http->connection_count)
        uv_timer_stop(timer);
}

static bool watch(td_connection *self, uint32_t events) {
    struct epoll_event event = {events, {.ptr = self}};
    return epoll_ctl(self->http->hangups, EPOLL_CTL_ADD, self->socket, &event) == 0;
}

static td_connection *open_connection(td_http *http, struct MHD_Connection *handle) {
    int socket = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    td_connection *self = malloc(sizeof *self);
    if (self)
        *self =
            (td_connection){.http = http, .handle = handle, .socket = socket, .is_resident = true};
    if (!self || !watch(self, EPOLLRDHUP | EPOLLONESHOT)) {
        free(self);
        shutdown(socket, SHUT_RDWR);
        return NULL;
    }
    if (http->certificate)
        self->certificate = td_certificate_present(http->certificate, session_of(self));
    self->is_excess = http->connection_count++ >= http->max_connections;
    td_connection_ask_for_room(self);
    LIST_INSERT_HEAD(&http->connections, self, link);
    td_connection_enter(self, TD_CONNECTION_NEW);
    if (!uv_is_active((uv_handle_t *)&http->deadline_timer))
        uv_timer_start(&http->deadline_timer, check_deadlines, DEADLINE_CHECK_MS,
                       DEADLINE_CHECK_MS);
    return self;
}

/* libmicrohttpd's own refusals, as of a first line, may leave input unread or yet to come. */
static bool needs_to_linger(const td_connection *self) {
    return !self->has_hung_up && (self->should_linger || self->state == TD_CONNECTION_NEW ||
                                  td_tcp_bytes_unread(self->socket) > 0);
}

static bool linger(td_connection *self) {
    td_head_end(self);
    int copy = fcntl(self->socket, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return false;
    epoll_ctl(self->http->hangups, EPOLL_CTL_DEL, self->socket, NULL);
    self->socket = copy;
    td_connection_enter(self, TD_CONNECTION_LINGERING);
    shutdown(copy, SHUT_WR);
    td_http_run_soon(self->http);
    return watch(self, EPOLLIN);
}

void td_connection_on_change(void *http, struct MHD_Connection *handle, void **context,
                             enum MHD_ConnectionNotificationCode change) {
    td_connection *self = *context;
    if (change == MHD_CONNECTION_NOTIFY_STARTED)
        *context = open_connection(http, handle);
    else if (self && !(needs_to_linger(self) && linger(self)))
        forget(self);
}

void *td_connection_on_request_line(void *http, const char *uri, struct MHD_Connection *handle) {
    (void)http;
    td_connection *self =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (self) {
        td_connection_enter(self, TD_CONNECTION_RECEIVING);
        td_head_begin(self, uri);
    }
    /* libmicrohttpd copies the first Cookie header, and garbles its reply if that does not fit. No
     * route reads cookies, so it is given one to find first. */
    MHD_set_connection_value_n(handle, MHD_HEADER_KIND, MHD_HTTP_HEADER_COOKIE,
                               strlen(MHD_HTTP_HEADER_COOKIE), "", 0);
    return self;
}

static void discard_input(td_connection *self) {
    /* With MSG_TRUNC, TCP drops the bytes without copying them. */
    ssize_t got = recv(self->socket, NULL, DISCARDED_AT_ONCE, MSG_TRUNC | MSG_DONTWAIT);
    uint64_t latest_ns = after(self->since_ns, self->http->settings->request_timeout);
    if (got > 0)
        self->deadline_ns = TD_MIN(td_now_ns() + LINGER_NS, latest_ns);
    else if (got == 0 || errno != EAGAIN)
        forget(self);
}

/* A client that has gone and one that has only shut its sending side look alike until something is
 * sent. A byte of urgent data draws a reset from the first, and is not read by the second. */
void td_connection_probe(td_connection *self) {
    if (self->is_probed || self->is_gone)
        return;
    self->is_probed = true;
    send(self->socket, "\n", 1, MSG_OOB | MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void note_hangup(td_connection *self, bool is_gone) {
    td_call *call = self->call;
    self->has_hung_up = true;
    self->is_gone = is_gone;
    if (!is_gone) /* Errors are reported without being asked for. */
        epoll_ctl(self->http->hangups, EPOLL_CTL_MOD, self->socket,
                  &(struct epoll_event){EPOLLONESHOT, {.ptr = self}});
    /* libmicrohttpd misses an end of file that arrives together with data. */
    td_connection_enter(self, self->state);
    if (call && call->is_suspended && call->responder && call->responder->cancel) {
        td_connection_probe(self);
        call->responder->cancel(call);
    }
}

void td_connections_on_hangup(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    const td_http *http = poll->data;
    struct epoll_event ready[256];
    int count = epoll_wait(http->hangups, ready, TD_COUNT_OF(ready), 0);
    for (int i = 0; i < count; i++) {
        td_connection *self = ready[i].data.ptr;
        if (self->state == TD_CONNECTION_LINGERING)
            discard_input(self);
        else
            note_hangup(self, ready[i].events & (EPOLLHUP | EPOLLERR));
    }
}

void td_connections_close_lingering(td_http *http) {
    for (td_connection *self = LIST_FIRST(&http->connections), *next; self; self = next) {
        next = LIST_NEXT(self, link);
        forget(self);
    }
}

bool td_http_is_quiet(const td_http *http) {
    uint64_t now_ns = td_now_ns();
    const td_connection *self;
    LIST_FOREACH(self, &http->connections, link) {
        if (self->state == TD_CONNECTION_RECEIVING || self->state == TD_CONNECTION_ANSWERING ||
            (self->state == TD_CONNECTION_NEW && now_ns < self->since_ns + NEW_CONNECTION_NS))
            return false;
    }
    return true;
}
