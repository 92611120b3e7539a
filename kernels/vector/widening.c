#include "kernels/widening.h"

#include "kernels/vector/simd.h"

static void halves(const uint16_t *panel, float *y, size_t width, size_t depth) {
#pragma GCC unroll 4
    for (size_t i = 0; i < width * depth; i += TD_LANES)
        vf_store(y + i, vf_load_half(panel + i));
}

static void bfloats(const uint16_t *panel, float *y, size_t width, size_t depth) {
#pragma GCC unroll 4
    for (size_t i = 0; i < width * depth; i += TD_LANES)
        vi_store(y + i, (vi)((vu)vi_load_i16(panel + i) << 16));
}

static void nibbles(const uint8_t *panel, float *y, size_t width, size_t depth, size_t block) {
    for (; depth;
         depth -= block, panel += width * td_nibble_block_bytes(block), y += width * block) {
        for (size_t n = 0; n < width; n += TD_LANES) {
            vf scales = vf_load(panel + n * sizeof(float));
            vi zeros = vi_load_i8(panel + width * sizeof(float) + n);
            const uint8_t *pairs = panel + width * TD_NIBBLE_HEADER_BYTES + n;
            for (size_t k = 0; k < block; k += 2, pairs += width) {
                vi pair = vi_load_u8(pairs);
                vf_store(y + k * width + n, vf_from_int((pair & 15) - zeros) * scales);
                vf_store(y + (k + 1) * width + n, vf_from_int((pair >> 4) - zeros) * scales);
            }
        }
    }
}

TD_TIER_KERNELS(widening) = {halves, bfloats, nibbles};
