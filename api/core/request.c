#include "api/core/request.h"

#include <stdlib.h>

#include "api/core/exchange.h"
#include "api/core/texts.h"
#include "api/http/compression.h"
#include "api/json/writer.h"
#include "base/clock.h"

/* Parsing or converting this much takes about as long as handing it to another thread. */
enum { QUICK_BYTES = 8192 };
enum { DEFAULT_ROW_LIMIT = 65536 };

const td_api_limits td_api_default_limits = {
    .body_bytes = (size_t)128 << 20,
    .json = {.envelope_bytes = (size_t)1 << 20, .depth = 64},
    .sound_samples = (size_t)128 << 20,
};

size_t td_row_limit(const td_api_limits *limits, bool are_slices) {
    return limits->rows ? limits->rows : are_slices ? SIZE_MAX : DEFAULT_ROW_LIMIT;
}

void td_request_init(td_request *request, const td_protocol *protocol, const td_presentation *model,
                     const td_api_limits *limits, const td_http_request *http) {
    static const char empty[1 + TD_SLACK];
    *request = (td_request){.protocol = protocol, .model = model, .limits = limits, .http = *http};
    if (!http->body.data)
        request->http.body = (td_string){empty, 0};
}

td_status td_request_inflate(td_request *request, td_error *error) {
    if (!td_is_encoded(&request->http))
        return TD_OK;
    TD_TRY(td_inflate(&request->http, request->limits->body_bytes, &request->inflated, error));
    request->http.body = (td_string){request->inflated.data, request->inflated.size};
    request->http.content_encoding = NULL;
    return TD_OK;
}

/* Takes each step that has at most `budget` bytes to work through. */
static td_status decode(td_request *request, size_t budget, td_error *error) {
    if (request->stage == TD_STAGE_UNREAD) {
        const td_protocol *protocol = request->protocol;
        const td_http_request *http = &request->http;
        if ((protocol->measure ? protocol->measure(http) : http->body.size) > budget)
            return TD_OK;
        if (!(request->exchange = TD_POOL_NEW(&request->pool, td_exchange, 1)))
            return td_fail_memory(error);
        TD_TRY(protocol->read(request, error));
        request->stage = TD_STAGE_SCHEDULED;
    }
    if (request->stage == TD_STAGE_SCHEDULED && td_inputs_work(request) <= budget) {
        TD_TRY(td_inputs_adapt(request, error));
        request->stage = TD_STAGE_DECODED;
    }
    return TD_OK;
}

td_status td_request_decode_quickly(td_request *request, td_error *error) {
    return td_is_encoded(&request->http) ? TD_OK : decode(request, QUICK_BYTES, error);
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

td_status td_request_gather(td_request *request, td_error *error) {
    return request->texts && request->outputs ? td_texts_to_outputs(request, error) : TD_OK;
}

td_status td_request_encode(td_request *request, td_timing *timing, td_reply *reply,
                            td_error *error) {
    uint64_t start = td_now_ns();
    TD_TRY(td_request_gather(request, error));
    td_status status = request->exchange->write(request, timing, reply, error);
    if (status == TD_OK && reply->status != 200) /* As td_reply_finish reports it. */
        status = td_fail_memory(error);
    if (status == TD_OK && request->texts)
        status = td_texts_add_headers(request, reply, error);
    if (status != TD_OK) {
        td_reply_free(reply);
        return status;
    }
    if (request->http.accept_encoding)
        td_reply_compress(reply, request->http.accept_encoding);
    timing->encode = td_now_ns() - start;
    timing->total += timing->encode;
    add_server_timing(reply, timing);
    return TD_OK;
}

size_t td_request_bytes(const td_request *request) {
    size_t bytes = request->inflated.capacity + request->pool.bytes;
    const td_exchange *exchange = request->exchange;
    bytes += request->texts ? request->texts->items.capacity : 0;
    if (!exchange || !exchange->signature)
        return bytes;
    for (int i = 0; i < exchange->signature->input_count; i++)
        bytes += exchange->given[i].storage.capacity + exchange->given[i].copy.capacity;
    for (int i = 0; i < exchange->signature->output_count; i++)
        bytes += request->outputs[i].data ? td_tensor_bytes(&request->outputs[i]) : 0;
    return bytes + exchange->converted_bytes;
}

void td_request_free(td_request *request) {
    td_exchange *exchange = request->exchange;
    if (exchange && exchange->signature) {
        for (int i = 0; i < exchange->signature->input_count; i++) {
            td_buffer_free(&exchange->given[i].storage);
            td_buffer_free(&exchange->given[i].copy);
            td_region_release(exchange->given[i].span.region);
            free(exchange->given[i].converted);
        }
        /* The rows of a stream borrow the list of their whole, which has no spans. */
        for (int i = 0; exchange->has_output_spans && i < exchange->wanted_count; i++)
            td_region_release(exchange->wanted[i].span.region);
        for (int i = 0; i < exchange->signature->output_count; i++)
            free(request->outputs[i].data);
    }
    if (request->texts)
        td_buffer_free(&request->texts->items);
    td_buffer_free(&request->inflated);
    td_pool_clear(&request->pool);
    *request = (td_request){0};
}
