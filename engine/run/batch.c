/* td_model_run: from jobs of any number of rows to runs of a plan, and back. A job runs whole
 * unless its rows are proved or vouched to be independent, or the model's batch is fixed at 1. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "engine/run/execute.h"
#include "engine/run/loaded.h"
#include "engine/run/parallel.h"

/* Beyond this, merging saves little more, and each further count of rows is one more plan. */
enum { MAX_MERGED_ROWS = 32 };
/* A job of more rows than this has tiny ones, such as the samples of a sound. Its runs and slices
 * grow in proportion, so that there are no more of them. */
enum { MANY_ROWS = 65536 };
/* So do those of a job of at least this many cheap rows, or starting a run would cost more than
 * its work, and kernels that take a row in each lane would go short. */
enum { SEVERAL_RUNS_ROWS = 2 * MAX_MERGED_ROWS };

typedef struct batch {
    td_model *model;
    const td_signature *signature;
    int subgraph;
    td_session *session;
    td_workspace *workspace;
    td_pool strings;
    td_tensor *inputs, *outputs; /* Of one run. */
} batch;

/* Consecutive rows of one job. */
typedef struct span {
    td_job *job;
    int64_t first, count;
} span;

/* Rows that wait to share a run. */
typedef struct merger {
    span spans[MAX_MERGED_ROWS];
    size_t count;
    int64_t rows;
} merger;

static int64_t row_count(const td_job *job) {
    return job->windows ? (int64_t)job->windows : job->inputs[0].shape.dims[0];
}

static size_t row_bytes(const td_tensor *tensor) {
    return td_shape_span(&tensor->shape, 1, tensor->shape.rank) * td_types[tensor->type].size;
}

/* For `rows` that share a run, or 1 for the inputs as they are. */
static td_status find_plan(batch *self, const td_tensor *inputs, int64_t rows, td_plan **plan,
                           td_error *error) {
    return td_plan_cache_get(&self->session->plans, &self->model->program, self->subgraph, inputs,
                             self->signature->has_fixed_batch ? rows : 0, plan, error);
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
                         td_job *job, td_error *error) {
    td_state *state = job ? job->state : NULL;
    td_state passing = {.parent = &self->model->initial_state};
    td_frame frame = {.program = &self->model->program,
                      .plans = &self->session->plans,
                      .workspace = self->workspace,
                      .state = state ? state : &passing,
                      .job = job && outputs == job->outputs ? job : NULL,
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
        execute(self, plan, job->inputs, job->outputs, job, job->error);
}

/* Copies rows of the run's outputs, from `from` on, to their job, whose outputs are made for its
 * first rows. */
static td_status deliver(batch *self, span to, int64_t from, int64_t rows_run) {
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
                           ", which does not stack with the others; %s",
                           self->signature->outputs[i].name, td_shape_text(&result->shape).text,
                           to.first,
                           to.job->windows ? "infer_stream answers each window alone"
                                           : "send one row at a time");
        if (!output->data) {
            TD_TRY(td_shape_check(&shape, error));
            *output = (td_tensor){result->name, result->type, shape, result->quant, NULL};
            size_t bytes = td_tensor_bytes(output), limit = self->model->program.limits.run_bytes;
            if (bytes > limit)
                return td_fail(error, TD_OVER_LIMIT,
                               "output '%s' takes %zu bytes; the limit is %zu",
                               self->signature->outputs[i].name, bytes, limit);
            TD_TRY(td_job_reserve(to.job, bytes));
            if (!(output->data = td_alloc_padded(bytes)))
                return td_fail_memory(error);
        }
        size_t bytes = row_bytes(result);
        memcpy((char *)output->data + (size_t)to.first * bytes,
               (const char *)result->data + (size_t)from * bytes, (size_t)to.count * bytes);
    }
    return TD_OK;
}

