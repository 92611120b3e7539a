/* The operator interface.
 *
 * An operator is one registry entry with a `prepare` function. Given the types and shapes of its
 * inputs, prepare checks them, sets those of its outputs, derives whatever can be derived and
 * names the function that computes. That function does nothing else. Prepare also says how the
 * rows of a request pass through (engine/graph/rows.h), or else requests are never merged or split.
 *
 * Usually prepare is called once per plan. An operator that needs the contents of an input to know
 * its shapes lists that input in `value_inputs`. If those contents, or any input's shape, are not
 * known when the plan is made, the node is deferred: it is prepared in each run, just before it
 * computes. Operators are written the same way for both cases, and likewise for constant folding.
 *
 * Prepare may run on several threads at once for one node, and must treat everything about its
 * operands as untrusted. Every tensor's data is aligned for its type and has TD_SLACK readable
 * bytes after it. A step whose outputs are all empty is not run, unless its action asks. */
#ifndef TD_ENGINE_GRAPH_OP_H
#define TD_ENGINE_GRAPH_OP_H

#include "base/numeric.h"
#include "engine/graph/graph.h"
#include "engine/graph/precision.h"
#include "kernels/tier.h"

typedef struct td_prep td_prep;
typedef struct td_run td_run;

enum td_op_flags {
    /* Reads or changes state, or is random: never folded or dropped, and rows never merge. */
    TD_OP_EFFECTS = 1 << 0,
    /* Output shapes are found by running, as in a loop: run calls td_run_output for each. */
    TD_OP_SHAPES_AT_RUN = 1 << 1,
    /* Reads only the shapes of its inputs, so it is computed when the plan is made. */
    TD_OP_SHAPE_ONLY = 1 << 2,
    /* Changes state that outlasts the run, which makes the model stateful. */
    TD_OP_WRITES_STATE = 1 << 3,
    /* Its outputs view memory from td_run_alloc, which only a run has, so it is never folded. */
    TD_OP_MAKES_STRINGS = 1 << 4,
};

enum { TD_OP_NEEDS_A_RUN = TD_OP_EFFECTS | TD_OP_SHAPES_AT_RUN | TD_OP_MAKES_STRINGS };

/* What passes may rely on. */
enum td_op_traits {
    TD_OP_COMMUTATIVE = 1 << 0,
    /* Each element of its outputs is a copy of one of `typed_input`, or of any input if it joins
     * them. Which one does not depend on their values. */
    TD_OP_MOVES_ELEMENTS = 1 << 1,
    /* y = x * weights + bias, with the operands of td_layer_operand and a bias for each index of
     * y's last axis, which the weights have at `channel_axis`. A node's residual, if it has one, is
     * added to that, and its activation comes last. */
    TD_OP_LAYER = 1 << 2,
    /* Its attribute "pads" stands for a PAD with zeros before it. */
    TD_OP_ABSORBS_PADS = 1 << 3,
    /* Its attribute "fused_activation_function" stands for a TD_OP_CLAMP after it. */
    TD_OP_ABSORBS_CLAMP = 1 << 4,
    /* Its name is also that of a fused activation. */
    TD_OP_CLAMP = 1 << 5,
    /* Given 8-bit operands, each with a scale of its own, it gives the real result in the output's
     * scale. That holds for its first input, or for all of them. */
    TD_OP_RESCALES_FIRST = 1 << 6,
    TD_OP_RESCALES_ALL = 1 << 7,
    /* What its outputs are, for td_meaning. A detector gives boxes, classes and scores first, and
     * has the attribute "num_classes". */
    TD_OP_GIVES_PROBABILITIES = 1 << 16,
    TD_OP_GIVES_POSITIONS = 1 << 17,
    TD_OP_GIVES_DETECTIONS = 1 << 18,
    /* It gives what its first input has: in another type, or on another grid. */
    TD_OP_CONVERTS = 1 << 19,
    TD_OP_RESAMPLES = 1 << 20,
};

enum td_layer_operand { TD_LAYER_INPUT, TD_LAYER_WEIGHTS, TD_LAYER_BIAS, TD_LAYER_RESIDUAL };

/* How an operator tells the axes of `typed_input` apart. It treats all that are not named alike,
 * so it commutes with a transpose if the names are mapped. */
typedef enum td_axis_use {
    TD_AXES_FIXED,       /* By their places, or in no way that passes know of. */
    TD_AXES_ELEMENTWISE, /* It does not; all inputs broadcast. */
    TD_AXES_SCALED,      /* It does not, if input 1, its scale, is a single number. */
    TD_AXES_MEASURED,    /* It does not, but only its first output has them. */
    TD_AXES_JOINED,      /* The attribute "axis", by default 0, along which it joins all inputs. */
    TD_AXES_ALONG_ONE,   /* The attribute "axis", by default the last. */
    TD_AXES_CHANNELS,    /* The batch is first, and "axis" is the second or the last. */
    TD_AXES_LISTED,      /* Input `axes_input` lists some. */
    TD_AXES_REDUCED,     /* The same, and they go unless the attribute "keep_dims" is set. */
    TD_AXES_PADDED,      /* Input `axes_input` has a pair of numbers for each. */
    TD_AXES_ORDERED,     /* The attribute "order" says which axis each stands for. */
} td_axis_use;

