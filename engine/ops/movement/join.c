/* Joining tensors along an axis, and cutting one up. Either way the whole is a matrix, of which
 * each piece is a range of columns. */
#include <math.h>

#include "engine/ops/common/operands.h"
#include "kernels/unary.h"

/* The places of the inputs. */
enum { SPLIT_AXIS, SPLIT_INPUT };
enum { SPLIT_V_INPUT, SPLIT_V_SIZES, SPLIT_V_AXIS };

/* What brings an input to the output's scale: a table for 8 bits, the formula for 16. */
typedef struct rescale {
    float scale, bias;
    int32_t zero_point;
    td_type type;
    const td_unary_kernels *kernels;
    uint8_t table[256];
} rescale;

typedef struct piece {
    size_t offset, bytes; /* Within a row of the whole. */
    const rescale *rescale;
} piece;

typedef struct matrix {
    const td_move_kernels *kernels;
    size_t rows, row_bytes, rows_per_unit;
    int count;
    piece *pieces;
} matrix;

static matrix *new_matrix(td_prep *prep, const td_shape *whole, int axis, int count) {
    matrix *result = td_prep_alloc(prep, 1, sizeof *result);
    piece *pieces = td_prep_alloc(prep, (size_t)count, sizeof *pieces);
    if (!result || !pieces)
        return NULL;
    *result = (matrix){td_move_for(prep->tier), td_shape_span(whole, 0, axis), 0, 1, count, pieces};
    prep->action.params = result;
    return result;
}

static void add_piece(matrix *whole, int index, const td_tensor *tensor, int axis) {
    size_t bytes =
        td_shape_span(&tensor->shape, axis, tensor->shape.rank) * td_element_size(tensor);
    whole->pieces[index] = (piece){whole->row_bytes, bytes, NULL};
    whole->row_bytes += bytes;
}

/* ---- Joining ---- */

static int32_t rescaled(const rescale *rule, int32_t stored) {
    float value = roundf((float)stored * rule->scale + rule->bias) + (float)rule->zero_point;
    return (int32_t)fminf(fmaxf(value, (float)td_types[rule->type].min),
                          (float)td_types[rule->type].max);
}

static void rescale_row(const rescale *rule, void *to, const void *from, size_t bytes) {
    if (rule->type == TD_INT16)
        for (size_t i = 0; i < bytes / sizeof(int16_t); i++)
            ((int16_t *)to)[i] = (int16_t)rescaled(rule, ((const int16_t *)from)[i]);
    else
        rule->kernels->lookup(from, to, bytes, rule->table);
}

static void join_piece(const matrix *whole, int index, char *output, const char *input,
                       size_t first, size_t rows) {
    const piece *part = &whole->pieces[index];
    if (!part->bytes)
        return;
    char *to = output + first * whole->row_bytes + part->offset;
    const char *from = input + first * part->bytes;
    ptrdiff_t stride = (ptrdiff_t)whole->row_bytes, bytes = (ptrdiff_t)part->bytes;
    if (!part->rescale) {
        whole->kernels->copy(to, stride, from, bytes, rows, part->bytes);
        return;
    }
    /* Short rows are rescaled together, and then spread out. */
    int16_t dense[1024 + TD_SLACK / sizeof(int16_t)];
    size_t together = TD_MAX((sizeof dense - TD_SLACK) / part->bytes, 1);
    for (size_t row = 0; row < rows; row += together) {
        size_t count = TD_MIN(together, rows - row);
        char *place = to + row * whole->row_bytes;
        rescale_row(part->rescale, count > 1 ? (char *)dense : place, from + row * part->bytes,
                    count * part->bytes);
        if (count > 1)
            whole->kernels->copy(place, stride, (const char *)dense, bytes, count, part->bytes);
    }
}

/* Enough rows to make a call worthwhile, and few enough to stay in cache from piece to piece. */
static size_t rows_per_block(const matrix *whole) {
    enum { BLOCK_BYTES = 16384 };
    return whole->rows * whole->row_bytes <= BLOCK_BYTES ? whole->rows
                                                         : BLOCK_BYTES / whole->row_bytes + 1;
}

static void join_part(const void *params, const td_part *part) {
    const matrix *whole = params;
    size_t end = part->end * whole->rows_per_unit, block = rows_per_block(whole);
    for (size_t row = part->begin * whole->rows_per_unit; row < end; row += block)
        for (int i = 0; i < whole->count; i++)
            join_piece(whole, i, part->output, part->inputs[i], row, TD_MIN(block, end - row));
}

static td_status join_many(td_run *run) {
    const matrix *whole = run->params;
    size_t block = rows_per_block(whole);
    for (size_t row = 0; row < whole->rows; row += block)
        for (int i = 0; i < whole->count; i++)
            join_piece(whole, i, run->outputs[0]->data, run->inputs[i]->data, row,
                       TD_MIN(block, whole->rows - row));
    return TD_OK;
}

