/* Operators that make a tensor from a shape or a few numbers. */
#include <math.h>
#include <string.h>

#include "engine/ops/movement/walk.h"

/* The places of the inputs. */
enum { FILL_SHAPE, FILL_VALUE };
enum { START, LIMIT, STEP };
enum { INDICES, DEPTH, ON, OFF };
enum { MATRICES, DIAGONALS };

/* ---- Shapes ---- */

static td_status write_integers(td_run *run) {
    const td_shape *values = run->params;
    for (int i = 0; i < values->rank; i++)
        td_store_index(run->outputs[0], (size_t)i, values->dims[i]);
    return TD_OK;
}

static td_status plan_integers(td_prep *prep, const td_shape *values, td_type type,
                               const td_shape *shape) {
    TD_PARAMS(prep, td_shape, own);
    *own = *values;
    prep->action.run = write_integers;
    return td_index_output(prep, 0, type, shape);
}

static td_status prepare_shape(td_prep *prep) {
    const td_shape *input = &prep->inputs[0]->shape;
    td_range axes = td_clamped_range(td_attr_int(prep, "start", 0, INT64_MIN, INT64_MAX),
                                     td_attr_int(prep, "end", input->rank, INT64_MIN, INT64_MAX), 1,
                                     input->rank);
    td_shape values = {0};
    TD_TRY(td_append_dims(prep, &values, input, (int)axes.start, (int)(axes.start + axes.count)));
    td_rows rows = td_prep_rows(prep, 0), sizes = {.kind = TD_ROWS_COUNTED};
    if (rows.kind == TD_ROWS_STACKED && rows.axis >= axes.start &&
        rows.axis < axes.start + axes.count)
        sizes.scaled = 1u << (rows.axis - axes.start);
    td_prep_set_rows(prep, 0, sizes);
    return plan_integers(prep, &values, TD_INT32, &TD_SHAPE(values.rank));
}

static td_status prepare_rank(td_prep *prep) {
    if (td_prep_rows(prep, 0).kind != TD_ROWS_MIXED)
        td_prep_set_rows(prep, 0, (td_rows){.kind = TD_ROWS_SHARED});
    return plan_integers(prep, &TD_SHAPE(prep->inputs[0]->shape.rank), TD_INT32, &(td_shape){0});
}

static td_status prepare_broadcast_args(td_prep *prep) {
    td_shape a, b;
    TD_TRY(td_read_shape(prep, prep->inputs[0], &a));
    TD_TRY(td_read_shape(prep, prep->inputs[1], &b));
    TD_TRY(td_broadcast_shapes(prep, &a, &b, &a));
    return plan_integers(prep, &a, prep->inputs[0]->type, &TD_SHAPE(a.rank));
}

/* ---- One value ---- */

static td_status fill(td_run *run) {
    const td_tensor *output = run->outputs[0];
    td_pattern value = {{0}};
    if (run->input_count > FILL_VALUE)
        value = td_pattern_of(run->inputs[FILL_VALUE]->data, td_element_size(output));
    const td_move_kernels *kernels = run->params;
    kernels->fill(output->data, 0, &value, 1, td_tensor_bytes(output));
    return TD_OK;
}

static td_status plan_fill(td_prep *prep, const td_tensor *like, const td_shape *shape) {
    prep->action = (td_action){.run = fill, .params = td_move_for(prep->tier), .kernel = "fill"};
    return td_output_from(prep, 0, like, shape);
}

static td_status prepare_fill(td_prep *prep) {
    const td_tensor *value = prep->inputs[FILL_VALUE];
    td_shape shape;
    TD_TRY(td_read_shape(prep, prep->inputs[FILL_SHAPE], &shape));
    TD_TRY(td_expect_scalar(prep, value, value->type));
    uint32_t scaled;
    if (td_rows_scaled_sizes(prep, FILL_SHAPE, &scaled) && __builtin_popcount(scaled) == 1)
        td_rows_stack(prep, __builtin_ctz(scaled), 1);
    return plan_fill(prep, value, &shape);
}

