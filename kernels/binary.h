/* Functions of two values, applied along buffers of one length. `y` may be an input whose elements
 * have the same size. */
#ifndef TD_KERNELS_BINARY_H
#define TD_KERNELS_BINARY_H

#include "kernels/convert.h"

/* MAXIMUM and MINIMUM pass NaN on. PRELU is a where a >= 0, and otherwise a b. */
// clang-format off
#define TD_BINARY_FUNCTIONS(apply)                                                                 \
    apply(ADD) apply(SUB) apply(MUL) apply(MAXIMUM) apply(MINIMUM) apply(SQUARED_DIFFERENCE)       \
    apply(PRELU)
// clang-format on

#define TD_BINARY_ENUMERATOR(name) TD_BINARY_##name,
typedef enum td_binary { TD_BINARY_FUNCTIONS(TD_BINARY_ENUMERATOR) TD_BINARY_COUNT } td_binary;

/* How two values can lie. A comparison is the set of those for which it holds. */
enum td_order { TD_LESS = 1, TD_EQUAL = 2, TD_GREATER = 4, TD_UNORDERED = 8 };

#define TD_ORDER_OF(a, b)                                                                          \
    ((a) < (b) ? TD_LESS : (a) > (b) ? TD_GREATER : (a) == (b) ? TD_EQUAL : TD_UNORDERED)

/* With a and b less their zero points, and Q for td_scale_exact:
 *
 *   ADD, SUB            Q(A + B, result), where A = Q(a << headroom, of_a) and B likewise
 *   SQUARED_DIFFERENCE  Q((A - B)^2, result)
 *   MUL                 Q(a b, result)
 *   PRELU               Q(a, of_a) where a >= 0, and otherwise as MUL
 *   MAXIMUM, MINIMUM    a or b as it is
 *
 * Products wrap, and no mantissa is negative. With `in_float`, ADD and SUB are instead
 * a * factor_a + b * factor_b and MUL is a * b * factor_a, which must stay below 2^30; ties go to
 * even. The result gets its zero point and is clamped to min..max. */
typedef struct td_binary_quant {
    td_storage storage;
    int32_t zero_a, zero_b, zero_y, min, max;
    int headroom;
    td_multiplier of_a, of_b, result;
    bool in_float;
    float factor_a, factor_b;
} td_binary_quant;

/* These clamp their results to min..max. Integers wrap first. */
typedef void td_binary_real_fn(const float *a, const float *b, float *y, size_t count, float min,
                               float max);
typedef void td_binary_int_fn(const int32_t *a, const int32_t *b, int32_t *y, size_t count,
                              int32_t min, int32_t max);
typedef void td_binary_quantised_fn(const void *a, const void *b, void *y, size_t count,
                                    const td_binary_quant *quant);

typedef struct td_binary_kernels {
    td_binary_real_fn *real[TD_BINARY_COUNT];
    td_binary_int_fn *integer[TD_BINARY_COUNT];
    td_binary_quantised_fn *quantised[TD_BINARY_COUNT];
    td_binary_real_fn *divide;
    /* 1 where the order of a and b is among `orders`, and otherwise 0. */
    void (*compare)(const float *a, const float *b, uint8_t *y, size_t count, unsigned orders);
    /* a where the condition is not 0, and otherwise b, for elements of `size` bytes. */
    void (*select)(const uint8_t *condition, const void *a, const void *b, void *y, size_t count,
                   size_t size);
} td_binary_kernels;

TD_DECLARE_KERNELS(binary);

/* For the two files that fill such a table. */
#define TD_BINARY_ENTRIES(name)                                                                    \
    .real[TD_BINARY_##name] = real_##name, .integer[TD_BINARY_##name] = integer_##name,            \
    .quantised[TD_BINARY_##name] = quantised_##name,
#define TD_BINARY_TABLE                                                                            \
    {                                                                                              \
        .divide = divide, .compare = compare, .select = select_any,                                \
        TD_BINARY_FUNCTIONS(TD_BINARY_ENTRIES)                                                     \
    }

#endif
