/* The normalisations. A unit is one block of lines that lie side by side. */
#include "kernels/normalise.h"

#include "base/memory.h"
#include "engine/ops/reduce/folding.h"
#include "kernels/fixed_math.h"
#include "kernels/unary.h"

typedef struct norm_params {
    const td_normalise_kernels *kernels;
    td_lines lines;
    td_norm norm;
    /* How many values the scale and the bias have: none, one, or one for each feature. */
    size_t scales, biases;
    bool feature_per_unit; /* Otherwise features run along a line, or across lines side by side. */
    td_storage storage;
    int32_t zero_point;
} norm_params;

static void choose_features(const norm_params *params, const float *values, size_t count,
                            size_t unit, const float **each, float *all) {
    if (count == 1 || (count && params->feature_per_unit))
        *all = values[unit % count];
    else if (count)
        *each = values;
}

static void normalise_units(const void *context, const td_part *part) {
    const norm_params *params = context;
    td_lines lines = params->lines;
    td_norm norm = params->norm;
    size_t block = lines.length * lines.inner;
    lines.outer = params->feature_per_unit ? 1 : part->end - part->begin;
    for (size_t unit = part->begin; unit < part->end; unit += lines.outer) {
        choose_features(params, part->inputs[TD_NORM_SCALE], params->scales, unit, &norm.scales,
                        &norm.gain);
        choose_features(params, part->inputs[TD_NORM_BIAS], params->biases, unit, &norm.biases,
                        &norm.offset);
        params->kernels->normalise(&norm, lines,
                                   (const float *)part->inputs[TD_NORM_INPUT] + unit * block,
                                   (float *)part->output + unit * block);
    }
}

static td_status count_features(td_prep *prep, int input, size_t features, size_t *count) {
    const td_tensor *tensor = td_prep_input(prep, input);
    if (!tensor)
        return TD_OK;
    TD_TRY(td_expect_type(prep, tensor, TD_TYPE(FP32)));
    *count = td_tensor_count(tensor);
    TD_REQUIRE(prep, *count == 1 || *count == features,
               "tensor '%s' has %zu values; expected 1 or %zu", tensor->name, *count, features);
    return TD_OK;
}

/* Given the lines, and what is particular in the norm. */
static td_status finish_norm(td_prep *prep, norm_params *params, size_t features,
                             unsigned mixed_axes) {
    const td_tensor *input = prep->inputs[TD_NORM_INPUT];
    TD_TRY(count_features(prep, TD_NORM_SCALE, features, &params->scales));
    TD_TRY(count_features(prep, TD_NORM_BIAS, features, &params->biases));
    td_real_range range = td_activation_range(td_attr_activation(prep));
    params->kernels = td_normalise_for(prep->tier);
    params->norm.gain = 1;
    params->norm.min = range.min;
    params->norm.max = range.max;
    prep->action.part = normalise_units;
    prep->action.units = params->lines.outer;
    td_rows_keep(prep, TD_NORM_INPUT, mixed_axes);
    prep->action.in_place = td_constant_from(prep, TD_NORM_SCALE);
    prep->action.kernel = "normalise";
    prep->action.macs = 8 * (uint64_t)td_tensor_count(input);
    return td_prep_output(prep, 0, input->type, &input->shape);
}

static td_norm standardising(td_prep *prep, size_t length) {
    return (td_norm){.centre = prep->op->variant,
                     .weight = 1.0 / (double)TD_MAX(length, 1),
                     .epsilon = (float)td_attr_real(prep, "epsilon", 1e-5)};
}

static td_status prepare_layer_norm(td_prep *prep) {
    const td_shape *shape = &prep->inputs[TD_NORM_INPUT]->shape;
    int axis;
    TD_TRY(td_attr_fold_axis(prep, &axis));
    TD_PARAMS(prep, norm_params, params);
    size_t length = td_shape_span(shape, axis, shape->rank);
    params->lines = (td_lines){td_shape_span(shape, 0, axis), length, 1};
    params->norm = standardising(prep, length);
    return finish_norm(prep, params, length, TD_AXES_FROM(axis));
}

