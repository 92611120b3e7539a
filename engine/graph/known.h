/* What is known of a graph's values before any request gives them shapes. Each operator's entry
 * says what it can tell; readers and passes only ask. For the thread that builds the graph. */
#ifndef TD_ENGINE_GRAPH_KNOWN_H
#define TD_ENGINE_GRAPH_KNOWN_H

#include "engine/graph/graph.h"

enum { TD_ANY_RANK = -1 };

#define TD_ANY_SHAPE ((td_shape){.rank = TD_ANY_RANK})

/* These take TD_NO_VALUE, of which nothing is known. What they give holds in every run that
 * succeeds; the rest is TD_UNTYPED, TD_ANY_RANK or TD_ANY_SIZE. */
td_type td_known_type(const td_subgraph *subgraph, int value);
td_shape td_known_shape(const td_subgraph *subgraph, int value);
/* NULL unless the value is a constant of one of the types. */
const td_tensor *td_known_constant(const td_subgraph *subgraph, int value, uint32_t types);
/* Whether it is a constant, or computed from constants alone. */
bool td_known_is_constant(const td_subgraph *subgraph, int value);

/* For a partly known shape: the size of an axis, perhaps counted from the end, and how many
 * elements there are; or TD_ANY_SIZE. */
int64_t td_known_size(const td_shape *shape, int64_t axis);
int64_t td_known_count(const td_shape *shape);
/* A shape of which only the rank is known, or not even that if it is out of range. */
td_shape td_shape_of_rank(int64_t rank);

/* Adds to what is known of a value's shape. */
void td_value_learn_shape(td_value *value, const td_shape *shape);

/* ---- For operators' `infer` functions ---- */

typedef struct td_inference {
    td_subgraph *subgraph;
    const td_node *node;
    td_type index_type; /* Of positions and sizes that the file leaves undeclared. */
} td_inference;

/* An input may be left out or past the end. Operands are not checked yet, and may make no sense. */
td_type td_input_type(const td_inference *inference, int input);
td_shape td_input_shape(const td_inference *inference, int input);
/* Reads an input that is a constant of at most TD_MAX_RANK integers. Gives how many, or -1. */
int td_input_ints(const td_inference *inference, int input, int64_t values[TD_MAX_RANK]);

/* Does nothing for an output that the node lacks. */
void td_infer_output(td_inference *inference, int output, td_type type, td_shape shape);

/* Asks the node's operator about its outputs. */
void td_node_infer(td_subgraph *subgraph, const td_node *node, td_type index_type);

/* The same for all nodes of a checked graph, starting from the inputs of its signatures. */
void td_graph_infer(td_graph *graph);

#endif
