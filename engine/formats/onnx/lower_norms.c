/* Normalisation. */
#include "engine/formats/onnx/lowering.h"

static double epsilon_of(const td_onnx_node *node) {
    return td_onnx_real(node, "epsilon", 1e-5f);
}

static int centred(td_builder *b, int x, int axes) {
    return TD_OP(b, "SUB", x, td_build_reduce(b, "MEAN", x, axes));
}

static int variance_of(td_builder *b, int x, int axes) {
    return td_build_reduce(b, "MEAN", TD_OP(b, "SQUARE", centred(b, x, axes)), axes);
}

/* A vector, shaped to broadcast along axis 1 of `x`. */
static int per_channel(td_builder *b, int vector, int x) {
    static const int64_t sizes[TD_MAX_RANK] = {-1, 1, 1, 1, 1, 1, 1, 1};
    int rank = td_rank_of(b, x);
    if (rank != TD_ANY_RANK)
        return TD_OP(b, "RESHAPE", vector, td_build_list(b, sizes, (size_t)TD_MAX(rank - 1, 1)));
    int ones = TD_OP(b, "FILL", TD_OP(b, "SHAPE", td_build_axes_from(b, x, 2)), td_build_int(b, 1));
    return TD_OP(b, "RESHAPE", vector, TD_JOIN(b, TD_LIST(b, -1), ones));
}

static int scale_channels(td_builder *b, int x, int gains, int shifts) {
    int scaled = TD_OP(b, "MUL", x, per_channel(b, gains, x));
    return TD_OP(b, "ADD", scaled, per_channel(b, shifts, x));
}

static int running_average(td_onnx_node *node, int old, int current) {
    td_builder *b = node->builder;
    double momentum = td_onnx_real(node, "momentum", 0.9f);
    int kept = td_build_with_number(b, "MUL", old, momentum);
    current = td_build_cast(b, current, td_type_of(b, old));
    return TD_OP(b, "ADD", kept, td_build_with_number(b, "MUL", current, 1 - momentum));
}

/* A factor and a term for each channel, which a pass folds into the layer before. */
static int lower_batch_norm(td_onnx_node *node) {
    enum { X, SCALE, BIAS, MEAN, VARIANCE };
    td_builder *b = node->builder;
    int x = td_onnx_input(node, X);
    td_type type = td_type_of(b, x);
    int mean = td_build_cast(b, td_onnx_input(node, MEAN), type);
    int variance = td_build_cast(b, td_onnx_input(node, VARIANCE), type);
    if (td_onnx_int(node, "training_mode", 0)) {
        int axes = TD_JOIN(b, TD_LIST(b, 0), td_build_axes_from(b, x, 2));
        mean = TD_OP(b, "MEAN", x, axes);
        variance = td_build_as_vector(b, variance_of(b, x, axes));
    }
    if (node->output_count > 1) {
        td_onnx_set_output(node, 1, running_average(node, td_onnx_input(node, MEAN), mean));
        td_onnx_set_output(node, 2, running_average(node, td_onnx_input(node, VARIANCE), variance));
    }
    int deviation = TD_OP(b, "SQRT", td_build_with_number(b, "ADD", variance, epsilon_of(node)));
    int gains = TD_OP(b, "DIV", td_build_cast(b, td_onnx_input(node, SCALE), type), deviation);
    int shifts = TD_OP(b, "SUB", td_build_cast(b, td_onnx_input(node, BIAS), type),
                       TD_OP(b, "MUL", mean, gains));
    if (!td_onnx_int(node, "spatial", 1)) /* Each element of a row has its own. */
        return TD_OP(b, "ADD", TD_OP(b, "MUL", x, gains), shifts);
    return scale_channels(b, x, gains, shifts);
}

static int instance_norm(td_onnx_node *node, int x) {
    td_attrs attrs = TD_ATTRS(TD_INT("axis", 1), TD_REAL_ATTR("epsilon", epsilon_of(node)));
    return TD_OP_TRIMMED(node->builder, "INSTANCE_NORM", attrs, x, td_onnx_input(node, 1),
                         td_onnx_input(node, 2));
}

