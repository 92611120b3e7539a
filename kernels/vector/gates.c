#include "kernels/gates.h"
#include "kernels/vector/math.h"
#include "kernels/vector/stored.h"

/* ---- Floats ---- */

static void add(const float *a, const float *b, float *sum, size_t count) {
    for (size_t i = 0; i < count; i += TD_LANES)
        vf_store_part(sum + i, vf_load(a + i) + vf_load(b + i), TD_MIN(count - i, TD_LANES));
}

static void update(const float *input, const float *forget, const float *candidate, float *cell,
                   size_t count, float clip) {
    for (size_t i = 0; i < count; i += TD_LANES) {
        vf kept = vf_sigmoid(vf_load(forget + i));
        vf taken = input ? vf_sigmoid(vf_load(input + i)) : 1.0f - kept;
        vf value = vf_fma(kept, vf_load(cell + i), taken * vf_tanh(vf_load(candidate + i)));
        vf_store_part(cell + i, vf_clamp(value, vf_splat(-clip), vf_splat(clip)),
                      TD_MIN(count - i, TD_LANES));
    }
}

static void emit(const float *output, const float *cell, float *hidden, size_t count) {
    for (size_t i = 0; i < count; i += TD_LANES)
        vf_store_part(hidden + i, vf_sigmoid(vf_load(output + i)) * vf_tanh(vf_load(cell + i)),
                      TD_MIN(count - i, TD_LANES));
}

static void gru(const float *from_input, const float *from_state, float *hidden, size_t count) {
    for (size_t i = 0; i < count; i += TD_LANES) {
        const float *x = from_input + i, *h = from_state + i;
        vf kept = vf_sigmoid(vf_load(x) + vf_load(h));
        vf reset = vf_sigmoid(vf_load(x + count) + vf_load(h + count));
        vf candidate = vf_tanh(vf_fma(reset, vf_load(h + 2 * count), vf_load(x + 2 * count)));
        vf_store_part(hidden + i, vf_fma(kept, vf_load(hidden + i), (1.0f - kept) * candidate),
                      TD_MIN(count - i, TD_LANES));
    }
}

/* ---- Fixed point, in 16-bit lanes: see kernels/portable/gates.c for the method ---- */

enum { SHORT_LANES = 2 * TD_LANES };

TD_INLINE vs choose(vs mask, vs yes, vs no) {
    return (mask & yes) | (~mask & no);
}

TD_INLINE vs times_constant(vs x, int16_t factor) {
    return vs_mul_high_round(x, vs_splat(factor));
}

TD_INLINE vs doubled(vs x) {
    return vs_add_saturated(x, x);
}

/* Lanes that are zero give nonsense. */
TD_INLINE vs exp_of_minus_magnitude(vs x, int integer_bits) {
    static const int16_t steps[] = TD_GATE_EXP_STEPS;
    vs less_one = choose(x < 0, ~x, (vs)((vw)x - 1));
    int quarter_bit = 13 - integer_bits;
    vs rest = (less_one & (int16_t)((1 << quarter_bit) - 1)) + 1;
    vs t = (1 << 12) - (rest << integer_bits);
    vs square = vs_mul_high_round(t, t);
    vs higher = ((vs_mul_high_round(square, square) + 2) >> 2) + vs_mul_high_round(square, t);
    /* What is halved here is never negative, so ties go up. */
    vs series = t + ((times_constant(higher, TD_GATE_THIRD) + square + 1) >> 1);
    vs result = vs_add_saturated(vs_splat(TD_GATE_EXP_MINUS_EIGHTH),
                                 times_constant(series, TD_GATE_EXP_MINUS_EIGHTH));
    for (int bit = 0; bit < integer_bits + 2; bit++)
        result = choose((less_one & (int16_t)(1 << (quarter_bit + bit))) == 0, result,
                        times_constant(result, steps[bit]));
    return result;
}

TD_INLINE vs two_over_one_plus(vs x) {
    vs half = (x >> 1) + (1 << 14);
    vs y = (int16_t)TD_GATE_GUESS_OFFSET + times_constant(half, TD_GATE_GUESS_SLOPE);
    TD_UNROLL
    for (int step = 0; step < TD_GATE_NEWTON_STEPS; step++)
        y += 4 * vs_mul_high_round(y, (int16_t)TD_GATE_ONE_Q2 - vs_mul_high_round(half, y));
    return y;
}

