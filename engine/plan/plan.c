#include "engine/plan/plan.h"

#include <stdlib.h>

#include "engine/plan/division.h"
#include "engine/plan/rows.h"

static bool can_prepare_now(const td_step *step) {
    const td_op *op = step->node->op;
    for (int i = 0; i < step->node->input_count; i++) {
        const td_slot *slot = td_slot_of(step->inputs[i]);
        if (slot &&
            (slot->storage == TD_DYNAMIC || (td_op_reads_value(op, i) && !td_slot_is_known(slot))))
            return false;
    }
    return true;
}

static void set_storage(const td_step *step, td_home storage) {
    for (int i = 0; i < step->node->output_count; i++)
        td_slot_of(step->outputs[i])->storage = storage;
}

static void count_work(td_plan *plan, const td_step *step) {
    plan->macs += step->action.macs;
    plan->has_long_step |= step->action.part && td_step_divide(step, 1).bands > 1;
    plan->scratch_bytes = TD_MAX(plan->scratch_bytes, step->action.scratch_bytes);
    for (int i = 0; step->action.macs && i < step->node->input_count; i++)
        if (step->inputs[i] && td_slot_is_known(td_slot_of(step->inputs[i])))
            plan->weight_count += td_tensor_count(step->inputs[i]);
}

static td_status plan_node(td_plan *plan, int index, td_error *error) {
    td_program *program = plan->scope.program;
    td_step *step = &plan->steps[plan->step_count];
    TD_TRY(
        td_step_bind(step, &plan->scope.subgraph->nodes[index], plan->slots, &plan->pool, error));
    step->shared = &program->shared[plan->subgraph_index][index];
    /* An operator that finds its shapes by running can still refuse its operands now. */
    bool is_prepared = can_prepare_now(step);
    if (is_prepared)
        TD_TRY(td_step_prepare(step, &plan->scope, error));
    if (!is_prepared ||
        ((step->node->op->flags & TD_OP_SHAPES_AT_RUN) && !step->action.outputs_are_set)) {
        step->action = (td_action){0};
        step->is_deferred = plan->has_deferred = true;
        set_storage(step, TD_DYNAMIC);
        plan->step_count++;
        return TD_OK;
    }
    if (td_step_can_fold(step)) {
        set_storage(step, TD_FOLDED);
        TD_TRY(td_step_fold(step, program, &plan->pool, program->limits.run_bytes, error));
        return td_step_follow_counts(step, error);
    }
    set_storage(step, TD_ARENA);
    if (!td_step_is_empty(step)) {
        count_work(plan, step);
        plan->step_count++;
    }
    return TD_OK;
}

static bool keeps_rows_apart(const td_plan *plan) {
    for (int i = 0; i < plan->step_count; i++)
        if (plan->steps[i].node->op->flags & TD_OP_EFFECTS)
            return false;
    for (int i = 0; i < plan->scope.subgraph->output_count; i++) {
        const td_rows *rows = &td_plan_output(plan, i)->rows;
        if (rows->kind != TD_ROWS_STACKED || rows->axis != 0 || rows->groups != 1 ||
            td_is_numbered(*rows))
            return false;
    }
    return true;
}

static td_status build(td_plan *plan, const td_tensor *inputs, td_error *error) {
    const td_subgraph *subgraph = plan->scope.subgraph;
    plan->slots = td_slots_new(subgraph, &plan->pool);
    plan->steps = TD_POOL_NEW(&plan->pool, td_step, (size_t)subgraph->node_count);
    if (!plan->slots || !plan->steps)
        return td_fail_memory(error);
    for (int i = 0; i < subgraph->input_count; i++) {
        td_slot *input = td_plan_input(plan, i);
        TD_TRY(td_tensor_define(&input->tensor, inputs[i].type, &inputs[i].shape, error));
        input->storage = TD_ARENA;
        bool has_rows = plan->scope.merged_rows || (input->value->free_axes & 1);
        td_slot_mark_rows(input,
                          (td_rows){has_rows ? TD_ROWS_STACKED : TD_ROWS_SHARED, .groups = 1});
    }
    for (int i = 0; i < subgraph->node_count; i++)
        TD_TRY(plan_node(plan, i, error));
    plan->keeps_rows_apart = keeps_rows_apart(plan);
    return td_plan_place(plan, error);
}

td_status td_plan_new(td_program *program, int subgraph, const td_tensor *inputs,
                      int64_t merged_rows, td_plan **plan, td_error *error) {
    td_plan *self = *plan = calloc(1, sizeof *self);
    if (!self)
        return td_fail_memory(error);
    self->scope =
        (td_scope){program, &program->graph.subgraphs[subgraph], &self->pool, merged_rows};
    self->subgraph_index = subgraph;
    td_status status = build(self, inputs, error);
    if (status != TD_OK) {
        td_plan_free(self);
        *plan = NULL;
    }
    return status;
}

void td_plan_free(td_plan *plan) {
    if (!plan)
        return;
    td_pool_clear(&plan->pool);
    free(plan);
}
