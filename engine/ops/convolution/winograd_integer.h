/* 8-bit 3 by 3 convolution with fewer multiplications; see kernels/winograd_integer.h. */
#ifndef TD_ENGINE_OPS_CONVOLUTION_WINOGRAD_INTEGER_H
#define TD_ENGINE_OPS_CONVOLUTION_WINOGRAD_INTEGER_H

#include "engine/ops/linear/layer.h"

/* Whether an ungrouped layer with constant weights may take this way for some size of image. */
bool td_integer_winograd_suits(const td_layer *layer, const td_window *window);

/* Given such a layer and the output, sets the action if this way is exact and the faster. */
td_status td_integer_winograd_try(td_prep *prep, const td_layer *layer, const td_window *window);

#endif
