#include "api/core/texts.h"

#include <inttypes.h>

#include "api/core/exchange.h"
#include "api/json/writer.h"

/* About what a token takes in a reply that shows it. */
enum { SHOWN_TOKEN_BYTES = 128 };

const char *const td_text_kind_names[] = {
    [TD_TEXT_EMBEDDER] = "embedder",
    [TD_TEXT_RERANKER] = "reranker",
    [TD_TEXT_SEQUENCE_CLASSIFIER] = "classifier",
    [TD_TEXT_TOKEN_CLASSIFIER] = "token classifier",
};

td_status td_texts_open(td_request *request, td_error *error) {
    if (!(request->texts = TD_POOL_NEW(&request->pool, td_texts, 1)))
        return td_fail_memory(error);
    bool embeds = td_text_model_describe(request->model->text)->kind == TD_TEXT_EMBEDDER;
    request->texts->output = embeds ? TD_TEXT_EMBEDDING : TD_TEXT_LOGITS;
    return TD_OK;
}

td_status td_texts_add(td_request *request, td_text_item item, td_error *error) {
    td_texts *texts = request->texts;
    size_t limit = td_row_limit(request->limits, false);
    if (texts->count == limit)
        return td_fail(error, TD_OVER_LIMIT,
                       "the request has more than the limit of %zu texts (--max-rows)", limit);
    /* A query is sent once, and read for each pair that it is in. */
    texts->bytes += item.first.size + item.second.size + item.id_count;
    if (texts->bytes > request->limits->body_bytes)
        return td_fail(error, TD_OVER_LIMIT,
                       "the pairs of texts are over the limit of %zu bytes in all (--max-body)",
                       request->limits->body_bytes);
    td_buffer_append(&texts->items, &item, sizeof item);
    if (texts->items.failed)
        return td_fail_memory(error);
    request->schedule.rows = ++texts->count;
    return TD_OK;
}

td_status td_texts_from_inputs(td_request *request, td_error *error) {
    const td_tensor *first = request->inputs;
    const td_tensor *second = request->exchange->signature->input_count > 1 ? first + 1 : NULL;
    size_t count = td_tensor_count(first);
    if (second && td_tensor_count(second) != count)
        return td_fail(error, TD_INVALID, "'%s' has %zu texts and '%s' has %zu; expected as many",
                       first->name, count, second->name, td_tensor_count(second));
    for (size_t i = 0; i < count && !request->is_split; i++) {
        td_text_item item = {.first = ((const td_string *)first->data)[i]};
        if (second)
            item.second = ((const td_string *)second->data)[i];
        TD_TRY(td_texts_add(request, item, error));
    }
    return TD_OK;
}

/* A pair is cut evenly, unless the limit on its second text is the nearer one. */
static td_status limit_second(const td_request *request, const td_text_item *item,
                              td_text_encode_options *options, td_error *error) {
    const td_text_model *model = request->model->text;
    size_t limit = td_text_model_describe(model)->max_tokens;
    if (!request->texts->second_tokens || request->texts->second_tokens >= limit)
        return TD_OK;
    td_pool pool = {0};
    td_text_input alone = {0};
    td_text_encode_options usual = {.prompt_name = options->prompt_name};
    td_status status =
        td_text_encode(model, item->first, &(td_string){"", 0}, &usual, &pool, &alone, error);
    td_pool_clear(&pool);
    if (alone.tokens.count + request->texts->second_tokens < limit) {
        options->max_tokens = alone.tokens.count + request->texts->second_tokens;
        options->truncates_only_second = true;
    }
    return status;
}

/* Ids from another tokeniser may well lie within the vocabulary, and would get a confident and
 * meaningless answer. What gives them away is that they lack the model's special tokens. */
static td_status check_own_ids(td_request *request, const td_text_item *item, td_error *error) {
    td_encoding marks;
    TD_TRY(td_tokeniser_encode(td_text_model_tokeniser(request->model->text), td_text(""), NULL,
                               NULL, &request->pool, &marks, error));
    if (!marks.count || item->ids[0] == marks.ids[0] ||
        (marks.count == 1 && item->ids[item->id_count - 1] == marks.ids[0]))
        return TD_OK;
    return td_fail(error, TD_INVALID,
                   "the token ids lack the model's special token %" PRId32
                   ", so they seem to be another model's",
                   marks.ids[0]);
}

