/* What models say of sound: the feature extractors of transformers, Piper's voices, and the
 * properties of a model's own file. */
#include "media/audio/log_mel.h"
#include "media/declared/readers.h"

enum { LONGEST_WINDOW_SECONDS = 3600 };

typedef struct extractor_class {
    const char *name;
    td_sound_features features;
    bool normalises; /* Unless its file says otherwise. */
} extractor_class;

/* Early files name no class. Those that have one value for each step are wav2vec2's kind. */
static const extractor_class classes[] = {
    {"", TD_SOUND_WAVEFORM, false},
    {"Wav2Vec2FeatureExtractor", TD_SOUND_WAVEFORM, true},
    {"SpeechT5FeatureExtractor", TD_SOUND_WAVEFORM, false},
    {"EncodecFeatureExtractor", TD_SOUND_WAVEFORM, false},
    {"DacFeatureExtractor", TD_SOUND_WAVEFORM, false},
    {"WhisperFeatureExtractor", TD_SOUND_LOG_MEL, false},
};

static size_t read_count(const td_config *config, const char *key, int64_t least, int64_t most) {
    return (size_t)td_config_int(config, key, 0, least, most);
}

static size_t read_rate(const td_config *config, const char *key) {
    return read_count(config, key, 1, TD_HIGHEST_SAMPLE_RATE);
}

static const extractor_class *find_class(const td_config *file) {
    const char *name = td_config_text(file, "feature_extractor_type", "");
    bool has_bands = read_count(file, "feature_size", 1, INT32_MAX) > 1;
    for (size_t i = !*name && has_bands; i < TD_COUNT_OF(classes); i++)
        if (strcmp(classes[i].name, name) == 0)
            return &classes[i];
    td_config_fail(file, TD_UNSUPPORTED,
                   "tensord makes waveforms and Whisper's features, but not those of %.100s; send "
                   "them as a tensor",
                   *name ? name : "this feature extractor");
    return classes;
}

void td_read_sound_processor(const td_config *file, td_declared *declared) {
    static const td_config_rule padding[] = {
        {"padding_value", "0"}, {"padding_side", "\"right\""}, {0}};
    td_sound_recipe *sound = &declared->sound;
    if (!(sound->rate = read_rate(file, "sampling_rate")))
        return;
    const extractor_class *class = find_class(file);
    td_config_require(file, padding);
    sound->features = (int)class->features;
    if (class->features == TD_SOUND_LOG_MEL) {
        sound->details.fft_size = read_count(file, "n_fft", 2, TD_MOST_FFT_SIZE);
        sound->details.hop = read_count(file, "hop_length", 1, TD_MOST_FFT_SIZE);
        sound->details.bands = read_count(file, "feature_size", 1, TD_MOST_MEL_BANDS);
        sound->details.window_seconds = read_count(file, "chunk_length", 1, LONGEST_WINDOW_SECONDS);
    } else if (td_config_flag(file, "do_normalize", class->normalises)) {
        sound->features = TD_SOUND_NORMALISED;
        sound->details.masks_padding = td_config_flag(file, "return_attention_mask", false);
    }
    declared->sources[TD_SETTING_SAMPLE_RATE] = file->name;
    declared->sources[TD_SETTING_SOUND_FEATURES] = file->name;
    declared->has_sound_details = true;
}

void td_read_output_rate(const td_config *config, const char *key, td_declared *declared) {
    size_t rate = read_rate(config, key);
    if (rate)
        TD_DECLARE(declared, OUTPUT_SAMPLE_RATE, output_rate, rate, config->name);
}

td_status td_read_sound_properties(const td_model_info *info, td_declared *declared,
                                   td_error *error) {
    for (size_t i = 0; i < info->property_count; i++) {
        const td_property *at = &info->properties[i];
        td_setting setting = td_setting_named(td_text(at->key));
        if ((setting == TD_SETTING_SAMPLE_RATE || setting == TD_SETTING_OUTPUT_SAMPLE_RATE ||
             setting == TD_SETTING_SOUND_CHANNELS) &&
            td_declared_set(declared, setting, at->value, TD_SOURCE_MODEL_FILE, error) != TD_OK) {
            td_error_prefix(error, "the metadata's %s", at->key);
            return error->status;
        }
    }
    return TD_OK;
}
