#include "engine/program.h"

td_status td_program_start_sharing(td_program *program, td_error *error) {
    td_graph *graph = &program->graph;
    program->shared_pool.is_swept = true;
    program->shared = TD_POOL_NEW(&graph->pool, td_shared_list *, (size_t)graph->subgraph_count);
    if (!program->shared)
        return td_fail_memory(error);
    for (int i = 0; i < graph->subgraph_count; i++) {
        size_t nodes = (size_t)graph->subgraphs[i].node_count;
        if (!(program->shared[i] = TD_POOL_NEW(&graph->pool, td_shared_list, nodes)))
            return td_fail_memory(error);
    }
    return TD_OK;
}

td_status td_program_afford(const td_program *program, size_t bytes, td_error *error) {
    size_t limit = program->limits.model_bytes;
    size_t held = program->graph.pool.bytes + program->shared_pool.bytes;
    if (held > limit || bytes > limit - held)
        return td_fail(error, TD_OVER_LIMIT, "the model needs more than its limit of %zu bytes",
                       limit);
    return TD_OK;
}

static void *find_block(td_shared_list *list, int slot, size_t bytes) {
    for (td_shared_block *block = atomic_load(list); block; block = block->next)
        if (block->slot == slot && block->bytes == bytes)
            return block->memory;
    return NULL;
}

const void *td_program_share(td_program *program, td_shared_list *list, int slot, size_t bytes,
                             void (*fill)(void *memory, const void *context), const void *context,
                             td_error *error) {
    void *memory = find_block(list, slot, bytes);
    if (memory)
        return memory;
    pthread_mutex_lock(&program->shared_lock);
    memory = find_block(list, slot, bytes);
    if (!memory && td_program_afford(program, bytes, error) == TD_OK) {
        td_shared_block *block = TD_POOL_NEW(&program->shared_pool, td_shared_block, 1);
        memory = block ? td_pool_alloc(&program->shared_pool, bytes, 1) : NULL;
        if (memory) {
            fill(memory, context);
            *block = (td_shared_block){atomic_load(list), slot, bytes, memory};
            atomic_store(list, block);
        } else {
            (void)td_fail_memory(error);
        }
    }
    pthread_mutex_unlock(&program->shared_lock);
    return memory;
}
