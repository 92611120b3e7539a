#include "kernels/output_stage.h"

#include "kernels/vector/dot.h"
#include "kernels/vector/stored.h"

/* 64-bit arithmetic takes half the lanes at a time. */
enum { HALF = TD_LANES / 2 };
typedef int64_t longs __attribute__((vector_size(TD_VECTOR_BYTES)));
typedef uint64_t unsigned_longs __attribute__((vector_size(TD_VECTOR_BYTES)));
typedef float half_floats __attribute__((vector_size(TD_VECTOR_BYTES / 2)));

#define CONVERT __builtin_convertvector

TD_INLINE half_ints load_half(const int32_t *from) {
    half_ints values;
    memcpy(&values, from, sizeof values);
    return values;
}

TD_INLINE vd limited(vd x) {
    const longs limit = (longs)((vd){0} + (double)TD_STORED_LIMIT);
    longs is_large = (vd)((longs)x & INT64_MAX) > (vd)limit;
    return (vd)(((longs)x & (~is_large | INT64_MIN)) | (limit & is_large));
}

/* What is left for 32-bit lanes: a float to round, a sum to scale, or the scaled sum. */
TD_INLINE half_ints finish_half(const td_sums *sums, const td_integer_stage *stage, size_t at,
                                size_t column, td_rounding rounding) {
    vd sum = (vd)vi_load(stage->bias + column) + vd_from_ints(sums->low + at);
    vd scales = (vd)vi_load(stage->scales + column);
    if (sums->high)
        sum += vd_from_ints(sums->high + at) * 256.0;
    if (rounding == TD_ROUND_FLOAT)
        return (half_ints)(CONVERT(sum, half_floats) * CONVERT(scales, half_floats));
    if (rounding == TD_ROUND_DOUBLE) {
        /* Doubling is exact, so the truncated double tells which half the fraction is in. */
        vd scaled = limited(sum * scales);
        return CONVERT(scaled + scaled, half_ints) - CONVERT(scaled, half_ints);
    }
    longs whole = CONVERT(sum, longs);
    if (rounding != TD_ROUND_FIXED_WIDE)
        return CONVERT(whole, half_ints);
    half_ints mantissa = ((load_half(stage->mantissas + column) >> 15) + 1) >> 1;
    half_ints bits = 14 - load_half(stage->shifts + column);
    mantissa -= mantissa >> 15;
    longs below = CONVERT(bits & (bits > 0), longs);
    unsigned_longs product = (unsigned_longs)whole * (unsigned_longs)CONVERT(mantissa, longs);
    whole = (longs)(product + (((unsigned_longs){0} + 1) << (unsigned_longs)below)) >> (below + 1);
    return CONVERT(limited(CONVERT(whole, vd)), half_ints);
}

/* Without the zero point, and within TD_STORED_LIMIT unless nothing is rounded. */
TD_INLINE vi finish_lanes(const td_sums *sums, const td_integer_stage *stage, size_t at,
                          size_t column, td_rounding rounding) {
    vi value = vi_join(finish_half(sums, stage, at, column, rounding),
                       finish_half(sums, stage, at + HALF, column + HALF, rounding));
    if (rounding == TD_ROUND_FLOAT)
        return vf_to_int(vf_limited((vf)value));
    if (rounding == TD_ROUND_FIXED)
        return vi_limited(vi_scale_exact(value, vi_load(stage->mantissas + column),
                                         vi_load(stage->shifts + column)));
    return value;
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
