/* Convolutions, pools and matrix products. The engine's layers keep channels last, so each is put
 * between two transposes, and the layout pass later cancels those that meet. */
#include "engine/formats/onnx/reader.h"
#include "engine/ops/quantise/scale_operands.h"
#include "engine/ops/registry.h"

enum { MAX_SPATIAL = 3 };

/* A window's attributes. One axis is treated as two, of which the first has size 1. */
typedef struct window {
    int axes;
    int64_t size[MAX_SPATIAL], strides[MAX_SPATIAL], dilations[MAX_SPATIAL], pads[2 * MAX_SPATIAL];
    const char *padding;
} window;

static bool read_window(td_onnx *onnx, int64_t axes, window *self) {
    if (axes < 1 || axes > MAX_SPATIAL) {
        td_onnx_fail(onnx, TD_UNSUPPORTED, "expected weights or a kernel_shape of 1 to 3 axes");
        return false;
    }
    self->axes = (int)axes;
    td_onnx_list(onnx, "kernel_shape", self->size, self->axes, 1);
    td_onnx_list(onnx, "strides", self->strides, self->axes, 1);
    td_onnx_list(onnx, "dilations", self->dilations, self->axes, 1);
    td_onnx_list(onnx, "pads", self->pads, 2 * self->axes, 0);
    self->padding = td_onnx_text(onnx, "auto_pad", "VALID");
    if (strcmp(self->padding, "SAME_UPPER") == 0)
        self->padding = "SAME";
    else if (!self->padding[0] || strcmp(self->padding, "NOTSET") == 0)
        self->padding = "VALID";
    return td_onnx_ok(onnx);
}

static int64_t kernel_axes(td_onnx *onnx, int weights) {
    const td_onnx_attr *shape = td_onnx_attr_named(onnx, "kernel_shape");
    return shape ? (int64_t)shape->plain.count : td_onnx_facts(onnx, weights).rank - 2;
}

static void channels_last_order(int axes, int64_t *order) {
    for (int i = 0; i < axes + 2; i++)
        order[i] = i == 0 ? 0 : i == axes + 1 ? 1 : i + 1;
}

static int to_channels_last(td_onnx *onnx, int x, int axes) {
    int64_t order[MAX_SPATIAL + 2];
    channels_last_order(axes, order);
    return TD_EVAL(onnx, "TRANSPOSE(%0, %1, for_layout=1)", x,
                   td_onnx_ints(onnx, order, (size_t)axes + 2));
}

static int to_channels_first(td_onnx *onnx, int y, int axes) {
    int64_t order[] = {0, axes + 1, 1, 2, 3};
    return TD_EVAL(onnx, "TRANSPOSE(%0, %1, for_layout=1)", y,
                   td_onnx_ints(onnx, order, (size_t)axes + 2));
}

/* Emits an operator that takes TD_WINDOW_ATTRIBUTES, with the attributes in `call` first. */
static int slide(td_onnx *onnx, const window *given, td_onnx_call call) {
    static const char *const names[][MAX_SPATIAL] = {
        {"stride_d", "stride_h", "stride_w"},
        {"dilation_d_factor", "dilation_h_factor", "dilation_w_factor"},
        {"filter_depth", "filter_height", "filter_width"},
    };
    const int64_t *lists[] = {given->strides, given->dilations, given->size};
    td_attr attrs[16];
    int count = 0, inputs[4], y;
    for (; count < call.attr_count; count++)
        attrs[count] = call.attrs[count];
    for (int list = 0; list < (call.input_count == 1 ? 3 : 2); list++)
        for (int axis = 0; axis < given->axes; axis++)
            attrs[count++] = (td_attr){names[list][MAX_SPATIAL - given->axes + axis],
                                       TD_ATTR_INTS,
                                       1,
                                       {.ints = &lists[list][axis]}};
    attrs[count++] = (td_attr){"padding", TD_ATTR_TEXT, 1, {.text = given->padding}};
    const int64_t line_pads[] = {0, given->pads[0], 0, given->pads[1]};
    if (td_onnx_attr_named(onnx, "pads"))
        attrs[count++] = (td_attr){"pads",
                                   TD_ATTR_INTS,
                                   2 * (size_t)TD_MAX(given->axes, 2),
                                   {.ints = given->axes == 1 ? line_pads : given->pads}};
    for (int i = 0; i < call.input_count; i++)
        inputs[i] = given->axes == 1 && i < 2
                        ? TD_EVAL(onnx, "EXPAND_DIMS(%0, [1])", call.inputs[i])
                        : call.inputs[i];
    if (call.op->typed_input == 2) { /* TRANSPOSE_CONV takes an output shape first. */
        inputs[3] = call.input_count > 2 ? inputs[2] : TD_NO_VALUE;
        inputs[2] = inputs[0];
        inputs[0] = td_onnx_ints(onnx, NULL, 0);
        call.input_count++;
    }
    td_onnx_emit(onnx, &(td_onnx_call){call.op, inputs, call.input_count, attrs, count, call.type},
                 &y, 1);
    return given->axes == 1 ? TD_EVAL(onnx, "SQUEEZE(%0, [1])", y) : y;
}

