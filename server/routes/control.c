/* The routes that load and unload a model. */
#include <stdlib.h>

#include "api/v2/documents.h"
#include "server/routes/routes.h"

const td_json_limits td_control_limits = {.envelope_bytes = 256 << 10, .depth = 16};

typedef struct control {
    td_call *call;
    td_target target;
    td_refresh_request request;
    td_pool pool;
} control;

static void finish(td_refresh_request *request) {
    td_call *call = TD_CONTAINER(request, control, request)->call;
    if (request->error.status == TD_OK)
        call->reply.status = 200;
    else
        td_reply_failure(&call->reply, &request->error);
    td_call_resume(call);
}

static void release(td_call *call) {
    control *self = call->work;
    td_pool_clear(&self->pool);
    free(self);
}

static void begin(td_server *server, td_call *call, const td_target *target, td_refresh_kind kind) {
    static const td_responder responder = {.release = release};
    if (!server->settings.model_control) {
        td_reply_error(&call->reply, 403, "loading and unloading need --model-control");
        return;
    }
    td_error error;
    td_field query[TD_MAX_QUERY_FIELDS];
    td_http_request http = td_routes_http_request(call, query);
    td_pool pool = {0};
    const char *config;
    if (td_read_model_control(&http, &td_control_limits, &pool, &config, &error) != TD_OK) {
        td_pool_clear(&pool);
        td_reply_failure(&call->reply, &error);
        return;
    }
    control *self = malloc(sizeof *self);
    if (!self) {
        td_pool_clear(&pool);
        td_reply_error(&call->reply, 503, "out of memory");
        return;
    }
    *self = (control){call,
                      *target,
                      {.kind = kind, .name = self->target.name, .config = config, .done = finish},
                      pool};
    call->responder = &responder;
    call->work = self;
    td_call_suspend(call);
    td_repository_refresh(&server->repository, &self->request);
}

void td_route_load(td_server *server, td_call *call, const td_target *target) {
    begin(server, call, target, TD_REFRESH_LOAD);
}

void td_route_unload(td_server *server, td_call *call, const td_target *target) {
    begin(server, call, target, TD_REFRESH_UNLOAD);
}
