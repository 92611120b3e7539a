/* The multiplication that all integer weight formats share. */
#ifndef TD_ENGINE_OPS_LINEAR_INTEGER_PRODUCT_H
#define TD_ENGINE_OPS_LINEAR_INTEGER_PRODUCT_H

#include "engine/ops/linear/weight_format.h"

td_multiply_fn td_integer_product;
size_t td_integer_product_scratch_bytes(const td_dense *dense, size_t rows);

/* Whether td_gemm_kernels.shallow can compute it, unless it takes row sums. */
bool td_integer_product_is_shallow(const td_dense *dense);

/* How many rows one call may have; SIZE_MAX for any layer that does not use AMX. */
size_t td_integer_product_most_rows(const td_dense *dense);
/* Whether a block of this many rows may come with a td_operand.flip still to be applied. */
bool td_integer_product_can_flip(const td_dense *dense, size_t rows);

#endif
