/* LSTM, GRU and RNN layers whose weights are stacked by direction and gate, as ONNX stores them. */
#include <math.h>

#include "engine/ops/common/rows.h"
#include "engine/ops/recurrent/cells.h"

enum { X, W, R, B, LENGTHS, INITIAL_HIDDEN, INITIAL_MEMORY, PEEPHOLES };
enum { FORWARD, REVERSE, BIDIRECTIONAL };

typedef struct kind {
    const char *kernel;
    void (*step)(const td_cell *cell, const td_cell_row *row);
    size_t gates, curves;
} kind;

static const kind lstm_kind = {"lstm", td_lstm_step, 4, 3}, gru_kind = {"gru", td_gru_step, 3, 2},
                  rnn_kind = {"rnn", td_rnn_step, 1, 1};

/* A view, from element `first` on, of an FP32 value input; NULL if there is none. */
static const td_tensor *slice(const td_tensor *whole, size_t first, td_shape shape,
                              td_tensor *view) {
    if (!whole)
        return NULL;
    *view = (td_tensor){whole->name, TD_FP32, shape, .data = (float *)whole->data + first};
    return view;
}

/* The layer for `count` gates from `first_gate` on, of W or R with its half of B. */
static td_status prepare_layer(td_prep *prep, td_recurrence *sequence, size_t direction,
                               int operand, size_t first_gate, size_t count,
                               const td_linear **linear) {
    const td_tensor *weights = prep->inputs[operand];
    size_t units = td_features(prep->inputs[R]), depth = td_features(weights);
    size_t all = (size_t)weights->shape.dims[1], first = first_gate * units;
    int64_t outputs = (int64_t)(count * units);
    td_tensor views[2];
    td_stack stack = {prep->inputs[X], 1, count * units, depth,
                      .rows = sequence->rows * (operand == W ? sequence->steps : 1)};
    stack.weights[0] = slice(weights, (direction * all + first) * depth,
                             TD_SHAPE(outputs, (int64_t)depth), &views[0]);
    stack.biases[0] = slice(td_prep_input(prep, B), (2 * direction + (operand == R)) * all + first,
                            TD_SHAPE(outputs), &views[1]);
    return td_stack_prepare(prep, &sequence->next_slot, &stack, linear);
}

static td_status prepare_lstm_detail(td_prep *prep, size_t direction, td_cell *cell) {
    static const td_gate order[] = {TD_GATE_INPUT, TD_GATE_OUTPUT, TD_GATE_FORGET,
                                    TD_GATE_CANDIDATE};
    td_lstm *lstm = td_prep_alloc(prep, 1, sizeof *lstm);
    if (!lstm)
        return prep->error->status;
    size_t units = cell->units;
    for (size_t i = 0; i < TD_COUNT_OF(order); i++) {
        lstm->at[order[i]] = i * units;
        if (order[i] == TD_GATE_CANDIDATE)
            continue;
        td_tensor view;
        const td_tensor *peephole =
            slice(td_prep_input(prep, PEEPHOLES), (3 * direction + i) * units,
                  TD_SHAPE((int64_t)units), &view);
        TD_TRY(td_copy_reals(prep, peephole, units, &lstm->peepholes[order[i]]));
    }
    lstm->derives_forget = td_attr_flag(prep, "input_forget", false);
    lstm->memory_clip = INFINITY;
    cell->memory_size = sizeof(float);
    cell->detail = lstm;
    return TD_OK;
}

static td_status prepare_cell(td_prep *prep, td_recurrence *sequence, size_t direction,
                              const td_transfer *curves) {
    const kind *what = prep->op->detail;
    td_cell *cell = &sequence->directions[direction].cell;
    bool resets_first = what == &gru_kind && !td_attr_flag(prep, "linear_before_reset", false);
    size_t state_gates = what->gates - resets_first;
    cell->step = what->step;
    cell->units = cell->outputs = td_features(prep->inputs[R]);
    cell->input_sums = what->gates * cell->units;
    cell->state_sums = state_gates * cell->units;
    cell->gate_curve = curves[0];
    cell->candidate_curve = curves[what->curves > 1];
    cell->memory_curve = curves[what->curves - 1];
    cell->gate_clip = (float)td_attr_real(prep, "clip", 0);
    TD_TRY(prepare_layer(prep, sequence, direction, W, 0, what->gates, &cell->from_input));
    TD_TRY(prepare_layer(prep, sequence, direction, R, 0, state_gates, &cell->from_state));
    if (resets_first) {
        const td_linear *after_reset;
        TD_TRY(prepare_layer(prep, sequence, direction, R, state_gates, 1, &after_reset));
        cell->detail = after_reset;
    }
    return what == &lstm_kind ? prepare_lstm_detail(prep, direction, cell) : TD_OK;
}

