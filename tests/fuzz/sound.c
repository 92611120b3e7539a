/* An input is a sound file. It is read as each kind of model would have it. */
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "media/audio/samples.h"
#include "media/audio/sound_file.h"
#include "tests/fuzz/fuzz.h"

enum { RATE = 16000, WINDOW = 64 };

typedef struct taker {
    td_type type;
    td_shape shape;
    td_sound_recipe recipe;
} taker;

static const taker takers[] = {
    {TD_FP32, {1, {WINDOW}}, {.rate = RATE}},
    {TD_INT16, {3, {1, 2, WINDOW}}, {.rate = 8000}},
    {TD_FP32, {2, {1, 2 * WINDOW}}, {.rate = 22050, .channels = 2}},
    {TD_FP16, {2, {1, WINDOW}}, {.rate = RATE, .features = TD_SOUND_NORMALISED}},
    {TD_FP32,
     {3, {1, 4, 9}},
     {.rate = RATE, .features = TD_SOUND_LOG_MEL, .details = {.fft_size = 20, .hop = 7}}},
};

static void store_last_window(const td_wav *wav, const taker *model, fuzz_outcome *outcome) {
    td_error error;
    td_sound_layout layout;
    size_t frames;
    FUZZ_REQUIRE(td_sound_layout_of(&model->shape, &model->recipe, &layout));
    if (!fuzz_note_status(outcome, td_resampled_length(wav, model->recipe.rate, &frames, &error),
                          &error))
        return;
    td_resampler source;
    td_tensor tensor = {.type = model->type, .shape = layout.shape};
    td_status status = td_resampler_open(&source, wav, model->recipe.rate, layout.channels,
                                         (frames - 1) / layout.window * layout.window, &error);
    if (status == TD_OK)
        status = (tensor.data = td_alloc_padded(td_tensor_bytes(&tensor)))
                     ? td_sound_store(&source, &model->recipe, &layout, &tensor, &error)
                     : td_fail_memory(&error);
    if (fuzz_note_status(outcome, status, &error)) {
        FUZZ_REQUIRE(source.frames_left == 0);
        fuzz_note_tensor(outcome, &tensor);
        outcome->answers++;
    }
    td_resampler_close(&source);
    free(tensor.data);
}

static bool read_from(const td_wav *wav, size_t first, size_t count, float *out) {
    td_error error;
    td_resampler source;
    bool has_read = td_resampler_open(&source, wav, RATE, 1, first, &error) == TD_OK &&
                    td_resampler_read(&source, count, out, &error) == TD_OK;
    td_resampler_close(&source);
    return has_read;
}

/* A stream's windows each begin anew, and must be those of the whole. */
static void compare_starts(const td_wav *wav) {
    enum { MOST = 2000 };
    float whole[MOST], part[MOST];
    size_t frames;
    if (td_resampled_length(wav, RATE, &frames, &(td_error){0}) != TD_OK)
        return;
    frames = TD_MIN(frames, (size_t)MOST);
    size_t first = frames * 3 / 4;
    if (read_from(wav, 0, frames, whole) && read_from(wav, first, frames - first, part))
        for (size_t i = first; i < frames; i++)
            FUZZ_REQUIRE(whole[i] == part[i - first] || isnan(whole[i]));
}

void fuzz_sound(td_string input, unsigned variant, fuzz_outcome *outcome) {
    (void)variant;
    td_error error;
    td_wav wav;
    if (!fuzz_note_status(outcome, td_sound_file_open(input, &wav, &error), &error))
        return;
    FUZZ_REQUIRE(td_is_sound_file(input));
    FUZZ_REQUIRE(wav.frames * wav.channels * wav.sample_bytes <=
                 (size_t)(input.data + input.size - (const char *)wav.data));
    for (size_t i = 0; i < TD_COUNT_OF(takers); i++)
        store_last_window(&wav, &takers[i], outcome);
    compare_starts(&wav);
}
