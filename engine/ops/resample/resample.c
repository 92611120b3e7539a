#include "engine/ops/resample/resample.h"

#include <stdlib.h>

#include "base/memory.h"

/* Pixels at this distance or more weigh nothing. */
static double radius_of(const td_filter *filter) {
    return filter->shape == TD_FILTER_AREA
               ? (filter->stretch + 1) / 2
               : filter->stretch * (filter->shape == TD_FILTER_CUBIC ? 2 : 1);
}

static double weight_at(const td_filter *filter, double distance) {
    double t = distance / filter->stretch, a = filter->cubic_a;
    if (filter->shape == TD_FILTER_AREA)
        return fmin(radius_of(filter) - distance, fmin(filter->stretch, 1));
    if (filter->shape == TD_FILTER_LINEAR)
        return 1 - t;
    return t < 1 ? ((a + 2) * t - (a + 3)) * t * t + 1 : a * (t - 1) * (t - 2) * (t - 2);
}

size_t td_filter_reach(const td_filter *filter, size_t input) {
    return (size_t)fmin(2 * radius_of(filter) + 2, (double)input);
}

td_taps td_filter_taps(const td_filter *filter, size_t input, double centre, float *weights) {
    int64_t edge = (int64_t)input - 1;
    int64_t low = (int64_t)floor(centre - radius_of(filter)) + 1;
    int64_t high = (int64_t)ceil(centre + radius_of(filter)) - 1;
    int64_t first = TD_CLAMP(low, 0, edge), count = TD_CLAMP(high, first, edge) - first + 1;
    for (int64_t k = 0; k < count; k++)
        weights[k] = 0;
    double total = 0;
    for (int64_t i = low; i <= high; i++) {
        if (filter->exclude_outside && (i < 0 || i > edge))
            continue;
        double weight = weight_at(filter, fabs((double)i - centre));
        weights[TD_CLAMP(i, 0, edge) - first] += (float)weight;
        total += weight;
    }
    for (int64_t k = 0; k < count; k++)
        weights[k] = total != 0 ? (float)(weights[k] / total) : k == 0;
    return (td_taps){(uint32_t)first, (uint32_t)count, weights};
}

static td_filter photo_filter(size_t input, size_t output) {
    /* A box of one pixel is the same as linear interpolation. */
    return (td_filter){.shape = TD_FILTER_AREA, .stretch = fmax((double)input / (double)output, 1)};
}

static double photo_centre(size_t input, size_t output, size_t position) {
    return ((double)position + 0.5) * (double)input / (double)output - 0.5;
}

td_status td_resize_pixels(td_tier tier, const uint8_t *input, td_extent from, uint8_t *output,
                           td_extent to, size_t channels, td_error *error) {
    td_filter down = photo_filter(from.height, to.height);
    td_filter along = photo_filter(from.width, to.width);
    size_t reach = td_filter_reach(&along, from.width), row_size = from.width * channels;
    size_t floats = to.width * reach + td_filter_reach(&down, from.height) + row_size;
    /* The kernels write past the end of `row`. */
    td_taps *columns =
        td_alloc_padded(to.width * sizeof(td_taps) + floats * sizeof(float) + TD_SLACK);
    if (!columns)
        return td_fail_memory(error);
    float *weights = (float *)(columns + to.width), *row = weights + floats - row_size;
    for (size_t x = 0; x < to.width; x++, weights += reach)
        columns[x] =
            td_filter_taps(&along, from.width, photo_centre(from.width, to.width, x), weights);

    const td_resize_kernels *kernels = td_resize_for(tier);
    for (size_t y = 0; y < to.height; y++, output += to.width * channels) {
        td_taps rows =
            td_filter_taps(&down, from.height, photo_centre(from.height, to.height, y), weights);
        kernels->filter_rows(TD_STORED_U8, input, rows, row_size, row);
        kernels->filter_columns(TD_STORED_U8, row, columns, to.width, channels, output);
    }
    free(columns);
    return TD_OK;
}
