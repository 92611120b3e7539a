/* Convolutions over NDHWC volumes. A window at each of a grid of places covers a patch of the
 * "wide" volume. CONV_3D gathers a block of patches from its input and multiplies them by the
 * weights. Its transpose multiplies first, and adds the patches that result into its output. */
#include <string.h>

#include "engine/ops/linear/linear.h"
#include "engine/ops/linear/product.h"
#include "kernels/depthwise_real.h"

enum { DEPTH, HEIGHT, WIDTH, AXES };

typedef struct volume_conv {
    td_linear linear;
    td_window_axis axes[AXES]; /* Their `input` is the wide volume, whichever way data goes. */
    size_t channels;           /* Of the wide volume. */
    size_t filters, groups;    /* The grid's channels, and the parts that both are divided into. */
    size_t places, cells;      /* In one image of the grid, and of the wide volume. */
    size_t patch;              /* In floats. */
    td_real_range range;
    size_t *taps; /* With groups: where each tap starts in a patch, in bytes. */
    const td_depthwise_real_kernels *depthwise; /* If each group is one channel, in and out. */
    td_depthwise_row row;
} volume_conv;

static void move_cells(float *patch, float *cells, size_t count, bool adding) {
    if (!adding)
        memcpy(patch, cells, count * sizeof(float));
    for (size_t i = 0; adding && i < count; i++)
        cells[i] += patch[i];
}

static bool is_inside(const td_window_axis *axis, int64_t position) {
    return position >= 0 && position < axis->input;
}

/* Copies the cells under a window to `patch`, with zeros for padding, or adds `patch` to them. */
static void move_patch(const volume_conv *self, size_t place, float *patch, float *wide,
                       bool adding) {
    int64_t start[AXES];
    for (int i = WIDTH; i >= DEPTH; i--) {
        const td_window_axis *axis = &self->axes[i];
        start[i] = (int64_t)place % axis->output * axis->stride - axis->pad;
        place /= (size_t)axis->output;
    }
    wide += place * self->cells * self->channels;
    const td_window_axis *z = &self->axes[DEPTH], *y = &self->axes[HEIGHT], *x = &self->axes[WIDTH];
    bool is_one_run =
        x->dilation == 1 && is_inside(x, start[WIDTH]) && is_inside(x, start[WIDTH] + x->size - 1);
    int64_t run = is_one_run ? x->size : 1;
    size_t count = (size_t)run * self->channels;
    for (int64_t i = 0, d = start[DEPTH]; i < z->size; i++, d += z->dilation) {
        for (int64_t j = 0, h = start[HEIGHT]; j < y->size; j++, h += y->dilation) {
            for (int64_t k = 0; k < x->size; k += run, patch += count) {
                int64_t w = start[WIDTH] + k * x->dilation;
                if (is_inside(z, d) && is_inside(y, h) && is_inside(x, w))
                    move_cells(patch,
                               wide + (size_t)((d * y->input + h) * x->input + w) * self->channels,
                               count, adding);
                else if (!adding)
                    memset(patch, 0, count * sizeof(float));
            }
        }
    }
}

static float *patches_in(const volume_conv *self, void *scratch) {
    return (float *)((char *)scratch + td_round_up(self->linear.scratch_bytes, TD_ALIGNMENT));
}

/* The patches, end to end, are an image of one row, and a window steps from each to the next. */
static void multiply_depthwise(const volume_conv *self, const float *patches, size_t rows,
                               float *y) {
    td_depthwise_row row = self->row;
    row.x = patches;
    row.x_width = (ptrdiff_t)rows * row.window_width;
    row.y = y;
    row.y_width = (ptrdiff_t)rows;
    self->depthwise->convolve(&row);
}

static void multiply_groups(const volume_conv *self, const float *patches, size_t rows, float *y,
                            void *scratch) {
    const td_dense_shape *shape = &self->linear.dense.shape;
    td_operand operand = {
        .rows = rows, .stride = self->patch * sizeof(float), .segments = self->taps};
    for (size_t group = 0; group < shape->groups; group++) {
        operand.planes[0] = (const uint8_t *)(patches + group * shape->segment_length);
        td_dense_multiply(&self->linear.dense, &operand, group, 0, shape->columns,
                          (td_destination){.y = y + group * shape->columns},
                          self->filters * sizeof(float), scratch);
    }
}

