#include "engine/ops/common/common.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

td_status td_expect_type(td_prep *prep, const td_tensor *tensor, uint32_t types) {
    if (td_type_in(tensor->type, types))
        return TD_OK;
    char expected[TD_TYPE_COUNT * 16] = "";
    int length = 0;
    for (td_type type = TD_BOOL; type < TD_TYPE_COUNT; type++)
        if (td_type_in(type, types))
            length += snprintf(expected + length, sizeof expected - (size_t)length, "%s%s",
                               length ? " or " : "", td_types[type].name);
    return td_prep_unsupported(prep, "tensor '%s' is %s; expected %s", tensor->name,
                               td_types[tensor->type].name, expected);
}

td_status td_expect_rank(td_prep *prep, const td_tensor *tensor, int min_rank, int max_rank) {
    if (tensor->shape.rank >= min_rank && tensor->shape.rank <= max_rank)
        return TD_OK;
    const td_shape_string shape = td_shape_text(&tensor->shape);
    if (min_rank == max_rank)
        return td_prep_fail(prep, "tensor '%s' has shape %s; expected rank %d", tensor->name,
                            shape.text, min_rank);
    return td_prep_fail(prep, "tensor '%s' has shape %s; expected rank %d to %d", tensor->name,
                        shape.text, min_rank, max_rank);
}

td_status td_expect_shape(td_prep *prep, const td_tensor *tensor, const td_shape *shape) {
    TD_REQUIRE(prep, td_shape_equal(&tensor->shape, shape), "tensor '%s' has shape %s; expected %s",
               tensor->name, td_shape_text(&tensor->shape).text, td_shape_text(shape).text);
    return TD_OK;
}

td_status td_expect_quantised(td_prep *prep, const td_tensor *tensor) {
    TD_REQUIRE(prep, tensor->quant.count == 1, "tensor '%s' has %zu scales; expected one",
               tensor->name, tensor->quant.count);
    TD_REQUIRE(prep, tensor->quant.scales[0] > 0, "tensor '%s' has scale 0; expected more",
               tensor->name);
    return TD_OK;
}

td_status td_resolve_axis(td_prep *prep, int64_t axis, int rank, int *resolved) {
    TD_REQUIRE(prep, axis >= -rank && axis < rank, "axis %" PRId64 " is outside rank %d", axis,
               rank);
    *resolved = (int)(axis < 0 ? axis + rank : axis);
    return TD_OK;
}

td_status td_read_ints(td_prep *prep, const td_tensor *tensor, int64_t *values, int capacity,
                       int *count) {
    if (!td_types[tensor->type].is_integer)
        return td_expect_type(prep, tensor, TD_TYPES_INDEX);
    size_t length = td_tensor_count(tensor);
    TD_REQUIRE(prep, length <= (size_t)capacity, "tensor '%s' has %zu values; expected at most %d",
               tensor->name, length, capacity);
    for (size_t i = 0; i < length; i++)
        values[i] = td_tensor_int(tensor, i);
    *count = (int)length;
    return TD_OK;
}

td_status td_read_int(td_prep *prep, const td_tensor *tensor, int64_t *value) {
    TD_REQUIRE(prep, td_tensor_count(tensor) == 1, "tensor '%s' has shape %s; expected one value",
               tensor->name, td_shape_text(&tensor->shape).text);
    return td_read_ints(prep, tensor, value, 1, &(int){0});
}

/* The size of `shape` along an axis of a result of `rank`, with which it is right-aligned. */
static int64_t aligned_size(const td_shape *shape, int rank, int axis) {
    axis -= rank - shape->rank;
    return axis < 0 ? 1 : shape->dims[axis];
}

td_status td_broadcast_shapes(td_prep *prep, const td_shape *a, const td_shape *b,
                              td_shape *result) {
    td_shape joined = {.rank = TD_MAX(a->rank, b->rank)};
    for (int axis = 0; axis < joined.rank; axis++) {
        int64_t x = aligned_size(a, joined.rank, axis), y = aligned_size(b, joined.rank, axis);
        TD_REQUIRE(prep, x == y || x == 1 || y == 1, "shapes %s and %s do not broadcast",
                   td_shape_text(a).text, td_shape_text(b).text);
        joined.dims[axis] = x == 1 ? y : x;
    }
    *result = joined;
    return td_shape_check(result, prep->error);
}

void td_broadcast_strides(const td_shape *shape, const td_shape *result, size_t *strides) {
    size_t stride = 1;
    for (int axis = result->rank - 1; axis >= 0; axis--) {
        size_t size = (size_t)aligned_size(shape, result->rank, axis);
        strides[axis] = size == 1 ? 0 : stride;
        stride *= size;
    }
}

#define ACTIVATIONS "NONE RELU RELU_N1_TO_1 RELU6 TANH SIGN_BIT SIGMOID"

td_activation td_attr_activation(td_prep *prep) {
    return td_attr_choice(prep, "fused_activation_function", ACTIVATIONS, TD_ACTIVATION_NONE);
}

td_activation td_attr_layer_activation(td_prep *prep) {
    return td_attr_choice(prep, "fused_activation_function",
                          ACTIVATIONS " GELU GELU_TANH SILU HARD_SWISH", TD_ACTIVATION_NONE);
}

