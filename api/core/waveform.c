#include "api/core/waveform.h"

#include <math.h>

#include "api/core/sound.h"

static bool layout_of(const td_request *request, const td_shape *shape, td_sound_layout *layout) {
    td_sound_recipe recipe = {.channels = request->model->declared.sound.channels};
    return td_sound_layout_of(shape, &recipe, layout);
}

bool td_gives_waveform(const td_request *request, int output) {
    const td_port *port = &request->exchange->signature->outputs[output];
    return !request->texts && !request->model->labels[request->schedule.signature][output].count &&
           td_can_hold_sound(port->type, &port->quant, TD_SOUND_WAVEFORM) &&
           td_sound_layout_of(&port->shape, &(td_sound_recipe){0}, &(td_sound_layout){0});
}

/* A model that takes sound gives it at the same rate, unless something says otherwise. */
static td_status find_rate(const td_request *request, size_t *rate, td_error *error) {
    const td_declared *declared = &request->model->declared;
    TD_TRY(td_sound_rate(request, TD_SETTING_OUTPUT_SAMPLE_RATE, rate, error));
    size_t asked = request->exchange->sounds.options.rate;
    if (*rate && asked && asked != *rate && !request->exchange->sounds.windows)
        return td_fail(error, TD_INVALID, "'sample_rate' is %zu, but model '%s' gives %zu", asked,
                       request->model->name, *rate);
    if (!*rate && (declared->sound.rate || asked))
        TD_TRY(td_sound_rate(request, TD_SETTING_SAMPLE_RATE, rate, error));
    return *rate ? TD_OK : td_fail_for_rate(request, TD_SETTING_OUTPUT_SAMPLE_RATE, error);
}

/* Where a window comes out as long as it went in, the padding of the last is dropped. */
static size_t frames_in_last(const td_sounds *sounds, size_t rate, size_t frames) {
    if (!sounds->windows || fabs(sounds->window_seconds * (double)rate - (double)frames) >= 0.5)
        return frames;
    const td_window *last = &sounds->windows[sounds->window_count - 1];
    return TD_MIN((size_t)llround((last->end - last->start) * (double)rate), frames);
}

td_status td_waveform_write(const td_request *request, int output, td_buffer *out,
                            td_error *error) {
    const td_signature *signature = request->exchange->signature;
    const td_sounds *sounds = &request->exchange->sounds;
    td_tensor tensor = request->outputs[output];
    tensor.quant = signature->outputs[output].quant;
    size_t rate, windows = TD_MAX(sounds->window_count, 1);
    TD_TRY(find_rate(request, &rate, error));

    td_shape one = tensor.shape;
    td_sound_layout layout;
    td_sound_layout_of(&signature->outputs[output].shape, &(td_sound_recipe){0}, &layout);
    if (one.rank > 1 && (windows > 1 || layout.has_batch))
        one.dims[0] = 1;
    if (!layout_of(request, &one, &layout))
        return td_fail(error, TD_INVALID, "output '%s' has shape %s, which is no waveform",
                       signature->outputs[output].name, td_shape_text(&tensor.shape).text);
    size_t count = td_tensor_count(&tensor) / td_shape_count(&layout.shape);
    if (count != windows || (sounds->windows && sounds->windows[windows - 1].file))
        return td_fail(error, TD_INVALID,
                       "a WAV file holds one sound, but output '%s' has shape %s; ask for one at a "
                       "time",
                       signature->outputs[output].name, td_shape_text(&tensor.shape).text);

    size_t last = frames_in_last(sounds, rate, layout.window);
    int16_t *samples;
    TD_TRY(td_wav_begin(out, rate, layout.channels, (windows - 1) * layout.window + last, &samples,
                        error));
    for (size_t i = 0; i < windows; i++)
        td_sound_load(&tensor, &layout, i, i + 1 < windows ? layout.window : last,
                      samples + i * layout.window * layout.channels);
    return TD_OK;
}
