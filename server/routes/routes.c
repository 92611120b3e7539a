#include "server/routes/routes.h"

#include <inttypes.h>

#include "api/cohere/rerank.h"
#include "api/openai/embeddings.h"
#include "api/tei/protocols.h"
#include "api/tf_serving/predict.h"
#include "api/v2/protocol.h"
#include "base/text.h"

enum { SHED_BODY_BYTES = 16 << 10 };

typedef struct route {
    const char *method;
    /* '*' is a model's name, '@' a region's, and '#' is "/versions/N" or nothing. */
    const char *pattern;
    td_route_need needs;
    td_route_fn *answer;
    const td_protocol *protocol; /* For a route that runs a model, or has errors of its own. */
} route;

static const route routes[] = {
    {"POST", "/v2/models/*#/infer", TD_NEEDS_SERVABLE, td_route_infer, &td_v2_protocol},
    {"POST", "/v2/models/*#/infer_stream", TD_NEEDS_SERVABLE, td_route_infer_stream,
     &td_v2_protocol},
    {"POST", "/v1/models/*#:predict", TD_NEEDS_SERVABLE, td_route_infer, &td_tf_protocol},
    {"POST", "/v1/embeddings", TD_NEEDS_STARTED, td_route_text, &td_openai_embeddings},
    {"POST", "/v1/rerank", TD_NEEDS_STARTED, td_route_text, &td_cohere_rerank},
    {"POST", "/v2/rerank", TD_NEEDS_STARTED, td_route_text, &td_cohere_rerank},
    {"POST", "/embed", TD_NEEDS_STARTED, td_route_text, &td_tei_embed},
    {"POST", "/embed_all", TD_NEEDS_STARTED, td_route_text, &td_tei_embed_all},
    {"POST", "/rerank", TD_NEEDS_STARTED, td_route_text, &td_tei_rerank},
    {"POST", "/predict", TD_NEEDS_STARTED, td_route_text, &td_tei_predict},
    {"POST", "/tokenize", TD_NEEDS_STARTED, td_route_text, &td_tei_tokenize},
    {"GET", "/info", TD_NEEDS_STARTED, td_route_text_info, &td_tei_info},
    {"GET", "/v1/models", TD_NEEDS_STARTED, td_route_text_models, &td_openai_models},
    {"GET", "/health", TD_NEEDS_NOTHING, td_route_ready, NULL},
    {"GET", "/v2/health/live", TD_NEEDS_NOTHING, td_route_live, NULL},
    {"GET", "/v2/health/ready", TD_NEEDS_NOTHING, td_route_ready, NULL},
    {"GET", "/v2", TD_NEEDS_KEY, td_route_server, NULL},
    {"GET", "/v2/models/stats", TD_NEEDS_KEY, td_route_statistics, NULL},
    {"GET", "/v2/models/*#", TD_NEEDS_SERVABLE, td_route_model, NULL},
    {"GET", "/v2/models/*#/ready", TD_NEEDS_MODEL, td_route_model_ready, NULL},
    {"GET", "/v2/models/*#/config", TD_NEEDS_SERVABLE, td_route_config, NULL},
    {"GET", "/v2/models/*#/stats", TD_NEEDS_SERVABLE, td_route_statistics, NULL},
    {"POST", "/v2/repository/index", TD_NEEDS_KEY, td_route_index, NULL},
    {"POST", "/v2/repository/models/*/load", TD_NEEDS_KEY, td_route_load, NULL},
    {"POST", "/v2/repository/models/*/unload", TD_NEEDS_KEY, td_route_unload, NULL},
    {"GET", "/v2/systemsharedmemory/status", TD_NEEDS_KEY, td_route_regions, NULL},
    {"GET", "/v2/systemsharedmemory/region/@/status", TD_NEEDS_KEY, td_route_regions, NULL},
    {"POST", "/v2/systemsharedmemory/region/@/register", TD_NEEDS_KEY, td_route_register_region,
     NULL},
    {"POST", "/v2/systemsharedmemory/region/@/unregister", TD_NEEDS_KEY, td_route_unregister_region,
     NULL},
    {"POST", "/v2/systemsharedmemory/unregister", TD_NEEDS_KEY, td_route_unregister_region, NULL},
    {"GET", "/v2/cudasharedmemory/status", TD_NEEDS_KEY, td_route_cuda_regions, NULL},
    {"POST", "/v2/cudasharedmemory/unregister", TD_NEEDS_KEY, td_route_unregister_cuda_region,
     NULL},
    {"GET", "/v1/models/*#", TD_NEEDS_MODEL, td_route_tf_status, NULL},
    {"GET", "/v1/models/*#/metadata", TD_NEEDS_SERVABLE, td_route_tf_metadata, NULL},
    {"GET", "/metrics", TD_NEEDS_KEY, td_route_metrics, NULL},
    {"GET", "/openapi.json", TD_NEEDS_NOTHING, td_route_openapi, NULL},
    {"GET", "/ui", TD_NEEDS_NOTHING, td_route_console, NULL},
    {"GET", "/", TD_NEEDS_NOTHING, td_route_live, NULL},
    {"POST", "/", TD_NEEDS_STARTED, td_route_text, &td_tei_pipeline},
};

