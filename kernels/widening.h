/* Turns a panel of narrow weights into the floats of kernels/gemm.h, exactly. `width` is the
 * panel's, so it is a multiple of the lanes of the same tier's matrix kernels. */
#ifndef TD_KERNELS_WIDENING_H
#define TD_KERNELS_WIDENING_H

#include <stdint.h>

#include "kernels/tier.h"

/* A panel of 4-bit weights is a list of blocks along the depth. Each has a float scale for each
 * column, an int8 zero point for each, and then for every two steps of the depth a byte for each,
 * with the first in its low bits. A weight is (bits - zero point) * scale. */
enum { TD_NIBBLE_HEADER_BYTES = sizeof(float) + sizeof(int8_t) };

/* For one column. `block` is even. */
static inline size_t td_nibble_block_bytes(size_t block) {
    return TD_NIBBLE_HEADER_BYTES + block / 2;
}

/* 16-bit weights lie as the floats will. */
typedef void td_widen_fn(const uint16_t *panel, float *y, size_t width, size_t depth);

typedef struct td_widening_kernels {
    td_widen_fn *halves, *bfloats;
    void (*nibbles)(const uint8_t *panel, float *y, size_t width, size_t depth, size_t block);
} td_widening_kernels;

TD_DECLARE_KERNELS(widening);

#endif
