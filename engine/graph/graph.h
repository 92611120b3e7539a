/* The format-neutral graph: what readers build, passes rewrite and the planner reads.
 *
 * Everything that a graph points to lives in its pool or is static. One thread builds it; once a
 * model holds it, it never changes and any thread may read it.
 *
 * Operators and attributes go by name. The vocabulary is TFLite's wherever TFLite has the
 * operator: builtin names ("CONV_2D"), option field names ("stride_w"), and enumerations as their
 * names ("SAME"). */
#ifndef TD_ENGINE_GRAPH_GRAPH_H
#define TD_ENGINE_GRAPH_GRAPH_H

#include "base/memory.h"
#include "engine/graph/metadata.h"
#include "engine/graph/tensor.h"

/* In a node's inputs: an optional input that is left out. */
enum { TD_NO_VALUE = -1 };

/* What inference has found; engine/graph/known.h reads it. A zeroed struct knows nothing. */
typedef struct td_known {
    td_type type;
    bool has_rank, is_constant;
    td_shape shape;
} td_known;

/* A tensor of a subgraph. It is a constant if `tensor.data` is set; that data is aligned for its
 * type, has the size that the shape says and lives in the graph's pool.
 *
 * Declared shapes bind only for constants, variables and the inputs of a signature; operators
 * infer the rest. */
typedef struct td_value {
    td_tensor tensor;
    uint8_t free_axes; /* Bit N: a request may choose the size of axis N; `shape` has an example. */
    bool has_any_rank; /* An input whose shape is not declared at all. */
    bool is_variable;  /* Recurrent state: starts as real zero, and operators update it in place. */
    bool is_private;   /* A constant that shares its bytes with no other: a pass may change them. */
    bool has_private_scales; /* They are of no use once its bytes are released. */
    td_known known;
    int producer, output; /* For td_producer_of: a node, and which of its outputs. */
    /* The file's name for a type that td_type lacks, so that the refusal can list it. */
    const char *foreign_type;
} td_value;

/* The declared shape, with TD_ANY_SIZE for free axes. */
td_shape td_value_declared_shape(const td_value *value);

typedef enum td_attr_kind {
    TD_ATTR_INTS,
    TD_ATTR_REALS,
    TD_ATTR_TEXT,
    TD_ATTR_TEXTS,
    TD_ATTR_TENSOR,
} td_attr_kind;

/* A scalar is a list of one, and a flag is an integer. */
typedef struct td_attr {
    const char *name;
    td_attr_kind kind;
    size_t count;
    union {
        const int64_t *ints;
        const double *reals;
        const char *text;        /* Terminated. */
        const td_string *texts;  /* In a graph, each is terminated too. */
        const td_tensor *tensor; /* A constant. */
    };
} td_attr;

/* Whether it holds the index of a subgraph, as a name that ends in "subgraph_index" says. */
bool td_attr_names_subgraph(const td_attr *attr);

typedef struct td_node {
    const char *op_name;
    const struct td_op *op; /* Found by td_graph_check; readers leave it NULL. */
    int *inputs, *outputs;  /* Indices of values. */
    int *intermediates;     /* Values that only carry the scales of an operator's inner stages. */
    int input_count, output_count, intermediate_count;
    td_attr *attrs;
    int attr_count, attr_capacity;
} td_node;

/* Nodes stand in an order in which they can run. */
typedef struct td_subgraph {
    td_value *values;
    td_node *nodes;
    int *inputs, *outputs;
    int value_count, node_count, input_count, output_count;
    int value_capacity, node_capacity;
    bool is_called;             /* By an operator. Set by td_graph_infer. */
    const td_meaning *meanings; /* Of its outputs. NULL until a model loads it. */
} td_subgraph;

/* An entry point. Names run parallel to the subgraph's inputs and outputs; an array or an entry
 * is NULL where the file gives none. */
typedef struct td_graph_signature {
    const char *name;
    int subgraph;
    const char **input_names, **output_names;
} td_graph_signature;

/* The version of an operator set that the file was written against. */
typedef struct td_opset {
    const char *domain; /* "" for the format's own. */
    int64_t version;
} td_opset;

/* A zeroed struct is an empty graph, and td_pool_clear(&graph->pool) frees it. */
typedef struct td_graph {
    td_pool pool;
    const char *format; /* "tflite", "circle", "onnx" or "graph". */
    td_subgraph *subgraphs;
    td_graph_signature *signatures; /* May be none: subgraph 0 is always an entry point. */
    td_opset *opsets;               /* Only ONNX has them. */
    int subgraph_count, signature_count, opset_count;
    td_metadata metadata;
} td_graph;

/* Appends a copy of `value` and gives its index, or TD_NO_VALUE when memory is short. Pointers to
 * the subgraph's values go stale. */
int td_graph_add_value(td_graph *graph, td_subgraph *subgraph, const td_value *value);

/* Appends a node with copies of the index lists; NULL when memory is short. Pointers to the
 * subgraph's other nodes go stale. */
td_node *td_graph_add_node(td_graph *graph, td_subgraph *subgraph, const char *op_name,
                           const int *inputs, int input_count, const int *outputs,
                           int output_count);

/* Each adds or replaces an attribute, copying the values, but not the name nor a tensor's data;
 * false when memory is short. */
bool td_node_set_attr(td_graph *graph, td_node *node, const td_attr *attr);
bool td_node_set_ints(td_graph *graph, td_node *node, const char *name, const int64_t *values,
                      size_t count);
bool td_node_set_reals(td_graph *graph, td_node *node, const char *name, const double *values,
                       size_t count);
bool td_node_set_text(td_graph *graph, td_node *node, const char *name, const char *text);
bool td_node_set_int(td_graph *graph, td_node *node, const char *name, int64_t value);
bool td_node_set_real(td_graph *graph, td_node *node, const char *name, double value);

/* NULL if the node lacks it. */
const td_attr *td_node_attr(const td_node *node, const char *name);

/* An attribute that is one value of that kind, or else `fallback`. An integer is also a real. */
int64_t td_node_int(const td_node *node, const char *name, int64_t fallback);
double td_node_real(const td_node *node, const char *name, double fallback);
const char *td_node_text(const td_node *node, const char *name, const char *fallback);

/* TD_NO_VALUE for an input that is left out or past the end. */
static inline int td_node_input(const td_node *node, int index) {
    return index < node->input_count ? node->inputs[index] : TD_NO_VALUE;
}

/* How a refusal starts its list, with commas between, of all that a model needs and we lack. */
#define TD_LACKS "the model needs what tensord does not support: "

/* Makes a graph from a reader safe for everything after it. It checks indices, order, single
 * assignment, shapes, quantisation and operand counts, and finds each node's operator. Operators
 * and types that we lack are all named in one TD_UNSUPPORTED message. */
td_status td_graph_check(td_graph *graph, td_error *error);

#endif