/* ---- Convolutions ---- */

typedef struct convolution {
    window window;
    const char *op_name;
    int weights, channel_axis; /* As the engine has them. */
} convolution;

static bool prepare_convolution(td_onnx *onnx, int weights, convolution *self) {
    if (!read_window(onnx, kernel_axes(onnx, weights), &self->window))
        return false;
    int axes = self->window.axes;
    const td_tensor *stored = td_onnx_weights(onnx, weights);
    bool is_depthwise =
        axes < 3 && stored && stored->shape.dims[1] == 1 && td_onnx_int(onnx, "group", 1) > 1;
    int64_t order[MAX_SPATIAL + 2];
    channels_last_order(axes, order);
    if (is_depthwise) {
        order[0] = 1;
        order[axes + 1] = 0;
    }
    self->op_name = axes == 3 ? "CONV_3D" : is_depthwise ? "DEPTHWISE_CONV_2D" : "CONV_2D";
    self->channel_axis = is_depthwise ? 3 : 0;
    self->weights =
        td_onnx_permute(onnx, weights, axes == 3 ? (int64_t[]){2, 3, 4, 1, 0} : order, axes + 2);
    return td_onnx_ok(onnx);
}

static int convolve(td_onnx *onnx, const convolution *self, int x, int weights, int bias,
                    td_type type) {
    td_onnx_call call = {td_op_find(self->op_name), (int[]){x, weights, bias},
                         bias == TD_NO_VALUE ? 2 : 3, .type = type};
    return slide(onnx, &self->window, call);
}

static int lower_conv(td_onnx *onnx, int x, int weights, int bias) {
    convolution self;
    if (!prepare_convolution(onnx, weights, &self))
        return TD_NO_VALUE;
    x = to_channels_last(onnx, x, self.window.axes);
    return to_channels_first(onnx, convolve(onnx, &self, x, self.weights, bias, TD_UNTYPED),
                             self.window.axes);
}

void td_lower_conv(td_onnx *onnx) {
    onnx->node->outputs[0] =
        lower_conv(onnx, td_onnx_input(onnx, 0), td_onnx_input(onnx, 1), td_onnx_input(onnx, 2));
}

/* The QLinear operators are written out as QDQ, which its pass folds back into integers. */
void td_lower_qlinear_conv(td_onnx *onnx) {
    int y = lower_conv(onnx, TD_EVAL(onnx, "dequantise($0, $1, $2)", 0),
                       TD_EVAL(onnx, "dequantise($3, $4, $5, 0)", 0),
                       TD_EVAL(onnx, "CAST($8, as=$1) * ($1 * $4)", 0));
    TD_DEFINE(onnx, "quantise(%0, $6, $7)", y);
}

/* Constant weights with their constant zero points attached, or else TD_NO_VALUE. */
static int attach_zero_points(td_onnx *onnx, int weights, int zero_points, int axis) {
    td_tensor tensor = *td_onnx_tensor(onnx, weights);
    const td_tensor *zeros = zero_points == TD_NO_VALUE ? NULL : td_onnx_tensor(onnx, zero_points);
    if (!td_onnx_ok(onnx) || !tensor.data ||
        td_quant_from(&onnx->graph->pool, NULL, zeros, axis, &tensor, onnx->error) != TD_OK ||
        !tensor.quant.count)
        return TD_NO_VALUE;
    td_onnx_value(onnx, weights)->is_private = false;
    return td_onnx_add_value(onnx, &tensor);
}

#define CENTRED_INPUT "x = CAST($0, as='INT16'); (x - CAST($2, as='INT16')) | x"

