/* The order of elements by their values, for sorting and searching runs of them. Any thread. */
#ifndef TD_ENGINE_OPS_LOOKUP_ORDER_H
#define TD_ENGINE_OPS_LOOKUP_ORDER_H

#include "engine/graph/tensor.h"

/* Like strcmp, for two tensors of one type. Strings go by their bytes, and NaN comes last. */
int td_compare_elements(const td_tensor *a, size_t in_a, const td_tensor *b, size_t in_b);

#endif
