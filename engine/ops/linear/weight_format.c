#include "engine/ops/linear/weight_format.h"

#include <stdlib.h>

#include "engine/ops/linear/balanced.h"
#include "engine/ops/linear/excess.h"
#include "engine/ops/linear/integer_product.h"
#include "engine/ops/linear/narrow.h"
#include "engine/ops/linear/rotated.h"
#include "kernels/bfloat.h"
#include "kernels/gemm_thin.h"
#include "kernels/reduced.h"

/* ---- When each applies ---- */

static const td_gemm_kernels *quad_kernels(td_tier tier) {
    return td_gemm_for(tier)->dot == TD_DOT_PAIRS ? NULL : td_gemm_for(tier);
}

static const td_gemm_kernels *small_quad_kernels(td_tier tier) {
    return td_gemm_for(tier)->for_small_weights;
}

static const td_gemm_kernels *amx_kernels(td_tier tier) {
    return td_amx_for(tier) ? td_gemm_for(tier) : NULL;
}

static const td_gemm_kernels *amx_bf16_kernels(td_tier tier) {
    return td_cpu_has(TD_CPU_AMX_BF16) ? amx_kernels(tier) : NULL;
}

/* A model has that precision without the instructions only if the user insists. */
static const td_gemm_kernels *bf16_kernels(td_tier tier) {
    return td_gemm_bf16_for(tier) ? td_gemm_bf16_for(tier) : td_gemm_bf16_emulated_for(tier);
}

bool td_precision_pays(td_precision precision, td_tier tier) {
    if (precision == TD_PRECISION_BF16)
        return amx_bf16_kernels(tier) || td_gemm_bf16_for(tier);
    return precision == TD_PRECISION_INT8 && (quad_kernels(tier) || small_quad_kernels(tier));
}

/* Thin layers are mostly staging and output. A segment that ended within a pair of words would
 * multiply what follows it by 0, which may be NaN. */
bool td_rounds_to_bf16(const td_layer *layer, const td_dense_shape *shape) {
    enum { MIN_DEPTH = 32, MIN_COLUMNS = 16, SEGMENT_UNIT = 4 };
    bool is_wanted = layer->precision == TD_PRECISION_BF16 ||
                     (layer->precision == TD_PRECISION_INT8 &&
                      td_precision_pays(TD_PRECISION_BF16, layer->tier));
    return is_wanted && layer->arithmetic == TD_ARITHMETIC_REAL &&
           td_dense_depth(shape) >= MIN_DEPTH && shape->columns >= MIN_COLUMNS &&
           shape->segment_length % SEGMENT_UNIT == 0;
}

static bool suits_bf16(const td_dense *dense, td_format_query *query) {
    (void)query;
    return td_rounds_to_bf16(&dense->layer, &dense->shape);
}

/* Costs are in tenths of a vector's multiplication, for one row. A panel that is one vector wide
 * waits for its loads, and the thin kernel has to add up its lanes. */
static bool is_thin(const td_dense *dense, td_format_query *query) {
    enum { MAX_VECTORS = 6, PRODUCT = 10, WAITING = 2, ADDING = 15 };
    (void)query;
    const td_gemm_kernels *plain = td_gemm_for(dense->layer.tier);
    size_t vectors = td_divide_up(dense->shape.columns, plain->lanes);
    size_t halves = dense->group_stride / dense->kernels->lanes;
    bool waits = vectors * plain->lanes % plain->panel == plain->lanes;
    return dense->shape.segment_length >= 2 && vectors <= MAX_VECTORS &&
           dense->words / 2 * halves * PRODUCT + vectors * ADDING <
               td_dense_depth(&dense->shape) * (vectors * PRODUCT + (waits ? WAITING : 0));
}

static bool is_symmetric(const td_dense *dense, td_format_query *query) {
    (void)query;
    return !dense->layer.weights_have_zero;
}

/* Shallower or smaller products are mostly output stage, which AMX only makes longer. */
static bool is_large(const td_dense *dense, td_format_query *query) {
    enum { MIN_WORDS = 16, MIN_WEIGHT_WORDS = 1536 };
    (void)query;
    return dense->words >= MIN_WORDS && dense->words * dense->group_stride >= MIN_WEIGHT_WORDS;
}

