/* usage: run_text FOLDER [ONNX_FILE]
 *
 * Loads a text model and prints a line of JSON that describes it. Then it answers each line of
 * standard input, a list of jobs that run together, with a list of results. A job has "text" and
 * perhaps "pair", or "ids"; an "output"; and any members of td_text_encode_options. A line that is
 * an object holds padded tensors for the engine. */
#include <cJSON.h>
#include <stdio.h>
#include <stdlib.h>

#include "media/folder/hub_folder.h"
#include "media/text/text_model.h"

static void *must(void *memory) {
    if (!memory)
        abort();
    return memory;
}

static void print_line(cJSON *json) {
    char *text = must(cJSON_PrintUnformatted(json));
    puts(text);
    fflush(stdout);
    cJSON_free(text);
    cJSON_Delete(json);
}

static cJSON *add_error(cJSON *object, const td_error *error) {
    static const char *const names[] = {"ok",         "invalid",   "unsupported", "not found",
                                        "over limit", "no memory", "system"};
    cJSON_AddStringToObject(object, "status", names[error->status]);
    cJSON_AddStringToObject(object, "error", error->message);
    return object;
}

static void add_count(cJSON *object, const char *name, size_t count) {
    cJSON_AddNumberToObject(object, name, (double)count);
}

static cJSON *describe(const td_text_info *info) {
    static const char *const kinds[] = {"embedder", "reranker", "sequence", "token"};
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "kind", kinds[info->kind]);
    cJSON_AddStringToObject(json, "weights_file", info->weights_file);
    cJSON_AddStringToObject(json, "pooling", info->pooling ? info->pooling : "");
    cJSON_AddBoolToObject(json, "normalises", info->normalises);
    add_count(json, "max_tokens", info->max_tokens);
    add_count(json, "dimensions", info->dimensions);
    add_count(json, "bytes", info->bytes);
    if (info->labels)
        cJSON_AddItemToObject(json, "labels",
                              cJSON_CreateStringArray(info->labels, (int)info->label_count));
    return json;
}

static const char *text_of(const cJSON *job, const char *key) {
    return cJSON_GetStringValue(cJSON_GetObjectItem(job, key));
}

static int64_t *read_ints(const cJSON *list, int64_t *to) {
    for (const cJSON *item = list->child; item; item = item->next)
        if (cJSON_IsArray(item))
            to = read_ints(item, to);
        else
            *to++ = (int64_t)item->valuedouble;
    return to;
}

static td_status encode(const td_text_model *model, const cJSON *job, td_pool *pool,
                        td_text_input *input, td_error *error) {
    const cJSON *limit = cJSON_GetObjectItem(job, "max_tokens");
    td_text_encode_options options = {
        .prompt_name = text_of(job, "prompt_name"),
        .max_tokens = limit ? (size_t)limit->valueint : 0,
        .refuses_long = cJSON_HasObjectItem(job, "refuses_long"),
        .ignores_limit = cJSON_HasObjectItem(job, "ignores_limit"),
        .truncates_left = cJSON_HasObjectItem(job, "truncates_left"),
        .omits_special_tokens = cJSON_HasObjectItem(job, "omits_special_tokens"),
    };
    const cJSON *given = cJSON_GetObjectItem(job, "ids");
    if (given) {
        size_t count = (size_t)cJSON_GetArraySize(given);
        int64_t *ids = must(TD_POOL_NEW(pool, int64_t, count));
        read_ints(given, ids);
        return td_text_encode_ids(model, ids, count, &options, pool, input, error);
    }
    td_string pair = td_text(text_of(job, "pair"));
    return td_text_encode(model, td_text(text_of(job, "text")), text_of(job, "pair") ? &pair : NULL,
                          &options, pool, input, error);
}

static void add_entities(const td_text_info *info, const td_text_job *job, td_pool *pool,
                         cJSON *result) {
    td_entity *entities;
    size_t count;
    if (td_text_entities(info, job->input, job->values, pool, &entities, &count, job->error) !=
        TD_OK)
        return;
    cJSON *list = cJSON_AddArrayToObject(result, "entities");
    for (const td_entity *at = entities; at < entities + count; at++) {
        cJSON *entity = cJSON_CreateObject();
        cJSON_AddStringToObject(entity, "label", at->label);
        cJSON_AddNumberToObject(entity, "score", at->score);
        add_count(entity, "start", at->start_character);
        add_count(entity, "end", at->end_character);
        add_count(entity, "start_byte", at->start);
        add_count(entity, "end_byte", at->end);
        cJSON_AddItemToArray(list, entity);
    }
}

