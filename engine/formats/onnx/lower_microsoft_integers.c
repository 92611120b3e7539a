/* What ONNX Runtime's quantisers write, in the domain com.microsoft. In the QLinear operators, each
 * tensor is followed by its scale and its zero point. */
#include "engine/formats/onnx/lowering.h"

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
        bias = TD_OP(b, "MUL", bias,
                     td_build_with_number(b, "MUL", unit, td_onnx_real(node, "alpha", 1)));
    }
    int y = td_onnx_gemm(node, left, right, bias);
    return td_onnx_input(node, Y_SCALE) == TD_NO_VALUE ? y : td_onnx_quantise(node, y, Y_SCALE);
}

static int lower_qlinear_concat(td_onnx_node *node) {
    enum { Y_SCALE, Y_ZERO_POINT, FIRST_PART };
    int count = (node->input_count - FIRST_PART + SECOND - 1) / SECOND;
    int *parts = TD_POOL_NEW(&node->pool, int, (size_t)count);
    if (!td_build_allocated(node->builder, parts))
        return TD_NO_VALUE;
    for (int i = 0; i < count; i++)
        parts[i] = td_onnx_dequantise(node, FIRST_PART + i * SECOND, 1);
    return td_onnx_quantise(
        node, td_onnx_delegate(node, &(td_call_spec){"Concat", parts, .input_count = count}),
        Y_SCALE);
}

static int lower_qlinear_where(td_onnx_node *node) {
    int yes = td_onnx_dequantise(node, 1 + FIRST, 1), no = td_onnx_dequantise(node, 1 + SECOND, 1);
    return td_onnx_quantise(
        node, TD_OP(node->builder, "SELECT_V2", td_onnx_input(node, 0), yes, no), 1 + THIRD);
}

/* Before opset 13, Softmax worked on the matrix that `axis` divides the tensor into. */
static int lower_qlinear_softmax(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_dequantise(node, FIRST, 1), y;
    td_attrs axis = TD_ATTRS(TD_INT("axis", td_onnx_int(node, "axis", -1)));
    if (td_onnx_int(node, "opset", 13) >= 13)
        y = TD_OP_WITH(b, "SOFTMAX", axis, x);
    else
        y = TD_OP(b, "RESHAPE", TD_OP(b, "SOFTMAX", TD_OP_WITH(b, "ONNX_FLATTEN", axis, x)),
                  TD_OP(b, "SHAPE", x));
    return td_onnx_quantise(node, y, SECOND);
}

/* ---- Windows, whose images may have their channels last ---- */

/* The standard's operator in the rule, on the node's inputs but the first. */
static int slide(td_onnx_node *node, int x, int input_count, bool has_channels_last) {
    td_builder *b = node->builder;
    td_attr kernel = td_onnx_pass(node, "kernel_shape");
    int rank = kernel.name ? (int)TD_MIN(kernel.count + 2, TD_MAX_RANK)
                           : td_rank_of(b, td_onnx_input(node, SECOND));
    if (has_channels_last && rank < 3)
        return td_build_fail(b, TD_INVALID, "it needs the attribute 'kernel_shape'");
    node->inputs[0] = has_channels_last ? td_build_channels_first(b, x, rank) : x;
    int y = td_onnx_delegate(
        node, &(td_call_spec){node->rule->op, node->inputs, .input_count = input_count});
    return has_channels_last ? td_build_channels_last(b, y, rank) : y;
}

static int lower_qlinear_conv(td_onnx_node *node) {
    return slide(node, td_onnx_input(node, 0), node->input_count,
                 td_onnx_int(node, "channels_last", 0));
}

static int lower_qlinear_average_pool(td_onnx_node *node) {
    int stored = td_onnx_input(node, FIRST);
    int y =
        slide(node, td_onnx_dequantise(node, FIRST, 1), 1, td_onnx_int(node, "channels_last", 0));
    node->inputs[FIRST] = stored;
    return td_onnx_quantise(node, y, SECOND);
}

static int lower_nhwc_max_pool(td_onnx_node *node) {
    return slide(node, td_onnx_input(node, 0), 1, true);
}

/* ---- Quantised as they run ---- */

static bool has_one_scale(const td_builder *b, td_onnx_quantised x) {
    td_shape scale = td_shape_of(b, x.scale), zero = td_shape_of(b, x.zero_point);
    return scale.rank <= 1 && td_known_count(&scale) == 1 && td_rank_of(b, x.stored) >= 2 &&
           (x.zero_point == TD_NO_VALUE || td_known_count(&zero) == 1);
}

static int dequantised(td_builder *b, td_onnx_quantised x) {
    return TD_OP_TRIMMED(b, "ONNX_DEQUANTIZE_LINEAR", TD_NO_ATTRS, x.stored, x.scale, x.zero_point);
}

