#include "kernels/winograd.h"

#include <string.h>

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

static void spread(const td_winograd *tile, const float *image, float *points) {
    size_t span = tile->side + 2;
    for (size_t c = 0; c < tile->channels; c++) {
        matrix values = {0};
        for (size_t y = tile->top; y < tile->bottom; y++)
            for (size_t x = tile->left; x < tile->right; x++)
                values[y][x] = image[(y - tile->top) * tile->row_stride +
                                     (x - tile->left) * tile->pixel_stride + c];
        transform(&spreading[tile->side / 4], span, span, values);
        for (size_t i = 0; i < span * span; i++)
            points[i * tile->point_stride + c] = values[i / span][i % span];
    }
}

static void gather(const td_winograd *tile, const float *points, float *image) {
    size_t span = tile->side + 2;
    for (size_t c = 0; c < tile->channels; c++) {
        matrix values = {0};
        for (size_t i = 0; i < span * span; i++)
            values[i / span][i % span] = points[i * tile->point_stride + c];
        transform(&gathering[tile->side / 4], tile->side, span, values);
        for (size_t y = 0; y < tile->bottom; y++)
            for (size_t x = 0; x < tile->right; x++)
                image[y * tile->row_stride + x * tile->pixel_stride + c] =
                    td_clamp_real(values[y][x] + tile->bias[c], tile->min, tile->max);
    }
}

const td_winograd_kernels td_winograd_c = {spread, gather};
