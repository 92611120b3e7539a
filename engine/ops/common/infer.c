#include "engine/ops/common/infer.h"

#include "engine/ops/common/operands.h"

td_shape td_known_broadcast(td_shape a, td_shape b) {
    if (a.rank < 0 || b.rank < 0)
        return TD_ANY_SHAPE;
    td_shape result = {.rank = TD_MAX(a.rank, b.rank)};
    for (int back = 1; back <= result.rank; back++) {
        int64_t left = back <= a.rank ? a.dims[a.rank - back] : 1;
        int64_t right = back <= b.rank ? b.dims[b.rank - back] : 1;
        result.dims[result.rank - back] =
            left == 1 || (left == TD_ANY_SIZE && right != 1) ? right : left;
    }
    return result;
}

int td_known_axis(int64_t axis, int rank) {
    if (rank < 0 || axis < -rank || axis >= rank)
        return -1;
    return (int)(axis < 0 ? axis + rank : axis);
}

bool td_known_axes(const int64_t *axes, int count, int rank, unsigned *set) {
    *set = 0;
    for (int i = 0; i < count; i++) {
        int axis = td_known_axis(axes[i], rank);
        if (axis < 0)
            return false;
        *set |= 1u << axis;
    }
    return count >= 0 && rank >= 0;
}

int64_t td_input_count(const td_inference *inference, int input) {
    td_shape shape = td_input_shape(inference, input);
    return td_known_count(&shape);
}

td_shape td_known_splice(td_shape shape, int axis, int removed, td_shape inserted) {
    if (axis < 0 || axis + removed > shape.rank || inserted.rank < 0 ||
        shape.rank - removed + inserted.rank > TD_MAX_RANK)
        return TD_ANY_SHAPE;
    td_shape result = shape;
    result.rank = axis;
    for (int i = 0; i < inserted.rank; i++)
        result.dims[result.rank++] = inserted.dims[i];
    for (int i = axis + removed; i < shape.rank; i++)
        result.dims[result.rank++] = shape.dims[i];
    return result;
}

void td_infer_shape(td_inference *inference, td_shape shape) {
    for (int i = 0; i < inference->node->output_count; i++)
        td_infer_output(inference, i, td_data_type(inference), shape);
}

static td_shape broadcast_inputs(const td_inference *inference) {
    td_shape shape = {0};
    for (int i = 0; i < inference->node->input_count; i++)
        shape = td_known_broadcast(shape, td_input_shape(inference, i));
    return shape;
}

void td_infer_elementwise(td_inference *inference) {
    td_infer_shape(inference, broadcast_inputs(inference));
}

void td_infer_predicate(td_inference *inference) {
    td_infer_output(inference, 0, TD_BOOL, broadcast_inputs(inference));
}

void td_infer_conversion(td_inference *inference) {
    td_infer_output(inference, 0, TD_UNTYPED, td_data_shape(inference));
}

void td_infer_same_shape(td_inference *inference) {
    td_infer_shape(inference, td_data_shape(inference));
}

void td_infer_same_rank(td_inference *inference) {
    td_infer_shape(inference, td_shape_of_rank(td_data_shape(inference).rank));
}

void td_infer_same_type(td_inference *inference) {
    td_infer_shape(inference, TD_ANY_SHAPE);
}

static void infer_image(td_inference *inference, int64_t channels) {
    td_shape input = td_data_shape(inference);
    td_infer_shape(inference,
                   TD_SHAPE(td_known_size(&input, 0), TD_ANY_SIZE, TD_ANY_SIZE, channels));
}

void td_infer_same_channels(td_inference *inference) {
    td_shape input = td_data_shape(inference);
    infer_image(inference, td_known_size(&input, -1));
}

void td_infer_convolution(td_inference *inference) {
    td_shape weights = td_input_shape(inference, TD_LAYER_WEIGHTS);
    infer_image(inference, td_known_size(&weights, inference->node->op->channel_axis));
}

td_shape td_known_reduction(const td_inference *inference) {
    const td_node *node = inference->node;
    td_shape shape = td_data_shape(inference);
    bool keeps = td_node_int(node, "keep_dims", 0);
    int64_t axes[TD_MAX_RANK];
    unsigned reduced = ~0u;
    int list = node->op->axes_input;
    if (td_node_input(node, list) != TD_NO_VALUE &&
        !td_known_axes(axes, td_input_ints(inference, list, axes), shape.rank, &reduced)) {
        /* A longer list may name an axis twice. */
        bool drops_one = td_input_count(inference, list) == 1;
        return td_shape_of_rank(keeps ? shape.rank : drops_one ? shape.rank - 1 : TD_ANY_RANK);
    }
    for (int axis = 0; axis < shape.rank; axis++)
        if (reduced >> axis & 1)
            shape.dims[axis] = 1;
    return keeps ? shape : td_without_axes(&shape, reduced);
}

void td_infer_reduction(td_inference *inference) {
    td_infer_shape(inference, td_known_reduction(inference));
}
