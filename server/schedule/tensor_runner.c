#include "server/schedule/tensor_runner.h"

#include "base/numeric.h"
#include "server/schedule/sequence.h"

static td_model *model_of(const td_runner *runner) {
    return TD_CONTAINER(runner, const td_tensor_runner, runner)->model;
}

static bool merges(const td_runner *runner, int signature) {
    return td_model_describe(model_of(runner))->signatures[signature].merges_rows;
}

static const td_supply *supplies_for(const td_runner *runner, const td_task *task) {
    return task->signature ? NULL : TD_CONTAINER(runner, const td_tensor_runner, runner)->supplies;
}

static bool is_tiny(const td_runner *runner, const td_task *task) {
    const td_signature *signature =
        &td_model_describe(model_of(runner))->signatures[task->signature];
    bool is =
        signature->is_tiny && task->cost == 1 && !task->windows && !supplies_for(runner, task);
    for (int i = 0; is && i < signature->input_count; i++)
        is = td_shape_equal(&task->inputs[i].shape, &signature->inputs[i].example);
    return is;
}

static td_status hold_outputs(td_job *job, size_t bytes) {
    td_task *task = TD_CONTAINER(job->error, td_task, error);
    bytes += task->held_bytes;
    return td_budget_hold(job->context, &task->held_bytes, bytes)
               ? TD_OK
               : td_task_refuse(task, job->context, bytes);
}

static td_status add_job(const td_runner *runner, td_task *task, td_pool *pool,
                         td_run_space *space) {
    td_model *model = model_of(runner);
    td_buffer *jobs = &space->scratch;
    td_job job = {.inputs = task->inputs,
                  .outputs = task->outputs,
                  .error = &task->error,
                  .reserve = hold_outputs,
                  .context = space->budget,
                  .slice_rows = task->slice < task->cost ? task->slice : 0,
                  .rows_done = task->cost_done,
                  .windows = task->windows};
    if (supplies_for(runner, task))
        TD_TRY(td_supply_inputs(supplies_for(runner, task), task, pool, &job.inputs));
    if (task->sequence && !(job.state = td_sequence_draft(task, model)))
        return td_fail_memory(&task->error);
    td_buffer_append(jobs, &job, sizeof job);
    return jobs->failed ? td_fail_memory(&task->error) : TD_OK;
}

static td_run_size run(const td_runner *runner, td_task_list *tasks, td_run_space *space) {
    td_model *model = model_of(runner);
    td_pool supplied = {0};
    td_task *task;
    TAILQ_FOREACH(task, tasks, link)
    add_job(runner, task, &supplied, space);
    td_job *jobs = (td_job *)space->scratch.data;
    size_t count = space->scratch.size / sizeof *jobs, rows = 0;
    if (count)
        td_model_run(model, TAILQ_FIRST(tasks)->signature, jobs, count, space->workspace);
    for (size_t i = 0; i < count; i++) {
        task = TD_CONTAINER(jobs[i].error, td_task, error);
        size_t done = jobs[i].has_finished ? task->cost : jobs[i].rows_done;
        rows += td_task_has_failed(task) ? task->slice : done - task->cost_done;
        task->cost_done = done;
        if (jobs[i].has_finished && !td_task_has_failed(task) && supplies_for(runner, task))
            td_supply_keep_state(supplies_for(runner, task), task);
    }
    td_pool_clear(&supplied);
    return (td_run_size){rows, rows};
}

void td_tensor_runner_init(td_tensor_runner *runner, td_model *model, size_t max_rows) {
    *runner = (td_tensor_runner){
        {.run = run, .merges = merges, .is_tiny = is_tiny, .max_cost = max_rows}, .model = model};
}
