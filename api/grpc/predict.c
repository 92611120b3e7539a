/* TensorFlow Serving's PredictRequest and PredictResponse. */
#include <inttypes.h>

#include "api/grpc/protocols.h"
#include "api/grpc/tensors.h"

enum { REQUEST_SPEC = 1, REQUEST_INPUTS, REQUEST_FILTER };
enum { REPLY_OUTPUTS = 1, REPLY_SPEC };
enum { SPEC_NAME = 1, SPEC_VERSION, SPEC_SIGNATURE, SPEC_LABEL };
enum { TENSOR_TYPE = 1, TENSOR_SHAPE, TENSOR_CONTENT = 4 };
enum { SHAPE_AXIS = 2, AXIS_SIZE = 1, WRAPPED_VALUE = 1 };

/* TensorFlow's number for each type, and the field of a TensorProto that has its values. */
static const struct {
    uint8_t dtype, field;
} types[TD_TYPE_COUNT] = {
    [TD_FP32] = {1, 5},     [TD_FP64] = {2, 6},     [TD_INT32] = {3, 7},     [TD_UINT8] = {4, 7},
    [TD_INT16] = {5, 7},    [TD_INT8] = {6, 7},     [TD_STRING] = {7, 8},    [TD_INT64] = {9, 10},
    [TD_BOOL] = {10, 11},   [TD_BF16] = {14, 13},   [TD_UINT16] = {17, 7},   [TD_FP16] = {19, 13},
    [TD_UINT32] = {22, 16}, [TD_UINT64] = {23, 17}, [TD_COMPLEX64] = {8, 9},
};

td_status td_grpc_read_model_spec(td_proto request, td_string *name, int64_t *version,
                                  td_error *error) {
    td_proto spec = td_proto_message(request, REQUEST_SPEC);
    TD_TRY(td_grpc_check(spec.bytes, error));
    td_proto number = td_proto_message(spec, SPEC_VERSION);
    TD_TRY(td_grpc_check(number.bytes, error));
    *name = td_proto_string(spec, SPEC_NAME);
    *version = number.bytes.data ? td_proto_int(number, WRAPPED_VALUE, 0) : -1;
    if (td_proto_string(spec, SPEC_LABEL).size)
        return td_fail(error, TD_UNSUPPORTED, "versions have no labels; give the number");
    if (number.bytes.data && *version < 0)
        return td_fail(error, TD_INVALID, "the version is %" PRId64 "; expected 0 or more",
                       *version);
    return TD_OK;
}

static td_status read_shape(td_proto tensor, td_shape *shape, td_error *error) {
    for (td_proto axes = td_proto_message(tensor, TENSOR_SHAPE), axis;
         td_proto_next(&axes, SHAPE_AXIS, &axis);)
        TD_TRY(td_grpc_add_axis(shape, td_proto_int(axis, AXIS_SIZE, 0), error));
    return TD_OK;
}

/* TensorFlow repeats the last value to fill the shape, or zero if there is none. */
static td_status pad_values(td_tensor *tensor, td_buffer *values, td_error *error) {
    size_t size = td_types[tensor->type].size, missing = td_tensor_bytes(tensor) - values->size;
    char *end = td_buffer_reserve(values, missing);
    if (!end)
        return td_fail_memory(error);
    const td_string empty = {"", 0};
    const uint64_t zero = 0;
    const void *last = values->size                ? (const void *)(end - size)
                       : tensor->type == TD_STRING ? (const void *)&empty
                                                   : &zero;
    for (size_t at = 0; at < missing; at += size)
        memcpy(end + at, last, size);
    td_buffer_commit(values, missing);
    tensor->data = values->data;
    return TD_OK;
}

static td_status read_tensor(td_request *request, int index, td_proto message, td_error *error) {
    td_tensor *tensor = &request->inputs[index];
    int64_t dtype = td_proto_int(message, TENSOR_TYPE, 0);
    for (int type = 0; type < TD_TYPE_COUNT; type++)
        if (dtype && types[type].dtype == dtype)
            tensor->type = (td_type)type;
    if (tensor->type == TD_UNTYPED)
        return td_fail(error, TD_INVALID, "the dtype is number %" PRId64 "; expected %s", dtype,
                       td_types[request->exchange->signature->inputs[index].type].name);
    TD_TRY(read_shape(message, &tensor->shape, error));
    td_string content = td_proto_string(message, TENSOR_CONTENT);
    if (content.size && tensor->type == TD_STRING)
        return td_fail(error, TD_INVALID, "strings must come in string_val");
    if (content.size)
        return td_grpc_take_raw(request, index, content, error);
    size_t count;
    TD_TRY(td_grpc_take_values(request, index, message, types[tensor->type].field, &count, error));
    /* One long string must not become more text than a body could hold. */
    if (tensor->type == TD_STRING && count &&
        ((td_string *)tensor->data)[count - 1].size >
            request->limits->body_bytes / (td_tensor_count(tensor) - count + 1))
        return td_fail(error, TD_OVER_LIMIT, "repeating the last string would pass --max-body");
    if (count == td_tensor_count(tensor))
        return TD_OK;
    return pad_values(tensor, &request->exchange->given[index].storage, error);
}

