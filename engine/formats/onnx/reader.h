/* What the parts of the ONNX reader share. One thread reads a file.
 *
 * Each ONNX node is lowered, once those that it reads have been, to nodes of the format-neutral
 * graph. The builder holds the first failure, and every function here is safe to call after it. */
#ifndef TD_ENGINE_FORMATS_ONNX_READER_H
#define TD_ENGINE_FORMATS_ONNX_READER_H

#include "base/buffer.h"
#include "engine/formats/formats.h"
#include "engine/formats/onnx/lowering.h"
#include "engine/formats/onnx/table.h"

/* Of graphs and calls of functions inside each other. */
enum { TD_ONNX_MAX_DEPTH = 32 };

/* What a value stands for; see lower_sequences.c. An optional sequence counts as a sequence. */
typedef enum td_onnx_kind { TD_ONNX_TENSOR, TD_ONNX_SEQUENCE, TD_ONNX_OPTIONAL } td_onnx_kind;

typedef struct td_onnx_content {
    td_onnx_kind kind;
    td_type type; /* Of the tensors inside. */
} td_onnx_content;

/* What only the reader knows of a value. */
typedef struct td_onnx_note {
    bool is_shared; /* More than one ONNX node may read it. */
    bool is_packed; /* It has fewer bits in the file than in its type. */
    bool is_cast;   /* A Cast in the file made this 16-bit float. */
    int wide;       /* A 16-bit float's form in FP32, or TD_NO_VALUE. */
    int transposed; /* Of a matrix that several layers share, or TD_NO_VALUE. */
    td_onnx_content content;
    const int *items; /* Of a sequence, where they are values of the same subgraph; or else NULL. */
    int item_count;
    bool is_map;      /* An input of the model; see lower_ml_maps.c. */
    td_string labels; /* The keys that a ZipMap gave it. */
} td_onnx_note;

/* A subgraph that is being built. */
typedef struct td_onnx_body {
    td_subgraph subgraph;
    td_buffer notes; /* td_onnx_note, by value, as far as any has been asked for. */
    /* Values of the enclosing subgraph that this one reads, and what stands for them here. */
    td_buffer captured, stand_ins; /* Of int. */
    td_onnx_content *contents;     /* Of each output; in the graph's pool. */
} td_onnx_body;

/* The names of one ONNX graph, or of one call of a function. */
typedef struct td_onnx_scope {
    td_onnx_table values;
    td_onnx_body *body;
    struct td_onnx_scope *outer; /* For a nested graph. */
    const td_onnx_node *call;    /* Inside a function, with `function`. */
    td_proto function;
} td_onnx_scope;

typedef struct td_onnx {
    td_builder builder; /* Of the current scope's body. */
    const td_model_file *source;
    td_onnx_scope *scope;
    td_onnx_table opsets;    /* The version of each domain. */
    td_onnx_table functions; /* The message of each. */
    td_onnx_table uses;      /* How often each name is read, up to 2. */
    td_buffer subgraphs;     /* td_subgraph, finished. */
    td_onnx_note spare_note; /* Stands in after a failure. */
    int depth;
    size_t work; /* Bytes of nodes lowered, which calls of functions multiply. */
    bool is_broken, is_blamed;
} td_onnx;

#define td_onnx_fail(onnx, ...) td_build_fail(&(onnx)->builder, __VA_ARGS__)

static inline bool td_onnx_ok(const td_onnx *onnx) {
    return td_build_ok(&onnx->builder);
}

/* For "%.*s". */
#define TD_SHOWN(string) (int)TD_MIN((string).size, 200), (string).data

/* ---- scopes.c ---- */

/* A terminated copy in the graph's pool; "" on failure. */
const char *td_onnx_keep(td_onnx *onnx, td_string string);
/* As td_onnx_table_add, but it fails when memory is short. */
td_onnx_entry *td_onnx_add_entry(td_onnx *onnx, td_onnx_table *table, td_onnx_entry added);
/* Counts one more level of nesting, which the caller takes back. False after any failure. */
bool td_onnx_descend(td_onnx *onnx);
/* Makes `scope`, which may be NULL, the current one. Gives the one that was. */
td_onnx_scope *td_onnx_enter(td_onnx *onnx, td_onnx_scope *scope);

/* Of the current body. It goes stale when another is asked for. */
td_onnx_note *td_onnx_note_of(td_onnx *onnx, int value);
void td_onnx_bind(td_onnx *onnx, td_string name, int value);
/* A nested graph gets a copy of an outer constant, and any other outer value as one more input. */
int td_onnx_look_up(td_onnx *onnx, td_string name);

/* ---- inventory.c ---- */

/* Finds the functions, counts the readers of each name, and refuses, all in one message, operators
 * that we lack. */
void td_onnx_take_inventory(td_onnx *onnx, td_proto model);

/* ---- operators.c ---- */

void td_onnx_read_opsets(td_onnx *onnx, td_proto model);
/* The rule for a NodeProto at the opset of its domain, which it sets; NULL if there is none. */
const td_onnx_rule *td_onnx_find_rule(const td_onnx *onnx, td_proto node, int64_t *opset);
/* Sets the node's outputs by its rule. */
void td_onnx_lower(td_onnx_node *node);

/* ---- graphs.c ---- */

/* td_onnx_finish must follow each of these two, whatever happens. */
void td_onnx_read_main(td_onnx *onnx, td_proto graph, td_onnx_body *body);
/* Lowers the graph in an attribute. Its inputs get the types and contents of the values in `like`.
 */
void td_onnx_read_nested(td_onnx_node *node, const char *attribute, const int *like, int count,
                         td_onnx_body *body);
/* Keeps the subgraph and frees the rest. Gives its index: the main graph, which is finished last,
 * will be moved to 0. */
int td_onnx_finish(td_onnx *onnx, td_onnx_body *body);

/* ---- lower_control.c ---- */

/* The graph in the attribute "body", finished, for a node that calls it in a way of its own. */
typedef struct td_onnx_callee {
    td_subgraph subgraph;
    int index;
    int *arguments; /* Those given, then the outer values that it reads. In the node's pool. */
    int argument_count;
} td_onnx_callee;

td_onnx_callee td_onnx_read_callee(td_onnx_node *node, const int *like, const int *arguments,
                                   int count, int least_outputs);

/* ---- attributes.c ---- */

void td_onnx_read_attrs(td_onnx_node *node, td_proto message);

/* ---- tensors.c ---- */

/* Fails for a type that we lack. */
td_type td_onnx_type(td_onnx *onnx, int64_t code);
/* Reads a TensorProto, and tells whether it has fewer than 8 bits. Outside functions, its bytes
 * cannot be read again. */
td_tensor td_onnx_read_tensor(td_onnx *onnx, td_proto message, const char *name, bool *is_packed);
/* The same for a SparseTensorProto, which it makes dense. */
td_tensor td_onnx_read_sparse(td_onnx *onnx, td_proto message, const char *name);
/* Reads a TypeProto. */
td_onnx_content td_onnx_read_content(td_onnx *onnx, td_proto type);
/* Gives a value what a ValueInfoProto declares, where that is not known yet. */
void td_onnx_declare(td_onnx *onnx, td_proto info, int index);

#endif
