#include "kernels/depthwise_real.h"

#include "kernels/vector/dot.h"

enum { MAX_PIXELS = 8, MAX_WIDTH = 5 };

#define EACH(i, count) TD_UNROLL for (ptrdiff_t i = 0; (i) < (count); (i)++)

/* A run of outputs whose windows start `stride` input pixels apart. With dilation and no stride,
 * every so many pixels of a row make such a run, with no dilation left in it. */
typedef struct line {
    const float *x;
    float *y;
    ptrdiff_t step; /* Floats from pixel to pixel. */
    ptrdiff_t x_width, y_width, pad;
} line;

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

static void convolve_adjacent(const td_depthwise_row *row, const line *on) {
    if (row->window_width == 3 && row->stride == 1)
        convolve_line(row, *on, 3, 1);
    else if (row->window_width == 3)
        convolve_line(row, *on, 3, 2);
    else if (row->stride == 1)
        convolve_line(row, *on, 5, 1);
    else
        convolve_line(row, *on, 5, 2);
}

static void convolve(const td_depthwise_row *job) {
    const td_depthwise_row row = *job; /* A copy, which stores to y cannot change. */
    const ptrdiff_t channels = (ptrdiff_t)row.channels, spacing = row.dilation;
    bool is_known = (row.window_width == 3 || row.window_width == 5) &&
                    (row.stride == 1 || (row.stride == 2 && spacing == 1)) &&
                    row.pad % spacing == 0 && spacing <= row.x_width;
    if (!is_known) {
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
        convolve_adjacent(&row, &on);
    }
}

TD_TIER_KERNELS(depthwise_real) = {convolve};
