/* The engine as the layers above it see it: load a model, describe it, run it.
 *
 * A loaded model is shared: any number of threads may run it at once, each with its own
 * workspace. The caller frees it after the last run and the last state that was made for it. */
#ifndef TD_ENGINE_RUN_MODEL_H
#define TD_ENGINE_RUN_MODEL_H

#include "engine/graph/limits.h"
#include "engine/graph/metadata.h"
#include "engine/graph/precision.h"
#include "engine/graph/tensor.h"
#include "engine/run/workspace.h"

/* Caps the kernel tier at `name`, or picks the CPU's best for NULL or "". Call it before any
 * model is loaded or thread started. */
td_status td_engine_select_tier(const char *name, td_error *error);
const char *td_engine_tier(void);
/* The tiers in this build, lowest first, separated by spaces. */
const char *td_engine_tiers(void);
/* Whether the tier in use is faster at that precision than at fp32. */
bool td_engine_gains_from(td_precision precision);

typedef struct td_model_options {
    bool exact;
    int precision; /* A td_precision. It counts as fp32 if the tier gains nothing from it, */
    bool forces_precision; /* unless this is set. */
    /* Names of passes to switch off, separated by commas, or "all". May be NULL. */
    const char *disabled_passes;
    /* The user vouches that rows along a free first axis do not affect each other. */
    bool independent_rows;
    /* The user says that a free first axis is no batch, so requests are never merged or split
     * along it. A batch that is fixed at 1 still takes rows. */
    bool no_batch_axis;
    /* Which ONNX file of a model folder to take, by its path there. May be NULL. */
    const char *onnx_file;
    /* For a folder: leaves out any classifier, and gives the embeddings of the tokens. */
    bool omits_head;
    td_class_output classes;
    /* Names of ONNX initializers. Each that the file also lists as an input becomes one, and its
     * value is left here; the caller frees that `data`, after a failure too. */
    td_tensor *overridable;
    size_t overridable_count;
    td_limits limits;
} td_model_options;

extern const td_model_options td_model_defaults;

/* An input or output as clients see it. */
typedef struct td_port {
    const char *name;  /* Unique among the inputs, or among the outputs. */
    const char *alias; /* The tensor's own name where that differs and is unique too, or NULL. */
    td_type type;
    td_shape shape;    /* With TD_ANY_SIZE where the request or the data decides. */
    td_shape example;  /* For an input, a shape that it accepts: one row, if it takes rows. */
    bool has_any_rank; /* Even the number of axes is free. `shape` is then [-1], as in Triton. */
    td_quant quant;
    td_port_metadata metadata;
    td_meaning meaning; /* Of an output. */
} td_port;

typedef struct td_signature {
    const char *name; /* "serving_default" unless the file says otherwise. */
    const td_port *inputs, *outputs;
    int input_count, output_count;
    /* The first axis of every input and output counts independent rows, and shows TD_ANY_SIZE. A
     * job whose inputs differ in that size, or have no rows, still runs whole if the model allows.
     */
    bool takes_rows;
    /* It takes rows only in that each is a run of its own: the model's batch is fixed at 1. */
    bool has_fixed_batch;
    /* Rows of different jobs can share kernel calls, and that pays. Otherwise they run in turn. */
    bool merges_rows;
    /* How many rows make a run that is still brief: a power of two, or 0 if that is not known. A
     * large job runs, and is sliced, in steps that grow with this. */
    int cheap_rows;
    /* On its example shapes, a run is a few small steps that only compute. No input changes that.
     */
    bool is_tiny;
} td_signature;

typedef struct td_op_count {
    const char *name;
    size_t count;
} td_op_count;

typedef struct td_model_info {
    const char *format;             /* Its reader's name, such as "onnx" or "xgboost". */
    const td_signature *signatures; /* The first is the default. */
    int signature_count;
    bool is_stateful; /* A run changes variables, which a td_state can carry to the next. */
    /* For one run of the default signature on its example shapes. */
    uint64_t macs;
    size_t arena_bytes;
    size_t weight_bytes; /* All that the model holds when loaded. */
    td_precision precision, precision_asked;
    size_t float_weights; /* How many its dense and convolutional layers have. */
    const td_property *properties;
    size_t property_count;
} td_model_info;

typedef struct td_model td_model;

/* Reads, checks, optimises and plans a model, and packs its weights. The format is told from the
 * contents; `path` may also be a folder with config.json and safetensors. Blocks for as long as
 * that takes; any thread. */
td_status td_model_load(const char *path, const td_model_options *options, td_model **model,
                        td_error *error);
/* The same from a copy of `bytes`, for a model that refers to no other file. */
td_status td_model_load_bytes(const void *bytes, size_t size, const td_model_options *options,
                              td_model **model, td_error *error);
void td_model_free(td_model *model);

/* Drops the large plans that no run is using; they are made again when needed. Any thread. */
void td_model_trim(td_model *model);

const td_model_info *td_model_describe(const td_model *model);

/* Whether `type` and `shape` suit the input; the message says what was expected. */
td_status td_port_check(const td_port *port, td_type type, const td_shape *shape, td_error *error);

/* The variables of one sequence of runs. One run at a time may use it. */
typedef struct td_state td_state;
td_state *td_state_new(const td_model *model); /* NULL when memory is short. */
/* A state that reads as `state` does and keeps its changes to itself; nothing is copied. `state`
 * must stay as it is meanwhile. NULL when memory is short. */
td_state *td_state_fork(const td_state *state);
/* Moves a fork's changes into the state that it came from. False, with neither changed, when
 * memory is short. */
bool td_state_commit(td_state *state, td_state *fork);
/* What it holds of its own; or would, once `fork` is committed, unless that is NULL. */
size_t td_state_bytes(const td_state *state, const td_state *fork);
void td_state_free(td_state *state); /* NULL will do. */

/* One request's share of a batch. */
typedef struct td_job {
    /* One per input, in the signature's order; only type, shape and data are read. The data stays
     * the caller's and may be unaligned, except for arrays of td_string. */
    const td_tensor *inputs;
    /* The caller's array, one per output. On success each is filled in and the caller frees its
     * `data` with free(), strings included; on failure each `data` is NULL. */
    td_tensor *outputs;
    /* NULL starts each row from the model's initial state. Otherwise rows continue from this one,
     * in order, and leave their changes in it. */
    td_state *state;
    td_error *error; /* The caller's; `error->status` is the job's result. */
    /* If set, it is asked before memory is taken for outputs, and may fail the job. */
    td_status (*reserve)(struct td_job *job, size_t bytes);
    void *context; /* The caller's. */

    /* If not 0, a job of more independent rows than this may stop after about as many, so that
     * other work gets a turn. Its outputs are then allocated but partly filled: give the same job
     * to td_model_run until it has finished, or free them. */
    size_t slice_rows;
    size_t rows_done;  /* Starts at 0. A job that runs whole counts all its rows, and at least 1. */
    bool has_finished; /* It has succeeded or failed. */
    size_t reserved_ahead; /* The engine's; starts at 0. */

    /* If not 0, the job is this many runs in turn, which count as its rows. An input with one more
     * axis than its port has a tensor for each run, and the others go to them all. An output is
     * joined along its first axis if that is 1, and otherwise along a new one. */
    size_t windows;
} td_job;

/* Runs the jobs, which may differ in shape. Each succeeds or fails alone, and gets the answer that
 * it would get alone. */
void td_model_run(td_model *model, int signature, td_job *jobs, size_t job_count,
                  td_workspace *workspace);

#endif
