#include "kernels/gemm.h"

#include <string.h>

#include "kernels/bfloat.h"
#include "kernels/reduced.h"

enum { PANEL = 8 };

/* For bodies whose word_type is a constant. */
#define SPECIALISED static inline __attribute__((always_inline))

typedef enum word_type { REAL, BFLOATS, INTEGERS } word_type;

typedef union sums {
    float real[PANEL];
    uint32_t integer[PANEL];
} sums;

SPECIALISED void add_word(sums *to, const uint8_t *x, const uint8_t *weights, word_type type) {
    if (type == REAL) {
        float value, factors[PANEL];
        memcpy(&value, x, sizeof value);
        memcpy(factors, weights, sizeof factors);
        for (size_t n = 0; n < PANEL; n++)
            to->real[n] += value * factors[n];
    } else if (type == BFLOATS) {
        uint16_t pair[2], factors[PANEL][2];
        memcpy(pair, x, sizeof pair);
        memcpy(factors, weights, sizeof factors);
        for (size_t i = 2; i--;)
            for (size_t n = 0; n < PANEL; n++)
                to->real[n] += td_bfloat_to_float(pair[i]) * td_bfloat_to_float(factors[n][i]);
    } else {
        int16_t pair[2], factors[PANEL][2];
        memcpy(pair, x, sizeof pair);
        memcpy(factors, weights, sizeof factors);
        for (size_t n = 0; n < PANEL; n++)
            to->integer[n] += (uint32_t)(pair[0] * factors[n][0] + pair[1] * factors[n][1]);
    }
}

SPECIALISED sums sum_row(const td_gemm *gemm, size_t row, size_t column, word_type type) {
    size_t words = td_gemm_words(gemm);
    size_t step = gemm->weight_stride ? gemm->weight_stride : sizeof(sums);
    const uint8_t *weights = (const uint8_t *)gemm->weights +
                             4 * column * (gemm->weight_stride ? 1 : words * gemm->segment_count);
    sums total = {0};
    if (gemm->bias)
        memcpy(&total, (const uint32_t *)gemm->bias + column, sizeof total);
    for (size_t n = 0; gemm->row_terms && n < PANEL; n++)
        total.integer[n] +=
            (uint32_t)gemm->row_terms[row] * (uint32_t)gemm->column_terms[column + n];
    for (size_t segment = 0; segment < gemm->segment_count; segment++) {
        const uint8_t *x = td_gemm_row(gemm, row) + gemm->segments[segment];
        for (size_t word = 0; word < words; word++, weights += step)
            add_word(&total, x + 4 * word, weights, type);
    }
    return total;
}

SPECIALISED void multiply(const td_gemm *gemm, word_type type) {
    for (size_t column = gemm->first; column < gemm->end; column += PANEL) {
        for (size_t row = 0; row < gemm->rows; row++) {
            sums total = sum_row(gemm, row, column, type);
            void *y = (char *)gemm->y + row * gemm->y_stride;
            for (size_t n = 0; n < TD_MIN(PANEL, gemm->end - column); n++) {
                size_t at = column + n - gemm->first;
                if (type != INTEGERS)
                    ((float *)y)[at] = td_clamp_real(total.real[n], gemm->min, gemm->max);
                else if (gemm->requantiser)
                    ((uint8_t *)y)[at] =
                        td_requantise(gemm->requantiser, (int32_t)total.integer[n], column + n);
                else
                    ((uint32_t *)y)[at] = total.integer[n];
            }
        }
    }
}

SPECIALISED void multiply_fused(const td_gemm *gemm, word_type type) {
    td_gemm plain = *gemm;
    plain.min = -INFINITY;
    plain.max = INFINITY;
    multiply(&plain, type);
    float *y = gemm->y;
    for (size_t row = 0; row < gemm->rows; row++) {
        size_t at = row * gemm->y_stride / sizeof(float);
        for (size_t end = at + gemm->end - gemm->first; at < end; at++)
            y[at] = td_finish_real(y[at], gemm->min, gemm->max, gemm->fused, at);
    }
}

static void multiply_reals(const td_gemm *gemm) {
    if (td_is_fused(gemm->fused))
        multiply_fused(gemm, REAL);
    else
        multiply(gemm, REAL);
}

static void multiply_bfloats(const td_gemm *gemm) {
    multiply_fused(gemm, BFLOATS);
}

static void multiply_integers(const td_gemm *gemm) {
    multiply(gemm, INTEGERS);
}

const td_gemm_kernels td_gemm_c = {
    .lanes = PANEL,
    .panel = PANEL,
    .dot = TD_DOT_PAIRS,
    .real = multiply_reals,
    .integer = multiply_integers,
};

const td_gemm_kernels td_gemm_bf16_c = {.lanes = PANEL, .panel = PANEL, .real = multiply_bfloats};
