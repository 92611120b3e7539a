/* Operators that give the same bytes another shape. All are views. */
#include "engine/ops/common/operands.h"

/* The places of the inputs. */
enum { INPUT, AXES };

static td_status view_as(td_prep *prep, const td_shape *shape) {
    prep->action.is_view = true;
    return td_output_from(prep, 0, prep->inputs[0], shape);
}

/* Old converters wrote a second input that is no shape, and meant the attribute. */
static bool is_shape(const td_tensor *given) {
    return given && given->shape.rank == 1 && td_types[given->type].is_integer;
}

static td_status read_new_shape(td_prep *prep, td_shape *shape) {
    const td_tensor *given = td_prep_input(prep, TD_RESHAPE_SHAPE);
    if (is_shape(given))
        return td_read_shape(prep, given, shape);
    shape->rank = (int)td_attr_ints(prep, "new_shape", shape->dims, TD_MAX_RANK);
    /* They also wrote [0] for a scalar. */
    if (shape->rank == 1 && shape->dims[0] == 0 &&
        td_tensor_count(prep->inputs[TD_RESHAPE_INPUT]) == 1)
        shape->rank = 0;
    return TD_OK;
}

static int64_t nonzero_product(const td_shape *shape) {
    int64_t product = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        product *= shape->dims[axis] ? shape->dims[axis] : 1;
    return product;
}

/* Replaces a -1. Where both shapes have a 0, the other dimensions decide, as in TensorFlow. */
static td_status infer_dimension(td_prep *prep, const td_shape *input, td_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] != -1)
            continue;
        shape->dims[axis] = 1;
        TD_TRY(td_shape_check(shape, prep->error));
        TD_REQUIRE(prep, td_shape_count(shape) || !td_attr_strict(prep),
                   "the size of axis %d cannot be inferred from shape %s, since another is 0", axis,
                   td_shape_text(input).text);
        int64_t count =
            td_shape_count(shape) ? (int64_t)td_shape_count(input) : nonzero_product(input);
        shape->dims[axis] = count / nonzero_product(shape);
    }
    return td_shape_check(shape, prep->error);
}

/* Exactly one size must grow with the rows. A -1 does so only if no other does. */
static void follow_rows(td_prep *prep, const td_shape *asked, bool zero_copies,
                        const td_shape *shape) {
    int from = td_rows_axis(prep, TD_RESHAPE_INPUT);
    uint32_t growing, open = 0;
    if (from < 0 || !td_rows_scaled_sizes(prep, TD_RESHAPE_SHAPE, &growing) ||
        (growing && !is_shape(prep->inputs[TD_RESHAPE_SHAPE])))
        return;
    for (int axis = 0; axis < asked->rank; axis++) {
        int64_t size = asked->dims[axis];
        bool grows =
            size > 0 ? axis == 0 && prep->merged_rows : !size && zero_copies && axis == from;
        growing |= (uint32_t)grows << axis;
        open |= (uint32_t)(size == -1) << axis;
    }
    growing = growing ? growing : open;
    if (__builtin_popcount(growing) == 1)
        td_rows_reshape(prep, TD_RESHAPE_INPUT, shape, __builtin_ctz(growing));
}

static td_status prepare_reshape(td_prep *prep) {
    const td_shape *input = &prep->inputs[TD_RESHAPE_INPUT]->shape;
    td_shape asked = {0};
    TD_TRY(read_new_shape(prep, &asked));
    bool zero_copies = td_attr_flag(prep, "zero_copies_dimension", false);
    td_shape shape = asked;
    int unknowns = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t *size = &shape.dims[axis];
        unknowns += *size == -1;
        TD_REQUIRE(prep, *size || !zero_copies || axis < input->rank || !td_attr_strict(prep),
                   "shape %s copies axis %d, which shape %s lacks", td_shape_text(&asked).text,
                   axis, td_shape_text(input).text);
        if (*size == 0 && zero_copies && axis < input->rank)
            *size = input->dims[axis];
        else if (axis == 0 && *size > 0 && *size <= TD_MAX_ELEMENTS)
            *size *= TD_MAX(prep->merged_rows, 1);
    }
    TD_REQUIRE(prep, unknowns <= 1, "shape %s has %d dimensions of -1; expected at most one",
               td_shape_text(&asked).text, unknowns);
    TD_TRY(infer_dimension(prep, input, &shape));
    TD_REQUIRE(prep, td_shape_count(&shape) == td_shape_count(input),
               "the %zu elements of shape %s do not make shape %s", td_shape_count(input),
               td_shape_text(input).text, td_shape_text(&asked).text);
    follow_rows(prep, &asked, zero_copies, &shape);
    return view_as(prep, &shape);
}

