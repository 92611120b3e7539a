/* What an HTTP client sent, as far as the protocols read it. */
#ifndef TD_API_HTTP_REQUEST_H
#define TD_API_HTTP_REQUEST_H

#include "base/text.h"

/* A header or a query parameter. */
typedef struct td_field {
    const char *name, *value;
} td_field;

/* All that it points to stays the caller's. */
typedef struct td_http_request {
    /* Values of headers, or NULL. `header_length` is Inference-Header-Content-Length. */
    const char *content_type, *content_encoding, *accept, *accept_encoding, *header_length;
    const td_field *query; /* Percent-decoded. A value may be NULL. */
    size_t query_count;
    /* Followed by a NUL and TD_SLACK readable bytes, as in a td_buffer; NULL will do if empty. It
     * is never written to, and binary inputs point into it. */
    td_string body;
} td_http_request;

#endif
