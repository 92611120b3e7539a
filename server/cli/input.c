#include "server/cli/input.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include <uv.h>

#include "api/core/texts.h"
#include "api/json/writer.h"
#include "api/v2/protocol.h"
#include "base/text.h"
#include "media/folder/hub_folder.h"
#include "server/hub/hub.h"

enum { CHUNK_BYTES = 1 << 16 };

bool td_input_is_named(const char *operand) {
    return strchr(operand, '=') && access(operand, F_OK) != 0;
}

const char *td_input_path(const char *operand) {
    return td_input_is_named(operand) ? strchr(operand, '=') + 1 : operand;
}

bool td_input_is_text(const char *operand) {
    const char *path = td_input_path(operand);
    return strcmp(path, "-") != 0 && access(path, F_OK) != 0;
}

bool td_input_check(const td_command *command, const char *model, char *const *operands,
                    int count) {
    for (int i = 0; i < count; i++)
        if (td_input_is_text(operands[i]) &&
            (td_is_hub_name(model) || (td_hub_folder_at(model) && td_hub_folder_takes_text(model))))
            return false;
    bool are_named = count > 0 && td_input_is_named(operands[0]);
    for (int i = 1; i < count; i++)
        if (td_input_is_named(operands[i]) != are_named)
            td_usage_error(command, "give every input as NAME=FILE, or none: '%s' and '%s' differ",
                           operands[0], operands[i]);
    return are_named;
}

/* Unlike a model, an input may be a pipe. */
static td_status append_file(td_buffer *body, const char *path, size_t limit, td_error *error) {
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    if (!file)
        return td_fail(error, TD_SYSTEM, "%s", strerror(errno));
    for (char *room; body->size <= limit && !feof(file) && !ferror(file) &&
                     (room = td_buffer_reserve(body, CHUNK_BYTES));)
        td_buffer_commit(body, fread(room, 1, CHUNK_BYTES, file));
    td_status status = ferror(file) ? td_fail(error, TD_SYSTEM, "%s", strerror(errno)) : TD_OK;
    if (file != stdin)
        fclose(file);
    if (body->size > limit)
        return td_fail(error, TD_OVER_LIMIT, "it passes the limit of %zu bytes (--max-body)",
                       limit);
    return body->failed ? td_fail_memory(error) : status;
}

/* Named files go as a form, whose boundary is random so that no file holds it. */
static td_status read_form(td_input *self, char *const *operands, int count, size_t limit,
                           td_error *error) {
    uint64_t boundary;
    int code = uv_random(NULL, NULL, &boundary, sizeof boundary, 0, NULL);
    if (code != 0)
        return td_fail(error, TD_SYSTEM, "no random numbers: %s", uv_strerror(code));
    snprintf(self->content_type, sizeof self->content_type,
             "multipart/form-data; boundary=%016" PRIx64, boundary);
    for (int i = 0; i < count; i++) {
        const char *path = td_input_path(operands[i]);
        td_buffer_format(&self->body,
                         "\r\n--%016" PRIx64 "\r\nContent-Disposition: form-data; "
                         "filename=\"-\"; name=\"%.*s\"\r\n\r\n",
                         boundary, (int)strcspn(operands[i], "="), operands[i]);
        if (append_file(&self->body, path, limit, error) != TD_OK) {
            td_error_prefix(error, "%s", path);
            return error->status;
        }
    }
    td_buffer_format(&self->body, "\r\n--%016" PRIx64 "--\r\n", boundary);
    return self->body.failed ? td_fail_memory(error) : TD_OK;
}

/* Appends each line that is not blank, or `stand_in` in its place. Gives their number. */
static size_t write_texts(td_string text, bool has_lines, const char *stand_in, td_buffer *out) {
    size_t count = 0;
    TD_WRITE(out, "\"datatype\":\"BYTES\",\"data\":[");
    do {
        td_string line = has_lines ? td_text_take_line(&text) : text;
        if (has_lines && !line.size)
            continue;
        td_json_string(out, stand_in ? td_text(stand_in) : line);
        TD_WRITE(out, ",");
        count++;
    } while (has_lines && text.size);
    td_json_close(out, ']');
    td_buffer_format(out, ",\"shape\":[%zu]}", count);
    return count;
}

