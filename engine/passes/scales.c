/* A factor or a term for each channel, after a layer, goes into its weights and bias. This is what
 * becomes of batch normalisation, and of the Add after a MatMul. */
#include "engine/passes/rebuild.h"

/* Each fold goes over the weights, so a long chain must not fold whole. */
enum { MAX_FOLDS = 6 };

/* One number, or one for each index of the last axis, and no more axes than the layer's output. */
static const td_tensor *per_channel(const td_rebuild *self, int value, int64_t channels, int rank) {
    const td_tensor *tensor = td_constant_at(self, value, TD_TYPE(FP32));
    if (!tensor || tensor->shape.rank > TD_MAX(rank, 1))
        return NULL;
    int64_t count = (int64_t)td_tensor_count(tensor);
    return count == 1 || (count == channels && tensor->shape.dims[tensor->shape.rank - 1] == count)
               ? tensor
               : NULL;
}

static bool fold_into(td_rebuild *self, const td_node *node, const td_node *layer, int operand) {
    bool multiplies = td_node_is(node, "MUL"),
         is_depthwise = td_node_is(layer, "DEPTHWISE_CONV_2D");
    const td_tensor *weights =
        td_constant_at(self, layer->inputs[1], TD_TYPE(FP32) | (multiplies ? 0 : TD_TYPES_8BIT));
    if (!weights || weights->shape.rank != (td_node_is(layer, "FULLY_CONNECTED") ? 2 : 4) ||
        !td_tensor_count(weights) ||
        (multiplies && !td_value_at(self, layer->inputs[1])->is_private))
        return false;
    size_t channels = (size_t)weights->shape.dims[is_depthwise ? 3 : 0],
           total = td_tensor_count(weights);
    const td_tensor *given =
        per_channel(self, operand, (int64_t)channels, td_rank_at(self, layer->outputs[0]));
    int old_bias = layer->input_count > 2 ? layer->inputs[2] : TD_NO_VALUE;
    const td_tensor *bias = td_constant_at(self, old_bias, TD_TYPE(FP32));
    if (!given || (old_bias != TD_NO_VALUE && (!bias || td_tensor_count(bias) != channels)))
        return false;

    const float *numbers = given->data;
    size_t step = td_tensor_count(given) > 1, run = is_depthwise ? 1 : total / channels;
    float *taps = weights->data;
    int new_bias =
        td_add_constant(self, TD_FP32, TD_SHAPE((int64_t)channels), bias ? bias->data : NULL);
    if (self->has_failed)
        return false;
    float *terms = td_value_at(self, new_bias)->tensor.data;
    for (size_t c = 0; c < channels; c++)
        terms[c] = multiplies ? terms[c] * numbers[c * step] : terms[c] + numbers[c * step];
    for (size_t first = 0; multiplies && first < total; first += run)
        for (size_t i = first; i < first + run; i++)
            taps[i] *= numbers[first / run % channels * step];
    td_emit_like(self, layer, (int[]){layer->inputs[0], layer->inputs[1], new_bias}, 3,
                 node->outputs);
    return true;
}

static bool visit(td_rebuild *self, const td_node *node) {
    for (int i = 0; i < 2 && td_node_is(node, "ADD MUL"); i++) {
        const td_node *layer = td_made_only_for_one(self, node->inputs[i],
                                                    "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED");
        int folds = TD_MAX(td_note_at(self, node->inputs[i])->memo, 0);
        if (layer && td_value_at(self, node->inputs[i])->tensor.type == TD_FP32 &&
            folds < MAX_FOLDS && fold_into(self, node, layer, node->inputs[!i])) {
            td_note_at(self, node->outputs[0])->memo = folds + 1;
            return true;
        }
    }
    return false;
}

td_status td_fold_scales(td_rewrite *rewrite) {
    return td_rebuild_with(rewrite, visit);
}
