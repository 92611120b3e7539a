/* Gathers decision trees for a TREE_ENSEMBLE node. The rules of engine/builder/builder.h apply, and
 * engine/ops/trees/operands.h says what the parts mean. */
#ifndef TD_ENGINE_BUILDER_FOREST_H
#define TD_ENGINE_BUILDER_FOREST_H

#include "base/buffer.h"
#include "engine/builder/builder.h"
#include "engine/ops/trees/operands.h"

/* Starts zeroed but for the first two members, and ends with td_forest_draft_free. */
typedef struct td_forest_draft {
    td_builder *builder;
    size_t width; /* Of each leaf. */
    td_buffer trees, splits, numbers, leaves;
    size_t numbers_taken;
} td_forest_draft;

/* The indices that the next split and the next leaf will get. */
static inline int32_t td_draft_split_count(const td_forest_draft *draft) {
    return (int32_t)(draft->splits.size / sizeof(td_split));
}

static inline int32_t td_draft_leaf_count(const td_forest_draft *draft) {
    return (int32_t)(draft->leaves.size / sizeof(double) / draft->width);
}

void td_draft_tree(td_forest_draft *draft, int32_t root, int32_t output);
/* A threshold or a member of a set, for the next split. */
void td_draft_number(td_forest_draft *draft, double number);
/* Sets `first` and `count`. */
void td_draft_split(td_forest_draft *draft, td_split split);
/* One value of a leaf. */
void td_draft_value(td_forest_draft *draft, double value);

/* Checks that they are trees, and gives the node, with an output of `type` that has a column for
 * each of `base`. */
int td_build_forest(const td_forest_draft *draft, int x, const double *base, size_t output_count,
                    td_attrs attrs, td_type type);
void td_forest_draft_free(td_forest_draft *draft);

#endif
