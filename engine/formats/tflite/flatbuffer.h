/* Reads FlatBuffers of any alignment, with every access checked. One thread per buffer.
 *
 * An access out of bounds marks the buffer as damaged and gives what an absent field gives: the
 * default, an empty vector or an absent table. So callers read freely and ask once at the end. */
#ifndef TD_ENGINE_FORMATS_TFLITE_FLATBUFFER_H
#define TD_ENGINE_FORMATS_TFLITE_FLATBUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct td_fb {
    const char *data;
    size_t size;
    /* Many offsets may lead to one object, so a small file could ask for unbounded work. Each
     * vector and string that is opened is paid for from this, a few times the file's size. */
    size_t budget;
    bool is_damaged;
} td_fb;

/* In both, `at` is 0 if the object is absent. */
typedef struct td_fb_table {
    td_fb *buffer;
    size_t at, vtable, vtable_bytes;
} td_fb_table;

typedef struct td_fb_vector {
    td_fb *buffer;
    size_t at, count, width;
} td_fb_vector;

td_fb td_fb_open(const char *data, size_t size);
/* Pays for other work that the file asks for; false, and damage, if the budget is spent. */
bool td_fb_spend(td_fb *buffer, size_t units);
/* A little-endian integer of 1, 2, 4 or 8 bytes at any offset. */
uint64_t td_fb_uint_at(td_fb *buffer, size_t at, size_t width);
int64_t td_fb_int_at(td_fb *buffer, size_t at, size_t width);
/* A float of 4 or 8 bytes. */
double td_fb_real_at(td_fb *buffer, size_t at, size_t width);

td_fb_table td_fb_root(td_fb *buffer);

/* Fields, by slot number. `width` is the size of the scalar or element in bytes. */
int64_t td_fb_int(td_fb_table table, int slot, size_t width, int64_t fallback);
uint64_t td_fb_uint(td_fb_table table, int slot, size_t width);
double td_fb_float(td_fb_table table, int slot);
td_fb_table td_fb_child(td_fb_table table, int slot);
td_fb_vector td_fb_list(td_fb_table table, int slot, size_t width);
/* A vector of bytes that costs nothing to open, for data that tensors may share. */
td_fb_vector td_fb_blob(td_fb_table table, int slot);
/* Terminated, and inside the buffer. NULL if absent. */
const char *td_fb_string(td_fb_table table, int slot);

static inline td_fb_vector td_fb_tables(td_fb_table table, int slot) {
    return td_fb_list(table, slot, sizeof(uint32_t));
}

/* Elements. An index past the end is damage. */
int64_t td_fb_int_item(td_fb_vector vector, size_t index);
uint64_t td_fb_uint_item(td_fb_vector vector, size_t index);
double td_fb_float_item(td_fb_vector vector, size_t index);
td_fb_table td_fb_table_item(td_fb_vector vector, size_t index);

#endif
