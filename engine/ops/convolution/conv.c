#include "engine/ops/convolution/depthwise.h"
#include "engine/ops/convolution/winograd.h"
#include "engine/ops/convolution/winograd_integer.h"
#include "engine/ops/linear/product.h"

typedef struct conv {
    td_images images;
    size_t width, pixel_bytes; /* Of the input; for stretches, of the output. */
    union {
        td_convolution convolution;
        td_linear pointwise;
    };
} conv;

static void convolve(const void *params, const void *image, size_t first, size_t end,
                     td_destination to, void *scratch) {
    td_convolution_run(&((const conv *)params)->convolution, image, first, end, to, scratch);
}

static void convolve_stretches(const void *params, const td_part *part) {
    const conv *self = params;
    size_t stretches = self->convolution.stretches;
    for (size_t unit = part->begin; unit < part->end; unit++) {
        size_t line = unit / stretches, index = unit % stretches;
        size_t first = index * self->width / stretches, end = (index + 1) * self->width / stretches;
        size_t at = line * self->images.y_row_bytes + first * self->pixel_bytes;
        td_convolution_run_stretch(
            &self->convolution,
            (const char *)part->inputs[TD_LAYER_INPUT] + line * self->images.x_bytes, first,
            end - first, td_destination_at(td_destination_of(part), at), part->scratch);
    }
}

static void multiply(const void *params, const void *image, size_t first, size_t end,
                     td_destination to, void *scratch) {
    const conv *self = params;
    td_product product = {
        .x = (const char *)image + first * self->width * self->pixel_bytes,
        .rows = (end - first) * self->width,
        .to = to,
        .end = self->pointwise.dense.shape.columns,
        .fit_to = image,
        .fit_count = self->images.x_bytes / sizeof(float),
    };
    td_linear_multiply(&self->pointwise, &product, scratch);
}

/* The rows of several images make one product, so that they share each pass over the weights. */
static void multiply_across_images(const void *params, const td_part *part) {
    const conv *self = params;
    multiply(self, part->inputs[TD_LAYER_INPUT], part->begin, part->end,
             td_destination_at(td_destination_of(part), part->begin * self->images.y_row_bytes),
             part->scratch);
}

static bool is_pointwise(const td_window_axis *axis) {
    return axis->size == 1 && axis->stride == 1 && axis->input == axis->output;
}

/* Images of one pixel, as in a classifier's head, have no rows for threads to divide. */
static td_status prepare_as_dense(td_prep *prep, const td_dense *dense) {
    TD_PARAMS(prep, td_linear_step, step);
    step->linear.dense = *dense;
    TD_TRY(td_dense_prepare(prep, 0, &step->linear.dense));
    td_prep_release(prep, TD_LAYER_WEIGHTS);
    td_linear_step_prepare(prep, step, (size_t)prep->inputs[TD_LAYER_INPUT]->shape.dims[0]);
    return TD_OK;
}

static td_status prepare_pointwise(td_prep *prep, conv *self, const td_dense *dense) {
    const td_shape *input = &prep->inputs[TD_LAYER_INPUT]->shape;
    if (input->dims[1] == 1 && input->dims[2] == 1)
        return prepare_as_dense(prep, dense);
    self->pointwise.dense = *dense;
    TD_TRY(td_dense_prepare(prep, 0, &self->pointwise.dense));
    td_prep_release(prep, TD_LAYER_WEIGHTS);
    td_linear_size(prep, &self->pointwise, td_shape_span(input, 0, 3));
    self->width = (size_t)input->dims[2];
    self->pixel_bytes = (size_t)input->dims[3] * td_types[dense->layer.input.type].size;
    self->images.rows = multiply;
    if (dense->layer.arithmetic != TD_ARITHMETIC_DYNAMIC)
        prep->action.part = multiply_across_images;
    if (input->dims[1] == 1 && self->width > 1 && prep->action.part == multiply_across_images) {
        prep->action.units *= self->width; /* Each pixel counts as a row. */
        self->images.y_row_bytes /= self->width;
        self->width = 1;
    }
    prep->action.kernel = td_dense_kernel_name(&self->pointwise.dense);
    return TD_OK;
}

/* Two neighbouring outputs as one, whose window spans both of theirs. */
typedef struct pixel_pair {
    size_t outputs, depth;
    size_t run, step; /* Inputs in a row of one window, and from it to the next. */
} pixel_pair;

static size_t locate_in_pair(const void *context, size_t column, size_t depth) {
    const pixel_pair *pair = context;
    size_t row = depth / (pair->run + pair->step);
    size_t at = depth % (pair->run + pair->step) - column / pair->outputs * pair->step;
    return at < pair->run ? column % pair->outputs * pair->depth + row * pair->run + at : SIZE_MAX;
}

/* That fills the lanes which an integer layer of few outputs leaves empty. */
static bool suits_pixel_pairs(const td_dense *dense, const td_window_axis *x) {
    return dense->layer.epilogue.in_registers && dense->shape.groups == 1 &&
           2 * dense->shape.columns <= td_gemm_for(dense->layer.tier)->lanes && x->dilation == 1 &&
           x->stride < x->size;
}

static td_status prepare_pixel_pairs(td_prep *prep, td_convolution *convolution, td_window window,
                                     size_t channels) {
    td_dense_shape *shape = &convolution->dense.shape;
    pixel_pair pair = {shape->columns, td_dense_depth(shape), (size_t)window.x.size * channels,
                       (size_t)window.x.stride * channels};
    shape->columns *= 2;
    shape->locate = locate_in_pair;
    shape->context = &pair;
    window.x.size += window.x.stride;
    window.x.stride *= 2;
    window.x.output /= 2;
    convolution->slot = 1;
    td_status status = td_convolution_prepare(prep, convolution, &window, channels);
    shape->context = NULL;
    return status;
}

