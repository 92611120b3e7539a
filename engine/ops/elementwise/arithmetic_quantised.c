/* Each multiplier is formed in the precision that LiteRT uses for it, which is float unless a cast
 * says otherwise: --exact depends on the last bit. */
#include "engine/ops/elementwise/arithmetic_quantised.h"

#include <stdlib.h>
#include <string.h>

typedef struct rescaling {
    td_binary_quantised_fn *kernel;
    td_binary_quant quant;
    td_storage output;
} rescaling;

static void kernel_span(const void *params, const void *const *x, void *y, size_t count) {
    const rescaling *self = params;
    self->kernel(x[0], x[1], y, count, &self->quant);
}

/* ---- The rare forms, one value at a time ---- */

static int32_t doubled(int32_t x, int times) {
    int64_t wide = (int64_t)x * (1 << times);
    return (int32_t)TD_CLAMP(wide, INT32_MIN, INT32_MAX);
}

/* 1 / x for x above 0, by the three Newton steps in fixed point that LiteRT takes. */
static td_multiplier reciprocal(int32_t x) {
    int zeros = __builtin_clz((uint32_t)x);
    int32_t half = (int32_t)(((uint32_t)x << zeros) >> 1); /* From 1/2 up to 1. */
    /* The guess has two whole bits, and starts as 48/17 - 32/17 * half. */
    int32_t guess = 1515870810 + td_mul_high_round(half, -1010580540);
    for (int step = 0; step < 3; step++) {
        int32_t error = (1 << 29) - td_mul_high_round(half, guess);
        guess += doubled(td_mul_high_round(guess, error), 2);
    }
    return (td_multiplier){doubled(guess, 1), zeros - 31};
}

static int32_t scaled_quotient(int32_t a, int32_t b, td_multiplier factor) {
    if (a == 0 || b == 0)
        return a == 0 ? 0 : a > 0 ? INT32_MAX : INT32_MIN;
    if (b < 0)
        a = -a;
    td_multiplier inverse = reciprocal(abs(b));
    int headroom = __builtin_clrsb(a);
    int32_t ratio = td_scale_exact(a, (td_multiplier){inverse.mantissa, headroom});
    int32_t scaled = td_mul_high_round(ratio, factor.mantissa);
    int right = headroom - inverse.shift - factor.shift;
    if (right < 0)
        return doubled(scaled, TD_MIN(-right, 30));
    return right > 31 ? 0 : td_shift_right_round(scaled, right);
}

static void store_result(const rescaling *self, void *y, size_t index, int32_t value) {
    const td_binary_quant *quant = &self->quant;
    td_stored_set(y, index, self->output,
                  td_round_clamped((float)value, quant->zero_y, quant->min, quant->max));
}

static void quotient_span(const void *params, const void *const *x, void *y, size_t count) {
    const rescaling *self = params;
    const td_binary_quant *quant = &self->quant;
    for (size_t i = 0; i < count; i++) {
        int32_t a = td_stored_get(x[0], i, quant->storage) - quant->zero_a;
        int32_t b = td_stored_get(x[1], i, quant->storage) - quant->zero_b;
        store_result(self, y, i, scaled_quotient(a, b, quant->result));
    }
}

/* From two fractions of 15 bits to one of 7, as at the end of an LSTM cell. */
static void narrow_product_span(const void *params, const void *const *x, void *y, size_t count) {
    const int16_t *a = x[0], *b = x[1];
    for (size_t i = 0; i < count; i++) {
        int32_t product = (a[i] * b[i] + (1 << 14)) >> 15;
        store_result(params, y, i, td_shift_right_round(TD_MIN(product, INT16_MAX), 8));
    }
}

/* Models with 16-bit activations keep their slopes, like other weights, in 8 bits. */
static void mixed_prelu_span(const void *params, const void *const *x, void *y, size_t count) {
    const td_binary_quant *quant = &((const rescaling *)params)->quant;
    for (size_t i = 0; i < count; i++) {
        int32_t a = ((const int16_t *)x[0])[i] - quant->zero_a;
        int32_t slope = ((const int8_t *)x[1])[i] - quant->zero_b;
        store_result(params, y, i,
                     a >= 0 ? td_scale_exact(a, quant->of_a)
                            : td_scale_exact(a * slope, quant->result));
    }
}

/* ---- Preparing ---- */

typedef struct scales {
    float a, b, y;
} scales;

/* Brings both inputs to twice the larger scale, and gives the scale of what results. */
static double align_inputs(td_binary_quant *quant, scales scale, int headroom) {
    double common = 2 * (double)fmaxf(scale.a, scale.b);
    quant->headroom = headroom;
    quant->of_a = td_multiplier_of(scale.a / common);
    quant->of_b = td_multiplier_of(scale.b / common);
    return ldexp(common, -headroom);
}

static bool is_near_power_of_two(float scale) {
    return fabsf(log2f(scale) - roundf(log2f(scale))) < 1e-3f;
}

/* Old 16-bit sums only shift one input, which rounds ties differently. */
static bool sums_by_shifting(td_prep *prep, td_binary_quant *quant, scales scale) {
    if (quant->storage != TD_STORED_I16 || !td_attr_flag(prep, "pot_scale_int16", true) ||
        !is_near_power_of_two(scale.a) || !is_near_power_of_two(scale.b) ||
        !is_near_power_of_two(scale.y))
        return false;
    float shift_a = roundf(log2f(scale.a / scale.y)), shift_b = roundf(log2f(scale.b / scale.y));
    if (fmaxf(shift_a, shift_b) != 0 || fminf(shift_a, shift_b) < -31)
        return false;
    /* The largest mantissa leaves a 16-bit value as it is. */
    quant->of_a = (td_multiplier){INT32_MAX, (int32_t)shift_a};
    quant->of_b = (td_multiplier){INT32_MAX, (int32_t)shift_b};
    quant->result = (td_multiplier){INT32_MAX, 0};
    return true;
}

