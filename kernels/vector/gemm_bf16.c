/* To the loops, a pair of bf16 is one float with a dot product of its own. */
#include "kernels/reduced.h"

#define TD_GEMM_DOT(sum, x, weights, values) vi_dot_bfloats(sum, x, weights)
#include "kernels/vector/gemm_loops.h"

static void multiply_bfloats(const td_gemm *gemm) {
    multiply(gemm, 1, true);
}

const td_gemm_kernels TD_JOIN_TIER(gemm_bf16, TD_THIS_TIER) = {
    .lanes = TD_LANES,
    .panel = PANEL,
    .real = multiply_bfloats,
};
