/* Clears away what exporters write to cope with shapes that they do not know: numbers and branches
 * that depend only on fixed sizes, masks that are made large before they are computed on, and
 * reshapes and measurements that stand in the way of fusing. */
#include "engine/builder/idioms.h"
#include "engine/passes/rules.h"
#include "engine/passes/sizes.h"

enum { MAX_OPERANDS = 3, MAX_BROADCASTS = 4, MAX_LOOK_BACK = 8 };

/* A size that becomes a float or a condition. Lists of sizes cost a run nothing, and stay: a plan
 * for merged rows must be able to tell them from constant ones. */
static bool fold_size(td_rewrite *self, const td_node *node, const td_sizes *result) {
    td_builder *builder = &self->builder;
    td_type type = td_type_of(builder, td_result_of(node));
    bool is_number = td_is_op(node, "CAST") && type == TD_FP32;
    td_sizes given = is_number ? td_sizes_of(self, td_data_of(node)) : *result;
    td_size size = given.elements[0];
    if ((!is_number && type != TD_BOOL) || given.count != 1 || !td_size_is_constant(size))
        return false;
    float real = (float)size.factor;
    uint8_t truth = size.factor != 0;
    return td_replace(self, node,
                      td_build_constant(builder, type, (td_shape){given.rank, {1}},
                                        is_number ? (void *)&real : &truth));
}

/* ---- Broadcasts ---- */

const td_node *td_broadcast_behind(td_rewrite *self, int value) {
    const td_node *node = td_made_by(self, value, "BROADCAST_TO");
    return node && td_int_attr(node, "both_ways", 0) == 1 &&
                   td_same_encoding(self, td_data_of(node), value)
               ? node
               : NULL;
}

static bool is_single(const td_rewrite *self, int value) {
    td_shape shape = td_shape_of(&self->builder, value);
    return value == TD_NO_VALUE || td_known_count(&shape) == 1;
}

/* Positions that a mask asks to be at least 0, which they all are. */
static bool fold_true_mask(td_rewrite *self, const td_node *node) {
    td_builder *builder = &self->builder;
    if (!td_is_op(node, "GREATER_EQUAL"))
        return false;
    int places = node->inputs[TD_LEFT];
    const td_node *source = td_producer(self, places);
    for (int i = 0; i < TD_MAX_RANK && td_is_op(source, "EXPAND_DIMS"); i++)
        source = td_producer(self, td_data_of(source));
    if (!td_is_op(source, "RANGE") || td_type_of(builder, places) != TD_INT64 ||
        td_type_of(builder, node->inputs[TD_RIGHT]) != TD_INT64)
        return false;
    const int operands[] = {source->inputs[0], source->inputs[2], node->inputs[TD_RIGHT]};
    const int64_t expected[] = {0, 1, 0};
    for (size_t i = 0; i < TD_COUNT_OF(operands); i++) {
        const td_tensor *number = td_constant(self, operands[i], TD_TYPE(INT64));
        if (!number || number->shape.rank || td_tensor_int(number, 0) != expected[i])
            return false;
    }
    return td_replace(self, node,
                      TD_OP_WITH(builder, "BROADCAST_TO", TD_ATTRS(TD_INT("both_ways", 1)),
                                 td_build_number(builder, TD_BOOL, 1),
                                 TD_OP(builder, "SHAPE", places)));
}

/* Whether the shape is that of one of the operands, with which the others broadcast anyway. */
static bool measures_operand(td_rewrite *self, int shape, const td_node *node) {
    const td_node *measure = td_made_by(self, shape, "SHAPE");
    for (int i = 0; measure && !td_int_attr(measure, "start", 0) && !td_node_attr(measure, "end") &&
                    i < node->input_count;
         i++)
        if (node->inputs[i] == td_data_of(measure) && !td_broadcast_behind(self, node->inputs[i]))
            return true;
    return false;
}

/* An elementwise node on its way to reading what its operands were before they were broadcast. */
typedef struct sinking {
    int inputs[MAX_OPERANDS];
    int shapes[MAX_BROADCASTS]; /* To which its result is then broadcast. */
    int shape_count;
} sinking;

static bool note_shape(sinking *at, int shape) {
    for (int i = 0; i < at->shape_count; i++)
        if (at->shapes[i] == shape)
            return true;
    if (at->shape_count == MAX_BROADCASTS)
        return false;
    at->shapes[at->shape_count++] = shape;
    return true;
}

static bool sink_broadcasts(td_rewrite *self, const td_node *node) {
    td_builder *builder = &self->builder;
    bool has_scale = node->op->axes == TD_AXES_SCALED;
    if ((node->op->axes != TD_AXES_ELEMENTWISE && !has_scale) || node->output_count != 1 ||
        node->input_count > MAX_OPERANDS || (node->op->flags & TD_OP_EFFECTS) ||
        td_quant_of(self, td_result_of(node))->count > 1 ||
        (has_scale && !is_single(self, td_node_input(node, TD_QUANTISE_SCALE))))
        return false;
    sinking at = {0};
    bool has_changed = false, has_large = false, has_uniform = false;
    for (int i = 0; i < node->input_count; i++) {
        int x = node->inputs[i];
        for (int depth = 0; depth < MAX_BROADCASTS && (i == 0 || !has_scale); depth++) {
            const td_node *broadcast = td_broadcast_behind(self, x);
            int shape = broadcast ? broadcast->inputs[TD_RESHAPE_SHAPE] : TD_NO_VALUE;
            if (!broadcast ||
                ((has_scale || !measures_operand(self, shape, node)) && !note_shape(&at, shape)))
                break;
            x = td_data_of(broadcast);
        }
        has_changed |= x != node->inputs[i];
        has_large |= x == node->inputs[i] && !is_single(self, x);
        has_uniform |= x != node->inputs[i] && is_single(self, x);
        at.inputs[i] = x;
    }
    /* Beside an operand that may be as large as the result, a broadcast after it would be a loss.
     */
    bool is_truth = td_type_of(builder, td_result_of(node)) == TD_BOOL;
    if (!has_changed || (at.shape_count && has_large && !(has_uniform && is_truth)))
        return false;
    int y = td_build_value_like(self, td_result_of(node));
    td_build_like(self, node,
                  &(td_call_spec){.inputs = at.inputs, .input_count = node->input_count}, &y);
    for (int i = at.shape_count - 1; i >= 0; i--) {
        int wider = td_build_value_like(self, td_result_of(node));
        td_build_into(builder,
                      &(td_call_spec){"BROADCAST_TO", TD_INPUTS(y, at.shapes[i]),
                                      .attrs = TD_ATTRS(TD_INT("both_ways", 1))},
                      &wider, 1);
        y = wider;
    }
    return td_replace(self, node, y);
}

