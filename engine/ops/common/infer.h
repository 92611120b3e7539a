/* The `infer` functions that many operators share, and parts for the rest. The outputs have the
 * type of the operator's `typed_input` unless something else is said. */
#ifndef TD_ENGINE_OPS_COMMON_INFER_H
#define TD_ENGINE_OPS_COMMON_INFER_H

#include "engine/graph/known.h"
#include "engine/graph/op.h"

/* All inputs broadcast. A predicate gives BOOL, and a conversion whatever is declared. */
td_infer_fn td_infer_elementwise, td_infer_predicate, td_infer_conversion;
/* Every output has the shape, the rank or only the type of `typed_input`. */
td_infer_fn td_infer_same_shape, td_infer_same_rank, td_infer_same_type;
/* An NHWC image, whose last axis has the size of the weights' `channel_axis`. The second also lays
 * the weights' window over the input. */
td_infer_fn td_infer_convolution, td_infer_filtering;
/* For TD_AXES_REDUCED. */
td_infer_fn td_infer_reduction;

#define TD_ELEMENTWISE(rule) .axes = TD_AXES_ELEMENTWISE, .infer = (rule)

static inline td_type td_data_type(const td_inference *inference) {
    return td_input_type(inference, inference->node->op->typed_input);
}

static inline td_shape td_data_shape(const td_inference *inference) {
    return td_input_shape(inference, inference->node->op->typed_input);
}

/* Sets all outputs. */
void td_infer_shape(td_inference *inference, td_shape shape);

/* An NHWC image with a pixel for each place of a window, as td_prepare_window lays it. */
void td_infer_windows(td_inference *inference, td_shape window, int64_t channels);

td_shape td_known_broadcast(td_shape a, td_shape b);
td_shape td_known_reduction(const td_inference *inference);
/* An axis that may count from the end, or -1 if it is out of range or the rank is not known. */
int td_known_axis(int64_t axis, int rank);
/* One bit for each of `count` axes. False if that cannot be told, as when `count` is negative. */
bool td_known_axes(const int64_t *axes, int count, int rank, unsigned *set);
/* How many elements an input has, or TD_ANY_SIZE. */
int64_t td_input_count(const td_inference *inference, int input);
/* `shape` with `removed` axes from `axis` on replaced by those of `inserted`. */
td_shape td_known_splice(td_shape shape, int axis, int removed, td_shape inserted);

#endif
