/* What a model's entry points take and give, found by planning them: which output sizes follow
 * the request, whether the first axis counts rows, and whether merging rows pays. */
#include <string.h>

#include "engine/graph/known.h"
#include "engine/run/execute.h"
#include "engine/run/loaded.h"
#include "engine/run/ports.h"

#define DEFAULT_NAME "serving_default"

/* Merging rows saves reading the weights again, which matters only if a row uses each few times. */
enum { MERGE_BELOW_USES_PER_WEIGHT = 24 };

/* A run of this many multiply-adds, or bytes of tensors, takes about a millisecond at worst. */
enum { BRIEF_RUN_COST = 4 << 20, MOST_CHEAP_ROWS = 1024 };

/* A tiny run has at most this many steps, multiply-adds and bytes of tensors. */
enum { TINY_RUN_STEPS = 64, TINY_RUN_MACS = 1 << 20, TINY_RUN_BYTES = 64 << 10 };
/* Of which so many are outputs, since those are then encoded. */
enum { TINY_OUTPUT_BYTES = 4 << 10 };

/* Bounds the plans that are tried before a free first axis is taken to be fixed at 1. */
enum { MAX_ATTEMPTS = 8 };

/* Tried for free axes after the declared size, which is often a 1 that no window fits into. */
static const int64_t trial_sizes[] = {0, 64, 224, 7};

typedef struct analysis {
    td_model *model;
    td_session *session;
    int subgraph;
    td_port *inputs, *outputs;
    td_signature *signature;
    td_tensor *trial; /* One per input. */
    int free_inputs;  /* How many have a free first axis. */
    td_error *error;
} analysis;

static td_status plan_trial(analysis *self, int64_t merged_rows, td_plan **plan) {
    return td_plan_cache_get(&self->session->plans, &self->model->program, self->subgraph,
                             self->trial, merged_rows, plan, self->error);
}

/* Sets the free axes from `first_axis` on to `size`, unless it is 0. Says whether there are any. */
static bool set_trial(analysis *self, int first_axis, int64_t size) {
    bool any = false;
    for (int i = 0; i < self->signature->input_count; i++) {
        const td_port *port = &self->inputs[i];
        self->trial[i] = (td_tensor){.type = port->type, .shape = port->example};
        for (int axis = first_axis; axis < port->shape.rank; axis++) {
            any |= port->shape.dims[axis] == TD_ANY_SIZE;
            if (size && port->shape.dims[axis] == TD_ANY_SIZE)
                self->trial[i].shape.dims[axis] = size;
        }
    }
    return any;
}

static void free_all_axes(td_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dims[axis] = TD_ANY_SIZE;
}

static bool has_only_rows_free(const td_port *port) {
    for (int axis = 1; axis < port->shape.rank; axis++)
        if (port->shape.dims[axis] == TD_ANY_SIZE)
            return false;
    return !port->has_any_rank && port->type != TD_STRING;
}

static bool is_tiny(const analysis *self, const td_plan *plan) {
    bool is = plan->step_count <= TINY_RUN_STEPS && plan->macs <= TINY_RUN_MACS &&
              !plan->has_deferred && !plan->has_variables;
    size_t output_bytes = td_plan_output_bytes(plan, false);
    for (int s = 0; is && s < plan->step_count; s++)
        is = plan->steps[s].action.part || plan->steps[s].action.is_view;
    for (int i = 0; is && i < self->signature->input_count; i++)
        is = has_only_rows_free(&self->inputs[i]);
    for (int i = 0; is && i < self->signature->output_count; i++)
        is = td_plan_output(plan, i)->tensor.type != TD_STRING;
    return is && output_bytes <= TINY_OUTPUT_BYTES &&
           plan->arena_bytes + output_bytes <= TINY_RUN_BYTES;
}

