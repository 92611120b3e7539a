/* The weight format for shallow layers whose weights have a zero point. Less that, nearly all of
 * them still fit a byte, and the few words that do not are multiplied a second time; see td_excess.
 * That costs less than the sums of the rows would. */
#ifndef TD_ENGINE_OPS_LINEAR_EXCESS_H
#define TD_ENGINE_OPS_LINEAR_EXCESS_H

#include "engine/ops/linear/weight_format.h"

td_suits_fn td_has_little_excess;
size_t td_excess_column_bytes(const td_dense *dense);
td_pack_fn td_pack_with_excess;
td_multiply_fn td_multiply_with_excess;

#endif
