/* LSTM operators with an operand for each gate: reading those, and the float and dynamic-range
 * cell. */
#include "engine/ops/recurrent/lstm.h"

#include <math.h>

/* Where a direction's operands start. Weights are 17 inputs, state 2 and the others 4 each. */
typedef struct layout {
    int weights, state, aux_weights, norm_weights;
} layout;

enum { AUX_INPUT = 39, ABSENT = 1000 };

/* From the start of a direction's weights, and of its state. */
enum { FROM_INPUT, FROM_STATE = 4, PEEPHOLES = 8, BIASES = 11, PROJECTION = 15, PROJECTION_BIAS };
enum { HIDDEN, MEMORY };

static const layout single = {1, 18, ABSENT, 20};
static const layout forward = {1, 35, 40, ABSENT}, backward = {18, 37, 44, ABSENT};

float td_attr_clip(td_prep *prep, const char *name) {
    float clip = (float)td_attr_real(prep, name, 0);
    return clip > 0 ? clip : INFINITY;
}

/* Takes the inputs of a set that has one for each gate in use or, if it is optional, none. */
static td_status take_gates(td_prep *prep, int start, td_gate first_gate, bool optional,
                            const td_tensor **tensors) {
    if (optional && !td_prep_input(prep, start + TD_GATE_FORGET))
        return TD_OK;
    for (int gate = first_gate; gate < TD_MOST_GATES; gate++) {
        TD_TRY(td_expect_given(prep, start + gate));
        tensors[gate] = prep->inputs[start + gate];
    }
    return TD_OK;
}

static td_status take_operands(td_prep *prep, const layout *at, td_lstm_operands *operands) {
    td_gate first = td_prep_input(prep, at->weights) ? TD_GATE_INPUT : TD_GATE_FORGET;
    *operands =
        (td_lstm_operands){.first_gate = first,
                           .projection = td_prep_input(prep, at->weights + PROJECTION),
                           .projection_bias = td_prep_input(prep, at->weights + PROJECTION_BIAS),
                           .hidden = td_prep_input(prep, at->state + HIDDEN),
                           .memory = td_prep_input(prep, at->state + MEMORY)};
    TD_TRY(take_gates(prep, at->weights + FROM_INPUT, first, false, operands->from_input));
    TD_TRY(take_gates(prep, at->weights + FROM_STATE, first, false, operands->from_state));
    TD_TRY(take_gates(prep, at->weights + BIASES, first, false, operands->biases));
    TD_TRY(take_gates(prep, at->aux_weights, first, true, operands->from_aux));
    TD_TRY(take_gates(prep, at->norm_weights, first, true, operands->norm_weights));
    operands->peepholes[TD_GATE_INPUT] = td_prep_input(prep, at->weights + PEEPHOLES);
    operands->peepholes[TD_GATE_FORGET] = td_prep_input(prep, at->weights + PEEPHOLES + 1);
    operands->peepholes[TD_GATE_OUTPUT] = td_prep_input(prep, at->weights + PEEPHOLES + 2);
    return TD_OK;
}

static td_status stack_gates(td_prep *prep, td_recurrence *sequence, td_gate first_gate,
                             const td_tensor *const *weights, const td_tensor *const *biases,
                             td_stack stack, const td_linear **linear) {
    for (int gate = first_gate; gate < TD_MOST_GATES; gate++, stack.count++) {
        stack.weights[stack.count] = weights[gate];
        stack.biases[stack.count] = biases ? biases[gate] : NULL;
    }
    return td_stack_prepare(prep, &sequence->next_slot, &stack, linear);
}

static td_status prepare_layers(td_prep *prep, td_recurrence *sequence,
                                const td_lstm_operands *operands, td_direction *way) {
    td_cell *cell = &way->cell;
    td_gate first = operands->first_gate;
    const td_tensor *x = prep->inputs[way->input];
    td_stack stack = {x, 0, cell->units, td_features(x), .rows = sequence->steps * sequence->rows};
    /* With layer normalisation, the biases follow it. */
    const td_tensor *const *biases = operands->norm_weights[first] ? NULL : operands->biases;
    TD_TRY(
        stack_gates(prep, sequence, first, operands->from_input, biases, stack, &cell->from_input));
    if (way->aux_input != TD_NO_OPERAND) {
        TD_REQUIRE(prep, operands->from_aux[first], "only one direction has auxiliary weights");
        stack.depth = td_features(prep->inputs[way->aux_input]);
        TD_TRY(
            stack_gates(prep, sequence, first, operands->from_aux, NULL, stack, &cell->from_aux));
    }
    if (x->type == TD_FP32 && operands->from_state[first]->shape.rank == 1) {
        TD_REQUIRE(prep, cell->units == cell->outputs,
                   "diagonal weights need as many outputs as the %zu cells", cell->units);
        return TD_OK;
    }
    stack = (td_stack){operands->hidden, 0, cell->units, cell->outputs, .rows = sequence->rows};
    return stack_gates(prep, sequence, first, operands->from_state, NULL, stack, &cell->from_state);
}

