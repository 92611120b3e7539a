/* Loading and freeing a model. */
#include <stdlib.h>

#include "engine/formats/formats.h"
#include "engine/graph/known.h"
#include "engine/ops/linear/weight_format.h"
#include "engine/passes/passes.h"
#include "engine/run/execute.h"
#include "engine/run/loaded.h"
#include "engine/run/meaning.h"
#include "engine/run/parallel.h"
#include "engine/run/tier.h"

const td_model_options td_model_defaults = {
    .limits = {.model_bytes = (size_t)8 << 30,
               .run_bytes = (size_t)2 << 30,
               .loop_iterations = 1000000,
               .subgraph_depth = 32},
};

static td_tier tier_cap = TD_TIER_COUNT - 1;

td_tier td_tier_in_use(void) {
    return td_tier_up_to(tier_cap);
}

td_status td_engine_select_tier(const char *name, td_error *error) {
    td_tier cap = TD_TIER_COUNT - 1;
    if (name && name[0])
        TD_TRY(td_tier_named(name, &cap, error));
    tier_cap = cap;
    return TD_OK;
}

const char *td_engine_tier(void) {
    return td_tier_name(td_tier_in_use());
}

const char *td_engine_tiers(void) {
    return TD_TIER_NAMES;
}

bool td_engine_gains_from(td_precision precision) {
    return td_precision_pays(precision, td_tier_in_use());
}

td_session *td_session_take(td_model *model) {
    pthread_mutex_lock(&model->session_lock);
    td_session *session = model->idle_sessions;
    if (session)
        model->idle_sessions = session->next;
    pthread_mutex_unlock(&model->session_lock);
    return session ? session : calloc(1, sizeof *session);
}

void td_session_return(td_model *model, td_session *session) {
    pthread_mutex_lock(&model->session_lock);
    session->next = model->idle_sessions;
    model->idle_sessions = session;
    pthread_mutex_unlock(&model->session_lock);
}

td_state *td_state_new(const td_model *model) {
    return td_state_fork(&model->initial_state);
}

static td_status run_initialiser(td_model *model, td_session *session, int subgraph,
                                 td_error *error) {
    td_program *program = &model->program;
    td_plan *plan;
    TD_TRY(td_plan_cache_get(&session->plans, program, subgraph, NULL, 0, &plan, error));
    td_frame frame = {.program = program,
                      .plans = &session->plans,
                      .workspace = td_workspace_new(),
                      .state = &model->initial_state,
                      .strings = &program->graph.pool};
    td_status status =
        frame.workspace ? td_execute(&frame, plan, NULL, NULL, error) : td_fail_memory(error);
    td_workspace_free(frame.workspace);
    return status;
}

/* The subgraph that a CALL_ONCE node names, or -1. The operator itself refuses a bad one. */
static int initialiser_of(const td_graph *graph, const td_node *node) {
    const td_attr *attr = td_node_attr(node, "init_subgraph_index");
    if (!attr || attr->kind != TD_ATTR_INTS || attr->count != 1 || attr->ints[0] < 1 ||
        attr->ints[0] >= graph->subgraph_count)
        return -1;
    const td_subgraph *subgraph = &graph->subgraphs[attr->ints[0]];
    return subgraph->input_count || subgraph->output_count ? -1 : (int)attr->ints[0];
}

/* Runs the initialisers, and finds whether anything else writes state. */
static td_status make_initial_state(td_model *model, td_session *session, td_error *error) {
    td_graph *graph = &model->program.graph;
    bool *has_run = TD_POOL_NEW(&graph->pool, bool, (size_t)graph->subgraph_count);
    if (!has_run)
        return td_fail_memory(error);
    for (int g = 0; g < graph->subgraph_count; g++) {
        for (int n = 0; n < graph->subgraphs[g].node_count; n++) {
            int initialiser = initialiser_of(graph, &graph->subgraphs[g].nodes[n]);
            if (initialiser >= 0 && !has_run[initialiser]) {
                has_run[initialiser] = true;
                TD_TRY(run_initialiser(model, session, initialiser, error));
            }
        }
    }
    for (int g = 0; g < graph->subgraph_count; g++)
        for (int n = 0; !has_run[g] && n < graph->subgraphs[g].node_count; n++)
            if (graph->subgraphs[g].nodes[n].op->flags & TD_OP_WRITES_STATE)
                model->info.is_stateful = true;
    return TD_OK;
}

