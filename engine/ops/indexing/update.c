/* ONNX's ways of flattening, slicing, gathering and scattering. */
#include <math.h>
#include <string.h>

#include "engine/ops/common/wide.h"
#include "engine/ops/indexing/indices.h"
#include "engine/ops/movement/walk.h"

/* The places of the inputs. */
enum { INPUT, INDICES, UPDATES };

static td_status prepare_flatten(td_prep *prep) {
    const td_shape *shape = &prep->inputs[0]->shape;
    int axis = (int)td_attr_int(prep, "axis", 1, -shape->rank, TD_MAX(shape->rank, 1));
    axis = axis < 0 ? axis + shape->rank : TD_MIN(axis, shape->rank);
    prep->action.is_view = true;
    td_shape matrix = TD_SHAPE((int64_t)td_shape_span(shape, 0, axis),
                               (int64_t)td_shape_span(shape, axis, shape->rank));
    td_rows_reshape(prep, 0, &matrix, td_rows_axis(prep, 0) >= axis);
    return td_output_from(prep, 0, prep->inputs[0], &matrix);
}

/* Unlike Python, ONNX brings a start before the axis onto its first element. */
static td_range slice_range(int64_t start, int64_t end, int64_t step, int64_t size) {
    return td_clamped_range(TD_MAX(start, -size), end, step, size);
}