static void adopt_example(analysis *self, const td_plan *plan) {
    self->signature->is_tiny = is_tiny(self, plan);
    for (int i = 0; i < self->signature->input_count; i++)
        self->inputs[i].example = self->trial[i].shape;
    for (int i = 0; i < self->signature->output_count; i++) {
        const td_slot *slot = td_plan_output(plan, i);
        td_port *port = &self->outputs[i];
        if (slot->storage != TD_DYNAMIC) {
            port->type = slot->tensor.type;
            port->quant = slot->tensor.quant;
            port->shape = port->example = slot->tensor.shape;
        }
    }
    if (self->signature == self->model->info.signatures) {
        self->model->info.macs = plan->macs;
        self->model->info.arena_bytes = plan->arena_bytes + plan->scratch_bytes;
    }
}

static void free_axes_that_differ(analysis *self, const td_plan *plan) {
    for (int i = 0; i < self->signature->output_count; i++) {
        const td_slot *slot = td_plan_output(plan, i);
        td_shape *shape = &self->outputs[i].shape;
        for (int axis = 0; slot->storage != TD_DYNAMIC && axis < shape->rank; axis++)
            if (shape->rank != slot->tensor.shape.rank ||
                shape->dims[axis] != slot->tensor.shape.dims[axis])
                shape->dims[axis] = TD_ANY_SIZE;
    }
}

static bool all_lead_with_one(const td_port *ports, int count) {
    for (int i = 0; i < count; i++)
        if (ports[i].example.rank == 0 || ports[i].example.dims[0] != 1)
            return false;
    return count > 0;
}

static bool is_fixed_at_one(const analysis *self) {
    return !self->free_inputs && all_lead_with_one(self->inputs, self->signature->input_count);
}

/* Whether the example has real sizes for its free axes, and inference confirms each size that it
 * gave the outputs, but that of the rows. More trials would then only pack weights for sizes that
 * may never come. */
static bool example_suffices(const analysis *self) {
    for (int i = 0; i < self->signature->input_count; i++)
        for (int axis = 1; axis < self->inputs[i].shape.rank; axis++)
            if (self->inputs[i].shape.dims[axis] == TD_ANY_SIZE &&
                self->inputs[i].example.dims[axis] <= 1)
                return false;
    const td_subgraph *subgraph = &self->model->program.graph.subgraphs[self->subgraph];
    for (int i = 0; i < subgraph->output_count; i++) {
        td_shape known = td_known_shape(subgraph, subgraph->outputs[i]);
        known.dims[0] = 1;
        if (known.rank < 1 || !td_shape_equal(&known, &self->outputs[i].example))
            return false;
    }
    return true;
}

/* Finds example shapes that can be planned, and which output axes follow the other free axes. */
static td_status explore_shapes(analysis *self, int first_axis, bool *has_example) {
    td_error first_error = {TD_OK, ""};
    int planned = *has_example;
    bool has_free_axes = set_trial(self, first_axis, 0);
    for (size_t t = *has_example; t < (has_free_axes ? TD_COUNT_OF(trial_sizes) : 1); t++) {
        set_trial(self, first_axis, trial_sizes[t]);
        td_plan *plan;
        td_status status = plan_trial(self, is_fixed_at_one(self), &plan);
        if (status == TD_OK)
            (planned++ ? free_axes_that_differ : adopt_example)(self, plan);
        else if (status == TD_NO_MEMORY || status == TD_UNSUPPORTED || !has_free_axes)
            return status;
        else if (first_error.status == TD_OK)
            first_error = *self->error;
        if (t == 0 && planned && first_axis == 1 && example_suffices(self))
            has_free_axes = false;
    }
    *has_example = planned > 0;
    for (int i = 0; has_free_axes && planned < 2 && i < self->signature->output_count; i++) {
        if (self->outputs[i].type == TD_UNTYPED && !planned) {
            *self->error = first_error;
            return first_error.status;
        }
        free_all_axes(&self->outputs[i].shape);
    }
    return TD_OK;
}

/* Sizes for the free first axes, and for the other free axes unless that is 0. */
typedef struct attempt {
    int64_t first, others;
} attempt;

