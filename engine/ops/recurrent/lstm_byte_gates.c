/* The integer LSTM whose products are cut to 8 bits before they are added. It has no
 * input gate and no peepholes, normalises each gate in float, and always projects. */
#include <math.h>

#include "engine/ops/recurrent/lstm.h"

/* From the sum of a dense layer, through 8 bits, to the scale of the gate. */
typedef struct term {
    td_multiplier to_byte, to_gate;
    int32_t min, max; /* Of the byte, less its zero point. */
} term;

typedef struct byte_gate {
    term from_input, from_state;
    const int16_t *weights;
    const int32_t *biases;
    float scale; /* Of the weights; that of the biases is 1024 times as fine. */
} byte_gate;

typedef struct byte_lstm {
    byte_gate gates[TD_MOST_GATES];
    td_int_range memory_range, output_range;
    const td_linear *projection;
    td_multiplier projection_factor;
    int32_t zero_point;
} byte_lstm;

static int64_t term_of(const term *self, int32_t sum) {
    int32_t byte = td_scale_exact(sum, self->to_byte);
    return td_scale_exact(TD_CLAMP(byte, self->min, self->max), self->to_gate);
}

/* Gives the gate in Q3.12, before its activation. */
static const int16_t *sum_gate(const td_cell *cell, const td_cell_row *row, td_gate which) {
    const byte_gate *gate = &((const byte_lstm *)cell->detail)->gates[which];
    size_t units = cell->units, at = (which - TD_GATE_FORGET) * units;
    const int32_t *from_input = row->from_input, *from_state = row->from_state;
    int16_t *values = (int16_t *)row->work + at;
    float sum = 0, squares = 0;
    for (size_t i = 0; i < units; i++) {
        values[i] = td_gate_saturate(term_of(&gate->from_input, from_input[at + i]) +
                                     term_of(&gate->from_state, from_state[at + i]));
        sum += (float)values[i];
        squares += (float)values[i] * (float)values[i];
    }
    float mean = sum / (float)units, variance = squares / (float)units - mean * mean;
    float inverse = variance > 0 ? 1 / sqrtf(variance) : 1e4f;
    for (size_t i = 0; i < units; i++) {
        float value = ((float)values[i] - mean) * inverse * (float)gate->weights[i] * gate->scale +
                      (float)gate->biases[i] * (gate->scale / 1024);
        values[i] = (int16_t)fminf(fmaxf(roundf(value * 4096), INT16_MIN), INT16_MAX);
    }
    return values;
}

static int32_t truncated_fraction(float x) {
    return td_gate_saturate((int32_t)(x * 0x1p15f));
}

static int32_t logistic_of(int16_t gate) {
    return truncated_fraction(1 / (1 + expf((float)gate * -0x1p-12f)));
}

static int16_t product_of(int32_t a, int32_t b) {
    return (int16_t)td_shift_right_round(a * b, 15);
}

static void step(const td_cell *cell, const td_cell_row *row) {
    const byte_lstm *lstm = cell->detail;
    const int16_t *forget = sum_gate(cell, row, TD_GATE_FORGET);
    const int16_t *candidate = sum_gate(cell, row, TD_GATE_CANDIDATE);
    const int16_t *output = sum_gate(cell, row, TD_GATE_OUTPUT);
    int16_t *memory = row->memory, *hidden = row->from_state;
    for (size_t i = 0; i < cell->units; i++) {
        int32_t kept = logistic_of(forget[i]);
        int32_t added = truncated_fraction(tanhf((float)candidate[i] * 0x1p-12f));
        int32_t value = product_of(kept, memory[i]) + product_of(INT16_MAX - kept, added);
        memory[i] = (int16_t)TD_CLAMP(value, lstm->memory_range.min, lstm->memory_range.max);
        hidden[i] = product_of(logistic_of(output[i]),
                               truncated_fraction(tanhf((float)memory[i] * 0x1p-15f)));
    }
    int32_t *sums = row->work;
    td_linear_run(lstm->projection, hidden, 1, sums, row->scratch);
    for (size_t i = 0; i < cell->outputs; i++) {
        int64_t value = td_scale_exact_wide(sums[i], lstm->projection_factor) + lstm->zero_point;
        ((int8_t *)row->hidden)[i] =
            (int8_t)TD_CLAMP(value, lstm->output_range.min, lstm->output_range.max);
    }
}

