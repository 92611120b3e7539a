#include "engine/ops/convolution/winograd_integer.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/amx.h"
#include "kernels/winograd_integer.h"

enum {
    SIDE = TD_INTEGER_SIDE,
    SPAN = TD_INTEGER_SPAN,
    POINTS = TD_INTEGER_POINTS,
    ALIGNED_VALUES = TD_ALIGNMENT / sizeof(int16_t),
    SLOT = 8,
    MIN_CHANNELS = 16,
    /* Transformed weights take eight times the bytes, and each block of tiles reads them all. */
    MAX_WEIGHT_BYTES = 5 << 20,
    CACHED_WEIGHT_BYTES = 512 << 10,
    BLOCK_TILES = 30,
    /* What transforming a value costs, in multiplications of 16 bits. */
    INPUT_COST = 4,
    OUTPUT_COST = 12,
};

typedef struct integer_winograd {
    const td_winograd_integer_kernels *kernels;
    td_layer layer;
    td_window window;
    size_t inputs, words;
    size_t tiles_down, tiles_across, tiles, blocks, panels;
    size_t tile_stride, point_stride; /* Of the spread inputs. */
    uint8_t flip, zero;
    const uint8_t *blank; /* A pixel of padding. */
    const int16_t *weights;
} integer_winograd;

static size_t input_count(const td_layer *layer) {
    return (size_t)layer->weights.shape.dims[3];
}

static size_t weight_bytes(const td_layer *layer) {
    return POINTS * td_round_up(input_count(layer), 2) * sizeof(int16_t) *
           td_round_up(layer->channels, td_winograd_integer_for(layer->tier)->panel);
}

static bool suits(const td_window_axis *axis) {
    return axis->size == 3 && axis->stride == 1 && axis->dilation == 1;
}

/* Arm's dot product of bytes and AMX are too far ahead of their 16-bit multiplications. */
bool td_integer_winograd_suits(const td_layer *layer, const td_window *window) {
    return layer->epilogue.in_registers && layer->tier != TD_TIER_C && !td_amx_for(layer->tier) &&
           td_gemm_for(layer->tier)->dot != TD_DOT_SIGNED_QUADS && suits(&window->y) &&
           suits(&window->x) && input_count(layer) >= MIN_CHANNELS &&
           weight_bytes(layer) <= MAX_WEIGHT_BYTES;
}

static bool is_faster(const td_layer *layer, const td_window *window) {
    const td_gemm_kernels *gemm = td_gemm_for(layer->tier);
    double speed = gemm->dot == TD_DOT_PAIRS ? 1 : 2, inputs = (double)input_count(layer);
    double outputs = (double)td_round_up(layer->channels, gemm->lanes);
    double direct = (double)window->y.output * (double)window->x.output * 9 * inputs * outputs;
    double tiles = (double)td_divide_up((size_t)window->y.output, SIDE) *
                   (double)td_divide_up((size_t)window->x.output, SIDE);
    /* With fewer tiles than this, the weights cannot arrive as fast as they are used. */
    double fewest =
        (weight_bytes(layer) <= CACHED_WEIGHT_BYTES ? 2 : 0.5 * (double)gemm->lanes) * speed;
    double products = (double)weight_bytes(layer) / sizeof(int16_t) * TD_MAX(tiles, fewest);
    double transforms = POINTS * tiles * (inputs * INPUT_COST + outputs * OUTPUT_COST);
    return products + transforms < 0.9 * direct / speed;
}

static void find_whether_exact(void *memory, const void *context) {
    const td_layer *layer = context;
    size_t depth = 9 * input_count(layer);
    for (size_t output = 0; output < layer->channels; output++) {
        int64_t reach = 0;
        for (size_t i = output * depth; i < (output + 1) * depth; i++) {
            int32_t size = abs(td_layer_weight(layer, i, output));
            reach += (int64_t)size * UINT8_MAX;
            if (size > TD_WINOGRAD_WEIGHT_LIMIT || reach >= TD_WINOGRAD_SUM_LIMIT)
                return;
        }
    }
    *(bool *)memory = true;
}

