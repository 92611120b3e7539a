/* AttributeProto, and what lowerings ask of a node's attributes. */
#include <inttypes.h>

#include "engine/formats/onnx/fields.h"
#include "engine/formats/onnx/reader.h"

/* AttributeProto.AttributeType. */
enum {
    KIND_FLOAT = 1,
    KIND_INT,
    KIND_STRING,
    KIND_TENSOR,
    KIND_GRAPH,
    KIND_FLOATS,
    KIND_INTS,
    KIND_STRINGS,
    KIND_SPARSE = 11,
};

/* No operator has a tenth as many, and the bound keeps lookups by name cheap. */
enum { MAX_ATTRIBUTES = 256 };

/* ---- Reading. Each of the first four is false when memory is short. ---- */

static bool read_numbers(td_pool *pool, td_proto message, uint32_t field, td_wire wire,
                         td_onnx_attr *attr) {
    /* Writers may leave out a scalar that is 0. */
    size_t stored = td_proto_numbers(message, field, wire, NULL, 0);
    attr->value.count = attr->is_list ? stored : 1;
    int64_t *ints = TD_POOL_NEW(pool, int64_t, stored + 1);
    td_proto_numbers(message, field, wire, ints, sizeof *ints);
    attr->value.ints = ints;
    if (!ints || wire == TD_WIRE_VARINT)
        return ints;
    double *reals = TD_POOL_NEW(pool, double, stored + 1);
    for (size_t i = 0; reals && i < stored; i++) {
        float real;
        memcpy(&real, &ints[i], sizeof real);
        reals[i] = real;
    }
    attr->value.kind = TD_ATTR_REALS;
    attr->value.reals = reals;
    return reals;
}

static bool read_text(td_pool *pool, td_proto message, td_onnx_attr *attr) {
    td_string text = td_proto_string(message, ATTR_STRING);
    attr->value = TD_TEXT(NULL, td_pool_string(pool, text.data, text.size));
    return attr->value.text;
}

static bool read_texts(td_pool *pool, td_proto message, td_onnx_attr *attr) {
    td_string *texts = TD_POOL_NEW(pool, td_string, td_proto_count(message, ATTR_STRINGS));
    attr->value = (td_attr){.kind = TD_ATTR_TEXTS, .texts = texts};
    for (td_proto text; texts && td_proto_next(&message, ATTR_STRINGS, &text);)
        texts[attr->value.count++] = text.bytes;
    return texts;
}

static bool read_tensor(td_onnx_node *node, td_proto message, td_onnx_attr *attr) {
    td_proto sparse = td_proto_message(message, ATTR_SPARSE);
    const char *name = node->builder->name;
    td_tensor tensor =
        sparse.bytes.data
            ? td_onnx_read_sparse(node->reader, sparse, name)
            : td_onnx_read_tensor(node->reader, td_proto_message(message, ATTR_TENSOR), name,
                                  &attr->is_packed);
    attr->value = (td_attr){
        NULL, TD_ATTR_TENSOR, 1, {.tensor = td_pool_copy(&node->pool, &tensor, 1, sizeof tensor)}};
    return attr->value.tensor;
}

/* Other kinds, such as graphs, have an empty list for their value. */
static bool read_value(td_onnx_node *node, td_proto message, td_onnx_attr *attr) {
    int64_t kind = td_proto_int(message, ATTR_KIND, 0);
    *attr = (td_onnx_attr){.is_list = kind >= KIND_GRAPH || kind < KIND_FLOAT,
                           .graph = td_proto_message(message, ATTR_GRAPH),
                           .type = td_proto_message(message, ATTR_TYPE)};
    switch (kind) {
    case KIND_FLOAT:
    case KIND_FLOATS:
        return read_numbers(&node->pool, message, attr->is_list ? ATTR_FLOATS : ATTR_FLOAT,
                            TD_WIRE_FIXED32, attr);
    case KIND_INT:
        return read_numbers(&node->pool, message, ATTR_INT, TD_WIRE_VARINT, attr);
    case KIND_STRING:
        return read_text(&node->pool, message, attr);
    case KIND_STRINGS:
        return read_texts(&node->pool, message, attr);
    case KIND_TENSOR:
    case KIND_SPARSE:
        return read_tensor(node, message, attr);
    default:
        return read_numbers(&node->pool, message, ATTR_INTS, TD_WIRE_VARINT, attr);
    }
}

