/* Ranges, patterns, random numbers, and the windows and transforms of signals. */
#include <math.h>

#include "engine/formats/onnx/lowering.h"

static int lower_range(td_onnx_node *node) {
    for (int i = 0; i < node->input_count; i++)
        node->inputs[i] = td_build_as_scalar(node->builder, node->inputs[i]);
    return td_onnx_forward(node, "RANGE", TD_ATTRS(TD_INT("allow_empty", 1)));
}

static int integer_scalar(td_builder *b, int x) {
    return td_build_cast(b, td_build_as_scalar(b, x), TD_INT64);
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
    int x = td_onnx_input(node, 0), edge = td_onnx_either(td_onnx_input(node, 1), td_build_int(b, 0));
    int is_kept = TD_OP(b, td_onnx_int(node, "upper", 1) ? "GREATER_EQUAL" : "LESS_EQUAL", diagonals(b, x), edge);
    return TD_OP(b, "SELECT_V2", is_kept, x, td_build_number_like(b, x, 0));
}

static int lower_one_hot(td_onnx_node *node) {
    td_builder *b = node->builder;
    int indices = td_build_cast(b, td_onnx_input(node, 0), TD_INT64);
    int depth = integer_scalar(b, td_onnx_input(node, 1));
    int off = td_build_gather(b, td_onnx_input(node, 2), td_build_int(b, 0), 0);
    int on = td_build_gather(b, td_onnx_input(node, 2), td_build_int(b, 1), 0);
    td_attrs attrs = TD_ATTRS(TD_INT("axis", td_onnx_int(node, "axis", -1)), TD_INT("negative_indices", 1));
    return TD_OP_WITH(b, "ONE_HOT", attrs, indices, depth, on, off);
}

/* ---- Random numbers ---- */

/* The forms whose names end in "Like" take their shape, and their default type, from an input. */
static int draw(td_onnx_node *node, const char *op, double scale, double offset) {
    td_builder *b = node->builder;
    int like = td_onnx_input(node, 0);
    int shape = like == TD_NO_VALUE ? td_onnx_attr_value(node, "shape") : TD_OP(b, "SHAPE", td_onnx_widen(node, like));
    int drawn = td_build_op(b, &(td_call_spec){op, TD_INPUTS(shape), .type = TD_FP32});
    int y = td_build_with_number(b, "ADD", td_build_with_number(b, "MUL", drawn, scale), offset);
    td_type type = like == TD_NO_VALUE ? TD_FP32 : td_type_of(b, like);
    return td_build_cast(b, y, td_onnx_type_attr(node, "dtype", type));
}

static int lower_normal(td_onnx_node *node) {
    return draw(node, "RANDOM_STANDARD_NORMAL", td_onnx_real(node, "scale", 1), td_onnx_real(node, "mean", 0));
}

static int lower_uniform(td_onnx_node *node) {
    double low = td_onnx_real(node, "low", 0);
    return draw(node, "RANDOM_UNIFORM", td_onnx_real(node, "high", 1) - low, low);
}

/* ---- Signals ---- */

/* a0 - a1 cos(x) + a2 cos(2x), over one turn of x. */
static int cosine_window(td_onnx_node *node, double a0, double a1, double a2) {
    td_builder *b = node->builder;
    int size = integer_scalar(b, td_onnx_input(node, 0)), period = td_build_cast(b, size, TD_FP64);
    if (!td_onnx_int(node, "periodic", 1))
        period = td_build_with_number(b, "SUB", period, 1);
    int step = TD_OP(b, "DIV", td_build_number(b, TD_FP64, 2 * M_PI), period);
    int x = TD_OP(b, "MUL", td_build_cast(b, td_build_iota(b, size), TD_FP64), step);
    int first = td_build_with_number(b, "MUL", TD_OP(b, "COS", x), -a1);
    int second = td_build_with_number(b, "MUL", TD_OP(b, "COS", TD_OP(b, "ADD", x, x)), a2);
    int y = TD_OP(b, "ADD", td_build_with_number(b, "ADD", first, a0), second);
    return td_build_cast(b, y, td_onnx_type_attr(node, "output_datatype", TD_FP32));
}

static int lower_hann_window(td_onnx_node *node) {
    return cosine_window(node, 0.5, 0.5, 0);
}

static int lower_hamming_window(td_onnx_node *node) {
    return cosine_window(node, td_onnx_real(node, "alpha", 0.54), td_onnx_real(node, "beta", 0.46), 0);
}

static int lower_old_hamming_window(td_onnx_node *node) {
    return cosine_window(node, 25.0 / 46, 21.0 / 46, 0);
}

static int lower_blackman_window(td_onnx_node *node) {
    return cosine_window(node, 0.42, 0.5, 0.08);
}

/* [batch, frames, length], from a signal of [batch, samples, 1]. */
static int cut_frames(td_builder *b, int signal, int length, int step) {
    int spare = TD_OP(b, "SUB", td_build_size(b, signal, 1), length);
    int count = TD_OP(b, "ADD", TD_OP(b, "DIV", spare, step), td_build_int(b, 1));
    int starts = td_build_unsqueeze(b, TD_OP(b, "MUL", td_build_iota(b, count), step), 1);
    int samples = TD_OP(b, "RESHAPE", signal, td_build_sizes(b, signal, 0, 2));
    return td_build_gather(b, samples, TD_OP(b, "ADD", starts, td_build_iota(b, length)), 1);
}

/* [length, 2 * bins] in FP64: the cosine, then the sine, of each bin. */
static int fourier_table(td_builder *b, int length, int bins) {
    int times = td_build_unsqueeze(b, td_build_iota(b, length), 1);
    int steps = TD_OP(b, "FLOOR_MOD", TD_OP(b, "MUL", times, td_build_iota(b, bins)), length);
    int turns = TD_OP(b, "DIV", td_build_cast(b, steps, TD_FP64), td_build_cast(b, length, TD_FP64));
    int angles = td_build_with_number(b, "MUL", turns, -2 * M_PI);
    int pairs = TD_OP_WITH(b, "PACK", TD_ATTRS(TD_INT("axis", 2)), TD_OP(b, "COS", angles), TD_OP(b, "SIN", angles));
    return td_build_reshape(b, pairs, TD_LIST(b, 0, -1));
}

/* Of real signals, as a product with the table of sines and cosines. */
static int lower_stft(td_onnx_node *node) {
    td_builder *b = node->builder;
    int signal = td_onnx_input(node, 0), step = integer_scalar(b, td_onnx_input(node, 1));
    int window = td_onnx_input(node, 2), length = td_onnx_input(node, 3);
    length = length == TD_NO_VALUE ? td_build_size(b, window, 0) : integer_scalar(b, length);
    int bins = length;
    if (td_onnx_int(node, "onesided", 1))
        bins = TD_OP(b, "ADD", TD_OP(b, "DIV", length, td_build_int(b, 2)), td_build_int(b, 1));
    int frames = td_build_if_given(b, "MUL", cut_frames(b, signal, length, step), window);
    int table = td_build_cast(b, fourier_table(b, length, bins), td_type_of(b, signal));
    return td_build_reshape(b, TD_OP(b, "BATCH_MATMUL", frames, table), TD_LIST(b, 0, 0, -1, 2));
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
    {"HannWindow", .lower = lower_hann_window},
    {"HammingWindow", .lower = lower_hamming_window, .since = 29},
    {"HammingWindow", .lower = lower_old_hamming_window},
    {"BlackmanWindow", .lower = lower_blackman_window},
    {"STFT", .lower = lower_stft},
    {0},
};
