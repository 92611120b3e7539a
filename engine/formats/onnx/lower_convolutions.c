/* Convolutions: plain, on integers, and transposed. */
#include "engine/formats/onnx/window.h"

typedef struct convolution {
    td_onnx_window window;
    int64_t groups;
    const char *op;
    int x, weights;   /* With channels last, as `op` takes them. */
    int channel_axis; /* Of those weights. */
} convolution;

/* Sets all but what depends on the engine's operator. */
static bool read_convolution(const td_onnx_node *node, int x, int weights, convolution *self) {
    if (!td_onnx_read_window(node, weights, &self->window))
        return false;
    td_onnx_ints(node, "group", &self->groups, 1, 1);
    self->op = self->window.axes == 3 ? "CONV_3D" : "CONV_2D";
    self->x = td_build_channels_last(node->builder, x, self->window.axes + 2);
    return td_build_ok(node->builder);
}

/* ONNX's weights are [output channels, input channels of a group, taps...]. */
static bool prepare_convolution(const td_onnx_node *node, int x, int weights, convolution *self) {
    td_builder *b = node->builder;
    if (!read_convolution(node, x, weights, self))
        return false;
    int axes = self->window.axes;
    td_shape filter = td_shape_of(b, weights);
    bool is_depthwise = axes < 3 && self->groups > 1 && td_known_size(&filter, 1) == 1 &&
                        td_known_is_constant(b->subgraph, weights);
    static const int64_t plain[][5] = {{0, 2, 1}, {0, 2, 3, 1}, {2, 3, 4, 1, 0}};
    static const int64_t depthwise[][5] = {{1, 2, 0}, {1, 2, 3, 0}};
    if (is_depthwise)
        self->op = "DEPTHWISE_CONV_2D";
    self->channel_axis = is_depthwise ? 3 : 0;
    self->weights =
        td_onnx_permute(node, weights, (is_depthwise ? depthwise : plain)[axes - 1], axes + 2);
    return td_build_ok(b);
}

/* The result has its channels last. */
static int convolve(td_builder *b, const convolution *self, int weights, int bias, td_type type) {
    const td_onnx_window *window = &self->window;
    int x = td_onnx_add_height(b, window, self->x);
    td_call_spec call = {self->op, TD_INPUTS(x, td_onnx_add_height(b, window, weights), bias),
                         .type = type};
    call.attrs = TD_ATTRS(TD_INT("groups", self->groups), TD_INT("strict", 1));
    return td_onnx_drop_height(b, window, td_onnx_slide(b, window, call));
}

static int convolve_reals(td_onnx_node *node, int x, int weights, int bias) {
    convolution self;
    if (!prepare_convolution(node, x, weights, &self))
        return TD_NO_VALUE;
    int y = convolve(node->builder, &self, self.weights, bias, TD_UNTYPED);
    return td_build_channels_first(node->builder, y, self.window.axes + 2);
}

static int lower_conv(td_onnx_node *node) {
    return convolve_reals(node, td_onnx_input(node, 0), td_onnx_input(node, 1),
                          td_onnx_input(node, 2));
}

static int lower_qlinear_conv(td_onnx_node *node) {
    enum { X, X_SCALE, WEIGHTS = 3, WEIGHT_SCALE, Y_SCALE = 6, BIAS = 8 };
    td_builder *b = node->builder;
    int x = td_onnx_dequantise(node, X, 1), weights = td_onnx_dequantise(node, WEIGHTS, 0);
    int bias = td_build_cast(b, td_onnx_input(node, BIAS), TD_FP32);
    if (bias != TD_NO_VALUE)
        bias =
            TD_OP(b, "MUL", bias,
                  TD_OP(b, "MUL", td_onnx_input(node, X_SCALE), td_onnx_input(node, WEIGHT_SCALE)));
    return td_onnx_quantise(node, convolve_reals(node, x, weights, bias), Y_SCALE);
}

