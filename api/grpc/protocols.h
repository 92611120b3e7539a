/* Inference over gRPC. A request's body is one message, which has passed td_grpc_check, and its
 * reply's body is another. Any thread. */
#ifndef TD_API_GRPC_PROTOCOLS_H
#define TD_API_GRPC_PROTOCOLS_H

#include "api/core/request.h"
#include "base/protobuf.h"

/* ModelInfer, a message of ModelStreamInfer, and TensorFlow Serving's Predict. */
extern const td_protocol td_grpc_infer_protocol, td_grpc_stream_protocol, td_grpc_predict_protocol;

/* Appends the ModelStreamInferResponse that reports the failure of `request`. */
void td_grpc_write_stream_error(td_string request, td_string message, td_buffer *out);

/* These read which model a message names; `version` is negative if it names none. The first is for
 * Triton's calls, and the second for those that start with a ModelSpec. */
typedef td_status td_grpc_naming_fn(td_proto request, td_string *name, int64_t *version,
                                    td_error *error);
td_grpc_naming_fn td_grpc_read_model_name, td_grpc_read_model_spec;

#endif
