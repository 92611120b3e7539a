/* Nodes that a neighbour can do on its way: pads, clamps and changes of signedness. */
#include "engine/passes/rules.h"
#include "kernels/gemm.h"

enum { TOP, LEFT, BOTTOM, RIGHT, SIDES };

/* Builds the layer again on another input. */
static bool build_on(td_rewrite *self, const td_node *layer, int input, td_attrs attrs) {
    int inputs[TD_LAYER_RESIDUAL + 1];
    for (int i = 0; i <= TD_LAYER_RESIDUAL; i++)
        inputs[i] = i == TD_LAYER_INPUT ? input : td_node_input(layer, i);
    return td_build_like(
        self, layer,
        &(td_call_spec){.inputs = inputs, .input_count = layer->input_count, .attrs = attrs}, NULL);
}

/* False unless the node pads only the height and width, and with zeros. */
static bool read_spatial_pads(const td_rewrite *self, const td_node *pad, int64_t pads[SIDES]) {
    const td_tensor *amounts = td_constant(self, pad->inputs[TD_PAD_AMOUNTS], TD_TYPES_INDEX);
    if (td_node_input(pad, TD_PAD_VALUE) != TD_NO_VALUE || !amounts ||
        !td_shape_equal(&amounts->shape, &TD_SHAPE(4, 2)))
        return false;
    static const int sides[] = {-1, -1, TOP, BOTTOM, LEFT, RIGHT, -1, -1};
    for (size_t i = 0; i < TD_COUNT_OF(sides); i++) {
        int64_t amount = td_tensor_int(amounts, i);
        if (amount < 0 || amount > (sides[i] < 0 ? 0 : INT16_MAX))
            return false;
        if (sides[i] >= 0)
            pads[sides[i]] = amount;
    }
    return true;
}

bool td_absorb_pad(td_rewrite *self, const td_node *node) {
    if (!td_has_trait(node, TD_OP_ABSORBS_PADS) || td_node_attr(node, "pads"))
        return false;
    const td_node *pad = td_sole_producer(self, td_data_of(node));
    int64_t pads[SIDES];
    return td_is_op(pad, "PAD") && read_spatial_pads(self, pad, pads) &&
           td_same_encoding(self, td_data_of(pad), td_result_of(pad)) &&
           build_on(self, node, td_data_of(pad), TD_ATTRS(TD_INTS("pads", pads, SIDES)));
}

bool td_absorb_clamp(td_rewrite *self, const td_node *node) {
    if (!td_has_trait(node, TD_OP_CLAMP))
        return false;
    int unclamped = td_data_of(node);
    const td_node *host = td_sole_producer(self, unclamped);
    /* A layer's plain INT32 sums are not a type that it takes, and it does not clamp them. */
    if (!td_has_trait(host, TD_OP_ABSORBS_CLAMP) || host->output_count != 1 ||
        td_has_activation(host) || !td_same_encoding(self, unclamped, td_result_of(node)) ||
        !td_op_takes(host->op, td_type_of(&self->builder, unclamped)))
        return false;
    int clamped = td_result_of(node);
    td_value *values = self->builder.subgraph->values;
    if (values[clamped].tensor.type == TD_UNTYPED)
        values[clamped].tensor.type = values[unclamped].tensor.type;
    return td_build_like(
        self, host, &(td_call_spec){.attrs = TD_ATTRS(TD_TEXT(TD_ACTIVATION_ATTR, node->op->name))},
        &clamped);
}

/* Converters put such a QUANTIZE at each end of an int8 model that is given a uint8 interface. */
static bool only_flips_sign(const td_rewrite *self, const td_node *quantise) {
    int input = td_data_of(quantise), output = td_result_of(quantise);
    const td_quant *from = td_quant_of(self, input), *to = td_quant_of(self, output);
    return td_type_of(&self->builder, input) == TD_UINT8 &&
           td_type_of(&self->builder, output) == TD_INT8 && from->count == 1 && to->count == 1 &&
           from->scales[0] > 0 && from->scales[0] == to->scales[0] &&
           from->zero_points[0] == to->zero_points[0] + 128;
}

/* A layer writes bytes of either sign alike, but reads in place only those that the CPU's dot
 * product takes. */
static bool pass_native_bytes(td_rewrite *self, const td_node *node) {
    bool is_signed = td_gemm_for(self->program->tier)->dot == TD_DOT_SIGNED_QUADS;
    int between = td_data_of(node);
    const td_node *source = td_sole_producer(self, between);
    td_tensor tensor = self->builder.subgraph->values[between].tensor;
    if (!td_has_trait(source, TD_OP_LAYER) || source->output_count != 1 ||
        tensor.type != (is_signed ? TD_UINT8 : TD_INT8) || tensor.quant.count != 1)
        return false;
    int32_t zero_point = tensor.quant.zero_points[0] + (is_signed ? -128 : 128);
    tensor.quant.zero_points =
        td_pool_copy(&self->builder.graph->pool, &zero_point, 1, sizeof zero_point);
    if (!tensor.quant.zero_points)
        return false;
    int native = td_build_value(&self->builder,
                                &(td_value){.tensor = {tensor.name, is_signed ? TD_INT8 : TD_UINT8,
                                                       .quant = tensor.quant}});
    return td_build_like(self, source, &(td_call_spec){0}, &native) &&
           build_on(self, node, native, (td_attrs){0});
}

bool td_absorb_requantisation(td_rewrite *self, const td_node *node) {
    /* An output that is not declared has the input's type. */
    if (!td_has_trait(node, TD_OP_LAYER) ||
        self->builder.subgraph->values[td_result_of(node)].tensor.type == TD_UNTYPED)
        return false;
    const td_node *quantise = td_sole_producer(self, td_data_of(node));
    if (!td_is_op(quantise, "QUANTIZE"))
        return pass_native_bytes(self, node);
    return only_flips_sign(self, quantise) &&
           build_on(self, node, td_data_of(quantise), (td_attrs){0});
}
