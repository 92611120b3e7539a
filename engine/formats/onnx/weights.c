/* What lowerings do with constants: look into them, and reorder them where they lie. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "engine/formats/onnx/reader.h"
#include "engine/ops/quantise/scale_operands.h"

/* Enough for weights that are widened, quantised and dequantised, with a Cast to spare. */
enum { MAX_LOOK_BACK = 5 };

/* NULL unless `value` is made by a CAST. */
static td_node *cast_behind(const td_builder *b, int value) {
    td_node *node = td_producer_of(b, value);
    return node && strcmp(node->op->name, "CAST") == 0 ? node : NULL;
}

const td_tensor *td_onnx_numbers(const td_onnx_node *node, int value) {
    const td_builder *b = node->builder;
    const td_node *cast = td_type_of(b, value) == TD_FP32 ? cast_behind(b, value) : NULL;
    if (cast && td_onnx_is_half(td_type_of(b, cast->inputs[0])))
        value = cast->inputs[0];
    return td_known_constant(b->subgraph, value, TD_TYPES_ANY & ~TD_TYPE(STRING));
}

double td_onnx_number(const td_onnx_node *node, int value, double fallback) {
    if (value == TD_NO_VALUE)
        return fallback;
    const td_tensor *tensor = td_onnx_numbers(node, value);
    return tensor && td_tensor_count(tensor) == 1 ? td_tensor_real(tensor, 0) : NAN;
}

static void permute_in_place(td_builder *b, td_tensor *tensor, const int64_t *order, int rank) {
    const td_shape from = tensor->shape;
    size_t strides[TD_MAX_RANK] = {0}, position[TD_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) {
        tensor->shape.dims[axis] = from.dims[order[axis]];
        strides[axis] = td_shape_span(&from, (int)order[axis] + 1, rank);
    }
    size_t size = td_types[tensor->type].size, bytes = td_tensor_bytes(tensor), source = 0;
    char *old = td_alloc_padded(bytes);
    td_build_allocated(b, old);
    if (!old)
        return;
    memcpy(old, tensor->data, bytes);
    for (char *to = tensor->data, *end = to + bytes; to < end; to += size) {
        if (size == sizeof(float))
            memcpy(to, old + source * size, sizeof(float));
        else if (size == sizeof(uint16_t))
            memcpy(to, old + source * size, sizeof(uint16_t));
        else
            memcpy(to, old + source * size, size);
        for (int axis = rank - 1; axis >= 0; axis--) {
            source += strides[axis];
            if (++position[axis] < (size_t)tensor->shape.dims[axis])
                break;
            source -= strides[axis] * position[axis];
            position[axis] = 0;
        }
    }
    free(old);
}

/* NULL unless `value` is made by a node that applies one scale, or one along its "axis". */
static td_node *scaling_behind(const td_builder *b, int value) {
    td_node *node = td_producer_of(b, value);
    if (!node || node->op->axes != TD_AXES_SCALED || td_node_int(node, "block_size", 0))
        return NULL;
    int scale_rank = td_rank_of(b, td_node_input(node, 1));
    return scale_rank == 0 || scale_rank == 1 ? node : NULL;
}

static bool reorder_weights(td_onnx *onnx, int value, const int64_t *order, int rank, int depth) {
    td_builder *b = &onnx->builder;
    if (td_rank_of(b, value) != rank || !td_known_is_constant(b->subgraph, value) ||
        td_onnx_note_of(onnx, value)->is_shared || depth > MAX_LOOK_BACK)
        return false;
    td_value *at = &b->subgraph->values[value];
    if (at->tensor.data) {
        if (at->is_private)
            permute_in_place(b, &at->tensor, order, rank);
        return at->is_private;
    }
    td_node *scaling = scaling_behind(b, value), *node = scaling ? scaling : cast_behind(b, value);
    if (!node || !reorder_weights(onnx, node->inputs[0], order, rank, depth + 1))
        return false;
    int64_t axis = td_node_int(node, "axis", 1);
    for (int i = 0; scaling && i < rank; i++)
        if (order[i] == axis || order[i] - rank == axis)
            td_build_allocated(b, td_node_set_int(b->graph, node, "axis", i));
    at->known.has_rank = false;
    td_node_infer(b->subgraph, node, TD_INT64);
    return true;
}

int td_onnx_permute(const td_onnx_node *node, int value, const int64_t *order, int rank) {
    td_builder *b = node->builder;
    if (td_build_ok(b) && reorder_weights(node->reader, value, order, rank, 0))
        return value;
    return TD_OP(b, "TRANSPOSE", value, td_build_list(b, order, (size_t)rank));
}

int td_onnx_transpose(const td_onnx_node *node, int matrix) {
    int result = td_onnx_note_of(node->reader, matrix)->transposed;
    if (result == TD_NO_VALUE &&
        (result = td_onnx_permute(node, matrix, (int64_t[]){1, 0}, 2)) != matrix)
        td_onnx_note_of(node->reader, matrix)->transposed = result;
    return result;
}

/* A constant that nothing else reads is cut where it lies. */
static int take_rows(td_builder *b, int matrix, bool is_own, int64_t first, int64_t count) {
    if (!is_own || !td_build_ok(b))
        return td_build_slice(b, matrix, 0, TD_LIST(b, first), TD_LIST(b, first + count));
    td_value part = {b->subgraph->values[matrix].tensor, .is_private = true};
    part.tensor.shape.dims[0] = first;
    part.tensor.data = (char *)part.tensor.data + td_tensor_bytes(&part.tensor);
    part.tensor.shape.dims[0] = count;
    return td_build_value(b, &part);
}

void td_onnx_split_columns(const td_onnx_node *node, int matrix, const int64_t *widths, int count,
                           int *parts) {
    td_builder *b = node->builder;
    td_shape shape = td_shape_of(b, matrix);
    int64_t total = 0, columns = td_known_size(&shape, 1);
    for (int i = 0; i < count; i++)
        total += widths[i];
    if (shape.rank != 2 || total != columns)
        td_build_fail(b, TD_INVALID, "its weights are not a matrix of %" PRId64 " columns", total);
    int rows = td_onnx_transpose(node, matrix);
    bool is_own =
        td_build_ok(b) && rows == matrix && td_known_constant(b->subgraph, rows, TD_TYPES_ANY);
    if (is_own)
        b->subgraph->values[rows].is_private = false;
    total = 0;
    for (int i = 0; i < count; total += widths[i++]) {
        int part = take_rows(b, rows, is_own, total, widths[i]);
        /* A layer takes the rows from the note, and leaves this unread. */
        parts[i] = TD_OP(b, "TRANSPOSE", part, TD_LIST(b, 1, 0));
        td_onnx_note_of(node->reader, parts[i])->transposed = part;
    }
}

int td_onnx_attach_zero_points(const td_onnx_node *node, int weights, int zero_points, int axis) {
    td_builder *b = node->builder;
    if (!td_build_ok(b) || !td_known_constant(b->subgraph, weights, TD_TYPES_ANY))
        return TD_NO_VALUE;
    td_value *values = b->subgraph->values;
    td_value attached = {.tensor = values[weights].tensor};
    const td_tensor *zeros = zero_points == TD_NO_VALUE ? NULL : &values[zero_points].tensor;
    if (td_quant_from(&b->graph->pool, NULL, zeros, axis, &attached.tensor, b->error) != TD_OK ||
        !attached.tensor.quant.count)
        return TD_NO_VALUE;
    values[weights].is_private = false;
    return td_build_value(b, &attached);
}
