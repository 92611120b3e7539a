#include "api/tf_serving/predict.h"

#include <inttypes.h>

#include "api/core/exchange.h"
#include "api/json/tensor.h"
#include "api/json/writer.h"

/* Walks a lifted value. */
typedef struct walker {
    td_request *request;
    const char *at, *end;
    td_buffer *parts; /* For each input, the td_string of its value in each row. */
    td_error *error;
} walker;

/* Moves past `mark` if it comes next. */
static bool take_mark(walker *in, char mark) {
    in->at = td_json_skip_space(in->at);
    if (*in->at != mark)
        return false;
    in->at = td_json_skip_space(in->at + 1);
    return true;
}

static td_status fail_expecting(const walker *in, const char *expected) {
    return td_json_unexpected(expected, in->at, in->end, in->error);
}

static bool has_names(const char *value) {
    return *value == '{' && !td_json_is_base64(value);
}

static td_status read_input(td_request *request, int index, const td_string *parts, size_t count,
                            bool are_rows, td_error *error) {
    td_tensor *tensor = &request->inputs[index];
    td_buffer *storage = &request->exchange->given[index].storage;
    const td_port *port = &request->exchange->signature->inputs[index];
    const char *first = parts[0].data + strspn(parts[0].data, "[ \t\r\n");
    tensor->type = td_json_is_base64(first) ? TD_STRING : port->type;
    td_json_tensor json = {tensor->type,
                           parts,
                           count,
                           are_rows,
                           td_shape_count(&port->example),
                           request->limits->body_bytes};
    TD_TRY(td_json_read_tensor(&json, &request->pool, storage, &tensor->shape, error));
    tensor->data = storage->data;
    if (tensor->type != port->type && tensor->shape.rank == 0)
        tensor->shape = TD_SHAPE(1);
    /* An empty list cannot show the axes inside it. */
    for (; td_shape_count(&tensor->shape) == 0 && tensor->shape.rank < port->shape.rank;
         tensor->shape.rank++)
        tensor->shape.dims[tensor->shape.rank] = TD_MAX(port->shape.dims[tensor->shape.rank], 0);
    return td_input_check_size(request, tensor, error);
}

/* Notes where each value of {input: value, ...} lies. */
static td_status collect_row(walker *in, size_t row) {
    td_exchange *exchange = in->request->exchange;
    if (!take_mark(in, '{'))
        return fail_expecting(in, "an object of inputs, like the first instance");
    for (int i = 0; i < exchange->signature->input_count; i++)
        exchange->given[i].is_present = false;
    for (bool is_first = true; !take_mark(in, '}'); is_first = false) {
        td_string name;
        int index;
        if (!is_first && !take_mark(in, ','))
            return fail_expecting(in, "a comma or }");
        TD_TRY(td_json_read_string(&in->at, in->end, &in->request->pool, &name, in->error));
        TD_TRY(td_input_claim(in->request, name, &index, in->error));
        const char *end =
            take_mark(in, ':') ? td_json_skip_value(in->at, in->end, SIZE_MAX, NULL) : NULL;
        if (!end)
            return fail_expecting(in, "a colon and a value");
        td_string value = td_text_between(in->at, end);
        td_buffer_append(&in->parts[index], &value, sizeof value);
        if (in->parts[index].failed)
            return td_fail_memory(in->error);
        in->at = end;
    }
    for (int i = 0; i < exchange->signature->input_count; i++) {
        size_t count = in->parts[i].size / sizeof(td_string);
        if (count <= row && (count || !td_input_may_be_absent(in->request, i)))
            return td_fail(in->error, TD_INVALID, "input '%s' is missing from object %zu",
                           exchange->signature->inputs[i].name,
                           exchange->given[i].is_present ? 0 : row);
    }
    return TD_OK;
}

static td_status read_named(walker *in, bool are_rows) {
    const td_request *request = in->request;
    size_t rows = 0;
    size_t limit = td_row_limit(request->limits, !request->exchange->signature->has_fixed_batch);
    do {
        if (rows == limit)
            return td_fail(in->error, TD_OVER_LIMIT,
                           "the request has more than the limit of %zu rows (--max-rows)", limit);
        TD_TRY(collect_row(in, rows++));
    } while (are_rows && take_mark(in, ','));
    if (are_rows && !take_mark(in, ']'))
        return fail_expecting(in, "a comma or ]");
    for (int i = 0; i < in->request->exchange->signature->input_count; i++) {
        const td_string *parts = (const td_string *)in->parts[i].data;
        if (!parts)
            continue;
        td_status status = read_input(in->request, i, parts, rows, are_rows, in->error);
        TD_TRY(td_input_blame(in->request, i, status, in->error));
    }
    return TD_OK;
}

static td_status read_tensors(td_request *request, td_string text, bool are_rows, td_error *error) {
    walker in = {request, text.data, text.data + text.size, NULL, error};
    /* No rows name no inputs, so they can only stand for a model's one. */
    bool may_be_empty = request->exchange->signature->input_count == 1 &&
                        !request->exchange->signature->has_fixed_batch;
    if (are_rows && (!take_mark(&in, '[') || (*in.at == ']' && !may_be_empty)))
        return td_fail(error, TD_INVALID, "\"instances\" must be a list of at least one row");
    if (!has_names(in.at)) {
        int index;
        TD_TRY(td_input_claim(request, (td_string){0}, &index, error));
        return td_input_blame(request, index, read_input(request, index, &text, 1, false, error),
                              error);
    }
    size_t count = (size_t)request->exchange->signature->input_count;
    if (!(in.parts = TD_POOL_NEW(&request->pool, td_buffer, count)))
        return td_fail_memory(error);
    td_status status = read_named(&in, are_rows);
    for (size_t i = 0; i < count; i++)
        td_buffer_free(&in.parts[i]);
    return status;
}

