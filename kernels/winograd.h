/* The transforms of Winograd's minimal filtering for 3 by 3 float convolution. A tile of 2 by 2 or
 * 4 by 4 outputs is computed from (side + 2)^2 points, each of which is one matrix product over
 * the channels, in place of 9 products for every output. */
#ifndef TD_KERNELS_WINOGRAD_H
#define TD_KERNELS_WINOGRAD_H

#include "kernels/output_stage.h"

enum { TD_WINOGRAD_MAX_SPAN = 6, TD_WINOGRAD_ALIGNED = 16 };

/* One tile. Strides count floats. */
typedef struct td_winograd {
    size_t side; /* 2 or 4. */
    size_t channels;
    size_t row_stride, pixel_stride; /* Of the image. */
    /* The part of the tile that lies inside the image; input is 0 outside it. The image pointer is
     * at its first pixel, which for output is also the tile's. */
    size_t top, bottom, left, right;
    /* Each point has room for `channels` rounded up to TD_WINOGRAD_ALIGNED. */
    size_t point_stride;
    const float *bias; /* For output. */
    float min, max;
} td_winograd;

typedef struct td_winograd_kernels {
    void (*spread)(const td_winograd *tile, const float *image, float *points);
    void (*gather)(const td_winograd *tile, const float *points, float *image);
} td_winograd_kernels;

TD_DECLARE_KERNELS(winograd);

/* Side 2 interpolates at 0, 1, -1 and infinity. Side 4 does at 0, NEAR, -NEAR, FAR, -FAR and
 * infinity: these lose several times less to rounding than the textbook's 1 and 2. */
#define TD_WINOGRAD_NEAR 0.625f
#define TD_WINOGRAD_FAR 1.5f

/* The factor of tap `tap` in point `point`, along one axis. */
static inline double td_winograd_filter(size_t side, size_t point, size_t tap) {
    if (point == side + 1)
        return tap == 2;
    double near = side == 2 ? 1 : TD_WINOGRAD_NEAR, far = TD_WINOGRAD_FAR;
    if (point == 0)
        return tap ? 0 : side == 2 ? 1 : 1 / (near * near * far * far);
    double own = point <= 2 ? near : far, other = point <= 2 ? far : near;
    double power = tap == 0 ? 1 : tap == 2 ? own * own : point % 2 ? own : -own;
    return power / (side == 2 ? 2 : 2 * own * own * (own * own - other * other));
}

#endif