/* Adds each size to which a step of the plan for one row broadcasts a computed axis of 1. */
static size_t add_broadcast_sizes(const td_plan *single, attempt *attempts, size_t count) {
    for (const td_step *step = single->steps; step < single->steps + single->step_count; step++) {
        const td_node *node = step->node;
        for (int i = 0; !step->is_deferred && node->output_count && i < node->input_count; i++) {
            const td_slot *input = td_slot_of(step->inputs[i]);
            if (!input || input->storage == TD_CONSTANT)
                continue;
            for (int back = 1; back <= input->tensor.shape.rank && count < MAX_ATTEMPTS; back++) {
                int64_t size = td_known_size(&step->outputs[0]->shape, -back);
                bool is_new = size > 2 && td_known_size(&input->tensor.shape, -back) == 1;
                for (size_t a = 0; a < count; a++)
                    is_new &= attempts[a].first != size;
                if (is_new)
                    attempts[count++] = (attempt){size, 0};
            }
        }
    }
    return count;
}

/* Whether the graph, as it is written, can take more than one along its free first axes. Such an
 * axis may have to match another free one, or a size that it is broadcast to. */
static td_status takes_several(analysis *self, const td_plan *single, bool *does) {
    attempt attempts[MAX_ATTEMPTS] = {{2, 0}, {2, 2}};
    size_t count = add_broadcast_sizes(single, attempts, 2);
    *does = false;
    for (size_t a = 0; a < count && !*does; a++) {
        set_trial(self, 1, attempts[a].others);
        for (int i = 0; i < self->signature->input_count; i++)
            if (self->inputs[i].shape.dims[0] == TD_ANY_SIZE)
                self->trial[i].shape.dims[0] = attempts[a].first;
        td_plan *plan;
        td_status status = plan_trial(self, 0, &plan);
        if (status == TD_NO_MEMORY)
            return status;
        *does = status == TD_OK;
    }
    return TD_OK;
}

static bool merging_pays(const td_plan *single) {
    return single->macs <= (uint64_t)single->weight_count * MERGE_BELOW_USES_PER_WEIGHT;
}

/* The example's cost is every row's only if no other axis is free. */
static int count_cheap_rows(analysis *self, const td_plan *single) {
    if (!self->signature->merges_rows || !td_plan_gives_rows(single) || set_trial(self, 1, 0))
        return 0;
    uint64_t cost = single->macs + single->arena_bytes;
    for (int i = 0; i < self->signature->input_count; i++)
        cost += td_tensor_bytes(&self->trial[i]);
    for (int i = 0; i < self->signature->output_count; i++)
        cost += td_tensor_bytes(&td_plan_output(single, i)->tensor);
    int rows = MOST_CHEAP_ROWS;
    while (rows && cost > BRIEF_RUN_COST / (uint64_t)rows)
        rows /= 2;
    return rows;
}

/* Each row is then a request that the model takes, so running them in turn needs no proof. */
static td_status adopt_fixed_batch(analysis *self) {
    td_signature *signature = self->signature;
    td_plan *single;
    set_trial(self, 0, 0);
    TD_TRY(plan_trial(self, 1, &single));
    for (int i = 0; self->free_inputs < signature->input_count && i < signature->output_count; i++)
        if (td_plan_output(single, i)->storage == TD_DYNAMIC &&
            self->outputs[i].shape.dims[0] == TD_ANY_SIZE)
            return TD_OK;
    signature->takes_rows = signature->has_fixed_batch = true;
    signature->merges_rows = td_plan_gives_rows(single) && merging_pays(single);
    signature->cheap_rows = count_cheap_rows(self, single);
    return TD_OK;
}

static bool are_declared_one_row(const analysis *self) {
    for (int i = 0; i < self->signature->output_count; i++)
        if (self->outputs[i].shape.rank < 1 || self->outputs[i].shape.dims[0] != 1)
            return false;
    return is_fixed_at_one(self);
}

