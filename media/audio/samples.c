#include "media/audio/samples.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engine/run/cast.h"
#include "media/audio/log_mel.h"

/* Whisper's. */
enum {
    USUAL_RATE = 16000,
    USUAL_FFT_SIZE = 400,
    USUAL_HOP = 160,
    USUAL_BANDS = 80,
    USUAL_WINDOW_SECONDS = 30
};

static const float pcm_scale = 0x1p-15f;

static size_t or_else(size_t value, size_t usual) {
    return value ? value : usual;
}

static td_log_mel log_mel_of(const td_sound_recipe *recipe, int64_t bands) {
    return (td_log_mel){recipe->rate, or_else(recipe->details.fft_size, USUAL_FFT_SIZE),
                        or_else(recipe->details.hop, USUAL_HOP),
                        bands == TD_ANY_SIZE ? or_else(recipe->details.bands, USUAL_BANDS)
                                             : (size_t)bands};
}

static bool lay_out_log_mel(const td_sound_recipe *recipe, td_sound_layout *layout) {
    int rank = layout->shape.rank;
    if (rank != 2 && rank != 3)
        return false;
    int64_t *bands = &layout->shape.dims[rank - 2], *frames = bands + 1;
    td_log_mel mel = log_mel_of(recipe, *bands);
    size_t usual_window = or_else(recipe->details.window_seconds, USUAL_WINDOW_SECONDS) *
                          or_else(recipe->rate, USUAL_RATE);
    layout->has_batch = rank == 3;
    layout->time_axis = rank - 1;
    layout->window = *frames == TD_ANY_SIZE ? usual_window : (size_t)*frames * mel.hop;
    *bands = (int64_t)mel.bands;
    *frames = (int64_t)(layout->window / mel.hop);
    return mel.bands > 0 && mel.bands <= TD_MOST_MEL_BANDS && *frames > 0 &&
           mel.bands == or_else(recipe->details.bands, mel.bands) && layout->window > mel.fft_size;
}

static bool may_count_channels(int64_t size) {
    return size >= 1 && size <= TD_MOST_SOUND_CHANNELS;
}

static bool lay_out_waveform(const td_sound_recipe *recipe, td_sound_layout *layout) {
    int64_t *dims = layout->shape.dims;
    int rank = layout->shape.rank, time = rank - 1;
    while (time >= 0 && may_count_channels(dims[time]))
        time--;
    if (time < 0 || dims[time] == 0)
        return false;
    layout->time_axis = time;
    /* [2,T] is stereo far more often than it is a batch that is fixed at 2. */
    layout->has_batch = time > 0 && (rank > 2 || dims[0] != 2);
    for (int axis = layout->has_batch; axis < rank; axis++) {
        if (axis != time && dims[axis] == TD_ANY_SIZE && dims[time] == TD_ANY_SIZE)
            dims[axis] = 1;
        if (axis == time || dims[axis] == 1)
            continue;
        if (layout->channels > 1 || !may_count_channels(dims[axis]))
            return false;
        layout->channels = (size_t)dims[axis];
        layout->is_planar = axis < time;
    }
    size_t alternating = layout->channels == 1 ? or_else(recipe->channels, 1) : 1;
    layout->channels *= alternating;
    layout->window = dims[time] == TD_ANY_SIZE ? 0 : (size_t)dims[time] / alternating;
    return alternating == 1 || (alternating <= TD_MOST_SOUND_CHANNELS && dims[time] > 0 &&
                                (size_t)dims[time] % alternating == 0);
}

bool td_sound_layout_of(const td_shape *shape, const td_sound_recipe *recipe,
                        td_sound_layout *layout) {
    *layout = (td_sound_layout){.shape = *shape, .channels = 1};
    bool is_log_mel = recipe->features == TD_SOUND_LOG_MEL;
    if (!(is_log_mel ? lay_out_log_mel : lay_out_waveform)(recipe, layout))
        return false;
    if (layout->has_batch)
        layout->shape.dims[0] = 1;
    return true;
}

static bool is_pcm(td_type type, const td_quant *quant) {
    return type == TD_INT16 && !quant->count;
}

bool td_can_hold_sound(td_type type, const td_quant *quant, td_sound_features features) {
    if (is_pcm(type, quant))
        return features == TD_SOUND_WAVEFORM;
    return td_types[type].is_float ? td_can_cast(TD_FP32, type)
                                   : td_is_quantised(type, quant) && quant->count == 1;
}

