/* libmicrohttpd clears a connection's whole buffer after each request, and so keeps it resident.
 * A page of zeros can be given back unnoticed, since it reads as zeros afterwards. */

#include <limits.h>

#include "base/heap.h"
#include "server/transport/connection.h"

enum {
    MOST_WITHOUT_ROOM = 32,
    /* For what GnuTLS may gather of a record and of a handshake, whenever the client sends it. */
    TLS_BUFFER_BYTES = 32 << 10,
};

static enum MHD_Result note_place(void *place, enum MHD_ValueKind kind, const char *name,
                                  const char *value) {
    (void)kind, (void)value;
    *(const char **)place = name;
    return MHD_NO;
}

/* A request is read into the front of the buffer, and its cookies are copied to the back. */
void td_connection_locate_buffer(td_connection *self, const char *inside) {
    const char *cookie = NULL;
    MHD_get_connection_values(self->handle, MHD_COOKIE_KIND, note_place, &cookie);
    self->buffer = inside;
    self->buffer_end =
        (uintptr_t)cookie - (uintptr_t)inside < TD_CONNECTION_BYTES ? cookie : inside;
}

void td_connection_set_resident(td_connection *self, bool is_resident) {
    if (self->is_resident != is_resident)
        td_heap_set_aside(is_resident ? -TD_CONNECTION_BYTES : TD_CONNECTION_BYTES);
    self->is_resident = is_resident;
    self->http->roomless_count -= self->lacks_room;
    self->lacks_room = false;
}

static size_t tls_bytes(const td_connection *self) {
    return self->certificate ? TLS_BUFFER_BYTES : 0;
}

void td_connection_ask_for_room(td_connection *self) {
    bool has_room = td_heap_has_room(TD_CONNECTION_BYTES + tls_bytes(self));
    td_heap_set_aside((ptrdiff_t)tls_bytes(self));
    td_connection_set_resident(self, false);
    self->lacks_room = !has_room && td_heap_is_critical();
    self->http->roomless_count += self->lacks_room;
}

void td_connection_give_room_back(td_connection *self) {
    td_connection_set_resident(self, true);
    td_heap_set_aside(-(ptrdiff_t)tls_bytes(self));
}

static void cut_off(td_connection *self) {
    if (!self->certificate)
        td_connection_write_reply(self, MHD_HTTP_SERVICE_UNAVAILABLE,
                                  "{\"error\":\"out of memory\"}");
    shutdown(self->socket, SHUT_RDWR);
    recv(self->socket, NULL, INT_MAX, MSG_TRUNC | MSG_DONTWAIT); /* Drops what has come. */
}

/* The newest are first in the list. One with a call has found room since, or is about to close. */
void td_connections_review_room(td_http *http) {
    if (http->roomless_count <= MOST_WITHOUT_ROOM)
        return;
    bool is_critical = td_heap_is_critical();
    size_t newer = 0;
    td_connection *self;
    LIST_FOREACH(self, &http->connections, link) {
        if (!self->lacks_room || (is_critical && newer++ < MOST_WITHOUT_ROOM))
            continue;
        if (is_critical && !self->call && self->state != TD_CONNECTION_LINGERING)
            cut_off(self);
        td_connection_set_resident(self, false);
    }
}

void td_connection_shrink(td_connection *self) {
    char *first;
    size_t size =
        td_whole_pages(self->buffer, (uintptr_t)self->buffer_end - (uintptr_t)self->buffer, &first);
    td_connection_set_resident(self, false);
    if (size && first[0] == 0 && memcmp(first, first + 1, size - 1) == 0)
        td_heap_drop_pages(first, size);
}
