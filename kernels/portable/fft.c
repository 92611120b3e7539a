#include "kernels/fft.h"

#include <math.h>

void td_fft_twiddles(size_t points, float *twiddles) {
    for (size_t k = 0; k <= points; k++) {
        double angle = -M_PI * (double)k / (double)points;
        twiddles[2 * k] = (float)cos(angle);
        twiddles[2 * k + 1] = (float)sin(angle);
    }
}

static void butterfly(td_fft_point *a, td_fft_point *b, const float *twiddle) {
    for (size_t lane = 0; lane < TD_FFT_LANES; lane++) {
        float real = a->real[lane] - b->real[lane];
        float imaginary = a->imaginary[lane] - b->imaginary[lane];
        a->real[lane] += b->real[lane];
        a->imaginary[lane] += b->imaginary[lane];
        b->real[lane] = real * twiddle[0] - imaginary * twiddle[1];
        b->imaginary[lane] = real * twiddle[1] + imaginary * twiddle[0];
    }
}

static void transform(td_fft_point *data, size_t points, const float *twiddles) {
    for (size_t half = points / 2, stride = 4; half; half /= 2, stride *= 2)
        for (size_t first = 0; first < points; first += 2 * half)
            for (size_t k = 0; k < half; k++)
                butterfly(&data[first + k], &data[first + k + half], twiddles + k * stride);
}

static void untangle(const td_fft_point *data, size_t points, const float *twiddles,
                     td_fft_point *bins) {
    for (size_t k = 0; k <= points; k++) {
        const td_fft_point *a = &data[td_fft_position(k, points)];
        const td_fft_point *b = &data[td_fft_position(points - k, points)];
        float cosine = twiddles[2 * k], sine = twiddles[2 * k + 1];
        for (size_t lane = 0; lane < TD_FFT_LANES; lane++) {
            /* Twice the transforms of the even samples and of the odd ones. */
            float even_real = a->real[lane] + b->real[lane];
            float even_imaginary = a->imaginary[lane] - b->imaginary[lane];
            float odd_real = a->imaginary[lane] + b->imaginary[lane];
            float odd_imaginary = b->real[lane] - a->real[lane];
            bins[k].real[lane] = (even_real + odd_real * cosine - odd_imaginary * sine) / 2;
            bins[k].imaginary[lane] =
                (even_imaginary + odd_real * sine + odd_imaginary * cosine) / 2;
        }
    }
}

const td_fft_kernels td_fft_c = {transform, untangle};
