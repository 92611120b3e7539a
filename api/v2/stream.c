#include "api/v2/stream.h"

#include "api/core/sound.h"
#include "api/http/negotiation.h"
#include "api/json/reader.h"
#include "api/json/writer.h"
#include "api/v2/bodies.h"
#include "api/v2/protocol.h"
#include "base/clock.h"

#define EVENTS_TYPE "text/event-stream"
#define LINES_TYPE "application/x-ndjson"

/* One request may be printed over many lines, so this goes by the brackets. */
static bool is_one_request(const td_http_request *http, td_string text) {
    const char *end = text.data + text.size;
    return http->header_length || td_is_upload(http) || text.size == 0 ||
           td_json_skip_value(text.data, end, SIZE_MAX, NULL) == end;
}

/* Counts the lines that are not blank, up to `limit`, and keeps them if there is a place to. */
static size_t split_lines(td_string text, size_t limit, td_string *lines) {
    size_t count = 0;
    for (; (text = td_text_trim(text)).size && count < limit; count++) {
        td_string line = td_text_take_line(&text);
        if (lines)
            lines[count] = line;
    }
    return count;
}

static td_status check_count(size_t count, size_t limit, td_error *error) {
    if (count <= limit)
        return TD_OK;
    return td_fail(error, TD_OVER_LIMIT,
                   "the stream has more than the limit of %zu items (--max-rows)", limit);
}

static td_status open_lines(td_stream *stream, td_string text, td_error *error) {
    size_t limit = td_row_limit(stream->whole.limits, false);
    size_t count = split_lines(text, limit + (limit < SIZE_MAX), NULL);
    TD_TRY(check_count(count, limit, error));
    td_string *lines = TD_POOL_NEW(&stream->whole.pool, td_string, count);
    if (!lines)
        return td_fail_memory(error);
    stream->count = split_lines(text, count, lines);
    stream->lines = lines;
    return TD_OK;
}

td_status td_stream_open(td_stream *stream, const td_presentation *model,
                         const td_api_limits *limits, const td_http_request *http,
                         td_error *error) {
    bool sends_events = td_prefers(http->accept, EVENTS_TYPE, LINES_TYPE);
    *stream = (td_stream){.sends_events = sends_events,
                          .content_type = sends_events ? EVENTS_TYPE : LINES_TYPE};
    td_request *whole = &stream->whole;
    td_request_init(whole, &td_v2_protocol, model, limits, http);
    whole->http.accept = NULL;
    TD_TRY(td_request_inflate(whole, error));
    td_string text = td_text_trim(td_text_without_bom(whole->http.body));
    if (!is_one_request(&whole->http, text))
        return open_lines(stream, text, error);
    whole->is_split = true;
    TD_TRY(td_request_decode(whole, error));
    TD_TRY(check_count(whole->schedule.rows, td_row_limit(limits, false), error));
    stream->count = whole->schedule.rows;
    return TD_OK;
}

void td_stream_free(td_stream *stream) {
    td_request_free(&stream->whole);
    *stream = (td_stream){0};
}

static const td_stream *stream_of(const td_request *item) {
    return item->parent;
}

static size_t measure_row(const td_http_request *http) {
    (void)http;
    return 0;
}

/* Takes one row of a stream's only request, which leaves only its files to adapt. */
static td_status read_row(td_request *item, td_error *error) {
    const td_stream *stream = stream_of(item);
    const td_request *whole = &stream->whole;
    TD_TRY(td_inputs_open(item, error));
    item->exchange->text_options = whole->exchange->text_options;
    item->exchange->keeps_model_shapes = whole->exchange->keeps_model_shapes;
    item->exchange->detect = whole->exchange->detect;
    item->is_wanted = whole->is_wanted;
    item->exchange->wanted = whole->exchange->wanted;
    item->exchange->wanted_count = whole->exchange->wanted_count;
    int count = item->exchange->signature->input_count;
    memcpy(item->inputs, whole->inputs, (size_t)count * sizeof *item->inputs);
    if (td_sounds_take_item(item, whole))
        return TD_OK;
    for (td_tensor *row = item->inputs; row < item->inputs + count; row++) {
        if (stream->count > 1 && row->type != TD_UNTYPED) {
            row->shape.dims[0] = 1;
            row->data = (char *)row->data + item->position * td_tensor_bytes(row);
        }
    }
    return TD_OK;
}

