/* SOFTMAX and LOG_SOFTMAX. A unit is one block of lines that lie side by side. */
#include "kernels/softmax.h"

#include "base/memory.h"
#include "engine/ops/reduce/folding.h"

typedef struct softmax_params {
    const td_softmax_kernels *kernels;
    td_lines lines;
    float beta;
    bool logarithm;
    td_softmax quantised;
    td_multiplier to_exponent; /* From a difference of 8-bit inputs to Q5. */
} softmax_params;

static void softmax_units(const void *params, const td_part *part) {
    const softmax_params *softmax = params;
    td_lines lines = softmax->lines;
    size_t first = part->begin * lines.length * lines.inner;
    const void *x = td_element_in(softmax->quantised.from, part->inputs[0], first);
    void *y = td_element_out(softmax->quantised.to, part->output, first);
    lines.outer = part->end - part->begin;
    if (softmax->quantised.from == TD_STORED_F32)
        softmax->kernels->real(lines, softmax->beta, softmax->logarithm, x, y);
    else
        softmax->kernels->quantised(&softmax->quantised, lines, x, y, part->scratch);
}

/* In Q5, or INT32_MIN where TFLite takes the exponential to be zero. */
static int32_t exponent_at(td_multiplier to_exponent, int32_t distance) {
    int32_t reach = (31 << 26) >> TD_MAX(to_exponent.shift, 0);
    return distance > reach ? INT32_MIN : td_scale_exact(-distance, to_exponent);
}

static void log_softmax_line(const softmax_params *softmax, const void *x, void *y) {
    td_storage storage = softmax->quantised.from;
    size_t step = softmax->lines.inner, end = softmax->lines.length * step;
    int32_t largest = INT32_MIN;
    for (size_t i = 0; i < end; i += step)
        largest = TD_MAX(td_stored_get(x, i, storage), largest);
    int64_t sum = 0;
    for (size_t i = 0; i < end; i += step)
        sum += td_softmax_summand(storage,
                                  softmax->quantised.exps[largest - td_stored_get(x, i, storage)]);
    int64_t log_sum = td_fixed_log(sum);
    for (size_t i = 0; i < end; i += step) {
        int32_t distance = largest - td_stored_get(x, i, storage);
        /* From Q5 to sixteenths. */
        int64_t steps = (log_sum - exponent_at(softmax->to_exponent, distance) + (1 << 21)) >> 22;
        td_stored_set(y, i, storage, td_stored_max(storage) - (int32_t)TD_MIN(steps, UINT8_MAX));
    }
}

static void log_softmax_units(const void *params, const td_part *part) {
    const softmax_params *softmax = params;
    size_t block = softmax->lines.length * softmax->lines.inner;
    for (size_t first = part->begin * block; first < part->end * block; first += block)
        for (size_t i = first; i < first + softmax->lines.inner; i++)
            log_softmax_line(softmax, (const uint8_t *)part->inputs[0] + i,
                             (uint8_t *)part->output + i);
}

static void fill_8bit_table(void *memory, const void *context) {
    const softmax_params *softmax = context;
    int32_t *exps = memory;
    for (int32_t distance = 0; distance <= UINT8_MAX; distance++) {
        int32_t exponent = exponent_at(softmax->to_exponent, distance);
        exps[distance] = exponent == INT32_MIN ? 0 : td_fixed_exp(exponent);
    }
}

/* As in TFLite, each entry is moved to halve the error of interpolating half way to the next. */
static void sample(double (*function)(double), double first, double last, int32_t *table) {
    enum { STEPS = TD_SOFTMAX_TABLE_SIZE - 1, ONE = 1 << 15 };
    double step = (last - first) / STEPS;
    for (int i = 0; i <= STEPS; i++) {
        double x = first + i * step, entry = round(function(x) * ONE);
        if (i < STEPS) {
            double interpolated = round((entry + function(x + step) * ONE) / 2);
            entry -= round((interpolated - round(function(x + step / 2) * ONE)) / 2);
        }
        table[i] = (int32_t)fmin(entry, INT16_MAX);
    }
}

static double reciprocal(double x) {
    return 1 / x;
}

static void fill_16bit_tables(void *memory, const void *context) {
    (void)context;
    sample(exp, -10, 0, memory);
    sample(reciprocal, 1, 2, (int32_t *)memory + TD_SOFTMAX_TABLE_SIZE);
}

