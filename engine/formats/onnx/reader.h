/* What the parts of the ONNX reader share. One thread reads a file.
 *
 * Each ONNX node is lowered, as it is met, to nodes of the format-neutral graph. Failure is sticky:
 * the first one stays in `error`, and every function here is safe to call after it, and on
 * TD_NO_VALUE. Lowerings therefore nest their calls and check nothing. */
#ifndef TD_ENGINE_FORMATS_ONNX_READER_H
#define TD_ENGINE_FORMATS_ONNX_READER_H

#include <string.h>

#include "base/buffer.h"
#include "base/protobuf.h"
#include "engine/formats/formats.h"
#include "engine/graph/op.h"

enum { TD_UNKNOWN = -1 };

/* What is known of a value besides its type before any request gives it a shape. */
typedef struct td_facts {
    int rank;         /* Or TD_UNKNOWN. */
    int64_t length;   /* Of a vector, or TD_UNKNOWN. */
    int producer;     /* A node of the subgraph, or TD_UNKNOWN. */
    bool is_constant; /* It is computed from constants alone. */
    bool is_shared;   /* More than one ONNX node may read it. */
    bool is_narrow;   /* It has fewer bits in the file than in its type. */
    int transposed;   /* Of a matrix that several layers share; 0 until one needs it. */
} td_facts;

/* A subgraph that is being built. */
typedef struct td_body {
    td_subgraph subgraph;
    td_buffer facts; /* td_facts, by value. */
    /* Values of the enclosing subgraph that this one reads, and what stands for them here. */
    td_buffer captured, stand_ins; /* Of int. */
} td_body;

typedef struct td_onnx_attr {
    td_attr plain; /* Numbers and text; a list of strings is joined with spaces. */
    bool is_list;
    td_proto message; /* For tensors, graphs and lists of strings. */
} td_onnx_attr;

typedef struct td_onnx_node {
    td_string type, domain;
    const char *name; /* Of its first output, in the graph's pool. */
    int *inputs;      /* TD_NO_VALUE for one that is left out. */
    int *outputs;     /* The lowering sets them. */
    int input_count, output_count;
    td_onnx_attr *attrs;
    size_t attr_count;
    td_pool pool; /* Lasts as long as the node. */
} td_onnx_node;

/* The names of one ONNX graph, or of one call of a function. */
typedef struct td_names {
    void *tree;
    td_body *body;
    struct td_names *outer;   /* For a nested graph. */
    const td_onnx_node *call; /* Inside a function, with `function`. */
    td_proto function;
} td_names;

typedef struct td_onnx {
    td_graph *graph;
    const td_model_file *source;
    td_error *error;
    int64_t opset;
    td_names *names;
    td_onnx_node *node;  /* The one being lowered. */
    td_buffer subgraphs; /* td_subgraph, finished. */
    void *uses, *functions;
    td_pool pool;    /* Lasts until the file is read. */
    td_pool scratch; /* For formulas; cleared after each node. */
    int depth;
    size_t work; /* Bytes of nodes lowered, which calls of functions multiply. */
    bool is_broken, is_blamed;
} td_onnx;

static inline bool td_onnx_ok(const td_onnx *onnx) {
    return onnx->error->status == TD_OK;
}

static inline bool td_string_is(td_string string, const char *text) {
    return string.size == strlen(text) && memcmp(string.data, text, string.size) == 0;
}

/* For "%.*s". */
#define TD_SHOWN(string) (int)TD_MIN((string).size, 200), (string).data

/* ---- build.c: values and nodes of the current subgraph ---- */

/* Gives TD_NO_VALUE. */
int td_onnx_fail(td_onnx *onnx, td_status status, const char *format, ...) TD_PRINTF(3, 4);
/* Fails unless `succeeded`, which it gives back. */
static inline bool td_onnx_allocated(td_onnx *onnx, bool succeeded) {
    if (!succeeded)
        td_onnx_fail(onnx, TD_NO_MEMORY, "out of memory");
    return succeeded;
}
/* Fails if `bytes` more would pass the model's limit. */
bool td_onnx_afford(td_onnx *onnx, size_t bytes);
/* Zeroed memory of the graph, or NULL. */
void *td_onnx_alloc(td_onnx *onnx, size_t count, size_t size);
/* A terminated copy in the graph's pool; "" on failure. */
const char *td_onnx_keep(td_onnx *onnx, td_string string);

/* Both go stale when a value is added. For TD_NO_VALUE, they say that nothing is known. */
const td_tensor *td_onnx_tensor(const td_onnx *onnx, int value);
td_facts td_onnx_facts(const td_onnx *onnx, int value);
/* For changing them: `value` must exist. */
td_facts *td_onnx_facts_of(const td_onnx *onnx, int value);
td_value *td_onnx_value(const td_onnx *onnx, int value);

/* A constant if the tensor has data; otherwise only its name and type count. */
int td_onnx_add_value(td_onnx *onnx, const td_tensor *tensor);
int td_onnx_ints(td_onnx *onnx, const int64_t *values, size_t count);
int td_onnx_scalar(td_onnx *onnx, td_type type, double value);
int td_onnx_cast(td_onnx *onnx, int value, td_type type);

