/* The Open Inference Protocol's ModelInferRequest and ModelInferResponse. */
#include <inttypes.h>
#include <stdio.h>

#include "api/core/texts.h"
#include "api/grpc/protocols.h"
#include "api/grpc/tensors.h"
#include "api/json/writer.h"

enum { MODEL_NAME = 1, MODEL_VERSION, ID, PARAMETERS };
enum { REQUEST_INPUTS = 5, REQUEST_OUTPUTS, REQUEST_RAW };
enum { REPLY_OUTPUTS = 5, REPLY_RAW };
enum { TENSOR_NAME = 1, TENSOR_TYPE, TENSOR_SHAPE, TENSOR_PARAMETERS, TENSOR_CONTENTS };
enum { WANTED_PARAMETERS = 2 };
enum { BOOL_VALUE = 1, INT_VALUE, STRING_VALUE, DOUBLE_VALUE, UNSIGNED_VALUE };
enum { STREAM_ERROR = 1, STREAM_REPLY };

/* Of InferTensorContents. The other types only come raw. */
static const uint8_t content_fields[TD_TYPE_COUNT] = {
    [TD_BOOL] = 1,   [TD_INT8] = 2,  [TD_INT16] = 2,  [TD_INT32] = 2,
    [TD_INT64] = 3,  [TD_UINT8] = 4, [TD_UINT16] = 4, [TD_UINT32] = 4,
    [TD_UINT64] = 5, [TD_FP32] = 6,  [TD_FP64] = 7,   [TD_STRING] = 8,
};

td_status td_grpc_read_model_name(td_proto request, td_string *name, int64_t *version,
                                  td_error *error) {
    *name = td_proto_string(request, MODEL_NAME);
    td_string text = td_proto_string(request, MODEL_VERSION);
    uint64_t number;
    *version = -1;
    if (!text.size || td_text_is(text, "-1"))
        return TD_OK;
    if (!td_text_to_unsigned(text, &number) || number > INT64_MAX)
        return td_fail(error, TD_INVALID, "the version is '%.*s'; expected a number, or nothing",
                       TD_QUOTE(text));
    *version = (int64_t)number;
    return TD_OK;
}

/* As a query string would give it. */
typedef struct parameter {
    td_string name, value;
    bool is_string;
    char digits[32];
} parameter;

static void spell_value(const td_proto_field *field, parameter *read) {
    td_wire wire = field->number == STRING_VALUE   ? TD_WIRE_BYTES
                   : field->number == DOUBLE_VALUE ? TD_WIRE_FIXED64
                                                   : TD_WIRE_VARINT;
    *field->contents.is_broken |= field->wire != wire;
    double real;
    memcpy(&real, &field->value, sizeof real);
    if (field->number == BOOL_VALUE)
        snprintf(read->digits, sizeof read->digits, "%s", field->value ? "true" : "false");
    else if (field->number == DOUBLE_VALUE)
        snprintf(read->digits, sizeof read->digits, "%.20g", real);
    else if (field->number == INT_VALUE)
        snprintf(read->digits, sizeof read->digits, "%" PRId64, (int64_t)field->value);
    else
        snprintf(read->digits, sizeof read->digits, "%" PRIu64, field->value);
    read->is_string = field->wire == TD_WIRE_BYTES;
    read->value = read->is_string ? field->contents.bytes : td_text(read->digits);
}

/* Skips those that have no value. */
static bool next_parameter(td_proto *rest, uint32_t number, parameter *read) {
    for (td_proto entry; td_proto_next(rest, number, &entry);) {
        td_proto value = td_proto_message(entry, TD_MAP_VALUE);
        td_proto_field last = {0};
        for (td_proto_field field; td_proto_take_field(&value, &field);)
            if (field.number <= UNSIGNED_VALUE)
                last = field;
        if (last.number) {
            read->name = td_proto_string(entry, TD_MAP_KEY);
            spell_value(&last, read);
            return true;
        }
    }
    return false;
}

static td_status read_options(td_request *request, td_proto message, td_error *error) {
    for (parameter next; next_parameter(&message, PARAMETERS, &next);)
        TD_TRY(next.is_string && td_text_is(next.name, "sequence_id")
                   ? td_sequence_id_set(request, next.value, true, error)
                   : td_option_set(request, next.name, next.value, error));
    return TD_OK;
}

