/* One node bound to its tensors: preparing it and computing it. Private to the engine; a step
 * belongs to one thread at a time. */
#ifndef TD_ENGINE_PLAN_STEP_H
#define TD_ENGINE_PLAN_STEP_H

#include "engine/graph/rows.h"
#include "engine/plan/program.h"

typedef enum td_home {
    TD_UNSET,
    TD_CONSTANT, /* Of the graph. */
    TD_FOLDED,   /* Computed from shapes when the plan was made. */
    TD_ARENA,
    TD_BANDED,  /* In the middle of a chain, where only a band of its rows exists at a time. */
    TD_DYNAMIC, /* Made by a deferred step; allocated in each run and freed after its last use. */
} td_home;

/* A value of the graph in one plan. The tensor comes first, so a step's operands lead here. */
typedef struct td_slot {
    td_tensor tensor;
    const td_value *value;
    td_home storage;
    td_rows rows;
    struct td_slot
        *root;          /* The slot whose memory this one is: itself, unless a view or in place. */
    int first, last;    /* The steps from which and up to which it lives. */
    int readers;        /* Steps and outputs. */
    int output;         /* If not -1, a root that lies in that output's own buffer. */
    size_t offset;      /* Otherwise, where a root lies in the arena. */
    size_t lane_offset; /* The same, when threads share the run. */
} td_slot;

static inline td_slot *td_slot_of(const td_tensor *tensor) {
    return (td_slot *)tensor;
}

static inline bool td_slot_is_known(const td_slot *slot) {
    return slot->storage == TD_CONSTANT || slot->storage == TD_FOLDED;
}

/* With its own slack, or one thread's read past its end would race with another's writes. */
static inline size_t td_slot_room(const td_slot *slot) {
    return td_round_up(td_tensor_bytes(&slot->tensor) + TD_SLACK, TD_ALIGNMENT);
}

typedef struct td_step {
    const td_node *node;
    td_tensor **inputs, **outputs;
    td_shared_list *shared; /* NULL while the graph is still being rewritten. */
    td_action action;
    bool is_deferred;
    bool is_idle; /* A view that needs no copy. */
    bool in_chain;
    int group_rest;               /* How many that follow it are in its group; see lanes.c. */
    const struct td_chain *chain; /* On the first step of a chain, which runs them all. */
} td_step;

/* What preparing needs besides the step. */
typedef struct td_scope {
    td_program *program;
    const td_subgraph *subgraph;
    td_pool *pool;       /* For the action's parameters. */
    int64_t merged_rows; /* See td_prep. */
} td_scope;

struct td_prep_context {
    const td_scope *scope;
    const td_step *step;
    uint64_t inputs_asked; /* By td_prep_rows. */
    bool has_numbering;    /* From td_prep_set_numbering. */
    td_numbering numbering;
    td_error attribute_error;
};

/* Gives an output its type and shape, if its declaration allows them. */
td_status td_tensor_define(td_tensor *tensor, td_type type, const td_shape *shape, td_error *error);

/* Slots for all values of the subgraph, with its constants set. NULL when memory is short. */
td_slot *td_slots_new(const td_subgraph *subgraph, td_pool *pool);

td_status td_step_bind(td_step *step, const td_node *node, td_slot *slots, td_pool *pool,
                       td_error *error);

/* Calls the operator, which sets the action and the outputs' types and shapes. */
td_status td_step_prepare(td_step *step, const td_scope *scope, td_error *error);

/* Whether a step that can be prepared now can also be computed now, once and for all. */
bool td_step_can_fold(const td_step *step);

/* Computes a prepared step into memory from `pool`, which may grow to `limit` bytes. */
td_status td_step_fold(td_step *step, td_program *program, td_pool *pool, size_t limit,
                       td_error *error);

bool td_step_is_empty(const td_step *step);

/* For an action in the `part` form: all of its units. */
td_part td_step_whole_part(const td_step *step, void *scratch);

/* Computes the whole action on this thread. */
td_status td_action_compute(const td_step *step, void *scratch, struct td_frame *frame,
                            td_error *error);

/* Puts the operator's and its output's names before the message. */
td_status td_step_blame(const td_step *step, td_error *error);

/* Calls prepare on FP32 stand-ins for the FP16 operands, and wraps the action in conversions. */
td_status td_prepare_widened(td_prep *prep);

/* After a layer's prepare has failed: whether its residual has another shape than its result. If
 * so, the second prepares the layer and a broadcasting ADD as one action. */
bool td_residual_broadcasts(const td_prep *prep);
td_status td_prepare_residual_apart(td_prep *prep);

#endif
