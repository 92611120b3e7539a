/* The integer LSTM: 8-bit inputs, weights and outputs, with 16-bit gates and memory. Its
 * fixed-point arithmetic is as fast as floats would be, so both modes use it. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "engine/ops/recurrent/lstm.h"
#include "kernels/fixed_math.h"

enum { HIDDEN_INTERMEDIATE = 4, INTERMEDIATES = 5, BYTE_GATE_INTERMEDIATES = 12 };

typedef struct integer_gate {
    size_t at;
    const int16_t *peephole, *norm_weights;
    const int32_t *norm_biases;
    td_multiplier peephole_factor, norm_factor;
    int32_t least_variance;
} integer_gate;

typedef struct integer_lstm {
    td_gate_factors input_factors, state_factors;
    td_gate_format format;
    bool derives_input;
    integer_gate gates[TD_MOST_GATES];
    const td_linear *projection;
    td_multiplier projection_factor;
    int32_t zero_point, min, max; /* Of the projection. */
} integer_lstm;

/* Works on values with ten more bits, and rounds as TFLite does. */
static void normalise(const integer_gate *gate, int16_t *x, size_t count) {
    int64_t sum = 0, squares = 0, n = (int64_t)count;
    assert(count > 0);
    for (size_t i = 0; i < count; i++) {
        sum += x[i];
        squares += (int64_t)x[i] * x[i];
    }
    int64_t mean = sum * 1024 / n;
    int32_t variance = (int32_t)((squares * ((1 << 20) / n) - mean * mean) / (1 << 20));
    td_multiplier inverse = td_fixed_inverse_sqrt(variance < 1 ? gate->least_variance : variance);
    for (size_t i = 0; i < count; i++) {
        int64_t normal = td_scale_exact(1024 * x[i] - (int32_t)mean, inverse);
        int64_t value = normal * gate->norm_weights[i] + gate->norm_biases[i];
        value = (value + (value > 0 ? 512 : -512)) / 1024;
        x[i] = td_gate_saturate(td_scale_exact((int32_t)value, gate->norm_factor));
    }
}

static const int16_t *finish_gate(const td_cell *cell, const td_cell_row *row, td_gate which) {
    const integer_gate *gate = &((const integer_lstm *)cell->detail)->gates[which];
    const int16_t *memory = row->memory;
    int16_t *sums = (int16_t *)row->work + gate->at;
    for (size_t i = 0; gate->peephole && i < cell->units; i++)
        sums[i] = td_gate_saturate((int64_t)sums[i] + td_scale_exact(gate->peephole[i] * memory[i],
                                                                     gate->peephole_factor));
    if (gate->norm_weights)
        normalise(gate, sums, cell->units);
    return sums;
}

static void project(const td_cell *cell, const td_cell_row *row, const int8_t *hidden) {
    const integer_lstm *lstm = cell->detail;
    int32_t *sums = row->work;
    td_linear_run(lstm->projection, hidden, 1, sums, row->scratch);
    for (size_t i = 0; i < cell->outputs; i++) {
        int64_t value =
            (int64_t)td_scale_exact(sums[i], lstm->projection_factor) + lstm->zero_point;
        ((int8_t *)row->hidden)[i] = (int8_t)TD_CLAMP(value, lstm->min, lstm->max);
    }
}

static void step(const td_cell *cell, const td_cell_row *row) {
    const integer_lstm *lstm = cell->detail;
    cell->kernels->add_fixed(row->from_input, &lstm->input_factors, row->from_state,
                             &lstm->state_factors, row->work, cell->input_sums);
    const int16_t *input = lstm->derives_input ? NULL : finish_gate(cell, row, TD_GATE_INPUT);
    cell->kernels->update_fixed(input, finish_gate(cell, row, TD_GATE_FORGET),
                                finish_gate(cell, row, TD_GATE_CANDIDATE), row->memory, cell->units,
                                &lstm->format);
    int8_t *hidden = lstm->projection ? row->from_state : row->hidden;
    cell->kernels->emit_fixed(finish_gate(cell, row, TD_GATE_OUTPUT), row->memory, hidden,
                              cell->units, &lstm->format);
    if (lstm->projection)
        project(cell, row, hidden);
}

