/* libmicrohttpd clears a connection's whole buffer after each request, and so keeps it resident.
 * A page of zeros can be given back unnoticed, since it reads as zeros afterwards. */

#include "base/heap.h"
#include "server/transport/connection.h"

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
}

void td_connection_shrink(td_connection *self) {
    char *first;
    size_t size =
        td_whole_pages(self->buffer, (uintptr_t)self->buffer_end - (uintptr_t)self->buffer, &first);
    td_connection_set_resident(self, false);
    if (size && first[0] == 0 && memcmp(first, first + 1, size - 1) == 0)
        td_heap_drop_pages(first, size);
}
