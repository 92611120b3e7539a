/* To and from integers. The QLinear operators of other families are written out with these parts,
 * as a real operator between the two, which the qdq pass folds back onto the integers. */
#include "engine/formats/onnx/reader.h"

enum { SCALE = 1, ZERO_POINT };

int td_onnx_dequantise(const td_onnx_node *node, int first, int64_t axis) {
    return TD_OP_TRIMMED(node->builder, "ONNX_DEQUANTIZE_LINEAR", TD_ATTRS(TD_INT("axis", axis)),
                         td_onnx_input(node, first), td_onnx_input(node, first + SCALE),
                         td_onnx_input(node, first + ZERO_POINT));
}

int td_onnx_quantise(const td_onnx_node *node, int real, int first) {
    td_builder *b = node->builder;
    int scale = td_onnx_input(node, first), zero_point = td_onnx_input(node, first + 1);
    td_type type = td_type_of(b, td_onnx_either(zero_point, td_onnx_input(node, 0)));
    return td_build_trimmed(b, (td_call_spec){"ONNX_QUANTIZE_LINEAR",
                                              TD_INPUTS(real, scale, zero_point), .type = type});
}

int td_onnx_centre(td_builder *b, int stored, int zero_point, td_type type) {
    int wide = td_build_cast(b, stored, type);
    return td_build_if_given(b, "SUB", wide, td_build_cast(b, zero_point, type));
}

static int convert(td_onnx_node *node, td_type type) {
    td_attrs attrs = TD_ATTRS(td_onnx_pass(node, "axis"), td_onnx_pass(node, "block_size"));
    return td_build_op(node->builder, &(td_call_spec){node->rule->op, node->inputs,
                                                      node->input_count, attrs, type});
}

static int lower_quantise(td_onnx_node *node) {
    td_builder *b = node->builder;
    int zero_point = td_onnx_input(node, ZERO_POINT);
    if (zero_point == TD_NO_VALUE)
        return convert(node, td_onnx_type_attr(node, "output_dtype", TD_UINT8));
    if (td_onnx_note_of(node->reader, zero_point)->is_packed)
        return td_build_fail(b, TD_UNSUPPORTED, "only constants may have fewer than 8 bits");
    return convert(node, td_type_of(b, zero_point));
}

static int lower_dequantise(td_onnx_node *node) {
    if (node->input_count <= SCALE)
        return TD_NO_VALUE;
    td_type type =
        td_onnx_type_attr(node, "output_dtype", td_type_of(node->builder, node->inputs[SCALE]));
    node->inputs[SCALE] = td_onnx_widen(node, node->inputs[SCALE]);
    return td_onnx_narrow(node, convert(node, td_onnx_is_half(type) ? TD_FP32 : type), type);
}

const td_onnx_rule td_onnx_quantisation_rules[] = {
    {"QuantizeLinear", .op = "ONNX_QUANTIZE_LINEAR", .lower = lower_quantise},
    {"DequantizeLinear", .op = "ONNX_DEQUANTIZE_LINEAR", .lower = lower_dequantise,
     .keeps_halves = true},
    {"DynamicQuantizeLinear", .op = "ONNX_DYNAMIC_QUANTIZE_LINEAR"},
    {0},
};
