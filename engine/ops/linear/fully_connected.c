#include "engine/ops/linear/narrow.h"
#include "engine/ops/linear/product.h"
#include "engine/ops/linear/wide_weights.h"

/* Such weights are stored in blocks of 4 rows by 16, with their sign bits flipped. */
enum { SHUFFLED_ROWS = 4, SHUFFLED_DEPTH = 16 };

static td_status unshuffle(td_prep *prep, td_tensor *weights) {
    size_t columns = (size_t)weights->shape.dims[0], depth = (size_t)weights->shape.dims[1];
    TD_TRY(td_expect_type(prep, weights, TD_TYPE(UINT8)));
    TD_REQUIRE(prep, columns % SHUFFLED_ROWS == 0 && depth % SHUFFLED_DEPTH == 0,
               "tensor '%s' has shape %s; shuffled weights come in blocks of 4 by 16",
               weights->name, td_shape_text(&weights->shape).text);
    const uint8_t *from = weights->data;
    uint8_t *to = weights->data = td_prep_alloc(prep, columns, depth);
    if (!to)
        return prep->error->status;
    for (size_t row = 0; row < columns; row += SHUFFLED_ROWS)
        for (size_t at = 0; at < depth; at += SHUFFLED_DEPTH)
            for (size_t i = 0; i < (size_t)SHUFFLED_ROWS * SHUFFLED_DEPTH; i++)
                to[(row + i / SHUFFLED_DEPTH) * depth + at + i % SHUFFLED_DEPTH] = *from++ ^ 0x80;
    return TD_OK;
}

static td_status output_shape(td_prep *prep, const td_tensor *weights, td_shape *shape) {
    const td_tensor *input = prep->inputs[TD_LAYER_INPUT];
    int64_t columns = weights->shape.dims[0], depth = weights->shape.dims[1];
    int64_t count = (int64_t)td_tensor_count(input);
    bool keeps_axes = td_attr_flag(prep, "keep_num_dims", false);
    *shape = input->shape;
    TD_REQUIRE(prep,
               depth > 0 && count % depth == 0 &&
                   (!keeps_axes || (shape->rank > 0 && shape->dims[shape->rank - 1] == depth)),
               "tensor '%s' has shape %s; expected rows of %lld values", input->name,
               td_shape_text(shape).text, (long long)depth);
    if (keeps_axes)
        shape->dims[shape->rank - 1] = columns;
    else
        *shape = TD_SHAPE(count / depth, columns);
    return TD_OK;
}

/* The input is read as the output's shape, with the weights' depth as its last size. */
static void follow_rows(td_prep *prep, int64_t depth, td_shape shape) {
    bool keeps_rank = td_attr_flag(prep, "keep_num_dims", false);
    shape.dims[shape.rank - 1] = depth;
    if (keeps_rank)
        td_layer_keep_rows(prep, td_prep_rows(prep, TD_LAYER_INPUT), TD_AXES_FROM(shape.rank - 1));
    else
        td_layer_keep_rows(prep, td_rows_reshaped(prep, TD_LAYER_INPUT, &shape, 0), 0);
}

static td_status prepare(td_prep *prep) {
    TD_PARAMS(prep, td_linear_step, self);
    td_tensor weights = *prep->inputs[TD_LAYER_WEIGHTS];
    td_shape shape;
    TD_TRY(td_expect_rank(prep, &weights, 2, 2));
    TD_TRY(output_shape(prep, &weights, &shape));
    bool is_shuffled = td_attr_choice(prep, "weights_format", "DEFAULT SHUFFLED4x16INT8", 0);
    if (is_shuffled)
        TD_TRY(unshuffle(prep, &weights));
    /* That format also declares a workspace as an output. */
    if (prep->output_count > 1)
        TD_TRY(td_prep_output(prep, 1, td_declared_type(prep, 1, TD_UINT8), &TD_SHAPE(0)));
    self->fits_whole_input = td_attr_flag(prep, "quantize_per_tensor", false);
    if (!self->fits_whole_input && prep->output_count == 1)
        follow_rows(prep, weights.shape.dims[1], shape);
    bool asymmetric = td_attr_flag(prep, "asymmetric_quantize_inputs", false);
    td_layer_spec spec = {
        .input = prep->inputs[TD_LAYER_INPUT],
        .weights = &weights,
        .bias = td_prep_input(prep, TD_LAYER_BIAS),
        .residual = td_prep_input(prep, TD_LAYER_RESIDUAL),
        .activation = td_attr_layer_activation(prep),
        .dynamic = self->fits_whole_input ? TD_DYNAMIC_PER_TENSOR
                   : asymmetric           ? TD_DYNAMIC_ASYMMETRIC
                                          : TD_DYNAMIC_SYMMETRIC,
        /* The shuffled kernel has kept its fixed-point multiplier. */
        .reference = is_shuffled ? TD_REFERENCE_CONVOLUTION : TD_REFERENCE_FULLY_CONNECTED,
    };
    td_dense *dense = &self->linear.dense;
    TD_TRY(td_layer_output(prep, &shape, &spec));
    if (weights.type == TD_INT16 && spec.input->type == TD_INT16)
        return td_prepare_wide_weights(prep, &spec);
    TD_TRY(td_layer_prepare(prep, &spec, &dense->layer));
    TD_TRY(td_read_levels(prep, &dense->layer));
    size_t columns = dense->layer.channels, depth = (size_t)weights.shape.dims[1];
    dense->shape = td_dense_rows(columns, depth);
    TD_TRY(td_dense_prepare(prep, 0, dense));
    td_prep_release(prep, TD_LAYER_WEIGHTS);
    td_linear_step_prepare(prep, self, td_tensor_count(spec.input) / depth);
    prep->action.macs = (uint64_t)self->rows * columns * depth;
    return TD_OK;
}

static void infer(td_inference *inference) {
    td_shape weights = td_input_shape(inference, TD_LAYER_WEIGHTS);
    td_shape shape = td_node_int(inference->node, "keep_num_dims", 0) ? td_data_shape(inference)
                                                                      : td_shape_of_rank(2);
    td_infer_output(
        inference, 0, td_data_type(inference),
        td_known_splice(shape, shape.rank - 1, 1, TD_SHAPE(td_known_size(&weights, 0))));
}

const td_op td_fully_connected_ops[] = {
    {
        .name = "FULLY_CONNECTED",
        .prepare = prepare,
        .min_inputs = 2,
        .max_inputs = 4,
        .min_outputs = 1,
        .max_outputs = 2,
        .traits = TD_OP_LAYER | TD_OP_ABSORBS_CLAMP,
        .infer = infer,
        .types = TD_LAYER_TYPES,
        .value_inputs = TD_INPUT(TD_LAYER_WEIGHTS) | TD_INPUT(TD_LAYER_BIAS),
        .attributes = "fused_activation_function keep_num_dims weights_format levels "
                      "asymmetric_quantize_inputs quantize_per_tensor",
        .operands = "x, weights, bias?, residual? -> y",
        .note = "FP32 input with 8-bit weights is quantised row by row, or as a whole with "
                "quantize_per_tensor. An INT32 output takes the plain sums. INT16 input may have "
                "INT16 weights. With 16 `levels`, the low 4 bits of a weight pick one, which its "
                "block's scale multiplies. " TD_EPILOGUE_NOTE,
    },
    {0},
};
