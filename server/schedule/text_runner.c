#include "server/schedule/text_runner.h"

static bool merges(const td_runner *runner, int signature) {
    (void)runner, (void)signature;
    return true;
}

/* Where the task's present slice ends: after the texts that fit, and at least one. */
static size_t slice_end(const td_task *task) {
    size_t end = task->texts_done, tokens = 0;
    for (; end < task->text_count; end++) {
        tokens += task->texts[end].input->tokens.count;
        if (tokens > task->slice && end > task->texts_done)
            break;
    }
    return end;
}

/* Gives the job after the task's last. */
static const td_text_job *take_results(td_task *task, const td_text_job *job, td_run_size *size) {
    for (size_t end = slice_end(task); task->texts_done < end; task->texts_done++, job++) {
        task->cost_done += job->input->tokens.count;
        size->cost += job->input->tokens.count;
        size->rows++;
        if (job->error->status == TD_OK || td_task_has_failed(task))
            continue;
        task->error = *job->error;
        if (task->text_count > 1)
            td_error_prefix(&task->error, "text %zu", task->texts_done);
    }
    if (task->texts_done == task->text_count)
        task->cost_done = task->cost;
    return job;
}

static td_run_size run(const td_runner *runner, td_task_list *tasks, td_run_space *space) {
    td_run_size size = {0};
    td_task *task;
    size_t count = 0;
    TAILQ_FOREACH(task, tasks, link)
    count += slice_end(task) - task->texts_done;
    td_text_job *jobs = (td_text_job *)td_buffer_reserve(
        &space->scratch, count * (sizeof(td_text_job) + sizeof(td_error)));
    if (!jobs) {
        TAILQ_FOREACH(task, tasks, link)
        (void)td_fail_memory(&task->error);
        return size;
    }
    td_error *errors = (td_error *)(jobs + count);
    size_t added = 0;
    TAILQ_FOREACH(task, tasks, link) {
        for (size_t i = task->texts_done, end = slice_end(task); i < end; i++, added++) {
            jobs[added] = task->texts[i];
            jobs[added].error = &errors[added];
        }
    }
    td_text_model_run(TD_CONTAINER(runner, const td_text_runner, runner)->model, jobs, count,
                      space->workspace);
    const td_text_job *next = jobs;
    TAILQ_FOREACH(task, tasks, link)
    next = take_results(task, next, &size);
    return size;
}

void td_text_runner_init(td_text_runner *runner, const td_text_model *model) {
    *runner = (td_text_runner){{.run = run,
                                .merges = merges,
                                .max_cost = td_text_model_describe(model)->batch_tokens,
                                .favours_short = true},
                               model};
}