/* For a model whose inputs and outputs all lead with 1 in the example. */
static td_status explore_rows(analysis *self) {
    td_signature *signature = self->signature;
    if (!self->free_inputs)
        return adopt_fixed_batch(self);
    td_plan *single;
    set_trial(self, 0, 0);
    TD_TRY(plan_trial(self, 0, &single));
    bool is_proved = td_plan_gives_rows(single), pays = merging_pays(single), is_free = true;
    /* Converters declare a batch free, and leave it fixed at 1 in their constants. */
    if (!is_proved)
        TD_TRY(takes_several(self, single, &is_free));
    bool is_partly_fixed = self->free_inputs < signature->input_count;
    if (!is_free || (is_partly_fixed && is_proved))
        return adopt_fixed_batch(self);
    signature->takes_rows =
        !is_partly_fixed && !self->model->no_batch_axis && (is_proved || self->model->rows_vouched);
    signature->merges_rows = signature->takes_rows && pays;
    signature->cheap_rows = is_proved ? count_cheap_rows(self, single) : 0;
    return TD_OK;
}

/* Looks for an example in which all inputs of free rank have the same one. */
static td_status try_ranks(analysis *self) {
    static const int ranks[] = {1, 2, 3, 4, 5, 0};
    td_status status = TD_INVALID;
    for (size_t t = 0; status != TD_OK && status != TD_NO_MEMORY && t < TD_COUNT_OF(ranks); t++) {
        set_trial(self, 0, 0);
        for (int i = 0; i < self->signature->input_count; i++)
            if (self->inputs[i].has_any_rank)
                self->trial[i].shape = (td_shape){ranks[t], {1, 1, 1, 1, 1}};
        td_plan *plan;
        if ((status = plan_trial(self, 0, &plan)) == TD_OK)
            adopt_example(self, plan);
    }
    return status;
}

/* No axis counts rows then, and the outputs have what holds for every rank. */
static td_status explore_any_rank(analysis *self) {
    const td_subgraph *subgraph = &self->model->program.graph.subgraphs[self->subgraph];
    td_status status = try_ranks(self);
    if (status == TD_NO_MEMORY || status == TD_UNSUPPORTED)
        return status;
    for (int i = 0; i < self->signature->output_count; i++) {
        td_port *port = &self->outputs[i];
        td_shape known = td_known_shape(subgraph, subgraph->outputs[i]);
        port->has_any_rank = known.rank == TD_ANY_RANK;
        port->shape = port->has_any_rank ? TD_SHAPE(TD_ANY_SIZE) : known;
    }
    return TD_OK;
}

static td_status check_port_types(const td_port *ports, int count, const char *role,
                                  td_error *error) {
    for (int i = 0; i < count; i++) {
        if (ports[i].type == TD_UNTYPED)
            return td_fail(error, TD_INVALID, "%s '%s' needs a declared type", role, ports[i].name);
        if (ports[i].type == TD_RESOURCE)
            return td_fail(error, TD_UNSUPPORTED, "%s '%s' is a resource, which cannot be sent",
                           role, ports[i].name);
    }
    return TD_OK;
}

