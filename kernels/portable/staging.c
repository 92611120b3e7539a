#include "kernels/staging.h"

#include "kernels/bfloat.h"
#include "kernels/fixed_point.h"

static uint8_t source_byte(const td_staging *staging, const void *x, size_t i) {
    if (staging->from == TD_FROM_BYTES)
        return ((const uint8_t *)x)[i];
    if (staging->from != TD_FROM_REALS)
        return (uint8_t)(((const uint16_t *)x)[i] >> (staging->from == TD_FROM_HIGH_BYTES ? 8 : 0));
    float value = ((const float *)x)[i];
    float scaled =
        staging->divides ? value / staging->factor : value * staging->factor + staging->offset;
    return (uint8_t)td_round_clamped(staging->ties_away ? roundf(scaled) : scaled,
                                     staging->zero_point, INT8_MIN, INT8_MAX);
}

static void stage(const td_staging *staging, const void *x, void *y, const td_runs *runs) {
    for (size_t run = 0; run < runs->runs; run++) {
        const void *from = (const char *)x + run * runs->x_stride;
        void *to = (char *)y + run * runs->y_stride;
        for (size_t i = 0; i < runs->count; i++) {
            if (staging->from == TD_FROM_REALS_AS_BF16) {
                ((uint16_t *)to)[i] = td_float_to_bfloat(((const float *)from)[i]);
                continue;
            }
            uint8_t byte = source_byte(staging, from, i) ^ staging->flip;
            if (staging->widens)
                ((int16_t *)to)[i] = (int16_t)(byte - staging->zero);
            else
                ((uint8_t *)to)[i] = byte;
        }
    }
}

static void range(const float *x, size_t count, float *min, float *max) {
    *min = *max = 0;
    for (size_t i = 0; i < count; i++) {
        *min = x[i] < *min ? x[i] : *min;
        *max = x[i] > *max ? x[i] : *max;
    }
}

const td_staging_kernels td_staging_c = {stage, range};