/* Says what can be told of the outputs before any request; see engine/graph/known.h. */
struct td_inference;
typedef void td_infer_fn(struct td_inference *inference);

enum { TD_MANY = 1 << 20 };

#define TD_INPUT(index) ((uint64_t)1 << (index))

typedef struct td_op {
    const char *name;
    td_status (*prepare)(td_prep *prep);
    /* For families with one `prepare`: what tells their members apart. */
    int variant;
    const void *detail;

    /* Operand counts, checked at load. The first `min_inputs` are never left out. */
    int min_inputs, max_inputs;
    int min_outputs, max_outputs; /* 0 and 0 mean exactly one; for none, see TD_NO_OUTPUTS. */
    /* The types that input `typed_input` may have, checked before prepare. If the set has FP32 but
     * not FP16, FP16 operands are converted around the operator. */
    uint32_t types;
    int typed_input;
    uint64_t value_inputs; /* TD_INPUT bits: prepare reads their data. */
    unsigned flags;

    td_infer_fn *infer; /* NULL if nothing can be told. */
    unsigned traits;
    td_axis_use axes;
    int axes_input, channel_axis;

    /* For graph files and the manual. `attributes` lists every name that prepare reads, separated
     * by spaces; `operands` is like "x, weights, bias? -> y"; `note` may be NULL. */
    const char *attributes, *operands, *note;
} td_op;

#define TD_NO_OUTPUTS .min_outputs = 0, .max_outputs = -1

static inline bool td_op_reads_value(const td_op *op, int input) {
    return (op->value_inputs >> TD_MIN(input, 63)) & 1;
}

/* Whether FP16 operands have to be converted around the operator. */
static inline bool td_op_widens_half(const td_op *op) {
    return td_type_in(TD_FP32, op->types) && !td_type_in(TD_FP16, op->types);
}

static inline bool td_op_takes(const td_op *op, td_type type) {
    return td_type_in(type, op->types) || (type == TD_FP16 && td_op_widens_half(op));
}

/* ---- Computing ---- */

/* The general form: called once per run on the running thread, and may fail. */
typedef td_status td_run_fn(td_run *run);

struct td_run {
    const void *params;
    td_tensor *const *inputs; /* NULL for one that is left out. */
    td_tensor *const *outputs;
    int input_count, output_count;
    void *scratch; /* Uninitialised, aligned to TD_ALIGNMENT. */
    td_error *error;
    struct td_frame *frame; /* The executor's; see engine/graph/runtime.h. */
};

enum { TD_PART_INPUTS = 6 };

/* The divisible form, for heavy operators with one output: computes units `begin` up to `end`, on
 * any thread, and cannot fail. Results must not depend on how the units are divided. The pointers
 * are to the start of each whole tensor. */
typedef struct td_part {
    const void *inputs[TD_PART_INPUTS];
    void *output;
    size_t begin, end;
    void *scratch; /* This thread's own. */
} td_part;

typedef void td_part_fn(const void *params, const td_part *part);

/* Says that the units are the N * H rows of an NHWC output, and that output row y of an image
 * reads only rows y * stride - pad up to y * stride - pad + reach of the same image in each input
 * that has the shape of input 0. The planner may then run neighbouring steps band by band, with
 * only a band of the tensor between them in memory. `reach` is 0 for other steps. */
typedef struct td_band {
    int64_t stride, pad, reach;
} td_band;

#define TD_BAND_POINTWISE ((td_band){.stride = 1, .pad = 0, .reach = 1})

/* ---- Preparing ---- */

/* What prepare decides. It sets exactly one of `run`, `part` and `is_view`. */
typedef struct td_action {
    td_run_fn *run;
    td_part_fn *part;
    /* Set if a unit reads only its own part of the weights, over input that it has staged in the
     * scratch. It takes the place of `part` where the same scratch last served the unit before. */
    td_part_fn *resume;
    size_t units; /* For `part`. */
    td_band band; /* For `part`. */
    bool is_view; /* Output 0 is the bytes of input 0. */

    const void *params; /* Set by TD_PARAMS. */
    size_t scratch_bytes;
    /* Output 0 may overwrite an input of the same shape and element size. */
    bool in_place;
    /* For TD_OP_SHAPES_AT_RUN: prepare has set the outputs after all, so the steps that read them
     * need not be deferred. td_run_output then fails for any other shape. */
    bool outputs_are_set;
    /* `run` is called even if all outputs are empty, because it checks its inputs' contents. */
    bool runs_if_empty;

    const char *kernel; /* For profiles; static. */
    uint64_t macs;
} td_action;

