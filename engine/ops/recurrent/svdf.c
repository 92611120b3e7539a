/* SVDF: each filter projects the input, keeps its latest results and weighs them over time. A unit
 * sums `rank` filters, whose memories lie side by side, so it is one dot product. */
#include <inttypes.h>
#include <string.h>

#include "engine/ops/common/scratch.h"
#include "engine/ops/recurrent/sequence.h"

enum { X, FEATURE_WEIGHTS, TIME_WEIGHTS, BIAS, STATE };

typedef struct svdf {
    const td_linear *features;
    size_t rows, filters, memory, units;
    size_t span; /* The state that one unit reads. */
    bool updates_state;
    size_t sums_at, state_at;
    const float *time_weights;
    td_transfer curve;
    td_multiplier state_factor, output_factor;
} svdf;

static void finish_floats(const svdf *self, const td_run *run, const float *sums, float *state) {
    const float *bias = run->inputs[BIAS] ? run->inputs[BIAS]->data : NULL;
    float *y = run->outputs[0]->data;
    for (size_t i = 0; i < self->rows * self->filters; i++)
        state[(i + 1) * self->memory - 1] = sums[i];
    for (size_t i = 0; i < self->rows * self->units; i++, state += self->span) {
        const float *weights = self->time_weights + i % self->units * self->span;
        float sum = bias ? bias[i % self->units] : 0;
        for (size_t k = 0; k < self->span; k++)
            sum += weights[k] * state[k];
        y[i] = sum;
    }
    td_transfer_apply(&self->curve, y, y, self->rows * self->units, 0);
}

/* As in TFLite, the output's range is the only activation. */
static void finish_integers(const svdf *self, const td_run *run, const int32_t *sums,
                            int16_t *state) {
    const int32_t *bias = run->inputs[BIAS] ? run->inputs[BIAS]->data : NULL;
    const int16_t *time_weights = run->inputs[TIME_WEIGHTS]->data;
    int8_t *y = run->outputs[0]->data;
    int64_t zero_point = td_tensor_zero_point(run->outputs[0]);
    for (size_t i = 0; i < self->rows * self->filters; i++)
        state[(i + 1) * self->memory - 1] =
            td_gate_saturate(td_scale_exact(sums[i], self->state_factor));
    for (size_t i = 0; i < self->rows * self->units; i++, state += self->span) {
        const int16_t *weights = time_weights + i % self->units * self->span;
        uint32_t sum = bias ? (uint32_t)bias[i % self->units] : 0;
        for (size_t k = 0; k < self->span; k++)
            sum += (uint32_t)(weights[k] * state[k]);
        int64_t value = td_scale_exact((int32_t)sum, self->output_factor) + zero_point;
        y[i] = (int8_t)TD_CLAMP(value, INT8_MIN, INT8_MAX);
    }
}

static td_status run_svdf(td_run *run) {
    const svdf *self = run->params;
    const td_tensor *old = run->inputs[STATE];
    size_t size = td_types[old->type].size, bytes = td_tensor_bytes(old);
    void *sums = td_scratch_at(run->scratch, self->sums_at);
    void *state = self->updates_state ? old->data : td_scratch_at(run->scratch, self->state_at);
    /* What this carries into the end of each filter's memory is then overwritten. */
    memmove(state, (const char *)old->data + size, bytes - size);
    td_linear_run(self->features, run->inputs[X]->data, self->rows, sums, run->scratch);
    if (old->type == TD_FP32)
        finish_floats(self, run, sums, state);
    else
        finish_integers(self, run, sums, state);
    if (run->output_count > 1)
        memcpy(run->outputs[1]->data, state, bytes);
    return TD_OK;
}

