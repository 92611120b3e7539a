#include "kernels/attention.h"

#include <float.h>

#include "kernels/bfloat.h"

static void weigh(const td_weighing *self) {
    for (size_t row = 0; row < self->rows; row++) {
        float *x = self->scores + row * self->stride, most = -INFINITY;
        for (size_t i = 0; i < self->count; i++) {
            x[i] *= self->scale;
            if (self->terms)
                x[i] += self->terms[row * self->term_stride + i];
            most = fmaxf(most, x[i]);
        }
        double sum = 0;
        for (size_t i = 0; i < self->count; i++) {
            x[i] = expf(self->factor * (x[i] - most));
            x[i] = x[i] < FLT_MIN ? 0 : x[i];
            sum += x[i];
        }
        self->inverses[row] = (float)(1 / sum);
        for (size_t i = 0; self->as_bfloats && i < td_round_up(self->count, 2); i++) {
            uint16_t narrow = i < self->count ? td_float_to_bfloat(x[i]) : 0;
            memcpy((char *)x + i * sizeof narrow, &narrow, sizeof narrow);
        }
    }
}

static void scale_rows(float *y, size_t stride, size_t rows, size_t count, const float *factors) {
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < count; i++)
            y[row * stride + i] *= factors[row];
}

static void pair_rows(const float *x, size_t stride, size_t rows, size_t count, uint32_t *y) {
    for (size_t row = 0; row < rows; row += 2) {
        for (size_t i = 0; i < count; i++) {
            uint32_t high = row + 1 < rows ? td_float_to_bfloat(x[(row + 1) * stride + i]) : 0;
            *y++ = high << 16 | td_float_to_bfloat(x[row * stride + i]);
        }
    }
}

static float larger(float a, float b) {
    return isnan(a) || a > b ? a : b;
}

static float largest(const float *x, size_t count) {
    float found = -INFINITY;
    for (size_t i = 0; i < count; i++)
        found = larger(found, x[i]);
    return found;
}

static float magnitude(const float *x, size_t stride, size_t rows, size_t count) {
    float found = 0;
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < count; i++)
            found = larger(found, fabsf(x[row * stride + i]));
    return found;
}

const td_attention_kernels td_attention_c = {weigh, scale_rows, pair_rows, largest, magnitude};
