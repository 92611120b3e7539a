/* td_model_run: from jobs of any number of rows to runs of a plan, and back. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "engine/run/execute.h"
#include "engine/run/loaded.h"
#include "engine/run/team.h"

/* Beyond this, merging saves little more, and each further count of rows is one more plan. */
enum { MAX_MERGED_ROWS = 32 };

typedef struct batch {
    td_model *model;
    const td_signature *signature;
    int subgraph;
    td_session *session;
    td_workspace *workspace;
    td_pool strings;
    td_tensor *inputs, *outputs; /* Of one run. */
} batch;

/* One row of one job. */
typedef struct row {
    td_job *job;
    int64_t index;
} row;

static int64_t row_count(const td_job *job) {
    return job->inputs[0].shape.dims[0];
}

static size_t row_bytes(const td_tensor *tensor) {
    return td_shape_span(&tensor->shape, 1, tensor->shape.rank) * td_types[tensor->type].size;
}

static td_status check_job(const td_signature *signature, const td_job *job) {
    for (int i = 0; i < signature->input_count; i++) {
        const td_tensor *input = &job->inputs[i];
        TD_TRY(td_port_check(&signature->inputs[i], input->type, &input->shape, job->error));
        if (signature->takes_rows && (input->shape.dims[0] != row_count(job) || !row_count(job)))
            return td_fail(job->error, TD_INVALID, "input '%s' has %" PRId64 " rows; expected %s",
                           signature->inputs[i].name, input->shape.dims[0],
                           i ? "as many as the first input" : "at least one");
    }
    return TD_OK;
}

static td_status find_plan(batch *self, const td_tensor *inputs, int64_t merged_rows,
                           td_plan **plan, td_error *error) {
    return td_plan_cache_get(&self->session->plans, &self->model->program, self->subgraph, inputs,
                             merged_rows, plan, error);
}

/* Strings may be views of state that is about to go. */
static td_status keep_strings(batch *self, const td_tensor *tensor, td_error *error) {
    td_string *strings = tensor->data;
    for (size_t i = 0; tensor->type == TD_STRING && i < td_tensor_count(tensor); i++) {
        if (self->strings.bytes > self->model->program.limits.run_bytes)
            return td_fail(error, TD_OVER_LIMIT, "the strings of output '%s' pass a run's limit",
                           tensor->name);
        if (!(strings[i].data = td_pool_copy(&self->strings, strings[i].data, strings[i].size, 1)))
            return td_fail_memory(error);
    }
    return TD_OK;
}

static td_status execute(batch *self, td_plan *plan, const td_tensor *inputs, td_tensor *outputs,
                         td_state *state, td_error *error) {
    td_state passing = {.parent = &self->model->initial_state};
    td_frame frame = {.program = &self->model->program,
                      .plans = &self->session->plans,
                      .workspace = self->workspace,
                      .state = state ? state : &passing,
                      .keeps_state = state != NULL,
                      .strings = &self->strings};
    td_status status = td_execute(&frame, plan, inputs, outputs, error);
    for (int i = 0; status == TD_OK && i < self->signature->output_count; i++)
        if ((status = keep_strings(self, &outputs[i], error)) != TD_OK)
            td_free_tensors(outputs, self->signature->output_count);
    td_state_clear(&passing);
    return status;
}

static void run_whole(batch *self, td_job *job) {
    td_plan *plan;
    if (find_plan(self, job->inputs, 1, &plan, job->error) == TD_OK)
        execute(self, plan, job->inputs, job->outputs, job->state, job->error);
}

