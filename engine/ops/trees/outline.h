/* Checks that the operands of TREE_ENSEMBLE make trees, and measures them. Any thread. */
#ifndef TD_ENGINE_OPS_TREES_OUTLINE_H
#define TD_ENGINE_OPS_TREES_OUTLINE_H

#include "base/error.h"
#include "base/memory.h"
#include "engine/ops/trees/operands.h"

/* Views of the operands, whose contents are not checked yet. */
typedef struct td_forest_source {
    const td_tree *trees;
    const td_split *splits;
    const double *numbers, *leaves, *base;
    size_t tree_count, split_count, number_count, leaf_count;
    size_t width, output_count;
    bool takes_doubles;
    double zero;
} td_forest_source;

/* Splits of one tree may share a child, and `paths` then counts each way to a leaf. */
typedef struct td_tree_outline {
    td_tree tree;
    uint32_t index; /* In the source. */
    uint32_t depth, paths, first_leaf, last_leaf;
} td_tree_outline;

typedef struct td_forest_outline {
    td_tree_outline *trees; /* By output, and then in their own order. */
    uint32_t *owners; /* For each split, 1 more than its tree's place there; 0 if it has none. */
    size_t least_features; /* That a row must have. */
} td_forest_outline;

/* The arrays are in `pool`. */
td_status td_outline_forest(const td_forest_source *source, td_pool *pool,
                            td_forest_outline *outline, td_error *error);

#endif
