/* The usual 8-bit depthwise convolutions, on the image where it lies.
 *
 * A block of channels slides along a row of outputs. Each column of the input is zipped once, four
 * rows to a lane, and added to every output whose window it is in. A block that is narrower than a
 * vector does two or four rows at once, a piece of the vector for each. */
#ifndef TD_KERNELS_DEPTHWISE_DIRECT_H
#define TD_KERNELS_DEPTHWISE_DIRECT_H

#include "kernels/depthwise.h"

enum { TD_DIRECT_MAX_PIECES = 4, TD_DIRECT_LEAST_PIECE = 16 };

/* Byte i of its vectors is channel i modulo the size of a piece, and is computed at
 * td_depthwise_place(i). */
typedef struct td_channel_block {
    size_t first, count, pieces;
    bool has_excess; /* Some weight needs nine bits. */
} td_channel_block;

typedef struct td_depthwise_direct {
    size_t side, stride; /* 3 or 5, and 1 or 2. */
    size_t height, width, channels;
    size_t pad_top, pad_left, y_width;
    const uint8_t *x;
    const uint8_t *blank; /* A row of real zeros, as x would hold them. */
    uint8_t flip;         /* Makes those bytes what the tier's dot product takes. */

    const td_channel_block *blocks;
    size_t block_count;
    const int8_t *weights;             /* See td_direct_weight. */
    const int32_t *bias;               /* By block and place. */
    const td_requantiser *requantiser; /* Likewise. */

    size_t first, end; /* Rows of the output. */
    uint8_t *y;        /* At the first of them. */
} td_depthwise_direct;

typedef struct td_depthwise_direct_kernels {
    size_t lanes;
    td_dot dot;
    void (*convolve)(const td_depthwise_direct *job); /* NULL on a tier with no quads. */
} td_depthwise_direct_kernels;

TD_DECLARE_DOT_KERNELS(depthwise_direct);

/* The block that starts at a channel. */
static inline td_channel_block td_channel_block_at(size_t first, size_t channels, size_t lanes) {
    size_t size = 4 * lanes, left = channels - first;
    while (size > TD_DIRECT_LEAST_PIECE && left + TD_DIRECT_LEAST_PIECE <= size)
        size /= 2;
    return (td_channel_block){first, TD_MIN(size, left), 4 * lanes / size, false};
}

/* A weight is the sum of two terms, of which the second is its excess over a byte. */
static inline size_t td_direct_term_bytes(size_t side, size_t lanes) {
    return td_divide_up(side, 4) * side * 16 * lanes;
}

/* Where the first term of the tap at (y, x) is. */
static inline size_t td_direct_weight(size_t side, size_t lanes, size_t block, size_t place,
                                      size_t y, size_t x) {
    return 2 * block * td_direct_term_bytes(side, lanes) +
           4 * ((y / 4 * side + x) * 4 * lanes + place) + y % 4;
}

#endif
