/* Taking a regular part of a tensor, and replacing one. */
#include <string.h>

#include "engine/ops/movement/walk.h"

/* The places of the inputs. */
enum { INPUT, BEGIN, END, STRIDES, SIZE = END };
enum { AXES = 1, LENGTHS = 1 }; /* For reversing. */
enum { UPDATE = 1, START };

static td_range whole_axis(int64_t size) {
    return (td_range){0, size, 1};
}

/* A constant extent along the first axis was written for one row. */
static int64_t for_all_rows(const td_prep *prep, int axis, int64_t extent) {
    bool counts_rows = axis == 0 && extent > 0 && extent <= TD_MAX_ELEMENTS;
    return counts_rows && prep->merged_rows ? extent * prep->merged_rows : extent;
}

/* The axis of the rows, unless for_all_rows would take another for it; or -1. */
static int axis_of_rows(td_prep *prep) {
    int axis = td_rows_axis(prep, INPUT);
    return axis > 0 && prep->merged_rows ? -1 : axis;
}

/* Whether a slice of that axis from 0 to `end`, an element of END or SIZE, takes in all rows. */
static bool reaches_last_row(td_prep *prep, int element, int axis, int64_t end) {
    int64_t size = prep->inputs[INPUT]->shape.dims[axis];
    return prep->merged_rows ? end >= size : td_rows_reach_end(prep, END, element, end, size);
}

static td_status prepare_slice(td_prep *prep) {
    td_shape shape = prep->inputs[INPUT]->shape;
    int64_t begin[TD_MAX_RANK], size[TD_MAX_RANK];
    TD_TRY(td_read_exactly(prep, prep->inputs[BEGIN], shape.rank, begin));
    TD_TRY(td_read_exactly(prep, prep->inputs[SIZE], shape.rank, size));
    td_range ranges[TD_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t start = begin[axis], count = for_all_rows(prep, axis, size[axis]);
        TD_REQUIRE(prep, start >= 0 && count >= -1 && TD_MAX(count, 0) <= shape.dims[axis] - start,
                   "a slice of %" PRId64 " from %" PRId64 " does not fit axis %d, of size %" PRId64,
                   count, start, axis, shape.dims[axis]);
        shape.dims[axis] = count == -1 ? shape.dims[axis] - start : count;
        ranges[axis] = (td_range){start, shape.dims[axis], 1};
        if (axis == axis_of_rows(prep) && start == 0 &&
            (count == -1 || reaches_last_row(prep, axis, axis, count)))
            td_rows_move(prep, INPUT, axis);
    }
    return td_plan_slice(prep, ranges, &shape);
}

/* ---- Ranges on listed axes ---- */

/* Unlike Python, ONNX brings a start before the axis onto its first element. */
static td_range slice_range(int64_t start, int64_t end, int64_t step, int64_t size) {
    return td_clamped_range(TD_MAX(start, -size), end, step, size);
}

static td_status prepare_axis_slice(td_prep *prep) {
    td_shape shape = prep->inputs[TD_SLICE_INPUT]->shape;
    int64_t starts[TD_MAX_RANK], ends[TD_MAX_RANK], axes[TD_MAX_RANK], steps[TD_MAX_RANK];
    td_range ranges[TD_MAX_RANK];
    for (int axis = 0; axis < TD_MAX_RANK; axis++) {
        ranges[axis] = (td_range){0, shape.dims[axis], 1};
        axes[axis] = axis;
        steps[axis] = 1;
    }
    int count;
    TD_TRY(td_read_ints(prep, prep->inputs[TD_SLICE_STARTS], starts, TD_MAX_RANK, &count));
    TD_TRY(td_read_exactly(prep, prep->inputs[TD_SLICE_ENDS], count, ends));
    if (td_prep_input(prep, TD_SLICE_AXES))
        TD_TRY(td_read_exactly(prep, prep->inputs[TD_SLICE_AXES], count, axes));
    if (td_prep_input(prep, TD_SLICE_STEPS))
        TD_TRY(td_read_exactly(prep, prep->inputs[TD_SLICE_STEPS], count, steps));
    unsigned sliced;
    TD_TRY(td_axis_set(prep, axes, count, shape.rank, &sliced));
    for (int i = 0; i < count; i++) {
        int64_t axis = axes[i] < 0 ? axes[i] + shape.rank : axes[i], size = shape.dims[axis];
        TD_REQUIRE(prep, steps[i] != 0, "a step is 0; expected any other");
        ranges[axis] = slice_range(starts[i], ends[i], steps[i], size);
        shape.dims[axis] = ranges[axis].count;
        if (axis == td_rows_axis(prep, TD_SLICE_INPUT) && starts[i] == 0 && steps[i] == 1 &&
            td_rows_reach_end(prep, TD_SLICE_ENDS, i, ends[i], size))
            sliced &= ~(1u << axis);
    }
    td_rows_keep(prep, TD_SLICE_INPUT, sliced);
    return td_plan_slice(prep, ranges, &shape);
}

