#include <stdio.h>

#include "kernels/binary.h"
#include "tests/kernels/check.h"

#define NAME(name) #name,
static const char *const names[] = {TD_BINARY_FUNCTIONS(NAME)};

/* Few enough values that some pairs are equal. */
static float *reals_with_ties(size_t count) {
    static const float special[] = {0, -0.0f, 1, NAN, INFINITY, -INFINITY};
    float *x = check_reals(count, -8, 8);
    for (size_t i = 0; i < count; i++)
        if (check_int(0, 2) == 0)
            x[i] = special[check_int(0, TD_COUNT_OF(special) - 1)];
    return x;
}

static float random_factor(int min_exponent, int max_exponent) {
    return ldexpf(check_int(0, 1) ? 1 : check_real(1, 2), check_int(min_exponent, max_exponent));
}

static td_binary_quant random_quant(void) {
    td_storage storage = (td_storage)check_int(0, TD_STORAGE_COUNT - 1);
    int32_t min = td_stored_min(storage), max = td_stored_max(storage);
    return (td_binary_quant){
        .storage = storage,
        .zero_a = check_int(min, max),
        .zero_b = check_int(min, max),
        .zero_y = check_int(min, max),
        .min = check_int(0, 1) ? min : min + 100,
        .max = check_int(0, 1) ? max : max - 100,
        .headroom = check_int(0, 20),
        .of_a = td_multiplier_of(random_factor(-4, 0)),
        .of_b = td_multiplier_of(random_factor(-4, 0)),
        .result = td_multiplier_of(random_factor(-24, 2)),
        .in_float = check_int(0, 1),
        .factor_a = random_factor(-16, storage == TD_STORED_I16 ? -4 : 2),
        .factor_b = random_factor(-4, 2),
    };
}

static void compare(td_tier tier) {
    const td_binary_kernels *kernels = td_binary_for(tier), *portable = &td_binary_c;
    size_t count = check_size(300), words = 4 * count;
    const float *a = reals_with_ties(count), *b = reals_with_ties(count);
    const void *left = check_bytes(16 * count), *right = check_bytes(16 * count);
    float limit = check_int(0, 1) ? INFINITY : 6;
    int32_t int_limit = check_int(0, 1) ? INT32_MAX : 1 << 30;
    td_binary_quant quant = random_quant();
    size_t stored = count * td_stored_size(quant.storage);
    void *expected = check_output(words), *actual = check_output(words);
    void *expected_stored = check_output(stored), *actual_stored = check_output(stored);
    for (td_binary f = 0; f < TD_BINARY_COUNT; f++) {
        portable->real[f](a, b, expected, count, -limit, limit);
        kernels->real[f](a, b, actual, count, -limit, limit);
        check_close(expected, actual, count, 0, "%s of floats", names[f]);
        portable->integer[f](left, right, expected, count, -int_limit, int_limit);
        kernels->integer[f](left, right, actual, count, -int_limit, int_limit);
        check_same(expected, actual, words, "%s of integers", names[f]);
        portable->quantised[f](left, right, expected_stored, count, &quant);
        kernels->quantised[f](left, right, actual_stored, count, &quant);
        check_same(expected_stored, actual_stored, stored, "%s, quantised", names[f]);
    }
    portable->divide(a, b, expected, count, -limit, limit);
    kernels->divide(a, b, actual, count, -limit, limit);
    check_close(expected, actual, count, 0, "divide");

    unsigned orders = (unsigned)check_int(1, 14);
    uint8_t *condition = check_output(count), *flags = check_output(count);
    portable->compare(a, b, condition, count, orders);
    kernels->compare(a, b, flags, count, orders);
    check_same(condition, flags, count, "compare for orders %u", orders);

    size_t size = (size_t)1 << check_int(0, 4);
    expected = check_output(count * size), actual = check_output(count * size);
    portable->select(condition, left, right, expected, count, size);
    kernels->select(condition, left, right, actual, count, size);
    check_same(expected, actual, count * size, "select of size %zu", size);
}

static void time_all(td_tier tier) {
    enum { COUNT = 2048 };
    const td_binary_kernels *kernels = td_binary_for(tier);
    const float *a = check_reals(COUNT, -5, 5), *b = check_reals(COUNT, -5, 5);
    const void *left = check_bytes(COUNT * sizeof *a), *right = check_bytes(COUNT * sizeof *a);
    void *y = check_output(COUNT * sizeof *a);
    td_multiplier half = td_multiplier_of(0.45), result = td_multiplier_of(2e-6);
    td_binary_quant quant = {TD_STORED_I8, 1,    2,      3,    -128,  127, 20,
                             half,         half, result, true, 0.01f, 0.7f};
    CHECK_TIME("ADD", COUNT, kernels->real[TD_BINARY_ADD](a, b, y, COUNT, 0, 6));
    CHECK_TIME("ADD, int32", COUNT, kernels->integer[TD_BINARY_ADD](left, right, y, COUNT, 0, 6));
    CHECK_TIME("ADD, int8", COUNT,
               kernels->quantised[TD_BINARY_ADD](left, right, y, COUNT, &quant));
    CHECK_TIME("MUL, int8", COUNT,
               kernels->quantised[TD_BINARY_MUL](left, right, y, COUNT, &quant));
    quant.in_float = false;
    for (td_binary f = 0; f < TD_BINARY_COUNT; f++) {
        char name[64];
        snprintf(name, sizeof name, "%s, int8, exact", names[f]);
        CHECK_TIME(name, COUNT, kernels->quantised[f](left, right, y, COUNT, &quant));
    }
    CHECK_TIME("divide", COUNT, kernels->divide(a, b, y, COUNT, 0, 6));
    CHECK_TIME("compare", COUNT, kernels->compare(a, b, y, COUNT, TD_LESS));
    CHECK_TIME("select", COUNT, kernels->select(left, a, b, y, COUNT, sizeof *a));
}

CHECK_FAMILY(binary, compare, time_all)
