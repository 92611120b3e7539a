/* Matrix products on Intel's AMX unit, which multiplies 16 rows by 16 columns by 16 words
 * in one instruction. It takes the AVX-512 tier's packed weights and for integers gives the same
 * bits, so a caller may choose between the two for each such product. */
#ifndef TD_KERNELS_AMX_H
#define TD_KERNELS_AMX_H

#include "kernels/gemm.h"

enum {
    TD_AMX_ROWS = 16,
    TD_AMX_ROW_BYTES = 64,
    /* The depth is rounded up to whole tiles, so this much must be readable after the weights. */
    TD_AMX_WEIGHT_SLACK = 16 * 256,
};

typedef struct td_amx_kernels {
    /* Copies the rows of x into td_amx_gathered_bytes at `to`, which is aligned, and XORs `flip`
     * into each byte. */
    void (*gather)(const td_gemm *gemm, uint8_t flip, uint8_t *to);
    /* As td_gemm_kernels.integer, with x in the gathered form. */
    void (*multiply)(const td_gemm *gemm);
    /* The same for the bf16 products of kernels/reduced.h, given TD_CPU_AMX_BF16. It sums in an
     * order of its own. What fills the last tile of weights is multiplied by 0, so all of them and
     * their slack must be finite. They may be a plain matrix of words. */
    void (*multiply_bf16)(const td_gemm *gemm);
} td_amx_kernels;

/* NULL on any other tier. */
static inline const td_amx_kernels *td_amx_for(td_tier tier) {
#ifdef __x86_64__
    extern const td_amx_kernels td_amx;
    return tier == TD_TIER_AMX ? &td_amx : NULL;
#else
    (void)tier;
    return NULL;
#endif
}

/* An odd number of cache lines, so that the rows of a tile fall into different sets. */
static inline size_t td_amx_stride(size_t words) {
    return (td_divide_up(4 * words, TD_AMX_ROW_BYTES) | 1) * TD_AMX_ROW_BYTES;
}

static inline size_t td_amx_gathered_bytes(size_t rows, size_t words) {
    return td_round_up(rows, TD_AMX_ROWS) * td_amx_stride(words) + TD_AMX_ROW_BYTES;
}

#endif
