#include "kernels/inner_product.h"

enum { PANEL = 8 };

static td_inner_moments stage(const float *x, const float *factors, float *y, size_t count) {
    td_inner_moments moments = {0};
    for (size_t i = 0; i < count; i++) {
        y[i] = x[i] * factors[i];
        moments.squares += y[i] * y[i];
    }
    for (size_t i = 0; i < count; i += TD_INNER_STEPS) {
        float pair = y[i] * y[i + 1];
        moments.pairs += pair;
        moments.pair_squares += pair * pair;
    }
    return moments;
}

static void scale(float *y, float factor, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] *= factor;
}

static const float *weights_of(const td_gemm *gemm, size_t column) {
    size_t lane = column % PANEL;
    return (const float *)gemm->weights + (column - lane) * td_gemm_words(gemm) + lane;
}

static void store(const td_gemm *gemm, size_t row, size_t column, float sum) {
    size_t at = row * gemm->y_stride / sizeof(float) + column - gemm->first;
    sum += gemm->bias ? ((const float *)gemm->bias)[column] : 0;
    ((float *)gemm->y)[at] = td_finish_real(sum, gemm->min, gemm->max, gemm->fused, at);
}

static void multiply(const td_gemm *gemm, td_inner_terms rows, td_inner_terms columns) {
    for (size_t row = 0; row < gemm->rows; row++) {
        const float *x = (const float *)td_gemm_row(gemm, row);
        for (size_t column = gemm->first; column < gemm->end; column++) {
            const float *w = weights_of(gemm, column);
            float sum = -rows.pairs[row] - columns.pairs[column];
            for (size_t k = 0; k < td_gemm_words(gemm); k += TD_INNER_STEPS) {
                sum += (x[k] + w[(k + 1) * PANEL]) * (x[k + 1] + w[k * PANEL]);
                sum += x[k + 2] * w[(k + 2) * PANEL];
                sum += x[k + 3] * w[(k + 3) * PANEL];
            }
            store(gemm, row, column, sum * columns.scales[column] * rows.scales[row]);
        }
    }
}

static void multiply_plainly(const td_gemm *gemm, const float *column_scales) {
    for (size_t row = 0; row < gemm->rows; row++) {
        const float *x = (const float *)td_gemm_row(gemm, row);
        for (size_t column = gemm->first; column < gemm->end; column++) {
            const float *w = weights_of(gemm, column);
            float sum = 0;
            for (size_t k = 0; k < td_gemm_words(gemm); k++)
                sum += x[k] * (w[k * PANEL] * column_scales[column]);
            store(gemm, row, column, sum);
        }
    }
}

const td_inner_product_kernels td_inner_product_c = {
    {.lanes = PANEL, .panel = PANEL}, stage, scale, multiply, multiply_plainly};
