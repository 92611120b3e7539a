/* What a graph does between the two products of attention. */
#ifndef TD_ENGINE_PASSES_SCORES_H
#define TD_ENGINE_PASSES_SCORES_H

#include "engine/ops/attention/rounded.h"
#include "engine/passes/rewrite.h"

/* Of 8 bits, with the zero point as an unsigned byte. The scale is 0 where there is none. */
typedef struct td_grid {
    double scale, zero;
} td_grid;

/* Whether its scale times another such is a normal float. */
static inline bool td_can_multiply(td_grid grid) {
    return grid.scale >= 0x1p-50 && grid.scale <= 0x1p50;
}

typedef struct td_score_step {
    td_score_action action;
    td_grid numbers; /* A factor is its scale. */
    int mask;
    bool is_inverted; /* The mask is a condition that is true where scores are replaced. */
    bool has_heads;   /* It applies between `split` and `join`. */
} td_score_step;

typedef struct td_scores {
    int rank;
    const td_node *product;
    /* If not NULL, reshapes from three axes to four, and later back. */
    const td_node *split, *join;
    double fill; /* NaN if no mask is a condition. */
    /* The last that applies comes first. There is room for one more. */
    td_score_step steps[TD_MAX_SCORE_STEPS];
    int step_count;
} td_scores;

/* Follows the left operand of a product, of `rank` axes, back through a softmax to another. Nothing
 * else reads what lies between. */
bool td_trace_scores(td_rewrite *self, int shares, int rank, td_scores *found);

/* The factor, if the node is `*x` times or over a constant number; otherwise NaN. */
double td_factor_of(td_rewrite *self, const td_node *node, int rank, int *x);

/* The grid that `value` is dequantised from. If it was rounded to that just before, `*unrounded`
 * is set to what it was, and otherwise to TD_NO_VALUE. */
td_grid td_grid_behind(td_rewrite *self, int value, int *unrounded);

#endif