static void shape_inputs(batch *self, const td_job *job, int64_t rows) {
    for (int i = 0; i < self->signature->input_count; i++) {
        self->inputs[i] = (td_tensor){.type = job->inputs[i].type, .shape = job->inputs[i].shape};
        self->inputs[i].shape.dims[0] = rows;
    }
}

static void *span_data(span at, int input) {
    const td_tensor *tensor = &at.job->inputs[input];
    return tensor->data ? (char *)tensor->data + (size_t)at.first * row_bytes(tensor) : NULL;
}

static void run_row(batch *self, td_job *job, int64_t index) {
    span row = {job, index, 1};
    shape_inputs(self, job, 1);
    for (int i = 0; i < self->signature->input_count; i++)
        self->inputs[i].data = span_data(row, i);
    td_plan *plan;
    if (find_plan(self, self->inputs, 1, &plan, job->error) != TD_OK ||
        execute(self, plan, self->inputs, self->outputs, job, job->error) != TD_OK)
        return;
    deliver(self, row, 0, 1);
    td_free_tensors(self->outputs, self->signature->output_count);
}

static td_status take_window(batch *self, td_job *job, int64_t index) {
    for (int i = 0; i < self->signature->input_count; i++) {
        const td_port *port = &self->signature->inputs[i];
        td_tensor *input = &self->inputs[i];
        *input = job->inputs[i];
        if (!port->has_any_rank && input->shape.rank == port->shape.rank + 1) {
            input->data = span_data((span){job, index, 1}, i);
            input->shape.rank--;
            memmove(input->shape.dims, input->shape.dims + 1,
                    (size_t)input->shape.rank * sizeof(int64_t));
        }
        TD_TRY(td_port_check(port, input->type, &input->shape, job->error));
    }
    return TD_OK;
}

static void run_window(batch *self, td_job *job, int64_t index) {
    td_plan *plan;
    if (take_window(self, job, index) != TD_OK ||
        find_plan(self, self->inputs, 1, &plan, job->error) != TD_OK ||
        execute(self, plan, self->inputs, self->outputs, job, job->error) != TD_OK)
        return;
    for (int i = 0; i < self->signature->output_count; i++) {
        td_shape *shape = &self->outputs[i].shape;
        if (shape->rank == TD_MAX_RANK || (shape->rank && shape->dims[0] == 1))
            continue;
        memmove(shape->dims + 1, shape->dims, (size_t)shape->rank++ * sizeof(int64_t));
        shape->dims[0] = 1;
    }
    deliver(self, (span){job, index, 1}, 0, 1);
    td_free_tensors(self->outputs, self->signature->output_count);
}

/* The proof holds for any number of rows, but is made anew for each shape of one. */
static bool rows_keep_apart(batch *self, const td_job *job) {
    td_plan *single;
    td_error ignored;
    shape_inputs(self, job, 1);
    if (find_plan(self, self->inputs, 1, &single, &ignored) != TD_OK)
        return false;
    return td_plan_gives_rows(single) ||
           (self->model->rows_vouched && !self->signature->has_fixed_batch);
}

static bool gather_inputs(batch *self, const merger *waiting) {
    for (int i = 0; i < self->signature->input_count; i++) {
        size_t bytes = row_bytes(&self->inputs[i]);
        char *to = self->inputs[i].data = td_alloc_padded((size_t)waiting->rows * bytes);
        if (!to)
            return false;
        for (const span *at = waiting->spans; bytes && at < waiting->spans + waiting->count; at++)
            to = mempcpy(to, span_data(*at, i), (size_t)at->count * bytes);
    }
    return true;
}

/* A merged run makes its outputs before any job has its own. False if a job has failed. */
static bool reserve_ahead(const batch *self, const merger *waiting, const td_plan *plan) {
    size_t each = td_plan_output_bytes(plan, false) / (size_t)waiting->rows, bytes;
    for (const span *at = waiting->spans; at < waiting->spans + waiting->count; at++) {
        if (at->first || !td_size_mul(each, (size_t)row_count(at->job), &bytes) ||
            bytes > self->model->program.limits.run_bytes)
            continue;
        if (td_job_reserve(at->job, bytes) != TD_OK)
            return false;
        at->job->reserved_ahead = bytes;
    }
    return true;
}

