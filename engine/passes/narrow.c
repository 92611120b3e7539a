/* Keeps weights of 16 and of 4 bits from being folded into floats. A dense layer needs no help with
 * 16, since it finds for itself that its floats fit. */
#include <math.h>

#include "engine/ops/quantise/scale_operands.h"
#include "engine/passes/rules.h"

/* A smaller table is not worth a step in each run. */
enum { FEWEST_ENTRIES = 1 << 14 };
enum { SMALLEST_BLOCK = 8 };

bool td_gather_before_widening(td_rewrite *self, const td_node *node) {
    if ((!td_is_op(node, "GATHER") && !td_is_op(node, "EMBEDDING_LOOKUP")) ||
        td_type_of(&self->builder, td_result_of(node)) != TD_FP32 ||
        td_type_of(&self->builder, td_data_of(node)) != TD_FP32)
        return false;
    const td_node *widening = td_producer(self, td_data_of(node));
    if (!td_is_op(widening, "CAST") && !td_is_op(widening, "DEQUANTIZE"))
        return false;
    const td_tensor *table = td_constant(self, td_data_of(widening), TD_TYPE(FP16) | TD_TYPE(BF16));
    if (!table || td_tensor_count(table) < FEWEST_ENTRIES)
        return false;
    int inputs[] = {node->inputs[0], node->inputs[1]};
    inputs[node->op->typed_input] = td_data_of(widening);
    const char *name = self->builder.name;
    int picked = td_build_value(&self->builder, &(td_value){.tensor = {name, table->type}});
    td_build_like(self, node, &(td_call_spec){.inputs = inputs, .input_count = 2}, &picked);
    return td_replace(self, node, td_build_cast(&self->builder, picked, TD_FP32));
}

/* A constant matrix with a scale for each block along its depth. */
typedef struct blocks {
    td_tensor stored, scales, zeros; /* The last may have no data. */
    int depth_axis;
    size_t size;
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
    if (!td_is_op(node, "ONNX_DEQUANTIZE_LINEAR") ||
        td_type_of(&self->builder, td_result_of(node)) != TD_FP32)
        return false;
    int zero_point = td_node_input(node, TD_QUANTISE_ZERO_POINT);
    const td_tensor *stored = td_constant(self, node->inputs[TD_QUANTISE_INPUT], TD_TYPES_8BIT);
    const td_tensor *scales = td_constant(self, node->inputs[TD_QUANTISE_SCALE], TD_TYPE(FP32));
    const td_tensor *zeros = stored ? td_constant(self, zero_point, 1u << stored->type) : NULL;
    int64_t axis = td_int_attr(node, "axis", 1), size = td_int_attr(node, "block_size", 0);
    if (!stored || !scales || stored->shape.rank != 2 || !td_tensor_count(stored) || size < 1 ||
        size > INT32_MAX || (axis != found->depth_axis && axis != found->depth_axis - 2))
        return false;
    td_shape expected = stored->shape;
    expected.dims[found->depth_axis] = (expected.dims[found->depth_axis] + size - 1) / size;
    if (!td_shape_equal(&scales->shape, &expected) ||
        (zero_point != TD_NO_VALUE && (!zeros || !td_shape_equal(&zeros->shape, &expected))))
        return false;
    for (size_t i = 0; i < td_tensor_count(scales); i++)
        if (!isfinite(((const float *)scales->data)[i]))
            return false;
    *found = (blocks){*stored, *scales, zeros ? *zeros : (td_tensor){0}, found->depth_axis,
                      (size_t)size};
    return true;
}

static size_t common_divisor(size_t a, size_t b) {
    while (b) {
        size_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* A row for each column, in whole blocks of `size`. A td_quant has no negative scale, so such a
 * block has its bits inverted, which negates each value's distance from the zero point. */
static int build_rows(td_rewrite *self, const blocks *from, size_t size) {
    td_builder *builder = &self->builder;
    size_t depth = (size_t)from->stored.shape.dims[from->depth_axis];
    size_t columns = (size_t)from->stored.shape.dims[!from->depth_axis];
    size_t count = columns * (depth / size), across = td_divide_up(depth, from->size);
    float *scales = td_build_alloc(builder, count, sizeof *scales);
    int32_t *zeros = td_build_alloc(builder, count, sizeof *zeros);
    int rows = td_build_constant(builder, from->stored.type,
                                 TD_SHAPE((int64_t)columns, (int64_t)depth), NULL);
    if (!td_build_ok(builder))
        return TD_NO_VALUE;
    td_tensor *tensor = &builder->subgraph->values[rows].tensor;
    tensor->quant = (td_quant){count, 0, size, scales, zeros};
    builder->subgraph->values[rows].has_private_scales = true;
    uint8_t *to = tensor->data;
    size_t step = from->depth_axis ? 1 : columns;
    for (size_t n = 0; n < columns; n++) {
        const uint8_t *column =
            (const uint8_t *)from->stored.data + (from->depth_axis ? n * depth : n);
        for (size_t k = 0; k < depth; k += size) {
            size_t block = (from->depth_axis ? n * across : n) + k / from->size * step;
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
        td_type_of(&self->builder, td_data_of(node)) != TD_FP32 ||
        !read_blocks(self, node->inputs[TD_LAYER_WEIGHTS], &found))
        return false;
    size_t size = common_divisor((size_t)found.stored.shape.dims[found.depth_axis], found.size);
    if (size < SMALLEST_BLOCK)
        return false;
    int inputs[TD_LAYER_RESIDUAL + 1];
    for (int i = 0; i <= TD_LAYER_RESIDUAL; i++)
        inputs[i] = i == TD_LAYER_WEIGHTS ? build_rows(self, &found, size) : td_node_input(node, i);
    return td_build_like(self, node,
                         &(td_call_spec){.inputs = inputs, .input_count = node->input_count}, NULL);
}
