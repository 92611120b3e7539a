#include "server/observe/log.h"

#include <stdio.h>
#include <time.h>

#include "api/json/writer.h"
#include "base/text.h"

enum { LONGEST_FIELD = 256 };

static td_log_format log_format;
static td_log_level least_level;

void td_log_configure(td_log_format format, td_log_level least) {
    log_format = format;
    least_level = least;
}

static void begin_line(td_buffer *line, const char *level) {
    struct timespec now;
    struct tm parts;
    char stamp[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    td_buffer_format(line,
                     log_format == TD_LOG_JSON ? "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\""
                                               : "%s.%03ldZ %-7s",
                     stamp, now.tv_nsec / 1000000, level);
}

static void end_line(td_buffer *line) {
    td_buffer_text(line, log_format == TD_LOG_JSON ? "}\n" : "\n");
    if (!line->failed)
        fwrite(line->data, 1, line->size, stderr);
    td_buffer_free(line);
}

static void put_key(td_buffer *line, const char *key) {
    td_buffer_format(line, log_format == TD_LOG_JSON ? ",\"%s\":" : " %s=", key);
}

void td_log(td_log_level level, const char *format, ...) {
    static const char *const level_names[] = {"info", "warning", "error"};
    if (level < least_level)
        return;
    char message[2 * TD_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    td_buffer line = {0};
    begin_line(&line, level_names[level]);
    if (log_format == TD_LOG_JSON) {
        put_key(&line, "message");
        td_json_text(&line, message);
    } else {
        TD_WRITE(&line, " ");
        for (const unsigned char *at = (const unsigned char *)message; *at; at++) {
            if (*at < ' ' || *at == 0x7f)
                td_buffer_format(&line, "\\x%02x", *at);
            else
                td_buffer_append(&line, at, 1);
        }
    }
    end_line(&line);
}

static void put_text(td_buffer *line, const char *key, td_string text) {
    put_key(line, key);
    td_json_string(line, (td_string){text.data, TD_MIN(text.size, (size_t)LONGEST_FIELD)});
}

static void put_count(td_buffer *line, const char *key, size_t count) {
    put_key(line, key);
    td_json_integer(line, (int64_t)count);
}

static void put_time(td_buffer *line, const char *key, uint64_t ns) {
    put_key(line, key);
    td_json_milliseconds(line, ns);
}

void td_log_access(const td_access_record *record) {
    td_buffer line = {0};
    begin_line(&line, "access");
    put_text(&line, "id", record->id);
    put_text(&line, "client", td_text(record->client));
    put_text(&line, "method", td_text(record->method));
    put_text(&line, "path", td_text(record->path));
    put_count(&line, "status", (size_t)record->status);
    put_count(&line, "bytes_in", record->bytes_in);
    put_count(&line, "bytes_out", record->bytes_out);
    if (record->timing) {
        put_count(&line, "batch_size", record->timing->batch_size);
        put_time(&line, "decode_ms", record->timing->decode);
        put_time(&line, "queue_ms", record->timing->queue);
        put_time(&line, "infer_ms", record->timing->infer);
        put_time(&line, "encode_ms", record->timing->encode);
    }
    put_time(&line, "total_ms", record->total_ns);
    end_line(&line);
}
