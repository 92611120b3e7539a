/* Experimental operators that the standard dropped at opset 10, and that early exporters wrote. */
#include "engine/formats/onnx/lowering.h"

static int lower_affine(td_onnx_node *node) {
    td_builder *b = node->builder;
    int scaled = td_build_scaled(b, td_onnx_input(node, 0), td_onnx_real(node, "alpha", 1));
    return td_build_with_number(b, "ADD", scaled, td_onnx_real(node, "beta", 0));
}

static int lower_scale(td_onnx_node *node) {
    return td_build_scaled(node->builder, td_onnx_input(node, 0), td_onnx_real(node, "scale", 1));
}

static int lower_image_scaler(td_onnx_node *node) {
    td_builder *b = node->builder;
    int scaled = lower_scale(node),
        bias = td_build_cast(b, td_onnx_attr_value(node, "bias"), td_type_of(b, scaled));
    td_shape shape = td_shape_of(b, bias);
    if (bias == TD_NO_VALUE || td_known_count(&shape) == 0)
        return scaled;
    return TD_OP(b, "ADD", scaled, TD_OP(b, "RESHAPE", bias, TD_LIST(b, -1, 1, 1)));
}

/* alpha * f(beta * x). */
static int lower_stretched_function(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_build_scaled(b, td_onnx_input(node, 0), td_onnx_real(node, "beta", 1));
    return td_build_scaled(b, TD_OP(b, node->rule->op, x), td_onnx_real(node, "alpha", 1));
}

static int lower_crop(td_onnx_node *node) {
    enum { LEFT, TOP, RIGHT, BOTTOM, SIDES };
    td_builder *b = node->builder;
    int64_t border[SIDES], size[2];
    td_onnx_ints(node, "border", border, SIDES, 0);
    td_onnx_ints(node, "scale", size, 2, 0);
    int x = td_onnx_input(node, 0), starts = TD_LIST(b, 0, 0, border[TOP], border[LEFT]);
    if (td_onnx_find_attr(node, "scale"))
        return TD_OP(b, "SLICE", x, starts, TD_LIST(b, -1, -1, size[0], size[1]));
    int ends =
        TD_OP(b, "SUB", TD_OP(b, "SHAPE", x), TD_LIST(b, 0, 0, border[BOTTOM], border[RIGHT]));
    return TD_OP(b, "ONNX_SLICE", x, starts, TD_OP(b, "RELU", ends));
}

const td_onnx_rule td_onnx_retired_rules[] = {
    {"Affine", .lower = lower_affine},
    {"Scale", .lower = lower_scale},
    {"ImageScaler", .lower = lower_image_scaler},
    {"ScaledTanh", .op = "TANH", .lower = lower_stretched_function},
    {"ParametricSoftplus", .op = "SOFTPLUS", .lower = lower_stretched_function},
    {"Crop", .lower = lower_crop},
    {"DynamicSlice", .op = "Slice", .lower = td_onnx_lower_alias},
    {0},
};
