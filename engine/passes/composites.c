/* Puts the decomposition of a STABLEHLO_COMPOSITE in its place. Its operands are then constants
 * and shapes that the planner knows, and the other passes see through it. */
#include "engine/ops/registry.h"
#include "engine/passes/rewrite.h"

/* Bounds how much a file can grow by calling one subgraph many times. */
enum { MAX_INLINED_VALUES = 512 };

static bool matches(const td_tensor *a, const td_tensor *b) {
    return a->type == b->type && td_quant_equal(&a->quant, &b->quant);
}

/* NULL for any other node, and where the operator has to make the call, or refuse it. */
static const td_subgraph *decomposition_of(const td_rewrite *rewrite, const td_node *node) {
    const td_attr *attr = td_node_attr(node, "decomposition_subgraph_index");
    if (!td_node_is(node, "STABLEHLO_COMPOSITE") || !attr || attr->kind != TD_ATTR_INTS ||
        attr->count != 1 || (uint64_t)attr->ints[0] >= (uint64_t)rewrite->graph->subgraph_count)
        return NULL;
    const td_subgraph *callee = &rewrite->graph->subgraphs[attr->ints[0]];
    bool fits = callee != rewrite->subgraph && callee->value_count <= MAX_INLINED_VALUES &&
                callee->input_count == node->input_count &&
                callee->output_count == node->output_count;
    for (int i = 0; fits && i < callee->input_count; i++)
        fits =
            matches(td_rewrite_input(rewrite, node, i), &callee->values[callee->inputs[i]].tensor);
    for (int i = 0; fits && i < callee->value_count; i++)
        fits = !callee->values[i].is_variable;
    for (int i = 0; fits && i < callee->node_count; i++)
        fits = !(callee->nodes[i].op->flags & TD_OP_EFFECTS);
    return fits ? callee : NULL;
}

static int *renumbered(td_graph *graph, const int *indices, int count, const int *numbers) {
    int *copy = TD_POOL_NEW(&graph->pool, int, (size_t)count);
    for (int i = 0; copy && i < count; i++)
        copy[i] = indices[i] == TD_NO_VALUE ? TD_NO_VALUE : numbers[indices[i]];
    return copy;
}

static bool append(td_rewrite *rewrite, const td_node *node) {
    td_node *added = td_graph_add_node(rewrite->graph, rewrite->subgraph, "", NULL, 0, NULL, 0);
    if (added)
        *added = *node;
    return added != NULL;
}

static bool append_copy(td_rewrite *rewrite, td_node node, const int *numbers) {
    td_graph *graph = rewrite->graph;
    node.inputs = renumbered(graph, node.inputs, node.input_count, numbers);
    node.outputs = renumbered(graph, node.outputs, node.output_count, numbers);
    node.intermediates = renumbered(graph, node.intermediates, node.intermediate_count, numbers);
    node.attrs = td_pool_copy(&graph->pool, node.attrs, (size_t)node.attr_count, sizeof(td_attr));
    node.attr_capacity = node.attr_count;
    return node.inputs && node.outputs && node.intermediates && node.attrs &&
           append(rewrite, &node);
}

static bool append_body(td_rewrite *rewrite, const td_node *call, const td_subgraph *callee) {
    int numbers[MAX_INLINED_VALUES];
    for (int i = 0; i < callee->value_count; i++)
        if ((numbers[i] = td_graph_add_value(rewrite->graph, rewrite->subgraph,
                                             &callee->values[i])) == TD_NO_VALUE)
            return false;
    for (int i = 0; i < callee->input_count; i++)
        numbers[callee->inputs[i]] = call->inputs[i];
    for (int i = 0; i < callee->node_count; i++)
        if (!append_copy(rewrite, callee->nodes[i], numbers))
            return false;
    for (int i = 0; i < callee->output_count; i++) {
        td_node *view = td_graph_add_node(rewrite->graph, rewrite->subgraph, "IDENTITY",
                                          &numbers[callee->outputs[i]], 1, &call->outputs[i], 1);
        if (!view)
            return false;
        view->op = td_op_find(view->op_name);
    }
    return true;
}

td_status td_inline_composites(td_rewrite *rewrite) {
    td_subgraph *subgraph = rewrite->subgraph;
    const td_node *nodes = subgraph->nodes;
    int count = subgraph->node_count, first = 0;
    while (first < count && !decomposition_of(rewrite, &nodes[first]))
        first++;
    if (first == count)
        return TD_OK;
    /* The list grows into new memory from here, and the old stays in the graph's pool. */
    subgraph->node_count = subgraph->node_capacity = first;
    for (const td_node *node = nodes + first; node < nodes + count; node++) {
        const td_subgraph *callee = decomposition_of(rewrite, node);
        if (!(callee ? append_body(rewrite, node, callee) : append(rewrite, node)))
            return td_fail_memory(rewrite->error);
        TD_TRY(td_program_afford(rewrite->program, 0, rewrite->error));
    }
    return TD_OK;
}
