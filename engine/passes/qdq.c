/* ONNX writes an integer layer as a float one between DequantizeLinear and QuantizeLinear. This
 * pass attaches constant scales to their tensors, and runs such layers on the integers.
 *
 * The file's own values stay without scales, since other operators must see them as plain
 * integers: RELABEL, a view, leads from one kind to the other. */
#include <math.h>

#include "engine/ops/quantise/scale_operands.h"
#include "engine/passes/rules.h"

enum { MAX_INPUTS = 16 };

/* The most that rounding a bias may move a result, in steps of the output. */
#define BIAS_SLACK 0.125
/* With more steps of the output for one of its operands, arithmetic on bytes could pass 2^30. */
#define MOST_GAIN 0x1p13

static bool is_real(const td_rewrite *self, int value) {
    return td_type_of(&self->builder, value) == TD_FP32;
}

static bool is_bytes(const td_rewrite *self, int value) {
    return td_type_in(td_type_of(&self->builder, value), TD_TYPES_8BIT);
}

/* The constant scales and zero points of a node. False if they are not, or it would refuse them. */
static bool read_parameters(const td_rewrite *self, const td_node *node, const td_tensor **scales,
                            const td_tensor **zeros) {
    int zero_point = td_node_input(node, TD_QUANTISE_ZERO_POINT);
    *scales = td_constant(self, node->inputs[TD_QUANTISE_SCALE], TD_TYPE(FP32));
    *zeros = td_constant(self, zero_point, ~0u);
    return *scales && td_int_attr(node, "block_size", 0) == 0 &&
           (zero_point == TD_NO_VALUE ||
            (*zeros && td_tensor_count(*zeros) == td_tensor_count(*scales)));
}

/* What a node's parameters say of `stored`. The count is 0 if they do not suit. */
static td_quant quant_given_by(td_rewrite *self, const td_node *node, int stored) {
    const td_tensor *constant = td_constant(self, stored, ~0u), *scales, *zeros;
    td_tensor tensor =
        constant ? *constant : (td_tensor){.type = td_type_of(&self->builder, stored)};
    int64_t axis = td_int_attr(node, "axis", 1);
    if (axis == TD_BAD_INT || !read_parameters(self, node, &scales, &zeros) ||
        td_quant_from(&self->builder.graph->pool, scales, zeros, axis, &tensor,
                      self->builder.error) != TD_OK)
        return (td_quant){0};
    return tensor.quant;
}

/* A value for a node to set, named after `stored` and of its type. */
static int build_scaled(td_rewrite *self, int stored, td_quant quant) {
    const char *name = self->builder.subgraph->values[stored].tensor.name;
    td_value value = {.tensor = {name, td_type_of(&self->builder, stored), .quant = quant}};
    return td_build_value(&self->builder, &value);
}

static bool build_unary(td_rewrite *self, const char *op, int input, int output) {
    td_build_into(&self->builder, &(td_call_spec){op, TD_INPUTS(input)}, &output, 1);
    return true;
}

static bool fold_dequantise(td_rewrite *self, const td_node *node) {
    int stored = node->inputs[TD_QUANTISE_INPUT];
    td_quant quant = quant_given_by(self, node, stored);
    if (!quant.count || !is_real(self, td_result_of(node)))
        return false;
    const td_node *relabel = td_made_by(self, stored, "RELABEL");
    int source = relabel ? td_data_of(relabel) : stored;
    if (td_constant(self, stored, ~0u))
        source = td_build_rescaled(self, stored, quant);
    else if (!td_quant_equal(td_quant_of(self, source), &quant))
        build_unary(self, "RELABEL", stored, source = build_scaled(self, stored, quant));
    return build_unary(self, "DEQUANTIZE", source, td_result_of(node));
}

/* The 8-bit value that `real` was dequantised from, or TD_NO_VALUE. */
static int integers_behind(td_rewrite *self, int real) {
    const td_node *node = td_made_by(self, real, "DEQUANTIZE");
    return node && is_real(self, real) && is_bytes(self, td_data_of(node)) ? td_data_of(node)
                                                                           : TD_NO_VALUE;
}