static td_status read_type_and_shape(td_proto input, const td_port *port, td_tensor *tensor,
                                     td_error *error) {
    td_string type = td_proto_string(input, TENSOR_TYPE);
    char name[16] = "";
    if (type.size < sizeof name)
        memcpy(name, type.data, type.size);
    tensor->type = td_type_named(name);
    if (!td_type_in(tensor->type, TD_TYPES_ANY))
        return td_fail(error, TD_INVALID, "the datatype is '%.*s'; expected %s", TD_QUOTE(type),
                       td_types[port->type].name);
    int64_t sizes[TD_MAX_RANK + 1] = {0};
    size_t rank = td_proto_numbers(input, TENSOR_SHAPE, TD_WIRE_VARINT, NULL, 0);
    if (rank <= TD_MAX_RANK)
        td_proto_numbers(input, TENSOR_SHAPE, TD_WIRE_VARINT, sizes, sizeof *sizes);
    for (size_t axis = 0; axis < rank; axis++)
        TD_TRY(td_grpc_add_axis(&tensor->shape, sizes[axis], error));
    return TD_OK;
}

static td_status read_contents(td_request *request, int index, td_proto contents, td_error *error) {
    const td_tensor *tensor = &request->inputs[index];
    const char *type = td_types[tensor->type].name;
    size_t count;
    if (!content_fields[tensor->type])
        return td_fail(error, TD_INVALID, "%s must come in raw_input_contents", type);
    TD_TRY(
        td_grpc_take_values(request, index, contents, content_fields[tensor->type], &count, error));
    if (count == td_tensor_count(tensor))
        return TD_OK;
    return td_fail(error, TD_INVALID,
                   "the contents have %zu values of %s; expected %zu for shape %s", count, type,
                   td_tensor_count(tensor), td_shape_text(&tensor->shape).text);
}

/* `raw` is what is left of the message, or NULL if that has no raw contents. */
static td_status read_input(td_request *request, int index, td_proto input, td_proto *raw,
                            td_error *error) {
    TD_TRY(read_type_and_shape(input, &request->exchange->signature->inputs[index],
                               &request->inputs[index], error));
    td_proto contents = td_proto_message(input, TENSOR_CONTENTS), block;
    td_span_request span = {0};
    for (parameter next; next_parameter(&input, TENSOR_PARAMETERS, &next);)
        TD_TRY(td_span_option_set(&span, next.name, next.value, error));
    if (contents.bytes.size && (raw || span.is_given))
        return td_fail(error, TD_INVALID, "'contents' cannot be mixed with %s",
                       span.is_given ? "shared memory" : "raw_input_contents");
    if (span.is_given)
        return td_input_share(request, index, &span, error);
    if (!raw)
        return read_contents(request, index, contents, error);
    if (!td_proto_next(raw, REQUEST_RAW, &block))
        return td_fail(error, TD_INVALID, "raw_input_contents has no entry left for it");
    return td_grpc_take_raw(request, index, block.bytes, error);
}

static td_status read_inputs(td_request *request, td_proto message, td_error *error) {
    td_proto raw = message, input;
    bool has_raw = td_proto_count(message, REQUEST_RAW) != 0;
    while (td_proto_next(&message, REQUEST_INPUTS, &input)) {
        int index;
        TD_TRY(td_input_claim(request, td_proto_string(input, TENSOR_NAME), &index, error));
        TD_TRY(td_input_blame(request, index,
                              read_input(request, index, input, has_raw ? &raw : NULL, error),
                              error));
    }
    if (td_proto_next(&raw, REQUEST_RAW, &input))
        return td_fail(error, TD_INVALID,
                       "raw_input_contents has more entries than the inputs take");
    return td_inputs_close(request, error);
}

