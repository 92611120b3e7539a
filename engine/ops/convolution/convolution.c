#include "engine/ops/convolution/convolution.h"

static bool is_padded(const td_window_axis *axis) {
    return axis->pad > 0 || axis->pad_after > 0;
}

static td_status size_bands(td_prep *prep, td_convolution *self) {
    const td_window *window = &self->canvas.window;
    size_t width = (size_t)TD_MAX(window->x.output, 1),
           height = (size_t)TD_MAX(window->y.output, 1);
    size_t bytes_per_pixel =
        TD_MIN((size_t)window->y.stride * (size_t)window->x.stride, 4) * self->canvas.pixel_bytes;
    size_t rows = td_divide_up(td_dense_block_rows(&self->dense, bytes_per_pixel), width);
    /* Neighbouring bands both stage the rows that their windows share. */
    size_t shared = (size_t)((window->y.size - 1) * window->y.dilation / window->y.stride);
    rows = TD_MIN(TD_MAX(rows, 2 * shared), height);
    self->band_rows = td_divide_up(height, height / rows);
    self->reads_input = td_dense_reads_input(&self->dense, self->band_rows * width) &&
                        !is_padded(&window->x) && !is_padded(&window->y);
    if (self->reads_input)
        self->canvas.row_bytes = (size_t)window->x.input * self->canvas.pixel_bytes;
    else
        TD_TRY(td_canvas_bytes(prep, &self->canvas, self->band_rows, &self->canvas_bytes));
    self->scratch_bytes = (size_t)self->dense.planes * self->canvas_bytes +
                          td_dense_scratch_bytes(&self->dense, self->band_rows * width);
    prep->action.scratch_bytes = self->scratch_bytes;
    return TD_OK;
}

static td_status make_offsets(td_prep *prep, td_convolution *self) {
    const td_canvas *canvas = &self->canvas;
    const td_window *window = &canvas->window;
    size_t width = (size_t)window->x.output, count = self->dense.shape.segments;
    self->offsets = td_prep_alloc(prep, self->band_rows * width, sizeof(size_t));
    self->segments = td_prep_alloc(prep, count, sizeof(size_t));
    if (!self->offsets || !self->segments)
        return prep->error->status;
    for (size_t y = 0; y < self->band_rows; y++)
        for (size_t x = 0; x < width; x++)
            self->offsets[y * width + x] = y * (size_t)window->y.stride * canvas->row_bytes +
                                           x * (size_t)window->x.stride * canvas->pixel_bytes;
    size_t across = count / (size_t)window->y.size;
    for (size_t i = 0; i < count; i++)
        self->segments[i] = td_canvas_tap(canvas, i / across, i % across);
    return TD_OK;
}

/* Each stays in cache, yet is long beside what it shares with the next. Threads get as many. */
static void cut_into_stretches(td_convolution *self) {
    enum { LEAST_PIXELS = 48 };
    td_window_axis *x = &self->canvas.window.x;
    size_t pixels = (size_t)x->output, shared = (size_t)((x->size - 1) * x->dilation / x->stride);
    size_t most = td_dense_block_rows(&self->dense, (size_t)x->stride * self->canvas.pixel_bytes);
    most = TD_MAX(TD_MAX(most, 4 * shared), 2 * (size_t)LEAST_PIXELS);
    self->stretches =
        pixels < 2 * (size_t)LEAST_PIXELS ? 1 : td_round_up(td_divide_up(pixels, most), 2);
    x->output = (int64_t)td_divide_up(pixels, self->stretches);
}

td_status td_convolution_prepare(td_prep *prep, td_convolution *self, const td_window *window,
                                 size_t channels) {
    td_dense *dense = &self->dense;
    td_dense_shape *shape = &dense->shape;
    size_t across = (size_t)window->x.size;
    bool is_adjacent = shape->groups == 1 && window->x.dilation == 1;
    shape->segments = (size_t)window->y.size * (is_adjacent ? 1 : across);
    shape->segment_length = channels / shape->groups * (is_adjacent ? across : 1);
    shape->is_windowed = true;
    TD_TRY(td_dense_prepare(prep, self->slot, dense));

    size_t x_pixel_bytes = channels * td_types[dense->layer.input.type].size;
    self->canvas = (td_canvas){
        .window = *window,
        .x_pixel_bytes = x_pixel_bytes,
        .pixel_count = dense->staging[0].from == TD_FROM_BYTES ? x_pixel_bytes : channels,
        .pixel_bytes = channels * dense->value_bytes,
        .phases = 1,
    };
    if (self->is_line)
        cut_into_stretches(self);
    TD_TRY(td_canvas_lay(prep, &self->canvas));
    TD_TRY(size_bands(prep, self));
    prep->action.kernel = td_dense_kernel_name(dense);
    return make_offsets(prep, self);
}

