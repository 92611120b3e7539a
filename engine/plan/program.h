/* A checked graph with all that its plans share: the options and the packed weights.
 * Private to the engine. After loading, any thread may use it; only the packed weights still
 * change, under their lock. */
#ifndef TD_ENGINE_PLAN_PROGRAM_H
#define TD_ENGINE_PLAN_PROGRAM_H

#include <pthread.h>
#include <stdatomic.h>

#include "engine/graph/graph.h"
#include "engine/graph/limits.h"
#include "engine/graph/precision.h"
#include "kernels/tier.h"

/* The optimisations that can be switched off: rewrites of the graph, and the planner's own. */
typedef enum td_pass {
    TD_PASS_CONSTANTS = 1 << 0,
    TD_PASS_PADS = 1 << 1,
    TD_PASS_ACTIVATIONS = 1 << 2,
    TD_PASS_REQUANTISATION = 1 << 3,
    TD_PASS_DEAD_CODE = 1 << 5,
    TD_PASS_VIEWS = 1 << 6,
    TD_PASS_IN_PLACE = 1 << 7,
    TD_PASS_CHAINS = 1 << 8,
    TD_PASS_COMPOSITES = 1 << 9,
    TD_PASS_ENLARGING = 1 << 11,
    TD_PASS_NARROW_WEIGHTS = 1 << 12,
    TD_PASS_SHAPES = 1 << 13,
    TD_PASS_FORMULAS = 1 << 16,
    TD_PASS_ATTENTION = 1 << 17,
    TD_PASS_LAYOUT = 1 << 18,
    TD_PASS_SCALES = 1 << 19,
    TD_PASS_QDQ = 1 << 20,
    TD_PASS_EPILOGUES = 1 << 21,
    TD_PASS_PROJECTIONS = 1 << 22,
} td_pass;

typedef struct td_shared_block {
    struct td_shared_block *next;
    int slot;
    size_t bytes;
    void *memory;
} td_shared_block;

/* One node's blocks. They are only ever added, so readers need no lock. */
typedef _Atomic(td_shared_block *) td_shared_list;

typedef struct td_program {
    td_graph graph;
    td_tier tier;
    bool exact;
    td_precision precision;
    unsigned passes; /* The td_pass bits that are on. */
    td_limits limits;

    td_shared_list **shared; /* By subgraph and node. */
    td_pool shared_pool;
    size_t released_bytes;
    bool is_loaded; /* After that, no constant is released. */
    pthread_mutex_t shared_lock;
} td_program;

/* Once the nodes have stopped moving. */
td_status td_program_start_sharing(td_program *program, td_error *error);

/* The block for `slot`, made and filled if this is the first call for it. */
const void *td_program_share(td_program *program, td_shared_list *list, int slot, size_t bytes,
                             void (*fill)(void *memory, const void *context), const void *context,
                             td_error *error);

/* Gives up the bytes of a constant whose one reader has finished with it, if they are its own. */
void td_program_release(td_program *program, const td_value *value);

/* Fails if `bytes` more would pass the model's limit. While loading, or under the lock. */
td_status td_program_afford(const td_program *program, size_t bytes, td_error *error);

#endif
