/* The activation functions of recurrent cells, as TFLite and ONNX name them. */
#ifndef TD_ENGINE_OPS_RECURRENT_TRANSFER_H
#define TD_ENGINE_OPS_RECURRENT_TRANSFER_H

#include "engine/ops/common/common.h"
#include "kernels/unary.h"

typedef struct td_transfer {
    td_unary_fn *function;
    float a, b;
    td_activation kind; /* TANH or SIGMOID if it is one of those, for which there are kernels. */
} td_transfer;

td_transfer td_transfer_of(td_tier tier, td_activation activation);

/* Replaces `count` curves with those in ONNX's attributes "activations",
 * "activation_alpha" and "activation_beta", if the node has them. `count` is at most 6. */
td_status td_transfers_read(td_prep *prep, td_transfer *curves, size_t count);

/* `y` may be `x`. A `clip` other than 0 bounds `x` first. */
void td_transfer_apply(const td_transfer *curve, const float *x, float *y, size_t count,
                       float clip);

#endif
