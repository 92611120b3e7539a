/* The LSTM operator's BASIC kernel, which is NNAPI's QUANTIZED_16BIT_LSTM: one step through one
 * matrix, with gates in the order input, candidate, forget, output. */
#include <string.h>

#include "engine/ops/common/scratch.h"
#include "engine/ops/recurrent/lstm.h"

enum { X, HIDDEN = TD_BASIC_HIDDEN, WEIGHTS, BIAS, MEMORY = TD_BASIC_MEMORY, INPUT_COUNT };
enum { NEW_HIDDEN, NEW_MEMORY, JOINED, GATES, OUTPUT_COUNT };
enum { MEMORY_INTEGER_BITS = 4 };

typedef struct basic_lstm {
    const td_gates_kernels *kernels;
    const td_linear *layer;
    size_t rows, features, units;
    bool updates_hidden, updates_memory;
    td_multiplier factor;
    size_t sums_at;
} basic_lstm;

static void step_floats(const basic_lstm *self, const td_run *run) {
    size_t units = self->units;
    float *gates = run->outputs[GATES]->data;
    float *memory = run->outputs[NEW_MEMORY]->data, *hidden = run->outputs[NEW_HIDDEN]->data;
    td_linear_run(self->layer, run->outputs[JOINED]->data, self->rows, gates, run->scratch);
    for (size_t row = 0; row < self->rows; row++, gates += 4 * units) {
        self->kernels->update(gates, gates + 2 * units, gates + units, memory + row * units, units,
                              INFINITY);
        self->kernels->emit(gates + 3 * units, memory + row * units, hidden + row * units, units);
    }
}

static int32_t times(int32_t a, int32_t b) {
    return (a * b + (1 << 14)) >> 15;
}

/* LiteRT's matrix library does this, and unlike td_scale_exact sends both roundings' ties up. */
static int64_t rescale(int32_t sum, td_multiplier factor) {
    int right = TD_MAX(-factor.shift, 0);
    factor.shift += right;
    return ((int64_t)td_scale_exact(sum, factor) + (((int64_t)1 << right) >> 1)) >> right;
}

static void step_integers(const basic_lstm *self, const td_run *run) {
    size_t units = self->units;
    int32_t *sums = td_scratch_at(run->scratch, self->sums_at);
    int16_t *gates = run->outputs[GATES]->data, *memory = run->outputs[NEW_MEMORY]->data;
    uint8_t *hidden = run->outputs[NEW_HIDDEN]->data;
    td_linear_run(self->layer, run->outputs[JOINED]->data, self->rows, sums, run->scratch);
    for (size_t i = 0; i < self->rows * 4 * units; i++)
        gates[i] = td_gate_saturate(rescale(sums[i], self->factor));
    for (size_t i = 0; i < self->rows * units; i++) {
        const int16_t *gate = gates + i / units * 4 * units + i % units;
        int32_t taken = times(td_gate_logistic(gate[0]), td_gate_tanh(gate[units], 3));
        memory[i] = td_gate_saturate(td_shift_right_round(taken, MEMORY_INTEGER_BITS) +
                                     times(td_gate_logistic(gate[2 * units]), memory[i]));
        int16_t squashed = td_gate_tanh(td_gate_saturate((int64_t)2 * memory[i]), 3);
        int32_t value = td_shift_right_round(times(td_gate_logistic(gate[3 * units]), squashed), 8);
        hidden[i] = (uint8_t)(128 + TD_CLAMP(value, INT8_MIN, INT8_MAX));
    }
}

static void copy_tensor(td_tensor *to, const td_tensor *from) {
    memcpy(to->data, from->data, td_tensor_bytes(to));
}

static td_status run_basic(td_run *run) {
    const basic_lstm *self = run->params;
    size_t size = td_types[run->inputs[X]->type].size;
    size_t x_bytes = self->features * size, hidden_bytes = self->units * size;
    char *joined = run->outputs[JOINED]->data;
    for (size_t row = 0; row < self->rows; row++, joined += x_bytes + hidden_bytes) {
        memcpy(joined, (const char *)run->inputs[X]->data + row * x_bytes, x_bytes);
        memcpy(joined + x_bytes, (const char *)run->inputs[HIDDEN]->data + row * hidden_bytes,
               hidden_bytes);
    }
    copy_tensor(run->outputs[NEW_MEMORY], run->inputs[MEMORY]);
    (run->inputs[X]->type == TD_FP32 ? step_floats : step_integers)(self, run);
    if (self->updates_hidden)
        copy_tensor(run->inputs[HIDDEN], run->outputs[NEW_HIDDEN]);
    if (self->updates_memory)
        copy_tensor(run->inputs[MEMORY], run->outputs[NEW_MEMORY]);
    return TD_OK;
}

