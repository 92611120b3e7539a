#include "kernels/winograd.h"

#include <string.h>

#include "base/half.h"
#include "kernels/bfloat.h"

enum { GROUP = TD_WINOGRAD_GROUP };

typedef float matrix[TD_WINOGRAD_MAX_SPAN][TD_WINOGRAD_MAX_SPAN];

#define A TD_WINOGRAD_NEAR
#define B TD_WINOGRAD_FAR

/* By side / 4. */
// clang-format off
static const matrix spreading[] = {
    {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}},
    {{A * A * B * B, 0,             -A * A - B * B, 0,              1, 0},
     {0,             -A * B * B,    -B * B,         A,              1, 0},
     {0,             A * B * B,     -B * B,         -A,             1, 0},
     {0,             -B * A * A,    -A * A,         B,              1, 0},
     {0,             B * A * A,     -A * A,         -B,             1, 0},
     {0,             A * A * B * B, 0,              -A * A - B * B, 0, 1}},
};
static const matrix gathering[] = {
    {{1, 1, 1, 0}, {0, 1, -1, 1}},
    {{1, 1,         1,          1,         1,          0},
     {0, A,         -A,         B,         -B,         0},
     {0, A * A,     A * A,      B * B,     B * B,      0},
     {0, A * A * A, -A * A * A, B * B * B, -B * B * B, 1}},
};
// clang-format on

/* values = factors * values * factors', for `rows` by `span` factors. */
static void transform(const matrix *factors, size_t rows, size_t span, matrix values) {
    for (int pass = 0; pass < 2; pass++) {
        matrix turned = {0};
        for (size_t i = 0; i < rows; i++)
            for (size_t k = 0; k < span; k++)
                for (size_t j = 0; (*factors)[i][k] != 0 && j < span; j++)
                    turned[j][i] += (*factors)[i][k] * values[k][j];
        memcpy(values, turned, sizeof turned);
    }
}

static void put(void *words, size_t word, size_t half, bool as_bf16, float value) {
    if (as_bf16)
        ((uint16_t *)words)[2 * word + half] = td_float_to_bfloat(value);
    else
        ((float *)words)[word] = value;
}

static void spread(const td_winograd_block *block, const float *image, float *points) {
    size_t span = block->side + 2;
    for (size_t t = 0; t < block->count; t++) {
        td_winograd_tile tile = block->tiles[t];
        for (size_t c = 0; c < block->channels; c++) {
            matrix values = {0};
            for (size_t y = tile.top; y < tile.bottom; y++)
                for (size_t x = tile.left; x < tile.right; x++)
                    values[y][x] = image[tile.offset + (y - tile.top) * block->row_stride +
                                         (x - tile.left) * block->pixel_stride + c];
            transform(&spreading[block->side / 4], span, span, values);
            size_t word = c >> block->as_bf16;
            size_t at = (word / GROUP * block->count + t) * GROUP + word % GROUP;
            for (size_t i = 0; i < span * span; i++)
                put(points, i * block->point_stride + at, c % 2, block->as_bf16,
                    values[i / span][i % span]);
        }
    }
}

static float tap_at(const td_winograd_filters *filters, size_t input, size_t tap, size_t output) {
    size_t at = (input * 9 + tap) * filters->width + output;
    if (filters->type == TD_TAPS_FP32)
        return ((const float *)filters->taps)[at];
    const uint16_t *taps = filters->taps;
    if (filters->type == TD_TAPS_FP16)
        return td_half_to_float(taps[at]);
    return td_bfloat_to_float(
        taps[2 * ((input / 2 * 9 + tap) * filters->width + output) + input % 2]);
}

static float value_at(size_t side, size_t point, const float taps[3]) {
    float place = td_winograd_place(side, point);
    return point == side + 1 ? taps[2] : taps[0] + place * (taps[1] + place * taps[2]);
}

static void spread_filters(const td_winograd_filters *filters, float *points) {
    for (size_t input = 0; input < filters->inputs; input++) {
        for (size_t output = 0; output < filters->width; output++) {
            float across[3];
            for (size_t x = 0; x < 3; x++) {
                float down[3];
                for (size_t y = 0; y < 3; y++)
                    down[y] = tap_at(filters, input, 3 * y + x, output);
                across[x] = value_at(filters->side, filters->row, down);
            }
            size_t at = (input >> filters->as_bf16) * filters->width + output;
            for (size_t x = 0; x < filters->side + 2; x++)
                put(points, x * filters->point_stride + at, input % 2, filters->as_bf16,
                    value_at(filters->side, x, across));
        }
    }
}

static float dot(const float *a, const float *b, bool as_bf16) {
    if (!as_bf16)
        return *a * *b;
    uint16_t left[2], right[2];
    memcpy(left, a, sizeof left);
    memcpy(right, b, sizeof right);
    return td_bfloat_to_float(left[0]) * td_bfloat_to_float(right[0]) +
           td_bfloat_to_float(left[1]) * td_bfloat_to_float(right[1]);
}

static void multiply(const td_winograd_product *product) {
    for (size_t point = 0; point < product->points; point++) {
        const float *filters = product->filters + point * product->filter_stride;
        float *sum = product->sums + point * product->sum_stride;
        for (size_t t = 0; t < product->tiles; t++) {
            const float *x = product->x + point * product->x_stride + t * GROUP;
            for (size_t n = 0; n < product->width; n++, sum++) {
                *sum = product->adds ? *sum : 0;
                for (size_t k = 0; k < product->words; k++)
                    *sum += dot(x + k / GROUP * product->tiles * GROUP + k % GROUP,
                                filters + k * product->width + n, product->as_bf16);
            }
        }
    }
}

static void gather(const td_winograd_block *block, const float *sums, float *image) {
    size_t side = block->side, span = side + 2;
    for (size_t t = 0; t < block->count; t++) {
        td_winograd_tile tile = block->tiles[t];
        for (size_t c = 0; c < block->channels; c++) {
            matrix values = {0};
            for (size_t i = 0; i < span * span; i++)
                values[i / span][i % span] =
                    (float)(sums[i * block->point_stride + t * block->width + c] /
                            td_winograd_divisor(side, i / span) /
                            td_winograd_divisor(side, i % span));
            transform(&gathering[side / 4], side, span, values);
            for (size_t y = 0; y < tile.bottom; y++) {
                for (size_t x = 0; x < tile.right; x++) {
                    size_t at = tile.offset + y * block->row_stride + x * block->pixel_stride + c;
                    image[at] = td_finish_real(values[y][x] + block->bias[c], block->min,
                                               block->max, block->fused, at);
                }
            }
        }
    }
}

const td_winograd_kernels td_winograd_c = {
    .lanes = 1,
    .panel = 8,
    .takes_bf16 = true,
    .spread = spread,
    .spread_filters = spread_filters,
    .multiply = multiply,
    .gather = gather,
};