static td_status read_outputs(td_request *request, td_proto message, td_error *error) {
    for (td_proto output; td_proto_next(&message, REQUEST_OUTPUTS, &output);) {
        td_wanted_output *wanted;
        td_span_request span = {0};
        TD_TRY(td_output_want(request, td_proto_string(output, TENSOR_NAME), &wanted, error));
        for (parameter next; next_parameter(&output, WANTED_PARAMETERS, &next);) {
            TD_TRY(td_span_option_set(&span, next.name, next.value, error));
            TD_TRY(td_output_option_set(&wanted->form, next.name, next.value, error));
        }
        if (span.is_given)
            TD_TRY(td_output_share(request, wanted, &span, error));
    }
    TD_TRY(td_outputs_settle(request, error));
    if (request->exchange->detect.is_asked)
        return td_fail(error, TD_INVALID, "'detect' needs a v2 JSON reply");
    for (int i = 0; i < request->exchange->wanted_count; i++) {
        const td_output_form *form = &request->exchange->wanted[i].form;
        if (form->classes && !form->ranks_as_text)
            return td_fail(error, TD_INVALID, "'top' needs a JSON reply; use 'classification'");
    }
    return TD_OK;
}

static td_status read_fields(td_request *request, td_proto message, td_error *error) {
    request->id = td_proto_message(message, ID).bytes;
    TD_TRY(read_options(request, message, error));
    for (td_proto rest = message, input;
         (request->model->text || request->model->overriding_signature) &&
         td_proto_next(&rest, REQUEST_INPUTS, &input);)
        td_signature_follow(request, td_proto_string(input, TENSOR_NAME));
    TD_TRY(td_inputs_open(request, error));
    TD_TRY(read_inputs(request, message, error));
    return read_outputs(request, message, error);
}

static td_status read_request(td_request *request, td_write_fn *write, td_error *error) {
    bool is_broken = false;
    request->exchange->write = write;
    request->exchange->can_rank = true;
    td_status status = read_fields(request, (td_proto){request->http.body, &is_broken}, error);
    return is_broken ? td_grpc_fail_malformed(error) : status;
}

static size_t measure(const td_http_request *http) {
    bool is_broken = false;
    size_t bytes = http->body.size;
    for (td_proto rest = {http->body, &is_broken}, raw; td_proto_next(&rest, REQUEST_RAW, &raw);)
        bytes -= raw.bytes.size;
    return bytes;
}

/* Closing the entry takes `value` closed first. */
static size_t open_parameter(td_buffer *out, const char *name, size_t *value) {
    size_t entry = td_proto_open(out, PARAMETERS);
    td_proto_put_bytes(out, TD_MAP_KEY, td_text(name));
    *value = td_proto_open(out, TD_MAP_VALUE);
    return entry;
}

static void put_count(td_buffer *out, const char *name, uint64_t count) {
    size_t value, entry = open_parameter(out, name, &value);
    td_proto_put_int(out, INT_VALUE, count);
    td_proto_close(out, value, 0);
    td_proto_close(out, entry, 0);
}

static void put_milliseconds(td_buffer *out, const char *name, uint64_t ns) {
    size_t value, entry = open_parameter(out, name, &value);
    td_proto_put_double(out, DOUBLE_VALUE, (double)ns / 1e6);
    td_proto_close(out, value, 0);
    td_proto_close(out, entry, 0);
}

static void put_step(td_buffer *out, const td_step_timing *step) {
    char name[48];
    snprintf(name, sizeof name, "step_%d_model", step->index);
    size_t value, entry = open_parameter(out, name, &value);
    td_grpc_put_text(out, STRING_VALUE, td_text(step->model));
    td_proto_close(out, value, 0);
    td_proto_close(out, entry, 0);
    snprintf(name, sizeof name, "step_%d_queue_ms", step->index);
    put_milliseconds(out, name, step->timing->queue);
    snprintf(name, sizeof name, "step_%d_infer_ms", step->index);
    put_milliseconds(out, name, step->timing->infer);
}

static void put_span(td_buffer *out, const td_span *span, size_t bytes) {
    size_t value, entry = open_parameter(out, "shared_memory_region", &value);
    td_grpc_put_text(out, STRING_VALUE, td_text(span->region->name));
    td_proto_close(out, value, 0);
    td_proto_close(out, entry, 0);
    put_count(out, "shared_memory_offset", span->offset);
    put_count(out, "shared_memory_byte_size", bytes);
}

