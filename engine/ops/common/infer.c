#include "engine/ops/common/infer.h"

#include <strings.h>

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

static bool is_extent(int64_t size) {
    return size > 0 && size <= INT32_MAX;
}

/* Along the height, 0, or the width. Unusual cases are left to td_lay_window. */
static int64_t count_windows(const td_node *node, int axis, int64_t input, int64_t size) {
    int64_t stride = td_node_int(node, axis ? "stride_w" : "stride_h", 1);
    int64_t dilation = td_node_int(node, axis ? "dilation_w_factor" : "dilation_h_factor", 1);
    const td_attr *pads = td_node_attr(node, "pads");
    if (!is_extent(input) || !is_extent(size) || !is_extent(stride) || !is_extent(dilation) ||
        (pads && (pads->kind != TD_ATTR_INTS || pads->count != 4)))
        return TD_ANY_SIZE;
    for (int side = axis; pads && side < 4; side += 2) {
        if (pads->ints[side] && !is_extent(pads->ints[side]))
            return TD_ANY_SIZE;
        input += pads->ints[side];
    }
    bool is_valid = strcasecmp(td_node_text(node, "padding", "VALID"), "VALID") == 0;
    int64_t reach = is_valid ? (size - 1) * dilation + 1 : 1;
    return input >= reach ? (input - reach) / stride + 1 : TD_ANY_SIZE;
}

void td_infer_windows(td_inference *inference, td_shape window, int64_t channels) {
    td_shape input = td_data_shape(inference);
    td_shape image = TD_SHAPE(td_known_size(&input, 0), 0, 0, channels);
    for (int axis = 0; axis < 2; axis++)
        image.dims[1 + axis] = count_windows(inference->node, axis, td_known_size(&input, 1 + axis),
                                             td_known_size(&window, axis));
    td_infer_shape(inference, image);
}

void td_infer_convolution(td_inference *inference) {
    td_shape weights = td_input_shape(inference, TD_LAYER_WEIGHTS);
    td_infer_windows(inference, TD_ANY_SHAPE,
                     td_known_size(&weights, inference->node->op->channel_axis));
}

void td_infer_filtering(td_inference *inference) {
    td_shape weights = td_input_shape(inference, TD_LAYER_WEIGHTS);
    td_infer_windows(inference, TD_SHAPE(td_known_size(&weights, 1), td_known_size(&weights, 2)),
                     td_known_size(&weights, inference->node->op->channel_axis));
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
