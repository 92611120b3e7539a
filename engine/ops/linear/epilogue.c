#include "engine/ops/linear/epilogue.h"

#include <math.h>

#include "engine/ops/linear/layer.h"

/* Entries after the last column, since kernels read whole vectors. */
enum { SPARE_COLUMNS = 16 };

static double multiplier(const td_layer *layer, size_t channel) {
    float input = td_tensor_scale(&layer->input), weights = td_layer_weight_scale(layer, channel);
    /* TFLite's older, per-tensor kernels form this product in float. */
    bool in_float =
        layer->reference == TD_REFERENCE_MATMUL ||
        (layer->reference == TD_REFERENCE_CONVOLUTION && layer->weights.type == TD_UINT8);
    double product = in_float ? (double)(input * weights) : (double)input * weights;
    return TD_MIN(product / td_tensor_scale(&layer->output), 0x1p60);
}

static td_status check_bias(td_prep *prep, const td_layer *layer, const td_tensor *bias) {
    bool is_real = layer->input.type == TD_FP32;
    TD_TRY(td_expect_type(prep, bias, is_real ? TD_TYPE(FP32) : TD_TYPES_INDEX));
    TD_REQUIRE(prep, td_tensor_count(bias) == layer->channels,
               "tensor '%s' has %zu values; expected one for each of %zu channels", bias->name,
               td_tensor_count(bias), layer->channels);
    return TD_OK;
}

