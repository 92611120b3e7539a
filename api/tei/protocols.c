/* Reads the body of each route, and words the errors. */
#include "api/tei/protocols.h"

#include "api/cohere/rerank.h"
#include "api/json/writer.h"
#include "api/tei/replies.h"
#include "api/text/content.h"
#include "api/text/ranking.h"

static td_tei_form *begin(const td_text_body *body, td_write_fn *write) {
    body->request->exchange->write = write;
    return body->request->texts->form;
}

static td_status add_inputs(const td_text_body *body) {
    td_string inputs;
    TD_TRY(td_body_require(body, "inputs", &inputs));
    return td_body_add_texts(body, inputs);
}

static td_status add_string(const td_text_body *body, td_string json, void *context) {
    (void)context;
    td_text_item item = {0};
    TD_TRY(td_body_string(body, json, &item.first));
    return td_texts_add(body->request, item, body->error);
}

static td_status add_strings(const td_text_body *body, td_string json) {
    return *json.data == '[' ? td_body_each(body, json, add_string, NULL)
                             : add_string(body, json, NULL);
}

static td_status read_embed(td_text_body *body) {
    td_tei_form *form = begin(body, td_tei_write_embeddings);
    *form = (td_tei_form){.dimensions = body->model->dimensions, .normalises = true};
    TD_TRY(td_body_flag(body, "normalize", &form->normalises));
    TD_TRY(td_body_count(body, "dimensions", form->dimensions, &form->dimensions));
    return add_inputs(body);
}

static td_status read_embed_all(td_text_body *body) {
    begin(body, td_tei_write_token_embeddings);
    body->request->texts->output = TD_TEXT_TOKEN_EMBEDDINGS;
    if (!body->model->token_dimensions)
        return td_fail(body->error, TD_INVALID,
                       "the model pools by itself, and gives no embeddings of tokens");
    return add_inputs(body);
}

static td_status read_similarity(const td_text_body *body, td_string inputs) {
    begin(body, td_tei_write_similarities)->dimensions = body->model->dimensions;
    td_string source, others;
    TD_TRY(td_body_member(body, inputs, "source_sentence", &source));
    TD_TRY(td_body_member(body, inputs, "sentences", &others));
    TD_TRY(add_string(body, source, NULL));
    return td_body_each(body, others, add_string, NULL);
}

static td_status read_rerank(td_text_body *body) {
    if (td_body_find(body, "documents").data && !td_body_find(body, "texts").data)
        return td_cohere_read_body(body);
    td_tei_form *form = begin(body, td_tei_write_ranks);
    TD_TRY(td_body_flag(body, "raw_scores", &form->wants_logits));
    TD_TRY(td_body_flag(body, "return_text", &form->returns_text));
    return td_ranking_read(body, "texts");
}

static td_status fail_sequence(const td_text_body *body) {
    return td_fail(
        body->error, TD_INVALID,
        "a list of strings is one text or one pair; a batch is [[\"a\"], [\"b\", \"c\"]]");
}

static td_status fill_sequence(const td_text_body *body, td_string json, void *context) {
    td_text_item *item = context;
    if (item->second.data)
        return fail_sequence(body);
    return td_body_string(body, json, item->first.data ? &item->second : &item->first);
}

static td_status add_sequence(const td_text_body *body, td_string json, void *context) {
    if (*json.data != '[')
        return add_string(body, json, context);
    td_text_item item = {0};
    TD_TRY(td_body_each(body, json, fill_sequence, &item));
    if (!item.first.data)
        return fail_sequence(body);
    if (item.second.data && body->model->kind == TD_TEXT_TOKEN_CLASSIFIER)
        return td_fail(body->error, TD_INVALID,
                       "entities are found in single texts; a batch is [[\"a\"], [\"b\"]]");
    return td_texts_add(body->request, item, body->error);
}

static td_status read_prediction_form(const td_text_body *body, td_tei_form **form) {
    *form = begin(body, td_tei_write_predictions);
    (*form)->best_labels = SIZE_MAX;
    TD_TRY(td_body_count(body, "top_k", INT32_MAX, &(*form)->best_labels));
    const char *function = cJSON_GetStringValue(td_body_option(body, "function_to_apply"));
    (*form)->wants_logits = td_text_is_like(td_text(function), "none");
    bool is_sigmoid = body->model->label_count == 1 || body->model->is_multi_label;
    const char *own = is_sigmoid ? "sigmoid" : "softmax";
    if (function && !(*form)->wants_logits && !td_text_is_like(td_text(function), own))
        return td_fail(body->error, TD_INVALID, "\"function_to_apply\" must be %s or none", own);
    return td_body_flag(body, "raw_scores", &(*form)->wants_logits);
}

