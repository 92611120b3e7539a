/* What all gRPC messages share: statuses, time limits, compression and the checks that come before
 * any is read. Any thread. */
#ifndef TD_API_GRPC_MESSAGE_H
#define TD_API_GRPC_MESSAGE_H

#include "api/http/reply.h"
#include "base/protobuf_writer.h"

#define TD_GRPC_TYPE "application/grpc"

enum {
    TD_GRPC_PREFIX_BYTES = 5, /* Whether it is compressed, and its length. */
    TD_GRPC_MAX_FIELDS = 16384,
    TD_MAP_KEY = 1,
    TD_MAP_VALUE = 2,
};

typedef enum td_grpc_code {
    TD_GRPC_OK = 0,
    TD_GRPC_CANCELLED = 1,
    TD_GRPC_INVALID_ARGUMENT = 3,
    TD_GRPC_DEADLINE_EXCEEDED = 4,
    TD_GRPC_NOT_FOUND = 5,
    TD_GRPC_ALREADY_EXISTS = 6,
    TD_GRPC_PERMISSION_DENIED = 7,
    TD_GRPC_RESOURCE_EXHAUSTED = 8,
    TD_GRPC_UNIMPLEMENTED = 12,
    TD_GRPC_INTERNAL = 13,
    TD_GRPC_UNAVAILABLE = 14,
    TD_GRPC_UNAUTHENTICATED = 16,
    TD_GRPC_CODE_COUNT,
} td_grpc_code;

/* NULL for a code that we never send. */
extern const char *const td_grpc_code_names[TD_GRPC_CODE_COUNT];

/* The code for a td_reply's status. */
td_grpc_code td_grpc_code_of(int status);
/* For a td_reply: the body of an error is its message alone. */
td_error_writer td_grpc_write_error;
/* Appends a message in the form that the grpc-message trailer takes. */
void td_grpc_escape(td_string message, td_buffer *out);

/* False unless `text` is the value of a grpc-timeout header. A very long one is cut to years. */
bool td_grpc_read_timeout(td_string text, uint64_t *ns);

/* Refuses a message whose outermost fields are malformed, or so many that looking through them
 * would hold up an event loop. */
td_status td_grpc_check(td_string message, td_error *error);
td_status td_grpc_fail_malformed(td_error *error);

/* A `string` field. Clients refuse one that is not UTF-8, so it then keeps only its ASCII. */
void td_grpc_put_text(td_buffer *out, uint32_t number, td_string text);

/* Inflates a gzip or deflate message a little at a time. */
typedef struct td_grpc_inflater td_grpc_inflater;

/* Takes over the buffer, unless memory is short and it gives NULL. */
td_grpc_inflater *td_grpc_inflater_new(td_buffer *packed);
/* Appends at most `room` bytes. */
td_status td_grpc_inflate(td_grpc_inflater *inflater, size_t room, td_buffer *out, bool *has_ended,
                          td_error *error);
/* NULL will do. */
void td_grpc_inflater_free(td_grpc_inflater *inflater);

#endif
