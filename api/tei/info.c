/* GET /info. */
#include "api/json/writer.h"
#include "api/tei/protocols.h"

static void write_labels(const td_text_info *info, td_buffer *out) {
    TD_WRITE(out, "{\"id2label\":{");
    for (size_t i = 0; i < info->label_count; i++) {
        td_buffer_format(out, "\"%zu\":", i);
        td_json_text(out, info->labels[i]);
        TD_WRITE(out, ",");
    }
    td_json_close(out, '}');
    TD_WRITE(out, ",\"label2id\":{");
    for (size_t i = 0; i < info->label_count; i++) {
        td_json_text(out, info->labels[i]);
        td_buffer_format(out, ":%zu,", i);
    }
    td_json_close(out, '}');
    TD_WRITE(out, "}");
}

static void write_type(const td_text_info *info, td_buffer *out) {
    if (info->kind == TD_TEXT_EMBEDDER) {
        TD_WRITE(out, "{\"embedding\":{\"pooling\":");
        td_json_text(out, strcmp(info->pooling, "lasttoken") ? info->pooling : "last_token");
        TD_WRITE(out, "}");
    } else {
        td_buffer_format(out,
                         "{\"%s\":", info->kind == TD_TEXT_RERANKER ? "reranker" : "classifier");
        write_labels(info, out);
    }
    TD_WRITE(out, "}");
}

void td_describe_tei_info(const td_presentation *model, const td_tei_capacity *capacity,
                          td_reply *reply) {
    const td_text_info *info = td_text_model_describe(model->text);
    td_buffer *out = &reply->text;
    TD_WRITE(out, "{\"model_id\":");
    td_json_text(out, model->name);
    static const char *const dtypes[TD_PRECISION_COUNT] = {"float32", "bfloat16", "int8"};
    td_buffer_format(out, ",\"model_sha\":null,\"model_dtype\":\"%s\",\"served_model_name\":",
                     dtypes[td_model_describe(td_text_model_engine(model->text))->precision]);
    td_json_text(out, model->name);
    TD_WRITE(out, ",\"model_type\":");
    write_type(info, out);
    td_buffer_format(out,
                     ",\"max_concurrent_requests\":%zu,\"max_input_length\":%zu,"
                     "\"max_batch_tokens\":%zu,\"max_batch_requests\":null,"
                     "\"max_client_batch_size\":%zu,\"auto_truncate\":true,"
                     "\"tokenization_workers\":%zu,\"version\":\"" PACKAGE_VERSION "\","
                     "\"sha\":null,\"docker_label\":null}",
                     capacity->waiting_requests, info->max_tokens, info->batch_tokens,
                     capacity->texts_in_request, capacity->workers);
    td_reply_finish(reply, 200, TD_JSON_TYPE);
}
