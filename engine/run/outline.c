#include "engine/run/outline.h"

#include <stdlib.h>
#include <string.h>

#include "engine/formats/formats.h"
#include "engine/run/loaded.h"

static int by_name(const void *a, const void *b) {
    return strcmp(((const td_op_count *)a)->name, ((const td_op_count *)b)->name);
}

static int most_frequent_first(const void *a, const void *b) {
    const td_op_count *left = a, *right = b;
    return left->count == right->count ? by_name(a, b) : left->count < right->count ? 1 : -1;
}

static td_status count_ops(td_outline *self, const td_graph *graph, td_error *error) {
    size_t total = 0, kinds = 0;
    for (int g = 0; g < graph->subgraph_count; g++)
        total += (size_t)graph->subgraphs[g].node_count;
    td_op_count *ops = TD_POOL_NEW(&self->own.pool, td_op_count, total), *next = ops;
    if (!ops)
        return td_fail_memory(error);
    for (int g = 0; g < graph->subgraph_count; g++)
        for (int n = 0; n < graph->subgraphs[g].node_count; n++)
            *next++ = (td_op_count){graph->subgraphs[g].nodes[n].op_name, 1};
    qsort(ops, total, sizeof *ops, by_name);
    for (size_t i = 0; i < total; i++) {
        if (kinds && by_name(&ops[kinds - 1], &ops[i]) == 0)
            ops[kinds - 1].count++;
        else
            ops[kinds++] = ops[i];
    }
    qsort(ops, kinds, sizeof *ops, most_frequent_first);
    self->graph = graph;
    self->ops = ops;
    self->op_count = kinds;
    self->node_count = total;
    return TD_OK;
}

td_status td_outline_read(td_outline *self, const char *path, const td_limits *limits,
                          td_error *error) {
    *self = (td_outline){0};
    td_model_file source = {.limit = limits->model_bytes};
    TD_TRY(td_graph_read_path(&self->own, path, &source, error));
    /* The check says that something is unsupported only after all else has passed. */
    td_status status = td_graph_check(&self->own, error);
    return status == TD_OK || status == TD_UNSUPPORTED ? count_ops(self, &self->own, error)
                                                       : status;
}

/* Some models have no example that can be planned; they keep their declared shapes. */
static td_status plan_example(td_outline *self, td_model *model, td_error *error) {
    const td_signature *signature = model->info.signatures;
    const td_subgraph *subgraph = model->program.graph.subgraphs;
    td_tensor *inputs = TD_POOL_NEW(&self->own.pool, td_tensor, (size_t)signature->input_count);
    td_tensor *planned = TD_POOL_NEW(&self->own.pool, td_tensor, (size_t)subgraph->value_count);
    if (!inputs || !planned)
        return td_fail_memory(error);
    for (int i = 0; i < signature->input_count; i++)
        inputs[i] =
            (td_tensor){.type = signature->inputs[i].type, .shape = signature->inputs[i].example};
    td_plan *plan;
    td_status status = td_plan_new(&model->program, 0, inputs, 1, &plan, error);
    if (status != TD_OK)
        return status == TD_NO_MEMORY ? status : TD_OK;
    for (int v = 0; v < subgraph->value_count; v++) {
        planned[v] = subgraph->values[v].tensor;
        planned[v].type =
            plan->slots[v].storage == TD_DYNAMIC ? TD_UNTYPED : plan->slots[v].tensor.type;
        planned[v].shape = plan->slots[v].tensor.shape;
    }
    td_plan_free(plan);
    self->planned = planned;
    return TD_OK;
}

td_status td_outline_of(td_outline *self, td_model *model, td_error *error) {
    *self = (td_outline){0};
    TD_TRY(plan_example(self, model, error));
    return count_ops(self, &model->program.graph, error);
}

void td_outline_free(td_outline *self) {
    td_pool_clear(&self->own.pool);
    *self = (td_outline){0};
}

const td_tensor *td_outline_tensor(const td_outline *self, int subgraph, int value) {
    return subgraph == 0 && self->planned ? &self->planned[value]
                                          : &self->graph->subgraphs[subgraph].values[value].tensor;
}
