/* AttributeProto, and what lowerings ask of the current node. */
#include <inttypes.h>

#include "engine/formats/onnx/reader.h"

enum { NODE_ATTRIBUTE = 5, FUNCTION_DEFAULT = 11 };
enum {
    ATTR_NAME = 1,
    ATTR_FLOAT = 2,
    ATTR_INT = 3,
    ATTR_STRING = 4,
    ATTR_FLOATS = 7,
    ATTR_INTS = 8,
    ATTR_STRINGS = 9,
    ATTR_KIND = 20,
    ATTR_REFERENCE = 21,
};
enum { KIND_FLOAT = 1, KIND_INT = 2, KIND_STRING = 3, KIND_FLOATS = 6, KIND_INTS, KIND_STRINGS };

/* No operator has a tenth as many, and the bound keeps lookups by name cheap. */
enum { MAX_ATTRIBUTES = 256 };

static bool read_numbers(td_pool *pool, td_onnx_attr *attr, uint32_t field, td_wire wire) {
    /* Writers may leave out a scalar that is 0. */
    size_t stored = td_proto_numbers(attr->message, field, wire, NULL, 0);
    attr->plain.count = attr->is_list ? stored : 1;
    int64_t *ints = TD_POOL_NEW(pool, int64_t, stored + 1);
    td_proto_numbers(attr->message, field, wire, ints, sizeof *ints);
    attr->plain.ints = ints;
    if (!ints || wire == TD_WIRE_VARINT)
        return ints;
    double *reals = TD_POOL_NEW(pool, double, stored + 1);
    for (size_t i = 0; reals && i < stored; i++) {
        float real;
        memcpy(&real, &ints[i], sizeof real);
        reals[i] = real;
    }
    attr->plain.kind = TD_ATTR_REALS;
    attr->plain.reals = reals;
    return reals;
}

static bool read_text(td_pool *pool, td_onnx_attr *attr, uint32_t field) {
    td_buffer text = {0};
    td_proto rest = attr->message;
    for (td_proto word; td_proto_next(&rest, field, &word);) {
        td_buffer_text(&text, text.size ? " " : "");
        td_buffer_append(&text, word.bytes.data, word.bytes.size);
    }
    attr->plain.kind = TD_ATTR_TEXT;
    attr->plain.count = 1;
    attr->plain.text = text.failed ? NULL : td_pool_string(pool, text.data, text.size);
    td_buffer_free(&text);
    return attr->plain.text;
}

static bool read_value(td_pool *pool, td_proto message, td_onnx_attr *attr) {
    int64_t kind = td_proto_int(message, ATTR_KIND, 0);
    *attr = (td_onnx_attr){.message = message, .is_list = kind >= KIND_FLOATS};
    if (kind == KIND_FLOAT || kind == KIND_FLOATS)
        return read_numbers(pool, attr, attr->is_list ? ATTR_FLOATS : ATTR_FLOAT, TD_WIRE_FIXED32);
    if (kind == KIND_INT || kind == KIND_INTS)
        return read_numbers(pool, attr, attr->is_list ? ATTR_INTS : ATTR_INT, TD_WIRE_VARINT);
    if (kind == KIND_STRING || kind == KIND_STRINGS)
        return read_text(pool, attr, attr->is_list ? ATTR_STRINGS : ATTR_STRING);
    attr->is_list = true;
    return true;
}

static bool are_equal(td_string a, td_string b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

/* What the caller of a function gave for one of its attributes, or else the function's default. */
static td_proto follow_reference(td_onnx *onnx, td_string name) {
    const td_onnx_node *call = onnx->names->call;
    const td_onnx_attr *given = call ? td_onnx_find_attr(call, name) : NULL;
    td_proto found = given ? given->message : (td_proto){0};
    td_proto rest = onnx->names->function, fallback;
    while (!found.bytes.data && td_proto_next(&rest, FUNCTION_DEFAULT, &fallback))
        if (are_equal(td_proto_string(fallback, ATTR_NAME), name))
            found = fallback;
    onnx->work += found.bytes.size + (given ? 0 : onnx->names->function.bytes.size);
    return found;
}

void td_onnx_read_attrs(td_onnx *onnx, td_proto message, td_onnx_node *node) {
    size_t count = td_proto_count(message, NODE_ATTRIBUTE);
    if (count > MAX_ATTRIBUTES)
        td_onnx_fail(onnx, TD_OVER_LIMIT, "it has %zu attributes; the limit is %d", count,
                     MAX_ATTRIBUTES);
    else
        td_onnx_allocated(onnx, (node->attrs = TD_POOL_NEW(&node->pool, td_onnx_attr, count)));
    for (td_proto field; td_onnx_ok(onnx) && td_proto_next(&message, NODE_ATTRIBUTE, &field);) {
        td_string name = td_proto_string(field, ATTR_NAME);
        td_string reference = td_proto_string(field, ATTR_REFERENCE);
        if (reference.size && !(field = follow_reference(onnx, reference)).bytes.data)
            continue;
        td_onnx_attr *attr = &node->attrs[node->attr_count];
        if (td_onnx_allocated(
                onnx, read_value(&node->pool, field, attr) &&
                          (attr->plain.name = td_pool_string(&node->pool, name.data, name.size))))
            node->attr_count++;
    }
}

const td_onnx_attr *td_onnx_find_attr(const td_onnx_node *node, td_string name) {
    for (size_t i = 0; i < node->attr_count; i++)
        if (td_string_is(name, node->attrs[i].plain.name))
            return &node->attrs[i];
    return NULL;
}

const td_onnx_attr *td_onnx_attr_named(const td_onnx *onnx, const char *name) {
    return td_onnx_find_attr(onnx->node, (td_string){name, strlen(name)});
}

int64_t td_onnx_int(td_onnx *onnx, const char *name, int64_t fallback) {
    const td_onnx_attr *attr = td_onnx_attr_named(onnx, name);
    if (attr && attr->plain.kind == TD_ATTR_INTS && attr->plain.count == 1)
        return attr->plain.ints[0];
    if (attr)
        td_onnx_fail(onnx, TD_INVALID, "attribute '%s' is not an integer", name);
    return fallback;
}

const char *td_onnx_text(td_onnx *onnx, const char *name, const char *fallback) {
    const td_onnx_attr *attr = td_onnx_attr_named(onnx, name);
    if (attr && attr->plain.kind == TD_ATTR_TEXT)
        return attr->plain.text;
    if (attr)
        td_onnx_fail(onnx, TD_INVALID, "attribute '%s' is not text", name);
    return fallback;
}

void td_onnx_list(td_onnx *onnx, const char *name, int64_t *values, int count, int64_t min) {
    const td_onnx_attr *attr = td_onnx_attr_named(onnx, name);
    bool fits = attr && attr->plain.kind == TD_ATTR_INTS && attr->plain.count == (size_t)count;
    for (int i = 0; fits && i < count; i++)
        fits = attr->plain.ints[i] >= min && attr->plain.ints[i] <= INT32_MAX;
    if (attr && !fits)
        td_onnx_fail(onnx, TD_INVALID,
                     "attribute '%s': expected %d integers from %" PRId64 " to %d", name, count,
                     min, INT32_MAX);
    for (int i = 0; i < count; i++)
        values[i] = fits ? attr->plain.ints[i] : min;
}

int td_onnx_input(const td_onnx *onnx, int index) {
    return index < onnx->node->input_count ? onnx->node->inputs[index] : TD_NO_VALUE;
}
