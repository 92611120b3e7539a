/* Reads an Open Inference Protocol request: its JSON, and the binary tensors behind it. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/json/tensor.h"
#include "api/v2/bodies.h"

typedef struct reader {
    td_request *request;
    td_envelope envelope;
    td_string binary; /* What the inputs so far have not taken. */
    td_error *error;
} reader;

enum { PARAMETER_DEPTH = 2 };

/* Parameters that take 64 bits are among them, since a double would round those. */
static const td_lifted_key lifted_keys[] = {
    {"data", 3},
    {"id", 1},
    {"sequence_id", PARAMETER_DEPTH},
    {"priority", PARAMETER_DEPTH},
    {"timeout", PARAMETER_DEPTH},
    {0},
};

static td_string lifted_parameter(const reader *in, const cJSON *parameter) {
    for (const td_lifted_key *key = lifted_keys; key->name; key++)
        if (key->depth == PARAMETER_DEPTH && strcmp(key->name, parameter->string) == 0)
            return td_envelope_text(&in->envelope, parameter);
    return (td_string){0};
}

typedef struct number_text {
    char text[32];
} number_text;

static td_string spell_number(double number, number_text *room) {
    snprintf(room->text, sizeof room->text, "%.20g", number);
    return td_text(room->text);
}

/* A parameter as a query string would give it. `data` is NULL for null. */
static td_status read_parameter(reader *in, const cJSON *parameter, number_text *room,
                                td_string *value, bool *is_string) {
    td_string text = lifted_parameter(in, parameter);
    *is_string = cJSON_IsString(parameter) || td_text_starts(text, "\"");
    if (td_text_starts(text, "\""))
        return td_json_read_string(&text.data, text.data + text.size, &in->request->pool, value,
                                   in->error);
    if (cJSON_IsNull(parameter) || td_text_is(text, "null"))
        *value = (td_string){0};
    else if (text.data)
        *value = text;
    else if (cJSON_IsBool(parameter))
        *value = td_text(cJSON_IsTrue(parameter) ? "true" : "false");
    else if (cJSON_IsNumber(parameter))
        *value = spell_number(parameter->valuedouble, room);
    else
        *value = td_text(*is_string ? parameter->valuestring : "a list or object");
    return TD_OK;
}

/* Gives 5.0 and 1e6 as digits. Other text stays as it is. */
static td_string respell_number(td_string text, number_text *room) {
    if (strspn(text.data, "0123456789") >= text.size ||
        strspn(text.data, "0123456789+-.eE") != text.size)
        return text;
    char *end;
    double number = strtod(text.data, &end);
    return end == text.data + text.size ? spell_number(number, room) : text;
}

/* NULL is as good as an empty list or object. */
static td_status find_member(reader *in, const cJSON *object, const char *name, int type,
                             const cJSON **member) {
    *member = td_json_member(object, name);
    if (!*member || ((*member)->type & type))
        return TD_OK;
    return td_fail(in->error, TD_INVALID, "\"%s\" must be %s", name,
                   type == cJSON_Array ? "a list" : "an object");
}

static td_status read_name(reader *in, const cJSON *tensor, const char *role, td_string *name) {
    const char *text = cJSON_GetStringValue(td_json_member(tensor, "name"));
    *name = td_text(text);
    if (text)
        return TD_OK;
    return td_fail(in->error, TD_INVALID, "each %s must be an object with a \"name\" string", role);
}

/* An id is a string, or a whole number that is taken as its digits. */
static td_status check_id(reader *in, const char *name, td_string id) {
    uint64_t number;
    if (td_text_to_unsigned(id, &number))
        return TD_OK;
    return td_fail(in->error, TD_INVALID,
                   "\"%s\" is `%.*s`; expected a string or an unsigned 64-bit number", name,
                   TD_QUOTE(id));
}

