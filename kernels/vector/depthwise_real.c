#include "kernels/depthwise_real.h"

#include "kernels/vector/dot.h"

enum { MAX_PIXELS = 8, MAX_WIDTH = 7, MAX_SLIDING = TD_VECTOR_REGISTERS == 32 ? 5 : 3 };

#define EACH(i, count) TD_UNROLL for (ptrdiff_t i = 0; (i) < (count); (i)++)

/* A run of outputs whose windows start `stride` input pixels apart. With dilation and no stride,
 * every so many pixels of a row make such a run, with no dilation left in it. */
typedef struct line {
    const float *x;
    float *y;
    ptrdiff_t step; /* Floats from pixel to pixel. */
    ptrdiff_t x_width, y_width, pad;
} line;

/* ---- A tile of outputs at a time ---- */

/* A window width of 0 stands for any window, stride and dilation. */
typedef struct tile {
    ptrdiff_t pixels, width, stride;
    bool at_edge;
} tile;

TD_INLINE vf load_pixel(const line *on, const float *x, ptrdiff_t at, tile shape) {
    if (shape.at_edge && (size_t)at >= (size_t)on->x_width)
        return (vf){0};
    return vf_load(x + at * on->step);
}

/* Each input is loaded once for all the taps that meet it. */
TD_INLINE void add_known_row(const td_depthwise_row *row, const line *on, const float *x,
                             ptrdiff_t first, const float *weights, tile shape, vf *sums) {
    vf factors[MAX_WIDTH];
    EACH(tap, shape.width) factors[tap] = vf_load(weights + (size_t)tap * row->weight_stride);
    EACH(i, (shape.pixels - 1) * shape.stride + shape.width) {
        vf value = load_pixel(on, x, first + i, shape);
        EACH(tap, shape.width) {
            ptrdiff_t pixel = (i - tap) / shape.stride;
            if (i >= tap && (i - tap) % shape.stride == 0 && pixel < shape.pixels)
                sums[pixel] = vf_fma(value, factors[tap], sums[pixel]);
        }
    }
}

TD_INLINE void add_any_row(const td_depthwise_row *row, const line *on, const float *x,
                           ptrdiff_t first, const float *weights, tile shape, vf *sums) {
    for (ptrdiff_t tap = 0; tap < row->window_width; tap++, first += row->dilation) {
        vf factor = vf_load(weights + (size_t)tap * row->weight_stride);
        EACH(p, shape.pixels) {
            sums[p] = vf_fma(load_pixel(on, x, first + p * row->stride, shape), factor, sums[p]);
        }
    }
}

TD_INLINE void convolve_tile(const td_depthwise_row *row, const line *on, ptrdiff_t column,
                             tile shape) {
    ptrdiff_t first = column * (shape.width ? shape.stride : row->stride) - on->pad;
    ptrdiff_t pixels = shape.at_edge ? on->y_width - column : shape.pixels;
    vf min = vf_splat(row->min), max = vf_splat(row->max);
    for (size_t c = 0; c < row->channels; c += TD_LANES) {
        vf sums[MAX_PIXELS];
        EACH(p, shape.pixels) sums[p] = vf_load(row->bias + c);
        for (size_t r = 0; r < row->window_rows; r++) {
            const float *x = on->x + r * row->x_stride + c;
            const float *weights =
                row->weights + r * (size_t)row->window_width * row->weight_stride + c;
            if (shape.width)
                add_known_row(row, on, x, first, weights, shape, sums);
            else
                add_any_row(row, on, x, first, weights, shape, sums);
        }
        size_t bytes = sizeof(float) * TD_MIN(TD_LANES, row->channels - c);
        float *y = on->y + column * on->step + c;
        EACH(p, shape.pixels) {
            if (p < pixels)
                vb_store_piece(y + p * on->step, (vb)vf_clamp(sums[p], min, max), 0,
                               TD_VECTOR_BYTES, bytes);
        }
    }
}

TD_INLINE void convolve_line(const td_depthwise_row *row, line on, ptrdiff_t width,
                             ptrdiff_t stride) {
    ptrdiff_t span =
        (MAX_PIXELS - 1) * stride + (width ? width : (row->window_width - 1) * row->dilation + 1);
    for (ptrdiff_t column = 0; column < on.y_width; column += MAX_PIXELS) {
        ptrdiff_t first = column * stride - on.pad, left = on.y_width - column;
        if (left <= 2)
            convolve_tile(row, &on, column, (tile){2, width, stride, true});
        else if (first < 0 || first + span > on.x_width || left < MAX_PIXELS)
            convolve_tile(row, &on, column, (tile){MAX_PIXELS, width, stride, true});
        else
            convolve_tile(row, &on, column, (tile){MAX_PIXELS, width, stride, false});
    }
}

/* ---- Sliding along the row, with all the weights in registers ---- */

typedef struct window {
    ptrdiff_t rows, width, stride;
} window;

typedef struct slider {
    vf weights[MAX_SLIDING][MAX_SLIDING], bias;
    /* Of the windows that have begun, the youngest first. */
    vf sums[MAX_SLIDING];
} slider;

TD_INLINE ptrdiff_t open_windows(window shape) {
    return (shape.width + shape.stride - 1) / shape.stride;
}

