#include "server/cli/profile.h"

#include <inttypes.h>
#include <stdlib.h>

#include "api/json/writer.h"
#include "base/text.h"
#include "server/cli/terminal.h"

/* The figures are totals for one run, in which a loop or several rows may call a step often. */
typedef struct step {
    int subgraph, index;
    const char *op, *kernel, *output;
    td_type type;
    td_shape shape;
    uint64_t calls, macs, bytes, ns;
    uint64_t *times; /* By run. NULL for a step that never ran, or ran as part of another. */
} step;

/* Element `index` of an array that grows with zeros. NULL when memory is short. */
static void *element(td_buffer *array, int index, size_t size) {
    size_t end = ((size_t)index + 1) * size, missing = end > array->size ? end - array->size : 0;
    char *room = td_buffer_reserve(array, missing);
    if (!room)
        return NULL;
    memset(room, 0, missing);
    td_buffer_commit(array, missing);
    return array->data + end - size;
}

/* The step that ran next in order after `last`, or the first for NULL. NULL at the end. */
static step *next_step(const td_profile *self, const step *last) {
    const td_buffer *subgraphs = (const td_buffer *)self->subgraphs.data;
    size_t g = last ? (size_t)last->subgraph : 0, s = last ? (size_t)last->index + 1 : 0;
    for (; g < self->subgraphs.size / sizeof *subgraphs; g++, s = 0)
        for (step *steps = (step *)subgraphs[g].data; s < subgraphs[g].size / sizeof *steps; s++)
            if (steps[s].times)
                return &steps[s];
    return NULL;
}

static bool init_step(td_profile *self, step *row, const td_step_report *report) {
    const td_tensor *output = report->output_count ? report->outputs[0] : &(td_tensor){.name = ""};
    *row = (step){
        .subgraph = report->subgraph,
        .index = report->index,
        .op = td_pool_format(&self->pool, "%s", report->op),
        .kernel = td_pool_format(&self->pool, "%s", report->kernel),
        .output = output->name,
        .type = output->type,
        .shape = output->shape,
        .times = TD_POOL_NEW(&self->pool, uint64_t, self->run_count),
    };
    return row->op && row->kernel && row->times;
}

static void observe(void *context, const td_step_report *report) {
    td_profile *self = context;
    td_buffer *steps = element(&self->subgraphs, report->subgraph, sizeof *steps);
    step *row = steps ? element(steps, report->index, sizeof *row) : NULL;
    if (!row || (!row->times && !init_step(self, row, report))) {
        self->failed = true;
        return;
    }
    row->times[self->run] += report->ns;
    row->calls++;
    row->macs += report->macs;
    row->bytes += report->bytes;
    self->entry = report->subgraph; /* The last report of a run comes from its top level. */
}

