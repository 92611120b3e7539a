#include "server/cli/loaded_model.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "server/cli/pull.h"
#include "server/demo/demo.h"

const td_flag td_loaded_model_flags[] = {
    {"signature", TD_FLAG_TEXT, offsetof(td_loaded_model, signature_name), "NAME",
     .help = "The entry point, for a model with several"},
    {0},
};

void td_loaded_model_init(td_loaded_model *self) {
    *self = (td_loaded_model){.engine = td_model_defaults, .limits = td_api_default_limits};
}

static td_status load_model(td_loaded_model *self, const char *path, td_error *error) {
    struct stat facts;
    bool exists = stat(path, &facts) == 0;
    if (!exists && strcmp(path, TD_DEMO_NAME) == 0)
        return td_model_load_bytes(td_demo_model, td_demo_model_size, &self->engine, &self->model,
                                   error);
    self->path = path;
    if (exists && S_ISDIR(facts.st_mode))
        return td_fail(error, TD_INVALID, "%s is a folder; expected a model file", path);
    td_status status = td_model_load(path, &self->engine, &self->model, error);
    if (status == TD_NOT_FOUND && !exists)
        td_suggest_file(path, &self->pool, error);
    else if (status != TD_OK && !strstr(error->message, path))
        td_error_prefix(error, "%s", path);
    return status;
}

static td_status init_presentation(td_loaded_model *self, td_error *error) {
    const td_image_settings *image = &self->image;
    td_label_file labels = {.text = {td_demo_labels, td_demo_labels_size}};
    if (image->labels) {
        char *text;
        TD_TRY(td_file_read(image->labels, self->limits.body_bytes, &self->pool, &text,
                            &labels.text.size, error));
        labels.text.data = text;
    }
    td_presentation_settings settings = {
        .name = self->name,
        .version = 1,
        .label_files = &labels,
        .label_file_count = image->labels || !self->path,
        .mean = image->mean.values,
        .mean_count = image->mean.count,
        .std = image->std.values,
        .std_count = image->std.count,
    };
    return td_presentation_init(&self->presentation, td_model_describe(self->model), &settings,
                                error);
}

static td_status choose_signature(td_loaded_model *self, td_error *error) {
    const td_model_info *info = self->presentation.info;
    const char *names = "";
    for (int i = 0; names && i < info->signature_count; i++) {
        self->signature = &info->signatures[self->signature_index = i];
        if (!self->signature_name || strcmp(self->signature_name, self->signature->name) == 0)
            return TD_OK;
        if (strlen(names) < TD_MESSAGE_BYTES)
            names = td_pool_format(&self->pool, "%s%s'%s'", names, i ? ", " : "",
                                   self->signature->name);
    }
    return names ? td_fail(error, TD_INVALID, "the model has no signature '%s'; expected %s",
                           self->signature_name, names)
                 : td_fail_memory(error);
}

td_status td_loaded_model_open(td_loaded_model *self, const char *path, td_error *error) {
    TD_TRY(td_pull_if_named(&path, &self->name, &self->engine, &self->pool, error));
    td_string stem = td_stem(path);
    self->name = self->name ? self->name : td_pool_string(&self->pool, stem.data, stem.size);
    if (!self->name || !(self->workspace = td_workspace_new()))
        return td_fail_memory(error);
    uint64_t start = td_now_ns();
    TD_TRY(load_model(self, path, error));
    self->load_ns = td_now_ns() - start;
    TD_TRY(init_presentation(self, error));
    return choose_signature(self, error);
}

void td_loaded_model_free(td_loaded_model *self) {
    td_workspace_free(self->workspace);
    td_presentation_free(&self->presentation);
    td_model_free(self->model);
    td_pool_clear(&self->pool);
}

td_status td_loaded_model_run(td_loaded_model *self, const td_tensor *inputs, td_error *error) {
    size_t count = (size_t)self->signature->output_count;
    td_tensor *outputs = malloc((count + 1) * sizeof *outputs);
    if (!outputs)
        return td_fail_memory(error);
    td_model_run(self->model, self->signature_index,
                 &(td_job){inputs, outputs, NULL, .error = error}, 1, self->workspace);
    for (size_t i = 0; i < count; i++)
        free(outputs[i].data);
    free(outputs);
    return error->status;
}
