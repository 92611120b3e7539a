/* Resizing by weighted sums, for the resize operators and for photos. Any thread may call. */
#ifndef TD_ENGINE_OPS_RESAMPLE_RESAMPLE_H
#define TD_ENGINE_OPS_RESAMPLE_RESAMPLE_H

#include "kernels/resize.h"

/* What an input pixel weighs, by its distance from the centre of an output pixel. */
typedef struct td_filter {
    enum {
        TD_FILTER_AREA,
        TD_FILTER_LINEAR,
        TD_FILTER_CUBIC,
        TD_FILTER_BOX,
        TD_FILTER_HAMMING,
        TD_FILTER_LANCZOS
    } shape;
    double stretch;       /* How many input pixels one unit of the shape spans. */
    double cubic_a;       /* The cubic's slope at distance 1. */
    bool exclude_outside; /* Otherwise the image's edges repeat. */
} td_filter;

/* The most weights that td_filter_taps writes. */
size_t td_filter_reach(const td_filter *filter, size_t input);
/* The taps about `centre`, where input pixel i is at i. They point to `weights`, and sum to 1. */
td_taps td_filter_taps(const td_filter *filter, size_t input, double centre, float *weights);

#endif
