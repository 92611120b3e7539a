#include "server/hub/choice.h"

#include <assert.h>
#include <cJSON.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/protobuf.h"
#include "engine/formats/onnx/fields.h"
#include "engine/formats/transformers/transformers.h"

enum { LARGEST_JSON = 64 << 20, DEEPEST_SUBGRAPH = 256 };

#define PICKLE_ADVICE                                                                              \
    "a pickle, which can run code and is never fetched. Name a revision that has safetensors "     \
    "(often @refs/pr/N), or load the model in Python and save it with save_pretrained"

typedef struct chooser {
    const td_hub_job *job;
    td_hub_choice *choice;
    td_error *error;
    td_modalities takes; /* As far as config.json was asked. */
} chooser;

static int by_path(const void *a, const void *b) {
    return strcmp(((const td_hub_file *)a)->path, ((const td_hub_file *)b)->path);
}

td_status td_hub_choice_take(const td_hub_job *job, td_hub_choice *choice, const td_buffer *list,
                             td_error *error) {
    choice->count = list->size / sizeof(td_hub_file);
    choice->files = TD_POOL_NEW(job->pool, td_hub_file, choice->count);
    if (list->failed || !choice->files)
        return td_fail_memory(error);
    if (list->size)
        memcpy(choice->files, list->data, list->size);
    qsort(choice->files, choice->count, sizeof(td_hub_file), by_path);
    return TD_OK;
}

TD_PRINTF(2, 3) static td_hub_file *find(const chooser *self, const char *format, ...) {
    char path[TD_HUB_PATH_BYTES + 1]; /* One that is cut is longer than any in the list. */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    return bsearch(&(td_hub_file){.path = path}, self->choice->files, self->choice->count,
                   sizeof(td_hub_file), by_path);
}

static td_hub_file *take(td_hub_file *file) {
    if (file)
        file->is_chosen = true;
    return file;
}

static void note_absent(td_hub_choice *choice, const char *path) {
    assert(choice->absent_count < TD_COUNT_OF(choice->absent));
    choice->absent[choice->absent_count++] = path;
}

/* For a file whose absence means something. */
static td_hub_file *take_or_note(chooser *self, const char *path) {
    td_hub_file *file = take(find(self, "%s", path));
    if (!file)
        note_absent(self->choice, path);
    return file;
}

static bool ends_with(const char *text, const char *suffix) {
    size_t size = strlen(text), length = strlen(suffix);
    return size >= length && strcasecmp(text + size - length, suffix) == 0;
}

static td_status obtain(chooser *self, td_hub_file *file) {
    return file->local ? TD_OK : self->choice->obtain(self->choice->context, file, self->error);
}

static td_status read_json(chooser *self, td_hub_file *file, cJSON **json) {
    if (file->size > LARGEST_JSON)
        return td_fail(self->error, TD_OVER_LIMIT, "%s is over %d MiB", file->path,
                       LARGEST_JSON >> 20);
    TD_TRY(obtain(self, file));
    td_pool scratch = {0};
    char *text;
    size_t size;
    td_status status = td_file_read(file->local, LARGEST_JSON, &scratch, &text, &size, self->error);
    if (status == TD_OK && !(*json = cJSON_Parse(text)))
        status = td_fail(self->error, TD_INVALID, "%s is not JSON", file->path);
    td_pool_clear(&scratch);
    return status;
}

static td_status take_module(chooser *self, const cJSON *module) {
    const char *folder = cJSON_GetStringValue(cJSON_GetObjectItem(module, "path"));
    const char *type = cJSON_GetStringValue(cJSON_GetObjectItem(module, "type"));
    if (!folder || !*folder || !type)
        return TD_OK;
    if (!td_hub_is_safe_path(folder))
        return td_fail(self->error, TD_INVALID, "modules.json names a folder outside the model");
    bool has_config = take(find(self, "%s/config.json", folder));
    bool has_weights = take(find(self, "%s/model.safetensors", folder));
    bool is_dense = ends_with(type, "Dense");
    if (is_dense && !has_weights && find(self, "%s/pytorch_model.bin", folder))
        return td_fail(self->error, TD_UNSUPPORTED, "the weights of %s are only in " PICKLE_ADVICE,
                       folder);
    if (is_dense ? !has_config || !has_weights : !has_config && ends_with(type, "Pooling"))
        return td_fail(self->error, TD_NOT_FOUND, "modules.json needs %s/%s, which is missing",
                       folder, has_config ? "model.safetensors" : "config.json");
    return TD_OK;
}