static td_status prepare_integers(td_prep *prep, svdf *self) {
    const td_tensor *const *inputs = prep->inputs;
    TD_TRY(td_expect_type(prep, inputs[TIME_WEIGHTS], TD_TYPE(INT16)));
    TD_TRY(td_expect_quantised(prep, inputs[TIME_WEIGHTS]));
    TD_TRY(td_expect_quantised(prep, inputs[X]));
    TD_TRY(td_expect_quantised(prep, inputs[STATE]));
    TD_TRY(td_expect_quantised(prep, prep->outputs[0]));
    double state_scale = td_tensor_scale(inputs[STATE]);
    self->state_factor = td_multiplier_of((double)td_tensor_scale(inputs[X]) *
                                          td_tensor_scale(inputs[FEATURE_WEIGHTS]) / state_scale);
    self->output_factor = td_multiplier_of(state_scale * td_tensor_scale(inputs[TIME_WEIGHTS]) /
                                           td_tensor_scale(prep->outputs[0]));
    return TD_OK;
}

static td_status prepare_svdf(td_prep *prep) {
    TD_TRY(td_expect_given(prep, STATE));
    const td_tensor *x = prep->inputs[X], *time = prep->inputs[TIME_WEIGHTS];
    const td_tensor *bias = prep->inputs[BIAS], *state = prep->inputs[STATE];
    bool is_float = x->type == TD_FP32;
    TD_TRY(td_expect_rank(prep, x, 2, 2));
    TD_TRY(td_expect_rank(prep, time, 2, 2));
    TD_REQUIRE(prep, td_tensor_count(time), "tensor '%s' is empty", time->name);
    int64_t rows = x->shape.dims[0], filters = time->shape.dims[0], memory = time->shape.dims[1];
    int64_t rank = td_attr_int(prep, "rank", 1, 1, INT32_MAX), units = filters / rank;
    TD_REQUIRE(prep, filters % rank == 0,
               "tensor '%s' has %" PRId64 " filters; expected a multiple of the rank, %" PRId64,
               time->name, filters, rank);
    TD_TRY(td_expect_type(prep, state, is_float ? TD_TYPE(FP32) : TD_TYPE(INT16)));
    TD_TRY(td_expect_shape(prep, state, &TD_SHAPE(rows, filters * memory)));
    if (bias) {
        TD_TRY(td_expect_type(prep, bias, is_float ? TD_TYPE(FP32) : TD_TYPE(INT32)));
        TD_TRY(td_expect_shape(prep, bias, &TD_SHAPE(units)));
    }
    TD_TRY(td_prep_output(prep, 0, x->type, &TD_SHAPE(rows, units)));
    if (prep->output_count > 1)
        TD_TRY(td_prep_output(prep, 1, state->type, &state->shape));

    TD_PARAMS(prep, svdf, self);
    *self = (svdf){.rows = (size_t)rows,
                   .filters = (size_t)filters,
                   .memory = (size_t)memory,
                   .units = (size_t)units,
                   .span = (size_t)(rank * memory),
                   .updates_state = td_prep_is_variable(prep, STATE),
                   .curve = td_transfer_of(prep->tier, td_attr_activation(prep))};
    TD_TRY(is_float ? td_copy_reals(prep, time, td_tensor_count(time), &self->time_weights)
                    : prepare_integers(prep, self));
    td_stack stack = {
        x, 1, self->filters, td_features(x), {prep->inputs[FEATURE_WEIGHTS]}, .rows = self->rows};
    TD_TRY(td_stack_prepare(prep, &(int){0}, &stack, &self->features));
    self->sums_at = td_scratch_reserve(prep, self->rows * self->filters, sizeof(float));
    self->state_at = td_scratch_reserve(prep, td_tensor_bytes(state), 1);
    prep->action.run = run_svdf;
    prep->action.kernel = "svdf";
    prep->action.macs = self->rows * self->filters * (td_features(x) + self->memory);
    return TD_OK;
}

const td_op td_svdf_ops[] = {
    {"SVDF", prepare_svdf, .min_inputs = 3, .max_inputs = 5, .min_outputs = 1, .max_outputs = 2,
     .types = TD_TYPE(FP32) | TD_TYPE(INT8),
     .value_inputs = TD_INPUT(FEATURE_WEIGHTS) | TD_INPUT(TIME_WEIGHTS),
     .flags = TD_RECURRENT_FLAGS,
     .attributes = "rank fused_activation_function asymmetric_quantize_inputs",
     .operands = "x, feature_weights, time_weights, bias?, state -> y, state?",
     .note = "INT8 takes INT16 time weights and state."},
    {0},
};
