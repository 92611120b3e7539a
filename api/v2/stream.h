/* The body of infer_stream as a series of requests, and their results as a series of events.
 *
 * The items are the body's lines, or the rows of its one request, or that request whole if it
 * cannot be cut into rows. An open stream never changes, so its items may be made, decoded and
 * reported on any threads at once, in any order. It stays at one address, and is freed after its
 * items. */
#ifndef TD_API_V2_STREAM_H
#define TD_API_V2_STREAM_H

#include "api/core/request.h"

typedef struct td_stream {
    size_t count;             /* Of items. */
    const char *content_type; /* Of the reply: JSON Lines or server-sent events. */
    const td_string *lines;   /* NULL if the items are the rows of `whole`. */
    td_request whole;
    bool sends_events;
} td_stream;

/* Inflates and splits the body, and decodes it if it is one request: work for a worker. A failure
 * is an ordinary error reply. Free the stream either way. */
td_status td_stream_open(td_stream *stream, const td_presentation *model,
                         const td_api_limits *limits, const td_http_request *http, td_error *error);
void td_stream_free(td_stream *stream);

/* Takes the place of td_request_init for item `index`. Then decode, run and free it as usual.
 * Unless the stream has `lines`, `model` is the one that it was opened with. */
void td_stream_item(const td_stream *stream, const td_presentation *model, size_t index,
                    td_request *item);

/* Each appends one event to `out`; check `out->failed`. A result that fails leaves no event. */
td_status td_stream_result(td_request *item, td_timing *timing, td_buffer *out, td_error *error);
void td_stream_error(const td_request *item, const td_error *error, td_buffer *out);
/* The last event. */
void td_stream_summary(const td_stream *stream, size_t succeeded, size_t failed, uint64_t total_ns,
                       td_buffer *out);

#endif
