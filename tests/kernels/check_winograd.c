#include <string.h>

#include "base/half.h"
#include "kernels/bfloat.h"
#include "kernels/reduced.h"
#include "kernels/winograd.h"
#include "tests/kernels/requantiser.h"

enum { GROUP = TD_WINOGRAD_GROUP, MAX_POINTS = TD_WINOGRAD_MAX_SPAN * TD_WINOGRAD_MAX_SPAN };

/* Tiles side by side, each with its own pixels. */
static td_winograd_block block_of(size_t side, size_t count, size_t channels, size_t size,
                                  bool has_edges) {
    td_winograd_tile *tiles = check_bytes(count * sizeof *tiles);
    for (size_t t = 0; t < count; t++) {
        tiles[t] = (td_winograd_tile){t * size * channels, 0, (uint8_t)size, 0, (uint8_t)size};
        if (!has_edges || check_int(0, 1))
            continue;
        tiles[t].top = size > side && check_int(0, 1);
        tiles[t].left = size > side && check_int(0, 1);
        tiles[t].bottom = (uint8_t)check_int(1, (int32_t)size);
        tiles[t].right = (uint8_t)check_int(1, (int32_t)size);
    }
    return (td_winograd_block){.side = side,
                               .tiles = tiles,
                               .count = count,
                               .channels = channels,
                               .row_stride = count * size * channels,
                               .pixel_stride = channels,
                               .point_stride = count * td_round_up(channels, GROUP),
                               .width = td_round_up(channels, GROUP),
                               .bias = check_reals(channels, -1, 1),
                               .min = -9,
                               .max = 12};
}

static void *zeros(size_t words) {
    return memset(check_output(4 * words), 0, 4 * words);
}

/* Multiples of 1/256, whose sums are exact in any order and so round alike. */
static float *coarse_reals(size_t count) {
    float *values = check_bytes(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)check_int(-255, 255) / 256;
    return values;
}

static void *narrowed(const float *values, size_t count, uint16_t (*narrow)(float)) {
    uint16_t *held = check_bytes(count * sizeof *held);
    for (size_t i = 0; i < count; i++)
        held[i] = narrow(values[i]);
    return held;
}

static void *random_words(size_t count, bool as_bf16) {
    return as_bf16 ? narrowed(coarse_reals(2 * count), 2 * count, td_float_to_bfloat)
                   : coarse_reals(count);
}

static void check_words(const float *expected, const float *actual, size_t count, bool as_bf16,
                        const char *what) {
    for (size_t i = 0; as_bf16 && i < 2 * count; i++) {
        float a = td_bfloat_to_float(((const uint16_t *)expected)[i]);
        float b = td_bfloat_to_float(((const uint16_t *)actual)[i]);
        if (i == 0 || a != b)
            check_close(&a, &b, 1, 0, "%s as bf16", what);
    }
    if (!as_bf16)
        check_close(expected, actual, count, 2e-5f, "%s", what);
}

static void compare_spread(const td_winograd_kernels *kernels, size_t side, bool as_bf16) {
    size_t span = side + 2, words = check_size(40);
    td_winograd_block block = block_of(side, check_size(3), words << as_bf16, span, true);
    block.as_bf16 = as_bf16;
    float *x = coarse_reals(span * block.row_stride);
    float *expected = zeros(MAX_POINTS * block.point_stride),
          *actual = zeros(MAX_POINTS * block.point_stride);
    td_winograd_c.spread(&block, x, expected);
    kernels->spread(&block, x, actual);
    for (size_t point = 0; point < span * span; point++) {
        for (size_t i = 0; i < td_divide_up(words, GROUP) * block.count; i++) {
            size_t at = point * block.point_stride + i * GROUP;
            check_words(expected + at, actual + at, TD_MIN(GROUP, words - i / block.count * GROUP),
                        as_bf16, "spread");
        }
    }
}

static td_winograd_filters random_filters(size_t side, td_taps_type type, size_t inputs,
                                          size_t width) {
    size_t count = 9 * td_round_up(inputs, 2) * width;
    float *taps = coarse_reals(count);
    return (td_winograd_filters){
        .side = side,
        .row = (size_t)check_int(0, (int32_t)side + 1),
        .type = type,
        .taps = type == TD_TAPS_FP32
                    ? taps
                    : narrowed(taps, count,
                               type == TD_TAPS_FP16 ? td_float_to_half : td_float_to_bfloat),
        .inputs = inputs,
        .width = width,
        .point_stride = td_round_up(inputs, 2) * width,
    };
}

