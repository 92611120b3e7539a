/* A transposed convolution is an ordinary one whose every output pixel holds a tile of stride by
 * stride pixels of the result, each with the taps that fall on it. */
#include <string.h>

#include "engine/ops/convolution/convolution.h"
#include "kernels/move.h"

enum { SHAPE_GIVEN, SHAPE_DERIVED };

typedef struct transposed {
    td_images images;
    td_convolution convolution;
    td_window window; /* Of the convolution from the output to the input. */
    const td_move_kernels *move;
    size_t band_rows;
    int input;          /* Its place among the operands. */
    size_t line_tiles;  /* Of a row. */
    size_t piece_bytes; /* One row of a tile. */
    size_t skipped_bytes, line_bytes;
} transposed;

static int64_t tile_taps(const td_window_axis *axis) {
    return (axis->size - 1) * axis->dilation / axis->stride + 1;
}

/* The original tap that `tap` of the tile's pixel `phase` stands for; -1 if there is none. */
static int64_t original_tap(const td_window_axis *axis, size_t phase, size_t tap) {
    int64_t distance = (tile_taps(axis) - 1 - (int64_t)tap) * axis->stride + (int64_t)phase;
    int64_t original = distance / axis->dilation;
    return distance % axis->dilation == 0 && original < axis->size ? original : -1;
}

static size_t locate(const void *context, size_t column, size_t depth) {
    const transposed *self = context;
    const td_window *window = &self->window;
    const td_layer *layer = &self->convolution.dense.layer;
    size_t inputs = (size_t)layer->weights.shape.dims[3], across = (size_t)tile_taps(&window->x);
    size_t pixel = column / layer->channels, tap = depth / inputs;
    int64_t y = original_tap(&window->y, pixel / (size_t)window->x.stride, tap / across);
    int64_t x = original_tap(&window->x, pixel % (size_t)window->x.stride, tap % across);
    if (y < 0 || x < 0)
        return SIZE_MAX;
    int64_t channel = (int64_t)(column % layer->channels);
    return (size_t)((channel * window->y.size + y) * window->x.size + x) * inputs + depth % inputs;
}

static void convolve(const void *params, const void *image, size_t first, size_t end,
                     td_destination to, void *scratch) {
    const transposed *self = params;
    size_t stride = (size_t)self->window.y.stride, pad = (size_t)self->window.y.pad;
    size_t tiles = (size_t)self->convolution.canvas.window.x.output;
    size_t tile_bytes = stride * self->piece_bytes, y_bytes = self->images.y_row_bytes;
    char *line = (char *)scratch + td_round_up(self->convolution.scratch_bytes, TD_ALIGNMENT);
    char *band = line + self->line_bytes;
    bool is_cropped = tiles * self->piece_bytes != y_bytes;
    for (size_t row = first; row < end;) {
        size_t top = (row + pad) / stride;
        size_t bottom = TD_MIN(top + self->band_rows, (end - 1 + pad) / stride + 1);
        td_convolution_run(&self->convolution, image, top, bottom, (td_destination){.y = band},
                           scratch);
        for (; row < TD_MIN(end, bottom * stride - pad); row++) {
            const char *pieces = band + ((row + pad) / stride - top) * tiles * tile_bytes +
                                 (row + pad) % stride * self->piece_bytes;
            char *y = (char *)to.y + (row - first) * y_bytes;
            self->move->copy(is_cropped ? line : y, (ptrdiff_t)self->piece_bytes, pieces,
                             (ptrdiff_t)tile_bytes, tiles, self->piece_bytes);
            if (is_cropped)
                memcpy(y, line + self->skipped_bytes, y_bytes);
        }
    }
}

static void compute(const void *params, const td_part *part) {
    td_part shifted = *part;
    shifted.inputs[TD_LAYER_INPUT] = part->inputs[TD_TRANSPOSED_INPUT];
    shifted.inputs[TD_LAYER_RESIDUAL] = NULL;
    td_images_compute(params, &shifted);
}

/* The tiles of a line lie end to end, as its pixels do. */
static void convolve_stretches(const void *params, const td_part *part) {
    const transposed *self = params;
    size_t stretches = self->convolution.stretches, y_bytes = self->images.y_row_bytes;
    char *tiles =
        (char *)part->scratch + td_round_up(self->convolution.scratch_bytes, TD_ALIGNMENT);
    for (size_t unit = part->begin; unit < part->end; unit++) {
        size_t line = unit / stretches, index = unit % stretches;
        size_t first = index * self->line_tiles / stretches;
        size_t end = (index + 1) * self->line_tiles / stretches;
        td_convolution_run_stretch(&self->convolution,
                                   (const char *)part->inputs[self->input] +
                                       line * self->images.x_bytes,
                                   first, end - first, (td_destination){.y = tiles}, part->scratch);
        size_t from = TD_MAX(first * self->piece_bytes, self->skipped_bytes);
        size_t to = TD_MIN(end * self->piece_bytes, self->skipped_bytes + y_bytes);
        if (from < to)
            memcpy((char *)part->output + line * y_bytes + (from - self->skipped_bytes),
                   tiles + (from - first * self->piece_bytes), to - from);
    }
}

