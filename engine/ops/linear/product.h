/* A dense layer on consecutive rows of an input, which it stages block by block. */
#ifndef TD_ENGINE_OPS_LINEAR_PRODUCT_H
#define TD_ENGINE_OPS_LINEAR_PRODUCT_H

#include "engine/ops/linear/dense.h"

typedef struct td_linear {
    td_dense dense; /* One group, one segment. */
    size_t block_rows;
    bool reads_input;
    size_t scratch_bytes;
} td_linear;

/* Given a planned `dense`, sizes the blocks for calls of about `rows` rows, and raises the
 * action's scratch to `scratch_bytes`. */
void td_linear_size(td_prep *prep, td_linear *linear, size_t rows);

typedef struct td_product {
    const void *x;
    size_t rows;
    td_destination to; /* At column 0. */
    size_t first, end; /* Columns, as for td_dense_multiply. */
    /* For dynamic range: if not NULL, these values set one scale for all rows. */
    const float *fit_to;
    size_t fit_count;
    bool is_staged; /* The last call with this scratch had the same rows. */
} td_product;

void td_linear_multiply(const td_linear *linear, const td_product *product, void *scratch);

/* A whole step's product, divided for threads. A unit is one panel of columns for one block of
 * rows, so a thread that is ahead can take over some of another's without reading all the weights.
 */
typedef struct td_linear_step {
    td_linear linear;
    size_t rows, blocks, panels;
    bool fits_whole_input; /* For dynamic range: one scale serves all rows. */
} td_linear_step;

/* Given a planned `linear.dense`, makes the step, which is the action's `params`, its work. */
void td_linear_step_prepare(td_prep *prep, td_linear_step *step, size_t rows);

#endif
