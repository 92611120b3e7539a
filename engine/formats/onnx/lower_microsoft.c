/* The fused layers that ONNX Runtime's optimiser writes, in the domain com.microsoft. Each is taken
 * apart into what it was made from, which the passes then fuse in their own way. */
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
    return td_onnx_forward(node, "SWISH",
                           TD_ATTRS(TD_REAL_ATTR("alpha", td_onnx_real(node, "alpha", 1.702))));
}

/* ---- Layers with an activation ---- */

static void expect_activation(const td_onnx_node *node, const char *name) {
    static const char *const known[] = {
        "Relu",     "LeakyRelu",      "Clip", "Sigmoid", "HardSigmoid", "HardSwish",
        "Tanh",     "ScaledTanh",     "Elu",  "Selu",    "Softplus",    "ParametricSoftplus",
        "Softsign", "ThresholdedRelu"};
    for (size_t i = 0; i < TD_COUNT_OF(known); i++)
        if (strcmp(name, known[i]) == 0)
            return;
    td_build_fail(node->builder, TD_UNSUPPORTED, "tensord does not support the activation '%.100s'",
                  name);
}

static int activate(td_onnx_node *node, int x, td_attrs parameters) {
    const char *name = td_onnx_text(node, "activation", NULL);
    if (!name)
        return x;
    expect_activation(node, name);
    return TD_ONNX_APPLY(node, name, parameters, x);
}

/* One of "activation_params" under the name that its operator gives it, or nothing. */
static td_attr listed_parameter(const td_onnx_node *node, size_t index, const char *name) {
    td_attr list = td_onnx_pass(node, "activation_params");
    if (list.kind != TD_ATTR_REALS || index >= list.count)
        return (td_attr){0};
    return (td_attr){name, TD_ATTR_REALS, 1, {.reals = list.reals + index}};
}

static int lower_fused_conv(td_onnx_node *node) {
    enum { X, WEIGHTS, BIAS, RESIDUAL };
    int y = TD_ONNX_DELEGATE(node, "Conv", td_onnx_input(node, X), td_onnx_input(node, WEIGHTS),
                             td_onnx_input(node, BIAS));
    bool is_clip = td_onnx_text_is(node, "activation", "Clip");
    return activate(node, td_build_if_given(node->builder, "ADD", y, td_onnx_input(node, RESIDUAL)),
                    TD_ATTRS(listed_parameter(node, 0, is_clip ? "min" : "alpha"),
                             listed_parameter(node, 1, is_clip ? "max" : "beta")));
}

static int lower_fused_gemm(td_onnx_node *node) {
    int y =
        td_onnx_gemm(node, td_onnx_input(node, 0), td_onnx_input(node, 1), td_onnx_input(node, 2));
    return activate(node, y,
                    TD_ATTRS(td_onnx_pass_as(node, "activation_alpha", "alpha"),
                             td_onnx_pass_as(node, "activation_beta", "beta"),
                             td_onnx_pass_as(node, "activation_gamma", "gamma")));
}

static int matmul_operand(td_onnx_node *node, int index, const char *batch_flag, const char *flag) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, index);
    if (td_onnx_int(node, batch_flag, 0))
        x = td_build_move_axis(b, x, 0, -2);
    if (!td_onnx_int(node, flag, 0) || td_rank_of(b, x) == 1)
        return x;
    return td_build_move_axis(b, x, -1, -2);
}

static int lower_fused_matmul(td_onnx_node *node) {
    int left = matmul_operand(node, 0, "transBatchA", "transA"),
        right = matmul_operand(node, 1, "transBatchB", "transB");
    int y = TD_ONNX_APPLY(node, "MatMul", TD_NO_ATTRS, left, right);
    return td_build_scaled(node->builder, y, td_onnx_real(node, "alpha", 1));
}

/* ---- Norms ---- */

static int norm_of_sum(td_onnx_node *node, const char *op, int shift, int bias) {
    enum { X, SKIP, GAIN, SUM_OUTPUT = 3 };
    td_builder *b = node->builder;
    int x = td_build_if_given(b, "ADD", td_onnx_input(node, X), bias);
    int sum = TD_OP(b, "ADD", x, td_onnx_input(node, SKIP));
    td_onnx_set_output(node, SUM_OUTPUT, sum);
    return td_onnx_norm(b, op, sum, td_onnx_input(node, GAIN), shift, -1,
                        td_onnx_real(node, "epsilon", 1e-12));
}

static int lower_skip_layer_norm(td_onnx_node *node) {
    enum { SHIFT = 3, BIAS };
    return norm_of_sum(node, "LAYER_NORM", td_onnx_input(node, SHIFT), td_onnx_input(node, BIAS));
}

static int lower_skip_rms_norm(td_onnx_node *node) {
    enum { BIAS = 3 };
    return norm_of_sum(node, "RMS_NORM", TD_NO_VALUE, td_onnx_input(node, BIAS));
}

/* ---- Embeddings. The quantised form has a scale and a zero point for each table and vector. ----
 */

