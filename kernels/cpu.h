/* The instructions that this CPU has and its operating system allows. Any thread. */
#ifndef TD_KERNELS_CPU_H
#define TD_KERNELS_CPU_H

#include <stdbool.h>

/* One is reported only along with all that its kernels use besides. */
enum td_cpu_feature {
    TD_CPU_AVX2 = 1 << 0, /* With FMA and F16C. */
    TD_CPU_AVX_VNNI = 1 << 1,
    TD_CPU_AVX512_VNNI = 1 << 2, /* With F, BW, DQ and VL. */
    TD_CPU_AVX512_BF16 = 1 << 3,
    TD_CPU_AMX_INT8 = 1 << 4,
    TD_CPU_AMX_BF16 = 1 << 5,
    TD_CPU_NEON_DOT = 1 << 6,
    TD_CPU_NEON_I8MM = 1 << 7,
    TD_CPU_NEON_BF16 = 1 << 8,
    /* Whole AVX-512 vectors of floats are added by other units than those that multiply them. */
    TD_CPU_SEPARATE_ADDERS = 1 << 9,
};

/* Whether it has all of them. */
bool td_cpu_has(unsigned features);

#endif
