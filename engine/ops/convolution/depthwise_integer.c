#include "engine/ops/convolution/depthwise.h"
#include "kernels/depthwise.h"

enum {
    /* A band's staged input. The kernel walks down it in strips, so it should stay in the
     * first-level cache, but thin bands zip their first two rows too often. */
    BAND_BYTES = 32 << 10,
    MIN_BAND_ROWS = 7,
    MAX_PERIOD_STRETCHES = 9,
};

typedef struct integer_depthwise {
    td_images images;
    td_layer layer;
    td_canvas canvas;
    td_staging staging;
    td_dot dot;
    td_depthwise job;
    const td_depthwise_kernels *kernels;
    size_t stretch, places;
    size_t row_slots; /* Taps from one row of the window to the next, counting unused ones. */
    size_t band_rows, canvas_bytes;
} integer_depthwise;

static void convolve(const void *params, const void *image, size_t first, size_t end,
                     td_destination to, void *scratch) {
    const integer_depthwise *self = params;
    const td_layer *layer = &self->layer;
    td_depthwise job = self->job;
    int32_t *sums = (void *)((uint8_t *)scratch + self->canvas_bytes);
    job.x = scratch;
    for (size_t row = first; row < end; row += job.rows) {
        uint8_t *y = (uint8_t *)to.y + (row - first) * self->images.y_row_bytes;
        job.rows = TD_MIN(self->band_rows, end - row);
        job.y = layer->epilogue.in_registers ? (void *)y : sums;
        td_canvas_paint(&self->canvas, &self->staging, image, row, row + job.rows, scratch);
        self->kernels->convolve(&job);
        if (layer->epilogue.in_registers)
            continue;
        td_sums band = {.low = sums,
                        .stride = layer->channels,
                        .rows = job.rows * job.count / layer->channels,
                        .count = layer->channels};
        layer->epilogue.kernels->integer(&band, &layer->epilogue.integer, y,
                                         layer->channels * td_types[layer->output.type].size);
    }
}

/* Whole pixels that fill whole stretches, if few do; otherwise those that waste the fewest lanes.
 */
static size_t choose_period(size_t channels, size_t stretch) {
    size_t best = channels;
    for (size_t period = channels; period <= TD_MAX(MAX_PERIOD_STRETCHES * stretch, 4 * channels);
         period += channels)
        if (period * td_round_up(best, stretch) > best * td_round_up(period, stretch))
            best = period;
    return best;
}

/* The tables are by place for the kernel, or by channel for the output stage after it. */
static void pack(void *memory, const void *context) {
    const integer_depthwise *self = context;
    const td_layer *layer = &self->layer;
    const td_depthwise *job = &self->job;
    td_columns columns = td_columns_at(memory, self->places);
    uint8_t *weights = (uint8_t *)memory + td_columns_bytes(self->places);
    size_t across = (size_t)self->canvas.window.x.size;
    size_t taps = (size_t)self->canvas.window.y.size * across;
    for (size_t index = 0; index < job->period; index++) {
        size_t channel = index % layer->channels;
        size_t place = td_depthwise_place(index, self->kernels->lanes, job->values);
        int64_t sum = 0;
        for (size_t tap = 0; tap < taps; tap++) {
            int32_t weight =
                td_layer_weight(layer, td_depthwise_weight_index(layer, tap, channel), channel);
            size_t slot = tap / across * self->row_slots + tap % across;
            void *word = weights + 4 * td_depthwise_word(place, slot / job->values, job->words,
                                                         self->stretch);
            if (job->values == 4)
                ((int8_t *)word)[slot % 4] = (int8_t)weight;
            else
                ((int16_t *)word)[slot % 2] = (int16_t)weight;
            sum += weight;
        }
        td_epilogue_fill_column(layer, &columns, layer->epilogue.in_registers ? place : index,
                                channel, sum, td_staged_zero(&self->staging, self->dot));
    }
}

