#include "engine/plan/step.h"

#include <stdlib.h>
#include <string.h>

#include "engine/ops/common/common.h"
#include "engine/plan/frame.h"
#include "engine/plan/rows.h"

td_slot *td_slots_new(const td_subgraph *subgraph, td_pool *pool) {
    td_slot *slots = TD_POOL_NEW(pool, td_slot, (size_t)subgraph->value_count);
    for (int i = 0; slots && i < subgraph->value_count; i++) {
        const td_value *value = &subgraph->values[i];
        slots[i] = (td_slot){.tensor = value->tensor,
                             .value = value,
                             .root = &slots[i],
                             .first = -1,
                             .last = -1,
                             .output = -1};
        if (value->is_variable) {
            slots[i].storage = TD_ARENA;
            slots[i].tensor.data = NULL;
        } else if (value->tensor.data) {
            slots[i].storage = TD_CONSTANT;
            slots[i].rows.kind = TD_ROWS_SHARED;
        }
    }
    return slots;
}

td_status td_step_bind(td_step *step, const td_node *node, td_slot *slots, td_pool *pool,
                       td_error *error) {
    td_tensor **operands =
        TD_POOL_NEW(pool, td_tensor *, (size_t)node->input_count + (size_t)node->output_count);
    if (!operands)
        return td_fail_memory(error);
    *step = (td_step){.node = node, .inputs = operands, .outputs = operands + node->input_count};
    for (int i = 0; i < node->input_count; i++)
        step->inputs[i] = node->inputs[i] == TD_NO_VALUE ? NULL : &slots[node->inputs[i]].tensor;
    for (int i = 0; i < node->output_count; i++)
        step->outputs[i] = &slots[node->outputs[i]].tensor;
    return TD_OK;
}

td_status td_step_blame(const td_step *step, td_error *error) {
    /* Each subgraph's caller adds its name, and they must not push the cause out. */
    if (strlen(error->message) > TD_MESSAGE_BYTES / 2)
        return error->status;
    if (step->node->output_count && step->outputs[0]->name[0])
        td_error_prefix(error, "%s for '%.200s'", step->node->op->name, step->outputs[0]->name);
    else
        td_error_prefix(error, "%s", step->node->op->name);
    return error->status;
}

static td_status call_prepare(td_prep *prep) {
    const td_op *op = prep->op;
    const td_tensor *typed = td_prep_input(prep, op->typed_input);
    if (typed && !td_op_takes(op, typed->type))
        return td_expect_type(prep, typed, op->types);
    for (int i = 0; td_op_widens_half(op) && i < prep->input_count; i++)
        if (prep->inputs[i] && prep->inputs[i]->type == TD_FP16)
            return td_prepare_widened(prep);
    td_status status = op->prepare(prep);
    if (status != TD_INVALID || !td_residual_broadcasts(prep))
        return status;
    prep->error->status = TD_OK;
    return td_prepare_residual_apart(prep);
}

/* A constant has no rows, and a shape that was computed from others counts them already. */
static bool scales_constant_shapes(const td_step *step) {
    for (int i = 0; i < step->node->input_count; i++) {
        const td_slot *slot = td_slot_of(step->inputs[i]);
        if (slot && (slot->storage == TD_FOLDED ||
                     (slot->storage == TD_CONSTANT && i == step->node->op->typed_input)))
            return false;
    }
    return true;
}

