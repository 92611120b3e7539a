#include "server/cli/loaded_model.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/core/texts.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/heap.h"
#include "base/text.h"
#include "media/folder/hub_folder.h"
#include "server/cli/pull.h"
#include "server/demo/demo.h"
#include "server/repository/layout.h"
#include "server/repository/servable.h"

const td_flag td_loaded_model_flags[] = {
    {"signature", TD_FLAG_TEXT, offsetof(td_loaded_model, signature_name), "NAME",
     .help = "The entry point, for a model with several"},
    {0},
};

const td_flag td_loaded_text_flags[] = {
    {"query", TD_FLAG_TEXT, offsetof(td_loaded_model, query), "TEXT",
     .help = "Make a pair of this and each text, as a reranker needs"},
    {"prompt-name", TD_FLAG_TEXT, offsetof(td_loaded_model, prompt_name), "NAME",
     .help = "Put this prompt of the model's before each text"},
    {0},
};

void td_loaded_model_init(td_loaded_model *self) {
    *self = (td_loaded_model){.engine = td_model_defaults, .limits = td_api_default_limits};
}

static bool is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

/* Replaces a model's folder with the file or hub folder of its highest version. */
static td_status enter_folder(td_loaded_model *self, const char **path, td_error *error) {
    TD_TRY(td_model_config_read(*path, &self->pool, &self->config, error));
    if (!self->engine.onnx_file)
        self->engine.onnx_file = self->config.onnx_file;
    if (td_hub_folder_at(*path))
        return TD_OK;
    td_buffer models = {0};
    td_status status = td_layout_scan(*path, &self->pool, &models, error);
    td_found_model first = models.size ? *(td_found_model *)models.data : (td_found_model){0};
    td_buffer_free(&models);
    TD_TRY(status);
    if (!first.version_count || strcmp(first.path, *path) != 0 || self->config.is_ensemble)
        return td_fail(error, TD_INVALID,
                       "%s is a folder; expected a model file, one model's folder in a "
                       "repository, or a folder with config.json and weights",
                       *path);
    *path = first.versions->path;
    if (td_hub_folder_at(*path) && !self->config.model_filename)
        return TD_OK;
    return td_layout_model_file(first.versions, self->config.model_filename, &self->pool, path,
                                error);
}

static td_status load_folder(td_loaded_model *self, const char *folder, td_error *error) {
    if (!td_hub_folder_takes_text(folder))
        return td_hub_folder_load(folder, &self->engine, &self->pool, &self->graph_path,
                                  &self->model, error);
    td_text_options options = {.engine = &self->engine, .onnx_file = self->engine.onnx_file};
    TD_TRY(td_text_model_load(folder, &options, &self->text, error));
    self->model = td_text_model_engine(self->text);
    if (strcmp(td_model_describe(self->model)->format, "onnx") == 0)
        self->graph_path = td_pool_format(&self->pool, "%s/%s", folder,
                                          td_text_model_describe(self->text)->weights_file);
    return self->graph_path ? TD_OK : td_fail_memory(error);
}

static td_status load_model(td_loaded_model *self, const char *path, td_error *error) {
    bool exists = access(path, F_OK) == 0;
    if (!exists && strcmp(path, TD_DEMO_NAME) == 0)
        return td_model_load_bytes(td_demo_model, td_demo_model_size, &self->engine, &self->model,
                                   error);
    self->path = self->graph_path = path;
    td_status status = is_folder(path) ? load_folder(self, path, error)
                                       : td_model_load(path, &self->engine, &self->model, error);
    if (status == TD_NOT_FOUND && !exists)
        td_suggest_file(path, &self->pool, error);
    else if (status != TD_OK && !strstr(error->message, path))
        td_error_prefix(error, "%s", path);
    return status;
}

static td_status init_presentation(td_loaded_model *self, td_error *error) {
    td_presentation_settings settings = {
        .name = self->name,
        .version = 1,
        .path = self->path,
        .folder = self->folder,
        .configured = &self->config.declared,
        .flags = &self->image.declared,
        .text = self->text,
    };
    TD_TRY(td_read_label_files(self->image.labels, &self->config, !self->path, &self->pool,
                               &settings, error));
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
    self->folder = is_folder(path) ? path : NULL;
    self->usual_name = self->folder ? td_layout_folder_name(path, &self->pool)
                                    : td_pool_string(&self->pool, stem.data, stem.size);
    self->name = self->name ? self->name : self->usual_name;
    if (!self->usual_name || !(self->workspace = td_workspace_new()))
        return td_fail_memory(error);
    if (self->folder)
        TD_TRY(enter_folder(self, &path, error));
    uint64_t start = td_now_ns();
    /* As in the server. The allocator's defaults would map each run's large tensors anew. */
    td_heap_favour_release();
    TD_TRY(load_model(self, path, error));
    td_heap_favour_reuse();
    self->load_ns = td_now_ns() - start;
    if (!self->text && (self->query || self->prompt_name))
        return td_fail(error, TD_INVALID, "--query and --prompt-name need a model that takes text");
    TD_TRY(init_presentation(self, error));
    return choose_signature(self, error);
}

