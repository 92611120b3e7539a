#include <string.h>

#include "kernels/convert.h"
#include "kernels/widening.h"
#include "tests/kernels/check.h"

static td_block_panel random_panel(size_t width, size_t depth, size_t block, size_t bits) {
    size_t block_bytes = width * td_block_bytes(block, bits);
    uint8_t *data = check_bytes(depth / block * block_bytes);
    for (size_t i = 0; i < depth / block; i++)
        memcpy(data + i * block_bytes, check_reals(width, 0, 1), width * sizeof(float));
    return (td_block_panel){data, width, depth, block, check_reals(TD_LEVELS, -1, 1)};
}

static void compare_blocks(const char *name, td_widen_blocks_fn *reference,
                           td_widen_blocks_fn *candidate, td_block_panel panel) {
    size_t bytes = panel.width * panel.depth * sizeof(float);
    float *expected = check_output(bytes), *actual = check_output(bytes);
    reference(panel, expected);
    candidate(panel, actual);
    check_same(expected, actual, bytes, "%s %zux%zu by %zu", name, panel.width, panel.depth,
               panel.block);
}

/* Weights are packed a panel after another, so both forms are one run of `depth` by all lanes. */
typedef struct products {
    td_gemm narrow, wide;
} products;

static products random_products(td_tier tier, size_t rows, size_t depth, size_t columns) {
    size_t count = depth * td_round_up(columns, td_gemm_for(tier)->lanes);
    uint16_t *halves = check_bytes(count * sizeof *halves);
    float *floats = check_reals(count, -1, 1);
    td_convert_c.to_half(floats, halves, count);
    td_convert_c.from_half(halves, floats, count);
    td_gemm wide =
        td_gemm_of_matrices(check_reals(rows * depth, -1, 1), floats,
                            check_output(rows * columns * sizeof(float)), rows, depth, columns);
    wide.weight_stride = 0;
    wide.bias = check_reals(count / depth, -1, 1);
    td_gemm narrow = wide;
    narrow.weights = halves;
    narrow.y = check_output(rows * columns * sizeof(float));
    return (products){narrow, wide};
}

static void compare_products(td_tier tier) {
    size_t rows = check_size(20), depth = check_size(40), columns = check_size(150);
    products both = random_products(tier, rows, depth, columns);
    td_gemm_for(tier)->real(&both.wide);
    td_widening_for(tier)->multiply_halves(&both.narrow);
    check_same(both.wide.y, both.narrow.y, rows * columns * sizeof(float),
               "product on halves %zux%zux%zu", rows, depth, columns);
}

static void compare(td_tier tier) {
    const td_widening_kernels *kernels = td_widening_for(tier);
    size_t width = td_gemm_for(tier)->lanes * check_size(4), block = 2 * check_size(16);
    size_t depth = block * check_size(3), count = width * depth;
    float *expected = check_output(4 * count), *actual = check_output(4 * count);
    const uint16_t *words = check_bytes(2 * count);
    td_widening_c.bfloats(words, expected, width, depth);
    kernels->bfloats(words, actual, width, depth);
    check_same(expected, actual, 4 * count, "bfloats %zux%zu", width, depth);
    td_block_panel panel = random_panel(width, depth, block, 4);
    compare_blocks("nibbles", td_widening_c.nibbles, kernels->nibbles, panel);
    compare_blocks("levels", td_widening_c.levels, kernels->levels, panel);
    block = check_size(33);
    compare_blocks("bytes", td_widening_c.bytes, kernels->bytes,
                   random_panel(width, block * check_size(3), block, 8));
    if (kernels->multiply_halves)
        compare_products(tier);
}

static void time_kernels(td_tier tier) {
    const td_widening_kernels *kernels = td_widening_for(tier);
    size_t width = td_gemm_for(tier)->panel, depth = 128, count = width * depth;
    float *y = check_output(4 * count);
    const uint16_t *words = check_bytes(2 * count);
    td_block_panel bytes = random_panel(width, depth, 32, 8);
    td_block_panel nibbles = random_panel(width, depth, 32, 4);
    CHECK_TIME("bfloats", count, kernels->bfloats(words, y, width, depth));
    CHECK_TIME("bytes", count, kernels->bytes(bytes, y));
    CHECK_TIME("nibbles", count, kernels->nibbles(nibbles, y));
    CHECK_TIME("levels", count, kernels->levels(nibbles, y));
    products both = random_products(tier, 48, depth, width);
    CHECK_TIME("product on floats", 48 * count, td_gemm_for(tier)->real(&both.wide));
    if (kernels->multiply_halves)
        CHECK_TIME("product on halves", 48 * count, kernels->multiply_halves(&both.narrow));
}

CHECK_FAMILY(widening, compare, time_kernels)