static td_status lay_canvas(td_prep *prep, integer_depthwise *self, const td_window *window) {
    const td_layer *layer = &self->layer;
    bool is_wide = layer->arithmetic == TD_ARITHMETIC_WIDE;
    self->dot = is_wide || layer->weights_have_zero ? TD_DOT_PAIRS : td_gemm_for(prep->tier)->dot;
    self->staging = is_wide ? (td_staging){0} : td_layer_staging(layer, self->dot, 0);
    self->job.values = self->dot == TD_DOT_PAIRS ? 2 : 4;
    size_t x_pixel_bytes = layer->channels * td_types[layer->input.type].size;
    self->canvas = (td_canvas){
        .window = *window,
        .x_pixel_bytes = x_pixel_bytes,
        .pixel_count = x_pixel_bytes,
        .pixel_bytes = layer->channels * 4 / self->job.values,
        .phases = window->x.output > 1 ? (size_t)window->x.stride : 1,
    };
    TD_TRY(td_canvas_lay(prep, &self->canvas));
    size_t height = (size_t)TD_MAX(window->y.output, 1);
    size_t shared = (size_t)((window->y.size - 1) * window->y.dilation / window->y.stride);
    size_t rows = BAND_BYTES / self->canvas.row_bytes / (size_t)window->y.stride;
    rows = TD_MIN(TD_MAX(rows, TD_MAX(MIN_BAND_ROWS, 2 * shared)), height);
    self->band_rows = td_divide_up(height, height / rows);
    return td_canvas_bytes(prep, &self->canvas, self->band_rows, &self->canvas_bytes);
}

static td_status lay_taps(td_prep *prep, integer_depthwise *self, const td_window *window) {
    td_depthwise *job = &self->job;
    size_t down = (size_t)window->y.size, across = (size_t)window->x.size;
    if (down == 3 && across == 3 && window->y.dilation == 1 && window->y.stride <= 2)
        job->sliding_stride = (size_t)window->y.stride;
    self->row_slots = job->sliding_stride ? 4 : across;
    job->words = td_divide_up(down * self->row_slots, job->values);
    size_t *taps = td_prep_alloc(prep, job->words * job->values, sizeof *taps);
    if (!taps)
        return prep->error->status;
    for (size_t y = 0; y < down; y++)
        for (size_t x = 0; x < across; x++)
            taps[y * self->row_slots + x] = td_canvas_tap(&self->canvas, y, x);
    job->taps = taps;
    return TD_OK;
}

td_status td_depthwise_prepare_integer(td_prep *prep, const td_layer *layer,
                                       const td_window *window) {
    if (td_depthwise_is_direct(layer, window))
        return td_depthwise_prepare_direct(prep, layer, window);
    TD_PARAMS(prep, integer_depthwise, self);
    td_depthwise *job = &self->job;
    self->layer = *layer;
    self->kernels = td_depthwise_for(prep->tier);
    TD_TRY(lay_canvas(prep, self, window));
    TD_TRY(lay_taps(prep, self, window));
    self->stretch = self->kernels->lanes * job->values;
    job->x_stride = (size_t)window->y.stride * self->canvas.row_bytes;
    job->count = (size_t)window->x.output * layer->channels;
    job->period = choose_period(layer->channels, self->stretch);
    self->places = td_round_up(job->period, self->stretch);

    size_t table_bytes = td_columns_bytes(self->places);
    const uint8_t *packed =
        td_prep_shared(prep, 0, table_bytes + 4 * self->places * job->words, pack, self);
    if (!packed)
        return prep->error->status;
    td_columns columns = td_columns_at(packed, self->places);
    td_epilogue_use_columns(&self->layer.epilogue, &columns);
    job->weights = packed + table_bytes;
    job->bias = columns.bias;
    job->requantiser = layer->epilogue.in_registers ? &self->layer.epilogue.requantiser : NULL;

    self->images.rows = convolve;
    td_images_prepare(prep, &self->images, &layer->input);
    prep->action.scratch_bytes =
        self->canvas_bytes +
        (layer->epilogue.in_registers ? 0 : 4 * self->band_rows * job->count + TD_SLACK);
    prep->action.kernel = job->values == 4 ? "depthwise-quads" : "depthwise-pairs";
    return TD_OK;
}
