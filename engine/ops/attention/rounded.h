/* Attention as a statically quantised file has it: on operands of 8 bits, and with the scores
 * rounded between any two steps. Once prepared, any thread may use it. */
#ifndef TD_ENGINE_OPS_ATTENTION_ROUNDED_H
#define TD_ENGINE_OPS_ATTENTION_ROUNDED_H

#include "engine/ops/attention/masks.h"

/* The attribute "steps" has three numbers for each: one of these, a factor or a grid's scale, and
 * the grid's zero point as an unsigned byte. The attribute "grids" has the last two for each of q,
 * k and v, which are rounded first unless their scale is 0. */
typedef enum td_score_action {
    TD_SCORES_SCALE,
    TD_SCORES_ROUND,
    TD_SCORES_MASK, /* With the next one. */
    TD_SCORES_SOFTMAX,
    TD_SCORES_CLEAR_NAN,
} td_score_action;

enum { TD_MAX_SCORE_STEPS = 16, TD_STEP_NUMBERS = 3, TD_GRID_NUMBERS = 2 };

typedef struct td_rounded td_rounded;

/* Sets `*result` to NULL for a node that has no steps. Otherwise `head` gives the sizes. */
td_status td_rounded_prepare(td_prep *prep, const td_head *head, int mask_count,
                             const td_rounded **result);
size_t td_rounded_scratch_bytes(const td_rounded *self);

typedef struct td_rounded_head {
    td_head_rows queries, keys, values;
    size_t length; /* Of the queries. */
    const td_masks *masks;
    float *y;
    size_t y_stride; /* In floats. */
} td_rounded_head;

void td_rounded_attend(const td_rounded *self, const td_rounded_head *head, void *scratch);

#endif
