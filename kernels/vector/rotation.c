#include "kernels/rotation.h"

#include <math.h>

#include "kernels/vector/simd.h"

enum { VECTORS = TD_ROTATION_BLOCK / TD_LANES };

/* Lane i of the result is lane i ^ span. */
#define FOUR(first, span)                                                                          \
    (first) ^ (span), ((first) + 1) ^ (span), ((first) + 2) ^ (span), ((first) + 3) ^ (span)
#if TD_LANES == 16
#define PARTNERS(x, span)                                                                          \
    __builtin_shufflevector(x, x, FOUR(0, span), FOUR(4, span), FOUR(8, span), FOUR(12, span))
#elif TD_LANES == 8
#define PARTNERS(x, span) __builtin_shufflevector(x, x, FOUR(0, span), FOUR(4, span))
#else
#define PARTNERS(x, span) __builtin_shufflevector(x, x, FOUR(0, span))
#endif

/* The lower lane of each pair gets their sum, and the higher their difference. */
TD_INLINE vf butterfly(vf x, vf partners, int32_t span) {
    return vf_fma(x, vf_select((vi_lane_numbers() & span) != 0, vf_splat(-1), vf_splat(1)),
                  partners);
}

TD_INLINE vf mix_lanes(vf x) {
    x = butterfly(x, PARTNERS(x, 1), 1);
    x = butterfly(x, PARTNERS(x, 2), 2);
#if TD_LANES > 4
    x = butterfly(x, PARTNERS(x, 4), 4);
#endif
#if TD_LANES > 8
    x = butterfly(x, PARTNERS(x, 8), 8);
#endif
    return x;
}

/* Magnitudes are compared as integers, among which NaN is the largest. */
static vi rotate_block(const float *x, float *y, vi largest) {
    vf values[VECTORS];
    TD_UNROLL
    for (size_t v = 0; v < VECTORS; v++)
        values[v] =
            mix_lanes(vf_load(x + v * TD_LANES) * vf_load(td_rotation_factors + v * TD_LANES));
    TD_UNROLL
    for (int level = 0; level < __builtin_ctz(VECTORS); level++) {
        const size_t span = (size_t)1 << level;
        TD_UNROLL
        for (size_t v = 0; v < VECTORS; v++) {
            if (v & span)
                continue;
            vf difference = values[v] - values[v + span];
            values[v] += values[v + span];
            values[v + span] = difference;
        }
    }
    TD_UNROLL
    for (size_t v = 0; v < VECTORS; v++) {
        vf_store(y + v * TD_LANES, values[v]);
        largest = vi_max(largest, (vi)vf_abs(values[v]));
    }
    return largest;
}

static float rotate(const float *x, float *y, size_t count) {
    vi largest = {0};
    size_t at = 0;
    for (; at + TD_ROTATION_BLOCK <= count; at += TD_ROTATION_BLOCK)
        largest = rotate_block(x + at, y + at, largest);
    if (at < count) {
        float *last = y + count - TD_ROTATION_BLOCK;
        memmove(y + at, x + at, (count - at) * sizeof *y);
        largest = rotate_block(last, last, largest);
    }
    return vi_any(largest > (vi)vf_splat(INFINITY)) ? NAN : vf_largest((vf)largest);
}

TD_TIER_KERNELS(rotation) = {rotate};