static void pack_filter(const integer_winograd *self, size_t output, size_t input, int16_t *to) {
    int32_t across[3][SPAN] = {0};
    for (size_t tap = 0; tap < 9; tap++) {
        int32_t weight =
            td_layer_weight(&self->layer, (output * 9 + tap) * self->inputs + input, output);
        for (size_t x = 0; x < SPAN; x++)
            across[tap / 3][x] += td_winograd_integer_filter(x, tap % 3) * weight;
    }
    for (size_t y = 0; y < SPAN; y++)
        for (size_t x = 0; x < SPAN; x++, to += 2 * self->words * self->kernels->panel)
            *to = (int16_t)(td_winograd_integer_filter(y, 0) * across[0][x] +
                            td_winograd_integer_filter(y, 1) * across[1][x] +
                            td_winograd_integer_filter(y, 2) * across[2][x]);
}

/* The tables, then the panels. Neighbouring outputs go together, as they share cache lines. */
static void pack(void *memory, const void *context) {
    const integer_winograd *self = context;
    size_t outputs = self->layer.channels, panel = self->kernels->panel;
    td_columns columns = td_columns_at(memory, outputs);
    int16_t *weights = (void *)((uint8_t *)memory + td_columns_bytes(outputs));
    for (size_t output = 0; output < outputs; output++)
        td_epilogue_fill_column(&self->layer, &columns, output, output, 0, 0);
    for (size_t first = 0; first < outputs; first += panel)
        for (size_t input = 0; input < self->inputs; input++)
            for (size_t n = 0; n < TD_MIN(panel, outputs - first); n++)
                pack_filter(self, first + n, input,
                            weights + 2 * (first * POINTS * self->words + input / 2 * panel + n) +
                                input % 2);
}

typedef struct place {
    size_t image, y, x; /* Of a tile's first output. */
} place;

static place place_of(const integer_winograd *self, size_t tile) {
    size_t row = tile / self->tiles_across;
    return (place){row / self->tiles_down, row % self->tiles_down * SIDE,
                   tile % self->tiles_across * SIDE};
}

static void spread_tile(const integer_winograd *self, const uint8_t *x, place at, int16_t *points) {
    size_t height = (size_t)self->window.y.input, width = (size_t)self->window.x.input;
    /* Both wrap round before the image. */
    size_t top = at.y - (size_t)self->window.y.pad, left = at.x - (size_t)self->window.x.pad;
    td_tile_input tile;
    tile.channels = self->inputs;
    tile.flip = self->flip;
    tile.zero = self->zero;
    for (size_t y = 0; y < SPAN; y++) {
        size_t start = ((at.image * height + top + y) * width + left) * self->inputs;
        for (size_t i = 0; i < SPAN; i++, start += self->inputs)
            tile.pixels[y][i] = top + y < height && left + i < width ? x + start : self->blank;
    }
    self->kernels->spread(&tile, points, self->point_stride);
}

static void gather_panel(const integer_winograd *self, const int32_t *points, const place *places,
                         size_t count, size_t first, uint8_t *y) {
    const td_epilogue *epilogue = &self->layer.epilogue;
    size_t height = (size_t)self->window.y.output, width = (size_t)self->window.x.output;
    size_t outputs = self->layer.channels, panel = self->kernels->panel;
    td_requantiser requantiser = td_requantiser_from(&epilogue->requantiser, first);
    td_tile_output tile = {.row_stride = width * outputs,
                           .pixel_stride = outputs,
                           .channels = TD_MIN(panel, outputs - first),
                           .bias = epilogue->columns.bias + first,
                           .requantiser = &requantiser};
    for (const place *at = places; at < places + count; at++, points += POINTS * panel) {
        tile.y = y + ((at->image * height + at->y) * width + at->x) * outputs + first;
        tile.rows = TD_MIN(SIDE, height - at->y);
        tile.columns = TD_MIN(SIDE, width - at->x);
        self->kernels->gather(&tile, points);
    }
}

