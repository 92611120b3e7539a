/* Where each output pixel of a resize lies in its input. A rounding error can choose another pixel,
 * so each mode is computed as TFLite, or else ONNX Runtime, computes it. */
#ifndef TD_ENGINE_OPS_RESAMPLE_COORDINATES_H
#define TD_ENGINE_OPS_RESAMPLE_COORDINATES_H

#include "engine/ops/common/common.h"
#include "kernels/resize.h"

#define TD_COORDINATE_ATTRIBUTES                                                                   \
    "align_corners half_pixel_centers coordinate_transformation_mode scales"

#define TD_COORDINATE_MODES                                                                        \
    "asymmetric half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "                 \
    "tf_half_pixel_for_nn"

typedef struct td_resize_axis {
    size_t input, output;
    float scale; /* Output pixels to an input pixel. */
    int mode;    /* ONNX's, or else the next two apply. */
    bool align_corners, half_pixel_centers;
} td_resize_axis;

/* Reads those attributes, an NHWC input 0 and the size in input 1, which `scales` may replace. */
td_status td_read_resize_axes(td_prep *prep, td_resize_axis *y, td_resize_axis *x);

bool td_follows_tflite(const td_resize_axis *axis);
/* Input pixel i is at i. */
float td_resize_source(const td_resize_axis *axis, size_t position);
/* With `in_1024ths`, as TFLite's signed integer types have it. */
td_blend td_resize_blend(const td_resize_axis *axis, size_t position, bool in_1024ths);

typedef enum td_nearest_mode {
    TD_NEAREST_FLOOR,
    TD_NEAREST_CEIL,
    TD_NEAREST_TIES_DOWN,
    TD_NEAREST_TIES_UP,
    TD_NEAREST_CEIL_IF_SHRINKING, /* Otherwise the floor: ONNX before opset 11. */
} td_nearest_mode;

#define TD_NEAREST_MODES "floor ceil round_prefer_floor round_prefer_ceil ceil_if_shrinking"

uint32_t td_resize_nearest(const td_resize_axis *axis, size_t position, td_nearest_mode mode);
uint32_t td_nearest_pixel(const td_resize_axis *axis, float source, td_nearest_mode mode);

#endif
