#include "api/text/body.h"

#include <math.h>

#include "api/json/tensor.h"

static const td_lifted_key lifted_keys[] = {
    {"input", 1}, {"inputs", 1}, {"query", 1}, {"texts", 1}, {"documents", 1}, {"messages", 1}, {0},
};

static td_status parse(const td_request *request, td_envelope *envelope, td_error *error) {
    return td_envelope_parse(envelope, request->http.body, lifted_keys, &request->limits->json,
                             error);
}

static td_status copy_model(const td_request *request, td_pool *pool, const char **name,
                            td_error *error) {
    td_envelope envelope;
    TD_TRY(parse(request, &envelope, error));
    const cJSON *model = td_json_member(envelope.root, "model");
    td_status status = TD_OK;
    if (model && !cJSON_IsString(model))
        status = td_fail(error, TD_INVALID, "\"model\" must be a string");
    else if (model && !(*name = td_pool_format(pool, "%.1000s", model->valuestring)))
        status = td_fail_memory(error);
    td_envelope_free(&envelope);
    return status;
}

td_status td_text_body_model(const td_http_request *http, const td_api_limits *limits,
                             td_pool *pool, const char **name, td_error *error) {
    *name = "";
    for (const td_field *field = http->query; field < http->query + http->query_count; field++)
        if (strcmp(field->name, "model") == 0 && field->value)
            *name = field->value;
    if (!http->body.size)
        return TD_OK;
    td_request request;
    td_request_init(&request, NULL, NULL, limits, http);
    td_status status = td_request_inflate(&request, error);
    if (status == TD_OK)
        status = copy_model(&request, pool, name, error);
    td_request_free(&request);
    return status;
}

const cJSON *td_body_option(const td_text_body *body, const char *name) {
    const cJSON *root = body->envelope.root, *option = td_json_member(root, name);
    return option ? option : td_json_member(td_json_member(root, "parameters"), name);
}

td_status td_body_flag(const td_text_body *body, const char *name, bool *value) {
    const cJSON *option = td_body_option(body, name);
    if (option && !cJSON_IsBool(option))
        return td_fail(body->error, TD_INVALID, "\"%s\" must be true or false", name);
    *value = option ? cJSON_IsTrue(option) : *value;
    return TD_OK;
}

td_status td_body_count(const td_text_body *body, const char *name, size_t most, size_t *value) {
    const cJSON *option = td_body_option(body, name);
    if (!option)
        return TD_OK;
    double number = cJSON_GetNumberValue(option);
    if (!(number >= 1 && number <= (double)most && number == floor(number)))
        return td_fail(body->error, TD_INVALID, "\"%s\" must be a whole number from 1 to %zu", name,
                       most);
    *value = (size_t)number;
    return TD_OK;
}

static td_status read_shared_options(const td_text_body *body) {
    static const char *const worded[] = {"truncation_direction", "prompt_name"};
    td_text_encode_options *options = &body->request->exchange->text_options;
    bool truncates = !options->refuses_long;
    TD_TRY(td_body_flag(body, "truncate", &truncates));
    options->refuses_long = !truncates;
    for (size_t i = 0; i < TD_COUNT_OF(worded); i++) {
        const cJSON *option = td_body_option(body, worded[i]);
        if (option && !cJSON_IsString(option))
            return td_fail(body->error, TD_INVALID, "\"%s\" must be a string", worded[i]);
        if (option)
            TD_TRY(td_option_set(body->request, td_text(worded[i]), td_text(option->valuestring),
                                 body->error));
    }
    return TD_OK;
}

td_status td_text_body_read(td_request *request, td_status (*read)(td_text_body *body),
                            size_t form_bytes, td_error *error) {
    td_text_body body = {request, td_text_model_describe(request->model->text), .error = error};
    TD_TRY(td_query_read(request, error));
    TD_TRY(td_texts_open(request, error));
    if (!(request->texts->form = td_pool_alloc(&request->pool, 1, form_bytes)))
        return td_fail_memory(error);
    TD_TRY(parse(request, &body.envelope, error));
    td_status status = read_shared_options(&body);
    if (status == TD_OK)
        status = read(&body);
    td_envelope_free(&body.envelope);
    return status;
}

td_string td_body_find(const td_text_body *body, const char *name) {
    return td_envelope_lifted(&body->envelope, body->envelope.root, name);
}

td_status td_body_require(const td_text_body *body, const char *name, td_string *json) {
    *json = td_body_find(body, name);
    return json->data ? TD_OK : td_fail(body->error, TD_INVALID, "the body has no \"%s\"", name);
}

td_status td_body_string(const td_text_body *body, td_string json, td_string *text) {
    return td_json_read_prose(&json.data, json.data + json.size, &body->request->pool, text,
                              body->error);
}

/* Takes the value at `*at`, and the space round it. */
static td_status take_value(const td_text_body *body, const char **at, const char *end,
                            td_string *json) {
    const char *start = td_json_skip_space(*at);
    const char *stop =
        *start == ']' || *start == '}' ? NULL : td_json_skip_value(start, end, SIZE_MAX, NULL);
    *json = td_text_between(start, stop ? stop : start);
    if (!stop)
        return td_json_unexpected("a value", start, end, body->error);
    *at = td_json_skip_space(stop);
    return TD_OK;
}

td_status td_body_each(const td_text_body *body, td_string list, td_element_fn *visit,
                       void *context) {
    const char *at = list.data, *end = at + list.size;
    if (*at != '[')
        return td_json_unexpected("a list", at, end, body->error);
    if (*td_json_skip_space(at + 1) == ']')
        return TD_OK;
    do {
        td_string element;
        at++;
        TD_TRY(take_value(body, &at, end, &element));
        TD_TRY(visit(body, element, context));
    } while (*at == ',');
    return *at == ']' ? TD_OK : td_json_unexpected("a comma or ]", at, end, body->error);
}

td_status td_body_each_member(const td_text_body *body, td_string object, td_member_fn *visit,
                              void *context) {
    const char *at = object.data, *end = at + object.size;
    if (*at != '{')
        return td_json_unexpected("an object", at, end, body->error);
    if (*td_json_skip_space(at + 1) == '}')
        return TD_OK;
    do {
        td_string key, value;
        at++;
        TD_TRY(take_value(body, &at, end, &key));
        TD_TRY(td_body_string(body, key, &key));
        if (*at++ != ':')
            return td_json_unexpected("a colon", at - 1, end, body->error);
        TD_TRY(take_value(body, &at, end, &value));
        TD_TRY(visit(body, key, value, context));
    } while (*at == ',');
    return *at == '}' ? TD_OK : td_json_unexpected("a comma or }", at, end, body->error);
}

typedef struct wanted_member {
    const char *name;
    td_string json;
} wanted_member;

static td_status keep_first(const td_text_body *body, td_string key, td_string json,
                            void *context) {
    (void)body;
    wanted_member *wanted = context;
    if (!wanted->json.data && td_text_is(key, wanted->name))
        wanted->json = json;
    return TD_OK;
}

td_status td_body_member(const td_text_body *body, td_string object, const char *name,
                         td_string *json) {
    wanted_member wanted = {.name = name};
    TD_TRY(td_body_each_member(body, object, keep_first, &wanted));
    *json = wanted.json;
    return json->data ? TD_OK : td_fail(body->error, TD_INVALID, "an object has no \"%s\"", name);
}
