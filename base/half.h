/* IEEE binary16, one value at a time. */
#ifndef TD_BASE_HALF_H
#define TD_BASE_HALF_H

#include <stdint.h>
#include <string.h>

static inline float td_half_to_float(uint16_t half) {
    uint32_t magnitude = half & 0x7fffu;
    uint32_t bits = magnitude << 13;
    float value;
    if (magnitude >= 0x7c00) { /* Infinity or NaN. */
        bits |= 0x7f800000u;
    } else if (magnitude >= 0x400) {
        bits += (127u - 15u) << 23;
    } else {
        value = (float)magnitude * 0x1p-24f;
        memcpy(&bits, &value, sizeof bits);
    }
    bits |= (uint32_t)(half & 0x8000u) << 16;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Rounds to nearest, ties to even. */
static inline uint16_t td_float_to_half(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t sign = (bits >> 16) & 0x8000u;
    bits &= 0x7fffffffu;
    if (bits > 0x7f800000u)
        return (uint16_t)(sign | 0x7e00u | ((bits >> 13) & 0x3ffu));
    if (bits >= (127u + 16u) << 23)
        return (uint16_t)(sign | 0x7c00u);
    if (bits >= (127u - 14u) << 23) {
        bits += 0xfffu + ((bits >> 13) & 1u);
        return (uint16_t)(sign | ((bits - ((127u - 15u) << 23)) >> 13));
    }
    /* Floats near 0.5 are spaced as subnormal halves are, so the addition does the rounding. */
    memcpy(&value, &bits, sizeof value);
    value += 0.5f;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)(sign | (bits - 0x3f000000u));
}

#endif
