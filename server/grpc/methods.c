#include "server/grpc/methods.h"

#include "api/grpc/message.h"
#include "api/grpc/reflection.h"
#include "server/observe/log.h"

static td_proto message_of(const td_call *call, bool *is_broken) {
    return (td_proto){{call->body.data, call->body.size}, is_broken};
}

/* Names. */

static td_status read_string(td_proto request, uint32_t number, td_string *name, int64_t *version) {
    *name = td_proto_string(request, number);
    *version = -1;
    return TD_OK;
}

static td_status first_string(td_proto request, td_string *name, int64_t *version,
                              td_error *error) {
    (void)error;
    return read_string(request, 1, name, version);
}

static td_status second_string(td_proto request, td_string *name, int64_t *version,
                               td_error *error) {
    (void)error;
    return read_string(request, 2, name, version);
}

/* Routes that HTTP has no need of. */

static void answer_statistics(td_server *server, td_call *call, const td_target *target) {
    td_target chosen = *target;
    chosen.version = *target->name ? target->version : -1;
    td_routes_answer(server, call, *target->name ? TD_NEEDS_SERVABLE : TD_NEEDS_KEY,
                     td_route_statistics, &chosen);
}

static bool names_service(const char *name);

/* A service is as ready as the server. A model's name will also do, for one who has a key. */
static void answer_health(td_server *server, td_call *call, const td_target *target) {
    const td_catalogue_model *model =
        td_catalogue_find(&server->repository.catalogue, target->name);
    const td_catalogue_version *version = td_catalogue_find_version(model, -1);
    td_target chosen = *target;
    chosen.servable = version ? version->servable : NULL;
    if (!*target->name || names_service(target->name))
        td_route_ready(server, call, target);
    else if (model && td_access_check_key(&server->access, call))
        td_route_model_ready(server, call, &chosen);
    else
        td_reply_error(&call->reply, 404, "there is no service '%s'", target->name);
}

static void refuse_cuda(td_server *server, td_call *call, const td_target *target) {
    (void)server, (void)target;
    td_reply_error(&call->reply, 501, "tensord runs on CPUs, and has no CUDA shared memory");
}

static bool refuses_change(td_call *call, const char *reason) {
    bool is_broken = false, has_settings = td_proto_count(message_of(call, &is_broken), 1) != 0;
    if (has_settings)
        td_reply_error(&call->reply, 501, "%s", reason);
    return has_settings;
}

static void answer_trace(td_server *server, td_call *call, const td_target *target) {
    static const char off[] = "{\"trace_level\":{\"value\":[\"OFF\"]}}";
    (void)server, (void)target;
    if (!refuses_change(call, "there is no tracing; each reply carries its own timing"))
        td_reply_static(&call->reply, TD_JSON_TYPE, off, sizeof off - 1);
}

static void answer_log(td_server *server, td_call *call, const td_target *target) {
    (void)target;
    if (refuses_change(call, "the log is set by --log-level and --log-format"))
        return;
    int level = server->settings.log_level;
    td_buffer_format(&call->reply.text,
                     "{\"log_info\":{\"bool_param\":%d},\"log_warning\":{\"bool_param\":%d},"
                     "\"log_error\":{\"bool_param\":1},\"log_verbose_level\":{\"uint32_param\":0},"
                     "\"log_file\":{\"string_param\":\"\"},"
                     "\"log_format\":{\"string_param\":\"ISO8601\"}}",
                     level <= TD_LOG_INFO, level <= TD_LOG_WARNING);
    td_reply_finish(&call->reply, 200, TD_JSON_TYPE);
}

/* Conclusions. */

/* The schema names a method as its path does, but for the slashes. */
static const td_schema_node *reply_type(const td_schema *schema, const td_method *method) {
    td_string name = td_text(method->path + 1);
    const td_schema_node *service = td_schema_find(schema, td_text_take(&name, '/'));
    return td_schema_child(service, TD_SCHEMA_METHOD, name)->reply_type;
}

static void as_message(const td_schema *schema, const td_method *method, td_call *call) {
    if (call->reply.status == 200)
        td_grpc_translate(schema, reply_type(schema, method), false, &call->reply);
}

static void as_field(const td_schema *schema, const td_method *method, td_call *call) {
    if (call->reply.status == 200)
        td_grpc_translate(schema, reply_type(schema, method), true, &call->reply);
}

static void reply_with_number(td_reply *reply, uint64_t number) {
    td_reply_free(reply);
    td_proto_put_int(&reply->text, 1, number);
    td_reply_finish(reply, 200, TD_GRPC_TYPE);
}

static void as_readiness(const td_schema *schema, const td_method *method, td_call *call) {
    (void)schema, (void)method;
    int status = call->reply.status;
    if (status == 200 || status == 404 || status == 503)
        reply_with_number(&call->reply, status == 200);
}

static void as_health(const td_schema *schema, const td_method *method, td_call *call) {
    enum { SERVING = 1, NOT_SERVING, SERVICE_UNKNOWN };
    (void)schema;
    int status = call->reply.status;
    if (status == 200 || status == 503)
        reply_with_number(&call->reply, status == 200 ? SERVING : NOT_SERVING);
    else if (status == 404 && method->kind == TD_METHOD_WATCH)
        reply_with_number(&call->reply, SERVICE_UNKNOWN);
}

static void reflect(const td_schema *schema, const td_method *method, td_call *call) {
    (void)method;
    bool is_broken = false;
    if (call->reply.status)
        return;
    td_grpc_reflect(schema, message_of(call, &is_broken), &call->reply.text);
    td_reply_finish(&call->reply, 200, TD_GRPC_TYPE);
}

