/* Puts the decomposition of a STABLEHLO_COMPOSITE in its place, and likewise the branch that an IF
 * always takes. Its operands are then constants and shapes that the planner knows, and the other
 * passes see through it. */
#include "engine/passes/rules.h"

/* Bounds how much a file can grow by calling one subgraph many times. */
enum { MAX_INLINED_VALUES = 512 };

static bool have_encodings_of(const td_rewrite *self, const int *operands, int count,
                              const td_subgraph *callee, const int *parameters) {
    for (int i = 0; i < count; i++)
        if ((td_type_of(&self->builder, operands[i]) != td_known_type(callee, parameters[i]) &&
             td_known_type(callee, parameters[i]) != TD_UNTYPED) ||
            !td_quant_equal(td_quant_of(self, operands[i]),
                            &callee->values[parameters[i]].tensor.quant))
            return false;
    return true;
}

/* Such a subgraph stays, so a copy of it would pack its weights a second time. */
static bool has_signature(const td_graph *graph, int64_t subgraph) {
    for (int i = 0; i < graph->signature_count; i++)
        if (graph->signatures[i].subgraph == subgraph)
            return true;
    return false;
}

/* NULL where the operator has to make the call, or refuse it. */
static td_subgraph *callee_of(const td_rewrite *self, const td_node *call, const char *attribute) {
    const td_graph *graph = self->builder.graph;
    int64_t index = td_int_attr(call, attribute, -1);
    if (index < 0 || index >= graph->subgraph_count || has_signature(graph, index))
        return NULL;
    td_subgraph *callee = &graph->subgraphs[index];
    bool fits = callee != self->builder.subgraph && callee->value_count <= MAX_INLINED_VALUES &&
                callee->input_count == call->input_count &&
                callee->output_count == call->output_count &&
                have_encodings_of(self, call->inputs, call->input_count, callee, callee->inputs);
    for (int i = 0; fits && i < callee->value_count; i++)
        fits = !callee->values[i].is_variable;
    for (int i = 0; fits && i < callee->node_count; i++)
        fits = !(callee->nodes[i].op->flags & TD_OP_EFFECTS);
    return fits ? callee : NULL;
}

static int *renumbered(td_rewrite *self, const int *indices, int count, const int *numbers) {
    int *copy = td_build_alloc(&self->builder, (size_t)count, sizeof *copy);
    for (int i = 0; copy && i < count; i++)
        copy[i] = indices[i] == TD_NO_VALUE ? TD_NO_VALUE : numbers[indices[i]];
    return copy;
}

static void build_copy(td_rewrite *self, td_node node, const int *numbers) {
    node.inputs = renumbered(self, node.inputs, node.input_count, numbers);
    node.outputs = renumbered(self, node.outputs, node.output_count, numbers);
    node.intermediates = renumbered(self, node.intermediates, node.intermediate_count, numbers);
    if (td_build_ok(&self->builder))
        td_build_like(self, &node, &(td_call_spec){0}, NULL);
}

static bool inline_call(td_rewrite *self, const td_node *node, const char *attribute) {
    td_subgraph *callee = callee_of(self, node, attribute);
    if (!callee)
        return false;
    int numbers[MAX_INLINED_VALUES];
    for (int i = 0; i < callee->value_count; i++) {
        callee->values[i].is_private = false;
        numbers[i] = td_build_value(&self->builder, &callee->values[i]);
    }
    for (int i = 0; i < callee->input_count; i++)
        numbers[callee->inputs[i]] = node->inputs[i];
    for (int i = 0; i < callee->node_count; i++)
        build_copy(self, callee->nodes[i], numbers);
    for (int i = 0; i < callee->output_count && td_build_ok(&self->builder); i++) {
        int result = numbers[callee->outputs[i]], output = node->outputs[i];
        if (td_same_encoding(self, result, output))
            td_replace_output(self, output, result);
        else
            td_build_into(&self->builder, &(td_call_spec){"IDENTITY", TD_INPUTS(result)}, &output,
                          1);
    }
    return true;
}

bool td_inline_composite(td_rewrite *self, const td_node *node) {
    return td_is_op(node, "STABLEHLO_COMPOSITE") &&
           inline_call(self, node, "decomposition_subgraph_index");
}

bool td_inline_branch(td_rewrite *self, const td_node *node) {
    const td_tensor *condition = td_constant(self, node->inputs[0], TD_TYPE(BOOL));
    td_node call = *node;
    call.inputs++;
    call.input_count--;
    return condition && td_tensor_count(condition) == 1 &&
           inline_call(self, &call,
                       td_tensor_int(condition, 0) ? "then_subgraph_index" : "else_subgraph_index");
}
