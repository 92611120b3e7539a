/* A plan: one subgraph on one set of input shapes, as a flat list of steps over one arena. Private
 * to the engine. A run writes pointers into it, so it belongs to one thread at a time; what is
 * large, the packed weights, is shared through the program. */
#ifndef TD_ENGINE_PLAN_PLAN_H
#define TD_ENGINE_PLAN_PLAN_H

#include "engine/plan/step.h"

typedef struct td_plan {
    td_pool pool;
    td_scope scope;
    int subgraph_index;
    td_slot *slots;
    td_step *steps;
    int step_count;
    td_slot **placed; /* Those whose data a run has to point into its arena or outputs. */
    int placed_count;
    size_t arena_bytes, scratch_bytes;
    size_t lane_bytes; /* If not 0, in place of `arena_bytes` when threads share the run. */
    uint64_t macs;
    size_t weight_count; /* Constant elements that feed those multiplications. */
    bool has_variables, has_deferred, has_long_step;

    /* For N copies of these inputs joined along their first axes, whatever each holds, it is proved
     * that the outputs are those of the N, joined likewise. Unless the plan merges rows, an input
     * whose first axis is fixed is taken to stay as it is. */
    bool keeps_rows_apart;
    bool is_running;
} td_plan;

/* Only the types and shapes of `inputs` are read. `merged_rows` is 0 for the graph as it is
 * written; see td_prep. */
td_status td_plan_new(td_program *program, int subgraph, const td_tensor *inputs,
                      int64_t merged_rows, td_plan **plan, td_error *error);
void td_plan_free(td_plan *plan);

static inline td_slot *td_plan_input(const td_plan *plan, int index) {
    return &plan->slots[plan->scope.subgraph->inputs[index]];
}

static inline td_slot *td_plan_output(const td_plan *plan, int index) {
    return &plan->slots[plan->scope.subgraph->outputs[index]];
}

/* Decides which slots share memory, and gives the rest offsets in the arena. */
td_status td_plan_place(td_plan *plan, td_error *error);

/* The plans that one thread has made for a model, most recently used first. Those that run cannot
 * be dropped, so there is room for one more at each level of subgraphs. */
enum { TD_CACHED_PLANS = 64, TD_MOST_PLANS = TD_CACHED_PLANS + 256 };

typedef struct td_plan_cache {
    td_plan *plans[TD_MOST_PLANS];
    int count;
} td_plan_cache;

/* Finds or makes a plan that is not running. It stays valid while it runs, and otherwise until
 * the second call after this one. */
td_status td_plan_cache_get(td_plan_cache *cache, td_program *program, int subgraph,
                            const td_tensor *inputs, int64_t merged_rows, td_plan **plan,
                            td_error *error);
void td_plan_cache_clear(td_plan_cache *cache);

#endif
