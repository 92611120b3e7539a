#include <math.h>
#include <string.h>

#include "kernels/unary.h"
#include "tests/kernels/check.h"

#define NAME(name) #name,
static const char *const names[] = {TD_UNARY_FUNCTIONS(NAME)};

/* Ordinary values, special ones and any bit pattern. */
static float *awkward_reals(size_t count) {
    static const float special[] = {0,      -0.0f,  1,      -1,     0.5f, 2.5f,     -1.5f,    NAN,
                                    1e-40f, 88.72f, 88.73f, -86.9f, -200, INFINITY, -INFINITY};
    float reach = check_int(0, 1) ? 5 : 90;
    float *x = check_reals(count, -reach, reach);
    for (size_t i = 0; i < count; i++) {
        int32_t kind = check_int(0, 7), bits = check_int(INT32_MIN, INT32_MAX);
        if (kind == 0)
            x[i] = special[check_int(0, TD_COUNT_OF(special) - 1)];
        else if (kind == 1)
            memcpy(&x[i], &bits, sizeof bits);
    }
    return x;
}

static bool promises_ulps(td_unary function) {
    return function == TD_UNARY_EXP || function == TD_UNARY_LOG || function == TD_UNARY_TANH ||
           function == TD_UNARY_LOGISTIC || function == TD_UNARY_ERF ||
           function == TD_UNARY_SOFTPLUS || function == TD_UNARY_SIN || function == TD_UNARY_COS;
}

/* Brings each pair to the same power of two, so that small results are held to their own size. */
static void normalise(float *expected, float *actual, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (isfinite(expected[i]) && fabsf(expected[i]) > 0x1p-125f) {
            int exponent = ilogbf(expected[i]);
            expected[i] = ldexpf(expected[i], -exponent);
            actual[i] = ldexpf(actual[i], -exponent);
        }
    }
}

static void compare(td_tier tier) {
    const td_unary_kernels *kernels = td_unary_for(tier);
    size_t count = check_size(300);
    const float *x = awkward_reals(count);
    float *expected = check_output(count * sizeof *x), *actual = check_output(count * sizeof *x);
    float a = check_real(0.1f, 2), b = check_real(0.1f, 2);
    for (td_unary function = 0; function < TD_UNARY_COUNT; function++) {
        td_unary_c.real[function](x, expected, count, a, b);
        kernels->real[function](memcpy(actual, x, count * sizeof *x), actual, count, a, b);
        bool strict = promises_ulps(function);
        if (strict)
            normalise(expected, actual, count);
        check_close(expected, actual, count, strict ? 5e-7f : 2e-6f, "%s", names[function]);
    }
    const uint8_t *bytes = check_bytes(count), *table = check_bytes(256);
    uint8_t *expected_bytes = check_output(count), *actual_bytes = check_output(count);
    td_unary_c.lookup(bytes, expected_bytes, count, table);
    kernels->lookup(bytes, actual_bytes, count, table);
    check_same(expected_bytes, actual_bytes, count, "lookup");
}

static void time_all(td_tier tier) {
    enum { COUNT = 2048 };
    const td_unary_kernels *kernels = td_unary_for(tier);
    const float *x = check_reals(COUNT, 0.01f, 5);
    void *y = check_output(COUNT * sizeof *x);
    for (td_unary function = 0; function < TD_UNARY_COUNT; function++)
        CHECK_TIME(names[function], COUNT, kernels->real[function](x, y, COUNT, 0.5f, 1));
    const uint8_t *bytes = check_bytes(COUNT), *table = check_bytes(256);
    CHECK_TIME("lookup", COUNT, kernels->lookup(bytes, y, COUNT, table));
}

CHECK_FAMILY(unary, compare, time_all)
