/* Loading and freeing a text model. */
#include <stdlib.h>

#include "engine/formats/safetensors/checkpoint.h"
#include "engine/formats/transformers/vision_settings.h"
#include "media/text/loaded_text.h"

/* Enough that reading the weights costs little beside multiplying them, and few enough that the
 * tensors between layers stay in cache. */
enum { BATCH_TOKENS = 256 };
/* Where no file states one. */
enum { USUAL_MAX_TOKENS = 512 };

const char *td_text_keep(td_text_model *model, const char *text, td_error *error) {
    const char *copy = td_pool_string(&model->pool, text, strlen(text));
    if (!copy)
        (void)td_fail_memory(error);
    return copy ? copy : "";
}

static void read_labels(td_text_model *model, const td_config *config, size_t count) {
    const char **labels = TD_POOL_NEW(&model->pool, const char *, count);
    if (!labels) {
        (void)td_fail_memory(config->error);
        return;
    }
    const cJSON *named = td_config_object(config, "id2label").json;
    for (const cJSON *at = named ? named->child : NULL; at; at = at->next) {
        uint64_t id;
        if (!td_text_to_unsigned(td_text(at->string), &id) || id >= count || labels[id] ||
            !(cJSON_IsString(at) || cJSON_IsNumber(at))) {
            td_config_fail(config, TD_INVALID,
                           "id2label has \"%.100s\"; expected a label for each id from 0 to %zu",
                           at->string, count - 1);
            return;
        }
        labels[id] = cJSON_IsString(at) ? td_text_keep(model, at->valuestring, config->error)
                                        : td_pool_format(&model->pool, "%.15g", at->valuedouble);
    }
    for (size_t id = 0; id < count; id++)
        if (!labels[id] && !(labels[id] = td_pool_format(&model->pool, "LABEL_%zu", id)))
            (void)td_fail_memory(config->error);
    model->info.labels = labels;
    model->info.label_count = count;
    model->info.is_multi_label =
        strcmp(td_config_text(config, "problem_type", ""), "multi_label_classification") == 0;
}

static td_status read_config(td_text_model *model, const td_modules *modules,
                             td_transformer_facts *facts, td_error *error) {
    td_config config = td_config_open(modules->transformer, "config.json", false, error);
    if (!config.json)
        td_config_fail(&config, TD_NOT_FOUND, "the folder has no such file");
    *facts = td_transformer_facts_of(&config);
    /* A model that is pooled is an embedder, whatever it was trained as. */
    if (modules->has_pooling)
        facts->head = TD_HEAD_NONE;
    model->info.architecture =
        td_text_keep(model, td_config_text(&config, "model_type", ""), error);
    model->info.kind = facts->head == TD_HEAD_NONE    ? TD_TEXT_EMBEDDER
                       : facts->head == TD_HEAD_TOKEN ? TD_TEXT_TOKEN_CLASSIFIER
                       : facts->labels == 1           ? TD_TEXT_RERANKER
                                                      : TD_TEXT_SEQUENCE_CLASSIFIER;
    if (facts->head != TD_HEAD_NONE)
        read_labels(model, &config, (size_t)facts->labels);
    td_config_close(&config);
    return error->status;
}

static td_status load_packed(td_text_model *model, const td_modules *modules,
                             td_model_options options, size_t *width, td_error *error) {
    options.omits_head = model->info.kind == TD_TEXT_EMBEDDER;
    TD_TRY(td_model_load(modules->transformer, &options, &model->engine, error));
    const td_model_info *info = td_model_describe(model->engine);
    model->info.weights_file = td_checkpoint_file(modules->transformer);
    if (info->signature_count <= TD_PACKED_SIGNATURE || !model->info.weights_file)
        return td_fail(error, TD_INVALID, "the folder does not hold a text encoder");
    *width = (size_t)info->signatures[TD_PACKED_SIGNATURE].outputs->shape.dims[1];
    model->is_packed = true;
    return TD_OK;
}

/* CLIP's graph pools, projects and normalises by itself. */
static td_status adopt_clip(td_text_model *model, const td_modules *modules,
                            const td_transformer_facts *facts, td_error *error) {
    if (modules->has_pooling)
        return td_fail(error, TD_UNSUPPORTED, "modules.json has Pooling, and CLIP has its own");
    error->status = TD_OK;
    td_config config = td_config_open(modules->transformer, "config.json", false, error);
    td_vision_settings vision;
    td_vision_settings_read(&config, &vision);
    td_config_close(&config);
    model->info.image_tokens = (size_t)(vision.vit.grid[0] * vision.vit.grid[1] + 1);
    model->info.normalises = model->is_pooled_by_engine = true;
    model->end_id = facts->end_id;
    return error->status;
}

