/* Keeps a dense layer's weights of 8 bits and fewer from being folded into floats. It needs no help
 * with 16, since it finds for itself that its floats fit. */
#include <math.h>

#include "engine/ops/quantise/scale_operands.h"
#include "engine/passes/narrow.h"
#include "engine/passes/rules.h"

enum { SMALLEST_BLOCK = 8, MAX_LOOK_BACK = 16 };

td_scaling td_scaling_of(td_rewrite *self, const td_node *node) {
    const td_builder *builder = &self->builder;
    td_scaling found = {0};
    if (!td_is_op(node, "ONNX_DEQUANTIZE_LINEAR") ||
        td_type_of(builder, td_result_of(node)) != TD_FP32)
        return found;
    const td_tensor *stored = td_constant(self, node->inputs[TD_QUANTISE_INPUT], TD_TYPES_8BIT);
    int zeros = td_node_input(node, TD_QUANTISE_ZERO_POINT);
    td_shape scales = td_shape_of(builder, node->inputs[TD_QUANTISE_SCALE]);
    td_shape zeros_shape = td_shape_of(builder, zeros);
    int64_t axis = td_int_attr(node, "axis", 1), size = td_int_attr(node, "block_size", 0);
    bool is_single = td_known_count(&scales) == 1;
    if (!stored || stored->shape.rank != 2 || !td_tensor_count(stored) || size < 0 ||
        size > INT32_MAX || axis < -2 || axis > 1 ||
        (zeros != TD_NO_VALUE && (td_type_of(builder, zeros) != stored->type ||
                                  !(is_single ? td_known_count(&zeros_shape) == 1
                                              : td_shape_equal(&zeros_shape, &scales)))))
        return found;
    axis = (axis + 2) % 2;
    const int64_t *dims = stored->shape.dims;
    found = (td_scaling){*stored, {dims[0], dims[1]}};
    if (is_single)
        return found;
    found.spans[axis] = TD_MAX(size, 1);
    found.spans[!axis] = size ? 1 : dims[!axis];
    td_shape expected = size ? stored->shape : TD_SHAPE(dims[axis]);
    if (size)
        expected.dims[axis] = (dims[axis] + size - 1) / size;
    return td_shape_equal(&scales, &expected) ? found : (td_scaling){0};
}

/* A constant matrix with a scale for each block along its depth, which may be all of it. */
typedef struct blocks {
    td_scaling scaling;
    td_tensor scales, zeros; /* The last may have no data. */
    int depth_axis;
} blocks;

static bool is_swap_of_axes(td_rewrite *self, const td_node *node) {
    const td_tensor *order = td_is_op(node, "TRANSPOSE")
                                 ? td_constant(self, td_node_input(node, 1), TD_TYPES_INDEX)
                                 : NULL;
    return order && td_shape_equal(&order->shape, &TD_SHAPE(2)) && td_tensor_int(order, 0) == 1 &&
           td_tensor_int(order, 1) == 0;
}

static bool read_blocks(td_rewrite *self, int weights, blocks *found) {
    const td_node *node = td_sole_producer(self, weights);
    found->depth_axis = 1;
    if (is_swap_of_axes(self, node)) {
        node = td_sole_producer(self, td_data_of(node));
        found->depth_axis = 0;
    }
    found->scaling = td_scaling_of(self, node);
    if (!found->scaling.stored.data)
        return false;
    int zero_point = td_node_input(node, TD_QUANTISE_ZERO_POINT);
    const td_tensor *scales = td_constant(self, node->inputs[TD_QUANTISE_SCALE], TD_TYPE(FP32));
    const td_tensor *zeros = td_constant(self, zero_point, TD_TYPES_8BIT);
    if (!scales || (zero_point != TD_NO_VALUE && !zeros))
        return false;
    for (size_t i = 0; i < td_tensor_count(scales); i++)
        if (!isfinite(((const float *)scales->data)[i]))
            return false;
    found->scales = *scales;
    found->zeros = zeros ? *zeros : (td_tensor){0};
    return true;
}