static td_status prepare_slice(td_prep *prep) {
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

/* ---- Gathering and scattering ---- */

typedef enum reduction { REPLACE, ADD, MULTIPLY, MAXIMUM, MINIMUM } reduction;

typedef struct indexing {
    td_index_space space;
    int axis;     /* Where the indices run along one axis; otherwise -1. */
    size_t slice; /* Elements that each position stands for. */
    reduction reduction;
} indexing;

/* Leaves in the scratch space where in input 0 each index leads. */
static td_status locate(td_run *run) {
    const indexing *self = run->params;
    TD_TRY(td_locate_indices(run, &self->space, run->inputs[INDICES]));
    const td_shape *data = &run->inputs[INPUT]->shape, *indices = &run->inputs[INDICES]->shape;
    uint32_t *positions = run->scratch;
    int64_t at[TD_MAX_RANK] = {0};
    for (size_t i = 0; self->axis >= 0 && i < self->space.count; i++) {
        int64_t position = 0;
        for (int axis = 0; axis < data->rank; axis++)
            position = position * data->dims[axis] + (axis == self->axis ? positions[i] : at[axis]);
        positions[i] = (uint32_t)position;
        for (int axis = data->rank - 1; axis >= 0 && ++at[axis] == indices->dims[axis]; axis--)
            at[axis] = 0;
    }
    return TD_OK;
}

static td_status prepare_along_axis(td_prep *prep, indexing *self) {
    const td_tensor *data = prep->inputs[INPUT], *indices = prep->inputs[INDICES];
    TD_TRY(td_attr_axis(prep, "axis", 0, data->shape.rank, &self->axis));
    TD_TRY(td_expect_rank(prep, indices, data->shape.rank, data->shape.rank));
    for (int axis = 0; axis < data->shape.rank; axis++)
        TD_REQUIRE(prep, axis == self->axis || indices->shape.dims[axis] <= data->shape.dims[axis],
                   "indices of shape %s reach outside shape %s",
                   td_shape_text(&indices->shape).text, td_shape_text(&data->shape).text);
    TD_TRY(td_prepare_indices(prep, indices, td_tensor_count(indices), &data->shape, self->axis, 1,
                              &self->space));
    self->space.from_end = true;
    self->slice = 1;
    td_rows_keep_all(prep, prep->input_count, 1u << self->axis);
    return TD_OK;
}

static td_status gather_elements(td_run *run) {
    TD_TRY(locate(run));
    const uint32_t *positions = run->scratch;
    size_t size = td_element_size(run->inputs[TD_GATHER_INPUT]),
           count = td_tensor_count(run->outputs[0]);
    for (size_t i = 0; i < count; i++)
        memcpy((char *)run->outputs[0]->data + i * size,
               (const char *)run->inputs[TD_GATHER_INPUT]->data + positions[i] * size, size);
    return TD_OK;
}

static td_status prepare_gather_elements(td_prep *prep) {
    TD_PARAMS(prep, indexing, self);
    TD_TRY(prepare_along_axis(prep, self));
    prep->action.run = gather_elements;
    return td_output_from(prep, 0, prep->inputs[TD_GATHER_INPUT],
                          &prep->inputs[TD_GATHER_INDICES]->shape);
}

static void combine(reduction kind, td_type type, void *target, const void *update) {
    td_domain domain = td_domain_of(type);
    td_wide a, b;
    td_wide_load(type, target, &a, 1);
    td_wide_load(type, update, &b, 1);
    bool is_less = domain == TD_REAL ? a.r < b.r : domain == TD_SIGNED ? a.i < b.i : a.u < b.u;
    if (kind == MAXIMUM || kind == MINIMUM) {
        bool keeps = domain == TD_REAL && (isnan(a.r) || isnan(b.r)) ? isnan(a.r) != 0
                                                                     : is_less == (kind == MINIMUM);
        a = keeps ? a : b;
    } else if (domain == TD_REAL) {
        a.r = kind == ADD ? a.r + b.r : a.r * b.r;
    } else {
        a.u = kind == ADD ? a.u + b.u : a.u * b.u;
    }
    td_wide_store(domain, &a, type, target, 1);
}

static td_status scatter(td_run *run) {
    const indexing *self = run->params;
    TD_TRY(locate(run));
    const td_tensor *output = run->outputs[0];
    const uint32_t *positions = run->scratch;
    size_t size = td_element_size(output), bytes = self->slice * size;
    memcpy(output->data, run->inputs[INPUT]->data, td_tensor_bytes(output));
    for (size_t i = 0; i < self->space.count; i++) {
        char *to = (char *)output->data + positions[i] * bytes;
        const char *from = (const char *)run->inputs[UPDATES]->data + i * bytes;
        if (self->reduction == REPLACE)
            memcpy(to, from, bytes);
        for (size_t at = 0; self->reduction != REPLACE && at < bytes; at += size)
            combine(self->reduction, output->type, to + at, from + at);
    }
    return TD_OK;
}

static td_status plan_scatter(td_prep *prep, indexing *self, const td_shape *update_shape) {
    const td_tensor *data = prep->inputs[INPUT];
    TD_TRY(td_expect_type(prep, prep->inputs[UPDATES], 1u << data->type));
    TD_TRY(td_expect_shape(prep, prep->inputs[UPDATES], update_shape));
    self->reduction = td_attr_choice(prep, "reduction", "none add mul max min", REPLACE);
    if (self->reduction != REPLACE)
        TD_TRY(td_expect_type(prep, data, TD_TYPES_ANY & ~TD_TYPE(STRING) & ~TD_TYPE(COMPLEX64)));
    prep->action.run = scatter;
    return td_output_from(prep, 0, data, &data->shape);
}

static td_status prepare_scatter_elements(td_prep *prep) {
    TD_PARAMS(prep, indexing, self);
    TD_TRY(prepare_along_axis(prep, self));
    return plan_scatter(prep, self, &prep->inputs[INDICES]->shape);
}

static td_status prepare_scatter_nd(td_prep *prep) {
    const td_shape *data = &prep->inputs[INPUT]->shape;
    TD_TRY(td_expect_rank(prep, prep->inputs[INDICES], 1, TD_MAX_RANK));
    td_shape updates = prep->inputs[INDICES]->shape;
    int64_t depth = updates.dims[--updates.rank];
    TD_REQUIRE(prep, depth <= data->rank, "there are indices for %" PRId64 " axes; shape %s has %d",
               depth, td_shape_text(data).text, data->rank);
    TD_PARAMS(prep, indexing, self);
    TD_TRY(td_prepare_indices(prep, prep->inputs[INDICES], td_shape_count(&updates), data, 0,
                              (int)depth, &self->space));
    self->space.from_end = true;
    self->axis = -1;
    self->slice = td_shape_span(data, (int)depth, data->rank);
    TD_TRY(td_append_dims(prep, &updates, data, (int)depth, data->rank));
    return plan_scatter(prep, self, &updates);
}

static void infer_flatten(td_inference *inference) {
    td_infer_shape(inference, td_shape_of_rank(2));
}

static void infer_slice(td_inference *inference) {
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

static void infer_gather_elements(td_inference *inference) {
    td_shape shape = td_input_shape(inference, TD_GATHER_INDICES);
    td_infer_shape(inference,
                   shape.rank < 0 ? td_shape_of_rank(td_data_shape(inference).rank) : shape);
}

const td_op td_onnx_indexing_ops[] = {
    {"ONNX_FLATTEN", prepare_flatten, TD_OPERANDS(1, 1), .infer = infer_flatten,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY, .attributes = "axis",
     .operands = "x -> matrix"},
    {"ONNX_SLICE", prepare_slice, TD_OPERANDS(3, 5), .infer = infer_slice,
     .traits = TD_OP_MOVES_ELEMENTS, .axes = TD_AXES_LISTED, .axes_input = TD_SLICE_AXES,
     .types = TD_TYPES_ANY,
     .value_inputs = TD_INPUT(TD_SLICE_STARTS) | TD_INPUT(TD_SLICE_ENDS) | TD_INPUT(TD_SLICE_AXES) |
                     TD_INPUT(TD_SLICE_STEPS),
     .attributes = "", .operands = "x, starts, ends, axes?, steps? -> y"},
    {"ONNX_GATHER_ELEMENTS", prepare_gather_elements, TD_OPERANDS(2, 2),
     .infer = infer_gather_elements, .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY,
     .attributes = "axis", .operands = "x, indices -> y"},
    {"ONNX_SCATTER_ELEMENTS", prepare_scatter_elements, TD_OPERANDS(3, 3),
     .infer = td_infer_same_shape, .types = TD_TYPES_ANY, .attributes = "axis reduction",
     .operands = "x, indices, updates -> y", .note = "`reduction` is none, add, mul, max or min."},
    {"ONNX_SCATTER_ND", prepare_scatter_nd, TD_OPERANDS(3, 3), .infer = td_infer_same_shape,
     .types = TD_TYPES_ANY, .attributes = "reduction", .operands = "x, indices, updates -> y"},
    {0},
};
