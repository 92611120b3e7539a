#include "kernels/output_stage.h"

#include "kernels/vector/stored.h"

/* As many lanes as `vi`, in two registers. They stay inside one function: passing them is an ABI
 * matter that compilers warn about. */
typedef double doubles __attribute__((vector_size(2 * TD_VECTOR_BYTES)));
typedef int64_t longs __attribute__((vector_size(2 * TD_VECTOR_BYTES)));
typedef uint64_t unsigned_longs __attribute__((vector_size(2 * TD_VECTOR_BYTES)));

#define CONVERT __builtin_convertvector

/* Without the zero point, and within TD_STORED_LIMIT unless nothing is rounded. */
TD_INLINE vi finish_lanes(const td_sums *sums, const td_integer_stage *stage, size_t at,
                          size_t column, td_rounding rounding) {
    doubles sum, scales;
    memcpy(&sum, stage->bias + column, sizeof sum);
    memcpy(&scales, stage->scales + column, sizeof scales);
    sum += CONVERT(vi_load(sums->low + at), doubles);
    if (sums->high)
        sum += CONVERT(vi_load(sums->high + at), doubles) * 256.0;
    if (rounding == TD_ROUND_FLOAT)
        return vf_to_int(vf_limited(CONVERT(sum, vf) * CONVERT(scales, vf)));
    if (rounding == TD_ROUND_DOUBLE) {
        doubles scaled = sum * scales;
        vf rough = CONVERT(scaled, vf);
        vi is_small = vf_abs(rough) < (float)TD_STORED_LIMIT;
        scaled = (doubles)((longs)scaled & CONVERT(is_small, longs));
        /* Doubling is exact, so the truncated double tells which half the fraction is in. */
        vi rounded = CONVERT(scaled + scaled, vi) - CONVERT(scaled, vi);
        return vi_select(is_small, rounded, vf_to_int(vf_limited(rough)));
    }
    longs whole = CONVERT(sum, longs);
    vi mantissa = vi_load(stage->mantissas + column), shift = vi_load(stage->shifts + column);
    if (rounding == TD_ROUND_NONE)
        return CONVERT(whole, vi);
    if (rounding == TD_ROUND_FIXED)
        return vi_limited(vi_scale_exact(CONVERT(whole, vi), mantissa, shift));
    mantissa = vi_min(((mantissa >> 15) + 1) >> 1, vi_splat(INT16_MAX));
    longs bits = CONVERT(vi_max(15 - shift, vi_splat(1)), longs);
    unsigned_longs half = ((unsigned_longs){0} + 1) << (unsigned_longs)(bits - 1);
    whole =
        (longs)((unsigned_longs)whole * (unsigned_longs)CONVERT(mantissa, longs) + half) >> bits;
    vi low = CONVERT(whole, vi), high = CONVERT(whole >> 32, vi);
    return vi_limited(vi_select(high == low >> 31, low, (high >> 31) ^ INT32_MAX));
}

TD_INLINE void finish_rows(td_sums sums, td_integer_stage stage, uint8_t *y, size_t y_stride,
                           td_rounding rounding) {
    vi min = vi_splat(stage.min), max = vi_splat(stage.max);
    for (size_t row = 0; row < sums.rows; row++, y += y_stride) {
        for (size_t i = 0; i < sums.count; i += TD_LANES) {
            size_t count = TD_MIN(TD_LANES, sums.count - i);
            vi value = finish_lanes(&sums, &stage, row * sums.stride + i, sums.first + i, rounding);
            if (rounding == TD_ROUND_NONE) {
                vi_store_part(y + 4 * i, value, count);
                continue;
            }
            value = vi_min(vi_max(value + stage.zero_point, min), max);
            if (stage.storage == TD_STORED_I16)
                vi_store_16_part(y + 2 * i, value, count);
            else
                vi_store_8_part(y + i, value, count);
        }
    }
}

static void finish_integer(const td_sums *sums, const td_integer_stage *stage, void *y,
                           size_t y_stride) {
    switch (stage->rounding) {
    case TD_ROUND_FLOAT:
        finish_rows(*sums, *stage, y, y_stride, TD_ROUND_FLOAT);
        break;
    case TD_ROUND_DOUBLE:
        finish_rows(*sums, *stage, y, y_stride, TD_ROUND_DOUBLE);
        break;
    case TD_ROUND_FIXED:
        finish_rows(*sums, *stage, y, y_stride, TD_ROUND_FIXED);
        break;
    case TD_ROUND_FIXED_WIDE:
        finish_rows(*sums, *stage, y, y_stride, TD_ROUND_FIXED_WIDE);
        break;
    case TD_ROUND_NONE:
        finish_rows(*sums, *stage, y, y_stride, TD_ROUND_NONE);
        break;
    }
}

static void finish_real(const td_sums *sums, const td_real_stage *stage, void *y, size_t y_stride) {
    vf min = vf_splat(stage->min), max = vf_splat(stage->max);
    for (size_t i = 0; i < sums->count; i += TD_LANES) {
        size_t column = sums->first + i, count = TD_MIN(TD_LANES, sums->count - i);
        vu column_sums = (vu)vi_load(stage->column_sums + column);
        vf scales = vf_load(stage->column_scales + column), bias = vf_load(stage->bias + column);
        const int32_t *from = sums->low + i, *zero = stage->row_zeros;
        const float *row_scale = stage->row_scales;
        size_t step = stage->row_step, stride = sums->stride;
        uint8_t *to = (uint8_t *)y + i * sizeof(float);
        for (size_t rows = sums->rows; rows; rows--, from += stride, to += y_stride) {
            vi sum = (vi)((vu)vi_load(from) - column_sums * (uint32_t)*zero);
            vf value = vf_from_int(sum) * (*row_scale * scales) + bias;
            vf_store_part(to, vf_clamp(value, min, max), count);
            zero += step;
            row_scale += step;
        }
    }
}

TD_TIER_KERNELS(output_stage) = {finish_integer, finish_real};
