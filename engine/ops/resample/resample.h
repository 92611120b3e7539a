/* Resizing by weighted sums, for the resize operators and for photos. Any thread may call. */
#ifndef TD_ENGINE_OPS_RESAMPLE_RESAMPLE_H
#define TD_ENGINE_OPS_RESAMPLE_RESAMPLE_H

#include "kernels/resize.h"

typedef struct td_extent {
    size_t height, width;
} td_extent;

/* Resizes dense rows of 8-bit pixels; no size is 0. An axis that shrinks is averaged by area, and
 * one that grows is interpolated between pixel centres. `input` has TD_SLACK after it. Every tier
 * gives the same bits. Fails only when memory is short. */
td_status td_resize_pixels(td_tier tier, const uint8_t *input, td_extent from, uint8_t *output,
                           td_extent to, size_t channels, td_error *error);

/* What an input pixel weighs, by its distance from the centre of an output pixel. */
typedef struct td_filter {
    enum { TD_FILTER_AREA, TD_FILTER_LINEAR, TD_FILTER_CUBIC } shape;
    double stretch;       /* How many input pixels one unit of the shape spans. */
    double cubic_a;       /* The cubic's slope at distance 1. */
    bool exclude_outside; /* Otherwise the image's edges repeat. */
} td_filter;

/* The most weights that td_filter_taps writes. */
size_t td_filter_reach(const td_filter *filter, size_t input);
/* The taps about `centre`, where input pixel i is at i. They point to `weights`, and sum to 1. */
td_taps td_filter_taps(const td_filter *filter, size_t input, double centre, float *weights);

#endif
