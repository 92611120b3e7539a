/* Changes the type of a tensor on its way into or out of a model. Any thread. */
#ifndef TD_ENGINE_RUN_CAST_H
#define TD_ENGINE_RUN_CAST_H

#include "engine/graph/tensor.h"

static inline bool td_is_quantised(td_type type, const td_quant *quant) {
    return quant->count && td_type_in(type, TD_TYPES_QUANTISED | TD_TYPE(INT32));
}

bool td_can_cast(td_type from, td_type to);

/* Fills the aligned `to->data` from a tensor of as many elements, whose data may be unaligned.
 * Floats are quantised if `to` is, with ties to even and saturation, and a quantised tensor is
 * dequantised if `to` holds floats. Otherwise floats round, and a value that an integer type
 * cannot hold exactly is an error. */
td_status td_cast(const td_tensor *from, td_tensor *to, td_error *error);

#endif
