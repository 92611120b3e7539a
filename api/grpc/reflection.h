/* Server reflection, whose two versions have the same messages. Any thread. */
#ifndef TD_API_GRPC_REFLECTION_H
#define TD_API_GRPC_REFLECTION_H

#include "api/grpc/schema.h"
#include "base/protobuf_writer.h"

/* Appends the ServerReflectionResponse to a ServerReflectionRequest. */
void td_grpc_reflect(const td_schema *schema, td_proto request, td_buffer *out);

#endif
