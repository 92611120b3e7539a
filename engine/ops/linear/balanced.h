/* Float layers on Winograd's inner product (kernels/inner_product.h). Its rounding error follows
 * the lengths of a row and a column, where a plain sum's follows the products themselves. The two
 * are alike when no weight is much smaller than the rest. So weights are balanced, by a power of
 * two for each input and each output, and the format is used only if they are then even. Each row
 * of the input gets a power of two of its own. Any thread. */
#ifndef TD_ENGINE_OPS_LINEAR_BALANCED_H
#define TD_ENGINE_OPS_LINEAR_BALANCED_H

#include "engine/ops/linear/weight_format.h"

/* NULL where it would not be faster. */
const td_gemm_kernels *td_balanced_kernels(td_tier tier);
td_suits_fn td_can_be_balanced;
size_t td_balanced_column_bytes(const td_dense *dense);
td_pack_fn td_pack_balanced;
td_multiply_fn td_multiply_balanced;
size_t td_balanced_scratch_bytes(const td_dense *dense, size_t rows);

#endif
