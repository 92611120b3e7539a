/* The routes that turn one request into one reply. */
#include <stdlib.h>

#include "server/routes.h"

typedef struct inference {
    td_server *server;
    td_call *call;
    td_field query[TD_MAX_QUERY_FIELDS];
    td_task task;
} inference;

static size_t encode(td_task *task) {
    td_reply *reply = &TD_CONTAINER(task, inference, task)->call->reply;
    td_request_encode(&task->request, &task->timing, reply);
    if (reply->status != 200) {
        task->outcome = TD_OTHER;
        task->status = reply->status;
    }
    return reply->text.size;
}

static void finish(td_task *task) {
    td_call *call = TD_CONTAINER(task, inference, task)->call;
    td_statistics_count_request(&task->servable->statistics, task);
    call->id = task->request.id;
    if (task->outcome == TD_SUCCEEDED)
        call->timing = &task->timing;
    else if (call->reply.status != task->status)
        td_reply_error(&call->reply, task->status, "%s", task->error.message);
    td_call_resume(call);
}

static void abandon(td_call *call) {
    inference *self = call->work;
    td_scheduler_abandon(self->server->scheduler, &self->task);
}

static void release(td_call *call) {
    inference *self = call->work;
    td_request_free(&self->task.request);
    td_budget_hold(&self->server->budget, &self->task.held_bytes, 0);
    td_repository_release(&self->server->repository, self->task.servable);
    free(self);
}

static void begin(td_server *server, td_call *call, td_servable *servable, td_protocol protocol) {
    static const td_task_kind kind = {.encode = encode, .finished = finish};
    static const td_responder responder = {.abandon = abandon, .release = release};
    inference *self = malloc(sizeof *self);
    if (!self) {
        td_reply_error(&call->reply, 503, "out of memory");
        return;
    }
    self->server = server;
    self->call = call;
    call->responder = &responder;
    call->work = self;
    td_repository_retain(servable);
    td_task_init(&self->task, &kind, servable, call->arrival_ns);
    td_message message = td_routes_message(call, protocol, self->query);
    td_request_init(&self->task.request, &servable->presentation, &server->settings.request,
                    &message);
    if (!td_task_decode_quickly(&self->task)) {
        finish(&self->task);
        return;
    }
    td_call_suspend(call);
    td_scheduler_submit(server->scheduler, &self->task);
    if (td_call_is_abandoned(call))
        abandon(call);
}

void td_route_infer(td_server *server, td_call *call, const td_target *target) {
    begin(server, call, target->servable, TD_PROTOCOL_V2);
}

void td_route_predict(td_server *server, td_call *call, const td_target *target) {
    begin(server, call, target->servable, TD_PROTOCOL_TF_SERVING);
}
