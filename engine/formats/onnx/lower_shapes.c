/* Constants, and operators that read or change shapes. */
#include "engine/formats/onnx/lowering.h"

static int lower_constant(td_onnx_node *node) {
    /* Its one attribute is "value", "value_floats", "sparse_value" or the like. */
    for (int i = 0; i < node->attr_count; i++)
        if (strstr(node->attrs[i].value.name, "value"))
            return td_onnx_attr_value(node, node->attrs[i].value.name);
    return TD_NO_VALUE;
}

static int lower_constant_of_shape(td_onnx_node *node) {
    td_builder *b = node->builder;
    int given = td_onnx_attr_value(node, "value");
    int filler =
        given == TD_NO_VALUE ? td_build_number(b, TD_FP32, 0) : td_build_as_scalar(b, given);
    int y = TD_OP(b, "FILL", td_onnx_input(node, 0), td_onnx_widen(node, filler));
    return td_onnx_narrow(node, y, td_type_of(b, filler));
}

static int lower_identity(td_onnx_node *node) {
    return td_onnx_input(node, 0);
}

static int lower_size(td_onnx_node *node) {
    td_builder *b = node->builder;
    return TD_OP(b, "REDUCE_PROD", TD_OP(b, "SHAPE", td_onnx_input(node, 0)));
}

static int lower_reshape(td_onnx_node *node) {
    td_attrs attrs = TD_ATTRS(TD_INT("zero_copies_dimension", !td_onnx_int(node, "allowzero", 0)),
                              TD_INT("strict", 1));
    return TD_OP_TRIMMED(node->builder, "RESHAPE", attrs, td_onnx_input(node, 0),
                         td_onnx_input_or_attr(node, 1, "shape"));
}

static int lower_flatten(td_onnx_node *node) {
    return td_onnx_forward(node, "ONNX_FLATTEN",
                           TD_ATTRS(TD_INT("axis", td_onnx_int(node, "axis", 1))));
}

static int lower_with_axes(td_onnx_node *node) {
    return TD_OP_TRIMMED(node->builder, node->rule->op, TD_NO_ATTRS, td_onnx_input(node, 0),
                         td_onnx_input_or_attr(node, 1, "axes"));
}

static int lower_expand(td_onnx_node *node) {
    return td_onnx_forward(node, "BROADCAST_TO", TD_ATTRS(TD_INT("both_ways", 1)));
}

const td_onnx_rule td_onnx_shape_rules[] = {
    {"Constant", .lower = lower_constant},
    {"ConstantOfShape", .lower = lower_constant_of_shape},
    {"Identity", .lower = lower_identity, .keeps_halves = true},
    {"Shape", .op = "SHAPE"},
    {"Size", .lower = lower_size},
    {"Reshape", .lower = lower_reshape},
    {"Flatten", .lower = lower_flatten},
    {"Squeeze", .op = "SQUEEZE", .lower = lower_with_axes},
    {"Unsqueeze", .op = "EXPAND_DIMS", .lower = lower_with_axes},
    {"Expand", .lower = lower_expand},
    {"Tile", .op = "TILE"},
    {0},
};
