/* A band of an NHWC image, staged in scratch with its padding around it, so that kernels need no
 * borders. It never changes once laid out, and any thread may paint its own copy. */
#ifndef TD_ENGINE_OPS_CONVOLUTION_CANVAS_H
#define TD_ENGINE_OPS_CONVOLUTION_CANVAS_H

#include "engine/ops/common/common.h"
#include "kernels/staging.h"

typedef struct td_canvas {
    /* Given. */
    td_window window;
    size_t x_pixel_bytes;
    size_t pixel_count; /* In the staging kernel's units. */
    size_t pixel_bytes; /* Once staged. */
    /* Columns are grouped by their remainder modulo this: 1, or the stride. */
    size_t phases;

    /* Derived. */
    const td_staging_kernels *kernels;
    size_t phase_width;
    size_t phase_bytes, row_bytes;
} td_canvas;

td_status td_canvas_lay(td_prep *prep, td_canvas *canvas);

/* The scratch that the windows of this many output rows take. */
td_status td_canvas_bytes(td_prep *prep, const td_canvas *canvas, size_t rows, size_t *bytes);

/* Where a tap of the first window is. */
static inline size_t td_canvas_tap(const td_canvas *canvas, size_t y, size_t x) {
    size_t column = x * (size_t)canvas->window.x.dilation;
    return y * (size_t)canvas->window.y.dilation * canvas->row_bytes +
           column % canvas->phases * canvas->phase_bytes +
           column / canvas->phases * canvas->pixel_bytes;
}

/* Stages what output rows `first` up to `end` of the image read. */
void td_canvas_paint(const td_canvas *canvas, const td_staging *staging, const void *image,
                     size_t first, size_t end, uint8_t *to);

#endif
