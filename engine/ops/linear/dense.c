#include "engine/ops/linear/dense.h"

#include <stdlib.h>
#include <string.h>

enum {
    SMALL_WEIGHT_BYTES = 24 << 10,
    SMALL_BLOCK_BYTES = 12 << 10,
    LARGE_BLOCK_BYTES = 256 << 10,
    TILE_ROWS = 24, /* A multiple of every tile's height. */
    MAX_BLOCK_ROWS = 16 * TILE_ROWS,
};

/* Shallower or smaller products are mostly output stage, which AMX only makes longer. */
enum {
    AMX_MIN_WORDS = 16,
    AMX_MIN_WEIGHT_WORDS = 1536,
    AMX_MIN_ROWS = 8,
    AMX_GATHERED_BYTES = 256 << 10,
    AMX_ROW_UNIT = 64,
};

static td_status plan_for(td_prep *prep, const td_gemm_kernels *kernels, td_dense *dense) {
    const td_layer *layer = &dense->layer;
    const td_dense_shape *shape = &dense->shape;
    dense->kernels = kernels;
    dense->planes = layer->arithmetic == TD_ARITHMETIC_WIDE ? 2 : 1;
    for (int plane = 0; plane < dense->planes; plane++)
        dense->staging[plane] = td_layer_staging(layer, kernels->dot, plane);
    const td_staging *staging = &dense->staging[0];
    dense->value_bytes = layer->arithmetic == TD_ARITHMETIC_REAL ? 4 : staging->widens ? 2 : 1;
    dense->words = shape->segments * td_divide_up(shape->segment_length * dense->value_bytes, 4);
    dense->group_stride = td_round_up(shape->columns, kernels->lanes);
    size_t columns = shape->groups * dense->group_stride, words;
    if (!td_size_mul(columns, dense->words, &words) || words > TD_MAX_ELEMENTS)
        return td_fail(prep->error, TD_OVER_LIMIT, "tensor '%s' is too large to pack",
                       layer->weights.name);
    bool is_large =
        dense->words >= AMX_MIN_WORDS && dense->words * dense->group_stride >= AMX_MIN_WEIGHT_WORDS;
    if (layer->arithmetic != TD_ARITHMETIC_REAL && is_large)
        dense->amx = td_amx_for(layer->tier);
    dense->bytes = td_columns_bytes(columns) + 4 * words + (dense->amx ? TD_AMX_WEIGHT_SLACK : 0);
    return TD_OK;
}

td_status td_dense_plan(td_prep *prep, td_dense *dense) {
    return plan_for(prep, td_gemm_for(dense->layer.tier), dense);
}

/* Gives the sum of the column's weights. */
static int64_t pack_column(const td_dense *dense, size_t column, size_t channel, uint8_t *word,
                           size_t step) {
    const td_layer *layer = &dense->layer;
    const td_dense_shape *shape = &dense->shape;
    size_t size = dense->value_bytes, values = 4 / size;
    int32_t zero = size == 1 ? td_layer_weight_zero(layer, channel) : 0;
    int64_t sum = 0;
    for (size_t segment = 0, depth = 0; segment < shape->segments; segment++) {
        for (size_t at = 0; at < shape->segment_length; at += values, word += step) {
            for (size_t i = 0; i < TD_MIN(values, shape->segment_length - at); i++, depth++) {
                size_t index = shape->locate
                                   ? shape->locate(shape->context, column, depth)
                                   : column * shape->column_stride + depth * shape->depth_stride;
                if (size == 4) {
                    if (index != SIZE_MAX)
                        *(float *)(void *)word = td_layer_real_weight(layer, index, channel);
                    continue;
                }
                int32_t weight = index == SIZE_MAX ? 0 : td_layer_weight(layer, index, channel);
                sum += weight;
                if (size == 2)
                    ((int16_t *)(void *)word)[i] = (int16_t)weight;
                else
                    word[i] = (uint8_t)(weight + zero);
            }
        }
    }
    return sum;
}

void td_dense_pack(void *memory, const void *context) {
    td_dense dense = *(const td_dense *)context;
    td_dense_attach(&dense, memory);
    const td_dense_shape *shape = &dense.shape;
    int32_t zero = 0;
    for (int plane = 0; plane < dense.planes; plane++)
        zero += td_staged_zero(&dense.staging[plane], dense.kernels->dot) * (plane ? 256 : 1);
    for (size_t group = 0; group < shape->groups; group++) {
        size_t start = group * dense.group_stride;
        for (size_t n = 0; n < shape->columns; n++) {
            size_t column = group * shape->columns + n, channel = column % dense.layer.channels;
            td_packed_column at = td_gemm_column(dense.kernels, n, shape->columns, dense.words);
            uint8_t *word = (uint8_t *)dense.weights + 4 * (start * dense.words + at.start);
            int64_t sum = pack_column(&dense, column, channel, word, 4 * at.step);
            td_layer_fill_column(&dense.layer, &dense.columns, start + n, channel, sum, zero);
        }
    }
}