static td_status read_id(reader *in) {
    td_string text = td_envelope_lifted(&in->envelope, in->envelope.root, "id");
    if (td_text_starts(text, "\""))
        return td_json_read_string(&text.data, text.data + text.size, &in->request->pool,
                                   &in->request->id, in->error);
    if (!text.data)
        return TD_OK;
    TD_TRY(check_id(in, "id", text));
    in->request->id = text;
    return TD_OK;
}

static td_status set_option(reader *in, td_string name, td_string value, bool is_string) {
    number_text room;
    if (!td_text_is(name, "sequence_id"))
        return td_option_set(in->request, name, is_string ? value : respell_number(value, &room),
                             in->error);
    if (!is_string)
        TD_TRY(check_id(in, "sequence_id", value));
    return td_sequence_id_set(in->request, value, is_string, in->error);
}

/* Of the request, or of the output that has `form`. */
static td_status read_parameters(reader *in, const cJSON *object, td_output_form *form) {
    const cJSON *parameters, *parameter;
    TD_TRY(find_member(in, object, "parameters", cJSON_Object, &parameters));
    cJSON_ArrayForEach(parameter, parameters) {
        number_text room;
        td_string name = td_text(parameter->string), value;
        bool is_string;
        TD_TRY(read_parameter(in, parameter, &room, &value, &is_string));
        if (value.data)
            TD_TRY(form ? td_output_option_set(form, name, value, in->error)
                        : set_option(in, name, value, is_string));
    }
    return TD_OK;
}

static td_status read_span(reader *in, const cJSON *tensor, td_span_request *span) {
    const cJSON *parameters = td_json_member(tensor, "parameters"), *parameter;
    *span = (td_span_request){0};
    if (!td_json_member(parameters, "shared_memory_region"))
        return TD_OK;
    cJSON_ArrayForEach(parameter, parameters) {
        number_text room;
        td_string name = td_text(parameter->string), value;
        bool is_string;
        TD_TRY(read_parameter(in, parameter, &room, &value, &is_string));
        if (value.data && !is_string && td_text_is(name, "shared_memory_region"))
            return td_fail(in->error, TD_INVALID, "\"shared_memory_region\" must be a string");
        if (value.data)
            TD_TRY(td_span_option_set(span, name, value, in->error));
    }
    return TD_OK;
}

/* False unless it is a whole number that a double holds exactly, and not negative. */
static bool read_size(const cJSON *number, int64_t *size) {
    double value = cJSON_GetNumberValue(number);
    if (!(value >= 0 && value <= 0x1p53))
        return false;
    *size = (int64_t)value;
    return (double)*size == value;
}

static td_status read_type_and_shape(reader *in, const cJSON *input, const td_port *port,
                                     td_tensor *tensor) {
    const char *type = cJSON_GetStringValue(td_json_member(input, "datatype"));
    tensor->type = type ? td_type_named(type) : TD_UNTYPED;
    if (!td_type_in(tensor->type, TD_TYPES_ANY))
        return td_fail(in->error, TD_INVALID, "\"datatype\" is %.40s; expected %s",
                       type ? type : "missing", td_types[port->type].name);
    const cJSON *shape = td_json_member(input, "shape"), *size;
    bool is_good = cJSON_IsArray(shape);
    cJSON_ArrayForEach(size, shape) {
        is_good = is_good && tensor->shape.rank < TD_MAX_RANK &&
                  read_size(size, &tensor->shape.dims[tensor->shape.rank++]);
    }
    if (!is_good)
        return td_fail(in->error, TD_INVALID,
                       "\"shape\" must be a list of sizes that fits %s, with the real size in "
                       "place of any -1",
                       td_shape_text(&port->shape).text);
    return td_shape_check(&tensor->shape, in->error) == TD_OK ? TD_OK
                                                              : (in->error->status = TD_INVALID);
}