/* Of the scale for a column at a depth. */
static size_t scale_index(const blocks *from, size_t column, size_t depth) {
    const td_scaling *scaling = &from->scaling;
    size_t row = from->depth_axis ? column : depth, across = from->depth_axis ? depth : column;
    size_t per_row = td_divide_up((size_t)scaling->stored.shape.dims[1], (size_t)scaling->spans[1]);
    return row / (size_t)scaling->spans[0] * per_row + across / (size_t)scaling->spans[1];
}

/* Then the qdq pass may run the layer on integers. */
static bool may_be_dequantised(td_rewrite *self, int x) {
    for (int steps = 0; steps < MAX_LOOK_BACK; steps++) {
        const td_node *node = td_producer(self, x);
        if (!td_has_trait(node, TD_OP_MOVES_ELEMENTS))
            return td_is_op(node, "ONNX_DEQUANTIZE_LINEAR") || td_is_op(node, "DEQUANTIZE");
        x = td_data_of(node);
    }
    return true;
}

/* A row for each column, in whole blocks of `size`. A td_quant has no negative scale, so such a
 * block has its bits inverted, which negates each value's distance from the zero point. */
static int build_rows(td_rewrite *self, const blocks *from, size_t size) {
    td_builder *builder = &self->builder;
    const td_tensor *stored = &from->scaling.stored;
    size_t depth = (size_t)stored->shape.dims[from->depth_axis];
    size_t columns = (size_t)stored->shape.dims[!from->depth_axis];
    size_t count = columns * (depth / size);
    float *scales = td_build_alloc(builder, count, sizeof *scales);
    int32_t *zeros = td_build_alloc(builder, count, sizeof *zeros);
    int rows =
        td_build_constant(builder, stored->type, TD_SHAPE((int64_t)columns, (int64_t)depth), NULL);
    if (!td_build_ok(builder))
        return TD_NO_VALUE;
    td_tensor *tensor = &builder->subgraph->values[rows].tensor;
    tensor->quant = (td_quant){count, 0, size, scales, zeros};
    builder->subgraph->values[rows].has_private_scales = true;
    uint8_t *to = tensor->data;
    size_t step = from->depth_axis ? 1 : columns;
    for (size_t n = 0; n < columns; n++) {
        const uint8_t *column = (const uint8_t *)stored->data + (from->depth_axis ? n * depth : n);
        for (size_t k = 0; k < depth; k += size) {
            size_t block = scale_index(from, n, k);
            float scale = ((const float *)from->scales.data)[block];
            uint8_t flip = signbit(scale) ? UINT8_MAX : 0;
            uint8_t zero =
                (from->zeros.data ? ((const uint8_t *)from->zeros.data)[block] : 0) ^ flip;
            *scales++ = fabsf(scale);
            *zeros++ = tensor->type == TD_INT8 ? (int8_t)zero : zero;
            for (size_t i = k; i < k + size; i++)
                *to++ = column[i * step] ^ flip;
        }
    }
    return rows;
}

bool td_attach_block_scales(td_rewrite *self, const td_node *node) {
    blocks found;
    if (!td_is_op(node, "FULLY_CONNECTED") || td_node_attr(node, "weights_format") ||
        td_node_attr(node, "levels") || td_type_of(&self->builder, td_data_of(node)) != TD_FP32 ||
        !read_blocks(self, node->inputs[TD_LAYER_WEIGHTS], &found))
        return false;
    size_t depth = (size_t)found.scaling.stored.shape.dims[found.depth_axis];
    size_t size = td_common_run(depth, (size_t)found.scaling.spans[found.depth_axis]);
    if (size < SMALLEST_BLOCK ||
        (found.scales.shape.rank < 2 && may_be_dequantised(self, td_data_of(node))))
        return false;
    int inputs[TD_LAYER_RESIDUAL + 1];
    for (int i = 0; i <= TD_LAYER_RESIDUAL; i++)
        inputs[i] = i == TD_LAYER_WEIGHTS ? build_rows(self, &found, size) : td_node_input(node, i);
    return td_build_like(self, node,
                         &(td_call_spec){.inputs = inputs, .input_count = node->input_count}, NULL);
}
