#include "engine/ops/linear/layer.h"

#include <float.h>
#include <math.h>

/* Entries after the last column, since kernels read whole vectors. */
enum { SPARE_COLUMNS = 16 };

static size_t quant_index(const td_layer *layer, size_t channel) {
    return layer->weights.quant.count > 1 ? channel : 0;
}

static float weight_scale(const td_layer *layer, size_t channel) {
    const td_quant *quant = &layer->weights.quant;
    return quant->count ? quant->scales[quant_index(layer, channel)] : 1.0f;
}

int32_t td_layer_weight_zero(const td_layer *layer, size_t channel) {
    const td_quant *quant = &layer->weights.quant;
    int32_t zero = quant->count ? quant->zero_points[quant_index(layer, channel)] : 0;
    return layer->weights.type == TD_UINT8 ? zero - 128 : zero;
}

int32_t td_layer_weight(const td_layer *layer, size_t index, size_t channel) {
    uint8_t byte = ((const uint8_t *)layer->weights.data)[index];
    return (layer->weights.type == TD_UINT8 ? byte - 128 : (int8_t)byte) -
           td_layer_weight_zero(layer, channel);
}

float td_layer_real_weight(const td_layer *layer, size_t index, size_t channel) {
    const td_tensor *weights = &layer->weights;
    if (weights->type == TD_FP32)
        return ((const float *)weights->data)[index];
    if (!weights->quant.block)
        return (float)td_layer_weight(layer, index, channel) * weight_scale(layer, channel);
    size_t block = index / weights->quant.block;
    return (float)(td_tensor_int(weights, index) - weights->quant.zero_points[block]) *
           weights->quant.scales[block];
}

static double multiplier(const td_layer *layer, size_t channel) {
    float input = td_tensor_scale(&layer->input), weights = weight_scale(layer, channel);
    /* TFLite's older, per-tensor kernels form this product in float. */
    bool in_float =
        layer->reference == TD_REFERENCE_MATMUL ||
        (layer->reference == TD_REFERENCE_CONVOLUTION && layer->weights.type == TD_UINT8);
    double product = in_float ? (double)(input * weights) : (double)input * weights;
    return TD_MIN(product / td_tensor_scale(&layer->output), 0x1p60);
}

static td_status check_weights(td_prep *prep, const td_layer_spec *spec, td_layer *layer) {
    const td_tensor *weights = spec->weights;
    const td_quant *quant = &weights->quant;
    bool is_real = spec->input->type == TD_FP32;
    TD_TRY(td_expect_type(prep, weights, TD_TYPES_8BIT | (is_real ? TD_TYPE(FP32) : 0)));
    TD_REQUIRE(prep, td_tensor_count(weights) > 0, "tensor '%s' is empty; expected weights",
               weights->name);
    if (weights->type == TD_FP32 || (is_real && quant->block))
        return TD_OK;
    TD_REQUIRE(prep, quant->count > 0 || (!is_real && spec->output->type == TD_INT32),
               "tensor '%s' has no scale; expected quantised weights", weights->name);
    TD_REQUIRE(prep,
               !quant->block && (quant->count <= 1 || quant->count == layer->channels) &&
                   (quant->count <= 1 || quant->axis == spec->channel_axis),
               "tensor '%s' has %zu scales along axis %d; expected one, or %zu along axis %d",
               weights->name, quant->count, quant->axis, layer->channels, spec->channel_axis);
    layer->arithmetic = is_real                         ? TD_ARITHMETIC_DYNAMIC
                        : spec->input->type == TD_INT16 ? TD_ARITHMETIC_WIDE
                                                        : TD_ARITHMETIC_BYTES;
    /* The first dynamic-range files call their signed weights uint8. */
    if (is_real && spec->dynamic != TD_DYNAMIC_PER_TENSOR && quant->zero_points[0] == 0)
        layer->weights.type = TD_INT8;
    for (size_t channel = 0; channel < TD_MAX(quant->count, 1); channel++)
        layer->weights_have_zero |= td_layer_weight_zero(layer, channel) != 0;
    return TD_OK;
}

static td_status check_bias(td_prep *prep, const td_layer *layer, const td_tensor *bias) {
    bool is_real = layer->input.type == TD_FP32;
    TD_TRY(td_expect_type(prep, bias, is_real ? TD_TYPE(FP32) : TD_TYPES_INDEX));
    TD_REQUIRE(prep, td_tensor_count(bias) == layer->channels,
               "tensor '%s' has %zu values; expected one for each of %zu channels", bias->name,
               td_tensor_count(bias), layer->channels);
    if (is_real || layer->output.type == TD_INT32 || bias->quant.count != 1 ||
        layer->weights.quant.count != 1 || bias->quant.scales[0] == 0)
        return TD_OK;
    double expected = (double)td_tensor_scale(&layer->input) * weight_scale(layer, 0);
    TD_REQUIRE(prep,
               fabs(expected - td_tensor_scale(bias)) <= 0.02 * td_tensor_scale(&layer->output),
               "tensor '%s' has scale %g; expected the input's times the weights', %g", bias->name,
               td_tensor_scale(bias), expected);
    return TD_OK;
}