static td_status take_binary(reader *in, const cJSON *declared, td_tensor *tensor,
                             td_given_input *given) {
    int64_t size;
    if (!read_size(declared, &size))
        return td_fail(in->error, TD_INVALID, "\"binary_data_size\" must be a number of bytes");
    if (tensor->type != TD_STRING && (size_t)size != td_tensor_bytes(tensor))
        return td_fail(in->error, TD_INVALID,
                       "\"binary_data_size\" is %" PRId64 "; expected %zu for %s %s", size,
                       td_tensor_bytes(tensor), td_types[tensor->type].name,
                       td_shape_text(&tensor->shape).text);
    if ((size_t)size > in->binary.size)
        return td_fail(in->error, TD_INVALID,
                       "expected %" PRId64 " bytes of binary data, but %zu are left after the JSON "
                       "that Inference-Header-Content-Length measures",
                       size, in->binary.size);
    if (tensor->type == TD_STRING)
        given->framed = (td_string){in->binary.data, (size_t)size};
    else
        tensor->data = (void *)in->binary.data;
    in->binary = td_text_after(in->binary, (size_t)size);
    return TD_OK;
}

static td_status parse_data(reader *in, td_string text, td_tensor *tensor, td_given_input *given) {
    size_t expected = td_tensor_count(tensor);
    td_json_tensor json = {tensor->type, &text,    1,
                           false,        expected, in->request->limits->body_bytes};
    td_shape nesting;
    TD_TRY(td_json_read_tensor(&json, &in->request->pool, &given->storage, &nesting, in->error));
    tensor->data = given->storage.data;
    size_t count = given->storage.size / td_types[tensor->type].size;
    if (count != expected)
        return td_fail(in->error, TD_INVALID,
                       "\"data\" has %zu elements; expected %zu for shape %s", count, expected,
                       td_shape_text(&tensor->shape).text);
    /* Triton takes any nesting. Here a full one must match, or axes would be silently mixed up. */
    if (count && nesting.rank > 1 && nesting.rank == tensor->shape.rank &&
        !td_shape_equal(&nesting, &tensor->shape))
        return td_fail(in->error, TD_INVALID,
                       "\"data\" is nested as %s; expected %s or a flat list",
                       td_shape_text(&nesting).text, td_shape_text(&tensor->shape).text);
    return TD_OK;
}

static td_status read_tensor(reader *in, const cJSON *input, int index) {
    td_tensor *tensor = &in->request->inputs[index];
    td_given_input *given = &in->request->exchange->given[index];
    const td_port *port = &in->request->exchange->signature->inputs[index];
    TD_TRY(read_type_and_shape(in, input, port, tensor));
    const cJSON *parameters = td_json_member(input, "parameters");
    const cJSON *binary_size = td_json_member(parameters, "binary_data_size");
    td_string data = td_envelope_lifted(&in->envelope, input, "data");
    td_span_request span;
    TD_TRY(read_span(in, input, &span));
    if (span.is_given && in->request->limits->regions && (data.data || binary_size))
        return td_fail(in->error, TD_INVALID, "an input in shared memory can have no other data");
    if (span.is_given)
        return td_input_share(in->request, index, &span, in->error);
    if (!data.data == !binary_size)
        return td_fail(in->error, TD_INVALID,
                       "expected either \"data\" or a \"binary_data_size\" parameter, but found %s",
                       data.data ? "both" : "neither");
    if (binary_size)
        return take_binary(in, binary_size, tensor, given);
    TD_TRY(td_input_check_size(in->request, tensor, in->error));
    return parse_data(in, data, tensor, given);
}

static td_status read_inputs(reader *in) {
    const cJSON *inputs, *input;
    TD_TRY(find_member(in, in->envelope.root, "inputs", cJSON_Array, &inputs));
    if (!inputs)
        return td_fail(in->error, TD_INVALID,
                       "expected \"inputs\": a list of {name, datatype, shape, data}");
    cJSON_ArrayForEach(input, inputs) {
        td_string name;
        int index;
        TD_TRY(read_name(in, input, "input", &name));
        TD_TRY(td_input_claim(in->request, name, &index, in->error));
        TD_TRY(td_input_blame(in->request, index, read_tensor(in, input, index), in->error));
    }
    if (in->binary.size)
        return td_fail(in->error, TD_INVALID,
                       "the body has %zu more bytes of binary data than the inputs declare",
                       in->binary.size);
    return TD_OK;
}

