#include "api/tei/replies.h"

#include <inttypes.h>

#include "api/json/writer.h"
#include "api/text/ranking.h"

/* Appends what one text gave. */
typedef td_status item_writer(td_request *request, size_t index, td_buffer *out, td_error *error);

static const td_tei_form *form_of(const td_request *request) {
    return request->texts->form;
}

static td_status write_list(td_request *request, size_t first, item_writer *write, td_reply *reply,
                            td_error *error) {
    TD_WRITE(&reply->text, "[");
    for (size_t i = first; i < request->texts->count; i++) {
        TD_TRY(write(request, i, &reply->text, error));
        TD_WRITE(&reply->text, ",");
    }
    td_json_close(&reply->text, ']');
    td_reply_finish(reply, 200, TD_JSON_TYPE);
    return TD_OK;
}

static void write_numbers(const float *values, size_t count, td_buffer *out) {
    TD_WRITE(out, "[");
    td_json_elements(out, &(td_tensor){.type = TD_FP32, .data = (void *)values}, 0, count);
    TD_WRITE(out, "]");
}

static td_status write_embedding(td_request *request, size_t index, td_buffer *out,
                                 td_error *error) {
    (void)error;
    const td_tei_form *form = form_of(request);
    write_numbers(td_texts_embedding(request, index, form->dimensions, form->normalises).data,
                  form->dimensions, out);
    return TD_OK;
}

td_status td_tei_write_embeddings(td_request *request, const td_timing *timing, td_reply *reply,
                                  td_error *error) {
    (void)timing;
    return write_list(request, 0, write_embedding, reply, error);
}

static td_status write_token_embedding(td_request *request, size_t index, td_buffer *out,
                                       td_error *error) {
    (void)error;
    const td_text_job *job = &request->texts->jobs[index];
    size_t width = td_text_model_describe(request->model->text)->token_dimensions;
    TD_WRITE(out, "[");
    for (size_t token = 0; token < job->input->tokens.count; token++) {
        write_numbers(job->values + token * width, width, out);
        TD_WRITE(out, ",");
    }
    td_json_close(out, ']');
    return TD_OK;
}

td_status td_tei_write_token_embeddings(td_request *request, const td_timing *timing,
                                        td_reply *reply, td_error *error) {
    (void)timing;
    return write_list(request, 0, write_token_embedding, reply, error);
}

static td_status write_similarity(td_request *request, size_t index, td_buffer *out,
                                  td_error *error) {
    (void)error;
    size_t dimensions = form_of(request)->dimensions;
    const float *source = request->texts->jobs->values;
    const float *other = td_texts_embedding(request, index, dimensions, true).data;
    double cosine = 0;
    for (size_t i = 0; i < dimensions; i++)
        cosine += (double)source[i] * other[i];
    td_json_float(out, (float)cosine);
    return TD_OK;
}

td_status td_tei_write_similarities(td_request *request, const td_timing *timing, td_reply *reply,
                                    td_error *error) {
    (void)timing;
    td_texts_embedding(request, 0, form_of(request)->dimensions, true);
    return write_list(request, 1, write_similarity, reply, error);
}

td_status td_tei_write_ranks(td_request *request, const td_timing *timing, td_reply *reply,
                             td_error *error) {
    (void)timing;
    const td_rank *ranks = td_ranking_of(request, form_of(request)->wants_logits);
    if (!ranks)
        return td_fail_memory(error);
    td_buffer *out = &reply->text;
    TD_WRITE(out, "[");
    for (const td_rank *rank = ranks; rank < ranks + request->texts->count; rank++) {
        td_buffer_format(out, "{\"index\":%zu,\"score\":", rank->index);
        td_json_float(out, rank->score);
        if (form_of(request)->returns_text) {
            TD_WRITE(out, ",\"text\":");
            td_json_string(out, td_texts_item(request->texts, rank->index)->second);
        }
        TD_WRITE(out, "},");
    }
    td_json_close(out, ']');
    td_reply_finish(reply, 200, TD_JSON_TYPE);
    return TD_OK;
}

static td_status write_prediction(td_request *request, size_t index, td_buffer *out,
                                  td_error *error) {
    const td_text_info *info = td_text_model_describe(request->model->text);
    if (info->kind == TD_TEXT_TOKEN_CLASSIFIER)
        return td_texts_write_entities(request, index, out, error);
    float *scores = request->texts->jobs[index].values;
    td_pool pool = {0};
    const td_rank *ranks = td_rank_scores(scores, info->label_count, &pool);
    if (!ranks)
        return td_fail_memory(error);
    if (!form_of(request)->wants_logits)
        td_text_scores(info, scores);
    TD_WRITE(out, "[");
    for (size_t i = 0; i < TD_MIN(info->label_count, form_of(request)->best_labels); i++) {
        TD_WRITE(out, "{\"score\":");
        td_json_float(out, scores[ranks[i].index]);
        TD_WRITE(out, ",\"label\":");
        td_json_text(out, info->labels[ranks[i].index]);
        TD_WRITE(out, "},");
    }
    td_json_close(out, ']');
    td_pool_clear(&pool);
    return TD_OK;
}

td_status td_tei_write_predictions(td_request *request, const td_timing *timing, td_reply *reply,
                                   td_error *error) {
    (void)timing;
    if (form_of(request)->is_batch)
        return write_list(request, 0, write_prediction, reply, error);
    TD_TRY(write_prediction(request, 0, &reply->text, error));
    td_reply_finish(reply, 200, TD_JSON_TYPE);
    return TD_OK;
}

static td_status write_tokens(td_request *request, size_t index, td_buffer *out, td_error *error) {
    (void)error;
    const td_text_input *input = &td_texts_item(request->texts, index)->input;
    TD_WRITE(out, "[");
    for (size_t i = 0; i < input->tokens.count; i++) {
        const td_token_detail *token = &input->tokens.details[i];
        td_buffer_format(out, "{\"id\":%" PRId32 ",\"text\":", input->tokens.ids[i]);
        if (token->is_special) {
            td_json_string(out, token->token);
            TD_WRITE(out, ",\"special\":true,\"start\":null,\"stop\":null},");
            continue;
        }
        td_json_string(out,
                       (td_string){input->text.data + token->start, token->end - token->start});
        td_buffer_format(out, ",\"special\":false,\"start\":%" PRIu32 ",\"stop\":%" PRIu32 "},",
                         token->start, token->end);
    }
    td_json_close(out, ']');
    return TD_OK;
}

td_status td_tei_write_tokens(td_request *request, const td_timing *timing, td_reply *reply,
                              td_error *error) {
    (void)timing;
    return write_list(request, 0, write_tokens, reply, error);
}
