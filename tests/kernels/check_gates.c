#include <string.h>

#include "kernels/gates.h"
#include "tests/kernels/check.h"

static void *output_from(const void *start, size_t bytes) {
    return memcpy(check_output(bytes), start, bytes);
}

static void compare_floats(const td_gates_kernels *kernels, size_t count) {
    size_t bytes = count * sizeof(float);
    float reach = check_int(0, 3) ? 4 : 120;
    const float *a = check_reals(3 * count, -reach, reach), *b = check_reals(3 * count, -4, 4);
    const float *state = check_reals(count, -3, 3), *input = check_int(0, 1) ? b : NULL;
    float *expected = output_from(state, bytes), *actual = output_from(state, bytes);
    float clip = check_int(0, 1) ? 1.5f : INFINITY;
    td_gates_c.update(input, a, a + count, expected, count, clip);
    kernels->update(input, a, a + count, actual, count, clip);
    check_close(expected, actual, count, 2e-6f, "update");
    td_gates_c.gru(a, b, expected, count);
    kernels->gru(a, b, actual, count);
    check_close(expected, actual, count, 3e-6f, "gru");
    td_gates_c.emit(a, state, expected, count);
    kernels->emit(a, state, actual, count);
    check_close(expected, actual, count, 1e-6f, "emit");
    td_gates_c.add(a, b, expected, count);
    kernels->add(a, b, actual, count);
    check_same(expected, actual, bytes, "add");
}

static td_gate_factors random_factors(size_t count) {
    int32_t *mantissas = check_bytes(count * sizeof(int32_t));
    int32_t *shifts = check_bytes(count * sizeof(int32_t));
    for (size_t i = 0; i < count; i++) {
        mantissas[i] = check_int(1 << 30, INT32_MAX);
        shifts[i] = check_int(0, 3) ? check_int(-20, -14) : check_int(-31, 30);
    }
    return (td_gate_factors){mantissas, shifts};
}

static void compare_fixed(const td_gates_kernels *kernels, size_t count) {
    size_t bytes = count * sizeof(int16_t);
    int16_t clip = (int16_t)(check_int(0, 1) ? INT16_MAX : check_int(1, INT16_MAX));
    td_gate_format format = {check_int(0, 3) ? check_int(0, 6) : check_int(-14, 14),
                             (int16_t)(-clip - check_int(0, 1)), clip,
                             td_multiplier_of(ldexp(check_real(1, 2), check_int(-25, -21))),
                             check_int(INT8_MIN, INT8_MAX)};
    const int16_t *gates = check_bytes(3 * bytes), *state = check_bytes(bytes);
    const int16_t *input = check_int(0, 1) ? gates + 2 * count : NULL;
    int16_t *expected = output_from(state, bytes), *actual = output_from(state, bytes);
    td_gates_c.update_fixed(input, gates, gates + count, expected, count, &format);
    kernels->update_fixed(input, gates, gates + count, actual, count, &format);
    check_same(expected, actual, bytes, "update_fixed with %d bits", format.integer_bits);

    int8_t *expected_hidden = check_output(count), *actual_hidden = check_output(count);
    td_gates_c.emit_fixed(gates, state, expected_hidden, count, &format);
    kernels->emit_fixed(gates, state, actual_hidden, count, &format);
    check_same(expected_hidden, actual_hidden, count, "emit_fixed with %d bits",
               format.integer_bits);

    const int32_t *a = check_bytes(2 * bytes), *b = check_bytes(2 * bytes);
    td_gate_factors a_factors = random_factors(count), b_factors = random_factors(count);
    td_gates_c.add_fixed(a, &a_factors, b, &b_factors, expected, count);
    kernels->add_fixed(a, &a_factors, b, &b_factors, actual, count);
    check_same(expected, actual, bytes, "add_fixed");
}

static void compare(td_tier tier) {
    compare_floats(td_gates_for(tier), check_size(100));
    compare_fixed(td_gates_for(tier), check_size(1000));
}

static void time_all(td_tier tier) {
    const size_t count = 256;
    const td_gates_kernels *kernels = td_gates_for(tier);
    const float *x = check_reals(3 * count, -4, 4);
    float *y = check_reals(count, -1, 1);
    CHECK_TIME("add", count, kernels->add(x, x, y, count));
    CHECK_TIME("update", count, kernels->update(x, x + count, x, y, count, 10));
    CHECK_TIME("emit", count, kernels->emit(x, x + count, y, count));
    CHECK_TIME("gru", count, kernels->gru(x, x, y, count));

    const void *sums = check_bytes(count * sizeof(int32_t));
    void *state = check_bytes(count * sizeof(int16_t));
    td_gate_factors factors = random_factors(count);
    td_gate_format format = {3, INT16_MIN, INT16_MAX, td_multiplier_of(0x1p-23), 0};
    CHECK_TIME("add_fixed", count,
               kernels->add_fixed(sums, &factors, sums, &factors, state, count));
    CHECK_TIME("update_fixed", count,
               kernels->update_fixed(sums, sums, sums, state, count, &format));
    CHECK_TIME("emit_fixed", count, kernels->emit_fixed(sums, sums, state, count, &format));
}

CHECK_FAMILY(gates, compare, time_all)
