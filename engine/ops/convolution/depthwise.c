/* DEPTHWISE_CONV_2D, and its body for floats. */
#include "engine/ops/convolution/depthwise.h"

#include <string.h>

#include "kernels/depthwise_real.h"

enum { ALIGNED_FLOATS = TD_ALIGNMENT / sizeof(float) };

typedef struct real_depthwise {
    td_images images;
    td_layer layer;
    td_window_axis y;
    td_depthwise_row row;
    const td_depthwise_real_kernels *kernels;
    size_t x_count; /* Of an image. */
} real_depthwise;

/* Dynamic range saves nothing in so light a layer, but its rounding is part of the model: the
 * image is rounded to its 8-bit steps, and stays float. */
static void round_image(const real_depthwise *self, const float *image, void *scratch) {
    const td_layer *layer = &self->layer;
    td_staging staging = td_layer_staging(layer, TD_DOT_PAIRS, 0);
    td_affine steps = {TD_STORED_I16, td_layer_fit(layer, image, self->x_count, &staging), 0};
    float *words = (float *)scratch + self->x_count;
    td_staging_for(layer->tier)
        ->stage(&staging, image, words, &(td_runs){.runs = 1, .count = self->x_count});
    td_convert_for(layer->tier)->dequantise(words, scratch, self->x_count, &steps);
}

static void convolve(const void *params, const void *image, size_t first, size_t end,
                     td_destination to, void *scratch) {
    const real_depthwise *self = params;
    const td_window_axis *axis = &self->y;
    if (self->layer.arithmetic == TD_ARITHMETIC_DYNAMIC) {
        round_image(self, image, scratch);
        image = scratch;
    }
    td_depthwise_row row = self->row;
    size_t x_row = (size_t)row.x_width * row.channels;
    size_t y_row = (size_t)row.y_width * row.channels;
    bool completes = td_epilogue_needs_completing(&self->layer.epilogue);
    for (; first < end; first++, to = td_destination_at(to, y_row * sizeof(float))) {
        int64_t top = (int64_t)first * axis->stride - axis->pad, skipped = 0, size = axis->size;
        while (skipped < size && top + skipped * axis->dilation < 0)
            skipped++;
        while (size > skipped && top + (size - 1) * axis->dilation >= axis->input)
            size--;
        row.window_rows = (size_t)(size - skipped);
        row.x = (const float *)image +
                (row.window_rows ? (size_t)(top + skipped * axis->dilation) * x_row : 0);
        row.weights = self->row.weights + (size_t)(skipped * row.window_width) * row.weight_stride;
        row.y = to.y;
        self->kernels->convolve(&row);
        if (completes)
            td_epilogue_complete(&self->layer.epilogue, to, y_row);
    }
}

/* The bias, then each tap. */
static void pack(void *memory, const void *context) {
    const td_layer *layer = context;
    size_t channels = layer->channels, stride = td_round_up(channels, ALIGNED_FLOATS);
    float *packed = memory;
    if (layer->epilogue.bias.data)
        memcpy(packed, layer->epilogue.bias.data, channels * sizeof(float));
    for (size_t i = 0; i < td_tensor_count(&layer->weights); i++)
        packed[(1 + i / channels) * stride + i % channels] = td_layer_real_weight(
            layer, td_depthwise_weight_index(layer, i / channels, i % channels), i % channels);
}

static td_status prepare_real(td_prep *prep, const td_layer *layer, const td_window *window) {
    TD_PARAMS(prep, real_depthwise, self);
    size_t stride = td_round_up(layer->channels, ALIGNED_FLOATS);
    size_t taps = (size_t)(window->y.size * window->x.size);
    const float *packed = td_prep_shared(prep, 0, (1 + taps) * stride * sizeof(float), pack, layer);
    if (!packed)
        return prep->error->status;
    self->layer = *layer;
    self->y = window->y;
    self->kernels = td_depthwise_real_for(prep->tier);
    self->x_count = td_shape_span(&layer->input.shape, 1, 4);
    self->row = (td_depthwise_row){
        .x_stride = (size_t)window->y.dilation * td_shape_span(&layer->input.shape, 2, 4),
        .channels = layer->channels,
        .x_width = window->x.input,
        .y_width = window->x.output,
        .window_width = window->x.size,
        .stride = window->x.stride,
        .dilation = window->x.dilation,
        .pad = window->x.pad,
        .weights = packed + stride,
        .weight_stride = stride,
        .bias = packed,
        .min = td_epilogue_early_range(&layer->epilogue).min,
        .max = td_epilogue_early_range(&layer->epilogue).max,
    };
    self->images.rows = convolve;
    td_images_prepare(prep, &self->images, &layer->input);
    if (layer->arithmetic == TD_ARITHMETIC_DYNAMIC)
        prep->action.scratch_bytes = self->x_count * (sizeof(float) + sizeof(int16_t)) + TD_SLACK;
    prep->action.kernel = "depthwise-f32";
    return TD_OK;
}

