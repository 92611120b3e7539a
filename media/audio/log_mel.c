/* Whisper's frames are 400 samples, which is no power of two. So their spectrum is found as a
 * convolution with a chirp (Bluestein's method), for TD_FFT_LANES frames at a time. */
#include "media/audio/log_mel.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "engine/run/tier.h"
#include "kernels/fft.h"

enum { LANES = TD_FFT_LANES };

/* The bands end here whatever the rate. Powers are kept within this many decades of the highest. */
static const double top_hertz = 8000;
static const float least_log = -10, decades = 8;

typedef struct factor {
    float real, imaginary;
} factor;

/* A triangle over the bins from `first` on. */
typedef struct band {
    size_t first, count;
    float *weights;
} band;

typedef struct analyser {
    td_log_mel settings;
    size_t bins, points;
    const td_fft_kernels *fft;
    float *twiddles;
    factor *window; /* Hann's, times the chirp. */
    factor *filter; /* The transform of the chirp's conjugate, scaled for the way back. */
    band *bands;
    td_fft_point *frames, *product;
    float (*power)[LANES];
} analyser;

/* Slaney's scale is linear up to 1 kHz, which is 15 mels, and then takes 27 for a factor of 6.4. */
static double mels_of(double hertz) {
    return hertz < 1000 ? hertz * 15 / 1000 : 15 + 27 * log(hertz / 1000) / log(6.4);
}

static double hertz_of(double mels) {
    return mels < 15 ? mels * 1000 / 15 : 1000 * pow(6.4, (mels - 15) / 27);
}

/* Each has an area of 1. */
static bool make_bands(analyser *self, td_pool *pool) {
    uint32_t highest_hertz = self->settings.rate / 2;
    double mel_step = mels_of(top_hertz) / (double)(self->settings.bands + 1);
    double bin_step = TD_MAX(highest_hertz, 1) / (double)(self->bins - 1);
    for (size_t i = 0; i < self->settings.bands; i++) {
        double low = hertz_of((double)i * mel_step), peak = hertz_of((double)(i + 1) * mel_step);
        double high = hertz_of((double)(i + 2) * mel_step);
        band *made = &self->bands[i];
        made->first = TD_MIN((size_t)ceil(low / bin_step), self->bins);
        made->count = TD_MIN((size_t)ceil(high / bin_step), self->bins) - made->first;
        if (!(made->weights = TD_POOL_NEW(pool, float, made->count)))
            return false;
        for (size_t k = 0; k < made->count; k++) {
            double hertz = (double)(made->first + k) * bin_step;
            double height = fmin((hertz - low) / (peak - low), (high - hertz) / (high - peak));
            made->weights[k] = (float)(fmax(height, 0) * 2 / (high - low));
        }
    }
    return true;
}

static void make_chirps(analyser *self) {
    size_t size = self->settings.fft_size, points = self->points;
    for (size_t n = 0; n < size; n++) {
        double angle = M_PI * (double)(n * n % (2 * size)) / (double)size;
        double hann = 0.5 - 0.5 * cos(2 * M_PI * (double)n / (double)size);
        self->window[n] = (factor){(float)(hann * cos(angle)), (float)(-hann * sin(angle))};
        td_fft_point chirp = {{(float)cos(angle)}, {(float)sin(angle)}};
        self->frames[(points - n) % points] = chirp;
        if (n < self->bins)
            self->frames[n] = chirp;
    }
    self->fft->transform(self->frames, points, self->twiddles);
    for (size_t k = 0; k < points; k++) {
        const td_fft_point *bin = &self->frames[td_fft_position(k, points)];
        self->filter[k] = (factor){bin->real[0] / (float)points, bin->imaginary[0] / (float)points};
    }
}

static bool make_analyser(analyser *self, const td_log_mel *settings, td_pool *pool) {
    size_t bins = settings->fft_size / 2 + 1, points = 4;
    while (points < settings->fft_size + bins - 1)
        points *= 2;
    *self = (analyser){.settings = *settings,
                       .bins = bins,
                       .points = points,
                       .fft = td_fft_for(td_tier_in_use()),
                       .twiddles = TD_POOL_NEW(pool, float, 2 * (points + 1)),
                       .window = TD_POOL_NEW(pool, factor, settings->fft_size),
                       .filter = TD_POOL_NEW(pool, factor, points),
                       .bands = TD_POOL_NEW(pool, band, settings->bands),
                       .frames = TD_POOL_NEW(pool, td_fft_point, points),
                       .product = TD_POOL_NEW(pool, td_fft_point, points),
                       .power = td_pool_alloc(pool, bins, sizeof *self->power)};
    if (!self->twiddles || !self->window || !self->filter || !self->bands || !self->frames ||
        !self->product || !self->power)
        return false;
    td_fft_twiddles(points, self->twiddles);
    make_chirps(self);
    return make_bands(self, pool);
}

