/* The passes of resizing an image, one axis at a time, through rows of floats. Those rows have
 * TD_SLACK after them that may be written too. Nothing is fused, so every tier gives the same bits.
 */
#ifndef TD_KERNELS_RESIZE_H
#define TD_KERNELS_RESIZE_H

#include "kernels/elements.h"

/* An output pixel that is first + (second - first) * weight. */
typedef struct td_blend {
    uint32_t first, second;
    float weight;
} td_blend;

/* An output pixel that is a weighted sum of `count` neighbours, at least one. */
typedef struct td_taps {
    uint32_t first, count;
    const float *weights;
} td_taps;

/* `storage` is that of the image. Integer results are rounded with ties to even, and saturated. */
typedef struct td_resize_kernels {
    void (*blend_columns)(td_storage storage, const void *row, const td_blend *columns,
                          size_t width, size_t channels, float *blended);
    void (*blend_rows)(td_storage storage, const float *first, const float *second, float weight,
                       size_t count, void *row);
    /* A quantised row from the two that it lies between, as TFLite's reference rounds it: all four
     * corners at once, with ties away from zero. For signed storage, weights are in 1024ths. */
    void (*blend_corners)(td_storage storage, const void *top, const void *bottom, float down,
                          const td_blend *columns, size_t width, size_t channels, void *row);
    /* Takes `count` elements of each row. Rows are `stride` elements apart. */
    void (*filter_rows)(td_storage storage, const void *image, td_taps rows, size_t stride,
                        size_t count, float *filtered);
    void (*filter_columns)(td_storage storage, const float *filtered, const td_taps *columns,
                           size_t width, size_t channels, void *row);
    /* As filter_columns, for up to four 8-bit channels. Each pixel is `step` after the last and has
     * its first channel in its lowest byte. Its other bytes are 0. */
    void (*filter_pixels)(const float *filtered, const td_taps *columns, size_t width,
                          size_t channels, uint32_t *pixels, ptrdiff_t step);
    /* (value - mean) / std, for the byte that lies `shift` bits up in each such pixel. */
    void (*normalise_channel)(const uint32_t *pixels, size_t count, int shift, float mean,
                              float std, float *plane);
} td_resize_kernels;

TD_DECLARE_KERNELS(resize);

#endif
