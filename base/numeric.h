/* Small integer helpers, and checked arithmetic for sizes. */
#ifndef TD_BASE_NUMERIC_H
#define TD_BASE_NUMERIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TD_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The struct of `type` whose `member` is at `pointer`. */
#define TD_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* These evaluate their arguments more than once. */
#define TD_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TD_MAX(a, b) ((a) > (b) ? (a) : (b))
#define TD_CLAMP(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))

/* Each is false on overflow. */
static inline bool td_size_add(size_t a, size_t b, size_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool td_size_mul(size_t a, size_t b, size_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

static inline size_t td_divide_up(size_t n, size_t unit) {
    return n / unit + (n % unit != 0);
}

static inline size_t td_round_up(size_t n, size_t unit) {
    return td_divide_up(n, unit) * unit;
}

#endif
