/* Fourier transforms of TD_FFT_LANES signals side by side, so that no butterfly crosses lanes.
 *
 * `twiddles` holds the real and imaginary parts of e^(-pi i k / points), for k from 0 to `points`,
 * which is a power of two. */
#ifndef TD_KERNELS_FFT_H
#define TD_KERNELS_FFT_H

#include <stddef.h>
#include <stdint.h>

#include "kernels/tier.h"

enum { TD_FFT_LANES = 16 };

/* One complex sample of each signal. */
typedef struct td_fft_point {
    float real[TD_FFT_LANES], imaginary[TD_FFT_LANES];
} td_fft_point;

typedef struct td_fft_kernels {
    /* In place, leaving the bins in bit-reversed order. */
    void (*transform)(td_fft_point *data, size_t points, const float *twiddles);
    /* Given the transform of real signals whose even samples went in as real parts and odd ones as
     * imaginary, writes the signals' own first `points` + 1 bins, in order. */
    void (*untangle)(const td_fft_point *data, size_t points, const float *twiddles,
                     td_fft_point *bins);
} td_fft_kernels;

TD_DECLARE_KERNELS(fft);

void td_fft_twiddles(size_t points, float *twiddles);

/* Where `transform` leaves a bin. Bin `points` is bin 0. */
static inline size_t td_fft_position(size_t bin, size_t points) {
    uint32_t bits = __builtin_bswap32((uint32_t)bin);
    bits = (bits & 0x0f0f0f0fu) << 4 | (bits >> 4 & 0x0f0f0f0fu);
    bits = (bits & 0x33333333u) << 2 | (bits >> 2 & 0x33333333u);
    bits = (bits & 0x55555555u) << 1 | (bits >> 1 & 0x55555555u);
    return (size_t)((uint64_t)bits * points >> 32);
}

#endif