/* ---- STRIDED_SLICE ---- */

/* An ellipsis and every axis of the input and output may each have an entry. */
enum { MAX_ENTRIES = 2 * TD_MAX_RANK + 1 };

/* What stands between the brackets in Python. Masks have a bit for each entry. */
typedef struct subscript {
    int count;
    int64_t begin[MAX_ENTRIES], end[MAX_ENTRIES], step[MAX_ENTRIES];
    unsigned open_begin, open_end, ellipsis, new_axis, shrink;
    bool end_is_length;
} subscript;

static unsigned attr_mask(td_prep *prep, const char *name, int bits) {
    return (unsigned)td_attr_int(prep, name, 0, INT32_MIN, UINT32_MAX) & ((1u << bits) - 1);
}

static td_status read_subscript(td_prep *prep, subscript *given) {
    TD_TRY(td_read_ints(prep, prep->inputs[BEGIN], given->begin, MAX_ENTRIES, &given->count));
    int count = given->count;
    TD_TRY(td_read_exactly(prep, prep->inputs[END], count, given->end));
    TD_TRY(td_read_exactly(prep, prep->inputs[STRIDES], count, given->step));
    given->open_begin = attr_mask(prep, "begin_mask", count);
    given->open_end = attr_mask(prep, "end_mask", count);
    given->ellipsis = attr_mask(prep, "ellipsis_mask", count);
    given->new_axis = attr_mask(prep, "new_axis_mask", count) & ~given->ellipsis;
    given->shrink = attr_mask(prep, "shrink_axis_mask", count);
    given->end_is_length = td_attr_flag(prep, "offset", false);
    TD_REQUIRE(prep, __builtin_popcount(given->ellipsis) <= 1,
               "ellipsis_mask is %u; expected at most one bit", given->ellipsis);
    if (!given->ellipsis)
        given->ellipsis = 1u << given->count++;
    return TD_OK;
}

static td_status entry_range(td_prep *prep, const subscript *given, int entry, int axis,
                             td_range *range) {
    int64_t size = prep->inputs[INPUT]->shape.dims[axis], step = given->step[entry];
    int64_t start = given->begin[entry], end = given->end[entry];
    TD_REQUIRE(prep, step != 0, "the stride for axis %d is 0; expected any other", axis);
    if (given->open_begin >> entry & 1)
        start = step > 0 ? 0 : -1;
    if (given->shrink >> entry & 1) {
        TD_REQUIRE(prep, start >= -size && start < size,
                   "index %" PRId64 " is outside axis %d, of size %" PRId64, start, axis, size);
        *range = (td_range){start < 0 ? start + size : start, 1, 1};
        return TD_OK;
    }
    if (given->open_end >> entry & 1) {
        end = step > 0 ? INT64_MAX : INT64_MIN;
    } else if (given->end_is_length) {
        int64_t first = start < 0 ? TD_MAX(start + size, 0) : TD_MIN(start, size - (step < 0));
        end = first + TD_CLAMP(end, -2 * size - 1, size);
    }
    *range = td_clamped_range(start, for_all_rows(prep, axis, end), step, size);
    return TD_OK;
}