static td_status check_and_set_outputs(td_prep *prep, const td_recurrence *sequence) {
    const kind *what = prep->op->detail;
    TD_TRY(td_expect_rank(prep, prep->inputs[R], 3, 3));
    int64_t ways = sequence->direction_count, rows = (int64_t)sequence->rows;
    int64_t steps = (int64_t)sequence->steps;
    int64_t units = td_attr_int(prep, "hidden_size", prep->inputs[R]->shape.dims[2], 1, INT32_MAX);
    int64_t sums = (int64_t)what->gates * units;
    td_shape state =
        sequence->time_major ? TD_SHAPE(ways, rows, units) : TD_SHAPE(rows, ways, units);
    const td_shape shapes[] = {
        [W] = TD_SHAPE(ways, sums, prep->inputs[X]->shape.dims[2]),
        [R] = TD_SHAPE(ways, sums, units),
        [B] = TD_SHAPE(ways, 2 * sums),
        [LENGTHS] = TD_SHAPE(rows),
        [INITIAL_HIDDEN] = state,
        [INITIAL_MEMORY] = state,
        [PEEPHOLES] = TD_SHAPE(ways, 3 * units),
    };
    for (int i = W; i < prep->input_count; i++) {
        if (!prep->inputs[i])
            continue;
        TD_TRY(
            td_expect_type(prep, prep->inputs[i], i == LENGTHS ? TD_TYPE(INT32) : TD_TYPE(FP32)));
        TD_TRY(td_expect_shape(prep, prep->inputs[i], &shapes[i]));
    }
    td_shape y = sequence->time_major ? TD_SHAPE(steps, ways, rows, units)
                                      : TD_SHAPE(rows, steps, ways, units);
    for (int i = 0; i < prep->output_count; i++)
        TD_TRY(td_prep_output(prep, i, TD_FP32, i ? &state : &y));
    return TD_OK;
}

static int given(const td_prep *prep, int input) {
    return td_prep_input(prep, input) ? input : TD_NO_OPERAND;
}

static void place_direction(const td_prep *prep, td_recurrence *sequence, size_t direction) {
    td_direction *way = &sequence->directions[direction];
    size_t units = way->cell.units, ways = (size_t)sequence->direction_count;
    size_t way_stride = sequence->time_major ? sequence->rows * units : units;
    way->output = 0;
    way->offset = direction * way_stride;
    way->step_stride = ways * way_stride;
    way->row_stride = sequence->time_major ? units : sequence->steps * ways * units;
    td_state_place *places[] = {&way->hidden, &way->memory};
    for (int i = 0; i < 2; i++)
        *places[i] = (td_state_place){given(prep, INITIAL_HIDDEN + i),
                                      1 + i < prep->output_count ? 1 + i : TD_NO_OPERAND, false,
                                      way->offset, sequence->time_major ? units : ways * units};
}

static void follow_rows(td_prep *prep, bool time_major) {
    if (td_rows_axis(prep, X) != time_major)
        return;
    for (int i = LENGTHS; i <= INITIAL_MEMORY; i++)
        if (td_prep_input(prep, i) && !td_rows_line_up(prep, i, i != LENGTHS && time_major, X))
            return;
    td_rows rows = td_prep_rows(prep, X);
    td_rows_stack(prep, time_major, rows.groups);
    rows.axis = time_major ? 2 : 0;
    td_prep_set_rows(prep, 0, rows);
}

static td_status prepare_stacked(td_prep *prep) {
    const kind *what = prep->op->detail;
    int direction = td_attr_choice(prep, "direction", "forward reverse bidirectional", FORWARD);
    size_t ways = direction == BIDIRECTIONAL ? 2 : 1;
    td_recurrence *sequence;
    TD_TRY(td_sequence_start(prep, 3, td_attr_int(prep, "layout", 0, 0, 1) == 0, (int)ways,
                             &sequence));
    TD_TRY(check_and_set_outputs(prep, sequence));
    follow_rows(prep, sequence->time_major);
    sequence->directions[0].reverse = direction == REVERSE;
    sequence->lengths = given(prep, LENGTHS);

    td_transfer curves[6];
    for (size_t i = 0; i < TD_COUNT_OF(curves); i++) {
        bool is_gate = what->curves > 1 && i % what->curves == 0;
        curves[i] =
            td_transfer_of(prep->tier, is_gate ? TD_ACTIVATION_SIGMOID : TD_ACTIVATION_TANH);
    }
    TD_TRY(td_transfers_read(prep, curves, ways * what->curves));
    for (size_t i = 0; i < ways; i++) {
        TD_TRY(prepare_cell(prep, sequence, i, curves + i * what->curves));
        place_direction(prep, sequence, i);
    }
    return td_sequence_finish(prep, sequence, what->kernel);
}

static void infer(td_inference *inference) {
    for (int i = 0; i < inference->node->output_count; i++)
        td_infer_output(inference, i, td_data_type(inference), td_shape_of_rank(i == 0 ? 4 : 3));
}

#define STACKED_OP(name, kind, inputs, outputs)                                                    \
    name, prepare_stacked,                                                                         \
        .detail = &(kind), .min_inputs = 3, .max_inputs = (inputs), .min_outputs = 1,              \
        .max_outputs = (outputs), .infer = infer, .types = TD_TYPE(FP32),                          \
        .value_inputs = TD_INPUT(W) | TD_INPUT(R) | TD_INPUT(B) | TD_INPUT(PEEPHOLES),             \
        .note =                                                                                    \
            "As in ONNX. `activations` is a list of names, or one text with spaces between them."
#define ATTRIBUTES "hidden_size direction layout clip activations activation_alpha activation_beta"
#define INPUTS "X, W, R, B?, sequence_lens?, initial_h?"

const td_op td_stacked_cells_ops[] = {
    {STACKED_OP("ONNX_LSTM", lstm_kind, 8, 3), .attributes = ATTRIBUTES " input_forget",
     .operands = INPUTS ", initial_c?, P? -> Y, Y_h?, Y_c?"},
    {STACKED_OP("ONNX_GRU", gru_kind, 6, 2), .attributes = ATTRIBUTES " linear_before_reset",
     .operands = INPUTS " -> Y, Y_h?"},
    {STACKED_OP("ONNX_RNN", rnn_kind, 6, 2), .attributes = ATTRIBUTES,
     .operands = INPUTS " -> Y, Y_h?"},
    {0},
};