/* Each returns the rest of the path, or NULL. */

static const char *match_name(const char *path, const char *pattern, td_target *target) {
    size_t length = strcspn(path, "/");
    const char *colon = path[length] ? NULL : memrchr(path, ':', length);
    if (colon && (strchr(pattern, ':') || strcmp(colon, ":predict") == 0))
        length = (size_t)(colon - path);
    if (!length || length >= sizeof target->name)
        return NULL;
    memcpy(target->name, path, length);
    target->name[length] = '\0';
    return path + length;
}

static const char *match_version(const char *path, td_target *target) {
    static const char prefix[] = "/versions/";
    if (strncmp(path, prefix, sizeof prefix - 1) != 0)
        return path;
    td_string digits = {path + sizeof prefix - 1, strspn(path + sizeof prefix - 1, "0123456789")};
    uint64_t number;
    if (!td_text_to_unsigned(digits, &number) || number > INT64_MAX)
        return NULL;
    target->version = (int64_t)number;
    return digits.data + digits.size;
}

static bool matches(const char *pattern, const char *path, td_target *target) {
    target->name[0] = '\0';
    target->version = -1;
    for (; *pattern && path; pattern++) {
        if (*pattern == '*' || *pattern == '@')
            path = match_name(path, pattern, target);
        else if (*pattern == '#')
            path = match_version(path, target);
        else
            path = *path == *pattern ? path + 1 : NULL;
    }
    return path && (!*path || strcmp(path, "/") == 0);
}

/* A path that takes two methods has their rows together. */
static const route *find_route(const td_call *call, td_target *target) {
    const route *end = routes + TD_COUNT_OF(routes);
    for (const route *next = routes; next < end; next++)
        if (matches(next->pattern, call->path, target))
            return next + (next + 1 < end && strcmp(next[1].method, call->method) == 0 &&
                           strcmp(next[1].pattern, next->pattern) == 0);
    return NULL;
}

/* TF Serving's other verbs would pass for the end of a model's name. */
static bool names_other_verb(const char *path) {
    const char *colon = strrchr(path, ':');
    return colon && (strcmp(colon, ":classify") == 0 || strcmp(colon, ":regress") == 0);
}

static bool has_long_query(const td_call *call) {
    td_field query[TD_MAX_QUERY_FIELDS + 1];
    return td_call_query(call, query, TD_COUNT_OF(query)) > TD_MAX_QUERY_FIELDS;
}

/* Under overload, a large body that would only be refused is not worth storing. */
static void shed_load(const td_server *server, td_call *call, const td_protocol *protocol,
                      const td_target *target) {
    const td_catalogue *catalogue = &server->repository.catalogue;
    const td_catalogue_version *version =
        td_catalogue_find_version(td_catalogue_find(catalogue, target->name), target->version);
    td_servable *servable = protocol->text_kinds ? td_sole_text_model(catalogue, protocol)
                            : version            ? version->servable
                                                 : NULL;
    if (!servable)
        return;
    td_error error;
    if (td_scheduler_check_room(server->scheduler, &servable->queue, &error) == TD_OK)
        return;
    td_statistics_count_request(&servable->statistics, TD_OUTCOME_REJECTED, call->arrival_ns, 0,
                                NULL);
    protocol->write_failure(&call->reply, &error);
}