/* What the caller of a function gave for one of its attributes, or else the function's default.
 * False if there is neither. */
static bool follow_reference(td_onnx_node *node, const char *name, td_onnx_attr *attr) {
    td_onnx *onnx = node->reader;
    const td_onnx_scope *scope = onnx->scope;
    const td_onnx_attr *given = scope->call ? td_onnx_find_attr(scope->call, name) : NULL;
    if (given) {
        *attr = *given;
        onnx->work += given->value.count + given->graph.bytes.size;
        return true;
    }
    onnx->work += scope->function.bytes.size;
    for (td_proto rest = scope->function, fallback;
         td_proto_next(&rest, FUNCTION_DEFAULT, &fallback);)
        if (td_text_is(td_proto_string(fallback, ATTR_NAME), name))
            return td_build_allocated(node->builder, read_value(node, fallback, attr));
    return false;
}

static const char *read_name(td_onnx_node *node, td_proto message, uint32_t field) {
    td_string name = td_proto_string(message, field);
    const char *copy = td_pool_string(&node->pool, name.data, name.size);
    return td_build_allocated(node->builder, copy) ? copy : "";
}

void td_onnx_read_attrs(td_onnx_node *node, td_proto message) {
    td_builder *b = node->builder;
    size_t count = td_proto_count(message, NODE_ATTRIBUTE);
    if (count > MAX_ATTRIBUTES)
        td_build_fail(b, TD_OVER_LIMIT, "it has %zu attributes; the limit is %d", count,
                      MAX_ATTRIBUTES);
    else
        td_build_allocated(b, (node->attrs = TD_POOL_NEW(&node->pool, td_onnx_attr, count)));
    for (td_proto field; td_build_ok(b) && td_proto_next(&message, NODE_ATTRIBUTE, &field);) {
        const char *name = read_name(node, field, ATTR_NAME);
        const char *reference = read_name(node, field, ATTR_REFERENCE);
        td_onnx_attr *attr = &node->attrs[node->attr_count];
        if (td_build_ok(b) && (*reference ? follow_reference(node, reference, attr)
                                          : td_build_allocated(b, read_value(node, field, attr)))) {
            attr->value.name = name;
            node->attr_count++;
        }
    }
}

/* ---- Asking ---- */

const td_onnx_attr *td_onnx_find_attr(const td_onnx_node *node, const char *name) {
    for (int i = 0; i < node->attr_count; i++)
        if (strcmp(node->attrs[i].value.name, name) == 0)
            return &node->attrs[i];
    return NULL;
}

/* NULL if there is none, and after a failure if it is not one value of that kind. */
static const td_attr *find_one(const td_onnx_node *node, const char *name, td_attr_kind kind,
                               const char *expected) {
    const td_onnx_attr *attr = td_onnx_find_attr(node, name);
    if (attr && attr->value.kind == kind && attr->value.count == 1)
        return &attr->value;
    if (attr)
        td_build_fail(node->builder, TD_INVALID, "attribute '%s' is not %s", name, expected);
    return NULL;
}

int64_t td_onnx_int(const td_onnx_node *node, const char *name, int64_t fallback) {
    const td_attr *attr = find_one(node, name, TD_ATTR_INTS, "an integer");
    return attr ? attr->ints[0] : fallback;
}