static bool holds_lists(td_string json) {
    return *json.data == '[' && *td_json_skip_space(json.data + 1) == '[';
}

static td_status read_predict(td_text_body *body) {
    td_tei_form *form;
    td_string inputs;
    TD_TRY(read_prediction_form(body, &form));
    TD_TRY(td_body_require(body, "inputs", &inputs));
    form->is_batch = holds_lists(inputs);
    return form->is_batch ? td_body_each(body, inputs, add_sequence, NULL)
                          : add_sequence(body, inputs, NULL);
}

static td_status read_tokenize(td_text_body *body) {
    begin(body, td_tei_write_tokens);
    body->request->texts->is_only_tokenised = true;
    bool adds_special = true;
    td_string inputs;
    TD_TRY(td_body_flag(body, "add_special_tokens", &adds_special));
    body->request->exchange->text_options.omits_special_tokens = !adds_special;
    TD_TRY(td_body_require(body, "inputs", &inputs));
    return add_strings(body, inputs);
}

/* Unlike /predict, a list of strings is a batch here, and labels always come in a list of lists. */
static td_status read_pipeline(td_text_body *body) {
    td_string inputs = td_body_find(body, "inputs");
    if (body->model->kind == TD_TEXT_RERANKER && !inputs.data)
        return read_rerank(body);
    TD_TRY(td_body_require(body, "inputs", &inputs));
    if (body->model->kind == TD_TEXT_EMBEDDER)
        return *inputs.data == '{' ? read_similarity(body, inputs) : read_embed(body);
    td_tei_form *form;
    TD_TRY(read_prediction_form(body, &form));
    form->is_batch = *inputs.data == '[' || body->model->kind != TD_TEXT_TOKEN_CLASSIFIER;
    return *inputs.data == '[' ? td_body_each(body, inputs, add_sequence, NULL)
                               : add_string(body, inputs, NULL);
}

static void write_error(td_buffer *out, int status, const char *message) {
    TD_WRITE(out, "{\"error\":");
    td_json_text(out, message);
    td_buffer_format(out, ",\"error_type\":\"%s\"}",
                     status == 429   ? "Overloaded"
                     : status == 503 ? "Unhealthy"
                     : status == 424 ? "Backend"
                                     : "Validation");
}

static int http_status(td_status status) {
    switch (status) {
    case TD_INVALID:
    case TD_OVER_LIMIT:
        return 422;
    case TD_UNSUPPORTED:
    case TD_SYSTEM:
        return 424;
    case TD_UNAVAILABLE:
    case TD_DEADLINE:
        return 429;
    default:
        return td_http_status(status);
    }
}

static void write_failure(td_reply *reply, const td_error *error) {
    reply->write_error = write_error;
    td_reply_error(reply, http_status(error->status), "%s", error->message);
    if (reply->status == 429)
        td_reply_header(reply, "Retry-After", "1");
}

#define PROTOCOL(name, kinds, other_kinds)                                                         \
    static td_status read_##name##_request(td_request *request, td_error *error) {                 \
        return td_text_body_read(request, read_##name, sizeof(td_tei_form), error);                \
    }                                                                                              \
    const td_protocol td_tei_##name = {.read = read_##name##_request,                              \
                                       .write_failure = write_failure,                             \
                                       .write_error = write_error,                                 \
                                       .text_kinds = (kinds),                                      \
                                       .other_text_kinds = (other_kinds)}

PROTOCOL(embed, TD_TEXT_KIND(EMBEDDER), 0);
PROTOCOL(embed_all, TD_TEXT_KIND(EMBEDDER), 0);
PROTOCOL(rerank, TD_TEXT_KIND(RERANKER), 0);
PROTOCOL(predict, TD_TEXT_KIND(SEQUENCE_CLASSIFIER) | TD_TEXT_KIND(TOKEN_CLASSIFIER),
         TD_TEXT_KIND(RERANKER));
PROTOCOL(tokenize, TD_ANY_TEXT_KIND, 0);
PROTOCOL(pipeline, TD_ANY_TEXT_KIND, 0);

const td_protocol td_tei_info = {
    .write_failure = write_failure, .write_error = write_error, .text_kinds = TD_ANY_TEXT_KIND};