static int rising(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

void td_sort_times(uint64_t *ns, size_t count) {
    qsort(ns, count, sizeof *ns, rising);
}

td_status td_profile_take(td_profile *self, td_loaded_model *loaded, const td_tensor *inputs,
                          size_t runs, td_error *error) {
    self->run_count = runs;
    td_status status = TD_OK;
    td_workspace_observe(loaded->workspace, observe, self);
    for (self->run = 0; status == TD_OK && self->run < runs; self->run++)
        status = td_loaded_model_run(loaded, inputs, error);
    td_workspace_observe(loaded->workspace, NULL, NULL);
    if (status != TD_OK || self->failed)
        return self->failed ? td_fail_memory(error) : status;
    for (step *row = NULL; (row = next_step(self, row));) {
        td_sort_times(row->times, runs);
        row->ns = row->times[(runs - 1) / 2];
        row->calls = td_divide_up(row->calls, self->run_count);
        row->macs /= self->run_count;
        row->bytes /= self->run_count;
        self->total_ns += row->subgraph == self->entry ? row->ns : 0;
    }
    return TD_OK;
}

static double ratio(uint64_t part, uint64_t whole) {
    return whole ? (double)part / (double)whole : 0;
}

static void add_figures(td_table *table, const td_profile *self, const step *row) {
    td_table_cell(table, "%" PRIu64, row->calls);
    td_table_cell(table, "%.1f", (double)row->ns / 1e3);
    td_table_cell(table, "%.1f%%", 100 * ratio(row->ns, self->total_ns));
    td_table_cell(table, row->macs ? "%.1f" : "", 2 * ratio(row->macs, row->ns));
    td_table_cell(table, "%s", row->bytes ? td_bytes_text(row->bytes).text : "");
    td_table_cell(table, row->bytes ? "%.1f" : "", ratio(row->bytes, row->ns));
}

static int slowest_first(const void *a, const void *b) {
    return rising(&((const step *)b)->ns, &((const step *)a)->ns);
}

static td_status print_totals(const td_profile *self, td_error *error) {
    td_buffer totals = {0};
    int count = 0;
    for (const step *row = NULL; (row = next_step(self, row));) {
        int kind = 0;
        while (kind < count && strcmp(((step *)totals.data)[kind].op, row->op) != 0)
            kind++;
        step *total = element(&totals, kind, sizeof *total);
        if (!total)
            break;
        count += kind == count;
        total->op = row->op;
        total->calls += row->calls;
        total->macs += row->macs;
        total->bytes += row->bytes;
        total->ns += row->ns;
    }
    td_table table = {.columns = "lrrrrrr", .cells.failed = totals.failed};
    td_table_titles(&table, "operator|calls|us|share|GOP/s|moved|GB/s");
    if (totals.data)
        qsort(totals.data, (size_t)count, sizeof(step), slowest_first);
    for (int kind = 0; totals.data && kind < count; kind++) {
        const step *total = (step *)totals.data + kind;
        td_table_cell(&table, "%s", total->op);
        add_figures(&table, self, total);
    }
    td_buffer_free(&totals);
    return td_table_print(&table, error);
}

td_status td_profile_print(const td_profile *self, td_error *error) {
    td_table table = {.columns = "rlllrrrrrr"};
    td_table_titles(&table, "step|operator|kernel|output|calls|us|share|GOP/s|moved|GB/s");
    for (const step *row = NULL; (row = next_step(self, row));) {
        if (row->subgraph == self->entry)
            td_table_cell(&table, "%d", row->index);
        else
            td_table_cell(&table, "%d:%d", row->subgraph, row->index);
        td_table_cell(&table, "%s", row->op);
        td_table_cell(&table, "%s", row->kernel);
        td_table_cell(&table, row->type == TD_UNTYPED ? "" : "%s %s", td_types[row->type].name,
                      td_shape_text(&row->shape).text);
        add_figures(&table, self, row);
    }
    printf("\nSteps (medians of %zu runs)\n", self->run_count);
    TD_TRY(td_table_print(&table, error));
    puts("\nBy operator");
    return print_totals(self, error);
}

void td_profile_write(const td_profile *self, td_buffer *out) {
    TD_WRITE(out, "[");
    for (const step *row = NULL; (row = next_step(self, row));) {
        td_buffer_format(out, "{\"subgraph\":%d,\"step\":%d,\"op\":", row->subgraph, row->index);
        td_json_text(out, row->op);
        TD_WRITE(out, ",\"kernel\":");
        td_json_text(out, row->kernel);
        TD_WRITE(out, ",");
        td_json_tensor_members(out, row->output, row->type, &row->shape);
        td_buffer_format(out,
                         ",\"calls\":%" PRIu64 ",\"ms\":%.6f,\"share\":%.6f,\"macs\":%" PRIu64
                         ",\"gops\":%.6g,\"bytes\":%" PRIu64 "},",
                         row->calls, (double)row->ns / 1e6, ratio(row->ns, self->total_ns),
                         row->macs, 2 * ratio(row->macs, row->ns), row->bytes);
    }
    td_json_close(out, ']');
}

void td_profile_free(td_profile *self) {
    td_buffer *subgraphs = (td_buffer *)self->subgraphs.data;
    for (size_t g = 0; g < self->subgraphs.size / sizeof *subgraphs; g++)
        td_buffer_free(&subgraphs[g]);
    td_buffer_free(&self->subgraphs);
    td_pool_clear(&self->pool);
}