/* ---- Preparing. Factors are rounded to float wherever TFLite's are. ---- */

const void *td_copy_vector(td_prep *prep, const td_tensor *tensor, td_type type, size_t count) {
    if (td_expect_type(prep, tensor, 1u << type) != TD_OK ||
        td_expect_shape(prep, tensor, &TD_SHAPE((int64_t)count)) != TD_OK)
        return NULL;
    void *copy = td_prep_alloc(prep, count, td_types[type].size);
    return copy ? memcpy(copy, tensor->data, td_tensor_bytes(tensor)) : NULL;
}

static td_status prepare_gate(td_prep *prep, const td_lstm_operands *operands, td_gate which,
                              size_t units, integer_lstm *lstm, float *scale) {
    integer_gate *gate = &lstm->gates[which];
    const td_tensor *norm = operands->norm_weights[which], *peephole = operands->peepholes[which];
    gate->at = (which - operands->first_gate) * units;
    *scale = 0x1p-12f;
    if (norm) {
        const td_tensor *intermediate = td_prep_intermediate(prep, which);
        TD_TRY(td_expect_quantised(prep, intermediate));
        TD_TRY(td_expect_quantised(prep, norm));
        *scale = td_tensor_scale(intermediate);
        if (!(gate->norm_weights = td_copy_vector(prep, norm, TD_INT16, units)) ||
            !(gate->norm_biases = td_copy_vector(prep, operands->biases[which], TD_INT32, units)))
            return prep->error->status;
        gate->norm_factor = td_multiplier_of(td_tensor_scale(norm) * 0x1p12);
        gate->least_variance = (int32_t)fminf(fmaxf(10000 * td_tensor_scale(norm), 1), 0x1p30f);
    }
    if (peephole) {
        TD_TRY(td_expect_quantised(prep, peephole));
        if (!(gate->peephole = td_copy_vector(prep, peephole, TD_INT16, units)))
            return prep->error->status;
        double product = ldexp(td_tensor_scale(peephole), lstm->format.integer_bits - 15);
        gate->peephole_factor = td_multiplier_of((float)(product / *scale));
    }
    return TD_OK;
}

static td_status spread_factors(td_prep *prep, const td_cell *cell, td_gate first_gate,
                                const td_tensor *input, const td_tensor *const *weights,
                                const float *gate_scales, td_gate_factors *factors) {
    int32_t *mantissas = td_prep_alloc(prep, cell->input_sums, 2 * sizeof(int32_t));
    if (!mantissas)
        return prep->error->status;
    int32_t *shifts = mantissas + cell->input_sums;
    *factors = (td_gate_factors){mantissas, shifts};
    for (td_gate gate = first_gate; gate <= TD_GATE_OUTPUT; gate++) {
        td_multiplier factor = td_multiplier_of(td_tensor_scale(weights[gate]) *
                                                td_tensor_scale(input) / gate_scales[gate]);
        for (size_t unit = 0; unit < cell->units; unit++) {
            *mantissas++ = factor.mantissa;
            *shifts++ = factor.shift;
        }
    }
    return TD_OK;
}

td_int_range td_clip_range(float clip, float scale, int32_t max) {
    int32_t bound = isinf(clip) ? 0 : (int32_t)fminf(clip / scale, (float)max);
    return bound > 0 ? (td_int_range){-bound, bound} : (td_int_range){-max - 1, max};
}

