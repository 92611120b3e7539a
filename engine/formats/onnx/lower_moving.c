/* Operators that move elements: transposes, slices, pads, gathers and scatters. */
#include "engine/formats/onnx/lowering.h"

static int lower_transpose(td_onnx_node *node) {
    return TD_OP_TRIMMED(node->builder, "TRANSPOSE", TD_NO_ATTRS, td_onnx_input(node, 0),
                         td_onnx_attr_value(node, "perm"));
}

/* Parts of equal size had to divide the axis until opset 18. */
static int lower_split(td_onnx_node *node) {
    int x = td_onnx_input(node, 0), sizes = td_onnx_input_or_attr(node, 1, "split");
    int axis = td_build_int(node->builder, td_onnx_int(node, "axis", 0));
    if (sizes != TD_NO_VALUE)
        return td_onnx_emit(node, &(td_call_spec){"SPLIT_V", TD_INPUTS(x, sizes, axis)});
    return td_onnx_emit(node,
                        &(td_call_spec){"SPLIT", TD_INPUTS(axis, x),
                                        .attrs = TD_ATTRS(TD_INT("uneven", node->opset >= 18))});
}

static int lower_slice(td_onnx_node *node) {
    int starts = td_onnx_input_or_attr(node, 1, "starts"),
        ends = td_onnx_input_or_attr(node, 2, "ends");
    int axes = td_onnx_input_or_attr(node, 3, "axes"), steps = td_onnx_input(node, 4);
    return TD_OP_TRIMMED(node->builder, "ONNX_SLICE", TD_NO_ATTRS, td_onnx_input(node, 0), starts,
                         ends, axes, steps);
}

static int lower_reverse_sequence(td_onnx_node *node) {
    td_attrs attrs =
        TD_ATTRS(TD_INT("batch_dim", td_onnx_int(node, "batch_axis", 1)),
                 TD_INT("seq_dim", td_onnx_int(node, "time_axis", 0)), TD_INT("strict", 1));
    return TD_OP_WITH(node->builder, "REVERSE_SEQUENCE", attrs, td_onnx_input(node, 0),
                      td_onnx_input(node, 1));
}

/* ---- Pads ---- */

/* ONNX lists all the amounts before, then all those after; the engine has a pair for each axis. */
static int pair_amounts(td_builder *b, int amounts) {
    const td_tensor *list = td_known_constant(b->subgraph, amounts, TD_TYPE(INT64));
    size_t count = list ? td_tensor_count(list) : 0;
    if (!list || count % 2 || count / 2 > TD_MAX_RANK)
        return TD_OP(b, "TRANSPOSE", TD_OP(b, "RESHAPE", amounts, TD_LIST(b, 2, -1)));
    int64_t pairs[2 * TD_MAX_RANK];
    for (size_t i = 0; i < count; i++)
        pairs[i] = td_tensor_int(list, i % 2 * (count / 2) + i / 2);
    return td_build_constant(b, TD_INT64, TD_SHAPE((int64_t)count / 2, 2), pairs);
}

static bool only_adds(const td_builder *b, int amounts) {
    const td_tensor *list = td_known_constant(b->subgraph, amounts, TD_TYPE(INT64));
    bool adds = list;
    for (size_t i = 0; adds && i < td_tensor_count(list); i++)
        adds = td_tensor_int(list, i) >= 0;
    return adds;
}

/* TD_NO_VALUE for 0, since a convolution can absorb a pad that names no value. */
static int pad_filler(td_onnx_node *node, td_type type) {
    int filler = td_onnx_input_or_attr(node, 2, "value");
    td_shape shape = td_shape_of(node->builder, filler);
    if (td_onnx_number(node, filler, 0) == 0 || td_known_count(&shape) == 0)
        return TD_NO_VALUE;
    return td_build_cast(node->builder, filler, type);
}

static int lower_pad(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0), amounts = td_onnx_input_or_attr(node, 1, "pads");
    int axes = td_onnx_input(node, 3), pairs = pair_amounts(b, amounts), zero = td_build_int(b, 0);
    if (axes != TD_NO_VALUE) {
        int none = TD_OP(b, "FILL", TD_JOIN(b, td_build_rank(b, x), TD_LIST(b, 2)), zero);
        pairs = TD_OP(b, "ONNX_SCATTER_ND", none, td_build_unsqueeze(b, axes, 1), pairs);
    }
    if (strcmp(td_onnx_text(node, "mode", "constant"), "constant") != 0)
        return TD_OP_WITH(b, "MIRROR_PAD", TD_ATTRS(td_onnx_pass(node, "mode")), x, pairs);
    int filler = pad_filler(node, td_type_of(b, x));
    if (only_adds(b, amounts))
        return TD_OP_TRIMMED(b, "PAD", TD_NO_ATTRS, x, pairs, filler);
    /* ONNX may crop into what it has just added. */
    int padded = TD_OP_TRIMMED(b, "PAD", TD_NO_ATTRS, x, TD_OP(b, "MAXIMUM", pairs, zero), filler);
    return TD_OP(b, "PAD", padded, TD_OP(b, "MINIMUM", pairs, zero));
}

