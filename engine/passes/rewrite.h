/* What a pass works with: one subgraph, and who makes and reads each value. */
#ifndef TD_ENGINE_PASSES_REWRITE_H
#define TD_ENGINE_PASSES_REWRITE_H

#include "engine/graph/op.h"
#include "engine/plan/program.h"

typedef struct td_rewrite {
    td_program *program;
    td_graph *graph;
    td_subgraph *subgraph;
    /* By value, as of the start of the pass; the functions below keep them true. */
    td_node **producers; /* NULL for inputs, constants and variables. */
    int *readers;        /* Nodes and outputs of the subgraph. */
    td_error *error;
} td_rewrite;

typedef td_status td_pass_fn(td_rewrite *rewrite);

td_pass_fn td_fold_constants, td_absorb_pads, td_absorb_activations, td_absorb_requantisation,
    td_remove_dead_code, td_inline_composites;

/* These need ranks from the reader; see rebuild.h. */
td_pass_fn td_fuse_formulas, td_fuse_attention, td_cancel_transposes, td_fold_scales, td_fold_qdq;
/* Leaves quantised weights for td_fold_qdq to find. */
td_pass_fn td_fold_constants_but_weights;

/* Whether the node's operator is among `names`, which are separated by spaces. False for NULL and
 * for a node that was removed. */
bool td_node_is(const td_node *node, const char *names);

/* Whether it makes each element from those at the same place in its inputs, which broadcast. */
bool td_node_is_elementwise(const td_node *node);

/* NULL for an input that is left out or past the end. */
td_tensor *td_rewrite_input(const td_rewrite *rewrite, const td_node *node, int index);
td_tensor *td_rewrite_output(const td_rewrite *rewrite, const td_node *node, int index);

/* The node that makes an input of `node`, if nothing else reads that value. */
td_node *td_sole_producer(const td_rewrite *rewrite, const td_node *node, int index);

void td_rewrite_set_input(td_rewrite *rewrite, td_node *node, int index, int value);
void td_rewrite_set_output(td_rewrite *rewrite, td_node *node, int index, int value);
/* The node stays in the list, with no operator, until the pass ends. */
void td_rewrite_remove(td_rewrite *rewrite, td_node *node);

#endif