static bool is_large_and_symmetric(const td_dense *dense, td_format_query *query) {
    return is_large(dense, query) && is_symmetric(dense, query);
}

static void find_whether_small(void *memory, const void *context) {
    const td_layer *layer = context;
    size_t count = td_tensor_count(&layer->weights), at = 0;
    /* With no zero points, the channel makes no difference. */
    while (at < count && abs(td_layer_weight(layer, at, 0)) <= TD_SMALL_WEIGHT)
        at++;
    *(bool *)memory = at == count;
}

const void *td_format_finding(td_format_query *query, size_t bytes,
                              void (*find)(void *memory, const void *context),
                              const void *context) {
    if (!query->has_values)
        return NULL;
    query->finding = td_prep_shared(query->prep, query->slot, bytes, find, context);
    if (!query->finding)
        query->status = query->prep->error->status;
    return query->finding;
}

static bool fits_7_bits(const td_dense *dense, td_format_query *query) {
    if (!is_symmetric(dense, query))
        return false;
    const bool *is_small =
        td_format_finding(query, sizeof *is_small, find_whether_small, &dense->layer);
    return is_small && *is_small;
}

/* ---- Packing ---- */

typedef struct channel_weights {
    const td_layer *layer;
    size_t channel;
    int32_t zero; /* Of its weights, where they are packed as bytes. */
} channel_weights;

/* Stores weight `index` as value `at` of a word, and gives it if it is an integer. An index of
 * SIZE_MAX stands for a weight of 0. */
typedef int32_t put_fn(channel_weights from, size_t index, void *word, size_t at);

/* For formats in the layout of kernels/gemm.h, with `values` to a word. */
static inline int64_t pack_words(const td_dense *dense, void *group_weights, size_t n,
                                 size_t column, size_t values, put_fn *put) {
    const td_dense_shape *shape = &dense->shape;
    td_packed_column place = td_gemm_column(dense->kernels, n, shape->columns, dense->words);
    size_t channel = column % dense->layer.channels;
    channel_weights from = {&dense->layer, channel,
                            values == 4 ? td_layer_weight_zero(&dense->layer, channel) : 0};
    int64_t sum = 0;
    for (size_t segment = 0, depth = 0, words = 0; segment < shape->segments; segment++) {
        for (size_t at = 0; at < shape->segment_length; at += values) {
            uint32_t *word = (uint32_t *)group_weights + td_packed_word(place, words++);
            for (size_t i = 0; i < TD_MIN(values, shape->segment_length - at); i++, depth++)
                sum += put(from, td_dense_locate(shape, column, depth), word, i);
        }
        words += words & place.is_paired;
    }
    return sum;
}

static int32_t put_real(channel_weights from, size_t index, void *word, size_t at) {
    if (index != SIZE_MAX)
        ((float *)word)[at] = td_layer_real_weight(from.layer, index, from.channel);
    return 0;
}

static int32_t put_bfloat(channel_weights from, size_t index, void *word, size_t at) {
    if (index != SIZE_MAX)
        ((uint16_t *)word)[at] =
            td_float_to_bfloat(td_layer_real_weight(from.layer, index, from.channel));
    return 0;
}

static int32_t put_16(channel_weights from, size_t index, void *word, size_t at) {
    int32_t weight = index == SIZE_MAX ? 0 : td_layer_weight(from.layer, index, from.channel);
    ((int16_t *)word)[at] = (int16_t)weight;
    return weight;
}

/* A byte has no room to lose its zero point. */
static int32_t put_8(channel_weights from, size_t index, void *word, size_t at) {
    int32_t weight = index == SIZE_MAX ? 0 : td_layer_weight(from.layer, index, from.channel);
    ((int8_t *)word)[at] = (int8_t)(weight + from.zero);
    return weight;
}

static int64_t pack_reals(const td_dense *dense, void *group_weights, size_t n, size_t column) {
    return pack_words(dense, group_weights, n, column, 1, put_real);
}

static int64_t pack_bfloat_pairs(const td_dense *dense, void *group_weights, size_t n,
                                 size_t column) {
    return pack_words(dense, group_weights, n, column, 2, put_bfloat);
}

