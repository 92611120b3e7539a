#include "engine/ops/common/rows.h"

enum { MOST_OPERANDS = 3 };

int td_rows_axis(td_prep *prep, int input) {
    td_rows rows = td_prep_rows(prep, input);
    return rows.kind == TD_ROWS_STACKED ? rows.axis : -1;
}

void td_rows_stack(td_prep *prep, int axis, int64_t groups) {
    for (int i = 0; i < prep->output_count; i++)
        td_prep_set_rows(prep, i, (td_rows){TD_ROWS_STACKED, .axis = axis, .groups = groups});
}

void td_rows_move(td_prep *prep, int input, int axis) {
    td_rows_stack(prep, axis, td_prep_rows(prep, input).groups);
}

static bool lies_outside(td_prep *prep, int input, unsigned axes) {
    int axis = td_rows_axis(prep, input);
    return axis >= 0 && !(axes >> axis & 1);
}

void td_rows_keep(td_prep *prep, int input, unsigned mixed) {
    if (lies_outside(prep, input, mixed))
        td_rows_move(prep, input, td_rows_axis(prep, input));
}

bool td_rows_line_up(td_prep *prep, int input, int axis, int leader) {
    td_rows own = td_prep_rows(prep, input), led = td_prep_rows(prep, leader);
    return own.kind == TD_ROWS_STACKED && led.kind == TD_ROWS_STACKED && own.axis == axis &&
           own.groups == led.groups &&
           prep->inputs[input]->shape.dims[axis] == prep->inputs[leader]->shape.dims[led.axis];
}

bool td_rows_broadcast_with(td_prep *prep, int input, int axis, int leader) {
    if (td_prep_rows(prep, input).kind != TD_ROWS_SHARED)
        return td_rows_line_up(prep, input, axis, leader);
    return axis < 0 || prep->inputs[input]->shape.dims[axis] == 1;
}

void td_rows_keep_all(td_prep *prep, int end, unsigned mixed) {
    for (int i = 1; i < end; i++)
        if (!td_rows_line_up(prep, i, td_rows_axis(prep, 0), 0))
            return;
    td_rows_keep(prep, 0, mixed);
}

void td_rows_drop_axes(td_prep *prep, int input, unsigned dropped) {
    int axis = td_rows_axis(prep, input);
    if (axis >= 0 && !(dropped >> axis & 1))
        td_rows_move(prep, input, axis - __builtin_popcount(dropped & ~TD_AXES_FROM(axis)));
}

void td_rows_add_axes(td_prep *prep, int input, unsigned added) {
    int axis = td_rows_axis(prep, input);
    if (axis < 0)
        return;
    for (int at = 0; at <= axis; at++)
        axis += (int)(added >> at & 1);
    td_rows_move(prep, input, axis);
}

/* In memory, a stacked tensor is a number of blocks, each with one piece of every row. Any shape in
 * which the growing axis makes the same blocks describes the same bytes. */
td_rows td_rows_reshaped(td_prep *prep, int input, const td_shape *shape, int axis) {
    const td_rows mixed = {.kind = TD_ROWS_MIXED};
    td_rows rows = td_prep_rows(prep, input);
    if (rows.kind != TD_ROWS_STACKED)
        return mixed;
    int64_t blocks =
        (int64_t)td_shape_span(&prep->inputs[input]->shape, 0, rows.axis) * rows.groups;
    int64_t outer = (int64_t)td_shape_span(shape, 0, axis);
    if (!outer || blocks % outer != 0 || shape->dims[axis] % (blocks / outer) != 0)
        return mixed;
    return (td_rows){TD_ROWS_STACKED, .axis = axis, .groups = blocks / outer};
}

void td_rows_reshape(td_prep *prep, int input, const td_shape *shape, int axis) {
    td_rows rows = td_rows_reshaped(prep, input, shape, axis);
    if (rows.kind == TD_ROWS_STACKED)
        td_rows_stack(prep, rows.axis, rows.groups);
}

bool td_rows_scaled_sizes(td_prep *prep, int input, uint32_t *scaled) {
    td_rows rows = td_prep_rows(prep, input);
    *scaled = rows.scaled;
    for (size_t i = 0; i < TD_MOST_COUNTS; i++)
        if ((rows.scaled >> i & 1) && td_tensor_int(prep->inputs[input], i) <= 0)
            return false;
    return rows.kind == TD_ROWS_SHARED || (rows.kind == TD_ROWS_COUNTED && !rows.varying);
}

bool td_rows_reach_end(td_prep *prep, int input, int index, int64_t end, int64_t size) {
    uint32_t scaled;
    if (!td_rows_scaled_sizes(prep, input, &scaled) || (scaled & ~(1u << index)))
        return false;
    return end >= (scaled ? size : TD_MAX_ELEMENTS);
}

/* The numbering of one input, and the largest value of the other, if that is shared and has none
 * below 0. */
