/* The loop over time that every LSTM, GRU and RNN shares, whatever its format or type.
 *
 * An operator's prepare describes its operands in a td_recurrence, builds a td_cell for each
 * direction and ends with td_sequence_finish. A run multiplies the inputs of all time steps in one
 * call; each step then multiplies the state of all rows, and hands both sums to the cell. */
#ifndef TD_ENGINE_OPS_RECURRENT_SEQUENCE_H
#define TD_ENGINE_OPS_RECURRENT_SEQUENCE_H

#include "engine/ops/linear/linear.h"
#include "engine/ops/recurrent/transfer.h"
#include "kernels/gates.h"

enum { TD_NO_OPERAND = -1, TD_SEQUENCE_INPUT = 0, TD_MOST_GATES = 4 };

/* For operators whose state may be a variable. */
#define TD_RECURRENT_FLAGS (TD_OP_EFFECTS | TD_OP_WRITES_STATE)

typedef struct td_cell td_cell;

/* One row at one time step. Sums are FP32, or INT32 for an integer cell. */
typedef struct td_cell_row {
    const void *from_input;
    void *from_state;      /* The cell may overwrite these sums. */
    void *hidden, *memory; /* The state, which it updates. Only an LSTM has `memory`. */
    void *work;            /* Holds a sum for each gate, or for each output. */
    void *scratch;         /* For td_linear_run. */
} td_cell_row;

struct td_cell {
    void (*step)(const td_cell *cell, const td_cell_row *row);
    const void *detail; /* The step function's own. */
    const td_gates_kernels *kernels;
    size_t units, outputs; /* The lengths of `memory` and of `hidden`. */
    size_t input_sums, state_sums;
    size_t hidden_size, memory_size; /* Of an element; 0 if there is no memory. */
    const td_linear *from_input, *from_aux, *from_state; /* Only the first is always there. */

    /* For float cells: gates, the candidate and, in an LSTM, memory on its way out. */
    td_transfer gate_curve, candidate_curve, memory_curve;
    float gate_clip; /* On what goes into the first two; 0 for none. */
};

/* Where the rows of a state come from and go to. Offsets and strides count elements. */
typedef struct td_state_place {
    int input, output; /* Either may be TD_NO_OPERAND. With no input it starts as zeros. */
    bool is_variable;  /* The input is updated. */
    size_t offset, row_stride;
} td_state_place;

typedef struct td_direction {
    td_cell cell;
    bool reverse;
    int input, aux_input, output;           /* The last two may be TD_NO_OPERAND. */
    size_t offset, step_stride, row_stride; /* In the output. */
    td_state_place hidden, memory;
} td_direction;

typedef struct td_recurrence {
    size_t steps, rows;
    bool time_major;
    int lengths; /* An INT32 input with each row's own number of steps, or TD_NO_OPERAND. */
    int direction_count;
    td_direction directions[2];
    struct {
        size_t from_input, from_aux, from_state, hidden, memory, work;
    } at; /* In scratch. */
    int next_slot;
} td_recurrence;

/* Allocates the action's parameters, for an `x` of [rows, features] or, if `rank` is 3, of
 * [steps, rows, features] or [rows, steps, features]. Each direction reads input 0, has no state
 * operands and writes no output until told otherwise; the second runs in reverse. */
td_status td_sequence_start(td_prep *prep, int rank, bool time_major, int direction_count,
                            td_recurrence **sequence);

/* One dense layer from `count` matrices of `units` rows each. */
typedef struct td_stack {
    const td_tensor *input; /* FP32, which gives FP32 sums, or quantised, which gives INT32. */
    size_t count, units, depth;
    const td_tensor *weights[TD_MOST_GATES], *biases[TD_MOST_GATES]; /* Biases may be NULL. */
    size_t rows;
} td_stack;

/* Checks the operands. Biases must be value inputs. With FP32 input, 8-bit weights follow the
 * attribute "asymmetric_quantize_inputs". Each layer of a node takes the next `slot`. */
td_status td_stack_prepare(td_prep *prep, int *slot, const td_stack *stack,
                           const td_linear **linear);

/* A lasting FP32 copy of a value input of `count` elements, which may be 8-bit; NULL for NULL. */
td_status td_copy_reals(td_prep *prep, const td_tensor *tensor, size_t count, const float **copy);

/* Fails unless an input that the operator needs is there. */
td_status td_expect_given(td_prep *prep, int index);

/* For TFLite's layout: binds a state of [rows, width] to `input`, and to `output` if the node has
 * that many. */
td_status td_sequence_bind_state(td_prep *prep, const td_recurrence *sequence, int input,
                                 int output, td_type type, size_t width, td_state_place *place);

/* For TFLite's layout: each direction's output is shaped like input 0 but for its last axis, along
 * which, with `merge`, the second follows the first. */
td_status td_sequence_bind_outputs(td_prep *prep, td_recurrence *sequence, bool merge);

/* For TFLite's bidirectional operators: an auxiliary input with weights adds to both directions,
 * and one without them is the backward direction's input. */
td_status td_sequence_bind_aux(td_prep *prep, td_recurrence *sequence, int input, bool has_weights);

td_status td_sequence_finish(td_prep *prep, td_recurrence *sequence, const char *kernel);

static inline size_t td_features(const td_tensor *x) {
    return (size_t)x->shape.dims[x->shape.rank - 1];
}

#endif
