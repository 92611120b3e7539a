/* What the files of the LSTM operators with an operand for each gate share. */
#ifndef TD_ENGINE_OPS_RECURRENT_LSTM_H
#define TD_ENGINE_OPS_RECURRENT_LSTM_H

#include "engine/ops/recurrent/cells.h"

/* One direction's inputs, by td_gate; NULL where left out. With no input gate, `first_gate` is the
 * forget gate. */
typedef struct td_lstm_operands {
    td_gate first_gate;
    const td_tensor *from_input[TD_MOST_GATES], *from_state[TD_MOST_GATES];
    const td_tensor *from_aux[TD_MOST_GATES], *biases[TD_MOST_GATES];
    const td_tensor *peepholes[TD_MOST_GATES], *norm_weights[TD_MOST_GATES];
    const td_tensor *projection, *projection_bias;
    const td_tensor *hidden, *memory;
} td_lstm_operands;

/* Gives a cell whose sizes and input and state layers are set the rest of an integer LSTM. */
td_status td_prepare_integer_lstm(td_prep *prep, const td_lstm_operands *operands, int *slot,
                                  td_cell *cell);

/* The same for the form with 8-bit gates, which has 12 intermediates. */
td_status td_prepare_byte_gate_lstm(td_prep *prep, const td_lstm_operands *operands, int *slot,
                                    td_cell *cell);

/* A lasting copy of a value input of that type and length. NULL, with the error set, on failure. */
const void *td_copy_vector(td_prep *prep, const td_tensor *tensor, td_type type, size_t count);

/* The stored range that a clip stands for, in a type that reaches up to `max`. */
td_int_range td_clip_range(float clip, float scale, int32_t max);

/* The LSTM operator with the kernel type BASIC, and the inputs that are its state. */
enum { TD_BASIC_HIDDEN = 1, TD_BASIC_MEMORY = 4 };
td_status td_prepare_basic_lstm(td_prep *prep);

/* The attribute `name`, or infinity where that is not above zero. */
float td_attr_clip(td_prep *prep, const char *name);

#endif
