/* FULLY_CONNECTED with 16-bit weights and activations, whose sums need 64 bits. Both modes round as
 * LiteRT does. */
#ifndef TD_ENGINE_OPS_LINEAR_WIDE_WEIGHTS_H
#define TD_ENGINE_OPS_LINEAR_WIDE_WEIGHTS_H

#include "engine/ops/linear/layer.h"

/* Sets the action, for weights of [columns, depth] and an output that is already set. */
td_status td_prepare_wide_weights(td_prep *prep, const td_layer_spec *spec);

#endif
