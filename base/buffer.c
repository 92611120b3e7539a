#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "base/memory.h"
#include "base/numeric.h"

enum { FIRST_CAPACITY = 256 };

static bool grow(td_buffer *buffer, size_t bytes) {
    size_t needed;
    if (!td_size_add(buffer->size, bytes, &needed) || needed > PTRDIFF_MAX / 2)
        return false;
    size_t capacity = TD_MAX(needed, TD_MAX(2 * buffer->capacity, (size_t)FIRST_CAPACITY));
    if (!td_heap_reserve_growth(buffer->size,
                                capacity - buffer->capacity)) { /* There may be room for less. */
        capacity = TD_MAX(needed, buffer->capacity + buffer->capacity / 16);
        if (!td_heap_reserve_growth(buffer->size, capacity - buffer->capacity))
            return false;
    }
    char *data = realloc(buffer->data, capacity + 1 + TD_SLACK);
    td_heap_commit(data ? data + buffer->capacity + 1 : NULL);
    if (!data)
        return false;
    data[buffer->size] = '\0';
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

char *td_buffer_reserve(td_buffer *buffer, size_t bytes) {
    if (!buffer->failed && (!buffer->data || bytes > buffer->capacity - buffer->size))
        buffer->failed = !grow(buffer, bytes);
    return buffer->failed ? NULL : buffer->data + buffer->size;
}

void td_buffer_commit(td_buffer *buffer, size_t bytes) {
    buffer->size += bytes;
    buffer->data[buffer->size] = '\0';
}

void td_buffer_append(td_buffer *buffer, const void *bytes, size_t size) {
    char *end = td_buffer_reserve(buffer, size);
    if (end && size) {
        memcpy(end, bytes, size);
        td_buffer_commit(buffer, size);
    }
}

void td_buffer_text(td_buffer *buffer, const char *text) {
    td_buffer_append(buffer, text, strlen(text));
}

void td_buffer_format(td_buffer *buffer, const char *format, ...) {
    size_t wanted = 0;
    /* The second turn is taken only when the text did not fit the room at hand. */
    for (char *end; (end = td_buffer_reserve(buffer, wanted));) {
        size_t room = buffer->capacity - buffer->size;
        va_list arguments;
        va_start(arguments, format);
        wanted = (size_t)vsnprintf(end, room + 1, format, arguments);
        va_end(arguments);
        if (wanted <= room) {
            td_buffer_commit(buffer, wanted);
            return;
        }
        *end = '\0';
    }
}

void td_buffer_free(td_buffer *buffer) {
    free(buffer->data);
    *buffer = (td_buffer){0};
}