static td_status explore(analysis *self) {
    td_signature *signature = self->signature;
    TD_TRY(check_port_types(self->inputs, signature->input_count, "input", self->error));
    for (int i = 0; i < signature->input_count; i++) {
        if (self->inputs[i].has_any_rank) {
            TD_TRY(explore_any_rank(self));
            return check_port_types(self->outputs, signature->output_count, "output", self->error);
        }
    }
    for (int i = 0; i < signature->input_count; i++)
        self->free_inputs +=
            self->inputs[i].shape.rank && self->inputs[i].shape.dims[0] == TD_ANY_SIZE;
    bool may_take_rows = all_lead_with_one(self->inputs, signature->input_count);
    bool has_example = false, is_declared_one_row = are_declared_one_row(self);
    if (may_take_rows) {
        td_status status = explore_shapes(self, 1, &has_example);
        if (status != TD_OK && (status != TD_INVALID || !set_trial(self, 0, 0)))
            return status;
    }
    if (has_example && all_lead_with_one(self->outputs, signature->output_count))
        TD_TRY(explore_rows(self));
    else if (!has_example && is_declared_one_row) /* No trial size suits its other free axes. */
        signature->takes_rows = signature->has_fixed_batch = true;
    if (!signature->takes_rows)
        TD_TRY(explore_shapes(self, 0, &has_example));
    for (int i = 0; signature->takes_rows && i < signature->input_count; i++)
        self->inputs[i].shape.dims[0] = TD_ANY_SIZE;
    for (int i = 0; signature->takes_rows && i < signature->output_count; i++)
        self->outputs[i].shape.dims[0] = TD_ANY_SIZE;
    return check_port_types(self->outputs, signature->output_count, "output", self->error);
}

static td_status add_signature(td_model *model, td_session *session,
                               const td_graph_signature *entry, td_signature *signatures,
                               td_error *error) {
    td_graph *graph = &model->program.graph;
    const td_subgraph *subgraph = &graph->subgraphs[entry->subgraph];
    td_metadata metadata = entry->subgraph == 0 ? graph->metadata : (td_metadata){0};
    analysis self = {
        .model = model,
        .session = session,
        .subgraph = entry->subgraph,
        .inputs = td_ports_new(graph, subgraph, subgraph->inputs, subgraph->input_count, "input",
                               entry->input_names, metadata.inputs),
        .outputs = td_ports_new(graph, subgraph, subgraph->outputs, subgraph->output_count,
                                "output", entry->output_names, metadata.outputs),
        .signature = &signatures[model->info.signature_count],
        .trial = TD_POOL_NEW(&graph->pool, td_tensor, (size_t)subgraph->input_count),
        .error = error,
    };
    if (!self.inputs || !self.outputs || !self.trial)
        return td_fail_memory(error);
    for (int i = 0; subgraph->meanings && i < subgraph->output_count; i++)
        self.outputs[i].meaning = subgraph->meanings[i];
    TD_TRY(td_program_afford(&model->program, 0, error));
    *self.signature = (td_signature){
        .name = entry->name && entry->name[0] ? entry->name : DEFAULT_NAME,
        .inputs = self.inputs,
        .outputs = self.outputs,
        .input_count = subgraph->input_count,
        .output_count = subgraph->output_count,
    };
    model->entry_subgraphs[model->info.signature_count++] = entry->subgraph;
    return explore(&self);
}

/* The one that TensorFlow runs when none is named, or else that of the first subgraph. */
static const td_graph_signature *default_signature(const td_graph *graph) {
    static const td_graph_signature unnamed = {0};
    const td_graph_signature *found = &unnamed;
    for (int i = 0; i < graph->signature_count; i++) {
        const td_graph_signature *at = &graph->signatures[i];
        if (at->name && strcmp(at->name, DEFAULT_NAME) == 0)
            return at;
        if (at->subgraph == 0 && found == &unnamed)
            found = at;
    }
    return found;
}

td_status td_model_describe_signatures(td_model *model, td_session *session, td_error *error) {
    td_graph *graph = &model->program.graph;
    size_t most = (size_t)graph->signature_count + 1;
    td_signature *signatures = TD_POOL_NEW(&graph->pool, td_signature, most);
    model->entry_subgraphs = TD_POOL_NEW(&graph->pool, int, most);
    if (!signatures || !model->entry_subgraphs)
        return td_fail_memory(error);
    model->info.signatures = signatures;

    const td_graph_signature *first = default_signature(graph);
    TD_TRY(add_signature(model, session, first, signatures, error));
    for (int i = 0; i < graph->signature_count; i++)
        if (&graph->signatures[i] != first)
            TD_TRY(add_signature(model, session, &graph->signatures[i], signatures, error));
    return TD_OK;
}
