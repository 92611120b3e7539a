/* Elementary functions on whole vectors. Each is within a few ulp, gives the limit at an infinity
 * and passes NaN on. Coefficients are minimax fits of the relative error. */
#ifndef TD_KERNELS_VECTOR_MATH_H
#define TD_KERNELS_VECTOR_MATH_H

#include <math.h>

#include "kernels/vector/simd.h"

/* ln 2 in two parts, of which the first times a small whole number is exact. */
#define TD_LN2_HIGH 0x1.62e4p-1f
#define TD_LN2_LOW 0x1.7f7d1cp-20f

/* Of (e^r - 1 - r) / r^2, within ln 2 / 2 of zero. */
#define TD_EXP_COEFFICIENTS 0.00138825155f, 0.00836653821f, 0.0416672006f, 0.166665435f, 0.49999997f

TD_INLINE vf vf_horner(vf x, const float *coefficients, size_t count) {
    vf sum = vf_splat(coefficients[0]);
    TD_UNROLL
    for (size_t i = 1; i < count; i++)
        sum = vf_fma(sum, x, vf_splat(coefficients[i]));
    return sum;
}

/* Coefficients start with that of the highest power. */
#define VF_POLYNOMIAL(x, ...)                                                                      \
    vf_horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

TD_INLINE vf vf_copy_sign(vf magnitude, vf sign) {
    return (vf)(((vi)magnitude & INT32_MAX) | ((vi)sign & INT32_MIN));
}

/* Gives the whole number n nearest to sign x / ln 2, and sets `power` to 2^(n + offset): 0 at
 * 2^-127, and infinite at 2^128. */
TD_INLINE vf vf_nearest_power(vf x, float sign, int offset, vf *power) {
    /* Adding this rounds to a whole number, and leaves the biased exponent in the low bits. */
    vf magic = vf_splat(0x1.8p23f + (float)(127 + offset));
    vf n = vf_fma(x, vf_splat(sign * 0x1.715476p0f), magic);
    *power = (vf)((vu)n << 23);
    return n - magic;
}

/* Gives q such that e^x = 2^n (1 + q), and sets `power` to 2^(n + offset). */
TD_INLINE vf vf_exp_parts(vf x, int offset, vf *power) {
    vf n = vf_nearest_power(x, 1, offset, power);
    vf r = vf_fma(n, vf_splat(-TD_LN2_LOW), vf_fma(n, vf_splat(-TD_LN2_HIGH), x));
    return vf_fma(VF_POLYNOMIAL(r, TD_EXP_COEFFICIENTS), r * r, r);
}

/* e^(sign x) is the result times `power`, for exponents from -88 to 89. With ln 2 in one part, the
 * error grows to 2 ulp more at the ends: for callers that add the result to 1 or more. */
TD_INLINE vf vf_exp_factors(vf x, float sign, vf *power) {
    vf r = vf_fma(vf_nearest_power(x, sign, 0, power), vf_splat((float)-M_LN2), sign * x);
    return VF_POLYNOMIAL(r, TD_EXP_COEFFICIENTS, 1.0f, 1.0f);
}

/* 1 + e^-x */
TD_INLINE vf vf_logistic_divisor(vf x) {
    vf power, rest = vf_exp_factors(vf_clamp(x, vf_splat(-89.0f), vf_splat(32.0f)), -1, &power);
    return vf_fma(rest, power, vf_splat(1.0f));
}

/* Results below 2^-125 may be 0: subnormal numbers are slow on many cores. */
TD_INLINE vf vf_exp(vf x) {
    vf half_power;
    vf q = vf_exp_parts(vf_clamp(x, vf_splat(-87.4f), vf_splat(89.0f)), -1, &half_power);
    return vf_fma(q, vf_splat(2.0f), vf_splat(2.0f)) * half_power;
}

/* e^x - 1, for x <= 0. */
TD_INLINE vf vf_expm1_negative(vf x) {
    vf power;
    vf q = vf_exp_parts(vf_max_keeping_nan(vf_splat(-20.0f), x), 0, &power);
    return vf_fma(q, power, power - 1.0f);
}

TD_INLINE vf vf_log(vf x) {
    vi tiny = x < 0x1p-126f;
    vu bits = (vu)vf_select(tiny, x * 0x1p24f, x);
    /* x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2. */
    vi exponent = (vi)(bits - 0x3f3504f3u) >> 23;
    vf f = (vf)(bits - ((vu)exponent << 23)) - 1.0f;
    vf n = vf_from_int(exponent - (tiny & 24));
    vf p = VF_POLYNOMIAL(f, -0.0762478858f, 0.129076883f, -0.132433936f, 0.141813442f,
                         -0.166089758f, 0.200019956f, -0.250015885f, 0.333333254f, -0.499999881f);
    vf y = vf_fma(n, vf_splat(TD_LN2_HIGH), vf_fma(n, vf_splat(TD_LN2_LOW), vf_fma(p, f * f, f)));
    /* Infinity and NaN stand for themselves, and setting every bit makes a NaN. */
    vf special = vf_select(x == 0.0f, vf_splat(-INFINITY), (vf)((vi)x | (x < 0.0f)));
    return vf_select((x > 0.0f) & (x < INFINITY), y, special);
}

TD_INLINE vf vf_tanh(vf x) {
    vf e = vf_expm1_negative(vf_abs(x) * -2.0f);
    return vf_copy_sign(e / (e + 2.0f), x);
}

TD_INLINE vf vf_sigmoid(vf x) {
    return 1.0f / vf_logistic_divisor(x);
}

/* From here on, erf rounds to 1. */
#define TD_ERF_REACH 3.92f

/* factor * erf(x) / x, given the square of an x within that reach. */
TD_INLINE vf vf_erf_ratio(vf square, float factor) {
    return VF_POLYNOMIAL(square, factor * 2.05009496e-06f, factor * 0.000284882437f,
                         factor * 0.00376559375f, factor * 0.052748654f, factor * 0.19040589f,
                         factor * 1.12837911f) /
           VF_POLYNOMIAL(square, 3.80917772e-05f, 0.00116253027f, 0.014969171f, 0.114108883f,
                         0.502075553f, 1.0f);
}

TD_INLINE vf vf_erf(vf x) {
    vf one = vf_splat(1.0f), size = vf_abs(x);
    vf near = vf_min_keeping_nan(one, size * vf_erf_ratio(x * x, 1));
    return vf_copy_sign(vf_select(size > TD_ERF_REACH, one, near), x);
}

#endif
