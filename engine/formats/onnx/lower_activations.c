/* Activations, and Softmax with its kin. */
#include <float.h>
#include <math.h>

#include "engine/formats/onnx/lowering.h"

static int lower_leaky_relu(td_onnx_node *node) {
    return td_onnx_forward(node, "LEAKY_RELU",
                           TD_ATTRS(TD_REAL_ATTR("alpha", td_onnx_real(node, "alpha", 0.01f))));
}

static int lower_gelu(td_onnx_node *node) {
    td_attrs attrs = TD_ATTRS(TD_INT("approximate", td_onnx_text_is(node, "approximate", "tanh")));
    return TD_OP_WITH(node->builder, "GELU", attrs, td_onnx_input(node, 0));
}

static int lower_shrink(td_onnx_node *node) {
    td_builder *b = node->builder;
    td_type type = td_type_of(b, td_onnx_input(node, 0));
    if (!td_types[type].is_integer)
        return td_onnx_forward(node, "SHRINK", TD_NO_ATTRS);
    node->inputs[0] = td_build_cast(b, node->inputs[0], TD_FP64);
    return td_build_cast(b, td_onnx_forward(node, "SHRINK", TD_NO_ATTRS), type);
}

static int lower_geglu(td_onnx_node *node) {
    return TD_OP(node->builder, "MUL", lower_gelu(node), td_onnx_input(node, 1));
}

static int lower_swiglu(td_onnx_node *node) {
    td_builder *b = node->builder;
    int gate =
        TD_OP_WITH(b, "SWISH", TD_ATTRS(td_onnx_pass(node, "alpha")), td_onnx_input(node, 0));
    return TD_OP(b, "MUL", gate, td_onnx_input(node, 1));
}

/* A bound that is left out is the largest finite number, so infinities are still clipped. Before
 * opset 12 that number was FP32's for the narrower types too. */
static double default_bound(const td_onnx_node *node, td_type type) {
    if (type == TD_FP64)
        return DBL_MAX;
    if (type == TD_FP32 || node->opset < 12)
        return FLT_MAX;
    return type == TD_FP16 ? 0x1.ffcp15 : 0x1.fep127;
}

static int clip_floats(td_onnx_node *node, int x, int low, int high, double largest) {
    td_builder *b = node->builder;
    double min = td_onnx_number(node, low, -largest), max = td_onnx_number(node, high, largest);
    if (min == 0 && (max == 6 || max == INFINITY))
        return TD_OP(b, max == 6 ? "RELU6" : "RELU", x);
    if (min <= max)
        return TD_OP_WITH(b, "CLIP", TD_ATTRS(TD_REAL_ATTR("min", min), TD_REAL_ATTR("max", max)),
                          x);
    x = TD_OP(b, "MAXIMUM", x, low == TD_NO_VALUE ? td_build_number_like(b, x, min) : low);
    return TD_OP(b, "MINIMUM", x, high == TD_NO_VALUE ? td_build_number_like(b, x, max) : high);
}

static int lower_clip(td_onnx_node *node) {
    td_builder *b = node->builder;
    td_type type = td_type_of(b, td_onnx_input(node, 0));
    int x = td_onnx_widen(node, td_onnx_input(node, 0));
    int low = td_onnx_widen(node, td_onnx_input_or_attr(node, 1, "min"));
    int high = td_onnx_widen(node, td_onnx_input_or_attr(node, 2, "max"));
    if (!td_types[type].is_float)
        return td_build_if_given(b, "MINIMUM", td_build_if_given(b, "MAXIMUM", x, low), high);
    return td_onnx_narrow(node, clip_floats(node, x, low, high, default_bound(node, type)), type);
}

static int lower_dropout(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0), ratio = td_onnx_input(node, 1),
        is_training = td_onnx_input(node, 2);
    if (td_onnx_number(node, is_training, 0) != 0 && td_onnx_number(node, ratio, 0.5) != 0)
        td_build_fail(b, TD_UNSUPPORTED, "it may be in training mode; export for inference");
    if (node->output_count > 1)
        node->outputs[1] = TD_OP(b, "FILL", TD_OP(b, "SHAPE", x), td_build_number(b, TD_BOOL, 1));
    return x;
}

/* ---- Along an axis ---- */

static int below_max(td_builder *b, int x, int64_t axis) {
    return TD_OP(b, "SUB", x, td_build_reduce(b, "REDUCE_MAX", x, TD_LIST(b, axis)));
}

