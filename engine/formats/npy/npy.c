#include "engine/formats/npy/npy.h"

#include <inttypes.h>
#include <string.h>

#include "base/numeric.h"

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, VERSION_BYTES = 2, HEADER_ALIGNMENT = 64 };

/* NumPy's letter for each type's kind; the size follows it. */
static const char kinds[TD_TYPE_COUNT] = {
    [TD_BOOL] = 'b',   [TD_UINT8] = 'u', [TD_INT8] = 'i',   [TD_UINT16] = 'u',    [TD_INT16] = 'i',
    [TD_UINT32] = 'u', [TD_INT32] = 'i', [TD_UINT64] = 'u', [TD_INT64] = 'i',     [TD_FP16] = 'f',
    [TD_FP32] = 'f',   [TD_FP64] = 'f',  [TD_STRING] = 'S', [TD_COMPLEX64] = 'c',
};

/* ---- The header: a Python dict ---- */

typedef struct cursor {
    const char *at, *end;
} cursor;

static bool accept_text(cursor *c, const char *text) {
    while (c->at < c->end && *c->at && strchr(" \t\r\n", *c->at))
        c->at++;
    size_t length = strlen(text);
    if ((size_t)(c->end - c->at) < length || memcmp(c->at, text, length) != 0)
        return false;
    c->at += length;
    return true;
}

static bool accept_quoted(cursor *c, cursor *contents) {
    if (!accept_text(c, "'") && !accept_text(c, "\""))
        return false;
    *contents = (cursor){c->at, memchr(c->at, c->at[-1], (size_t)(c->end - c->at))};
    if (contents->end)
        c->at = contents->end + 1;
    return contents->end != NULL;
}

/* Numbers too large for any tensor stay too large. */
static bool accept_number(cursor *c, int64_t *number) {
    accept_text(c, "");
    const char *start = c->at;
    for (*number = 0; c->at < c->end && *c->at >= '0' && *c->at <= '9'; c->at++)
        *number = TD_MIN(*number, INT64_MAX / 16) * 10 + (*c->at - '0');
    return c->at > start;
}

static bool accept_shape(cursor *c, td_shape *shape) {
    if (!accept_text(c, "("))
        return false;
    for (shape->rank = 0;
         shape->rank < TD_MAX_RANK && accept_number(c, &shape->dims[shape->rank]);) {
        shape->rank++;
        accept_text(c, "L"); /* Python 2. */
        if (!accept_text(c, ","))
            break;
    }
    return accept_text(c, ")");
}

static bool is_word(cursor c, const char *word) {
    return accept_text(&c, word) && c.at == c.end;
}

static td_status parse_type(cursor text, td_npy *npy, td_error *error) {
    cursor c = text;
    bool is_big = accept_text(&c, ">");
    if (!is_big && c.at < c.end && strchr("<|=", *c.at))
        c.at++;
    int kind = c.at < c.end ? *c.at++ : '?';
    int64_t size = 0;
    bool is_sized = accept_number(&c, &size) && c.at == c.end && size > 0 && size < INT32_MAX;
    npy->is_unicode = kind == 'U';
    npy->item_bytes = (size_t)size * (npy->is_unicode ? 4 : 1);
    for (td_type type = 0; is_sized && type < TD_TYPE_COUNT; type++)
        if (type == TD_STRING ? kind == 'S' || kind == 'U'
                              : kind && kind == kinds[type] && (size_t)size == td_types[type].size)
            npy->type = type;
    npy->is_swapped = is_big && kind != 'S' && npy->item_bytes > 1;
    if (npy->type == TD_UNTYPED)
        return td_fail(error, TD_INVALID,
                       "the NPY type '%.*s' is not supported; expected booleans, integers, floats "
                       "of up to 64 bits, complex64 or strings of fixed width",
                       (int)TD_MIN(text.end - text.at, 20), text.at);
    return TD_OK;
}