static td_window_axis tiling_axis(const td_window_axis *axis, int64_t input) {
    int64_t size = tile_taps(axis), tiles = (axis->input + axis->pad - 1) / axis->stride + 1;
    return (td_window_axis){.input = input,
                            .output = tiles,
                            .size = size,
                            .stride = 1,
                            .dilation = 1,
                            .pad = size - 1,
                            .pad_after = tiles - input};
}

/* `window.y.input` and `window.x.input` are the output's size. */
static td_status lay_window(td_prep *prep, const td_shape *input, const td_shape *filter,
                            td_window *window) {
    int64_t sizes[4], extra[2] = {0};
    int count = 0;
    if (prep->op->variant == SHAPE_GIVEN)
        TD_TRY(td_read_ints(prep, prep->inputs[TD_TRANSPOSED_SHAPE], sizes, 4, &count));
    if (count) {
        TD_REQUIRE(prep, count == 4 && sizes[3] == filter->dims[0],
                   "tensor '%s' must be [N,H,W,%lld]", prep->inputs[TD_TRANSPOSED_SHAPE]->name,
                   (long long)filter->dims[0]);
        td_shape shape = TD_SHAPE(input->dims[0], sizes[1], sizes[2], sizes[3]);
        TD_TRY(td_shape_check(&shape, prep->error));
        return td_prepare_window(prep, &shape, filter->dims[1], filter->dims[2], window);
    }
    TD_TRY(td_read_window(prep, input, filter->dims[1], filter->dims[2], window));
    td_attr_ints(prep, "output_padding", extra, 2);
    bool is_same = td_attr_padding(prep) != TD_PADDING_VALID;
    td_window_axis *axes[] = {&window->y, &window->x};
    for (int i = 0; i < 2; i++) {
        td_window_axis *axis = axes[i];
        TD_REQUIRE(prep, extra[i] >= 0 && extra[i] <= INT32_MAX,
                   "'output_padding' is out of range");
        int64_t reach = (axis->size - 1) * axis->dilation + 1, cut = 0;
        if (is_same && prep->op->variant == SHAPE_DERIVED)
            cut = TD_MAX(reach - (axis->input - 1) % axis->stride - 1, 0);
        else if (is_same)
            cut = reach + extra[i] - axis->stride;
        axis->input =
            (axis->input - 1) * axis->stride + reach + extra[i] - cut - axis->pad - axis->pad_after;
        TD_REQUIRE(prep, axis->input > 0 || !td_attr_strict(prep),
                   "an input of %s leaves no output", td_shape_text(input).text);
        axis->pad += TD_MAX(cut + (td_attr_padding(prep) == TD_PADDING_SAME_LOWER), 0) / 2;
    }
    return TD_OK;
}

static td_status prepare_tiles(td_prep *prep, transposed *self, const td_shape *input) {
    const td_window *window = &self->window;
    td_convolution *convolution = &self->convolution;
    const td_layer *layer = &convolution->dense.layer;
    td_window tiling = {tiling_axis(&window->y, input->dims[1]),
                        tiling_axis(&window->x, input->dims[2])};
    td_shape tile = TD_SHAPE(window->y.stride, window->x.stride, (int64_t)layer->channels,
                             tiling.y.size, tiling.x.size, input->dims[3]);
    TD_TRY(td_shape_check(&tile, prep->error));
    size_t columns = td_shape_span(&tile, 0, 3);
    TD_TRY(
        td_shape_check(&TD_SHAPE(tiling.y.output, tiling.x.output, (int64_t)columns), prep->error));
    convolution->dense.shape =
        (td_dense_shape){.groups = 1, .columns = columns, .locate = locate, .context = self};
    convolution->is_line = input->dims[1] == 1 && window->y.input == 1 && window->y.stride == 1 &&
                           window->y.pad == 0 && layer->arithmetic != TD_ARITHMETIC_DYNAMIC;
    TD_TRY(td_convolution_prepare(prep, convolution, &tiling, (size_t)input->dims[3]));
    if (convolution->stretches > 1) {
        self->input = prep->op->typed_input;
        self->line_tiles = (size_t)tiling.x.output;
        prep->action.part = convolve_stretches;
        prep->action.units *= convolution->stretches;
    }

    size_t pixel_bytes = layer->channels * td_types[layer->output.type].size;
    /* Each run of a dynamic-range layer looks at the whole image. */
    self->band_rows = layer->arithmetic == TD_ARITHMETIC_DYNAMIC ? (size_t)tiling.y.output
                                                                 : convolution->band_rows;
    self->move = td_move_for(prep->tier);
    self->piece_bytes = (size_t)window->x.stride * pixel_bytes;
    self->skipped_bytes = (size_t)window->x.pad * pixel_bytes;
    self->line_bytes =
        td_round_up((size_t)convolution->canvas.window.x.output * self->piece_bytes, TD_ALIGNMENT);
    prep->action.scratch_bytes =
        td_round_up(convolution->scratch_bytes, TD_ALIGNMENT) + TD_SLACK +
        self->line_bytes * (1 + self->band_rows * (size_t)window->y.stride);
    return TD_OK;
}