static int lower_instance_norm(td_onnx_node *node) {
    return instance_norm(node, td_onnx_input(node, 0));
}

/* ---- Over an axis and those after it ---- */

/* Of the variance or the mean square. */
static int inverse_root(td_builder *b, bool is_centred, int x, int axes, double epsilon) {
    int squares = is_centred ? variance_of(b, x, axes)
                             : td_build_reduce(b, "MEAN", TD_OP(b, "SQUARE", x), axes);
    return TD_OP(b, "RSQRT", td_build_with_number(b, "ADD", squares, epsilon));
}

/* Whether the engine's norms take it: they read one number, or one for each element of a line. */
static bool is_for_each_feature(const td_builder *b, int factors, int x, int64_t axis) {
    td_shape given = td_shape_of(b, factors), shape = td_shape_of(b, x);
    int64_t line_rank = axis < 0 ? -axis : shape.rank - axis;
    if (factors == TD_NO_VALUE || (line_rank == 1 && (given.rank == 0 || given.rank == 1)))
        return true;
    bool is_same = given.rank > 0 && given.rank == line_rank;
    for (int back = 1; is_same && back <= given.rank; back++)
        is_same = td_known_size(&given, -back) != TD_ANY_SIZE &&
                  td_known_size(&given, -back) == td_known_size(&shape, -back);
    return is_same;
}

int td_onnx_norm(td_builder *b, const char *op, int x, int gain, int shift, int64_t axis,
                 double epsilon) {
    axis = TD_CLAMP(axis, -TD_MAX_RANK - 1, TD_MAX_RANK);
    td_attrs attrs = TD_ATTRS(axis == -1 ? (td_attr){0} : TD_INT("axis", axis),
                              TD_REAL_ATTR("epsilon", epsilon));
    td_type type = td_type_of(b, td_onnx_either(gain, x));
    bool is_double = td_type_of(b, x) == TD_FP64, is_centred = strcmp(op, "LAYER_NORM") == 0;
    if (!is_double && type != TD_FP64 && is_for_each_feature(b, gain, x, axis) &&
        is_for_each_feature(b, shift, x, axis))
        return TD_OP_TRIMMED(b, op, attrs, x, gain, shift);
    int y;
    if (is_double) {
        int axes = td_build_axes_from(b, x, axis);
        y = TD_OP(b, "MUL", is_centred ? centred(b, x, axes) : x,
                  inverse_root(b, is_centred, x, axes, epsilon));
    } else {
        y = TD_OP_WITH(b, op, attrs, x);
    }
    if (type != TD_UNTYPED)
        y = td_build_cast(b, y, type);
    return td_build_one_way(b, "ADD", td_build_one_way(b, "MUL", y, gain), shift);
}

/* The result has the type of the gain, and the statistics have one of their own. */
static int lower_trailing_norm(td_onnx_node *node) {
    enum { X, GAIN, SHIFT };
    td_builder *b = node->builder;
    td_type type = td_type_of(b, td_onnx_either(td_onnx_input(node, GAIN), td_onnx_input(node, X)));
    for (int i = 0; i < node->input_count; i++)
        node->inputs[i] = td_onnx_widen(node, node->inputs[i]);
    int x = td_onnx_input(node, X);
    int64_t axis = td_onnx_int(node, "axis", -1);
    int y = td_onnx_norm(b, node->rule->op, x, td_onnx_input(node, GAIN),
                         td_onnx_input(node, SHIFT), axis, epsilon_of(node));
    if (node->output_count > 1) {
        td_type stash = td_onnx_type_attr(node, "stash_type", TD_FP32);
        bool is_centred = strcmp(node->rule->op, "LAYER_NORM") == 0;
        int axes = td_build_axes_from(b, x, axis);
        if (is_centred)
            td_onnx_set_output(node, 1,
                               td_build_cast(b, td_build_reduce(b, "MEAN", x, axes), stash));
        td_onnx_set_output(
            node, 1 + is_centred,
            td_build_cast(b, inverse_root(b, is_centred, x, axes, epsilon_of(node)), stash));
    }
    return td_onnx_narrow(node, y, type);
}

/* ---- Others ---- */