/* A unit is one panel of one block of tiles. */
static void compute_units(const integer_winograd *self, const td_part *part, bool resumes) {
    int16_t *spread = part->scratch;
    td_point_products job = {.words = self->words,
                             .x = spread,
                             .x_tile_stride = self->tile_stride,
                             .x_point_stride = self->point_stride,
                             .y = (void *)(spread + POINTS * self->point_stride)};
    for (size_t unit = part->begin; unit < part->end;) {
        size_t block = unit / self->panels, panel = unit % self->panels;
        size_t tile = block * self->tiles / self->blocks;
        size_t tiles = job.tiles = (block + 1) * self->tiles / self->blocks - tile;
        place places[BLOCK_TILES];
        for (size_t i = 0; i < tiles; i++) {
            places[i] = place_of(self, tile + i);
            if (panel == 0 || !resumes)
                spread_tile(self, part->inputs[TD_LAYER_INPUT], places[i],
                            spread + i * self->tile_stride);
        }
        for (; panel < self->panels && unit < part->end; panel++, unit++) {
            size_t first = panel * self->kernels->panel;
            job.weights = self->weights + 2 * first * POINTS * self->words;
            self->kernels->multiply(&job);
            gather_panel(self, job.y, places, tiles, first, part->output);
        }
    }
}

static void compute(const void *params, const td_part *part) {
    compute_units(params, part, false);
}

static void resume(const void *params, const td_part *part) {
    compute_units(params, part, true);
}

static td_status prepare(td_prep *prep, const td_layer *layer, const td_window *window) {
    TD_PARAMS(prep, integer_winograd, self);
    td_staging staging = td_layer_staging(layer, TD_DOT_UNSIGNED_QUADS, 0);
    size_t inputs = input_count(layer), table_bytes = td_columns_bytes(layer->channels);
    uint8_t *blank = td_prep_alloc(prep, inputs + TD_SLACK, 1);
    if (!blank)
        return prep->error->status;
    *self = (integer_winograd){
        .kernels = td_winograd_integer_for(prep->tier),
        .layer = *layer,
        .window = *window,
        .inputs = inputs,
        .words = td_divide_up(inputs, 2),
        .tiles_down = td_divide_up((size_t)window->y.output, SIDE),
        .tiles_across = td_divide_up((size_t)window->x.output, SIDE),
        .tile_stride = td_round_up(inputs, ALIGNED_VALUES),
        .flip = staging.flip,
        .zero = staging.zero,
        .blank = memset(blank, staging.zero ^ staging.flip, inputs),
    };
    const uint8_t *packed =
        td_prep_shared(prep, SLOT, table_bytes + weight_bytes(layer), pack, self);
    if (!packed)
        return prep->error->status;
    td_columns columns = td_columns_at(packed, layer->channels);
    td_epilogue_use_columns(&self->layer.epilogue, &columns);
    self->weights = (const void *)(packed + table_bytes);

    td_action *action = &prep->action;
    action->part = compute;
    action->resume = resume;
    self->tiles = (size_t)layer->input.shape.dims[0] * self->tiles_down * self->tiles_across;
    self->blocks = td_divide_up(self->tiles, BLOCK_TILES);
    self->panels = td_divide_up(layer->channels, self->kernels->panel);
    action->units = self->blocks * self->panels;
    size_t block = TD_MIN(self->tiles, BLOCK_TILES);
    /* An odd number of cache lines, or the points of a tile would all fall in a few sets. */
    self->point_stride = block * self->tile_stride | ALIGNED_VALUES;
    action->scratch_bytes = POINTS * (self->point_stride * sizeof(int16_t) +
                                      block * self->kernels->panel * sizeof(int32_t));
    action->kernel = "winograd-integer";
    return TD_OK;
}

td_status td_integer_winograd_try(td_prep *prep, const td_layer *layer, const td_window *window) {
    if (!is_faster(layer, window))
        return TD_OK;
    const bool *is_exact = td_prep_shared(prep, SLOT, sizeof *is_exact, find_whether_exact, layer);
    if (!is_exact)
        return prep->error->status;
    return *is_exact ? prepare(prep, layer, window) : TD_OK;
}
