/* The limit on a request's line and headers. They share libmicrohttpd's buffer with a record for
 * each field, and must leave room to read a body and to write a reply's head. */
#include "server/transport/connection.h"
#include "server/transport/tcp.h"

enum {
    HEAD_BYTES = 31 << 10,
    FIELD_RECORD_BYTES = 64,
    /* libmicrohttpd reads at most this much in a run. */
    LAST_READ_BYTES = 16 << 10,
    /* A head that is sent at once is read in fewer. Slow ones are not worth watching. */
    WATCHED_RUNS = 32,
};

static void unwatch(td_connection *self) {
    if (self->watched_runs)
        LIST_REMOVE(self, watch_link);
    self->watched_runs = 0;
}

void td_head_end(td_connection *self) {
    unwatch(self);
    if (self->is_in_head)
        LIST_REMOVE(self, head_link);
    self->is_in_head = false;
}

static void refuse(td_connection *self) {
    td_head_end(self);
    td_connection_write_reply(
        self, MHD_HTTP_REQUEST_HEADER_FIELDS_TOO_LARGE,
        "{\"error\":\"the request's line and headers pass the limit of 31 KiB\"}");
    shutdown(self->socket, SHUT_WR);
    self->should_linger = true;
}

void td_head_begin(td_connection *self, const char *target) {
    size_t bytes = strlen(target);
    for (const char *field = strchr(target, '?'); field; field = strchr(field + 1, '&'))
        bytes += FIELD_RECORD_BYTES;
    if (bytes > HEAD_BYTES) {
        refuse(self);
        return;
    }
    self->is_in_head = true;
    LIST_INSERT_HEAD(&self->http->heads, self, head_link);
    if (self->buffer || self->certificate)
        return;
    self->watched_runs = WATCHED_RUNS;
    LIST_INSERT_HEAD(&self->http->watched_heads, self, watch_link);
}

static const union MHD_ConnectionInfo *size_if_complete(const td_connection *self) {
    return MHD_get_connection_info(self->handle, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);
}

bool td_head_check(td_connection *self, size_t field_count) {
    if (!self->is_in_head) /* It has been refused. */
        return false;
    td_head_end(self);
    field_count +=
        (size_t)MHD_get_connection_values(self->handle, MHD_GET_ARGUMENT_KIND, NULL, NULL);
    if (size_if_complete(self)->header_size + field_count * FIELD_RECORD_BYTES <= HEAD_BYTES)
        return true;
    refuse(self);
    return false;
}

/* The message names no connection, but only one can have a whole head that we have not seen. */
void td_heads_on_message(void *http, const char *format, va_list arguments) {
    (void)arguments;
    td_connection *self = strstr(format, "memory") ? LIST_FIRST(&((td_http *)http)->heads) : NULL;
    while (self && !size_if_complete(self))
        self = LIST_NEXT(self, head_link);
    if (self)
        refuse(self);
}

/* All that has been read of the connection is part of the head, which has not ended. */
static bool is_surely_too_long(const td_connection *self) {
    int64_t room = HEAD_BYTES + 1 - (int64_t)td_tcp_bytes_read(self->socket);
    if (room <= 0 || room > LAST_READ_BYTES)
        return room <= 0;
    char next[1 + LAST_READ_BYTES];
    next[0] = '\n'; /* What has been read may end a line. */
    ssize_t size = recv(self->socket, next + 1, (size_t)room, MSG_PEEK | MSG_DONTWAIT);
    return size == room && !memmem(next, (size_t)size + 1, "\n\n", 2) &&
           !memmem(next, (size_t)size + 1, "\n\r\n", 3);
}

void td_heads_review(td_http *http) {
    for (td_connection *self = LIST_FIRST(&http->watched_heads), *next; self; self = next) {
        next = LIST_NEXT(self, watch_link);
        if (is_surely_too_long(self))
            refuse(self);
        else if (self->watched_runs == 1)
            unwatch(self);
        else
            self->watched_runs--;
    }
}
