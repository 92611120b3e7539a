/* Float 3 by 3 convolution with fewer multiplications; see kernels/winograd.h. */
#ifndef TD_ENGINE_OPS_CONVOLUTION_WINOGRAD_H
#define TD_ENGINE_OPS_CONVOLUTION_WINOGRAD_H

#include "engine/ops/linear/dense.h"

/* Given the `layer` and `shape` of one with constant weights. The size of the image plays no part,
 * so that the weights are needed in only one form. */
bool td_winograd_suits(const td_dense *dense, const td_window *window);

/* Sets the action, given the output. */
td_status td_winograd_prepare(td_prep *prep, const td_dense *dense, const td_window *window);

#endif
