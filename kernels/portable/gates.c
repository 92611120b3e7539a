#include "kernels/gates.h"

/* ---- Floats ---- */

static float logistic(float x) {
    return 1 / (1 + expf(-x));
}

static void add(const float *a, const float *b, float *sum, size_t count) {
    for (size_t i = 0; i < count; i++)
        sum[i] = a[i] + b[i];
}

static void update(const float *input, const float *forget, const float *candidate, float *cell,
                   size_t count, float clip) {
    for (size_t i = 0; i < count; i++) {
        float kept = logistic(forget[i]), taken = input ? logistic(input[i]) : 1 - kept;
        float value = kept * cell[i] + taken * tanhf(candidate[i]);
        cell[i] = TD_CLAMP(value, -clip, clip);
    }
}

static void emit(const float *output, const float *cell, float *hidden, size_t count) {
    for (size_t i = 0; i < count; i++)
        hidden[i] = logistic(output[i]) * tanhf(cell[i]);
}

static void gru(const float *from_input, const float *from_state, float *hidden, size_t count) {
    for (size_t i = 0; i < count; i++) {
        float kept = logistic(from_input[i] + from_state[i]);
        float reset = logistic(from_input[count + i] + from_state[count + i]);
        float candidate = tanhf(from_input[2 * count + i] + reset * from_state[2 * count + i]);
        hidden[i] = kept * hidden[i] + (1 - kept) * candidate;
    }
}

/* ---- Fixed point ---- */

static int32_t times(int32_t a, int32_t b) {
    return (a * b + (1 << 14)) >> 15;
}

/* e^-x in Q0.15, for x above zero: a series for the last quarter, and a factor for each bit. */
static int32_t exp_of_minus(int32_t x, int integer_bits) {
    static const int16_t steps[] = TD_GATE_EXP_STEPS;
    int quarter_bit = 13 - integer_bits;
    int32_t quarters = (x - 1) >> quarter_bit;
    int32_t t = (1 << 12) - ((x - (quarters << quarter_bit)) << integer_bits);
    int32_t square = times(t, t);
    int32_t higher = td_shift_right_round(times(square, square), 2) + times(square, t);
    int32_t series = t + td_shift_right_round(times(higher, TD_GATE_THIRD) + square, 1);
    int32_t result =
        td_gate_saturate(TD_GATE_EXP_MINUS_EIGHTH + times(TD_GATE_EXP_MINUS_EIGHTH, series));
    for (int bit = 0; bit < integer_bits + 2; bit++)
        if ((quarters >> bit) & 1)
            result = times(result, steps[bit]);
    return result;
}

/* 2 / (1 + x) in Q2.13, by Newton's method. */
static int32_t two_over_one_plus(int32_t x) {
    int32_t half = (x >> 1) + (1 << 14);
    int32_t y = TD_GATE_GUESS_OFFSET + times(half, TD_GATE_GUESS_SLOPE);
    for (int step = 0; step < TD_GATE_NEWTON_STEPS; step++)
        y += 4 * times(y, TD_GATE_ONE_Q2 - times(half, y));
    return y;
}

int16_t td_gate_logistic(int16_t x) {
    if (x == 0)
        return 1 << 14;
    int16_t y = td_gate_saturate((int64_t)2 * two_over_one_plus(exp_of_minus(x < 0 ? -x : x, 3)));
    return (int16_t)(x > 0 ? y : INT16_MAX - y);
}

int16_t td_gate_tanh(int16_t x, int integer_bits) {
    int bits = TD_CLAMP(integer_bits, 0, TD_GATE_MOST_TANH_BITS);
    int32_t moved = integer_bits < bits
                        ? x >> (bits - integer_bits)
                        : td_gate_saturate((int64_t)x * (1 << (integer_bits - bits)));
    if (moved == 0)
        return 0;
    int32_t ratio = two_over_one_plus(exp_of_minus(moved < 0 ? -moved : moved, bits + 1));
    int16_t y = td_gate_saturate((int64_t)4 * (ratio - TD_GATE_ONE_Q2));
    return (int16_t)(moved < 0 ? -y : y);
}

static int64_t scaled(const int32_t *sums, const td_gate_factors *factors, size_t i) {
    return td_scale_exact(sums[i], (td_multiplier){factors->mantissas[i], factors->shifts[i]});
}

static void add_fixed(const int32_t *a, const td_gate_factors *a_factors, const int32_t *b,
                      const td_gate_factors *b_factors, int16_t *sum, size_t count) {
    for (size_t i = 0; i < count; i++)
        sum[i] =
            td_gate_saturate(td_gate_saturate(scaled(a, a_factors, i)) + scaled(b, b_factors, i));
}

static void update_fixed(const int16_t *input, const int16_t *forget, const int16_t *candidate,
                         int16_t *cell, size_t count, const td_gate_format *format) {
    for (size_t i = 0; i < count; i++) {
        int32_t kept = td_gate_logistic(forget[i]);
        int32_t taken = input ? td_gate_logistic(input[i]) : INT16_MAX - kept;
        int32_t value =
            td_shift_right_round(kept * cell[i], 15) +
            td_shift_right_round(taken * td_gate_tanh(candidate[i], 3), 15 + format->integer_bits);
        cell[i] = (int16_t)TD_CLAMP(value, format->cell_min, format->cell_max);
    }
}

static void emit_fixed(const int16_t *output, const int16_t *cell, int8_t *hidden, size_t count,
                       const td_gate_format *format) {
    for (size_t i = 0; i < count; i++) {
        int32_t product = td_gate_logistic(output[i]) * td_gate_tanh(cell[i], format->integer_bits);
        int64_t value =
            (int64_t)td_scale_exact(product, format->hidden_factor) + format->hidden_zero_point;
        hidden[i] = (int8_t)TD_CLAMP(value, INT8_MIN, INT8_MAX);
    }
}

const td_gates_kernels td_gates_c = {add, update, emit, gru, add_fixed, update_fixed, emit_fixed};
