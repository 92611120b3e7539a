#include "kernels/widening.h"

#include "kernels/bfloat.h"

static void bfloats(const uint16_t *panel, float *y, size_t width, size_t depth) {
    for (size_t i = 0; i < width * depth; i++)
        y[i] = td_bfloat_to_float(panel[i]);
}

static void widen_blocks(td_block_panel panel, float *y, size_t bits, const float *levels) {
    size_t width = panel.width;
    for (size_t first = 0; first < panel.depth; first += panel.block) {
        const int8_t *zeros = (const int8_t *)panel.data + width * sizeof(float);
        const uint8_t *stored = panel.data + width * TD_BLOCK_HEADER_BYTES;
        for (size_t k = 0; k < panel.block; k++) {
            for (size_t n = 0; n < width; n++) {
                float scale;
                memcpy(&scale, panel.data + n * sizeof scale, sizeof scale);
                int value = bits == 8 ? (int8_t)stored[k * width + n]
                                      : stored[k / 2 * width + n] >> k % 2 * 4 & 15;
                *y++ = (levels ? levels[value] : (float)(value - zeros[n])) * scale;
            }
        }
        panel.data += width * td_block_bytes(panel.block, bits);
    }
}

static void bytes(td_block_panel panel, float *y) {
    widen_blocks(panel, y, 8, NULL);
}

static void nibbles(td_block_panel panel, float *y) {
    widen_blocks(panel, y, 4, NULL);
}

static void levels(td_block_panel panel, float *y) {
    widen_blocks(panel, y, 4, panel.levels);
}

const td_widening_kernels td_widening_c = {bfloats, bytes, nibbles, levels, NULL};