/* What is added before and after the depth of a volume, given how far a window reaches. */
static int depth_padding(td_builder *b, const td_onnx_window *window, int depth, int reach) {
    bool is_lower = strcmp(window->padding, "SAME_LOWER") == 0;
    if (!is_lower && strcmp(window->padding, "SAME") != 0)
        return TD_LIST(b, window->pads[0], window->pads[3]);
    int past_last = td_build_with_number(b, "FLOOR_MOD", td_build_with_number(b, "SUB", depth, 1),
                                         (double)window->strides[0]);
    int total = TD_OP(b, "RELU", TD_OP(b, "SUB", reach, past_last));
    int less = td_build_with_number(b, "DIV", total, 2), more = TD_OP(b, "SUB", total, less);
    return is_lower ? TD_JOIN(b, more, less) : TD_JOIN(b, less, more);
}

/* The engine's integer layers have two axes. The slices that a window covers become channels of one
 * image, and each place of the window another image of the batch. */
static int convolve_integer_volume(td_onnx_node *node, const td_onnx_window *window) {
    enum { X, WEIGHTS, X_ZERO, WEIGHT_ZERO };
    td_builder *b = node->builder;
    int x = td_onnx_input(node, X), weights = td_onnx_input(node, WEIGHTS), any = TD_LIST(b, -1);
    int taps = td_build_size(b, weights, 2), dilation = td_build_int(b, window->dilations[0]);
    int reach = TD_OP(b, "MUL", td_build_with_number(b, "SUB", taps, 1), dilation);
    int amounts = depth_padding(b, window, td_build_size(b, x, 2), reach);
    int padded = TD_ONNX_APPLY(node, "Pad", TD_NO_ATTRS, x, amounts, td_onnx_input(node, X_ZERO),
                               TD_LIST(b, 2));
    int starts =
        TD_OP(b, "RANGE", td_build_int(b, 0), TD_OP(b, "SUB", td_build_size(b, padded, 2), reach),
              td_build_int(b, window->strides[0]));
    int places = TD_OP(b, "ADD", td_build_unsqueeze(b, starts, 1),
                       TD_OP(b, "MUL", td_build_iota(b, taps), dilation));
    int slices =
        TD_OP(b, "TRANSPOSE", td_build_gather(b, padded, places, 2), TD_LIST(b, 0, 2, 1, 3, 4, 5));
    int channels = TD_OP(b, "MUL", td_build_size(b, x, 1), taps);
    int images = TD_OP(b, "RESHAPE", slices, TD_JOIN(b, any, channels, td_build_sizes(b, x, 3, 5)));
    int filters = td_build_reshape(b, weights,
                                   TD_JOIN(b, TD_LIST(b, 0, -1), td_build_sizes(b, weights, 3, 5)));

    const int64_t pads[] = {window->pads[1], window->pads[2], window->pads[4], window->pads[5]};
    td_attrs attrs = TD_ATTRS(
        TD_INTS("kernel_shape", window->size + 1, 2), TD_INTS("strides", window->strides + 1, 2),
        TD_INTS("dilations", window->dilations + 1, 2), TD_INTS("pads", pads, 4),
        td_onnx_pass(node, "auto_pad"), td_onnx_pass(node, "group"));
    int sums = TD_ONNX_APPLY(node, "ConvInteger", attrs, images, filters,
                             td_onnx_input(node, X_ZERO), td_onnx_input(node, WEIGHT_ZERO));
    int volumes = TD_OP(b, "RESHAPE", sums,
                        TD_JOIN(b, any, TD_OP(b, "SHAPE", starts), td_build_sizes(b, sums, 1, 4)));
    return TD_OP(b, "TRANSPOSE", volumes, TD_LIST(b, 0, 2, 1, 3, 4));
}

