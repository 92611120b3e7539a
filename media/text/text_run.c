/* td_text_model_run: from jobs to passes of the engine, and from its rows to each job's answer. */
#include <stdlib.h>

#include "media/text/loaded_text.h"

/* The tokens of a text whose results are read. */
typedef struct span {
    size_t first, count;
} span;

size_t td_text_output_count(const td_text_model *model, const td_text_input *input,
                            td_text_output output) {
    const td_text_info *info = &model->info;
    if (output == TD_TEXT_EMBEDDING)
        return info->dimensions;
    if (output == TD_TEXT_TOKEN_EMBEDDINGS)
        return info->token_dimensions * input->tokens.count;
    return info->label_count * (info->kind == TD_TEXT_TOKEN_CLASSIFIER ? input->tokens.count : 1);
}

/* The token from which CLIP makes its embedding, or their count if there is none. */
static size_t end_token(const td_text_model *model, const td_encoding *tokens) {
    size_t found = 0;
    if (model->end_id != TD_HIGHEST_ID)
        while (found < tokens->count && tokens->ids[found] != model->end_id)
            found++;
    for (size_t i = 1; model->end_id == TD_HIGHEST_ID && i < tokens->count; i++)
        found = tokens->ids[i] > tokens->ids[found] ? i : found;
    return found;
}

static td_status check_job(const td_text_model *model, const td_text_job *job) {
    static const char *const names[] = {"embeddings", "embeddings of tokens", "logits"};
    const td_text_info *info = &model->info;
    const td_encoding *tokens = &job->input->tokens;
    if (!tokens->count)
        return td_fail(job->error, TD_INVALID, "the text has no tokens");
    if (!td_text_output_count(model, job->input, job->output))
        return td_fail(job->error, TD_INVALID, "the model gives no %s", names[job->output]);
    if (job->input->pixels)
        return TD_OK;
    if (info->image_tokens && end_token(model, tokens) == tokens->count)
        return td_fail(job->error, TD_INVALID,
                       "the text lacks the token %d, from which the model makes its embedding",
                       (int)model->end_id);
    if (tokens->count > info->max_tokens)
        return td_fail(job->error, TD_OVER_LIMIT, "the text has %zu tokens; the limit is %zu",
                       tokens->count, info->max_tokens);
    if (job->output == TD_TEXT_EMBEDDING && job->input->unpooled >= tokens->count)
        return td_fail(job->error, TD_INVALID, "the text has no tokens besides its prompt");
    for (size_t i = 0; i < tokens->count; i++)
        if ((size_t)tokens->ids[i] >= info->vocabulary_size)
            return td_fail(job->error, TD_INVALID,
                           "the tokeniser gave id %d, and the model has embeddings for only %zu",
                           tokens->ids[i], info->vocabulary_size);
    return TD_OK;
}

static span rows_read(const td_text_model *model, const td_text_job *job) {
    size_t count = job->input->tokens.count, token;
    if (model->info.image_tokens)
        return (span){end_token(model, &job->input->tokens), 1};
    if (job->output == TD_TEXT_LOGITS && model->info.kind != TD_TEXT_TOKEN_CLASSIFIER)
        return (span){0, 1};
    if (job->output == TD_TEXT_EMBEDDING &&
        td_pooling_reads_one(&model->pooling, job->input->unpooled, count, &token))
        return (span){token, 1};
    return (span){0, count};
}

/* Takes over the embedding's data, and replaces it. */
static td_status run_stages(const td_text_model *model, td_tensor *embedding,
                            td_workspace *workspace, td_error *error) {
    for (int i = 0; i < model->stage_count; i++) {
        if (!model->stages[i]) {
            td_text_normalise(embedding->data, td_tensor_count(embedding));
            continue;
        }
        td_tensor input = *embedding;
        td_model_run(model->stages[i], 0, &(td_job){&input, embedding, .error = error}, 1,
                     workspace);
        free(input.data);
        TD_TRY(error->status);
    }
    return TD_OK;
}

/* `rows` are those of all the text's tokens, or only the one that is read. */
static td_status answer(const td_text_model *model, const td_text_job *job, const float *rows,
                        size_t row_count, td_workspace *workspace) {
    size_t bytes = td_text_output_count(model, job->input, job->output) * sizeof(float);
    if (job->output != TD_TEXT_EMBEDDING || model->is_pooled_by_engine) {
        memcpy(job->values, rows, bytes);
        return TD_OK;
    }
    size_t width = model->info.token_dimensions;
    td_tensor embedding = {.type = TD_FP32,
                           .shape = TD_SHAPE(1, (int64_t)width * model->pooling.count)};
    if (!(embedding.data = td_alloc_padded(td_tensor_bytes(&embedding))))
        return td_fail_memory(job->error);
    td_pool_tokens(&model->pooling, rows, row_count > 1 ? job->input->unpooled : 0, row_count,
                   width, embedding.data);
    TD_TRY(run_stages(model, &embedding, workspace, job->error));
    memcpy(job->values, embedding.data, bytes);
    free(embedding.data);
    return TD_OK;
}