static td_status prepare_quantised_output(td_prep *prep, softmax_params *softmax) {
    const td_tensor *input = prep->inputs[0], *output = prep->outputs[0];
    bool may_widen = !softmax->logarithm && td_declared_type(prep, 0, input->type) == TD_INT16;
    TD_TRY(td_prep_output(prep, 0, may_widen ? TD_INT16 : input->type, &input->shape));
    td_softmax *quantised = &softmax->quantised;
    quantised->to = td_storage_of(output->type);
    if (softmax->logarithm)
        return td_expect_output_scale(prep, 1.0f / 16, td_stored_max(quantised->to));
    if (input->type == TD_INT16)
        return td_expect_output_scale(prep, 1.0f / 32768, 0);
    /* TFLite fixes the scale only for INT8, and files with other types do vary it. */
    if (output->type == TD_INT8)
        TD_TRY(td_expect_output_scale(prep, 1.0f / 256, INT8_MIN));
    TD_TRY(td_expect_quantised(prep, output));
    quantised->exact = prep->exact;
    quantised->steps_per_unit = 1 / td_tensor_scale(output);
    quantised->zero_point = td_tensor_zero_point(output);
    return TD_OK;
}

static td_status prepare_quantised(td_prep *prep, softmax_params *softmax) {
    const td_tensor *input = prep->inputs[0];
    TD_TRY(td_expect_quantised(prep, input));
    TD_TRY(prepare_quantised_output(prep, softmax));
    TD_REQUIRE(prep, softmax->beta >= 0, "beta is %g; expected 0 or more", softmax->beta);
    td_softmax *quantised = &softmax->quantised;
    if (input->type == TD_INT16) {
        /* With the larger factors any distance is past the table's end, and would overflow. */
        double factor = td_tensor_scale(input) * softmax->beta / (10.0 / UINT16_MAX);
        quantised->to_table = td_multiplier_of(fmin(factor, INT16_MAX));
        quantised->exps = td_prep_shared(prep, 0, 2 * sizeof(int32_t[TD_SOFTMAX_TABLE_SIZE]),
                                         fill_16bit_tables, NULL);
        quantised->reciprocals = quantised->exps ? quantised->exps + TD_SOFTMAX_TABLE_SIZE : NULL;
    } else {
        softmax->to_exponent =
            td_multiplier_of((double)softmax->beta * td_tensor_scale(input) * (1 << 26));
        quantised->exps = td_prep_shared(prep, 0, sizeof(int32_t[256]), fill_8bit_table, softmax);
    }
    if (softmax->logarithm)
        prep->action.part = log_softmax_units;
    prep->action.scratch_bytes = softmax->lines.length * sizeof(int32_t) + TD_SLACK;
    return quantised->exps ? TD_OK : prep->error->status;
}

static td_status prepare_softmax(td_prep *prep) {
    const td_tensor *input = prep->inputs[0];
    int axis;
    TD_TRY(td_expect_rank(prep, input, 1, TD_MAX_RANK));
    TD_TRY(td_attr_fold_axis(prep, &axis));
    TD_PARAMS(prep, softmax_params, softmax);
    softmax->kernels = td_softmax_for(prep->tier);
    softmax->lines = td_lines_along(&input->shape, axis);
    softmax->logarithm = prep->op->variant;
    softmax->beta = softmax->logarithm ? 1 : (float)td_attr_real(prep, "beta", 1);
    softmax->quantised.from = softmax->quantised.to = td_storage_of(input->type);

    prep->action.part = softmax_units;
    prep->action.units = softmax->lines.outer;
    prep->action.in_place = true;
    td_rows_keep(prep, 0, 1u << axis);
    prep->action.kernel = softmax->logarithm ? "log_softmax" : "softmax";
    prep->action.macs = 16 * (uint64_t)td_tensor_count(input);
    return input->type == TD_FP32 ? td_prep_output(prep, 0, TD_FP32, &input->shape)
                                  : prepare_quantised(prep, softmax);
}

const td_op td_softmax_ops[] = {
    {.name = "SOFTMAX",
     .prepare = prepare_softmax,
     .min_inputs = 1,
     .max_inputs = 1,
     .infer = td_infer_same_shape,
     .traits = TD_OP_GIVES_PROBABILITIES,
     .axes = TD_AXES_ALONG_ONE,
     .types = TD_TYPES_STORED,
     .attributes = "beta axis",
     .operands = "x -> y",
     .note = "An 8-bit input may have an INT16 output."},
    {.name = "LOG_SOFTMAX",
     .prepare = prepare_softmax,
     .variant = true,
     .min_inputs = 1,
     .max_inputs = 1,
     .infer = td_infer_same_shape,
     .axes = TD_AXES_ALONG_ONE,
     .types = TD_TYPE(FP32) | TD_TYPES_8BIT,
     .attributes = "axis",
     .operands = "x -> y"},
    {0},
};