static td_status parse_header(cursor c, td_npy *npy, td_error *error) {
    cursor key, type = {0};
    bool has_shape = false, has_order = false, is_sound = accept_text(&c, "{");
    while (is_sound && accept_quoted(&c, &key)) {
        is_sound = accept_text(&c, ":");
        if (is_word(key, "descr")) {
            if (!accept_quoted(&c, &type))
                return td_fail(error, TD_INVALID, "NPY arrays of records are not supported");
        } else if (is_word(key, "shape")) {
            has_shape = accept_shape(&c, &npy->shape);
        } else if (is_word(key, "fortran_order")) {
            npy->is_fortran = accept_text(&c, "True");
            has_order = npy->is_fortran || accept_text(&c, "False");
        }
        if (!accept_text(&c, ","))
            break;
    }
    if (!is_sound || !type.end || !has_shape || !has_order || !accept_text(&c, "}"))
        return td_fail(error, TD_INVALID,
                       "the NPY header is damaged; expected descr, fortran_order and a shape of up "
                       "to %d axes",
                       TD_MAX_RANK);
    TD_TRY(parse_type(type, npy, error));
    return td_shape_check(&npy->shape, error);
}

bool td_npy_has_magic(const void *bytes, size_t size) {
    return size >= MAGIC_BYTES && memcmp(bytes, magic, MAGIC_BYTES) == 0;
}

td_status td_npy_parse(const void *bytes, size_t size, td_npy *npy, td_error *error) {
    const char *file = bytes;
    *npy = (td_npy){0};
    if (!td_npy_has_magic(bytes, size))
        return td_fail(error, TD_INVALID, "not an NPY file: it does not begin with \\x93NUMPY%s",
                       size >= 2 && memcmp(file, "PK", 2) == 0 ? "; for .npz, save one array" : "");
    int version = size > MAGIC_BYTES ? (uint8_t)file[MAGIC_BYTES] : 1;
    if (version < 1 || version > 3)
        return td_fail(error, TD_INVALID, "the NPY version is %d; expected 1, 2 or 3", version);
    size_t length_bytes = version == 1 ? 2 : 4, start = MAGIC_BYTES + VERSION_BYTES + length_bytes;
    uint32_t length = 0;
    if (size >= start)
        memcpy(&length, file + start - length_bytes, length_bytes);
    if (size < start || length > size - start)
        return td_fail(error, TD_INVALID, "the NPY file ends inside its header");
    npy->data = file + start + length;
    TD_TRY(parse_header((cursor){file + start, npy->data}, npy, error));

    size_t count = td_shape_count(&npy->shape), stored = size - start - length;
    if (stored != count * npy->item_bytes)
        return td_fail(error, TD_INVALID, "the NPY file has %zu bytes of data; %s %s needs %zu",
                       stored, td_types[npy->type].name, td_shape_text(&npy->shape).text,
                       count * npy->item_bytes);
    npy->is_fortran &= npy->shape.rank > 1;
    npy->is_plain =
        !npy->is_fortran && !npy->is_swapped && npy->type != TD_STRING && npy->type != TD_BOOL;
    npy->tensor_bytes = stored + (npy->type == TD_STRING ? count * sizeof(td_string) : 0);
    return TD_OK;
}

/* ---- The elements ---- */

/* `unit` is the size of the numbers that an item is made of. */
static void copy_item(const td_npy *npy, const char *item, size_t bytes, size_t unit, char *to) {
    size_t flip = npy->is_swapped ? unit - 1 : 0;
    for (size_t i = 0; i < bytes; i++)
        to[i] = item[i ^ flip];
}

static size_t put_utf8(uint32_t code, char *to) {
    if (code > 0x10ffff)
        code = 0xfffd;
    size_t length = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--, code >>= 6)
        to[i] = (char)(0x80 | (code & 0x3f));
    to[0] = (char)(length == 1 ? code : 0xff00u >> length | code);
    return length;
}

static td_string copy_string(const td_npy *npy, const char *item, char *to) {
    size_t size = 0;
    if (!npy->is_unicode)
        memcpy(to, item, size = npy->item_bytes);
    for (size_t at = 0; npy->is_unicode && at < npy->item_bytes; at += sizeof(uint32_t)) {
        uint32_t code = 0;
        copy_item(npy, item + at, sizeof code, sizeof code, (char *)&code);
        size += put_utf8(code, to + size);
    }
    while (size && !to[size - 1])
        size--;
    return (td_string){to, size};
}

