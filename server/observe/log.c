#include "server/observe/log.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "api/json/writer.h"
#include "base/text.h"
#include "server/observe/log_writer.h"

enum { LONGEST_FIELD = 256 };

static td_log_format log_format;
static td_log_level least_level;
static _Atomic uint64_t dropped_lines, unreported_lines;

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

static void put_key(td_buffer *line, const char *key) {
    td_buffer_format(line, log_format == TD_LOG_JSON ? ",\"%s\":" : " %s=", key);
}

/* The control or line separator of several bytes that `text` starts with, or 0. */
static unsigned wide_control(const unsigned char *text) {
    if (text[0] == 0xc2 && text[1] >= 0x80 && text[1] < 0xa0)
        return text[1];
    bool is_separator = text[0] == 0xe2 && text[1] == 0x80 && (text[2] | 1) == 0xa9;
    return is_separator ? 0x2000u | (text[2] & 0x3fu) : 0;
}

/* JSON lets these stand in a string, but terminals obey them and readers split lines at them. */
static void escape_wide_controls(td_buffer *line) {
    td_buffer safe = {0};
    size_t copied = 0;
    for (size_t at = 0; at < line->size; at++) {
        const unsigned char *text = (const unsigned char *)line->data + at;
        unsigned code = *text < 0x7f ? 0 : *text == 0x7f ? *text : wide_control(text);
        if (!code)
            continue;
        td_buffer_append(&safe, line->data + copied, at - copied);
        td_buffer_format(&safe, "\\u%04x", code);
        copied = at + 1 + (code > 0x7f) + (code > 0xff);
    }
    if (!copied)
        return;
    td_buffer_append(&safe, line->data + copied, line->size - copied);
    safe.failed |= line->failed;
    td_buffer_free(line);
    *line = safe;
}

static bool write_line(td_buffer *line) {
    td_buffer_text(line, log_format == TD_LOG_JSON ? "}\n" : "\n");
    escape_wide_controls(line);
    bool is_written = !line->failed && td_log_writer_put((td_string){line->data, line->size});
    td_buffer_free(line);
    return is_written;
}

static void put_message(td_buffer *line, const char *message) {
    if (log_format == TD_LOG_JSON) {
        put_key(line, "message");
        td_json_text(line, message);
        return;
    }
    bool is_utf8 = td_is_utf8(td_text(message));
    TD_WRITE(line, " ");
    for (const unsigned char *at = (const unsigned char *)message; *at; at++) {
        if (*at < ' ' || *at == 0x7f || (*at > 0x7f && !is_utf8))
            td_buffer_format(line, "\\x%02x", *at);
        else
            td_buffer_append(line, at, 1);
    }
}

static void end_line(td_buffer *line) {
    if (!write_line(line)) {
        dropped_lines++;
        unreported_lines++;
        return;
    }
    uint64_t count = unreported_lines ? atomic_exchange(&unreported_lines, 0) : 0;
    if (!count)
        return;
    char message[96];
    snprintf(message, sizeof message, "%" PRIu64 " lines were dropped while the log was not read",
             count);
    begin_line(line, "warning");
    put_message(line, message);
    if (!write_line(line))
        unreported_lines += count;
}

uint64_t td_log_dropped_lines(void) {
    return dropped_lines;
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
    put_message(&line, message);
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
