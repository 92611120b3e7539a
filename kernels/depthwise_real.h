/* Float depthwise convolution, one output row at a time, straight from the input. */
#ifndef TD_KERNELS_DEPTHWISE_REAL_H
#define TD_KERNELS_DEPTHWISE_REAL_H

#include "kernels/output_stage.h"

typedef struct td_depthwise_row {
    /* The rows of the window that lie inside the image; there may be none. Strides count floats. */
    const float *x;
    size_t x_stride, window_rows;
    size_t channels;
    ptrdiff_t x_width, y_width;
    ptrdiff_t window_width, stride, dilation, pad;

    const float *weights; /* For those rows: by row, column and channel. */
    size_t weight_stride; /* From tap to tap. */
    const float *bias;
    float min, max;
    float *y;
} td_depthwise_row;

typedef struct td_depthwise_real_kernels {
    void (*convolve)(const td_depthwise_row *row);
} td_depthwise_real_kernels;

TD_DECLARE_KERNELS(depthwise_real);

#endif
