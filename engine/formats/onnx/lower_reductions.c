/* Reductions, running totals, rankings and losses. */
#include "engine/formats/onnx/lowering.h"

static int lower_reduction(td_onnx_node *node) {
    td_builder *b = node->builder;
    int axes = td_onnx_input_or_attr(node, 1, "axes");
    td_shape list = td_shape_of(b, axes);
    /* The engine takes no list for all axes, and an empty one for none. */
    if (axes == TD_NO_VALUE || td_known_count(&list) == 0)
        axes =
            td_onnx_int(node, "noop_with_empty_axes", 0) ? td_build_list(b, NULL, 0) : TD_NO_VALUE;
    return TD_OP_TRIMMED(b, node->rule->op,
                         TD_ATTRS(TD_INT("keep_dims", td_onnx_int(node, "keepdims", 1))),
                         td_onnx_input(node, 0), axes);
}

/* Roots and logarithms of integers are truncated. */
static int lower_real_reduction(td_onnx_node *node) {
    td_builder *b = node->builder;
    td_type type = td_type_of(b, td_onnx_input(node, 0));
    if (!td_types[type].is_integer)
        return lower_reduction(node);
    node->inputs[0] = td_build_cast(b, node->inputs[0], TD_FP64);
    return td_build_cast(b, lower_reduction(node), type);
}

static int lower_unique(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0), found[3];
    int64_t axis = td_onnx_int(node, "axis", 0);
    if (!td_onnx_find_attr(node, "axis"))
        x = td_build_as_vector(b, x);
    td_attrs attrs = TD_ATTRS(TD_INT("sorted", td_onnx_int(node, "sorted", 1)));
    td_build_node(b,
                  &(td_call_spec){"DISTINCT_ROWS", TD_INPUTS(td_build_move_axis(b, x, axis, 0)),
                                  .attrs = attrs},
                  found, 3);
    for (int i = 0; i < 3; i++)
        td_onnx_set_output(node, i + 1, found[i]);
    return td_build_gather(b, x, found[0], axis);
}

static int lower_arg_extreme(td_onnx_node *node) {
    td_builder *b = node->builder;
    td_attrs attrs = TD_ATTRS(TD_INT("keep_dims", td_onnx_int(node, "keepdims", 1)),
                              td_onnx_pass(node, "select_last_index"));
    return TD_OP_WITH(b, node->rule->op, attrs, td_onnx_input(node, 0),
                      td_build_int(b, td_onnx_int(node, "axis", 0)));
}

static int lower_top_k(td_onnx_node *node) {
    int x = td_onnx_input(node, 0), count = td_onnx_input_or_attr(node, 1, "k");
    td_attrs attrs = TD_ATTRS(td_onnx_pass(node, "axis"), td_onnx_pass(node, "largest"));
    return td_onnx_emit(node, &(td_call_spec){"TOPK_V2", TD_INPUTS(x, count), .attrs = attrs});
}

/* Signed sums and products wrap to the same bits. */
static int lower_running(td_onnx_node *node) {
    td_builder *b = node->builder;
    bool is_unsigned = td_type_of(b, td_onnx_input(node, 0)) == TD_UINT64;
    if (is_unsigned)
        node->inputs[0] = td_build_cast(b, node->inputs[0], TD_INT64);
    int y = td_onnx_forward(node, node->rule->op, TD_NO_ATTRS);
    return is_unsigned ? td_build_cast(b, y, TD_UINT64) : y;
}

static int lower_log_cum_sum_exp(td_onnx_node *node) {
    td_builder *b = node->builder;
    return TD_OP(b, "ONNX_LOG_CUM_SUM_EXP", td_onnx_input(node, 0),
                 td_build_int(b, td_onnx_int(node, "axis", 0)));
}

static int negative_log_likelihood(td_onnx_node *node, int logs) {
    td_builder *b = node->builder;
    int labels = td_build_cast(b, td_onnx_input(node, 1), TD_INT64);
    int ignored = td_build_int(b, td_onnx_int(node, "ignore_index", INT64_MIN));
    int is_kept = TD_OP(b, "NOT_EQUAL", labels, ignored), zero = td_build_number_like(b, logs, 0);
    int classes = TD_OP(b, "SELECT_V2", is_kept, labels, td_build_int(b, 0));
    int picked = TD_OP_WITH(b, "ONNX_GATHER_ELEMENTS", TD_ATTRS(TD_INT("axis", 1)), logs,
                            td_build_unsqueeze(b, classes, 1));
    int losses = TD_OP(b, "NEG", TD_OP(b, "SQUEEZE", picked, TD_LIST(b, 1)));

    int table = td_onnx_input(node, 2);
    int weights = table == TD_NO_VALUE ? td_build_number_like(b, logs, 1)
                                       : td_build_gather(b, table, classes, 0);
    weights = TD_OP(b, "SELECT_V2", is_kept, weights, zero);
    losses = TD_OP(b, "SELECT_V2", is_kept, TD_OP(b, "MUL", losses, weights), zero);
    if (td_onnx_text_is(node, "reduction", "none"))
        return losses;
    int total = TD_OP(b, "SUM", losses);
    return td_onnx_text_is(node, "reduction", "sum")
               ? total
               : TD_OP(b, "DIV", total, TD_OP(b, "SUM", weights));
}

static int lower_likelihood_loss(td_onnx_node *node) {
    return negative_log_likelihood(node, td_onnx_input(node, 0));
}

static int lower_cross_entropy_loss(td_onnx_node *node) {
    int logs = td_onnx_log_softmax(node->builder, td_onnx_input(node, 0), 1);
    td_onnx_set_output(node, 1, logs);
    return negative_log_likelihood(node, logs);
}

const td_onnx_rule td_onnx_reduction_rules[] = {
    {"ReduceSum", .op = "SUM", .lower = lower_reduction},
    {"ReduceMean", .op = "MEAN", .lower = lower_reduction},
    {"ReduceProd", .op = "REDUCE_PROD", .lower = lower_reduction},
    {"ReduceSumSquare", .op = "REDUCE_SUM_SQUARE", .lower = lower_reduction},
    {"ReduceMax", .op = "REDUCE_MAX", .lower = lower_reduction},
    {"ReduceMin", .op = "REDUCE_MIN", .lower = lower_reduction},
    {"ReduceL1", .op = "REDUCE_L1", .lower = lower_reduction},
    {"ReduceL2", .op = "REDUCE_L2", .lower = lower_real_reduction},
    {"ReduceLogSum", .op = "REDUCE_LOG_SUM", .lower = lower_real_reduction},
    {"ReduceLogSumExp", .op = "REDUCE_LOG_SUM_EXP", .lower = lower_real_reduction},
    {"ArgMax", .op = "ARG_MAX", .lower = lower_arg_extreme},
    {"ArgMin", .op = "ARG_MIN", .lower = lower_arg_extreme},
    {"TopK", .lower = lower_top_k},
    {"Unique", .lower = lower_unique},
    {"Det", .op = "DETERMINANT"},
    {"CumSum", .op = "CUMSUM", .lower = lower_running},
    {"CumProd", .op = "ONNX_CUM_PROD", .lower = lower_running},
    {"LogCumSumExp", .lower = lower_log_cum_sum_exp},
    {"NegativeLogLikelihoodLoss", .lower = lower_likelihood_loss},
    {"SoftmaxCrossEntropyLoss", .lower = lower_cross_entropy_loss},
    {0},
};
