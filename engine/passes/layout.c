/* Cancels the transposes that a reader or pass put around operators to suit their layout, which
 * carry the flag `for_layout`. The one after an operator is moved down the graph, past every node
 * that can work in either layout, until it meets the one before the next. A convolution network is
 * left with one at each edge. */
#include <stdlib.h>

#include "engine/passes/rules.h"

enum { MAX_LOOK_BACK = 4 };

/* Axis i of the result is axis `axes[i]` of the source. */
typedef struct order {
    int rank;
    int64_t axes[TD_MAX_RANK];
} order;

static const int64_t in_turn[TD_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};

/* A scale for each index of an axis would have to move with it. */
static bool can_transpose(const td_rewrite *self, int value) {
    return td_quant_of(self, value)->count <= 1;
}

/* False unless the node is a TRANSPOSE that does no more than that. */
static bool read_order(const td_rewrite *self, const td_node *node, order *result) {
    if (!td_is_op(node, "TRANSPOSE"))
        return false;
    const td_tensor *axes =
        td_constant(self, td_node_input(node, TD_TRANSPOSE_ORDER), TD_TYPES_INDEX);
    if (!axes || td_tensor_count(axes) > TD_MAX_RANK || !can_transpose(self, td_data_of(node)) ||
        !td_same_encoding(self, td_data_of(node), td_result_of(node)))
        return false;
    *result = (order){.rank = (int)td_tensor_count(axes)};
    unsigned seen = 0;
    for (int i = 0; i < result->rank; i++) {
        int64_t axis = result->axes[i] = td_tensor_int(axes, (size_t)i);
        seen |= axis >= 0 && axis < result->rank ? 1u << axis : 0;
    }
    int rank = td_rank_of(&self->builder, td_data_of(node));
    return seen + 1 == 1u << result->rank && (rank < 0 || rank == result->rank);
}

/* The same, if it also is not needed to refuse a source of another rank. */
static bool can_bypass(const td_rewrite *self, const td_node *node, order *result) {
    return read_order(self, node, result) && td_rank_of(&self->builder, td_data_of(node)) >= 0;
}

static bool is_for_layout(const td_node *transpose) {
    return td_node_int(transpose, "for_layout", 0);
}

static order inverse_of(const order *given) {
    order inverse = {.rank = given->rank};
    for (int i = 0; i < given->rank; i++)
        inverse.axes[given->axes[i]] = i;
    return inverse;
}

static order composed(const order *first, const order *second) {
    order both = {.rank = second->rank};
    for (int i = 0; i < both.rank; i++)
        both.axes[i] = first->axes[second->axes[i]];
    return both;
}

static bool moves_nothing(const order *given) {
    for (int i = 0; i < given->rank; i++)
        if (given->axes[i] != i)
            return false;
    return true;
}

/* Never 0, and different for each order. */
static int key_of(const order *given) {
    int key = 1;
    for (int i = 0; i < given->rank; i++)
        key = key * TD_MAX_RANK + (int)given->axes[i];
    return key;
}

static void build_transpose(td_rewrite *self, int x, const order *wanted, bool for_layout,
                            int output) {
    int axes = td_build_list(&self->builder, wanted->axes, (size_t)wanted->rank);
    td_build_into(&self->builder,
                  &(td_call_spec){"TRANSPOSE", TD_INPUTS(x, axes),
                                  .attrs = TD_ATTRS(TD_INT("for_layout", for_layout))},
                  &output, 1);
}

static bool is_single(const td_rewrite *self, int value) {
    td_shape shape = td_shape_of(&self->builder, value);
    return shape.rank <= 1 && td_known_count(&shape) == 1;
}

static bool has_one_scale(const td_rewrite *self, const td_node *node) {
    return node->op->axes == TD_AXES_SCALED && is_single(self, node->inputs[TD_QUANTISE_SCALE]);
}

/* Whether a transpose of the node's result is better done on its first input. Bytes are cheaper to
 * move than floats, and a layer must see its dequantisation to fold it. */
