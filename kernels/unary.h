/* Functions of one value, applied along a buffer. `y` may be `x`. */
#ifndef TD_KERNELS_UNARY_H
#define TD_KERNELS_UNARY_H

#include <stddef.h>
#include <stdint.h>

#include "kernels/tier.h"

/* Each has two parameters, a and b, and most ignore them. */
// clang-format off
#define TD_UNARY_FUNCTIONS(apply)                                                                  \
    apply(ABS) apply(NEG) apply(SIGN) apply(SQUARE) apply(SQRT) apply(RSQRT) apply(RECIPROCAL)     \
    apply(FLOOR) apply(CEIL) apply(ROUND) apply(EXP) apply(LOG) apply(TANH) apply(LOGISTIC)        \
    apply(ERF) apply(GELU) apply(GELU_TANH) apply(HARD_SWISH) apply(SOFTPLUS) apply(SOFTSIGN)      \
    apply(MISH) apply(CUBE) apply(SIN) apply(COS)                                                  \
    apply(CLAMP)        /* to a..b */                                                              \
    apply(LEAKY_RELU)   /* a x below 0 */                                                          \
    apply(ELU)          /* b x above 0, else a b (e^x - 1) */                                      \
    apply(CELU)         /* x above 0, else a (e^(x / a) - 1), with a above 0 */                    \
    apply(HARD_SIGMOID) /* a x + b, clamped to 0..1 */                                             \
    apply(SWISH)        /* x logistic(a x) */
// clang-format on

#define TD_UNARY_ENUMERATOR(name) TD_UNARY_##name,
typedef enum td_unary { TD_UNARY_FUNCTIONS(TD_UNARY_ENUMERATOR) TD_UNARY_COUNT } td_unary;

typedef void td_unary_fn(const float *x, float *y, size_t count, float a, float b);

typedef struct td_unary_kernels {
    td_unary_fn *real[TD_UNARY_COUNT];
    /* y = table[x]. Signed values index the table by their bits. */
    void (*lookup)(const uint8_t *x, uint8_t *y, size_t count, const uint8_t table[256]);
} td_unary_kernels;

TD_DECLARE_KERNELS(unary);

#endif
