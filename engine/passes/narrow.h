/* What the two halves of the narrow-weights pass share. */
#ifndef TD_ENGINE_PASSES_NARROW_H
#define TD_ENGINE_PASSES_NARROW_H

#include "engine/passes/rewrite.h"

/* A constant 8-bit matrix whose scales each cover a rectangle, and lie in the same order. */
typedef struct td_scaling {
    td_tensor stored;
    int64_t spans[2]; /* Of a rectangle. */
} td_scaling;

/* What `node`, which may be NULL, dequantises to FP32. It has no data if the node does anything
 * else, or would refuse its operands' shapes. */
td_scaling td_scaling_of(td_rewrite *self, const td_node *node);

#endif
