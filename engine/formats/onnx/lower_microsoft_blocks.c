/* Weights of a few bits with a scale for each block, in the domain com.microsoft. They are unpacked
 * here, and the narrow-weights pass has them packed again for the kernels. */
#include <float.h>
#include <inttypes.h>

#include "engine/formats/onnx/reader.h"
#include "engine/ops/quantise/scale_operands.h"

static int64_t positive_attr(const td_onnx_node *node, const char *name, int64_t fallback) {
    int64_t value = fallback;
    if (td_onnx_find_attr(node, name))
        td_onnx_ints(node, name, &value, 1, 1);
    else if (!fallback)
        td_build_fail(node->builder, TD_INVALID, "it needs the attribute '%s'", name);
    return TD_MAX(value, 1);
}

static int64_t bits_of(const td_onnx_node *node) {
    int64_t bits = positive_attr(node, "bits", 4);
    if (bits == 2 || bits == 4 || bits == 8)
        return bits;
    td_build_fail(node->builder, TD_UNSUPPORTED, "it has %" PRId64 " bits; expected 2, 4 or 8",
                  bits);
    return 8;
}

static int64_t blocks_in(int64_t length, int64_t block) {
    return (length + block - 1) / block;
}

/* The bytes of a constant that has exactly `count` of them; NULL after any failure. */
static const uint8_t *packed_bytes(td_builder *b, int packed, int64_t count) {
    const td_tensor *tensor = td_known_constant(b->subgraph, packed, TD_TYPE(UINT8));
    if (!tensor || (int64_t)td_tensor_count(tensor) != count)
        td_build_fail(
            b, TD_INVALID,
            "expected packed weights or zero points to be a constant of %" PRId64 " UINT8", count);
    return tensor && td_build_ok(b) ? tensor->data : NULL;
}

/* A zeroed constant, with its data; NULL after any failure. */
static void *new_constant(td_builder *b, td_type type, td_shape shape, int *value) {
    *value = td_build_ok(b) && td_shape_check(&shape, b->error) == TD_OK
                 ? td_build_constant(b, type, shape, NULL)
                 : TD_NO_VALUE;
    return *value == TD_NO_VALUE ? NULL : b->subgraph->values[*value].tensor.data;
}

/* One byte for each element of `shape`, whose rows take `row_bytes` each, low bits first. */
static int unpack(td_builder *b, int packed, int64_t bits, td_shape shape, int64_t row_bytes) {
    if (!td_build_ok(b) || td_shape_check(&shape, b->error) != TD_OK)
        return TD_NO_VALUE;
    int64_t rows = (int64_t)td_shape_span(&shape, 0, shape.rank - 1),
            width = shape.dims[shape.rank - 1];
    if (width * bits > row_bytes * 8 || row_bytes > TD_MAX_ELEMENTS)
        return td_build_fail(b, TD_INVALID, "its packed rows do not suit its other sizes");
    const uint8_t *from = packed_bytes(b, packed, rows * row_bytes);
    int value;
    uint8_t *to = new_constant(b, TD_UINT8, shape, &value);
    for (int64_t row = 0; from && to && row < rows; row++, from += row_bytes)
        for (int64_t at = 0; at < width * bits; at += bits)
            *to++ = (from[at / 8] >> at % 8) & ((1 << bits) - 1);
    return value;
}

/* One for each scale. Where the file has none, they are the middle of the range. */
static int unpack_zero_points(td_builder *b, int packed, int64_t bits, td_shape scales) {
    if (packed != TD_NO_VALUE)
        return unpack(b, packed, bits, scales, blocks_in(scales.dims[scales.rank - 1] * bits, 8));
    int sizes = td_build_list(b, scales.dims, (size_t)scales.rank);
    return TD_OP(b, "FILL", sizes, td_build_number(b, TD_UINT8, 1 << (bits - 1)));
}

static int dequantise_blocks(td_builder *b, td_onnx_quantised x, int64_t axis, int64_t block) {
    return TD_OP_TRIMMED(b, "ONNX_DEQUANTIZE_LINEAR",
                         TD_ATTRS(TD_INT("axis", axis), TD_INT("block_size", block)), x.stored,
                         x.scale, x.zero_point);
}

/* `rows` has the weights of one output in each. */
static int multiply_by_rows(td_onnx_node *node, int x, int rows) {
    return TD_ONNX_APPLY(node, "Gemm", TD_ATTRS(TD_INT("transB", 1)), x, rows);
}

