#include "engine/graph/graph.h"

#include <limits.h>
#include <string.h>

/* Room for one more in an array in the pool: the array itself, a larger copy, or NULL. */
static void *with_room(td_pool *pool, void *array, int count, int *capacity, size_t size) {
    if (count < *capacity)
        return array;
    if (count > INT_MAX / 4)
        return NULL;
    int larger = count + count / 2 + 8;
    void *copy = td_pool_alloc(pool, (size_t)larger, size);
    if (!copy)
        return NULL;
    *capacity = larger;
    return count ? memcpy(copy, array, (size_t)count * size) : copy;
}

int td_graph_add_value(td_graph *graph, td_subgraph *subgraph, const td_value *value) {
    td_value *values = with_room(&graph->pool, subgraph->values, subgraph->value_count,
                                 &subgraph->value_capacity, sizeof *values);
    if (!values)
        return TD_NO_VALUE;
    subgraph->values = values;
    values[subgraph->value_count] = *value;
    return subgraph->value_count++;
}

td_node *td_graph_add_node(td_graph *graph, td_subgraph *subgraph, const char *op_name,
                           const int *inputs, int input_count, const int *outputs,
                           int output_count) {
    td_node *nodes = with_room(&graph->pool, subgraph->nodes, subgraph->node_count,
                               &subgraph->node_capacity, sizeof *nodes);
    if (!nodes)
        return NULL;
    subgraph->nodes = nodes;
    td_node node = {
        .op_name = op_name,
        .inputs = td_pool_copy(&graph->pool, inputs, (size_t)input_count, sizeof *inputs),
        .outputs = td_pool_copy(&graph->pool, outputs, (size_t)output_count, sizeof *outputs),
        .input_count = input_count,
        .output_count = output_count,
    };
    if (!node.inputs || !node.outputs)
        return NULL;
    nodes[subgraph->node_count] = node;
    return &nodes[subgraph->node_count++];
}

const td_attr *td_node_attr(const td_node *node, const char *name) {
    for (int i = 0; i < node->attr_count; i++)
        if (strcmp(node->attrs[i].name, name) == 0)
            return &node->attrs[i];
    return NULL;
}

static bool set_attr(td_graph *graph, td_node *node, td_attr attr) {
    const td_attr *old = td_node_attr(node, attr.name);
    if (old) {
        node->attrs[old - node->attrs] = attr;
        return true;
    }
    td_attr *attrs =
        with_room(&graph->pool, node->attrs, node->attr_count, &node->attr_capacity, sizeof *attrs);
    if (!attrs)
        return false;
    node->attrs = attrs;
    attrs[node->attr_count++] = attr;
    return true;
}

bool td_node_set_ints(td_graph *graph, td_node *node, const char *name, const int64_t *values,
                      size_t count) {
    const int64_t *copy = td_pool_copy(&graph->pool, values, count, sizeof *values);
    return copy && set_attr(graph, node, (td_attr){name, TD_ATTR_INTS, count, {.ints = copy}});
}

bool td_node_set_reals(td_graph *graph, td_node *node, const char *name, const double *values,
                       size_t count) {
    const double *copy = td_pool_copy(&graph->pool, values, count, sizeof *values);
    return copy && set_attr(graph, node, (td_attr){name, TD_ATTR_REALS, count, {.reals = copy}});
}

bool td_node_set_text(td_graph *graph, td_node *node, const char *name, const char *text) {
    const char *copy = td_pool_string(&graph->pool, text, strlen(text));
    return copy && set_attr(graph, node, (td_attr){name, TD_ATTR_TEXT, 1, {.text = copy}});
}

bool td_node_set_int(td_graph *graph, td_node *node, const char *name, int64_t value) {
    return td_node_set_ints(graph, node, name, &value, 1);
}

bool td_node_set_real(td_graph *graph, td_node *node, const char *name, double value) {
    return td_node_set_reals(graph, node, name, &value, 1);
}
