#include "engine/ops/resample/resample.h"

/* Pixels at this distance or more weigh nothing. */
static double radius_of(const td_filter *filter) {
    static const double units[] = {[TD_FILTER_LINEAR] = 1,
                                   [TD_FILTER_CUBIC] = 2,
                                   [TD_FILTER_BOX] = 0.5,
                                   [TD_FILTER_HAMMING] = 1,
                                   [TD_FILTER_LANCZOS] = 3};
    return filter->shape == TD_FILTER_AREA ? (filter->stretch + 1) / 2
                                           : filter->stretch * units[filter->shape];
}

static double sinc(double t) {
    return t == 0 ? 1 : sin(M_PI * t) / (M_PI * t);
}

static double weight_at(const td_filter *filter, double distance) {
    double t = distance / filter->stretch, a = filter->cubic_a;
    if (filter->shape == TD_FILTER_AREA)
        return fmin(radius_of(filter) - distance, fmin(filter->stretch, 1));
    if (filter->shape == TD_FILTER_LINEAR)
        return 1 - t;
    if (filter->shape == TD_FILTER_BOX)
        return 1;
    if (filter->shape == TD_FILTER_HAMMING)
        return sinc(t) * (0.54 + 0.46 * cos(M_PI * t));
    if (filter->shape == TD_FILTER_LANCZOS)
        return sinc(t) * sinc(t / 3);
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
