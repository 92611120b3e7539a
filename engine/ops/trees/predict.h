/* Runs blocks of rows through a packed forest. Any thread.
 *
 * Each output adds its leaves in doubles and in the order of the trees, so that a row gets the same
 * bits from a walk as from a scan. */
#ifndef TD_ENGINE_OPS_TREES_PREDICT_H
#define TD_ENGINE_OPS_TREES_PREDICT_H

#include "engine/graph/op.h"
#include "engine/ops/trees/forest.h"

typedef enum td_aggregate { TD_AGGREGATE_SUM, TD_AGGREGATE_MIN, TD_AGGREGATE_MAX } td_aggregate;

/* What a value becomes before it is looked for in sets. */
typedef enum td_category_rounding {
    TD_CATEGORY_EXACT,
    TD_CATEGORY_FLOOR,
    TD_CATEGORY_TRUNCATE
} td_category_rounding;

typedef struct td_prediction {
    const td_forest *forest;
    const td_trees_kernels *kernels;
    td_aggregate aggregate;
    td_category_rounding rounding;
    double divisor;
    bool takes_doubles, gives_doubles;
    size_t rows, feature_count, output_count;

    size_t block_rows;
    size_t ranks_at, keys_at, totals_at; /* In the scratch. */
} td_prediction;

/* Given the members before `block_rows`, sets the rest and the action. */
void td_prediction_plan(td_prep *prep, td_prediction *prediction);

#endif