static td_status prepare_zeros_like(td_prep *prep) {
    td_rows_keep(prep, 0, 0);
    return plan_fill(prep, prep->inputs[0], &prep->inputs[0]->shape);
}

/* ---- RANGE ---- */

/* Floats add up their steps, rounding each time, as LiteRT's do. */
#define COUNT_UP(type)                                                                             \
    do {                                                                                           \
        type *to = run->outputs[0]->data, value = *(const type *)run->inputs[START]->data;         \
        for (size_t i = 0; i < count; i++) {                                                       \
            to[i] = value;                                                                         \
            value += *(const type *)run->inputs[STEP]->data;                                       \
        }                                                                                          \
    } while (0)

static td_status count_up(td_run *run) {
    size_t count = td_tensor_count(run->outputs[0]);
    if (run->outputs[0]->type == TD_FP32)
        COUNT_UP(float);
    else if (run->outputs[0]->type == TD_INT32)
        COUNT_UP(uint32_t);
    else
        COUNT_UP(uint64_t);
    return TD_OK;
}

/* Negative if the step leads away from the limit; infinite or NaN if it leads nowhere. */
static double range_length(const td_tensor *const *operands) {
    if (operands[START]->type == TD_FP32) {
        float distance =
            *(const float *)operands[LIMIT]->data - *(const float *)operands[START]->data;
        float steps = distance / *(const float *)operands[STEP]->data;
        return steps < 0 ? -1 : (double)ceilf(steps);
    }
    int64_t start = td_tensor_int(operands[START], 0), limit = td_tensor_int(operands[LIMIT], 0);
    int64_t step = td_tensor_int(operands[STEP], 0);
    if (step == 0)
        return (double)NAN;
    if (step > 0 ? limit < start : limit > start)
        return -1;
    uint64_t distance = (uint64_t)TD_MAX(start, limit) - (uint64_t)TD_MIN(start, limit);
    uint64_t steps = td_divide_up(distance, step > 0 ? (uint64_t)step : -(uint64_t)step);
    return (double)steps;
}

static void number_rows(td_prep *prep, int64_t length) {
    uint32_t scaled;
    if (prep->inputs[START]->type != TD_INT64 || td_tensor_int(prep->inputs[START], 0) != 0 ||
        td_tensor_int(prep->inputs[STEP], 0) != 1 || !td_rows_scaled_sizes(prep, LIMIT, &scaled) ||
        !scaled)
        return;
    td_rows_stack(prep, 0, 1);
    td_prep_set_numbering(prep, (td_numbering){.step = length, .limit = length});
}

static td_status prepare_range(td_prep *prep) {
    const td_tensor *const *operands = prep->inputs;
    for (int i = START; i <= STEP; i++)
        TD_TRY(td_expect_scalar(prep, operands[i], operands[START]->type));
    double length = range_length(operands);
    if (length < 0 && td_attr_flag(prep, "allow_empty", false))
        length = 0;
    TD_REQUIRE(prep, length >= 0 && length <= TD_MAX_ELEMENTS,
               "counting from %g by %g does not reach %g within %d steps",
               td_tensor_real(operands[START], 0), td_tensor_real(operands[STEP], 0),
               td_tensor_real(operands[LIMIT], 0), TD_MAX_ELEMENTS);
    prep->action.run = count_up;
    number_rows(prep, (int64_t)length);
    return td_prep_output(prep, 0, operands[START]->type, &TD_SHAPE((int64_t)length));
}

/* ---- ONE_HOT ---- */

typedef struct one_hot_params {
    const td_move_kernels *kernels;
    size_t outer, inner;
    int64_t depth;
    bool from_end;
} one_hot_params;

static td_status one_hot(td_run *run) {
    const one_hot_params *params = run->params;
    const td_tensor *output = run->outputs[0];
    size_t size = td_element_size(output), inner = params->inner;
    td_pattern off = td_pattern_of(run->inputs[OFF]->data, size);
    params->kernels->fill(output->data, 0, &off, 1, td_tensor_bytes(output));
    char *plane = output->data;
    for (size_t i = 0; i < params->outer; i++, plane += (size_t)params->depth * inner * size) {
        for (size_t k = 0; k < inner; k++) {
            int64_t index = td_tensor_int(run->inputs[INDICES], i * inner + k);
            index += index < 0 && params->from_end ? params->depth : 0;
            if (index >= 0 && index < params->depth)
                memcpy(plane + ((size_t)index * inner + k) * size, run->inputs[ON]->data, size);
        }
    }
    return TD_OK;
}