/* Copies row `from` of the run's outputs to its job, whose outputs are made on its first row. */
static td_status deliver(batch *self, row to, size_t from, int64_t rows_run) {
    td_error *error = to.job->error;
    for (int i = 0; i < self->signature->output_count; i++) {
        const td_tensor *result = &self->outputs[i];
        td_tensor *output = &to.job->outputs[i];
        td_shape shape = result->shape;
        shape.dims[0] = row_count(to.job);
        if (result->shape.rank == 0 || result->shape.dims[0] != rows_run ||
            (output->data && !td_shape_equal(&output->shape, &shape)))
            return td_fail(error, TD_INVALID,
                           "output '%s' has shape %s for row %" PRId64
                           ", which does not stack with the others; send one row at a time",
                           self->signature->outputs[i].name, td_shape_text(&result->shape).text,
                           to.index);
        if (!output->data) {
            TD_TRY(td_shape_check(&shape, error));
            *output = (td_tensor){result->name, result->type, shape, result->quant, NULL};
            size_t bytes = td_tensor_bytes(output), limit = self->model->program.limits.run_bytes;
            if (bytes > limit)
                return td_fail(error, TD_OVER_LIMIT,
                               "output '%s' takes %zu bytes; the limit is %zu",
                               self->signature->outputs[i].name, bytes, limit);
            if (!(output->data = td_alloc_padded(bytes)))
                return td_fail_memory(error);
        }
        size_t bytes = row_bytes(result);
        memcpy((char *)output->data + (size_t)to.index * bytes,
               (const char *)result->data + from * bytes, bytes);
    }
    return TD_OK;
}

static void shape_inputs(batch *self, const td_job *job, int64_t rows) {
    for (int i = 0; i < self->signature->input_count; i++) {
        self->inputs[i] = (td_tensor){.type = job->inputs[i].type, .shape = job->inputs[i].shape};
        self->inputs[i].shape.dims[0] = rows;
    }
}

static void *row_data(row at, int input) {
    const td_tensor *tensor = &at.job->inputs[input];
    return tensor->data ? (char *)tensor->data + (size_t)at.index * row_bytes(tensor) : NULL;
}

static void run_row(batch *self, row at) {
    td_job *job = at.job;
    shape_inputs(self, job, 1);
    for (int i = 0; i < self->signature->input_count; i++)
        self->inputs[i].data = row_data(at, i);
    td_plan *plan;
    if (find_plan(self, self->inputs, 1, &plan, job->error) != TD_OK ||
        execute(self, plan, self->inputs, self->outputs, job->state, job->error) != TD_OK)
        return;
    deliver(self, at, 0, 1);
    td_free_tensors(self->outputs, self->signature->output_count);
}

/* NULL unless the operators prove the rows independent at these very shapes. */
static td_plan *find_merged_plan(batch *self, const td_job *job, int64_t rows, td_error *error) {
    td_plan *merged, *single;
    shape_inputs(self, job, rows);
    if (find_plan(self, self->inputs, rows, &merged, error) != TD_OK)
        return NULL;
    if (merged->rows_independent == TD_UNTRIED) {
        shape_inputs(self, job, 1);
        if (find_plan(self, self->inputs, 1, &single, error) != TD_OK)
            return NULL;
        bool is_independent = self->model->rows_vouched || td_plan_keeps_rows_apart(merged, single);
        merged->rows_independent = is_independent ? TD_PROVEN : TD_DISPROVEN;
        shape_inputs(self, job, rows);
    }
    return merged->rows_independent == TD_PROVEN ? merged : NULL;
}

static bool gather_inputs(batch *self, const row *rows, size_t count) {
    for (int i = 0; i < self->signature->input_count; i++) {
        size_t bytes = row_bytes(&self->inputs[i]);
        char *data = self->inputs[i].data = malloc(count * bytes + 1);
        if (!data)
            return false;
        for (size_t r = 0; bytes && r < count; r++)
            memcpy(data + r * bytes, row_data(rows[r], i), bytes);
    }
    return true;
}