static bool run_merged(batch *self, const merger *waiting) {
    if (!rows_keep_apart(self, waiting->spans[0].job))
        return false;
    td_error ignored;
    td_plan *plan;
    shape_inputs(self, waiting->spans[0].job, waiting->rows);
    bool has_run = find_plan(self, self->inputs, waiting->rows, &plan, &ignored) == TD_OK &&
                   reserve_ahead(self, waiting, plan) && gather_inputs(self, waiting) &&
                   execute(self, plan, self->inputs, self->outputs, NULL, &ignored) == TD_OK;
    td_free_tensors(self->inputs, self->signature->input_count);
    if (!has_run)
        return false;
    int64_t from = 0;
    for (const span *at = waiting->spans; at < waiting->spans + waiting->count; at++) {
        deliver(self, *at, from, waiting->rows);
        from += at->count;
    }
    td_free_tensors(self->outputs, self->signature->output_count);
    return true;
}

static void run_in_turn(batch *self, span rows) {
    if (row_count(rows.job) == 1 && !rows.job->windows && rows.job->error->status == TD_OK) {
        run_whole(self, rows.job);
        return;
    }
    for (int64_t r = 0; r < rows.count && rows.job->error->status == TD_OK; r++)
        (rows.job->windows ? run_window : run_row)(self, rows.job, rows.first + r);
}

/* If the rows fail together, running them in turn finds whose fault it was. */
static void flush(batch *self, merger *waiting) {
    if (waiting->rows < 2 || !run_merged(self, waiting))
        for (size_t i = 0; i < waiting->count; i++)
            run_in_turn(self, waiting->spans[i]);
    waiting->count = 0;
    waiting->rows = 0;
}

static bool have_rows_alike(const batch *self, const td_job *a, const td_job *b) {
    for (int i = 0; i < self->signature->input_count; i++)
        for (int axis = 1; axis < a->inputs[i].shape.rank; axis++)
            if (a->inputs[i].shape.dims[axis] != b->inputs[i].shape.dims[axis])
                return false;
    return true;
}

static int64_t run_growth(const batch *self, const td_job *job) {
    int64_t for_cost =
        row_count(job) >= SEVERAL_RUNS_ROWS ? self->signature->cheap_rows / MAX_MERGED_ROWS : 1;
    return TD_MAX((row_count(job) + MANY_ROWS - 1) / MANY_ROWS, for_cost);
}

static void merge(batch *self, merger *waiting, span rows) {
    int64_t most = MAX_MERGED_ROWS * run_growth(self, rows.job);
    if (waiting->count && (waiting->rows >= MAX_MERGED_ROWS ||
                           !have_rows_alike(self, waiting->spans[0].job, rows.job)))
        flush(self, waiting);
    while (rows.count && rows.job->error->status == TD_OK) {
        int64_t taken = TD_MIN(rows.count, most - waiting->rows);
        waiting->spans[waiting->count++] = (span){rows.job, rows.first, taken};
        waiting->rows += taken;
        rows.first += taken;
        rows.count -= taken;
        if (waiting->rows == most)
            flush(self, waiting);
    }
}

/* The first input that has not as many rows as input 0, or -1. */
static int odd_input(const batch *self, const td_job *job) {
    for (int i = 1; i < self->signature->input_count; i++)
        if (job->inputs[i].shape.dims[0] != row_count(job))
            return i;
    return -1;
}

/* Whether each input of a model with a fixed batch has a first size that its file declares. */
static bool is_as_declared(const batch *self, const td_job *job) {
    const td_subgraph *subgraph = &self->model->program.graph.subgraphs[self->subgraph];
    for (int i = 0; i < subgraph->input_count; i++)
        if (!(subgraph->values[subgraph->inputs[i]].free_axes & 1) &&
            job->inputs[i].shape.dims[0] != 1)
            return false;
    return true;
}