static bool takes_all_rows(td_prep *prep, const subscript *given, int entry, int axis) {
    if ((given->shrink >> entry & 1) || given->step[entry] != 1 ||
        (!(given->open_begin >> entry & 1) && given->begin[entry] != 0))
        return false;
    return (given->open_end >> entry & 1) ||
           (!given->end_is_length && reaches_last_row(prep, entry, axis, given->end[entry]));
}

static td_status prepare_strided_slice(td_prep *prep) {
    const td_shape *input = &prep->inputs[INPUT]->shape;
    subscript given;
    TD_TRY(read_subscript(prep, &given));
    int named = given.count - 1 - __builtin_popcount(given.new_axis);
    TD_REQUIRE(prep, named <= input->rank, "%d axes are sliced; shape %s has only %d", named,
               td_shape_text(input).text, input->rank);
    td_range ranges[TD_MAX_RANK];
    td_shape shape = {0};
    int row_axis = axis_of_rows(prep);
    for (int entry = 0, axis = 0; entry < given.count; entry++) {
        if (given.ellipsis >> entry & 1) {
            int end = axis + input->rank - named;
            if (row_axis >= axis && row_axis < end)
                td_rows_move(prep, INPUT, shape.rank + row_axis - axis);
            TD_TRY(td_append_dims(prep, &shape, input, axis, end));
            for (; axis < end; axis++)
                ranges[axis] = whole_axis(input->dims[axis]);
        } else if (given.new_axis >> entry & 1) {
            TD_TRY(td_append_dims(prep, &shape, &TD_SHAPE(1), 0, 1));
        } else {
            TD_TRY(entry_range(prep, &given, entry, axis, &ranges[axis]));
            if (axis == row_axis && takes_all_rows(prep, &given, entry, axis))
                td_rows_move(prep, INPUT, shape.rank);
            if (!(given.shrink >> entry & 1))
                TD_TRY(td_append_dims(prep, &shape, &TD_SHAPE(ranges[axis].count), 0, 1));
            axis++;
        }
    }
    return td_plan_slice(prep, ranges, &shape);
}

/* ---- Reversing ---- */

static td_status prepare_reverse(td_prep *prep) {
    const td_shape *shape = &prep->inputs[INPUT]->shape;
    int64_t axes[TD_MAX_RANK];
    int count;
    unsigned reversed;
    TD_TRY(td_read_ints(prep, prep->inputs[AXES], axes, TD_MAX_RANK, &count));
    TD_TRY(td_axis_set(prep, axes, count, shape->rank, &reversed));
    td_range ranges[TD_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis];
        ranges[axis] = reversed >> axis & 1 ? (td_range){size - 1, size, -1} : whole_axis(size);
    }
    td_rows_keep(prep, INPUT, reversed);
    return td_plan_slice(prep, ranges, shape);
}

typedef struct sequence_params {
    td_walk step; /* One position of one sequence. */
    int batch_axis, sequence_axis;
} sequence_params;

static td_status reverse_sequences(td_run *run) {
    const sequence_params *params = run->params;
    const td_tensor *input = run->inputs[INPUT], *lengths = run->inputs[LENGTHS];
    int64_t size = input->shape.dims[params->sequence_axis];
    ptrdiff_t batch_stride = td_byte_stride(input, params->batch_axis);
    ptrdiff_t stride = td_byte_stride(input, params->sequence_axis);
    for (int64_t batch = 0; batch < lengths->shape.dims[0]; batch++) {
        int64_t length = td_tensor_int(lengths, (size_t)batch);
        if (length < 0 || length > size)
            return td_run_fail(run, "'%s' holds length %" PRId64 "; expected 0 to %" PRId64,
                               lengths->name, length, size);
        if (!td_tensor_count(input))
            continue;
        char *to = (char *)run->outputs[0]->data + batch * batch_stride;
        const char *from = (const char *)input->data + batch * batch_stride;
        for (int64_t at = 0; at < size; at++)
            td_walk_run(&params->step, to + at * stride,
                        from + (at < length ? length - 1 - at : at) * stride);
    }
    return TD_OK;
}

