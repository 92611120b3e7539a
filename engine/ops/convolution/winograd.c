/* Spread filters take up to four times the room of their taps. So only small layers keep them. The
 * rest spread them as they go, into the first-level cache, which takes no longer than reading them
 * from memory would. */
#include "engine/ops/convolution/winograd.h"

#include <string.h>

#include "base/half.h"
#include "engine/ops/linear/narrow.h"
#include "kernels/bfloat.h"
#include "kernels/reduced.h"
#include "kernels/winograd.h"

enum {
    MIN_INPUTS = 16,
    MIN_BF16_CHANNELS = 64, /* With fewer, the direct product in bf16 is as fast. */
    KEPT_FILTER_BYTES = 320 << 10,
    /* Of a panel's filters, for which a row of points is spread at a time. With few tiles that is
     * most of the work, and their taps must stay in the first-level cache from row to row. With
     * many, longer chunks load and store the sums less often. */
    SHORT_CHUNK_FILTERS = 512,
    LONG_CHUNK_WORDS = 64,
    FEW_TILES = 24,
    MAX_BLOCK_TILES = 64,
    KEPT_BLOCK_TILES = 24,
    /* In multiplications: spreading one point of a filter, and one of an input or output. */
    FILTER_COST = 5,
    TRANSFORM_COST = 6,
    TAPS_SLOT = 1, /* Kept filters have the slot of their side. */
};

typedef struct winograd {
    const td_winograd_kernels *kernels;
    td_window window;
    td_winograd_block input, output;
    size_t tiles_down, tiles_across, tiles;
    size_t block_tiles, panels;
    size_t span, words, chunk_words;
    size_t columns; /* The outputs, with their padding. */
    td_taps_type type;
    const td_layer *layer; /* While packing. */
    const uint8_t *taps;
    const float *filters; /* NULL unless they are kept. */
} winograd;

/* ---- Choosing ---- */

static bool suits_axis(const td_window_axis *axis) {
    return axis->size == 3 && axis->stride == 1 && axis->dilation == 1 && axis->pad <= 1 &&
           axis->pad_after <= 1;
}

/* AMX multiplies so fast that the transforms would not repay themselves. */
static bool pays_in_bf16(const td_layer *layer) {
    bool has_amx = td_amx_for(layer->tier) && td_cpu_has(TD_CPU_AMX_BF16);
    return td_winograd_for(layer->tier)->takes_bf16 && td_gemm_bf16_for(layer->tier) && !has_amx &&
           TD_MIN((size_t)layer->weights.shape.dims[3], layer->channels) >= MIN_BF16_CHANNELS;
}

bool td_winograd_suits(const td_dense *dense, const td_window *window) {
    const td_layer *layer = &dense->layer;
    return layer->arithmetic == TD_ARITHMETIC_REAL && layer->tier != TD_TIER_C &&
           dense->shape.groups == 1 && suits_axis(&window->y) && suits_axis(&window->x) &&
           layer->weights.shape.dims[3] >= MIN_INPUTS &&
           (!td_rounds_to_bf16(layer, &dense->shape) || pays_in_bf16(layer));
}

static bool keeps_filters(const winograd *self, size_t side) {
    return (side + 2) * (side + 2) * self->input.channels * self->columns * sizeof(float) <=
           KEPT_FILTER_BYTES;
}

/* For one image, so that a row's result does not depend on its company. */
static double cost(const winograd *self, size_t side) {
    double inputs = (double)self->input.channels, outputs = (double)self->columns;
    double tiles = (double)td_divide_up((size_t)self->window.y.output, side) *
                   (double)td_divide_up((size_t)self->window.x.output, side);
    double filters = keeps_filters(self, side) ? 0 : FILTER_COST * ceil(tiles / MAX_BLOCK_TILES);
    return (double)((side + 2) * (side + 2)) *
           (inputs * outputs * (tiles + filters) + tiles * (inputs + outputs) * TRANSFORM_COST);
}