static bool run_merged(batch *self, const row *rows, size_t count) {
    td_error ignored;
    td_plan *plan = find_merged_plan(self, rows[0].job, (int64_t)count, &ignored);
    bool has_run = plan && gather_inputs(self, rows, count) &&
                   execute(self, plan, self->inputs, self->outputs, NULL, &ignored) == TD_OK;
    td_free_tensors(self->inputs, self->signature->input_count);
    if (!has_run)
        return false;
    for (size_t r = 0; r < count; r++)
        if (rows[r].job->error->status == TD_OK)
            deliver(self, rows[r], r, (int64_t)count);
    td_free_tensors(self->outputs, self->signature->output_count);
    return true;
}

/* If the rows fail together, running them in turn finds whose fault it was. */
static void run_rows(batch *self, const row *rows, size_t count) {
    if (count > 1 && run_merged(self, rows, count))
        return;
    for (size_t r = 0; r < count; r++) {
        if (rows[r].job->error->status != TD_OK)
            continue;
        if (row_count(rows[r].job) == 1)
            run_whole(self, rows[r].job);
        else
            run_row(self, rows[r]);
    }
}

static bool can_join(const batch *self, const td_job *a, const td_job *b) {
    for (int i = 0; i < self->signature->input_count; i++)
        for (int axis = 1; axis < a->inputs[i].shape.rank; axis++)
            if (a->inputs[i].shape.dims[axis] != b->inputs[i].shape.dims[axis])
                return false;
    return self->signature->merges_rows && !a->state && !b->state;
}

static void run_jobs(batch *self, td_job *jobs, size_t job_count) {
    row waiting[MAX_MERGED_ROWS];
    size_t count = 0;
    for (td_job *job = jobs; job < jobs + job_count; job++) {
        if (check_job(self->signature, job) != TD_OK)
            continue;
        if (!self->signature->takes_rows) {
            run_whole(self, job);
            continue;
        }
        for (int64_t r = 0; r < row_count(job) && job->error->status == TD_OK; r++) {
            if (count == MAX_MERGED_ROWS || (count && !can_join(self, waiting[0].job, job))) {
                run_rows(self, waiting, count);
                count = 0;
            }
            waiting[count++] = (row){job, r};
        }
    }
    if (count)
        run_rows(self, waiting, count);
}

/* Gives the outputs their public names and their strings a home, or frees them. */
static void finish_job(const td_signature *signature, td_job *job) {
    for (int i = 0; job->error->status == TD_OK && i < signature->output_count; i++) {
        td_tensor views = job->outputs[i];
        if (views.type == TD_STRING &&
            td_tensor_clone(&views, &job->outputs[i], job->error) == TD_OK)
            free(views.data);
        job->outputs[i].name = signature->outputs[i].name;
    }
    if (job->error->status != TD_OK)
        td_free_tensors(job->outputs, signature->output_count);
}

void td_model_run(td_model *model, int signature, td_job *jobs, size_t job_count,
                  td_workspace *workspace) {
    batch self = {.model = model,
                  .signature = &model->info.signatures[signature],
                  .subgraph = model->entry_subgraphs[signature],
                  .session = td_session_take(model),
                  .workspace = workspace};
    size_t input_count = (size_t)self.signature->input_count;
    td_tensor *ports =
        calloc(input_count + (size_t)self.signature->output_count + 1, sizeof(td_tensor));
    self.inputs = ports;
    for (size_t j = 0; j < job_count; j++) {
        jobs[j].error->status = self.session && self.inputs ? TD_OK : td_fail_memory(jobs[j].error);
        for (int i = 0; i < self.signature->output_count; i++)
            jobs[j].outputs[i] = (td_tensor){0};
    }
    if (self.session && self.inputs) {
        self.outputs = self.inputs + input_count;
        run_jobs(&self, jobs, job_count);
        td_team_close(workspace);
    }
    for (size_t j = 0; j < job_count; j++)
        finish_job(self.signature, &jobs[j]);
    if (self.session)
        td_session_return(model, self.session);
    td_pool_clear(&self.strings);
    free(ports);
}
