#include "engine/passes/rewrite.h"

#include <string.h>

bool td_node_is(const td_node *node, const char *names) {
    if (!node || !node->op)
        return false;
    size_t length = strlen(node->op->name);
    for (const char *at = names; (at = strstr(at, node->op->name)); at++)
        if ((at == names || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0'))
            return true;
    return false;
}

bool td_node_is_elementwise(const td_node *node) {
    return node->op->axes == TD_AXES_ELEMENTWISE;
}

td_tensor *td_rewrite_input(const td_rewrite *rewrite, const td_node *node, int index) {
    if (index >= node->input_count || node->inputs[index] == TD_NO_VALUE)
        return NULL;
    return &rewrite->subgraph->values[node->inputs[index]].tensor;
}

td_tensor *td_rewrite_output(const td_rewrite *rewrite, const td_node *node, int index) {
    return &rewrite->subgraph->values[node->outputs[index]].tensor;
}

td_node *td_sole_producer(const td_rewrite *rewrite, const td_node *node, int index) {
    if (!td_rewrite_input(rewrite, node, index) || rewrite->readers[node->inputs[index]] != 1)
        return NULL;
    return rewrite->producers[node->inputs[index]];
}

void td_rewrite_set_input(td_rewrite *rewrite, td_node *node, int index, int value) {
    if (node->inputs[index] != TD_NO_VALUE)
        rewrite->readers[node->inputs[index]]--;
    node->inputs[index] = value;
    if (value != TD_NO_VALUE)
        rewrite->readers[value]++;
}

void td_rewrite_set_output(td_rewrite *rewrite, td_node *node, int index, int value) {
    rewrite->producers[node->outputs[index]] = NULL;
    node->outputs[index] = value;
    rewrite->producers[value] = node;
}

void td_rewrite_remove(td_rewrite *rewrite, td_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] != TD_NO_VALUE)
            rewrite->readers[node->inputs[i]]--;
    for (int i = 0; i < node->output_count; i++)
        if (rewrite->producers[node->outputs[i]] == node)
            rewrite->producers[node->outputs[i]] = NULL;
    node->op = NULL;
}
