#include "server/schedule/supply.h"

#include "server/schedule/sequence.h"

static td_status supply_id(td_task *task, td_pool *pool, td_tensor *input) {
    const td_sequence_step *step = &task->step;
    td_string text = td_text(step->id);
    uint64_t number;
    if (input->type == TD_STRING)
        input->data = td_pool_copy(pool, &text, 1, sizeof text);
    else if (td_text_to_unsigned(text, &number) && number <= td_types[input->type].max)
        input->data = td_pool_copy(pool, &number, 1, sizeof number); /* Little-endian. */
    else
        return td_fail(&task->error, TD_INVALID,
                       "'sequence_id' is '%.*s', but input '%s' takes it as %s", TD_QUOTE(text),
                       input->name, td_types[input->type].name);
    return input->data ? TD_OK : td_fail_memory(&task->error);
}

static td_status supply_input(const td_supply *supply, td_task *task, int index, td_pool *pool,
                              td_tensor *input) {
    *input = supply->value;
    if (supply->kind == TD_SUPPLY_ID)
        return supply_id(task, pool, input);
    if ((supply->kind == TD_SUPPLY_START && !task->step.starts) ||
        (supply->kind == TD_SUPPLY_END && !task->step.ends))
        input->data = supply->otherwise;
    if (supply->kind == TD_SUPPLY_STATE && task->sequence && td_sequence_carried(task))
        *input = td_sequence_carried(task)[index];
    return TD_OK;
}

td_status td_supply_inputs(const td_supply *supplies, td_task *task, td_pool *pool,
                           const td_tensor **inputs) {
    td_tensor *all = td_pool_copy(pool, task->inputs, (size_t)task->input_count, sizeof *all);
    if (!(*inputs = all))
        return td_fail_memory(&task->error);
    for (int i = 0; i < task->input_count; i++) {
        if (all[i].type != TD_UNTYPED)
            continue;
        if (supplies[i].kind != TD_SUPPLY_CONSTANT && task->rows > 1 &&
            supplies[i].value.shape.dims[0] != (int64_t)task->rows)
            return td_fail(&task->error, TD_INVALID,
                           "the request has %zu rows; a step of a sequence has one", task->rows);
        TD_TRY(supply_input(&supplies[i], task, i, pool, &all[i]));
    }
    return TD_OK;
}

td_status td_supply_keep_state(const td_supply *supplies, td_task *task) {
    if (!task->sequence)
        return TD_OK;
    td_tensor *kept = td_sequence_carry(task, (size_t)task->input_count);
    if (!kept)
        return td_fail_memory(&task->error);
    for (int i = 0; i < task->input_count; i++) {
        if (supplies[i].kind != TD_SUPPLY_STATE)
            continue;
        td_tensor *output = &task->outputs[supplies[i].output];
        if (task->is_wanted[supplies[i].output]) {
            TD_TRY(td_tensor_clone(output, &kept[i], &task->error));
        } else {
            kept[i] = *output;
            output->data = NULL;
        }
    }
    return TD_OK;
}
