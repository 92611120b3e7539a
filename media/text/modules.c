/* What sentence-transformers adds to a folder: a list of modules, and prompts. */
#include <inttypes.h>

#include "base/file.h"
#include "media/text/loaded_text.h"

typedef struct loader {
    td_text_model *model;
    const char *folder;
    const td_model_options *options;
    td_modules *modules;
    td_config list;
    td_error *error;
} loader;

static void add_mode(td_pooling *pooling, const td_config *config, const char *name) {
    td_pooling_mode mode = 0;
    while (mode < TD_POOLING_MODE_COUNT && !td_text_is(td_text(name), td_pooling_names[mode].name))
        mode++;
    if (mode == TD_POOLING_MODE_COUNT)
        td_config_fail(config, TD_UNSUPPORTED,
                       "pooling_mode has \"%.*s\"; tensord supports cls, max, mean, "
                       "mean_sqrt_len_tokens, weightedmean and lasttoken",
                       TD_QUOTE(td_text(name)));
    else if (pooling->count == TD_POOLING_MODE_COUNT)
        td_config_fail(config, TD_INVALID, "pooling_mode has more modes than there are");
    else
        pooling->modes[pooling->count++] = mode;
}

static void read_pooling(loader *self, const char *path) {
    const char *name = td_pool_format(&self->model->pool, "%s/config.json", path);
    if (!name) {
        (void)td_fail_memory(self->error);
        return;
    }
    td_config config = td_config_open(self->folder, name, false, self->error);
    if (!config.json)
        td_config_fail(&config, TD_NOT_FOUND, "modules.json names it, and it is not there");
    td_pooling *pooling = &self->model->pooling;
    const cJSON *modes = td_config_member(&config, "pooling_mode");
    for (const cJSON *mode = cJSON_IsArray(modes) ? modes->child : NULL; mode; mode = mode->next)
        add_mode(pooling, &config, cJSON_GetStringValue(mode));
    if (modes && !cJSON_IsArray(modes))
        add_mode(pooling, &config, cJSON_GetStringValue(modes));
    for (int mode = 0; !modes && mode < TD_POOLING_MODE_COUNT; mode++)
        if (td_config_flag(&config, td_pooling_names[mode].flag, false))
            add_mode(pooling, &config, td_pooling_names[mode].name);
    self->model->pools_without_prompt = !td_config_flag(&config, "include_prompt", true);
    self->modules->has_pooling = true;
    td_config_close(&config);
}

static const char *subfolder(loader *self, const char *path) {
    const char *joined = td_pool_format(&self->model->pool, "%s/%s", self->folder, path);
    if (!joined)
        (void)td_fail_memory(self->error);
    return joined && path[0] ? joined : self->folder;
}

/* Dense, or Normalize for NULL. */
static void add_stage(loader *self, const char *path) {
    td_text_model *model = self->model;
    const char *folder = path ? subfolder(self, path) : NULL;
    if (model->stage_count == TD_MOST_STAGES)
        td_config_fail(&self->list, TD_OVER_LIMIT, "more than %d modules follow Pooling",
                       TD_MOST_STAGES);
    if (path && !td_file_exists(folder, "config.json"))
        td_config_fail(&self->list, TD_NOT_FOUND, "the folder has no %.200s/config.json", path);
    if (!td_config_ok(&self->list))
        return;
    td_model **stage = &model->stages[model->stage_count++];
    if (!path)
        return;
    if (td_model_load(folder, self->options, stage, self->error) != TD_OK) {
        td_error_prefix(self->error, "%.200s", path);
        return;
    }
    self->error->status = TD_OK;
    if (td_model_describe(*stage)->signatures->input_count != 1)
        td_config_fail(&self->list, TD_INVALID, "'%.200s' does not hold a Dense module", path);
}

static void read_module(loader *self, const td_config *entry, bool is_first) {
    const char *type = td_config_text(entry, "type", ""), *path = td_config_text(entry, "path", "");
    /* The classes have moved between releases, but have stayed within the library. */
    bool is_known = td_text_starts(td_text(type), "sentence_transformers.");
    td_string kind = td_text(is_known ? strrchr(type, '.') + 1 : "");
    bool is_pooled = self->modules->has_pooling;
    if (path[0] == '/' || strstr(path, ".."))
        td_config_fail(entry, TD_INVALID, "the path '%.200s' leaves the model's folder", path);
    else if (is_first && td_text_is(kind, "Transformer"))
        self->modules->transformer = subfolder(self, path);
    else if (!is_first && !is_pooled && td_text_is(kind, "Pooling"))
        read_pooling(self, path[0] ? path : ".");
    else if (is_pooled && td_text_is(kind, "Dense"))
        add_stage(self, path);
    else if (is_pooled && td_text_is(kind, "Normalize"))
        add_stage(self, NULL);
    else
        td_config_fail(entry, TD_UNSUPPORTED,
                       "the module \"%.200s\" is not supported there; tensord runs a Transformer, "
                       "then Pooling, then any Dense and Normalize",
                       type);
}