static bool is_worth_hoisting(td_rewrite *self, const td_node *node, int rank) {
    if (!node || !node->input_count || !can_transpose(self, node->inputs[TD_LEFT]))
        return false;
    int x = node->inputs[TD_LEFT];
    if (has_one_scale(self, node))
        return td_types[td_type_of(&self->builder, x)].is_integer;
    return node->op->axes == TD_AXES_ELEMENTWISE && node->input_count == 2 &&
           is_single(self, node->inputs[TD_RIGHT]) && td_made_by(self, x, "TRANSPOSE") &&
           td_rank_of(&self->builder, x) == rank && rank > 0;
}

/* `x` transposed, with as little work as can be found. */
static int transposed(td_rewrite *self, int x, order wanted, bool for_layout, int depth) {
    if (moves_nothing(&wanted) && td_rank_of(&self->builder, x) == wanted.rank)
        return x;
    td_memo memo = td_recall(self, x);
    if (memo.key == key_of(&wanted) && td_surviving(self, memo.value) != TD_NO_VALUE)
        return td_surviving(self, memo.value);
    const td_node *before = depth < MAX_LOOK_BACK ? td_producer(self, x) : NULL;
    order earlier;
    if (read_order(self, before, &earlier) && earlier.rank == wanted.rank)
        return transposed(self, td_data_of(before), composed(&earlier, &wanted),
                          for_layout && is_for_layout(before), depth + 1);
    int result = td_build_value_like(self, x);
    if (is_worth_hoisting(self, before, wanted.rank)) {
        int inputs[] = {transposed(self, before->inputs[TD_LEFT], wanted, for_layout, depth + 1),
                        before->inputs[TD_RIGHT], td_node_input(before, TD_QUANTISE_ZERO_POINT)};
        td_build_like(self, before,
                      &(td_call_spec){.inputs = inputs, .input_count = before->input_count},
                      &result);
    } else {
        build_transpose(self, x, &wanted, for_layout, result);
    }
    td_remember(self, x, (td_memo){key_of(&wanted), result});
    return result;
}

/* ---- Moving a transpose past a node ---- */

/* A node on its way to reading the source of a transpose. */
typedef struct move {
    td_rewrite *self;
    const td_node *node;
    order after;         /* What then turns its results into the old ones. */
    int ordered_outputs; /* How many of the results need that. */
    /* What names axes, in the source's layout: an attribute, or else its `axes_input` if
     * `list_shape` has a rank. */
    const char *attribute;
    td_shape list_shape;
    int64_t values[2 * TD_MAX_RANK];
    int value_count;
} move;

/* Whether all inputs are data, as opposed to only the one whose type the operator checks. */
static bool is_data(const td_node *node, int input) {
    return node->op->axes == TD_AXES_ELEMENTWISE || node->op->axes == TD_AXES_JOINED ||
           input == node->op->typed_input;
}

static bool can_move_operand(const move *at, int x) {
    int rank = td_rank_of(&at->self->builder, x);
    bool broadcasts = at->node->op->axes == TD_AXES_ELEMENTWISE;
    return can_transpose(at->self, x) &&
           (rank == at->after.rank || (broadcasts && rank >= 0 && rank < at->after.rank));
}

/* Brings an operand into the source's layout. */
static int move_operand(const move *at, int x) {
    td_rewrite *self = at->self;
    td_builder *builder = &self->builder;
    int missing = at->after.rank - td_rank_of(builder, x);
    order inverse = inverse_of(&at->after);
    if (!missing)
        return transposed(self, x, inverse, false, 0);
    if (is_single(self, x))
        return x;
    td_memo memo = td_recall(self, x);
    if (memo.key == key_of(&inverse) && td_surviving(self, memo.value) != TD_NO_VALUE)
        return td_surviving(self, memo.value);
    int wide = td_build_value_like(self, x),
        axes = td_build_list(builder, in_turn, (size_t)missing);
    td_build_into(builder, &(td_call_spec){"EXPAND_DIMS", TD_INPUTS(x, axes)}, &wide, 1);
    int result = transposed(self, wide, inverse, false, MAX_LOOK_BACK);
    td_remember(self, x, (td_memo){key_of(&inverse), result});
    return result;
}