static td_status plan_rescale(td_prep *prep, const td_tensor *input, piece *part) {
    const td_tensor *output = prep->outputs[0];
    if (!td_type_in(input->type, TD_TYPES_QUANTISED) || input->quant.count != 1 ||
        output->quant.count != 1 || td_quant_equal(&input->quant, &output->quant))
        return TD_OK;
    if (input->type == TD_INT16 && prep->exact) /* LiteRT ignores their scales. */
        return TD_OK;
    TD_TRY(td_expect_quantised(prep, output));
    rescale *rule = td_prep_alloc(prep, 1, sizeof *rule);
    if (!rule)
        return TD_NO_MEMORY;
    rule->scale = td_tensor_scale(input) * (1.0f / td_tensor_scale(output));
    rule->bias = (float)-td_tensor_zero_point(input) * rule->scale;
    rule->zero_point = td_tensor_zero_point(output);
    rule->type = input->type;
    rule->kernels = td_unary_for(prep->tier);
    for (int byte = 0; byte < 256; byte++)
        rule->table[byte] = (uint8_t)rescaled(rule, input->type == TD_INT8 ? (int8_t)byte : byte);
    part->rescale = rule;
    return TD_OK;
}

static void follow_joined_rows(td_prep *prep, int axis) {
    if (prep->outputs[0]->shape.rank == prep->inputs[0]->shape.rank) {
        td_rows_keep_all(prep, prep->input_count, 1u << axis);
        if (axis == prep->outputs[0]->shape.rank - 1)
            td_rows_join_numbers(prep);
        return;
    }
    for (int i = 1; i < prep->input_count; i++)
        if (!td_rows_line_up(prep, i, td_rows_axis(prep, 0), 0))
            return;
    td_rows_add_axes(prep, 0, 1u << axis);
}

static td_status plan_join(td_prep *prep, const td_shape *shape, int axis) {
    TD_TRY(td_output_from(prep, 0, prep->inputs[0], shape));
    matrix *whole = new_matrix(prep, shape, axis, prep->input_count);
    if (!whole)
        return TD_NO_MEMORY;
    td_action *action = &prep->action;
    follow_joined_rows(prep, axis);
    for (int i = 0; i < prep->input_count; i++) {
        add_piece(whole, i, prep->inputs[i], axis);
        TD_TRY(plan_rescale(prep, prep->inputs[i], &whole->pieces[i]));
    }
    action->kernel = "join";
    if (whole->pieces[0].bytes == whole->row_bytes && !whole->pieces[0].rescale) {
        action->is_view = true;
    } else if (prep->input_count > TD_PART_INPUTS) {
        action->run = join_many;
    } else if (shape->rank == 4 && axis >= 2 && prep->inputs[0]->shape.rank == 4) {
        action->part = join_part;
        action->units = td_shape_span(shape, 0, 2);
        action->band = TD_BAND_POINTWISE;
        whole->rows_per_unit = td_shape_span(shape, 2, axis);
    } else {
        action->part = join_part;
        action->units = whole->rows;
    }
    return TD_OK;
}

/* Every input is like the first, except along `free_axis`, which may be -1. */
static td_status check_pieces(td_prep *prep, int free_axis) {
    const td_tensor *first = prep->inputs[0];
    for (int i = 1; i < prep->input_count; i++) {
        const td_tensor *input = prep->inputs[i];
        TD_REQUIRE(prep, input, "input %d is left out; expected a tensor", i);
        td_shape expected = first->shape;
        if (free_axis >= 0 && free_axis < input->shape.rank)
            expected.dims[free_axis] = input->shape.dims[free_axis];
        TD_TRY(td_expect_type(prep, input, 1u << first->type));
        TD_TRY(td_expect_shape(prep, input, &expected));
    }
    return TD_OK;
}

static td_status prepare_pack(td_prep *prep) {
    const td_shape *input = &prep->inputs[0]->shape;
    int axis;
    td_shape shape;
    TD_TRY(td_attr_axis(prep, "axis", 0, input->rank + 1, &axis));
    TD_TRY(check_pieces(prep, -1));
    TD_TRY(td_insert_axis(prep, input, axis, prep->input_count, &shape));
    return plan_join(prep, &shape, axis);
}

static td_status prepare_concatenation(td_prep *prep) {
    if (td_attr_activation(prep) != TD_ACTIVATION_NONE)
        return td_prep_unsupported(prep, "a fused activation is not supported; expected NONE");
    td_shape shape = prep->inputs[0]->shape;
    if (shape.rank == 0) /* TFLite joins scalars into a vector. */
        return prepare_pack(prep);
    int axis;
    TD_TRY(td_attr_axis(prep, "axis", 0, shape.rank, &axis));
    TD_TRY(check_pieces(prep, axis));
    for (int i = 1; i < prep->input_count; i++)
        shape.dims[axis] += prep->inputs[i]->shape.dims[axis];
    return plan_join(prep, &shape, axis);
}

