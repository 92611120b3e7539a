/* ONNX passes scales and zero points as operands; the engine keeps them with a tensor. */
#ifndef TD_ENGINE_OPS_QUANTISE_SCALE_OPERANDS_H
#define TD_ENGINE_OPS_QUANTISE_SCALE_OPERANDS_H

#include "base/memory.h"
#include "engine/graph/tensor.h"

/* Sets `tensor->quant`, with arrays from `pool`. Where `scales` or `zeros` is NULL they are 1 or
 * 0. The count is left at 0 unless both are constants that the engine can hold: one pair, or for a
 * constant tensor one for each index of `axis`. Fails only when memory is short. */
td_status td_quant_from(td_pool *pool, const td_tensor *scales, const td_tensor *zeros,
                        int64_t axis, td_tensor *tensor, td_error *error);

/* The longest runs into which both rows of `depth` and blocks of `block` divide. */
static inline size_t td_common_run(size_t depth, size_t block) {
    return block ? td_common_run(block, depth % block) : depth;
}

#endif
