/* Cancels the transposes that a reader or pass put around operators to suit their layout, which
 * carry the flag `for_layout`. The one after an operator is moved down the graph, past every node
 * that can work in either layout, until it meets the one before the next. A convolution network is
 * left with one at each edge. */
#include <stdlib.h>

#include "engine/passes/rebuild.h"

enum { MAX_LOOK_BACK = 4 };

/* Axis i of the result is axis `axes[i]` of the source. */
typedef struct order {
    int rank;
    int64_t axes[TD_MAX_RANK];
} order;

static bool read_order(const td_rebuild *self, const td_node *node, order *result) {
    const td_tensor *axes = node && node->input_count == 2
                                ? td_constant_at(self, node->inputs[1], TD_TYPES_INDEX)
                                : NULL;
    if (!axes || td_tensor_count(axes) > TD_MAX_RANK)
        return false;
    *result = (order){.rank = (int)td_tensor_count(axes)};
    unsigned seen = 0;
    for (int i = 0; i < result->rank; i++) {
        int64_t axis = result->axes[i] = td_tensor_int(axes, (size_t)i);
        seen |= axis >= 0 && axis < result->rank ? 1u << axis : 0;
    }
    int rank = td_rank_at(self, node->inputs[0]);
    return seen + 1 == 1u << result->rank && (rank < 0 || rank == result->rank);
}

