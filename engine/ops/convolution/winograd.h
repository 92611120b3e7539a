/* Float 3 by 3 convolution with fewer multiplications; see kernels/winograd.h. */
#ifndef TD_ENGINE_OPS_CONVOLUTION_WINOGRAD_H
#define TD_ENGINE_OPS_CONVOLUTION_WINOGRAD_H

#include "engine/ops/linear/layer.h"

/* The side of the tiles that make this ungrouped layer fastest; 0 if it is best computed directly.
 * The batch plays no part, so that a row's result does not depend on its company. */
size_t td_winograd_side(const td_layer *layer, const td_window *window);

/* Sets the action, given the output. */
td_status td_winograd_prepare(td_prep *prep, const td_layer *layer, const td_window *window,
                              size_t side);

#endif
