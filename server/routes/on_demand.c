/* Holds a call while the model that it names is loaded for the first time. */
#include <stdlib.h>

#include "server/routes/routes.h"

typedef struct demand {
    td_call *call;
    td_target target;
    td_refresh_request request;
} demand;

static void finish(td_refresh_request *request) {
    demand *self = TD_CONTAINER(request, demand, request);
    if (request->error.status == TD_OK) {
        td_call_retry(self->call);
    } else {
        td_reply_failure(&self->call->reply, &request->error);
        td_call_resume(self->call);
    }
    free(self);
}

void td_route_load_on_demand(td_server *server, td_call *call, const td_target *target) {
    demand *self = malloc(sizeof *self);
    if (!self) {
        td_reply_error(&call->reply, 503, "out of memory");
        return;
    }
    *self = (demand){
        call, *target, {.kind = TD_REFRESH_LOAD, .name = self->target.name, .done = finish}};
    td_call_suspend(call);
    td_repository_refresh(&server->repository, &self->request);
}
