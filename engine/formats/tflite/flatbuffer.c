#include "engine/formats/tflite/flatbuffer.h"

#include <string.h>

enum { OFFSET_BYTES = 4, VTABLE_HEAD_BYTES = 4, BUDGET_PER_BYTE = 4, LEAST_BUDGET = 1 << 20 };

td_fb td_fb_open(const char *data, size_t size) {
    return (td_fb){data, size, size * BUDGET_PER_BYTE + LEAST_BUDGET, false};
}

static bool require(td_fb *buffer, bool condition) {
    buffer->is_damaged |= !condition;
    return condition;
}

static bool holds(td_fb *buffer, size_t at, size_t bytes) {
    return require(buffer, at <= buffer->size && bytes <= buffer->size - at);
}

bool td_fb_spend(td_fb *buffer, size_t units) {
    if (!require(buffer, units <= buffer->budget))
        return false;
    buffer->budget -= units;
    return true;
}

uint64_t td_fb_uint_at(td_fb *buffer, size_t at, size_t width) {
    uint64_t value = 0;
    if (require(buffer, width <= sizeof value) && holds(buffer, at, width))
        memcpy(&value, buffer->data + at, width);
    return value;
}

int64_t td_fb_int_at(td_fb *buffer, size_t at, size_t width) {
    uint64_t sign = (uint64_t)1 << ((8 * width - 1) & 63);
    return (int64_t)((td_fb_uint_at(buffer, at, width) ^ sign) - sign);
}

double td_fb_real_at(td_fb *buffer, size_t at, size_t width) {
    union {
        uint64_t bits;
        float narrow;
        double wide;
    } value = {td_fb_uint_at(buffer, at, width)};
    require(buffer, width >= sizeof(float));
    return width == sizeof(float) ? (double)value.narrow : value.wide;
}

/* Where the offset that is stored at `at` leads. */
static size_t follow(td_fb *buffer, size_t at) {
    size_t target = at + td_fb_uint_at(buffer, at, OFFSET_BYTES);
    return require(buffer, target > at) && holds(buffer, target, OFFSET_BYTES) ? target : 0;
}

static td_fb_table table_at(td_fb *buffer, size_t at) {
    td_fb_table absent = {.buffer = buffer};
    if (!at)
        return absent;
    size_t vtable = at - (size_t)td_fb_int_at(buffer, at, OFFSET_BYTES);
    size_t bytes = td_fb_uint_at(buffer, vtable, sizeof(uint16_t));
    if (!require(buffer, bytes >= VTABLE_HEAD_BYTES) || !holds(buffer, vtable, bytes))
        return absent;
    return (td_fb_table){buffer, at, vtable, bytes};
}

td_fb_table td_fb_root(td_fb *buffer) {
    return table_at(buffer, follow(buffer, 0));
}

static size_t field(td_fb_table table, int slot) {
    size_t entry = VTABLE_HEAD_BYTES + sizeof(uint16_t) * (size_t)slot;
    if (entry + sizeof(uint16_t) > table.vtable_bytes)
        return 0;
    size_t offset = td_fb_uint_at(table.buffer, table.vtable + entry, sizeof(uint16_t));
    return offset ? table.at + offset : 0;
}

static size_t target_of(td_fb_table table, int slot) {
    size_t at = field(table, slot);
    return at ? follow(table.buffer, at) : 0;
}

int64_t td_fb_int(td_fb_table table, int slot, size_t width, int64_t fallback) {
    size_t at = field(table, slot);
    return at ? td_fb_int_at(table.buffer, at, width) : fallback;
}

uint64_t td_fb_uint(td_fb_table table, int slot, size_t width) {
    size_t at = field(table, slot);
    return at ? td_fb_uint_at(table.buffer, at, width) : 0;
}

double td_fb_float(td_fb_table table, int slot) {
    size_t at = field(table, slot);
    return at ? td_fb_real_at(table.buffer, at, sizeof(float)) : 0;
}

td_fb_table td_fb_child(td_fb_table table, int slot) {
    return table_at(table.buffer, target_of(table, slot));
}

static td_fb_vector open_vector(td_fb_table table, int slot, size_t width, size_t cost) {
    td_fb *buffer = table.buffer;
    size_t at = target_of(table, slot);
    size_t count = at ? td_fb_uint_at(buffer, at, OFFSET_BYTES) : 0;
    if (!at || !require(buffer, count <= INT32_MAX) ||
        !holds(buffer, at + OFFSET_BYTES, count * width) || !td_fb_spend(buffer, count * cost))
        return (td_fb_vector){buffer, 0, 0, width};
    return (td_fb_vector){buffer, at + OFFSET_BYTES, count, width};
}

td_fb_vector td_fb_list(td_fb_table table, int slot, size_t width) {
    return open_vector(table, slot, width, width);
}

td_fb_vector td_fb_blob(td_fb_table table, int slot) {
    return open_vector(table, slot, 1, 0);
}

const char *td_fb_string(td_fb_table table, int slot) {
    td_fb_vector text = td_fb_list(table, slot, 1);
    size_t end = text.at + text.count;
    if (!text.at || !holds(table.buffer, end, 1) ||
        !require(table.buffer, !table.buffer->data[end]))
        return NULL;
    return table.buffer->data + text.at;
}

static size_t item(td_fb_vector vector, size_t index) {
    return index < vector.count ? vector.at + index * vector.width : SIZE_MAX;
}

int64_t td_fb_int_item(td_fb_vector vector, size_t index) {
    return td_fb_int_at(vector.buffer, item(vector, index), vector.width);
}

uint64_t td_fb_uint_item(td_fb_vector vector, size_t index) {
    return td_fb_uint_at(vector.buffer, item(vector, index), vector.width);
}

double td_fb_float_item(td_fb_vector vector, size_t index) {
    return td_fb_real_at(vector.buffer, item(vector, index), vector.width);
}

td_fb_table td_fb_table_item(td_fb_vector vector, size_t index) {
    return table_at(vector.buffer, follow(vector.buffer, item(vector, index)));
}
