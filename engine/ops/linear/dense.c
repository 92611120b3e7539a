#include "engine/ops/linear/dense.h"

#include "engine/ops/linear/integer_product.h"

enum {
    SMALL_WEIGHT_BYTES = 24 << 10,
    SMALL_BLOCK_BYTES = 12 << 10,
    LARGE_BLOCK_BYTES = 256 << 10,
    TILE_ROWS = 24, /* A multiple of every tile's height. */
    MAX_BLOCK_ROWS = 16 * TILE_ROWS,
};

static bool is_real(const td_dense *dense) {
    return dense->layer.arithmetic == TD_ARITHMETIC_REAL;
}

static size_t table_bytes(const td_dense *dense) {
    size_t count = dense->shape.groups * dense->group_stride;
    return is_real(dense) ? td_real_columns_bytes(count) : td_columns_bytes(count);
}

static td_status plan(td_dense *dense, td_format_query query) {
    TD_TRY(td_weight_format_choose(dense, &query));
    const td_weight_format *format = dense->format;
    size_t columns = dense->shape.groups * dense->group_stride, words;
    if (!td_size_mul(columns, dense->words, &words) || words > TD_MAX_ELEMENTS)
        return td_fail(query.prep->error, TD_OVER_LIMIT, "tensor '%s' is too large to pack",
                       dense->layer.weights.name);
    dense->group_bytes = dense->group_stride *
                         (format->column_bytes ? format->column_bytes(dense) : 4 * dense->words);
    dense->bytes = table_bytes(dense) + dense->shape.groups * dense->group_bytes +
                   format->slack_bytes + format->packing_bytes * td_dense_depth(&dense->shape);
    dense->planes = format->stage(dense, dense->staging);
    dense->amx = format->uses_amx ? td_amx_for(dense->layer.tier) : NULL;
    dense->rows_at_once = td_integer_product_most_rows(dense);
    return TD_OK;
}

td_status td_dense_plan(td_prep *prep, td_dense *dense) {
    return plan(dense, (td_format_query){.prep = prep});
}

void td_dense_pack(void *memory, const void *context) {
    td_dense dense = *(const td_dense *)context;
    td_dense_attach(&dense, memory);
    const td_dense_shape *shape = &dense.shape;
    const td_layer *layer = &dense.layer;
    int32_t zero = 0;
    for (int plane = 0; plane < dense.planes; plane++)
        zero += td_staged_zero(&dense.staging[plane], dense.kernels->dot) * (plane ? 256 : 1);
    for (size_t group = 0; group < shape->groups; group++) {
        uint8_t *weights = (uint8_t *)dense.weights + group * dense.group_bytes;
        for (size_t n = 0; n < shape->columns; n++) {
            size_t column = group * shape->columns + n;
            int64_t sum = dense.format->pack(&dense, weights, n, column);
            td_epilogue_fill_column(layer, &layer->epilogue.columns, group * dense.group_stride + n,
                                    column % layer->channels, sum, zero);
        }
    }
}

void td_dense_attach(td_dense *dense, const void *memory) {
    size_t count = dense->shape.groups * dense->group_stride;
    td_columns columns =
        is_real(dense) ? td_real_columns_at(memory, count) : td_columns_at(memory, count);
    td_epilogue_use_columns(&dense->layer.epilogue, &columns);
    dense->weights = (const uint8_t *)memory + table_bytes(dense);
}

td_status td_dense_prepare(td_prep *prep, int slot, td_dense *dense) {
    TD_TRY(plan(dense, (td_format_query){.prep = prep, .has_values = true, .slot = slot}));
    const void *memory = td_prep_shared(prep, slot, dense->bytes, td_dense_pack, dense);
    if (!memory)
        return prep->error->status;
    td_dense_attach(dense, memory);
    return TD_OK;
}

/* Each block reads all the weights again. That is free while they stay in the first-level cache
 * beside it; beyond that, a block should be as large as they are. */
size_t td_dense_block_rows(const td_dense *dense, size_t row_bytes) {
    size_t weight_bytes = 4 * dense->words * dense->group_stride;
    size_t bytes = weight_bytes <= SMALL_WEIGHT_BYTES ? SMALL_BLOCK_BYTES
                                                      : TD_MIN(weight_bytes, LARGE_BLOCK_BYTES);
    bytes = TD_MAX(bytes, dense->format->least_block_rows * row_bytes);
    return TD_MIN(td_round_up(td_divide_up(bytes, row_bytes), TILE_ROWS), MAX_BLOCK_ROWS);
}

bool td_dense_reads_input(const td_dense *dense, size_t rows) {
    const td_staging *staging = &dense->staging[0];
    return staging->from == TD_FROM_BYTES && !staging->widens &&
           (!staging->flip || td_integer_product_can_flip(dense, rows));
}

size_t td_dense_scratch_bytes(const td_dense *dense, size_t rows) {
    const td_weight_format *format = dense->format;
    return format->scratch_bytes ? format->scratch_bytes(dense, TD_MIN(rows, dense->rows_at_once))
                                 : 0;
}

const char *td_dense_kernel_name(const td_dense *dense) {
    return dense->format->kernel_names[dense->layer.arithmetic];
}

static inline void multiply_rows(const td_dense *dense, const td_operand *x, size_t group,
                                 size_t first, size_t end, td_destination to, size_t y_stride,
                                 void *scratch) {
    static const size_t whole_row = 0;
    const td_epilogue *epilogue = &dense->layer.epilogue;
    size_t start = group * dense->group_stride;
    td_gemm gemm = {
        .x = x->planes[0],
        .rows = x->rows,
        .x_stride = x->stride,
        .x_offsets = x->offsets,
        .segments = x->segments ? x->segments : &whole_row,
        .segment_count = dense->shape.segments,
        .segment_bytes = dense->shape.segment_length * dense->value_bytes,
        .weights = dense->weights + group * dense->group_bytes,
        .first = first,
        .end = end,
        .bias = epilogue->columns.bias + start,
        .y = to.y,
        .y_stride = y_stride,
        .min = epilogue->range.min,
        .max = epilogue->range.max,
        .fused = {to.residual, epilogue->function},
    };
    dense->format->multiply(dense, x, &gemm, start, scratch);
}

void td_dense_multiply(const td_dense *dense, const td_operand *x, size_t group, size_t first,
                       size_t end, td_destination to, size_t y_stride, void *scratch) {
    if (x->rows <= dense->rows_at_once) {
        multiply_rows(dense, x, group, first, end, to, y_stride, scratch);
        return;
    }
    td_operand part = *x;
    for (size_t row = 0; row < x->rows; row += part.rows) {
        part.rows = TD_MIN(x->rows - row, dense->rows_at_once);
        if (x->offsets)
            part.offsets = x->offsets + row;
        for (int plane = 0; !x->offsets && plane < dense->planes; plane++)
            part.planes[plane] = x->planes[plane] + row * x->stride;
        part.scales = x->scales + row * x->step;
        part.zeros = x->zeros + row * x->step;
        multiply_rows(dense, &part, group, first, end, td_destination_at(to, row * y_stride),
                      y_stride, scratch);
    }
}