static td_status encode_ids(td_request *request, td_text_item *item, td_error *error) {
    const char *advice = request->texts->foreign_id_advice;
    td_status status =
        td_text_encode_ids(request->model->text, item->ids, item->id_count,
                           &request->exchange->text_options, &request->pool, &item->input, error);
    if (status == TD_OK && advice)
        status = check_own_ids(request, item, error);
    if (status == TD_INVALID && advice) {
        td_error cause = *error;
        td_error_set(error, status, "%s; %s", cause.message, advice);
    }
    return status;
}

static td_status encode_item(td_request *request, td_text_item *item, td_error *error) {
    const td_text_model *model = request->model->text;
    const td_texts *texts = request->texts;
    td_text_encode_options options = request->exchange->text_options;
    if (item->ids)
        return encode_ids(request, item, error);
    TD_TRY(td_texts_encode_image(request, item, error));
    if (item->kind == TD_ITEM_IMAGE)
        return TD_OK;
    if (item->second.data)
        TD_TRY(limit_second(request, item, &options, error));
    size_t most_shown = request->limits->body_bytes / SHOWN_TOKEN_BYTES;
    if (texts->is_only_tokenised)
        options = (td_text_encode_options){.prompt_name = options.prompt_name,
                                           .max_tokens = most_shown - texts->tokens + 1,
                                           .ignores_limit = true,
                                           .omits_special_tokens = options.omits_special_tokens,
                                           .wants_details = true};
    TD_TRY(td_text_encode(model, item->first, item->second.data ? &item->second : NULL, &options,
                          &request->pool, &item->input, error));
    const td_encoding *tokens = &item->input.tokens;
    if (!texts->is_only_tokenised)
        return tokens->count ? TD_OK : td_fail(error, TD_INVALID, "the text has no tokens");
    if (tokens->is_truncated || texts->tokens + tokens->count > most_shown)
        return td_fail(error, TD_OVER_LIMIT,
                       "the reply would show more than the limit of %zu tokens (--max-body)",
                       most_shown);
    return TD_OK;
}

static td_status make_jobs(td_request *request, size_t value_count, td_error *error) {
    td_texts *texts = request->texts;
    float *values = TD_POOL_NEW(&request->pool, float, value_count);
    if (!values || !(texts->jobs = TD_POOL_NEW(&request->pool, td_text_job, texts->count)))
        return td_fail_memory(error);
    for (; texts->job_count < texts->count; texts->job_count++) {
        const td_text_input *input = &td_texts_item(texts, texts->job_count)->input;
        texts->jobs[texts->job_count] = (td_text_job){input, texts->output, values, NULL};
        values += td_text_output_count(request->model->text, input, texts->output);
    }
    return TD_OK;
}

td_status td_texts_tokenise(td_request *request, td_error *error) {
    td_texts *texts = request->texts;
    size_t value_count = 0;
    if (request->is_split && request->schedule.rows && td_tensor_count(request->inputs))
        return TD_OK; /* Each row of the stream tokenises its own. */
    if (!texts->count)
        return td_fail(error, TD_INVALID, "the request has no text");
    for (size_t i = 0; i < texts->count; i++) {
        td_text_item *item = td_texts_item(texts, i);
        td_status status = encode_item(request, item, error);
        if (status != TD_OK && texts->count > 1)
            td_error_prefix(error, "%s %zu", item->kind == TD_ITEM_IMAGE ? "input" : "text", i);
        TD_TRY(status);
        texts->tokens += item->input.tokens.count;
        texts->truncated += item->input.tokens.is_truncated;
        if (!texts->is_only_tokenised)
            value_count += td_text_output_count(request->model->text, &item->input, texts->output);
        if (value_count > request->limits->body_bytes / sizeof(float) ||
            texts->tokens > request->limits->body_bytes / sizeof(int64_t))
            return td_fail(
                error, TD_OVER_LIMIT,
                "the tokens or the answers are over the limit of %zu bytes (--max-body); "
                "send fewer texts at a time",
                request->limits->body_bytes);
    }
    return texts->is_only_tokenised ? TD_OK : make_jobs(request, value_count, error);
}

td_tensor td_texts_embedding(const td_request *request, size_t index, size_t dimensions,
                             bool normalises) {
    float *values = request->texts->jobs[index].values;
    if (normalises)
        td_text_normalise(values, dimensions);
    return (td_tensor){.type = TD_FP32, .shape = TD_SHAPE((int64_t)dimensions), .data = values};
}

