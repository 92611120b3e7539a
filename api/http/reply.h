/* An HTTP reply, ready to send. A zeroed struct is an empty one. One thread at a time. It points
 * into itself, so it must not be copied or moved once filled. */
#ifndef TD_API_HTTP_REPLY_H
#define TD_API_HTTP_REPLY_H

#include "api/http/request.h"
#include "base/buffer.h"
#include "base/error.h"

typedef struct td_segment {
    const void *data;
    size_t size;
} td_segment;

#define TD_JSON_TYPE "application/json"

enum { TD_MAX_REPLY_HEADERS = 8 };

/* Appends the body of an error. */
typedef void td_error_writer(td_buffer *out, int status, const char *message);

typedef struct td_reply {
    td_error_writer *write_error; /* NULL gives {"error": message}. Freeing the reply keeps it. */
    int status;
    td_field headers[TD_MAX_REPLY_HEADERS]; /* Content-Type among them; never Content-Length. */
    int header_count;
    /* The body is these runs, none of them empty, `size` bytes in all. Large binary outputs are
     * not copied, so the request that they came from must live until the reply is sent. */
    const td_segment *segments;
    size_t segment_count, size;

    /* The storage behind the above. */
    td_buffer text;
    td_segment only_segment;
    char timing_text[192], length_text[32];
} td_reply;

/* The HTTP status that stands for a neutral one. */
int td_http_status(td_status status);

/* Replaces whatever the reply held with an error. Cannot fail: with no memory for the
 * text, it becomes a fixed 503. */
void td_reply_error(td_reply *reply, int status, const char *format, ...) TD_PRINTF(3, 4);
void td_reply_failure(td_reply *reply, const td_error *error);

/* Makes `text` the body, or the reply an error if it ran out of memory. */
void td_reply_finish(td_reply *reply, int status, const char *content_type);
/* Makes a body of bytes that outlive the reply. The first sets no status or header. */
void td_reply_body(td_reply *reply, const void *data, size_t size);
void td_reply_static(td_reply *reply, const char *content_type, const void *data, size_t size);
/* Both strings must outlive the reply. */
void td_reply_header(td_reply *reply, const char *name, const char *value);

/* Leaves the reply empty and usable. */
void td_reply_free(td_reply *reply);

#endif
