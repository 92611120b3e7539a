#include "engine/plan/rows.h"

static const td_rows shared = {.kind = TD_ROWS_SHARED}, mixed = {.kind = TD_ROWS_MIXED};

static uint64_t input_bit(int input) {
    return TD_INPUT(TD_MIN(input, 63));
}

static td_rows rows_of_input(const td_step *step, int input) {
    bool is_given = input < step->node->input_count && step->inputs[input];
    return is_given ? td_slot_of(step->inputs[input])->rows : shared;
}

td_rows td_prep_rows(td_prep *prep, int input) {
    prep->context->inputs_asked |= input_bit(input);
    return rows_of_input(prep->context->step, input);
}

void td_prep_set_rows(td_prep *prep, int output, td_rows rows) {
    td_slot_of(prep->context->step->outputs[output])->rows = rows;
}

void td_prep_set_numbering(td_prep *prep, td_numbering numbering) {
    prep->context->has_numbering = true;
    prep->context->numbering = numbering;
}

static bool can_hold(const td_tensor *tensor, td_rows rows) {
    const td_quant *quant = &tensor->quant;
    if (rows.kind == TD_ROWS_COUNTED)
        return !quant->count;
    if (rows.kind != TD_ROWS_STACKED)
        return true;
    bool has_scales_by_row = quant->count > 1 && (quant->block || quant->axis == rows.axis);
    return rows.axis < tensor->shape.rank && td_tensor_count(tensor) && !has_scales_by_row;
}

void td_slot_mark_rows(td_slot *slot, td_rows rows) {
    if (rows.kind == TD_ROWS_COUNTED && !rows.scaled && !rows.varying)
        rows = shared;
    slot->rows = can_hold(&slot->tensor, rows) ? rows : mixed;
}

/* Where the operator has said nothing. Copies of a row's elements keep its numbers. */
static td_numbering follow_numbering(const td_step *step) {
    const td_op *op = step->node->op;
    td_numbering result = {0};
    for (int i = 0; !(op->flags & TD_OP_SHAPE_ONLY) && i < step->node->input_count; i++) {
        td_rows rows = rows_of_input(step, i);
        if (!td_is_numbered(rows))
            continue;
        if (!(op->traits & TD_OP_MOVES_ELEMENTS) || op->max_inputs == TD_MANY ||
            i != op->typed_input || rows.numbering.places)
            return (td_numbering){.is_lost = true};
        result = rows.numbering;
    }
    return result;
}

void td_step_settle_rows(const struct td_prep_context *context) {
    const td_step *step = context->step;
    const td_op *op = step->node->op;
    bool is_shared = true, is_mixed = op->flags & TD_OP_EFFECTS;
    for (int i = 0; i < step->node->input_count; i++) {
        td_rows rows = rows_of_input(step, i);
        is_shared &= rows.kind == TD_ROWS_SHARED;
        is_mixed |= rows.kind == TD_ROWS_MIXED ||
                    (rows.kind != TD_ROWS_SHARED && !(context->inputs_asked & input_bit(i))) ||
                    (td_is_numbered(rows) && td_op_reads_value(op, i));
    }
    td_numbering numbering = context->has_numbering ? context->numbering : follow_numbering(step);
    for (int i = 0; i < step->node->output_count; i++) {
        td_slot *slot = td_slot_of(step->outputs[i]);
        td_rows rows = is_mixed ? mixed : is_shared ? shared : slot->rows;
        if (rows.kind == TD_ROWS_STACKED)
            rows.numbering = numbering;
        td_slot_mark_rows(slot, rows);
    }
}

static bool is_moved(const td_node *node, int input) {
    return node->op->max_inputs == TD_MANY || input == node->op->typed_input;
}

static bool moves_counts(const td_step *step) {
    const td_node *node = step->node;
    bool has_counts = false;
    for (int i = 0; i < node->input_count; i++) {
        td_rows_kind kind = rows_of_input(step, i).kind;
        if (kind != TD_ROWS_SHARED && (kind != TD_ROWS_COUNTED || !is_moved(node, i)))
            return false;
        has_counts |= kind == TD_ROWS_COUNTED;
    }
    for (int i = 0; i < node->output_count; i++)
        if (td_tensor_count(step->outputs[i]) > TD_MOST_COUNTS)
            return false;
    return has_counts && (node->op->traits & TD_OP_MOVES_ELEMENTS) && !td_step_is_empty(step);
}

enum { SCALED_BYTE = 1, VARYING_BYTE = 2 };

/* A tensor like `model`, whose elements are zero but for their marks in their first bytes. */
static td_tensor *marks_like(const td_tensor *model, td_rows rows, td_pool *pool) {
    td_tensor *marks = td_pool_copy(pool, model, 1, sizeof *model);
    size_t count = td_tensor_count(model), size = td_types[model->type].size;
    uint8_t *bytes = td_pool_alloc(pool, count, size);
    if (!marks || !bytes)
        return NULL;
    for (size_t i = 0; i < TD_MIN(count, TD_MOST_COUNTS); i++)
        bytes[i * size] =
            (rows.scaled >> i & 1) * SCALED_BYTE + (rows.varying >> i & 1) * VARYING_BYTE;
    marks->data = bytes;
    return marks;
}

static td_rows read_marks(const td_tensor *marks) {
    td_rows rows = {.kind = TD_ROWS_COUNTED};
    for (size_t i = 0; i < td_tensor_count(marks); i++) {
        uint8_t mark = ((const uint8_t *)marks->data)[i * td_types[marks->type].size];
        rows.scaled |= (uint32_t)(mark == SCALED_BYTE) << i;
        rows.varying |= (uint32_t)(mark == VARYING_BYTE) << i;
    }
    return rows;
}

/* The step itself says where each element goes, when it is run on the marks. */
static td_status run_on_marks(const td_step *step, td_pool *pool, td_error *error) {
    const td_node *node = step->node;
    td_step trial = *step;
    trial.inputs = td_pool_copy(pool, step->inputs, (size_t)node->input_count, sizeof(td_tensor *));
    trial.outputs = TD_POOL_NEW(pool, td_tensor *, (size_t)node->output_count);
    void *scratch = td_pool_alloc(pool, TD_MAX(step->action.scratch_bytes, TD_ALIGNMENT), 1);
    bool has_memory = trial.inputs && trial.outputs && scratch;
    for (int i = 0; has_memory && i < node->input_count; i++)
        if (is_moved(node, i))
            has_memory =
                (trial.inputs[i] = marks_like(step->inputs[i], rows_of_input(step, i), pool));
    for (int i = 0; has_memory && i < node->output_count; i++)
        has_memory = (trial.outputs[i] = marks_like(step->outputs[i], shared, pool));
    if (!has_memory)
        return td_fail_memory(error);
    TD_TRY(td_action_compute(&trial, scratch, NULL, error));
    for (int i = 0; i < node->output_count; i++)
        td_slot_mark_rows(td_slot_of(step->outputs[i]), read_marks(trial.outputs[i]));
    return TD_OK;
}

td_status td_step_follow_counts(const td_step *step, td_error *error) {
    if (!moves_counts(step))
        return TD_OK;
    td_pool pool = {0};
    td_status status = run_on_marks(step, &pool, error);
    td_pool_clear(&pool);
    return status;
}
