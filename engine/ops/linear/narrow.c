#include "engine/ops/linear/narrow.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "kernels/convert.h"
#include "kernels/widening.h"

/* Fewer weights stay in cache as floats, where widening would only cost time. */
enum { FEWEST_WEIGHTS = 1 << 16 };
enum { SMALLEST_BLOCK = 8, LARGEST_NIBBLE = 15 };

/* ---- Which weights fit ---- */

typedef struct widths {
    bool halves, bfloats, nibbles;
} widths;

static uint32_t bits_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

/* What is small or not finite takes the long way. */
static bool is_half(float x) {
    return !(bits_of(x) & 0x1fff) && ((fabsf(x) >= 0x1p-14f && fabsf(x) < 0x1p16f) ||
                                      td_half_to_float(td_float_to_half(x)) == x);
}

static int32_t stored_at(const td_tensor *weights, size_t index) {
    uint8_t byte = ((const uint8_t *)weights->data)[index];
    return weights->type == TD_INT8 ? (int8_t)byte : byte;
}

/* A block's stored values are held less the least of them, which this gives. */
static int32_t range_of_block(const td_tensor *weights, size_t block, int32_t *greatest) {
    size_t first = block * weights->quant.block;
    int32_t least = *greatest = stored_at(weights, first);
    for (size_t i = first; i < first + weights->quant.block; i++) {
        least = TD_MIN(least, stored_at(weights, i));
        *greatest = TD_MAX(*greatest, stored_at(weights, i));
    }
    return least;
}

static void find_widths(void *memory, const void *context) {
    const td_tensor *weights = context;
    size_t count = td_tensor_count(weights);
    bool is_real = weights->type == TD_FP32;
    widths fit = {is_real, is_real, !is_real};
    for (size_t i = 0; i < count && (fit.halves || fit.bfloats); i++) {
        float weight = ((const float *)weights->data)[i];
        fit.halves = fit.halves && is_half(weight);
        fit.bfloats &= !(bits_of(weight) & UINT16_MAX);
    }
    for (size_t block = 0; fit.nibbles && block < count / weights->quant.block; block++) {
        int32_t greatest, least = range_of_block(weights, block, &greatest);
        int32_t zero = weights->quant.zero_points[block] - least;
        fit.nibbles = greatest - least <= LARGEST_NIBBLE && zero >= INT8_MIN && zero <= INT8_MAX;
    }
    *(widths *)memory = fit;
}

bool td_is_held_in_16_bits(const td_tensor *weights) {
    widths fit = {0};
    if (td_tensor_count(weights) >= FEWEST_WEIGHTS)
        find_widths(&fit, weights);
    return fit.halves || fit.bfloats;
}

static widths widths_of(const td_dense *dense, td_format_query *query) {
    const td_tensor *weights = &dense->layer.weights;
    if (!dense->layer.packs_once || td_tensor_count(weights) < FEWEST_WEIGHTS)
        return (widths){0};
    const widths *found = td_format_finding(query, sizeof *found, find_widths, weights);
    return found ? *found : (widths){0};
}

bool td_fits_halves(const td_dense *dense, td_format_query *query) {
    return widths_of(dense, query).halves;
}

bool td_fits_bfloats(const td_dense *dense, td_format_query *query) {
    return widths_of(dense, query).bfloats;
}

static bool has_rows_of_blocks(const td_dense *dense) {
    const td_dense_shape *shape = &dense->shape;
    const td_layer *layer = &dense->layer;
    size_t block = layer->weights.quant.block;
    return layer->packs_once && td_tensor_count(&layer->weights) >= FEWEST_WEIGHTS &&
           layer->weights.type != TD_FP32 && block >= SMALLEST_BLOCK && dense->words % block == 0 &&
           !shape->locate && shape->depth_stride == 1 && shape->column_stride == dense->words;
}

bool td_fits_bytes(const td_dense *dense, td_format_query *query) {
    (void)query;
    return has_rows_of_blocks(dense) && !dense->layer.levels;
}

bool td_fits_nibbles(const td_dense *dense, td_format_query *query) {
    return has_rows_of_blocks(dense) && dense->layer.weights.quant.block % 2 == 0 &&
           (dense->layer.levels || widths_of(dense, query).nibbles);
}

td_status td_read_levels(td_prep *prep, td_layer *layer) {
    double given[TD_LEVELS];
    size_t count = td_attr_reals(prep, "levels", given, TD_LEVELS);
    if (!count)
        return TD_OK;
    TD_REQUIRE(prep,
               count == TD_LEVELS && layer->weights.quant.block && layer->weights.type != TD_FP32,
               "there are %zu levels; expected %d, for weights with a scale for each block", count,
               TD_LEVELS);
    float *levels = td_prep_alloc(prep, count, sizeof *levels);
    if (!levels)
        return prep->error->status;
    for (size_t i = 0; i < count; i++)
        levels[i] = (float)given[i];
    layer->levels = levels;
    return TD_OK;
}

/* ---- Packing ---- */

size_t td_16_bit_column_bytes(const td_dense *dense) {
    return dense->words * sizeof(uint16_t);
}

static size_t column_bytes_in_blocks(const td_dense *dense, size_t bits) {
    size_t block = dense->layer.weights.quant.block;
    return dense->words / block * td_block_bytes(block, bits);
}

size_t td_byte_column_bytes(const td_dense *dense) {
    return column_bytes_in_blocks(dense, 8);
}

size_t td_nibble_column_bytes(const td_dense *dense) {
    return column_bytes_in_blocks(dense, 4);
}