static void add_answer(const td_text_model *model, const td_text_job *job, td_pool *pool,
                       cJSON *result) {
    const td_text_info *info = td_text_model_describe(model);
    const td_encoding *tokens = &job->input->tokens;
    size_t count = td_text_output_count(model, job->input, job->output);
    cJSON_AddItemToObject(result, "ids", cJSON_CreateIntArray(tokens->ids, (int)tokens->count));
    cJSON_AddBoolToObject(result, "is_truncated", tokens->is_truncated);
    cJSON_AddItemToObject(result, "values", cJSON_CreateFloatArray(job->values, (int)count));
    if (info->kind == TD_TEXT_TOKEN_CLASSIFIER) {
        add_entities(info, job, pool, result);
        return;
    }
    if (job->output == TD_TEXT_LOGITS)
        td_text_scores(info, job->values);
    else if (job->output == TD_TEXT_EMBEDDING && info->normalises)
        td_text_normalise(job->values, count);
    cJSON_AddItemToObject(result, "final", cJSON_CreateFloatArray(job->values, (int)count));
}

static cJSON *run_jobs(const td_text_model *model, const cJSON *list, td_workspace *workspace,
                       td_pool *pool) {
    size_t count = (size_t)cJSON_GetArraySize(list), encoded = 0;
    td_text_job *jobs = must(TD_POOL_NEW(pool, td_text_job, count));
    td_error *errors = must(TD_POOL_NEW(pool, td_error, count)), *error = errors;
    for (const cJSON *job = list->child; job; job = job->next, error++) {
        td_text_input *input = must(TD_POOL_NEW(pool, td_text_input, 1));
        if ((error->status = encode(model, job, pool, input, error)) != TD_OK)
            continue;
        td_string name = td_text(text_of(job, "output"));
        td_text_output output = td_text_is(name, "logits")   ? TD_TEXT_LOGITS
                                : td_text_is(name, "tokens") ? TD_TEXT_TOKEN_EMBEDDINGS
                                                             : TD_TEXT_EMBEDDING;
        float *values = must(TD_POOL_NEW(pool, float, td_text_output_count(model, input, output)));
        jobs[encoded++] = (td_text_job){input, output, values, error};
    }
    td_text_model_run(model, jobs, encoded, workspace);
    cJSON *results = cJSON_CreateArray();
    for (size_t i = 0, next = 0; i < count; i++) {
        cJSON *result = cJSON_CreateObject();
        bool has_run = next < encoded && jobs[next].error == &errors[i];
        if (errors[i].status == TD_OK)
            add_answer(model, &jobs[next], pool, result);
        else
            add_error(result, &errors[i]);
        next += has_run;
        cJSON_AddItemToArray(results, result);
    }
    return results;
}

static cJSON *run_padded(td_model *engine, const cJSON *tensors, td_workspace *workspace,
                         td_pool *pool) {
    const td_signature *signature = td_model_describe(engine)->signatures;
    td_tensor *inputs = must(TD_POOL_NEW(pool, td_tensor, (size_t)signature->input_count));
    for (int i = 0; i < signature->input_count; i++) {
        const cJSON *rows = must(cJSON_GetObjectItem(tensors, signature->inputs[i].name));
        inputs[i].type = TD_INT64;
        inputs[i].shape = TD_SHAPE(cJSON_GetArraySize(rows), cJSON_GetArraySize(rows->child));
        read_ints(rows, inputs[i].data = must(td_pool_alloc(pool, td_tensor_bytes(&inputs[i]), 1)));
    }
    td_tensor *outputs = must(TD_POOL_NEW(pool, td_tensor, (size_t)signature->output_count));
    td_error error;
    td_model_run(engine, 0, &(td_job){inputs, outputs, .error = &error}, 1, workspace);
    cJSON *result = cJSON_CreateObject();
    if (error.status != TD_OK)
        return add_error(result, &error);
    cJSON_AddStringToObject(result, "shape", td_shape_text(&outputs->shape).text);
    cJSON_AddStringToObject(result, "declared", td_shape_text(&signature->outputs->shape).text);
    cJSON_AddItemToObject(result, "values",
                          cJSON_CreateFloatArray(outputs->data, (int)td_tensor_count(outputs)));
    for (int i = 0; i < signature->output_count; i++)
        free(outputs[i].data);
    return result;
}

int main(int count, char **arguments) {
    if (count < 2)
        return 2;
    td_model_options engine = td_model_defaults;
    engine.disabled_passes = getenv("TENSORD_DISABLE_PASSES");
    td_text_model *model;
    td_error error;
    if (td_engine_select_tier(getenv("TENSORD_CPU"), &error) != TD_OK ||
        td_text_model_load(arguments[1], &(td_text_options){&engine, .onnx_file = arguments[2]},
                           &model, &error) != TD_OK) {
        print_line(add_error(cJSON_CreateObject(), &error));
        return 0;
    }
    cJSON *description = describe(td_text_model_describe(model));
    add_count(description, "folder", td_hub_folder_at(arguments[1]));
    print_line(description);

    td_workspace *workspace = must(td_workspace_new());
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        td_pool pool = {0};
        cJSON *request = must(cJSON_Parse(line));
        print_line(cJSON_IsArray(request)
                       ? run_jobs(model, request, workspace, &pool)
                       : run_padded(td_text_model_engine(model), request, workspace, &pool));
        cJSON_Delete(request);
        td_pool_clear(&pool);
    }
    free(line);
    td_workspace_free(workspace);
    td_text_model_free(model);
    return 0;
}
