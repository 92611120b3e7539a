/* How the sums of a quantised layer become its output. */
#ifndef TD_KERNELS_OUTPUT_STAGE_H
#define TD_KERNELS_OUTPUT_STAGE_H

#include <string.h>

#include "kernels/convert.h"
#include "kernels/unary.h"

/* The usual case, which kernels do in registers: 32-bit sums to 8 bits. The arrays are indexed like
 * the layer's bias. */
typedef struct td_requantiser {
    const float *scales;               /* Such that a scaled sum fits an int32. */
    const int32_t *mantissas, *shifts; /* If set, these take the place of `scales`. */
    const float *offsets;              /* If set, the sums are lifted; see TD_LIFT. */
    uint8_t zero_point, min, max;      /* As if the output were unsigned. */
    /* With mantissas: `min` is at least the zero point and every factor is below 1/4. Kernels then
     * need not care how negative sums round. */
    bool is_rectified;
    uint8_t flip; /* 0x80 if it is signed. */
} td_requantiser;

/* The same, with the arrays starting at `index`. */
static inline td_requantiser td_requantiser_from(const td_requantiser *to, size_t index) {
    td_requantiser later = *to;
    later.scales += index;
    later.shifts += index;
    later.mantissas = to->mantissas ? to->mantissas + index : NULL;
    later.offsets = to->offsets ? to->offsets + index : NULL;
    return later;
}

/* The bits of the float 2^23. A sum from 0 to 2^23 that starts from them is that float plus the
 * sum, so one multiply-add converts and scales it, with the same rounding. It serves an output
 * whose zero point is its least value and which has no other clamp: negative sums stay negative. */
enum { TD_LIFT = 0x4b000000 };

static inline uint8_t td_requantise(const td_requantiser *to, int32_t sum, size_t index) {
    if (to->offsets) {
        float lifted = 0;
        if (sum > 0)
            memcpy(&lifted, &sum, sizeof lifted);
        float scaled = (float)((double)lifted * to->scales[index] + to->offsets[index]);
        return to->flip ^ (uint8_t)td_round_clamped(scaled, 0, 0, UINT8_MAX);
    }
    if (!to->mantissas)
        return to->flip ^ (uint8_t)td_round_clamped((float)sum * to->scales[index], to->zero_point,
                                                    to->min, to->max);
    int64_t scaled = td_scale_exact(sum, (td_multiplier){to->mantissas[index], to->shifts[index]});
    return to->flip ^ (uint8_t)TD_CLAMP(scaled + to->zero_point, to->min, to->max);
}

/* NaN stays NaN. */
static inline float td_clamp_real(float x, float min, float max) {
    return x < min ? min : x > max ? max : x;
}

/* What a float result may go through besides its clamp: y = function(clamp(x + residual)). */
typedef struct td_fused {
    const float *residual; /* Laid out like y, and apart from it; may be NULL. */
    td_unary_fn *function; /* Called with both parameters 1; may be NULL. */
} td_fused;

static inline bool td_is_fused(td_fused fused) {
    return fused.residual || fused.function;
}

/* For the value that goes `at` floats after y. */
static inline float td_finish_real(float x, float min, float max, td_fused fused, size_t at) {
    float y = td_clamp_real(fused.residual ? x + fused.residual[at] : x, min, max);
    if (!fused.function)
        return y;
    float result;
    fused.function(&y, &result, 1, 1, 1);
    return result;
}

/* For the other cases, kernels store their sums, and these finish them while they are in cache. */
typedef struct td_sums {
    const int32_t *low;
    const int32_t *high; /* If not NULL, it counts 256 times. */
    size_t stride;       /* In elements. */
    size_t rows;
    size_t first, count; /* Which of the layer's columns they are. */
} td_sums;

typedef enum td_rounding {
    TD_ROUND_FLOAT,      /* A float32 product, ties to even. */
    TD_ROUND_DOUBLE,     /* A float64 product, ties away from zero. */
    TD_ROUND_FIXED,      /* td_scale_exact. */
    TD_ROUND_FIXED_WIDE, /* td_scale_exact_wide. */
    TD_ROUND_NONE,       /* The sum itself, as int32. */
} td_rounding;

typedef struct td_integer_stage {
    td_rounding rounding;
    const double *bias; /* Whole numbers, at most 2^52 in size. */
    const double *scales;
    const int32_t *mantissas, *shifts;
    td_storage storage;
    int32_t zero_point, min, max;
} td_integer_stage;

/* y = (sum - row zero * column sum) * row scale * column scale + bias, then as td_fused says. */
typedef struct td_real_stage {
    const float *row_scales;
    const int32_t *row_zeros;
    size_t row_step; /* 0 if all rows share the first of each. */
    const int32_t *column_sums;
    const float *column_scales, *bias;
    float min, max;
    td_fused fused;
} td_real_stage;

/* `y` is the first of the columns, and `y_stride` is in bytes. The arrays that are indexed by
 * column have 2 * TD_SLACK readable bytes after them. */
typedef struct td_output_stage_kernels {
    void (*integer)(const td_sums *sums, const td_integer_stage *stage, void *y, size_t y_stride);
    void (*real)(const td_sums *sums, const td_real_stage *stage, void *y, size_t y_stride);
} td_output_stage_kernels;

TD_DECLARE_KERNELS(output_stage);

#endif