static int lower_conv_integer(td_onnx_node *node) {
    td_builder *b = node->builder;
    td_onnx_window window;
    if (td_onnx_read_window(node, td_onnx_input(node, 1), &window) && window.axes == 3)
        return convolve_integer_volume(node, &window);
    int x = td_onnx_centre(b, td_onnx_input(node, 0), td_onnx_input(node, 2), TD_INT16);
    int zero_points = td_onnx_input(node, 3), attached = TD_NO_VALUE;
    convolution self;
    if (!prepare_convolution(node, x, td_onnx_input(node, 1), &self))
        return TD_NO_VALUE;
    if (self.window.axes == 2)
        attached = td_onnx_attach_zero_points(node, self.weights, zero_points, self.channel_axis);
    int sums = convolve(b, &self, td_onnx_either(attached, self.weights), TD_NO_VALUE, TD_INT32);
    if (attached == TD_NO_VALUE && zero_points != TD_NO_VALUE) {
        int ones = TD_OP(b, "FILL", TD_OP(b, "SHAPE", self.weights),
                         td_build_number_like(b, self.weights, 1));
        int totals = convolve(b, &self, ones, TD_NO_VALUE, TD_INT32);
        sums =
            TD_OP(b, "SUB", sums, TD_OP(b, "MUL", totals, td_build_cast(b, zero_points, TD_INT32)));
    }
    return td_build_channels_first(b, sums, self.window.axes + 2);
}

/* ---- Transposed, with weights of [input channels, output channels of a group, taps...] ---- */

/* Puts `stride` - 1 zeros after each element along an axis. */
static int spread(td_builder *b, int x, int rank, int axis, int64_t stride) {
    if (stride == 1)
        return x;
    int64_t pairs[TD_MAX_RANK][2] = {0};
    pairs[axis + 1][1] = stride - 1;
    int amounts = td_build_constant(b, TD_INT64, TD_SHAPE(rank + 1, 2), pairs);
    int padded = TD_OP(b, "PAD", td_build_unsqueeze(b, x, axis + 1), amounts);
    int length = TD_OP(b, "MUL", td_build_size(b, x, axis), td_build_int(b, stride));
    return TD_OP(
        b, "RESHAPE", padded,
        TD_JOIN(b, td_build_sizes(b, x, 0, axis), length, td_build_sizes(b, x, axis + 1, rank)));
}

/* For each spatial axis, how much is cut from either end of the whole result. */
typedef struct margins {
    int before, after;
} margins;

/* `excess` is how far the whole result reaches beyond the input's size times the stride. */
static margins find_margins(td_onnx_node *node, const td_onnx_window *window, int excess) {
    td_builder *b = node->builder;
    size_t axes = (size_t)window->axes;
    int asked = td_onnx_attr_value(node, "output_shape"), cut = excess;
    bool is_upper = td_onnx_text_is(node, "auto_pad", "SAME_UPPER");
    if (asked == TD_NO_VALUE && !is_upper && !td_onnx_text_is(node, "auto_pad", "SAME_LOWER"))
        return (margins){td_build_list(b, window->pads, axes),
                         td_build_list(b, window->pads + axes, axes)};
    if (asked != TD_NO_VALUE) {
        int sizes = td_build_sizes(b, td_onnx_input(node, 0), 2, TD_MAX_RANK);
        int stretched = TD_OP(b, "MUL", sizes, td_build_list(b, window->strides, axes));
        cut = TD_OP(b, "SUB", TD_OP(b, "ADD", stretched, excess), asked);
    }
    int shared = TD_OP(b, "MAXIMUM", cut, td_build_int(b, 0));
    int half = TD_OP(b, "FLOOR_DIV", shared, td_build_int(b, 2));
    int before = is_upper ? half : TD_OP(b, "SUB", shared, half);
    return (margins){before, TD_OP(b, "SUB", cut, before)};
}

/* The pairs for PAD that make a plain convolution of the spread input give the right size. */
static int spread_padding(td_onnx_node *node, const td_onnx_window *window) {
    td_builder *b = node->builder;
    size_t axes = (size_t)window->axes;
    int64_t overhang[TD_ONNX_MAX_SPATIAL];
    td_onnx_ints(node, "output_padding", overhang, window->axes, 0);
    for (size_t axis = 0; axis < axes; axis++)
        overhang[axis] -= window->strides[axis] - 1;
    int taps = td_build_sizes(b, td_onnx_input(node, 1), 2, TD_MAX_RANK);
    int reach = TD_OP(b, "MUL", TD_OP(b, "SUB", taps, td_build_int(b, 1)),
                      td_build_list(b, window->dilations, axes));
    int excess = TD_OP(b, "ADD", reach, td_build_list(b, overhang, axes));
    margins cut = find_margins(node, window, excess);
    int pairs = TD_OP_WITH(b, "PACK", TD_ATTRS(TD_INT("axis", 1)),
                           TD_OP(b, "SUB", reach, cut.before), TD_OP(b, "SUB", excess, cut.after));
    /* The batch and the channels get none. */
    return TD_OP(b, "PAD", pairs,
                 td_build_constant(b, TD_INT64, TD_SHAPE(2, 2), (int64_t[]){1, 1, 0, 0}));
}

