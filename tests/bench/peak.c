/* The most arithmetic that one core does with a tier's instructions, as a line of JSON. It is built
 * once for each tier. The loop is a GEMM's innermost one with its loads taken away. */
#include <stdio.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "kernels/vector/dot.h"

/* Enough independent sums to hide the instructions' latency, and few enough to stay in registers.
 */
enum { SUMS = TD_VECTOR_REGISTERS * 3 / 4, TURNS = 200000, TRIALS = 100 };

static volatile int32_t opaque;

/* Operations in a nanosecond, at best, with `values` multiplications in each lane. */
TD_INLINE double peak(size_t values) {
    uint64_t best = UINT64_MAX;
    for (int trial = 0; trial < TRIALS; trial++) {
        vi sums[SUMS], weights = (vi){0} + opaque;
        TD_UNROLL
        for (int i = 0; i < SUMS; i++)
            sums[i] = (vi){0} + opaque;
        uint64_t start = td_now_ns();
        for (int turn = 0; turn < TURNS; turn++) {
            TD_UNROLL
            for (int i = 0; i < SUMS; i++) {
                /* Or the compiler could work out a product once, and only add it. */
#ifdef __aarch64__
                __asm__ volatile("" : "+w"(weights));
#else
                __asm__ volatile("" : "+v"(weights));
#endif
                sums[i] = vi_dot(sums[i], weights, weights, values);
            }
        }
        TD_UNROLL
        for (int i = 0; i < SUMS; i++)
            opaque = sums[i][0];
        uint64_t ns = td_now_ns() - start;
        best = TD_MIN(best, ns);
    }
    size_t products = TD_LANES * values;
    return 2.0 * TURNS * SUMS * (double)products / (double)best;
}

int main(void) {
    printf("{\"int8\":%.1f,\"fp32\":%.1f}\n", peak(TD_HAS_QUADS ? 4 : 2), peak(1));
    return 0;
}