void td_dense_attach(td_dense *dense, const void *memory) {
    size_t columns = dense->shape.groups * dense->group_stride;
    dense->columns = td_columns_at(memory, columns);
    dense->weights = (const uint8_t *)memory + td_columns_bytes(columns);
    td_layer_use_columns(&dense->layer, &dense->columns);
}

static void find_whether_small(void *memory, const void *context) {
    const td_layer *layer = context;
    size_t count = td_tensor_count(&layer->weights), at = 0;
    /* With no zero points, the channel makes no difference. */
    while (at < count && abs(td_layer_weight(layer, at, 0)) <= TD_SMALL_WEIGHT)
        at++;
    *(bool *)memory = at == count;
}

td_status td_dense_prepare(td_prep *prep, int slot, td_dense *dense) {
    const td_layer *layer = &dense->layer;
    const td_gemm_kernels *kernels = td_gemm_for(layer->tier);
    if (kernels->for_small_weights && layer->arithmetic != TD_ARITHMETIC_REAL &&
        !layer->weights_have_zero) {
        /* Shared, since the weights may be gone by the time of a later plan. */
        const bool *is_small = td_prep_shared(prep, slot, sizeof(bool), find_whether_small, layer);
        if (!is_small)
            return prep->error->status;
        if (*is_small)
            kernels = kernels->for_small_weights;
    }
    TD_TRY(plan_for(prep, kernels, dense));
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
    return TD_MIN(td_round_up(td_divide_up(bytes, row_bytes), TILE_ROWS), MAX_BLOCK_ROWS);
}

static bool stores_sums(const td_dense *dense) {
    return dense->layer.arithmetic != TD_ARITHMETIC_REAL && !dense->layer.in_registers;
}

static bool suits_amx(const td_dense *dense, size_t rows) {
    return dense->amx && rows >= AMX_MIN_ROWS;
}

/* Gathering rows for AMX flips them at no cost, but row sums are taken before that. */
bool td_dense_reads_input(const td_dense *dense, size_t rows) {
    const td_staging *staging = &dense->staging[0];
    return staging->from == TD_FROM_BYTES && !staging->widens &&
           (!staging->flip || (suits_amx(dense, rows) && !dense->layer.weights_have_zero));
}

static bool uses_amx(const td_dense *dense, const td_operand *x) {
    return x->flip || suits_amx(dense, x->rows);
}

static size_t sum_words(const td_dense *dense, size_t rows) {
    return td_round_up(rows, TD_ALIGNMENT) * (stores_sums(dense) ? 1 + dense->kernels->panel : 1);
}

/* A plane's row sums, its sums for one panel, then its gathered rows. */
static size_t plane_words(const td_dense *dense, size_t rows) {
    return sum_words(dense, rows) +
           (suits_amx(dense, rows) ? td_amx_gathered_bytes(rows, dense->words) / 4 : 0);
}

static void multiply_integers(const td_dense *dense, const td_operand *x, const td_gemm *gemm) {
    (uses_amx(dense, x) ? dense->amx->multiply : dense->kernels->integer)(gemm);
}

/* Gathering copies each window of a convolution, so it takes a bounded number at a time. */
static size_t rows_at_once(const td_dense *dense, size_t rows) {
    if (!dense->amx)
        return rows;
    size_t fitting = AMX_GATHERED_BYTES / td_amx_stride(dense->words);
    return TD_MIN(rows, td_round_up(fitting + 1, AMX_ROW_UNIT));
}

size_t td_dense_scratch_bytes(const td_dense *dense, size_t rows) {
    return 4 * (size_t)dense->planes * plane_words(dense, rows_at_once(dense, rows));
}

const char *td_dense_kernel_name(const td_dense *dense) {
    static const char *const names[] = {"gemm-f32", "gemm-dynamic", "gemm-8", "gemm-16x8"};
    return names[dense->layer.arithmetic];
}

static void finish(const td_dense *dense, const td_operand *x, const td_sums *sums, void *y,
                   size_t y_stride) {
    const td_layer *layer = &dense->layer;
    const td_output_stage_kernels *kernels = td_output_stage_for(layer->tier);
    if (layer->arithmetic != TD_ARITHMETIC_DYNAMIC) {
        kernels->integer(sums, &layer->integer, y, y_stride);
        return;
    }
    td_real_stage stage = {
        .row_scales = x->scales,
        .row_zeros = x->zeros,
        .row_step = x->step,
        .column_sums = dense->columns.weight_sums,
        .column_scales = dense->columns.scales,
        .bias = (const float *)dense->columns.bias,
        .min = layer->range.min,
        .max = layer->range.max,
    };
    kernels->real(sums, &stage, y, y_stride);
}

