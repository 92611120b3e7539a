/* Loops over quantised values, a whole vector of output at a time. Give `storage` as a constant. */
#ifndef TD_KERNELS_VECTOR_STORED_H
#define TD_KERNELS_VECTOR_STORED_H

#include "kernels/convert.h"
#include "kernels/vector/simd.h"

/* Expands `statement` once for each storage, with `constant` standing for it. */
#define TD_FOR_STORAGE(storage, constant, statement)                                               \
    do {                                                                                           \
        if ((storage) == TD_STORED_U8) {                                                           \
            const td_storage constant = TD_STORED_U8;                                              \
            statement;                                                                             \
        } else if ((storage) == TD_STORED_I8) {                                                    \
            const td_storage constant = TD_STORED_I8;                                              \
            statement;                                                                             \
        } else {                                                                                   \
            const td_storage constant = TD_STORED_I16;                                             \
            statement;                                                                             \
        }                                                                                          \
    } while (0)

TD_INLINE vi vi_load_stored(const void *values, size_t index, td_storage storage) {
    const uint8_t *at = (const uint8_t *)values + index * td_stored_size(storage);
    return storage == TD_STORED_U8   ? vi_load_u8(at)
           : storage == TD_STORED_I8 ? vi_load_i8(at)
                                     : vi_load_i16(at);
}

/* Gives the TD_LANES results from `index` on, without their zero point. */
typedef vi td_lanes_fn(const void *context, size_t index);

/* Stores `count` results of `lanes`, plus the zero point, saturated and then clamped to min..max.
 * Adding the zero point must not overflow. `lanes` is never asked to start past the end. */
TD_INLINE void td_store_results(td_lanes_fn *lanes, const void *context, void *y, size_t count,
                                td_storage storage, int32_t zero_point, int32_t min, int32_t max) {
    const size_t step = TD_LANES;
    vs low = vs_splat((int16_t)min), high = vs_splat((int16_t)max);
    vs offset = vs_splat((int16_t)zero_point);
    size_t at = 0;
    for (; storage != TD_STORED_I16 && at + 4 * step <= count; at += 4 * step) {
        vs halves[2];
        TD_UNROLL
        for (size_t half = 0; half < 2; half++) {
            size_t first = at + 2 * half * step;
            vs packed = vi_pack_i16(lanes(context, first), lanes(context, first + step));
            halves[half] = vs_min(vs_max(vs_add_saturated(packed, offset), low), high);
        }
        vb_store((uint8_t *)y + at, storage == TD_STORED_U8 ? vs_pack_u8(halves[0], halves[1])
                                                            : vs_pack_i8(halves[0], halves[1]));
    }
    for (; storage == TD_STORED_I16 && at + 2 * step <= count; at += 2 * step) {
        vi first = lanes(context, at) + zero_point, second = lanes(context, at + step) + zero_point;
        vs_store((int16_t *)y + at, vs_min(vs_max(vi_pack_i16(first, second), low), high));
    }
    for (; at < count; at += step) {
        vi value = vi_min(vi_max(lanes(context, at) + zero_point, vi_splat(min)), vi_splat(max));
        if (storage == TD_STORED_I16)
            vi_store_16_part((int16_t *)y + at, value, TD_MIN(step, count - at));
        else
            vi_store_8_part((uint8_t *)y + at, value, TD_MIN(step, count - at));
    }
}

/* Beyond every stored value, and far from overflow. */
enum { TD_STORED_LIMIT = 1 << 17 };

TD_INLINE vf vf_limited(vf x) {
    return vf_min(vf_max(x, vf_splat(-TD_STORED_LIMIT)), vf_splat(TD_STORED_LIMIT));
}

TD_INLINE vi vi_limited(vi x) {
    return vi_min(vi_max(x, vi_splat(-TD_STORED_LIMIT)), vi_splat(TD_STORED_LIMIT));
}

/* vi_scale_exact by one multiplier, with the shifts and masks worked out beforehand. */
typedef struct vi_scaler {
    vi mantissa, left, right, half;
} vi_scaler;

TD_INLINE vi_scaler vi_scaler_of(td_multiplier factor) {
    int right = TD_MAX(-factor.shift, 0);
    return (vi_scaler){vi_splat(factor.mantissa), vi_splat(TD_MAX(factor.shift, 0)),
                       vi_splat(right), vi_splat((int32_t)((1u << right) >> 1))};
}

TD_INLINE vi vi_scale(vi x, const vi_scaler *scaler) {
    x = vi_mul_high_round((vi)((vu)x << (vu)scaler->left), scaler->mantissa);
    /* Rounding the magnitude sends ties away from zero. */
    vi sign = x >> 31;
    vu magnitude = ((vu)(x ^ sign) - (vu)sign + (vu)scaler->half) >> (vu)scaler->right;
    return (vi)((magnitude ^ (vu)sign) - (vu)sign);
}

#endif
