/* ONNX writes an integer layer as a float one between DequantizeLinear and QuantizeLinear. This
 * pass attaches constant scales to their tensors, and runs such layers on the integers.
 *
 * The file's own values stay without scales, since other operators must see them as plain
 * integers: RELABEL, a view, leads from one kind to the other. */
#include <math.h>

#include "engine/ops/quantise/scale_operands.h"
#include "engine/passes/rebuild.h"

#define LAYERS "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED"
#define CLAMPING LAYERS " ADD SUB MUL"
/* These rescale each of their inputs. */
#define RESCALING "ADD SUB MUL CONCATENATION"
/* These rescale their first input. */
#define UNARY "AVERAGE_POOL_2D MAX_POOL_2D MEAN RELU RELU6 LEAKY_RELU HARD_SWISH"
#define MOVING "RESHAPE ONNX_FLATTEN SQUEEZE EXPAND_DIMS TRANSPOSE ONNX_SLICE GATHER"

enum { MAX_INPUTS = 16 };

static const td_tensor *tensor_at(const td_rebuild *self, int value) {
    return &td_value_at(self, value)->tensor;
}

/* `stored` with the scales and zero points of a node. Its count of them is 0 if they do not suit.
 */
static td_value with_scales_of(td_rebuild *self, const td_node *node, int stored) {
    td_value value = {*tensor_at(self, stored), .known = td_value_at(self, stored)->known};
    int zeros = node->input_count > 2 ? node->inputs[2] : TD_NO_VALUE;
    if (!td_node_int(node, "block_size", 0))
        self->has_failed |=
            td_quant_from(&self->graph->pool, tensor_at(self, node->inputs[1]),
                          zeros == TD_NO_VALUE ? NULL : tensor_at(self, zeros),
                          td_node_int(node, "axis", 1), &value.tensor, &(td_error){0}) != TD_OK;
    return value;
}

static bool visit_dequantise(td_rebuild *self, const td_node *node) {
    int stored = node->inputs[0];
    td_value scaled = with_scales_of(self, node, stored);
    if (!scaled.tensor.quant.count || tensor_at(self, node->outputs[0])->type != TD_FP32)
        return false;
    const td_node *relabel = td_made_by(self, stored, "RELABEL");
    int source = relabel ? relabel->inputs[0] : stored;
    if (!td_quant_equal(&tensor_at(self, source)->quant, &scaled.tensor.quant)) {
        source = td_add_value(self, scaled);
        if (!scaled.tensor.data)
            TD_EMIT(self, source, "RELABEL", stored);
    }
    TD_EMIT(self, node->outputs[0], "DEQUANTIZE", source);
    return true;
}

/* The 8-bit value that `real` was dequantised from, or TD_NO_VALUE. */
static int integers_behind(const td_rebuild *self, int real) {
    const td_node *node = td_made_by(self, real, "DEQUANTIZE");
    return node && td_type_in(tensor_at(self, node->inputs[0])->type, TD_TYPES_8BIT)
               ? node->inputs[0]
               : TD_NO_VALUE;
}

/* A constant bias, in whatever form, in units of the input's scale times the weights'. */
static int integer_bias(td_rebuild *self, int bias, float input_scale, td_quant weights,
                        size_t channels) {
    const td_node *node = td_made_by(self, bias, "ONNX_DEQUANTIZE_LINEAR");
    const td_tensor *parts[3] = {td_constant_at(self, bias, TD_TYPE(FP32))};
    for (int i = 0; node && i < node->input_count; i++) {
        parts[i] = td_constant_at(self, node->inputs[i], i == 1 ? TD_TYPE(FP32) : TD_TYPE(INT32));
        if (!parts[i] || (td_tensor_count(parts[i]) != 1 && td_tensor_count(parts[i]) != channels))
            return TD_NO_VALUE;
    }
    if (!parts[0] || td_tensor_count(parts[0]) != channels)
        return TD_NO_VALUE;
    int32_t *units = TD_POOL_NEW(&self->graph->pool, int32_t, channels);
    self->has_failed |= !units;
    for (size_t c = 0; units && c < channels; c++) {
        double real = td_tensor_real(parts[0], c);
        real -= parts[2] ? td_tensor_real(parts[2], c % td_tensor_count(parts[2])) : 0;
        real *= parts[1] ? td_tensor_real(parts[1], c % td_tensor_count(parts[1])) : 1;
        real = rint(real / (input_scale * weights.scales[c % weights.count]));
        if (!(fabs(real) <= INT32_MAX))
            return TD_NO_VALUE;
        units[c] = (int32_t)real;
    }
    return td_add_value(
        self, (td_value){.tensor = {"", TD_INT32, TD_SHAPE((int64_t)channels), .data = units}});
}