TD_INLINE vs logistic_fixed(vs x) {
    vs y = doubled(two_over_one_plus(exp_of_minus_magnitude(x, 3)));
    return choose(x == 0, vs_splat(1 << 14), choose(x < 0, INT16_MAX - y, y));
}

TD_INLINE vs tanh_fixed(vs x, int integer_bits) {
    for (; integer_bits < 0; integer_bits++)
        x >>= 1;
    for (; integer_bits > TD_GATE_MOST_TANH_BITS; integer_bits--)
        x = doubled(x);
    vs ratio = two_over_one_plus(exp_of_minus_magnitude(x, integer_bits + 1));
    vs y = doubled(doubled(ratio - (int16_t)TD_GATE_ONE_Q2));
    return choose(x < 0, -y, y) & (x != 0);
}

/* The 32-bit products of the even lanes, or of the odd ones. */
TD_INLINE vi wide_product(vs a, vs b, int odd) {
    int up = odd ? 0 : 16;
    return ((vi)((vu)a << up) >> 16) * ((vi)((vu)b << up) >> 16);
}

TD_INLINE vs interleave(const vi parts[2]) {
    return (vs)(((vu)parts[0] & 0xffff) | ((vu)parts[1] << 16));
}

TD_INLINE vi shift_right_round(vi x, int bits) {
    return (x + (1 << (bits - 1)) + (x >> 31)) >> bits;
}

TD_INLINE vi clamp(vi x, int32_t min, int32_t max) {
    return vi_min(vi_max(x, vi_splat(min)), vi_splat(max));
}

TD_INLINE vi scaled(const int32_t *sums, td_gate_factors factors, size_t i, size_t count) {
    /* What lies past the end need not be a shift that C allows. */
    vi valid = vi_lane_numbers() < (int32_t)TD_MIN(count - i, TD_LANES);
    return vi_scale_exact(vi_load(sums + i), vi_load(factors.mantissas + i) & valid,
                          vi_load(factors.shifts + i) & valid);
}

static void add_fixed(const int32_t *a, const td_gate_factors *a_factors, const int32_t *b,
                      const td_gate_factors *b_factors, int16_t *sum, size_t count) {
    td_gate_factors first = *a_factors, second = *b_factors;
    for (size_t i = 0; i < count; i += TD_LANES) {
        vi value = clamp(scaled(a, first, i, count), INT16_MIN, INT16_MAX) +
                   vi_limited(scaled(b, second, i, count));
        vb_store_part(sum + i, (vb)vi_pack_i16(value, value),
                      TD_MIN(count - i, TD_LANES) * sizeof *sum);
    }
}

static void update_fixed(const int16_t *input, const int16_t *forget, const int16_t *candidate,
                         int16_t *cell, size_t count, const td_gate_format *format) {
    for (size_t i = 0; i < count; i += SHORT_LANES) {
        vs kept = logistic_fixed(vs_load(forget + i));
        vs taken = input ? logistic_fixed(vs_load(input + i)) : INT16_MAX - kept;
        vs fresh = tanh_fixed(vs_load(candidate + i), 3), old = vs_load(cell + i);
        vi parts[2];
        TD_UNROLL
        for (int odd = 0; odd < 2; odd++)
            parts[odd] = clamp(
                shift_right_round(wide_product(kept, old, odd), 15) +
                    shift_right_round(wide_product(taken, fresh, odd), 15 + format->integer_bits),
                format->cell_min, format->cell_max);
        vb_store_part(cell + i, (vb)interleave(parts),
                      TD_MIN(count - i, SHORT_LANES) * sizeof *cell);
    }
}

static void emit_fixed(const int16_t *output, const int16_t *cell, int8_t *hidden, size_t count,
                       const td_gate_format *format) {
    vi_scaler scaler = vi_scaler_of(format->hidden_factor);
    for (size_t i = 0; i < count; i += SHORT_LANES) {
        vs gate = logistic_fixed(vs_load(output + i));
        vs squashed = tanh_fixed(vs_load(cell + i), format->integer_bits);
        vi parts[2];
        TD_UNROLL
        for (int odd = 0; odd < 2; odd++)
            parts[odd] = clamp(vi_scale(wide_product(gate, squashed, odd), &scaler), -512, 512) +
                         format->hidden_zero_point;
        vs value = interleave(parts);
        vb_store_part(hidden + i, vs_pack_i8(value, value), TD_MIN(count - i, SHORT_LANES));
    }
}

TD_TIER_KERNELS(gates) = {add, update, emit, gru, add_fixed, update_fixed, emit_fixed};