void td_lower_conv_integer(td_onnx *onnx) {
    convolution self;
    if (!prepare_convolution(onnx, td_onnx_input(onnx, 1), &self))
        return;
    int axes = self.window.axes, zero_points = td_onnx_input(onnx, 3);
    int x = to_channels_last(onnx, TD_EVAL(onnx, CENTRED_INPUT, 0), axes);
    int weights = axes == 2 ? attach_zero_points(onnx, self.weights, zero_points, self.channel_axis)
                            : TD_NO_VALUE;
    bool is_attached = weights != TD_NO_VALUE;
    int sums =
        convolve(onnx, &self, x, is_attached ? weights : self.weights, TD_NO_VALUE, TD_INT32);
    if (!is_attached && zero_points != TD_NO_VALUE) {
        int ones = TD_EVAL(onnx, "FILL(SHAPE(%0), CAST(1, as=%0))", self.weights);
        sums = TD_EVAL(onnx, "%0 - %1 * CAST($3, as='INT32')", sums,
                       convolve(onnx, &self, x, ones, TD_NO_VALUE, TD_INT32));
    }
    onnx->node->outputs[0] = to_channels_first(onnx, sums, axes);
}

/* ---- Transposed convolution ---- */

/* Puts `stride` - 1 zeros after each element along an axis of a channels-last tensor. */
static int spread(td_onnx *onnx, int x, int axes, int64_t axis, int64_t stride) {
    int64_t pads[2 * (MAX_SPATIAL + 3)] = {0};
    pads[2 * (axis + 1) + 1] = stride - 1;
    return stride == 1 ? x
                       : TD_EVAL(onnx,
                                 "RESHAPE(PAD(EXPAND_DIMS(%0, %1 + 1), RESHAPE(%2, [-1, 2])),"
                                 "        [ONNX_SLICE(SHAPE(%0), [0], %1), -1,"
                                 "         ONNX_SLICE(SHAPE(%0), %1 + 1, [9])])",
                                 x, td_onnx_ints(onnx, &axis, 1),
                                 td_onnx_ints(onnx, pads, 2 * ((size_t)axes + 3)));
}

/* A plain convolution, with the kernel reversed, over the input with zeros between its elements. */
static int transpose_by_spreading(td_onnx *onnx, window given, int x) {
    size_t axes = (size_t)given.axes;
    int strides = td_onnx_ints(onnx, given.strides, axes);
    int reach =
        TD_EVAL(onnx, "(SHAPE($1, start=2) - 1) * %0", td_onnx_ints(onnx, given.dilations, axes));
    int amounts = TD_EVAL(
        onnx,
        "sizes = SHAPE($0, start=2); extra = @output_padding|0;"
        "is_same = @auto_pad == 'SAME_UPPER' ? 1 : @auto_pad == 'SAME_LOWER';"
        "cut = (sizes - 1) * %0 + extra + %1 + 1 - @output_shape|(is_same ? sizes * %0 : none);"
        "half = FLOOR_DIV(MAXIMUM(cut, 0), 2); first = @auto_pad == 'SAME_UPPER' ? half : "
        "MAXIMUM(cut, 0) - half;"
        "before = first | %2; after = (cut - first) | %3;"
        "PAD(PACK(%1 - before, %1 - after + extra - (%0 - 1), axis=1), RESHAPE([1, 1, 0, 0], [2, "
        "2]))",
        strides, reach, td_onnx_ints(onnx, given.pads, axes),
        td_onnx_ints(onnx, given.pads + axes, axes));
    int weights = TD_EVAL(
        onnx,
        "taps = SHAPE($1, start=2); inputs = dim($1, 0) / @group|1;"
        "grouped = RESHAPE($1, [@group|1, inputs, dim($1, 1), -1]);"
        "w = RESHAPE(TRANSPOSE(REVERSE_V2(grouped, [3]), [0, 2, 3, 1]), [-1, taps, inputs]);"
        "LENGTH(%0) == 3 ? TRANSPOSE(w, [1, 2, 3, 4, 0]) : w",
        strides);
    convolution self = {given, .op_name = axes == 3 ? "CONV_3D" : "CONV_2D"};
    self.window.padding = "VALID";
    for (size_t axis = 0; axis < axes; axis++) {
        x = spread(onnx, x, given.axes, (int64_t)axis + 1, given.strides[axis]);
        self.window.strides[axis] = 1;
        self.window.pads[axis] = self.window.pads[axes + axis] = 0;
    }
    return convolve(onnx, &self, TD_EVAL(onnx, "PAD(%0, %1)", x, amounts), weights,
                    td_onnx_input(onnx, 2), TD_UNTYPED);
}