static inline int64_t pack_16_bits(const td_dense *dense, uint16_t *to, size_t n, size_t column,
                                   bool as_half) {
    td_packed_column place = td_gemm_column(dense->kernels, n, dense->shape.columns, dense->words);
    for (size_t k = 0; k < dense->words; k++) {
        float weight = td_dense_real_weight(dense, column, k);
        to[place.start + k * place.step] =
            as_half ? td_float_to_half(weight) : (uint16_t)(bits_of(weight) >> 16);
    }
    return 0;
}

int64_t td_pack_halves(const td_dense *dense, void *group_weights, size_t n, size_t column) {
    return pack_16_bits(dense, group_weights, n, column, true);
}

int64_t td_pack_bfloats(const td_dense *dense, void *group_weights, size_t n, size_t column) {
    return pack_16_bits(dense, group_weights, n, column, false);
}

/* What is taken from a block's stored values and its zero point, so that they fit in `bits`. */
static int32_t offset_of_block(const td_layer *layer, size_t block, size_t bits) {
    if (bits == 8)
        return layer->weights.type == TD_UINT8 ? -INT8_MIN : 0;
    return layer->levels ? 0 : range_of_block(&layer->weights, block, &(int32_t){0});
}

static inline int64_t pack_blocks(const td_dense *dense, uint8_t *to, size_t n, size_t column,
                                  size_t bits) {
    const td_tensor *weights = &dense->layer.weights;
    size_t size = weights->quant.block, blocks = dense->words / size,
           lane = n % dense->kernels->panel;
    size_t width = td_gemm_column(dense->kernels, n, dense->shape.columns, dense->words).step;
    to += (n - lane) * column_bytes_in_blocks(dense, bits);
    for (size_t block = column * blocks; block < (column + 1) * blocks; block++) {
        int32_t offset = offset_of_block(&dense->layer, block, bits);
        memcpy(to + lane * sizeof(float), &weights->quant.scales[block], sizeof(float));
        to[width * sizeof(float) + lane] = (uint8_t)(weights->quant.zero_points[block] - offset);
        to += width * TD_BLOCK_HEADER_BYTES;
        for (size_t i = block * size; i < (block + 1) * size; i += 8 / bits, to += width) {
            uint8_t first = (uint8_t)(stored_at(weights, i) - offset);
            to[lane] = bits == 8 ? first
                                 : (uint8_t)((first & LARGEST_NIBBLE) |
                                             (uint8_t)(stored_at(weights, i + 1) - offset) << 4);
        }
    }
    return 0;
}

int64_t td_pack_bytes(const td_dense *dense, void *group_weights, size_t n, size_t column) {
    return pack_blocks(dense, group_weights, n, column, 8);
}

int64_t td_pack_nibbles(const td_dense *dense, void *group_weights, size_t n, size_t column) {
    return pack_blocks(dense, group_weights, n, column, 4);
}

/* ---- Multiplying ---- */

size_t td_widened_panel_bytes(const td_dense *dense, size_t rows) {
    (void)rows;
    return dense->words * TD_MIN(dense->kernels->panel, dense->group_stride) * sizeof(float);
}

/* Takes one of the two kernels. */
static void multiply_widened(const td_dense *dense, const td_gemm *gemm, td_widen_fn *widen,
                             td_widen_blocks_fn *widen_blocks, float *floats) {
    const td_gemm_kernels *kernels = dense->kernels;
    size_t column_bytes = dense->format->column_bytes(dense);
    for (size_t first = gemm->first; first < gemm->end; first += kernels->panel) {
        td_gemm panel = *gemm;
        panel.first = 0;
        panel.end = TD_MIN(kernels->panel, gemm->end - first);
        size_t width = td_round_up(panel.end, kernels->lanes);
        const void *narrow = (const uint8_t *)gemm->weights + first * column_bytes;
        assert(widen || widen_blocks);
        if (widen)
            widen(narrow, floats, width, dense->words);
        else
            widen_blocks((td_block_panel){narrow, width, dense->words,
                                          dense->layer.weights.quant.block, dense->layer.levels},
                         floats);
        td_destination to = td_destination_at((td_destination){gemm->y, gemm->fused.residual},
                                              (first - gemm->first) * sizeof(float));
        panel.weights = floats;
        panel.bias = (const float *)gemm->bias + first;
        panel.y = to.y;
        panel.fused.residual = to.residual;
        kernels->real(&panel);
    }
}

static void widen_halves(const uint16_t *panel, float *y, size_t width, size_t depth) {
    td_convert_c.from_half(panel, y, width * depth);
}

void td_multiply_halves(const td_dense *dense, const td_operand *x, td_gemm *gemm, size_t start,
                        void *scratch) {
    (void)x, (void)start;
    const td_widening_kernels *kernels = td_widening_for(dense->layer.tier);
    if (kernels->multiply_halves)
        kernels->multiply_halves(gemm);
    else
        multiply_widened(dense, gemm, widen_halves, NULL, scratch);
}

void td_multiply_bfloats(const td_dense *dense, const td_operand *x, td_gemm *gemm, size_t start,
                         void *scratch) {
    (void)x, (void)start;
    multiply_widened(dense, gemm, td_widening_for(dense->layer.tier)->bfloats, NULL, scratch);
}

void td_multiply_bytes(const td_dense *dense, const td_operand *x, td_gemm *gemm, size_t start,
                       void *scratch) {
    (void)x, (void)start;
    multiply_widened(dense, gemm, NULL, td_widening_for(dense->layer.tier)->bytes, scratch);
}

void td_multiply_nibbles(const td_dense *dense, const td_operand *x, td_gemm *gemm, size_t start,
                         void *scratch) {
    (void)x, (void)start;
    const td_widening_kernels *kernels = td_widening_for(dense->layer.tier);
    multiply_widened(dense, gemm, NULL, dense->layer.levels ? kernels->levels : kernels->nibbles,
                     scratch);
}
