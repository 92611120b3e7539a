/* How a pass rewrites a subgraph. For the loading thread.
 *
 * Each node is shown in turn to the pass's rule, which may build others in its place. All that
 * it can look back on has been rewritten, inferred and folded already, and a node goes as soon as
 * nothing reads it. So a rule only recognises and builds:
 *
 *     const td_node *inner = td_made_by(self, td_data_of(node), "NEG");
 *     return td_is_op(node, "NEG") && inner && td_replace(self, node, td_data_of(inner));
 *
 * Rules never see a node that reads a variable, whose contents depend on when it is read, nor one
 * with a quantised operand whose scale is not declared. Failure is sticky, as in the builder, and
 * what these functions point to can still be read after more is built. */
#ifndef TD_ENGINE_PASSES_REWRITE_H
#define TD_ENGINE_PASSES_REWRITE_H

#include <string.h>

#include "base/buffer.h"
#include "engine/builder/builder.h"
#include "engine/ops/operands.h"
#include "engine/plan/program.h"

typedef struct td_rewrite {
    td_builder builder;
    td_program *program;
    bool presumes_elements; /* See sizes.h. */
    td_buffer notes;        /* Private, as is the rest. */
    int first_new_node;
    bool has_rule;
    td_buffer sizes, size_names; /* For sizes.c, as far as `sized_nodes`. */
    int sized_nodes;
} td_rewrite;

/* Gives whether the node is to go, since all that is read of its outputs has been built again. */
typedef bool td_rule(td_rewrite *self, const td_node *node);

/* Which nodes are computed at once if they read only constants. */
typedef enum td_constant_folding {
    TD_FOLDS_NOTHING,
    TD_FOLDS_ALL_BUT_WEIGHTS, /* Quantised ones stay so, for the qdq pass. */
    TD_FOLDS_ALL,
} td_constant_folding;

/* Takes time in proportion to the subgraph. `rule` may be NULL. */
td_status td_rewrite_subgraph(td_program *program, td_subgraph *subgraph, td_rule *rule,
                              td_constant_folding folding, td_error *error);

/* ---- Nodes. NULL is no operator and has no traits. ---- */

static inline bool td_is_op(const td_node *node, const char *name) {
    return node && node->op->name[0] == name[0] && strcmp(node->op->name, name) == 0;
}

/* Any of the td_op_traits. */
static inline bool td_has_trait(const td_node *node, unsigned traits) {
    return node && (node->op->traits & traits);
}

static inline int td_data_of(const td_node *node) {
    return td_node_input(node, node->op->typed_input);
}

static inline int td_result_of(const td_node *node) {
    return node->outputs[0];
}

/* An attribute, or `fallback` if there is none. One that the operator would refuse for its kind
 * gives TD_BAD_INT or NaN, so that no rule takes it for the fallback. */
#define TD_BAD_INT INT64_MIN
int64_t td_int_attr(const td_node *node, const char *name, int64_t fallback);
double td_real_attr(const td_node *node, const char *name, double fallback);

#define TD_ACTIVATION_ATTR "fused_activation_function"
bool td_has_activation(const td_node *node);
/* The operator that its fused activation stands for; NULL if it has none, or one of another kind
 * than TD_OP_CLAMP. */
const td_op *td_fused_clamp(const td_node *node);

/* ---- Values. All of these take TD_NO_VALUE. ---- */

/* NULL for inputs, constants and variables. */
const td_node *td_producer(td_rewrite *self, int value);
/* The same, if the value is that node's first output and is read once. */
const td_node *td_sole_producer(td_rewrite *self, int value);
/* NULL unless the producer is that operator. */
const td_node *td_made_by(td_rewrite *self, int value, const char *name);

/* How many inputs of nodes it is, and one more if it is an output of the subgraph. */
int td_readers(td_rewrite *self, int value);
/* Whether it is read, or its node has effects. */
bool td_is_needed(td_rewrite *self, const td_node *node);

static inline const td_tensor *td_constant(const td_rewrite *self, int value, uint32_t types) {
    return td_known_constant(self->builder.subgraph, value, types);
}

/* A constant FP32 or FP16 of one element and at most `max_rank` axes; otherwise NaN. */
double td_number(const td_rewrite *self, int value, int max_rank);
const td_quant *td_quant_of(const td_rewrite *self, int value);
/* Whether the same bytes mean the same in both. */
bool td_same_encoding(const td_rewrite *self, int a, int b);

/* Something that a rule remembers about a value until the pass ends. It starts as zeros. */
typedef struct td_memo {
    int key, value;
} td_memo;

td_memo td_recall(td_rewrite *self, int value);
void td_remember(td_rewrite *self, int value, td_memo memo);
/* What now stands for a remembered value, or TD_NO_VALUE if it has gone. */
int td_surviving(td_rewrite *self, int value);

/* ---- Building, beyond what engine/builder/builder.h offers ---- */

/* A value for a node to set, with the name, type and scale of `model`. */
int td_build_value_like(td_rewrite *self, int model);
/* Another name for a constant's bytes, with other scales. */
int td_build_rescaled(td_rewrite *self, int constant, td_quant quant);

/* Appends a node like `model`. The call's `inputs` and `outputs` stand in for its own unless they
 * are NULL, and its `attrs` are added. Gives true. */
bool td_build_like(td_rewrite *self, const td_node *model, const td_call_spec *call,
                   const int *outputs);

/* Makes `value` stand for `output`, which has the same encoding and belongs to the node that is
 * shown. Gives true. */
bool td_replace_output(td_rewrite *self, int output, int value);

static inline bool td_replace(td_rewrite *self, const td_node *node, int value) {
    return td_replace_output(self, td_result_of(node), value);
}

#endif