/* Says whether the job may run row by row. If not, and it has not failed, it runs whole. */
static bool divides_into_rows(batch *self, td_job *job) {
    const td_signature *signature = self->signature;
    if (!signature->takes_rows)
        return false;
    int odd = odd_input(self, job);
    bool has_rows = odd < 0 && row_count(job) > 0;
    if (has_rows && (row_count(job) == 1 || job->rows_done))
        return true;
    if (!signature->has_fixed_batch)
        return has_rows && rows_keep_apart(self, job);
    /* What the model itself makes of a request comes before the convenience of rows. */
    if (is_as_declared(self, job))
        return has_rows &&
               find_plan(self, job->inputs, 1, &(td_plan *){0}, &(td_error){0}) != TD_OK;
    if (!row_count(job))
        td_error_set(job->error, TD_INVALID, "input '%s' has no rows; expected at least one",
                     signature->inputs[0].name);
    else if (!has_rows)
        td_error_set(job->error, TD_INVALID,
                     "input '%s' has %" PRId64 " rows; expected %" PRId64 ", as '%s' has",
                     signature->inputs[odd].name, job->inputs[odd].shape.dims[0], row_count(job),
                     signature->inputs[0].name);
    return has_rows;
}

/* Strings are views of memory that ends with the call. */
static bool can_pause(const td_signature *signature) {
    for (int i = 0; i < signature->output_count; i++)
        if (signature->outputs[i].type == TD_STRING)
            return false;
    return true;
}

static void run_job(batch *self, merger *waiting, td_job *job) {
    for (int i = 0; !job->windows && i < self->signature->input_count; i++)
        if (td_port_check(&self->signature->inputs[i], job->inputs[i].type, &job->inputs[i].shape,
                          job->error) != TD_OK)
            return;
    if (!job->windows && !divides_into_rows(self, job)) {
        if (job->error->status == TD_OK)
            run_whole(self, job);
        job->rows_done = self->signature->takes_rows ? (size_t)TD_MAX(row_count(job), 1) : 1;
        return;
    }
    span rows = {job, (int64_t)job->rows_done, row_count(job) - (int64_t)job->rows_done};
    if (job->slice_rows && job->slice_rows < (size_t)rows.count && can_pause(self->signature))
        rows.count = TD_MIN(rows.count, (int64_t)job->slice_rows * run_growth(self, job));
    job->rows_done += (size_t)rows.count;
    job->has_finished = (int64_t)job->rows_done == row_count(job);
    if (self->signature->merges_rows && !job->state && !job->windows)
        merge(self, waiting, rows);
    else
        run_in_turn(self, rows);
}

static void run_jobs(batch *self, td_job *jobs, size_t job_count) {
    merger waiting;
    waiting.count = 0;
    waiting.rows = 0;
    for (td_job *job = jobs; job < jobs + job_count; job++)
        run_job(self, &waiting, job);
    flush(self, &waiting);
}

static void start_job(const td_signature *signature, td_job *job) {
    if (job->has_finished)
        job->rows_done = 0;
    for (int i = 0; !job->rows_done && i < signature->output_count; i++)
        job->outputs[i] = (td_tensor){0};
    job->has_finished = true;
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
    if (job->error->status != TD_OK) {
        td_free_tensors(job->outputs, signature->output_count);
        job->has_finished = true;
    }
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
        start_job(self.signature, &jobs[j]);
    }
    if (self.session && self.inputs) {
        self.outputs = self.inputs + input_count;
        run_jobs(&self, jobs, job_count);
        td_parallel_end(workspace);
    }
    for (size_t j = 0; j < job_count; j++)
        finish_job(self.signature, &jobs[j]);
    if (self.session)
        td_session_return(model, self.session);
    td_pool_clear(&self.strings);
    free(ports);
}