/* Clients find an output's bytes by its position, so one in shared memory has an empty entry. */
static td_status put_output(td_request *request, const td_wanted_output *wanted,
                            td_grpc_writer *writer, td_error *error) {
    td_buffer *out = &writer->reply->text;
    td_shown_output shown;
    td_segment block;
    TD_TRY(td_output_show(request, wanted, &shown, error));
    TD_TRY(td_output_block(request, wanted, &shown.tensor, &block, error));
    size_t output = td_proto_open(out, REPLY_OUTPUTS);
    td_grpc_put_text(out, TENSOR_NAME, td_text(wanted->name));
    td_proto_put_bytes(out, TENSOR_TYPE, td_text(td_types[shown.tensor.type].name));
    size_t shape = td_proto_open(out, TENSOR_SHAPE);
    for (int axis = 0; axis < shown.tensor.shape.rank; axis++)
        td_proto_put_varint(out, (uint64_t)shown.tensor.shape.dims[axis]);
    td_proto_close(out, shape, 0);
    if (wanted->span.region)
        put_span(out, &wanted->span, block.size);
    td_proto_close(out, output, 0);
    td_grpc_put_block(writer, REPLY_RAW, wanted->span.region ? (td_segment){0} : block);
    return TD_OK;
}

static td_status put_response(td_request *request, const td_timing *timing, td_grpc_writer *writer,
                              td_error *error) {
    td_buffer *out = &writer->reply->text;
    char version[32];
    td_grpc_put_text(out, MODEL_NAME, td_text(request->model->name));
    td_proto_put_bytes(
        out, MODEL_VERSION,
        td_text_between(version, td_put_unsigned(version, (uint64_t)request->model->version)));
    if (request->id.size)
        td_grpc_put_text(out, ID, request->id);
    put_count(out, "batch_size", timing->batch_size);
    put_milliseconds(out, "decode_ms", timing->decode);
    put_milliseconds(out, "queue_ms", timing->queue);
    put_milliseconds(out, "infer_ms", timing->infer);
    for (const td_step_timing *step = timing->steps; step; step = step->next)
        put_step(out, step);
    if (request->texts) {
        put_count(out, "tokens", request->texts->tokens);
        put_count(out, "truncated", request->texts->truncated);
    }
    for (int i = 0; i < request->exchange->wanted_count; i++)
        TD_TRY(put_output(request, &request->exchange->wanted[i], writer, error));
    return TD_OK;
}

static td_status write_unary(td_request *request, const td_timing *timing, td_reply *reply,
                             td_error *error) {
    td_grpc_writer writer;
    TD_TRY(td_grpc_writer_init(&writer, request, reply, error));
    TD_TRY(put_response(request, timing, &writer, error));
    return td_grpc_writer_finish(&writer, error);
}

static td_status write_streamed(td_request *request, const td_timing *timing, td_reply *reply,
                                td_error *error) {
    td_grpc_writer writer;
    TD_TRY(td_grpc_writer_init(&writer, request, reply, error));
    size_t response = td_proto_open(&reply->text, STREAM_REPLY);
    TD_TRY(put_response(request, timing, &writer, error));
    td_proto_close(&reply->text, response, writer.elsewhere);
    return td_grpc_writer_finish(&writer, error);
}

void td_grpc_write_stream_error(td_string request, td_string message, td_buffer *out) {
    enum { LONGEST_ID = 4096 };
    bool is_broken = false;
    td_grpc_put_text(out, STREAM_ERROR, message);
    if (td_grpc_check(request, &(td_error){0}) != TD_OK)
        return;
    td_string id = td_proto_string((td_proto){request, &is_broken}, ID);
    size_t response = td_proto_open(out, STREAM_REPLY);
    if (id.size <= LONGEST_ID)
        td_grpc_put_text(out, ID, id);
    td_proto_close(out, response, 0);
}

static td_status read_unary(td_request *request, td_error *error) {
    return read_request(request, write_unary, error);
}

static td_status read_streamed(td_request *request, td_error *error) {
    return read_request(request, write_streamed, error);
}

const td_protocol td_grpc_infer_protocol = {
    .measure = measure, .read = read_unary, .write_failure = td_reply_failure};
const td_protocol td_grpc_stream_protocol = {
    .measure = measure, .read = read_streamed, .write_failure = td_reply_failure};
