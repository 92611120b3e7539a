/* The messages and services of the files in proto/, which are built into the binary. Reflection
 * and the translation of JSON documents both go by it. Constant once made, so any thread. */
#ifndef TD_API_GRPC_SCHEMA_H
#define TD_API_GRPC_SCHEMA_H

#include "base/error.h"
#include "base/text.h"

/* Those of a field's type have the numbers that descriptors give them. */
typedef enum td_schema_kind {
    TD_SCHEMA_DOUBLE = 1,
    TD_SCHEMA_FLOAT = 2,
    TD_SCHEMA_INT64 = 3,
    TD_SCHEMA_UINT64 = 4,
    TD_SCHEMA_INT32 = 5,
    TD_SCHEMA_BOOL = 8,
    TD_SCHEMA_STRING = 9,
    TD_SCHEMA_MESSAGE = 11,
    TD_SCHEMA_BYTES = 12,
    TD_SCHEMA_UINT32 = 13,
    TD_SCHEMA_ENUM = 14,

    TD_SCHEMA_FILE = 32,
    TD_SCHEMA_IMPORT,
    TD_SCHEMA_FIELD,
    TD_SCHEMA_ONEOF,
    TD_SCHEMA_VALUE, /* Of an enum. */
    TD_SCHEMA_SERVICE,
    TD_SCHEMA_METHOD,
} td_schema_kind;

/* Anything that a file declares, or the file itself. */
typedef struct td_schema_node {
    td_schema_kind kind;
    td_string name;
    td_string full_name; /* With its package. A file has the package alone. */
    struct td_schema_node *parent, *children, *next;

    uint32_t number;          /* Of a field or a value. */
    td_schema_kind type_kind; /* Of a field. */
    int oneof;                /* Of a field: which of its message's, from 1; or 0. */
    bool is_map_entry;        /* Of a message: its children are the key and the value. */
    /* A field's message or enum, an import's file, or a method's request. For a method, repeated
     * means streamed. */
    const struct td_schema_node *type, *reply_type;
    bool is_repeated, is_reply_repeated;
} td_schema_node;

#define TD_EACH_CHILD(child, node)                                                                 \
    for (const td_schema_node *child = (node)->children; child; (child) = (child)->next)

typedef struct td_schema td_schema;

/* NULL when memory is short. Release it with free(). */
td_schema *td_schema_new(void);

/* The node whose children are the files. */
const td_schema_node *td_schema_root(const td_schema *schema);
/* These give NULL if there is none. */
const td_schema_node *td_schema_find(const td_schema *schema, td_string full_name);
const td_schema_node *td_schema_child(const td_schema_node *node, td_schema_kind kind,
                                      td_string name);

#endif
