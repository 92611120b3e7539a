/* Folds over strided windows: the arithmetic of pooling, reductions and ARG_MAX. */
#ifndef TD_KERNELS_FOLD_H
#define TD_KERNELS_FOLD_H

#include "kernels/elements.h"
#include "kernels/fixed_point.h"
#include "kernels/tier.h"

/* Channel c of output i folds the inputs at
 *
 *   i * output_stride + row * row_stride + column * column_stride + c
 *
 * for every row and column, of which there may be none. Outputs are written densely. */
typedef struct td_fold_shape {
    size_t channels;
    size_t rows, row_stride;
    size_t columns, column_stride;
    size_t outputs, output_stride;
} td_fold_shape;

/* How an integer sum is brought to the output's scale. */
typedef enum td_fold_rounding {
    TD_FOLD_BY_SCALE,      /* td_round_clamped. */
    TD_FOLD_BY_MULTIPLIER, /* td_scale_exact; the sum and the result fit 31 bits. */
    TD_FOLD_BY_DIVISOR,    /* Ties away from zero; the result fits the storage. */
} td_fold_rounding;

typedef struct td_fold_stage {
    td_storage storage; /* Of input and output. */
    float min, max;     /* Clamp every result. Whole and in range for integers. */
    float scale;        /* Multiplies sums. */

    /* For integer sums. */
    int64_t bias; /* Added first. */
    td_fold_rounding rounding;
    td_multiplier multiplier;
    int32_t divisor, zero_point;
} td_fold_stage;

/* Vector tiers need the magnitudes in an integer window, and the bias, to sum to less than this
 * each. Portable C sums in 64 bits. */
enum { TD_FOLD_VECTOR_LIMIT = 1 << 29 };

/* The output may be the input only for a `sum` of one row and one column. */
typedef void td_fold_fn(const td_fold_shape *shape, const td_fold_stage *stage, const void *input,
                        void *output);

/* A search along `length` rows of `channels`, for each of `outputs` such blocks. */
typedef struct td_fold_search {
    td_storage storage;
    size_t outputs, length, channels; /* None is 0. */
    bool smallest;
    bool last; /* Which of equal elements wins. NaN wins only as element 0. */
} td_fold_search;

typedef struct td_fold_kernels {
    td_fold_fn *sum;
    td_fold_fn *root_of_squares; /* Floats only; the scale applies before the root. */
    td_fold_fn *max, *min;       /* These pass over NaN. */
    void (*search)(const td_fold_search *search, const void *input, int32_t *positions);
} td_fold_kernels;

TD_DECLARE_KERNELS(fold);

/* The definition of the integer output stage. */
static inline int32_t td_fold_finish(const td_fold_stage *stage, int64_t sum) {
    int32_t min = (int32_t)stage->min, max = (int32_t)stage->max;
    sum += stage->bias;
    if (stage->rounding == TD_FOLD_BY_SCALE)
        return td_round_clamped((float)sum * stage->scale, stage->zero_point, min, max);
    if (stage->rounding == TD_FOLD_BY_MULTIPLIER)
        sum = td_scale_exact((int32_t)sum, stage->multiplier);
    else
        sum = (sum + (sum < 0 ? -stage->divisor : stage->divisor) / 2) / stage->divisor;
    sum += stage->zero_point;
    return (int32_t)TD_CLAMP(sum, min, max);
}

#endif
