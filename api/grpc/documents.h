/* The calls that run no model have HTTP routes that do the same. These turn such a call's message
 * into the route's JSON body, and the route's JSON document into a message. Any thread. */
#ifndef TD_API_GRPC_DOCUMENTS_H
#define TD_API_GRPC_DOCUMENTS_H

#include "api/grpc/schema.h"
#include "api/http/reply.h"
#include "base/protobuf.h"

typedef void td_grpc_body_fn(td_proto request, td_buffer *json);
td_grpc_body_fn td_grpc_index_body, td_grpc_control_body, td_grpc_region_body;

/* Replaces a reply's JSON with the message `type`, or with an error. Members go to the fields of
 * their names, and those that have none are left out. With `is_field`, the document is the
 * message's first field rather than the whole. */
void td_grpc_translate(const td_schema *schema, const td_schema_node *type, bool is_field,
                       td_reply *reply);

#endif
