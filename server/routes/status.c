/* The routes that describe the server and its models. */
#include <stdlib.h>
#include <string.h>

#include "api/pages/pages.h"
#include "api/tf_serving/documents.h"
#include "server/routes/report.h"
#include "server/routes/routes.h"

#define ROUTE(name)                                                                                \
    void name(td_server *server __attribute__((unused)), td_call *call,                            \
              const td_target *target __attribute__((unused)))

ROUTE(td_route_server) {
    td_describe_server(server->settings.shared_memory, &call->reply);
}

ROUTE(td_route_live) {
    td_describe_live(&call->reply);
}

/* A version that goes on being served after a bad reload does not count. */
static bool has_failed_version(const td_catalogue_model *model) {
    for (size_t i = 0; i < model->version_count; i++)
        if (model->versions[i].has_failed && !model->versions[i].servable)
            return true;
    return false;
}

/* Unless that is asked for, one bad model does not take the others out of a balancer; nothing but
 * bad models does. */
static bool models_are_ready(const td_catalogue *catalogue, bool is_strict) {
    bool any_served = false, any_failed = false;
    for (size_t i = 0; i < catalogue->count && (is_strict || !any_served); i++) {
        any_served |= td_catalogue_find_version(&catalogue->models[i], -1) != NULL;
        any_failed |= has_failed_version(&catalogue->models[i]);
    }
    return !any_failed || (any_served && !is_strict);
}

ROUTE(td_route_ready) {
    td_describe_ready(
        server->has_started && !server->is_draining &&
            models_are_ready(&server->repository.catalogue, server->settings.strict_readiness),
        &call->reply);
}

ROUTE(td_route_model_ready) {
    td_describe_model_ready(target->name, target->servable && !server->is_draining, &call->reply);
}

ROUTE(td_route_model) {
    const td_catalogue_model *model = target->model;
    td_buffer numbers = {0};
    for (size_t i = model->version_count; i--;)
        if (model->versions[i].servable)
            td_buffer_append(&numbers, &model->versions[i].number, sizeof(int64_t));
    if (numbers.failed)
        td_reply_error(&call->reply, 503, "out of memory");
    else
        td_describe_model(&target->servable->presentation, (int64_t *)numbers.data,
                          numbers.size / sizeof(int64_t), &call->reply);
    td_buffer_free(&numbers);
}

ROUTE(td_route_config) {
    const td_queue_settings *settings = &target->servable->queue.settings;
    td_queue_description queue = {
        .written = &target->servable->written,
        .delays_late = settings->delays_late,
        .is_ensemble = target->servable->ensemble != NULL,
        .max_delay_us = settings->max_delay_us,
        .default_timeout_us = settings->default_timeout_us,
        .sequence_idle_us = settings->sequence_idle_us,
        .max_queue_size =
            settings->max_level_size ? settings->max_level_size : settings->max_queue_size,
        .priority_levels = settings->priority_levels,
        .default_priority = settings->default_priority,
        .workers = settings->max_running ? settings->max_running : server->settings.workers};
    td_describe_config(&target->servable->presentation, &queue, &call->reply);
}

ROUTE(td_route_tf_metadata) {
    td_describe_tf_metadata(&target->servable->presentation, &call->reply);
}

ROUTE(td_route_openapi) {
    td_describe_openapi(&call->reply);
}

ROUTE(td_route_console) {
    td_describe_console(&call->reply);
}

typedef void visit_fn(const char *name, const td_catalogue_version *version, td_buffer *list,
                      td_pool *pool);

/* Lists what `visit` makes of each version that the path names, or of all if it names none. */
static bool collect(const td_server *server, const td_target *target, visit_fn *visit,
                    td_buffer *list, td_pool *pool, td_reply *reply) {
    const td_catalogue *catalogue = &server->repository.catalogue;
    const td_catalogue_model *models = target->model ? target->model : catalogue->models;
    for (size_t m = 0; m < (target->model ? 1 : catalogue->count); m++)
        for (size_t v = models[m].version_count; v--;)
            if (target->version < 0 || target->version == models[m].versions[v].number)
                visit(models[m].name, &models[m].versions[v], list, pool);
    if (list->failed)
        td_reply_error(reply, 503, "out of memory");
    return !list->failed;
}

static void list_statistics(const char *name, const td_catalogue_version *version, td_buffer *list,
                            td_pool *pool) {
    td_model_statistics report = {0};
    if (!version->servable)
        return;
    list->failed |= !td_statistics_report(&version->servable->statistics, pool, &report);
    report.name = name;
    report.version = version->number;
    td_buffer_append(list, &report, sizeof report);
}

ROUTE(td_route_statistics) {
    td_buffer list = {0};
    td_pool pool = {0};
    if (collect(server, target, list_statistics, &list, &pool, &call->reply))
        td_describe_statistics((td_model_statistics *)list.data,
                               list.size / sizeof(td_model_statistics), &call->reply);
    td_buffer_free(&list);
    td_pool_clear(&pool);
}

static void list_entry(const char *name, const td_catalogue_version *version, td_buffer *list,
                       td_pool *pool) {
    (void)pool;
    td_index_entry entry = {name, version->number,
                            version->servable || version->awaits_use ? TD_VERSION_READY
                                                                     : TD_VERSION_UNAVAILABLE,
                            version->reason, version->has_failed};
    td_buffer_append(list, &entry, sizeof entry);
}

/* Of two entries for one version, the truer comes first. */
static int compare_entries(const void *a, const void *b) {
    const td_index_entry *left = a, *right = b;
    int order = strcmp(left->name, right->name);
    if (!order)
        order = (left->version > right->version) - (left->version < right->version);
    return order ? order : (int)left->state - (int)right->state;
}

/* The catalogue's entries, with those of the reload that is under way. */
static bool list_entries(const td_server *server, const td_target *target, td_buffer *list,
                         td_reply *reply) {
    for (const td_load_note *note = server->repository.refresh.begun; note; note = note->earlier) {
        td_index_entry entry = {note->name, note->number, TD_VERSION_LOADING, NULL, false};
        if ((!target->model || strcmp(target->name, note->name) == 0) &&
            (target->version < 0 || target->version == note->number))
            td_buffer_append(list, &entry, sizeof entry);
    }
    bool is_loading = list->size != 0;
    if (!collect(server, target, list_entry, list, NULL, reply))
        return false;
    if (!is_loading)
        return true;
    td_index_entry *entries = (td_index_entry *)list->data;
    size_t count = list->size / sizeof *entries, kept = 1;
    qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t i = 1; i < count; i++)
        if (entries[i].version != entries[kept - 1].version ||
            strcmp(entries[i].name, entries[kept - 1].name) != 0)
            entries[kept++] = entries[i];
    list->size = kept * sizeof *entries;
    return true;
}

ROUTE(td_route_index) {
    td_buffer list = {0};
    td_field query[TD_MAX_QUERY_FIELDS];
    td_http_request http = td_routes_http_request(call, query);
    if (list_entries(server, target, &list, &call->reply))
        td_describe_index((td_index_entry *)list.data, list.size / sizeof(td_index_entry), &http,
                          &td_control_limits, &call->reply);
    td_buffer_free(&list);
}

ROUTE(td_route_tf_status) {
    td_buffer list = {0};
    if (list_entries(server, target, &list, &call->reply))
        td_describe_tf_status((td_index_entry *)list.data, list.size / sizeof(td_index_entry),
                              &call->reply);
    td_buffer_free(&list);
}
