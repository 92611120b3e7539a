/* Turns samples into a model's input, and a model's output into samples. Any thread. */
#ifndef TD_MEDIA_AUDIO_SAMPLES_H
#define TD_MEDIA_AUDIO_SAMPLES_H

#include "engine/graph/tensor.h"
#include "media/audio/resampler.h"

typedef enum td_sound_features {
    TD_SOUND_WAVEFORM,   /* With full scale as 1. */
    TD_SOUND_NORMALISED, /* To a mean of 0 and a variance of 1, as for wav2vec2. */
    TD_SOUND_LOG_MEL,    /* Whisper's. */
} td_sound_features;

#define TD_SOUND_FEATURE_CHOICES "waveform|normalised|whisper"

/* What only a feature extractor's file says. Numbers that are 0 take their usual values. */
typedef struct td_sound_details {
    bool masks_padding; /* The padding is added after normalising, and not before. */
    /* For log-mel features. The window counts only where the input's shape is free. */
    size_t fft_size, hop, bands, window_seconds;
} td_sound_details;

/* How a model wants its sound. */
typedef struct td_sound_recipe {
    size_t rate;
    size_t channels; /* Of an input with no axis for them, in which they alternate. 0 means 1. */
    int features;    /* A td_sound_features. */
    td_sound_details details;
} td_sound_recipe;

/* How a tensor holds sounds. */
typedef struct td_sound_layout {
    td_shape shape; /* For one sound. Only the axis of time may be TD_ANY_SIZE. */
    int time_axis;
    bool has_batch; /* The first axis counts sounds. */
    bool is_planar; /* Each channel's samples lie together. */
    size_t channels;
    size_t window; /* The frames that it holds, or 0 for any number. */
} td_sound_layout;

/* Time is the last axis that is free or longer than any count of channels. A waveform is [T],
 * [N,T], [N,C,T], [N,T,C] or the like, and log-mel features are [N,bands,frames]. */
bool td_sound_layout_of(const td_shape *shape, const td_sound_recipe *recipe,
                        td_sound_layout *layout);

/* Floats and quantised values, and INT16 as 16-bit PCM. */
bool td_can_hold_sound(td_type type, const td_quant *quant, td_sound_features features);

/* Fills a tensor of the layout's shape with the source's next frames, and then with silence. */
td_status td_sound_store(td_resampler *source, const td_sound_recipe *recipe,
                         const td_sound_layout *layout, td_tensor *tensor, td_error *error);

/* The first `frames` of sound number `index` in a waveform tensor, as 16-bit PCM with its channels
 * in turn. Values beyond full scale are clipped. */
void td_sound_load(const td_tensor *tensor, const td_sound_layout *layout, size_t index,
                   size_t frames, int16_t *out);

#endif
