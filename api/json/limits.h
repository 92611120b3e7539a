/* What a request's JSON may cost to read. */
#ifndef TD_API_JSON_LIMITS_H
#define TD_API_JSON_LIMITS_H

#include <stddef.h>

typedef struct td_json_limits {
    size_t envelope_bytes; /* Of the text, without its tensor data. */
    size_t depth;
} td_json_limits;

#endif
