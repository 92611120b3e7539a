#include "kernels/convert.h"

#include "base/half.h"

static void quantise(const float *x, void *y, size_t count, const td_affine *to, bool exact) {
    int32_t min = td_stored_min(to->storage), max = td_stored_max(to->storage);
    for (size_t i = 0; i < count; i++) {
        float scaled = exact ? roundf(x[i] / to->scale) : x[i] / to->scale;
        td_stored_set(y, i, to->storage, td_round_clamped(scaled, to->zero_point, min, max));
    }
}

static void dequantise(const void *x, float *y, size_t count, const td_affine *from) {
    for (size_t i = 0; i < count; i++)
        y[i] = (float)(td_stored_get(x, i, from->storage) - from->zero_point) * from->scale;
}

static void requantise(const void *x, void *y, size_t count, const td_rescale *rescale) {
    const td_affine *from = &rescale->from, *to = &rescale->to;
    int32_t min = td_stored_min(to->storage), max = td_stored_max(to->storage);
    for (size_t i = 0; i < count; i++) {
        int32_t value = td_stored_get(x, i, from->storage) - from->zero_point;
        float scaled = rescale->exact ? (float)td_scale_exact(value, rescale->multiplier)
                                      : (float)value * rescale->factor;
        td_stored_set(y, i, to->storage, td_round_clamped(scaled, to->zero_point, min, max));
    }
}

static void flip_sign(const uint8_t *x, uint8_t *y, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = x[i] ^ 0x80;
}

static void from_half(const uint16_t *x, float *y, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = td_half_to_float(x[i]);
}

static void to_half(const float *x, uint16_t *y, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = td_float_to_half(x[i]);
}

static void from_int(const int32_t *x, float *y, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = (float)x[i];
}

static void to_int(const float *x, int32_t *y, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = isnan(x[i]) ? 0 : x[i] >= 0x1p31f ? INT32_MAX : (int32_t)TD_MAX(x[i], -0x1p31f);
}

static void magnitude(const float *pairs, float *y, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = td_magnitude(pairs[2 * i], pairs[2 * i + 1]);
}

const td_convert_kernels td_convert_c = {quantise, dequantise, requantise, flip_sign, from_half,
                                         to_half,  from_int,   to_int,     magnitude};
