#include "engine/graph/known.h"

#include "engine/graph/op.h"

td_type td_known_type(const td_subgraph *subgraph, int value) {
    if (value == TD_NO_VALUE)
        return TD_UNTYPED;
    const td_value *at = &subgraph->values[value];
    return at->tensor.type != TD_UNTYPED ? at->tensor.type : at->known.type;
}

td_shape td_known_shape(const td_subgraph *subgraph, int value) {
    if (value == TD_NO_VALUE)
        return TD_ANY_SHAPE;
    const td_value *at = &subgraph->values[value];
    if (at->tensor.data || at->is_variable)
        return at->tensor.shape;
    return at->known.has_rank ? at->known.shape : TD_ANY_SHAPE;
}

const td_tensor *td_known_constant(const td_subgraph *subgraph, int value, uint32_t types) {
    const td_value *at = value == TD_NO_VALUE ? NULL : &subgraph->values[value];
    return at && at->tensor.data && !at->is_variable && td_type_in(at->tensor.type, types)
               ? &at->tensor
               : NULL;
}

bool td_known_is_constant(const td_subgraph *subgraph, int value) {
    return td_known_constant(subgraph, value, ~0u) ||
           (value != TD_NO_VALUE && subgraph->values[value].known.is_constant);
}

int64_t td_known_size(const td_shape *shape, int64_t axis) {
    if (shape->rank < 0 || axis < -shape->rank || axis >= shape->rank)
        return TD_ANY_SIZE;
    return shape->dims[axis < 0 ? axis + shape->rank : axis];
}

int64_t td_known_count(const td_shape *shape) {
    int64_t count = shape->rank < 0 ? TD_ANY_SIZE : 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 0 || __builtin_mul_overflow(count, shape->dims[axis], &count))
            return TD_ANY_SIZE;
    return count;
}

td_shape td_shape_of_rank(int64_t rank) {
    td_shape shape = {.rank = rank >= 0 && rank <= TD_MAX_RANK ? (int)rank : TD_ANY_RANK};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = TD_ANY_SIZE;
    return shape;
}

void td_value_learn_shape(td_value *value, const td_shape *shape) {
    td_known *known = &value->known;
    if (shape->rank < 0)
        return;
    if (!known->has_rank || known->shape.rank != shape->rank)
        known->shape = td_shape_of_rank(shape->rank);
    known->has_rank = true;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] >= 0 && shape->dims[axis] <= TD_MAX_ELEMENTS)
            known->shape.dims[axis] = shape->dims[axis];
}

td_type td_input_type(const td_inference *inference, int input) {
    return td_known_type(inference->subgraph, td_node_input(inference->node, input));
}

td_shape td_input_shape(const td_inference *inference, int input) {
    return td_known_shape(inference->subgraph, td_node_input(inference->node, input));
}

int td_input_ints(const td_inference *inference, int input, int64_t values[TD_MAX_RANK]) {
    const td_tensor *tensor = td_known_constant(
        inference->subgraph, td_node_input(inference->node, input), TD_TYPES_INDEX);
    if (!tensor || td_tensor_count(tensor) > TD_MAX_RANK)
        return -1;
    for (size_t i = 0; i < td_tensor_count(tensor); i++)
        values[i] = td_tensor_int(tensor, i);
    return (int)td_tensor_count(tensor);
}

void td_infer_output(td_inference *inference, int output, td_type type, td_shape shape) {
    if (output >= inference->node->output_count)
        return;
    td_value *value = &inference->subgraph->values[inference->node->outputs[output]];
    if (type != TD_UNTYPED)
        value->known.type = type;
    td_value_learn_shape(value, &shape);
}

void td_node_infer(td_subgraph *subgraph, const td_node *node, td_type index_type) {
    bool is_constant = !(node->op->flags & TD_OP_NEEDS_A_RUN);
    for (int i = 0; i < node->input_count; i++)
        is_constant &=
            node->inputs[i] == TD_NO_VALUE || td_known_is_constant(subgraph, node->inputs[i]);
    for (int i = 0; i < node->output_count; i++)
        subgraph->values[node->outputs[i]].known.is_constant = is_constant;
    if (node->op->infer)
        node->op->infer(&(td_inference){subgraph, node, index_type});
}

/* An operator may call a subgraph with shapes other than those that it declares. */
static void mark_called_subgraphs(const td_graph *graph, const td_node *node) {
    for (int i = 0; i < node->attr_count; i++) {
        const td_attr *attr = &node->attrs[i];
        if (td_attr_names_subgraph(attr) && attr->ints[0] >= 0 &&
            attr->ints[0] < graph->subgraph_count)
            graph->subgraphs[attr->ints[0]].is_called = true;
    }
}

static void learn_entry_shapes(td_subgraph *subgraph) {
    for (int i = 0; !subgraph->is_called && i < subgraph->input_count; i++) {
        td_value *input = &subgraph->values[subgraph->inputs[i]];
        td_shape shape = td_value_declared_shape(input);
        if (!input->has_any_rank)
            td_value_learn_shape(input, &shape);
    }
}

void td_graph_infer(td_graph *graph) {
    for (int g = 0; g < graph->subgraph_count; g++)
        for (int n = 0; n < graph->subgraphs[g].node_count; n++)
            mark_called_subgraphs(graph, &graph->subgraphs[g].nodes[n]);
    learn_entry_shapes(&graph->subgraphs[0]);
    for (int i = 0; i < graph->signature_count; i++)
        learn_entry_shapes(&graph->subgraphs[graph->signatures[i].subgraph]);
    for (int g = 0; g < graph->subgraph_count; g++)
        for (int n = 0; n < graph->subgraphs[g].node_count; n++)
            td_node_infer(&graph->subgraphs[g], &graph->subgraphs[g].nodes[n], TD_UNTYPED);
}