static td_status take_modules(chooser *self) {
    static const char *const families[] = {"bert", "roberta", "distilbert", "camembert",
                                           "xlm-roberta"};
    bool has_settings = false;
    for (size_t i = 0; i < TD_COUNT_OF(families) && !has_settings; i++)
        has_settings = take(find(self, "sentence_%s_config.json", families[i]));
    take(find(self, "config_sentence_transformers.json"));
    td_hub_file *list = take_or_note(self, "modules.json");
    if (!list)
        return TD_OK;
    if (!has_settings)
        note_absent(self->choice, "sentence_bert_config.json");
    take_or_note(self, "config_sentence_transformers.json");
    cJSON *modules;
    TD_TRY(read_json(self, list, &modules));
    td_status status = TD_OK;
    for (const cJSON *module = modules->child; module && status == TD_OK; module = module->next)
        status = take_module(self, module);
    cJSON_Delete(modules);
    return status;
}

static td_status take_shards(chooser *self, td_hub_file *index) {
    cJSON *json;
    TD_TRY(read_json(self, index, &json));
    const cJSON *map = cJSON_GetObjectItem(json, "weight_map");
    td_status status = TD_OK;
    if (!map || !map->child)
        status = td_fail(self->error, TD_INVALID, "%s has no weight_map", index->path);
    for (const cJSON *item = map ? map->child : NULL; item && status == TD_OK; item = item->next) {
        const char *shard = cJSON_GetStringValue(item);
        if (!td_hub_is_safe_path(shard) || !ends_with(shard, ".safetensors"))
            status = td_fail(self->error, TD_INVALID,
                             "%s names a shard that is not a safetensors file of the model",
                             index->path);
        else if (!take(find(self, "%s", shard)))
            status = td_fail(self->error, TD_NOT_FOUND, "%s needs %s, which is missing",
                             index->path, shard);
    }
    cJSON_Delete(json);
    return status;
}

static td_status take_tensor_data(chooser *self, td_proto tensor) {
    const char *model = self->choice->model->path, *slash = strrchr(model, '/');
    for (td_proto entry; td_proto_next(&tensor, TENSOR_EXTERNAL, &entry);) {
        if (!td_text_is(td_proto_string(entry, ENTRY_KEY), "location"))
            continue;
        td_string name = td_proto_string(entry, ENTRY_VALUE);
        name = td_text_after(name, td_text_starts(name, "./") ? 2 : 0);
        if (!take(find(self, "%.*s%.*s", slash ? (int)(slash + 1 - model) : 0, model,
                       (int)TD_MIN(name.size, TD_HUB_PATH_BYTES), name.data)))
            return td_fail(self->error, TD_NOT_FOUND, "%s keeps data in %.*s, which is missing",
                           model, TD_QUOTE(name));
    }
    return TD_OK;
}

static td_status take_graph_data(chooser *self, td_proto graph, int depth);

static td_status take_node_data(chooser *self, td_proto node, int depth) {
    for (td_proto attribute; td_proto_next(&node, NODE_ATTRIBUTE, &attribute);) {
        TD_TRY(take_tensor_data(self, td_proto_message(attribute, ATTR_TENSOR)));
        if (depth < DEEPEST_SUBGRAPH)
            TD_TRY(take_graph_data(self, td_proto_message(attribute, ATTR_GRAPH), depth + 1));
    }
    return TD_OK;
}

static td_status take_graph_data(chooser *self, td_proto graph, int depth) {
    for (td_proto rest = graph, tensor; td_proto_next(&rest, GRAPH_INITIALIZER, &tensor);)
        TD_TRY(take_tensor_data(self, tensor));
    for (td_proto rest = graph, node; td_proto_next(&rest, GRAPH_NODE, &node);)
        TD_TRY(take_node_data(self, node, depth));
    return TD_OK;
}

static td_status take_model_data(chooser *self, td_proto model) {
    for (td_proto rest = model, function; td_proto_next(&rest, MODEL_FUNCTION, &function);)
        for (td_proto node; td_proto_next(&function, FUNCTION_NODE, &node);)
            TD_TRY(take_node_data(self, node, 0));
    return take_graph_data(self, td_proto_message(model, MODEL_GRAPH), 0);
}

/* Mapped, so that a start from the cache does not read the weights twice. A blob never changes. */
static td_status take_external_data(chooser *self, td_hub_file *file) {
    if (!file->size)
        return td_fail(self->error, TD_INVALID, "%s is empty", file->path);
    TD_TRY(obtain(self, file));
    int handle = open(file->local, O_RDONLY | O_CLOEXEC);
    void *bytes =
        handle < 0 ? MAP_FAILED : mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, handle, 0);
    td_status status;
    if (bytes == MAP_FAILED) {
        status =
            td_fail(self->error, TD_SYSTEM, "cannot read %s: %s", file->local, strerror(errno));
    } else {
        bool is_broken = false; /* Loading it says so. */
        status = take_model_data(self, (td_proto){{bytes, file->size}, &is_broken});
        munmap(bytes, file->size);
    }
    if (handle >= 0)
        close(handle);
    return status;
}

