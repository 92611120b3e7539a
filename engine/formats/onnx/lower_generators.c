/* Ranges, patterns and random numbers. */
#include "engine/formats/onnx/lowering.h"

/* The engine's RANGE has no FP64 form. */
static int count_in_doubles(td_builder *b, int start, int limit, int step) {
    int steps = TD_OP(b, "CEIL", TD_OP(b, "DIV", TD_OP(b, "SUB", limit, start), step));
    int places = td_build_iota(b, td_build_cast(b, steps, TD_INT64));
    return TD_OP(b, "ADD", TD_OP(b, "MUL", td_build_cast(b, places, TD_FP64), step), start);
}

static int lower_range(td_onnx_node *node) {
    enum { START, LIMIT, STEP };
    for (int i = 0; i < node->input_count; i++)
        node->inputs[i] = td_build_as_scalar(node->builder, node->inputs[i]);
    int start = td_onnx_input(node, START);
    if (td_type_of(node->builder, start) == TD_FP64)
        return count_in_doubles(node->builder, start, td_onnx_input(node, LIMIT),
                                td_onnx_input(node, STEP));
    return td_onnx_forward(node, "RANGE", TD_ATTRS(TD_INT("allow_empty", 1)));
}

/* Column minus row, for each element of the last two axes. */
static int diagonals(td_builder *b, int x) {
    int rows = td_build_unsqueeze(b, td_build_iota(b, td_build_size(b, x, -2)), 1);
    return TD_OP(b, "SUB", td_build_iota(b, td_build_size(b, x, -1)), rows);
}

static int lower_eye_like(td_onnx_node *node) {
    td_builder *b = node->builder;
    int like = td_onnx_input(node, 0), at = diagonals(b, td_onnx_widen(node, like));
    int is_one = TD_OP(b, "EQUAL", at, td_build_int(b, td_onnx_int(node, "k", 0)));
    return td_build_cast(b, is_one, td_onnx_type_attr(node, "dtype", td_type_of(b, like)));
}

static int lower_trilu(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0),
        edge = td_onnx_either(td_onnx_input(node, 1), td_build_int(b, 0));
    int is_kept = TD_OP(b, td_onnx_int(node, "upper", 1) ? "GREATER_EQUAL" : "LESS_EQUAL",
                        diagonals(b, x), edge);
    return TD_OP(b, "SELECT_V2", is_kept, x, td_build_number_like(b, x, 0));
}

static int lower_one_hot(td_onnx_node *node) {
    td_builder *b = node->builder;
    int indices = td_build_cast(b, td_onnx_input(node, 0), TD_INT64);
    int depth = td_build_as_integer(b, td_onnx_input(node, 1));
    int off = td_build_gather(b, td_onnx_input(node, 2), td_build_int(b, 0), 0);
    int on = td_build_gather(b, td_onnx_input(node, 2), td_build_int(b, 1), 0);
    td_attrs attrs =
        TD_ATTRS(TD_INT("axis", td_onnx_int(node, "axis", -1)), TD_INT("negative_indices", 1));
    return TD_OP_WITH(b, "ONE_HOT", attrs, indices, depth, on, off);
}

/* ---- Random numbers ---- */

/* The forms whose names end in "Like" take their shape, and their default type, from an input. */
static int draw(td_onnx_node *node, const char *op, double scale, double offset) {
    td_builder *b = node->builder;
    int like = td_onnx_input(node, 0);
    int shape = like == TD_NO_VALUE ? td_onnx_attr_value(node, "shape")
                                    : TD_OP(b, "SHAPE", td_onnx_widen(node, like));
    int drawn = td_build_op(b, &(td_call_spec){op, TD_INPUTS(shape), .type = TD_FP32});
    int y = td_build_with_number(b, "ADD", td_build_with_number(b, "MUL", drawn, scale), offset);
    td_type type = like == TD_NO_VALUE ? TD_FP32 : td_type_of(b, like);
    return td_build_cast(b, y, td_onnx_type_attr(node, "dtype", type));
}

static int lower_normal(td_onnx_node *node) {
    return draw(node, "RANDOM_STANDARD_NORMAL", td_onnx_real(node, "scale", 1),
                td_onnx_real(node, "mean", 0));
}

static int lower_uniform(td_onnx_node *node) {
    double low = td_onnx_real(node, "low", 0);
    return draw(node, "RANDOM_UNIFORM", td_onnx_real(node, "high", 1) - low, low);
}

static int lower_bernoulli(td_onnx_node *node) {
    td_builder *b = node->builder;
    int given = td_onnx_input(node, 0), chances = td_onnx_widen(node, given);
    int drawn =
        td_build_op(b, &(td_call_spec){"RANDOM_UNIFORM", TD_INPUTS(TD_OP(b, "SHAPE", chances)),
                                       .type = TD_FP32});
    int is_one = TD_OP(b, "LESS", td_build_cast(b, drawn, td_type_of(b, chances)), chances);
    return td_build_cast(b, is_one, td_onnx_type_attr(node, "dtype", td_type_of(b, given)));
}

static int lower_multinomial(td_onnx_node *node) {
    td_builder *b = node->builder;
    int count = td_build_number(b, TD_INT32, (double)td_onnx_int(node, "sample_size", 1));
    return td_build_op(
        b, &(td_call_spec){"MULTINOMIAL",
                           TD_INPUTS(td_build_cast(b, td_onnx_input(node, 0), TD_FP32), count),
                           .type = td_onnx_type_attr(node, "dtype", TD_INT32)});
}

const td_onnx_rule td_onnx_generator_rules[] = {
    {"Range", .lower = lower_range},
    {"EyeLike", .lower = lower_eye_like, .keeps_halves = true},
    {"Trilu", .lower = lower_trilu},
    {"OneHot", .lower = lower_one_hot, .typed_input = 2},
    {"RandomNormal", .lower = lower_normal},
    {"RandomNormalLike", .lower = lower_normal, .keeps_halves = true},
    {"RandomUniform", .lower = lower_uniform},
    {"RandomUniformLike", .lower = lower_uniform, .keeps_halves = true},
    {"Bernoulli", .lower = lower_bernoulli, .keeps_halves = true},
    {"Multinomial", .lower = lower_multinomial},
    {0},
};
