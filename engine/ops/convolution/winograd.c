#include "engine/ops/convolution/winograd.h"

#include <string.h>

#include "kernels/winograd.h"

enum {
    MIN_CHANNELS = 16,
    /* Points wait in the second-level cache between the transforms and their products. */
    BLOCK_BYTES = 384 << 10,
    SMALL_BLOCK_BYTES = 32 << 10,
    MIN_BLOCK_TILES = 8,
    /* What else a layer costs, in multiplications: reading a weight from beyond that cache, and
     * transforming a value. */
    WEIGHT_COST = 7,
    TRANSFORM_COST = 8,
};

typedef struct winograd {
    const td_winograd_kernels *kernels;
    const td_gemm_kernels *gemm;
    td_epilogue epilogue;
    td_window window;
    td_winograd input, output;
    size_t tiles_down, tiles_across;
    size_t points, block_tiles;
    size_t x_width, y_width; /* Channels, with their padding. */
    const td_layer *layer;   /* While packing. */
    const float *weights;    /* A packed matrix for each point. */
} winograd;

static double cost(const td_layer *layer, const td_window *window, size_t side) {
    double inputs = (double)layer->weights.shape.dims[3];
    double outputs = (double)td_round_up(layer->channels, TD_WINOGRAD_ALIGNED);
    double points = side ? (double)((side + 2) * (side + 2)) : 9;
    double tiles = (double)td_divide_up((size_t)window->y.output, TD_MAX(side, 1)) *
                   (double)td_divide_up((size_t)window->x.output, TD_MAX(side, 1));
    bool is_cached = points * inputs * outputs * sizeof(float) <= BLOCK_BYTES / 4.0;
    return points * (inputs * outputs * (tiles + (is_cached ? 0 : WEIGHT_COST)) +
                     (side ? tiles * (inputs + outputs) * TRANSFORM_COST : 0));
}

static bool suits(const td_window_axis *axis) {
    return axis->size == 3 && axis->stride == 1 && axis->dilation == 1 && axis->pad <= 1 &&
           axis->pad_after <= 1 && axis->input > 0;
}

size_t td_winograd_side(const td_layer *layer, const td_window *window) {
    if (layer->arithmetic != TD_ARITHMETIC_REAL || layer->tier == TD_TIER_C || !suits(&window->y) ||
        !suits(&window->x) || layer->weights.shape.dims[3] < MIN_CHANNELS)
        return 0;
    size_t best = 0;
    for (size_t side = 2; side <= 4; side += 2)
        if (cost(layer, window, side) < cost(layer, window, best))
            best = side;
    return best;
}

typedef struct filter_factors {
    double of[TD_WINOGRAD_MAX_SPAN][3];
} filter_factors;

static void pack_filter(const winograd *self, const filter_factors *factors, size_t output,
                        size_t input, float *to) {
    size_t inputs = self->input.channels, span = self->input.side + 2;
    double across[3][TD_WINOGRAD_MAX_SPAN] = {0};
    for (size_t tap = 0; tap < 9; tap++) {
        float weight =
            td_layer_real_weight(self->layer, (output * 9 + tap) * inputs + input, output);
        for (size_t x = 0; x < span; x++)
            across[tap / 3][x] += factors->of[x][tap % 3] * weight;
    }
    for (size_t y = 0; y < span; y++) {
        for (size_t x = 0; x < span; x++, to += inputs * self->y_width) {
            double sum = 0;
            for (size_t tap = 0; tap < 3; tap++)
                sum += factors->of[y][tap] * across[tap][x];
            *to = (float)sum;
        }
    }
}

/* The bias, then the weights. Neighbouring outputs go together, as they share cache lines. */
static void pack(void *memory, const void *context) {
    const winograd *self = context;
    size_t inputs = self->input.channels, outputs = self->output.channels;
    float *weights = (float *)memory + self->y_width;
    if (self->layer->epilogue.bias.data)
        memcpy(memory, self->layer->epilogue.bias.data, outputs * sizeof(float));
    filter_factors factors = {0};
    for (size_t i = 0; i < 3 * (self->input.side + 2); i++)
        factors.of[i / 3][i % 3] = td_winograd_filter(self->input.side, i / 3, i % 3);
    for (size_t first = 0; first < outputs; first += self->gemm->panel) {
        td_packed_column at = td_gemm_column(self->gemm, first, outputs, inputs);
        for (size_t input = 0; input < inputs; input++)
            for (size_t n = 0; n < TD_MIN(at.step, outputs - first); n++)
                pack_filter(self, &factors, first + n, input,
                            weights + at.start + input * at.step + n);
    }
}

typedef struct place {
    int64_t image, y, x; /* Of a tile's first output. */
} place;

static place place_of(const winograd *self, size_t tile) {
    size_t row = tile / self->tiles_across, side = self->input.side;
    return (place){(int64_t)(row / self->tiles_down), (int64_t)(row % self->tiles_down * side),
                   (int64_t)(tile % self->tiles_across * side)};
}

