#include "kernels/depthwise_real.h"

#include <string.h>

static void convolve(const td_depthwise_row *row) {
    for (ptrdiff_t column = 0; column < row->y_width; column++) {
        float *y = row->y + (size_t)column * row->channels;
        memcpy(y, row->bias, row->channels * sizeof *y);
        const float *weights = row->weights;
        for (size_t tap_row = 0; tap_row < row->window_rows; tap_row++) {
            for (ptrdiff_t tap = 0; tap < row->window_width; tap++, weights += row->weight_stride) {
                ptrdiff_t at = column * row->stride - row->pad + tap * row->dilation;
                if (at < 0 || at >= row->x_width)
                    continue;
                const float *x = row->x + tap_row * row->x_stride + (size_t)at * row->channels;
                for (size_t c = 0; c < row->channels; c++)
                    y[c] += x[c] * weights[c];
            }
        }
        for (size_t c = 0; c < row->channels; c++)
            y[c] = td_clamp_real(y[c], row->min, row->max);
    }
}

const td_depthwise_real_kernels td_depthwise_real_c = {convolve};