static td_status prepare_squeeze(td_prep *prep) {
    const td_shape *input = &prep->inputs[INPUT]->shape;
    int64_t axes[TD_MAX_RANK];
    int count = (int)td_attr_ints(prep, "squeeze_dims", axes, TD_MAX_RANK);
    if (td_prep_input(prep, AXES))
        TD_TRY(td_read_ints(prep, prep->inputs[AXES], axes, TD_MAX_RANK, &count));
    unsigned dropped = 0;
    for (int axis = 0; count == 0 && axis < input->rank; axis++)
        dropped |= (unsigned)(input->dims[axis] == 1) << axis;
    for (int i = 0; i < count; i++) {
        int axis;
        TD_TRY(td_resolve_axis(prep, axes[i], input->rank, &axis));
        TD_REQUIRE(prep, input->dims[axis] == 1, "axis %d of shape %s is not of size 1", axis,
                   td_shape_text(input).text);
        dropped |= 1u << axis;
    }
    td_shape shape = td_without_axes(input, dropped);
    /* With no axes listed, a lone row would lose an axis that merged rows keep. */
    if (count > 0)
        td_rows_drop_axes(prep, INPUT, dropped);
    return view_as(prep, &shape);
}

static td_status prepare_expand_dims(td_prep *prep) {
    const td_shape *input = &prep->inputs[INPUT]->shape;
    int64_t axes[TD_MAX_RANK];
    int count;
    TD_TRY(td_read_ints(prep, prep->inputs[AXES], axes, TD_MAX_RANK, &count));
    unsigned added;
    TD_TRY(td_axis_set(prep, axes, count, input->rank + count, &added));
    td_shape shape = *input;
    for (int axis = 0; axis < input->rank + count; axis++) {
        td_shape narrower = shape;
        if (added >> axis & 1)
            TD_TRY(td_insert_axis(prep, &narrower, axis, 1, &shape));
    }
    td_rows_add_axes(prep, INPUT, added);
    return view_as(prep, &shape);
}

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

static td_status prepare_identity(td_prep *prep) {
    if (!prep->outputs[0]->quant.count)
        prep->outputs[0]->quant = prep->inputs[0]->quant;
    td_rows_keep(prep, 0, 0);
    return view_as(prep, &prep->inputs[0]->shape);
}

static void infer_reshape(td_inference *inference) {
    td_shape input = td_data_shape(inference), list = td_input_shape(inference, TD_RESHAPE_SHAPE);
    bool is_list =
        list.rank == 1 && td_types[td_input_type(inference, TD_RESHAPE_SHAPE)].is_integer;
    td_shape shape = td_shape_of_rank(is_list ? list.dims[0] : TD_ANY_RANK);
    int64_t asked[TD_MAX_RANK];
    bool zero_copies = td_node_int(inference->node, "zero_copies_dimension", 0);
    int count = is_list ? td_input_ints(inference, TD_RESHAPE_SHAPE, asked) : 0;
    for (int axis = 0; axis < count; axis++)
        shape.dims[axis] =
            asked[axis] == 0 && zero_copies ? td_known_size(&input, axis) : asked[axis];
    /* A lone open size follows from the others. */
    for (int axis = 0; axis < shape.rank; axis++) {
        td_shape others = td_without_axes(&shape, 1u << axis);
        if (shape.dims[axis] < 0 && td_known_count(&others) > 0 && td_known_count(&input) >= 0)
            shape.dims[axis] = td_known_count(&input) / td_known_count(&others);
    }
    td_infer_shape(inference, shape);
}