double td_onnx_real(const td_onnx_node *node, const char *name, double fallback) {
    if (td_onnx_pass(node, name).kind == TD_ATTR_INTS && td_onnx_find_attr(node, name))
        return (double)td_onnx_int(node, name, 0);
    const td_attr *attr = find_one(node, name, TD_ATTR_REALS, "a number");
    return attr ? attr->reals[0] : fallback;
}

const char *td_onnx_text(const td_onnx_node *node, const char *name, const char *fallback) {
    const td_attr *attr = find_one(node, name, TD_ATTR_TEXT, "text");
    return attr ? attr->text : fallback;
}

bool td_onnx_text_is(const td_onnx_node *node, const char *name, const char *text) {
    return strcmp(td_onnx_text(node, name, ""), text) == 0;
}

void td_onnx_ints(const td_onnx_node *node, const char *name, int64_t *values, int count,
                  int64_t min) {
    td_attr attr = td_onnx_pass(node, name);
    bool fits = attr.name && attr.kind == TD_ATTR_INTS && attr.count == (size_t)count;
    for (int i = 0; fits && i < count; i++)
        fits = attr.ints[i] >= min && attr.ints[i] <= INT32_MAX;
    if (attr.name && !fits)
        td_build_fail(node->builder, TD_INVALID,
                      "attribute '%s': expected %d integers from %" PRId64 " to %d", name, count,
                      min, INT32_MAX);
    for (int i = 0; i < count; i++)
        values[i] = fits ? attr.ints[i] : min;
}

td_type td_onnx_type_attr(const td_onnx_node *node, const char *name, td_type fallback) {
    int64_t code = td_onnx_int(node, name, 0);
    return code || fallback == TD_UNTYPED ? td_onnx_type(node->reader, code) : fallback;
}

td_attr td_onnx_pass_as(const td_onnx_node *node, const char *name, const char *new_name) {
    const td_onnx_attr *found = td_onnx_find_attr(node, name);
    td_attr attr = found ? found->value : (td_attr){0};
    attr.name = found ? new_name : NULL;
    return attr;
}

td_attr td_onnx_pass(const td_onnx_node *node, const char *name) {
    return td_onnx_pass_as(node, name, name);
}

static int build_floats(td_builder *b, td_shape shape, const double *reals) {
    int value = td_build_constant(b, TD_FP32, shape, NULL);
    for (size_t i = 0; value != TD_NO_VALUE && i < td_shape_count(&shape); i++)
        ((float *)b->subgraph->values[value].tensor.data)[i] = (float)reals[i];
    return value;
}

int td_onnx_attr_value(const td_onnx_node *node, const char *name) {
    td_builder *b = node->builder;
    const td_onnx_attr *attr = td_onnx_find_attr(node, name);
    if (!attr)
        return TD_NO_VALUE;
    td_shape shape = attr->is_list ? TD_SHAPE((int64_t)attr->value.count) : (td_shape){0};
    switch (attr->value.kind) {
    case TD_ATTR_INTS:
        return td_build_constant(b, TD_INT64, shape, attr->value.ints);
    case TD_ATTR_REALS:
        return build_floats(b, shape, attr->value.reals);
    case TD_ATTR_TEXT: {
        td_string text = td_text(td_onnx_keep(node->reader, td_text(attr->value.text)));
        return td_build_constant(b, TD_STRING, shape, &text);
    }
    case TD_ATTR_TEXTS:
        return td_build_constant(b, TD_STRING, shape, attr->value.texts);
    case TD_ATTR_TENSOR:
        break;
    }
    int value = td_build_value(
        b, &(td_value){*attr->value.tensor, .is_private = !node->reader->scope->call});
    td_onnx_note_of(node->reader, value)->is_packed = attr->is_packed;
    return value;
}

int td_onnx_input_or_attr(const td_onnx_node *node, int index, const char *name) {
    int input = td_onnx_input(node, index);
    return input != TD_NO_VALUE ? input : td_onnx_attr_value(node, name);
}
