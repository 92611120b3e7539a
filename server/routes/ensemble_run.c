#include "server/routes/ensemble_run.h"

#include <stdlib.h>

#include "api/core/direct.h"

typedef enum progress { UNNEEDED, WAITING, AWAY, DONE } progress;

typedef struct step {
    progress progress;
    td_direct direct;
    td_tensor *inputs;
    bool *is_wanted;
    td_step_timing timing;
    td_request_task work; /* From AWAY on. The ensemble holds the reference to its servable. */
} step;

struct td_ensemble_run {
    const td_ensemble *ensemble;
    step steps[]; /* Their arrays follow. */
};

static const td_signature *signature_of(const td_ensemble_step *plan) {
    return &plan->member->presentation.info->signatures[plan->signature];
}

static td_ensemble_run *allocate(const td_ensemble *ensemble) {
    size_t inputs = 0, outputs = 0, count = (size_t)ensemble->step_count;
    for (size_t i = 0; i < count; i++) {
        inputs += (size_t)signature_of(&ensemble->steps[i])->input_count;
        outputs += (size_t)signature_of(&ensemble->steps[i])->output_count;
    }
    td_ensemble_run *run =
        calloc(1, sizeof *run + count * sizeof(step) + inputs * sizeof(td_tensor) + outputs);
    if (!run)
        return NULL;
    run->ensemble = ensemble;
    td_tensor *tensors = (td_tensor *)(run->steps + count);
    bool *flags = (bool *)(tensors + inputs);
    for (size_t i = 0; i < count; i++) {
        run->steps[i].inputs = tensors;
        run->steps[i].is_wanted = flags;
        tensors += signature_of(&ensemble->steps[i])->input_count;
        flags += signature_of(&ensemble->steps[i])->output_count;
    }
    return run;
}

static void want(td_ensemble_run *run, td_ensemble_source source) {
    if (source.step < 0)
        return;
    run->steps[source.step].progress = WAITING;
    run->steps[source.step].is_wanted[source.port] = true;
}

/* Steps that feed no output that was asked for do not run. */
static void choose_steps(td_ensemble_run *run, const td_request *request) {
    const td_ensemble *ensemble = run->ensemble;
    for (int i = 0; i < ensemble->signature.output_count; i++)
        if (request->is_wanted[i])
            want(run, ensemble->outputs[i]);
    for (int k = ensemble->step_count; k--;) {
        const td_ensemble_step *plan = &ensemble->steps[ensemble->order[k]];
        for (int i = 0; run->steps[ensemble->order[k]].progress == WAITING &&
                        i < signature_of(plan)->input_count;
             i++)
            want(run, plan->inputs[i]);
    }
}

static td_status gather(td_task *task) {
    return td_request_gather(&td_request_task_of(task)->request, &task->error);
}

static size_t count_bytes(const td_task *task) {
    return td_request_bytes(&td_request_task_of(task)->request);
}

static bool has_inputs(const td_ensemble_run *run, const td_ensemble_step *plan) {
    for (int i = 0; i < signature_of(plan)->input_count; i++)
        if (plan->inputs[i].step >= 0 && run->steps[plan->inputs[i].step].progress != DONE)
            return false;
    return true;
}

static void begin_step(td_request_task *parent, step *self, const td_ensemble_step *plan) {
    static const td_task_callbacks callbacks = {
        .decode = td_request_task_decode, .encode = gather, .bytes = count_bytes};
    for (int i = 0; i < signature_of(plan)->input_count; i++) {
        td_ensemble_source source = plan->inputs[i];
        if (source.step == TD_FROM_REQUEST)
            self->inputs[i] = parent->request.inputs[source.port];
        else if (source.step >= 0)
            self->inputs[i] =
                td_direct_output(&parent->steps->steps[source.step].work.request, source.port);
    }
    self->progress = AWAY;
    self->direct = (td_direct){&parent->request, plan->signature, self->inputs, self->is_wanted};
    self->work.servable = plan->member;
    td_task_init(&self->work.task, &callbacks, &plan->member->queue, td_now_ns());
    td_request_init_direct(&self->work.request, &plan->member->presentation, &self->direct);
    td_request_task_decode_quickly(&self->work);
    TAILQ_INSERT_TAIL(&parent->task.family.born, &self->work.task, link);
}