static int transpose_directly(td_onnx *onnx, const window *given, int x) {
    int64_t extra[2] = {0};
    td_onnx_list(onnx, "output_padding", extra + 2 - given->axes, given->axes, 0);
    const int64_t *order = given->axes == 1 ? (int64_t[]){1, 2, 0} : (int64_t[]){1, 2, 3, 0};
    int inputs[] = {x, td_onnx_permute(onnx, td_onnx_input(onnx, 1), order, given->axes + 2),
                    td_onnx_input(onnx, 2)};
    td_attr attr = {"output_padding", TD_ATTR_INTS, 2, {.ints = extra}};
    return slide(onnx, given,
                 (td_onnx_call){td_op_find("TRANSPOSE_CONV"), inputs,
                                inputs[2] == TD_NO_VALUE ? 2 : 3, &attr, .attr_count = 1});
}

void td_lower_conv_transpose(td_onnx *onnx) {
    window given;
    if (!read_window(onnx, kernel_axes(onnx, td_onnx_input(onnx, 1)), &given))
        return;
    bool is_plain = given.axes < 3 && td_onnx_int(onnx, "group", 1) == 1 &&
                    !td_onnx_attr_named(onnx, "output_shape");
    int x = to_channels_last(onnx, td_onnx_input(onnx, 0), given.axes);
    int y = is_plain ? transpose_directly(onnx, &given, x) : transpose_by_spreading(onnx, given, x);
    onnx->node->outputs[0] = to_channels_first(onnx, y, given.axes);
}

/* ---- Pools ---- */

void td_lower_pool(td_onnx *onnx) {
    bool is_max = td_string_is(onnx->node->type, "MaxPool");
    window given;
    if (!read_window(onnx, kernel_axes(onnx, TD_NO_VALUE), &given))
        return;
    if (given.axes == 3 || onnx->node->output_count > 1) {
        TD_DEFINE(onnx, is_max ? "ONNX_POOL($0, @*, mode='MAX')" : "ONNX_POOL($0, @*, mode='MEAN')",
                  0);
        return;
    }
    int64_t flags[] = {td_onnx_int(onnx, "ceil_mode", 0),
                       td_onnx_int(onnx, "count_include_pad", 0)};
    td_attr attrs[] = {{"ceil_mode", TD_ATTR_INTS, 1, {.ints = &flags[0]}},
                       {"count_include_pad", TD_ATTR_INTS, 1, {.ints = &flags[1]}}};
    int x = to_channels_last(onnx, td_onnx_input(onnx, 0), given.axes);
    td_onnx_call call = {td_op_find(is_max ? "MAX_POOL_2D" : "AVERAGE_POOL_2D"), &x, 1, attrs,
                         .attr_count = is_max ? 1 : 2};
    onnx->node->outputs[0] = to_channels_first(onnx, slide(onnx, &given, call), given.axes);
}

/* ---- Matrix products ---- */

static bool is_weight_matrix(const td_onnx *onnx, int value) {
    return td_onnx_facts(onnx, value).is_constant && td_onnx_facts(onnx, value).rank == 2;
}

static bool has_fast_product(const td_onnx *onnx, int value) {
    return td_type_in(td_onnx_tensor(onnx, value)->type,
                      TD_TYPE(FP32) | TD_TYPE(FP16) | TD_TYPE(BF16));
}

static int transposed(td_onnx *onnx, int matrix) {
    int known = td_onnx_facts(onnx, matrix).transposed;
    int result = known ? known : td_onnx_permute(onnx, matrix, (int64_t[]){1, 0}, 2);
    if (result != matrix && result != TD_NO_VALUE)
        td_onnx_facts_of(onnx, matrix)->transposed = result;
    return result;
}

static int multiply(td_onnx *onnx, int a, int b) {
    if (has_fast_product(onnx, a) && is_weight_matrix(onnx, b))
        return TD_EVAL(onnx, "FULLY_CONNECTED(%0, %1, keep_num_dims=1)", a, transposed(onnx, b));
    return TD_EVAL(onnx,
                   "TYPE(%0) == 'FP64' ? ONNX_EINSUM(%0, %1, equation='...ij,...jk->...ik')"
                   "                   : BATCH_MATMUL(%0, %1)",
                   a, b);
}