/* ---- Reshapes and measurements ---- */

/* ONNX's version converter writes a softmax from before opset 13 on a matrix. */
static bool unflatten_softmax(td_rewrite *self, const td_node *reshape) {
    const td_node *softmax = td_sole_producer(self, td_data_of(reshape));
    const td_node *flatten =
        td_is_op(softmax, "SOFTMAX") ? td_made_by(self, td_data_of(softmax), "ONNX_FLATTEN") : NULL;
    const td_node *measure = td_made_by(self, td_node_input(reshape, TD_RESHAPE_SHAPE), "SHAPE");
    if (!flatten || !measure || td_int_attr(measure, "start", 0) || td_node_attr(measure, "end"))
        return false;
    int x = td_data_of(flatten), rank = td_rank_of(&self->builder, x);
    int64_t cut = td_int_attr(flatten, "axis", 1), axis = td_int_attr(softmax, "axis", -1);
    if (td_data_of(measure) != x || td_type_of(&self->builder, x) != TD_FP32 || rank < 1 ||
        (cut != -1 && cut != rank - 1) || (axis != -1 && axis != 1))
        return false;
    return td_build_like(self, softmax,
                         &(td_call_spec){TD_INPUTS(x), .attrs = TD_ATTRS(TD_INT("axis", -1))},
                         reshape->outputs);
}

/* The input of the dense layer that `x` is a few light steps from, or TD_NO_VALUE. */
static int input_of_layer(td_rewrite *self, int x) {
    for (int steps = 0; steps < MAX_LOOK_BACK; steps++) {
        const td_node *node = td_producer(self, x);
        if (td_is_op(node, "FULLY_CONNECTED"))
            return td_data_of(node);
        if (td_is_op(node, "ADD") || td_is_op(node, "MUL"))
            x = node->inputs[td_constant(self, node->inputs[TD_LEFT], ~0u) ? TD_RIGHT : TD_LEFT];
        else if (td_is_op(node, "RESHAPE") || td_is_op(node, "TRANSPOSE"))
            x = td_data_of(node);
        else
            break;
    }
    return TD_NO_VALUE;
}

int td_measure_before_layer(td_rewrite *self, int x, int first, int count) {
    td_builder *builder = &self->builder;
    int source = input_of_layer(self, x);
    td_sizes wanted = td_sizes_of(self, x), given = td_sizes_of(self, source);
    if (given.rank < 1 || count < 1 || first + count > wanted.rank)
        return TD_NO_VALUE;
    int64_t places[TD_MAX_RANK], numbers[TD_MAX_RANK];
    for (int i = 0; i < count; i++) {
        td_size size = wanted.dims[first + i];
        /* A size of 1 may be a batch that is fixed, and that a plan for merged rows enlarges. */
        bool is_one = td_size_equal(size, td_size_of(1));
        int axis = td_size_is_constant(size) && !is_one ? given.rank + i : 0;
        while (axis < given.rank && !td_size_equal(given.dims[axis], size))
            axis++;
        bool is_missing = axis == given.rank && (is_one || !td_size_is_constant(size));
        if (is_missing || (is_one && axis != first + i))
            return TD_NO_VALUE;
        places[i] = axis;
        numbers[i] = size.factor;
    }
    int all = td_build_concat(builder, 0, TD_OP(builder, "SHAPE", source),
                              td_build_list(builder, numbers, (size_t)count));
    return td_build_gather(builder, all, td_build_list(builder, places, (size_t)count), 0);
}

static bool move_measurement(td_rewrite *self, const td_node *node, const td_sizes *result) {
    int64_t start = td_int_attr(node, "start", 0),
            rank = td_rank_of(&self->builder, td_data_of(node));
    if (start == TD_BAD_INT || td_type_of(&self->builder, td_result_of(node)) != TD_INT64 ||
        rank < 0)
        return false;
    int first = (int)TD_CLAMP(start < 0 ? start + rank : start, 0, rank);
    int sizes = td_measure_before_layer(self, td_data_of(node), first, result->count);
    return sizes != TD_NO_VALUE && td_replace(self, node, sizes);
}

bool td_simplify_shapes(td_rewrite *self, const td_node *node) {
    if (td_is_op(node, "IF"))
        return td_inline_branch(self, node);
    if (!node->output_count)
        return false;
    td_sizes result = td_sizes_of_result(self, node);
    if (td_is_op(node, "RESHAPE"))
        return unflatten_softmax(self, node);
    if (td_is_op(node, "SHAPE"))
        return move_measurement(self, node, &result);
    return (node->op->axes == TD_AXES_ELEMENTWISE && fold_size(self, node, &result)) ||
           fold_true_mask(self, node) || sink_broadcasts(self, node);
}