static bool move_axis(move *at, int64_t axis) {
    bool is_valid = axis >= -at->after.rank && axis < at->after.rank;
    if (is_valid)
        at->values[at->value_count++] = at->after.axes[axis < 0 ? axis + at->after.rank : axis];
    return is_valid;
}

static bool move_axis_attribute(move *at, int64_t fallback) {
    at->attribute = "axis";
    return move_axis(at, td_int_attr(at->node, "axis", fallback));
}

static bool is_channel_axis(int64_t axis, int rank) {
    return axis == 1 || axis == rank - 1 || axis == -1;
}

static bool move_channel_axis(move *at) {
    int64_t axis = td_int_attr(at->node, "axis", TD_BAD_INT);
    return at->after.axes[0] == 0 && is_channel_axis(axis, at->after.rank) &&
           move_axis_attribute(at, axis) && is_channel_axis(at->values[0], at->after.rank);
}

static const td_tensor *axes_input_of(const move *at) {
    return td_constant(at->self, td_node_input(at->node, at->node->op->axes_input), TD_TYPES_INDEX);
}

static bool move_listed_axes(move *at) {
    const td_tensor *given = axes_input_of(at);
    size_t count = given ? td_tensor_count(given) : 0;
    if (!count || count > TD_MAX_RANK)
        return false;
    at->list_shape = given->shape;
    for (size_t i = 0; i < count; i++)
        if (!move_axis(at, td_tensor_int(given, i)))
            return false;
    return true;
}

/* If the reduced axes go, those that stay must be in the same order in both layouts. */
static bool move_reduction(move *at) {
    int64_t keeps = td_int_attr(at->node, "keep_dims", 0), last_kept = -1;
    if (keeps == TD_BAD_INT || !move_listed_axes(at))
        return false;
    unsigned reduced = 0;
    for (int i = 0; i < at->value_count; i++)
        reduced |= 1u << at->values[i];
    at->ordered_outputs = keeps != 0;
    for (int i = 0; !keeps && i < at->after.rank; i++) {
        if (reduced >> at->after.axes[i] & 1)
            continue;
        if (at->after.axes[i] < last_kept)
            return false;
        last_kept = at->after.axes[i];
    }
    return true;
}

static bool move_pad(move *at) {
    const td_tensor *given = axes_input_of(at);
    at->list_shape = TD_SHAPE(at->after.rank, 2);
    if (!given || !td_shape_equal(&given->shape, &at->list_shape))
        return false;
    for (int i = 0; i < 2 * at->after.rank; i++)
        at->values[2 * at->after.axes[i / 2] + i % 2] = td_tensor_int(given, (size_t)i);
    return true;
}

static bool move_order(move *at) {
    order inverse = inverse_of(&at->after);
    at->attribute = "order";
    for (; at->value_count < inverse.rank; at->value_count++)
        at->values[at->value_count] = inverse.axes[at->value_count];
    return !td_node_attr(at->node, "order");
}

static bool move_parameters(move *at) {
    switch (at->node->op->axes) {
    case TD_AXES_FIXED:
        return false;
    case TD_AXES_ELEMENTWISE:
        return true;
    case TD_AXES_SCALED:
        return has_one_scale(at->self, at->node);
    case TD_AXES_MEASURED:
        at->ordered_outputs = 1;
        return true;
    case TD_AXES_JOINED:
        return move_axis_attribute(at, 0);
    case TD_AXES_ALONG_ONE:
        return move_axis_attribute(at, -1);
    case TD_AXES_CHANNELS:
        return move_channel_axis(at);
    case TD_AXES_LISTED:
        return move_listed_axes(at);
    case TD_AXES_REDUCED:
        return move_reduction(at);
    case TD_AXES_PADDED:
        return move_pad(at);
    case TD_AXES_ORDERED:
        return move_order(at);
    }
    return false;
}

