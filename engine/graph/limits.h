/* What a model and its runs may take. */
#ifndef TD_ENGINE_GRAPH_LIMITS_H
#define TD_ENGINE_GRAPH_LIMITS_H

#include <stddef.h>

typedef struct td_limits {
    size_t model_bytes;     /* The file, folded constants and packed weights. */
    size_t run_bytes;       /* The tensors and scratch space of one run. */
    size_t loop_iterations; /* Over all loops of one run. */
    size_t subgraph_depth;
} td_limits;

#endif