void td_routes_admit(void *context, td_call *call) {
    const td_server *server = context;
    td_target target;
    const route *found = find_route(call, &target);
    if (found && found->protocol)
        call->reply.write_error = found->protocol->write_error;
    call->is_vital = found && found->answer == td_route_live;
    if (!td_access_check_origin(&server->access, call) ||
        (!(found && found->needs == TD_NEEDS_NOTHING) &&
         !td_access_check_key(&server->access, call)))
        return;
    const char *method = strcmp(call->method, "HEAD") == 0 ? "GET" : call->method;
    if (!found || (strcmp(method, found->method) != 0 && names_other_verb(call->path))) {
        td_reply_error(&call->reply, 404, "there is no route %.300s; GET /openapi.json lists them",
                       call->path);
    } else if (strcmp(method, found->method) != 0) {
        td_reply_error(&call->reply, 405, "%.300s takes %s, not %.20s", call->path, found->method,
                       call->method);
        td_reply_header(&call->reply, "Allow", found->method);
    } else if (has_long_query(call)) {
        td_reply_error(&call->reply, 400, "the query has more than the limit of %d parameters",
                       TD_MAX_QUERY_FIELDS);
    } else if (found->protocol && call->declared_bytes >= SHED_BODY_BYTES) {
        shed_load(server, call, found->protocol, &target);
    }
}

static bool resolve(const td_server *server, td_route_need needs, td_target *target,
                    td_reply *reply) {
    const td_catalogue *catalogue = &server->repository.catalogue;
    if (!server->has_started) {
        td_reply_error(reply, 503, "the models are still loading; try again");
        return false;
    }
    if (needs == TD_NEEDS_STARTED)
        return true;
    if (!(target->model = td_catalogue_find(catalogue, target->name))) {
        td_error error;
        td_catalogue_unknown(catalogue, target->name, &error);
        td_reply_failure(reply, &error);
        return false;
    }
    const td_catalogue_version *version = td_catalogue_find_version(target->model, target->version);
    if (!version && target->version >= 0) {
        td_reply_error(reply, 404,
                       "Request for unknown model: '%s' version %" PRId64 " is not found",
                       target->name, target->version);
        return false;
    }
    target->servable = version ? version->servable : NULL;
    if (target->servable || needs != TD_NEEDS_SERVABLE)
        return true;
    version = version ? version : td_catalogue_failure(target->model);
    td_reply_error(reply, 404, "Request for unknown model: '%s' is not being served: %s",
                   target->name, (version ? version : target->model->versions)->reason);
    return false;
}

void td_routes_answer(td_server *server, td_call *call, td_route_need needs, td_route_fn *answer,
                      td_target *target) {
    target->model = NULL;
    target->servable = NULL;
    const td_catalogue_model *named =
        needs < TD_NEEDS_MODEL ? NULL
                               : td_catalogue_find(&server->repository.catalogue, target->name);
    if (td_catalogue_awaits_use(named))
        td_route_load_on_demand(server, call, target);
    else if (needs < TD_NEEDS_STARTED || resolve(server, needs, target, &call->reply))
        answer(server, call, target);
}

void td_routes_handle(void *server, td_call *call) {
    td_target target;
    const route *found = find_route(call, &target);
    target.protocol = found->protocol;
    td_routes_answer(server, call, found->needs, found->answer, &target);
}

void td_routes_finish_held(void *context) {
    const td_server *server = context;
    td_scheduler_run_kept(server->scheduler);
}

td_http_request td_routes_http_request(const td_call *call, td_field *query) {
    const td_headers *headers = &call->headers;
    return (td_http_request){.content_type = headers->content_type,
                             .content_encoding = headers->content_encoding,
                             .accept = headers->accept,
                             .accept_encoding = headers->accept_encoding,
                             .header_length = headers->header_length,
                             .query = query,
                             .query_count = td_call_query(call, query, TD_MAX_QUERY_FIELDS),
                             .body = {call->body.data, call->body.size}};
}