static td_status load_engine(td_text_model *model, const td_modules *modules,
                             const td_text_options *options, size_t *width, td_error *error) {
    const char *folder = modules->transformer;
    if (!options->onnx_file) {
        td_status status = load_packed(model, modules, *options->engine, width, error);
        if (model->engine || !td_hub_folder_falls_back(folder, status))
            return status;
    }
    error->status = TD_OK;
    return td_exported_load(model, modules, options, width, error);
}

static size_t lower_limit(size_t a, size_t b) {
    return a && b ? TD_MIN(a, b) : a + b;
}

static td_status set_width(td_text_model *model, size_t width, td_error *error) {
    td_text_info *info = &model->info;
    if (info->kind != TD_TEXT_EMBEDDER && width != info->label_count)
        return td_fail(error, TD_INVALID, "%s gives %zu logits; config.json has %zu labels",
                       info->weights_file, width, info->label_count);
    if (info->kind != TD_TEXT_EMBEDDER)
        return TD_OK;
    if (!model->is_pooled_by_engine) {
        info->token_dimensions = width;
        return td_modules_measure(model, error);
    }
    info->dimensions = width;
    info->pooling = "model";
    return TD_OK;
}

static td_status load(td_text_model *model, const char *folder, const td_text_options *options,
                      td_error *error) {
    td_text_info *info = &model->info;
    td_modules modules;
    td_transformer_facts facts;
    size_t width, tokeniser_limit;
    error->status = TD_OK;
    TD_TRY(td_modules_load(model, folder, options->engine, &modules, error));
    TD_TRY(read_config(model, &modules, &facts, error));
    /* First, so that what its parser needs for a moment does not come on top of the weights. Its
     * failure matters less than theirs, as when the folder holds no text model at all. */
    td_error tokeniser_error = {TD_OK, ""};
    td_status status = td_text_load_tokeniser(model, &modules, &tokeniser_limit, &tokeniser_error);
    TD_TRY(load_engine(model, &modules, options, &width, error));
    *error = tokeniser_error;
    TD_TRY(status);
    if (td_model_describe(model->engine)->signature_count > TD_IMAGE_SIGNATURE)
        TD_TRY(adopt_clip(model, &modules, &facts, error));

    info->max_tokens = lower_limit(modules.max_tokens ? modules.max_tokens : tokeniser_limit,
                                   (size_t)facts.max_tokens);
    if (!info->max_tokens)
        info->max_tokens = USUAL_MAX_TOKENS;
    info->vocabulary_size = facts.vocabulary ? (size_t)facts.vocabulary
                                             : td_tokeniser_vocabulary_size(model->tokeniser);
    info->positions = (size_t)facts.max_tokens;
    info->batch_tokens = options->batch_tokens ? options->batch_tokens : BATCH_TOKENS;
    info->bytes = td_model_describe(model->engine)->weight_bytes +
                  td_tokeniser_bytes(model->tokeniser) + model->pool.bytes;
    return set_width(model, width, error);
}

td_status td_text_model_load(const char *folder, const td_text_options *options,
                             td_text_model **model, td_error *error) {
    *model = calloc(1, sizeof **model);
    td_status status = *model ? load(*model, folder, options, error) : td_fail_memory(error);
    if (status != TD_OK) {
        td_text_model_free(*model);
        *model = NULL;
    }
    return status;
}

void td_text_model_free(td_text_model *model) {
    if (!model)
        return;
    for (int i = 0; i < model->stage_count; i++)
        td_model_free(model->stages[i]);
    td_model_free(model->engine);
    td_tokeniser_free(model->tokeniser);
    td_pool_clear(&model->pool);
    free(model);
}

const td_text_info *td_text_model_describe(const td_text_model *model) {
    return &model->info;
}

const td_tokeniser *td_text_model_tokeniser(const td_text_model *model) {
    return model->tokeniser;
}

int td_text_model_image_signature(const td_text_model *model) {
    return model->info.image_tokens ? TD_IMAGE_SIGNATURE : -1;
}

td_model *td_text_model_engine(const td_text_model *model) {
    return model->engine;
}
