/* A text model that was exported to ONNX. It takes padded batches, so each text runs alone, at its
 * own length. */
#include <stdlib.h>

#include "media/text/loaded_text.h"

/* ---- Its inputs and outputs ---- */

static td_status match_inputs(td_text_model *model, const td_signature *signature,
                              td_error *error) {
    static const char *const names[TD_MOST_FEEDS] = {
        [TD_FEED_IDS] = "input_ids",
        [TD_FEED_MASK] = "attention_mask",
        [TD_FEED_TYPES] = "token_type_ids",
        [TD_FEED_POSITIONS] = "position_ids",
    };
    bool has_ids = false;
    for (int i = 0; i < signature->input_count; i++) {
        const td_port *port = &signature->inputs[i];
        td_feed feed = 0;
        while ((int)feed < TD_MOST_FEEDS && strcmp(port->name, names[feed]) != 0)
            feed++;
        if ((int)feed == TD_MOST_FEEDS || !td_type_in(port->type, TD_TYPES_INDEX) ||
            port->shape.rank != 2 || port->shape.dims[1] != TD_ANY_SIZE)
            return td_fail(
                error, TD_UNSUPPORTED,
                "it takes '%.100s' as %s%s; for text, expected input_ids, attention_mask "
                "and token_type_ids as integers of any length",
                port->name, td_types[port->type].name, td_shape_text(&port->shape).text);
        model->feeds[i] = feed; /* Names are unique, so there is room. */
        has_ids |= feed == TD_FEED_IDS;
    }
    return has_ids ? TD_OK : td_fail(error, TD_UNSUPPORTED, "it has no input named input_ids");
}

static int output_named(const td_signature *signature, const char *name) {
    for (int i = 0; i < signature->output_count; i++)
        if (strcmp(signature->outputs[i].name, name) == 0)
            return i;
    return -1;
}

static td_status choose_output(td_text_model *model, const td_signature *signature,
                               const td_modules *modules, td_error *error) {
    int logits = output_named(signature, "logits");
    if (model->info.kind != TD_TEXT_EMBEDDER) {
        model->output = TD_MAX(logits, 0);
        return TD_OK;
    }
    int tokens = TD_MAX(output_named(signature, "last_hidden_state"),
                        output_named(signature, "token_embeddings"));
    int pooled = output_named(signature, "sentence_embedding");
    model->is_pooled_by_engine = pooled >= 0 && (tokens < 0 || !modules->has_pooling);
    model->output = model->is_pooled_by_engine ? pooled : TD_MAX(tokens, 0);
    if (!model->is_pooled_by_engine && tokens < 0 && strstr(signature->outputs->name, "logits"))
        return td_fail(error, TD_UNSUPPORTED,
                       "it gives no last_hidden_state, and config.json names no classifier; export "
                       "it with `--task feature-extraction`");
    return TD_OK;
}

static bool has_row_for_each_token(const td_text_model *model) {
    return model->info.kind == TD_TEXT_TOKEN_CLASSIFIER ||
           (model->info.kind == TD_TEXT_EMBEDDER && !model->is_pooled_by_engine);
}

/* ---- Running ---- */

static void fill_input(const td_text_model *model, td_feed feed, const td_encoding *tokens,
                       const td_tensor *input) {
    for (size_t i = 0; i < tokens->count; i++) {
        int32_t value = feed == TD_FEED_IDS         ? tokens->ids[i]
                        : feed == TD_FEED_MASK      ? 1
                        : feed == TD_FEED_POSITIONS ? (int32_t)i
                        : model->ignores_type_ids   ? 0
                                                    : tokens->type_ids[i];
        if (input->type == TD_INT32)
            ((int32_t *)input->data)[i] = value;
        else
            ((int64_t *)input->data)[i] = value;
    }
}

