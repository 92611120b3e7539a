/* The vocabulary in which each vector kernel is written once for all tiers.
 *
 * The types are the compiler's own vectors, so + - * / & | ^ << >> and comparisons work on them,
 * with scalars too. A comparison gives a `vi` mask of 0 and -1, and a cast keeps the bits. The
 * build turns off contraction: a * b + c rounds twice unless it is written vf_fma.
 *
 * Loads need no alignment and always read a whole vector's worth, which TD_SLACK allows. Stores
 * named `_part` write the first `count` lanes, for 0 to all of them.
 *
 * Each architecture's header gives TD_VECTOR_BYTES, TD_VECTOR_REGISTERS and:
 *
 *   vf_fma(a, b, c)             a * b + c
 *   vf_min, vf_max              b where a is NaN; keep NaN out of b
 *   vf_sqrt, vf_floor, vf_ceil, vf_round (ties to even)
 *   vf_to_int                   ties to even; the value must fit
 *   vf_sum, vf_largest, vi_sum  across the lanes
 *   vf_evens(a, b), vf_odds     every other lane of a, and then of b
 *   vf_load_half, vf_to_half    binary16 in memory, and in the low bits of each lane
 *   vi_min, vi_max, vi_any      the last says whether a mask has a lane set
 *   vi_mask_bits                a bit for each lane of a mask, from the lowest
 *   vi_load_u8, _i8, _i16       TD_LANES narrow values, widened
 *   vi_narrow_8, vi_narrow_16   the low bits of each lane, at the start of a `vb`
 *   vi_mul_high_round           td_mul_high_round, with b not negative
 *   vs_mul_high_round           a * b / 2^15 with ties up; not both -2^15
 *   vi_pack_i16(a, b)           saturated to int16, in order
 *   vs_pack_u8, vs_pack_i8      saturated to 8 bits, in order
 *   vs_load_u8, vs_load_i8      2 * TD_LANES bytes, widened
 *   vs_min, vs_max, vs_add_saturated, vb_min, vb_max
 *   vb_select(mask, yes, no)    for a mask of whole bytes
 *   vb_store_part(p, v, bytes) */
#ifndef TD_KERNELS_VECTOR_SIMD_H
#define TD_KERNELS_VECTOR_SIMD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512VNNI__)
#define TD_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define TD_VECTOR_BYTES 32
#else
#define TD_VECTOR_BYTES 16
#endif

#define TD_LANES (TD_VECTOR_BYTES / 4)

typedef float vf __attribute__((vector_size(TD_VECTOR_BYTES)));
typedef int32_t vi __attribute__((vector_size(TD_VECTOR_BYTES)));
typedef uint32_t vu __attribute__((vector_size(TD_VECTOR_BYTES)));
typedef int16_t vs __attribute__((vector_size(TD_VECTOR_BYTES)));
typedef uint16_t vw __attribute__((vector_size(TD_VECTOR_BYTES)));
typedef uint8_t vb __attribute__((vector_size(TD_VECTOR_BYTES)));

/* For bodies that take their tile size or variant as a constant argument. With a sanitizer's check
 * on every access, their copies would take ten times as long to compile. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TD_INLINE static inline
#define TD_UNROLL
#else
#define TD_INLINE static inline __attribute__((always_inline))
#define TD_UNROLL _Pragma("GCC unroll 32")
#endif

#if defined(__AVX512VNNI__)
#include "kernels/x86/avx512.h"
#elif defined(__AVX2__)
#include "kernels/x86/avx2.h"
#elif defined(__aarch64__)
#include "kernels/arm/neon.h"
#else
#error "vector kernels are compiled with a tier's flags"
#endif

#define TD_JOIN_TIER(family, tier) TD_TABLE_NAME(family, tier)
#define TD_TIER_KERNELS(family) const td_##family##_kernels TD_JOIN_TIER(family, TD_THIS_TIER)

#define TD_DEFINE_ACCESS(type, element)                                                            \
    TD_INLINE type type##_load(const void *from) {                                                 \
        type value;                                                                                \
        memcpy(&value, from, sizeof value);                                                        \
        return value;                                                                              \
    }                                                                                              \
    TD_INLINE void type##_store(void *to, type value) {                                            \
        memcpy(to, &value, sizeof value);                                                          \
    }                                                                                              \
    /* Subtracting zero, unlike adding it, keeps the sign of -0. */                                \
    TD_INLINE type type##_splat(element value) {                                                   \
        return value - (type){0};                                                                  \
    }

TD_DEFINE_ACCESS(vf, float)
TD_DEFINE_ACCESS(vi, int32_t)
TD_DEFINE_ACCESS(vs, int16_t)
TD_DEFINE_ACCESS(vb, uint8_t)

TD_INLINE void vf_store_part(void *to, vf value, size_t count) {
    vb_store_part(to, (vb)value, count * sizeof(float));
}

TD_INLINE void vi_store_part(void *to, vi value, size_t count) {
    vb_store_part(to, (vb)value, count * sizeof(int32_t));
}

TD_INLINE void vi_store_8_part(void *to, vi value, size_t count) {
    vb_store_part(to, vi_narrow_8(value), count);
}

TD_INLINE void vi_store_16_part(void *to, vi value, size_t count) {
    vb_store_part(to, vi_narrow_16(value), count * sizeof(int16_t));
}

/* 0, 1, 2 and so on; `vi_lane_numbers() < count` masks a tail. */
TD_INLINE vi vi_lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vi_load(numbers);
}

TD_INLINE vi vi_select(vi mask, vi yes, vi no) {
    return (mask & yes) | (~mask & no);
}

TD_INLINE vf vf_select(vi mask, vf yes, vf no) {
    return (vf)vi_select(mask, (vi)yes, (vi)no);
}

TD_INLINE vf vf_abs(vf x) {
    return (vf)((vi)x & INT32_MAX);
}

TD_INLINE vf vf_from_int(vi x) {
    return __builtin_convertvector(x, vf);
}

/* NaN stays NaN. */
TD_INLINE vf vf_clamp(vf x, vf min, vf max) {
    return vf_min_keeping_nan(max, vf_max_keeping_nan(min, x));
}

/* td_scale_exact, for mantissas that are not negative. */
TD_INLINE vi vi_scale_exact(vi x, vi mantissa, vi shift) {
    vi right = vi_max(-shift, (vi){0});
    vi mask = (vi)(((vu)vi_splat(1) << (vu)right) - 1);
    x = vi_mul_high_round((vi)((vu)x << (vu)(shift + right)), mantissa);
    return (x >> right) - ((x & mask) > (mask >> 1) - (x >> 31));
}

/* td_round_clamped, with the bounds given less the zero point. */
TD_INLINE vi vi_round_clamped(vf scaled, vi zero_point, vf low, vf high) {
    return vf_to_int(vf_min(vf_max(scaled, low), high)) + zero_point;
}

#endif
