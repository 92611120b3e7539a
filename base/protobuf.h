/* The Protocol Buffers wire format, read in place. Nothing here allocates or recurses: a nested
 * message is only a run of bytes until its reader asks for a field of it. */
#ifndef TD_BASE_PROTOBUF_H
#define TD_BASE_PROTOBUF_H

#include "base/text.h"

typedef enum td_wire {
    TD_WIRE_VARINT = 0,
    TD_WIRE_FIXED64 = 1,
    TD_WIRE_BYTES = 2,
    TD_WIRE_FIXED32 = 5,
} td_wire;

/* `bytes.data` is NULL for a message that is absent, which reads as an empty one. Malformed bytes
 * end the message and set `*is_broken`, which all messages of a file share. */
typedef struct td_proto {
    td_string bytes;
    bool *is_broken;
} td_proto;

typedef struct td_proto_field {
    uint64_t number, value;
    td_wire wire;
    td_proto contents; /* For TD_WIRE_BYTES. */
} td_proto_field;

/* These take the next field, or the next element of a packed one, off the front of `rest`. */
bool td_proto_take_field(td_proto *rest, td_proto_field *field);
bool td_proto_take_number(td_proto *rest, td_wire wire, uint64_t *value);

/* Takes the next string or message with this field number off the front of `rest`. */
bool td_proto_next(td_proto *rest, uint32_t number, td_proto *field);
size_t td_proto_count(td_proto message, uint32_t number);

/* The last occurrence counts. */
td_proto td_proto_message(td_proto message, uint32_t number);
td_string td_proto_string(td_proto message, uint32_t number);
int64_t td_proto_int(td_proto message, uint32_t number, int64_t fallback);

/* Counts the elements of a repeated number, packed or not. Unless `out` is NULL, it also stores
 * the low `width` bytes of each there. */
size_t td_proto_numbers(td_proto message, uint32_t number, td_wire wire, void *out, size_t width);

#endif
