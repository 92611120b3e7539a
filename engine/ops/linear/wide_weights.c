#include "engine/ops/linear/wide_weights.h"

#define MOST_SUM ((int64_t)1 << 46) /* td_scale_exact_wide takes 48 bits. */

typedef struct wide_layer {
    size_t columns, depth;
    int32_t x_zero, y_zero;
    td_int_range range;
    struct wide_column {
        int64_t bias;
        td_multiplier factor;
        int32_t zero;
    } * by_column;
} wide_layer;

/* A unit is one element of the output. */
static void compute(const void *params, const td_part *part) {
    const wide_layer *self = params;
    for (size_t unit = part->begin; unit < part->end; unit++) {
        const int16_t *x =
            (const int16_t *)part->inputs[TD_LAYER_INPUT] + unit / self->columns * self->depth;
        const int16_t *w =
            (const int16_t *)part->inputs[TD_LAYER_WEIGHTS] + unit % self->columns * self->depth;
        const struct wide_column *column = &self->by_column[unit % self->columns];
        int64_t sum = 0;
        for (size_t i = 0; i < self->depth; i++)
            sum += (int64_t)(x[i] - self->x_zero) * (w[i] - column->zero);
        int64_t y =
            td_scale_exact_wide(TD_CLAMP(sum, -MOST_SUM, MOST_SUM) + column->bias, column->factor) +
            self->y_zero;
        ((int16_t *)part->output)[unit] = (int16_t)TD_CLAMP(y, self->range.min, self->range.max);
    }
}

td_status td_prepare_wide_weights(td_prep *prep, const td_layer_spec *spec) {
    const td_tensor *weights = spec->weights, *bias = spec->bias;
    const td_quant *quant = &weights->quant;
    size_t columns = (size_t)weights->shape.dims[0];
    TD_TRY(td_epilogue_expect_clamp(prep, spec));
    TD_TRY(td_expect_type(prep, spec->output, TD_TYPE(INT16)));
    TD_TRY(td_expect_quantised(prep, spec->input));
    TD_TRY(td_expect_quantised(prep, spec->output));
    TD_REQUIRE(prep,
               !quant->block && (quant->count == 1 || (quant->count == columns && !quant->axis)),
               "tensor '%s' has %zu scales; expected one, or one for each row", weights->name,
               quant->count);
    if (bias) {
        TD_TRY(td_expect_type(prep, bias, TD_TYPES_INDEX));
        TD_TRY(td_expect_shape(prep, bias, &TD_SHAPE((int64_t)columns)));
    }
    TD_PARAMS(prep, wide_layer, self);
    *self = (wide_layer){columns,
                         (size_t)weights->shape.dims[1],
                         td_tensor_zero_point(spec->input),
                         td_tensor_zero_point(spec->output),
                         td_activation_range_quantised(spec->activation, spec->output),
                         td_prep_alloc(prep, columns, sizeof *self->by_column)};
    if (!self->by_column)
        return prep->error->status;
    for (size_t n = 0; n < columns; n++) {
        size_t at = quant->count > 1 ? n : 0;
        double product = (double)td_tensor_scale(spec->input) * quant->scales[at];
        int64_t start = bias ? td_tensor_int(bias, n) : 0;
        self->by_column[n] = (struct wide_column){
            TD_CLAMP(start, -MOST_SUM, MOST_SUM),
            td_multiplier_of(product / td_tensor_scale(spec->output)), quant->zero_points[at]};
    }
    prep->action.part = compute;
    prep->action.units = td_tensor_count(spec->output);
    prep->action.macs = (uint64_t)prep->action.units * self->depth;
    prep->action.kernel = "dot-16x16";
    return TD_OK;
}
