#include "kernels/output_stage.h"

static int32_t finish_one(const td_integer_stage *stage, int64_t sum, size_t column) {
    td_multiplier factor = {stage->mantissas[column], stage->shifts[column]};
    int64_t scaled = 0;
    switch (stage->rounding) {
    case TD_ROUND_FLOAT:
        return td_round_clamped((float)sum * (float)stage->scales[column], stage->zero_point,
                                stage->min, stage->max);
    case TD_ROUND_DOUBLE:
        scaled = llround(TD_CLAMP((double)sum * stage->scales[column], -0x1p20, 0x1p20));
        break;
    case TD_ROUND_FIXED:
        scaled = td_scale_exact((int32_t)sum, factor);
        break;
    case TD_ROUND_FIXED_WIDE:
        scaled = td_scale_exact_wide(sum, factor);
        break;
    case TD_ROUND_NONE:
        return (int32_t)sum;
    }
    return (int32_t)TD_CLAMP(scaled + stage->zero_point, stage->min, stage->max);
}

static void finish_integer(const td_sums *sums, const td_integer_stage *stage, void *y,
                           size_t y_stride) {
    for (size_t row = 0; row < sums->rows; row++, y = (char *)y + y_stride) {
        for (size_t i = 0; i < sums->count; i++) {
            size_t at = row * sums->stride + i, column = sums->first + i;
            int64_t sum = sums->low[at] + (int64_t)stage->bias[column] +
                          (sums->high ? (int64_t)sums->high[at] * 256 : 0);
            if (stage->rounding == TD_ROUND_NONE)
                ((int32_t *)y)[i] = finish_one(stage, sum, column);
            else
                td_stored_set(y, i, stage->storage, finish_one(stage, sum, column));
        }
    }
}

static void finish_real(const td_sums *sums, const td_real_stage *stage, void *y, size_t y_stride) {
    for (size_t row = 0; row < sums->rows; row++, y = (char *)y + y_stride) {
        uint32_t zero = (uint32_t)stage->row_zeros[row * stage->row_step];
        float row_scale = stage->row_scales[row * stage->row_step];
        for (size_t i = 0; i < sums->count; i++) {
            size_t column = sums->first + i;
            int32_t sum = (int32_t)((uint32_t)sums->low[row * sums->stride + i] -
                                    zero * (uint32_t)stage->column_sums[column]);
            float value =
                (float)sum * (row_scale * stage->column_scales[column]) + stage->bias[column];
            ((float *)y)[i] = td_finish_real(value, stage->min, stage->max, stage->fused,
                                             row * y_stride / sizeof(float) + i);
        }
    }
}

const td_output_stage_kernels td_output_stage_c = {finish_integer, finish_real};