static td_rounding choose_rounding(const td_prep *prep, const td_layer_spec *spec) {
    if (!prep->exact)
        return TD_ROUND_FLOAT;
    if (spec->reference == TD_REFERENCE_FULLY_CONNECTED)
        return TD_ROUND_DOUBLE;
    bool is_wide = spec->input->type == TD_INT16 && (!spec->bias || spec->bias->type == TD_INT64);
    return is_wide ? TD_ROUND_FIXED_WIDE : TD_ROUND_FIXED;
}

static bool only_shrinks(const td_layer *layer) {
    for (size_t channel = 0; channel < layer->weights.quant.count; channel++)
        if (!((float)multiplier(layer, channel) < 1))
            return false;
    return true;
}

static td_status prepare_integer_output(td_prep *prep, const td_layer_spec *spec, td_layer *layer) {
    const td_tensor *output = spec->output;
    if (output->type == TD_INT32) {
        layer->integer.rounding = TD_ROUND_NONE;
        return TD_OK;
    }
    TD_TRY(td_expect_type(prep, output, TD_TYPES_QUANTISED | TD_TYPE(INT32)));
    TD_TRY(td_expect_quantised(prep, spec->input));
    TD_TRY(td_expect_quantised(prep, output));
    td_int_range range = td_activation_range_quantised(spec->activation, output);
    int32_t zero_point = td_tensor_zero_point(output);
    td_rounding rounding = choose_rounding(prep, spec);
    layer->integer = (td_integer_stage){
        .rounding = rounding,
        .storage = output->type == TD_INT16  ? TD_STORED_I16
                   : output->type == TD_INT8 ? TD_STORED_I8
                                             : TD_STORED_U8,
        .zero_point = zero_point,
        .min = range.min,
        .max = range.max,
    };
    layer->in_registers =
        layer->arithmetic == TD_ARITHMETIC_BYTES && output->type != TD_INT16 &&
        (rounding == TD_ROUND_FIXED || (rounding == TD_ROUND_FLOAT && only_shrinks(layer)));
    int32_t lift = output->type == TD_INT8 ? 128 : 0;
    layer->requantiser = (td_requantiser){.zero_point = (uint8_t)(zero_point + lift),
                                          .min = (uint8_t)(range.min + lift),
                                          .max = (uint8_t)(range.max + lift),
                                          .flip = (uint8_t)lift};
    bool is_rectified = rounding == TD_ROUND_FIXED && range.min >= zero_point;
    for (size_t channel = 0; is_rectified && channel < layer->weights.quant.count; channel++) {
        td_multiplier factor = td_multiplier_of(multiplier(layer, channel));
        is_rectified = factor.shift <= -2 || factor.mantissa == 0;
    }
    layer->requantiser.is_rectified = is_rectified;
    return TD_OK;
}

td_status td_layer_output(td_prep *prep, const td_shape *shape, td_layer_spec *spec) {
    spec->output = prep->outputs[0];
    return td_prep_output(prep, 0, td_declared_type(prep, 0, spec->input->type), shape);
}

td_status td_layer_prepare(td_prep *prep, const td_layer_spec *spec, td_layer *layer) {
    *layer = (td_layer){
        .tier = prep->tier,
        .dynamic = spec->dynamic,
        .reference = spec->reference,
        .input = *spec->input,
        .weights = *spec->weights,
        .output = *spec->output,
        .channels = (size_t)spec->weights->shape.dims[spec->channel_axis],
        .range = td_activation_range(spec->activation),
    };
    TD_TRY(td_expect_type(prep, spec->input, TD_LAYER_TYPES));
    TD_TRY(check_weights(prep, spec, layer));
    if (spec->input->type == TD_FP32)
        TD_TRY(td_expect_type(prep, spec->output, TD_TYPE(FP32)));
    else
        TD_TRY(prepare_integer_output(prep, spec, layer));
    if (!spec->bias)
        return TD_OK;
    layer->bias = *spec->bias;
    return check_bias(prep, layer, spec->bias);
}

td_staging td_layer_staging(const td_layer *layer, td_dot dot, int plane) {
    bool is_signed = layer->input.type != TD_UINT8;
    td_staging staging = {.widens = dot == TD_DOT_PAIRS};
    if (layer->arithmetic == TD_ARITHMETIC_REAL)
        return (td_staging){0};
    if (layer->arithmetic == TD_ARITHMETIC_DYNAMIC) {
        staging.from = TD_FROM_REALS;
    } else if (layer->arithmetic == TD_ARITHMETIC_WIDE) {
        staging.from = plane ? TD_FROM_HIGH_BYTES : TD_FROM_LOW_BYTES;
        is_signed = plane;
    }
    staging.flip = is_signed == (dot == TD_DOT_SIGNED_QUADS) ? 0 : 0x80;
    if (layer->arithmetic != TD_ARITHMETIC_DYNAMIC)
        staging.zero = (uint8_t)((uint32_t)td_tensor_zero_point(&layer->input) >> 8 * plane);
    staging.zero ^= staging.flip;
    return staging;
}