static int split_groups(td_onnx_node *node, int x) {
    td_builder *b = node->builder;
    return td_build_reshape(
        b, x, TD_JOIN(b, TD_LIST(b, 0), td_onnx_attr_value(node, "num_groups"), TD_LIST(b, -1)));
}

static int lower_group_norm(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    int groups = td_onnx_norm(b, "LAYER_NORM", split_groups(node, x), TD_NO_VALUE, TD_NO_VALUE, -1,
                              epsilon_of(node));
    int y = TD_OP(b, "RESHAPE", groups, TD_OP(b, "SHAPE", x));
    return scale_channels(b, y, td_onnx_input(node, 1), td_onnx_input(node, 2));
}

/* Before opset 21 the scale and the bias were for each group. */
static int lower_old_group_norm(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    return TD_OP(b, "RESHAPE", instance_norm(node, split_groups(node, x)), TD_OP(b, "SHAPE", x));
}

static int lower_mean_variance_norm(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0),
        axes = td_onnx_either(td_onnx_attr_value(node, "axes"), TD_LIST(b, 0, 2, 3));
    int deviation = TD_OP(b, "SQRT", variance_of(b, x, axes));
    int divisor = td_build_with_number(b, "ADD", deviation, td_onnx_real(node, "epsilon", 1e-9));
    return TD_OP(b, "DIV", centred(b, x, axes), divisor);
}

/* Before opset 9, flags chose the axes. */
static int lower_old_mean_variance_norm(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    int axes =
        td_onnx_int(node, "across_channels", 0) ? TD_LIST(b, 0, 1, 2, 3) : TD_LIST(b, 0, 2, 3);
    int y = centred(b, x, axes);
    return td_onnx_int(node, "normalize_variance", 1)
               ? TD_OP(b, "MUL", y, inverse_root(b, true, x, axes, 0))
               : y;
}

static int lower_lp_norm(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0), axes = TD_LIST(b, td_onnx_int(node, "axis", -1));
    int norm =
        td_build_reduce(b, td_onnx_int(node, "p", 2) == 1 ? "REDUCE_L1" : "REDUCE_L2", x, axes);
    int is_zero = td_build_with_number(b, "EQUAL", norm, 0);
    return TD_OP(b, "SELECT_V2", is_zero, td_build_number_like(b, x, 0), TD_OP(b, "DIV", x, norm));
}

static int lower_lrn(td_onnx_node *node) {
    int64_t size;
    td_onnx_ints(node, "size", &size, 1, 1);
    td_attrs attrs =
        TD_ATTRS(TD_INT("axis", 1), TD_INT("size", size),
                 TD_REAL_ATTR("alpha", td_onnx_real(node, "alpha", 1e-4) / (double)size),
                 TD_REAL_ATTR("beta", td_onnx_real(node, "beta", 0.75)),
                 TD_REAL_ATTR("bias", td_onnx_real(node, "bias", 1)));
    return TD_OP_WITH(node->builder, "LOCAL_RESPONSE_NORMALIZATION", attrs, td_onnx_input(node, 0));
}

const td_onnx_rule td_onnx_norm_rules[] = {
    {"BatchNormalization", .lower = lower_batch_norm},
    {"InstanceNormalization", .lower = lower_instance_norm},
    {"LayerNormalization", .op = "LAYER_NORM", .lower = lower_trailing_norm, .keeps_halves = true},
    {"RMSNormalization", .op = "RMS_NORM", .lower = lower_trailing_norm, .keeps_halves = true},
    /* ONNX Runtime's optimiser writes this one into the standard's domain. */
    {"SimplifiedLayerNormalization", .op = "RMS_NORM", .lower = lower_trailing_norm,
     .keeps_halves = true},
    {"GroupNormalization", .lower = lower_group_norm, .since = 21},
    {"GroupNormalization", .lower = lower_old_group_norm},
    {"MeanVarianceNormalization", .lower = lower_mean_variance_norm, .since = 9},
    {"MeanVarianceNormalization", .lower = lower_old_mean_variance_norm},
    {"LpNormalization", .lower = lower_lp_norm},
    {"LRN", .lower = lower_lrn},
    {0},
};