void td_lower_matmul(td_onnx *onnx) {
    onnx->node->outputs[0] = multiply(onnx, td_onnx_input(onnx, 0), td_onnx_input(onnx, 1));
}

void td_lower_qlinear_matmul(td_onnx *onnx) {
    int y = multiply(onnx, TD_EVAL(onnx, "dequantise($0, CAST($1, as='FP32'), $2, -2)", 0),
                     TD_EVAL(onnx, "dequantise($3, CAST($4, as='FP32'), $5, -1)", 0));
    TD_DEFINE(onnx, "quantise(%0, CAST($6, as='FP32'), $7)", y);
}

void td_lower_matmul_integer(td_onnx *onnx) {
    int b = td_onnx_input(onnx, 1), zero_points = td_onnx_input(onnx, 3), weights = TD_NO_VALUE;
    if (is_weight_matrix(onnx, b) && td_onnx_facts(onnx, td_onnx_input(onnx, 2)).rank < 1) {
        int rows = transposed(onnx, b);
        weights = attach_zero_points(onnx, rows, zero_points, 0);
        b = TD_EVAL(onnx, "TRANSPOSE(%0, [1, 0])", rows);
    }
    if (weights != TD_NO_VALUE) {
        TD_DEFINE(onnx, "FULLY_CONNECTED(%0, %1, keep_num_dims=1, as='INT32')",
                  TD_EVAL(onnx, CENTRED_INPUT, 0), weights);
        return;
    }
    const char *centred = "x = CAST(%0, as='INT32'); (x - CAST(%1, as='INT32')) | x";
    onnx->node->outputs[0] =
        multiply(onnx,
                 TD_EVAL(onnx, centred, td_onnx_input(onnx, 0),
                         TD_EVAL(onnx, "RANK($2) == 1 ? EXPAND_DIMS($2, [1]) : $2", 0)),
                 TD_EVAL(onnx, centred, b, zero_points));
}

static int lower_gemm(td_onnx *onnx, int a, int b, int c) {
    bool has_rows = td_onnx_int(onnx, "transB", 0);
    a = TD_EVAL(onnx,
                "r = RANK(%0); @transA|0 == 0 ? %0 : r == 1 ? %0 : TRANSPOSE(%0, [iota(r - 2), r - "
                "1, r - 2])",
                a);
    const td_tensor *stored = td_onnx_weights(onnx, b);
    bool is_layer = has_fast_product(onnx, a) && is_weight_matrix(onnx, b);
    bool has_bias = is_layer && stored && td_onnx_facts(onnx, c).is_constant &&
                    td_onnx_facts(onnx, c).length == stored->shape.dims[!has_rows];
    int bias = has_bias ? TD_EVAL(onnx, "@alpha|1 == 1 ? (@beta|1 == 1 ? %0 : none) : none", c)
                        : TD_NO_VALUE;
    int y = is_layer ? TD_EVAL(onnx, "FULLY_CONNECTED(%0, %1, %2, keep_num_dims=1)", a,
                               has_rows ? b : transposed(onnx, b), bias)
                     : multiply(onnx, a, TD_EVAL(onnx, "@transB ? TRANSPOSE(%0, [1, 0]) : %0", b));
    return TD_EVAL(onnx,
                   "y = @alpha|1 == 1 ? %0 : %0 * @alpha;"
                   "(y + (@beta|1 == 1 ? %1 : @beta ? %1 * @beta : none)) | y",
                   y, bias == TD_NO_VALUE ? c : TD_NO_VALUE);
}

void td_lower_gemm(td_onnx *onnx) {
    onnx->node->outputs[0] =
        lower_gemm(onnx, td_onnx_input(onnx, 0), td_onnx_input(onnx, 1), td_onnx_input(onnx, 2));
}

void td_lower_qgemm(td_onnx *onnx) {
    int y = lower_gemm(onnx, TD_EVAL(onnx, "dequantise($0, $1, $2)", 0),
                       TD_EVAL(onnx, "dequantise($3, $4, $5, @transB ? 0 : 1)", 0),
                       TD_EVAL(onnx, "CAST($6, as=$1) * ($1 * $4 * @alpha|1.0)", 0));
    TD_DEFINE(onnx, "quantise(%0, $7, $8) | %0", y);
}