td_status td_step_prepare(td_step *step, const td_scope *scope, td_error *error) {
    const td_node *node = step->node;
    struct td_prep_context context;
    context.scope = scope;
    context.step = step;
    context.inputs_asked = 0;
    context.has_numbering = false;
    context.attribute_error.status = TD_OK;
    td_prep prep = {
        .op = node->op,
        .node = node,
        .inputs = (const td_tensor *const *)step->inputs,
        .outputs = step->outputs,
        .input_count = node->input_count,
        .output_count = node->output_count,
        .tier = scope->program->tier,
        .exact = scope->program->exact,
        .precision = scope->program->precision,
        .merged_rows = scales_constant_shapes(step) ? scope->merged_rows : 0,
        .error = error,
        .context = &context,
    };
    for (int i = 0; i < node->output_count; i++) {
        td_slot *output = td_slot_of(step->outputs[i]);
        output->tensor = output->value->tensor;
        output->rows = (td_rows){.kind = TD_ROWS_MIXED};
    }

    error->status = TD_OK;
    td_status status = call_prepare(&prep);
    if (context.attribute_error.status != TD_OK)
        *error = context.attribute_error;
    else if (status == TD_OK && prep.action.scratch_bytes > scope->program->limits.run_bytes)
        td_error_set(error, TD_OVER_LIMIT, "it needs %zu bytes of scratch; a run's limit is %zu",
                     prep.action.scratch_bytes, scope->program->limits.run_bytes);
    else if (status == TD_OK || error->status == TD_OK)
        error->status = status;
    if (error->status != TD_OK)
        return td_step_blame(step, error);
    step->action = prep.action;
    td_step_settle_rows(&context);
    return TD_OK;
}

bool td_step_can_fold(const td_step *step) {
    unsigned flags = step->node->op->flags;
    if (flags & TD_OP_NEEDS_A_RUN)
        return false;
    for (int i = 0; !(flags & TD_OP_SHAPE_ONLY) && i < step->node->input_count; i++)
        if (step->inputs[i] && !td_slot_is_known(td_slot_of(step->inputs[i])))
            return false;
    return true;
}

bool td_step_is_empty(const td_step *step) {
    for (int i = 0; i < step->node->output_count; i++)
        if (td_tensor_count(step->outputs[i]))
            return false;
    return step->node->output_count > 0 && !(step->node->op->flags & TD_OP_SHAPES_AT_RUN) &&
           !step->action.runs_if_empty;
}

td_part td_step_whole_part(const td_step *step, void *scratch) {
    td_part part = {
        .output = step->outputs[0]->data, .end = step->action.units, .scratch = scratch};
    for (int i = 0; i < TD_MIN(step->node->input_count, TD_PART_INPUTS); i++)
        part.inputs[i] = step->inputs[i] ? step->inputs[i]->data : NULL;
    return part;
}

td_status td_action_compute(const td_step *step, void *scratch, struct td_frame *frame,
                            td_error *error) {
    const td_action *action = &step->action;
    if (action->part) {
        td_part part = td_step_whole_part(step, scratch);
        action->part(action->params, &part);
    } else if (action->is_view) {
        memcpy(step->outputs[0]->data, step->inputs[0]->data, td_tensor_bytes(step->outputs[0]));
    } else if (action->run) {
        return action->run(&(td_run){action->params, step->inputs, step->outputs,
                                     step->node->input_count, step->node->output_count, scratch,
                                     error, frame});
    }
    return TD_OK;
}

td_status td_step_fold(td_step *step, td_program *program, td_pool *pool, size_t limit,
                       td_error *error) {
    if (step->action.is_view) {
        step->outputs[0]->data = step->inputs[0]->data;
        return TD_OK;
    }
    for (int i = 0; i < step->node->output_count; i++) {
        size_t bytes = td_tensor_bytes(step->outputs[i]);
        if (pool->bytes + bytes > limit) {
            td_error_set(error, TD_OVER_LIMIT, "constants pass the limit of %zu bytes", limit);
            return td_step_blame(step, error);
        }
        if (!(step->outputs[i]->data = td_pool_alloc(pool, bytes, 1)))
            return td_fail_memory(error);
    }
    if (td_step_is_empty(step))
        return TD_OK;
    void *scratch = td_alloc_padded(step->action.scratch_bytes);
    if (!scratch)
        return td_fail_memory(error);
    td_frame frame = {.program = program, .strings = pool};
    td_status status = td_action_compute(step, scratch, &frame, error);
    free(scratch);
    return status == TD_OK ? TD_OK : td_step_blame(step, error);
}
