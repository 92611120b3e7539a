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

td_shape td_value_declared_shape(const td_value *value) {
    td_shape shape = value->tensor.shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (value->free_axes >> axis & 1)
            shape.dims[axis] = TD_ANY_SIZE;
    return shape;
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

int64_t td_node_int(const td_node *node, const char *name, int64_t fallback) {
    const td_attr *attr = td_node_attr(node, name);
    return attr && attr->kind == TD_ATTR_INTS && attr->count == 1 ? attr->ints[0] : fallback;
}

double td_node_real(const td_node *node, const char *name, double fallback) {
    const td_attr *attr = td_node_attr(node, name);
    if (attr && attr->kind == TD_ATTR_INTS && attr->count == 1)
        return (double)attr->ints[0];
    return attr && attr->kind == TD_ATTR_REALS && attr->count == 1 ? attr->reals[0] : fallback;
}

const char *td_node_text(const td_node *node, const char *name, const char *fallback) {
    const td_attr *attr = td_node_attr(node, name);
    return attr && attr->kind == TD_ATTR_TEXT ? attr->text : fallback;
}

bool td_attr_names_subgraph(const td_attr *attr) {
    const char *suffix = strstr(attr->name, "subgraph_index");
    return suffix && !suffix[strlen("subgraph_index")] && attr->kind == TD_ATTR_INTS &&
           attr->count == 1;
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

static const td_string *copy_texts(td_pool *pool, const td_string *texts, size_t count) {
    td_string *copy = td_pool_copy(pool, texts, count, sizeof *texts);
    for (size_t i = 0; copy && i < count; i++)
        if (!(copy[i].data = td_pool_string(pool, texts[i].data, texts[i].size)))
            return NULL;
    return copy;
}

/* False when memory is short. */
static bool copy_values(td_pool *pool, td_attr *attr) {
    switch (attr->kind) {
    case TD_ATTR_INTS:
        return (attr->ints = td_pool_copy(pool, attr->ints, attr->count, sizeof *attr->ints));
    case TD_ATTR_REALS:
        return (attr->reals = td_pool_copy(pool, attr->reals, attr->count, sizeof *attr->reals));
    case TD_ATTR_TEXT:
        return (attr->text = td_pool_string(pool, attr->text, strlen(attr->text)));
    case TD_ATTR_TEXTS:
        return (attr->texts = copy_texts(pool, attr->texts, attr->count));
    case TD_ATTR_TENSOR:
        return (attr->tensor = td_pool_copy(pool, attr->tensor, 1, sizeof *attr->tensor));
    }
    return false;
}

bool td_node_set_attr(td_graph *graph, td_node *node, const td_attr *attr) {
    td_attr copy = *attr;
    return copy_values(&graph->pool, &copy) && set_attr(graph, node, copy);
}

bool td_node_set_ints(td_graph *graph, td_node *node, const char *name, const int64_t *values,
                      size_t count) {
    return td_node_set_attr(graph, node, &(td_attr){name, TD_ATTR_INTS, count, {.ints = values}});
}

bool td_node_set_reals(td_graph *graph, td_node *node, const char *name, const double *values,
                       size_t count) {
    return td_node_set_attr(graph, node, &(td_attr){name, TD_ATTR_REALS, count, {.reals = values}});
}

bool td_node_set_text(td_graph *graph, td_node *node, const char *name, const char *text) {
    return td_node_set_attr(graph, node, &(td_attr){name, TD_ATTR_TEXT, 1, {.text = text}});
}

bool td_node_set_int(td_graph *graph, td_node *node, const char *name, int64_t value) {
    return td_node_set_ints(graph, node, name, &value, 1);
}

bool td_node_set_real(td_graph *graph, td_node *node, const char *name, double value) {
    return td_node_set_reals(graph, node, name, &value, 1);
}