static td_status check_integers(td_prep *prep) {
    const td_tensor *memory = prep->inputs[MEMORY];
    TD_TRY(td_expect_quantised(prep, prep->inputs[WEIGHTS]));
    TD_TRY(td_expect_quantised(prep, prep->inputs[BIAS]));
    TD_REQUIRE(prep, fabsf(log2f(td_tensor_scale(memory)) + 15 - MEMORY_INTEGER_BITS) < 1e-3f,
               "tensor '%s' has the scale %g; expected 2^-11", memory->name,
               td_tensor_scale(memory));
    return TD_OK;
}

td_status td_prepare_basic_lstm(td_prep *prep) {
    TD_REQUIRE(prep, prep->input_count == INPUT_COUNT && prep->output_count == OUTPUT_COUNT,
               "the BASIC kernel has %d inputs and %d outputs", INPUT_COUNT, OUTPUT_COUNT);
    for (int i = 0; i < INPUT_COUNT; i++)
        TD_TRY(td_expect_given(prep, i));
    const td_tensor *x = prep->inputs[X];
    TD_TRY(td_expect_type(prep, x, TD_TYPE(FP32) | TD_TYPE(UINT8)));
    TD_TRY(td_expect_rank(prep, x, 2, 2));
    TD_TRY(td_expect_rank(prep, prep->inputs[HIDDEN], 2, 2));
    bool is_float = x->type == TD_FP32;
    td_type wide = is_float ? TD_FP32 : TD_INT16, sum_type = is_float ? TD_FP32 : TD_INT32;
    int64_t rows = x->shape.dims[0], units = prep->inputs[HIDDEN]->shape.dims[1];
    int64_t depth = x->shape.dims[1] + units;
    TD_REQUIRE(prep, units > 0, "tensor '%s' is empty", prep->inputs[HIDDEN]->name);
    const td_tensor operands[] = {
        {.type = x->type, .shape = TD_SHAPE(rows, units)},
        {.type = x->type, .shape = TD_SHAPE(4 * units, depth)},
        {.type = sum_type, .shape = TD_SHAPE(4 * units)},
        {.type = wide, .shape = TD_SHAPE(rows, units)},
    };
    for (int i = HIDDEN; i < INPUT_COUNT; i++) {
        TD_TRY(td_expect_type(prep, prep->inputs[i], 1u << operands[i - HIDDEN].type));
        TD_TRY(td_expect_shape(prep, prep->inputs[i], &operands[i - HIDDEN].shape));
    }
    if (!is_float)
        TD_TRY(check_integers(prep));
    TD_TRY(td_prep_output(prep, NEW_HIDDEN, x->type, &TD_SHAPE(rows, units)));
    TD_TRY(td_prep_output(prep, NEW_MEMORY, wide, &TD_SHAPE(rows, units)));
    TD_TRY(td_prep_output(prep, JOINED, x->type, &TD_SHAPE(rows, depth)));
    TD_TRY(td_prep_output(prep, GATES, wide, &TD_SHAPE(rows, 4 * units)));

    TD_PARAMS(prep, basic_lstm, self);
    *self = (basic_lstm){.kernels = td_gates_for(prep->tier),
                         .rows = (size_t)rows,
                         .features = td_features(x),
                         .units = (size_t)units,
                         .updates_hidden = td_prep_is_variable(prep, HIDDEN),
                         .updates_memory = td_prep_is_variable(prep, MEMORY),
                         .factor = td_multiplier_of(0x1p12 * td_tensor_scale(prep->inputs[BIAS]))};
    /* Activations have this quantisation by definition, whatever the file declares. */
    td_tensor joined = {
        x->name, x->type,
        .quant = {!is_float, .scales = &(float){1.0f / 128}, .zero_points = &(int32_t){128}}};
    td_linear_spec spec = {&joined, prep->inputs[WEIGHTS], prep->inputs[BIAS],
                           &(td_tensor){.name = x->name, .type = sum_type}, .rows = self->rows};
    TD_TRY(td_linear_prepare(prep, 0, &spec, &self->layer));
    self->sums_at =
        td_scratch_reserve(prep, td_tensor_count(prep->outputs[GATES]), sizeof(int32_t));
    prep->action.run = run_basic;
    prep->action.kernel = "lstm_basic";
    prep->action.macs = self->rows * td_tensor_count(prep->inputs[WEIGHTS]);
    return TD_OK;
}
