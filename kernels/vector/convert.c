#include "kernels/vector/math.h"
#include "kernels/vector/stored.h"

typedef struct source {
    const void *x;
    td_storage storage;
    vi zero_point;
    vf scale;
    vi_scaler scaler;
} source;

TD_INLINE void store_saturated(td_lanes_fn *lanes, const source *from, void *y, size_t count,
                               td_storage storage, int32_t zero_point) {
    td_store_results(lanes, from, y, count, storage, zero_point, td_stored_min(storage),
                     td_stored_max(storage));
}

TD_INLINE vf divided(const source *from, size_t index) {
    return vf_limited(vf_load((const float *)from->x + index) / from->scale);
}

TD_INLINE vi quantised(const void *context, size_t index) {
    return vf_to_int(divided(context, index));
}

TD_INLINE vi quantised_exact(const void *context, size_t index) {
    vf scaled = divided(context, index);
    /* With the float just below 1/2, only a tie or more reaches the next whole number. */
    return __builtin_convertvector(scaled + vf_copy_sign(vf_splat(0x1.fffffep-2f), scaled), vi);
}

static void quantise(const float *x, void *y, size_t count, const td_affine *to, bool exact) {
    source from = {.x = x, .scale = vf_splat(to->scale)};
    if (exact)
        TD_FOR_STORAGE(to->storage, storage,
                       store_saturated(quantised_exact, &from, y, count, storage, to->zero_point));
    else
        TD_FOR_STORAGE(to->storage, storage,
                       store_saturated(quantised, &from, y, count, storage, to->zero_point));
}

TD_INLINE vi centred(const source *from, size_t index) {
    return vi_load_stored(from->x, index, from->storage) - from->zero_point;
}

TD_INLINE vf multiplied(const source *from, size_t index) {
    return vf_from_int(centred(from, index)) * from->scale;
}

TD_INLINE void dequantise_from(td_storage storage, const void *x, float *y, size_t count,
                               const td_affine *affine) {
    source from = {.x = x,
                   .storage = storage,
                   .zero_point = vi_splat(affine->zero_point),
                   .scale = vf_splat(affine->scale)};
    size_t at = 0;
    for (; at + TD_LANES <= count; at += TD_LANES)
        vf_store(y + at, multiplied(&from, at));
    if (at < count)
        vf_store_part(y + at, multiplied(&from, at), count - at);
}

static void dequantise(const void *x, float *y, size_t count, const td_affine *from) {
    TD_FOR_STORAGE(from->storage, storage, dequantise_from(storage, x, y, count, from));
}

TD_INLINE vi rescaled(const void *context, size_t index) {
    return vf_to_int(vf_limited(multiplied(context, index)));
}

TD_INLINE vi rescaled_exact(const void *context, size_t index) {
    const source *from = context;
    return vi_limited(vi_scale(centred(from, index), &from->scaler));
}

TD_INLINE void requantise_from(td_storage from_storage, const void *x, void *y, size_t count,
                               const td_rescale *rescale) {
    source from = {x, from_storage, vi_splat(rescale->from.zero_point), vf_splat(rescale->factor),
                   vi_scaler_of(rescale->multiplier)};
    const td_affine *to = &rescale->to;
    if (rescale->exact)
        TD_FOR_STORAGE(to->storage, storage,
                       store_saturated(rescaled_exact, &from, y, count, storage, to->zero_point));
    else
        TD_FOR_STORAGE(to->storage, storage,
                       store_saturated(rescaled, &from, y, count, storage, to->zero_point));
}

static void requantise(const void *x, void *y, size_t count, const td_rescale *rescale) {
    TD_FOR_STORAGE(rescale->from.storage, storage, requantise_from(storage, x, y, count, rescale));
}

static void flip_sign(const uint8_t *x, uint8_t *y, size_t count) {
    size_t at = 0;
    for (; at + sizeof(vb) <= count; at += sizeof(vb))
        vb_store(y + at, vb_load(x + at) ^ 0x80);
    if (at < count)
        vb_store_part(y + at, vb_load(x + at) ^ 0x80, count - at);
}

static void from_half(const uint16_t *x, float *y, size_t count) {
    size_t at = 0;
    for (; at + TD_LANES <= count; at += TD_LANES)
        vf_store(y + at, vf_load_half(x + at));
    if (at < count)
        vf_store_part(y + at, vf_load_half(x + at), count - at);
}

static void to_half(const float *x, uint16_t *y, size_t count) {
    size_t at = 0;
    for (; at + TD_LANES <= count; at += TD_LANES)
        vi_store_16_part(y + at, vf_to_half(vf_load(x + at)), TD_LANES);
    if (at < count)
        vi_store_16_part(y + at, vf_to_half(vf_load(x + at)), count - at);
}

static void from_int(const int32_t *x, float *y, size_t count) {
    for (size_t at = 0; at < count; at += TD_LANES)
        vf_store_part(y + at, vf_from_int(vi_load(x + at)), TD_MIN(TD_LANES, count - at));
}

static void to_int(const float *x, int32_t *y, size_t count) {
    for (size_t at = 0; at < count; at += TD_LANES) {
        vf value = vf_load(x + at);
        vf below = vf_select(value < 0x1p31f, vf_max(value, vf_splat(-0x1p31f)), vf_splat(0));
        vi whole = __builtin_convertvector(below, vi) | ((value >= 0x1p31f) & INT32_MAX);
        vi_store_part(y + at, whole, TD_MIN(TD_LANES, count - at));
    }
}

static void magnitude(const float *pairs, float *y, size_t count) {
    size_t at = 0;
    for (; at + TD_LANES <= count; at += TD_LANES) {
        vf first = vf_load(pairs + 2 * at), second = vf_load(pairs + 2 * at + TD_LANES);
        vf real = vf_evens(first, second), imaginary = vf_odds(first, second);
        vf square = real * real + imaginary * imaginary;
        vi is_zero = (vf)((vi)real | (vi)imaginary) == 0.0f;
        if (vi_any(~((square >= TD_LEAST_SQUARE) & (square < INFINITY)) & ~is_zero))
            td_convert_c.magnitude(pairs + 2 * at, y + at, TD_LANES);
        else
            vf_store(y + at, vf_sqrt(square));
    }
    td_convert_c.magnitude(pairs + 2 * at, y + at, count - at);
}

TD_TIER_KERNELS(convert) = {quantise, dequantise, requantise, flip_sign, from_half,
                            to_half,  from_int,   to_int,     magnitude};
