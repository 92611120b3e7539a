/* Plain RNN and GRU layers whose state is an operand. */
#include "engine/ops/recurrent/cells.h"

/* A direction's operands, from its first. */
enum { WEIGHTS, RECURRENT_WEIGHTS, BIAS, STATE, OPERAND_COUNT };
enum { AUX_INPUT = 9, AUX_WEIGHTS = 10 };
/* Without biases, the weights come straight after the recurrent ones. The state is last. */
enum { GRU_RECURRENT_WEIGHTS = 1, GRU_RECURRENT_BIAS, GRU_WEIGHTS, GRU_BIAS };

static td_status prepare_direction(td_prep *prep, td_recurrence *sequence, int index) {
    int first = 1 + index * OPERAND_COUNT, *slot = &sequence->next_slot;
    const td_tensor *const *operands = prep->inputs + first;
    td_direction *way = &sequence->directions[index];
    td_cell *cell = &way->cell;
    TD_TRY(td_expect_rank(prep, operands[WEIGHTS], 2, 2));
    size_t units = (size_t)operands[WEIGHTS]->shape.dims[0];
    cell->units = cell->outputs = cell->input_sums = cell->state_sums = units;
    cell->candidate_curve = td_transfer_of(prep->tier, td_attr_activation(prep));
    cell->step = td_rnn_step;
    int final = sequence->direction_count == 1 ? 1 : prep->output_count;
    TD_TRY(
        td_sequence_bind_state(prep, sequence, first + STATE, final, TD_FP32, units, &way->hidden));

    const td_tensor *x = prep->inputs[way->input];
    size_t all_rows = sequence->steps * sequence->rows;
    td_stack stack = {x, 1, units, td_features(x), {operands[WEIGHTS]}, {operands[BIAS]}, all_rows};
    TD_TRY(td_stack_prepare(prep, slot, &stack, &cell->from_input));
    if (way->aux_input != TD_NO_OPERAND) {
        TD_TRY(td_expect_given(prep, AUX_WEIGHTS + index));
        stack.depth = td_features(prep->inputs[way->aux_input]);
        stack.weights[0] = prep->inputs[AUX_WEIGHTS + index];
        stack.biases[0] = NULL;
        TD_TRY(td_stack_prepare(prep, slot, &stack, &cell->from_aux));
    }
    stack = (td_stack){x, 1, units, units, {operands[RECURRENT_WEIGHTS]}, .rows = sequence->rows};
    return td_stack_prepare(prep, slot, &stack, &cell->from_state);
}

/* The variant is the number of directions, or 0 for a single step. */
static td_status prepare_rnn(td_prep *prep) {
    int directions = TD_MAX(prep->op->variant, 1), rank = prep->op->variant ? 3 : 2;
    td_recurrence *sequence;
    TD_TRY(td_sequence_start(prep, rank, td_attr_flag(prep, "time_major", false), directions,
                             &sequence));
    TD_TRY(
        td_sequence_bind_aux(prep, sequence, AUX_INPUT, td_prep_input(prep, AUX_WEIGHTS) != NULL));
    for (int i = 0; i < directions; i++)
        TD_TRY(prepare_direction(prep, sequence, i));
    bool merge = directions == 2 && td_attr_flag(prep, "merge_outputs", false);
    TD_TRY(td_sequence_bind_outputs(prep, sequence, merge));
    return td_sequence_finish(prep, sequence, "rnn");
}