void td_stream_item(const td_stream *stream, const td_presentation *model, size_t index,
                    td_request *item) {
    static const td_protocol row_protocol = {
        .measure = measure_row, .read = read_row, .write_failure = td_reply_failure};
    const td_request *whole = &stream->whole;
    td_request_init(item, stream->lines ? &td_v2_protocol : &row_protocol, model, whole->limits,
                    &whole->http);
    item->parent = stream;
    item->position = index;
    if (stream->lines) {
        item->http.body = stream->lines[index];
        return;
    }
    item->id = whole->id;
    item->schedule = whole->schedule;
    item->schedule.rows = 1;
    item->schedule.awaits_rows = false;
    item->schedule.sequence_start &= index == 0;
    item->schedule.sequence_end &= index + 1 == stream->count;
}

static void begin_event(const td_stream *stream, const char *kind, td_buffer *out) {
    if (stream->sends_events) {
        TD_WRITE(out, "event: ");
        td_buffer_text(out, kind);
        TD_WRITE(out, "\ndata: ");
    }
    TD_WRITE(out, "{");
}

static void end_event(const td_stream *stream, td_buffer *out) {
    td_buffer_text(out, stream->sends_events ? "}\n\n" : "}\n");
}

static void begin_item_event(const td_request *item, const char *kind, td_buffer *out) {
    begin_event(stream_of(item), kind, out);
    td_buffer_text(out, stream_of(item)->lines ? "\"index\":" : "\"row\":");
    td_json_integer(out, (int64_t)item->position);
    TD_WRITE(out, ",");
    td_v2_write_id(item, out);
}

td_status td_stream_result(td_request *item, td_timing *timing, td_buffer *out, td_error *error) {
    uint64_t start = td_now_ns();
    size_t size_before = out->size;
    TD_TRY(td_request_gather(item, error));
    begin_item_event(item, "result", out);
    td_buffer_append(out, item->model->identity.data, item->model->identity.size);
    TD_WRITE(out, ",");
    td_status status = td_v2_write_outputs(item, out, NULL, NULL, error);
    if (status != TD_OK) {
        out->size = size_before;
        return status;
    }
    timing->encode = td_now_ns() - start;
    timing->total += timing->encode;
    td_v2_write_parameters(item, timing, out);
    TD_WRITE(out, ",\"encode_ms\":");
    td_json_milliseconds(out, timing->encode);
    TD_WRITE(out, ",\"total_ms\":");
    td_json_milliseconds(out, timing->total);
    TD_WRITE(out, "}");
    end_event(stream_of(item), out);
    return out->failed ? td_fail_memory(error) : TD_OK;
}

void td_stream_error(const td_request *item, const td_error *error, td_buffer *out) {
    begin_item_event(item, "error", out);
    td_buffer_format(out, "\"status\":%d,\"error\":", td_http_status(error->status));
    td_json_text(out, error->message);
    end_event(stream_of(item), out);
}

void td_stream_summary(const td_stream *stream, size_t succeeded, size_t failed, uint64_t total_ns,
                       td_buffer *out) {
    begin_event(stream, "summary", out);
    td_buffer_format(out,
                     "\"summary\":{\"items\":%zu,\"succeeded\":%zu,\"failed\":%zu,\"total_ms\":",
                     stream->count, succeeded, failed);
    td_json_milliseconds(out, total_ns);
    TD_WRITE(out, "}");
    end_event(stream, out);
}