/* The same, if it has one scale. */
static int activations_behind(td_rewrite *self, int real) {
    int stored = integers_behind(self, real);
    const td_quant *quant = td_quant_of(self, stored);
    return quant->count == 1 && quant->scales[0] > 0 ? stored : TD_NO_VALUE;
}

/* A constant vector: (stored - zeros) * scales, of which the last two may be NULL. */
typedef struct bias {
    const td_tensor *stored, *scales, *zeros;
} bias;

static bool read_bias(td_rewrite *self, int value, size_t channels, bias *result) {
    const td_node *node = td_made_by(self, value, "ONNX_DEQUANTIZE_LINEAR");
    *result =
        (bias){.stored = node ? td_constant(self, node->inputs[TD_QUANTISE_INPUT], TD_TYPE(INT32))
                              : td_constant(self, value, TD_TYPE(FP32))};
    if (!result->stored || td_tensor_count(result->stored) != channels || !is_real(self, value))
        return false;
    if (!node)
        return true;
    if (!read_parameters(self, node, &result->scales, &result->zeros) ||
        (result->zeros && result->zeros->type != TD_INT32))
        return false;
    int64_t axis = td_int_attr(node, "axis", 1);
    return td_tensor_count(result->scales) == 1 ||
           (td_shape_equal(&result->scales->shape, &TD_SHAPE((int64_t)channels)) &&
            result->stored->shape.rank == 1 && (axis == 0 || axis == -1));
}

static double bias_at(const bias *given, size_t channel) {
    size_t group = given->scales ? channel % td_tensor_count(given->scales) : 0;
    return (td_tensor_real(given->stored, channel) -
            (given->zeros ? td_tensor_real(given->zeros, group) : 0)) *
           (given->scales ? td_tensor_real(given->scales, group) : 1);
}

/* The nearest bias with which a channel's sums stay within 32 bits. Quantisers leave biases at the
 * limit on channels whose weights are all but zero. */
static double with_room_for_sums(const td_tensor *weights, int axis, size_t channel, double units) {
    const td_shape *shape = &weights->shape;
    size_t outer = td_shape_span(shape, 0, axis), channels = (size_t)shape->dims[axis];
    size_t inner = td_shape_span(shape, axis + 1, shape->rank);
    double room = INT32_MAX;
    if (fabs(units) <= room - (double)(outer * inner) * UINT8_MAX * UINT8_MAX)
        return units;
    int32_t zero = weights->quant.zero_points[channel % weights->quant.count];
    for (size_t run = channel; run < outer * channels; run += channels)
        for (size_t i = run * inner; i < (run + 1) * inner; i++)
            room -= fabs(td_tensor_real(weights, i) - zero) * UINT8_MAX;
    return room < 0 ? NAN : TD_CLAMP(units, -room, room);
}

/* Integers in other units would have to be rounded a second time. */
static bool suits_unit(const bias *given, size_t channel, double unit) {
    return !given->scales ||
           fabs(td_tensor_real(given->scales, channel % td_tensor_count(given->scales)) - unit) <=
               1e-5 * unit;
}

/* The layer's bias in units of the input's scale times the weights', or TD_NO_VALUE if those are
 * too coarse for it, or so fine that it would leave no room for the sums. */
static int integer_bias(td_rewrite *self, const td_node *layer, const int *inputs, int output) {
    const td_tensor *weights = td_constant(self, inputs[TD_LAYER_WEIGHTS], TD_TYPES_8BIT);
    size_t channels = (size_t)weights->shape.dims[layer->op->channel_axis];
    bias given;
    if (!read_bias(self, layer->inputs[TD_LAYER_BIAS], channels, &given))
        return TD_NO_VALUE;
    double slack = BIAS_SLACK * td_quant_of(self, output)->scales[0];
    float input_scale = td_quant_of(self, inputs[TD_LAYER_INPUT])->scales[0];
    int result = td_build_constant(&self->builder, TD_INT32, TD_SHAPE((int64_t)channels), NULL);
    for (size_t c = 0; result != TD_NO_VALUE && c < channels; c++) {
        double unit = input_scale * weights->quant.scales[c % weights->quant.count];
        double real = bias_at(&given, c);
        double units = with_room_for_sums(weights, layer->op->channel_axis, c, rint(real / unit));
        if (!suits_unit(&given, c, unit) || !(fabs(units * unit - real) <= slack))
            return TD_NO_VALUE;
        ((int32_t *)td_constant(self, result, ~0u)->data)[c] = (int32_t)units;
    }
    return result;
}

