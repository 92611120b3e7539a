/* An order in which the nodes of an ONNX graph can run. The standard asks writers for one, but
 * converters append nodes wherever it suits them, and ONNX Runtime does not mind. Any thread. */
#ifndef TD_ENGINE_FORMATS_ONNX_ORDER_H
#define TD_ENGINE_FORMATS_ONNX_ORDER_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/protobuf.h"

/* Appends to `sorted`, as td_proto, the nodes in `field` of a graph or function, each after those
 * that set what it or its nested graphs read. Nodes that are in order stay so. It refuses a circle,
 * and leaves names that nothing sets to the caller, who must also have bounded the nesting. */
td_status td_onnx_sort_nodes(td_proto owner, uint32_t field, td_buffer *sorted, td_error *error);

#endif