static bool is_onnx(const char *path) {
    return ends_with(path, ".onnx");
}

static bool is_model_file(const char *path) {
    return is_onnx(path) || ends_with(path, ".tflite");
}

static bool is_pickle(const char *path) {
    return ends_with(path, ".pt") || ends_with(path, ".pth") || ends_with(path, ".ckpt") ||
           ends_with(path, ".pkl") || (strstr(path, "pytorch_model") && ends_with(path, ".bin"));
}

typedef struct matches {
    size_t count;
    td_hub_file *last;
    char names[TD_MESSAGE_BYTES / 2];
} matches;

static matches files_where(const chooser *self, bool (*test)(const char *path)) {
    matches found = {0};
    for (size_t i = 0; i < self->choice->count; i++) {
        td_hub_file *file = &self->choice->files[i];
        if (!test(file->path))
            continue;
        size_t used = strlen(found.names);
        snprintf(found.names + used, sizeof found.names - used, "%s%s", used ? ", " : "",
                 file->path);
        found.count++;
        found.last = file;
    }
    return found;
}

static td_status find_named_onnx(chooser *self, const char *name, td_hub_file **file) {
    const char *suffix = is_onnx(name) ? "" : ".onnx";
    if ((*file = find(self, "%s%s", name, suffix)) ||
        (*file = find(self, "onnx/%s%s", name, suffix)))
        return TD_OK;
    matches others = files_where(self, is_onnx);
    return td_fail(self->error, TD_NOT_FOUND, "it has no ONNX file '%s'; it has %s", name,
                   others.count ? others.names : "none");
}

/* Asks the engine before gigabytes are fetched for it. */
static td_status check_config(chooser *self, td_hub_file *file) {
    td_config config = {file->path, NULL, self->error};
    TD_TRY(read_json(self, file, &config.json));
    self->error->status = TD_OK;
    self->takes = td_transformers_check(&config);
    td_config_close(&config);
    return self->error->status;
}

static td_status find_model(chooser *self, td_hub_file *config, td_hub_file **file) {
    if (self->job->options.onnx_file)
        return find_named_onnx(self, self->job->options.onnx_file, file);
    if (config) {
        /* Fetched first, so that a failure to get it is not taken for a verdict on it. */
        TD_TRY(obtain(self, config));
        td_status status = check_config(self, config);
        if (!(*file = find(self, "model.safetensors"))) {
            if (status != TD_UNSUPPORTED)
                note_absent(self->choice, "model.safetensors");
            *file = find(self, "model.safetensors.index.json");
        }
        if (*file && (status != TD_UNSUPPORTED || !files_where(self, is_model_file).count))
            return status;
    }
    if ((*file = take_or_note(self, "model.onnx")) ||
        (*file = take_or_note(self, "onnx/model.onnx")))
        return TD_OK;
    matches found = files_where(self, is_model_file);
    *file = found.last;
    if (found.count == 1)
        return TD_OK;
    if (found.count)
        return td_fail(self->error, TD_INVALID, "it has several model files; %s: %s",
                       files_where(self, is_onnx).count ? "choose one with --onnx-file"
                                                        : "download one and give its path",
                       found.names);
    if (files_where(self, is_pickle).count && !find(self, "model.safetensors"))
        return td_fail(self->error, TD_UNSUPPORTED, "its weights are only in " PICKLE_ADVICE);
    return td_fail(self->error, TD_NOT_FOUND,
                   "it has no config.json with model.safetensors, and no .onnx or .tflite file");
}

td_status td_hub_choose(const td_hub_job *job, td_hub_choice *choice, td_error *error) {
    chooser self = {job, choice, error, .takes.texts = true};
    td_hub_file *config = take_or_note(&self, "config.json"), *model;
    TD_TRY(find_model(&self, config, &model));
    choice->model = take(model);
    take(find(&self, "%s.json", model->path)); /* A Piper voice's. */
    bool is_text = config && self.takes.texts &&
                   (take_or_note(&self, "tokenizer.json") || take_or_note(&self, "vocab.txt"));
    if (config && (!is_text || self.takes.images)) {
        bool has_own_file = take_or_note(&self, "preprocessor_config.json");
        if (!take(find(&self, "processor_config.json")) && !has_own_file)
            note_absent(choice, "processor_config.json");
    } else {
        take(find(&self, "preprocessor_config.json"));
    }
    if (is_text) {
        take_or_note(&self, "tokenizer_config.json");
        take(find(&self, "special_tokens_map.json"));
        if (!find(&self, "tokenizer.json"))
            take(find(&self, "added_tokens.json"));
        TD_TRY(take_modules(&self));
    }
    choice->needs_folder = is_text || !is_model_file(model->path);
    if (is_onnx(model->path))
        return take_external_data(&self, model);
    return ends_with(model->path, ".json") ? take_shards(&self, model) : TD_OK;
}
