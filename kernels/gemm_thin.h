/* The matrix kernel for float layers with few columns. */
#ifndef TD_KERNELS_GEMM_THIN_H
#define TD_KERNELS_GEMM_THIN_H

#include "kernels/gemm.h"

/* `real` takes packed weights, and segments of at least two floats. NULL on tiers whose vectors are
 * short enough for a few columns to fill them. */
static inline const td_gemm_kernels *td_gemm_thin_for(td_tier tier) {
#if defined(__x86_64__)
    extern const td_gemm_kernels td_gemm_thin_avx2, td_gemm_thin_avx512vnni;
    if (tier >= TD_TIER_AVX2)
        return tier >= TD_TIER_AVX512VNNI ? &td_gemm_thin_avx512vnni : &td_gemm_thin_avx2;
#endif
    (void)tier;
    return NULL;
}

#endif
