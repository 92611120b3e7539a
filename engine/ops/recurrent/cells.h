/* The step functions of float cells, whose weights may be 8-bit. */
#ifndef TD_ENGINE_OPS_RECURRENT_CELLS_H
#define TD_ENGINE_OPS_RECURRENT_CELLS_H

#include "engine/ops/recurrent/sequence.h"

/* In TFLite's order. */
typedef enum td_gate { TD_GATE_INPUT, TD_GATE_FORGET, TD_GATE_CANDIDATE, TD_GATE_OUTPUT } td_gate;

/* A td_cell's detail. Each array is by td_gate, and each pointer may be NULL. */
typedef struct td_lstm {
    size_t at[TD_MOST_GATES]; /* Among the sums. */
    /* One minus the other of the pair stands for this gate. */
    bool derives_input, derives_forget;
    const float *diagonals[TD_MOST_GATES]; /* In place of the cell's `from_state`. */
    const float *peepholes[TD_MOST_GATES];
    const float *norm_weights[TD_MOST_GATES], *norm_biases[TD_MOST_GATES];
    const td_linear *projection;
    float memory_clip, projection_clip; /* Infinite for none. */
} td_lstm;

void td_lstm_step(const td_cell *cell, const td_cell_row *row);

/* Sums are those of the update gate, the reset gate and the candidate. If the cell's detail is a
 * td_linear, the state is reset before that layer gives the candidate's share. */
void td_gru_step(const td_cell *cell, const td_cell_row *row);

void td_rnn_step(const td_cell *cell, const td_cell_row *row);

#endif
