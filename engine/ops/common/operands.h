/* What the operators that move data share in reading their operands and setting their outputs. */
#ifndef TD_ENGINE_OPS_COMMON_OPERANDS_H
#define TD_ENGINE_OPS_COMMON_OPERANDS_H

#include <inttypes.h>

#include "engine/ops/common/common.h"
#include "kernels/move.h"

#define TD_OPERANDS(least, most) .min_inputs = (least), .max_inputs = (most)

/* Types whose elements are their own bytes. */
#define TD_TYPES_PLAIN (TD_TYPES_ANY & ~TD_TYPE(STRING))

static inline size_t td_element_size(const td_tensor *tensor) {
    return td_types[tensor->type].size;
}

/* Sets an output that holds elements of `source`. One that the file leaves undeclared also takes
 * the source's scale. */
td_status td_output_from(td_prep *prep, int index, const td_tensor *source, const td_shape *shape);

/* Sets an output of indices: INT32 or INT64 as declared, or else of type `fallback`. */
td_status td_index_output(td_prep *prep, int index, td_type fallback, const td_shape *shape);

static inline void td_store_index(const td_tensor *tensor, size_t at, int64_t value) {
    if (tensor->type == TD_INT32)
        ((int32_t *)tensor->data)[at] = (int32_t)value;
    else
        ((int64_t *)tensor->data)[at] = value;
}

/* An attribute that names one of `rank` axes, perhaps from the end. */
td_status td_attr_axis(td_prep *prep, const char *name, int fallback, int rank, int *axis);
/* Reads a value input as the dimensions of a shape, which it does not check. */
td_status td_read_shape(td_prep *prep, const td_tensor *tensor, td_shape *shape);
/* Reads a value input of exactly `count` integers. */
td_status td_read_exactly(td_prep *prep, const td_tensor *tensor, int count, int64_t *values);
/* Turns axes, which may be negative but not repeated, into one bit each. */
td_status td_axis_set(td_prep *prep, const int64_t *axes, int count, int rank, unsigned *set);
/* A single element of `type`, in a tensor of any rank. */
td_status td_expect_scalar(td_prep *prep, const td_tensor *tensor, td_type type);

/* Appends dimensions `first` up to `end` of `source`, unless that passes TD_MAX_RANK. */
td_status td_append_dims(td_prep *prep, td_shape *shape, const td_shape *source, int first,
                         int end);
/* `source` with one more axis, of `size`, at `axis`; and with one fewer. */
td_status td_insert_axis(td_prep *prep, const td_shape *source, int axis, int64_t size,
                         td_shape *shape);
td_shape td_without_axes(const td_shape *source, unsigned set);

/* Whether every input from `first` on is constant or left out. */
bool td_constant_from(const td_prep *prep, int first);

td_pattern td_pattern_of(const void *element, size_t size);
/* The stored form of real zero. */
td_pattern td_zero_pattern(const td_tensor *tensor);

#endif
