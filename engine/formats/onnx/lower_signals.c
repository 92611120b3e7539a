/* The windows, transforms and filter banks of signals. */
#include <math.h>

#include "engine/formats/onnx/lowering.h"

/* a0 - a1 cos(x) + a2 cos(2x), over one turn of x. */
static int cosine_window(td_onnx_node *node, double a0, double a1, double a2) {
    td_builder *b = node->builder;
    int size = td_build_as_integer(b, td_onnx_input(node, 0)),
        period = td_build_cast(b, size, TD_FP64);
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
    return cosine_window(node, td_onnx_real(node, "alpha", 0.54), td_onnx_real(node, "beta", 0.46),
                         0);
}

static int lower_old_hamming_window(td_onnx_node *node) {
    return cosine_window(node, 25.0 / 46, 21.0 / 46, 0);
}

static int lower_blackman_window(td_onnx_node *node) {
    return cosine_window(node, 0.42, 0.5, 0.08);
}

/* ---- Transforms. The last axis of a signal has its real part, and perhaps an imaginary one. ----
 */

static int lower_dft(td_onnx_node *node) {
    enum { X, LENGTH, AXIS };
    td_builder *b = node->builder;
    int axis = td_onnx_either(td_onnx_input_or_attr(node, AXIS, "axis"),
                              td_build_int(b, node->opset < 20 ? 1 : -2));
    td_attrs attrs = TD_ATTRS(td_onnx_pass(node, "inverse"), td_onnx_pass(node, "onesided"));
    return TD_OP_TRIMMED(b, "DFT", attrs, td_onnx_input(node, X), axis,
                         td_onnx_input(node, LENGTH));
}

/* [batch, frames, length, parts]. */
static int cut_frames(td_builder *b, int signal, int length, int step) {
    int spare = TD_OP(b, "SUB", td_build_size(b, signal, 1), length);
    int count = TD_OP(b, "ADD", TD_OP(b, "FLOOR_DIV", spare, step), td_build_int(b, 1));
    int starts = td_build_unsqueeze(b, TD_OP(b, "MUL", td_build_iota(b, count), step), 1);
    int samples = td_build_reshape(b, signal, TD_LIST(b, 0, 0, -1));
    return td_build_gather(b, samples, TD_OP(b, "ADD", starts, td_build_iota(b, length)), 1);
}

/* [length, 2 * bins] in FP64: the cosine, then the sine, of each bin. */
static int fourier_table(td_builder *b, int length, int bins) {
    int times = td_build_unsqueeze(b, td_build_iota(b, length), 1);
    int steps = TD_OP(b, "FLOOR_MOD", TD_OP(b, "MUL", times, td_build_iota(b, bins)), length);
    int turns =
        TD_OP(b, "DIV", td_build_cast(b, steps, TD_FP64), td_build_cast(b, length, TD_FP64));
    int angles = td_build_with_number(b, "MUL", turns, -2 * M_PI);
    int pairs = TD_OP_WITH(b, "PACK", TD_ATTRS(TD_INT("axis", 2)), TD_OP(b, "COS", angles),
                           TD_OP(b, "SIN", angles));
    return td_build_reshape(b, pairs, TD_LIST(b, 0, -1));
}

/* Real frames of FP32 are multiplied by a table of sines and cosines, which the vector kernels do.
 */
static int lower_stft(td_onnx_node *node) {
    enum { SIGNAL, STEP, WINDOW, LENGTH };
    td_builder *b = node->builder;
    int signal = td_onnx_input(node, SIGNAL),
        step = td_build_as_integer(b, td_onnx_input(node, STEP));
    int window = td_onnx_input(node, WINDOW), length = td_onnx_input(node, LENGTH);
    length = length == TD_NO_VALUE ? td_build_size(b, window, 0) : td_build_as_integer(b, length);
    int frames = cut_frames(b, signal, length, step);
    if (window != TD_NO_VALUE)
        frames = TD_OP(b, "MUL", frames, td_build_unsqueeze(b, window, 1));
    bool is_one_sided = td_onnx_int(node, "onesided", 1);
    td_shape shape = td_shape_of(b, signal);
    if (td_type_of(b, signal) != TD_FP32 || (shape.rank != 2 && td_known_size(&shape, 2) != 1))
        return TD_OP_WITH(b, "DFT", TD_ATTRS(TD_INT("onesided", is_one_sided)), frames,
                          td_build_int(b, 2));
    int bins = length;
    if (is_one_sided)
        bins = TD_OP(b, "ADD", TD_OP(b, "DIV", length, td_build_int(b, 2)), td_build_int(b, 1));
    int table = td_build_cast(b, fourier_table(b, length, bins), TD_FP32);
    int spectra = TD_OP(b, "BATCH_MATMUL", TD_OP(b, "SQUEEZE", frames, TD_LIST(b, 3)), table);
    return td_build_reshape(b, spectra, TD_LIST(b, 0, 0, -1, 2));
}