static td_status prepare_reverse_sequence(td_prep *prep) {
    const td_tensor *input = prep->inputs[INPUT], *lengths = prep->inputs[LENGTHS];
    const td_shape *shape = &input->shape;
    TD_PARAMS(prep, sequence_params, params);
    TD_TRY(td_attr_axis(prep, "batch_dim", 0, shape->rank, &params->batch_axis));
    TD_TRY(td_attr_axis(prep, "seq_dim", 0, shape->rank, &params->sequence_axis));
    TD_REQUIRE(prep, params->batch_axis != params->sequence_axis,
               "batch_dim and seq_dim are both %d; expected different axes", params->batch_axis);
    TD_TRY(td_expect_type(prep, lengths, TD_TYPES_INDEX));
    TD_TRY(td_expect_shape(prep, lengths, &TD_SHAPE(shape->dims[params->batch_axis])));
    params->step = td_walk_begin(prep);
    for (int axis = 0; axis < shape->rank; axis++)
        if (axis != params->batch_axis && axis != params->sequence_axis)
            td_walk_add(&params->step, shape->dims[axis], td_byte_stride(input, axis),
                        td_byte_stride(input, axis));
    td_walk_finish(&params->step);
    prep->action.run = reverse_sequences;
    prep->action.runs_if_empty = td_attr_strict(prep);
    if (td_rows_axis(prep, INPUT) == params->batch_axis && td_rows_line_up(prep, LENGTHS, 0, INPUT))
        td_rows_keep(prep, INPUT, 0);
    return td_output_from(prep, 0, input, shape);
}

/* ---- DYNAMIC_UPDATE_SLICE ---- */

static td_status update_slice(td_run *run) {
    const td_tensor *input = run->inputs[INPUT], *update = run->inputs[UPDATE];
    char *to = run->outputs[0]->data;
    if (to == update->data) /* Only an update that covers everything has the output's shape. */
        return TD_OK;
    if (to != input->data)
        memcpy(to, input->data, td_tensor_bytes(input));
    for (int axis = 0; axis < input->shape.rank; axis++) {
        int64_t start = td_tensor_int(run->inputs[START], (size_t)axis);
        int64_t room = input->shape.dims[axis] - update->shape.dims[axis];
        to += TD_CLAMP(start, 0, room) * td_byte_stride(input, axis);
    }
    if (td_tensor_count(update))
        td_walk_run(run->params, to, update->data);
    return TD_OK;
}

static td_status prepare_update_slice(td_prep *prep) {
    const td_tensor *input = prep->inputs[INPUT], *update = prep->inputs[UPDATE],
                    *start = prep->inputs[START];
    int rank = input->shape.rank;
    TD_TRY(td_expect_type(prep, update, 1u << input->type));
    TD_TRY(td_expect_rank(prep, update, rank, rank));
    TD_TRY(td_expect_type(prep, start, TD_TYPES_INDEX));
    TD_TRY(td_expect_shape(prep, start, &TD_SHAPE(rank)));
    TD_PARAMS(prep, td_walk, walk);
    *walk = td_walk_begin(prep);
    for (int axis = 0; axis < rank; axis++) {
        TD_REQUIRE(prep, update->shape.dims[axis] <= input->shape.dims[axis],
                   "an update of shape %s does not fit into shape %s",
                   td_shape_text(&update->shape).text, td_shape_text(&input->shape).text);
        td_walk_add(walk, update->shape.dims[axis], td_byte_stride(update, axis),
                    td_byte_stride(input, axis));
    }
    td_walk_finish(walk);
    prep->action.run = update_slice;
    prep->action.in_place = !td_shape_equal(&start->shape, &input->shape);
    return td_output_from(prep, 0, input, &input->shape);
}

