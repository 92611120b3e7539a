#include "engine/plan/program.h"

#include <stdlib.h>

#include "base/heap.h"

/* From here on, a private constant has just one reader. One that has none is released. */
static td_status narrow_private(td_program *program, td_subgraph *subgraph, td_error *error) {
    bool *is_read = calloc((size_t)subgraph->value_count + 1, sizeof *is_read);
    if (!is_read)
        return td_fail_memory(error);
    for (int i = 0; i < subgraph->output_count; i++)
        is_read[subgraph->outputs[i]] = true;
    for (int n = 0; n < subgraph->node_count; n++) {
        const td_node *node = &subgraph->nodes[n];
        for (int i = 0; i < node->input_count; i++) {
            int input = node->inputs[i];
            if (input == TD_NO_VALUE)
                continue;
            subgraph->values[input].is_private &= !is_read[input];
            is_read[input] = true;
        }
    }
    for (int i = 0; i < subgraph->value_count; i++)
        if (!is_read[i] && subgraph->values[i].tensor.data)
            td_program_release(program, &subgraph->values[i]);
    free(is_read);
    return TD_OK;
}

static void release_pages(td_program *program, const void *data, size_t bytes) {
    program->released_bytes += td_heap_drop_pages(data, bytes);
}

void td_program_release(td_program *program, const td_value *value) {
    if (program->is_loaded || !value->is_private)
        return;
    ((td_value *)value)->is_private = false;
    release_pages(program, value->tensor.data, td_tensor_bytes(&value->tensor));
    const td_quant *quant = &value->tensor.quant;
    if (value->has_private_scales) {
        release_pages(program, quant->scales, quant->count * sizeof *quant->scales);
        release_pages(program, quant->zero_points, quant->count * sizeof *quant->zero_points);
    }
}

td_status td_program_start_sharing(td_program *program, td_error *error) {
    td_graph *graph = &program->graph;
    program->shared_pool.is_swept = true;
    program->shared = TD_POOL_NEW(&graph->pool, td_shared_list *, (size_t)graph->subgraph_count);
    if (!program->shared)
        return td_fail_memory(error);
    for (int i = 0; i < graph->subgraph_count; i++) {
        size_t nodes = (size_t)graph->subgraphs[i].node_count;
        TD_TRY(narrow_private(program, &graph->subgraphs[i], error));
        if (!(program->shared[i] = TD_POOL_NEW(&graph->pool, td_shared_list, nodes)))
            return td_fail_memory(error);
    }
    return TD_OK;
}

td_status td_program_afford(const td_program *program, size_t bytes, td_error *error) {
    size_t limit = program->limits.model_bytes;
    size_t held = program->graph.pool.bytes + program->shared_pool.bytes - program->released_bytes;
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
