#include "api/core/request.h"

#include <stdlib.h>

#include "api/core/exchange.h"
#include "api/http/compression.h"
#include "api/json/reader.h"
#include "api/json/writer.h"
#include "api/v2/stream.h"
#include "base/clock.h"

/* Parsing or converting this much takes about as long as handing it to another thread. */
enum { QUICK_BYTES = 8192 };

const td_api_limits td_api_default_limits = {
    .body_bytes = (size_t)128 << 20,
    .envelope_bytes = (size_t)1 << 20,
    .json_depth = 64,
    .image_pixels = (size_t)64 << 20,
    .rows = 65536,
};

void td_request_init(td_request *request, const td_presentation *model, const td_api_limits *limits,
                     const td_message *message) {
    static const char empty[1 + TD_SLACK];
    *request = (td_request){.model = model, .limits = limits, .message = *message};
    if (!message->body.data)
        request->message.body = (td_string){empty, 0};
}

td_status td_request_inflate(td_request *request, td_error *error) {
    if (!td_is_encoded(&request->message))
        return TD_OK;
    TD_TRY(td_inflate(&request->message, request->limits->body_bytes, &request->inflated, error));
    request->message.body = (td_string){request->inflated.data, request->inflated.size};
    request->message.content_encoding = NULL;
    return TD_OK;
}

/* How much of the body's front must be parsed: all of it, unless binary tensors follow. */
static td_status measure_header(const td_message *message, size_t *size, td_error *error) {
    uint64_t length = message->body.size;
    if (message->header_length && message->protocol == TD_PROTOCOL_V2 &&
        (!td_text_to_unsigned(td_text_trim(td_text(message->header_length)), &length) ||
         length > message->body.size))
        return td_fail(error, TD_INVALID,
                       "Inference-Header-Content-Length is '%.40s'; expected a number from 0 to "
                       "the body's %zu bytes",
                       message->header_length, message->body.size);
    *size = length;
    return TD_OK;
}

static td_status check_is_json(td_string body, td_error *error) {
    td_string text = td_text_trim(td_text_without_bom(body));
    if (td_text_starts(text, "{"))
        return TD_OK;
    if (td_text_starts(body, "\x1f\x8b"))
        return td_fail(error, TD_INVALID, "the body is gzip; expected Content-Encoding: gzip");
    return td_json_unexpected("a JSON object in UTF-8, or a JPEG, PNG or NPY file", text.data,
                              text.data + text.size, error);
}

static td_status read_body(td_request *request, size_t header_size, td_error *error) {
    const td_message *message = &request->message;
    if (message->protocol == TD_PROTOCOL_TF_SERVING)
        return td_tf_read(request, error);
    if (message->header_length && header_size == 0)
        return td_raw_read(request, error);
    if (td_is_upload(message))
        return td_upload_read(request, error);
    if (!message->header_length && !request->stream)
        TD_TRY(check_is_json(message->body, error));
    return td_v2_read(request, (td_string){message->body.data, header_size},
                      td_text_after(message->body, header_size), error);
}

static td_status read_request(td_request *request, size_t header_size, td_error *error) {
    if (!(request->exchange = TD_POOL_NEW(&request->pool, td_exchange, 1)))
        return td_fail_memory(error);
    for (size_t i = 0; i < request->message.query_count; i++) {
        const td_field *field = &request->message.query[i];
        TD_TRY(td_field_set(request, td_text(field->name), td_text(field->value), error));
    }
    TD_TRY(read_body(request, header_size, error));
    TD_TRY(td_inputs_close(request, error));
    TD_TRY(td_outputs_settle(request, error));
    request->stage = TD_STAGE_SCHEDULED;
    return TD_OK;
}

/* Takes each step that has at most `budget` bytes to work through. */
static td_status decode(td_request *request, size_t budget, td_error *error) {
    if (request->stage == TD_STAGE_UNREAD && request->stream && !request->stream->lines)
        TD_TRY(td_stream_row_read(request, error));
    if (request->stage == TD_STAGE_UNREAD) {
        size_t header_size;
        TD_TRY(measure_header(&request->message, &header_size, error));
        if (header_size > budget)
            return TD_OK;
        TD_TRY(read_request(request, header_size, error));
    }
    if (request->stage == TD_STAGE_SCHEDULED && td_inputs_work(request) <= budget) {
        TD_TRY(td_inputs_adapt(request, error));
        request->stage = TD_STAGE_DECODED;
    }
    return TD_OK;
}

td_status td_request_decode_quickly(td_request *request, td_error *error) {
    return td_is_encoded(&request->message) ? TD_OK : decode(request, QUICK_BYTES, error);
}

td_status td_request_decode(td_request *request, td_error *error) {
    TD_TRY(td_request_inflate(request, error));
    return decode(request, SIZE_MAX, error);
}

static void add_server_timing(td_reply *reply, const td_timing *timing) {
    char *at = reply->timing_text;
    at = td_put_milliseconds(stpcpy(at, "decode;dur="), timing->decode);
    at = td_put_milliseconds(stpcpy(at, ", queue;dur="), timing->queue);
    at = td_put_milliseconds(stpcpy(at, ", infer;dur="), timing->infer);
    at = td_put_milliseconds(stpcpy(at, ", encode;dur="), timing->encode);
    at = td_put_milliseconds(stpcpy(at, ", total;dur="), timing->total);
    *at = '\0';
    td_reply_header(reply, "Server-Timing", reply->timing_text);
}

void td_request_encode(td_request *request, td_timing *timing, td_reply *reply) {
    uint64_t start = td_now_ns();
    td_error error;
    td_reply_form form = request->exchange->reply_form;
    td_status status = form == TD_REPLY_V2    ? td_v2_write(request, timing, reply, &error)
                       : form == TD_REPLY_NPY ? td_npy_reply_write(request, reply, &error)
                                              : td_tf_write(request, reply, &error);
    if (status != TD_OK)
        td_reply_failure(reply, &error);
    /* Triton's client does not inflate errors. */
    if (reply->status == 200 && request->message.accept_encoding)
        td_reply_compress(reply, request->message.accept_encoding);
    timing->encode = td_now_ns() - start;
    timing->total += timing->encode;
    add_server_timing(reply, timing);
}

size_t td_request_bytes(const td_request *request) {
    size_t bytes = request->inflated.capacity + request->pool.bytes;
    const td_exchange *exchange = request->exchange;
    if (!exchange || !exchange->signature)
        return bytes;
    for (int i = 0; i < exchange->signature->input_count; i++)
        bytes += exchange->sources[i].storage.capacity;
    for (int i = 0; i < exchange->signature->output_count; i++)
        bytes += request->outputs[i].data ? td_tensor_bytes(&request->outputs[i]) : 0;
    return bytes + exchange->converted_bytes;
}

void td_request_free(td_request *request) {
    td_exchange *exchange = request->exchange;
    if (exchange && exchange->signature) {
        for (int i = 0; i < exchange->signature->input_count; i++) {
            td_buffer_free(&exchange->sources[i].storage);
            free(exchange->sources[i].converted);
        }
        for (int i = 0; i < exchange->signature->output_count; i++)
            free(request->outputs[i].data);
    }
    td_buffer_free(&request->inflated);
    td_pool_clear(&request->pool);
    *request = (td_request){0};
}