static void normalise(float *samples, size_t count) {
    double sum = 0, squares = 0;
    for (size_t i = 0; i < count; i++)
        sum += samples[i];
    double mean = sum / (double)count;
    for (size_t i = 0; i < count; i++)
        squares += (samples[i] - mean) * (samples[i] - mean);
    double scale = 1 / sqrt(squares / (double)count + 1e-7);
    for (size_t i = 0; i < count; i++)
        samples[i] = (float)((samples[i] - mean) * scale);
}

/* Where a sample lies among those of one sound. */
static size_t place_of(const td_sound_layout *layout, size_t frames, size_t frame, size_t channel) {
    return layout->is_planar ? channel * frames + frame : frame * layout->channels + channel;
}

/* One channel goes to each. */
static void spread(const float *samples, size_t channels, size_t frames,
                   const td_sound_layout *layout, float *out) {
    for (size_t channel = 0; channel < layout->channels; channel++)
        for (size_t frame = 0; frame < frames; frame++)
            out[place_of(layout, frames, frame, channel)] =
                samples[frame * channels + channel % channels];
}

static td_status cast(const float *values, const td_tensor *tensor, td_error *error) {
    static const int32_t zero_point = 0;
    td_tensor to = *tensor;
    if (is_pcm(to.type, &to.quant))
        to.quant = (td_quant){.count = 1, .scales = &pcm_scale, .zero_points = &zero_point};
    if (to.type != TD_FP32)
        return td_cast(&(td_tensor){.type = TD_FP32, .data = (void *)values}, &to, error);
    memcpy(to.data, values, td_tensor_bytes(&to));
    return TD_OK;
}

/* `samples` has `frames` of `channels`, of which the first `sounding` are not padding. */
static td_status store_features(const float *samples, size_t channels, size_t frames,
                                size_t sounding, const td_sound_recipe *recipe,
                                const td_sound_layout *layout, td_tensor *tensor, td_error *error) {
    bool is_log_mel = recipe->features == TD_SOUND_LOG_MEL;
    if (!is_log_mel && layout->channels == 1)
        return cast(samples, tensor, error);
    float *values = td_alloc_padded(td_tensor_count(tensor) * sizeof *values);
    if (!values)
        return td_fail_memory(error);
    td_status status = TD_OK;
    if (is_log_mel) {
        td_log_mel mel = log_mel_of(recipe, layout->shape.dims[layout->time_axis - 1]);
        status = td_log_mel_compute(&mel, samples, frames, sounding, values, error);
    } else {
        spread(samples, channels, frames, layout, values);
    }
    if (status == TD_OK)
        status = cast(values, tensor, error);
    free(values);
    return status;
}

td_status td_sound_store(td_resampler *source, const td_sound_recipe *recipe,
                         const td_sound_layout *layout, td_tensor *tensor, td_error *error) {
    size_t frames = or_else(layout->window, (size_t)tensor->shape.dims[layout->time_axis]);
    size_t sounding = TD_MIN(frames, source->frames_left), channels = source->channels;
    float *samples = td_alloc_padded(frames * channels * sizeof *samples);
    if (!samples)
        return td_fail_memory(error);
    td_status status = td_resampler_read(source, sounding, samples, error);
    if (status == TD_OK) {
        memset(samples + sounding * channels, 0, (frames - sounding) * channels * sizeof *samples);
        if (recipe->features == TD_SOUND_NORMALISED)
            normalise(samples, (recipe->details.masks_padding ? sounding : frames) * channels);
        status = store_features(samples, channels, frames, sounding, recipe, layout, tensor, error);
    }
    free(samples);
    return status;
}

void td_sound_load(const td_tensor *tensor, const td_sound_layout *layout, size_t index,
                   size_t frames, int16_t *out) {
    size_t count = td_shape_count(&layout->shape), first = index * count;
    double scale = is_pcm(tensor->type, &tensor->quant) ? 1 : td_tensor_scale(tensor) / pcm_scale;
    int32_t zero_point = td_tensor_zero_point(tensor);
    for (size_t frame = 0; frame < frames; frame++) {
        for (size_t channel = 0; channel < layout->channels; channel++) {
            size_t at = first + place_of(layout, layout->window, frame, channel);
            double stored = tensor->type == TD_FP32 ? ((const float *)tensor->data)[at]
                                                    : td_tensor_real(tensor, at);
            double value = (stored - zero_point) * scale;
            *out++ = isnan(value) ? 0 : (int16_t)lrint(TD_CLAMP(value, INT16_MIN, INT16_MAX));
        }
    }
}