static td_status prepare_gru(td_prep *prep) {
    bool has_biases = prep->input_count == 6;
    TD_REQUIRE(prep, has_biases || prep->input_count == 4,
               "it has %d inputs; expected 4, or 6 with biases", prep->input_count);
    int input_weights = has_biases ? GRU_WEIGHTS : GRU_RECURRENT_WEIGHTS + 1,
        state = prep->input_count - 1;
    TD_TRY(td_expect_given(prep, input_weights));
    TD_TRY(td_expect_given(prep, state));
    const td_tensor *x = prep->inputs[TD_SEQUENCE_INPUT], *const *inputs = prep->inputs;
    TD_TRY(td_expect_rank(prep, x, 3, 3));
    TD_TRY(td_expect_rank(prep, inputs[GRU_RECURRENT_WEIGHTS], 2, 2));
    size_t units = td_features(inputs[GRU_RECURRENT_WEIGHTS]);
    /* ONE's runtime reads time from axis 0 whatever the flag says, and has one row of state. */
    bool time_major = td_attr_flag(prep, "time_major", false) ||
                      (x->shape.dims[0] > 1 && td_tensor_count(inputs[state]) == units);
    td_recurrence *sequence;
    TD_TRY(td_sequence_start(prep, 3, time_major, 1, &sequence));
    td_direction *way = &sequence->directions[0];
    td_cell *cell = &way->cell;
    cell->units = cell->outputs = units;
    cell->input_sums = cell->state_sums = 3 * units;
    cell->gate_curve = td_transfer_of(prep->tier, TD_ACTIVATION_SIGMOID);
    cell->candidate_curve = td_transfer_of(prep->tier, TD_ACTIVATION_TANH);
    cell->step = td_gru_step;
    TD_TRY(
        td_sequence_bind_state(prep, sequence, state, TD_NO_OPERAND, TD_FP32, units, &way->hidden));
    way->hidden.is_variable = false;

    td_stack stack = {x,
                      1,
                      3 * units,
                      units,
                      {inputs[GRU_RECURRENT_WEIGHTS]},
                      {has_biases ? inputs[GRU_RECURRENT_BIAS] : NULL},
                      sequence->rows};
    TD_TRY(td_stack_prepare(prep, &sequence->next_slot, &stack, &cell->from_state));
    stack.depth = td_features(x);
    stack.weights[0] = inputs[input_weights];
    stack.biases[0] = has_biases ? inputs[GRU_BIAS] : NULL;
    stack.rows *= sequence->steps;
    TD_TRY(td_stack_prepare(prep, &sequence->next_slot, &stack, &cell->from_input));

    if (td_attr_flag(prep, "return_sequences", false)) {
        TD_TRY(td_sequence_bind_outputs(prep, sequence, false));
    } else {
        td_shape shape = TD_SHAPE(1, 1, (int64_t)units);
        shape.dims[time_major] = (int64_t)sequence->rows;
        way->hidden.output = 0;
        TD_TRY(td_prep_output(prep, 0, TD_FP32, &shape));
    }
    return td_sequence_finish(prep, sequence, "gru");
}

#define ATTRIBUTES "fused_activation_function asymmetric_quantize_inputs"
#define RNN_OP(name, variant, inputs, extra_inputs, values)                                        \
    name, prepare_rnn, variant, .min_inputs = (inputs), .max_inputs = (inputs) + (extra_inputs),   \
                                .min_outputs = 1, .max_outputs = 2, .types = TD_TYPE(FP32),        \
                                .value_inputs = (values), .flags = TD_RECURRENT_FLAGS
#define FORWARD_WEIGHTS ((TD_INPUT(WEIGHTS) | TD_INPUT(RECURRENT_WEIGHTS) | TD_INPUT(BIAS)) << 1)
#define OPERANDS "x, weights, recurrent_weights, bias, state -> y, state?"

const td_op td_rnn_ops[] = {
    {RNN_OP("RNN", 0, 5, 0, FORWARD_WEIGHTS), .attributes = ATTRIBUTES, .operands = OPERANDS},
    {RNN_OP("UNIDIRECTIONAL_SEQUENCE_RNN", 1, 5, 0, FORWARD_WEIGHTS),
     .attributes = ATTRIBUTES " time_major", .operands = OPERANDS},
    {RNN_OP("BIDIRECTIONAL_SEQUENCE_RNN", 2, 9, 3,
            FORWARD_WEIGHTS | FORWARD_WEIGHTS << OPERAND_COUNT | TD_INPUT(AUX_WEIGHTS) |
                TD_INPUT(AUX_WEIGHTS + 1)),
     .attributes = ATTRIBUTES " time_major merge_outputs",
     .operands = "x, 4 forward operands, 4 backward operands, aux?, 2 aux weights? -> forward, "
                 "backward?"},
    {"GRU", prepare_gru, .min_inputs = 2, .max_inputs = 6, .types = TD_TYPE(FP32),
     /* Without biases, the state is at GRU_WEIGHTS. */
     .value_inputs =
         TD_INPUT(GRU_RECURRENT_WEIGHTS) | TD_INPUT(GRU_RECURRENT_BIAS) | TD_INPUT(GRU_BIAS),
     .attributes = "return_sequences time_major fused_activation_function",
     .operands = "x, recurrent_weights, recurrent_bias?, weights, bias?, state -> y",
     .note = "Circle's. Gates are update, reset and candidate, which is always a tanh. Four inputs "
             "leave out the biases."},
    {0},
};