/* Frames are centred on their hops, and the sound is mirrored at its ends. */
static void gather_frames(const analyser *self, const float *samples, size_t length, size_t first,
                          size_t count) {
    size_t size = self->settings.fft_size, half = size / 2;
    for (size_t n = 0; n < size; n++) {
        float values[LANES] = {0};
        for (size_t lane = 0; lane < count; lane++) {
            size_t at = (first + lane) * self->settings.hop + n;
            at = at < half ? half - at : at - half;
            values[lane] = samples[at < length ? at : 2 * (length - 1) - at];
        }
        factor by = self->window[n];
        for (size_t lane = 0; lane < LANES; lane++) {
            self->frames[n].real[lane] = values[lane] * by.real;
            self->frames[n].imaginary[lane] = values[lane] * by.imaginary;
        }
    }
    memset(self->frames + size, 0, (self->points - size) * sizeof *self->frames);
}

static void conjugate_product(const td_fft_point *restrict x, factor by,
                              td_fft_point *restrict out) {
    for (size_t lane = 0; lane < LANES; lane++) {
        out->real[lane] = x->real[lane] * by.real - x->imaginary[lane] * by.imaginary;
        out->imaginary[lane] = -x->real[lane] * by.imaginary - x->imaginary[lane] * by.real;
    }
}

static void square(const td_fft_point *restrict x, float *restrict out) {
    for (size_t lane = 0; lane < LANES; lane++)
        out[lane] = x->real[lane] * x->real[lane] + x->imaginary[lane] * x->imaginary[lane];
}

/* The way back is a forward transform of the conjugate. What is then left to do, to conjugate again
 * and take off the chirp, changes no power. */
static void find_power(const analyser *self) {
    size_t points = self->points;
    self->fft->transform(self->frames, points, self->twiddles);
    for (size_t k = 0; k < points; k++)
        conjugate_product(&self->frames[td_fft_position(k, points)], self->filter[k],
                          &self->product[k]);
    self->fft->transform(self->product, points, self->twiddles);
    for (size_t k = 0; k < self->bins; k++)
        square(&self->product[td_fft_position(k, points)], self->power[k]);
}

/* Gives the highest. */
static float write_logs(const analyser *self, const band *over, size_t count, float *out) {
    float sums[LANES] = {0}, highest = least_log;
    for (size_t k = 0; k < over->count; k++)
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += over->weights[k] * self->power[over->first + k][lane];
    for (size_t lane = 0; lane < count; lane++) {
        out[lane] = sums[lane] > 0 ? logf(sums[lane]) * (float)M_LOG10E : least_log;
        highest = TD_MAX(highest, out[lane]);
    }
    return highest;
}

td_status td_log_mel_compute(const td_log_mel *settings, const float *samples, size_t length,
                             size_t sounding, float *out, td_error *error) {
    td_pool pool = {0};
    analyser self;
    if (!make_analyser(&self, settings, &pool)) {
        td_pool_clear(&pool);
        return td_fail_memory(error);
    }
    /* Most of a window is usually padding, whose frames need no work. */
    size_t frames = length / settings->hop;
    size_t heard = TD_MIN((sounding + settings->fft_size) / settings->hop + 1, frames);
    float highest = least_log;
    for (size_t first = 0; first < heard; first += LANES) {
        size_t count = TD_MIN(heard - first, (size_t)LANES);
        gather_frames(&self, samples, length, first, count);
        find_power(&self);
        for (size_t i = 0; i < settings->bands; i++) {
            float in_band = write_logs(&self, &self.bands[i], count, out + i * frames + first);
            highest = TD_MAX(highest, in_band);
        }
    }
    td_pool_clear(&pool);
    float lowest = TD_MAX(highest - decades, least_log);
    for (size_t i = 0; i < settings->bands; i++, out += frames)
        for (size_t frame = 0; frame < frames; frame++)
            out[frame] = ((frame < heard ? TD_MAX(out[frame], lowest) : lowest) + 4) / 4;
    return TD_OK;
}
