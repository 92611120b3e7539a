#include "kernels/depthwise.h"

#include "kernels/vector/dot.h"

enum { MAX_VALUES = 4, MAX_ROWS = 4, SIDE = 3 };

/* One stretch of outputs, down all the rows of a job, so that its weights are loaded once. */
typedef struct strip {
    const uint8_t *x;
    const uint8_t *weights;
    uint8_t *y;
    size_t y_stride, count;
    vi bias[MAX_VALUES];
    vi_factors factors[MAX_VALUES];
    vb_narrower narrower;
} strip;

#define EACH(i, count) TD_UNROLL for (size_t i = 0; (i) < (count); (i)++)

/* Loads one word's worth of taps and zips them into `values` vectors. Those from `live` on have
 * weights of 0, so anything may stand in for them. */
TD_INLINE void load_zipped(const uint8_t *x, const size_t *taps, size_t live, size_t values,
                           vi *zipped) {
    vi loaded[MAX_VALUES] = {0};
    EACH(i, values) loaded[i] = i < live ? vi_load(x + taps[i]) : loaded[i - 1];
    EACH(half, 2) {
        if (values == 2) {
            zipped[half] = vi_zip_words(loaded[0], loaded[1], half);
        } else {
            vi first = vi_zip_bytes(loaded[0], loaded[1], half);
            vi second = vi_zip_bytes(loaded[2], loaded[3], half);
            EACH(quarter, 2) zipped[2 * half + quarter] = vi_zip_words(first, second, quarter);
        }
    }
}

TD_INLINE void store_sums(uint8_t *y, const vi *sums, size_t values, size_t count) {
    int32_t ordered[MAX_VALUES * TD_LANES];
    bool is_whole = count == values * TD_LANES;
    uint8_t *to = is_whole ? y : (uint8_t *)ordered;
    EACH(block, values * TD_LANES / 4) {
        memcpy(to + 16 * block,
               (const int32_t *)sums + td_depthwise_place(4 * block, TD_LANES, values), 16);
    }
    if (!is_whole)
        memcpy(y, ordered, 4 * count);
}

TD_INLINE void store_row(strip *at, const vi *sums, size_t values, scaling output) {
    vi scaled[MAX_VALUES];
    EACH(v, values) {
        scaled[v] =
            output == UNSCALED ? sums[v] : vi_apply_factors(sums[v], at->factors[v], output);
    }
    if (output == UNSCALED) {
        store_sums(at->y, scaled, values, at->count);
    } else if (values == 4) {
        vb bytes = vb_narrow(&at->narrower, scaled[0], scaled[1], scaled[2], scaled[3]);
        vb_store_piece(at->y, bytes, 0, TD_VECTOR_BYTES, at->count);
    } else {
        const vb_narrower *to = &at->narrower;
        vs words = vs_add_saturated(vi_pack_blocks(scaled[0], scaled[1]), to->zero_point);
        vb bytes = vb_min(vb_max(vs_pack_u8(words, words), to->min), to->max) ^ to->flip;
        vb_store_piece(at->y, bytes, 0, TD_VECTOR_BYTES / 2, at->count);
    }
    at->y += at->y_stride;
}

TD_INLINE void convolve_rows(const td_depthwise *job, strip *at, size_t rows, size_t values,
                             scaling output) {
    vi sums[MAX_ROWS][MAX_VALUES];
    EACH(r, rows) EACH(v, values) sums[r][v] = at->bias[v];
    const uint8_t *weights = at->weights;
    const size_t *taps = job->taps, *end = taps + job->words * values;
    do {
        EACH(r, rows) {
            vi zipped[MAX_VALUES];
            load_zipped(at->x + r * job->x_stride, taps, values, values, zipped);
            EACH(v, values) {
                sums[r][v] =
                    vi_dot(sums[r][v], zipped[v], vi_load(weights + v * TD_VECTOR_BYTES), values);
            }
        }
        weights += values * TD_VECTOR_BYTES;
    } while ((taps += values) != end);
    EACH(r, rows) EACH(v, values) sums[r][v] = vi_settled(sums[r][v]);
    EACH(r, rows) store_row(at, sums[r], values, output);
    at->x += rows * job->x_stride;
}