static td_status prepare_one_hot(td_prep *prep) {
    const td_tensor *indices = prep->inputs[INDICES], *on = prep->inputs[ON];
    TD_PARAMS(prep, one_hot_params, params);
    int axis;
    TD_TRY(td_expect_type(prep, indices, TD_TYPES_INDEX | TD_TYPE(UINT8)));
    TD_TRY(td_read_int(prep, prep->inputs[DEPTH], &params->depth));
    TD_TRY(td_expect_scalar(prep, on, on->type));
    TD_TRY(td_expect_scalar(prep, prep->inputs[OFF], on->type));
    TD_TRY(td_attr_axis(prep, "axis", -1, indices->shape.rank + 1, &axis));
    params->kernels = td_move_for(prep->tier);
    params->outer = td_shape_span(&indices->shape, 0, axis);
    params->inner = td_shape_span(&indices->shape, axis, indices->shape.rank);
    params->from_end = td_attr_flag(prep, "negative_indices", false);
    td_shape shape;
    TD_TRY(td_insert_axis(prep, &indices->shape, axis, params->depth, &shape));
    prep->action.run = one_hot;
    td_rows_add_axes(prep, INDICES, 1u << axis);
    return td_output_from(prep, 0, on, &shape);
}

/* ---- Diagonals ---- */

static td_status write_diagonals(td_run *run) {
    const td_tensor *output = run->outputs[0], *diagonals = run->inputs[run->input_count - 1];
    const td_move_kernels *kernels = run->params;
    if (run->input_count == 1)
        memset(output->data, 0, td_tensor_bytes(output));
    else if (output->data != run->inputs[MATRICES]->data)
        memcpy(output->data, run->inputs[MATRICES]->data, td_tensor_bytes(output));
    int last = diagonals->shape.rank - 1;
    ptrdiff_t size = (ptrdiff_t)td_element_size(output), length = diagonals->shape.dims[last];
    ptrdiff_t matrix_bytes = td_byte_stride(output, last - 1), row = td_byte_stride(output, last);
    for (ptrdiff_t i = 0; i < (ptrdiff_t)td_shape_span(&diagonals->shape, 0, last); i++)
        kernels->copy((char *)output->data + i * matrix_bytes, row + size,
                      (const char *)diagonals->data + i * length * size, size, (size_t)length,
                      (size_t)size);
    return TD_OK;
}

static td_status plan_diagonals(td_prep *prep, const td_shape *shape) {
    prep->action.run = write_diagonals;
    prep->action.params = td_move_for(prep->tier);
    td_rows_keep_all(prep, prep->input_count, TD_AXES_FROM(shape->rank - 2));
    return td_output_from(prep, 0, prep->inputs[0], shape);
}

static td_status prepare_matrix_diag(td_prep *prep) {
    const td_shape *input = &prep->inputs[0]->shape;
    TD_TRY(td_expect_rank(prep, prep->inputs[0], 1, TD_MAX_RANK));
    td_shape shape = *input;
    TD_TRY(td_append_dims(prep, &shape, input, input->rank - 1, input->rank));
    return plan_diagonals(prep, &shape);
}

static td_status prepare_matrix_set_diag(td_prep *prep) {
    const td_tensor *input = prep->inputs[MATRICES];
    TD_TRY(td_expect_rank(prep, input, 2, TD_MAX_RANK));
    td_shape expected = input->shape;
    int last = --expected.rank;
    expected.dims[last - 1] = TD_MIN(expected.dims[last - 1], expected.dims[last]);
    TD_TRY(td_expect_type(prep, prep->inputs[DIAGONALS], 1u << input->type));
    TD_TRY(td_expect_shape(prep, prep->inputs[DIAGONALS], &expected));
    prep->action.in_place = true;
    return plan_diagonals(prep, &input->shape);
}

