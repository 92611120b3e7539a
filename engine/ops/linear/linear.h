/* y = x W' + bias on packed weights, for every operator that holds a dense layer. The operator
 * lists the weights and the bias in its `value_inputs`. A prepared layer lasts as long as the
 * action, and any thread may run it. */
#ifndef TD_ENGINE_OPS_LINEAR_LINEAR_H
#define TD_ENGINE_OPS_LINEAR_LINEAR_H

#include "engine/ops/common/common.h"

/* What is computed follows from the types:
 *
 *   input           weights        output
 *   FP32            FP32           FP32
 *   FP32            8-bit          FP32: each row is quantised as it comes ("dynamic range")
 *   8-bit, INT16    8-bit          INT32: the plain sum of (x - zx)(w - zw), plus the bias
 *   8-bit, INT16    8-bit          8-bit, INT16: that sum, requantised */
typedef struct td_linear_spec {
    const td_tensor *input;   /* Only its type and quantisation are read. */
    const td_tensor *weights; /* [outputs, ...]: the other axes make up the depth. */
    const td_tensor *bias;    /* May be NULL. */
    const td_tensor *output;  /* Only its type and quantisation are read. */
    td_activation activation; /* Only clamps apply. */
    bool asymmetric;          /* Dynamic range: rows get a zero point. */
    size_t rows;              /* How many one call usually has; it only guides the packing. */
} td_linear_spec;

typedef struct td_linear td_linear;

/* `slot` tells a node's layers apart: 0, 1 and so on, which use the td_prep_shared slots from 1000
 * up. Raises the action's scratch_bytes to what td_linear_run needs at the start of `scratch`. */
td_status td_linear_prepare(td_prep *prep, int slot, const td_linear_spec *spec,
                            const td_linear **linear);

/* `x` and `y` are dense, with `rows` rows each. */
void td_linear_run(const td_linear *linear, const void *x, size_t rows, void *y, void *scratch);

#endif
