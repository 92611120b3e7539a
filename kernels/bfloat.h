/* bfloat16, which is the high half of a float. */
#ifndef TD_KERNELS_BFLOAT_H
#define TD_KERNELS_BFLOAT_H

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline float td_bfloat_to_float(uint16_t narrow) {
    float wide;
    memcpy(&wide, &(uint32_t){(uint32_t)narrow << 16}, sizeof wide);
    return wide;
}

enum { TD_BFLOAT_NAN = 0x7fc0 };

/* Ties go to even. */
static inline uint16_t td_float_to_bfloat(float wide) {
    uint32_t bits;
    memcpy(&bits, &wide, sizeof bits);
    return isnan(wide) ? TD_BFLOAT_NAN : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#endif
