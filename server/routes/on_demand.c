/* Holds a call while the model that it names is loaded for the first time. */
#include <stdlib.h>

#include "server/routes/routes.h"

typedef struct demand {
    td_call *call;
    td_target target;
    td_refresh_request request;
} demand;

static void release(td_call *call) {
    free(call->work);
    call->responder = call->work = NULL;
}

static void finish(td_refresh_request *request) {
    td_call *call = TD_CONTAINER(request, demand, request)->call;
    if (request->error.status == TD_OK) {
        release(call);
        td_call_retry(call);
    } else {
        td_reply_failure(&call->reply, &request->error);
        td_call_resume(call);
    }
}

void td_route_load_on_demand(td_server *server, td_call *call, const td_target *target) {
    static const td_responder responder = {.release = release};
    demand *self = malloc(sizeof *self);
    if (!self) {
        td_reply_error(&call->reply, 503, "out of memory");
        return;
    }
    *self = (demand){
        call, *target, {.kind = TD_REFRESH_LOAD, .name = self->target.name, .done = finish}};
    call->responder = &responder;
    call->work = self;
    td_call_suspend(call);
    td_repository_refresh(&server->repository, &self->request);
}