static bool is_for_layout(const td_node *transpose) {
    return transpose && td_node_int(transpose, "for_layout", 0);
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

static bool are_equal(const order *a, const order *b) {
    bool equal = a->rank == b->rank;
    for (int i = 0; equal && i < a->rank; i++)
        equal = a->axes[i] == b->axes[i];
    return equal;
}

static int add_list(td_rebuild *self, const int64_t *values, int count) {
    return td_add_constant(self, TD_INT64, TD_SHAPE(count), values);
}

static int add_of_rank(td_rebuild *self, int like, int rank) {
    int value = td_add_value_like(self, like);
    td_shape shape = td_shape_of_rank(rank);
    td_value_learn_shape(td_value_at(self, value), &shape);
    return value;
}

static void emit_transpose(td_rebuild *self, int x, const order *wanted, int output,
                           bool for_layout) {
    TD_EMIT(self, output, "TRANSPOSE", x, add_list(self, wanted->axes, wanted->rank));
    td_emit_int(self, "for_layout", for_layout);
}

static bool is_single(const td_rebuild *self, int value) {
    td_shape shape = td_known_shape(self->subgraph, value);
    return shape.rank <= 1 && td_known_count(&shape) == 1;
}

/* Whether the node applies one scale or factor to all of its first input. */
static bool scales_evenly(const td_rebuild *self, const td_node *node) {
    return td_node_is(node, "ONNX_QUANTIZE_LINEAR ONNX_DEQUANTIZE_LINEAR MUL DIV") &&
           is_single(self, node->inputs[1]);
}

/* `x` transposed, with as little work as can be found. */
static int transposed(td_rebuild *self, int x, order wanted, bool for_layout, int depth) {
    if (are_equal(&wanted, &(order){wanted.rank, {0, 1, 2, 3, 4, 5, 6, 7}}))
        return x;
    order earlier;
    int known = td_note_at(self, x)->memo;
    if (read_order(self, td_made_by(self, known, "TRANSPOSE"), &earlier) &&
        are_equal(&earlier, &wanted)) {
        td_note_at(self, known)->readers++;
        return known;
    }
    const td_node *before = depth < MAX_LOOK_BACK
                                ? td_made_by(self, x, "TRANSPOSE ONNX_DEQUANTIZE_LINEAR MUL DIV")
                                : NULL;
    if (td_node_is(before, "TRANSPOSE") && read_order(self, before, &earlier) &&
        earlier.rank == wanted.rank) {
        /* Whoever else reads `x` now reads its source too. */
        td_note_at(self, before->inputs[0])->readers += td_note_at(self, x)->readers > 1;
        return transposed(self, before->inputs[0], composed(&earlier, &wanted),
                          for_layout && is_for_layout(before), depth + 1);
    }
    int result = add_of_rank(self, x, wanted.rank);
    /* Bytes are cheaper to move than floats, and a layer must see its dequantisation to fold it. */
    if (scales_evenly(self, before) &&
        (!td_node_is(before, "MUL DIV") || td_made_by(self, before->inputs[0], "TRANSPOSE"))) {
        int inputs[] = {transposed(self, before->inputs[0], wanted, for_layout, depth + 1),
                        before->inputs[1], before->inputs[before->input_count - 1]};
        td_emit_like(self, before, inputs, before->input_count, &result);
    } else {
        emit_transpose(self, x, &wanted, result, for_layout);
        td_note_at(self, x)->memo = result;
    }
    return result;
}

/* ---- Moving a transpose past a node ---- */

/* A node on its way to reading the source of a transpose. */
typedef struct move {
    td_rebuild *self;
    const td_node *node;
    order after; /* What then turns its results into the old ones. */
    int *inputs;
    int ordered_outputs; /* How many of the results need that. */
    const char *attribute;
    int64_t values[TD_MAX_RANK];
    int value_count;
} move;

/* Brings an operand that broadcasts into the source's layout. */
static bool move_operand(move *at, int index) {
    td_rebuild *self = at->self;
    int x = at->inputs[index], rank = td_rank_at(self, x), missing = at->after.rank - rank;
    if (is_single(self, x))
        return true;
    if (rank < 0 || missing < 0)
        return false;
    if (missing) {
        int narrow = x;
        x = add_of_rank(self, x, at->after.rank);
        TD_EMIT(self, x, "EXPAND_DIMS", narrow,
                add_list(self, (int64_t[]){0, 1, 2, 3, 4, 5, 6, 7}, missing));
    }
    at->inputs[index] = transposed(self, x, inverse_of(&at->after), false, 0);
    return true;
}

static bool move_axis(const move *at, int64_t *axis) {
    bool is_valid = *axis >= -at->after.rank && *axis < at->after.rank;
    if (is_valid)
        *axis = at->after.axes[*axis < 0 ? *axis + at->after.rank : *axis];
    return is_valid;
}

static bool move_axis_attribute(move *at, int64_t fallback) {
    at->attribute = "axis";
    at->values[at->value_count++] = td_node_int(at->node, "axis", fallback);
    return move_axis(at, at->values);
}

/* Gives the moved axes as bits, or 0 if the input is no constant list of them. */
static unsigned move_axes_input(move *at, int index) {
    const td_tensor *given = index < at->node->input_count
                                 ? td_constant_at(at->self, at->inputs[index], TD_TYPES_INDEX)
                                 : NULL;
    int64_t axes[TD_MAX_RANK];
    unsigned set = 0;
    if (!given || td_tensor_count(given) > TD_MAX_RANK)
        return 0;
    for (size_t i = 0; i < td_tensor_count(given); i++) {
        axes[i] = td_tensor_int(given, i);
        if (!move_axis(at, &axes[i]))
            return 0;
        set |= 1u << axes[i];
    }
    at->inputs[index] = td_add_constant(at->self, TD_INT64, given->shape, axes);
    return set;
}

static bool move_reduction(move *at) {
    unsigned reduced = move_axes_input(at, 1);
    at->ordered_outputs = td_node_int(at->node, "keep_dims", 0) != 0;
    int64_t last_kept = -1;
    for (int i = 0; !at->ordered_outputs && i < at->after.rank; i++) {
        if (reduced >> at->after.axes[i] & 1)
            continue;
        if (at->after.axes[i] < last_kept)
            return false;
        last_kept = at->after.axes[i];
    }
    return reduced;
}

static bool move_pad(move *at) {
    const td_tensor *given = td_constant_at(at->self, at->inputs[1], TD_TYPES_INDEX);
    td_shape shape = TD_SHAPE(at->after.rank, 2);
    int64_t amounts[2 * TD_MAX_RANK];
    if (!given || !td_shape_equal(&given->shape, &shape))
        return false;
    for (int i = 0; i < 2 * at->after.rank; i++)
        amounts[2 * at->after.axes[i / 2] + i % 2] = td_tensor_int(given, (size_t)i);
    at->inputs[1] = td_add_constant(at->self, TD_INT64, shape, amounts);
    return true;
}

static bool move_resize(move *at) {
    order inverse = inverse_of(&at->after);
    at->attribute = "order";
    for (; at->value_count < inverse.rank; at->value_count++)
        at->values[at->value_count] = inverse.axes[at->value_count];
    return !td_node_attr(at->node, "order");
}

/* Whether all inputs are data, as opposed to only the one whose type the operator checks. */
static bool broadcasts(const td_node *node) {
    return td_node_is_elementwise(node) || td_node_is(node, "CONCATENATION");
}

static bool move_parameters(move *at) {
    const td_node *node = at->node;
    if (td_node_is(node, "CONCATENATION"))
        return move_axis_attribute(at, 0);
    if (td_node_is(node, "SOFTMAX LOG_SOFTMAX LOCAL_RESPONSE_NORMALIZATION INSTANCE_NORM"))
        return at->after.axes[0] == 0 && move_axis_attribute(at, -1);
    if (td_node_is(node, "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_L2 ARG_MAX ARG_MIN"))
        return move_reduction(at);
    if (td_node_is(node, "SPLIT SPLIT_V ONNX_SLICE"))
        return move_axes_input(at, td_node_is(node, "SPLIT")     ? 0
                                   : td_node_is(node, "SPLIT_V") ? 2
                                                                 : 3);
    if (td_node_is(node, "PAD MIRROR_PAD"))
        return move_pad(at);
    if (td_node_is(node, "ONNX_RESIZE"))
        return move_resize(at);
    if (td_node_is(node, "ONNX_DYNAMIC_QUANTIZE_LINEAR")) {
        at->ordered_outputs = 1;
        return true;
    }
    return broadcasts(node) || scales_evenly(at->self, node);
}

static bool move_past(move *at, int *outputs) {
    td_rebuild *self = at->self;
    const td_node *node = at->node;
    if (!move_parameters(at))
        return false;
    for (int i = 0; i < node->input_count; i++)
        if ((broadcasts(node) || i == node->op->typed_input) && !move_operand(at, i))
            return false;
    for (int i = 0; i < node->output_count; i++)
        outputs[i] = i < at->ordered_outputs ? add_of_rank(self, node->outputs[i], at->after.rank)
                                             : node->outputs[i];
    td_emit_like(self, node, at->inputs, node->input_count, outputs);
    if (at->attribute)
        td_emit_ints(self, at->attribute, at->values, (size_t)at->value_count);
    for (int i = 0; i < at->ordered_outputs; i++)
        emit_transpose(self, outputs[i], &at->after, node->outputs[i], true);
    return true;
}

/* Otherwise a transpose would be kept, and run, only to be measured. */
static void measure_source(td_rebuild *self, const td_node *node, int source, const order *after) {
    int64_t bounds[] = {td_node_int(node, "start", 0), td_node_int(node, "end", after->rank)};
    for (int i = 0; i < 2; i++)
        bounds[i] = TD_CLAMP(bounds[i] < 0 ? bounds[i] + after->rank : bounds[i], 0, after->rank);
    int sizes = add_of_rank(self, node->outputs[0], 1);
    TD_EMIT(self, sizes, "SHAPE", source);
    TD_EMIT(self, node->outputs[0], "GATHER", sizes,
            add_list(self, after->axes + bounds[0], (int)TD_MAX(bounds[1] - bounds[0], 0)));
}

static bool visit(td_rebuild *self, const td_node *node) {
    move at = {self, .node = node, .ordered_outputs = node->output_count};
    const td_node *before =
        node->input_count ? td_made_by(self, node->inputs[0], "TRANSPOSE") : NULL;
    if (td_node_is(node, "TRANSPOSE")) {
        if (!(is_for_layout(node) || before) || !read_order(self, node, &at.after))
            return false;
        td_emit_alias(self, node->outputs[0],
                      transposed(self, node->inputs[0], at.after, is_for_layout(node), 0));
        return true;
    }
    if (td_node_is(node, "SHAPE") && read_order(self, before, &at.after)) {
        measure_source(self, node, before->inputs[0], &at.after);
        return true;
    }
    bool follows_one = false;
    for (int i = 0; !follows_one && i < node->input_count; i++) {
        before = td_made_by(self, node->inputs[i], "TRANSPOSE");
        follows_one = (broadcasts(node) || i == node->op->typed_input) && is_for_layout(before) &&
                      read_order(self, before, &at.after);
    }
    if (!follows_one)
        return false;
    at.inputs = calloc((size_t)node->input_count + (size_t)node->output_count, sizeof(int));
    self->has_failed |= !at.inputs;
    for (int i = 0; at.inputs && i < node->input_count; i++)
        at.inputs[i] = node->inputs[i];
    bool has_moved = at.inputs && move_past(&at, at.inputs + node->input_count);
    free(at.inputs);
    return has_moved;
}

td_status td_cancel_transposes(td_rewrite *rewrite) {
    return td_rebuild_with(rewrite, visit);
}