/* Units are places. */
static void convolve(const void *params, const td_part *part) {
    const volume_conv *self = params;
    float *patches = patches_in(self, part->scratch);
    for (size_t place = part->begin, rows; place < part->end; place += rows) {
        rows = TD_MIN(self->linear.block_rows, part->end - place);
        for (size_t i = 0; i < rows; i++)
            move_patch(self, place + i, patches + i * self->patch,
                       (float *)part->inputs[TD_LAYER_INPUT], false);
        float *y = (float *)part->output + place * self->filters;
        if (self->depthwise)
            multiply_depthwise(self, patches, rows, y);
        else if (self->groups > 1)
            multiply_groups(self, patches, rows, y, part->scratch);
        else
            td_linear_run(&self->linear, patches, rows, y, part->scratch);
    }
}

/* Units are images, since patches overlap. */
static void convolve_transposed(const void *params, const td_part *part) {
    const volume_conv *self = params;
    const float *input = part->inputs[TD_TRANSPOSED_INPUT],
                *bias = part->inputs[TD_TRANSPOSED_BIAS];
    float *patches = patches_in(self, part->scratch), *output = part->output;
    size_t depth = self->linear.dense.shape.segment_length, end = part->end * self->places;
    size_t image = self->cells * self->channels, count = (part->end - part->begin) * image;
    float *own = memset(output + part->begin * image, 0, count * sizeof(float));
    for (size_t place = part->begin * self->places, rows; place < end; place += rows) {
        rows = TD_MIN(self->linear.block_rows, end - place);
        td_linear_run(&self->linear, input + place * depth, rows, patches, part->scratch);
        for (size_t i = 0; i < rows; i++)
            move_patch(self, place + i, patches + i * self->patch, output, true);
    }
    for (float *cell = own; cell < own + count; cell += self->channels) {
        for (size_t c = 0; c < self->channels; c++) {
            float value = cell[c] + (bias ? bias[c] : 0);
            cell[c] = TD_CLAMP(value, self->range.min, self->range.max);
        }
    }
}

/* Gives the shape of the grid, with the weights' last axis for its channels. */
static td_status lay_windows(td_prep *prep, volume_conv *self, const td_shape *wide,
                             td_shape *grid) {
    static const char *const strides[] = {"stride_d", "stride_h", "stride_w"};
    static const char *const dilations[] = {"dilation_d_factor", "dilation_h_factor",
                                            "dilation_w_factor"};
    const td_tensor *weights = prep->inputs[TD_LAYER_WEIGHTS];
    TD_TRY(td_expect_type(prep, weights, TD_TYPE(FP32)));
    TD_TRY(td_expect_rank(prep, weights, 5, 5));
    TD_REQUIRE(prep,
               wide->rank == 5 && wide->dims[4] == weights->shape.dims[3] * (int64_t)self->groups &&
                   weights->shape.dims[4] % (int64_t)self->groups == 0,
               "weights of shape %s do not fit a volume of shape %s",
               td_shape_text(&weights->shape).text, td_shape_text(wide).text);
    int64_t pads[2 * AXES] = {0};
    td_attr_ints(prep, "pads", pads, TD_COUNT_OF(pads));
    *grid = TD_SHAPE(wide->dims[0], 0, 0, 0, weights->shape.dims[4]);
    for (int i = DEPTH; i < AXES; i++) {
        self->axes[i] = (td_window_axis){
            .input = wide->dims[i + 1],
            .size = weights->shape.dims[i],
            .stride = td_attr_int(prep, strides[i], 1, 1, INT32_MAX),
            .dilation = td_attr_int(prep, dilations[i], 1, 1, INT32_MAX),
            .pad = pads[i],
            .pad_after = pads[AXES + i],
        };
        TD_TRY(td_lay_window(prep, td_attr_padding(prep), &self->axes[i]));
        grid->dims[i + 1] = self->axes[i].output;
    }
    TD_TRY(td_shape_check(grid, prep->error));
    self->channels = (size_t)wide->dims[4];
    self->places = td_shape_span(grid, 1, 4);
    self->cells = td_shape_span(wide, 1, 4);
    self->filters = (size_t)weights->shape.dims[4];
    self->patch = td_shape_span(&weights->shape, 0, 4) * self->groups;
    return TD_OK;
}

