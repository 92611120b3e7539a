/* Conversions between floats, integers and binary16. `y` may be `x` where their elements
 * have the same size. */
#ifndef TD_KERNELS_CONVERT_H
#define TD_KERNELS_CONVERT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/fixed_point.h"
#include "kernels/tier.h"

/* How a quantised value is stored. */
typedef enum td_storage {
    TD_STORED_U8,
    TD_STORED_I8,
    TD_STORED_I16,
    TD_STORAGE_COUNT,
    TD_STORED_F32 = TD_STORAGE_COUNT, /* Only for the kernels that use kernels/elements.h. */
} td_storage;

static inline size_t td_stored_size(td_storage storage) {
    return storage == TD_STORED_F32 ? 4 : storage == TD_STORED_I16 ? 2 : 1;
}

static inline int32_t td_stored_min(td_storage storage) {
    return storage == TD_STORED_U8 ? 0 : storage == TD_STORED_I8 ? INT8_MIN : INT16_MIN;
}

static inline int32_t td_stored_max(td_storage storage) {
    return td_stored_min(storage) + (storage == TD_STORED_I16 ? UINT16_MAX : UINT8_MAX);
}

static inline int32_t td_stored_get(const void *values, size_t index, td_storage storage) {
    return storage == TD_STORED_U8   ? ((const uint8_t *)values)[index]
           : storage == TD_STORED_I8 ? ((const int8_t *)values)[index]
                                     : ((const int16_t *)values)[index];
}

static inline void td_stored_set(void *values, size_t index, td_storage storage, int32_t value) {
    if (storage == TD_STORED_I16)
        ((int16_t *)values)[index] = (int16_t)value;
    else
        ((uint8_t *)values)[index] = (uint8_t)value;
}

/* real = scale * (stored - zero_point) */
typedef struct td_affine {
    td_storage storage;
    float scale;
    int32_t zero_point;
} td_affine;

/* y = (x - from.zero_point) * factor + to.zero_point, saturated. The scales are not read. */
typedef struct td_rescale {
    td_affine from, to;
    float factor;
    td_multiplier multiplier; /* Takes the factor's place if `exact`. */
    bool exact;
} td_rescale;

/* Where the sum of the squares is too small or too large for a float, it is taken in double. */
#define TD_LEAST_SQUARE 0x1p-100f
static inline float td_magnitude(float real, float imaginary) {
    float square = real * real + imaginary * imaginary;
    if (square >= TD_LEAST_SQUARE && square < INFINITY)
        return sqrtf(square);
    return (float)sqrt((double)real * real + (double)imaginary * imaginary);
}

typedef struct td_convert_kernels {
    /* Divides by the scale and saturates. Ties go to even, or if `exact` away from zero. NaN gives
     * the type's minimum. */
    void (*quantise)(const float *x, void *y, size_t count, const td_affine *to, bool exact);
    void (*dequantise)(const void *x, float *y, size_t count, const td_affine *from);
    void (*requantise)(const void *x, void *y, size_t count, const td_rescale *rescale);
    /* Between int8 and uint8 with zero points 128 apart. */
    void (*flip_sign)(const uint8_t *x, uint8_t *y, size_t count);
    void (*from_half)(const uint16_t *x, float *y, size_t count);
    void (*to_half)(const float *x, uint16_t *y, size_t count);
    void (*from_int)(const int32_t *x, float *y, size_t count);
    /* Truncates and saturates. NaN gives 0. */
    void (*to_int)(const float *x, int32_t *y, size_t count);
    /* Of complex numbers, as td_magnitude gives it. */
    void (*magnitude)(const float *pairs, float *y, size_t count);
} td_convert_kernels;

TD_DECLARE_KERNELS(convert);

#endif