static int softmax(td_builder *b, int x, int64_t axis) {
    if (td_type_of(b, x) != TD_FP64)
        return TD_OP_WITH(b, "SOFTMAX", TD_ATTRS(TD_INT("axis", axis)), x);
    int powers = TD_OP(b, "EXP", below_max(b, x, axis));
    return TD_OP(b, "DIV", powers, td_build_reduce(b, "SUM", powers, TD_LIST(b, axis)));
}

/* The largest term is kept out of the sum, so that a log probability near 0 keeps its digits. */
int td_onnx_log_softmax(td_builder *b, int x, int64_t axis) {
    int axes = TD_LIST(b, axis), gaps = below_max(b, x, axis);
    int is_top = td_build_with_number(b, "EQUAL", gaps, 0);
    int tops = td_build_reduce(b, "SUM", td_build_cast(b, is_top, td_type_of(b, x)), axes);
    int lesser =
        TD_OP(b, "SELECT_V2", is_top, td_build_number_like(b, x, 0), TD_OP(b, "EXP", gaps));
    int ties = td_build_with_number(b, "SUB", tops, 1);
    int others = TD_OP(b, "ADD", td_build_reduce(b, "SUM", lesser, axes), ties);
    return TD_OP(b, "SUB", gaps, TD_OP(b, "LOG1P", others));
}

static int hardmax(td_builder *b, int x, int64_t axis) {
    /* An axis that may be empty gets one more element, which cannot win against any other. */
    td_shape shape = td_shape_of(b, x);
    int rivals = x;
    if (td_known_size(&shape, axis) < 1)
        rivals = TD_OP_WITH(b, "CONCATENATION", TD_ATTRS(TD_INT("axis", axis)), x,
                            td_build_reduce(b, "REDUCE_MIN", x, TD_LIST(b, axis)));
    int best = TD_OP(b, "ARG_MAX", rivals, td_build_int(b, axis));
    return TD_OP_WITH(b, "ONE_HOT", TD_ATTRS(TD_INT("axis", axis)), best, td_build_size(b, x, axis),
                      td_build_number_like(b, x, 1), td_build_number_like(b, x, 0));
}

/* Before opset 13 these worked on the matrix that `axis` divides the tensor into. */
static int along_axis(td_onnx_node *node, int (*build)(td_builder *b, int x, int64_t axis)) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0), rank = td_rank_of(b, x);
    int64_t axis = td_onnx_int(node, "axis", node->opset >= 13 ? -1 : 1);
    if (node->opset >= 13)
        return build(b, x, axis);
    if (axis == -1 || (rank > 0 && axis == rank - 1))
        return build(b, x, -1);
    int matrix = TD_OP_WITH(b, "ONNX_FLATTEN", TD_ATTRS(TD_INT("axis", axis)), x);
    return TD_OP(b, "RESHAPE", build(b, matrix, -1), TD_OP(b, "SHAPE", x));
}

static int lower_softmax(td_onnx_node *node) {
    return along_axis(node, softmax);
}

static int lower_log_softmax(td_onnx_node *node) {
    return along_axis(node, td_onnx_log_softmax);
}

static int lower_hardmax(td_onnx_node *node) {
    return along_axis(node, hardmax);
}

const td_onnx_rule td_onnx_activation_rules[] = {
    {"Relu", .op = "RELU"},
    {"PRelu", .op = "PRELU"},
    {"Sigmoid", .op = "LOGISTIC"},
    {"Elu", .op = "ELU"},
    {"Selu", .op = "SELU"},
    {"Celu", .op = "CELU"},
    {"Mish", .op = "MISH"},
    {"HardSigmoid", .op = "HARD_SIGMOID"},
    {"HardSwish", .op = "HARD_SWISH"},
    {"Swish", .op = "SWISH"},
    {"Softplus", .op = "SOFTPLUS"},
    {"Softsign", .op = "SOFTSIGN"},
    {"Shrink", .lower = lower_shrink},
    {"ThresholdedRelu", .op = "THRESHOLDED_RELU"},
    {"LeakyRelu", .lower = lower_leaky_relu},
    {"Gelu", .lower = lower_gelu},
    {"GeGLU", .lower = lower_geglu},
    {"SwiGLU", .lower = lower_swiglu},
    {"Clip", .lower = lower_clip, .keeps_halves = true},
    {"Dropout", .lower = lower_dropout},
    {"Softmax", .lower = lower_softmax},
    {"LogSoftmax", .lower = lower_log_softmax},
    {"Hardmax", .lower = lower_hardmax},
    {0},
};