static void compare_filters(const td_winograd_kernels *kernels, size_t side, size_t width,
                            bool as_bf16) {
    size_t words = check_size(20);
    td_taps_type type =
        as_bf16 ? TD_TAPS_BF16 : (td_taps_type)check_int(TD_TAPS_FP32, TD_TAPS_BF16);
    td_winograd_filters filters = random_filters(side, type, words << as_bf16, width);
    filters.as_bf16 = as_bf16;
    size_t count = (side + 2) * filters.point_stride;
    float *expected = zeros(count), *actual = zeros(count);
    td_winograd_c.spread_filters(&filters, expected);
    kernels->spread_filters(&filters, actual);
    for (size_t at = 0; at < count; at += filters.point_stride)
        check_words(expected + at, actual + at, words * width, as_bf16, "filters");
}

static td_winograd_product random_product(size_t points, size_t tiles, size_t words, size_t width,
                                          bool as_bf16) {
    size_t x_stride = tiles * td_round_up(words, GROUP);
    return (td_winograd_product){
        .points = points,
        .tiles = tiles,
        .words = words,
        .width = width,
        .x = random_words(points * x_stride, as_bf16),
        .filters = random_words(points * words * width, as_bf16),
        .sums = zeros(points * tiles * width),
        .x_stride = x_stride,
        .filter_stride = words * width,
        .sum_stride = tiles * width,
        .as_bf16 = as_bf16,
    };
}

static void compare_product(const td_winograd_kernels *kernels, size_t width, bool as_bf16) {
    td_winograd_product expected =
        random_product(check_size(2), check_size(30), check_size(40), width, as_bf16);
    expected.adds = check_int(0, 1);
    size_t count = expected.points * expected.sum_stride;
    td_winograd_product actual = expected;
    actual.sums =
        memcpy(zeros(count), memcpy(expected.sums, coarse_reals(count), 4 * count), 4 * count);
    td_winograd_c.multiply(&expected);
    kernels->multiply(&actual);
    check_close(expected.sums, actual.sums, count, 1e-6f, "product of %zu tiles", actual.tiles);
}

static void compare_gather(const td_winograd_kernels *kernels, size_t side) {
    td_winograd_block block = block_of(side, check_size(3), check_size(40), side, true);
    size_t count = side * block.row_stride;
    block.fused = random_fused(count);
    float *sums = check_reals(MAX_POINTS * block.point_stride, -1, 1);
    float *expected = zeros(count), *actual = zeros(count);
    td_winograd_c.gather(&block, sums, expected);
    kernels->gather(&block, sums, actual);
    check_close(expected, actual, count, 1e-5f, "gather %zu", side);
}

static void compare(td_tier tier) {
    const td_winograd_kernels *kernels = td_winograd_for(tier);
    size_t side = 2 * (size_t)check_int(1, 2),
           width = check_int(0, 1) ? kernels->panel : kernels->lanes;
    bool as_bf16 = side == 2 && kernels->takes_bf16 && td_gemm_bf16_for(tier) && check_int(0, 1);
    compare_spread(kernels, side, as_bf16);
    compare_filters(kernels, side, width, as_bf16);
    compare_product(kernels, width, as_bf16);
    compare_gather(kernels, side);
}

static void time_kernels(td_tier tier) {
    enum { TILES = 4, CHANNELS = 32, COUNT = MAX_POINTS * TILES * CHANNELS };
    const td_winograd_kernels *kernels = td_winograd_for(tier);
    float *x = check_reals(COUNT, -1, 1), *y = zeros(2 * (size_t)COUNT);
    td_winograd_block block = block_of(4, TILES, CHANNELS, 6, false);
    CHECK_TIME("spread", COUNT, kernels->spread(&block, x, y));
    block = block_of(4, TILES, CHANNELS, 4, false);
    CHECK_TIME("gather", COUNT, kernels->gather(&block, x, y));
    td_winograd_filters filters = random_filters(4, TD_TAPS_FP32, 16, kernels->panel);
    filters.row = 1;
    CHECK_TIME("filters", 6 * filters.point_stride, kernels->spread_filters(&filters, y));
    td_winograd_product product = random_product(2, 24, CHANNELS, kernels->panel, false);
    CHECK_TIME("product", kernels->panel * CHANNELS * 24 * 2 * 2, kernels->multiply(&product));
}

CHECK_FAMILY(winograd, compare, time_kernels)
