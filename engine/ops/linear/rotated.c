#include "engine/ops/linear/rotated.h"

#include <float.h>
#include <math.h>

#include "kernels/rotation.h"

/* Deeper sums could pass 32 bits, and fewer columns would not repay the rotation. */
enum { MOST_DEPTH = 1 << 16, FEWEST_COLUMNS = 32 };

bool td_suits_rotation(const td_dense *dense, td_format_query *query) {
    const td_dense_shape *shape = &dense->shape;
    (void)query;
    return dense->layer.precision == TD_PRECISION_INT8 && !shape->is_windowed &&
           shape->groups == 1 && shape->segments == 1 &&
           shape->segment_length >= TD_ROTATION_BLOCK && shape->segment_length <= MOST_DEPTH &&
           shape->columns >= FEWEST_COLUMNS && td_fills_words(dense);
}

/* Sets the factor that brings `largest` to `limit`, and gives its inverse. */
static float fit(float largest, float limit, td_staging *staging) {
    bool has_scale = largest >= 256 * FLT_MIN && largest <= FLT_MAX;
    staging->factor = has_scale ? limit / largest : 0;
    return isfinite(largest) ? largest / limit : NAN;
}

float td_rotate_row(const td_dense *dense, const float *x, float *rotated, td_staging *staging) {
    return fit(td_rotation_for(dense->layer.tier)->rotate(x, rotated, dense->shape.segment_length),
               INT8_MAX, staging);
}

int td_stage_rotated(const td_dense *dense, td_staging *planes) {
    uint8_t flip = dense->kernels->dot == TD_DOT_SIGNED_QUADS ? 0 : 0x80;
    planes[0] =
        (td_staging){TD_FROM_REALS, flip, dense->kernels->dot == TD_DOT_PAIRS, .zero = flip};
    return 1;
}

int64_t td_pack_rotated(const td_dense *dense, void *group_weights, size_t n, size_t column) {
    td_tier tier = dense->layer.tier;
    size_t depth = dense->shape.segment_length;
    float *reals = (void *)((uint8_t *)group_weights + dense->group_bytes);
    int8_t *bytes = (void *)(reals + depth);
    for (size_t k = 0; k < depth; k++)
        reals[k] = td_dense_real_weight(dense, column, k);
    bool is_small = dense->kernels == td_gemm_for(tier)->for_small_weights;
    td_staging staging = {.from = TD_FROM_REALS};
    const td_columns *columns = &dense->layer.epilogue.columns;
    columns->scales[n] = fit(td_rotation_for(tier)->rotate(reals, reals, depth),
                             is_small ? TD_SMALL_WEIGHT : INT8_MAX, &staging);
    td_staging_for(tier)->stage(&staging, reals, bytes, &(td_runs){.runs = 1, .count = depth});

    td_packed_column place = td_gemm_column(dense->kernels, n, dense->shape.columns, dense->words);
    int32_t sum = 0;
    for (size_t k = 0; k < depth; k++) {
        if (dense->value_bytes == 1)
            ((int8_t *)group_weights)[4 * td_packed_word(place, k / 4) + k % 4] = bytes[k];
        else
            ((int16_t *)group_weights)[2 * td_packed_word(place, k / 2) + k % 2] =
                (int16_t)bytes[k];
        sum += bytes[k];
    }
    return columns->weight_sums[n] = sum;
}
