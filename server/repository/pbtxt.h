/* Protocol Buffers' text format, read without a schema. Any thread. */
#ifndef TD_SERVER_REPOSITORY_PBTXT_H
#define TD_SERVER_REPOSITORY_PBTXT_H

#include "base/memory.h"
#include "engine/graph/tensor.h"

/* One field. A list becomes one field for each of its items, as if the name were repeated. */
typedef struct td_pbtxt {
    const char *name;
    const char *value; /* A number, a bare word or a string's contents. NULL for a message. */
    const struct td_pbtxt *members, *next;
    size_t line;
} td_pbtxt;

/* Gives the first field at the top, or NULL if there is none. All of it lives in `pool`. */
td_status td_pbtxt_parse(td_string text, td_pool *pool, const td_pbtxt **fields, td_error *error);

/* False unless the field is a whole number that fits: decimal, hexadecimal after 0x, or octal after
 * 0. */
bool td_pbtxt_unsigned(const td_pbtxt *field, uint64_t *value);

#endif
