/* A float matrix product that gives part of its work to the adders, for cores that have those
 * beside their multipliers. It uses Winograd's inner product (1968) on the first two of every four
 * steps of the depth:
 *
 *     x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1
 *
 * The last two products are summed once for a row and once for a column. So four steps take three
 * multiplications. Adding x to w loses the smaller, so both must first be scaled to about 1. */
#ifndef TD_KERNELS_INNER_PRODUCT_H
#define TD_KERNELS_INNER_PRODUCT_H

#include "kernels/cpu.h"
#include "kernels/gemm.h"

enum { TD_INNER_STEPS = 4 }; /* A depth is a multiple of this. */

typedef struct td_inner_moments {
    float squares;             /* The sum of x^2. */
    float pairs, pair_squares; /* The sums of x0 x1, and of its square. */
} td_inner_moments;

/* For a row or a column as it was scaled. */
typedef struct td_inner_terms {
    const float *pairs;  /* The sum of x0 x1, or of w0 w1. */
    const float *scales; /* What undoes the scaling. */
} td_inner_terms;

typedef struct td_inner_product_kernels {
    td_gemm_kernels layout; /* Only that of the weights. */
    /* y = x * factors. */
    td_inner_moments (*stage)(const float *x, const float *factors, float *y, size_t count);
    void (*scale)(float *y, float factor, size_t count);
    /* x is one segment, with a stride, and the weights are packed. A residual may be `y`. */
    void (*multiply)(const td_gemm *gemm, td_inner_terms rows, td_inner_terms columns);
    /* The same with four multiplications, for rows that are not scaled. */
    void (*multiply_plainly)(const td_gemm *gemm, const float *column_scales);
} td_inner_product_kernels;

extern const td_inner_product_kernels td_inner_product_c, td_inner_product_avx2,
    td_inner_product_avx512vnni;

static inline const td_inner_product_kernels *td_inner_product_for(td_tier tier) {
#if defined(__x86_64__)
    if (tier >= TD_TIER_AVX2)
        return tier >= TD_TIER_AVX512VNNI ? &td_inner_product_avx512vnni : &td_inner_product_avx2;
#endif
    (void)tier;
    return &td_inner_product_c;
}

/* With narrower vectors, there are too few registers for a tile that would gain. */
static inline bool td_inner_product_pays(td_tier tier) {
#if defined(__x86_64__)
    if (tier >= TD_TIER_AVX512VNNI)
        return td_cpu_has(TD_CPU_SEPARATE_ADDERS);
#endif
    (void)tier;
    return false;
}

#endif
