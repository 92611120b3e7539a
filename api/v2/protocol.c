/* Tells which kind of body a request has. */
#include "api/v2/protocol.h"

#include "api/json/reader.h"
#include "api/v2/bodies.h"

/* How much of the body's front must be parsed: all of it, unless binary tensors follow. */
static bool measure_header(const td_http_request *http, uint64_t *size) {
    *size = http->body.size;
    return !http->header_length ||
           (td_text_to_unsigned(td_text_trim(td_text(http->header_length)), size) &&
            *size <= http->body.size);
}

static size_t measure(const td_http_request *http) {
    uint64_t size;
    return measure_header(http, &size) ? size : 0;
}

static td_status check_is_json(td_string body, td_error *error) {
    td_string text = td_text_trim(td_text_without_bom(body));
    if (td_text_starts(text, "{"))
        return TD_OK;
    if (td_text_starts(body, "\x1f\x8b"))
        return td_fail(error, TD_INVALID, "the body is gzip; expected Content-Encoding: gzip");
    if (td_text_starts(body, "RIFF"))
        return td_fail(error, TD_INVALID,
                       "the body starts as a WAV or WebP file does, but is neither (curl needs "
                       "--data-binary, not -d)");
    if (td_text_starts(text, "http://") || td_text_starts(text, "https://"))
        return td_fail(error, TD_INVALID, "the server never fetches a URL; send the file itself");
    return td_json_unexpected(
        "a JSON object in UTF-8, or a WAV, WebP, GIF, BMP, JPEG, PNG or NPY file", text.data,
        text.data + text.size, error);
}

static td_status read_body(td_request *request, td_error *error) {
    const td_http_request *http = &request->http;
    uint64_t header_size;
    if (!measure_header(http, &header_size))
        return td_fail(error, TD_INVALID,
                       "Inference-Header-Content-Length is '%.40s'; expected a number from 0 to "
                       "the body's %zu bytes",
                       http->header_length, http->body.size);
    if (http->header_length && header_size == 0)
        return td_raw_read(request, error);
    if (td_is_upload(http))
        return td_upload_read(request, error);
    if (!http->header_length && !request->parent) /* A stream's line can only be JSON. */
        TD_TRY(check_is_json(http->body, error));
    return td_v2_read(request, (td_string){http->body.data, header_size},
                      td_text_after(http->body, header_size), error);
}

static td_status read_request(td_request *request, td_error *error) {
    TD_TRY(td_query_read(request, error));
    TD_TRY(read_body(request, error));
    TD_TRY(td_inputs_close(request, error));
    return td_v2_settle_reply(request, error);
}

const td_protocol td_v2_protocol = {
    .measure = measure, .read = read_request, .write_failure = td_reply_failure};