/* Panel by panel, so that the sums are finished while they are in the first-level cache. */
static void multiply_and_finish(const td_dense *dense, const td_operand *x, td_gemm gemm,
                                size_t start, int32_t *scratch) {
    size_t panel = dense->kernels->panel, first = gemm.first, end = gemm.end;
    size_t y_size = td_types[dense->layer.output.type].size, y_stride = gemm.y_stride;
    uint8_t *y = gemm.y;
    gemm.bias = NULL;
    gemm.y_stride = panel * sizeof(int32_t);
    for (; gemm.first < end; gemm.first += panel) {
        gemm.end = TD_MIN(gemm.first + panel, end);
        const int32_t *planes[TD_MAX_PLANES] = {0};
        for (int plane = 0; plane < dense->planes; plane++) {
            int32_t *own = scratch + (size_t)plane * plane_words(dense, x->rows);
            gemm.x = x->planes[plane];
            gemm.row_terms = gemm.row_terms ? own : NULL;
            planes[plane] = gemm.y = own + td_round_up(x->rows, TD_ALIGNMENT);
            multiply_integers(dense, x, &gemm);
        }
        td_sums sums = {planes[0], planes[1],          panel,
                        x->rows,   start + gemm.first, gemm.end - gemm.first};
        finish(dense, x, &sums, y + (gemm.first - first) * y_size, y_stride);
    }
}

static void multiply_rows(const td_dense *dense, const td_operand *x, size_t group, size_t first,
                          size_t end, void *y, size_t y_stride, void *scratch) {
    static const size_t whole_row = 0;
    const td_layer *layer = &dense->layer;
    size_t start = group * dense->group_stride;
    td_gemm gemm = {
        .x = x->planes[0],
        .rows = x->rows,
        .x_stride = x->stride,
        .x_offsets = x->offsets,
        .segments = x->segments ? x->segments : &whole_row,
        .segment_count = dense->shape.segments,
        .segment_bytes = dense->shape.segment_length * dense->value_bytes,
        .weights = dense->weights + 4 * start * dense->words,
        .first = first,
        .end = end,
        .bias = dense->columns.bias + start,
        .column_terms = dense->columns.weight_zeros + start,
        .y = y,
        .y_stride = y_stride,
        .min = layer->range.min,
        .max = layer->range.max,
    };
    if (layer->arithmetic == TD_ARITHMETIC_REAL) {
        dense->kernels->real(&gemm);
        return;
    }
    td_operand ready = *x;
    for (int plane = dense->planes; plane--;) {
        int32_t *own = (int32_t *)scratch + (size_t)plane * plane_words(dense, x->rows);
        gemm.x = x->planes[plane];
        if (layer->weights_have_zero && dense->value_bytes == 1) {
            gemm.row_terms = own;
            dense->kernels->row_sums(&gemm, own);
        }
        if (uses_amx(dense, x)) {
            uint8_t *gathered = (uint8_t *)(own + sum_words(dense, x->rows));
            dense->amx->gather(&gemm, x->flip, gathered);
            gemm.x = ready.planes[plane] = gathered;
        }
    }
    if (!layer->in_registers) {
        multiply_and_finish(dense, &ready, gemm, start, scratch);
        return;
    }
    td_requantiser requantiser = layer->requantiser;
    requantiser.scales += start;
    requantiser.shifts += start;
    if (requantiser.mantissas)
        requantiser.mantissas += start;
    gemm.requantiser = &requantiser;
    multiply_integers(dense, x, &gemm);
}

void td_dense_multiply(const td_dense *dense, const td_operand *x, size_t group, size_t first,
                       size_t end, void *y, size_t y_stride, void *scratch) {
    td_operand part = *x;
    for (size_t row = 0; row < x->rows; row += part.rows) {
        part.rows = rows_at_once(dense, x->rows - row);
        if (x->offsets)
            part.offsets = x->offsets + row;
        for (int plane = 0; !x->offsets && plane < dense->planes; plane++)
            part.planes[plane] = x->planes[plane] + row * x->stride;
        part.scales = x->scales + row * x->step;
        part.zeros = x->zeros + row * x->step;
        multiply_rows(dense, &part, group, first, end, (uint8_t *)y + row * y_stride, y_stride,
                      scratch);
    }
}