static void infer_shape(td_inference *inference) {
    int rank = td_data_shape(inference).rank;
    td_range axes = td_clamped_range(td_node_int(inference->node, "start", 0),
                                     td_node_int(inference->node, "end", rank), 1, TD_MAX(rank, 0));
    td_infer_output(inference, 0, inference->index_type,
                    TD_SHAPE(rank < 0 ? TD_ANY_SIZE : axes.count));
}

static void infer_rank(td_inference *inference) {
    td_infer_output(inference, 0, inference->index_type, (td_shape){0});
}

static void infer_fill(td_inference *inference) {
    td_shape shape;
    shape.rank = td_input_ints(inference, FILL_SHAPE, shape.dims);
    td_infer_shape(inference, shape.rank < 0
                                  ? td_shape_of_rank(td_input_count(inference, FILL_SHAPE))
                                  : shape);
}

static void infer_range(td_inference *inference) {
    td_infer_shape(inference, td_shape_of_rank(1));
}

static void infer_one_hot(td_inference *inference) {
    int rank = td_input_shape(inference, INDICES).rank;
    td_infer_shape(inference, td_shape_of_rank(rank < 0 ? rank : rank + 1));
}

const td_op td_generate_ops[] = {
    {"SHAPE", prepare_shape, TD_OPERANDS(1, 1), .infer = infer_shape, .types = TD_TYPES_ANY,
     .flags = TD_OP_SHAPE_ONLY, .attributes = "start end", .operands = "x -> shape",
     .note = "INT32 unless declared INT64. `start` and `end` select axes, as a slice does."},
    {"RANK", prepare_rank, TD_OPERANDS(1, 1), .infer = infer_rank, .types = TD_TYPES_ANY,
     .flags = TD_OP_SHAPE_ONLY, .attributes = "", .operands = "x -> rank"},
    {"BROADCAST_ARGS", prepare_broadcast_args, TD_OPERANDS(2, 2), .types = TD_TYPES_INDEX,
     .value_inputs = TD_INPUT(0) | TD_INPUT(1), .attributes = "",
     .operands = "shape, shape -> shape"},
    {"FILL", prepare_fill, TD_OPERANDS(2, 2), .infer = infer_fill, .types = TD_TYPES_ANY,
     .typed_input = FILL_VALUE, .value_inputs = TD_INPUT(FILL_SHAPE), .attributes = "",
     .operands = "shape, value -> y"},
    {"ZEROS_LIKE", prepare_zeros_like, TD_OPERANDS(1, 1), .infer = td_infer_same_shape,
     .types = TD_TYPES_ANY, .flags = TD_OP_SHAPE_ONLY, .attributes = "", .operands = "x -> y"},
    {"RANGE", prepare_range, TD_OPERANDS(3, 3), .infer = infer_range,
     .types = TD_TYPES_INDEX | TD_TYPE(FP32),
     .value_inputs = TD_INPUT(START) | TD_INPUT(LIMIT) | TD_INPUT(STEP),
     .attributes = "allow_empty", .operands = "start, limit, step -> y",
     .note = "A step that leads away from the limit is an error, unless allow_empty is set."},
    {"ONE_HOT", prepare_one_hot, TD_OPERANDS(4, 4), .infer = infer_one_hot, .types = TD_TYPES_ANY,
     .typed_input = ON, .value_inputs = TD_INPUT(DEPTH), .attributes = "axis negative_indices",
     .operands = "indices, depth, on, off -> y", .note = "An index out of range gives only `off`."},
    {"MATRIX_DIAG", prepare_matrix_diag, TD_OPERANDS(1, 1), .infer = td_infer_same_type,
     .types = TD_TYPES_ANY, .attributes = "", .operands = "diagonals -> y"},
    {"MATRIX_SET_DIAG", prepare_matrix_set_diag, TD_OPERANDS(2, 2), .infer = td_infer_same_shape,
     .types = TD_TYPES_ANY, .attributes = "", .operands = "x, diagonals -> y"},
    {0},
};
