#include "server/routes/request_task.h"

#include "api/core/texts.h"
#include "server/routes/ensemble_run.h"

void td_request_task_init(td_request_task *self, const td_task_callbacks *callbacks,
                          td_servable *servable, uint64_t arrival_ns) {
    td_repository_retain(servable);
    self->servable = servable;
    self->steps = NULL;
    td_task_init(&self->task, callbacks, &servable->queue, arrival_ns);
}

td_sequence_step td_request_step(const td_request *request) {
    const td_schedule *schedule = &request->schedule;
    return (td_sequence_step){schedule->sequence_id, schedule->sequence_id_is_string,
                              schedule->sequence_start, schedule->sequence_end};
}

/* What a task costs and who runs it are settled here, once: the queue orders it by them. */
static void describe(td_request_task *self) {
    const td_request *request = &self->request;
    td_task *task = &self->task;
    task->runner = &self->servable->tensors.runner;
    task->cost = task->rows = request->schedule.rows;
    task->signature = td_engine_signature(request->model, request->schedule.signature);
    task->priority = request->schedule.priority;
    task->timeout_us = request->schedule.timeout_us;
    task->step = td_request_step(request);
    task->inputs = request->inputs;
    task->outputs = request->outputs;
    task->windows = request->schedule.windows;
    task->is_wanted = request->is_wanted;
    const td_signature *signature = &request->model->info->signatures[request->schedule.signature];
    task->input_count = signature->input_count;
    task->output_count = signature->output_count;
    if (task->signature && task->signature == request->model->overriding_signature) {
        task->runner = &self->servable->overriding.runner;
        task->signature = 0;
    }
    if (self->servable->ensemble) {
        task->runner = &self->servable->steps;
        task->cost = 1;
        task->family.advance = td_ensemble_run_advance;
    }
    if (!request->texts)
        return;
    task->runner = &self->servable->texts.runner;
    task->texts = request->texts->jobs;
    task->text_count = request->texts->job_count;
    task->tokens = task->text_count ? request->texts->tokens : 0;
    task->cost = TD_MAX(task->tokens, 1);
}

/* Text has no cost until it is tokenised, nor sound until it is measured. */
static bool can_describe(const td_request *request) {
    bool is_late = request->texts || request->schedule.awaits_rows;
    return request->stage >= (is_late ? TD_STAGE_DECODED : TD_STAGE_SCHEDULED);
}

void td_request_task_decode_quickly(td_request_task *self) {
    td_task *task = &self->task;
    uint64_t start = td_now_ns();
    task->error.status = td_request_decode_quickly(&self->request, &task->error);
    task->timing.decode = td_now_ns() - start;
    if (td_task_has_failed(task) || !can_describe(&self->request))
        return;
    describe(self);
    task->stage = self->request.stage == TD_STAGE_DECODED ? TD_TASK_DECODED : TD_TASK_DESCRIBED;
}

td_status td_request_task_decode(td_task *task) {
    td_request_task *self = td_request_task_of(task);
    TD_TRY(td_request_decode(&self->request, &task->error));
    if (task->stage == TD_TASK_UNREAD)
        describe(self);
    return TD_OK;
}

void td_request_task_conclude(td_request_task *self) {
    if (self->task.failed_in_run)
        td_request_explain_run(&self->request, &self->task.error);
    td_task_count(&self->task);
    td_ensemble_run_count(self->steps);
}

td_servable *td_request_task_follow(const td_request_task *self, td_server *server,
                                    int64_t version) {
    if (!self->task.lacks_sequence)
        return NULL;
    return td_repository_follow_sequence(&server->repository, self->servable, version,
                                         &self->task.step);
}

void td_request_task_free(td_request_task *self, td_server *server) {
    td_ensemble_run_free(self->steps, &server->budget);
    td_request_free(&self->request);
    td_budget_hold(&server->budget, &self->task.held_bytes, 0);
    td_repository_release(&server->repository, self->servable);
}