void td_convolution_run(const td_convolution *self, const void *image, size_t first, size_t end,
                        td_destination to, void *scratch) {
    const td_dense *dense = &self->dense;
    const td_canvas *canvas = &self->canvas;
    const td_window *window = &canvas->window;
    size_t width = (size_t)window->x.output, groups = dense->shape.groups;
    size_t group_bytes = dense->shape.columns * td_types[dense->layer.output.type].size;
    uint8_t *rest = (uint8_t *)scratch + (size_t)dense->planes * self->canvas_bytes;
    td_staging staging[] = {dense->staging[0], dense->staging[1]};
    float scale = 1;
    if (dense->layer.arithmetic == TD_ARITHMETIC_DYNAMIC)
        scale = td_layer_fit(&dense->layer, image,
                             (size_t)(window->y.input * window->x.input) * canvas->pixel_count,
                             staging);
    int32_t zero = td_staged_zero(staging, dense->kernels->dot);

    for (size_t row = first; row < end; row += self->band_rows) {
        size_t rows = TD_MIN(self->band_rows, end - row);
        td_operand operand = {.rows = rows * width,
                              .offsets = self->offsets,
                              .segments = self->segments,
                              .scales = &scale,
                              .zeros = &zero,
                              .flip = self->reads_input ? staging->flip : 0};
        if (self->reads_input)
            operand.planes[0] =
                (const uint8_t *)image + row * (size_t)window->y.stride * canvas->row_bytes;
        for (int plane = 0; !self->reads_input && plane < dense->planes; plane++) {
            uint8_t *staged = (uint8_t *)scratch + (size_t)plane * self->canvas_bytes;
            td_canvas_paint(canvas, &staging[plane], image, row, row + rows, staged);
            operand.planes[plane] = staged;
        }
        size_t at = (row - first) * width * groups * group_bytes;
        for (size_t group = 0; group < groups; group++, at += group_bytes) {
            td_dense_multiply(dense, &operand, group, 0, dense->shape.columns,
                              td_destination_at(to, at), groups * group_bytes, rest);
            for (int plane = 0; plane < dense->planes; plane++)
                operand.planes[plane] += dense->shape.segment_length * dense->value_bytes;
        }
    }
}

void td_convolution_run_stretch(const td_convolution *self, const void *line, size_t first,
                                size_t count, td_destination to, void *scratch) {
    td_convolution stretch = *self;
    td_window_axis *x = &stretch.canvas.window.x;
    int64_t start = (int64_t)first * x->stride - x->pad, skipped = TD_CLAMP(start, 0, x->input);
    x->pad = TD_MAX(-start, 0);
    x->input -= skipped;
    x->output = (int64_t)count;
    td_convolution_run(&stretch, (const char *)line + (size_t)skipped * self->canvas.x_pixel_bytes,
                       0, 1, to, scratch);
}

void td_images_compute(const void *params, const td_part *part) {
    const td_images *self = params;
    for (size_t unit = part->begin; unit < part->end;) {
        size_t image = unit / self->height, first = unit % self->height;
        size_t end = TD_MIN(self->height, first + part->end - unit);
        self->rows(params, (const char *)part->inputs[TD_LAYER_INPUT] + image * self->x_bytes,
                   first, end, td_destination_at(td_destination_of(part), unit * self->y_row_bytes),
                   part->scratch);
        unit += end - first;
    }
}

void td_images_prepare(td_prep *prep, td_images *images, const td_tensor *input) {
    const td_tensor *output = prep->outputs[0];
    images->height = (size_t)output->shape.dims[1];
    images->x_bytes = td_shape_span(&input->shape, 1, 4) * td_types[input->type].size;
    images->y_row_bytes = td_shape_span(&output->shape, 2, 4) * td_types[output->type].size;
    prep->action.part = td_images_compute;
    prep->action.units = td_shape_span(&output->shape, 0, 2);
}