static td_status prepare_format(td_prep *prep, const td_tensor *memory, const td_tensor *hidden,
                                td_gate_format *format) {
    TD_TRY(td_expect_quantised(prep, memory));
    TD_TRY(td_expect_quantised(prep, hidden));
    float scale = td_tensor_scale(memory), power = log2f(scale);
    TD_REQUIRE(prep, fabsf(power - roundf(power)) < 1e-3f && fabsf(roundf(power) + 15) <= 14,
               "tensor '%s' has the scale %g; expected a power of two from 2^-29 to 2^-1",
               memory->name, scale);
    td_int_range range = td_clip_range(td_attr_clip(prep, "cell_clip"), scale, INT16_MAX);
    int32_t zero_point = td_tensor_zero_point(hidden);
    *format = (td_gate_format){15 + (int)roundf(power), (int16_t)range.min, (int16_t)range.max,
                               td_multiplier_of((float)(0x1p-30 / td_tensor_scale(hidden))),
                               TD_CLAMP(zero_point, INT8_MIN, INT8_MAX)};
    return TD_OK;
}

static td_status prepare_projection(td_prep *prep, const td_lstm_operands *operands, int *slot,
                                    const td_cell *cell, integer_lstm *lstm) {
    /* TFLite stores what it projects with the opposite of the declared zero point. */
    int32_t *zero_point = &lstm->format.hidden_zero_point;
    *zero_point = TD_MIN(-*zero_point, INT8_MAX);
    td_tensor hidden = *td_prep_intermediate(prep, HIDDEN_INTERMEDIATE);
    hidden.type = TD_INT8;
    hidden.quant.zero_points = zero_point;
    td_stack stack = {
        &hidden, 1, cell->outputs, cell->units, {operands->projection}, {operands->projection_bias},
        1};
    TD_TRY(td_stack_prepare(prep, slot, &stack, &lstm->projection));
    lstm->projection_factor =
        td_multiplier_of(td_tensor_scale(operands->projection) * td_tensor_scale(&hidden) /
                         td_tensor_scale(operands->hidden));
    lstm->zero_point = td_tensor_zero_point(operands->hidden);
    TD_TRY(td_expect_quantised(prep, prep->outputs[0]));
    td_int_range range =
        td_clip_range(td_attr_clip(prep, "proj_clip"), td_tensor_scale(prep->outputs[0]), INT8_MAX);
    lstm->min = range.min;
    lstm->max = range.max;
    return TD_OK;
}

td_status td_prepare_integer_lstm(td_prep *prep, const td_lstm_operands *operands, int *slot,
                                  td_cell *cell) {
    if (prep->node->intermediate_count == BYTE_GATE_INTERMEDIATES)
        return td_prepare_byte_gate_lstm(prep, operands, slot, cell);
    if (prep->node->intermediate_count != INTERMEDIATES)
        return td_prep_unsupported(
            prep, "it has %d intermediates; expected %d for 16-bit gates, or %d for 8-bit ones",
            prep->node->intermediate_count, INTERMEDIATES, BYTE_GATE_INTERMEDIATES);
    integer_lstm *lstm = td_prep_alloc(prep, 1, sizeof *lstm);
    if (!lstm)
        return prep->error->status;
    TD_TRY(prepare_format(prep, operands->memory, td_prep_intermediate(prep, HIDDEN_INTERMEDIATE),
                          &lstm->format));
    td_gate first = operands->first_gate;
    float scales[TD_MOST_GATES] = {0};
    for (td_gate gate = first; gate <= TD_GATE_OUTPUT; gate++)
        TD_TRY(prepare_gate(prep, operands, gate, cell->units, lstm, &scales[gate]));
    TD_TRY(spread_factors(prep, cell, first, prep->inputs[TD_SEQUENCE_INPUT], operands->from_input,
                          scales, &lstm->input_factors));
    TD_TRY(spread_factors(prep, cell, first, operands->hidden, operands->from_state, scales,
                          &lstm->state_factors));
    lstm->derives_input = first != TD_GATE_INPUT;
    cell->step = step;
    cell->detail = lstm;
    return operands->projection ? prepare_projection(prep, operands, slot, cell, lstm) : TD_OK;
}
