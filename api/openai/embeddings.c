#include "api/openai/embeddings.h"

#include "api/json/writer.h"
#include "api/text/content.h"
#include "base/base64.h"

typedef struct reply_form {
    size_t dimensions;
    bool is_base64;
} reply_form;

static td_status write_reply(td_request *request, const td_timing *timing, td_reply *reply,
                             td_error *error) {
    (void)timing, (void)error;
    const td_texts *texts = request->texts;
    const reply_form *form = texts->form;
    td_buffer *out = &reply->text;
    bool normalises = td_text_model_describe(request->model->text)->normalises;
    TD_WRITE(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < texts->count; i++) {
        td_tensor embedding = td_texts_embedding(request, i, form->dimensions, normalises);
        td_buffer_format(out, "{\"object\":\"embedding\",\"index\":%zu,\"embedding\":%c", i,
                         form->is_base64 ? '"' : '[');
        if (form->is_base64)
            td_base64_encode((td_string){embedding.data, td_tensor_bytes(&embedding)}, out);
        else
            td_json_elements(out, &embedding, 0, form->dimensions);
        td_buffer_text(out, form->is_base64 ? "\"}," : "]},");
    }
    td_json_close(out, ']');
    TD_WRITE(out, ",\"model\":");
    td_json_text(out, request->model->name);
    td_buffer_format(out, ",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu}", texts->tokens,
                     texts->tokens);
    if (texts->truncated)
        td_buffer_format(out, ",\"truncated\":%zu", texts->truncated);
    TD_WRITE(out, "}");
    td_reply_finish(reply, 200, TD_JSON_TYPE);
    return TD_OK;
}

static td_status read_body(td_text_body *body) {
    td_texts *texts = body->request->texts;
    reply_form *form = texts->form;
    body->request->exchange->write = write_reply;
    texts->foreign_id_advice =
        "send text, for which LangChain needs check_embedding_ctx_length=False";
    form->dimensions = body->model->dimensions;
    TD_TRY(td_body_count(body, "dimensions", form->dimensions, &form->dimensions));
    const cJSON *format = td_body_option(body, "encoding_format");
    td_string name = td_text(format ? cJSON_GetStringValue(format) : "float");
    form->is_base64 = td_text_is_like(name, "base64");
    if (!form->is_base64 && !td_text_is_like(name, "float"))
        return td_fail(body->error, TD_INVALID, "\"encoding_format\" must be float or base64");
    td_string input = td_body_find(body, "input"), messages = td_body_find(body, "messages");
    if (!input.data && messages.data)
        return td_body_add_messages(body, messages);
    TD_TRY(td_body_require(body, "input", &input));
    return td_body_add_texts(body, input);
}

static td_status read_request(td_request *request, td_error *error) {
    return td_text_body_read(request, read_body, sizeof(reply_form), error);
}

static void write_error(td_buffer *out, int status, const char *message) {
    TD_WRITE(out, "{\"error\":{\"message\":");
    td_json_text(out, message);
    td_buffer_format(out, ",\"type\":\"%s\",\"param\":null,\"code\":%s}}",
                     status >= 500 ? "server_error" : "invalid_request_error",
                     status == 401   ? "\"invalid_api_key\""
                     : status == 404 ? "\"model_not_found\""
                                     : "null");
}

/* OpenAI calls too many tokens a bad request. */
static void write_failure(td_reply *reply, const td_error *error) {
    reply->write_error = write_error;
    td_reply_error(reply, error->status == TD_OVER_LIMIT ? 400 : td_http_status(error->status),
                   "%s", error->message);
}

const td_protocol td_openai_embeddings = {.read = read_request,
                                          .write_failure = write_failure,
                                          .write_error = write_error,
                                          .text_kinds = TD_TEXT_KIND(EMBEDDER)};
const td_protocol td_openai_models = {.write_failure = write_failure, .write_error = write_error};

void td_describe_openai_models(const td_presentation *const *models, size_t count,
                               td_reply *reply) {
    td_buffer *out = &reply->text;
    TD_WRITE(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < count; i++) {
        TD_WRITE(out, "{\"id\":");
        td_json_text(out, models[i]->name);
        TD_WRITE(out, ",\"object\":\"model\",\"created\":0,\"owned_by\":\"tensord\"},");
    }
    td_json_close(out, ']');
    TD_WRITE(out, "}");
    td_reply_finish(reply, 200, TD_JSON_TYPE);
}
