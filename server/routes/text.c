/* The routes whose path names no model: they choose a text model by its kind and by the name in the
 * body, and then go the way of any inference. */
#include <stdlib.h>

#include "api/http/compression.h"
#include "api/openai/embeddings.h"
#include "api/tei/protocols.h"
#include "api/text/body.h"
#include "server/routes/routes.h"

/* The name in a larger body is looked for on a worker. */
enum { QUICK_BODY_BYTES = 8192 };

typedef struct choice {
    td_servable *only; /* Of the kinds that the route is for, or else of those that it takes. */
    td_servable *any;
    size_t count;       /* Of all that it takes. */
    bool any_is_absent; /* A model is known and not served, so its kind is not. */
    td_name_list names;
} choice;

static td_servable *served_version(const td_catalogue_model *model) {
    const td_catalogue_version *version = td_catalogue_find_version(model, -1);
    return version ? version->servable : NULL;
}

static bool is_of_kind(const td_servable *servable, unsigned kinds) {
    return servable && servable->text && kinds >> td_text_model_describe(servable->text)->kind & 1;
}

static bool suits(const td_servable *servable, const td_protocol *protocol) {
    return is_of_kind(servable, protocol->text_kinds | protocol->other_text_kinds);
}

static void find_candidates(const td_catalogue *catalogue, const td_protocol *protocol,
                            choice *found) {
    size_t first_rate = 0;
    *found = (choice){0};
    for (size_t i = 0; i < catalogue->count; i++) {
        const td_catalogue_model *model = &catalogue->models[i];
        td_servable *servable = served_version(model);
        found->any_is_absent |= !servable && !model->is_part;
        if (model->is_part || !suits(servable, protocol))
            continue;
        found->any = servable;
        found->count++;
        td_name_list_add(&found->names, model->name);
        if (is_of_kind(servable, protocol->text_kinds))
            found->only = first_rate++ ? NULL : servable;
    }
    if (found->count == 1)
        found->only = found->any;
}

static td_servable *sole_of(const choice *found) {
    return found->count == 1 && !found->any_is_absent ? found->only : NULL;
}

td_servable *td_sole_text_model(const td_catalogue *catalogue, const td_protocol *protocol) {
    choice found;
    find_candidates(catalogue, protocol, &found);
    return sole_of(&found);
}

static td_status fail_for_none(const td_protocol *protocol, td_error *error) {
    unsigned kinds = protocol->text_kinds;
    return td_fail(error, TD_NOT_FOUND, "no %s is being served",
                   kinds == TD_ANY_TEXT_KIND ? "text model"
                                             : td_text_kind_names[__builtin_ctz(kinds)]);
}

/* A name may be given as on the hub, with its owner. */
static td_status choose(const td_catalogue *catalogue, const td_protocol *protocol,
                        const char *name, td_servable **servable, td_error *error) {
    const char *slash = strrchr(name, '/');
    const td_catalogue_model *named = td_catalogue_find(catalogue, slash ? slash + 1 : name);
    named = named && named->is_part ? NULL : named;
    if (suits(*servable = served_version(named), protocol))
        return TD_OK;
    /* Another model's answer would be taken for this one's. */
    if (named && !*servable)
        return td_fail(error, TD_NOT_FOUND, "model '%s' is not being served: %s", named->name,
                       named->versions->reason);
    choice found;
    find_candidates(catalogue, protocol, &found);
    if (!found.count)
        return fail_for_none(protocol, error);
    if ((*servable = found.only))
        return TD_OK;
    if (!*name)
        return td_fail(error, TD_INVALID, "several models fit; give \"model\" as one of %s",
                       found.names.text);
    return td_fail(error, TD_NOT_FOUND, "model '%.200s' %s; expected one of %s", name,
                   named ? "does not suit this route" : "is not found", found.names.text);
}

/* The search for a name, which reads the body and runs nothing. */
typedef struct search {
    td_server *server;
    td_call *call;
    td_field query[TD_MAX_QUERY_FIELDS];
    td_http_request http;
    td_servable *host; /* Whose queue it goes through. */
    const char *name;
    td_pool pool;
    td_task task;
} search;