static void spread_tile(const winograd *self, const float *x, place at, float *points) {
    const td_window *window = &self->window;
    td_winograd tile = self->input;
    int64_t top = at.y - window->y.pad, left = at.x - window->x.pad, span = (int64_t)tile.side + 2;
    tile.top = top < 0;
    tile.left = left < 0;
    tile.bottom = (size_t)TD_MIN(span, window->y.input - top);
    tile.right = (size_t)TD_MIN(span, window->x.input - left);
    x += (size_t)(at.image * window->y.input + TD_MAX(top, 0)) * tile.row_stride +
         (size_t)TD_MAX(left, 0) * tile.pixel_stride;
    self->kernels->spread(&tile, x, points);
}

static void gather_tile(const winograd *self, const float *points, place at, td_destination to) {
    const td_window *window = &self->window;
    td_winograd tile = self->output;
    tile.bottom = TD_MIN(tile.side, (size_t)(window->y.output - at.y));
    tile.right = TD_MIN(tile.side, (size_t)(window->x.output - at.x));
    size_t first = (size_t)(at.image * window->y.output + at.y) * tile.row_stride +
                   (size_t)at.x * tile.pixel_stride;
    self->kernels->gather(&tile, points, (float *)to.y + first);
    if (!td_epilogue_needs_completing(&self->epilogue))
        return;
    for (size_t row = 0; row < tile.bottom; row++, first += tile.row_stride)
        td_epilogue_complete(&self->epilogue, td_destination_at(to, first * sizeof(float)),
                             tile.right * tile.pixel_stride);
}

static void compute(const void *params, const td_part *part) {
    const winograd *self = params;
    size_t inputs = self->input.channels;
    float *spread = part->scratch, *products = spread + self->points * self->input.point_stride;
    for (size_t first = part->begin; first < part->end; first += self->block_tiles) {
        size_t count = TD_MIN(self->block_tiles, part->end - first);
        for (size_t i = 0; i < count; i++)
            spread_tile(self, part->inputs[TD_LAYER_INPUT], place_of(self, first + i),
                        spread + i * self->x_width);
        td_gemm gemm = td_gemm_of_matrices(NULL, NULL, NULL, count, inputs, self->output.channels);
        gemm.x_stride = self->x_width * sizeof(float);
        gemm.y_stride = self->y_width * sizeof(float);
        gemm.weight_stride = 0;
        for (size_t point = 0; point < self->points; point++) {
            gemm.x = (const uint8_t *)(spread + point * self->input.point_stride);
            gemm.weights = self->weights + point * inputs * self->y_width;
            gemm.y = products + point * self->output.point_stride;
            self->gemm->real(&gemm);
        }
        for (size_t i = 0; i < count; i++)
            gather_tile(self, products + i * self->y_width, place_of(self, first + i),
                        td_destination_of(part));
    }
}

/* Every block reads all the weights, so large weights call for large blocks. */
static size_t choose_block(const winograd *self, size_t tiles) {
    size_t tile_bytes = self->points * (self->x_width + self->y_width) * sizeof(float);
    size_t weight_bytes = self->points * self->input.channels * self->y_width * sizeof(float);
    size_t bytes =
        weight_bytes <= BLOCK_BYTES ? TD_MAX(weight_bytes, SMALL_BLOCK_BYTES) : weight_bytes;
    size_t most = td_round_up(bytes / tile_bytes + 1, MIN_BLOCK_TILES);
    return td_divide_up(tiles, td_divide_up(tiles, most));
}

td_status td_winograd_prepare(td_prep *prep, const td_layer *layer, const td_window *window,
                              size_t side) {
    TD_PARAMS(prep, winograd, self);
    size_t inputs = (size_t)layer->weights.shape.dims[3], outputs = layer->channels;
    *self = (winograd){
        .kernels = td_winograd_for(prep->tier),
        .gemm = td_gemm_for(prep->tier),
        .epilogue = layer->epilogue,
        .window = *window,
        .input = {side, inputs, (size_t)window->x.input * inputs, inputs},
        .output = {side, outputs, (size_t)window->x.output * outputs, outputs,
                   .min = td_epilogue_early_range(&layer->epilogue).min,
                   .max = td_epilogue_early_range(&layer->epilogue).max},
        .tiles_down = td_divide_up((size_t)window->y.output, side),
        .tiles_across = td_divide_up((size_t)window->x.output, side),
        .points = (side + 2) * (side + 2),
        .x_width = td_round_up(inputs, TD_WINOGRAD_ALIGNED),
        .y_width = td_round_up(outputs, TD_WINOGRAD_ALIGNED),
        .layer = layer,
    };
    size_t floats = (1 + self->points * inputs) * self->y_width;
    self->output.bias = td_prep_shared(prep, (int)side, floats * sizeof(float), pack, self);
    if (!self->output.bias)
        return prep->error->status;
    self->weights = self->output.bias + self->y_width;

    td_action *action = &prep->action;
    action->part = compute;
    action->units = (size_t)layer->input.shape.dims[0] * self->tiles_down * self->tiles_across;
    self->block_tiles = choose_block(self, TD_MAX(action->units, 1));
    /* An odd number of cache lines, or the points of a tile would all fall in a few sets. */
    self->input.point_stride = self->block_tiles * self->x_width | TD_WINOGRAD_ALIGNED;
    self->output.point_stride = self->block_tiles * self->y_width | TD_WINOGRAD_ALIGNED;
    action->scratch_bytes =
        self->points * (self->input.point_stride + self->output.point_stride) * sizeof(float);
    action->kernel = side == 2 ? "winograd-2" : "winograd-4";
    return TD_OK;
}