/* Replaces the body with the v2 request for those texts. */
static td_status wrap_texts(td_input *self, const td_loaded_model *loaded, td_string text,
                            bool has_lines, td_error *error) {
    if (!td_is_utf8(text) || memchr(text.data, '\0', text.size))
        return td_fail(error, TD_INVALID, "it is not UTF-8 text; save it as UTF-8");
    if (!loaded->query && td_text_model_describe(loaded->text)->kind == TD_TEXT_RERANKER)
        return td_fail(error, TD_INVALID, "a reranker scores each text against a --query");
    td_buffer request = {0};
    TD_WRITE(&request, "{\"inputs\":[{\"name\":\"text\",");
    size_t count = write_texts(text, has_lines, loaded->query, &request);
    if (loaded->query) {
        TD_WRITE(&request, ",{\"name\":\"text_pair\",");
        write_texts(text, has_lines, NULL, &request);
    }
    TD_WRITE(&request, "]");
    if (loaded->prompt_name) {
        TD_WRITE(&request, ",\"parameters\":{\"prompt_name\":");
        td_json_text(&request, loaded->prompt_name);
        TD_WRITE(&request, "}");
    }
    TD_WRITE(&request, "}");
    td_buffer_free(&self->body);
    self->body = request;
    if (request.failed)
        return td_fail_memory(error);
    return count ? TD_OK : td_fail(error, TD_INVALID, "it holds no text");
}

static bool is_photo_for_clip(const td_loaded_model *loaded, const td_buffer *body) {
    return loaded->text && td_text_model_describe(loaded->text)->image_tokens &&
           td_is_image_and_no_text((td_string){body->data, body->size});
}

static td_status read_one(td_input *self, const td_loaded_model *loaded, const char *operand,
                          td_error *error) {
    if (loaded->text && td_input_is_text(operand))
        return wrap_texts(self, loaded, td_text(operand), false, error);
    TD_TRY(append_file(&self->body, operand, loaded->limits.body_bytes, error));
    td_string text =
        td_text_trim(td_text_without_bom((td_string){self->body.data, self->body.size}));
    if (!loaded->text || td_text_starts(text, "{") || td_text_starts(text, "\x93NUMPY") ||
        is_photo_for_clip(loaded, &self->body))
        return TD_OK;
    return wrap_texts(self, loaded, text, true, error);
}

td_status td_input_read(td_input *self, const td_loaded_model *loaded, char *const *operands,
                        int count, const td_field *options, size_t option_count, td_error *error) {
    bool is_form =
        td_input_is_named(operands[0]) && !(loaded->text && td_input_is_text(operands[0]));
    size_t limit = loaded->limits.body_bytes;
    td_status status = is_form ? read_form(self, operands, count, limit, error)
                               : read_one(self, loaded, operands[0], error);
    if (status == TD_OK) {
        td_http_request message = {.content_type = is_form ? self->content_type : NULL,
                                   .accept = self->accept,
                                   .query = options,
                                   .query_count = option_count,
                                   .body = {self->body.data, self->body.size}};
        td_request_init(&self->request, &td_v2_protocol, &loaded->presentation, &loaded->limits,
                        &message);
        while (is_photo_for_clip(loaded, &self->body) &&
               !td_engine_signature(&loaded->presentation, self->request.schedule.signature))
            self->request.schedule.signature++;
        status = td_request_decode(&self->request, error);
    }
    if (status != TD_OK && !is_form)
        td_error_prefix(error, "%.400s", operands[0]);
    return status;
}

void td_input_free(td_input *self) {
    td_request_free(&self->request);
    td_buffer_free(&self->body);
}
