#include "kernels/fft.h"
#include "kernels/vector/simd.h"

typedef struct vc {
    vf real, imaginary;
} vc;

TD_INLINE vc load(const td_fft_point *point, size_t lane) {
    return (vc){vf_load(point->real + lane), vf_load(point->imaginary + lane)};
}

TD_INLINE void store(td_fft_point *point, size_t lane, vc value) {
    vf_store(point->real + lane, value.real);
    vf_store(point->imaginary + lane, value.imaginary);
}

TD_INLINE vc plus(vc a, vc b) {
    return (vc){a.real + b.real, a.imaginary + b.imaginary};
}

TD_INLINE vc minus(vc a, vc b) {
    return (vc){a.real - b.real, a.imaginary - b.imaginary};
}

TD_INLINE vc times(vc a, vc b) {
    return (vc){vf_fma(a.real, b.real, -(a.imaginary * b.imaginary)),
                vf_fma(a.real, b.imaginary, a.imaginary * b.real)};
}

TD_INLINE vc times_minus_i(vc a) {
    return (vc){a.imaginary, -a.real};
}

TD_INLINE vc conjugate(vc a) {
    return (vc){a.real, -a.imaginary};
}

TD_INLINE vc splat(const float *twiddle) {
    return (vc){vf_splat(twiddle[0]), vf_splat(twiddle[1])};
}

/* Two stages in one pass over the data. */
TD_INLINE void butterfly_4(td_fft_point *at, size_t quarter, vc once, vc twice) {
    for (size_t lane = 0; lane < TD_FFT_LANES; lane += TD_LANES) {
        vc a = load(at, lane), b = load(at + quarter, lane);
        vc c = load(at + 2 * quarter, lane), d = load(at + 3 * quarter, lane);
        vc first = plus(a, c), second = plus(b, d);
        vc third = times(minus(a, c), once), fourth = times_minus_i(times(minus(b, d), once));
        store(at, lane, plus(first, second));
        store(at + quarter, lane, times(minus(first, second), twice));
        store(at + 2 * quarter, lane, plus(third, fourth));
        store(at + 3 * quarter, lane, times(minus(third, fourth), twice));
    }
}

static void transform(td_fft_point *data, size_t points, const float *twiddles) {
    size_t span = points;
    for (size_t stride = 4; span >= 4; span /= 4, stride *= 4)
        for (size_t first = 0; first < points; first += span)
            for (size_t k = 0; k < span / 4; k++)
                butterfly_4(data + first + k, span / 4, splat(twiddles + k * stride),
                            splat(twiddles + 2 * k * stride));
    for (size_t first = 0; span == 2 && first < points; first += 2) {
        for (size_t lane = 0; lane < TD_FFT_LANES; lane += TD_LANES) {
            vc a = load(data + first, lane), b = load(data + first + 1, lane);
            store(data + first, lane, plus(a, b));
            store(data + first + 1, lane, minus(a, b));
        }
    }
}

TD_INLINE vc halved(vc a) {
    return (vc){a.real * 0.5f, a.imaginary * 0.5f};
}

static void untangle(const td_fft_point *data, size_t points, const float *twiddles,
                     td_fft_point *bins) {
    for (size_t k = 0; k <= points / 2; k++) {
        const td_fft_point *low = data + td_fft_position(k, points);
        const td_fft_point *high = data + td_fft_position(points - k, points);
        vc twiddle = splat(twiddles + 2 * k);
        for (size_t lane = 0; lane < TD_FFT_LANES; lane += TD_LANES) {
            vc a = halved(load(low, lane)), b = conjugate(halved(load(high, lane)));
            vc even = plus(a, b), odd = times(times_minus_i(minus(a, b)), twiddle);
            store(bins + k, lane, plus(even, odd));
            store(bins + points - k, lane, conjugate(minus(even, odd)));
        }
    }
}

TD_TIER_KERNELS(fft) = {transform, untangle};
