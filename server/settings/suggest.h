/* "Did you mean": finds the known word nearest to a mistyped one. Any thread. */
#ifndef TD_SERVER_SETTINGS_SUGGEST_H
#define TD_SERVER_SETTINGS_SUGGEST_H

#include "base/error.h"
#include "base/memory.h"
#include "engine/graph/tensor.h"

/* Set `typed`, zero the rest, and consider each known word. */
typedef struct td_suggestion {
    const char *typed;
    const char *best; /* NULL while no word has come near. */
    size_t distance;
} td_suggestion;

void td_suggestion_consider(td_suggestion *suggestion, const char *word);

/* For a `path` that is missing: if a file beside it has a name or stem like it, the message comes
 * to name that one. `pool` is for scratch. */
void td_suggest_file(const char *path, td_pool *pool, td_error *error);

/* A file's name without its folder and extension, which is the name of the model in it. */
td_string td_stem(const char *path);

#endif
