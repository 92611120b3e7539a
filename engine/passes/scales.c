/* A factor or a term for each channel, after a layer, goes into its weights and bias. This is what
 * becomes of batch normalisation, and of the Add after a MatMul. */
#include <float.h>
#include <math.h>

#include "engine/ops/linear/narrow.h"
#include "engine/passes/rules.h"

/* Each fold goes over the weights, so a long chain must not fold whole. */
enum { MAX_FOLDS = 6 };

/* Numbers as [outer, channels, inner], with an operand for each channel or one for all. */
typedef struct channelwise {
    size_t outer, channels, inner;
    const float *operands;
    size_t operand_step;
} channelwise;

/* One number, or one for each index of the last axis, and no more axes than the layer's output. */
static const td_tensor *per_channel(const td_rewrite *self, int value, size_t channels, int rank) {
    const td_tensor *tensor = td_constant(self, value, TD_TYPE(FP32));
    if (!tensor || tensor->shape.rank > TD_MAX(rank, 1))
        return NULL;
    size_t count = td_tensor_count(tensor);
    return count == 1 || (count == channels && td_known_size(&tensor->shape, -1) == (int64_t)count)
               ? tensor
               : NULL;
}

/* An infinite weight would turn inputs of zero, and sums of both signs, into NaN. */
static bool products_are_finite(const channelwise *by, const float *weights) {
    bool are_finite = true;
    for (size_t run = 0; run < by->outer * by->channels; run++, weights += by->inner) {
        float factor = by->operands[run % by->channels * by->operand_step];
        for (size_t i = 0; !(fabsf(factor) <= 1) && i < by->inner; i++)
            are_finite &= fabsf(weights[i] * factor) <= FLT_MAX;
    }
    return are_finite;
}

/* A step for the factors costs less than weights of twice the size. */
static bool would_widen(const td_rewrite *self, const td_node *layer, const td_tensor *weights) {
    return (self->program->passes & TD_PASS_NARROW_WEIGHTS) && td_is_op(layer, "FULLY_CONNECTED") &&
           td_is_held_in_16_bits(weights);
}

static void multiply(const channelwise *by, float *numbers) {
    for (size_t run = 0; run < by->outer * by->channels; run++, numbers += by->inner) {
        float factor = by->operands[run % by->channels * by->operand_step];
        for (size_t i = 0; i < by->inner; i++)
            numbers[i] *= factor;
    }
}

static float *numbers_of(const td_rewrite *self, int constant) {
    return td_constant(self, constant, TD_TYPE(FP32))->data;
}

/* A constant that may be changed. A file's own bytes may be those of other tensors too. */
static int own_weights(td_rewrite *self, int weights) {
    const td_value *value = &self->builder.subgraph->values[weights];
    return value->is_private ? weights
                             : td_build_constant(&self->builder, TD_FP32, value->tensor.shape,
                                                 value->tensor.data);
}

static bool fold_into(td_rewrite *self, const td_node *node, const td_node *layer, int operand) {
    td_builder *builder = &self->builder;
    bool multiplies = td_is_op(node, "MUL");
    int weights = layer->inputs[TD_LAYER_WEIGHTS], bias = td_node_input(layer, TD_LAYER_BIAS);
    int axis = layer->op->channel_axis;
    const td_tensor *taps =
        td_constant(self, weights, TD_TYPE(FP32) | (multiplies ? 0 : TD_TYPES_8BIT));
    if (!taps || axis >= taps->shape.rank || !td_tensor_count(taps) ||
        (multiplies && td_readers(self, weights) != 1))
        return false;
    size_t channels = (size_t)taps->shape.dims[axis];
    const td_tensor *terms = td_constant(self, bias, TD_TYPE(FP32));
    const td_tensor *given =
        per_channel(self, operand, channels, td_rank_of(builder, td_result_of(layer)));
    if (!given || (bias != TD_NO_VALUE && (!terms || td_tensor_count(terms) != channels)))
        return false;
    channelwise by = {td_shape_span(&taps->shape, 0, axis), channels,
                      td_shape_span(&taps->shape, axis + 1, taps->shape.rank), given->data,
                      td_tensor_count(given) > 1};
    if (multiplies && (!products_are_finite(&by, taps->data) || would_widen(self, layer, taps)))
        return false;

    bias = td_build_constant(builder, TD_FP32, TD_SHAPE((int64_t)channels),
                             terms ? terms->data : NULL);
    weights = multiplies ? own_weights(self, weights) : weights;
    if (!td_build_ok(builder))
        return false;
    float *new_terms = numbers_of(self, bias);
    for (size_t c = 0; c < channels; c++) {
        float number = by.operands[c * by.operand_step];
        new_terms[c] = multiplies ? new_terms[c] * number : new_terms[c] + number;
    }
    if (multiplies)
        multiply(&by, numbers_of(self, weights));
    const td_op *clamp = td_fused_clamp(node);
    td_attr activation = clamp ? TD_TEXT(TD_ACTIVATION_ATTR, clamp->name) : (td_attr){0};
    return td_build_like(self, layer,
                         &(td_call_spec){TD_INPUTS(td_data_of(layer), weights, bias),
                                         .attrs = {&activation, clamp != NULL}},
                         node->outputs);
}

bool td_fold_scale(td_rewrite *self, const td_node *node) {
    if ((!td_is_op(node, "ADD") && !td_is_op(node, "MUL")) ||
        td_type_of(&self->builder, td_result_of(node)) != TD_FP32 ||
        (td_has_activation(node) && !td_fused_clamp(node)))
        return false;
    for (int side = TD_LEFT; side <= TD_RIGHT; side++) {
        int sums = node->inputs[side], folds = td_recall(self, sums).value;
        const td_node *layer = td_sole_producer(self, sums);
        if (td_has_trait(layer, TD_OP_LAYER) && layer->output_count == 1 &&
            td_node_input(layer, TD_LAYER_RESIDUAL) == TD_NO_VALUE && !td_has_activation(layer) &&
            td_type_of(&self->builder, sums) == TD_FP32 &&
            td_type_of(&self->builder, td_data_of(layer)) == TD_FP32 && folds < MAX_FOLDS &&
            fold_into(self, node, layer, node->inputs[!side])) {
            td_remember(self, td_result_of(node), (td_memo){.value = folds + 1});
            return true;
        }
    }
    return false;
}
