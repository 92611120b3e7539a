#include "engine/passes/constants.h"

#include "engine/plan/step.h"

static bool reads_only_constants(const td_subgraph *subgraph, const td_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] != TD_NO_VALUE && !td_known_constant(subgraph, node->inputs[i], ~0u))
            return false;
    return true;
}

/* Binds the step to slots for its own operands, so that the cost is not that of the subgraph. */
static td_status bind_alone(td_step *step, const td_subgraph *subgraph, const td_node *node,
                            td_pool *pool, td_error *error) {
    td_subgraph operands = {.value_count = node->input_count + node->output_count};
    operands.values = TD_POOL_NEW(pool, td_value, (size_t)operands.value_count);
    int *places = TD_POOL_NEW(pool, int, (size_t)operands.value_count);
    if (!operands.values || !places)
        return td_fail_memory(error);
    for (int i = 0; i < operands.value_count; i++) {
        int value = i < node->input_count ? node->inputs[i] : node->outputs[i - node->input_count];
        places[i] = value == TD_NO_VALUE ? TD_NO_VALUE : i;
        if (value != TD_NO_VALUE)
            operands.values[i] = subgraph->values[value];
    }
    td_slot *slots = td_slots_new(&operands, pool);
    if (!slots)
        return td_fail_memory(error);
    td_node renumbered = *node;
    renumbered.inputs = places;
    renumbered.outputs = places + node->input_count;
    TD_TRY(td_step_bind(step, &renumbered, slots, pool, error));
    step->node = node;
    return TD_OK;
}

static td_status compute(td_builder *builder, td_program *program, const td_node *node,
                         bool may_take_bytes, td_pool *pool, td_error *error) {
    td_subgraph *subgraph = builder->subgraph;
    td_step step;
    TD_TRY(bind_alone(&step, subgraph, node, pool, error));
    TD_TRY(td_step_prepare(&step, &(td_scope){program, subgraph, .pool = pool}, error));
    TD_TRY(td_step_fold(&step, program, &builder->graph->pool, builder->limit, error));
    bool is_private = true;
    if (step.action.is_view) {
        td_value *source = &subgraph->values[node->inputs[0]];
        is_private = may_take_bytes && source->is_private;
        source->is_private = false;
    }
    for (int i = 0; i < node->output_count; i++) {
        td_value *output = &subgraph->values[node->outputs[i]];
        output->tensor = *step.outputs[i];
        output->is_private = is_private;
    }
    return TD_OK;
}

bool td_fold_node(td_builder *builder, td_program *program, const td_node *node,
                  bool may_take_bytes) {
    if ((node->op->flags & TD_OP_NEEDS_A_RUN) || !reads_only_constants(builder->subgraph, node) ||
        !td_build_ok(builder))
        return false;
    td_pool pool = {0};
    td_error error;
    td_status status = compute(builder, program, node, may_take_bytes, &pool, &error);
    td_pool_clear(&pool);
    /* A branch that fails does so only for the requests that take it. */
    if (status != TD_OK && !(builder->subgraph->is_called && status == TD_INVALID))
        *builder->error = error;
    return status == TD_OK;
}
