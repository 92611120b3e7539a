/* Pools over windows and over whole images. */
#include "engine/formats/onnx/window.h"

/* The general operator takes any window, and tells positions, but is not vectorised. */
static int pool_generally(td_onnx_node *node, const char *mode) {
    node->input_count = TD_MIN(node->input_count, 1);
    td_type type = td_type_of(node->builder, td_onnx_input(node, 0));
    bool has_bytes = td_type_in(type, TD_TYPES_8BIT);
    if (has_bytes)
        node->inputs[0] = td_build_cast(node->builder, node->inputs[0], TD_FP32);
    int y = td_onnx_forward(node, "ONNX_POOL", TD_ATTRS(TD_TEXT("mode", mode)));
    return has_bytes ? td_build_cast(node->builder, y, type) : y;
}

static int pool(td_onnx_node *node, const char *op, td_attrs attrs, const char *general_mode) {
    td_builder *b = node->builder;
    td_onnx_window window;
    if (!td_onnx_read_window(node, TD_NO_VALUE, &window))
        return TD_NO_VALUE;
    if (window.axes == 3 || node->output_count > 1 ||
        td_type_of(b, td_onnx_input(node, 0)) == TD_FP64)
        return pool_generally(node, general_mode);
    int x = td_onnx_add_height(b, &window,
                               td_build_channels_last(b, td_onnx_input(node, 0), window.axes + 2));
    int y = td_onnx_slide(b, &window, (td_call_spec){op, TD_INPUTS(x), .attrs = attrs});
    return td_build_channels_first(b, td_onnx_drop_height(b, &window, y), window.axes + 2);
}

static int lower_max_pool(td_onnx_node *node) {
    return pool(node, "MAX_POOL_2D",
                TD_ATTRS(TD_INT("ceil_mode", td_onnx_int(node, "ceil_mode", 0))), "MAX");
}

static int lower_average_pool(td_onnx_node *node) {
    td_attrs attrs =
        TD_ATTRS(TD_INT("ceil_mode", td_onnx_int(node, "ceil_mode", 0)),
                 TD_INT("count_include_pad", td_onnx_int(node, "count_include_pad", 0)));
    return pool(node, "AVERAGE_POOL_2D", attrs, "MEAN");
}

static int lower_lp_pool(td_onnx_node *node) {
    return pool_generally(node, "LP");
}

static int unpooled_shape(td_onnx_node *node, int x) {
    td_builder *b = node->builder;
    int last = TD_OP(b, "SUB", td_build_sizes(b, x, 2, TD_MAX_RANK), td_build_int(b, 1));
    last = td_build_if_given(b, "MUL", last, td_onnx_attr_value(node, "strides"));
    int sizes = TD_OP(b, "ADD", last, td_onnx_attr_value(node, "kernel_shape"));
    int pads = td_onnx_attr_value(node, "pads");
    if (pads != TD_NO_VALUE)
        sizes = TD_OP(b, "SUB", sizes,
                      TD_OP(b, "SUM", TD_OP(b, "RESHAPE", pads, TD_LIST(b, 2, -1)), TD_LIST(b, 0)));
    return TD_JOIN(b, td_build_sizes(b, x, 0, 2), sizes);
}

static int lower_max_unpool(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0), shape = td_onnx_input(node, 2);
    if (shape == TD_NO_VALUE)
        shape = unpooled_shape(node, x);
    int count = td_build_as_vector(b, TD_OP(b, "REDUCE_PROD", shape));
    int zeros = TD_OP(b, "FILL", count, td_build_number_like(b, x, 0));
    int positions = td_build_as_vector(b, td_onnx_input(node, 1));
    int flat = TD_OP(b, "ONNX_SCATTER_ELEMENTS", zeros, positions, td_build_as_vector(b, x));
    return TD_OP(b, "RESHAPE", flat, shape);
}

static int lower_global_pool(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    return td_build_reduce(b, node->rule->op, x, td_build_axes_from(b, x, 2));
}

static int lower_global_lp_pool(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    double p = td_onnx_real(node, "p", 2);
    int powers = td_build_with_number(b, "POW", TD_OP(b, "ABS", x), p);
    int sums = td_build_reduce(b, "SUM", powers, td_build_axes_from(b, x, 2));
    return td_build_with_number(b, "POW", sums, 1 / p);
}

const td_onnx_rule td_onnx_pool_rules[] = {
    {"MaxPool", .lower = lower_max_pool},
    {"AveragePool", .lower = lower_average_pool},
    {"LpPool", .lower = lower_lp_pool},
    {"MaxUnpool", .lower = lower_max_unpool},
    {"GlobalAveragePool", .op = "MEAN", .lower = lower_global_pool},
    {"GlobalMaxPool", .op = "REDUCE_MAX", .lower = lower_global_pool},
    {"GlobalLpPool", .lower = lower_global_lp_pool},
    {0},
};
