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

/* What half a vector of columns needs, loaded once for all the rows. */
typedef struct half_factors {
    vd bias, scales;
    unsigned_longs mantissas, halves;
    longs shifts;
} half_factors;

TD_INLINE half_factors load_factors(const td_integer_stage *stage, size_t column) {
    half_ints mantissas = ((load_half(stage->mantissas + column) >> 15) + 1) >> 1;
    half_ints bits = 14 - load_half(stage->shifts + column);
    longs below = CONVERT(bits & (bits > 0), longs);
    return (half_factors){
        .bias = (vd)vi_load(stage->bias + column),
        .scales = (vd)vi_load(stage->scales + column),
        .mantissas = (unsigned_longs)CONVERT(mantissas - (mantissas >> 15), longs),
        .halves = ((unsigned_longs){0} + 1) << (unsigned_longs)below,
        .shifts = below + 1,
    };
}

/* What is left for 32-bit lanes: a float to round, a sum to scale, or the scaled sum. */
TD_INLINE half_ints finish_half(const td_sums *sums, const half_factors *factors, size_t at,
                                td_rounding rounding) {
    vd sum = factors->bias + vd_from_ints(sums->low + at);
    if (sums->high)
        sum += vd_from_ints(sums->high + at) * 256.0;
    if (rounding == TD_ROUND_FLOAT)
        return (half_ints)(CONVERT(sum, half_floats) * CONVERT(factors->scales, half_floats));
    if (rounding == TD_ROUND_DOUBLE) {
        /* Doubling is exact, so the truncated double tells which half the fraction is in. */
        vd scaled = limited(sum * factors->scales);
        return CONVERT(scaled + scaled, half_ints) - CONVERT(scaled, half_ints);
    }
    longs whole = CONVERT(sum, longs);
    if (rounding != TD_ROUND_FIXED_WIDE)
        return CONVERT(whole, half_ints);
    whole =
        (longs)((unsigned_longs)whole * factors->mantissas + factors->halves) >> factors->shifts;
    /* Whatever a float cannot hold exactly is far out of range. */
    return (half_ints)CONVERT(whole, half_floats);
}

TD_INLINE void finish_rows(td_sums sums, td_integer_stage stage, uint8_t *y, size_t y_stride,
                           td_rounding rounding) {
    vi min = vi_splat(stage.min), max = vi_splat(stage.max);
    for (size_t i = 0; i < sums.count; i += TD_LANES) {
        size_t count = TD_MIN(TD_LANES, sums.count - i), column = sums.first + i;
        half_factors low = load_factors(&stage, column), high = load_factors(&stage, column + HALF);
        for (size_t row = 0; row < sums.rows; row++) {
            size_t at = row * sums.stride + i;
            uint8_t *to = y + row * y_stride;
            vi value = vi_join(finish_half(&sums, &low, at, rounding),
                               finish_half(&sums, &high, at + HALF, rounding));
            if (rounding == TD_ROUND_NONE) {
                vi_store_part(to + 4 * i, value, count);
                continue;
            }
            if (rounding == TD_ROUND_FIXED)
                value = vi_limited(vi_scale_exact(value, vi_load(stage.mantissas + column),
                                                  vi_load(stage.shifts + column)));
            else if (rounding != TD_ROUND_DOUBLE)
                value = vf_to_int(vf_limited((vf)value));
            value = vi_min(vi_max(value + stage.zero_point, min), max);
            if (stage.storage == TD_STORED_I16)
                vi_store_16_part(to + 2 * i, value, count);
            else
                vi_store_8_part(to + i, value, count);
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

TD_INLINE vf real_of(vi sums, vu column_sums, int32_t zero, vf scales, vf bias) {
    return vf_from_int((vi)((vu)sums - column_sums * (uint32_t)zero)) * scales + bias;
}

/* A vector of columns from each of some rows is one run for the function. */
__attribute__((noinline)) static void finish_fused(td_sums sums, td_real_stage stage, uint8_t *y,
                                                   size_t y_stride) {
    enum { RUN_ROWS = 16 };
    vf min = vf_splat(stage.min), max = vf_splat(stage.max), values[RUN_ROWS];
    for (size_t top = 0; top < sums.rows; top += RUN_ROWS) {
        size_t rows = TD_MIN(RUN_ROWS, sums.rows - top);
        for (size_t i = 0; i < sums.count; i += TD_LANES) {
            size_t column = sums.first + i, count = TD_MIN(TD_LANES, sums.count - i);
            vu column_sums = (vu)vi_load(stage.column_sums + column);
            vf scales = vf_load(stage.column_scales + column), bias = vf_load(stage.bias + column);
            for (size_t row = top; row < top + rows; row++) {
                vf value = real_of(vi_load(sums.low + row * sums.stride + i), column_sums,
                                   stage.row_zeros[row * stage.row_step],
                                   stage.row_scales[row * stage.row_step] * scales, bias);
                if (stage.fused.residual)
                    value += vf_load(stage.fused.residual + row * (y_stride / sizeof(float)) + i);
                values[row - top] = vf_clamp(value, min, max);
            }
            if (stage.fused.function)
                stage.fused.function((float *)values, (float *)values, rows * TD_LANES, 1, 1);
            for (size_t row = top; row < top + rows; row++)
                vf_store_part(y + row * y_stride + i * sizeof(float), values[row - top], count);
        }
    }
}

static void finish_real(const td_sums *sums, const td_real_stage *stage, void *y, size_t y_stride) {
    if (td_is_fused(stage->fused)) {
        finish_fused(*sums, *stage, y, y_stride);
        return;
    }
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
            vf value = real_of(vi_load(from), column_sums, *zero, *row_scale * scales, bias);
            vf_store_part(to, vf_clamp(value, min, max), count);
            zero += step;
            row_scale += step;
        }
    }
}

TD_TIER_KERNELS(output_stage) = {finish_integer, finish_real};