/* The transforms of side 4 would magnify bf16's rounding, and take longer than they save. */
static void choose_side(winograd *self, bool as_bf16) {
    size_t side = !as_bf16 && cost(self, 4) < cost(self, 2) ? 4 : 2;
    self->input.side = self->output.side = side;
    self->input.as_bf16 = as_bf16;
    self->span = side + 2;
    self->words = self->input.channels >> self->input.as_bf16;
}

/* ---- Weights ---- */

static size_t panel_width(const winograd *self, size_t first) {
    return TD_MIN(self->kernels->panel, self->columns - first);
}

/* Of one output's taps for that many inputs. */
static size_t tap_bytes(const winograd *self, size_t inputs) {
    return 9 * td_round_up(inputs, 2) * (self->type == TD_TAPS_FP32 ? 4 : 2);
}

static void pack_panel(const winograd *self, size_t first, void *to) {
    size_t inputs = self->input.channels, width = panel_width(self, first);
    for (size_t input = 0; input < inputs; input++) {
        for (size_t n = 0; n < TD_MIN(width, self->output.channels - first); n++) {
            for (size_t tap = 0; tap < 9; tap++) {
                float weight = td_layer_real_weight(
                    self->layer, ((first + n) * 9 + tap) * inputs + input, first + n);
                size_t at = (input * 9 + tap) * width + n;
                if (self->type == TD_TAPS_FP32)
                    ((float *)to)[at] = weight;
                else if (self->type == TD_TAPS_FP16)
                    ((uint16_t *)to)[at] = td_float_to_half(weight);
                else
                    ((uint16_t *)to)[2 * ((input / 2 * 9 + tap) * width + n) + input % 2] =
                        td_float_to_bfloat(weight);
            }
        }
    }
}

static size_t bias_bytes(const winograd *self) {
    return td_round_up(self->columns * sizeof(float), TD_ALIGNMENT);
}

/* The bias, then the taps. */
static void pack(void *memory, const void *context) {
    const winograd *self = context;
    if (self->layer->epilogue.bias.data)
        memcpy(memory, self->layer->epilogue.bias.data, self->output.channels * sizeof(float));
    for (size_t first = 0; first < self->columns; first += self->kernels->panel)
        pack_panel(self, first,
                   (uint8_t *)memory + bias_bytes(self) +
                       first * tap_bytes(self, self->input.channels));
}

/* An odd number of cache lines, or the points would all fall in a few sets. */
static size_t stride_for(size_t words) {
    return td_round_up(words, TD_WINOGRAD_GROUP) | TD_WINOGRAD_GROUP;
}

/* For the panel from output `first`, and `words` of its inputs from `word` on. */
static td_winograd_filters filters_at(const winograd *self, size_t first, size_t word,
                                      size_t words) {
    size_t width = panel_width(self, first);
    bool as_bf16 = self->input.as_bf16;
    return (td_winograd_filters){
        .side = self->input.side,
        .type = self->type,
        .taps = self->taps + first * tap_bytes(self, self->input.channels) +
                width * tap_bytes(self, word << as_bf16),
        .inputs = words << as_bf16,
        .width = width,
        .as_bf16 = as_bf16,
        .point_stride = td_round_up(words, 2) * width,
    };
}

/* The words of one output's kept filters. */
static size_t kept_words(const winograd *self) {
    return self->span * self->span * td_round_up(self->words, 2);
}

static void spread_kept(void *memory, const void *context) {
    const winograd *self = context;
    for (size_t first = 0; first < self->columns; first += self->kernels->panel) {
        td_winograd_filters filters = filters_at(self, first, 0, self->words);
        for (; filters.row < self->span; filters.row++)
            self->kernels->spread_filters(&filters,
                                          (float *)memory + first * kept_words(self) +
                                              filters.row * self->span * filters.point_stride);
    }
}

