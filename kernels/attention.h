/* What attention does round its two matrix products. Strides are in floats. */
#ifndef TD_KERNELS_ATTENTION_H
#define TD_KERNELS_ATTENTION_H

#include <stdbool.h>

#include "kernels/tier.h"

/* Each row of scores has room for a whole number of these. */
enum { TD_SCORE_UNIT = 32 };

/* A softmax that leaves its division for later. With x = scores * scale + terms, rounded twice, a
 * row's weights are e^(factor * (x - its largest x)), or 0 where that is under 2^-126. They take
 * the place of the scores, and may spoil the rest of the row's room. */
typedef struct td_weighing {
    float *scores;
    size_t stride, rows, count;
    float scale;
    const float *terms; /* May be NULL. */
    size_t term_stride;
    float factor;    /* From 2^-120 to 2^120. */
    bool as_bfloats; /* The weights are bf16, with a 0 after an odd count. */
    float *inverses; /* Is given 1 over the sum of each row, which is NaN if any weight is. */
} td_weighing;

/* A weight is 0 if factor * x lies this far below the row's largest. */
#define TD_WEIGHT_REACH 89.0f

typedef struct td_attention_kernels {
    void (*weigh)(const td_weighing *weighing);
    void (*scale_rows)(float *y, size_t stride, size_t rows, size_t count, const float *factors);
    /* Makes a row of `count` words from each two rows, with the first one's bf16 in the low halves.
     * A last row alone is paired with zeros. It may write TD_SLACK bytes more. */
    void (*pair_rows)(const float *x, size_t stride, size_t rows, size_t count, uint32_t *y);
    /* The largest value and the largest magnitude, or NaN if there is one. */
    float (*largest)(const float *x, size_t count);
    float (*magnitude)(const float *x, size_t stride, size_t rows, size_t count);
} td_attention_kernels;

TD_DECLARE_KERNELS(attention);

#endif
