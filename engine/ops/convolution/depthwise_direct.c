#include "kernels/depthwise_direct.h"

#include <string.h>

#include "engine/ops/convolution/depthwise.h"

/* Fewer leave most lanes empty, which the flat rows of kernels/depthwise.h fill. */
enum { MIN_CHANNELS = 12 };

typedef struct direct_depthwise {
    td_images images;
    td_layer layer;
    td_depthwise_direct job;
    const td_depthwise_direct_kernels *kernels;
    size_t places, weight_bytes;
} direct_depthwise;

static void convolve(const void *params, const void *image, size_t first, size_t end,
                     td_destination to, void *scratch) {
    (void)scratch;
    const direct_depthwise *self = params;
    td_depthwise_direct job = self->job;
    job.x = image;
    job.first = first;
    job.end = end;
    job.y = to.y;
    self->kernels->convolve(&job);
}

/* Gives the sum of the channel's weights. */
static int64_t pack_place(const direct_depthwise *self, size_t block, size_t place, size_t channel,
                          int8_t *weights, bool *has_excess) {
    size_t side = self->job.side, lanes = self->kernels->lanes;
    int64_t sum = 0;
    for (size_t tap = 0; tap < side * side; tap++) {
        int32_t weight = td_layer_weight(
            &self->layer, td_depthwise_weight_index(&self->layer, tap, channel), channel);
        int8_t *terms =
            weights + td_direct_weight(side, lanes, block, place, tap / side, tap % side);
        terms[0] = (int8_t)TD_CLAMP(weight, INT8_MIN, INT8_MAX);
        terms[td_direct_term_bytes(side, lanes)] = (int8_t)(weight - terms[0]);
        *has_excess |= weight != terms[0];
        sum += weight;
    }
    return sum;
}

/* The tables by place, the weights, then the blocks. */
static void pack(void *memory, const void *context) {
    const direct_depthwise *self = context;
    const td_layer *layer = &self->layer;
    size_t lanes = self->kernels->lanes;
    td_staging staging = td_layer_staging(layer, self->kernels->dot, 0);
    int32_t zero = td_staged_zero(&staging, self->kernels->dot);
    td_columns columns = td_columns_at(memory, self->places);
    int8_t *weights = (int8_t *)memory + td_columns_bytes(self->places);
    td_channel_block *blocks = (void *)(weights + self->weight_bytes);
    for (size_t b = 0, first = 0; b < self->job.block_count; first += blocks[b++].count) {
        blocks[b] = td_channel_block_at(first, layer->channels, lanes);
        for (size_t i = 0; i < 4 * lanes; i++) {
            size_t within = i % (4 * lanes / blocks[b].pieces);
            size_t place = td_depthwise_place(i, lanes, 4), channel = first + within;
            if (within >= blocks[b].count)
                continue;
            int64_t sum = pack_place(self, b, place, channel, weights, &blocks[b].has_excess);
            td_epilogue_fill_column(layer, &columns, b * 4 * lanes + place, channel, sum, zero);
        }
    }
}

static bool slides_along(const td_window_axis *axis) {
    return (axis->size == 3 || axis->size == 5) && axis->stride <= 2 && axis->dilation == 1 &&
           axis->input > 0;
}

bool td_depthwise_is_direct(const td_layer *layer, const td_window *window) {
    /* Two bytes cannot add up to 255. */
    for (size_t channel = 0; channel < layer->weights.quant.count; channel++)
        if (td_layer_weight_zero(layer, channel) == INT8_MIN)
            return false;
    return layer->tier != TD_TIER_C && td_depthwise_direct_for(layer->tier)->convolve &&
           layer->epilogue.in_registers && layer->channels >= MIN_CHANNELS &&
           slides_along(&window->y) && slides_along(&window->x) &&
           window->y.size == window->x.size && window->y.stride == window->x.stride;
}

td_status td_depthwise_prepare_direct(td_prep *prep, const td_layer *layer,
                                      const td_window *window) {
    TD_PARAMS(prep, direct_depthwise, self);
    self->layer = *layer;
    self->kernels = td_depthwise_direct_for(prep->tier);
    size_t lanes = self->kernels->lanes, row_bytes = (size_t)window->x.input * layer->channels;
    td_staging staging = td_layer_staging(layer, self->kernels->dot, 0);
    uint8_t *blank = td_prep_alloc(prep, row_bytes + TD_SLACK, 1);
    if (!blank)
        return prep->error->status;
    td_depthwise_direct *job = &self->job;
    *job = (td_depthwise_direct){
        .side = (size_t)window->x.size,
        .stride = (size_t)window->x.stride,
        .height = (size_t)window->y.input,
        .width = (size_t)window->x.input,
        .channels = layer->channels,
        .pad_top = (size_t)window->y.pad,
        .pad_left = (size_t)window->x.pad,
        .y_width = (size_t)window->x.output,
        .blank = memset(blank, staging.zero ^ staging.flip, row_bytes),
        .flip = staging.flip,
        .requantiser = &self->layer.epilogue.requantiser,
    };
    for (size_t first = 0; first < layer->channels; job->block_count++)
        first += td_channel_block_at(first, layer->channels, lanes).count;
    self->places = job->block_count * 4 * lanes;
    self->weight_bytes = job->block_count * 2 * td_direct_term_bytes(job->side, lanes);

    size_t table_bytes = td_columns_bytes(self->places);
    size_t bytes = table_bytes + self->weight_bytes + job->block_count * sizeof *job->blocks;
    const int8_t *packed = td_prep_shared(prep, 1, bytes, pack, self);
    if (!packed)
        return prep->error->status;
    td_columns columns = td_columns_at(packed, self->places);
    td_epilogue_use_columns(&self->layer.epilogue, &columns);
    job->bias = columns.bias;
    job->weights = packed + table_bytes;
    job->blocks = (const void *)(job->weights + self->weight_bytes);

    self->images.rows = convolve;
    td_images_prepare(prep, &self->images, &layer->input);
    prep->action.kernel = "depthwise-direct";
    return TD_OK;
}
