#include "media/audio/resampler.h"

#include <inttypes.h>
#include <speex/speex_resampler.h>

/* A windowed sinc that stops 100 dB, and is at half its height at 95% of the lower rate's range.
 * That is the nearest to soxr's "HQ", which librosa gives the models in training. */
enum { QUALITY = 7 };
/* The filter's length grows with the ratio. */
enum { MOST_RATIO = 1000 };
enum { BLOCK_FRAMES = 512 };

td_status td_resampled_length(const td_wav *wav, uint32_t rate, size_t *frames, td_error *error) {
    if (TD_MAX(wav->rate, rate) > (uint64_t)TD_MIN(wav->rate, rate) * MOST_RATIO)
        return td_fail(error, TD_INVALID,
                       "the WAV file is at %" PRIu32 " Hz, over %d times from the model's %" PRIu32,
                       wav->rate, MOST_RATIO, rate);
    /* To the nearest, so that a window's worth at another rate does not spill into the next. */
    size_t seconds = wav->frames / wav->rate, rest = wav->frames % wav->rate;
    *frames = TD_MAX(seconds * rate + (rest * rate + wav->rate / 2) / wav->rate, 1);
    return TD_OK;
}

static td_status filter_frames(td_resampler *self, size_t count, float *out, td_error *error) {
    float block[BLOCK_FRAMES * TD_MOST_SOUND_CHANNELS];
    while (count) {
        size_t first = TD_MIN(self->next_stored, self->wav.frames);
        size_t stored = TD_MIN(self->wav.frames - first, (size_t)BLOCK_FRAMES);
        TD_TRY(td_wav_decode(&self->wav, first, stored, self->channels, block, error));
        spx_uint32_t taken = stored ? (spx_uint32_t)stored : BLOCK_FRAMES;
        spx_uint32_t made = (spx_uint32_t)TD_MIN(count, (size_t)INT32_MAX);
        speex_resampler_process_interleaved_float(self->filter, stored ? block : NULL, &taken, out,
                                                  &made);
        self->next_stored += taken;
        out += made * self->channels;
        count -= made;
    }
    return TD_OK;
}

/* Begins a filter's reach before `first`, where a frame of each rate falls at the same time. */
static td_status seek(td_resampler *self, size_t first, td_error *error) {
    spx_uint32_t stored_in_period, made_in_period;
    speex_resampler_get_ratio(self->filter, &stored_in_period, &made_in_period);
    size_t reach = (size_t)speex_resampler_get_output_latency(self->filter) + 2;
    size_t periods = (first - TD_MIN(first, reach)) / made_in_period;
    self->next_stored = periods * stored_in_period;
    speex_resampler_skip_zeros(self->filter);
    float unused[BLOCK_FRAMES * TD_MOST_SOUND_CHANNELS];
    for (size_t at = periods * made_in_period; at < first; at += BLOCK_FRAMES)
        TD_TRY(filter_frames(self, TD_MIN(first - at, (size_t)BLOCK_FRAMES), unused, error));
    return TD_OK;
}

td_status td_resampler_open(td_resampler *self, const td_wav *wav, uint32_t rate, size_t channels,
                            size_t first, td_error *error) {
    *self = (td_resampler){
        .channels = channels == wav->channels ? channels : 1, .wav = *wav, .next_stored = first};
    TD_TRY(td_resampled_length(wav, rate, &self->frames_left, error));
    self->frames_left -= first;
    if (rate == wav->rate)
        return TD_OK;
    self->filter =
        speex_resampler_init((spx_uint32_t)self->channels, wav->rate, rate, QUALITY, NULL);
    return self->filter ? seek(self, first, error) : td_fail_memory(error);
}

td_status td_resampler_read(td_resampler *self, size_t count, float *out, td_error *error) {
    self->frames_left -= count;
    if (self->filter)
        return filter_frames(self, count, out, error);
    self->next_stored += count;
    return td_wav_decode(&self->wav, self->next_stored - count, count, self->channels, out, error);
}

void td_resampler_close(td_resampler *self) {
    if (self->filter)
        speex_resampler_destroy(self->filter);
    self->filter = NULL;
}