static td_status prepare_instance_norm(td_prep *prep) {
    const td_shape *shape = &prep->inputs[TD_NORM_INPUT]->shape;
    TD_TRY(td_expect_rank(prep, prep->inputs[TD_NORM_INPUT], 3, TD_MAX_RANK));
    int axis, last = shape->rank - 1;
    TD_TRY(td_attr_axis(prep, "axis", last == 2 ? 1 : last, shape->rank, &axis));
    TD_REQUIRE(prep, axis == 1 || axis == last, "the channel axis is %d; expected 1 or %d", axis,
               last);
    TD_PARAMS(prep, norm_params, params);
    size_t channels = (size_t)shape->dims[axis], images = (size_t)shape->dims[0];
    params->feature_per_unit = axis == 1;
    params->lines = axis == 1
                        ? (td_lines){images * channels, td_shape_span(shape, 2, shape->rank), 1}
                        : (td_lines){images, td_shape_span(shape, 1, last), channels};
    params->norm = standardising(prep, params->lines.length);
    return finish_norm(prep, params, channels, TD_AXES_FROM(1));
}

/* ---- L2_NORMALIZATION ---- */

static void quantised_l2_line(const norm_params *params, const void *x, void *y) {
    td_storage storage = params->storage;
    size_t step = params->lines.inner, end = params->lines.length * step;
    int64_t squares = 0;
    for (size_t i = 0; i < end; i += step) {
        int32_t value = td_stored_get(x, i, storage) - params->zero_point;
        squares += value * value;
    }
    /* The output is in 128ths. TFLite applies that factor first for UINT8 and last for INT8. */
    td_multiplier inverse = td_fixed_inverse_sqrt(squares);
    int32_t first = storage == TD_STORED_U8 ? 128 : 1;
    inverse.shift += storage == TD_STORED_U8 ? 0 : 7;
    for (size_t i = 0; i < end; i += step) {
        int32_t value =
            td_scale_exact((td_stored_get(x, i, storage) - params->zero_point) * first, inverse);
        td_stored_set(y, i, storage, TD_CLAMP(value, -128, 127) + 128 + td_stored_min(storage));
    }
}

static void quantised_l2_units(const void *context, const td_part *part) {
    const norm_params *params = context;
    size_t block = params->lines.length * params->lines.inner;
    for (size_t first = part->begin * block; first < part->end * block; first += block)
        for (size_t i = first; i < first + params->lines.inner; i++)
            quantised_l2_line(params, (const uint8_t *)part->inputs[0] + i,
                              (uint8_t *)part->output + i);
}

static td_status prepare_l2(td_prep *prep) {
    const td_tensor *input = prep->inputs[0];
    int axis;
    TD_TRY(td_attr_fold_axis(prep, &axis));
    TD_PARAMS(prep, norm_params, params);
    params->lines = td_lines_along(&input->shape, axis);
    params->norm = (td_norm){.weight = 1, .floor = (float)td_attr_real(prep, "epsilon", 1e-6)};
    TD_TRY(finish_norm(prep, params, 0, 1u << axis));
    if (input->type == TD_FP32)
        return TD_OK;
    TD_REQUIRE(prep, td_attr_activation(prep) == TD_ACTIVATION_NONE,
               "a quantised input takes no fused activation");
    TD_TRY(td_expect_quantised(prep, input));
    params->storage = td_storage_of(input->type);
    params->zero_point = td_tensor_zero_point(input);
    prep->action.part = quantised_l2_units;
    return td_expect_output_scale(prep, 1.0f / 128, 128 + td_stored_min(params->storage));
}

/* ---- LOCAL_RESPONSE_NORMALIZATION ---- */

typedef struct response_params {
    const td_unary_kernels *unary;
    td_lines lines;
    size_t before, after; /* Neighbours in the window. */
    float bias, alpha, beta;
} response_params;

static void raise_bases(const response_params *response, float *bases, size_t count) {
    if (response->bias > 0 && response->alpha >= 0 && response->beta != 0) {
        response->unary->real[TD_UNARY_LOG](bases, bases, count, 0, 0);
        for (size_t i = 0; i < count; i++)
            bases[i] *= -response->beta;
        response->unary->real[TD_UNARY_EXP](bases, bases, count, 0, 0);
    } else {
        for (size_t i = 0; i < count; i++)
            bases[i] = powf(bases[i], -response->beta);
    }
}