#define TRITON "/inference.GRPCInferenceService/"
#define TF "/tensorflow.serving."
#define MODEL td_grpc_read_model_name
#define SPEC td_grpc_read_model_spec
#define ROW(method, need, ...)                                                                     \
    { .path = method, .needs = TD_NEEDS_##need, __VA_ARGS__ }

/* clang-format off */
static const td_method methods[] = {
    ROW(TRITON "ModelInfer", SERVABLE, td_route_infer, .read_name = MODEL,
        .protocol = &td_grpc_infer_protocol),
    ROW(TRITON "ModelStreamInfer", SERVABLE, td_route_infer, .read_name = MODEL,
        .protocol = &td_grpc_stream_protocol, .kind = TD_METHOD_STREAM),
    ROW(TF "PredictionService/Predict", SERVABLE, td_route_infer, .read_name = SPEC,
        .protocol = &td_grpc_predict_protocol),

    ROW(TRITON "ServerLive", NOTHING, td_route_live, as_message),
    ROW(TRITON "ServerReady", NOTHING, td_route_ready, as_readiness),
    ROW(TRITON "ModelReady", MODEL, td_route_model_ready, as_readiness, MODEL),
    ROW(TRITON "ServerMetadata", KEY, td_route_server, as_message),
    ROW(TRITON "ModelMetadata", SERVABLE, td_route_model, as_message, MODEL),
    ROW(TRITON "ModelConfig", SERVABLE, td_route_config, as_field, MODEL),
    ROW(TRITON "ModelStatistics", KEY, answer_statistics, as_message, MODEL),
    ROW(TRITON "RepositoryIndex", KEY, td_route_index, as_field, NULL, td_grpc_index_body),
    ROW(TRITON "RepositoryModelLoad", KEY, td_route_load, as_message, second_string,
        td_grpc_control_body),
    ROW(TRITON "RepositoryModelUnload", KEY, td_route_unload, as_message, second_string,
        td_grpc_control_body),
    ROW(TRITON "SystemSharedMemoryStatus", KEY, td_route_regions, as_field, first_string),
    ROW(TRITON "SystemSharedMemoryRegister", KEY, td_route_register_region, as_message,
        first_string, td_grpc_region_body),
    ROW(TRITON "SystemSharedMemoryUnregister", KEY, td_route_unregister_region, as_message,
        first_string),
    ROW(TRITON "CudaSharedMemoryStatus", KEY, td_route_cuda_regions, as_field),
    ROW(TRITON "CudaSharedMemoryRegister", KEY, refuse_cuda),
    ROW(TRITON "CudaSharedMemoryUnregister", KEY, td_route_unregister_cuda_region, as_message),
    ROW(TRITON "TraceSetting", KEY, answer_trace, as_field),
    ROW(TRITON "LogSettings", KEY, answer_log, as_field),

    ROW(TF "PredictionService/GetModelMetadata", SERVABLE, td_route_tf_metadata, as_message, SPEC),
    ROW(TF "ModelService/GetModelStatus", MODEL, td_route_tf_status, as_message, SPEC),

    ROW("/grpc.health.v1.Health/Check", NOTHING, answer_health, as_health, first_string),
    ROW("/grpc.health.v1.Health/Watch", NOTHING, answer_health, as_health, first_string,
        .kind = TD_METHOD_WATCH),
    ROW("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", NOTHING, NULL, reflect,
        .kind = TD_METHOD_STREAM),
    ROW("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", NOTHING, NULL, reflect,
        .kind = TD_METHOD_STREAM),
};
/* clang-format on */

const td_method *td_method_find(td_string path) {
    for (size_t i = 0; i < TD_COUNT_OF(methods); i++)
        if (td_text_is(path, methods[i].path))
            return &methods[i];
    return NULL;
}

static bool names_service(const char *name) {
    for (size_t i = 0; i < TD_COUNT_OF(methods); i++) {
        td_string path = td_text(methods[i].path + 1);
        if (td_text_is(td_text_take(&path, '/'), name))
            return true;
    }
    return false;
}

/* Finds what the message names, and makes it the body that the route takes. */
static td_status read_message(const td_method *method, td_call *call, td_target *target,
                              td_error *error) {
    bool is_broken = false;
    td_proto message = message_of(call, &is_broken);
    td_string name = td_text("");
    TD_TRY(td_grpc_check(message.bytes, error));
    if (method->read_name)
        TD_TRY(method->read_name(message, &name, &target->version, error));
    if (name.size >= sizeof target->name || memchr(name.data, '\0', name.size))
        return td_fail(error, TD_INVALID, "a name must be text of less than %zu bytes",
                       sizeof target->name);
    *(char *)mempcpy(target->name, name.data, name.size) = '\0';
    if (method->write_body) {
        td_buffer json = {0};
        method->write_body(message, &json);
        td_buffer_free(&call->body);
        call->body = json;
        if (json.failed)
            return td_fail_memory(error);
    }
    return is_broken ? td_grpc_fail_malformed(error) : TD_OK;
}

void td_method_handle(td_server *server, const td_method *method, td_call *call) {
    td_target target;
    target.version = -1;
    target.protocol = method->protocol;
    td_error error;
    if (read_message(method, call, &target, &error) != TD_OK)
        td_reply_failure(&call->reply, &error);
    else if (method->route)
        td_routes_answer(server, call, method->needs, method->route, &target);
}

void td_method_report_in_stream(td_call *call) {
    td_reply *reply = &call->reply;
    td_buffer report = {0};
    td_grpc_write_stream_error((td_string){call->body.data, call->body.size},
                               (td_string){reply->only_segment.data, reply->size}, &report);
    td_reply_free(reply);
    reply->text = report;
    td_reply_finish(reply, 200, TD_GRPC_TYPE);
}
