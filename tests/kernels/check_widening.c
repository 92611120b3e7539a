#include <string.h>

#include "kernels/gemm.h"
#include "kernels/widening.h"
#include "tests/kernels/check.h"

static uint8_t *random_nibbles(size_t width, size_t depth, size_t block) {
    size_t block_bytes = width * td_nibble_block_bytes(block);
    uint8_t *panel = check_bytes(depth / block * block_bytes);
    for (size_t i = 0; i < depth / block; i++)
        memcpy(panel + i * block_bytes, check_reals(width, 0, 1), width * sizeof(float));
    return panel;
}

static void compare(td_tier tier) {
    const td_widening_kernels *kernels = td_widening_for(tier);
    size_t width = td_gemm_for(tier)->lanes * check_size(4), block = 2 * check_size(16);
    size_t depth = block * check_size(3), count = width * depth;
    float *expected = check_output(4 * count), *actual = check_output(4 * count);
    const uint16_t *words = check_bytes(2 * count);
    td_widening_c.halves(words, expected, width, depth);
    kernels->halves(words, actual, width, depth);
    check_close(expected, actual, count, 0, "halves %zux%zu", width, depth);
    td_widening_c.bfloats(words, expected, width, depth);
    kernels->bfloats(words, actual, width, depth);
    check_same(expected, actual, 4 * count, "bfloats %zux%zu", width, depth);
    const uint8_t *panel = random_nibbles(width, depth, block);
    td_widening_c.nibbles(panel, expected, width, depth, block);
    kernels->nibbles(panel, actual, width, depth, block);
    check_same(expected, actual, 4 * count, "nibbles %zux%zu by %zu", width, depth, block);
}

static void time_kernels(td_tier tier) {
    const td_widening_kernels *kernels = td_widening_for(tier);
    size_t width = td_gemm_for(tier)->panel, depth = 128, count = width * depth;
    float *y = check_output(4 * count);
    const uint16_t *words = check_bytes(2 * count);
    const uint8_t *panel = random_nibbles(width, depth, 32);
    CHECK_TIME("halves", count, kernels->halves(words, y, width, depth));
    CHECK_TIME("bfloats", count, kernels->bfloats(words, y, width, depth));
    CHECK_TIME("nibbles", count, kernels->nibbles(panel, y, width, depth, 32));
}

CHECK_FAMILY(widening, compare, time_kernels)