/* Steps `index` on in row-major order, and gives its place in column-major order. */
static size_t next_in_fortran(const td_shape *shape, int64_t *index) {
    for (int axis = shape->rank - 1; axis >= 0 && ++index[axis] == shape->dims[axis]; axis--)
        index[axis] = 0;
    int64_t place = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--)
        place = place * shape->dims[axis] + index[axis];
    return (size_t)place;
}

void td_npy_copy(const td_npy *npy, void *destination) {
    if (npy->is_plain) {
        memcpy(destination, npy->data, npy->tensor_bytes);
        return;
    }
    size_t count = td_shape_count(&npy->shape), bytes = npy->item_bytes;
    td_string *strings = destination;
    char *to = npy->type == TD_STRING ? (char *)(strings + count) : destination;
    int64_t index[TD_MAX_RANK] = {0};
    for (size_t i = 0, place = 0; i < count; i++, to += bytes) {
        const char *item = npy->data + place * bytes;
        if (npy->type == TD_STRING)
            strings[i] = copy_string(npy, item, to);
        else if (npy->type == TD_BOOL)
            *to = *item != 0;
        else
            copy_item(npy, item, bytes, npy->type == TD_COMPLEX64 ? bytes / 2 : bytes, to);
        place = npy->is_fortran ? next_in_fortran(&npy->shape, index) : i + 1;
    }
}

/* ---- Writing ---- */

static void write_header(td_buffer *out, const td_tensor *tensor, size_t item_bytes) {
    size_t start = out->size, prefix = MAGIC_BYTES + VERSION_BYTES + sizeof(uint16_t);
    td_buffer_append(out, "\x93NUMPY\1\0\0\0", prefix);
    td_buffer_format(out, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (",
                     item_bytes == 1 || tensor->type == TD_STRING ? '|' : '<', kinds[tensor->type],
                     item_bytes);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        td_buffer_format(out, "%" PRId64 ",", tensor->shape.dims[axis]);
    td_buffer_text(out, ")}");
    size_t used = out->size - start, total = td_round_up(used + 1, HEADER_ALIGNMENT);
    td_buffer_format(out, "%*s", (int)(total - used), "\n");
    if (!out->failed)
        memcpy(out->data + start + prefix - 2, &(uint16_t){(uint16_t)(total - prefix)}, 2);
}

static td_status write_strings(td_buffer *out, const td_tensor *tensor, td_error *error) {
    enum { MOST_PADDING_BYTES = 256 << 20 };
    const td_string *strings = tensor->data;
    size_t count = td_tensor_count(tensor), width = 1, used = 0, bytes;
    for (size_t i = 0; i < count; i++) {
        width = TD_MAX(width, strings[i].size);
        used += strings[i].size;
    }
    if (!td_size_mul(count, width, &bytes) || bytes - used > MOST_PADDING_BYTES)
        return td_fail(error, TD_OVER_LIMIT,
                       "NPY would pad %zu strings to %zu bytes each; use another format", count,
                       width);
    write_header(out, tensor, width);
    char *to = td_buffer_reserve(out, bytes);
    if (!to)
        return td_fail_memory(error);
    memset(to, 0, bytes);
    for (size_t i = 0; i < count; i++)
        if (strings[i].size)
            memcpy(to + i * width, strings[i].data, strings[i].size);
    td_buffer_commit(out, bytes);
    return TD_OK;
}

td_status td_npy_write(td_buffer *out, const td_tensor *tensor, td_error *error) {
    if (!kinds[tensor->type])
        return td_fail(error, TD_UNSUPPORTED, "NPY has no type for %s",
                       td_types[tensor->type].name);
    if (tensor->type == TD_STRING)
        return write_strings(out, tensor, error);
    write_header(out, tensor, td_types[tensor->type].size);
    if (td_tensor_count(tensor))
        td_buffer_append(out, tensor->data, td_tensor_bytes(tensor));
    return out->failed ? td_fail_memory(error) : TD_OK;
}
