/* Reads a WAV file from any point on, at another rate. A sample is the same whichever point the
 * reading began at. One thread at a time. */
#ifndef TD_MEDIA_AUDIO_RESAMPLER_H
#define TD_MEDIA_AUDIO_RESAMPLER_H

#include "media/audio/wav.h"

enum { TD_MOST_SOUND_CHANNELS = 8, TD_HIGHEST_SAMPLE_RATE = 1000000 };

typedef struct td_resampler {
    size_t channels;
    size_t frames_left;

    /* The rest is private. */
    td_wav wav;
    size_t next_stored; /* It passes the file's end, after which there is silence. */
    struct SpeexResamplerState_ *filter; /* NULL if the rates are the same. */
} td_resampler;

/* How many frames the file has at `rate`: at least 1. Fails if the rates are too far apart. */
td_status td_resampled_length(const td_wav *wav, uint32_t rate, size_t *frames, td_error *error);

/* Starts at frame `first` of those. It gives the file's channels if there are as many as
 * `channels`, and otherwise one, their mean. Close it whether this succeeds or not. */
td_status td_resampler_open(td_resampler *resampler, const td_wav *wav, uint32_t rate,
                            size_t channels, size_t first, td_error *error);
/* Writes the next `count` frames, which are at most those that are left. */
td_status td_resampler_read(td_resampler *resampler, size_t count, float *out, td_error *error);
void td_resampler_close(td_resampler *resampler);

#endif
