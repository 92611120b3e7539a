/* The routes that turn one request into one reply. */
#include <stdlib.h>

#include "server/routes/routes.h"

typedef struct inference {
    td_server *server;
    td_call *call;
    td_protocol protocol;
    int64_t version; /* As the path named it. */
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

static void free_task(inference *self) {
    td_request_free(&self->task.request);
    td_budget_hold(&self->server->budget, &self->task.held_bytes, 0);
    td_repository_release(&self->server->repository, self->task.servable);
}

static void release(td_call *call) {
    free_task(call->work);
    free(call->work);
}

static void follow_or_finish(td_task *task);

/* False if the task has failed already. */
static bool make_task(inference *self, td_servable *servable) {
    static const td_task_kind kind = {.encode = encode, .finished = follow_or_finish};
    td_repository_retain(servable);
    td_task_init(&self->task, &kind, servable, self->call->arrival_ns);
    td_message message = td_routes_message(self->call, self->protocol, self->query);
    td_request_init(&self->task.request, &servable->presentation, &self->server->settings.request,
                    &message);
    return td_task_decode_quickly(&self->task);
}

static void submit(inference *self) {
    td_scheduler_submit(self->server->scheduler, &self->task);
    if (td_call_is_abandoned(self->call))
        abandon(self->call);
}

static void follow_or_finish(td_task *task) {
    inference *self = TD_CONTAINER(task, inference, task);
    td_servable *holder =
        task->lacks_sequence
            ? td_repository_follow_sequence(&self->server->repository, task->servable,
                                            self->version, &task->request.schedule)
            : NULL;
    if (!holder) {
        finish(task);
        return;
    }
    free_task(self);
    make_task(self, holder);
    submit(self);
}

static void begin(td_server *server, td_call *call, const td_target *target, td_protocol protocol) {
    static const td_responder responder = {.abandon = abandon, .release = release};
    inference *self = malloc(sizeof *self);
    if (!self) {
        td_reply_error(&call->reply, 503, "out of memory");
        return;
    }
    self->server = server;
    self->call = call;
    self->protocol = protocol;
    self->version = target->version;
    call->responder = &responder;
    call->work = self;
    if (!make_task(self, target->servable)) {
        finish(&self->task);
        return;
    }
    td_call_suspend(call);
    submit(self);
}

void td_route_infer(td_server *server, td_call *call, const td_target *target) {
    begin(server, call, target, TD_PROTOCOL_V2);
}

void td_route_predict(td_server *server, td_call *call, const td_target *target) {
    begin(server, call, target, TD_PROTOCOL_TF_SERVING);
}