static td_status check_bias_scale(td_prep *prep, const td_layer *layer, const td_tensor *bias) {
    if (layer->input.type == TD_FP32 || layer->output.type == TD_INT32 || bias->quant.count != 1 ||
        layer->weights.quant.count != 1 || bias->quant.scales[0] == 0)
        return TD_OK;
    double expected = (double)td_tensor_scale(&layer->input) * td_layer_weight_scale(layer, 0);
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

/* Any factor from 256 up saturates a byte with every sum but 0. */
static float byte_scale(const td_layer *layer, size_t channel) {
    return (float)TD_MIN(multiplier(layer, channel), 256);
}

static double bias_of(const td_layer *layer, size_t channel) {
    const td_tensor *biases = &layer->epilogue.bias;
    return biases->data ? (double)td_tensor_int(biases, channel) : 0;
}

/* The most that bytes can move a sum from its bias. */
static double reach_of(const td_layer *layer) {
    size_t depth = td_tensor_count(&layer->weights) / layer->channels;
    return (double)depth * UINT8_MAX * (layer->weights_have_zero ? UINT8_MAX : -INT8_MIN);
}

static bool scaled_sums_fit(const td_layer *layer) {
    double reach = reach_of(layer);
    for (size_t channel = 0; channel < layer->channels; channel++) {
        float scale = byte_scale(layer, channel);
        if (!(scale < 1 || (fabs(bias_of(layer, channel)) + reach) * scale < 0x1p30))
            return false;
    }
    return true;
}

/* How a channel's sums can be lifted. */
typedef struct lifting {
    bool is_possible, is_constant;
    int32_t constant;
} lifting;

/* Past 2^23 a lifted sum doubles with each 2^23 more, so the output must be saturated by then, and
 * what is scaled must still fit an int32. Dead channels have biases far beyond that, but their
 * scales are so small that the input makes no difference. */
static lifting lifting_of(const td_layer *layer, size_t channel) {
    double reach = reach_of(layer), bias = bias_of(layer, channel), most = bias + reach;
    float scale = byte_scale(layer, channel);
    if (reach > 0x1p29 || fabs(bias) + reach > INT32_MAX)
        return (lifting){0};
    if (most < 0x1p23 ||
        (scale >= 0x1p-15f && most < 0x1p29 && ldexp(scale, (int)(most * 0x1p-23)) < 0x1p7))
        return (lifting){.is_possible = true};
    int32_t low = td_round_clamped((float)(bias - reach) * scale, 0, 0, UINT8_MAX);
    bool is_constant = low == td_round_clamped((float)most * scale, 0, 0, UINT8_MAX);
    return (lifting){is_constant, is_constant, low};
}

static bool can_lift(const td_layer *layer) {
    const td_epilogue *epilogue = &layer->epilogue;
    bool can = epilogue->in_registers && epilogue->integer.rounding == TD_ROUND_FLOAT &&
               layer->tier != TD_TIER_C && epilogue->requantiser.zero_point == 0 &&
               epilogue->requantiser.min == 0 && epilogue->requantiser.max == UINT8_MAX;
    for (size_t channel = 0; can && channel < layer->channels; channel++)
        can = lifting_of(layer, channel).is_possible;
    return can;
}

static void lift_column(const td_layer *layer, const td_columns *columns, size_t column,
                        size_t channel) {
    lifting how = lifting_of(layer, channel);
    int64_t dropped = how.is_constant ? (int64_t)bias_of(layer, channel) : 0;
    columns->bias[column] = (int32_t)(columns->bias[column] - dropped + TD_LIFT);
    columns->offsets[column] =
        how.is_constant ? (float)how.constant : -0x1p23f * columns->scales[column];
    if (how.is_constant)
        columns->scales[column] = 0;
}

static td_status prepare_integer_output(td_prep *prep, const td_layer_spec *spec, td_layer *layer) {
    const td_tensor *output = spec->output;
    td_epilogue *epilogue = &layer->epilogue;
    TD_TRY(td_epilogue_expect_clamp(prep, spec));
    if (output->type == TD_INT32) {
        epilogue->integer.rounding = TD_ROUND_NONE;
        return TD_OK;
    }
    TD_TRY(td_expect_type(prep, output, TD_TYPES_QUANTISED | TD_TYPE(INT32)));
    TD_TRY(td_expect_quantised(prep, spec->input));
    TD_TRY(td_expect_quantised(prep, output));
    td_int_range range = td_activation_range_quantised(spec->activation, output);
    int32_t zero_point = td_tensor_zero_point(output);
    td_rounding rounding = choose_rounding(prep, spec);
    epilogue->integer = (td_integer_stage){
        .rounding = rounding,
        .storage = output->type == TD_INT16  ? TD_STORED_I16
                   : output->type == TD_INT8 ? TD_STORED_I8
                                             : TD_STORED_U8,
        .zero_point = zero_point,
        .min = range.min,
        .max = range.max,
    };
    epilogue->in_registers =
        layer->arithmetic == TD_ARITHMETIC_BYTES && output->type != TD_INT16 &&
        (rounding == TD_ROUND_FIXED || (rounding == TD_ROUND_FLOAT && scaled_sums_fit(layer)));
    int32_t lift = output->type == TD_INT8 ? 128 : 0;
    epilogue->requantiser = (td_requantiser){.zero_point = (uint8_t)(zero_point + lift),
                                             .min = (uint8_t)(range.min + lift),
                                             .max = (uint8_t)(range.max + lift),
                                             .flip = (uint8_t)lift};
    bool is_rectified = rounding == TD_ROUND_FIXED && range.min >= zero_point;
    for (size_t channel = 0; is_rectified && channel < layer->weights.quant.count; channel++) {
        td_multiplier factor = td_multiplier_of(multiplier(layer, channel));
        is_rectified = factor.shift <= -2 || factor.mantissa == 0;
    }
    epilogue->requantiser.is_rectified = is_rectified;
    epilogue->is_lifted = can_lift(layer);
    return TD_OK;
}

td_unary_fn *td_activation_function(td_tier tier, td_activation activation) {
    static const struct {
        td_activation activation;
        td_unary function;
    } functions[] = {
        {TD_ACTIVATION_GELU, TD_UNARY_GELU},
        {TD_ACTIVATION_GELU_TANH, TD_UNARY_GELU_TANH},
        {TD_ACTIVATION_SILU, TD_UNARY_SWISH},
        {TD_ACTIVATION_HARD_SWISH, TD_UNARY_HARD_SWISH},
    };
    for (size_t i = 0; i < TD_COUNT_OF(functions); i++)
        if (functions[i].activation == activation)
            return td_unary_for(tier)->real[functions[i].function];
    return NULL;
}

static td_status check_real_output(td_prep *prep, const td_layer_spec *spec) {
    TD_TRY(td_expect_type(prep, spec->output, TD_TYPE(FP32)));
    if (!spec->residual)
        return TD_OK;
    TD_TRY(td_expect_type(prep, spec->residual, TD_TYPE(FP32)));
    return td_expect_shape(prep, spec->residual, &spec->output->shape);
}

td_status td_epilogue_prepare(td_prep *prep, const td_layer_spec *spec, td_layer *layer) {
    td_epilogue *epilogue = &layer->epilogue;
    *epilogue = (td_epilogue){
        .kernels = td_output_stage_for(prep->tier),
        .has_residual = spec->residual != NULL,
        .range = td_activation_range(spec->activation),
        .function = td_activation_function(prep->tier, spec->activation),
        .add = td_binary_for(prep->tier)->real[TD_BINARY_ADD],
    };
    if (spec->bias) {
        epilogue->bias = *spec->bias;
        TD_TRY(check_bias(prep, layer, spec->bias));
    }
    if (spec->input->type == TD_FP32)
        TD_TRY(check_real_output(prep, spec));
    else
        TD_TRY(prepare_integer_output(prep, spec, layer));
    return spec->bias ? check_bias_scale(prep, layer, spec->bias) : TD_OK;
}

td_status td_epilogue_expect_clamp(td_prep *prep, const td_layer_spec *spec) {
    if (spec->residual || td_activation_function(prep->tier, spec->activation))
        return td_prep_unsupported(prep,
                                   "tensor '%s' is %s; a residual or that activation needs floats",
                                   spec->input->name, td_types[spec->input->type].name);
    return TD_OK;
}

void td_epilogue_complete(const td_epilogue *epilogue, td_destination to, size_t count) {
    if (to.residual)
        epilogue->add(to.y, to.residual, to.y, count, epilogue->range.min, epilogue->range.max);
    if (epilogue->function)
        epilogue->function(to.y, to.y, count, 1, 1);
}

static size_t padded_count(size_t count) {
    return td_round_up(count, SPARE_COLUMNS) + SPARE_COLUMNS;
}

size_t td_columns_bytes(size_t count) {
    return padded_count(count) * (7 * sizeof(int32_t) + 2 * sizeof(double));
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
        .offsets = (void *)(words + 10 * count),
    };
}