/* Opens a window at column `at`, which `x` points to, and gives the oldest, now complete. */
TD_INLINE vf slide(slider *self, const line *on, const float *x, size_t x_stride, ptrdiff_t at,
                   window shape, bool at_edge) {
    const ptrdiff_t oldest = open_windows(shape) - 1;
    EACH(age, oldest) self->sums[oldest - age] = self->sums[oldest - age - 1];
    self->sums[0] = self->bias;
    EACH(column, shape.stride) {
        if (at_edge && (size_t)(at + column) >= (size_t)on->x_width)
            continue;
        EACH(r, shape.rows) {
            vi value = vi_settled(vi_load(x + column * on->step + (size_t)r * x_stride));
            EACH(age, oldest + 1) {
                ptrdiff_t tap = column + age * shape.stride;
                if (tap < shape.width)
                    self->sums[age] = vf_fma((vf)value, self->weights[r][tap], self->sums[age]);
            }
        }
    }
    return self->sums[oldest];
}

TD_INLINE void slide_channels(const td_depthwise_row *row, const line *on, size_t c, size_t bytes,
                              window shape) {
    slider self = {.bias = vf_load(row->bias + c)};
    const float *weights = row->weights + c;
    EACH(r, shape.rows) EACH(tap, shape.width) {
        self.weights[r][tap] = vf_load(weights);
        weights += row->weight_stride;
    }
    const vf min = vf_splat(row->min), max = vf_splat(row->max);
    const ptrdiff_t x_step = shape.stride * on->step;
    ptrdiff_t at = -on->pad, lead = (open_windows(shape) - 1) * shape.stride;
    ptrdiff_t end = at + lead + on->y_width * shape.stride;
    const float *x = on->x + c + at * on->step;
    float *y = on->y + c;
    EACH(i, open_windows(shape) - 1) {
        slide(&self, on, x, row->x_stride, at, shape, true);
        at += shape.stride, x += x_step;
    }
    ptrdiff_t inner_end = TD_MIN(end, on->x_width - shape.stride + 1);
    for (; at < inner_end; at += shape.stride, x += x_step, y += on->step) {
        vf sum = slide(&self, on, x, row->x_stride, at, shape, false);
        vb_store_piece(y, (vb)vf_clamp(sum, min, max), 0, TD_VECTOR_BYTES, bytes);
    }
    for (; at < end; at += shape.stride, x += x_step, y += on->step) {
        vf sum = slide(&self, on, x, row->x_stride, at, shape, true);
        vb_store_piece(y, (vb)vf_clamp(sum, min, max), 0, TD_VECTOR_BYTES, bytes);
    }
}

TD_INLINE void slide_line(const td_depthwise_row *row, line on, window shape) {
    size_t c = 0;
    for (; c + TD_LANES <= row->channels; c += TD_LANES)
        slide_channels(row, &on, c, TD_VECTOR_BYTES, shape);
    if (c < row->channels)
        slide_channels(row, &on, c, sizeof(float) * (row->channels - c), shape);
}

/* Near the top and the bottom of the image, a window may have too few rows to slide. */
TD_INLINE void convolve_known(const td_depthwise_row *job, const line *on, ptrdiff_t width,
                              ptrdiff_t stride) {
    const td_depthwise_row row = *job; /* A copy, which stores to y cannot change. */
    bool slides = width <= MAX_SLIDING && on->pad <= (width - 1) / stride * stride;
    if (slides && row.window_rows == (size_t)width)
        slide_line(&row, *on, (window){width, width, stride});
    else if (slides && row.window_rows == 2 && width == 3)
        slide_line(&row, *on, (window){2, width, stride});
    else
        convolve_line(&row, *on, width, stride);
}

typedef void line_fn(const td_depthwise_row *row, const line *on);

#define DEFINE_WINDOW(width, stride)                                                               \
    static void convolve_##width##_##stride(const td_depthwise_row *row, const line *on) {         \
        convolve_known(row, on, width, stride);                                                    \
    }
DEFINE_WINDOW(3, 1)
DEFINE_WINDOW(3, 2)
DEFINE_WINDOW(5, 1)
DEFINE_WINDOW(5, 2)
DEFINE_WINDOW(7, 1)

/* NULL if the row's window has no code of its own. */
static line_fn *known_window(const td_depthwise_row *row) {
    static line_fn *const by_width_and_stride[MAX_WIDTH + 1][2] = {
        [3] = {convolve_3_1, convolve_3_2},
        [5] = {convolve_5_1, convolve_5_2},
        [7] = {convolve_7_1}};
    if (row->window_width > MAX_WIDTH || row->stride > 2)
        return NULL;
    bool has_lines = row->dilation == 1 || (row->stride == 1 && row->pad % row->dilation == 0 &&
                                            row->dilation <= row->x_width);
    return has_lines ? by_width_and_stride[row->window_width][row->stride - 1] : NULL;
}

static void convolve(const td_depthwise_row *job) {
    const td_depthwise_row row = *job; /* A copy, which stores to y cannot change. */
    const ptrdiff_t channels = (ptrdiff_t)row.channels, spacing = row.dilation;
    line_fn *known = known_window(&row);
    if (!known) {
        convolve_line(&row, (line){row.x, row.y, channels, row.x_width, row.y_width, row.pad}, 0,
                      row.stride);
        return;
    }
    for (ptrdiff_t phase = 0; phase < TD_MIN(spacing, row.y_width); phase++) {
        line on = {
            .x = row.x + phase * channels,
            .y = row.y + phase * channels,
            .step = spacing * channels,
            .x_width = (row.x_width - phase + spacing - 1) / spacing,
            .y_width = (row.y_width - phase + spacing - 1) / spacing,
            .pad = row.pad / spacing,
        };
        known(job, &on);
    }
}

TD_TIER_KERNELS(depthwise_real) = {convolve};