static td_status prepare_float(td_prep *prep, const td_lstm_operands *operands, int *slot,
                               td_cell *cell) {
    td_lstm *lstm = td_prep_alloc(prep, 1, sizeof *lstm);
    if (!lstm)
        return prep->error->status;
    size_t units = cell->units;
    for (td_gate gate = operands->first_gate; gate <= TD_GATE_OUTPUT; gate++) {
        lstm->at[gate] = (gate - operands->first_gate) * units;
        TD_TRY(td_copy_reals(prep, operands->peepholes[gate], units, &lstm->peepholes[gate]));
        TD_TRY(td_copy_reals(prep, operands->norm_weights[gate], units, &lstm->norm_weights[gate]));
        if (operands->norm_weights[gate])
            TD_TRY(td_copy_reals(prep, operands->biases[gate], units, &lstm->norm_biases[gate]));
        if (!cell->from_state)
            TD_TRY(td_copy_reals(prep, operands->from_state[gate], units, &lstm->diagonals[gate]));
    }
    if (operands->projection) {
        td_stack stack = {operands->hidden,
                          1,
                          cell->outputs,
                          units,
                          {operands->projection},
                          {operands->projection_bias},
                          1};
        TD_TRY(td_stack_prepare(prep, slot, &stack, &lstm->projection));
    }
    lstm->derives_input = operands->first_gate != TD_GATE_INPUT;
    lstm->memory_clip = td_attr_clip(prep, "cell_clip");
    lstm->projection_clip = td_attr_clip(prep, "proj_clip");
    cell->gate_curve = td_transfer_of(prep->tier, TD_ACTIVATION_SIGMOID);
    cell->candidate_curve = cell->memory_curve =
        td_transfer_of(prep->tier, td_attr_activation(prep));
    cell->step = td_lstm_step;
    cell->detail = lstm;
    return TD_OK;
}

static td_status prepare_direction(td_prep *prep, td_recurrence *sequence, const layout *at,
                                   td_direction *way) {
    td_lstm_operands operands;
    TD_TRY(take_operands(prep, at, &operands));
    const td_tensor *inner = operands.from_input[TD_GATE_FORGET];
    const td_tensor *outer = operands.projection ? operands.projection : inner;
    TD_TRY(td_expect_rank(prep, inner, 2, 2));
    TD_TRY(td_expect_rank(prep, outer, 2, 2));
    td_type type = prep->inputs[TD_SEQUENCE_INPUT]->type,
            memory_type = type == TD_FP32 ? TD_FP32 : TD_INT16;
    td_cell *cell = &way->cell;
    cell->units = (size_t)inner->shape.dims[0];
    cell->outputs = (size_t)outer->shape.dims[0];
    cell->input_sums = cell->state_sums = (TD_MOST_GATES - operands.first_gate) * cell->units;
    cell->memory_size = td_types[memory_type].size;

    int finals = sequence->direction_count == 1 ? 1 : ABSENT;
    TD_TRY(td_sequence_bind_state(prep, sequence, at->state, finals, type, cell->outputs,
                                  &way->hidden));
    TD_TRY(td_sequence_bind_state(prep, sequence, at->state + 1, finals + 1, memory_type,
                                  cell->units, &way->memory));
    if (type != TD_FP32) {
        TD_TRY(td_expect_quantised(prep, prep->inputs[TD_SEQUENCE_INPUT]));
        TD_TRY(td_expect_quantised(prep, operands.hidden));
    }
    TD_TRY(prepare_layers(prep, sequence, &operands, way));
    return (type == TD_FP32 ? prepare_float : td_prepare_integer_lstm)(prep, &operands,
                                                                       &sequence->next_slot, cell);
}

