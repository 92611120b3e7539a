#include <stdlib.h>

#include "server/repository/configure.h"
#include "server/schedule/response_cache.h"

static bool delays_late(const td_pbtxt *policy) {
    td_string action = td_text(td_pbtxt_value(policy, "timeout_action"));
    return td_text_is_like(action, "DELAY") || td_text_is(action, "1");
}

static int ascending(const void *a, const void *b) {
    size_t left = *(const size_t *)a, right = *(const size_t *)b;
    return (left > right) - (left < right);
}

static td_status read_preferred(td_servable *servable, const td_model_config *config,
                                const td_pbtxt *batching, td_queue_settings *queue,
                                td_error *error) {
    size_t *sizes =
        TD_POOL_NEW(&servable->pool, size_t, td_pbtxt_count(batching, "preferred_batch_size"));
    size_t most = servable->tensors.runner.max_cost;
    if (!(queue->preferred_sizes = sizes))
        return td_fail_memory(error);
    TD_PBTXT_EACH (item, batching, "preferred_batch_size") {
        uint64_t size = td_pbtxt_number_or(item, 0);
        if (size && size <= most)
            sizes[queue->preferred_count++] = size;
        else
            td_config_forgive(config, item,
                              td_fail(error, TD_INVALID, "it should be from 1 to %zu", most),
                              error);
    }
    qsort(sizes, queue->preferred_count, sizeof *sizes, ascending);
    return TD_OK;
}

/* With levels of priority, a policy's size is that of each level, and --max-queue bounds them all
 * unless they ask for more. */
static td_status read_policies(td_servable *servable, const td_model_config *config,
                               const td_settings *settings, td_queue_settings *queue,
                               td_error *error) {
    const td_pbtxt *batching = td_pbtxt_member(&config->root, "dynamic_batching");
    td_queue_policy *policies = TD_POOL_NEW(&servable->pool, td_queue_policy,
                                            td_pbtxt_count(batching, "priority_queue_policy"));
    if (!(queue->policies = policies))
        return td_fail_memory(error);
    queue->delays_late = delays_late(td_pbtxt_member(batching, "default_queue_policy"));
    size_t total = config->max_queue.value;
    TD_PBTXT_EACH (entry, batching, "priority_queue_policy") {
        const td_pbtxt *policy = td_pbtxt_member(entry, "value");
        uint64_t level = td_pbtxt_number_or(td_pbtxt_member(entry, "key"), 0);
        uint64_t size = td_pbtxt_number_or(td_pbtxt_member(policy, "max_queue_size"), 0);
        if (!level || level > queue->priority_levels) {
            td_config_forgive(config, entry,
                              td_fail(error, TD_INVALID, "its key is none of the priority_levels"),
                              error);
            continue;
        }
        policies[queue->policy_count++] = (td_queue_policy){
            level,
            td_pbtxt_number_or(td_pbtxt_member(policy, "default_timeout_microseconds"),
                               (uint64_t)(settings->queue_timeout * 1e6)),
            TD_MIN(size, UINT32_MAX), delays_late(policy)};
        total += TD_MIN(size, UINT32_MAX);
    }
    if (queue->priority_levels) {
        queue->max_level_size = config->max_queue.value;
        queue->max_queue_size = TD_MAX(settings->max_queue, total);
    }
    return TD_OK;
}

/* A count of GPUs' instances says nothing of how many runs suit a CPU. */
static size_t count_instances(const td_model_config *config, td_error *error) {
    size_t total = 0;
    TD_PBTXT_EACH (group, &config->root, "instance_group") {
        uint64_t count = td_pbtxt_number_or(td_pbtxt_member(group, "count"), 0);
        if (td_text_is_like(td_text(td_pbtxt_value(group, "kind")), "KIND_GPU"))
            td_config_forgive(config, group, td_fail(error, TD_UNSUPPORTED, "it is for a GPU"),
                              error);
        else if (!count)
            return 0;
        else
            total += TD_MIN(count, TD_MAX_WORKERS);
    }
    return total;
}

td_status td_configure_queue(td_servable *servable, const td_model_config *config,
                             const td_settings *settings, td_queue_settings *queue,
                             td_error *error) {
    TD_TRY(read_preferred(servable, config, td_pbtxt_member(&config->root, "dynamic_batching"),
                          queue, error));
    TD_TRY(read_policies(servable, config, settings, queue, error));
    queue->max_running = count_instances(config, error);
    const td_pbtxt *cache = td_pbtxt_member(&config->root, "response_cache");
    if (!td_pbtxt_is_true(td_pbtxt_member(cache, "enable")) || !settings->response_cache)
        return TD_OK;
    if (queue->is_stateful || servable->ensemble)
        return td_config_forgive(config, cache,
                                 td_fail(error, TD_UNSUPPORTED, "%s",
                                         servable->ensemble ? "only an ensemble's members can cache"
                                                            : "the model has state"),
                                 error);
    queue->cache = servable->cache = td_response_cache_new(settings->response_cache);
    return queue->cache ? TD_OK : td_fail_memory(error);
}