/* A row of a 3 by 3 window is one word of quads or two of pairs: four vectors either way. */
TD_INLINE void load_window_row(const uint8_t *x, const size_t *taps, size_t values, vi *zipped) {
    load_zipped(x, taps, SIDE, values, zipped);
    if (values == 2)
        load_zipped(x, taps + 2, 1, values, zipped + 2);
}

TD_INLINE void add_window_row(const strip *at, size_t tap_row, const vi *zipped, const vi *from,
                              vi *to, size_t values) {
    EACH(v, 4) {
        vi weights = vi_load(at->weights + (4 * tap_row + v) * TD_VECTOR_BYTES);
        to[v % values] = vi_dot(v < values ? from[v] : to[v % values], zipped[v], weights, values);
    }
}

/* Each input row is zipped once, and added to every output row whose window it is in. */
TD_INLINE void slide(const td_depthwise *job, strip *at, size_t stride, size_t values,
                     scaling output) {
    const size_t taps[SIDE] = {job->taps[0], job->taps[1], job->taps[2]};
    const size_t step = job->x_stride / stride;
    const uint8_t *x = at->x;
    vi zipped[4], older[MAX_VALUES], newer[MAX_VALUES], done[MAX_VALUES];
    load_window_row(x, taps, values, zipped);
    add_window_row(at, 0, zipped, at->bias, older, values);
    if (stride == 1) {
        load_window_row(x += step, taps, values, zipped);
        add_window_row(at, 1, zipped, older, older, values);
        add_window_row(at, 0, zipped, at->bias, newer, values);
    }
    for (size_t rows = job->rows; rows; rows--) {
        if (stride == 2) {
            load_window_row(x += step, taps, values, zipped);
            add_window_row(at, 1, zipped, older, older, values);
        }
        load_window_row(x += step, taps, values, zipped);
        add_window_row(at, 2, zipped, older, done, values);
        if (stride == 1)
            add_window_row(at, 1, zipped, newer, older, values);
        add_window_row(at, 0, zipped, at->bias, stride == 1 ? newer : older, values);
        store_row(at, done, values, output);
    }
}

TD_INLINE void convolve_strip(const td_depthwise *job, strip *at, size_t values, scaling output) {
    const size_t together = 8 / values;
    if (job->sliding_stride == 1) {
        slide(job, at, 1, values, output);
    } else if (job->sliding_stride == 2) {
        slide(job, at, 2, values, output);
    } else {
        size_t rows = job->rows;
        for (; rows >= together; rows -= together)
            convolve_rows(job, at, together, values, output);
        for (; rows; rows--)
            convolve_rows(job, at, 1, values, output);
    }
}

TD_INLINE void convolve_strips(const td_depthwise *job, size_t values, scaling output) {
    const size_t stretch = values * TD_LANES, y_size = output == UNSCALED ? 4 : 1;
    strip at = {.y_stride = job->count * y_size};
    if (output != UNSCALED)
        at.narrower = vb_narrower_of(job->requantiser);
    for (size_t start = 0; start < job->count; start += job->period) {
        size_t length = TD_MIN(job->period, job->count - start);
        for (size_t place = 0; place < length; place += stretch) {
            at.x = job->x + (start + place) * (4 / values);
            at.weights = (const uint8_t *)job->weights + 4 * place * job->words;
            at.y = (uint8_t *)job->y + (start + place) * y_size;
            at.count = TD_MIN(stretch, length - place);
            EACH(v, values) {
                size_t index = place + v * TD_LANES;
                at.bias[v] = vi_load(job->bias + index);
                if (output != UNSCALED)
                    at.factors[v] = vi_load_factors(job->requantiser, index, output);
            }
            convolve_strip(job, &at, values, output);
        }
    }
}

TD_INLINE void convolve_words(const td_depthwise *job, size_t values) {
    if (!job->requantiser)
        convolve_strips(job, values, UNSCALED);
    else if (job->requantiser->offsets)
        convolve_strips(job, values, LIFTED);
    else if (!job->requantiser->mantissas)
        convolve_strips(job, values, IN_FLOAT);
    else if (job->requantiser->is_rectified)
        convolve_strips(job, values, EXACT_RECTIFIED);
    else
        convolve_strips(job, values, EXACT);
}

static void convolve(const td_depthwise *job) {
    if (TD_HAS_QUADS && job->values == 4)
        convolve_words(job, 4);
    else
        convolve_words(job, 2);
}

TD_TIER_KERNELS(depthwise) = {TD_LANES, convolve};