static size_t count_float_weights(const td_graph *graph) {
    size_t count = 0;
    for (int g = 0; g < graph->subgraph_count; g++) {
        const td_subgraph *subgraph = &graph->subgraphs[g];
        for (int n = 0; n < subgraph->node_count; n++) {
            const td_node *node = &subgraph->nodes[n];
            const td_tensor *weights =
                node->op->traits & TD_OP_LAYER
                    ? td_known_constant(subgraph, node->inputs[TD_LAYER_WEIGHTS], ~0u)
                    : NULL;
            if (weights && (td_types[weights->type].is_float || weights->quant.block))
                count += td_tensor_count(weights);
        }
    }
    return count;
}

static td_status build(td_model *model, td_error *error) {
    td_program *program = &model->program;
    TD_TRY(td_graph_check(&program->graph, error));
    TD_TRY(td_graph_find_meanings(&program->graph, error));
    td_graph_infer(&program->graph);
    TD_TRY(td_passes_run(program, error));
    TD_TRY(td_program_start_sharing(program, error));
    td_session *session = td_session_take(model);
    if (!session)
        return td_fail_memory(error);
    td_status status = make_initial_state(model, session, error);
    if (status == TD_OK)
        status = td_model_describe_signatures(model, session, error);
    td_session_return(model, session);
    model->info.format = program->graph.format;
    model->info.properties = program->graph.metadata.properties;
    model->info.property_count = program->graph.metadata.property_count;
    model->info.float_weights = count_float_weights(&program->graph);
    model->program.is_loaded = true;
    model->info.weight_bytes =
        program->graph.pool.bytes + program->shared_pool.bytes - program->released_bytes;
    return status;
}

static td_status begin_load(const td_model_options *options, td_model **model, td_error *error) {
    td_model *self = *model = calloc(1, sizeof *self);
    if (!self)
        return td_fail_memory(error);
    pthread_mutex_init(&self->session_lock, NULL);
    pthread_mutex_init(&self->program.shared_lock, NULL);
    self->program.tier = td_tier_in_use();
    self->program.exact = options->exact;
    td_precision asked = self->info.precision_asked = (td_precision)options->precision;
    self->program.precision = self->info.precision =
        options->forces_precision || td_engine_gains_from(asked) ? asked : TD_PRECISION_FP32;
    self->program.limits = options->limits;
    self->rows_vouched = options->independent_rows;
    self->no_batch_axis = options->no_batch_axis;
    return td_passes_enabled(options->disabled_passes, &self->program.passes, error);
}

static td_status end_load(td_status status, td_model **model) {
    if (status != TD_OK) {
        td_model_free(*model);
        *model = NULL;
    }
    return status;
}

static td_status build_from_path(td_model *model, const char *path, const td_model_options *options,
                                 td_error *error) {
    td_model_file source = {.limit = options->limits.model_bytes,
                            .omits_head = options->omits_head,
                            .classes = options->classes,
                            .overridable = options->overridable,
                            .overridable_count = options->overridable_count};
    TD_TRY(td_graph_read_path(&model->program.graph, path, &source, error));
    return build(model, error);
}

static td_status build_from_bytes(td_model *model, const void *bytes, size_t size,
                                  td_error *error) {
    td_program *program = &model->program;
    TD_TRY(td_program_afford(program, size, error));
    td_model_file source = {td_pool_string(&program->graph.pool, bytes, size), size,
                            .limit = program->limits.model_bytes};
    if (!source.data)
        return td_fail_memory(error);
    TD_TRY(td_graph_read(&program->graph, &source, error));
    return build(model, error);
}

td_status td_model_load(const char *path, const td_model_options *options, td_model **model,
                        td_error *error) {
    td_status status = begin_load(options, model, error);
    return end_load(status == TD_OK ? build_from_path(*model, path, options, error) : status,
                    model);
}

td_status td_model_load_bytes(const void *bytes, size_t size, const td_model_options *options,
                              td_model **model, td_error *error) {
    td_status status = begin_load(options, model, error);
    return end_load(status == TD_OK ? build_from_bytes(*model, bytes, size, error) : status, model);
}

void td_model_free(td_model *model) {
    if (!model)
        return;
    while (model->idle_sessions) {
        td_session *session = model->idle_sessions;
        model->idle_sessions = session->next;
        td_plan_cache_clear(&session->plans);
        free(session);
    }
    td_state_clear(&model->initial_state);
    td_pool_clear(&model->program.shared_pool);
    td_pool_clear(&model->program.graph.pool);
    pthread_mutex_destroy(&model->program.shared_lock);
    pthread_mutex_destroy(&model->session_lock);
    free(model);
}

const td_model_info *td_model_describe(const td_model *model) {
    return &model->info;
}