static bool find_layer_inputs(td_rebuild *self, const td_node *layer, int *inputs) {
    int axis = td_node_is(layer, "DEPTHWISE_CONV_2D") ? 3 : 0;
    const td_tensor *weights =
        td_constant_at(self, inputs[1] = integers_behind(self, layer->inputs[1]), TD_TYPES_8BIT);
    if (!weights || axis >= weights->shape.rank ||
        (weights->quant.count > 1 && weights->quant.axis != axis))
        return false;
    if (layer->input_count < 3)
        return true;
    inputs[2] = integer_bias(self, layer->inputs[2], td_tensor_scale(tensor_at(self, inputs[0])),
                             weights->quant, (size_t)weights->shape.dims[axis]);
    return inputs[2] != TD_NO_VALUE;
}

static bool find_integer_inputs(td_rebuild *self, const td_node *node, int output, int *inputs) {
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = node->inputs[i];
        if (i > 0 && !td_node_is(node, RESCALING))
            continue;
        inputs[i] = integers_behind(self, inputs[i]);
        if (inputs[i] == TD_NO_VALUE || tensor_at(self, inputs[i])->quant.count != 1 ||
            tensor_at(self, inputs[i])->type != tensor_at(self, output)->type)
            return false;
    }
    return !td_node_is(node, LAYERS) || find_layer_inputs(self, node, inputs);
}

/* Computes `real` straight into `output`, a quantised value, if its inputs are quantised too. */
static bool emit_on_integers(td_rebuild *self, int real, int output) {
    const td_node *clamp = td_made_only_for_one(self, real, "RELU RELU6");
    const td_node *node = clamp ? td_made_only_for_one(self, clamp->inputs[0], CLAMPING) : NULL;
    if (!node) {
        clamp = NULL;
        node = td_made_by(self, real, LAYERS " " RESCALING " " UNARY);
    }
    int inputs[MAX_INPUTS] = {0};
    if (!node || node->input_count > MAX_INPUTS ||
        !td_type_in(tensor_at(self, output)->type, TD_TYPES_8BIT) ||
        !find_integer_inputs(self, node, output, inputs))
        return false;
    td_emit_like(self, node, inputs, node->input_count, &output);
    if (clamp)
        td_emit_text(self, "fused_activation_function", clamp->op->name);
    return true;
}

static bool visit_quantise(td_rebuild *self, const td_node *node) {
    int real = node->inputs[0];
    td_value scaled = with_scales_of(self, node, node->outputs[0]);
    if (!scaled.tensor.quant.count || tensor_at(self, real)->type != TD_FP32)
        return false;
    int output = integers_behind(self, real);
    if (output == TD_NO_VALUE || tensor_at(self, output)->type != scaled.tensor.type ||
        !td_quant_equal(&tensor_at(self, output)->quant, &scaled.tensor.quant)) {
        output = td_add_value(self, scaled);
        if (!emit_on_integers(self, real, output))
            TD_EMIT(self, output, "QUANTIZE", real);
    }
    TD_EMIT(self, node->outputs[0], "RELABEL", output);
    return true;
}

/* Moving the bytes first brings a dequantisation to the node that can fold it, and keeps an
 * embedding table in 8 bits. */
static bool visit_move(td_rebuild *self, const td_node *node) {
    int inputs[MAX_INPUTS] = {integers_behind(self, node->inputs[0])};
    if (inputs[0] == TD_NO_VALUE || tensor_at(self, inputs[0])->quant.count != 1)
        return false;
    for (int i = 1; i < node->input_count; i++)
        inputs[i] = node->inputs[i];
    const td_tensor *stored = tensor_at(self, inputs[0]);
    int moved = td_add_value(
        self, (td_value){.tensor = {stored->name, stored->type, .quant = stored->quant}});
    td_emit_like(self, node, inputs, node->input_count, &moved);
    TD_EMIT(self, node->outputs[0], "DEQUANTIZE", moved);
    return true;
}

static bool visit(td_rebuild *self, const td_node *node) {
    if (td_node_is(node, MOVING))
        return visit_move(self, node);
    return td_node_is(node, "ONNX_DEQUANTIZE_LINEAR")
               ? visit_dequantise(self, node)
               : td_node_is(node, "ONNX_QUANTIZE_LINEAR") && visit_quantise(self, node);
}

td_status td_fold_qdq(td_rewrite *rewrite) {
    return td_rebuild_with(rewrite, visit);
}
