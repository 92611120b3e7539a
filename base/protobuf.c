#include "base/protobuf.h"

#include <string.h>

static bool mark_broken(td_proto *rest) {
    *rest->is_broken = true;
    rest->bytes.size = 0;
    return false;
}

static bool take_bytes(td_proto *rest, uint64_t size, td_string *bytes) {
    if (size > rest->bytes.size)
        return mark_broken(rest);
    *bytes = (td_string){rest->bytes.data, size};
    rest->bytes = (td_string){bytes->data + size, rest->bytes.size - size};
    return true;
}

bool td_proto_take_number(td_proto *rest, td_wire wire, uint64_t *value) {
    td_string bytes;
    *value = 0;
    if (wire == TD_WIRE_FIXED32 || wire == TD_WIRE_FIXED64) {
        if (!take_bytes(rest, wire == TD_WIRE_FIXED32 ? 4 : 8, &bytes))
            return false;
        memcpy(value, bytes.data, bytes.size);
        return true;
    }
    for (int shift = 0; wire == TD_WIRE_VARINT && shift < 64 && take_bytes(rest, 1, &bytes);
         shift += 7) {
        *value |= (uint64_t)(bytes.data[0] & 0x7f) << shift;
        if (!(bytes.data[0] & 0x80))
            return true;
    }
    return mark_broken(rest);
}

bool td_proto_take_field(td_proto *rest, td_proto_field *found) {
    uint64_t key;
    if (!rest->bytes.size || !td_proto_take_number(rest, TD_WIRE_VARINT, &key))
        return false;
    *found = (td_proto_field){key >> 3, 0, (td_wire)(key & 7), {.is_broken = rest->is_broken}};
    bool has_bytes = found->wire == TD_WIRE_BYTES;
    if (!found->number ||
        !td_proto_take_number(rest, has_bytes ? TD_WIRE_VARINT : found->wire, &found->value) ||
        (has_bytes && !take_bytes(rest, found->value, &found->contents.bytes)))
        return mark_broken(rest);
    return true;
}

static bool next_field(td_proto *rest, uint32_t number, td_proto_field *found) {
    while (td_proto_take_field(rest, found))
        if (found->number == number)
            return true;
    return false;
}

bool td_proto_next(td_proto *rest, uint32_t number, td_proto *contents) {
    td_proto_field found;
    if (!next_field(rest, number, &found))
        return false;
    if (found.wire != TD_WIRE_BYTES)
        return mark_broken(rest);
    *contents = found.contents;
    return true;
}

size_t td_proto_count(td_proto message, uint32_t number) {
    size_t count = 0;
    for (td_proto contents; td_proto_next(&message, number, &contents);)
        count++;
    return count;
}

td_proto td_proto_message(td_proto message, uint32_t number) {
    td_proto last = {.is_broken = message.is_broken};
    while (td_proto_next(&message, number, &last)) {
    }
    return last;
}

td_string td_proto_string(td_proto message, uint32_t number) {
    td_string text = td_proto_message(message, number).bytes;
    return text.data ? text : (td_string){"", 0};
}

int64_t td_proto_int(td_proto message, uint32_t number, int64_t fallback) {
    for (td_proto_field found; next_field(&message, number, &found);) {
        if (found.wire == TD_WIRE_VARINT)
            fallback = (int64_t)found.value;
        else
            mark_broken(&message);
    }
    return fallback;
}

size_t td_proto_numbers(td_proto message, uint32_t number, td_wire wire, void *out, size_t width) {
    size_t count = 0;
    for (td_proto_field found; next_field(&message, number, &found);) {
        if (found.wire != wire && found.wire != TD_WIRE_BYTES)
            mark_broken(&message);
        bool is_single = found.wire == wire;
        while (is_single || (found.contents.bytes.size &&
                             td_proto_take_number(&found.contents, wire, &found.value))) {
            if (out)
                memcpy((char *)out + count * width, &found.value, width);
            count++;
            is_single = false;
        }
    }
    return count;
}
