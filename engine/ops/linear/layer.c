#include "engine/ops/linear/layer.h"

#include <float.h>
#include <math.h>

static size_t quant_index(const td_layer *layer, size_t channel) {
    return layer->weights.quant.count > 1 ? channel : 0;
}

float td_layer_weight_scale(const td_layer *layer, size_t channel) {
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
        return (float)td_layer_weight(layer, index, channel) *
               td_layer_weight_scale(layer, channel);
    size_t block = index / weights->quant.block;
    if (layer->levels)
        return layer->levels[td_tensor_int(weights, index) & 15] * weights->quant.scales[block];
    return (float)(td_tensor_int(weights, index) - weights->quant.zero_points[block]) *
           weights->quant.scales[block];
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

td_status td_layer_output(td_prep *prep, const td_shape *shape, td_layer_spec *spec) {
    spec->output = prep->outputs[0];
    return td_prep_output(prep, 0, td_declared_type(prep, 0, spec->input->type), shape);
}

td_status td_layer_prepare(td_prep *prep, const td_layer_spec *spec, td_layer *layer) {
    bool packs_once =
        !(prep->op->traits & TD_OP_LAYER) || td_prep_is_constant(prep, TD_LAYER_WEIGHTS);
    *layer = (td_layer){
        .tier = prep->tier,
        .precision = packs_once ? prep->precision : TD_PRECISION_FP32,
        .packs_once = packs_once,
        .dynamic = spec->dynamic,
        .reference = spec->reference,
        .input = *spec->input,
        .weights = *spec->weights,
        .output = *spec->output,
        .channels = (size_t)spec->weights->shape.dims[spec->channel_axis],
    };
    TD_TRY(td_expect_type(prep, spec->input, TD_LAYER_TYPES));
    TD_TRY(check_weights(prep, spec, layer));
    return td_epilogue_prepare(prep, spec, layer);
}

void td_layer_keep_rows(td_prep *prep, td_rows rows, unsigned mixed) {
    td_rows residual =
        td_prep_input(prep, TD_LAYER_RESIDUAL) ? td_prep_rows(prep, TD_LAYER_RESIDUAL) : rows;
    if (rows.kind != TD_ROWS_STACKED || (mixed >> rows.axis & 1))
        return;
    bool broadcasts = residual.kind == TD_ROWS_SHARED &&
                      prep->inputs[TD_LAYER_RESIDUAL]->shape.dims[rows.axis] == 1;
    if (broadcasts || (residual.kind == rows.kind && residual.axis == rows.axis &&
                       residual.groups == rows.groups))
        td_rows_stack(prep, rows.axis, rows.groups);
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
    /* ONNX's scale is then infinite, which leaves no result finite. */
    bool overflows = layer->dynamic == TD_DYNAMIC_PER_TENSOR && isinf(max - min);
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
    return overflows ? NAN : scale;
}
