/* Tensors in messages, as both protocols read and write them. Private to this folder. */
#ifndef TD_API_GRPC_TENSORS_H
#define TD_API_GRPC_TENSORS_H

#include "api/core/exchange.h"
#include "api/grpc/message.h"

/* Adds an axis to the shape that a client sent. */
td_status td_grpc_add_axis(td_shape *shape, int64_t size, td_error *error);

/* Points an input that has its type and shape at its bytes, which are not copied. */
td_status td_grpc_take_raw(td_request *request, int index, td_string bytes, td_error *error);
/* Fills such an input from the repeated field `number`, and counts the values that were there.
 * There may be too few, but not too many. Floats of 16 bits come as their bits. */
td_status td_grpc_take_values(td_request *request, int index, td_proto message, uint32_t number,
                              size_t *count, td_error *error);

/* A reply's message: its text, with large tensors lying elsewhere and sent from there. */
typedef struct td_grpc_writer {
    td_reply *reply;
    td_segment *segments; /* Text and tensors in turn. The text has no address until the end. */
    size_t segment_count;
    size_t text_bytes, elsewhere; /* Of the segments so far. */
} td_grpc_writer;

/* With room for one block for each wanted output. */
td_status td_grpc_writer_init(td_grpc_writer *writer, td_request *request, td_reply *reply,
                              td_error *error);
/* A `bytes` field, or packed floats. The block must outlive the reply. */
void td_grpc_put_block(td_grpc_writer *writer, uint32_t number, td_segment block);
td_status td_grpc_writer_finish(td_grpc_writer *writer, td_error *error);

#endif