static td_status prepare_weights(td_prep *prep, winograd *self, const td_dense *dense) {
    td_format_query query = {.prep = prep, .has_values = true};
    self->type = self->input.as_bf16 || td_fits_bfloats(dense, &query) ? TD_TAPS_BF16
                 : td_fits_halves(dense, &query)                       ? TD_TAPS_FP16
                                                                       : TD_TAPS_FP32;
    TD_TRY(query.status);
    self->layer = &dense->layer;
    size_t bytes = bias_bytes(self) + self->columns * tap_bytes(self, self->input.channels);
    self->output.bias = td_prep_shared(prep, TAPS_SLOT, bytes, pack, self);
    if (!self->output.bias)
        return prep->error->status;
    self->taps = (const uint8_t *)self->output.bias + bias_bytes(self);
    td_prep_release(prep, TD_LAYER_WEIGHTS);
    if (!keeps_filters(self, self->input.side))
        return TD_OK;
    self->filters =
        td_prep_shared(prep, (int)self->input.side,
                       self->columns * kept_words(self) * sizeof(float), spread_kept, self);
    return self->filters ? TD_OK : prep->error->status;
}

/* ---- Computing ---- */

static void place_tiles(const winograd *self, size_t first, size_t count, td_winograd_tile *inputs,
                        td_winograd_tile *outputs) {
    const td_window_axis *down = &self->window.y, *across = &self->window.x;
    const int64_t side = (int64_t)self->input.side, span = side + 2;
    size_t row = first / self->tiles_across;
    int64_t image = (int64_t)(row / self->tiles_down), y = (int64_t)(row % self->tiles_down) * side;
    int64_t x = (int64_t)(first % self->tiles_across) * side;
    for (size_t i = 0; i < count; i++) {
        int64_t top = y - down->pad, left = x - across->pad;
        inputs[i] = (td_winograd_tile){
            .offset = (size_t)(image * down->input + TD_MAX(top, 0)) * self->input.row_stride +
                      (size_t)TD_MAX(left, 0) * self->input.pixel_stride,
            .top = top < 0,
            .bottom = (uint8_t)TD_MIN(span, down->input - top),
            .left = left < 0,
            .right = (uint8_t)TD_MIN(span, across->input - left),
        };
        outputs[i] = (td_winograd_tile){
            .offset = (size_t)(image * down->output + y) * self->output.row_stride +
                      (size_t)x * self->output.pixel_stride,
            .bottom = (uint8_t)TD_MIN(side, down->output - y),
            .right = (uint8_t)TD_MIN(side, across->output - x),
        };
        if ((x += side) < across->output)
            continue;
        x = 0;
        if ((y += side) >= down->output) {
            y = 0;
            image++;
        }
    }
}

/* The taps are read once, in order, and each chunk is fetched while the one before is in use. */
static void multiply_spreading(const winograd *self, const td_winograd_product *whole, size_t first,
                               float *buffer) {
    td_winograd_product product = *whole;
    product.points = self->span;
    product.filters = buffer;
    for (size_t word = 0; word < self->words; word += self->chunk_words) {
        product.words = TD_MIN(self->chunk_words, self->words - word);
        product.adds = word > 0;
        td_winograd_filters filters = filters_at(self, first, word, product.words);
        product.filter_stride = filters.point_stride = stride_for(filters.point_stride);
        size_t bytes = filters.width * tap_bytes(self, filters.inputs);
        product.ahead_bytes = bytes / self->span;
        for (size_t row = 0; row < self->span; row++) {
            filters.row = row;
            self->kernels->spread_filters(&filters, buffer);
            product.x = whole->x + row * self->span * product.x_stride + word * product.tiles;
            product.sums = whole->sums + row * self->span * product.sum_stride;
            product.ahead = (uintptr_t)filters.taps + bytes + row * product.ahead_bytes;
            self->kernels->multiply(&product);
        }
    }
}

static void compute_panel(const winograd *self, td_winograd_block block, size_t first,
                          const td_part *part) {
    size_t points = self->span * self->span;
    block.width = panel_width(self, first);
    td_winograd_product product = {
        .points = points,
        .tiles = block.count,
        .words = self->words,
        .width = block.width,
        .x = part->scratch,
        .sums = (float *)part->scratch + points * self->input.point_stride,
        .x_stride = self->input.point_stride,
        .sum_stride = block.point_stride,
        .as_bf16 = self->input.as_bf16,
    };
    if (self->filters) {
        product.filters = self->filters + first * kept_words(self);
        product.filter_stride = td_round_up(self->words, 2) * block.width;
        self->kernels->multiply(&product);
    } else {
        multiply_spreading(self, &product, first, product.sums + points * block.point_stride);
    }
    td_destination to = td_destination_at(td_destination_of(part), first * sizeof(float));
    block.channels = TD_MIN(block.width, block.channels - first);
    block.bias += first;
    block.fused.residual = to.residual;
    self->kernels->gather(&block, product.sums, to.y);
}