/* The variant is the rank of the input. */
static td_status prepare_lstm(td_prep *prep) {
    int rank = prep->op->variant;
    if (rank == 2 && td_attr_choice(prep, "kernel_type", "FULL BASIC", 0) == 1)
        return td_prepare_basic_lstm(prep);
    TD_TRY(td_expect_type(prep, prep->inputs[TD_SEQUENCE_INPUT], TD_TYPE(FP32) | TD_TYPE(INT8)));
    TD_REQUIRE(prep, prep->output_count <= 3, "it has %d outputs; expected 1 to 3",
               prep->output_count);
    td_recurrence *sequence;
    TD_TRY(td_sequence_start(prep, rank, td_attr_flag(prep, "time_major", false), 1, &sequence));
    TD_TRY(prepare_direction(prep, sequence, &single, &sequence->directions[0]));
    TD_TRY(td_sequence_bind_outputs(prep, sequence, false));
    return td_sequence_finish(
        prep, sequence, prep->inputs[TD_SEQUENCE_INPUT]->type == TD_FP32 ? "lstm" : "lstm_int8");
}

static td_status prepare_bidirectional(td_prep *prep) {
    td_recurrence *sequence;
    TD_TRY(td_sequence_start(prep, 3, td_attr_flag(prep, "time_major", true), 2, &sequence));
    bool has_aux_weights = td_prep_input(prep, forward.aux_weights + TD_GATE_FORGET) != NULL;
    TD_TRY(td_sequence_bind_aux(prep, sequence, AUX_INPUT, has_aux_weights));
    TD_TRY(prepare_direction(prep, sequence, &forward, &sequence->directions[0]));
    TD_TRY(prepare_direction(prep, sequence, &backward, &sequence->directions[1]));
    TD_TRY(td_sequence_bind_outputs(prep, sequence, td_attr_flag(prep, "merge_outputs", false)));
    return td_sequence_finish(prep, sequence, "lstm");
}

#define INPUTS(first, last) (TD_INPUT((last) + 1) - TD_INPUT(first))
/* As value inputs, these would have the BASIC kernel's weights packed again in every run. */
#define BASIC_STATES (TD_INPUT(TD_BASIC_HIDDEN) | TD_INPUT(TD_BASIC_MEMORY))
#define ATTRIBUTES "fused_activation_function cell_clip proj_clip asymmetric_quantize_inputs"
#define OPERANDS                                                                                   \
    "x, 4 input weights, 4 recurrent weights, 3 peepholes?, 4 biases, projection?, "               \
    "projection_bias?, hidden, cell, 4 norm weights? -> y, hidden?, cell?"

const td_op td_lstm_ops[] = {
    {"LSTM", prepare_lstm, 2, .min_inputs = 1, .max_inputs = 24, .min_outputs = 1, .max_outputs = 4,
     .types = TD_TYPE(FP32) | TD_TYPES_8BIT,
     .value_inputs = (INPUTS(1, 17) | INPUTS(20, 23)) & ~BASIC_STATES, .flags = TD_RECURRENT_FLAGS,
     .attributes = ATTRIBUTES " kernel_type", .operands = OPERANDS,
     .note =
         "One step of UNIDIRECTIONAL_SEQUENCE_LSTM. With `kernel_type` BASIC (FP32 or UINT8) it "
         "is x, hidden, weights, bias, cell -> hidden, cell, joined, gates. INT8 may also have "
         "8-bit gates (12 intermediates), where LiteRT drops the state's share of the output gate "
         "and we keep it."},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", prepare_lstm, 3, .min_inputs = 1, .max_inputs = 24,
     .min_outputs = 1, .max_outputs = 3, .types = TD_TYPE(FP32) | TD_TYPE(INT8),
     .value_inputs = INPUTS(1, 17) | INPUTS(20, 23), .flags = TD_RECURRENT_FLAGS,
     .attributes = ATTRIBUTES " time_major diagonal_recurrent_tensors", .operands = OPERANDS,
     .note = "Gates are input (optional), forget, cell and output. States that are variables are "
             "updated. INT8 needs TFLite's 5 intermediates and an INT16 cell. LiteRT has no INT16 "
             "form."},
    {"BIDIRECTIONAL_SEQUENCE_LSTM", prepare_bidirectional, .min_inputs = 1, .max_inputs = 48,
     .min_outputs = 1, .max_outputs = 2, .types = TD_TYPE(FP32),
     .value_inputs = INPUTS(1, 34) | INPUTS(40, 47), .flags = TD_RECURRENT_FLAGS,
     .attributes = ATTRIBUTES " time_major merge_outputs",
     .operands = "x, 17 forward weights, 17 backward weights, 4 states, aux?, 8 aux weights? -> "
                 "forward, backward?"},
    {0},
};
