/* Integer depthwise convolution by dot products.
 *
 * The input is staged so that, for each tap, the values under one row of outputs are adjacent:
 * padded, and with columns sorted by their remainder modulo the stride. A row is then one flat run
 * of width * channels values, which fills vectors whatever the number of channels. Weights repeat
 * along it every `period` values.
 *
 * Two or four taps are zipped into each lane and meet their weights in one instruction. Zipping
 * reorders a stretch of `lanes * values` outputs; td_depthwise_place says how. */
#ifndef TD_KERNELS_DEPTHWISE_H
#define TD_KERNELS_DEPTHWISE_H

#include "kernels/gemm.h"

typedef struct td_depthwise {
    size_t values; /* To a word: 2, or 4 on a tier with quads. */
    const uint8_t *x;
    size_t x_stride;    /* Bytes from the window of one output row to that of the next. */
    const size_t *taps; /* Offsets in a window: `words * values` of them. */
    size_t words;
    /* 1 or 2 if the window is 3 by 3 with that vertical stride and no vertical dilation, and each
     * of its rows fills whole words. Its zipped rows then serve several outputs. Otherwise 0. */
    size_t sliding_stride;
    size_t rows, count, period;

    /* For each stretch of a period: a word per place for the first taps, then for the next. */
    const void *weights;
    const int32_t *bias;               /* By place in a period. */
    const td_requantiser *requantiser; /* Likewise. NULL stores the sums, in their true order. */
    void *y;                           /* Dense. */
} td_depthwise;

typedef struct td_depthwise_kernels {
    size_t lanes;
    void (*convolve)(const td_depthwise *job);
} td_depthwise_kernels;

TD_DECLARE_DOT_KERNELS(depthwise);

/* Where the output at `index` of a period is computed. */
static inline size_t td_depthwise_place(size_t index, size_t lanes, size_t values) {
    size_t within = index % (lanes * values), block = within / (4 * values);
    return index - within + within / 4 % values * lanes + block * 4 + within % 4;
}

/* The word of the packed weights that holds the taps from `word * values` on for `place`. */
static inline size_t td_depthwise_word(size_t place, size_t word, size_t words, size_t stretch) {
    return (place / stretch * words + word) * stretch + place % stretch;
}

#endif