typedef struct td_onnx_call {
    const td_op *op;
    const int *inputs;
    int input_count;
    const td_attr *attrs; /* Names must last as long as the graph; the rest is copied. */
    int attr_count;
    td_type type; /* Of the first output; TD_UNTYPED leaves it to the operator's rule. */
} td_onnx_call;

/* Appends a node, and makes its outputs. A type that the operator lacks is widened around it. */
void td_onnx_emit(td_onnx *onnx, const td_onnx_call *call, int *outputs, int output_count);

/* `value` with its axes reordered. Weights that nothing else reads are reordered where they lie,
 * through any quantisation nodes before them, so that loading makes no copy. */
int td_onnx_permute(td_onnx *onnx, int value, const int64_t *order, int rank);

/* The constant behind `value`, which may be quantised; NULL if there is none. */
const td_tensor *td_onnx_weights(const td_onnx *onnx, int value);

/* ---- infer.c ---- */

/* Sets the types, where they are open, and the facts of a new node's outputs. */
void td_onnx_infer(td_onnx *onnx, const td_node *node);

/* ---- formula.c ---- */

/* Builds what a formula says (see formula.c) and gives its first result. */
int td_onnx_evaluate(td_onnx *onnx, const char *formula, const int *arguments);
#define TD_EVAL(onnx, formula, ...) td_onnx_evaluate(onnx, formula, (const int[]){__VA_ARGS__})
/* The same, with the results as the outputs of the current node. */
void td_onnx_define(td_onnx *onnx, const char *formula, const int *arguments);
#define TD_DEFINE(onnx, formula, ...) td_onnx_define(onnx, formula, (const int[]){__VA_ARGS__})

/* ---- tensors.c ---- */

/* Fails for a type that we lack. */
td_type td_onnx_type(td_onnx *onnx, int64_t code);
/* Adds a TensorProto as a constant. Outside functions, its bytes cannot be read again. */
int td_onnx_read_tensor(td_onnx *onnx, td_proto tensor, const char *name);
/* Gives a value what a ValueInfoProto declares, where that is not known yet. */
void td_onnx_declare(td_onnx *onnx, td_proto info, int value);

/* ---- attributes.c: of the current node ---- */

void td_onnx_read_attrs(td_onnx *onnx, td_proto message, td_onnx_node *node);
const td_onnx_attr *td_onnx_find_attr(const td_onnx_node *node, td_string name);
/* NULL if there is none. */
const td_onnx_attr *td_onnx_attr_named(const td_onnx *onnx, const char *name);
int64_t td_onnx_int(td_onnx *onnx, const char *name, int64_t fallback);
const char *td_onnx_text(td_onnx *onnx, const char *name, const char *fallback);
/* Reads exactly `count` integers from `min` to INT32_MAX; each is `min` if there is no list. */
void td_onnx_list(td_onnx *onnx, const char *name, int64_t *values, int count, int64_t min);
/* TD_NO_VALUE for one that is left out. */
int td_onnx_input(const td_onnx *onnx, int index);

/* ---- graphs.c ---- */

/* Counts the readers of each name, and refuses, all in one message, operators that we lack. */
void td_onnx_survey(td_onnx *onnx, td_proto model);
void td_onnx_read_main(td_onnx *onnx, td_proto graph, td_body *body);
/* Lowers the graph in an attribute of the current node. Its inputs get the types of `like`, where
 * the file gives none. Whatever happens, td_onnx_finish must follow. */
void td_onnx_read_nested(td_onnx *onnx, const char *attribute, const int *like, int count,
                         td_body *body);
/* Keeps the subgraph and frees the rest. Gives its index: the main graph, which is finished last,
 * will be moved to 0. */
int td_onnx_finish(td_onnx *onnx, td_body *body);
void td_onnx_clear_tree(void **tree);

/* ---- operators.c ---- */

typedef void td_lowering(td_onnx *onnx);

bool td_onnx_has_operator(const td_onnx *onnx, td_string domain, td_string type);
td_lowering td_onnx_lower;
/* The formula of a helper, or NULL. */
const char *td_onnx_helper(td_string name);

/* ---- layers.c, control.c and basics.c: lowerings that a formula cannot say ---- */

td_lowering td_lower_conv, td_lower_conv_integer, td_lower_conv_transpose, td_lower_qlinear_conv,
    td_lower_pool, td_lower_matmul, td_lower_matmul_integer, td_lower_qlinear_matmul, td_lower_gemm,
    td_lower_qgemm;
td_lowering td_lower_if, td_lower_loop, td_lower_scan;
td_lowering td_lower_constant, td_lower_constant_of_shape, td_lower_clip, td_lower_pad,
    td_lower_dropout, td_lower_einsum;
/* Joins all inputs, two at a time, with `formula`. */
int td_onnx_fold_inputs(td_onnx *onnx, const char *formula);

#endif