static void infer_axis_slice(td_inference *inference) {
    td_shape shape = td_data_shape(inference);
    int64_t starts[TD_MAX_RANK], ends[TD_MAX_RANK], axes[TD_MAX_RANK], steps[TD_MAX_RANK];
    for (int i = 0; i < TD_MAX_RANK; i++) {
        axes[i] = i;
        steps[i] = 1;
    }
    const td_node *node = inference->node;
    int64_t count = td_node_input(node, TD_SLICE_AXES) == TD_NO_VALUE
                        ? td_input_count(inference, TD_SLICE_STARTS)
                        : td_input_ints(inference, TD_SLICE_AXES, axes);
    if (count > TD_MAX_RANK || !td_known_axes(axes, (int)count, shape.rank, &(unsigned){0})) {
        td_infer_same_rank(inference);
        return;
    }
    bool has_bounds = td_input_ints(inference, TD_SLICE_STARTS, starts) == count &&
                      td_input_ints(inference, TD_SLICE_ENDS, ends) == count &&
                      (td_node_input(node, TD_SLICE_STEPS) == TD_NO_VALUE ||
                       td_input_ints(inference, TD_SLICE_STEPS, steps) == count);
    for (int i = 0; i < count; i++) {
        int64_t *size = &shape.dims[td_known_axis(axes[i], shape.rank)];
        *size = has_bounds && *size >= 0 && steps[i]
                    ? slice_range(starts[i], ends[i], steps[i], *size).count
                    : TD_ANY_SIZE;
    }
    td_infer_shape(inference, shape);
}

static void infer_strided_slice(td_inference *inference) {
    const td_node *node = inference->node;
    int64_t entries = td_input_count(inference, BEGIN);
    int rank = td_data_shape(inference).rank;
    if (rank < 0 || entries < 0 || entries > MAX_ENTRIES) {
        td_infer_same_type(inference);
        return;
    }
    unsigned named = ((1u << entries) - 1) & ~(unsigned)td_node_int(node, "ellipsis_mask", 0);
    unsigned added = named & (unsigned)td_node_int(node, "new_axis_mask", 0);
    unsigned dropped = named & ~added & (unsigned)td_node_int(node, "shrink_axis_mask", 0);
    td_infer_shape(inference, td_shape_of_rank(rank + __builtin_popcount(added) -
                                               __builtin_popcount(dropped)));
}

const td_op td_slice_ops[] = {
    {"SLICE", prepare_slice, TD_OPERANDS(3, 3), .infer = td_infer_same_rank,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY,
     .value_inputs = TD_INPUT(BEGIN) | TD_INPUT(SIZE), .attributes = "",
     .operands = "x, begin, size -> y", .note = "A size of -1 reaches to the end."},
    {"ONNX_SLICE", prepare_axis_slice, TD_OPERANDS(3, 5), .infer = infer_axis_slice,
     .traits = TD_OP_MOVES_ELEMENTS, .axes = TD_AXES_LISTED, .axes_input = TD_SLICE_AXES,
     .types = TD_TYPES_ANY,
     .value_inputs = TD_INPUT(TD_SLICE_STARTS) | TD_INPUT(TD_SLICE_ENDS) | TD_INPUT(TD_SLICE_AXES) |
                     TD_INPUT(TD_SLICE_STEPS),
     .attributes = "", .operands = "x, starts, ends, axes?, steps? -> y"},
    {"STRIDED_SLICE", prepare_strided_slice, TD_OPERANDS(4, 4), .infer = infer_strided_slice,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY,
     .value_inputs = TD_INPUT(BEGIN) | TD_INPUT(END) | TD_INPUT(STRIDES),
     .attributes = "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset",
     .operands = "x, begin, end, strides -> y",
     .note = "With `offset`, each end counts from its begin."},
    {"REVERSE_V2", prepare_reverse, TD_OPERANDS(2, 2), .infer = td_infer_same_shape,
     .traits = TD_OP_MOVES_ELEMENTS, .axes = TD_AXES_LISTED, .axes_input = AXES,
     .types = TD_TYPES_ANY, .value_inputs = TD_INPUT(AXES), .attributes = "",
     .operands = "x, axes -> y"},
    {"REVERSE_SEQUENCE", prepare_reverse_sequence, TD_OPERANDS(2, 2), .infer = td_infer_same_shape,
     .types = TD_TYPES_ANY, .attributes = "seq_dim batch_dim strict",
     .operands = "x, lengths -> y"},
    {"DYNAMIC_UPDATE_SLICE", prepare_update_slice, TD_OPERANDS(3, 3), .infer = td_infer_same_shape,
     .types = TD_TYPES_ANY, .attributes = "", .operands = "x, update, start -> y",
     .note = "The start is moved as far as it takes for the update to fit."},
    {0},
};