/* TFLite gives the input a zero point where the weights' scales differ, or there are groups. */
static td_dynamic dynamic_form(const td_quant *weights, size_t groups) {
    for (size_t i = 1; i < weights->count; i++)
        if (weights->scales[i] != weights->scales[0])
            return TD_DYNAMIC_ASYMMETRIC;
    return groups > 1 ? TD_DYNAMIC_ASYMMETRIC : TD_DYNAMIC_SYMMETRIC;
}

static td_status prepare(td_prep *prep) {
    TD_PARAMS(prep, conv, self);
    const td_tensor *input = prep->inputs[TD_LAYER_INPUT],
                    *weights = prep->inputs[TD_LAYER_WEIGHTS];
    TD_TRY(td_expect_rank(prep, input, 4, 4));
    TD_TRY(td_expect_rank(prep, weights, 4, 4));
    const int64_t *filter = weights->shape.dims, channels = input->shape.dims[3];
    TD_TRY(td_expect_groups(prep, input, filter[3]));
    TD_REQUIRE(prep,
               filter[3] > 0 && channels > 0 && channels % filter[3] == 0 &&
                   filter[0] % (channels / filter[3]) == 0,
               "tensor '%s' has shape %s, which does not suit an input of %s", weights->name,
               td_shape_text(&weights->shape).text, td_shape_text(&input->shape).text);
    size_t groups = (size_t)(channels / filter[3]), depth = td_shape_span(&weights->shape, 1, 4);
    td_window window;
    TD_TRY(td_prepare_window(prep, &input->shape, filter[1], filter[2], &window));
    td_layer_spec spec = {
        .input = input,
        .weights = weights,
        .bias = td_prep_input(prep, TD_LAYER_BIAS),
        .residual = td_prep_input(prep, TD_LAYER_RESIDUAL),
        .activation = td_attr_layer_activation(prep),
        .dynamic = dynamic_form(&weights->quant, groups),
    };
    td_dense dense = {.shape = td_dense_rows((size_t)filter[0] / groups, depth)};
    dense.shape.groups = groups;
    TD_TRY(td_layer_output(
        prep, &TD_SHAPE(input->shape.dims[0], window.y.output, window.x.output, filter[0]), &spec));
    TD_TRY(td_layer_prepare(prep, &spec, &dense.layer));

    td_layer_keep_rows(prep, td_prep_rows(prep, TD_LAYER_INPUT), TD_AXES_FROM(1));
    prep->action.macs = (uint64_t)td_tensor_count(spec.output) * depth;
    bool is_constant = td_prep_is_constant(prep, TD_LAYER_WEIGHTS) &&
                       (!spec.bias || td_prep_is_constant(prep, TD_LAYER_BIAS));
    if (is_constant && td_winograd_suits(&dense, &window))
        return td_winograd_prepare(prep, &dense, &window);
    bool has_integer_form =
        groups == 1 && is_constant && td_integer_winograd_suits(&dense.layer, &window);
    if (has_integer_form)
        TD_TRY(td_integer_winograd_try(prep, &dense.layer, &window));
    if (prep->action.part)
        return TD_OK;
    if (td_works_in_bands(&spec, &dense.layer, &window))
        prep->action.band = td_window_band(&window);
    if (groups > 1 && td_depthwise_suits(&dense.layer, &window))
        return td_depthwise_prepare(prep, &dense.layer, &window);
    td_images_prepare(prep, &self->images, input);
    if (groups == 1 && is_pointwise(&window.y) && is_pointwise(&window.x))
        return prepare_pointwise(prep, self, &dense);
    self->images.rows = convolve;
    self->convolution.dense = dense;
    self->convolution.is_line = window.y.input == 1 && window.y.output == 1 &&
                                dense.layer.arithmetic != TD_ARITHMETIC_DYNAMIC;
    bool has_paired_form = suits_pixel_pairs(&dense, &window.x);
    if (has_paired_form && !self->convolution.is_line && window.x.output % 2 == 0)
        return prepare_pixel_pairs(prep, &self->convolution, window, (size_t)channels);
    TD_TRY(td_convolution_prepare(prep, &self->convolution, &window, (size_t)channels));
    if (self->convolution.stretches > 1) {
        self->width = (size_t)window.x.output;
        self->pixel_bytes = self->images.y_row_bytes / self->width;
        prep->action.part = convolve_stretches;
        prep->action.units *= self->convolution.stretches;
    }
    /* Another image size may call for another form of the weights. */
    if (!has_integer_form && !has_paired_form)
        td_prep_release(prep, TD_LAYER_WEIGHTS);
    return TD_OK;
}

const td_op td_conv_ops[] = {
    {
        .name = "CONV_2D",
        .prepare = prepare,
        .min_inputs = 2,
        .max_inputs = 4,
        .traits = TD_OP_LAYER | TD_OP_ABSORBS_PADS | TD_OP_ABSORBS_CLAMP,
        .infer = td_infer_filtering,
        .types = TD_LAYER_TYPES,
        .value_inputs = TD_INPUT(TD_LAYER_WEIGHTS) | TD_INPUT(TD_LAYER_BIAS),
        .attributes = TD_WINDOW_ATTRIBUTES " groups fused_activation_function broadcast_residual",
        .operands = "x (NHWC), weights (OHWI), bias?, residual? -> y",
        .note = "Weights with fewer input channels than x make groups, of which there must be "
                "`groups` if that is given. FP32 input with 8-bit "
                "weights is quantised image by image. An INT32 output takes the plain "
                "sums. " TD_EPILOGUE_NOTE
                " With `broadcast_residual` 0, one of another shape is refused.",
    },
    {0},
};
