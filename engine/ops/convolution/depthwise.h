/* Convolution with one output channel to each input channel. Each function is given a checked layer
 * and window, with the output set, and sets the action's computation. */
#ifndef TD_ENGINE_OPS_CONVOLUTION_DEPTHWISE_H
#define TD_ENGINE_OPS_CONVOLUTION_DEPTHWISE_H

#include "engine/ops/convolution/convolution.h"

/* Whether the layer is such a one, and the depthwise kernels can compute it. */
bool td_depthwise_suits(const td_layer *layer, const td_window *window);

td_status td_depthwise_prepare(td_prep *prep, const td_layer *layer, const td_window *window);
td_status td_depthwise_prepare_integer(td_prep *prep, const td_layer *layer,
                                       const td_window *window);

/* For those integer layers that kernels/depthwise_direct.h computes. */
bool td_depthwise_is_direct(const td_layer *layer, const td_window *window);
td_status td_depthwise_prepare_direct(td_prep *prep, const td_layer *layer,
                                      const td_window *window);

/* The weights are DEPTHWISE_CONV_2D's, by tap and channel, or CONV_2D's, the other way round. */
static inline size_t td_depthwise_weight_index(const td_layer *layer, size_t tap, size_t channel) {
    const td_shape *shape = &layer->weights.shape;
    return shape->dims[0] == 1 ? tap * layer->channels + channel
                               : channel * td_shape_span(shape, 1, 3) + tap;
}

#endif
