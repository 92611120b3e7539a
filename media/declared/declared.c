/* Finds what a model declares, and has each source read. */
#include <sys/stat.h>

#include "base/file.h"
#include "media/declared/readers.h"

#define CONFIG_NAME "config.json"
#define PROCESSOR_NAME "preprocessor_config.json"

typedef struct reader {
    const char *folders[3]; /* The nearest first. Any may be NULL. */
    td_pool *pool;
    td_declared *declared;
    bool lacks_memory;
} reader;

static const char *keep(reader *self, td_string text) {
    const char *copy = td_pool_string(self->pool, text.data, text.size);
    self->lacks_memory |= !copy;
    return copy;
}

static const char *parent_of(reader *self, const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? keep(self, td_text_between(path, slash + (slash == path))) : ".";
}

/* The hub keeps exports in onnx/, and Triton a model of several files in model.onnx/. */
static bool is_onnx_folder(const char *path) {
    const char *slash = strrchr(path, '/');
    td_string name = td_text(slash ? slash + 1 : path);
    return td_text_is_like(name, "onnx") || td_text_is_like(name, "model.onnx");
}

static void list_folders(reader *self, const char *path, const char *folder) {
    struct stat facts;
    if (path)
        path = stat(path, &facts) == 0 && S_ISDIR(facts.st_mode) ? path : parent_of(self, path);
    self->folders[0] = path;
    self->folders[1] = path && is_onnx_folder(path) ? parent_of(self, path) : NULL;
    self->folders[2] = folder;
}

static td_config open_nearest(const reader *self, const char *name, td_error *error) {
    for (size_t i = 0; i < TD_COUNT_OF(self->folders); i++)
        if (self->folders[i] && td_file_exists(self->folders[i], name))
            return td_config_open(self->folders[i], name, false, error);
    return (td_config){.name = name, .error = error};
}

/* Takes on what a reader filled, or else notes its failure and gives the message. Either way, the
 * part and the error are then as new. */
static const char *settle(reader *self, td_declared *part, td_error *error) {
    const char *fault = NULL;
    if (error->status == TD_OK)
        td_declared_merge(self->declared, part);
    else
        fault = self->declared->warning = keep(self, td_text(error->message));
    self->lacks_memory |= error->status == TD_NO_MEMORY;
    error->status = TD_OK;
    *part = (td_declared){0};
    return fault;
}

static void read_config(reader *self) {
    td_error error = {0};
    td_declared part = {0};
    td_config config = open_nearest(self, CONFIG_NAME, &error);
    const char *type = td_config_text(&config, "model_type", NULL);
    part.model_type = type ? keep(self, td_text(type)) : NULL;
    settle(self, &part, &error);

    td_read_config_labels(&config, self->pool, &part);
    settle(self, &part, &error);

    td_read_output_rate(&config, "sampling_rate", &part);
    settle(self, &part, &error);

    td_config timm = td_config_object(&config, "pretrained_cfg");
    /* timm's early files have it all at the top. */
    bool is_flat = !timm.json && td_config_member(&config, "architecture") &&
                   td_config_member(&config, "crop_pct");
    td_read_timm(is_flat ? &config : &timm, &part);
    self->declared->image_fault = settle(self, &part, &error);
    td_config_close(&config);
}

static void read_processor(reader *self) {
    td_error error = {0};
    td_declared part = {0};
    td_config processor = open_nearest(self, PROCESSOR_NAME, &error);
    /* transformers 5 nests it, for a model that has a tokeniser too. */
    td_config whole = open_nearest(self, "processor_config.json", &error);
    td_config nested = td_config_object(&whole, "image_processor");
    td_read_image_processor(nested.json ? &nested : &processor, self->declared->model_type, &part);
    td_config_close(&whole);
    const char *fault = settle(self, &part, &error);
    if (fault)
        self->declared->image_fault = fault;

    td_read_sound_processor(&processor, &part);
    self->declared->sound_fault = processor.json ? settle(self, &part, &error) : fault;
    td_config_close(&processor);
}

/* Piper keeps VOICE.onnx.json beside VOICE.onnx. */
static void read_voice(reader *self, const char *path) {
    const char *slash = strrchr(path, '/'), *folder = parent_of(self, path);
    const char *name = td_pool_format(self->pool, "%s.json", slash ? slash + 1 : path);
    self->lacks_memory |= !name;
    if (!name || !folder || !td_file_exists(folder, name))
        return;
    td_error error = {0};
    td_declared part = {0};
    td_config voice = td_config_open(folder, name, false, &error);
    td_config audio = td_config_object(&voice, "audio");
    td_read_output_rate(&audio, "sample_rate", &part);
    settle(self, &part, &error);
    td_config_close(&voice);
}

static bool copy_channels(const float *values, size_t count, td_channel_values *channels) {
    if (!count || count > TD_MAX_CHANNELS)
        return false;
    memcpy(channels->values, values, count * sizeof *values);
    channels->count = count;
    return true;
}

/* TFLite's metadata is for each input, which keeps its own. That of the first stands for all. */
static void read_normalisation(const td_signature *signature, td_declared *part) {
    for (int i = signature->input_count; i--;) {
        const td_port_metadata *port = &signature->inputs[i].metadata;
        if (copy_channels(port->mean, port->mean_count, &part->image.mean))
            part->sources[TD_SETTING_MEAN] = TD_SOURCE_MODEL_FILE;
        if (copy_channels(port->std, port->std_count, &part->image.std))
            part->sources[TD_SETTING_STD] = TD_SOURCE_MODEL_FILE;
    }
}

static void read_model_file(reader *self, const td_model_info *info) {
    td_error error = {0};
    td_declared part = {0};
    read_normalisation(info->signatures, &part);
    settle(self, &part, &error);

    (void)td_read_sound_properties(info, &part, &error);
    settle(self, &part, &error);

    (void)td_read_ultralytics(info, self->pool, &part, &error);
    const char *fault = settle(self, &part, &error);
    if (fault)
        self->declared->image_fault = fault;
}

td_status td_declared_read(const td_model_info *info, const char *path, const char *folder,
                           td_pool *pool, td_declared *declared, td_error *error) {
    reader self = {.pool = pool, .declared = declared};
    *declared = (td_declared){0};
    list_folders(&self, path, folder);
    read_config(&self);
    read_processor(&self);
    if (path)
        read_voice(&self, path);
    read_model_file(&self, info);
    return self.lacks_memory ? td_fail_memory(error) : TD_OK;
}
