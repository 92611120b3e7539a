/* Winograd's F(4x4, 3x3) on integers, with the very sums of the direct method.
 *
 * The transforms of 8-bit inputs and weights fit 16 bits. Their fractions are cleared by a factor
 * of 576, and all after them wraps at 32 bits. Of 576 = 9 * 64, the 9 has an inverse there and the
 * 64 costs six bits, so every sum below TD_WINOGRAD_SUM_LIMIT in size comes back exactly. */
#ifndef TD_KERNELS_WINOGRAD_INTEGER_H
#define TD_KERNELS_WINOGRAD_INTEGER_H

#include "kernels/output_stage.h"

enum {
    TD_INTEGER_SIDE = 4,
    TD_INTEGER_SPAN = TD_INTEGER_SIDE + 2,
    TD_INTEGER_POINTS = TD_INTEGER_SPAN * TD_INTEGER_SPAN,
    TD_WINOGRAD_SUM_LIMIT = 1 << 25,
    TD_WINOGRAD_WEIGHT_LIMIT = INT16_MAX / (12 * 12),
};

#define TD_INVERSE_OF_9 0x38e38e39u

/* The factor of a tap in a point, along one axis. The last point leaves a 4 to the output. */
static inline int32_t td_winograd_integer_filter(size_t point, size_t tap) {
    static const int8_t factors[TD_INTEGER_SPAN][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                                       {1, 2, 4}, {1, -2, 4},   {0, 0, 6}};
    return factors[point][tap];
}

/* The inputs of one tile. */
typedef struct td_tile_input {
    const uint8_t *pixels[TD_INTEGER_SPAN][TD_INTEGER_SPAN];
    size_t channels;
    uint8_t flip, zero; /* Flipped, the bytes are unsigned and that is a real 0. */
} td_tile_input;

/* For each point in turn: the tiles' values by the weights of one panel of outputs. */
typedef struct td_point_products {
    size_t tiles, words;
    const int16_t *x;
    size_t x_tile_stride, x_point_stride;
    const int16_t *weights; /* By point, word and column, a pair of each. */
    int32_t *y;             /* By tile, point and column. */
} td_point_products;

/* The outputs of one tile in one panel. */
typedef struct td_tile_output {
    uint8_t *y;
    size_t row_stride, pixel_stride;
    size_t rows, columns, channels; /* That exist. */
    const int32_t *bias;
    const td_requantiser *requantiser;
} td_tile_output;

typedef struct td_winograd_integer_kernels {
    size_t panel;
    /* Writes whole vectors, so a point needs room for a multiple of TD_SLACK bytes. */
    void (*spread)(const td_tile_input *tile, int16_t *points, size_t point_stride);
    void (*multiply)(const td_point_products *products);
    void (*gather)(const td_tile_output *tile, const int32_t *points);
} td_winograd_integer_kernels;

TD_DECLARE_DOT_KERNELS(winograd_integer);

#endif
