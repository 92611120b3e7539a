#include "kernels/binary.h"

#include <string.h>

static inline float real_result(td_binary function, float a, float b) {
    switch (function) {
    case TD_BINARY_ADD:
        return a + b;
    case TD_BINARY_SUB:
        return a - b;
    case TD_BINARY_MUL:
        return a * b;
    case TD_BINARY_MAXIMUM:
        return a > b || isnan(a) ? a : b;
    case TD_BINARY_MINIMUM:
        return a < b || isnan(a) ? a : b;
    case TD_BINARY_SQUARED_DIFFERENCE:
        return (a - b) * (a - b);
    default:
        return a >= 0 ? a : a * b;
    }
}

static inline int32_t int_result(td_binary function, int32_t a, int32_t b) {
    uint32_t left = (uint32_t)a, right = (uint32_t)b;
    switch (function) {
    case TD_BINARY_ADD:
        return (int32_t)(left + right);
    case TD_BINARY_SUB:
        return (int32_t)(left - right);
    case TD_BINARY_MUL:
        return (int32_t)(left * right);
    case TD_BINARY_MAXIMUM:
        return TD_MAX(a, b);
    case TD_BINARY_MINIMUM:
        return TD_MIN(a, b);
    case TD_BINARY_SQUARED_DIFFERENCE:
        return (int32_t)((left - right) * (left - right));
    default:
        return a >= 0 ? a : (int32_t)(left * right);
    }
}

static inline float scaled_result(td_binary function, int32_t a, int32_t b,
                                  const td_binary_quant *quant) {
    if (function == TD_BINARY_MAXIMUM || function == TD_BINARY_MINIMUM)
        return (float)int_result(function, a, b);
    if (quant->in_float && function == TD_BINARY_MUL)
        return (float)a * (float)b * quant->factor_a;
    if (quant->in_float && (function == TD_BINARY_ADD || function == TD_BINARY_SUB))
        return real_result(function, (float)a * quant->factor_a, (float)b * quant->factor_b);
    if (function == TD_BINARY_PRELU && a >= 0)
        return (float)td_scale_exact(a, quant->of_a);
    if (function != TD_BINARY_MUL && function != TD_BINARY_PRELU) {
        a = td_scale_exact((int32_t)((uint32_t)a << quant->headroom), quant->of_a);
        b = td_scale_exact((int32_t)((uint32_t)b << quant->headroom), quant->of_b);
    }
    return (float)td_scale_exact(int_result(function, a, b), quant->result);
}

#define DEFINE(name)                                                                               \
    static void real_##name(const float *a, const float *b, float *y, size_t count, float min,     \
                            float max) {                                                           \
        for (size_t i = 0; i < count; i++) {                                                       \
            float value = real_result(TD_BINARY_##name, a[i], b[i]);                               \
            y[i] = TD_CLAMP(value, min, max);                                                      \
        }                                                                                          \
    }                                                                                              \
    static void integer_##name(const int32_t *a, const int32_t *b, int32_t *y, size_t count,       \
                               int32_t min, int32_t max) {                                         \
        for (size_t i = 0; i < count; i++) {                                                       \
            int32_t value = int_result(TD_BINARY_##name, a[i], b[i]);                              \
            y[i] = TD_CLAMP(value, min, max);                                                      \
        }                                                                                          \
    }                                                                                              \
    static void quantised_##name(const void *a, const void *b, void *y, size_t count,              \
                                 const td_binary_quant *quant) {                                   \
        const td_binary_quant q = *quant;                                                          \
        for (size_t i = 0; i < count; i++) {                                                       \
            float value =                                                                          \
                scaled_result(TD_BINARY_##name, td_stored_get(a, i, q.storage) - q.zero_a,         \
                              td_stored_get(b, i, q.storage) - q.zero_b, &q);                      \
            td_stored_set(y, i, q.storage, td_round_clamped(value, q.zero_y, q.min, q.max));       \
        }                                                                                          \
    }

TD_BINARY_FUNCTIONS(DEFINE)

static void divide(const float *a, const float *b, float *y, size_t count, float min, float max) {
    for (size_t i = 0; i < count; i++) {
        float value = a[i] / b[i];
        y[i] = TD_CLAMP(value, min, max);
    }
}

static void compare(const float *a, const float *b, uint8_t *y, size_t count, unsigned orders) {
    for (size_t i = 0; i < count; i++)
        y[i] = (TD_ORDER_OF(a[i], b[i]) & orders) != 0;
}

static inline void select_sized(const uint8_t *condition, const char *a, const char *b, char *y,
                                size_t count, size_t size) {
    for (size_t i = 0; i < count; i++)
        memmove(y + i * size, (condition[i] ? a : b) + i * size, size);
}

static void select_any(const uint8_t *condition, const void *a, const void *b, void *y,
                       size_t count, size_t size) {
    if (size == 2)
        select_sized(condition, a, b, y, count, 2);
    else if (size == 4)
        select_sized(condition, a, b, y, count, 4);
    else if (size == 8)
        select_sized(condition, a, b, y, count, 8);
    else
        select_sized(condition, a, b, y, count, size);
}

const td_binary_kernels td_binary_c = TD_BINARY_TABLE;
