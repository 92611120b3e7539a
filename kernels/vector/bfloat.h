/* kernels/bfloat.h for vectors. */
#ifndef TD_KERNELS_VECTOR_BFLOAT_H
#define TD_KERNELS_VECTOR_BFLOAT_H

#include "kernels/bfloat.h"
#include "kernels/vector/simd.h"

/* td_float_to_bfloat, in the high half of each lane. The low half is left over. */
TD_INLINE vu vu_rounded_bfloat(vf x) {
    vu bits = (vu)x;
    /* NOLINTNEXTLINE(misc-redundant-expression) */
    return (vu)vi_select(x != x, vi_splat(TD_BFLOAT_NAN << 16),
                         (vi)(bits + 0x7fff + (bits >> 16 & 1)));
}

/* The high half of each lane of a, and then of b. */
TD_INLINE vs vs_high_halves(vu a, vu b) {
#define ODD_FOUR(first) (first) + 1, (first) + 3, (first) + 5, (first) + 7
#if TD_LANES == 16
    return __builtin_shufflevector((vs)a, (vs)b, ODD_FOUR(0), ODD_FOUR(8), ODD_FOUR(16),
                                   ODD_FOUR(24), ODD_FOUR(32), ODD_FOUR(40), ODD_FOUR(48),
                                   ODD_FOUR(56));
#elif TD_LANES == 8
    return vi_pack_i16((vi)a >> 16, (vi)b >> 16);
#else
    return __builtin_shufflevector((vs)a, (vs)b, ODD_FOUR(0), ODD_FOUR(8));
#endif
#undef ODD_FOUR
}

/* a and then b, rounded. With AVX-512 this needs its bf16 instructions, and flushes to 0 what is
 * too small for a normal float. */
TD_INLINE vs vs_bfloats(vf a, vf b) {
#ifdef __AVX512F__
    vs both;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(a), "v"(b));
    return both;
#else
    return vs_high_halves(vu_rounded_bfloat(a), vu_rounded_bfloat(b));
#endif
}

/* Likewise, with a's lane in the low half of each and b's in the high. */
TD_INLINE vs vs_paired_bfloats(vf a, vf b) {
#define PAIRS(first)                                                                               \
    (first), (first) + TD_LANES, (first) + 1, (first) + 1 + TD_LANES, (first) + 2,                 \
        (first) + 2 + TD_LANES, (first) + 3, (first) + 3 + TD_LANES
    vs both = vs_bfloats(a, b);
#if TD_LANES == 16
    return __builtin_shufflevector(both, both, PAIRS(0), PAIRS(4), PAIRS(8), PAIRS(12));
#elif TD_LANES == 8
    return __builtin_shufflevector(both, both, PAIRS(0), PAIRS(4));
#else
    return __builtin_shufflevector(both, both, PAIRS(0));
#endif
#undef PAIRS
}

#endif
