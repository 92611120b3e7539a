/* What this folder's operators share: the step from tensors to the kernels of kernels/fold.h. */
#ifndef TD_ENGINE_OPS_REDUCE_FOLDING_H
#define TD_ENGINE_OPS_REDUCE_FOLDING_H

#include "engine/ops/common/operands.h"
#include "kernels/fold.h"

/* The types that have a td_storage. */
#define TD_TYPES_STORED (TD_TYPE(FP32) | TD_TYPES_QUANTISED)
#define TD_TYPES_NUMBERS                                                                           \
    (TD_TYPES_STORED | TD_TYPES_INDEX | TD_TYPE(UINT16) | TD_TYPE(UINT32) | TD_TYPE(UINT64) |      \
     TD_TYPE(FP64))

typedef enum td_fold_kind {
    TD_FOLD_SUM,
    TD_FOLD_MEAN,
    TD_FOLD_ROOT_MEAN_SQUARE,
    TD_FOLD_PRODUCT,
    TD_FOLD_MAX,
    TD_FOLD_MIN,
    TD_FOLD_L1,
    TD_FOLD_SUM_OF_SQUARES,
    TD_FOLD_L2, /* This and the rest are for floats. */
    TD_FOLD_LOG_SUM,
    TD_FOLD_LOG_SUM_EXP,
} td_fold_kind;

/* For TD_TYPES_STORED and BOOL. */
static inline td_storage td_storage_of(td_type type) {
    return type == TD_FP32    ? TD_STORED_F32
           : type == TD_INT16 ? TD_STORED_I16
           : type == TD_INT8  ? TD_STORED_I8
                              : TD_STORED_U8;
}

static inline bool td_has_scale(const td_tensor *tensor) {
    return tensor->quant.count && td_type_in(tensor->type, TD_TYPES_QUANTISED | TD_TYPE(UINT16));
}

/* Gives output 0 the type of input 0, and its quantisation if it declares none. Each then has one
 * positive scale or none. */
td_status td_prep_output_like_input(td_prep *prep, const td_shape *shape);

/* For operators whose output has one possible quantisation. */
td_status td_expect_output_scale(td_prep *prep, float scale, int32_t zero_point);

/* `reduced` has a bit for each axis that is dropped, or kept with size 1. */
td_shape td_reduced_shape(const td_shape *input, unsigned reduced, bool keep_dims);

static inline td_lines td_lines_along(const td_shape *shape, int axis) {
    return (td_lines){td_shape_span(shape, 0, axis), (size_t)shape->dims[axis],
                      td_shape_span(shape, axis + 1, shape->rank)};
}

/* The attribute "axis" of input 0, by default its last. */
td_status td_attr_fold_axis(td_prep *prep, int *axis);
/* The axis of input 0 that input 1 names. */
td_status td_input_axis(td_prep *prep, int *axis);

/* A fold from input 0 to output 0. */
typedef struct td_folding {
    td_fold_kind kind;
    td_fold_fn *kernel;
    td_fold_stage stage; /* For one cell: see td_folding_stage. */
    int32_t input_zero_point;
    bool rescales;
    td_fold_fn *rescale; /* Follows an extreme whose output has another scale; or NULL. */
} td_folding;

/* For windows of up to `cells` and a kind that has a kernel, once the output is set. */
td_folding td_folding_of(const td_prep *prep, td_fold_kind kind, size_t cells,
                         td_activation activation);
/* The stage for a window of `cells` whose sum is divided by `divisor`. */
td_fold_stage td_folding_stage(const td_folding *folding, size_t cells, size_t divisor);
void td_folding_run(const td_folding *folding, td_fold_shape shape, const td_fold_stage *stage,
                    const void *input, void *output);

/* A stage that clamps to the range of a tensor's type and adds its zero point. */
td_fold_stage td_fold_stage_for(const td_tensor *output);

#endif
