/* usage: read_operators MODEL...
 * Prints a line for each node that bears on a model's answer, as tensord reads the file and before
 * any pass: its operator, and the types of its operands. The tests' `covers` marks are held to it.
 */
#include <stdio.h>

#include "engine/formats/formats.h"
#include "engine/graph/known.h"
#include "engine/run/outline.h"

static td_type type_of(const td_subgraph *subgraph, int value) {
    td_type type = td_known_type(subgraph, value);
    return type == TD_UNTYPED && value != TD_NO_VALUE ? subgraph->values[value].tensor.type : type;
}

static void print_types(const td_subgraph *subgraph, const int *values, int count) {
    for (int i = 0; i < count; i++)
        if (type_of(subgraph, values[i]) != TD_UNTYPED)
            printf(" %s", td_types[type_of(subgraph, values[i])].name);
}

static void mark(bool *is_needed, const int *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i] != TD_NO_VALUE)
            is_needed[values[i]] = true;
}

/* Prints the nodes that its outputs need, and those that may run for their effect. */
static td_status print_subgraph(td_graph *graph, int index, bool *is_printed, td_error *error) {
    if (index < 0 || index >= graph->subgraph_count || is_printed[index])
        return TD_OK;
    is_printed[index] = true;
    const td_subgraph *subgraph = &graph->subgraphs[index];
    bool *is_needed = TD_POOL_NEW(&graph->pool, bool, (size_t)subgraph->value_count);
    if (!is_needed)
        return td_fail_memory(error);
    mark(is_needed, subgraph->outputs, subgraph->output_count);
    for (int n = subgraph->node_count; n--;) {
        const td_node *node = &subgraph->nodes[n];
        bool is_live = node->output_count == 0;
        for (int i = 0; i < node->output_count; i++)
            is_live |= node->outputs[i] != TD_NO_VALUE && is_needed[node->outputs[i]];
        for (int i = 0; i < node->input_count; i++)
            is_live |= type_of(subgraph, node->inputs[i]) == TD_RESOURCE;
        if (!is_live)
            continue;
        mark(is_needed, node->inputs, node->input_count);
        fputs(node->op_name, stdout);
        print_types(subgraph, node->inputs, node->input_count);
        print_types(subgraph, node->outputs, node->output_count);
        putchar('\n');
        for (int i = 0; i < node->attr_count; i++)
            if (td_attr_names_subgraph(&node->attrs[i]))
                TD_TRY(print_subgraph(graph, (int)td_node_int(node, node->attrs[i].name, -1),
                                      is_printed, error));
    }
    return TD_OK;
}

static td_status print_graph(td_graph *graph, td_error *error) {
    TD_TRY(td_graph_check(graph, error));
    td_graph_infer(graph);
    bool *is_printed = TD_POOL_NEW(&graph->pool, bool, (size_t)graph->subgraph_count);
    if (!is_printed)
        return td_fail_memory(error);
    for (int i = 0; i < graph->signature_count; i++)
        TD_TRY(print_subgraph(graph, graph->signatures[i].subgraph, is_printed, error));
    return print_subgraph(graph, 0, is_printed, error);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        td_outline outline;
        td_error error;
        td_status status = td_outline_read(&outline, argv[i], &td_model_defaults.limits, &error);
        if (status == TD_OK)
            status = print_graph(&outline.own, &error);
        td_outline_free(&outline);
        if (status != TD_OK) {
            fprintf(stderr, "%s: %s\n", argv[i], error.message);
            return 1;
        }
    }
    return 0;
}
