#include "base/protobuf_writer.h"

enum { LONGEST_VARINT = 10, LENGTH_BYTES = 5 };

void td_proto_put_varint(td_buffer *out, uint64_t value) {
    unsigned char *start = (unsigned char *)td_buffer_reserve(out, LONGEST_VARINT), *at = start;
    if (!start)
        return;
    for (; value > 0x7f; value >>= 7)
        *at++ = (unsigned char)(value | 0x80);
    *at++ = (unsigned char)value;
    td_buffer_commit(out, (size_t)(at - start));
}

static void put_key(td_buffer *out, uint32_t number, td_wire wire) {
    td_proto_put_varint(out, (uint64_t)number << 3 | wire);
}

void td_proto_put_int(td_buffer *out, uint32_t number, uint64_t value) {
    put_key(out, number, TD_WIRE_VARINT);
    td_proto_put_varint(out, value);
}

void td_proto_put_float(td_buffer *out, uint32_t number, float value) {
    put_key(out, number, TD_WIRE_FIXED32);
    td_buffer_append(out, &value, sizeof value);
}

void td_proto_put_double(td_buffer *out, uint32_t number, double value) {
    put_key(out, number, TD_WIRE_FIXED64);
    td_buffer_append(out, &value, sizeof value);
}

void td_proto_put_length(td_buffer *out, uint32_t number, size_t size) {
    put_key(out, number, TD_WIRE_BYTES);
    td_proto_put_varint(out, size);
}

void td_proto_put_bytes(td_buffer *out, uint32_t number, td_string bytes) {
    td_proto_put_length(out, number, bytes.size);
    td_buffer_append(out, bytes.data, bytes.size);
}

size_t td_proto_open(td_buffer *out, uint32_t number) {
    put_key(out, number, TD_WIRE_BYTES);
    td_buffer_append(out, (char[LENGTH_BYTES]){0}, LENGTH_BYTES);
    return out->size;
}

/* A long message has its length padded with zeros, which the format allows, to save moving it. */
void td_proto_close(td_buffer *out, size_t opened, size_t elsewhere) {
    if (out->failed)
        return;
    size_t size = out->size - opened + elsewhere;
    unsigned char *length = (unsigned char *)out->data + opened - LENGTH_BYTES;
    if (size <= 0x7f && !elsewhere) {
        *length = (unsigned char)size;
        memmove(length + 1, length + LENGTH_BYTES, size + 1);
        out->size -= LENGTH_BYTES - 1;
        return;
    }
    for (int i = 0; i < LENGTH_BYTES; i++, size >>= 7)
        length[i] = (unsigned char)((size & 0x7f) | (i < LENGTH_BYTES - 1 ? 0x80 : 0));
}
