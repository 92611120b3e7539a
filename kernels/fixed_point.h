/* The scalar arithmetic that defines requantisation, in both modes. */
#ifndef TD_KERNELS_FIXED_POINT_H
#define TD_KERNELS_FIXED_POINT_H

#include <math.h>
#include <stdint.h>

#include "base/numeric.h"

/* A real factor as mantissa * 2^(shift - 31). */
typedef struct td_multiplier {
    int32_t mantissa; /* 0, or of magnitude 2^30 up to 2^31. */
    int32_t shift;    /* -31 to 30. */
} td_multiplier;

/* Factors that are too small become 0, and those too large, or not finite, the largest. */
static inline td_multiplier td_multiplier_of(double factor) {
    if (!(fabs(factor) < 0x1p30))
        return (td_multiplier){INT32_MAX, 30};
    int shift;
    int64_t mantissa = llround(frexp(factor, &shift) * 0x1p31);
    if (mantissa == (int64_t)1 << 31) {
        mantissa /= 2;
        shift++;
    }
    if (shift < -31)
        return (td_multiplier){0, 0};
    return (td_multiplier){(int32_t)mantissa, TD_MIN(shift, 30)};
}

/* a * b / 2^31, with ties up. */
static inline int32_t td_mul_high_round(int32_t a, int32_t b) {
    int64_t product = ((int64_t)a * b + ((int64_t)1 << 30)) >> 31;
    return (int32_t)TD_MIN(product, INT32_MAX);
}

/* x / 2^bits for 0 to 31 bits, with ties away from zero. */
static inline int32_t td_shift_right_round(int32_t x, int bits) {
    int32_t mask = (int32_t)((1u << bits) - 1);
    return (x >> bits) + ((x & mask) > (mask >> 1) + (x < 0));
}

/* The exact mode's x * factor: rounded twice, as TFLite and NNAPI do. A left shift wraps. */
static inline int32_t td_scale_exact(int32_t x, td_multiplier factor) {
    int32_t widened = (int32_t)((uint32_t)x << TD_MAX(factor.shift, 0));
    return td_shift_right_round(td_mul_high_round(widened, factor.mantissa),
                                TD_MAX(-factor.shift, 0));
}

/* The same for the 48-bit sums of 16-bit layers, which use 16 bits of the mantissa. */
static inline int64_t td_scale_exact_wide(int64_t x, td_multiplier factor) {
    int64_t mantissa = TD_MIN(((int64_t)factor.mantissa + (1 << 15)) >> 16, INT16_MAX);
    int bits = TD_MAX(15 - factor.shift, 1);
    return (int64_t)((uint64_t)x * (uint64_t)mantissa + ((uint64_t)1 << (bits - 1))) >> bits;
}

/* The default mode's last step: `scaled` rounded with ties to even, plus the zero point, inside
 * min..max, which are within 2^22 of the zero point. NaN gives `min`. */
static inline int32_t td_round_clamped(float scaled, int32_t zero_point, int32_t min, int32_t max) {
    float low = (float)(min - zero_point), high = (float)(max - zero_point);
    scaled = scaled > low ? scaled : low;
    scaled = scaled < high ? scaled : high;
    /* Floats near 1.5 * 2^23 are whole numbers, so this rounds without a call into libm. */
    return (int32_t)((scaled + 0x1.8p23f) - 0x1.8p23f) + zero_point;
}

#endif
