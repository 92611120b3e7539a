/* gzip and deflate bodies, in both directions. Any thread. */
#ifndef TD_API_HTTP_COMPRESSION_H
#define TD_API_HTTP_COMPRESSION_H

#include "api/http/reply.h"

/* Whether the body has a Content-Encoding, known to us or not. */
bool td_is_encoded(const td_http_request *http);

/* Fills the empty buffer `out` with at most `limit` bytes. Free it either way. */
td_status td_inflate(const td_http_request *http, size_t limit, td_buffer *out, td_error *error);

/* Compresses a finished reply if `accept_encoding`, which may be NULL, asks for that. With too
 * little memory the reply stays as it is, which every client accepts. */
void td_reply_compress(td_reply *reply, const char *accept_encoding);

#endif