static bool find_layer_inputs(td_rewrite *self, const td_node *layer, int output, int *inputs) {
    int axis = layer->op->channel_axis;
    inputs[TD_LAYER_WEIGHTS] = integers_behind(self, layer->inputs[TD_LAYER_WEIGHTS]);
    const td_tensor *weights = td_constant(self, inputs[TD_LAYER_WEIGHTS], TD_TYPES_8BIT);
    if (td_node_input(layer, TD_LAYER_RESIDUAL) != TD_NO_VALUE || !weights ||
        axis >= weights->shape.rank || !td_tensor_count(weights) || !weights->quant.count ||
        weights->quant.block || (weights->quant.count > 1 && weights->quant.axis != axis))
        return false;
    if (td_node_input(layer, TD_LAYER_BIAS) == TD_NO_VALUE)
        return true;
    inputs[TD_LAYER_BIAS] = integer_bias(self, layer, inputs, output);
    return inputs[TD_LAYER_BIAS] != TD_NO_VALUE;
}

/* It would then wrap, as in LiteRT, where ONNX saturates. A quantised mask has such a scale. */
static bool may_overflow(td_rewrite *self, const td_node *node, const int *inputs, int output) {
    if (node->op->axes != TD_AXES_ELEMENTWISE || !td_has_trait(node, TD_OP_RESCALES_ALL))
        return false;
    float a = td_quant_of(self, inputs[TD_LEFT])->scales[0];
    float b = td_quant_of(self, inputs[TD_RIGHT])->scales[0];
    float step = td_is_op(node, "MUL") ? a * b : a + b;
    return !(step / td_quant_of(self, output)->scales[0] <= MOST_GAIN);
}

static bool find_integer_inputs(td_rewrite *self, const td_node *node, int output, int *inputs) {
    const td_builder *builder = &self->builder;
    for (int i = 0; i < node->input_count; i++) {
        bool is_data = i == node->op->typed_input || td_has_trait(node, TD_OP_RESCALES_ALL);
        inputs[i] = is_data ? activations_behind(self, node->inputs[i]) : node->inputs[i];
        if (is_data && td_type_of(builder, inputs[i]) != td_type_of(builder, output))
            return false;
    }
    return td_has_trait(node, TD_OP_LAYER) ? find_layer_inputs(self, node, output, inputs)
                                           : !may_overflow(self, node, inputs, output);
}

/* An operator's own integer form of a function of one value rounds as LiteRT's does, which is often
 * a step off. So the graph's own nodes are applied to every byte, and folded into a table. */
static bool build_as_table(td_rewrite *self, const td_node *function, const td_node *quantise,
                           int input, int output) {
    td_builder *builder = &self->builder;
    uint8_t bytes[UINT8_MAX + 1];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)i;
    int all = td_build_constant(builder, td_type_of(builder, input), TD_SHAPE(sizeof bytes), bytes);
    if (all == TD_NO_VALUE)
        return false;
    all = td_build_rescaled(self, all, *td_quant_of(self, input));
    int reals =
        td_build_op(builder, &(td_call_spec){"DEQUANTIZE", TD_INPUTS(all), .type = TD_FP32});
    int results = td_build_value_like(self, td_result_of(function));
    td_build_like(self, function, &(td_call_spec){TD_INPUTS(reals)}, &results);
    int table = td_build_value_like(self, td_result_of(quantise));
    td_build_like(self, quantise,
                  &(td_call_spec){TD_INPUTS(results, quantise->inputs[TD_QUANTISE_SCALE],
                                            td_node_input(quantise, TD_QUANTISE_ZERO_POINT))},
                  &table);
    td_build_into(builder, &(td_call_spec){"BYTE_LOOKUP", TD_INPUTS(input, table)}, &output, 1);
    return true;
}