static int lower_matmul_n_bits(td_onnx_node *node) {
    enum { X, WEIGHTS, SCALES, ZERO_POINTS, GROUPS, BIAS };
    td_builder *b = node->builder;
    td_onnx_refuse_flag(node, "weight_prepacked");
    int64_t depth = positive_attr(node, "K", 0), width = positive_attr(node, "N", 0);
    int64_t block = positive_attr(node, "block_size", 0), bits = bits_of(node),
            blocks = blocks_in(depth, block);
    int by_block = TD_LIST(b, width, blocks), zeros = td_onnx_input(node, ZERO_POINTS),
        groups = td_onnx_input(node, GROUPS);
    bool has_real_zeros = td_types[td_type_of(b, zeros)].is_float;
    td_onnx_quantised weights = {unpack(b, td_onnx_input(node, WEIGHTS), bits,
                                        TD_SHAPE(width, depth), blocks * block * bits / 8),
                                 TD_OP(b, "RESHAPE", td_onnx_input(node, SCALES), by_block),
                                 has_real_zeros
                                     ? TD_OP(b, "RESHAPE", zeros, by_block)
                                     : unpack_zero_points(b, zeros, bits, TD_SHAPE(width, blocks))};
    int rows;
    if (has_real_zeros || groups != TD_NO_VALUE) {
        if (groups == TD_NO_VALUE)
            groups =
                TD_OP(b, "DIV", td_build_iota(b, td_build_int(b, depth)), td_build_int(b, block));
        groups = td_build_slice(b, groups, 0, TD_LIST(b, 0), TD_LIST(b, depth));
        int centred = td_onnx_centre(b, weights.stored,
                                     td_build_gather(b, weights.zero_point, groups, 1), TD_FP32);
        rows = TD_OP(b, "MUL", centred, td_build_gather(b, weights.scale, groups, 1));
    } else {
        rows = dequantise_blocks(b, weights, 1, block);
    }
    return td_build_if_given(b, "ADD", multiply_by_rows(node, td_onnx_input(node, X), rows),
                             td_onnx_input(node, BIAS));
}

/* The sixteen levels of bitsandbytes' two types: a small float, and quantiles of a normal curve. */
static const double levels[2][16] = {
    {0, 1 / 192.f, 2 / 3.f, 1, 1 / 3.f, 1 / 2.f, 1 / 6.f, 1 / 4.f, 0, -1 / 192.f, -2 / 3.f, -1,
     -1 / 3.f, -1 / 2.f, -1 / 6.f, -1 / 4.f},
    {-1, -0.6961928f, -0.52507305f, -0.39491749f, -0.28444138f, -0.18477343f, -0.091050036f, 0,
     0.0795803f, 0.1609302f, 0.2461123f, 0.33791524f, 0.44070983f, 0.562617f, 0.72295684f, 1},
};

/* The scales of runs of `size`, which divides `block`. Their count is 0 unless a td_quant can hold
 * them. */
static td_quant scales_of_levels(td_builder *b, const td_tensor *given, int64_t count,
                                 int64_t block, int64_t size) {
    if (!given || (int64_t)td_tensor_count(given) != blocks_in(count, block))
        return (td_quant){0};
    size_t runs = (size_t)(count / size);
    float *scales = td_build_alloc(b, runs, sizeof *scales);
    const int32_t *zeros = td_build_alloc(b, runs, sizeof *zeros);
    for (size_t i = 0; scales && i < runs; i++) {
        scales[i] = (float)td_tensor_real(given, i / (size_t)(block / size));
        if (!(scales[i] >= 0 && scales[i] <= FLT_MAX))
            return (td_quant){0};
    }
    return (td_quant){scales && zeros ? runs : 0, 0, (size_t)size, scales, zeros};
}

static int multiply_by_levels(td_onnx_node *node, int x, int codes, const double *level) {
    td_attr given = {"levels", TD_ATTR_REALS, TD_COUNT_OF(levels[0]), {.reals = level}};
    return TD_OP_WITH(node->builder, "FULLY_CONNECTED", TD_ATTRS(TD_INT("keep_num_dims", 1), given),
                      x, codes);
}