/* The bias, then each tap. */
static void pack_depthwise(void *memory, const void *context) {
    const td_layer *layer = context;
    if (layer->epilogue.bias.data)
        memcpy(memory, layer->epilogue.bias.data, layer->channels * sizeof(float));
    memcpy((float *)memory + layer->channels, layer->weights.data,
           td_tensor_bytes(&layer->weights));
}

static td_status plan_depthwise(td_prep *prep, volume_conv *self) {
    const td_layer *layer = &self->linear.dense.layer;
    size_t bytes = (self->channels + self->patch) * sizeof(float);
    const float *packed = td_prep_shared(prep, 0, bytes, pack_depthwise, layer);
    if (!packed)
        return prep->error->status;
    ptrdiff_t taps = (ptrdiff_t)(self->patch / self->channels);
    self->depthwise = td_depthwise_real_for(prep->tier);
    self->row = (td_depthwise_row){
        .window_rows = 1,
        .channels = self->channels,
        .window_width = taps,
        .stride = taps,
        .dilation = 1,
        .weights = packed + self->channels,
        .weight_stride = self->channels,
        .bias = packed,
        .min = layer->epilogue.range.min,
        .max = layer->epilogue.range.max,
    };
    enum { CACHED_PATCH_FLOATS = 1 << 14 };
    self->linear.block_rows = TD_MAX(CACHED_PATCH_FLOATS / self->patch, 1);
    prep->action.kernel = "depthwise-f32";
    return TD_OK;
}

/* A group reads its own run of channels at each tap of a patch. */
static td_status divide_into_groups(td_prep *prep, volume_conv *self) {
    td_dense_shape *shape = &self->linear.dense.shape;
    shape->groups = self->groups;
    shape->columns = self->filters / self->groups;
    shape->segments = self->patch / self->channels;
    shape->segment_length = self->channels / self->groups;
    if (!(self->taps = td_prep_alloc(prep, shape->segments, sizeof *self->taps)))
        return prep->error->status;
    for (size_t tap = 0; tap < shape->segments; tap++)
        self->taps[tap] = tap * self->channels * sizeof(float);
    return TD_OK;
}

static td_status plan_dense(td_prep *prep, volume_conv *self, bool is_transposed) {
    td_dense *dense = &self->linear.dense;
    dense->shape = td_dense_rows(self->patch, self->filters);
    if (!is_transposed) {
        dense->shape = td_dense_rows(self->filters, self->patch);
        dense->shape.column_stride = 1;
        dense->shape.depth_stride = self->filters;
    }
    if (self->groups > 1) {
        TD_TRY(divide_into_groups(prep, self));
        dense->layer.precision = TD_PRECISION_FP32; /* Their patches are not staged. */
    }
    TD_TRY(td_dense_prepare(prep, 0, dense));
    enum { MOST_PATCH_FLOATS = 1 << 18 }; /* Unless one patch has more. */
    td_linear_size(prep, &self->linear, TD_MIN(self->places, MOST_PATCH_FLOATS / self->patch));
    prep->action.kernel = td_dense_kernel_name(dense);
    return TD_OK;
}