enum { TOKENS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, GAIN, SHIFT, MASK, POSITIONS };
enum { TO_SCALE = 6, TO_ZERO_POINT = 11 };

static int as_real(td_onnx_node *node, int x, int input) {
    if (!td_types[td_type_of(node->builder, x)].is_integer)
        return td_onnx_widen(node, x);
    return TD_OP(node->builder, "ONNX_DEQUANTIZE_LINEAR", x, td_onnx_input(node, input + TO_SCALE),
                 td_onnx_input(node, input + TO_ZERO_POINT));
}

static int look_up(td_onnx_node *node, int table, int ids) {
    return as_real(node, TD_OP(node->builder, "GATHER", td_onnx_input(node, table), ids), table);
}

static int embed(td_onnx_node *node, int positions) {
    td_builder *b = node->builder;
    int tokens = td_onnx_input(node, TOKENS), segments = td_onnx_input(node, SEGMENTS),
        mask = td_onnx_input(node, MASK);
    if (positions == TD_NO_VALUE)
        positions = td_build_iota(b, td_build_size(b, tokens, 1));
    int sum = TD_OP(b, "ADD", look_up(node, WORD_TABLE, tokens),
                    look_up(node, POSITION_TABLE, positions));
    if (segments != TD_NO_VALUE)
        sum = TD_OP(b, "ADD", sum, look_up(node, SEGMENT_TABLE, segments));
    int counted = mask == TD_NO_VALUE ? TD_OP(b, "ZEROS_LIKE", tokens)
                                      : td_build_with_number(b, "EQUAL", mask, 1);
    td_onnx_set_output(node, 1,
                       TD_OP(b, "SUM", td_build_cast(b, counted, TD_INT32), TD_LIST(b, 1)));

    td_type type = td_type_of(b, td_onnx_input(node, GAIN));
    int gain = as_real(node, td_onnx_input(node, GAIN), GAIN),
        shift = as_real(node, td_onnx_input(node, SHIFT), SHIFT);
    td_onnx_set_output(node, 2, td_onnx_narrow(node, sum, type));
    return td_onnx_narrow(
        node,
        td_onnx_norm(b, "LAYER_NORM", sum, gain, shift, -1, td_onnx_real(node, "epsilon", 1e-12)),
        type);
}

static int lower_embed(td_onnx_node *node) {
    return embed(node, td_onnx_input(node, POSITIONS));
}

static int lower_quantised_embed(td_onnx_node *node) {
    return embed(node, TD_NO_VALUE);
}

/* ---- Others ---- */

static int lower_distances(td_onnx_node *node) {
    td_builder *b = node->builder;
    int left = td_onnx_input(node, 0), right = td_onnx_input(node, 1), last = TD_LIST(b, 1);
    int products = TD_ONNX_APPLY(node, "MatMul", TD_NO_ATTRS, left, TD_OP(b, "TRANSPOSE", right));
    int lengths = TD_OP(b, "ADD", td_build_reduce(b, "REDUCE_SUM_SQUARE", left, last),
                        TD_OP(b, "REDUCE_SUM_SQUARE", right, last));
    int squares = TD_OP(b, "RELU", TD_OP(b, "SUB", lengths, td_build_scaled(b, products, 2)));
    if (td_onnx_text_is(node, "metric", "euclidean"))
        return TD_OP(b, "SQRT", squares);
    if (strcmp(td_onnx_text(node, "metric", "sqeuclidean"), "sqeuclidean") != 0)
        td_build_fail(b, TD_UNSUPPORTED, "expected the metric euclidean or sqeuclidean");
    return squares;
}

const td_onnx_rule td_onnx_microsoft_rules[] = {
    {"Gelu", .op = "GELU"},
    {"BiasGelu", .lower = lower_bias_gelu},
    {"FastGelu", .lower = lower_fast_gelu},
    {"QuickGelu", .lower = lower_quick_gelu},
    {"FusedConv", .lower = lower_fused_conv},
    {"FusedGemm", .lower = lower_fused_gemm},
    {"FusedMatMul", .lower = lower_fused_matmul},
    {"TransposeMatMul", .lower = lower_fused_matmul},
    {"SkipLayerNormalization", .lower = lower_skip_layer_norm},
    {"SkipSimplifiedLayerNormalization", .lower = lower_skip_rms_norm},
    {"EmbedLayerNormalization", .lower = lower_embed, .keeps_halves = true},
    {"QEmbedLayerNormalization", .lower = lower_quantised_embed, .keeps_halves = true},
    {"CDist", .lower = lower_distances},
    /* These were here before the standard had them. */
    {"ExpandDims", .op = "Unsqueeze", .lower = td_onnx_lower_alias},
    {"GatherND", .op = "GatherND", .lower = td_onnx_lower_alias},
    {"GridSample", .op = "GridSample", .lower = td_onnx_lower_alias},
    {"Trilu", .op = "Trilu", .lower = td_onnx_lower_alias},
    {0},
};