bool td_depthwise_suits(const td_layer *layer, const td_window *window) {
    size_t taps = (size_t)(window->y.size * window->x.size);
    /* The 16-bit kernel pads with 0, and sums products of up to 2^23 in 32 bits. */
    if (layer->arithmetic == TD_ARITHMETIC_WIDE &&
        (taps > 256 || td_tensor_zero_point(&layer->input) != 0))
        return false;
    return (size_t)layer->input.shape.dims[3] == layer->channels &&
           td_tensor_count(&layer->weights) == taps * layer->channels;
}

td_status td_depthwise_prepare(td_prep *prep, const td_layer *layer, const td_window *window) {
    return layer->input.type == TD_FP32 ? prepare_real(prep, layer, window)
                                        : td_depthwise_prepare_integer(prep, layer, window);
}

typedef struct multiplied {
    td_images images;
    td_convolution convolution;
} multiplied;

static void convolve_groups(const void *params, const void *image, size_t first, size_t end,
                            td_destination to, void *scratch) {
    td_convolution_run(&((const multiplied *)params)->convolution, image, first, end, to, scratch);
}

/* With several outputs to an input channel, it is a convolution with a group for each. */
static td_status prepare_multiplied(td_prep *prep, const td_layer *layer, const td_window *window) {
    TD_PARAMS(prep, multiplied, self);
    size_t channels = (size_t)layer->input.shape.dims[3];
    self->convolution.dense.layer = *layer;
    self->convolution.dense.shape = (td_dense_shape){.groups = channels,
                                                     .columns = layer->channels / channels,
                                                     .column_stride = 1,
                                                     .depth_stride = layer->channels};
    self->images.rows = convolve_groups;
    td_images_prepare(prep, &self->images, &layer->input);
    return td_convolution_prepare(prep, &self->convolution, window, channels);
}

static td_status prepare(td_prep *prep) {
    const td_tensor *input = prep->inputs[TD_LAYER_INPUT],
                    *weights = prep->inputs[TD_LAYER_WEIGHTS];
    TD_TRY(td_expect_rank(prep, input, 4, 4));
    TD_TRY(td_expect_rank(prep, weights, 4, 4));
    const int64_t *filter = weights->shape.dims, channels = input->shape.dims[3];
    TD_TRY(td_expect_groups(prep, input, 1));
    TD_REQUIRE(prep, filter[0] == 1 && channels > 0 && filter[3] % channels == 0,
               "tensor '%s' has shape %s, which does not suit an input of %s", weights->name,
               td_shape_text(&weights->shape).text, td_shape_text(&input->shape).text);
    td_window window;
    TD_TRY(td_prepare_window(prep, &input->shape, filter[1], filter[2], &window));
    td_layer_spec spec = {
        .input = input,
        .weights = weights,
        .bias = td_prep_input(prep, TD_LAYER_BIAS),
        .residual = td_prep_input(prep, TD_LAYER_RESIDUAL),
        .channel_axis = 3,
        .activation = td_attr_layer_activation(prep),
        .dynamic = TD_DYNAMIC_ASYMMETRIC,
    };
    td_layer layer;
    TD_TRY(td_layer_output(
        prep, &TD_SHAPE(input->shape.dims[0], window.y.output, window.x.output, filter[3]), &spec));
    TD_TRY(td_layer_prepare(prep, &spec, &layer));

    size_t taps = td_shape_span(&weights->shape, 1, 3);
    if (td_works_in_bands(&spec, &layer, &window))
        prep->action.band = td_window_band(&window);
    td_layer_keep_rows(prep, td_prep_rows(prep, TD_LAYER_INPUT), TD_AXES_FROM(1));
    prep->action.macs = (uint64_t)td_tensor_count(spec.output) * taps;
    return td_depthwise_suits(&layer, &window) ? td_depthwise_prepare(prep, &layer, &window)
                                               : prepare_multiplied(prep, &layer, &window);
}

const td_op td_depthwise_ops[] = {
    {
        .name = "DEPTHWISE_CONV_2D",
        .prepare = prepare,
        .min_inputs = 2,
        .max_inputs = 4,
        .traits = TD_OP_LAYER | TD_OP_ABSORBS_PADS | TD_OP_ABSORBS_CLAMP,
        .infer = td_infer_filtering,
        .channel_axis = 3,
        .types = TD_LAYER_TYPES,
        .value_inputs = TD_INPUT(TD_LAYER_WEIGHTS) | TD_INPUT(TD_LAYER_BIAS),
        .attributes = TD_WINDOW_ATTRIBUTES " groups fused_activation_function",
        .operands = "x (NHWC), weights (1HWO), bias?, residual? -> y",
        .note = "The depth multiplier follows from the shapes. If `groups` is given, x must have "
                "that many channels. " TD_EPILOGUE_NOTE,
    },
    {0},
};