static td_status prepare(td_prep *prep) {
    TD_PARAMS(prep, transposed, self);
    int at = prep->op->typed_input;
    bool has_shape = prep->op->variant == SHAPE_GIVEN;
    const td_tensor *input = prep->inputs[at], *weights = prep->inputs[TD_LAYER_WEIGHTS];
    TD_TRY(td_expect_rank(prep, input, 4, 4));
    TD_TRY(td_expect_rank(prep, weights, 4, 4));
    /* In ONNX, an image with no pixels leaves a border of the bias. */
    bool may_be_empty = td_attr_strict(prep) && weights->type == TD_FP32;
    TD_REQUIRE(prep,
               weights->shape.dims[3] == input->shape.dims[3] &&
                   (may_be_empty || td_shape_span(&input->shape, 1, 4) > 0) &&
                   td_tensor_count(weights) > 0,
               "tensor '%s' has shape %s, which does not suit an input of %s", weights->name,
               td_shape_text(&weights->shape).text, td_shape_text(&input->shape).text);
    td_window *window = &self->window;
    TD_TRY(lay_window(prep, &input->shape, &weights->shape, window));
    td_layer_spec spec = {
        .input = input,
        .weights = weights,
        .bias = td_prep_input(prep, has_shape ? TD_TRANSPOSED_BIAS : TD_LAYER_BIAS),
        .activation = td_attr_activation(prep),
        .dynamic = TD_DYNAMIC_ASYMMETRIC,
    };
    td_shape shape =
        TD_SHAPE(input->shape.dims[0], window->y.input, window->x.input, weights->shape.dims[0]);
    TD_TRY(td_layer_output(prep, &shape, &spec));
    TD_TRY(td_layer_prepare(prep, &spec, &self->convolution.dense.layer));
    self->images.rows = convolve;
    td_images_prepare(prep, &self->images, input);
    if (has_shape)
        prep->action.part = compute;
    /* The batch's size is the input's, whatever the output's shape says. */
    uint32_t scaled = 0;
    if (!has_shape || (td_rows_scaled_sizes(prep, TD_TRANSPOSED_SHAPE, &scaled) && scaled <= 1))
        td_rows_keep(prep, at, TD_AXES_FROM(1));
    prep->action.macs = (uint64_t)td_shape_span(&input->shape, 0, 3) * td_tensor_count(weights);
    return td_shape_count(&shape) ? prepare_tiles(prep, self, &input->shape) : TD_OK;
}

const td_op td_transposed_ops[] = {
    {
        .name = "TRANSPOSE_CONV",
        .prepare = prepare,
        .variant = SHAPE_GIVEN,
        .min_inputs = 3,
        .max_inputs = 4,
        .traits = TD_OP_ABSORBS_CLAMP,
        .infer = td_infer_convolution,
        .types = TD_LAYER_TYPES,
        .typed_input = TD_TRANSPOSED_INPUT,
        .value_inputs = TD_INPUT(TD_TRANSPOSED_SHAPE) | TD_INPUT(TD_TRANSPOSED_WEIGHTS) |
                        TD_INPUT(TD_TRANSPOSED_BIAS),
        .attributes = TD_WINDOW_ATTRIBUTES " output_padding fused_activation_function",
        .operands = "output shape, weights (OHWI), x (NHWC), bias? -> y",
        .note = "With an empty output shape, the size follows from the padding, the pads and "
                "output_padding, as in ONNX.",
    },
    {
        .name = "Convolution2DTransposeBias",
        .prepare = prepare,
        .variant = SHAPE_DERIVED,
        .min_inputs = 3,
        .max_inputs = 3,
        .infer = td_infer_convolution,
        .types = TD_TYPE(FP32),
        .value_inputs = TD_INPUT(TD_LAYER_WEIGHTS) | TD_INPUT(TD_LAYER_BIAS),
        .attributes = TD_WINDOW_ATTRIBUTES " output_padding fused_activation_function",
        .operands = "x (NHWC), weights (OHWI), bias -> y",
        .note = "MediaPipe's custom operator.",
    },
    {0},
};