int32_t td_staged_zero(const td_staging *staging, td_dot dot) {
    return staging->widens ? 0 : dot == TD_DOT_SIGNED_QUADS ? (int8_t)staging->zero : staging->zero;
}

float td_layer_fit(const td_layer *layer, const float *x, size_t count, td_staging *staging) {
    float min, max, scale;
    int32_t zero_point = 0;
    td_staging_for(layer->tier)->range(x, count, &min, &max);
    min = TD_MAX(min, -FLT_MAX / 2);
    max = TD_MIN(max, FLT_MAX / 2);
    staging->ties_away = layer->dynamic != TD_DYNAMIC_PER_TENSOR;
    staging->divides = layer->dynamic == TD_DYNAMIC_PER_TENSOR;
    staging->offset = 0;
    staging->zero_point = 0;
    if (max - min < 256 * FLT_MIN) {
        scale = staging->factor = 1;
    } else if (layer->dynamic == TD_DYNAMIC_SYMMETRIC) {
        scale = TD_MAX(max, -min) / 127;
        staging->factor = 127 / TD_MAX(max, -min);
    } else if (layer->dynamic == TD_DYNAMIC_ASYMMETRIC) {
        double step = ((double)max - min) / 255;
        zero_point = (int32_t)lround(TD_CLAMP(-128 - min / step, -128, 127));
        scale = (float)step;
        staging->factor = 1 / scale;
        staging->offset = (float)zero_point;
    } else {
        scale = staging->factor = (max - min) / 255;
        staging->zero_point = zero_point = td_round_clamped(-min / scale, -128, -128, 127);
    }
    staging->zero = (uint8_t)zero_point ^ staging->flip;
    return scale;
}

static size_t padded_count(size_t count) {
    return td_round_up(count, SPARE_COLUMNS) + SPARE_COLUMNS;
}

size_t td_columns_bytes(size_t count) {
    return padded_count(count) * (6 * sizeof(int32_t) + 2 * sizeof(double));
}

td_columns td_columns_at(const void *memory, size_t count) {
    int32_t *words = (int32_t *)memory;
    count = padded_count(count);
    return (td_columns){
        .bias = words,
        .scales = (void *)(words + count),
        .mantissas = words + 2 * count,
        .shifts = words + 3 * count,
        .weight_sums = words + 4 * count,
        .weight_zeros = words + 5 * count,
        .whole_bias = (void *)(words + 6 * count),
        .whole_scales = (void *)(words + 8 * count),
    };
}

void td_layer_fill_column(const td_layer *layer, const td_columns *columns, size_t column,
                          size_t channel, int64_t weight_sum, int32_t zero) {
    if (layer->arithmetic != TD_ARITHMETIC_REAL) {
        columns->weight_sums[column] = (int32_t)weight_sum;
        columns->weight_zeros[column] = -td_layer_weight_zero(layer, channel);
        columns->scales[column] = weight_scale(layer, channel);
    }
    if (layer->input.type == TD_FP32) {
        if (layer->bias.data)
            ((float *)columns->bias)[column] = ((const float *)layer->bias.data)[channel];
        return;
    }
    const int64_t limit = (int64_t)1 << 51;
    int64_t bias = layer->bias.data ? td_tensor_int(&layer->bias, channel) : 0;
    bias = TD_CLAMP(bias, -limit, limit) - weight_sum * zero;
    if (layer->in_registers)
        columns->bias[column] = (int32_t)bias;
    columns->whole_bias[column] = (double)TD_CLAMP(bias, -2 * limit, 2 * limit);
    if (layer->integer.rounding == TD_ROUND_NONE)
        return;
    double factor = multiplier(layer, channel);
    td_multiplier fixed = td_multiplier_of(factor);
    columns->scales[column] = (float)factor;
    columns->whole_scales[column] = factor;
    columns->mantissas[column] = fixed.mantissa;
    columns->shifts[column] = fixed.shift;
}

void td_layer_use_columns(td_layer *layer, const td_columns *columns) {
    layer->requantiser.scales = columns->scales;
    layer->requantiser.shifts = layer->integer.shifts = columns->shifts;
    layer->requantiser.mantissas =
        layer->integer.rounding == TD_ROUND_FLOAT ? NULL : columns->mantissas;
    layer->integer.mantissas = columns->mantissas;
    layer->integer.bias = columns->whole_bias;
    layer->integer.scales = columns->whole_scales;
}
