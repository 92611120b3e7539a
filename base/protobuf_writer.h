/* Appends the Protocol Buffers wire format to a buffer. Every field is written, even at its
 * default, as the members of a oneof must be. Any thread. */
#ifndef TD_BASE_PROTOBUF_WRITER_H
#define TD_BASE_PROTOBUF_WRITER_H

#include "base/buffer.h"
#include "base/protobuf.h"

/* With no key, as in a packed field. */
void td_proto_put_varint(td_buffer *out, uint64_t value);

/* Also for a bool, an enum, and a signed integer of either width. */
void td_proto_put_int(td_buffer *out, uint32_t number, uint64_t value);
void td_proto_put_float(td_buffer *out, uint32_t number, float value);
void td_proto_put_double(td_buffer *out, uint32_t number, double value);
void td_proto_put_bytes(td_buffer *out, uint32_t number, td_string bytes);
/* The start of such a field, for `size` bytes that the caller sends after it. */
void td_proto_put_length(td_buffer *out, uint32_t number, size_t size);

/* Brackets a nested message or a packed field, of less than 4 GiB. `elsewhere` counts the bytes of
 * it that are not in the buffer; unless it is 0, those that are keep their places. */
size_t td_proto_open(td_buffer *out, uint32_t number);
void td_proto_close(td_buffer *out, size_t opened, size_t elsewhere);

#endif
