/* The Open Inference Protocol's `infer`, with Triton's extensions and our uploads: JSON, binary
 * tensors, a raw body, an image, an NPY file or a form. */
#ifndef TD_API_V2_PROTOCOL_H
#define TD_API_V2_PROTOCOL_H

#include "api/core/request.h"

extern const td_protocol td_v2_protocol;

#endif