/* The weights of the plain convolution: reversed, with each group's inputs and outputs swapped. */
static int mirror_weights(td_builder *b, const convolution *self, int weights) {
    int groups = td_build_int(b, self->groups), any = TD_LIST(b, -1);
    int inputs = TD_OP(b, "DIV", td_build_size(b, weights, 0), groups);
    int grouped =
        TD_OP(b, "RESHAPE", weights, TD_JOIN(b, groups, inputs, td_build_size(b, weights, 1), any));
    int reversed = TD_OP(b, "REVERSE_V2", grouped, TD_LIST(b, 3));
    int swapped = TD_OP(b, "TRANSPOSE", reversed, TD_LIST(b, 0, 2, 3, 1));
    int taps = td_build_sizes(b, weights, 2, TD_MAX_RANK);
    int result = TD_OP(b, "RESHAPE", swapped, TD_JOIN(b, any, taps, inputs));
    return self->window.axes == 3 ? TD_OP(b, "TRANSPOSE", result, TD_LIST(b, 1, 2, 3, 4, 0))
                                  : result;
}

/* A plain convolution over the input with zeros between its elements. */
static int transpose_by_spreading(td_onnx_node *node, convolution *self) {
    td_builder *b = node->builder;
    td_onnx_window *window = &self->window;
    int weights = td_onnx_input(node, 1), padding = spread_padding(node, window);
    int x = self->x;
    for (int axis = 0; axis < window->axes; axis++) {
        x = spread(b, x, window->axes + 2, axis + 1, window->strides[axis]);
        window->strides[axis] = 1;
    }
    window->padding = "VALID";
    window->has_pads = false;
    self->x = TD_OP(b, "PAD", x, padding);
    return convolve(b, self, mirror_weights(b, self, weights), td_onnx_input(node, 2), TD_UNTYPED);
}

static int transpose_directly(td_onnx_node *node, const convolution *self) {
    static const int64_t orders[][4] = {{1, 2, 0}, {1, 2, 3, 0}};
    td_builder *b = node->builder;
    const td_onnx_window *window = &self->window;
    int64_t extra[2] = {0};
    td_onnx_ints(node, "output_padding", extra + 2 - window->axes, window->axes, 0);
    int weights =
        td_onnx_permute(node, td_onnx_input(node, 1), orders[window->axes - 1], window->axes + 2);
    weights = td_onnx_add_height(b, window, weights);
    int no_shape = td_build_list(b, NULL, 0), x = td_onnx_add_height(b, window, self->x);
    td_call_spec call = {"TRANSPOSE_CONV", TD_INPUTS(no_shape, weights, x, td_onnx_input(node, 2)),
                         .attrs =
                             TD_ATTRS(TD_INTS("output_padding", extra, 2), TD_INT("strict", 1))};
    return td_onnx_drop_height(b, window, td_onnx_slide(b, window, call));
}

static int lower_conv_transpose(td_onnx_node *node) {
    convolution self;
    if (!read_convolution(node, td_onnx_input(node, 0), td_onnx_input(node, 1), &self))
        return TD_NO_VALUE;
    bool is_plain =
        self.window.axes < 3 && self.groups == 1 && !td_onnx_find_attr(node, "output_shape");
    int y = is_plain ? transpose_directly(node, &self) : transpose_by_spreading(node, &self);
    return td_build_channels_first(node->builder, y, self.window.axes + 2);
}

const td_onnx_rule td_onnx_convolution_rules[] = {
    {"Conv", .lower = lower_conv},
    {"ConvTranspose", .lower = lower_conv_transpose},
    {"ConvInteger", .lower = lower_conv_integer},
    {"QLinearConv", .lower = lower_qlinear_conv},
    {0},
};
