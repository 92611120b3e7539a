/* A td_state is a set of named blocks over those of a parent, which it never changes. Private to
 * the engine. A zeroed struct is empty. */
#ifndef TD_ENGINE_RUN_STATE_H
#define TD_ENGINE_RUN_STATE_H

#include "engine/run/model.h"

struct td_state {
    const td_state *parent;
    struct td_state_block **blocks; /* Sorted by name. */
    size_t count, capacity, bytes;
};

/* NULL if there is no such block. */
const void *td_state_load(const td_state *state, td_string name, size_t *size);
/* Uninitialised, padded memory that replaces the block. NULL when memory is short. */
void *td_state_store(td_state *state, td_string name, size_t size);
/* Drops the state's own blocks. */
void td_state_clear(td_state *state);

#endif