static bool split_numbered(td_prep *prep, td_numbering *numbering, int64_t *largest, int *other) {
    *other = td_is_numbered(td_prep_rows(prep, 0));
    *numbering = td_prep_rows(prep, !*other).numbering;
    const td_tensor *given = prep->inputs[*other];
    if (!numbering->step || numbering->places || !td_prep_is_constant(prep, *other) ||
        td_prep_rows(prep, *other).kind != TD_ROWS_SHARED)
        return false;
    *largest = 0;
    for (size_t i = 0; i < td_tensor_count(given); i++) {
        int64_t value = td_tensor_int(given, i);
        if (value < 0 || value > TD_MAX_ELEMENTS)
            return false;
        *largest = TD_MAX(*largest, value);
    }
    return numbering->step <= TD_MAX_ELEMENTS && numbering->limit <= TD_MAX_ELEMENTS;
}

void td_rows_add_numbers(td_prep *prep) {
    td_numbering sum;
    int64_t term;
    if (split_numbered(prep, &sum, &term, &(int){0}))
        td_prep_set_numbering(prep, (td_numbering){.step = sum.step, .limit = sum.limit + term});
}

void td_rows_multiply_numbers(td_prep *prep) {
    td_numbering given;
    int64_t factor;
    int other;
    if (split_numbered(prep, &given, &factor, &other) && td_tensor_count(prep->inputs[other]) == 1)
        td_prep_set_numbering(prep, (td_numbering){.step = given.step * factor,
                                                   .limit = (given.limit - 1) * factor + 1});
}

void td_rows_join_numbers(td_prep *prep) {
    td_numbering whole = {0};
    for (int i = 0, at = 0; i < prep->input_count; i++) {
        const td_shape *shape = &prep->inputs[i]->shape;
        td_numbering part = td_prep_rows(prep, i).numbering;
        int64_t width = shape->dims[shape->rank - 1];
        if (part.is_lost || part.places || (part.step && (whole.step || width != 1)) ||
            width >= TD_MOST_COUNTS - at)
            return;
        if (part.step)
            whole = (td_numbering){.step = part.step, .limit = part.limit, .places = 1u << at};
        at += (int)width;
    }
    td_prep_set_numbering(prep, whole);
}

bool td_rows_index_own(td_prep *prep, int indices, int depth, int table, int axis) {
    td_rows rows = td_prep_rows(prep, table);
    td_numbering numbers = td_prep_rows(prep, indices).numbering;
    return depth > 0 && td_rows_axis(prep, table) == axis && rows.groups == 1 &&
           !td_is_numbered(rows) && numbers.step == prep->inputs[table]->shape.dims[axis] &&
           numbers.limit <= numbers.step && numbers.places == (depth > 1);
}

/* 0 unless every input is shared or counted, and is a single number or has the same few. */
static size_t count_elements(td_prep *prep) {
    size_t count = td_tensor_count(prep->outputs[0]);
    bool has_counts = false;
    for (int i = 0; i < prep->input_count; i++) {
        td_rows_kind kind = td_prep_rows(prep, i).kind;
        size_t own = td_tensor_count(prep->inputs[i]);
        if ((kind != TD_ROWS_SHARED && kind != TD_ROWS_COUNTED) || (own != count && own != 1))
            return 0;
        has_counts |= kind == TD_ROWS_COUNTED;
    }
    return has_counts && count <= TD_MOST_COUNTS && prep->input_count <= MOST_OPERANDS ? count : 0;
}

/* Without a rule, the values are not read. */
static void mark_counts(td_prep *prep, td_growth_fn *rule) {
    td_rows result = {.kind = TD_ROWS_COUNTED};
    size_t count = count_elements(prep);
    for (size_t at = 0; at < count; at++) {
        td_count operands[MOST_OPERANDS] = {0};
        td_growth growth = TD_FIXED;
        for (int i = 0; i < prep->input_count; i++) {
            td_rows rows = td_prep_rows(prep, i);
            size_t own = td_tensor_count(prep->inputs[i]) == 1 ? 0 : at;
            operands[i].growth = rows.varying >> own & 1 ? TD_VARYING : rows.scaled >> own & 1;
            operands[i].value = rule ? td_tensor_int(prep->inputs[i], own) : 0;
            growth = operands[i].growth == TD_FIXED ? growth : TD_VARYING;
        }
        growth = rule && growth != TD_FIXED ? rule(operands) : growth;
        result.scaled |= (uint32_t)(growth == TD_SCALED) << at;
        result.varying |= (uint32_t)(growth == TD_VARYING) << at;
    }
    if (count)
        td_prep_set_rows(prep, 0, result);
}

void td_rows_refine_counts(td_prep *prep, td_growth_fn *rule) {
    for (int i = 0; i < prep->input_count; i++)
        if (!td_prep_is_constant(prep, i) ||
            !td_type_in(prep->inputs[i]->type, TD_TYPES_INDEX | TD_TYPE(BOOL)))
            return;
    mark_counts(prep, rule);
}

void td_rows_broadcast(td_prep *prep, int mixed_count) {
    int leader = 0, rank = prep->outputs[0]->shape.rank;
    while (leader < prep->input_count && td_rows_axis(prep, leader) < 0)
        leader++;
    if (leader == prep->input_count) {
        if (!mixed_count)
            mark_counts(prep, NULL);
        return;
    }
    int from_end = prep->inputs[leader]->shape.rank - td_rows_axis(prep, leader);
    for (int i = 0; i < prep->input_count; i++)
        if (!td_rows_broadcast_with(prep, i, prep->inputs[i]->shape.rank - from_end, leader))
            return;
    if (from_end > mixed_count)
        td_rows_move(prep, leader, rank - from_end);
}
