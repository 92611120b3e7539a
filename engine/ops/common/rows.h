/* The ways in which rows pass through operators; see engine/graph/rows.h. Each function marks all
 * outputs, or leaves them mixed. `mixed` has a bit for each axis along which the operator combines
 * or moves elements. */
#ifndef TD_ENGINE_OPS_COMMON_ROWS_H
#define TD_ENGINE_OPS_COMMON_ROWS_H

#include "engine/graph/rows.h"

#define TD_AXES_FROM(axis) (~0u << (axis))

/* The outputs have the rows of `input` on the same axis. */
void td_rows_keep(td_prep *prep, int input, unsigned mixed);
/* The same for inputs 0 up to `end`, which must all have them there. */
void td_rows_keep_all(td_prep *prep, int end, unsigned mixed);
/* The outputs lack the `dropped` axes of `input`, or have the `added` ones of their own. */
void td_rows_drop_axes(td_prep *prep, int input, unsigned dropped);
void td_rows_add_axes(td_prep *prep, int input, unsigned added);
/* The elements of `input` are read in order as `shape`, in which only `axis` grows with the rows.
 */
void td_rows_reshape(td_prep *prep, int input, const td_shape *shape, int axis);
/* All inputs broadcast, but for their last `mixed_count` axes. */
void td_rows_broadcast(td_prep *prep, int mixed_count);

/* ---- Parts for other ways ---- */

/* The axis on which `input` is stacked, or -1. */
int td_rows_axis(td_prep *prep, int input);
/* The mark that td_rows_reshape would give. */
td_rows td_rows_reshaped(td_prep *prep, int input, const td_shape *shape, int axis);
/* Marks the outputs as stacked like `input`, but on `axis`. */
void td_rows_move(td_prep *prep, int input, int axis);
void td_rows_stack(td_prep *prep, int axis, int64_t groups);
/* Whether `input` has, on `axis`, rows that line up with those of the stacked input `leader`. */
bool td_rows_line_up(td_prep *prep, int input, int axis, int leader);
/* The same, or else whether it is shared and broadcasts along that axis, which may be negative. */
bool td_rows_broadcast_with(td_prep *prep, int input, int axis, int leader);

/* For an input that is a list of sizes: sets a bit for each that is N times as large for N rows.
 * False if any depends on the rows in another way. */
bool td_rows_scaled_sizes(td_prep *prep, int input, uint32_t *scaled);
/* Whether element `index` of an input, a bound of `end`, takes in for every N all of an axis that
 * has `size` for one row. Its other elements must not depend on N. */
bool td_rows_reach_end(td_prep *prep, int input, int index, int64_t end, int64_t size);

/* ---- Row numbers ---- */

/* For the sum or the product of two INT64 inputs, of which one may be numbered. */
void td_rows_add_numbers(td_prep *prep);
void td_rows_multiply_numbers(td_prep *prep);
/* For inputs that are joined along the last axis. */
void td_rows_join_numbers(td_prep *prep);
/* Whether the first of each `depth` indices in `indices` stays, along `axis` of `table`, within
 * the row that it belongs to, and the others do not depend on its place. */
bool td_rows_index_own(td_prep *prep, int indices, int depth, int table, int axis);

/* ---- Arithmetic on counts ---- */

typedef enum td_growth { TD_FIXED, TD_SCALED, TD_VARYING } td_growth;

typedef struct td_count {
    td_growth growth;
    int64_t value; /* For one row. */
} td_count;

/* Given one element of each input. */
typedef td_growth td_growth_fn(const td_count *operands);

/* For an elementwise operator with at most three inputs: broadcasting marks each element that
 * comes from a count as varying, and `rule` may then tell more. */
void td_rows_refine_counts(td_prep *prep, td_growth_fn *rule);

#endif
