/* Between real values and quantised ones, and from one quantisation to another. */
#include "engine/ops/common/wide.h"
#include "engine/ops/elementwise/map.h"

#define STORED_TYPES (TD_TYPES_QUANTISED | TD_TYPE(UINT16) | TD_TYPE(INT32))

typedef struct conversion {
    const td_convert_kernels *kernels;
    td_rescale rescale;
} conversion;

static void quantise_span(const void *params, const void *const *x, void *y, size_t count) {
    const conversion *self = params;
    self->kernels->quantise(x[0], y, count, &self->rescale.to, self->rescale.exact);
}

static void dequantise_span(const void *params, const void *const *x, void *y, size_t count) {
    const conversion *self = params;
    self->kernels->dequantise(x[0], y, count, &self->rescale.from);
}

static void requantise_span(const void *params, const void *const *x, void *y, size_t count) {
    const conversion *self = params;
    self->kernels->requantise(x[0], y, count, &self->rescale);
}

static void flip_span(const void *params, const void *const *x, void *y, size_t count) {
    ((const conversion *)params)->kernels->flip_sign(x[0], y, count);
}

static void half_span(const void *params, const void *const *x, void *y, size_t count) {
    ((const conversion *)params)->kernels->from_half(x[0], y, count);
}

/* ---- Several scales, and the types that have no kernel ---- */

/* Follows the scale and zero point of each element of a tensor in turn. */
typedef struct cursor {
    const td_quant *quant;
    size_t run, left, index;
} cursor;

static cursor cursor_for(const td_tensor *tensor) {
    const td_quant *quant = &tensor->quant;
    size_t run = quant->count <= 1 ? SIZE_MAX
                 : quant->block
                     ? quant->block
                     : td_shape_span(&tensor->shape, quant->axis + 1, tensor->shape.rank);
    return (cursor){quant, run, run, 0};
}

static size_t advance(cursor *at) {
    if (at->left-- == 0) {
        at->left = at->run - 1;
        at->index = at->index + 1 == at->quant->count ? 0 : at->index + 1;
    }
    return at->index;
}

static td_status run_general(td_run *run) {
    const td_rescale *rescale = &((const conversion *)run->params)->rescale;
    const td_tensor *input = run->inputs[0], *output = run->outputs[0];
    bool from_real = td_types[input->type].is_float, to_real = td_types[output->type].is_float;
    cursor at = cursor_for(from_real ? output : input);
    for (size_t first = 0, total = td_tensor_count(input); first < total; first += TD_SHORT_SPAN) {
        size_t count = TD_MIN(total - first, TD_SHORT_SPAN);
        td_wide values[TD_SHORT_SPAN];
        td_wide_load(input->type, (const char *)input->data + first * td_types[input->type].size,
                     values, count);
        for (td_wide *value = values; value < values + count; value++) {
            size_t index = advance(&at);
            float scale = at.quant->scales[index];
            int32_t zero = at.quant->zero_points[index];
            if (from_real) {
                float steps = (float)value->r / scale;
                steps = isnan(steps) ? -INFINITY : rescale->exact ? roundf(steps) : rintf(steps);
                value->r = (double)steps + zero;
            } else if (to_real) {
                value->r = (double)(value->i - zero) * scale;
            } else {
                value->r = (double)td_scale_exact((int32_t)(value->i - zero), rescale->multiplier) +
                           td_tensor_zero_point(output);
            }
        }
        td_wide_store(TD_REAL, values, output->type,
                      (char *)output->data + first * td_types[output->type].size, count);
    }
    return TD_OK;
}

/* Shapes can change after loading, so the scales are checked against this plan's. */
static td_status check_scales(td_prep *prep, const td_tensor *tensor) {
    const td_quant *quant = &tensor->quant;
    TD_REQUIRE(prep, quant->count > 0, "tensor '%s' has no scale", tensor->name);
    bool fits = quant->count == 1 ||
                (quant->block ? td_divide_up(td_tensor_count(tensor), quant->block) == quant->count
                              : quant->axis < tensor->shape.rank &&
                                    (size_t)tensor->shape.dims[quant->axis] == quant->count);
    TD_REQUIRE(prep, fits, "tensor '%s' has %zu scales, which do not fit its shape %s",
               tensor->name, quant->count, td_shape_text(&tensor->shape).text);
    return TD_OK;
}

static td_status prepare_general(td_prep *prep, const td_tensor *quantised) {
    TD_TRY(check_scales(prep, quantised));
    prep->action.run = run_general;
    prep->action.kernel = "convert scalar";
    td_rows_keep(prep, 0, 0);
    return TD_OK;
}

static bool has_kernel(const td_tensor *tensor) {
    return td_type_in(tensor->type, TD_TYPES_QUANTISED) && tensor->quant.count == 1;
}

/* ---- QUANTIZE and DEQUANTIZE ---- */

