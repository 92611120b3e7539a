/* Whisper's features: the logarithm of the power in each band of the mel scale, for overlapping
 * frames of a sound. Any thread. */
#ifndef TD_MEDIA_AUDIO_LOG_MEL_H
#define TD_MEDIA_AUDIO_LOG_MEL_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { TD_MOST_FFT_SIZE = 8192, TD_MOST_MEL_BANDS = 1024 };

/* None is 0. */
typedef struct td_log_mel {
    uint32_t rate;
    size_t fft_size; /* The samples in a frame: at least 2. */
    size_t hop;      /* From one frame to the next. */
    size_t bands;
} td_log_mel;

/* Writes a row of `length / hop` values for each band. There are over `fft_size / 2` samples, of
 * which those from `sounding` on are zeros. */
td_status td_log_mel_compute(const td_log_mel *settings, const float *samples, size_t length,
                             size_t sounding, float *out, td_error *error);

#endif
