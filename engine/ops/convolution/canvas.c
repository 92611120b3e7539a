#include "engine/ops/convolution/canvas.h"

#include <string.h>

static int64_t reach(const td_window_axis *axis, int64_t outputs) {
    return (outputs - 1) * axis->stride + (axis->size - 1) * axis->dilation + 1;
}

static td_status fail_size(td_prep *prep) {
    return td_fail(prep->error, TD_OVER_LIMIT, "its padded input is too large");
}

td_status td_canvas_lay(td_prep *prep, td_canvas *canvas) {
    const td_window_axis *x = &canvas->window.x;
    canvas->kernels = td_staging_for(prep->tier);
    canvas->phase_width = td_divide_up((size_t)reach(x, TD_MAX(x->output, 1)), canvas->phases);
    size_t bytes;
    if (!td_size_mul(canvas->phase_width, canvas->pixel_bytes, &bytes) || bytes > INT32_MAX)
        return fail_size(prep);
    canvas->phase_bytes = td_round_up(bytes, TD_ALIGNMENT);
    canvas->row_bytes = canvas->phase_bytes * canvas->phases;
    return TD_OK;
}

td_status td_canvas_bytes(td_prep *prep, const td_canvas *canvas, size_t rows, size_t *bytes) {
    size_t height = (size_t)reach(&canvas->window.y, (int64_t)rows);
    if (!td_size_mul(height, canvas->row_bytes, bytes) || *bytes > UINT32_MAX)
        return fail_size(prep);
    *bytes += TD_SLACK;
    return TD_OK;
}

static void paint_phase(const td_canvas *canvas, const td_staging *staging, const uint8_t *row,
                        size_t phase, uint8_t blank, uint8_t *to) {
    size_t pad = (size_t)canvas->window.x.pad, width = (size_t)canvas->window.x.input;
    size_t phases = canvas->phases, size = canvas->pixel_bytes, first = pad, end = pad + width;
    if (phases == 2) {
        first = (first + 1 - phase) / 2;
        end = (end + 1 - phase) / 2;
    } else if (phases > 2) {
        first = (first + phases - 1 - phase) / phases;
        end = (end + phases - 1 - phase) / phases;
    }
    first = TD_MIN(first, canvas->phase_width);
    end = TD_MIN(end, canvas->phase_width);
    if (first)
        memset(to, blank, first * size);
    if (first < end) {
        td_runs runs = {end - first, canvas->pixel_count, phases * canvas->x_pixel_bytes, size};
        if (phases == 1)
            runs = (td_runs){.runs = 1, .count = (end - first) * canvas->pixel_count};
        canvas->kernels->stage(staging,
                               row + (first * phases + phase - pad) * canvas->x_pixel_bytes,
                               to + first * size, &runs);
    }
    if (end < canvas->phase_width)
        memset(to + end * size, blank, (canvas->phase_width - end) * size);
}

void td_canvas_paint(const td_canvas *canvas, const td_staging *staging, const void *image,
                     size_t first, size_t end, uint8_t *to) {
    const td_window_axis *y = &canvas->window.y;
    size_t x_row_bytes = (size_t)canvas->window.x.input * canvas->x_pixel_bytes;
    uint8_t blank = staging->widens ? 0 : staging->zero;
    int64_t top = (int64_t)first * y->stride - y->pad;
    int64_t bottom = top + reach(y, (int64_t)(end - first));
    for (int64_t row = top; row < bottom; row++, to += canvas->row_bytes) {
        if (row < 0 || row >= y->input) {
            memset(to, blank, canvas->row_bytes);
            continue;
        }
        for (size_t phase = 0; phase < canvas->phases; phase++)
            paint_phase(canvas, staging, (const uint8_t *)image + (size_t)row * x_row_bytes, phase,
                        blank, to + phase * canvas->phase_bytes);
    }
}
