#include "server/cli/input.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include <uv.h>

#include "api/v2/protocol.h"
#include "base/text.h"

enum { CHUNK_BYTES = 1 << 16 };

bool td_input_is_named(const char *operand) {
    return strchr(operand, '=') && access(operand, F_OK) != 0;
}

const char *td_input_path(const char *operand) {
    return td_input_is_named(operand) ? strchr(operand, '=') + 1 : operand;
}

bool td_input_check(const td_command *command, char *const *operands, int count) {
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

td_status td_input_read(td_input *self, const td_loaded_model *loaded, char *const *operands,
                        int count, const td_field *options, size_t option_count, td_error *error) {
    bool is_form = td_input_is_named(operands[0]);
    size_t limit = loaded->limits.body_bytes;
    td_status status = is_form ? read_form(self, operands, count, limit, error)
                               : append_file(&self->body, operands[0], limit, error);
    if (status == TD_OK) {
        td_http_request message = {.content_type = is_form ? self->content_type : NULL,
                                   .query = options,
                                   .query_count = option_count,
                                   .body = {self->body.data, self->body.size}};
        td_request_init(&self->request, &td_v2_protocol, &loaded->presentation, &loaded->limits,
                        &message);
        status = td_request_decode(&self->request, error);
    }
    if (status != TD_OK && !is_form)
        td_error_prefix(error, "%s", operands[0]);
    return status;
}

void td_input_free(td_input *self) {
    td_request_free(&self->request);
    td_buffer_free(&self->body);
}
