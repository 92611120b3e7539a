/* What ONNX Runtime's optimiser and quantiser write, in the domain com.microsoft. */
#include "engine/formats/onnx/lowering.h"

static int biased_gelu(td_onnx_node *node, bool is_approximate) {
    td_builder *b = node->builder;
    int x = td_build_if_given(b, "ADD", td_onnx_input(node, 0), td_onnx_input(node, 1));
    return TD_OP_WITH(b, "GELU", TD_ATTRS(TD_INT("approximate", is_approximate)), x);
}

static int lower_bias_gelu(td_onnx_node *node) {
    return biased_gelu(node, false);
}

static int lower_fast_gelu(td_onnx_node *node) {
    return biased_gelu(node, true);
}

static int lower_quick_gelu(td_onnx_node *node) {
    return td_onnx_forward(node, "SWISH", TD_ATTRS(TD_REAL_ATTR("alpha", td_onnx_real(node, "alpha", 1.702))));
}

static int lower_skip_layer_norm(td_onnx_node *node) {
    enum { X, SKIP, GAIN, SHIFT, BIAS };
    td_builder *b = node->builder;
    int x = td_build_if_given(b, "ADD", td_onnx_input(node, X), td_onnx_input(node, BIAS));
    int sum = TD_OP(b, "ADD", x, td_onnx_input(node, SKIP));
    td_onnx_set_output(node, 3, sum);
    td_attrs attrs = TD_ATTRS(TD_REAL_ATTR("epsilon", td_onnx_real(node, "epsilon", 1e-12)));
    return TD_OP_TRIMMED(b, "LAYER_NORM", attrs, sum, td_onnx_input(node, GAIN), td_onnx_input(node, SHIFT));
}

/* ---- On integers. Each tensor is followed by its scale and its zero point. ---- */

enum { FIRST = 0, SECOND = 3, THIRD = 6 };

static int lower_qlinear_binary(td_onnx_node *node) {
    int left = td_onnx_dequantise(node, FIRST, 1), right = td_onnx_dequantise(node, SECOND, 1);
    return td_onnx_quantise(node, TD_OP(node->builder, node->rule->op, left, right), THIRD);
}

static int lower_qlinear_sigmoid(td_onnx_node *node) {
    int x = td_onnx_dequantise(node, FIRST, 1);
    return td_onnx_quantise(node, TD_OP(node->builder, "LOGISTIC", x), SECOND);
}

static int lower_qlinear_leaky_relu(td_onnx_node *node) {
    td_attrs attrs = TD_ATTRS(TD_REAL_ATTR("alpha", td_onnx_real(node, "alpha", 0.01)));
    int x = td_onnx_dequantise(node, FIRST, 1);
    return td_onnx_quantise(node, TD_OP_WITH(node->builder, "LEAKY_RELU", attrs, x), SECOND);
}

static int lower_qlinear_global_average_pool(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_dequantise(node, FIRST, 1), axes = td_build_axes_from(b, x, 2);
    if (td_onnx_int(node, "channels_last", 0))
        axes = TD_OP(b, "SUB", axes, td_build_int(b, 1));
    return td_onnx_quantise(node, td_build_reduce(b, "MEAN", x, axes), SECOND);
}

/* With no scale for its output, that is real. */
static int lower_qgemm(td_onnx_node *node) {
    enum { BIAS = THIRD, Y_SCALE };
    td_builder *b = node->builder;
    int left = td_onnx_dequantise(node, FIRST, 1);
    int right = td_onnx_dequantise(node, SECOND, td_onnx_int(node, "transB", 0) ? 0 : 1);
    int bias = td_build_cast(b, td_onnx_input(node, BIAS), TD_FP32);
    if (bias != TD_NO_VALUE) {
        int unit = TD_OP(b, "MUL", td_onnx_input(node, FIRST + 1), td_onnx_input(node, SECOND + 1));
        bias = TD_OP(b, "MUL", bias, td_build_with_number(b, "MUL", unit, td_onnx_real(node, "alpha", 1)));
    }
    int y = td_onnx_gemm(node, left, right, bias);
    return td_onnx_input(node, Y_SCALE) == TD_NO_VALUE ? y : td_onnx_quantise(node, y, Y_SCALE);
}

const td_onnx_rule td_onnx_microsoft_rules[] = {
    {"Gelu", .op = "GELU"},
    {"BiasGelu", .lower = lower_bias_gelu},
    {"FastGelu", .lower = lower_fast_gelu},
    {"QuickGelu", .lower = lower_quick_gelu},
    {"SkipLayerNormalization", .lower = lower_skip_layer_norm},
    {"QLinearAdd", .op = "ADD", .lower = lower_qlinear_binary},
    {"QLinearMul", .op = "MUL", .lower = lower_qlinear_binary},
    {"QLinearSigmoid", .lower = lower_qlinear_sigmoid},
    {"QLinearLeakyRelu", .lower = lower_qlinear_leaky_relu},
    {"QLinearGlobalAveragePool", .lower = lower_qlinear_global_average_pool},
    {"QGemm", .lower = lower_qgemm},
    {0},
};
