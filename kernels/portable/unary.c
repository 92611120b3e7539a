#include "kernels/unary.h"

#include <math.h>

#include "base/numeric.h"

#define DEFINE(name, expression)                                                                   \
    static void map_##name(const float *input, float *output, size_t count, float a, float b) {    \
        (void)a, (void)b;                                                                          \
        for (size_t i = 0; i < count; i++) {                                                       \
            float x = input[i];                                                                    \
            output[i] = (expression);                                                              \
        }                                                                                          \
    }

static float clamp(float x, float min, float max) {
    x = x < min ? min : x;
    return x > max ? max : x;
}

static float logistic(float x) {
    return 1 / (1 + expf(-x));
}

static float softplus(float x) {
    return TD_MAX(0, x) + log1pf(expf(-fabsf(x)));
}

// clang-format off
DEFINE(ABS, fabsf(x))
DEFINE(NEG, -x)
DEFINE(SIGN, (float)((x > 0) - (x < 0)))
DEFINE(SQUARE, x * x)
DEFINE(CUBE, x * x * x)
DEFINE(SQRT, sqrtf(x))
DEFINE(RSQRT, 1 / sqrtf(x))
DEFINE(RECIPROCAL, 1 / x)
DEFINE(FLOOR, floorf(x))
DEFINE(CEIL, ceilf(x))
DEFINE(ROUND, rintf(x))
DEFINE(EXP, expf(x))
DEFINE(LOG, logf(x))
DEFINE(SIN, sinf(x))
DEFINE(COS, cosf(x))
DEFINE(TANH, tanhf(x))
DEFINE(LOGISTIC, logistic(x))
DEFINE(ERF, erff(x))
DEFINE(GELU, 0.5f * x * erfcf(x * -(float)M_SQRT1_2))
DEFINE(GELU_TANH, 0.5f * x * (1 + tanhf(0.797884561f * (x + 0.044715f * x * x * x))))
DEFINE(HARD_SWISH, x * (clamp(x + 3, 0, 6) / 6))
DEFINE(SOFTPLUS, softplus(x))
DEFINE(SOFTSIGN, x / (1 + fabsf(x)))
DEFINE(MISH, x * tanhf(softplus(x)))
DEFINE(CLAMP, clamp(x, a, b))
DEFINE(LEAKY_RELU, x < 0 ? a * x : x)
DEFINE(ELU, b * (x < 0 ? a * expm1f(x) : x))
DEFINE(CELU, x < 0 ? a * expm1f(x / a) : x)
DEFINE(HARD_SIGMOID, clamp(a * x + b, 0, 1))
DEFINE(SWISH, x * logistic(a * x))
// clang-format on

static void lookup(const uint8_t *x, uint8_t *y, size_t count, const uint8_t table[256]) {
    for (size_t i = 0; i < count; i++)
        y[i] = table[x[i]];
}

#define ENTRY(name) map_##name,
const td_unary_kernels td_unary_c = {{TD_UNARY_FUNCTIONS(ENTRY)}, lookup};