/* The weights are a matrix of a group's part of a patch by the grid's channels. */
static td_status plan_product(td_prep *prep, volume_conv *self, td_layer_spec spec,
                              const td_shape *grid) {
    td_tensor matrix = *prep->inputs[TD_LAYER_WEIGHTS];
    matrix.shape = TD_SHAPE((int64_t)(self->patch / self->groups), (int64_t)self->filters);
    spec.weights = &matrix;
    spec.output = prep->outputs[0];
    TD_TRY(td_layer_prepare(prep, &spec, &self->linear.dense.layer));
    if (self->groups > 1 && self->groups == self->channels && self->groups == self->filters)
        TD_TRY(plan_depthwise(prep, self));
    else
        TD_TRY(plan_dense(prep, self, spec.channel_axis == 0));
    prep->action.scratch_bytes = td_round_up(self->linear.scratch_bytes, TD_ALIGNMENT) +
                                 self->linear.block_rows * self->patch * sizeof(float) + TD_SLACK;
    prep->action.macs = (uint64_t)td_shape_count(grid) * (self->patch / self->groups);
    return TD_OK;
}

static td_status prepare_conv(td_prep *prep) {
    TD_PARAMS(prep, volume_conv, self);
    self->groups = (size_t)td_attr_int(prep, "groups", 1, 1, INT32_MAX);
    td_shape grid;
    TD_TRY(lay_windows(prep, self, &prep->inputs[TD_LAYER_INPUT]->shape, &grid));
    TD_TRY(td_prep_output(prep, 0, TD_FP32, &grid));
    prep->action.part = convolve;
    prep->action.units = td_shape_span(&grid, 0, 4);
    td_rows_keep(prep, TD_LAYER_INPUT, TD_AXES_FROM(1));
    td_layer_spec spec = {.input = prep->inputs[TD_LAYER_INPUT],
                          .bias = td_prep_input(prep, TD_LAYER_BIAS),
                          .channel_axis = 1,
                          .activation = td_attr_activation(prep)};
    return plan_product(prep, self, spec, &grid);
}

static td_status prepare_transposed(td_prep *prep) {
    const td_tensor *input = prep->inputs[TD_TRANSPOSED_INPUT];
    const td_tensor *bias = td_prep_input(prep, TD_TRANSPOSED_BIAS);
    TD_PARAMS(prep, volume_conv, self);
    self->groups = 1;
    td_shape wide = {0}, grid;
    TD_TRY(
        td_read_ints(prep, prep->inputs[TD_TRANSPOSED_SHAPE], wide.dims, TD_MAX_RANK, &wide.rank));
    TD_TRY(td_prep_output(prep, 0, TD_FP32, &wide));
    TD_TRY(lay_windows(prep, self, &wide, &grid));
    TD_TRY(td_expect_shape(prep, input, &grid));
    if (bias) {
        TD_TRY(td_expect_type(prep, bias, TD_TYPE(FP32)));
        TD_TRY(td_expect_shape(prep, bias, &TD_SHAPE(wide.dims[4])));
    }
    self->range = td_activation_range(td_attr_activation(prep));
    prep->action.part = convolve_transposed;
    prep->action.units = (size_t)wide.dims[0];
    return plan_product(prep, self, (td_layer_spec){.input = input}, &grid);
}

#define ATTRIBUTES                                                                                 \
    "padding pads stride_d stride_h stride_w dilation_d_factor dilation_h_factor "                 \
    "dilation_w_factor strict fused_activation_function"

const td_op td_conv3d_ops[] = {
    {"CONV_3D", prepare_conv, .min_inputs = 2, .max_inputs = 3, .infer = td_infer_same_rank,
     .types = TD_TYPE(FP32), .value_inputs = TD_INPUT(TD_LAYER_WEIGHTS) | TD_INPUT(TD_LAYER_BIAS),
     .attributes = ATTRIBUTES " groups", .operands = "x, weights, bias? -> y",
     .note = "NDHWC, with DHWIO weights, whose I is the channels of one of `groups`. `pads` is "
             "three before, then three after."},
    {"CONV_3D_TRANSPOSE", prepare_transposed, .min_inputs = 3, .max_inputs = 4,
     .infer = td_infer_same_rank, .types = TD_TYPE(FP32), .typed_input = TD_TRANSPOSED_INPUT,
     .value_inputs = TD_INPUT(TD_TRANSPOSED_SHAPE) | TD_INPUT(TD_TRANSPOSED_WEIGHTS),
     .attributes = ATTRIBUTES, .operands = "output_shape, weights, x, bias? -> y",
     .note = "NDHWC, with DHWOI weights."},
    {0},
};