td_status td_texts_write_entities(td_request *request, size_t index, td_buffer *out,
                                  td_error *error) {
    const td_text_item *item = td_texts_item(request->texts, index);
    td_entity *entities;
    size_t count;
    TD_TRY(td_text_entities(td_text_model_describe(request->model->text), &item->input,
                            request->texts->jobs[index].values, &request->pool, &entities, &count,
                            error));
    TD_WRITE(out, "[");
    for (const td_entity *entity = entities; entity < entities + count; entity++) {
        TD_WRITE(out, "{\"entity_group\":");
        td_json_text(out, entity->label);
        TD_WRITE(out, ",\"score\":");
        td_json_float(out, entity->score);
        TD_WRITE(out, ",\"word\":");
        td_json_string(out,
                       (td_string){item->first.data + entity->start, entity->end - entity->start});
        td_buffer_format(out, ",\"start\":%zu,\"end\":%zu},", entity->start_character,
                         entity->end_character);
    }
    td_json_close(out, ']');
    return TD_OK;
}

static td_status list_entities(td_request *request, td_tensor *output, td_error *error) {
    size_t count = request->texts->count;
    td_string *lists = TD_POOL_NEW(&request->pool, td_string, count);
    if (!lists)
        return td_fail_memory(error);
    td_buffer text = {0};
    td_status status = TD_OK;
    for (size_t i = 0; i < count && status == TD_OK; i++) {
        size_t before = text.size;
        status = td_texts_write_entities(request, i, &text, error);
        lists[i].size = text.size - before;
    }
    if (status == TD_OK && text.failed)
        status = td_fail_memory(error);
    for (size_t i = 0, at = 0; i < count && status == TD_OK; at += lists[i++].size)
        lists[i].data = text.data + at;
    td_tensor all = {.type = TD_STRING, .shape = TD_SHAPE((int64_t)count), .data = lists};
    if (status == TD_OK)
        status = td_tensor_clone(&all, output, error);
    td_buffer_free(&text);
    return status;
}

td_status td_texts_to_outputs(td_request *request, td_error *error) {
    const td_text_info *info = td_text_model_describe(request->model->text);
    const td_texts *texts = request->texts;
    td_tensor *outputs = request->outputs;
    if (info->kind == TD_TEXT_TOKEN_CLASSIFIER)
        return list_entities(request, outputs, error);
    size_t width = info->kind == TD_TEXT_EMBEDDER ? info->dimensions : info->label_count;
    td_tensor all = {.type = TD_FP32,
                     .shape = TD_SHAPE((int64_t)texts->count, (int64_t)width),
                     .data = texts->jobs->values};
    for (int i = 0; i < request->exchange->signature->output_count; i++)
        TD_TRY(td_tensor_clone(&all, &outputs[i], error));
    for (size_t i = 0; i < texts->count; i++) {
        float *row = (float *)outputs->data + i * width;
        if (info->kind != TD_TEXT_EMBEDDER)
            td_text_scores(info, row);
        else if (info->normalises)
            td_text_normalise(row, width);
    }
    return TD_OK;
}

td_status td_texts_add_headers(td_request *request, td_reply *reply, td_error *error) {
    const char *tokens = td_pool_format(&request->pool, "%zu", request->texts->tokens);
    const char *truncated = td_pool_format(&request->pool, "%zu", request->texts->truncated);
    if (!tokens || !truncated)
        return td_fail_memory(error);
    td_reply_header(reply, "X-Compute-Tokens", tokens);
    td_reply_header(reply, "X-Truncated-Texts", truncated);
    return TD_OK;
}

void td_request_explain_run(const td_request *request, td_error *error) {
    if (!request->model->text || request->texts)
        return;
    size_t limit = td_text_model_describe(request->model->text)->positions;
    const td_signature *signature = request->exchange->signature;
    int ids = td_port_find(signature->inputs, signature->input_count, td_text("input_ids"));
    int64_t length = ids < 0 ? 0 : request->inputs[ids].shape.dims[1];
    if (limit && (size_t)length > limit)
        td_error_set(error, TD_OVER_LIMIT,
                     "'input_ids' has %" PRId64
                     " tokens in a row, more than the limit of %zu tokens",
                     length, limit);
}