static int64_t pack_pairs(const td_dense *dense, void *group_weights, size_t n, size_t column) {
    return pack_words(dense, group_weights, n, column, 2, put_16);
}

static int64_t pack_quads(const td_dense *dense, void *group_weights, size_t n, size_t column) {
    return pack_words(dense, group_weights, n, column, 4, put_8);
}

/* ---- Staging and multiplying ---- */

static int stage_unchanged(const td_dense *dense, td_staging *planes) {
    (void)dense;
    planes[0] = (td_staging){.from = TD_FROM_BYTES};
    return 1;
}

static int stage_bfloats(const td_dense *dense, td_staging *planes) {
    (void)dense;
    planes[0] = (td_staging){.from = TD_FROM_REALS_AS_BF16};
    return 1;
}

static int stage_integers(const td_dense *dense, td_staging *planes) {
    int count = dense->layer.arithmetic == TD_ARITHMETIC_WIDE ? 2 : 1;
    for (int plane = 0; plane < count; plane++)
        planes[plane] = td_layer_staging(&dense->layer, dense->kernels->dot, plane);
    return count;
}

static void multiply_reals(const td_dense *dense, const td_operand *x, td_gemm *gemm, size_t start,
                           void *scratch) {
    (void)x, (void)start, (void)scratch;
    dense->kernels->real(gemm);
}

/* However few the rows, since another unit would round their sums differently. */
static void multiply_bfloat_tiles(const td_dense *dense, const td_operand *x, td_gemm *gemm,
                                  size_t start, void *scratch) {
    (void)x, (void)start;
    dense->amx->gather(gemm, 0, scratch);
    gemm->x = scratch;
    dense->amx->multiply_bf16(gemm);
}

static size_t gathered_bytes(const td_dense *dense, size_t rows) {
    return td_amx_gathered_bytes(rows, dense->words);
}

/* ---- The table ---- */

/* Every integer format takes floats that are quantised as they come, bytes and 16-bit values. */
#define INTEGERS                                                                                   \
    .kernel_names = {[TD_ARITHMETIC_DYNAMIC] = "gemm-dynamic",                                     \
                     [TD_ARITHMETIC_BYTES] = "gemm-8",                                             \
                     [TD_ARITHMETIC_WIDE] = "gemm-16x8"},                                          \
    .stage = stage_integers, .multiply = td_integer_product,                                       \
    .scratch_bytes = td_integer_product_scratch_bytes
#define QUADS INTEGERS, .value_bytes = 1, .pack = pack_quads
#define ON_AMX .uses_amx = true, .slack_bytes = TD_AMX_WEIGHT_SLACK
#define AMX_QUADS QUADS, .kernels = amx_kernels, ON_AMX

#define ROTATED                                                                                    \
    .kernel_names = {[TD_ARITHMETIC_REAL] = "gemm-int8"}, .suits = td_suits_rotation,              \
    .rotates = true, .packing_bytes = TD_ROTATED_PACKING_BYTES, .pack = td_pack_rotated,           \
    .stage = td_stage_rotated, .multiply = td_integer_product,                                     \
    .scratch_bytes = td_integer_product_scratch_bytes
#define BFLOATS                                                                                    \
    .kernel_names = {[TD_ARITHMETIC_REAL] = "gemm-bf16"}, .suits = suits_bf16, .value_bytes = 2,   \
    .pack = pack_bfloat_pairs, .stage = stage_bfloats
#define REALS                                                                                      \
    .kernel_names = {[TD_ARITHMETIC_REAL] = "gemm-f32"}, .value_bytes = 4, .pack = pack_reals,     \
    .stage = stage_unchanged, .multiply = multiply_reals
#define WIDENED(name)                                                                              \
    .kernel_names = {[TD_ARITHMETIC_REAL] = (name)}, .kernels = td_gemm_for, .value_bytes = 4,     \
    .least_block_rows = 96, .stage = stage_unchanged, .scratch_bytes = td_widened_panel_bytes