static td_status take_result(const td_text_model *model, size_t tokens, td_tensor *output,
                             td_tensor *result, td_error *error) {
    const td_shape *shape = &output->shape;
    int64_t width = shape->rank ? shape->dims[shape->rank - 1] : 0;
    int64_t rows = has_row_for_each_token(model) ? (int64_t)tokens : 1;
    td_shape expected =
        has_row_for_each_token(model) ? TD_SHAPE(1, rows, width) : TD_SHAPE(1, width);
    if (!width || !td_types[output->type].is_float || !td_shape_equal(shape, &expected))
        return td_fail(error, TD_UNSUPPORTED,
                       "for %zu tokens its output '%.100s' is %s%s; expected floats of shape %s",
                       tokens, output->name, td_types[output->type].name, td_shape_text(shape).text,
                       td_shape_text(&expected).text);
    *result = (td_tensor){.type = TD_FP32, .shape = TD_SHAPE(rows, width)};
    if (output->type == TD_FP32) {
        result->data = output->data;
        output->data = NULL;
        return TD_OK;
    }
    float *values = result->data = td_alloc_padded(td_tensor_bytes(result));
    for (size_t i = 0; values && i < td_tensor_count(result); i++)
        values[i] = (float)td_tensor_real(output, i);
    return values ? TD_OK : td_fail_memory(error);
}

static td_status run_in(const td_text_model *model, const td_encoding *tokens,
                        td_workspace *workspace, td_pool *pool, td_tensor *result,
                        td_error *error) {
    const td_signature *signature = td_model_describe(model->engine)->signatures;
    td_tensor inputs[TD_MOST_FEEDS];
    for (int i = 0; i < signature->input_count; i++) {
        inputs[i] = (td_tensor){.type = signature->inputs[i].type,
                                .shape = TD_SHAPE(1, (int64_t)tokens->count),
                                .data = TD_POOL_NEW(pool, int64_t, tokens->count)};
        if (!inputs[i].data)
            return td_fail_memory(error);
        fill_input(model, model->feeds[i], tokens, &inputs[i]);
    }
    td_tensor *outputs = TD_POOL_NEW(pool, td_tensor, (size_t)signature->output_count);
    if (!outputs)
        return td_fail_memory(error);
    td_model_run(model->engine, 0, &(td_job){inputs, outputs, .error = error}, 1, workspace);
    TD_TRY(error->status);
    td_status status = take_result(model, tokens->count, &outputs[model->output], result, error);
    for (int i = 0; i < signature->output_count; i++)
        free(outputs[i].data);
    return status;
}

td_status td_exported_run(const td_text_model *model, const td_encoding *tokens,
                          td_workspace *workspace, td_tensor *result, td_error *error) {
    td_pool pool = {0};
    td_status status = run_in(model, tokens, workspace, &pool, result, error);
    td_pool_clear(&pool);
    return status;
}

/* ---- Loading ---- */

/* Exports often leave even the width of their outputs free. */
static td_status try_run(const td_text_model *model, size_t *width, td_error *error) {
    int32_t zeros[3] = {0};
    td_tensor result = {0};
    td_workspace *workspace = td_workspace_new();
    td_status status =
        workspace
            ? td_exported_run(model, &(td_encoding){TD_COUNT_OF(zeros), zeros, zeros, NULL, false},
                              workspace, &result, error)
            : td_fail_memory(error);
    *width = (size_t)result.shape.dims[1];
    free(result.data);
    td_workspace_free(workspace);
    return status;
}

static td_status load_file(td_text_model *model, const td_modules *modules,
                           const td_model_options *options, size_t *width, td_error *error) {
    const char *path =
        td_pool_format(&model->pool, "%s/%s", modules->transformer, model->info.weights_file);
    if (!path)
        return td_fail_memory(error);
    TD_TRY(td_model_load(path, options, &model->engine, error));
    const td_signature *signature = td_model_describe(model->engine)->signatures;
    TD_TRY(match_inputs(model, signature, error));
    if (!signature->output_count)
        return td_fail(error, TD_INVALID, "it has no output");
    TD_TRY(choose_output(model, signature, modules, error));
    return try_run(model, width, error);
}

td_status td_exported_load(td_text_model *model, const td_modules *modules,
                           const td_text_options *options, size_t *width, td_error *error) {
    TD_TRY(td_hub_folder_choose_onnx(modules->transformer, options->onnx_file, &model->pool,
                                     &model->info.weights_file, error));
    td_status status = load_file(model, modules, options->engine, width, error);
    if (status != TD_OK)
        td_error_prefix(error, "%.200s", model->info.weights_file);
    return status;
}
