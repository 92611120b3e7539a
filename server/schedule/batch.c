#include "server/schedule/batch.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "server/repository/servable.h"

static bool hold_memory(td_task *task, size_t result_bytes, td_budget *budget) {
    size_t bytes = td_request_bytes(&task->request) + result_bytes;
    if (td_budget_hold(budget, &task->held_bytes, bytes))
        return true;
    if (bytes > budget->limit)
        td_task_fail(task, TD_OTHER, 413, "the request needs %zu bytes; --max-in-flight is %zu",
                     bytes, budget->limit);
    else
        td_task_fail(task, TD_REJECTED, 503, TD_BUDGET_MESSAGE, budget->limit);
    return false;
}

static bool make_job(td_task *task, td_job *job) {
    td_sequence *sequence = task->sequence;
    if (sequence && !sequence->state && !(sequence->state = td_state_new(task->servable->model))) {
        td_task_fail(task, TD_REJECTED, 503, "out of memory");
        return false;
    }
    *job = (td_job){task->request.inputs, task->request.outputs, sequence ? sequence->state : NULL,
                    .error = &task->error};
    return true;
}

static size_t row_bytes(const td_tensor *tensor) {
    return td_shape_span(&tensor->shape, 1, tensor->shape.rank) * td_types[tensor->type].size;
}

/* Strings point into the block that holds them, so slices of them cannot be joined by copying. */
static bool can_slice(const td_signature *signature) {
    for (int i = 0; i < signature->output_count; i++)
        if (signature->outputs[i].type == TD_STRING)
            return false;
    return signature->takes_rows;
}

static td_status join_slice(td_task *task, const td_tensor *slice, td_tensor *whole) {
    td_shape shape = slice->shape;
    shape.dims[0] = (int64_t)task->request.schedule.rows;
    if (!whole->data) {
        TD_TRY(td_shape_check(&shape, &task->error));
        *whole = (td_tensor){slice->name, slice->type, shape, slice->quant, NULL};
        size_t bytes = td_tensor_bytes(whole), limit = task->servable->run_bytes;
        if (bytes > limit)
            return td_fail(&task->error, TD_OVER_LIMIT,
                           "an output takes %zu bytes; the limit is %zu", bytes, limit);
        if (!(whole->data = td_alloc_padded(bytes)))
            return td_fail_memory(&task->error);
    } else if (!td_shape_equal(&whole->shape, &shape)) {
        return td_fail(&task->error, TD_INVALID,
                       "the rows give outputs of different shapes; send one row at a time");
    }
    memcpy((char *)whole->data + task->rows_done * row_bytes(whole), slice->data,
           td_tensor_bytes(slice));
    return TD_OK;
}

/* Runs the next `rows` of a long request, so that others get their turns in between. */
static td_status run_slice(td_task *task, const td_signature *signature, td_job job, size_t rows,
                           td_workspace *workspace) {
    td_tensor *inputs =
        calloc((size_t)signature->input_count + (size_t)signature->output_count, sizeof *inputs);
    if (!inputs)
        return td_fail_memory(&task->error);
    for (int i = 0; i < signature->input_count; i++) {
        inputs[i] = job.inputs[i];
        inputs[i].shape.dims[0] = (int64_t)rows;
        if (inputs[i].data)
            inputs[i].data = (char *)inputs[i].data + task->rows_done * row_bytes(&inputs[i]);
    }
    job.inputs = inputs;
    job.outputs = inputs + signature->input_count;
    td_model_run(task->servable->model, task->request.schedule.signature, &job, 1, workspace);
    td_status status = task->error.status;
    for (int i = 0; i < signature->output_count; i++) {
        if (status == TD_OK)
            status = join_slice(task, &job.outputs[i], &task->request.outputs[i]);
        free(job.outputs[i].data);
    }
    free(inputs);
    return status;
}

static void conclude(td_task *task, td_budget *budget) {
    size_t result_bytes = 0;
    if (task->rows_done == task->request.schedule.rows) {
        task->timing.total = td_now_ns() - task->arrival_ns;
        result_bytes = task->kind->encode(task);
    }
    if (task->outcome == TD_SUCCEEDED)
        hold_memory(task, result_bytes, budget);
}

static void run(td_batch *batch, td_job *jobs, td_workspace *workspace, td_budget *budget) {
    td_task *first = TAILQ_FIRST(&batch->tasks), *task;
    td_servable *servable = first->servable;
    int signature_index = first->request.schedule.signature;
    const td_signature *signature = &servable->queue.info->signatures[signature_index];
    size_t job_count = 0, rows = 0;
    uint64_t decode_ns = 0, encode_ns = 0;
    TAILQ_FOREACH(task, &batch->tasks, link) {
        if (!td_task_decode(task) || !hold_memory(task, 0, budget) ||
            !make_job(task, &jobs[job_count]))
            continue;
        job_count++;
        rows += task->request.schedule.rows - task->rows_done;
        decode_ns += task->rows_done ? 0 : task->timing.decode;
    }
    if (!job_count)
        return;

    bool is_slice = job_count == 1 && first->outcome == TD_SUCCEEDED &&
                    (first->rows_done || (rows > batch->rows && can_slice(signature)));
    rows = is_slice ? TD_MIN(rows, batch->rows) : rows;
    batch->rows = TD_MAX(batch->rows, rows);
    uint64_t start = td_now_ns();
    if (is_slice)
        first->error.status = run_slice(first, signature, jobs[0], rows, workspace);
    else
        td_model_run(servable->model, signature_index, jobs, job_count, workspace);
    uint64_t end = td_now_ns();

    TAILQ_FOREACH(task, &batch->tasks, link) {
        if (task->outcome != TD_SUCCEEDED)
            continue;
        td_timing *timing = &task->timing;
        timing->infer += end - start;
        /* Whatever time since submission was not spent on this request. */
        timing->queue =
            end - task->submitted_ns - timing->infer - (timing->decode - task->early_decode_ns);
        timing->batch_size = TD_MAX(timing->batch_size, rows);
        if (task->error.status != TD_OK) {
            td_task_adopt_error(task, TD_BACKEND);
            continue;
        }
        task->rows_done = is_slice ? task->rows_done + rows : task->request.schedule.rows;
        conclude(task, budget);
        encode_ns += timing->encode;
    }
    td_statistics_count_run(&servable->statistics, rows, decode_ns, end - start, encode_ns);
}

void td_batch_work(td_batch *batch, td_job *jobs, td_workspace *workspace, td_budget *budget) {
    td_task *task = TAILQ_FIRST(&batch->tasks);
    if (!task)
        return;
    if (!batch->is_unread)
        run(batch, jobs, workspace, budget);
    else if (task->kind->chore)
        task->kind->chore(task);
    else if (td_task_decode(task))
        hold_memory(task, 0, budget);
}
