#include "api/cohere/rerank.h"

#include "api/json/writer.h"
#include "api/text/ranking.h"

typedef struct reply_form {
    size_t best;
    bool returns_documents;
} reply_form;

static td_status write_reply(td_request *request, const td_timing *timing, td_reply *reply,
                             td_error *error) {
    (void)timing;
    const td_texts *texts = request->texts;
    const reply_form *form = texts->form;
    const td_rank *ranks = td_ranking_of(request, false);
    if (!ranks)
        return td_fail_memory(error);
    td_buffer *out = &reply->text;
    TD_WRITE(out, "{\"results\":[");
    for (const td_rank *rank = ranks; rank < ranks + TD_MIN(texts->count, form->best); rank++) {
        td_buffer_format(out, "{\"index\":%zu,\"relevance_score\":", rank->index);
        td_json_float(out, rank->score);
        if (form->returns_documents) {
            TD_WRITE(out, ",\"document\":{\"text\":");
            td_json_string(out, td_texts_item(texts, rank->index)->second);
            TD_WRITE(out, "}");
        }
        TD_WRITE(out, "},");
    }
    td_json_close(out, ']');
    td_buffer_format(out, ",\"meta\":{\"tokens\":{\"input_tokens\":%zu}", texts->tokens);
    if (texts->truncated)
        td_buffer_format(out, ",\"warnings\":[\"%zu of %zu documents were truncated\"]",
                         texts->truncated, texts->count);
    TD_WRITE(out, "}}");
    td_reply_finish(reply, 200, TD_JSON_TYPE);
    return TD_OK;
}

/* To ignore other fields would rank by the wrong text. */
static td_status check_fields(const td_text_body *body) {
    const cJSON *fields = td_body_option(body, "rank_fields"), *field;
    cJSON_ArrayForEach(field, fields) {
        if (!td_text_is(td_text(cJSON_GetStringValue(field)), "text"))
            return td_fail(body->error, TD_INVALID,
                           "\"rank_fields\" may name only \"text\"; join the fields into that");
    }
    return TD_OK;
}

td_status td_cohere_read_body(td_text_body *body) {
    td_texts *texts = body->request->texts;
    reply_form *form = texts->form = TD_POOL_NEW(&body->request->pool, reply_form, 1);
    if (!form)
        return td_fail_memory(body->error);
    body->request->exchange->write = write_reply;
    form->best = SIZE_MAX;
    TD_TRY(td_body_count(body, "top_n", INT32_MAX, &form->best));
    TD_TRY(td_body_flag(body, "return_documents", &form->returns_documents));
    TD_TRY(td_body_count(body, "max_tokens_per_doc", INT32_MAX, &texts->second_tokens));
    TD_TRY(check_fields(body));
    return td_ranking_read(body, "documents");
}

static td_status read_request(td_request *request, td_error *error) {
    return td_text_body_read(request, td_cohere_read_body, 0, error);
}

static void write_error(td_buffer *out, int status, const char *message) {
    (void)status;
    TD_WRITE(out, "{\"message\":");
    td_json_text(out, message);
    TD_WRITE(out, "}");
}

/* Cohere calls too many tokens or documents a bad request. */
static void write_failure(td_reply *reply, const td_error *error) {
    reply->write_error = write_error;
    td_reply_error(reply, error->status == TD_OVER_LIMIT ? 400 : td_http_status(error->status),
                   "%s", error->message);
}

const td_protocol td_cohere_rerank = {.read = read_request,
                                      .write_failure = write_failure,
                                      .write_error = write_error,
                                      .text_kinds = TD_TEXT_KIND(RERANKER)};
