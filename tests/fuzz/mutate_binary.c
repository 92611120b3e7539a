/* Mutations of TFLite and ONNX files, which need no schema. */
#include <string.h>

#include "base/buffer.h"
#include "tests/fuzz/mutate.h"

/* Offsets break if anything moves, so this only overwrites. */
size_t mutate_flatbuffer(uint8_t *data, size_t size, size_t capacity, uint64_t *random) {
    (void)capacity;
    if (size < 16)
        return 0;
    uint8_t *word = data + fuzz_below(random, size / 4 - 1) * 4;
    int64_t integer = fuzz_integer(random);
    switch (fuzz_below(random, 6)) {
    case 0:
        memcpy(word, &(float){(float)fuzz_real(random)}, sizeof(float));
        break;
    case 1:
        word[fuzz_below(random, 4)] = (uint8_t)fuzz_below(random, 20);
        break;
    case 2:
        word[0] += fuzz_below(random, 2) ? 1 : -1;
        break;
    case 3:
        LLVMFuzzerMutate(word, 8, 8);
        break;
    default:
        memcpy(word, &integer, fuzz_below(random, 8) ? 4 : 8);
    }
    return size;
}

enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5, MOST_FIELDS = 256, MOST_DEPTH = 16 };

typedef struct field {
    uint64_t tag;
    td_string whole, value;
} field;

static bool take_varint(td_string *rest, uint64_t *number) {
    *number = 0;
    for (int shift = 0; rest->size && shift < 64; shift += 7) {
        uint8_t byte = (uint8_t)*rest->data++;
        rest->size--;
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static void put_varint(td_buffer *out, uint64_t number) {
    for (; number >= 0x80; number >>= 7)
        td_buffer_append(out, &(uint8_t){(uint8_t)(number | 0x80)}, 1);
    td_buffer_append(out, &(uint8_t){(uint8_t)number}, 1);
}

/* The number of fields, or 0 if the bytes are no message. */
static size_t split(td_string rest, field *fields) {
    size_t count = 0;
    for (; rest.size; count++) {
        const char *start = rest.data;
        uint64_t tag, length;
        if (count == MOST_FIELDS || !take_varint(&rest, &tag) || tag < 8)
            return 0;
        uint64_t wire = tag & 7;
        if (wire == FIXED32 || wire == FIXED64)
            length = wire == FIXED32 ? 4 : 8;
        else if ((wire != VARINT && wire != BYTES) || !take_varint(&rest, &length))
            return 0;
        length = wire == VARINT ? 0 : length;
        if (length > rest.size)
            return 0;
        fields[count] =
            (field){tag, {start, (size_t)(rest.data - start) + length}, {rest.data, length}};
        rest = (td_string){rest.data + length, rest.size - length};
    }
    return count;
}

/* A name, or the elements of a tensor. */
static void mutate_bytes(td_string bytes, uint64_t *random, td_buffer *out) {
    td_buffer_append(out, bytes.data, bytes.size);
    size_t width = fuzz_below(random, 2) ? 8 : 4;
    if (bytes.size && bytes.size % width == 0 && fuzz_below(random, 4)) {
        char *element = out->data + fuzz_below(random, bytes.size / width) * width;
        if (width == 4 && fuzz_below(random, 2))
            memcpy(element, &(float){(float)fuzz_real(random)}, width);
        else
            memcpy(element, &(int64_t){fuzz_integer(random)}, width);
    } else if (td_buffer_reserve(out, 16)) {
        out->size = LLVMFuzzerMutate((uint8_t *)out->data, bytes.size, bytes.size + 16);
    }
}

static void mutate_message(td_string bytes, int depth, uint64_t *random, td_buffer *out);

static void mutate_field(const field *chosen, int depth, uint64_t *random, td_buffer *out) {
    put_varint(out, chosen->tag);
    if ((chosen->tag & 7) == VARINT) {
        put_varint(out,
                   fuzz_below(random, 4) ? (uint64_t)fuzz_integer(random) : fuzz_below(random, 28));
    } else if ((chosen->tag & 7) == FIXED32) {
        td_buffer_append(out, &(float){(float)fuzz_real(random)}, sizeof(float));
    } else if ((chosen->tag & 7) == FIXED64) {
        td_buffer_append(out, &(double){fuzz_real(random)}, sizeof(double));
    } else {
        td_buffer inner = {0};
        mutate_message(chosen->value, depth + 1, random, &inner);
        put_varint(out, inner.size);
        td_buffer_append(out, inner.data, inner.size);
        td_buffer_free(&inner);
    }
}

static void mutate_message(td_string bytes, int depth, uint64_t *random, td_buffer *out) {
    field fields[MOST_FIELDS];
    size_t count = depth < MOST_DEPTH ? split(bytes, fields) : 0;
    if (!count) {
        mutate_bytes(bytes, random, out);
        return;
    }
    /* The larger of two, since the graph is one field of several. */
    const field *chosen = &fields[fuzz_below(random, count)];
    const field *other = &fields[fuzz_below(random, count)];
    for (size_t i = 0; depth == 0 && i < count; i++)
        other = fields[i].whole.size > other->whole.size ? &fields[i] : other;
    if (other->whole.size > chosen->whole.size && fuzz_below(random, depth ? 2 : 16))
        chosen = other;
    for (const field *each = fields; each < fields + count; each++) {
        size_t choice = each == chosen ? fuzz_below(random, depth ? 16 : 64) : 1;
        if (choice == 1 || choice == 2)
            td_buffer_append(out, each->whole.data, each->whole.size);
        if (choice >= 2)
            mutate_field(each, depth, random, out);
    }
}

size_t mutate_protobuf(uint8_t *data, size_t size, size_t capacity, uint64_t *random) {
    td_buffer out = {0};
    mutate_message((td_string){(const char *)data, size}, 0, random, &out);
    size = out.size <= capacity ? out.size : 0;
    if (size)
        memcpy(data, out.data, size);
    td_buffer_free(&out);
    return size;
}
