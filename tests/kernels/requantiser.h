/* Random output stages, for the kernels that requantise in registers. */
#ifndef TD_TESTS_KERNELS_REQUANTISER_H
#define TD_TESTS_KERNELS_REQUANTISER_H

#include "kernels/gemm.h"
#include "tests/kernels/check.h"

static inline void lift(td_requantiser *to, size_t count) {
    float *scales = (float *)to->scales, *offsets = check_reals(count, 0, 0);
    for (size_t i = 0; i < count; i++) {
        scales[i] = TD_MAX(scales[i], 0x1p-15f);
        offsets[i] = -0x1p23f * scales[i];
    }
    *to = (td_requantiser){scales, NULL, to->shifts, offsets, .max = UINT8_MAX, .flip = to->flip};
}

/* Powers of two make ties, and the rest spread sums of a few products over the output's range. */
static inline td_requantiser random_requantiser(size_t count, bool exact) {
    bool is_rectified = exact && check_int(0, 1);
    uint8_t zero_point = (uint8_t)check_int(0, is_rectified ? 100 : 255);
    float *scales = check_reals(count, 0.5f, 1);
    int32_t *mantissas = check_bytes(4 * count), *shifts = check_bytes(4 * count);
    for (size_t i = 0; i < count; i++) {
        int exponent = check_int(0, 9) ? check_int(-13, -6)
                                       : check_int(-35, is_rectified ? -3
                                                        : exact      ? 20
                                                                     : -1);
        scales[i] = ldexpf(check_int(0, 3) ? scales[i] : 0.5f, exponent);
        td_multiplier factor = td_multiplier_of(scales[i]);
        mantissas[i] = factor.mantissa;
        shifts[i] = factor.shift;
    }
    td_requantiser to = {
        .scales = scales,
        .mantissas = exact ? mantissas : NULL,
        .shifts = shifts,
        .zero_point = zero_point,
        .is_rectified = is_rectified,
        .min = is_rectified ? zero_point : (uint8_t)(check_int(0, 1) * check_int(0, 100)),
        .max = (uint8_t)(255 - check_int(0, 1) * check_int(0, 100)),
        .flip = (uint8_t)(check_int(0, 1) << 7),
    };
    if (!exact && check_int(0, 1))
        lift(&to, count);
    return to;
}

static inline int32_t *random_ints(size_t count, int32_t min, int32_t max) {
    int32_t *values = check_bytes(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = check_int(min, max);
    return values;
}

/* For sums that go through `to`, which may be NULL. */
static inline int32_t *random_bias(const td_requantiser *to, size_t count) {
    int32_t middle = to && to->offsets ? TD_LIFT : 0;
    return random_ints(count, middle - 9999, middle + 9999);
}

/* Signed bytes as a kernel of `dot` takes them; unsigned quads are 128 higher. */
static inline void *staged_values(const int8_t *values, size_t count, td_dot dot) {
    void *staged = check_bytes(count * (dot == TD_DOT_PAIRS ? 2 : 1));
    for (size_t i = 0; i < count; i++) {
        if (dot == TD_DOT_PAIRS)
            ((int16_t *)staged)[i] = (int16_t)values[i];
        else
            ((uint8_t *)staged)[i] = (uint8_t)(values[i] + (dot == TD_DOT_UNSIGNED_QUADS) * 128);
    }
    return staged;
}

/* For a result of `count` floats. Every tier is given the same function. */
static inline td_fused random_fused(size_t count) {
    return (td_fused){check_int(0, 1) ? check_reals(count, -2, 2) : NULL,
                      check_int(0, 1) ? td_unary_c.real[TD_UNARY_SOFTSIGN] : NULL};
}

#endif
