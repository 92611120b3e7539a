#include "engine/run/meaning.h"

#include "engine/graph/op.h"

static td_meaning meaning_of(const td_node *node, int output, const td_meaning *values) {
    const td_op *op = node->op;
    if (op->traits & TD_OP_GIVES_PROBABILITIES)
        return (td_meaning){.kind = TD_MEANS_PROBABILITIES};
    if (op->traits & TD_OP_GIVES_POSITIONS)
        return (td_meaning){.kind = TD_MEANS_POSITIONS};
    if (op->traits & TD_OP_GIVES_DETECTIONS && TD_MEANS_BOXES + output <= TD_MEANS_SCORES) {
        int64_t classes = td_node_int(node, "num_classes", 0);
        return (td_meaning){TD_MEANS_BOXES + output, (size_t)TD_CLAMP(classes, 0, INT32_MAX)};
    }
    int source = td_node_input(node, op->typed_input);
    td_meaning given = source == TD_NO_VALUE ? (td_meaning){0} : values[source];
    if (op->traits & TD_OP_CONVERTS)
        return given;
    /* The parts of a detection belong together by their places, so they may not move. */
    bool is_kept = op->traits & (TD_OP_MOVES_ELEMENTS | TD_OP_RESAMPLES) &&
                   op->max_inputs != TD_MANY && given.kind < TD_MEANS_BOXES;
    return is_kept ? given : (td_meaning){0};
}

td_status td_graph_find_meanings(td_graph *graph, td_error *error) {
    for (int g = 0; g < graph->subgraph_count; g++) {
        td_subgraph *subgraph = &graph->subgraphs[g];
        td_pool scratch = {0};
        td_meaning *outputs = TD_POOL_NEW(&graph->pool, td_meaning, (size_t)subgraph->output_count);
        td_meaning *values =
            outputs ? TD_POOL_NEW(&scratch, td_meaning, (size_t)subgraph->value_count) : NULL;
        if (!values)
            return td_fail_memory(error);
        for (int n = 0; n < subgraph->node_count; n++) {
            const td_node *node = &subgraph->nodes[n];
            for (int i = 0; i < node->output_count; i++)
                values[node->outputs[i]] = meaning_of(node, i, values);
        }
        for (int i = 0; i < subgraph->output_count; i++)
            outputs[i] = values[subgraph->outputs[i]];
        subgraph->meanings = outputs;
        td_pool_clear(&scratch);
    }
    return TD_OK;
}