static td_status read_fields(td_request *request, td_proto message, td_error *error) {
    td_string signature = td_proto_string(td_proto_message(message, REQUEST_SPEC), SPEC_SIGNATURE);
    TD_TRY(td_option_set(request, td_text("signature"), signature, error));
    td_proto rest, entry;
    for (rest = message; td_proto_next(&rest, REQUEST_INPUTS, &entry);)
        td_signature_follow(request, td_proto_string(entry, TD_MAP_KEY));
    TD_TRY(td_inputs_open(request, error));
    td_request_follow_file(request);
    for (rest = message; td_proto_next(&rest, REQUEST_INPUTS, &entry);) {
        int index;
        TD_TRY(td_input_claim(request, td_proto_string(entry, TD_MAP_KEY), &index, error));
        td_proto tensor = td_proto_message(entry, TD_MAP_VALUE);
        TD_TRY(td_input_blame(request, index, read_tensor(request, index, tensor, error), error));
    }
    TD_TRY(td_inputs_close(request, error));
    td_wanted_output *wanted;
    for (rest = message; td_proto_next(&rest, REQUEST_FILTER, &entry);)
        TD_TRY(td_output_want(request, entry.bytes, &wanted, error));
    return td_outputs_settle(request, error);
}

/* A few bytes may ask for a large tensor to be filled. */
static size_t measure(const td_http_request *http) {
    enum { WORTH_LOOKING_BYTES = 16384 };
    bool is_broken = false;
    size_t bytes = http->body.size;
    for (td_proto rest = {http->body, &is_broken}, entry;
         bytes < WORTH_LOOKING_BYTES && td_proto_next(&rest, REQUEST_INPUTS, &entry);) {
        td_shape shape = {0};
        td_error error;
        if (read_shape(td_proto_message(entry, TD_MAP_VALUE), &shape, &error) == TD_OK)
            bytes += td_shape_count(&shape);
    }
    return bytes;
}

/* Clients read the typed fields alone. Those of floats are the tensor's own bytes. */
static void put_values(td_grpc_writer *writer, const td_tensor *tensor) {
    td_buffer *out = &writer->reply->text;
    td_type type = tensor->type;
    size_t count = td_tensor_count(tensor);
    if (type == TD_FP32 || type == TD_FP64 || type == TD_COMPLEX64) {
        td_grpc_put_block(writer, types[type].field,
                          (td_segment){tensor->data, td_tensor_bytes(tensor)});
    } else if (type == TD_STRING) {
        for (size_t i = 0; i < count; i++)
            td_proto_put_bytes(out, types[type].field, ((const td_string *)tensor->data)[i]);
    } else {
        size_t size = td_types[type].size, packed = td_proto_open(out, types[type].field);
        uint64_t sign = td_types[type].min < 0 ? (uint64_t)1 << (8 * size - 1) : 0;
        for (size_t i = 0; i < count; i++) {
            uint64_t bits = 0;
            memcpy(&bits, (const char *)tensor->data + i * size, size);
            td_proto_put_varint(out, (bits ^ sign) - sign);
        }
        td_proto_close(out, packed, 0);
    }
}

static void put_output(td_grpc_writer *writer, const char *name, const td_tensor *tensor) {
    td_buffer *out = &writer->reply->text;
    size_t before = writer->elsewhere, entry = td_proto_open(out, REPLY_OUTPUTS);
    td_grpc_put_text(out, TD_MAP_KEY, td_text(name));
    size_t value = td_proto_open(out, TD_MAP_VALUE);
    td_proto_put_int(out, TENSOR_TYPE, types[tensor->type].dtype);
    size_t shape = td_proto_open(out, TENSOR_SHAPE);
    for (int i = 0; i < tensor->shape.rank; i++) {
        size_t axis = td_proto_open(out, SHAPE_AXIS);
        td_proto_put_int(out, AXIS_SIZE, (uint64_t)tensor->shape.dims[i]);
        td_proto_close(out, axis, 0);
    }
    td_proto_close(out, shape, 0);
    put_values(writer, tensor);
    td_proto_close(out, value, writer->elsewhere - before);
    td_proto_close(out, entry, writer->elsewhere - before);
}

static td_status write_reply(td_request *request, const td_timing *timing, td_reply *reply,
                             td_error *error) {
    (void)timing;
    const td_exchange *exchange = request->exchange;
    td_buffer *out = &reply->text;
    td_grpc_writer writer;
    TD_TRY(td_grpc_writer_init(&writer, request, reply, error));
    size_t spec = td_proto_open(out, REPLY_SPEC);
    td_grpc_put_text(out, SPEC_NAME, td_text(request->model->name));
    size_t version = td_proto_open(out, SPEC_VERSION);
    td_proto_put_int(out, WRAPPED_VALUE, (uint64_t)request->model->version);
    td_proto_close(out, version, 0);
    td_grpc_put_text(out, SPEC_SIGNATURE, td_text(exchange->signature->name));
    td_proto_close(out, spec, 0);
    for (int i = 0; i < exchange->wanted_count; i++) {
        td_shown_output shown;
        TD_TRY(td_output_show(request, &exchange->wanted[i], &shown, error));
        put_output(&writer, exchange->wanted[i].name, &shown.tensor);
    }
    return td_grpc_writer_finish(&writer, error);
}

static td_status read_request(td_request *request, td_error *error) {
    bool is_broken = false;
    request->exchange->write = write_reply;
    td_status status = read_fields(request, (td_proto){request->http.body, &is_broken}, error);
    return is_broken ? td_grpc_fail_malformed(error) : status;
}

const td_protocol td_grpc_predict_protocol = {
    .measure = measure, .read = read_request, .write_failure = td_reply_failure};
