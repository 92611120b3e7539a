#include "api/http/reply.h"

#include <assert.h>

#include "api/json/writer.h"

int td_http_status(td_status status) {
    static const int codes[] = {
        [TD_OK] = 200,         [TD_INVALID] = 400,   [TD_UNSUPPORTED] = 501, [TD_NOT_FOUND] = 404,
        [TD_OVER_LIMIT] = 413, [TD_NO_MEMORY] = 503, [TD_SYSTEM] = 500,      [TD_UNAVAILABLE] = 503,
        [TD_DEADLINE] = 503,   [TD_CANCELLED] = 400,
    };
    return codes[status];
}

void td_reply_header(td_reply *reply, const char *name, const char *value) {
    assert(reply->header_count < TD_MAX_REPLY_HEADERS);
    reply->headers[reply->header_count++] = (td_field){name, value};
}

void td_reply_body(td_reply *reply, const void *data, size_t size) {
    reply->only_segment = (td_segment){data, size};
    reply->segments = &reply->only_segment;
    reply->segment_count = size > 0;
    reply->size = size;
}

void td_reply_static(td_reply *reply, const char *content_type, const void *data, size_t size) {
    reply->status = 200;
    td_reply_body(reply, data, size);
    td_reply_header(reply, "Content-Type", content_type);
}

void td_reply_finish(td_reply *reply, int status, const char *content_type) {
    static const char no_memory[] = "{\"error\":\"out of memory\"}";
    if (reply->text.failed) {
        td_reply_free(reply);
        td_reply_static(reply, TD_JSON_TYPE, no_memory, sizeof no_memory - 1);
        reply->status = td_http_status(TD_NO_MEMORY);
        return;
    }
    td_reply_static(reply, content_type, reply->text.data, reply->text.size);
    reply->status = status;
}

static void write_usual_error(td_buffer *out, int status, const char *message) {
    (void)status;
    TD_WRITE(out, "{\"error\":");
    td_json_text(out, message);
    TD_WRITE(out, "}");
}

void td_reply_error(td_reply *reply, int status, const char *format, ...) {
    td_error error;
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(&error, TD_INVALID, format, arguments);
    va_end(arguments);
    td_reply_free(reply);
    (reply->write_error ? reply->write_error : write_usual_error)(&reply->text, status,
                                                                  error.message);
    td_reply_finish(reply, status, TD_JSON_TYPE);
}

void td_reply_failure(td_reply *reply, const td_error *error) {
    td_reply_error(reply, td_http_status(error->status), "%s", error->message);
}

void td_reply_free(td_reply *reply) {
    td_buffer_free(&reply->text);
    *reply = (td_reply){.write_error = reply->write_error};
}
