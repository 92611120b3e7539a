/* The pointwise half of a recurrent cell: from the sums of its dense layers to its new state.
 * Every array has `count` elements, and gates are given before their activation. */
#ifndef TD_KERNELS_GATES_H
#define TD_KERNELS_GATES_H

#include <stddef.h>
#include <stdint.h>

#include "kernels/fixed_point.h"
#include "kernels/tier.h"

/* A td_multiplier for each element. */
typedef struct td_gate_factors {
    const int32_t *mantissas, *shifts;
} td_gate_factors;

/* An integer LSTM has gates in Q3.12, and a cell with `integer_bits` before the point. */
typedef struct td_gate_format {
    int integer_bits; /* -14 to 14. */
    int16_t cell_min, cell_max;
    td_multiplier hidden_factor; /* From Q0.30. */
    int32_t hidden_zero_point;
} td_gate_format;

typedef struct td_gates_kernels {
    /* `sum` may be `a` or `b`. */
    void (*add)(const float *a, const float *b, float *sum, size_t count);
    /* cell = logistic(forget) cell + logistic(input) tanh(candidate), within `clip` of zero. With
     * no `input`, one minus the forget gate takes its place. */
    void (*update)(const float *input, const float *forget, const float *candidate, float *cell,
                   size_t count, float clip);
    /* hidden = logistic(output) tanh(cell) */
    void (*emit)(const float *output, const float *cell, float *hidden, size_t count);
    /* A GRU whose reset gate follows the product. Each set of sums has `count` for the update
     * gate, for the reset gate and for the candidate. */
    void (*gru)(const float *from_input, const float *from_state, float *hidden, size_t count);

    /* The same in fixed point, bit for bit as in TFLite. The first saturates after each term. */
    void (*add_fixed)(const int32_t *a, const td_gate_factors *a_factors, const int32_t *b,
                      const td_gate_factors *b_factors, int16_t *sum, size_t count);
    void (*update_fixed)(const int16_t *input, const int16_t *forget, const int16_t *candidate,
                         int16_t *cell, size_t count, const td_gate_format *format);
    void (*emit_fixed)(const int16_t *output, const int16_t *cell, int8_t *hidden, size_t count,
                       const td_gate_format *format);
} td_gates_kernels;

TD_DECLARE_KERNELS(gates);

/* gemmlowp's 16-bit functions, which define TFLite's integer LSTM. Results are in Q0.15. */
int16_t td_gate_logistic(int16_t x); /* Of Q3.12. */
int16_t td_gate_tanh(int16_t x, int integer_bits);

static inline int16_t td_gate_saturate(int64_t x) {
    return (int16_t)TD_CLAMP(x, INT16_MIN, INT16_MAX);
}

/* The constants of those functions. */
enum {
    TD_GATE_THIRD = 10923,            /* In Q0.15, */
    TD_GATE_EXP_MINUS_EIGHTH = 28918, /* and so is this. */
    TD_GATE_ONE_Q2 = 8192,
    TD_GATE_GUESS_OFFSET = 23130, /* 48/17 - 32/17 d, in Q2.13, is a first guess at 1/d. */
    TD_GATE_GUESS_SLOPE = -15420,
    TD_GATE_NEWTON_STEPS = 3,
    TD_GATE_MOST_TANH_BITS = 6,
};

/* e^-1/4, e^-1/2, e^-1 and so on, in Q0.15. */
#define TD_GATE_EXP_STEPS                                                                          \
    { 25520, 19875, 12055, 4435, 600, 11, 0, 0, 0 }

#endif