td_real_range td_activation_range(td_activation activation) {
    switch (activation) {
    case TD_ACTIVATION_RELU:
        return (td_real_range){0, INFINITY};
    case TD_ACTIVATION_RELU_N1_TO_1:
        return (td_real_range){-1, 1};
    case TD_ACTIVATION_RELU6:
        return (td_real_range){0, 6};
    default:
        return (td_real_range){-INFINITY, INFINITY};
    }
}

static int32_t quantise_bound(float bound, const td_tensor *output) {
    const td_type_traits *traits = &td_types[output->type];
    double steps = bound == 0 ? 0 : (double)roundf(bound / td_tensor_scale(output));
    double min = fmax((double)traits->min, INT32_MIN), max = fmin((double)traits->max, INT32_MAX);
    return (int32_t)fmin(fmax(steps + td_tensor_zero_point(output), min), max);
}

td_int_range td_activation_range_quantised(td_activation activation, const td_tensor *output) {
    td_real_range range = td_activation_range(activation);
    return (td_int_range){quantise_bound(range.min, output), quantise_bound(range.max, output)};
}

td_padding td_attr_padding(td_prep *prep) {
    return td_attr_choice(prep, "padding", "SAME VALID SAME_LOWER", TD_PADDING_VALID);
}

static td_status check_axis(td_prep *prep, const td_window_axis *axis) {
    TD_REQUIRE(prep, axis->size >= 1 && axis->size <= INT32_MAX,
               "the window's size is %" PRId64 "; expected at least 1", axis->size);
    int64_t reach = (axis->size - 1) * axis->dilation + 1;
    TD_REQUIRE(prep, reach <= INT32_MAX, "the dilated window spans %" PRId64 " cells", reach);
    TD_REQUIRE(prep,
               axis->pad >= 0 && axis->pad_after >= 0 && axis->pad <= INT32_MAX / 2 &&
                   axis->pad_after <= INT32_MAX / 2,
               "pads of %" PRId64 " and %" PRId64 " are out of range", axis->pad, axis->pad_after);
    return TD_OK;
}

td_status td_lay_window(td_prep *prep, td_padding padding, td_window_axis *axis) {
    TD_TRY(check_axis(prep, axis));
    int64_t reach = (axis->size - 1) * axis->dilation + 1;
    int64_t extent = axis->input + axis->pad + axis->pad_after;
    bool is_valid = padding == TD_PADDING_VALID;
    bool fits = td_attr_strict(prep) ? extent >= (is_valid ? reach : 1)
                                     : !is_valid || extent + axis->stride > reach - axis->stride;
    TD_REQUIRE(prep, fits, "a window of %" PRId64 " does not fit an input of %" PRId64, reach,
               extent);
    if (is_valid) {
        axis->output = (extent + axis->stride - reach) / axis->stride;
        return TD_OK;
    }
    axis->output = (extent + axis->stride - 1) / axis->stride;
    int64_t total = TD_MAX((axis->output - 1) * axis->stride + reach - extent, 0);
    int64_t before = (total + (padding == TD_PADDING_SAME_LOWER)) / 2;
    axis->pad += before;
    axis->pad_after += total - before;
    return TD_OK;
}

td_status td_read_window(td_prep *prep, const td_shape *input, int64_t height, int64_t width,
                         td_window *window) {
    TD_REQUIRE(prep, input->rank == 4, "the input has shape %s; expected [N,H,W,C]",
               td_shape_text(input).text);
    int64_t pads[4] = {0};
    size_t pad_count = td_attr_ints(prep, "pads", pads, 4);
    TD_REQUIRE(prep, pad_count == 0 || pad_count == 4,
               "'pads' has %zu values; expected top, left, bottom and right", pad_count);
    window->y = (td_window_axis){
        .input = input->dims[1],
        .size = height,
        .stride = td_attr_int(prep, "stride_h", 1, 1, INT32_MAX),
        .dilation = td_attr_int(prep, "dilation_h_factor", 1, 1, INT32_MAX),
        .pad = pads[0],
        .pad_after = pads[2],
    };
    window->x = (td_window_axis){
        .input = input->dims[2],
        .size = width,
        .stride = td_attr_int(prep, "stride_w", 1, 1, INT32_MAX),
        .dilation = td_attr_int(prep, "dilation_w_factor", 1, 1, INT32_MAX),
        .pad = pads[1],
        .pad_after = pads[3],
    };
    TD_TRY(check_axis(prep, &window->y));
    return check_axis(prep, &window->x);
}

td_status td_prepare_window(td_prep *prep, const td_shape *input, int64_t height, int64_t width,
                            td_window *window) {
    TD_TRY(td_read_window(prep, input, height, width, window));
    td_padding padding = td_attr_padding(prep);
    TD_TRY(td_lay_window(prep, padding, &window->y));
    return td_lay_window(prep, padding, &window->x);
}

td_status td_expect_groups(td_prep *prep, const td_tensor *input, int64_t each) {
    int64_t groups = td_attr_int(prep, "groups", 0, 1, INT32_MAX), given = input->shape.dims[3];
    TD_REQUIRE(prep, !groups || given == groups * each,
               "its input has %" PRId64 " channels; expected %" PRId64, given, groups * each);
    return TD_OK;
}