/* ---- Cutting ---- */

static td_status cut(td_run *run, const td_tensor *input) {
    const matrix *whole = run->params;
    size_t block = rows_per_block(whole);
    for (size_t row = 0; row < whole->rows; row += block) {
        const char *from = (const char *)input->data + row * whole->row_bytes;
        for (int i = 0; i < whole->count; i++) {
            const piece *part = &whole->pieces[i];
            if (part->bytes)
                whole->kernels->copy((char *)run->outputs[i]->data + row * part->bytes,
                                     (ptrdiff_t)part->bytes, from + part->offset,
                                     (ptrdiff_t)whole->row_bytes, TD_MIN(block, whole->rows - row),
                                     part->bytes);
        }
    }
    return TD_OK;
}

static td_status cut_first_input(td_run *run) {
    return cut(run, run->inputs[0]);
}

static td_status cut_second_input(td_run *run) {
    return cut(run, run->inputs[SPLIT_INPUT]);
}

/* The outputs are already set. */
static td_status plan_cut(td_prep *prep, int axis) {
    int source = prep->op->typed_input;
    matrix *whole = new_matrix(prep, &prep->inputs[source]->shape, axis, prep->output_count);
    if (!whole)
        return TD_NO_MEMORY;
    for (int i = 0; i < prep->output_count; i++)
        add_piece(whole, i, prep->outputs[i], axis);
    if (prep->outputs[0]->shape.rank < prep->inputs[source]->shape.rank)
        td_rows_drop_axes(prep, source, 1u << axis);
    else
        td_rows_keep(prep, source, 1u << axis);
    prep->action.kernel = "cut";
    if (source == 0 && prep->output_count == 1)
        prep->action.is_view = true;
    else
        prep->action.run = source == 0 ? cut_first_input : cut_second_input;
    return TD_OK;
}

static td_status read_axis(td_prep *prep, const td_tensor *given, int rank, int *axis) {
    int64_t value;
    TD_TRY(td_read_int(prep, given, &value));
    return td_resolve_axis(prep, value, rank, axis);
}

static td_status prepare_unpack(td_prep *prep) {
    const td_tensor *input = prep->inputs[0];
    int axis;
    TD_TRY(td_attr_axis(prep, "axis", 0, input->shape.rank, &axis));
    TD_REQUIRE(prep, input->shape.dims[axis] == prep->output_count,
               "axis %d of shape %s is not of size %d, the number of outputs", axis,
               td_shape_text(&input->shape).text, prep->output_count);
    td_shape shape = td_without_axes(&input->shape, 1u << axis);
    for (int i = 0; i < prep->output_count; i++)
        TD_TRY(td_output_from(prep, i, input, &shape));
    return plan_cut(prep, axis);
}

static td_status prepare_split(td_prep *prep) {
    const td_tensor *input = prep->inputs[SPLIT_INPUT];
    td_shape shape = input->shape;
    int axis;
    TD_TRY(read_axis(prep, prep->inputs[SPLIT_AXIS], shape.rank, &axis));
    int64_t left = shape.dims[axis];
    TD_REQUIRE(prep, td_attr_flag(prep, "uneven", false) || left % prep->output_count == 0,
               "axis %d of shape %s does not divide into %d equal parts", axis,
               td_shape_text(&shape).text, prep->output_count);
    int64_t share = (left + prep->output_count - 1) / prep->output_count;
    for (int i = 0; i < prep->output_count; i++) {
        shape.dims[axis] = TD_MIN(share, left);
        left -= shape.dims[axis];
        TD_TRY(td_output_from(prep, i, input, &shape));
    }
    return plan_cut(prep, axis);
}

static td_status prepare_split_v(td_prep *prep) {
    const td_tensor *input = prep->inputs[SPLIT_V_INPUT], *sizes = prep->inputs[SPLIT_V_SIZES];
    td_shape shape = input->shape;
    int axis;
    TD_TRY(read_axis(prep, prep->inputs[SPLIT_V_AXIS], shape.rank, &axis));
    TD_TRY(td_expect_type(prep, sizes, TD_TYPES_INDEX));
    TD_TRY(td_expect_shape(prep, sizes, &TD_SHAPE(prep->output_count)));
    int64_t left = shape.dims[axis];
    int unknowns = 0;
    for (int i = 0; i < prep->output_count && left >= 0; i++) {
        int64_t size = td_tensor_int(sizes, (size_t)i);
        unknowns += size == -1;
        left = size < -1 ? -1 : left - TD_MAX(size, 0);
    }
    TD_REQUIRE(prep, left >= 0 && (unknowns == 1 || (unknowns == 0 && left == 0)),
               "the sizes in '%s' must add up to %" PRId64 ", with at most one -1 for the rest",
               sizes->name, shape.dims[axis]);
    for (int i = 0; i < prep->output_count; i++) {
        int64_t size = td_tensor_int(sizes, (size_t)i);
        shape.dims[axis] = size == -1 ? left : size;
        TD_TRY(td_output_from(prep, i, input, &shape));
    }
    return plan_cut(prep, axis);
}

