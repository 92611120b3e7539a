/* A model's graph for people to look at: as its file has it, or as it runs. One thread at a time.
 */
#ifndef TD_ENGINE_RUN_OUTLINE_H
#define TD_ENGINE_RUN_OUTLINE_H

#include "engine/graph/graph.h"
#include "engine/run/model.h"

typedef struct td_outline {
    /* Its indices have been checked. A node whose `op` is NULL is one that we lack. */
    const td_graph *graph;
    const td_op_count *ops; /* Over all subgraphs, the most frequent first. */
    size_t op_count, node_count;

    /* Private. */
    td_graph own;
    td_tensor *planned;
} td_outline;

/* The graph of a model file, even one that needs operators or types that we lack. An ONNX file's
 * is in the engine's own operators. The caller frees the outline, on failure too. */
td_status td_outline_read(td_outline *outline, const char *path, const td_limits *limits,
                          td_error *error);
/* The graph that is left after the passes. It points into the model. Freed in the same way. */
td_status td_outline_of(td_outline *outline, td_model *model, td_error *error);
void td_outline_free(td_outline *outline);

/* A value with the type and shape that planning the example found, or else those declared. It is
 * TD_UNTYPED where neither says. */
const td_tensor *td_outline_tensor(const td_outline *outline, int subgraph, int value);

#endif