static void response_units(const void *params, const td_part *part) {
    const response_params *response = params;
    size_t step = response->lines.inner, length = response->lines.length, block = length * step;
    for (size_t first = part->begin * block; first < part->end * block; first += block) {
        const float *x = (const float *)part->inputs[0] + first;
        float *y = (float *)part->output + first, *factors = part->scratch;
        for (size_t k = 0; k < length; k++) {
            size_t begin = (k - TD_MIN(k, response->before)) * step;
            size_t end = TD_MIN(k + response->after + 1, length) * step;
            for (size_t i = 0; i < step; i++) {
                float squares = 0;
                for (size_t at = begin + i; at < end; at += step)
                    squares += x[at] * x[at];
                factors[k * step + i] = response->bias + response->alpha * squares;
            }
        }
        raise_bases(response, factors, block);
        for (size_t i = 0; i < block; i++)
            y[i] = x[i] * factors[i];
    }
}

static td_status prepare_response(td_prep *prep) {
    const td_tensor *input = prep->inputs[0];
    int axis;
    TD_TRY(td_attr_fold_axis(prep, &axis));
    int64_t radius = td_attr_int(prep, "radius", 5, 0, INT32_MAX);
    size_t size = (size_t)td_attr_int(prep, "size", 2 * radius + 1, 1, UINT32_MAX);
    TD_PARAMS(prep, response_params, response);
    *response = (response_params){.unary = td_unary_for(prep->tier),
                                  .lines = td_lines_along(&input->shape, axis),
                                  .before = (size - 1) / 2,
                                  .after = size / 2,
                                  .bias = (float)td_attr_real(prep, "bias", 1),
                                  .alpha = (float)td_attr_real(prep, "alpha", 1),
                                  .beta = (float)td_attr_real(prep, "beta", 0.5)};
    prep->action.part = response_units;
    prep->action.units = response->lines.outer;
    prep->action.scratch_bytes =
        response->lines.length * response->lines.inner * sizeof(float) + TD_SLACK;
    td_rows_keep(prep, 0, 1u << axis);
    prep->action.kernel = "local_response";
    prep->action.macs = (16 + TD_MIN(size, response->lines.length)) * td_tensor_count(input);
    return td_prep_output(prep, 0, TD_FP32, &input->shape);
}

#define STANDARDISE(op_name, op_prepare, centre)                                                   \
    .name = (op_name), .prepare = (op_prepare), .variant = (centre), .min_inputs = 1,              \
    .max_inputs = 3, .infer = td_infer_same_shape, .types = TD_TYPE(FP32),                         \
    .attributes = "axis epsilon fused_activation_function", .operands = "x, scale?, bias? -> y"

const td_op td_normalise_ops[] = {
    {STANDARDISE("LAYER_NORM", prepare_layer_norm, true),
     .note = "Over `axis`, by default the last, and those after it."},
    {STANDARDISE("RMS_NORM", prepare_layer_norm, false),
     .note = "LAYER_NORM without taking the mean away."},
    {STANDARDISE("INSTANCE_NORM", prepare_instance_norm, true), .axes = TD_AXES_CHANNELS,
     .note = "`axis` holds the channels: by default the last, but 1 at rank 3, as in Circle."},
    {.name = "L2_NORMALIZATION",
     .prepare = prepare_l2,
     .min_inputs = 1,
     .max_inputs = 1,
     .infer = td_infer_same_shape,
     .axes = TD_AXES_ALONG_ONE,
     .types = TD_TYPE(FP32) | TD_TYPES_8BIT,
     .attributes = "axis epsilon fused_activation_function",
     .operands = "x -> y",
     .note = "`epsilon` is the least norm that is divided by."},
    {.name = "LOCAL_RESPONSE_NORMALIZATION",
     .prepare = prepare_response,
     .min_inputs = 1,
     .max_inputs = 1,
     .infer = td_infer_same_shape,
     .axes = TD_AXES_ALONG_ONE,
     .types = TD_TYPE(FP32),
     .attributes = "radius size bias alpha beta axis",
     .operands = "x -> y",
     .note = "`size` stands in for 2 * `radius` + 1, with any odd neighbour last. Follows LiteRT's "
             "usual kernel: its reference drops the last neighbour."},
    {0},
};