static td_status read_name(td_task *task) {
    search *self = TD_CONTAINER(task, search, task);
    return td_text_body_model(&self->http, &self->server->settings.request, &self->pool,
                              &self->name, &task->error);
}

static size_t count_bytes(const td_task *task) {
    (void)task;
    return 0;
}

static void retry(td_task *task) {
    search *self = TD_CONTAINER(task, search, task);
    td_repository_release(&self->server->repository, self->host);
    td_call_retry(self->call);
}

static void end_search(td_call *call) {
    search *self = call->work;
    td_pool_clear(&self->pool);
    free(self);
    call->responder = call->work = NULL;
}

static const td_responder searching = {.release = end_search};

static td_status begin_search(td_server *server, td_call *call, td_servable *host,
                              td_error *error) {
    static const td_task_callbacks callbacks = {
        .decode = read_name, .bytes = count_bytes, .finished = retry};
    search *self = calloc(1, sizeof *self);
    if (!self)
        return td_fail_memory(error);
    self->server = server;
    self->call = call;
    self->http = td_routes_http_request(call, self->query);
    self->host = host;
    call->responder = &searching;
    call->work = self;
    td_task_init(&self->task, &callbacks, &host->queue, call->arrival_ns);
    if (self->http.body.size <= QUICK_BODY_BYTES && !td_is_encoded(&self->http)) {
        self->task.error.status = read_name(&self->task);
        return TD_OK;
    }
    self->task.is_admitted = true; /* It may well be for another model than this queue's. */
    td_repository_retain(host);
    td_call_suspend(call);
    td_scheduler_submit(server->scheduler, &self->task);
    return TD_OK;
}

/* Leaves `*servable` NULL if it has suspended the call, which then comes here again. */
static td_status find_servable(td_server *server, td_call *call, const td_protocol *protocol,
                               td_servable **servable, td_error *error) {
    const td_catalogue *catalogue = &server->repository.catalogue;
    *servable = NULL;
    if (call->responder != &searching) {
        choice found;
        find_candidates(catalogue, protocol, &found);
        if (!found.any)
            return fail_for_none(protocol, error);
        if ((*servable = sole_of(&found)))
            return TD_OK;
        TD_TRY(begin_search(server, call, found.any, error));
        if (call->is_suspended)
            return TD_OK;
    }
    const search *done = call->work;
    *error = done->task.error;
    td_status status = error->status == TD_OK
                           ? choose(catalogue, protocol, done->name, servable, error)
                           : error->status;
    end_search(call);
    return status;
}

static bool resolve(td_server *server, td_call *call, td_target *target) {
    td_error error;
    if (find_servable(server, call, target->protocol, &target->servable, &error) == TD_OK)
        return target->servable != NULL;
    target->protocol->write_failure(&call->reply, &error);
    return false;
}

void td_route_text(td_server *server, td_call *call, const td_target *target) {
    td_target chosen = *target;
    if (resolve(server, call, &chosen))
        td_route_infer(server, call, &chosen);
}

void td_route_text_info(td_server *server, td_call *call, const td_target *target) {
    td_target chosen = *target;
    if (!resolve(server, call, &chosen))
        return;
    td_tei_capacity capacity = {chosen.servable->queue.settings.max_queue_size,
                                td_row_limit(&server->settings.request, false),
                                server->settings.workers};
    td_describe_tei_info(&chosen.servable->presentation, &capacity, &call->reply);
}

void td_route_text_models(td_server *server, td_call *call, const td_target *target) {
    (void)target;
    const td_catalogue *catalogue = &server->repository.catalogue;
    td_buffer list = {0};
    for (size_t i = 0; i < catalogue->count; i++) {
        const td_servable *servable = served_version(&catalogue->models[i]);
        if (!catalogue->models[i].is_part && is_of_kind(servable, TD_ANY_TEXT_KIND))
            td_buffer_append(&list, &(const td_presentation *){&servable->presentation},
                             sizeof(const td_presentation *));
    }
    if (list.failed)
        td_reply_error(&call->reply, 503, "out of memory");
    else
        td_describe_openai_models((const td_presentation **)list.data,
                                  list.size / sizeof(const td_presentation *), &call->reply);
    td_buffer_free(&list);
}