/* Computes what is quantised straight into `output`, if its own inputs are quantised too. */
static bool build_on_integers(td_rewrite *self, const td_node *quantise, int output) {
    int real = quantise->inputs[TD_QUANTISE_INPUT];
    const td_node *node = td_producer(self, real), *clamp = NULL;
    if (td_has_trait(node, TD_OP_CLAMP) && td_readers(self, real) == 1 &&
        td_has_trait(td_sole_producer(self, td_data_of(node)), TD_OP_ABSORBS_CLAMP)) {
        clamp = node;
        node = td_producer(self, td_data_of(clamp));
    }
    int inputs[MAX_INPUTS] = {0};
    if (!td_has_trait(node, TD_OP_LAYER | TD_OP_RESCALES_FIRST | TD_OP_RESCALES_ALL) ||
        node->input_count > MAX_INPUTS || node->output_count != 1 || td_has_activation(node) ||
        !is_real(self, td_result_of(node)) || !is_bytes(self, output) ||
        !find_integer_inputs(self, node, output, inputs))
        return false;
    if (node->op->axes == TD_AXES_ELEMENTWISE && node->input_count == 1)
        return build_as_table(self, node, quantise, inputs[0], output);
    td_attr activation = clamp ? TD_TEXT(TD_ACTIVATION_ATTR, clamp->op->name) : (td_attr){0};
    return td_build_like(self, node,
                         &(td_call_spec){.inputs = inputs,
                                         .input_count = node->input_count,
                                         .attrs = {&activation, clamp != NULL}},
                         &output);
}

static bool fold_quantise(td_rewrite *self, const td_node *node) {
    const td_builder *builder = &self->builder;
    int real = node->inputs[TD_QUANTISE_INPUT], plain = td_result_of(node);
    td_quant quant = quant_given_by(self, node, plain);
    if (!quant.count || !is_real(self, real))
        return false;
    int scaled = activations_behind(self, real);
    if (td_type_of(builder, scaled) != td_type_of(builder, plain) ||
        !td_quant_equal(td_quant_of(self, scaled), &quant)) {
        scaled = build_scaled(self, plain, quant);
        if (!build_on_integers(self, node, scaled)) {
            /* QUANTIZE then rounds ties away from zero, as LiteRT does and ONNX does not. */
            if (self->program->exact)
                return false;
            build_unary(self, "QUANTIZE", real, scaled);
        }
    }
    self->builder.subgraph->values[plain].tensor.type = td_type_of(builder, plain);
    return build_unary(self, "RELABEL", scaled, plain);
}

/* Moving the bytes first brings a dequantisation to the node that can fold it, and keeps an
 * embedding table in 8 bits. */
static bool move_bytes(td_rewrite *self, const td_node *node) {
    int stored = activations_behind(self, td_data_of(node)), inputs[MAX_INPUTS];
    if (stored == TD_NO_VALUE || node->op->max_inputs > MAX_INPUTS || node->output_count != 1 ||
        !is_real(self, td_result_of(node)))
        return false;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = i == node->op->typed_input ? stored : node->inputs[i];
    int moved = build_scaled(self, stored, *td_quant_of(self, stored));
    td_build_like(self, node, &(td_call_spec){.inputs = inputs, .input_count = node->input_count},
                  &moved);
    return build_unary(self, "DEQUANTIZE", moved, td_result_of(node));
}

bool td_fold_qdq(td_rewrite *self, const td_node *node) {
    if (td_has_trait(node, TD_OP_MOVES_ELEMENTS))
        return move_bytes(self, node);
    if (td_is_op(node, "ONNX_DEQUANTIZE_LINEAR"))
        return fold_dequantise(self, node);
    return td_is_op(node, "ONNX_QUANTIZE_LINEAR") && fold_quantise(self, node);
}
