#include <math.h>
#include <string.h>

#include "kernels/fft.h"
#include "tests/kernels/check.h"

static const size_t point_floats = sizeof(td_fft_point) / sizeof(float);

static const float *twiddles_for(size_t points) {
    float *twiddles = check_reals(2 * (points + 1), 0, 1);
    td_fft_twiddles(points, twiddles);
    return twiddles;
}

static void compare(td_tier tier) {
    size_t points = (size_t)1 << check_int(0, 7), bytes = points * sizeof(td_fft_point);
    const float *twiddles = twiddles_for(points);
    float reach = 1 / sqrtf((float)points);
    const void *signals = check_reals(points * point_floats, -reach, reach);
    void *expected = memcpy(check_output(bytes), signals, bytes);
    void *actual = memcpy(check_output(bytes), signals, bytes);
    td_fft_c.transform(expected, points, twiddles);
    td_fft_for(tier)->transform(actual, points, twiddles);
    check_close(expected, actual, points * point_floats, 2e-6f, "transform of %zu", points);

    expected = check_output(bytes + sizeof(td_fft_point));
    actual = check_output(bytes + sizeof(td_fft_point));
    td_fft_c.untangle(signals, points, twiddles, expected);
    td_fft_for(tier)->untangle(signals, points, twiddles, actual);
    check_close(expected, actual, (points + 1) * point_floats, 1e-6f, "untangle %zu", points);
}

static void time_all(td_tier tier) {
    const size_t points = 256, samples = points * TD_FFT_LANES;
    const td_fft_kernels *kernels = td_fft_for(tier);
    const float *twiddles = twiddles_for(points);
    /* Zeros, because anything else would grow without bound. */
    void *data = check_reals(points * point_floats, 0, 0);
    void *bins = check_output((points + 1) * sizeof(td_fft_point));
    CHECK_TIME("transform", samples, kernels->transform(data, points, twiddles));
    CHECK_TIME("untangle", samples, kernels->untangle(data, points, twiddles, bins));
}

CHECK_FAMILY(fft, compare, time_all)