static void read_transformer_settings(loader *self) {
    static const char *const names[] = {"sentence_bert_config.json", "sentence_roberta_config.json",
                                        "sentence_distilbert_config.json",
                                        "sentence_camembert_config.json",
                                        "sentence_xlm-roberta_config.json"};
    static const td_config_rule rules[] = {{"processing_kwargs", "{}"}, {0}};
    size_t at = 0;
    while (at + 1 < TD_COUNT_OF(names) && !td_file_exists(self->modules->transformer, names[at]))
        at++;
    td_config config = td_config_open(self->modules->transformer, names[at], false, self->error);
    td_config_require(&config, rules);
    self->modules->max_tokens = (size_t)td_config_int(&config, "max_seq_length", 0, 1, INT32_MAX);
    self->modules->lowercases = td_config_flag(&config, "do_lower_case", false);
    td_config_close(&config);
}

static void read_prompts(loader *self, const td_config *config) {
    td_text_info *info = &self->model->info;
    td_config_require(config, (const td_config_rule[]){{"truncate_dim", "null"}, {0}});
    const char *default_name = td_config_text(config, "default_prompt_name", NULL);
    const cJSON *object = td_config_object(config, "prompts").json;
    td_prompt *prompts =
        TD_POOL_NEW(&self->model->pool, td_prompt, (size_t)cJSON_GetArraySize(object));
    if (!(info->prompts = prompts)) {
        (void)td_fail_memory(self->error);
        return;
    }
    for (const cJSON *at = object ? object->child : NULL; at; at = at->next) {
        if (!cJSON_IsString(at) && !cJSON_IsNull(at))
            td_config_fail(config, TD_INVALID, "the prompt '%.100s' is not a string", at->string);
        if (default_name && strcmp(at->string, default_name) == 0)
            info->default_prompt = &prompts[info->prompt_count];
        const char *text = td_text(cJSON_GetStringValue(at)).data;
        prompts[info->prompt_count++] = (td_prompt){
            td_text_keep(self->model, at->string, self->error),
            td_text_keep(self->model, text, self->error),
        };
    }
    if (default_name && !info->default_prompt)
        td_config_fail(config, TD_INVALID, "default_prompt_name is '%.100s', which prompts lacks",
                       default_name);
}

td_status td_modules_load(td_text_model *model, const char *folder, const td_model_options *options,
                          td_modules *modules, td_error *error) {
    *modules = (td_modules){.transformer = folder};
    loader self = {
        model, folder, options, modules, td_config_open(folder, "modules.json", true, error),
        error};
    cJSON *first = self.list.json ? self.list.json->child : NULL;
    for (cJSON *entry = first; entry && error->status == TD_OK; entry = entry->next)
        read_module(&self, &(td_config){self.list.name, entry, error}, entry == first);
    td_config_close(&self.list);
    if (!model->pooling.count)
        model->pooling = (td_pooling){{TD_POOLING_MEAN}, 1};
    model->info.normalises = model->stage_count && !model->stages[model->stage_count - 1];
    model->stage_count -= model->info.normalises;

    read_transformer_settings(&self);
    td_config config = td_config_open(folder, "config_sentence_transformers.json", false, error);
    read_prompts(&self, &config);
    td_config_close(&config);
    return error->status;
}

td_status td_modules_measure(td_text_model *model, td_error *error) {
    td_text_info *info = &model->info;
    info->pooling = td_pooling_names[model->pooling.modes[0]].name;
    for (int i = 1; info->pooling && i < model->pooling.count; i++)
        info->pooling = td_pool_format(&model->pool, "%s+%s", info->pooling,
                                       td_pooling_names[model->pooling.modes[i]].name);
    info->dimensions = info->token_dimensions * (size_t)model->pooling.count;
    for (int i = 0; i < model->stage_count; i++) {
        if (!model->stages[i])
            continue;
        const td_model_info *dense = td_model_describe(model->stages[i]);
        int64_t taken = dense->signatures->inputs->shape.dims[1];
        if ((size_t)taken != info->dimensions)
            return td_fail(error, TD_INVALID,
                           "a Dense module has in_features %" PRId64 ", and is given %zu", taken,
                           info->dimensions);
        info->dimensions = (size_t)dense->signatures->outputs->shape.dims[1];
        info->bytes += dense->weight_bytes;
    }
    return info->pooling ? TD_OK : td_fail_memory(error);
}