/* A unit is one panel of one block of tiles. */
static void compute_units(const winograd *self, const td_part *part, bool resumes) {
    td_winograd_tile input_tiles[MAX_BLOCK_TILES], output_tiles[MAX_BLOCK_TILES];
    td_winograd_block input = self->input, output = self->output;
    input.tiles = input_tiles;
    output.tiles = output_tiles;
    for (size_t unit = part->begin; unit < part->end; unit++) {
        size_t panel = unit % self->panels, first = unit / self->panels * self->block_tiles;
        if (panel == 0 || unit == part->begin) {
            input.count = output.count = TD_MIN(self->block_tiles, self->tiles - first);
            place_tiles(self, first, input.count, input_tiles, output_tiles);
            if (panel == 0 || !resumes)
                self->kernels->spread(&input, part->inputs[TD_LAYER_INPUT], part->scratch);
        }
        compute_panel(self, output, panel * self->kernels->panel, part);
    }
}

static void compute(const void *params, const td_part *part) {
    compute_units(params, part, false);
}

static void resume(const void *params, const td_part *part) {
    compute_units(params, part, true);
}

/* Each block spreads the filters again unless they are kept, so it is then as large as may be. */
static void lay_out_blocks(winograd *self, size_t images, td_action *action) {
    self->tiles_down = td_divide_up((size_t)self->window.y.output, self->input.side);
    self->tiles_across = td_divide_up((size_t)self->window.x.output, self->input.side);
    self->tiles = images * self->tiles_down * self->tiles_across;
    size_t blocks = td_divide_up(self->tiles, self->filters ? KEPT_BLOCK_TILES : MAX_BLOCK_TILES);
    self->block_tiles = td_divide_up(self->tiles, TD_MAX(blocks, 1));
    size_t panel = panel_width(self, 0);
    self->panels = td_divide_up(self->columns, panel);
    self->chunk_words = self->block_tiles <= FEW_TILES ? SHORT_CHUNK_FILTERS / self->kernels->panel
                                                       : LONG_CHUNK_WORDS;
    self->input.point_stride =
        stride_for(self->block_tiles * td_round_up(self->words, TD_WINOGRAD_GROUP));
    self->output.point_stride = stride_for(self->block_tiles * panel);
    action->units = blocks * self->panels;
    action->resume = resume;
    action->scratch_bytes = self->span * sizeof(float) *
                            (self->span * (self->input.point_stride + self->output.point_stride) +
                             stride_for(self->chunk_words * panel));
}

td_status td_winograd_prepare(td_prep *prep, const td_dense *dense, const td_window *window) {
    TD_PARAMS(prep, winograd, self);
    const td_layer *layer = &dense->layer;
    const td_winograd_kernels *kernels = td_winograd_for(prep->tier);
    size_t inputs = (size_t)layer->weights.shape.dims[3], outputs = layer->channels;
    *self = (winograd){
        .kernels = kernels,
        .window = *window,
        .input = {.channels = inputs,
                  .row_stride = (size_t)window->x.input * inputs,
                  .pixel_stride = inputs},
        .output = {.channels = outputs,
                   .row_stride = (size_t)window->x.output * outputs,
                   .pixel_stride = outputs,
                   .min = layer->epilogue.range.min,
                   .max = layer->epilogue.range.max,
                   .fused.function = layer->epilogue.function},
        .columns = td_round_up(outputs, kernels->lanes),
    };
    choose_side(self, td_rounds_to_bf16(layer, &dense->shape));
    TD_TRY(prepare_weights(prep, self, dense));
    lay_out_blocks(self, (size_t)layer->input.shape.dims[0], &prep->action);
    prep->action.part = compute;
    prep->action.kernel = self->input.as_bf16     ? "winograd-bf16"
                          : self->input.side == 2 ? "winograd-2"
                                                  : "winograd-4";
    return TD_OK;
}