static void run_exported(const td_text_model *model, const td_text_job *job,
                         td_workspace *workspace) {
    const td_text_info *info = &model->info;
    td_tensor result;
    if (td_exported_run(model, &job->input->tokens, workspace, &result, job->error) != TD_OK)
        return;
    size_t width = info->label_count        ? info->label_count
                   : info->token_dimensions ? info->token_dimensions
                                            : info->dimensions;
    if ((size_t)result.shape.dims[1] == width)
        answer(model, job, result.data, (size_t)result.shape.dims[0], workspace);
    else
        td_error_set(job->error, TD_UNSUPPORTED,
                     "the width of the model's output follows the text");
    free(result.data);
}

static void run_image(const td_text_model *model, const td_text_job *job, td_workspace *workspace) {
    const td_port *port = td_model_describe(model->engine)->signatures[TD_IMAGE_SIGNATURE].inputs;
    td_tensor pixels = {NULL, port->type, port->example, .data = (void *)job->input->pixels},
              result;
    td_model_run(model->engine, TD_IMAGE_SIGNATURE,
                 &(td_job){&pixels, &result, .error = job->error}, 1, workspace);
    if (job->error->status == TD_OK)
        answer(model, job, result.data, 1, workspace);
    free(result.data);
}

/* Consecutive jobs that share one run of the engine. */
typedef struct pass {
    const td_text_job *first, *end;
    size_t tokens;
} pass;

static bool takes_part(const td_text_job *job) {
    return job->error->status == TD_OK && !job->input->pixels;
}

static void pack(const td_text_model *model, pass jobs, int64_t *memory, td_tensor *inputs) {
    int64_t *ids = memory, *types = ids + jobs.tokens;
    int32_t *texts = (int32_t *)(types + jobs.tokens), *rows = texts + jobs.tokens;
    int32_t at = 0, row_count = 0, text = 0;
    for (const td_text_job *job = jobs.first; job < jobs.end; job++) {
        if (!takes_part(job))
            continue;
        const td_encoding *tokens = &job->input->tokens;
        span read = rows_read(model, job);
        for (size_t i = 0; i < read.count; i++)
            rows[row_count++] = at + (int32_t)(read.first + i);
        for (size_t i = 0; i < tokens->count; i++, at++) {
            ids[at] = tokens->ids[i];
            types[at] = model->ignores_type_ids ? 0 : tokens->type_ids[i];
            texts[at] = text;
        }
        text++;
    }
    td_shape each = TD_SHAPE(at);
    inputs[TD_PACKED_TEXTS] = (td_tensor){NULL, TD_INT32, each, .data = texts};
    inputs[TD_PACKED_ROWS] = (td_tensor){NULL, TD_INT32, TD_SHAPE(row_count), .data = rows};
    inputs[TD_PACKED_IDS] = (td_tensor){NULL, TD_INT64, each, .data = ids};
    inputs[TD_PACKED_TYPES] = (td_tensor){NULL, TD_INT64, each, .data = types};
}

static td_status run_together(const td_text_model *model, pass jobs, td_workspace *workspace,
                              td_error *error) {
    int64_t *memory = calloc(jobs.tokens, 2 * sizeof(int64_t) + 2 * sizeof(int32_t));
    if (!memory)
        return td_fail_memory(error);
    td_tensor inputs[TD_PACKED_INPUT_COUNT], result;
    pack(model, jobs, memory, inputs);
    td_model_run(model->engine, TD_PACKED_SIGNATURE, &(td_job){inputs, &result, .error = error}, 1,
                 workspace);
    free(memory);
    TD_TRY(error->status);
    const float *rows = result.data;
    for (const td_text_job *job = jobs.first; job < jobs.end; job++) {
        if (!takes_part(job))
            continue;
        size_t count = rows_read(model, job).count;
        answer(model, job, rows, count, workspace);
        rows += count * (size_t)result.shape.dims[1];
    }
    free(result.data);
    return TD_OK;
}

/* If they fail together, running them alone finds whose fault it was. */
static void run_pass(const td_text_model *model, pass jobs, td_workspace *workspace) {
    td_error error;
    if (!jobs.tokens || run_together(model, jobs, workspace, &error) == TD_OK)
        return;
    for (const td_text_job *job = jobs.first; job < jobs.end; job++) {
        pass alone = {job, job + 1, job->input->tokens.count};
        if (takes_part(job) &&
            (alone.tokens == jobs.tokens || run_together(model, alone, workspace, &error) != TD_OK))
            *job->error = error;
    }
}

void td_text_model_run(const td_text_model *model, td_text_job *jobs, size_t job_count,
                       td_workspace *workspace) {
    pass waiting = {jobs, jobs, 0};
    for (size_t j = 0; j < job_count; j++) {
        td_text_job *job = &jobs[j];
        if ((job->error->status = check_job(model, job)) != TD_OK)
            continue;
        if (job->input->pixels || !model->is_packed) {
            (job->input->pixels ? run_image : run_exported)(model, job, workspace);
            continue;
        }
        if (waiting.tokens + job->input->tokens.count > model->info.batch_tokens) {
            run_pass(model, waiting, workspace);
            waiting = (pass){.first = job};
        }
        waiting.end = job + 1;
        waiting.tokens += job->input->tokens.count;
    }
    run_pass(model, waiting, workspace);
}
