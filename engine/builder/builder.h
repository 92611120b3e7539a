/* Adds values and nodes to a subgraph, for readers that lower other operators or describe an
 * architecture, and for passes. What each new node's operator can tell of its outputs is known at
 * once (engine/graph/known.h). For the thread that builds the graph.
 *
 * Failure is sticky: the first one stays in `error`, and every function here is safe to call after
 * it, giving TD_NO_VALUE or NULL. Callers therefore nest their calls and check once, at the end:
 *
 *     int norm = TD_OP_WITH(b, "REDUCE_L2", TD_ATTRS(TD_INT("keep_dims", 1)), x, TD_LIST(b, -1));
 *     int unit = TD_OP(b, "DIV", x, norm);
 */
#ifndef TD_ENGINE_BUILDER_BUILDER_H
#define TD_ENGINE_BUILDER_BUILDER_H

#include "engine/graph/known.h"
#include "engine/graph/op.h"

typedef struct td_builder {
    td_graph *graph;
    td_subgraph *subgraph;
    size_t limit;     /* The most that the graph's pool may grow to. */
    td_error *error;  /* Its status starts as TD_OK. */
    const char *name; /* For new values. Lasts as long as the graph; may be NULL. */
} td_builder;

static inline bool td_build_ok(const td_builder *builder) {
    return builder->error->status == TD_OK;
}

/* Gives TD_NO_VALUE. */
int td_build_fail(td_builder *builder, td_status status, const char *format, ...) TD_PRINTF(3, 4);
/* Fails for want of memory unless `succeeded`, which it gives back. */
static inline bool td_build_allocated(td_builder *builder, bool succeeded) {
    if (!succeeded)
        td_build_fail(builder, TD_NO_MEMORY, "out of memory");
    return succeeded;
}
/* Fails if `bytes` more would pass the limit. */
bool td_build_afford(td_builder *builder, size_t bytes);
/* Zeroed memory of the graph. */
void *td_build_alloc(td_builder *builder, size_t count, size_t size);

/* ---- Values. Adding one makes pointers to the others stale. ---- */

/* Appends a copy of `value`, which gets the builder's name if it has none. */
int td_build_value(td_builder *builder, const td_value *value);
/* A private constant with a copy of `data`, or zeros for NULL. */
int td_build_constant(td_builder *builder, td_type type, td_shape shape, const void *data);
/* INT64 constants: a vector and a scalar. */
int td_build_list(td_builder *builder, const int64_t *values, size_t count);
int td_build_int(td_builder *builder, int64_t value);
/* A scalar of any numeric type; FP32 for TD_UNTYPED. */
int td_build_number(td_builder *builder, td_type type, double value);

#define TD_LIST(builder, ...)                                                                      \
    td_build_list(builder, (const int64_t[]){__VA_ARGS__},                                         \
                  TD_COUNT_OF(((const int64_t[]){__VA_ARGS__})))

static inline td_type td_type_of(const td_builder *builder, int value) {
    return td_known_type(builder->subgraph, value);
}

static inline td_shape td_shape_of(const td_builder *builder, int value) {
    return td_known_shape(builder->subgraph, value);
}

static inline int td_rank_of(const td_builder *builder, int value) {
    return td_shape_of(builder, value).rank;
}

/* The node that a builder appended to make `value`, or NULL. Stale once a node is added. */
td_node *td_producer_of(const td_builder *builder, int value);

/* ---- Nodes ---- */

/* Names must last as long as the graph; the rest is copied. One with no name is left out. */
typedef struct td_attrs {
    const td_attr *items;
    int count;
} td_attrs;

#define TD_ATTRS(...)                                                                              \
    ((td_attrs){(const td_attr[]){__VA_ARGS__},                                                    \
                (int)(sizeof((const td_attr[]){__VA_ARGS__}) / sizeof(td_attr))})
#define TD_INTS(name, values, count) ((td_attr){name, TD_ATTR_INTS, count, {.ints = (values)}})
#define TD_INT(name, value) TD_INTS(name, &(int64_t){value}, 1)
#define TD_REAL_ATTR(name, value) ((td_attr){name, TD_ATTR_REALS, 1, {.reals = &(double){value}}})
#define TD_TEXT(name, value) ((td_attr){name, TD_ATTR_TEXT, 1, {.text = (value)}})

typedef struct td_call_spec {
    const char *op;
    const int *inputs; /* TD_NO_VALUE for an optional one that is left out. */
    int input_count;
    td_attrs attrs;
    td_type type; /* Of the first output; TD_UNTYPED leaves it to the operator. */
} td_call_spec;

/* Sets `inputs` and `input_count`. */
#define TD_INPUTS(...)                                                                             \
    .inputs = (const int[]){__VA_ARGS__},                                                          \
    .input_count = (int)(sizeof((const int[]){__VA_ARGS__}) / sizeof(int))

/* Appends a node and makes its outputs, whose types are declared as far as they are known; indices
 * are INT64. Operands of a type that the operator lacks are widened around it, if that loses
 * nothing. */
void td_build_node(td_builder *builder, const td_call_spec *call, int *outputs, int output_count);
/* The same for one output, which it gives. */
int td_build_op(td_builder *builder, const td_call_spec *call);
/* Appends a node, as it is, that sets values which exist already. */
void td_build_into(td_builder *builder, const td_call_spec *call, const int *outputs,
                   int output_count);

#define TD_OP(builder, name, ...)                                                                  \
    td_build_op(builder, &(td_call_spec){name, TD_INPUTS(__VA_ARGS__)})
#define TD_OP_WITH(builder, name, attributes, ...)                                                 \
    td_build_op(builder, &(td_call_spec){name, TD_INPUTS(__VA_ARGS__), .attrs = (attributes)})

/* `value` itself, if it has that type or is TD_NO_VALUE. */
int td_build_cast(td_builder *builder, int value, td_type type);

#endif
