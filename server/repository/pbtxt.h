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
    bool is_quoted;
} td_pbtxt;

/* Gives the first field at the top, or NULL if there is none. All of it lives in `pool`. */
td_status td_pbtxt_parse(td_string text, td_pool *pool, const td_pbtxt **fields, td_error *error);

/* The first field of that name, from `field` on, or among the members of `message`, which may be
 * NULL. Each gives NULL if there is none. */
const td_pbtxt *td_pbtxt_find(const td_pbtxt *field, const char *name);
const td_pbtxt *td_pbtxt_member(const td_pbtxt *message, const char *name);
const char *td_pbtxt_value(const td_pbtxt *message, const char *name);

#define TD_PBTXT_EACH(item, message, name)                                                         \
    for (const td_pbtxt *item = td_pbtxt_member(message, name); item;                              \
         item = td_pbtxt_find(item->next, name))

size_t td_pbtxt_count(const td_pbtxt *message, const char *name);
/* These take NULL for a field that is absent. */
bool td_pbtxt_is_true(const td_pbtxt *field);
uint64_t td_pbtxt_number_or(const td_pbtxt *field, uint64_t fallback);

/* False unless the field is a whole number that fits: decimal, hexadecimal after 0x, or octal after
 * 0. */
bool td_pbtxt_unsigned(const td_pbtxt *field, uint64_t *value);

#endif
