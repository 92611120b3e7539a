#include "engine/formats/transformers/ports.h"

#include <assert.h>

enum { MOST_PORTS = 4 };

bool td_make_signatures(td_builder *b, const char *const *names, int name_count) {
    td_graph *graph = b->graph;
    graph->subgraphs = td_build_alloc(b, (size_t)name_count + 1, sizeof *graph->subgraphs);
    graph->signatures = td_build_alloc(b, (size_t)name_count, sizeof *graph->signatures);
    for (int i = 0; td_build_ok(b) && i <= name_count; i++) {
        graph->subgraphs[i].inputs = td_build_alloc(b, MOST_PORTS, sizeof(int));
        graph->subgraphs[i].outputs = td_build_alloc(b, MOST_PORTS, sizeof(int));
    }
    if (!td_build_ok(b))
        return false;
    for (int i = 0; i < name_count; i++)
        graph->signatures[i] = (td_graph_signature){.name = names[i], .subgraph = i + 1};
    graph->signature_count = name_count;
    graph->subgraph_count = name_count + 1;
    b->subgraph = graph->subgraphs;
    return true;
}

static uint8_t free_axes(td_shape shape) {
    unsigned axes = 0;
    for (int axis = 0; axis < shape.rank; axis++)
        axes |= (unsigned)(shape.dims[axis] == TD_ANY_SIZE) << axis;
    return (uint8_t)axes;
}

int td_add_input(td_builder *b, const char *name, td_type type, td_shape shape, td_shape example) {
    assert(b->subgraph->input_count < MOST_PORTS);
    td_value input = {.tensor = {name, type, example}, .free_axes = free_axes(shape)};
    return b->subgraph->inputs[b->subgraph->input_count++] = td_build_value(b, &input);
}

void td_add_output(td_builder *b, const char *name, td_shape shape, int value) {
    if (!td_build_ok(b))
        return;
    assert(b->subgraph->output_count < MOST_PORTS);
    td_value *output = &b->subgraph->values[value];
    output->free_axes = free_axes(shape);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = TD_MAX(shape.dims[axis], 1);
    output->tensor = (td_tensor){.name = name, .type = TD_FP32, .shape = shape};
    b->subgraph->outputs[b->subgraph->output_count++] = value;
}
