/* The route that turns one request into one reply, in any protocol. */
#include <stdlib.h>

#include "server/routes/request_task.h"
#include "server/routes/routes.h"

typedef struct inference {
    td_server *server;
    td_call *call;
    const td_protocol *protocol;
    int64_t version; /* As the path named it. */
    td_field query[TD_MAX_QUERY_FIELDS];
    td_request_task work;
} inference;

static inference *inference_of(const td_task *task) {
    return TD_CONTAINER(task, inference, work.task);
}

static td_status encode(td_task *task) {
    inference *self = inference_of(task);
    return td_request_encode(&self->work.request, &task->timing, &self->call->reply, &task->error);
}

static size_t count_bytes(const td_task *task) {
    const inference *self = inference_of(task);
    return td_request_bytes(&self->work.request) + self->call->reply.text.size;
}

static void finish(inference *self) {
    td_call *call = self->call;
    td_task *task = &self->work.task;
    td_request_task_conclude(&self->work);
    call->id = self->work.request.id;
    if (td_task_has_failed(task))
        self->protocol->write_failure(&call->reply, &task->error);
    else
        call->timing = &task->timing;
    td_call_resume(call);
}

static void cancel(td_call *call) {
    inference *self = call->work;
    if (td_call_is_half_closed(call))
        td_scheduler_cancel(self->server->scheduler, &self->work.task);
    else
        td_scheduler_abandon(self->server->scheduler, &self->work.task);
}

static void release(td_call *call) {
    inference *self = call->work;
    td_request_task_free(&self->work, self->server);
    free(self);
}

static void follow_or_finish(td_task *task);

static void make_task(inference *self, td_servable *servable) {
    static const td_task_callbacks callbacks = {td_request_task_decode, encode, count_bytes,
                                                follow_or_finish};
    td_request_task_init(&self->work, &callbacks, servable, self->call->arrival_ns);
    self->work.task.body_bytes = self->call->body_held;
    td_http_request http = td_routes_http_request(self->call, self->query);
    td_request_init(&self->work.request, self->protocol, &servable->presentation,
                    &self->server->settings.request, &http);
    td_request_task_decode_quickly(&self->work);
}

static void submit(inference *self) {
    td_scheduler_submit(self->server->scheduler, &self->work.task);
    if (td_call_has_hung_up(self->call))
        cancel(self->call);
}

static void follow_or_finish(td_task *task) {
    inference *self = inference_of(task);
    td_servable *holder = td_request_task_follow(&self->work, self->server, self->version);
    if (!holder) {
        finish(self);
        return;
    }
    td_request_task_free(&self->work, self->server);
    make_task(self, holder);
    submit(self);
}

void td_route_infer(td_server *server, td_call *call, const td_target *target) {
    static const td_responder responder = {.cancel = cancel, .release = release};
    inference *self = malloc(sizeof *self);
    if (!self) {
        td_error error;
        (void)td_fail_memory(&error);
        target->protocol->write_failure(&call->reply, &error);
        return;
    }
    self->server = server;
    self->call = call;
    self->protocol = target->protocol;
    self->version = target->version;
    call->responder = &responder;
    call->work = self;
    make_task(self, target->servable);
    if (td_task_has_failed(&self->work.task)) {
        finish(self);
        return;
    }
    if (td_scheduler_keep(server->scheduler, &self->work.task)) {
        td_call_hold(call);
        return;
    }
    td_call_suspend(call);
    submit(self);
}