/* The fastest come first. Each kind of input ends in a row that always applies. */
static const td_weight_format formats[] = {
    /* floats reduced to int8; the last is no faster than they are */
    {ROTATED, .value_bytes = 1, .kernels = amx_kernels, ON_AMX},
    {ROTATED, .value_bytes = 1, .kernels = td_gemm_i8mm_for},
    {ROTATED, .value_bytes = 1, .kernels = quad_kernels},
    {ROTATED, .value_bytes = 1, .kernels = small_quad_kernels},
    {ROTATED, .value_bytes = 2, .kernels = td_gemm_for},
    /* floats reduced to bf16 */
    {BFLOATS, .kernels = amx_bf16_kernels, ON_AMX, .multiply = multiply_bfloat_tiles,
     .scratch_bytes = gathered_bytes},
    {BFLOATS, .kernels = bf16_kernels, .multiply = multiply_reals},
    /* fp32, on weights that fit in fewer bits */
    {WIDENED("gemm-f32-int4"), .suits = td_fits_nibbles, .column_bytes = td_nibble_column_bytes,
     .pack = td_pack_nibbles, .multiply = td_multiply_nibbles},
    {WIDENED("gemm-f32-int8"), .suits = td_fits_bytes, .column_bytes = td_byte_column_bytes,
     .pack = td_pack_bytes, .multiply = td_multiply_bytes},
    {WIDENED("gemm-f32-bf16"), .suits = td_fits_bfloats, .column_bytes = td_16_bit_column_bytes,
     .pack = td_pack_bfloats, .multiply = td_multiply_bfloats},
    {WIDENED("gemm-f32-fp16"), .suits = td_fits_halves, .column_bytes = td_16_bit_column_bytes,
     .pack = td_pack_halves, .multiply = td_multiply_halves},
    /* fp32, with three multiplications for four */
    {.kernel_names = {[TD_ARITHMETIC_REAL] = "gemm-f32-balanced"},
     .kernels = td_balanced_kernels,
     .suits = td_can_be_balanced,
     .value_bytes = 4,
     .column_bytes = td_balanced_column_bytes,
     .least_block_rows = 168,
     .pack = td_pack_balanced,
     .stage = stage_unchanged,
     .multiply = td_multiply_balanced,
     .scratch_bytes = td_balanced_scratch_bytes},
    /* fp32, for few columns and for any number */
    {REALS, .kernels = td_gemm_thin_for, .suits = is_thin},
    {REALS, .kernels = td_gemm_for},
    /* int8 on AMX, without and with zero points */
    {AMX_QUADS, .suits = is_large_and_symmetric},
    {AMX_QUADS, .suits = is_large, .takes_row_sums = true},
    /* int8, without and with zero points; uint8 is the latter */
    {QUADS, .kernels = quad_kernels, .suits = is_symmetric},
    {.kernel_names = {[TD_ARITHMETIC_BYTES] = "gemm-8"},
     .kernels = quad_kernels,
     .suits = td_has_little_excess,
     .value_bytes = 1,
     .column_bytes = td_excess_column_bytes,
     .pack = td_pack_with_excess,
     .stage = stage_integers,
     .multiply = td_multiply_with_excess,
     .scratch_bytes = td_integer_product_scratch_bytes},
    {QUADS, .kernels = quad_kernels, .takes_row_sums = true},
    /* 7 bits, for a byte dot product that would saturate on 8 */
    {QUADS, .kernels = small_quad_kernels, .suits = fits_7_bits},
    /* int16, less the zero points, where there is no byte dot product */
    {INTEGERS, .kernels = td_gemm_for, .value_bytes = 2, .pack = pack_pairs},
};

static bool try_format(const td_weight_format *format, td_dense *dense, td_format_query *query) {
    const td_dense_shape *shape = &dense->shape;
    if (!format->kernel_names[dense->layer.arithmetic] ||
        !(dense->kernels = format->kernels(dense->layer.tier)))
        return false;
    dense->format = format;
    dense->value_bytes = format->value_bytes;
    size_t words = td_divide_up(shape->segment_length * format->value_bytes, 4);
    dense->words = shape->segments * (words + (words & dense->kernels->pairs_words));
    dense->group_stride = td_round_up(shape->columns, dense->kernels->lanes);
    return !format->suits || format->suits(dense, query);
}

td_status td_weight_format_choose(td_dense *dense, td_format_query *query) {
    const td_weight_format *format = formats;
    while (!try_format(format, dense, query))
        format++;
    dense->finding = query->finding;
    return query->status;
}
