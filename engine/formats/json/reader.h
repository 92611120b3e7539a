/* What the parts of the graph-file reader share. */
#ifndef TD_ENGINE_FORMATS_JSON_READER_H
#define TD_ENGINE_FORMATS_JSON_READER_H

#include <cJSON.h>

#include "base/numeric.h"
#include "engine/formats/formats.h"

typedef struct td_graph_file {
    td_graph *graph;
    const td_model_file *source;
    td_error *error;
} td_graph_file;

#define td_graph_file_fail(reader, ...) td_fail((reader)->error, TD_INVALID, __VA_ARGS__)

/* ---- members.c. Names of members may be in any letter case, as they are to cJSON. ---- */

/* NULL if it is absent or null. */
const cJSON *td_graph_file_member(const cJSON *object, const char *name);
/* The word among `words`, which spaces separate, that equals `name`; its size is 0 if none does. */
td_string td_graph_file_word(const char *words, const char *name);
/* Requires an object whose members are among `words`, each at most once. */
td_status td_graph_file_check_members(td_graph_file *reader, const cJSON *object,
                                      const char *words);
/* A list, or NULL if it is absent. */
td_status td_graph_file_list(td_graph_file *reader, const cJSON *object, const char *name,
                             const cJSON **list);
/* A number or a flag, or the text NaN, Infinity or -Infinity. */
bool td_graph_file_real(const cJSON *item, double *value);
/* The same, if it is whole and small enough for a double to have held it exactly. */
bool td_graph_file_integer(const cJSON *item, int64_t *value);

/* ---- tensors.c ---- */

typedef enum td_tensor_role {
    TD_ROLE_INPUT,
    TD_ROLE_CONSTANT,
    TD_ROLE_VARIABLE,
    TD_ROLE_RESULT, /* A node's output or intermediate. */
} td_tensor_role;

/* Fills a zeroed value from its declaration. The name is "" if there is none. */
td_status td_graph_file_tensor(td_graph_file *reader, const cJSON *object, td_tensor_role role,
                               td_value *value);

#endif
