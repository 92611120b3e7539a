#include "engine/formats/onnx/order.h"

#include <stdlib.h>

#include "base/numeric.h"
#include "engine/formats/onnx/fields.h"
#include "engine/formats/onnx/table.h"

typedef enum progress { UNSEEN, OPEN, PLACED } progress;

typedef struct vertex {
    td_proto node;
    size_t next_edge, end_edge;
    progress progress;
    struct vertex *waiter; /* While it is open: the one that reads it. */
} vertex;

typedef struct sorter {
    vertex *vertices;
    td_onnx_table producers; /* The number of the vertex that sets each name. */
    td_buffer edges;         /* The entry of `producers` for each name that is read. */
    bool has_failed;
} sorter;

/* The names that a nested graph defines, which hide those outside it. */
typedef struct scope {
    td_onnx_table names;
    const struct scope *outer;
} scope;

static void define(sorter *self, td_onnx_table *table, td_string name, int number) {
    if (name.size && !td_onnx_table_add(table, (td_onnx_entry){name, .number = number}))
        self->has_failed = true;
}

static void define_outputs(sorter *self, td_onnx_table *table, td_proto node, int number) {
    for (td_proto name; td_proto_next(&node, NODE_OUTPUT, &name);)
        define(self, table, name.bytes, number);
}

static void add_edge(sorter *self, const scope *inner, td_string name) {
    td_onnx_entry key = {.name = name};
    for (; inner; inner = inner->outer)
        if (td_onnx_table_find(&inner->names, key))
            return;
    const td_onnx_entry *producer = td_onnx_table_find(&self->producers, key);
    if (producer)
        td_buffer_append(&self->edges, &producer, sizeof(td_onnx_entry *));
}

static void add_edges_of_node(sorter *self, const scope *inner, td_proto node);

static void add_edges_of_graph(sorter *self, const scope *outer, td_proto graph) {
    scope inner = {.outer = outer};
    td_proto part;
    for (td_proto rest = graph; td_proto_next(&rest, GRAPH_INITIALIZER, &part);)
        define(self, &inner.names, td_proto_string(part, TENSOR_NAME), 0);
    for (td_proto rest = graph; td_proto_next(&rest, GRAPH_INPUT, &part);)
        define(self, &inner.names, td_proto_string(part, INFO_NAME), 0);
    for (td_proto rest = graph; td_proto_next(&rest, GRAPH_NODE, &part);)
        define_outputs(self, &inner.names, part, 0);
    for (td_proto rest = graph; td_proto_next(&rest, GRAPH_NODE, &part);)
        add_edges_of_node(self, &inner, part);
    for (td_proto rest = graph; td_proto_next(&rest, GRAPH_OUTPUT, &part);)
        add_edge(self, &inner, td_proto_string(part, INFO_NAME));
    td_onnx_table_clear(&inner.names);
}

static void add_edges_of_node(sorter *self, const scope *inner, td_proto node) {
    td_proto part;
    for (td_proto rest = node; td_proto_next(&rest, NODE_INPUT, &part);)
        add_edge(self, inner, part.bytes);
    while (td_proto_next(&node, NODE_ATTRIBUTE, &part))
        if ((part = td_proto_message(part, ATTR_GRAPH)).bytes.data)
            add_edges_of_graph(self, inner, part);
}

static void link_vertices(sorter *self, td_proto owner, uint32_t field, int count) {
    for (int i = 0; i < count && td_proto_next(&owner, field, &self->vertices[i].node); i++)
        define_outputs(self, &self->producers, self->vertices[i].node, i);
    for (vertex *at = self->vertices; at < self->vertices + count; at++) {
        at->next_edge = self->edges.size / sizeof(td_onnx_entry *);
        add_edges_of_node(self, NULL, at->node);
        at->end_edge = self->edges.size / sizeof(td_onnx_entry *);
    }
}

/* Depth first, with the stack in the vertices, since a chain may be as long as the graph. */
static td_status place(sorter *self, vertex *at, td_buffer *sorted, td_error *error) {
    const td_onnx_entry *const *edges = (const td_onnx_entry *const *)self->edges.data;
    while (at && at->progress != PLACED) {
        at->progress = OPEN;
        if (!edges || at->next_edge == at->end_edge) {
            at->progress = PLACED;
            td_buffer_append(sorted, &at->node, sizeof at->node);
            at = at->waiter;
            continue;
        }
        const td_onnx_entry *read = edges[at->next_edge++];
        vertex *producer = &self->vertices[read->number];
        if (producer->progress == OPEN)
            return td_fail(error, TD_INVALID, "the nodes form a circle: '%.*s' depends on itself",
                           (int)TD_MIN(read->name.size, 200), read->name.data);
        if (producer->progress == UNSEEN) {
            producer->waiter = at;
            at = producer;
        }
    }
    return sorted->failed ? td_fail_memory(error) : TD_OK;
}

td_status td_onnx_sort_nodes(td_proto owner, uint32_t field, td_buffer *sorted, td_error *error) {
    size_t count = td_proto_count(owner, field);
    sorter self = {.vertices = count < INT32_MAX ? calloc(count + 1, sizeof(vertex)) : NULL};
    if (!self.vertices)
        return td_fail_memory(error);
    link_vertices(&self, owner, field, (int)count);
    td_status status = self.has_failed || self.edges.failed ? td_fail_memory(error) : TD_OK;
    for (size_t i = 0; status == TD_OK && i < count; i++)
        status = place(&self, &self.vertices[i], sorted, error);
    td_onnx_table_clear(&self.producers);
    td_buffer_free(&self.edges);
    free(self.vertices);
    return status;
}
