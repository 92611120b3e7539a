/* Turns a panel of narrow weights into the floats of kernels/gemm.h, exactly. `width` is the
 * panel's, so it is a multiple of the lanes of the same tier's matrix kernels. */
#ifndef TD_KERNELS_WIDENING_H
#define TD_KERNELS_WIDENING_H

#include <stdint.h>

#include "kernels/gemm.h"

/* A panel of 4- or 8-bit weights is a list of blocks along the depth. Each has a float scale for
 * each column, an int8 zero point for each, and then an int8 for each column at every step of the
 * depth; or with 4 bits, a byte at every two steps, with the first in its low bits. A weight is
 * (bits - zero point) * scale, or where there are levels, levels[bits] * scale. */
enum { TD_BLOCK_HEADER_BYTES = sizeof(float) + sizeof(int8_t), TD_LEVELS = 16 };

/* For one column. With 4 bits, `block` is even. */
static inline size_t td_block_bytes(size_t block, size_t bits) {
    return TD_BLOCK_HEADER_BYTES + block * bits / 8;
}

typedef struct td_block_panel {
    const uint8_t *data;
    size_t width, depth, block;
    const float *levels; /* TD_LEVELS of them, for that kernel alone. */
} td_block_panel;

typedef void td_widen_blocks_fn(td_block_panel panel, float *y);

/* 16-bit weights lie as the floats will. */
typedef void td_widen_fn(const uint16_t *panel, float *y, size_t width, size_t depth);

typedef struct td_widening_kernels {
    td_widen_fn *bfloats;
    td_widen_blocks_fn *bytes, *nibbles, *levels;
    /* If not NULL, the tier's product of floats, with its bits, on packed weights that are FP16. */
    void (*multiply_halves)(const td_gemm *gemm);
} td_widening_kernels;

TD_DECLARE_KERNELS(widening);

#endif
