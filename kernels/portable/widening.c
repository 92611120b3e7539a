#include "kernels/widening.h"

#include "kernels/bfloat.h"
#include "kernels/convert.h"

static void halves(const uint16_t *panel, float *y, size_t width, size_t depth) {
    td_convert_c.from_half(panel, y, width * depth);
}

static void bfloats(const uint16_t *panel, float *y, size_t width, size_t depth) {
    for (size_t i = 0; i < width * depth; i++)
        y[i] = td_bfloat_to_float(panel[i]);
}

static void nibbles(const uint8_t *panel, float *y, size_t width, size_t depth, size_t block) {
    for (; depth; depth -= block, panel += width * td_nibble_block_bytes(block)) {
        const int8_t *zeros = (const int8_t *)panel + width * sizeof(float);
        const uint8_t *pairs = panel + width * TD_NIBBLE_HEADER_BYTES;
        for (size_t k = 0; k < block; k++) {
            for (size_t n = 0; n < width; n++) {
                float scale;
                memcpy(&scale, panel + n * sizeof scale, sizeof scale);
                *y++ = (float)((pairs[k / 2 * width + n] >> k % 2 * 4 & 15) - zeros[n]) * scale;
            }
        }
    }
}

const td_widening_kernels td_widening_c = {halves, bfloats, nibbles};
