/* Checks and derivations that many operators' prepare functions share. Messages name the tensor. */
#ifndef TD_ENGINE_OPS_COMMON_COMMON_H
#define TD_ENGINE_OPS_COMMON_COMMON_H

#include "engine/ops/common/infer.h"
#include "engine/ops/common/rows.h"
#include "engine/ops/operands.h"

/* ---- Operands ---- */

td_status td_expect_type(td_prep *prep, const td_tensor *tensor, uint32_t types);
td_status td_expect_rank(td_prep *prep, const td_tensor *tensor, int min_rank, int max_rank);
td_status td_expect_shape(td_prep *prep, const td_tensor *tensor, const td_shape *shape);
/* One scale, above zero. */
td_status td_expect_quantised(td_prep *prep, const td_tensor *tensor);

/* Brings an axis in -rank..rank-1 into 0..rank-1. */
td_status td_resolve_axis(td_prep *prep, int64_t axis, int rank, int *resolved);

/* Reads a value input of at most `capacity` integers, of any integer type and shape. */
td_status td_read_ints(td_prep *prep, const td_tensor *tensor, int64_t *values, int capacity,
                       int *count);
/* Reads a value input that holds exactly one integer. */
td_status td_read_int(td_prep *prep, const td_tensor *tensor, int64_t *value);

/* The type that the file declares for an output, or `fallback` if it declares none. */
static inline td_type td_declared_type(const td_prep *prep, int index, td_type fallback) {
    return prep->outputs[index]->type == TD_UNTYPED ? fallback : prep->outputs[index]->type;
}

/* ---- Broadcasting ---- */

/* NumPy's rule. `result` may be `a` or `b`. */
td_status td_broadcast_shapes(td_prep *prep, const td_shape *a, const td_shape *b,
                              td_shape *result);
/* The element strides with which `shape` is read along each axis of `result`: 0 where it repeats.
 */
void td_broadcast_strides(const td_shape *shape, const td_shape *result, size_t *strides);

/* ---- Fused activations ---- */

typedef enum td_activation {
    TD_ACTIVATION_NONE,
    TD_ACTIVATION_RELU,
    TD_ACTIVATION_RELU_N1_TO_1,
    TD_ACTIVATION_RELU6,
    TD_ACTIVATION_TANH,
    TD_ACTIVATION_SIGN_BIT,
    TD_ACTIVATION_SIGMOID,
    /* Only td_attr_layer_activation gives these. */
    TD_ACTIVATION_GELU,
    TD_ACTIVATION_GELU_TANH,
    TD_ACTIVATION_SILU,
    TD_ACTIVATION_HARD_SWISH,
} td_activation;

/* The attribute "fused_activation_function". */
td_activation td_attr_activation(td_prep *prep);
/* The same, for an operator whose epilogue can also apply a function. */
td_activation td_attr_layer_activation(td_prep *prep);

typedef struct td_real_range {
    float min, max;
} td_real_range;

typedef struct td_int_range {
    int32_t min, max;
} td_int_range;

/* The clamp that an activation stands for: infinite, or the range of the type, for one that is no
 * clamp, as in TFLite. `output` is a quantised tensor of at most 32 bits, with its type set. */
td_real_range td_activation_range(td_activation activation);
td_int_range td_activation_range_quantised(td_activation activation, const td_tensor *output);

/* ---- Sliding windows ---- */

typedef struct td_window_axis {
    int64_t input, output, size, stride, dilation;
    int64_t pad; /* Before the first input cell. */
    int64_t pad_after;
} td_window_axis;

typedef struct td_window {
    td_window_axis y, x;
} td_window;

typedef enum td_padding { TD_PADDING_SAME, TD_PADDING_VALID, TD_PADDING_SAME_LOWER } td_padding;

/* The attribute "padding". */
td_padding td_attr_padding(td_prep *prep);

/* The attribute "strict": an empty tensor excuses nothing, as in ONNX Runtime. TFLite gives an
 * empty result for a window that does not fit, an index into nothing or a size that cannot be
 * inferred. */
static inline bool td_attr_strict(td_prep *prep) {
    return td_attr_flag(prep, "strict", false);
}

/* Given the rest of one axis, sets its output size and adds to its pads what `padding` needs. */
td_status td_lay_window(td_prep *prep, td_padding padding, td_window_axis *axis);

#define TD_WINDOW_ATTRIBUTES                                                                       \
    "padding pads stride_h stride_w dilation_h_factor dilation_w_factor strict"

/* Lays a window of `height` by `width` over an NHWC shape, following TD_WINDOW_ATTRIBUTES.
 * `padding` is SAME, VALID or SAME_LOWER (the odd cell first); `pads` is top, left, bottom and
 * right, and adds to it. Sizes, strides, dilations and pads are all below 2^31. */
td_status td_prepare_window(td_prep *prep, const td_shape *input, int64_t height, int64_t width,
                            td_window *window);

/* The same without laying it: no output size, and only the explicit pads. */
td_status td_read_window(td_prep *prep, const td_shape *input, int64_t height, int64_t width,
                         td_window *window);

/* Checks the optional attribute "groups" against an NHWC input, with `each` channels to a group. */
td_status td_expect_groups(td_prep *prep, const td_tensor *input, int64_t each);

static inline td_band td_window_band(const td_window *window) {
    const td_window_axis *y = &window->y;
    return (td_band){y->stride, y->pad, (y->size - 1) * y->dilation + 1};
}

#endif