/* Its blocks run on from row to row, and a byte's high bits come first. */
static int lower_matmul_bnb4(td_onnx_node *node) {
    enum { X, WEIGHTS, SCALES };
    td_builder *b = node->builder;
    if (!td_onnx_int(node, "transB", 1))
        return td_build_fail(b, TD_UNSUPPORTED, "it is the backward pass of training");
    int64_t depth = positive_attr(node, "K", 0), width = positive_attr(node, "N", 0);
    int64_t block = positive_attr(node, "block_size", 0), count = depth * width;
    const double *level = levels[td_onnx_int(node, "quant_type", 0) != 0];
    const uint8_t *from = packed_bytes(b, td_onnx_input(node, WEIGHTS), blocks_in(count, 2));
    int codes, x = td_onnx_input(node, X), scales = td_onnx_input(node, SCALES);
    uint8_t *to = new_constant(b, TD_UINT8, TD_SHAPE(width, depth), &codes);
    if (!from || !to)
        return TD_NO_VALUE;
    for (int64_t i = 0; i < count; i++)
        to[i] = i % 2 ? from[i / 2] & 15 : from[i / 2] >> 4;
    int64_t size = (int64_t)td_common_run((size_t)depth, (size_t)block);
    td_quant quant = scales_of_levels(b, td_onnx_numbers(node, scales), count, block, size);
    if (quant.count) {
        b->subgraph->values[codes].tensor.quant = quant;
        b->subgraph->values[codes].has_private_scales = true;
        return multiply_by_levels(node, x, codes, level);
    }
    int table = td_build_cast(
        b, td_build_constant(b, TD_FP64, TD_SHAPE(TD_COUNT_OF(levels[0])), level), TD_FP32);
    int unscaled = td_build_gather(b, table, td_build_cast(b, codes, TD_INT32), 0);
    int owners = TD_OP(b, "DIV", td_build_iota(b, td_build_int(b, count)), td_build_int(b, block));
    int factors =
        td_build_gather(b, TD_OP(b, "RESHAPE", scales, TD_LIST(b, blocks_in(count, block))),
                        TD_OP(b, "RESHAPE", owners, TD_LIST(b, width, depth)), 0);
    return multiply_by_rows(node, x, TD_OP(b, "MUL", unscaled, factors));
}

/* The table stays in integers, and only the rows that are picked are widened. */
static int lower_gather_blocks(td_onnx_node *node) {
    enum { TABLE, INDICES, SCALES, ZERO_POINTS };
    td_builder *b = node->builder;
    td_onnx_quantised table = {td_onnx_input(node, TABLE), td_onnx_input(node, SCALES),
                               td_onnx_input(node, ZERO_POINTS)};
    td_shape shape = td_shape_of(b, table.stored), scales = td_shape_of(b, table.scale);
    int64_t block = positive_attr(node, "block_size", 128), rank = shape.rank;
    int64_t along = td_onnx_int(node, "gather_axis", 0),
            axis = td_onnx_int(node, "quantize_axis", 1);
    if (td_known_count(&shape) < 0 || td_known_count(&scales) < 0 || scales.rank != rank ||
        td_known_size(&shape, along) < 0 || td_known_size(&shape, axis) < 0)
        return td_build_fail(b, TD_INVALID,
                             "expected a constant table and scales that have both of its axes");
    along = (along + rank) % rank;
    axis = (axis + rank) % rank;
    if (!td_onnx_note_of(node->reader, table.stored)->is_packed) {
        int64_t bits = bits_of(node), row_bytes = shape.dims[rank - 1];
        shape.dims[rank - 1] *= 8 / bits;
        table.stored = unpack(b, table.stored, bits, shape, row_bytes);
        table.zero_point = unpack_zero_points(b, table.zero_point, bits, scales);
    }
    int indices = td_onnx_input(node, INDICES);
    if (axis == along)
        return td_build_gather(b, dequantise_blocks(b, table, axis, block), indices, along);
    td_onnx_quantised picked = {td_build_gather(b, table.stored, indices, along),
                                td_build_gather(b, table.scale, indices, along), TD_NO_VALUE};
    if (table.zero_point != TD_NO_VALUE)
        picked.zero_point = td_build_gather(b, table.zero_point, indices, along);
    return dequantise_blocks(b, picked, axis < along ? axis : axis - rank, block);
}

const td_onnx_rule td_onnx_microsoft_block_rules[] = {
    {"MatMulNBits", .lower = lower_matmul_n_bits},
    {"MatMulBnb4", .lower = lower_matmul_bnb4},
    {"GatherBlockQuantized", .lower = lower_gather_blocks, .typed_input = 2},
    {0},
};
