/* Winograd's minimal filtering for 3 by 3 float convolution. A tile of 2 by 2 or 4 by 4 outputs is
 * computed from (side + 2)^2 points, each of which is one matrix product over the channels, in
 * place of 9 products for every output.
 *
 * As in kernels/gemm.h, a word is a float or a pair of bf16, and the outputs go in panels. Strides
 * count words. */
#ifndef TD_KERNELS_WINOGRAD_H
#define TD_KERNELS_WINOGRAD_H

#include "kernels/output_stage.h"

enum {
    TD_WINOGRAD_MAX_SPAN = 6,
    /* Spread inputs lie by point, by group of this many words, and by tile. */
    TD_WINOGRAD_GROUP = 16,
};

/* The part of a tile that lies inside the image; input is 0 outside it. An output tile has no
 * `top` or `left`. */
typedef struct td_winograd_tile {
    size_t offset; /* Of the first such pixel. */
    uint8_t top, bottom, left, right;
} td_winograd_tile;

/* Tiles of the input or of the output. */
typedef struct td_winograd_block {
    size_t side; /* 2 or 4. */
    const td_winograd_tile *tiles;
    size_t count, channels;
    size_t row_stride, pixel_stride; /* Of the image. */
    size_t point_stride;
    bool as_bf16; /* For input, of side 2 and an even number of channels. */
    /* For output, whose channels are a panel's. Its sums lie by point and by tile, `width` apart.
     */
    size_t width;
    const float *bias;
    float min, max;
    td_fused fused;
} td_winograd_block;

/* A panel's weights lie by input, by tap and by output. Those of bf16 have two inputs to a word. */
typedef enum td_taps_type { TD_TAPS_FP32, TD_TAPS_FP16, TD_TAPS_BF16 } td_taps_type;

/* One row of points of some filters. They lie by point, by word of the inputs and by output. */
typedef struct td_winograd_filters {
    size_t side, row;
    td_taps_type type;
    const void *taps;
    size_t inputs, width; /* There is room for an even number of inputs. */
    bool as_bf16;         /* For TD_TAPS_BF16 and side 2. */
    size_t point_stride;
} td_winograd_filters;

/* Sums that take in some whole groups of the inputs, or the last of them. */
typedef struct td_winograd_product {
    size_t points, tiles, words, width;
    const float *x, *filters;
    float *sums;
    size_t x_stride, filter_stride, sum_stride; /* From point to point. */
    bool as_bf16;
    bool adds; /* To the sums that are there. */
    /* Memory that will soon be needed, and is fetched meanwhile. It need not exist. */
    uintptr_t ahead;
    size_t ahead_bytes;
} td_winograd_product;

typedef struct td_winograd_kernels {
    size_t lanes; /* A panel's width is a multiple of this, */
    size_t panel; /* and is this for all but the last. */
    /* `as_bf16` may be set, if the CPU has td_gemm_bf16_for this tier. */
    bool takes_bf16;
    void (*spread)(const td_winograd_block *block, const float *image, float *points);
    void (*spread_filters)(const td_winograd_filters *filters, float *points);
    void (*multiply)(const td_winograd_product *product);
    void (*gather)(const td_winograd_block *block, const float *sums, float *image);
} td_winograd_kernels;

TD_DECLARE_KERNELS(winograd);

/* Side 2 interpolates at 0, 1, -1 and infinity. Side 4 does at 0, NEAR, -NEAR, FAR, -FAR and
 * infinity: these lose several times less to rounding than the textbook's 1 and 2. */
#define TD_WINOGRAD_NEAR 0.625f
#define TD_WINOGRAD_FAR 1.5f

/* A filter's point is the value there of its polynomial. The last is its last tap. */
static inline float td_winograd_place(size_t side, size_t point) {
    float distance = !point ? 0 : side == 2 ? 1 : point <= 2 ? TD_WINOGRAD_NEAR : TD_WINOGRAD_FAR;
    return point % 2 ? distance : -distance;
}

/* Gathering divides each point by this, so that filters, which are spread often, need not. */
static inline double td_winograd_divisor(size_t side, size_t point) {
    const double near = TD_WINOGRAD_NEAR * TD_WINOGRAD_NEAR,
                 far = TD_WINOGRAD_FAR * TD_WINOGRAD_FAR;
    if (point == side + 1)
        return 1;
    if (side == 2)
        return point ? 2 : 1;
    return !point ? near * far : point <= 2 ? 2 * near * (near - far) : 2 * far * (far - near);
}

#endif