/* Gives a bound on the result of the float form, or infinity if there is no such form. */
static double derive_factors(td_prep *prep, int function, td_binary_quant *quant, scales scale) {
    double range = quant->storage == TD_STORED_I16 ? UINT16_MAX : UINT8_MAX;
    switch (function) {
    case TD_BINARY_ADD:
    case TD_BINARY_SUB: {
        if (sums_by_shifting(prep, quant, scale))
            return INFINITY;
        double step = align_inputs(quant, scale, quant->storage == TD_STORED_I16 ? 15 : 20);
        quant->result = td_multiplier_of(step / scale.y);
        quant->factor_a = scale.a / scale.y;
        quant->factor_b = scale.b / scale.y;
        return range * ((double)quant->factor_a + quant->factor_b);
    }
    case TD_BINARY_SQUARED_DIFFERENCE: {
        double step = align_inputs(quant, scale, quant->storage == TD_STORED_I16 ? 0 : 7);
        quant->result = td_multiplier_of(step * step / scale.y);
        return INFINITY;
    }
    case TD_DIVIDE:
        quant->result = td_multiplier_of(scale.a / (scale.b * scale.y));
        return INFINITY;
    default:
        quant->factor_a = scale.a * scale.b / scale.y;
        quant->of_a = td_multiplier_of(scale.a / scale.y);
        quant->result = td_multiplier_of(quant->factor_a);
        return function == TD_BINARY_MUL ? range * range * quant->factor_a : INFINITY;
    }
}

/* Whether another form gives the same result for every pair of bytes. */
static bool is_equivalent(const rescaling *self, const td_binary_quant *other) {
    uint8_t a[256 + TD_SLACK] = {0}, b[256 + TD_SLACK], expected[256], actual[256];
    for (int byte = 0; byte < 256; byte++)
        a[byte] = (uint8_t)byte;
    for (int byte = 0; byte < 256; byte++) {
        memset(b, byte, sizeof b);
        self->kernel(a, b, expected, sizeof expected, &self->quant);
        self->kernel(a, b, actual, sizeof actual, other);
        if (memcmp(expected, actual, sizeof actual) != 0)
            return false;
    }
    return true;
}

/* An 8-bit sum in fixed point is so fine that the float form, which is several times as fast,
 * usually equals it throughout, if need be with a factor moved in its last place. */
static void find_float_form(void *memory, const void *context) {
    static const float nudges[] = {1, 1 + 0x1p-23f, 1 - 0x1p-23f};
    const rescaling *self = context;
    td_binary_quant *found = memory;
    for (size_t i = 0; i < TD_COUNT_OF(nudges) * TD_COUNT_OF(nudges); i++) {
        *found = self->quant;
        found->in_float = true;
        found->factor_a *= nudges[i % TD_COUNT_OF(nudges)];
        found->factor_b *= nudges[i / TD_COUNT_OF(nudges)];
        if (is_equivalent(self, found))
            return;
    }
    *found = self->quant;
}

td_status td_prepare_rescaling(td_prep *prep, int function, td_activation activation) {
    const td_tensor *first = prep->inputs[TD_LEFT], *output = prep->outputs[0];
    bool narrows = function == TD_BINARY_MUL && first->type == TD_INT16 &&
                   td_type_in(output->type, TD_TYPES_8BIT);
    td_type type = narrows ? output->type : first->type;
    if (function != TD_BINARY_PRELU || first->type != TD_INT16 ||
        prep->inputs[TD_RIGHT]->type != TD_INT8)
        TD_TRY(td_expect_one_type(prep, TD_LEFT));
    TD_TRY(td_expect_all_quantised(prep, type));
    td_affine a = td_affine_of(first), b = td_affine_of(prep->inputs[TD_RIGHT]),
              y = td_affine_of(output);
    td_int_range range = td_activation_range_quantised(activation, output);
    TD_PARAMS(prep, rescaling, self);
    td_binary_quant *quant = &self->quant;
    *quant = (td_binary_quant){a.storage,    a.zero_point,     b.zero_point,
                               y.zero_point, .min = range.min, .max = range.max};
    self->output = y.storage;
    if (narrows)
        return TD_MAP(prep, narrow_product_span, "narrowing product", type);
    double bound = derive_factors(prep, function, quant, (scales){a.scale, b.scale, y.scale});
    if (function == TD_DIVIDE)
        return TD_MAP(prep, quotient_span, "quantised quotient", type);
    if (a.storage != b.storage)
        return TD_MAP(prep, mixed_prelu_span, "prelu int16", type);
    quant->in_float = !prep->exact && bound < 0x1p30;
    self->kernel = td_binary_for(prep->tier)->quantised[function];
    if (prep->exact && bound < 0x1p30 && a.storage != TD_STORED_I16 && function != TD_BINARY_MUL) {
        const td_binary_quant *found =
            td_prep_shared(prep, 0, sizeof *found, find_float_form, self);
        if (!found)
            return prep->error->status;
        *quant = *found;
    }
    return TD_MAP(prep, kernel_span, quant->in_float ? "binary quantised" : "binary fixed point",
                  type);
}

td_status td_prepare_extremum(td_prep *prep, td_binary function) {
    td_storage storage = td_affine_of(prep->inputs[0]).storage;
    TD_PARAMS(prep, rescaling, self);
    self->kernel = td_binary_for(prep->tier)->quantised[function];
    self->quant =
        (td_binary_quant){storage, .min = td_stored_min(storage), .max = td_stored_max(storage)};
    return TD_MAP(prep, kernel_span, "binary stored", prep->inputs[0]->type);
}