size_t td_real_columns_bytes(size_t count) {
    return padded_count(count) * 3 * sizeof(int32_t);
}

td_columns td_real_columns_at(const void *memory, size_t count) {
    int32_t *words = (int32_t *)memory;
    count = padded_count(count);
    return (td_columns){
        .bias = words, .scales = (void *)(words + count), .weight_sums = words + 2 * count};
}

void td_epilogue_fill_column(const td_layer *layer, const td_columns *columns, size_t column,
                             size_t channel, int64_t weight_sum, int32_t zero) {
    const td_epilogue *epilogue = &layer->epilogue;
    if (layer->arithmetic != TD_ARITHMETIC_REAL) {
        columns->weight_sums[column] = (int32_t)weight_sum;
        columns->weight_zeros[column] = -td_layer_weight_zero(layer, channel);
        columns->scales[column] = td_layer_weight_scale(layer, channel);
    }
    if (layer->input.type == TD_FP32) {
        if (epilogue->bias.data)
            ((float *)columns->bias)[column] = ((const float *)epilogue->bias.data)[channel];
        return;
    }
    const int64_t limit = (int64_t)1 << 51;
    int64_t bias = epilogue->bias.data ? td_tensor_int(&epilogue->bias, channel) : 0;
    bias = TD_CLAMP(bias, -limit, limit) - weight_sum * zero;
    if (epilogue->in_registers)
        columns->bias[column] = (int32_t)bias;
    columns->whole_bias[column] = (double)TD_CLAMP(bias, -2 * limit, 2 * limit);
    if (epilogue->integer.rounding == TD_ROUND_NONE)
        return;
    double factor = multiplier(layer, channel);
    td_multiplier fixed = td_multiplier_of(factor);
    columns->scales[column] = epilogue->in_registers ? byte_scale(layer, channel) : (float)factor;
    columns->whole_scales[column] = factor;
    columns->mantissas[column] = fixed.mantissa;
    columns->shifts[column] = fixed.shift;
    if (epilogue->is_lifted)
        lift_column(layer, columns, column, channel);
}

void td_epilogue_use_columns(td_epilogue *epilogue, const td_columns *columns) {
    epilogue->columns = *columns;
    epilogue->requantiser.scales = columns->scales;
    epilogue->requantiser.offsets = epilogue->is_lifted ? columns->offsets : NULL;
    epilogue->requantiser.shifts = epilogue->integer.shifts = columns->shifts;
    epilogue->requantiser.mantissas =
        epilogue->integer.rounding == TD_ROUND_FLOAT ? NULL : columns->mantissas;
    epilogue->integer.mantissas = columns->mantissas;
    epilogue->integer.bias = columns->whole_bias;
    epilogue->integer.scales = columns->whole_scales;
}
