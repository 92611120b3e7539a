/* For passes that add nodes and values. Each node is offered in turn to a visitor, which may emit
 * others in its place; what it looks back on has been rebuilt already. Nodes that lose their
 * readers are left for the dead-code pass.
 *
 * Running out of memory is sticky and reported at the end, so visitors check nothing. */
#ifndef TD_ENGINE_PASSES_REBUILD_H
#define TD_ENGINE_PASSES_REBUILD_H

#include "base/buffer.h"
#include "engine/graph/known.h"
#include "engine/passes/rewrite.h"

typedef struct td_value_note {
    int producer; /* Among the new nodes, or -1. */
    int readers;  /* When the pass began; 1 for a new value. */
    int stand_in; /* What later nodes read in its place. */
    int memo;     /* The pass's own; starts as TD_NO_VALUE. */
} td_value_note;

typedef struct td_rebuild {
    td_graph *graph;
    td_subgraph *subgraph;
    td_buffer notes;
    size_t limit; /* Of the graph's pool. */
    bool has_failed;
} td_rebuild;

/* Gives whether it has emitted something that sets the node's outputs. */
typedef bool td_visitor(td_rebuild *self, const td_node *node);

/* Does nothing to a subgraph whose reader has told no ranks. */
td_status td_rebuild_with(td_rewrite *rewrite, td_visitor *visit);

/* These two go stale when a value is added. */
static inline td_value *td_value_at(const td_rebuild *self, int value) {
    return &self->subgraph->values[value];
}

static inline td_value_note *td_note_at(const td_rebuild *self, int value) {
    return (td_value_note *)self->notes.data + value;
}

/* -1 where it is not known. */
int td_rank_at(const td_rebuild *self, int value);
/* The node that makes `value`, if its operator is among `names`; otherwise NULL. */
const td_node *td_made_by(const td_rebuild *self, int value, const char *names);
/* The same, if only one node reads the value. */
const td_node *td_made_only_for_one(const td_rebuild *self, int value, const char *names);
/* NULL unless the value is a constant of one of the types. */
const td_tensor *td_constant_at(const td_rebuild *self, int value, uint32_t types);
/* A constant FP32 or FP16 of one element and rank 0 or 1; otherwise NaN. */
double td_number_at(const td_rebuild *self, int value);

int td_add_value(td_rebuild *self, td_value value);
/* With the name, type and rank of `like`. */
int td_add_value_like(td_rebuild *self, int like);
/* A constant with a copy of `data`, or zeros for NULL. */
int td_add_constant(td_rebuild *self, td_type type, td_shape shape, const void *data);

/* The functions that set attributes act on the last node emitted. */
void td_emit(td_rebuild *self, const char *op_name, const int *inputs, int input_count, int output);
#define TD_EMIT(self, output, op_name, ...)                                                        \
    td_emit(self, op_name, (const int[]){__VA_ARGS__},                                             \
            (int)TD_COUNT_OF(((const int[]){__VA_ARGS__})), output)
/* With the operator and attributes of `model`, and as many outputs. */
void td_emit_like(td_rebuild *self, const td_node *model, const int *inputs, int input_count,
                  const int *outputs);
void td_emit_ints(td_rebuild *self, const char *name, const int64_t *values, size_t count);
void td_emit_int(td_rebuild *self, const char *name, int64_t value);
void td_emit_real(td_rebuild *self, const char *name, double value);
void td_emit_text(td_rebuild *self, const char *name, const char *text);
/* Makes `output` another name for `value`. */
void td_emit_alias(td_rebuild *self, int output, int value);

/* By letter, from 'a'. */
typedef struct td_captures {
    int values[26];
} td_captures;

#define TD_CAPTURED(captures, letter) ((captures)->values[(letter) - 'a'])

/* Whether `node` is the root of a pattern such as "MUL(x,LOGISTIC(x)|TANH(0.5))". A letter stands
 * for any value, the same one each time; "y:" before a call captures its output; a number matches
 * a constant close to it; "|" separates choices. ADD and MUL match either way round. */
bool td_matches(const td_rebuild *self, const td_node *node, const char *pattern,
                td_captures *captures);

#endif
