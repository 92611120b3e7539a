/* A growing run of bytes. A zeroed struct is empty. One thread at a time.
 *
 * A failed allocation sets `failed` and makes later appends do nothing, so a writer checks once,
 * at its end. Where `data` is not NULL, a NUL and TD_SLACK readable bytes follow the contents. */
#ifndef TD_BASE_BUFFER_H
#define TD_BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

typedef struct td_buffer {
    char *data;
    size_t size, capacity;
    bool failed;
} td_buffer;

/* Room for `bytes` more at the end, or NULL. Write there, then commit what was written. */
char *td_buffer_reserve(td_buffer *buffer, size_t bytes);
void td_buffer_commit(td_buffer *buffer, size_t bytes);

void td_buffer_append(td_buffer *buffer, const void *bytes, size_t size);
void td_buffer_text(td_buffer *buffer, const char *text);
void td_buffer_format(td_buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Leaves the buffer empty and usable. */
void td_buffer_free(td_buffer *buffer);

#endif
