/* What a float layer can do to its sums before they leave the registers: add a residual, and apply
 * GELU, SiLU or hard swish. */
#include "engine/passes/rules.h"

/* The float layer that makes `value` for one reader, and has no activation yet. */
static const td_node *bare_layer(td_rewrite *self, int value) {
    const td_node *layer = td_sole_producer(self, value);
    if (!td_has_trait(layer, TD_OP_LAYER) || layer->output_count != 1 || td_has_activation(layer))
        return NULL;
    for (int i = 0; i < layer->input_count; i++)
        if (td_type_of(&self->builder, layer->inputs[i]) == TD_FP16)
            return NULL;
    return td_type_of(&self->builder, td_data_of(layer)) == TD_FP32 &&
                   td_type_of(&self->builder, value) == TD_FP32
               ? layer
               : NULL;
}

static bool build_with(td_rewrite *self, const td_node *layer, int residual, const char *activation,
                       const td_node *last) {
    int inputs[] = {td_data_of(layer), layer->inputs[TD_LAYER_WEIGHTS],
                    td_node_input(layer, TD_LAYER_BIAS), residual};
    td_attrs attrs = TD_ATTRS(TD_TEXT(activation ? TD_ACTIVATION_ATTR : NULL, activation));
    return td_build_like(
        self, layer,
        &(td_call_spec){.inputs = inputs,
                        .input_count = TD_LAYER_RESIDUAL + (residual != TD_NO_VALUE),
                        .attrs = attrs},
        last->outputs);
}

/* Free sizes may still differ in a run. The layer then broadcasts, at the speed of a separate ADD.
 */
static bool seem_alike(const td_rewrite *self, int sums, int residual) {
    td_shape shape = td_shape_of(&self->builder, sums),
             other = td_shape_of(&self->builder, residual);
    if (td_type_of(&self->builder, residual) != TD_FP32 || td_constant(self, residual, ~0u) ||
        shape.rank < 1 || shape.rank != other.rank)
        return false;
    /* Many operators cannot tell the size of a batch, but few would change it. */
    for (int axis = TD_MIN(shape.dims[0], other.dims[0]) == TD_ANY_SIZE && shape.rank == 4;
         axis < shape.rank; axis++)
        if (shape.dims[axis] != other.dims[axis] &&
            (shape.dims[axis] == 1 || other.dims[axis] == 1))
            return false;
    return true;
}

static bool absorb_residual(td_rewrite *self, const td_node *sum) {
    const td_op *clamp = td_fused_clamp(sum);
    if (td_has_activation(sum) && !clamp)
        return false;
    /* The later operand comes first, since its layer then keeps its place among the others. */
    int later = self->builder.subgraph->values[sum->inputs[TD_RIGHT]].producer >
                self->builder.subgraph->values[sum->inputs[TD_LEFT]].producer;
    for (int turn = 0; turn < 2; turn++) {
        int sums = sum->inputs[later ^ turn], residual = sum->inputs[!later ^ turn];
        const td_node *layer = bare_layer(self, sums);
        if (layer && td_node_input(layer, TD_LAYER_RESIDUAL) == TD_NO_VALUE &&
            seem_alike(self, sums, residual))
            return build_with(self, layer, residual, clamp ? clamp->name : NULL, sum);
    }
    return false;
}

/* The name of the fused activation that does what the node does, or NULL. */
static const char *function_of(const td_node *node) {
    if (td_is_op(node, "SWISH") && !node->attr_count)
        return "SILU";
    if (td_is_op(node, "HARD_SWISH"))
        return "HARD_SWISH";
    int64_t approximate = td_is_op(node, "GELU") ? td_int_attr(node, "approximate", 0) : -1;
    return approximate == 0 ? "GELU" : approximate == 1 ? "GELU_TANH" : NULL;
}

bool td_absorb_epilogue(td_rewrite *self, const td_node *node) {
    if (node->output_count != 1 || td_type_of(&self->builder, td_result_of(node)) != TD_FP32)
        return false;
    if (td_is_op(node, "ADD"))
        return absorb_residual(self, node);
    const char *function = function_of(node);
    const td_node *layer = function ? bare_layer(self, td_data_of(node)) : NULL;
    return layer &&
           build_with(self, layer, td_node_input(layer, TD_LAYER_RESIDUAL), function, node);
}