static td_status take_back(td_ensemble_run *run, td_task *parent) {
    for (int i = 0; i < run->ensemble->step_count; i++) {
        step *self = &run->steps[i];
        if (self->progress != AWAY || !self->work.task.family.has_returned)
            continue;
        self->progress = DONE;
        if (td_task_has_failed(&self->work.task)) {
            parent->error = self->work.task.error;
            td_error_prefix(&parent->error, "step %d ('%s')", i,
                            self->work.servable->presentation.name);
            return parent->error.status;
        }
    }
    return TD_OK;
}

/* The outputs become the request's, which frees them. */
static void deliver(td_ensemble_run *run, td_request_task *parent) {
    const td_ensemble *ensemble = run->ensemble;
    for (int i = 0; i < ensemble->signature.output_count; i++) {
        if (!parent->request.is_wanted[i])
            continue;
        td_ensemble_source source = ensemble->outputs[i];
        td_request *maker = &run->steps[source.step].work.request;
        parent->request.outputs[i] = td_direct_output(maker, source.port);
        parent->request.outputs[i].name = ensemble->signature.outputs[i].name;
        maker->outputs[source.port].data = NULL;
    }
    for (int i = ensemble->step_count; i--;) {
        step *self = &run->steps[i];
        if (self->progress != DONE)
            continue;
        /* What it held of the budget goes with them, so that nothing is counted twice. */
        td_task *task = &self->work.task;
        size_t moved = task->held_bytes - TD_MIN(task->held_bytes, count_bytes(task));
        task->held_bytes -= moved;
        parent->task.held_bytes += moved;
        self->timing = (td_step_timing){i, self->work.servable->presentation.name, &task->timing,
                                        parent->task.timing.steps};
        parent->task.timing.steps = &self->timing;
    }
}

bool td_ensemble_run_advance(td_task *task) {
    td_request_task *parent = td_request_task_of(task);
    const td_ensemble *ensemble = parent->servable->ensemble;
    if (!parent->steps) {
        if (!(parent->steps = allocate(ensemble))) {
            (void)td_fail_memory(&task->error);
            return false;
        }
        choose_steps(parent->steps, &parent->request);
    }
    td_ensemble_run *run = parent->steps;
    if (take_back(run, task) != TD_OK)
        return false;
    bool is_done = true;
    for (int i = 0; i < ensemble->step_count; i++) {
        step *self = &run->steps[i];
        if (self->progress == WAITING && has_inputs(run, &ensemble->steps[i]))
            begin_step(parent, self, &ensemble->steps[i]);
        is_done &= self->progress == DONE || self->progress == UNNEEDED;
    }
    if (is_done)
        deliver(run, parent);
    return is_done;
}

void td_ensemble_run_count(td_ensemble_run *run) {
    for (int i = 0; run && i < run->ensemble->step_count; i++) {
        td_request_task *work = &run->steps[i].work;
        if (run->steps[i].progress < AWAY)
            continue;
        /* Its time ended when it returned, and not now. */
        work->task.arrival_ns +=
            td_now_ns() - TD_MAX(work->task.family.returned_ns, work->task.arrival_ns);
        td_request_task_conclude(work);
    }
}

void td_ensemble_run_free(td_ensemble_run *run, td_budget *budget) {
    for (int i = 0; run && i < run->ensemble->step_count; i++) {
        td_request_task *work = &run->steps[i].work;
        td_ensemble_run_free(work->steps, budget);
        td_request_free(&work->request);
        td_budget_hold(budget, &work->task.held_bytes, 0);
    }
    free(run);
}