static bool can_move_operands(const move *at) {
    const td_node *node = at->node;
    for (int i = 0; i < node->input_count; i++)
        if (is_data(node, i) && !can_move_operand(at, node->inputs[i]))
            return false;
    for (int i = 0; i < node->output_count; i++)
        if (!can_transpose(at->self, node->outputs[i]))
            return false;
    return true;
}

static bool build_moved(const move *at) {
    td_rewrite *self = at->self;
    const td_node *node = at->node;
    int *inputs = calloc((size_t)node->input_count + (size_t)node->output_count, sizeof *inputs);
    if (!td_build_allocated(&self->builder, inputs))
        return false;
    int *outputs = inputs + node->input_count;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = is_data(node, i) ? move_operand(at, node->inputs[i]) : node->inputs[i];
    if (at->list_shape.rank >= 0)
        inputs[node->op->axes_input] =
            td_build_constant(&self->builder, TD_INT64, at->list_shape, at->values);
    td_shape shape = td_shape_of_rank(at->after.rank);
    for (int i = 0; i < node->output_count; i++) {
        bool is_ordered = i < at->ordered_outputs;
        outputs[i] = is_ordered ? td_build_value_like(self, node->outputs[i]) : node->outputs[i];
        if (is_ordered && outputs[i] != TD_NO_VALUE)
            td_value_learn_shape(&self->builder.subgraph->values[outputs[i]], &shape);
    }
    td_attr axes = TD_INTS(at->attribute, at->values, (size_t)at->value_count);
    td_build_like(self, node,
                  &(td_call_spec){.inputs = inputs,
                                  .input_count = node->input_count,
                                  .attrs = {&axes, at->attribute != NULL}},
                  outputs);
    for (int i = 0; i < at->ordered_outputs; i++)
        build_transpose(self, outputs[i], &at->after, true, node->outputs[i]);
    free(inputs);
    return true;
}

static bool move_past(td_rewrite *self, const td_node *node) {
    move at = {self, node, .ordered_outputs = node->output_count, .list_shape = TD_ANY_SHAPE};
    for (int i = 0; node->op->axes != TD_AXES_FIXED && i < node->input_count; i++) {
        const td_node *before = is_data(node, i) ? td_producer(self, node->inputs[i]) : NULL;
        if (can_bypass(self, before, &at.after) && is_for_layout(before))
            return move_parameters(&at) && can_move_operands(&at) && build_moved(&at);
    }
    return false;
}

/* Otherwise a transpose would be kept, and run, only to be measured. */
static bool measure_source(td_rewrite *self, const td_node *shape) {
    td_builder *builder = &self->builder;
    const td_node *before = td_producer(self, td_data_of(shape));
    order after;
    if (!can_bypass(self, before, &after))
        return false;
    int64_t bounds[] = {td_int_attr(shape, "start", 0), td_int_attr(shape, "end", after.rank)};
    for (size_t i = 0; i < TD_COUNT_OF(bounds); i++) {
        if (bounds[i] == TD_BAD_INT)
            return false;
        bounds[i] = TD_CLAMP(bounds[i] < 0 ? bounds[i] + after.rank : bounds[i], 0, after.rank);
    }
    int sizes = td_build_value_like(self, td_result_of(shape));
    td_build_into(builder, &(td_call_spec){"SHAPE", TD_INPUTS(td_data_of(before))}, &sizes, 1);
    int axes =
        td_build_list(builder, after.axes + bounds[0], (size_t)TD_MAX(bounds[1] - bounds[0], 0));
    td_build_into(builder, &(td_call_spec){"GATHER", TD_INPUTS(sizes, axes)}, shape->outputs, 1);
    return true;
}

bool td_move_transpose(td_rewrite *self, const td_node *node) {
    order wanted;
    if (read_order(self, node, &wanted))
        return (is_for_layout(node) || td_made_by(self, td_data_of(node), "TRANSPOSE")) &&
               td_replace(self, node,
                          transposed(self, td_data_of(node), wanted, is_for_layout(node), 0));
    return td_is_op(node, "SHAPE") ? measure_source(self, node) : move_past(self, node);
}