static td_status read_outputs(reader *in) {
    const cJSON *outputs, *output;
    TD_TRY(find_member(in, in->envelope.root, "outputs", cJSON_Array, &outputs));
    cJSON_ArrayForEach(output, outputs) {
        td_string name;
        td_wanted_output *wanted;
        TD_TRY(read_name(in, output, "output", &name));
        TD_TRY(td_output_want(in->request, name, &wanted, in->error));
        TD_TRY(read_parameters(in, output, &wanted->form));
        td_span_request span;
        TD_TRY(read_span(in, output, &span));
        if (span.is_given)
            TD_TRY(td_output_share(in->request, wanted, &span, in->error));
    }
    return TD_OK;
}

static void follow_inputs(const reader *in) {
    const cJSON *inputs = td_json_member(in->envelope.root, "inputs"), *input;
    cJSON_ArrayForEach(input, inputs) {
        td_signature_follow(in->request,
                            td_text(cJSON_GetStringValue(td_json_member(input, "name"))));
    }
}

static td_status read_members(reader *in) {
    TD_TRY(read_id(in));
    TD_TRY(read_parameters(in, in->envelope.root, NULL));
    if (in->request->model->text || in->request->model->overriding_signature)
        follow_inputs(in);
    TD_TRY(td_inputs_open(in->request, in->error));
    TD_TRY(read_inputs(in));
    return read_outputs(in);
}

td_status td_v2_read(td_request *request, td_string json, td_string binary, td_error *error) {
    reader in = {.request = request, .binary = binary, .error = error};
    TD_TRY(td_envelope_parse(&in.envelope, json, lifted_keys, &request->limits->json, error));
    td_status status = read_members(&in);
    td_envelope_free(&in.envelope);
    return status;
}

td_status td_raw_read(td_request *request, td_error *error) {
    int index;
    request->exchange->default_form.is_binary = true;
    TD_TRY(td_inputs_open(request, error));
    TD_TRY(td_input_claim(request, (td_string){0}, &index, error));
    const td_signature *signature = request->exchange->signature;
    const td_port *port = signature->inputs;
    td_tensor *tensor = request->inputs;
    td_string *body = &request->http.body;
    tensor->type = port->type;
    tensor->shape = port->shape;
    tensor->data = port->type == TD_STRING ? (void *)body : (void *)body->data;

    /* The length decides one axis: the rows, unless another is free too. */
    int free_axis = -1, free_count = 0;
    for (int axis = 0; axis < port->shape.rank; axis++) {
        if (port->shape.dims[axis] == TD_ANY_SIZE) {
            tensor->shape.dims[free_axis = axis] = 1;
            free_count += axis > 0 || !td_leads_with_rows(signature);
        }
    }
    if (free_count > 1 || (port->type == TD_STRING && td_tensor_count(tensor) != 1))
        return td_fail(error, TD_INVALID,
                       "a raw body cannot say how to fill input '%s' (%s %s); send a JSON header",
                       port->name, td_types[port->type].name, td_shape_text(&port->shape).text);
    size_t unit = td_tensor_bytes(tensor);
    if (port->type == TD_STRING || body->size == unit)
        return TD_OK;
    if (free_axis < 0 || unit == 0 || body->size % unit)
        return td_fail(error, TD_INVALID,
                       "the raw body has %zu bytes; expected %s%zu for input '%s' (%s %s)",
                       body->size, free_axis < 0 ? "" : "a multiple of ", unit, port->name,
                       td_types[port->type].name, td_shape_text(&port->shape).text);
    tensor->shape.dims[free_axis] = (int64_t)(body->size / unit);
    return TD_OK;
}
