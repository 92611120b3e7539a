/* Reads the values of HTTP's content headers. Any thread. */
#ifndef TD_API_HTTP_NEGOTIATION_H
#define TD_API_HTTP_NEGOTIATION_H

#include "engine/graph/tensor.h"

/* Whether an Accept or Accept-Encoding value, which may be NULL, names `choice` and rates it at
 * least as highly as it names `rival`. */
bool td_prefers(const char *header, const char *choice, const char *rival);

/* Whether it names `choice` at all, and does not rate it 0. */
bool td_accepts(const char *header, const char *choice);

/* The value of `name` in `type; name=value; other="value"`. `data` is NULL if there is none. */
td_string td_header_parameter(td_string header, const char *name);

#endif