static int lower_matmul_to_float(td_onnx_node *node) {
    enum { LEFT, RIGHT, LEFT_SCALE, RIGHT_SCALE, LEFT_ZERO, RIGHT_ZERO, BIAS };
    td_onnx_quantised left = {td_onnx_input(node, LEFT), td_onnx_input(node, LEFT_SCALE),
                              td_onnx_input(node, LEFT_ZERO)};
    td_onnx_quantised right = {td_onnx_input(node, RIGHT), td_onnx_input(node, RIGHT_SCALE),
                               td_onnx_input(node, RIGHT_ZERO)};
    td_builder *b = node->builder;
    /* Two activations, as in attention, are multiplied as the file that it was made from has it. */
    bool are_activations = !td_known_is_constant(b->subgraph, right.stored) &&
                           has_one_scale(b, left) && has_one_scale(b, right);
    int product = are_activations
                      ? TD_OP(b, "BATCH_MATMUL", dequantised(b, left), dequantised(b, right))
                      : td_onnx_scaled_product(node, left, right);
    return td_build_if_given(b, "ADD", product, td_onnx_input(node, BIAS));
}

static int lower_dynamic_matmul(td_onnx_node *node) {
    enum { LEFT, RIGHT, RIGHT_SCALE, RIGHT_ZERO, BIAS };
    int made[3];
    td_build_node(
        node->builder,
        &(td_call_spec){"ONNX_DYNAMIC_QUANTIZE_LINEAR", TD_INPUTS(td_onnx_input(node, LEFT))}, made,
        3);
    td_onnx_quantised left = {made[0], made[1], made[2]};
    td_onnx_quantised right = {td_onnx_input(node, RIGHT), td_onnx_input(node, RIGHT_SCALE),
                               td_onnx_input(node, RIGHT_ZERO)};
    return td_build_if_given(node->builder, "ADD", td_onnx_scaled_product(node, left, right),
                             td_onnx_input(node, BIAS));
}

static int lower_matmul_integer16(td_onnx_node *node) {
    td_builder *b = node->builder;
    int left = td_onnx_input(node, 0), right = td_onnx_input(node, 1);
    bool is_unsigned = td_type_of(b, left) == TD_UINT16 && td_type_of(b, right) == TD_UINT16;
    int sums = TD_OP(b, "BATCH_MATMUL", td_build_cast(b, left, TD_INT32),
                     td_build_cast(b, right, TD_INT32));
    return td_build_cast(b, sums, is_unsigned ? TD_UINT32 : TD_INT32);
}

/* From [directions, inputs, gates], with a scale for each direction or for each of its gates. */
static int lstm_weights(td_onnx_node *node, int input, int scale) {
    td_builder *b = node->builder;
    int by_gate = TD_LIST(b, 0, -1, 1),
        stored = TD_OP(b, "TRANSPOSE", td_onnx_input(node, input), TD_LIST(b, 0, 2, 1));
    int centred = td_onnx_centre(
        b, stored, td_build_reshape(b, td_onnx_input(node, scale + 1), by_gate), TD_FP32);
    return TD_OP(b, "MUL", centred, td_build_reshape(b, td_onnx_input(node, scale), by_gate));
}

/* The weights are widened, and the activations are not quantised at all. */
static int lower_dynamic_lstm(td_onnx_node *node) {
    enum { WEIGHTS = 1, RECURRENT, WEIGHT_SCALE = 8, RECURRENT_SCALE = 10 };
    int inputs[WEIGHT_SCALE];
    for (int i = 0; i < WEIGHT_SCALE; i++)
        inputs[i] = td_onnx_input(node, i);
    inputs[WEIGHTS] = lstm_weights(node, WEIGHTS, WEIGHT_SCALE);
    inputs[RECURRENT] = lstm_weights(node, RECURRENT, RECURRENT_SCALE);
    return td_onnx_delegate(node, &(td_call_spec){"LSTM", inputs, .input_count = WEIGHT_SCALE});
}

const td_onnx_rule td_onnx_microsoft_integer_rules[] = {
    {"QuantizeLinear", .op = "QuantizeLinear", .lower = td_onnx_lower_alias, .keeps_halves = true},
    {"DequantizeLinear", .op = "DequantizeLinear", .lower = td_onnx_lower_alias,
     .keeps_halves = true},
    {"QLinearAdd", .op = "ADD", .lower = lower_qlinear_binary},
    {"QLinearMul", .op = "MUL", .lower = lower_qlinear_binary},
    {"QLinearSigmoid", .lower = lower_qlinear_sigmoid},
    {"QLinearLeakyRelu", .lower = lower_qlinear_leaky_relu},
    {"QLinearSoftmax", .lower = lower_qlinear_softmax},
    {"QLinearConcat", .lower = lower_qlinear_concat},
    {"QLinearWhere", .lower = lower_qlinear_where},
    {"QLinearConv", .op = "QLinearConv", .lower = lower_qlinear_conv},
    {"QLinearAveragePool", .op = "AveragePool", .lower = lower_qlinear_average_pool},
    {"QLinearGlobalAveragePool", .lower = lower_qlinear_global_average_pool},
    {"NhwcMaxPool", .op = "MaxPool", .lower = lower_nhwc_max_pool},
    {"QGemm", .lower = lower_qgemm},
    {"MatMulInteger16", .lower = lower_matmul_integer16},
    {"MatMulIntegerToFloat", .lower = lower_matmul_to_float, .typed_input = 2},
    {"DynamicQuantizeMatMul", .lower = lower_dynamic_matmul},
    {"DynamicQuantizeLSTM", .lower = lower_dynamic_lstm},
    {0},
};