void td_loaded_model_free(td_loaded_model *self) {
    td_workspace_free(self->workspace);
    td_presentation_free(&self->presentation);
    td_model_free(self->text ? NULL : self->model);
    td_text_model_free(self->text);
    td_pool_clear(&self->pool);
}

static td_status run_jobs(td_loaded_model *self, td_text_job *jobs, size_t count, td_pool *pool,
                          td_error *error) {
    td_error *errors = TD_POOL_NEW(pool, td_error, count);
    if (!errors)
        return td_fail_memory(error);
    self->tokens = 0;
    for (size_t i = 0; i < count; i++) {
        jobs[i].error = &errors[i];
        self->tokens += jobs[i].input->tokens.count;
    }
    td_text_model_run(self->text, jobs, count, self->workspace);
    error->status = TD_OK;
    for (size_t i = 0; i < count && error->status == TD_OK; i++)
        *error = errors[i];
    return error->status;
}

/* A row for each text if their answers are of one size, and otherwise one row. */
static td_status join_answers(const td_loaded_model *self, const td_text_job *jobs, size_t count,
                              td_tensor *joined, td_error *error) {
    td_buffer values = {0};
    size_t width = 0;
    bool are_alike = true;
    for (size_t i = 0; i < count; i++) {
        size_t size = td_text_output_count(self->text, jobs[i].input, jobs[i].output);
        td_buffer_append(&values, jobs[i].values, size * sizeof(float));
        are_alike &= i == 0 || size == width;
        width = size;
    }
    *joined = (td_tensor){.type = TD_FP32,
                          .data = values.data,
                          .shape = are_alike ? TD_SHAPE((int64_t)count, (int64_t)width)
                                             : TD_SHAPE((int64_t)(values.size / sizeof(float)))};
    return values.failed ? td_fail_memory(error) : TD_OK;
}

static td_status run_texts(td_loaded_model *self, const td_tensor *inputs, td_tensor *answers,
                           td_pool *pool, td_error *error) {
    size_t count = td_tensor_count(inputs);
    bool is_pair = self->signature->input_count > 1;
    if (is_pair && td_tensor_count(&inputs[1]) != count)
        return td_fail(error, TD_INVALID, "expected as many texts in each input");
    const td_string *texts = inputs->data, *seconds = is_pair ? inputs[1].data : NULL;
    td_text_output output = td_text_model_describe(self->text)->kind == TD_TEXT_EMBEDDER
                                ? TD_TEXT_EMBEDDING
                                : TD_TEXT_LOGITS;
    td_text_input *encoded = TD_POOL_NEW(pool, td_text_input, count);
    td_text_job *jobs = TD_POOL_NEW(pool, td_text_job, count);
    if (!encoded || !jobs)
        return td_fail_memory(error);
    td_text_encode_options options = {.prompt_name = self->prompt_name};
    for (size_t i = 0; i < count; i++) {
        TD_TRY(td_text_encode(self->text, texts[i], seconds ? &seconds[i] : NULL, &options, pool,
                              &encoded[i], error));
        size_t value_count = td_text_output_count(self->text, &encoded[i], output);
        jobs[i] = (td_text_job){&encoded[i], output, TD_POOL_NEW(pool, float, value_count), NULL};
        if (!jobs[i].values)
            return td_fail_memory(error);
    }
    TD_TRY(run_jobs(self, jobs, count, pool, error));
    return join_answers(self, jobs, count, answers, error);
}

td_status td_loaded_model_answer(td_loaded_model *self, td_request *request, td_error *error) {
    if (request->texts) {
        td_pool pool = {0};
        td_status status =
            run_jobs(self, request->texts->jobs, request->texts->job_count, &pool, error);
        td_pool_clear(&pool);
        return status;
    }
    td_model_run(self->model, td_engine_signature(&self->presentation, request->schedule.signature),
                 &(td_job){request->inputs, request->outputs, NULL, .error = error,
                           .windows = request->schedule.windows},
                 1, self->workspace);
    if (error->status != TD_OK)
        td_request_explain_run(request, error);
    return error->status;
}

td_status td_loaded_model_compute(td_loaded_model *self, const td_tensor *inputs,
                                  td_tensor *outputs, td_error *error) {
    if (td_takes_text(&self->presentation, self->signature)) {
        td_pool pool = {0};
        td_status status = run_texts(self, inputs, outputs, &pool, error);
        td_pool_clear(&pool);
        return status;
    }
    td_model_run(self->model, td_engine_signature(&self->presentation, self->signature_index),
                 &(td_job){inputs, outputs, NULL, .error = error}, 1, self->workspace);
    return error->status;
}

td_status td_loaded_model_run(td_loaded_model *self, const td_tensor *inputs, td_error *error) {
    size_t count = (size_t)self->signature->output_count;
    td_tensor *outputs = calloc(count + 1, sizeof *outputs);
    if (!outputs)
        return td_fail_memory(error);
    td_status status = td_loaded_model_compute(self, inputs, outputs, error);
    for (size_t i = 0; i < count; i++)
        free(outputs[i].data);
    free(outputs);
    return status;
}