static td_status prepare_requantise(td_prep *prep, conversion *self) {
    const td_tensor *input = prep->inputs[0], *output = prep->outputs[0];
    TD_TRY(td_expect_all_quantised(prep, output->type));
    td_rescale *rescale = &self->rescale;
    double factor = (double)td_tensor_scale(input) / td_tensor_scale(output);
    rescale->multiplier = td_multiplier_of(factor);
    if (!has_kernel(input) || !has_kernel(output))
        return prepare_general(prep, input);
    rescale->from = td_affine_of(input);
    rescale->to = td_affine_of(output);
    rescale->factor = (float)fmin(factor, 0x1p30);
    int32_t moved = rescale->to.zero_point - rescale->from.zero_point;
    if (factor == 1 && input->type != output->type && input->type != TD_INT16 &&
        output->type != TD_INT16 && moved == (input->type == TD_INT8 ? 128 : -128))
        return TD_MAP(prep, flip_span, "flip sign", output->type);
    return TD_MAP(prep, requantise_span, "requantise", output->type);
}

static td_status prepare_quantise(td_prep *prep) {
    const td_tensor *input = prep->inputs[0], *output = prep->outputs[0];
    TD_TRY(td_expect_type(prep, output, STORED_TYPES));
    TD_TRY(td_prep_output(prep, 0, output->type, &input->shape));
    TD_PARAMS(prep, conversion, self);
    self->kernels = td_convert_for(prep->tier);
    self->rescale.exact = prep->exact;
    if (!td_types[input->type].is_float)
        return prepare_requantise(prep, self);
    if (input->type != TD_FP32 || !has_kernel(output))
        return prepare_general(prep, output);
    TD_TRY(td_expect_quantised(prep, output));
    self->rescale.to = td_affine_of(output);
    return TD_MAP(prep, quantise_span, "quantise", output->type);
}

static td_status prepare_dequantise(td_prep *prep) {
    const td_tensor *input = prep->inputs[0], *output = prep->outputs[0];
    TD_TRY(td_prep_output(prep, 0, td_declared_type(prep, 0, TD_FP32), &input->shape));
    TD_PARAMS(prep, conversion, self);
    self->kernels = td_convert_for(prep->tier);
    if (input->type == TD_FP16)
        return TD_MAP(prep, half_span, "from fp16", TD_FP32);
    TD_TRY(td_expect_type(prep, output, TD_TYPE(FP32) | TD_TYPE(FP16) | TD_TYPE(BF16)));
    if (output->type != TD_FP32 || !has_kernel(input))
        return prepare_general(prep, input);
    self->rescale.from = td_affine_of(input);
    return TD_MAP(prep, dequantise_span, "dequantise", TD_FP32);
}

/* ---- FAKE_QUANT ---- */

typedef struct grid {
    float min, max, step;
} grid;

static void snap_span(const void *params, const void *const *x, void *y, size_t count) {
    const grid *self = params;
    const float *values = x[0], gain = 1 / self->step;
    for (size_t i = 0; i < count; i++) {
        float offset = TD_CLAMP(values[i], self->min, self->max) - self->min;
        ((float *)y)[i] = roundf(offset * gain) * self->step + self->min;
    }
}

static td_status prepare_fake_quant(td_prep *prep) {
    float min = (float)td_attr_real(prep, "min", 0), max = (float)td_attr_real(prep, "max", 0);
    TD_REQUIRE(prep, min < max, "'min' is %g and 'max' is %g; expected a range", (double)min,
               (double)max);
    float first = td_attr_flag(prep, "narrow_range", false);
    float last = (float)((1 << td_attr_int(prep, "num_bits", 8, 2, 16)) - 1);
    /* The range is moved so that zero lies on the grid. */
    float step = (max - min) / (last - first), zero = first - min / step;
    zero = roundf(TD_CLAMP(zero, first, last));
    TD_PARAMS(prep, grid, self);
    *self = (grid){(first - zero) * step, (last - zero) * step, step};
    return TD_MAP(prep, snap_span, "fake quantise", TD_FP32);
}

const td_op td_quantise_ops[] = {
    {"QUANTIZE", prepare_quantise, TD_UNARY_OPERANDS, .infer = td_infer_conversion,
     .traits = TD_OP_CONVERTS, .types = STORED_TYPES | TD_TYPE(FP32) | TD_TYPE(BF16),
     .attributes = "",
     .note = "To the output's declared type and scales. An integer input is requantised."},
    {"DEQUANTIZE", prepare_dequantise, TD_UNARY_OPERANDS, .infer = td_infer_conversion,
     .traits = TD_OP_CONVERTS, .types = STORED_TYPES | TD_TYPE(FP16), .attributes = "",
     .note = "Scales may be per tensor, channel or block."},
    {"FAKE_QUANT", prepare_fake_quant, TD_UNARY_OPERANDS, TD_ELEMENTWISE(td_infer_elementwise),
     .types = TD_TYPE(FP32), .attributes = "min max num_bits narrow_range"},
    {0},
};