static int lower_center_crop_pad(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0), sizes = TD_OP(b, "SHAPE", x);
    int axes = td_onnx_either(td_onnx_attr_value(node, "axes"), td_build_axes_from(b, x, 0));
    int wanted = TD_OP(b, "ONNX_SCATTER_ND", sizes, td_build_unsqueeze(b, axes, 1),
                       td_build_cast(b, td_onnx_input(node, 1), TD_INT64));
    int more = TD_OP(b, "SUB", wanted, sizes), before = TD_OP(b, "DIV", more, td_build_int(b, 2));
    int after = TD_OP(b, "SUB", more, before);
    return TD_OP(b, "PAD", x, TD_OP_WITH(b, "PACK", TD_ATTRS(TD_INT("axis", 1)), before, after));
}

/* ---- Gathers ---- */

/* A table of embeddings stays in 16 bits, and only the rows that are picked are widened. */
static int lower_gather(td_onnx_node *node) {
    td_builder *b = node->builder;
    int table = td_onnx_input(node, 0);
    td_type type = td_type_of(b, table);
    if (!td_known_constant(b->subgraph, table, TD_TYPES_ANY))
        table = td_onnx_widen(node, table);
    td_attrs attrs = TD_ATTRS(TD_INT("axis", td_onnx_int(node, "axis", 0)),
                              TD_INT("negative_indices", 1), TD_INT("strict", 1));
    int rows = TD_OP_WITH(b, "GATHER", attrs, table, td_onnx_input(node, 1));
    return td_onnx_narrow(node, rows, type);
}

static int lower_gather_nd(td_onnx_node *node) {
    return td_onnx_forward(node, "GATHER_ND", TD_ATTRS(TD_INT("negative_indices", 1)));
}

static int lower_non_zero(td_onnx_node *node) {
    td_builder *b = node->builder;
    return TD_OP(b, "TRANSPOSE", TD_OP(b, "WHERE", td_onnx_input(node, 0)));
}

/* A condition that is longer than the axis is cut to it. */
static int lower_compress(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    int64_t axis = td_onnx_int(node, "axis", 0);
    if (!td_onnx_find_attr(node, "axis"))
        x = td_build_as_vector(b, x);
    int condition = TD_OP(b, "ONNX_SLICE", td_onnx_input(node, 1), TD_LIST(b, 0),
                          TD_JOIN(b, td_build_size(b, x, axis)));
    return td_build_gather(b, x, td_build_as_vector(b, TD_OP(b, "WHERE", condition)), axis);
}

/* ---- Scatters ---- */

static int scatter_sums(td_onnx_node *node, int x, int updates) {
    td_attrs attrs = TD_ATTRS(TD_TEXT("reduction", "add"), td_onnx_pass(node, "axis"));
    return TD_OP_WITH(node->builder, node->rule->op, attrs, x, td_onnx_input(node, 1), updates);
}

static int ones_like(td_builder *b, int x) {
    return TD_OP(b, "FILL", TD_OP(b, "SHAPE", x), td_build_number_like(b, x, 1));
}

static int lower_scatter(td_onnx_node *node) {
    if (!td_onnx_text_is(node, "reduction", "mean"))
        return td_onnx_forward(node, node->rule->op, TD_NO_ATTRS);
    td_builder *b = node->builder;
    td_type type = td_type_of(b, td_onnx_input(node, 0));
    td_type wide = td_types[type].is_float ? TD_FP64 : TD_INT64;
    int x = td_build_cast(b, td_onnx_input(node, 0), wide),
        updates = td_build_cast(b, td_onnx_input(node, 2), wide);
    int sums = scatter_sums(node, x, updates);
    int counts = scatter_sums(node, ones_like(b, x), ones_like(b, updates));
    return td_build_cast(b, TD_OP(b, wide == TD_FP64 ? "DIV" : "FLOOR_DIV", sums, counts), type);
}

const td_onnx_rule td_onnx_moving_rules[] = {
    {"Transpose", .lower = lower_transpose},
    {"Concat", .op = "CONCATENATION"},
    {"Split", .lower = lower_split},
    {"Slice", .lower = lower_slice},
    {"ReverseSequence", .lower = lower_reverse_sequence},
    {"Pad", .lower = lower_pad},
    {"CenterCropPad", .lower = lower_center_crop_pad},
    {"Gather", .lower = lower_gather, .keeps_halves = true},
    {"GatherND", .lower = lower_gather_nd},
    {"GatherElements", .op = "ONNX_GATHER_ELEMENTS"},
    {"NonZero", .lower = lower_non_zero},
    {"Compress", .lower = lower_compress},
    {"Scatter", .op = "ONNX_SCATTER_ELEMENTS"},
    {"ScatterElements", .op = "ONNX_SCATTER_ELEMENTS", .lower = lower_scatter},
    {"ScatterND", .op = "ONNX_SCATTER_ND", .lower = lower_scatter},
    {0},
};