/* ---- Preparing ---- */

/* Each gate has three intermediates: the sum, the input's term and the state's. */
static td_status prepare_term(td_prep *prep, td_gate gate, int place, const td_tensor *x,
                              const td_tensor *weights, term *self) {
    const td_tensor *sum = td_prep_intermediate(prep, 3 * (int)gate);
    const td_tensor *byte = td_prep_intermediate(prep, 3 * (int)gate + place);
    TD_TRY(td_expect_quantised(prep, sum));
    TD_TRY(td_expect_quantised(prep, byte));
    int32_t zero_point = TD_CLAMP(td_tensor_zero_point(byte), INT8_MIN, INT8_MAX);
    *self = (term){
        td_multiplier_of(td_tensor_scale(weights) * td_tensor_scale(x) / td_tensor_scale(byte)),
        td_multiplier_of(td_tensor_scale(byte) / td_tensor_scale(sum)), INT8_MIN - zero_point,
        INT8_MAX - zero_point};
    return TD_OK;
}

static td_status prepare_gate(td_prep *prep, const td_lstm_operands *operands, td_gate which,
                              size_t units, byte_gate *gate) {
    const td_tensor *norm = operands->norm_weights[which];
    TD_TRY(td_expect_quantised(prep, norm));
    gate->scale = td_tensor_scale(norm);
    if (!(gate->weights = td_copy_vector(prep, norm, TD_INT16, units)) ||
        !(gate->biases = td_copy_vector(prep, operands->biases[which], TD_INT32, units)))
        return prep->error->status;
    TD_TRY(prepare_term(prep, which, 1, prep->inputs[TD_SEQUENCE_INPUT],
                        operands->from_input[which], &gate->from_input));
    return prepare_term(prep, which, 2, operands->hidden, operands->from_state[which],
                        &gate->from_state);
}

td_status td_prepare_byte_gate_lstm(td_prep *prep, const td_lstm_operands *operands, int *slot,
                                    td_cell *cell) {
    TD_REQUIRE(
        prep,
        operands->first_gate == TD_GATE_FORGET && !operands->peepholes[TD_GATE_FORGET] &&
            operands->norm_weights[TD_GATE_FORGET] && operands->projection,
        "8-bit gates need norm weights and a projection, and take no input gate or peepholes");
    TD_REQUIRE(prep, td_tensor_scale(operands->memory) == 0x1p-15f,
               "tensor '%s' has the scale %g; expected 2^-15", operands->memory->name,
               td_tensor_scale(operands->memory));
    TD_TRY(td_expect_quantised(prep, prep->outputs[0]));
    byte_lstm *lstm = td_prep_alloc(prep, 1, sizeof *lstm);
    if (!lstm)
        return prep->error->status;
    for (td_gate gate = TD_GATE_FORGET; gate <= TD_GATE_OUTPUT; gate++)
        TD_TRY(prepare_gate(prep, operands, gate, cell->units, &lstm->gates[gate]));
    float clip = td_attr_clip(prep, "cell_clip");
    lstm->memory_range = td_clip_range(clip < 1 ? clip : INFINITY, 0x1p-15f, INT16_MAX);
    lstm->output_range =
        td_clip_range(td_attr_clip(prep, "proj_clip"), td_tensor_scale(prep->outputs[0]), INT8_MAX);
    lstm->projection_factor = td_multiplier_of(td_tensor_scale(operands->projection) * 0x1p-15f /
                                               td_tensor_scale(operands->hidden));
    lstm->zero_point = td_tensor_zero_point(operands->hidden);
    cell->step = step;
    cell->detail = lstm;
    td_stack stack = {operands->memory,
                      1,
                      cell->outputs,
                      cell->units,
                      {operands->projection},
                      {operands->projection_bias},
                      1};
    return td_stack_prepare(prep, slot, &stack, &lstm->projection);
}
