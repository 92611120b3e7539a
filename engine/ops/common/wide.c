#include "engine/ops/common/wide.h"

#include <math.h>
#include <string.h>

#include "base/half.h"

#define INTEGER_TYPES(apply)                                                                       \
    apply(UINT8, uint8_t) apply(INT8, int8_t) apply(UINT16, uint16_t) apply(INT16, int16_t)        \
        apply(UINT32, uint32_t) apply(INT32, int32_t) apply(UINT64, uint64_t)                      \
            apply(INT64, int64_t)

static float from_bfloat(uint16_t stored) {
    uint32_t bits = (uint32_t)stored << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint16_t to_bfloat(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)(isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#define LOAD(name, element, member, expression)                                                    \
    case TD_##name:                                                                                \
        for (size_t at = 0; at < count; at++) {                                                    \
            element value = ((const element *)x)[at];                                              \
            values[at].member = (expression);                                                      \
        }                                                                                          \
        break;
#define LOAD_INTEGER(name, element) LOAD(name, element, u, (uint64_t)value)

void td_wide_load(td_type type, const void *x, td_wide *values, size_t count) {
    switch (type) {
        INTEGER_TYPES(LOAD_INTEGER)
        LOAD(BOOL, uint8_t, u, value != 0)
        LOAD(FP16, uint16_t, r, td_half_to_float(value))
        LOAD(BF16, uint16_t, r, from_bfloat(value))
        LOAD(FP32, float, r, value)
        LOAD(FP64, double, r, value)
    default:
        for (size_t at = 0; at < count; at++)
            values[at].r = ((const float *)x)[2 * at];
    }
}

static inline uint64_t saturated(double value, int64_t min, uint64_t max) {
    if (value >= (double)max)
        return max;
    if (value > 0)
        return (uint64_t)value;
    return (uint64_t)(value > (double)min ? (int64_t)value : isnan(value) ? 0 : min);
}

/* Straight from the member, so that nothing is rounded twice. */
#define CONVERTED(element, value)                                                                  \
    (domain == TD_REAL     ? (element)(value).r                                                    \
     : domain == TD_SIGNED ? (element)(value).i                                                    \
                           : (element)(value).u)

#define STORE(name, element, expression)                                                           \
    case TD_##name:                                                                                \
        for (size_t at = 0; at < count; at++) {                                                    \
            td_wide value = values[at];                                                            \
            ((element *)y)[at] = (element)(expression);                                            \
        }                                                                                          \
        break;
#define STORE_INTEGER(name, element)                                                               \
    STORE(name, element, domain == TD_REAL ? saturated(value.r, min, max) : value.u)

void td_wide_store(td_domain domain, const td_wide *values, td_type type, void *y, size_t count) {
    int64_t min = td_types[type].min;
    uint64_t max = td_types[type].max;
    switch (type) {
        INTEGER_TYPES(STORE_INTEGER)
        STORE(BOOL, uint8_t, domain == TD_REAL ? value.r != 0 : value.u != 0)
        STORE(FP16, uint16_t, td_float_to_half(CONVERTED(float, value)))
        STORE(BF16, uint16_t, to_bfloat(CONVERTED(float, value)))
        STORE(FP32, float, CONVERTED(float, value))
        STORE(FP64, double, CONVERTED(double, value))
    default:
        for (size_t at = 0; at < count; at++) {
            ((float *)y)[2 * at] = CONVERTED(float, values[at]);
            ((float *)y)[2 * at + 1] = 0;
        }
    }
}

td_wide_range td_wide_range_of(td_type type, double min, double max) {
    const td_type_traits *traits = &td_types[type];
    if (td_domain_of(type) == TD_REAL)
        return (td_wide_range){{.r = min}, {.r = max}};
    return (td_wide_range){{.u = saturated(min, traits->min, traits->max)},
                           {.u = saturated(max, traits->min, traits->max)}};
}

#define IS_BELOW(a, b)                                                                             \
    (domain == TD_REAL ? (a).r < (b).r : domain == TD_SIGNED ? (a).i < (b).i : (a).u < (b).u)

void td_wide_clamp(td_domain domain, td_wide *values, size_t count, td_wide_range range) {
    for (size_t at = 0; at < count; at++) {
        td_wide value = IS_BELOW(values[at], range.min) ? range.min : values[at];
        values[at] = IS_BELOW(range.max, value) ? range.max : value;
    }
}