static td_write_fn write_row_reply, write_column_reply;

static td_status read_members(td_request *request, const td_envelope *envelope, td_error *error) {
    const cJSON *signature = td_json_member(envelope->root, "signature_name");
    if (signature && !cJSON_IsString(signature))
        return td_fail(error, TD_INVALID, "\"signature_name\" must be a string");
    if (signature)
        TD_TRY(
            td_option_set(request, td_text("signature"), td_text(signature->valuestring), error));
    td_string rows = td_envelope_lifted(envelope, envelope->root, "instances");
    td_string columns = td_envelope_lifted(envelope, envelope->root, "inputs");
    if (!rows.data == !columns.data)
        return td_fail(error, TD_INVALID,
                       "expected either \"instances\" or \"inputs\", but found %s",
                       rows.data ? "both" : "neither");
    request->exchange->write = rows.data ? write_row_reply : write_column_reply;
    TD_TRY(td_inputs_open(request, error));
    td_request_follow_file(request);
    return read_tensors(request, rows.data ? rows : columns, rows.data, error);
}

static td_status read_request(td_request *request, td_error *error) {
    static const td_lifted_key lifted[] = {{"instances", 1}, {"inputs", 1}, {0}};
    td_envelope envelope;
    TD_TRY(td_query_read(request, error));
    TD_TRY(td_envelope_parse(&envelope, request->http.body, lifted, &request->limits->json, error));
    td_status status = read_members(request, &envelope, error);
    td_envelope_free(&envelope);
    TD_TRY(status);
    TD_TRY(td_inputs_close(request, error));
    return td_outputs_settle(request, error);
}

static void write_elements(td_buffer *out, const td_tensor *tensor, size_t first, size_t count) {
    const char *suffix = strrchr(tensor->name, '_');
    if (tensor->type != TD_STRING || !suffix || strcmp(suffix, "_bytes") != 0) {
        td_json_elements(out, tensor, first, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        td_json_base64(out, ((const td_string *)tensor->data)[first + i]);
        td_buffer_append(out, ",", i + 1 < count);
    }
}

/* Block number `block` of those that the axes from `axis` on span, as nested lists. */
static void write_nested(td_buffer *out, const td_tensor *tensor, int axis, size_t block) {
    if (axis == tensor->shape.rank) {
        write_elements(out, tensor, block, 1);
        return;
    }
    size_t size = (size_t)tensor->shape.dims[axis];
    TD_WRITE(out, "[");
    if (axis + 1 == tensor->shape.rank) {
        write_elements(out, tensor, block * size, size);
    } else {
        for (size_t i = 0; i < size && !out->failed; i++) {
            write_nested(out, tensor, axis + 1, block * size + i);
            TD_WRITE(out, ",");
        }
    }
    td_json_close(out, ']');
}

/* A lone output goes without its name. */
static void write_outputs(td_buffer *out, const td_shown_output *outputs, size_t count, int axis,
                          size_t block) {
    if (count == 1) {
        write_nested(out, &outputs->tensor, axis, block);
        return;
    }
    TD_WRITE(out, "{");
    for (size_t i = 0; i < count; i++) {
        td_json_text(out, outputs[i].tensor.name);
        TD_WRITE(out, ":");
        write_nested(out, &outputs[i].tensor, axis, block);
        TD_WRITE(out, ",");
    }
    td_json_close(out, '}');
}

static td_status write_rows(td_buffer *out, const td_shown_output *outputs, size_t count,
                            td_error *error) {
    int64_t rows = count ? outputs->tensor.shape.dims[0] : 0;
    for (size_t i = 0; i < count; i++) {
        const td_tensor *tensor = &outputs[i].tensor;
        if (tensor->shape.rank == 0 || tensor->shape.dims[0] != rows)
            return td_fail(error, TD_INVALID,
                           "output '%s' has shape %s, but predictions need a first axis that all "
                           "outputs share; send \"inputs\" in place of \"instances\"",
                           tensor->name, td_shape_text(&tensor->shape).text);
    }
    TD_WRITE(out, "{\"predictions\":[");
    for (size_t row = 0; row < (size_t)rows && !out->failed; row++) {
        write_outputs(out, outputs, count, 1, row);
        TD_WRITE(out, ",");
    }
    td_json_close(out, ']');
    return TD_OK;
}

static td_status write_reply(td_request *request, bool as_rows, td_reply *reply, td_error *error) {
    const td_exchange *exchange = request->exchange;
    size_t count = (size_t)exchange->wanted_count;
    td_shown_output *outputs = TD_POOL_NEW(&request->pool, td_shown_output, count);
    if (!outputs)
        return td_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        TD_TRY(td_output_show(request, &exchange->wanted[i], &outputs[i], error));
        outputs[i].tensor.name = exchange->wanted[i].name;
    }
    if (as_rows) {
        TD_TRY(write_rows(&reply->text, outputs, count, error));
    } else {
        TD_WRITE(&reply->text, "{\"outputs\":");
        write_outputs(&reply->text, outputs, count, 0, 0);
    }
    TD_WRITE(&reply->text, "}");
    td_reply_finish(reply, 200, TD_JSON_TYPE);
    return TD_OK;
}

static td_status write_row_reply(td_request *request, const td_timing *timing, td_reply *reply,
                                 td_error *error) {
    (void)timing;
    return write_reply(request, true, reply, error);
}

static td_status write_column_reply(td_request *request, const td_timing *timing, td_reply *reply,
                                    td_error *error) {
    (void)timing;
    return write_reply(request, false, reply, error);
}

const td_protocol td_tf_protocol = {.read = read_request, .write_failure = td_reply_failure};
