/* Softmax along the lines of a tensor. `y` may be `x` where their elements have the same size. */
#ifndef TD_KERNELS_SOFTMAX_H
#define TD_KERNELS_SOFTMAX_H

#include "kernels/elements.h"
#include "kernels/fixed_math.h"

enum { TD_SOFTMAX_TABLE_SIZE = 513 };

/* Quantised softmax follows TFLite: an element's exponential is an integer that depends only on
 * how far it lies below the largest of its line, and these are summed exactly. */
typedef struct td_softmax {
    td_storage from, to;
    /* For 8 bits, e^(-distance * beta * scale) in Q0. For 16, e^x in Q0.15 at even steps from -10
     * to 0, and 1 / (1 + x) likewise from 0 to 1. */
    const int32_t *exps, *reciprocals;
    td_multiplier to_table; /* For 16 bits: from a distance to 65535ths of the table. */

    /* For 8 bits. The exact mode's output spans 0 to 1 whatever these are. */
    bool exact;
    float steps_per_unit;
    int32_t zero_point;
} td_softmax;

typedef struct td_softmax_kernels {
    void (*real)(td_lines lines, float beta, bool logarithm, const float *x, float *y);
    /* `exps` is room for one line, and TD_SLACK more. */
    void (*quantised)(const td_softmax *softmax, td_lines lines, const void *x, void *y,
                      int32_t *exps);
} td_softmax_kernels;

TD_DECLARE_KERNELS(softmax);

/* ---- The definition of the quantised arithmetic ---- */

/* The bits that an 8-bit input's exponential loses in the sum. */
enum { TD_SOFTMAX_SUM_SHIFT = 12 };

static inline int32_t td_softmax_summand(td_storage from, int32_t exp) {
    return from == TD_STORED_I16 ? exp : td_shift_right_round(exp, TD_SOFTMAX_SUM_SHIFT);
}

/* `position` is clamped to 0..65535. */
static inline int32_t td_softmax_interpolate(const int32_t *table, int64_t position) {
    position = TD_CLAMP(position, 0, UINT16_MAX);
    const int32_t *at = table + (position >> 7);
    return at[0] + (((at[1] - at[0]) * (int32_t)(position & 127) + 64) >> 7);
}

static inline int32_t td_softmax_exp(const td_softmax *softmax, td_storage from, int32_t distance) {
    if (from != TD_STORED_I16)
        return softmax->exps[distance];
    return td_softmax_interpolate(
        softmax->exps, UINT16_MAX + (int64_t)td_scale_exact(-distance, softmax->to_table));
}

/* What turns the exponentials of one line into its outputs. */
typedef struct td_softmax_share {
    float factor;
    int32_t mantissa, right;
} td_softmax_share;

static inline td_softmax_share td_softmax_share_of(const td_softmax *softmax, int64_t sum) {
    if (softmax->from != TD_STORED_I16 && !softmax->exact)
        return (td_softmax_share){.factor = softmax->steps_per_unit /
                                            (float)(sum << TD_SOFTMAX_SUM_SHIFT)};
    /* sum = 2^top * (1 + fraction), with the fraction in Q0. */
    int top = 63 - __builtin_clzll((uint64_t)sum);
    int32_t fraction = (int32_t)(((uint64_t)sum << (63 - top) >> 32) & INT32_MAX);
    td_softmax_share share = {0};
    if (softmax->from == TD_STORED_I16) {
        share.mantissa = td_softmax_interpolate(softmax->reciprocals, ((fraction >> 14) + 1) >> 1);
        share.right = top;
    } else {
        share.mantissa = td_fixed_reciprocal(fraction);
        share.right = top + TD_SOFTMAX_SUM_SHIFT - 8 * (int)td_stored_size(softmax->to);
    }
    /* Past this every output rounds to zero. */
    return share.right > 31 ? (td_softmax_share){.right = 1} : share;
}

static inline int32_t td_softmax_output(const td_softmax *softmax, td_softmax_share share,
                                        int32_t exp) {
    int32_t min = td_stored_min(softmax->to), max = td_stored_max(softmax->to);
    if (softmax->from != TD_STORED_I16 && !softmax->exact)
        return td_round_clamped((float)exp * share.factor, softmax->zero_point, min, max);
    int32_t value =
        softmax->from == TD_STORED_I16
            ? td_shift_right_round(exp * share.mantissa, share.right)
            : td_shift_right_round(td_mul_high_round(exp, share.mantissa), share.right) + min;
    return TD_MIN(value, max);
}

#endif
