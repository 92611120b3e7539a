#include <string.h>

#include "engine/plan/plan.h"

/* Plans hold folded constants and tables, which can grow with the shapes that clients choose. */
#define CACHED_BYTES ((size_t)64 << 20)

/* Making a plan takes about as long as this many multiply-adds for each byte that it holds. One
 * whose run takes a hundred times that is as well made again, so few are kept: packed texts would
 * otherwise fill the cache with lengths that seldom come back. */
enum { PLANNING_MACS_PER_BYTE = 10, CHEAP_RATIO = 100, CHEAP_PLANS = 2 };

static bool suits(const td_plan *plan, int subgraph, const td_tensor *inputs, int64_t merged_rows) {
    if (plan->subgraph_index != subgraph || plan->scope.merged_rows != merged_rows ||
        plan->is_running)
        return false;
    for (int i = 0; i < plan->scope.subgraph->input_count; i++) {
        const td_tensor *planned = &td_plan_input(plan, i)->tensor;
        if (planned->type != inputs[i].type || !td_shape_equal(&planned->shape, &inputs[i].shape))
            return false;
    }
    return true;
}

static bool is_cheap(const td_plan *plan) {
    return plan->macs / PLANNING_MACS_PER_BYTE / CHEAP_RATIO > plan->pool.bytes;
}

/* Drops the oldest until there is room for one more, but never the newest nor one that runs. */
static void make_room(td_plan_cache *cache) {
    size_t bytes = 0;
    int cheap = 0;
    for (int i = 0; i < cache->count; i++) {
        bytes += cache->plans[i]->pool.bytes;
        cheap += is_cheap(cache->plans[i]);
    }
    for (int i = cache->count - 1; i > 0; i--) {
        td_plan *plan = cache->plans[i];
        bool is_full = cache->count >= TD_CACHED_PLANS || bytes > CACHED_BYTES;
        if (plan->is_running || !(is_full || (cheap > CHEAP_PLANS && is_cheap(plan))))
            continue;
        bytes -= plan->pool.bytes;
        cheap -= is_cheap(plan);
        td_plan_free(plan);
        cache->count--;
        memmove(&cache->plans[i], &cache->plans[i + 1],
                (size_t)(cache->count - i) * sizeof(td_plan *));
    }
}

td_status td_plan_cache_get(td_plan_cache *cache, td_program *program, int subgraph,
                            const td_tensor *inputs, int64_t merged_rows, td_plan **plan,
                            td_error *error) {
    int at = 0;
    while (at < cache->count && !suits(cache->plans[at], subgraph, inputs, merged_rows))
        at++;
    if (at < cache->count) {
        *plan = cache->plans[at];
    } else {
        make_room(cache);
        if (cache->count == TD_MOST_PLANS)
            return td_fail(error, TD_OVER_LIMIT, "subgraphs nest more than %d deep",
                           TD_MOST_PLANS - 2);
        TD_TRY(td_plan_new(program, subgraph, inputs, merged_rows, plan, error));
        at = cache->count++;
    }
    memmove(&cache->plans[1], &cache->plans[0], (size_t)at * sizeof(td_plan *));
    cache->plans[0] = *plan;
    return TD_OK;
}

void td_plan_cache_clear(td_plan_cache *cache) {
    while (cache->count)
        td_plan_free(cache->plans[--cache->count]);
}