static void infer_squeeze(td_inference *inference) {
    td_shape shape = td_data_shape(inference);
    int64_t given[TD_MAX_RANK];
    const int64_t *axes = given;
    const td_attr *attr = td_node_attr(inference->node, "squeeze_dims");
    int count = 0;
    if (td_node_input(inference->node, AXES) != TD_NO_VALUE) {
        count = td_input_ints(inference, AXES, given);
    } else if (attr && attr->kind == TD_ATTR_INTS && attr->count <= TD_MAX_RANK) {
        axes = attr->ints;
        count = (int)attr->count;
    }
    unsigned dropped;
    bool is_known = td_known_axes(axes, count, shape.rank, &dropped);
    for (int axis = 0; count == 0 && axis < shape.rank; axis++) {
        dropped |= (unsigned)(shape.dims[axis] == 1) << axis;
        is_known &= shape.dims[axis] != TD_ANY_SIZE;
    }
    if (is_known)
        td_infer_shape(inference, td_without_axes(&shape, dropped));
    else
        td_infer_shape(
            inference,
            td_shape_of_rank(td_input_count(inference, AXES) == 1 ? shape.rank - 1 : TD_ANY_RANK));
}

static void infer_expand_dims(td_inference *inference) {
    td_shape shape = td_data_shape(inference);
    int64_t axes[TD_MAX_RANK], count = td_input_count(inference, AXES);
    td_shape wider = shape.rank < 0 || count < 0 || count > TD_MAX_RANK
                         ? TD_ANY_SHAPE
                         : td_shape_of_rank(shape.rank + count);
    unsigned added;
    if (td_known_axes(axes, td_input_ints(inference, AXES, axes), wider.rank, &added))
        for (int axis = 0, from = 0; axis < wider.rank; axis++)
            wider.dims[axis] = added >> axis & 1 ? 1 : td_known_size(&shape, from++);
    td_infer_shape(inference, wider);
}

static void infer_flatten(td_inference *inference) {
    td_infer_shape(inference, td_shape_of_rank(2));
}

const td_op td_reshape_ops[] = {
    {"RESHAPE", prepare_reshape, TD_OPERANDS(1, 2), .infer = infer_reshape,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY,
     .value_inputs = TD_INPUT(TD_RESHAPE_SHAPE),
     .attributes = "new_shape zero_copies_dimension strict", .operands = "x, shape? -> y",
     .note = "With zero_copies_dimension, a 0 in the shape stands for the input's size there."},
    {"SQUEEZE", prepare_squeeze, TD_OPERANDS(1, 2), .infer = infer_squeeze,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY, .value_inputs = TD_INPUT(AXES),
     .attributes = "squeeze_dims", .operands = "x, axes? -> y",
     .note = "With no axes, drops every axis of size 1."},
    {"EXPAND_DIMS", prepare_expand_dims, TD_OPERANDS(2, 2), .infer = infer_expand_dims,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY, .value_inputs = TD_INPUT(AXES),
     .attributes = "", .operands = "x, axes -> y", .note = "The axes are positions in the output."},
    {"ONNX_FLATTEN", prepare_flatten, TD_OPERANDS(1, 1), .infer = infer_flatten,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY, .attributes = "axis",
     .operands = "x -> matrix"},
    {"IDENTITY", prepare_identity, TD_OPERANDS(1, 1), .infer = td_infer_same_shape,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY | TD_TYPE(RESOURCE), .attributes = "",
     .operands = "x -> y"},
    {"DENSIFY", prepare_identity, TD_OPERANDS(1, 1), .infer = td_infer_same_shape,
     .types = TD_TYPE(FP32) | TD_TYPE(FP16) | TD_TYPE(INT8), .attributes = "", .operands = "x -> y",
     .note = "Sparse constants are made dense when the file is read."},
    {0},
};
