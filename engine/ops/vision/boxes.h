/* Boxes, and operands that hold real numbers in any storage. */
#ifndef TD_ENGINE_OPS_VISION_BOXES_H
#define TD_ENGINE_OPS_VISION_BOXES_H

#include "base/half.h"
#include "engine/ops/common/common.h"

/* Of scores and features. Boxes may also be UINT16, which NNAPI gives the scale 1/8. */
#define TD_TYPES_SCORES (TD_TYPE(FP32) | TD_TYPES_8BIT)
/* Outputs whose shape is found by running cannot be converted around the operator. */
#define TD_TYPES_BOTH_FLOATS (TD_TYPE(FP32) | TD_TYPE(FP16))

/* Checks that a tensor is a float or quantised, and has `shape`, where TD_ANY_SIZE matches any
 * size.
 */
td_status td_expect_reals(td_prep *prep, const td_tensor *tensor, const td_shape *shape);
/* Sets an output of the type of `like`, and gives it that quantisation unless it has its own. */
td_status td_prep_real_output(td_prep *prep, int index, const td_tensor *like,
                              const td_shape *shape);

static inline float td_real_at(const td_tensor *tensor, size_t index) {
    if (tensor->type == TD_FP32)
        return ((const float *)tensor->data)[index];
    if (tensor->type == TD_FP16)
        return td_half_to_float(((const uint16_t *)tensor->data)[index]);
    int32_t stored = tensor->type == TD_UINT8  ? ((const uint8_t *)tensor->data)[index]
                     : tensor->type == TD_INT8 ? ((const int8_t *)tensor->data)[index]
                                               : ((const uint16_t *)tensor->data)[index];
    return (float)(stored - td_tensor_zero_point(tensor)) * td_tensor_scale(tensor);
}

/* Integers are saturated, and rounded with ties away from zero. */
void td_set_real(const td_tensor *tensor, size_t index, float value);

/* Two corners. Operators differ in whether x or y comes first. */
typedef struct td_box {
    float low[2], high[2];
} td_box;

/* The four elements from 4 * index on. */
td_box td_box_at(const td_tensor *tensor, size_t index);
void td_set_box(const td_tensor *tensor, size_t index, td_box box);

/* At run time: each element of an integer input must be an image's index, below `count`. */
td_status td_check_image_indices(td_run *run, const td_tensor *indices, size_t count);

/* Where the axes of a feature map lie. */
typedef struct td_map_layout {
    size_t images, height, width, channels;
    size_t image_stride, row_stride, column_stride, channel_stride;
} td_map_layout;

td_map_layout td_map_layout_of(const td_shape *shape, bool channels_first);

/* The attribute "layout": NHWC or NCHW. */
static inline bool td_attr_channels_first(td_prep *prep) {
    return td_attr_choice(prep, "layout", "NHWC NCHW", 0) == 1;
}

#define TD_ANY_MAP TD_SHAPE(TD_ANY_SIZE, TD_ANY_SIZE, TD_ANY_SIZE, TD_ANY_SIZE)

#endif