/* What any of the inputs tells of the shape that they share, but for one axis. */
static td_shape shared_shape(const td_inference *inference) {
    td_shape shape = TD_ANY_SHAPE;
    for (int i = 0; i < inference->node->input_count; i++) {
        td_shape part = td_input_shape(inference, i);
        if (shape.rank < 0)
            shape = part;
        for (int axis = 0; axis < TD_MIN(part.rank, shape.rank); axis++)
            shape.dims[axis] = TD_MAX(shape.dims[axis], part.dims[axis]);
    }
    return shape;
}

static void infer_pack(td_inference *inference) {
    td_shape shape = shared_shape(inference);
    int axis = td_known_axis(td_node_int(inference->node, "axis", 0), shape.rank + 1);
    td_infer_shape(inference,
                   td_known_splice(shape, axis, 0, TD_SHAPE(inference->node->input_count)));
}

static void infer_concatenation(td_inference *inference) {
    td_shape shape = shared_shape(inference);
    if (shape.rank == 0) {
        infer_pack(inference);
        return;
    }
    int axis = td_known_axis(td_node_int(inference->node, "axis", 0), shape.rank);
    int64_t total = 0;
    for (int i = 0; i < inference->node->input_count && total >= 0; i++) {
        td_shape part = td_input_shape(inference, i);
        total = td_known_size(&part, axis) < 0 ? TD_ANY_SIZE : total + td_known_size(&part, axis);
    }
    td_infer_shape(inference, td_known_splice(shape, axis, 1, TD_SHAPE(total)));
}

static void infer_unpack(td_inference *inference) {
    td_shape shape = td_data_shape(inference);
    int axis = td_known_axis(td_node_int(inference->node, "axis", 0), shape.rank);
    td_infer_shape(inference, td_known_splice(shape, axis, 1, (td_shape){0}));
}

static void infer_split(td_inference *inference) {
    td_shape shape = td_data_shape(inference);
    int64_t axis[TD_MAX_RANK];
    if (td_input_ints(inference, inference->node->op->axes_input, axis) == 1)
        td_infer_shape(inference, td_known_splice(shape, td_known_axis(axis[0], shape.rank), 1,
                                                  TD_SHAPE(TD_ANY_SIZE)));
    else
        td_infer_same_rank(inference);
}

#define MANY_OUTPUTS .min_outputs = 1, .max_outputs = TD_MANY

const td_op td_join_ops[] = {
    {"CONCATENATION", prepare_concatenation, TD_OPERANDS(1, TD_MANY), .infer = infer_concatenation,
     .traits = TD_OP_MOVES_ELEMENTS | TD_OP_RESCALES_ALL, .axes = TD_AXES_JOINED,
     .types = TD_TYPES_ANY, .attributes = "axis fused_activation_function", .operands = "x... -> y",
     .note = "Quantised inputs are brought to the output's scale."},
    {"PACK", prepare_pack, TD_OPERANDS(1, TD_MANY), .infer = infer_pack,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY, .attributes = "axis",
     .operands = "x... -> y"},
    {"UNPACK", prepare_unpack, TD_OPERANDS(1, 1), MANY_OUTPUTS, .infer = infer_unpack,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY, .attributes = "axis",
     .operands = "x -> y..."},
    {"SPLIT", prepare_split, TD_OPERANDS(2, 2), MANY_OUTPUTS, .infer = infer_split,
     .traits = TD_OP_MOVES_ELEMENTS, .axes = TD_AXES_LISTED, .axes_input = SPLIT_AXIS,
     .types = TD_TYPES_ANY, .typed_input = SPLIT_INPUT, .value_inputs = TD_INPUT(SPLIT_AXIS),
     .attributes = "uneven", .operands = "axis, x -> y...",
     .note = "One equal part for each output. With `uneven`, the last may be smaller."},
    {"SPLIT_V", prepare_split_v, TD_OPERANDS(3, 3), MANY_OUTPUTS, .infer = infer_split,
     .traits = TD_OP_MOVES_ELEMENTS, .axes = TD_AXES_LISTED, .axes_input = SPLIT_V_AXIS,
     .types = TD_TYPES_ANY, .value_inputs = TD_INPUT(SPLIT_V_SIZES) | TD_INPUT(SPLIT_V_AXIS),
     .attributes = "", .operands = "x, sizes, axis -> y..."},
    {0},
};