/* ---- Mel filters ---- */

static int real_input(td_onnx_node *node, int index) {
    return td_build_cast(node->builder,
                         td_build_as_scalar(node->builder, td_onnx_input(node, index)), TD_FP64);
}

/* The bins at which the triangles start, peak and end: two more than there are triangles. */
static int mel_edges(td_onnx_node *node) {
    enum { FILTERS, LENGTH, RATE, LOWEST, HIGHEST };
    static const double corner_hertz = 700;
    td_builder *b = node->builder;
    int low =
        TD_OP(b, "LOG1P", td_build_with_number(b, "DIV", real_input(node, LOWEST), corner_hertz));
    int high =
        TD_OP(b, "LOG1P", td_build_with_number(b, "DIV", real_input(node, HIGHEST), corner_hertz));
    int count = td_build_with_number(b, "ADD", real_input(node, FILTERS), 2);
    int places = td_build_cast(b, td_build_iota(b, td_build_cast(b, count, TD_INT64)), TD_FP64);
    int pitches = TD_OP(
        b, "ADD", low, TD_OP(b, "MUL", places, TD_OP(b, "DIV", TD_OP(b, "SUB", high, low), count)));
    int hertz = td_build_with_number(b, "MUL", TD_OP(b, "EXPM1", pitches), corner_hertz);
    int cycles =
        TD_OP(b, "MUL", hertz, td_build_with_number(b, "ADD", real_input(node, LENGTH), 1));
    return TD_OP(b, "FLOOR", TD_OP(b, "DIV", cycles, real_input(node, RATE)));
}

static int lower_mel_weights(td_onnx_node *node) {
    td_builder *b = node->builder;
    int edges = mel_edges(node), peaks = td_build_slice(b, edges, 0, TD_LIST(b, 1), TD_LIST(b, -1));
    int starts = td_build_slice(b, edges, 0, TD_LIST(b, 0), TD_LIST(b, -2));
    int ends = td_build_slice(b, edges, 0, TD_LIST(b, 2), TD_LIST(b, INT32_MAX));
    int half = td_build_with_number(b, "DIV", td_build_as_integer(b, td_onnx_input(node, 1)), 2);
    int bins = td_build_cast(b, td_build_iota(b, td_build_with_number(b, "ADD", half, 1)), TD_FP64);
    int beyond = TD_OP(b, "SUB", td_build_unsqueeze(b, bins, 1), peaks);
    int slopes = TD_OP(b, "SELECT_V2", td_build_with_number(b, "LESS", beyond, 0),
                       TD_OP(b, "SUB", peaks, starts), TD_OP(b, "SUB", ends, peaks));
    int fall =
        TD_OP(b, "DIV", TD_OP(b, "ABS", beyond), td_build_with_number(b, "MAXIMUM", slopes, 1));
    int weights = TD_OP(b, "RELU", TD_OP(b, "SUB", td_build_number(b, TD_FP64, 1), fall));
    return td_build_cast(b, weights, td_onnx_type_attr(node, "output_datatype", TD_FP32));
}

const td_onnx_rule td_onnx_signal_rules[] = {
    {"HannWindow", .lower = lower_hann_window},
    {"HammingWindow", .lower = lower_hamming_window, .since = 29},
    {"HammingWindow", .lower = lower_old_hamming_window},
    {"BlackmanWindow", .lower = lower_blackman_window},
    {"STFT", .lower = lower_stft},
    {"DFT", .lower = lower_dft},
    {"MelWeightMatrix", .lower = lower_mel_weights},
    {0},
};
