/* The body of DEPTHWISE_CONV_2D for integers. It is given a checked layer and window, with the
 * output set and one output channel to each input channel. */
#ifndef TD_ENGINE_OPS_NEURAL_DEPTHWISE_H
#define TD_ENGINE_OPS_NEURAL_DEPTHWISE_H

#include "engine/ops/neural/convolution.h"

td_status td_prepare_integer_depthwise(td_prep *prep, const td_layer *layer,
                                       const td_window *window);

#endif
