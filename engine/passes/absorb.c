/* Nodes that a neighbour can do on its way: pads, clamps and changes of signedness. */
#include <strings.h>

#include "engine/passes/rewrite.h"

#define CONVOLUTIONS "CONV_2D DEPTHWISE_CONV_2D"

/* Whether a value means the same in both. */
static bool is_same_encoding(const td_tensor *a, const td_tensor *b) {
    return (a->type == b->type || a->type == TD_UNTYPED || b->type == TD_UNTYPED) &&
           td_quant_equal(&a->quant, &b->quant);
}

static bool is_constant(const td_rewrite *rewrite, const td_node *node, int index) {
    const td_tensor *tensor = td_rewrite_input(rewrite, node, index);
    return tensor && tensor->data && !rewrite->subgraph->values[node->inputs[index]].is_variable;
}

/* Top, left, bottom and right, if the node pads only the height and width. */
static bool read_spatial_pads(const td_rewrite *rewrite, const td_node *pad, int64_t *pads) {
    const td_tensor *amounts = td_rewrite_input(rewrite, pad, 1);
    if (pad->input_count != 2 || !is_constant(rewrite, pad, 1) ||
        !td_type_in(amounts->type, TD_TYPES_INDEX) ||
        !td_shape_equal(&amounts->shape, &TD_SHAPE(4, 2)))
        return false;
    for (size_t i = 0; i < 8; i++) {
        int64_t amount = td_tensor_int(amounts, i);
        bool is_spatial = i >= 2 && i < 6;
        if (amount < 0 || amount > (is_spatial ? INT16_MAX : 0))
            return false;
        if (is_spatial)
            pads[(i - 2) / 2 + i % 2 * 2] = amount;
    }
    return true;
}

td_status td_absorb_pads(td_rewrite *rewrite) {
    for (int n = 0; n < rewrite->subgraph->node_count; n++) {
        td_node *node = &rewrite->subgraph->nodes[n];
        if (!td_node_is(node, CONVOLUTIONS) || td_node_attr(node, "pads"))
            continue;
        td_node *pad = td_sole_producer(rewrite, node, 0);
        int64_t pads[4];
        if (!td_node_is(pad, "PAD") || !read_spatial_pads(rewrite, pad, pads) ||
            !is_same_encoding(td_rewrite_input(rewrite, pad, 0),
                              td_rewrite_output(rewrite, pad, 0)))
            continue;
        if (!td_node_set_ints(rewrite->graph, node, "pads", pads, 4))
            return td_fail_memory(rewrite->error);
        td_rewrite_set_input(rewrite, node, 0, pad->inputs[0]);
        td_rewrite_remove(rewrite, pad);
    }
    return TD_OK;
}

static bool has_no_activation(const td_node *node) {
    const td_attr *attr = td_node_attr(node, "fused_activation_function");
    return !attr || (attr->kind == TD_ATTR_TEXT && strcasecmp(attr->text, "NONE") == 0);
}

td_status td_absorb_activations(td_rewrite *rewrite) {
    for (int n = 0; n < rewrite->subgraph->node_count; n++) {
        td_node *node = &rewrite->subgraph->nodes[n];
        if (!td_node_is(node, "RELU RELU6 RELU_N1_TO_1"))
            continue;
        td_node *host = td_sole_producer(rewrite, node, 0);
        const td_tensor *before = td_rewrite_input(rewrite, node, 0);
        td_tensor *after = td_rewrite_output(rewrite, node, 0);
        if (!td_node_is(host, CONVOLUTIONS " FULLY_CONNECTED TRANSPOSE_CONV ADD SUB MUL") ||
            !has_no_activation(host) || !is_same_encoding(before, after))
            continue;
        if (!td_node_set_text(rewrite->graph, host, "fused_activation_function", node->op->name))
            return td_fail_memory(rewrite->error);
        if (after->type == TD_UNTYPED)
            after->type = before->type;
        td_rewrite_set_output(rewrite, host, 0, node->outputs[0]);
        td_rewrite_remove(rewrite, node);
    }
    return TD_OK;
}

/* Converters put such a QUANTIZE at each end of an int8 model that is given a uint8 interface. */
static bool only_flips_sign(const td_rewrite *rewrite, const td_node *node) {
    if (!td_node_is(node, "QUANTIZE"))
        return false;
    const td_tensor *from = td_rewrite_input(rewrite, node, 0);
    const td_tensor *to = td_rewrite_output(rewrite, node, 0);
    return from->type == TD_UINT8 && to->type == TD_INT8 && from->quant.count == 1 &&
           to->quant.count == 1 && td_tensor_scale(from) == td_tensor_scale(to) &&
           td_tensor_zero_point(from) == td_tensor_zero_point(to) + 128;
}

td_status td_absorb_requantisation(td_rewrite *rewrite) {
    for (int n = 0; n < rewrite->subgraph->node_count; n++) {
        td_node *node = &rewrite->subgraph->nodes[n];
        if (!td_node_is(node, CONVOLUTIONS " FULLY_CONNECTED") ||
            td_rewrite_output(rewrite, node, 0)->type == TD_UNTYPED)
            continue;
        td_node *quantize = td_sole_producer(rewrite, node, 0);
        if (only_flips_sign(rewrite, quantize)) {
            td_rewrite_set_input(rewrite, node, 0, quantize->inputs[0]);
            td_rewrite_remove(rewrite, quantize);
        }
    }
    return TD_OK;
}