struct td_prep {
    const td_op *op;
    const td_node *node;
    /* `data` is set for constants and for `value_inputs`, and NULL for the rest. Keep neither the
     * tensors nor, unless it is constant, their data: both are given again when computing. */
    const td_tensor *const *inputs; /* NULL for one that is left out; see td_prep_input. */
    /* Name and quantisation are as declared; so is the type, which may be TD_UNTYPED. */
    td_tensor *const *outputs;
    int input_count, output_count;

    td_tier tier;
    bool exact;             /* Integer results must equal LiteRT's reference kernels. */
    td_precision precision; /* Float layers may multiply in it. */
    /* Not 0 where the model was made for one row and this plan merges that many: an operator that
     * takes a shape from a constant multiplies its first size by this. */
    int64_t merged_rows;

    td_action action;
    td_error *error; /* The planner adds the operator's and its output's names. */
    struct td_prep_context *context;
};

#define td_prep_fail(prep, ...) td_fail((prep)->error, TD_INVALID, __VA_ARGS__)
#define td_prep_unsupported(prep, ...) td_fail((prep)->error, TD_UNSUPPORTED, __VA_ARGS__)
#define td_run_fail(run, ...) td_fail((run)->error, TD_INVALID, __VA_ARGS__)

/* Returns from prepare, with the message, unless `condition` holds. */
#define TD_REQUIRE(prep, condition, ...)                                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return td_prep_fail(prep, __VA_ARGS__);                                                \
    } while (0)

/* NULL if the input is left out or past the end of the list. */
static inline const td_tensor *td_prep_input(const td_prep *prep, int index) {
    return index < prep->input_count ? prep->inputs[index] : NULL;
}

/* Whether an input is the same in every run of this plan. */
bool td_prep_is_constant(const td_prep *prep, int index);
/* Whether an input is a variable, whose data `run` may change. */
bool td_prep_is_variable(const td_prep *prep, int index);
/* The declaration of an intermediate, for its quantisation; NULL past the end. */
const td_tensor *td_prep_intermediate(const td_prep *prep, int index);

/* Sets an output. Fails if the shape is impossible or the file declares another type. */
td_status td_prep_output(td_prep *prep, int index, td_type type, const td_shape *shape);

/* Zeroed memory that lasts as long as the action. NULL, with the error set, when it is short. */
void *td_prep_alloc(td_prep *prep, size_t count, size_t size);

/* Declares `type *name`, zeroed, as the action's parameters, or returns from prepare. */
#define TD_PARAMS(prep, type, name)                                                                \
    type *name = td_prep_alloc(prep, 1, sizeof(type)); /* NOLINT(bugprone-macro-parentheses) */    \
    if (!(name))                                                                                   \
        return (prep)->error->status;                                                              \
    (prep)->action.params = (name)

/* Memory for packed weights and tables, which all plans and threads share. The first call for this
 * node and `slot` zeroes `bytes` and calls `fill`; later ones return the same memory. The contents
 * may depend on the node's attributes, types, quantisation and `value_inputs`, and on shapes only
 * through the choice of slot. (If a value input is not a constant of the graph, nothing is shared
 * and `fill` is called each time.) Blocks of different sizes are distinct even in one slot, and
 * negative slots are the engine's. NULL, with the error set, when memory is short. */
const void *td_prep_shared(td_prep *prep, int slot, size_t bytes,
                           void (*fill)(void *memory, const void *context), const void *context);

/* Says that no plan will read this input again, since td_prep_shared holds all that the node needs
 * of it for any shapes. Where nothing else reads it either, its memory goes back to the system. */
void td_prep_release(td_prep *prep, int index);

/* Attributes, or `fallback` where there is none. One of the wrong kind or out of range also gives
 * the fallback, and fails the node once prepare returns, so callers need not check. */
int64_t td_attr_int(td_prep *prep, const char *name, int64_t fallback, int64_t min, int64_t max);
bool td_attr_flag(td_prep *prep, const char *name, bool fallback);
double td_attr_real(td_prep *prep, const char *name, double fallback);
const char *td_attr_text(td_prep *prep, const char *name, const char *fallback);
/* The position of the attribute among `choices`, as in "SAME VALID". Ignores letter case. */
int td_attr_choice(td_prep *prep, const char *name, const char *choices, int fallback);
/* Each copies a list of at most `capacity` values and returns its length, 0 if there is none. */
size_t td_attr_ints(td_prep *prep, const char *name, int64_t *values, size_t capacity);
size_t td_attr_reals(td_prep *prep, const char *name, double *values, size_t capacity);

#endif
