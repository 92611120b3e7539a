/* The matrix kernels of reduced precision, whose instructions only some CPUs of a tier have. */
#ifndef TD_KERNELS_REDUCED_H
#define TD_KERNELS_REDUCED_H

#include "kernels/cpu.h"
#include "kernels/gemm.h"

/* In these tables `real` takes x and the weights as bf16, two to a word, and sums in float. A
 * segment is whole words. Values too small for a normal float may count as 0. */
extern const td_gemm_kernels td_gemm_bf16_c, td_gemm_bf16_avx2, td_gemm_bf16_avx512vnni,
    td_gemm_bfmmla;

/* NULL unless the CPU has instructions for it. */
static inline const td_gemm_kernels *td_gemm_bf16_for(td_tier tier) {
#if defined(__x86_64__)
    if (tier >= TD_TIER_AVX512VNNI && td_cpu_has(TD_CPU_AVX512_BF16))
        return &td_gemm_bf16_avx512vnni;
#elif defined(__aarch64__)
    if (tier >= TD_TIER_NEONDOT && td_cpu_has(TD_CPU_NEON_BF16))
        return &td_gemm_bfmmla;
#endif
    (void)tier;
    return NULL;
}

/* The same arithmetic on any CPU, and slower than floats. */
static inline const td_gemm_kernels *td_gemm_bf16_emulated_for(td_tier tier) {
#if defined(__x86_64__)
    if (tier >= TD_TIER_AVX2)
        return &td_gemm_bf16_avx2;
#endif
    (void)tier;
    return &td_gemm_bf16_c;
}

/* Arm's 8-bit matrix instruction, for weights with no zero point; NULL without it. */
static inline const td_gemm_kernels *td_gemm_i8mm_for(td_tier tier) {
#if defined(__aarch64__)
    extern const td_gemm_kernels td_gemm_smmla;
    if (tier >= TD_TIER_NEONDOT && td_cpu_has(TD_CPU_NEON_I8MM))
        return &td_gemm_smmla;
#endif
    (void)tier;
    return NULL;
}

#endif
