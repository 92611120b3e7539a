/* TensorProto, SparseTensorProto, TypeProto and ValueInfoProto. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/hub_cache.h"
#include "engine/formats/onnx/fields.h"
#include "engine/formats/onnx/reader.h"

/* By TensorProto.DataType. Constants of fewer than 8 bits are widened. */
static const struct element {
    const char *name;
    td_type type;
    uint32_t field;
    td_wire wire;
    int packed_bits;
} elements[] = {
    {"UNDEFINED", .type = TD_UNTYPED},
    {"FLOAT", .type = TD_FP32, TENSOR_FLOATS, TD_WIRE_FIXED32},
    {"UINT8", .type = TD_UINT8, TENSOR_INT32S},
    {"INT8", .type = TD_INT8, TENSOR_INT32S},
    {"UINT16", .type = TD_UINT16, TENSOR_INT32S},
    {"INT16", .type = TD_INT16, TENSOR_INT32S},
    {"INT32", .type = TD_INT32, TENSOR_INT32S},
    {"INT64", .type = TD_INT64, TENSOR_INT64S},
    {"STRING", .type = TD_STRING},
    {"BOOL", .type = TD_BOOL, TENSOR_INT32S},
    {"FLOAT16", .type = TD_FP16, TENSOR_INT32S},
    {"DOUBLE", .type = TD_FP64, TENSOR_DOUBLES, TD_WIRE_FIXED64},
    {"UINT32", .type = TD_UINT32, TENSOR_UINT64S},
    {"UINT64", .type = TD_UINT64, TENSOR_UINT64S},
    {.name = "COMPLEX64"},
    {.name = "COMPLEX128"},
    {"BFLOAT16", .type = TD_BF16, TENSOR_INT32S},
    {.name = "FLOAT8E4M3FN"},
    {.name = "FLOAT8E4M3FNUZ"},
    {.name = "FLOAT8E5M2"},
    {.name = "FLOAT8E5M2FNUZ"},
    {"UINT4", .type = TD_UINT8, TENSOR_INT32S, .packed_bits = 4},
    {"INT4", .type = TD_INT8, TENSOR_INT32S, .packed_bits = 4},
    {.name = "FLOAT4E2M1"},
    {.name = "FLOAT8E8M0"},
    {"UINT2", .type = TD_UINT8, TENSOR_INT32S, .packed_bits = 2},
    {"INT2", .type = TD_INT8, TENSOR_INT32S, .packed_bits = 2},
};

static const struct element *find_element(td_onnx *onnx, int64_t code, bool may_be_packed) {
    if (code < 0 || code >= (int64_t)TD_COUNT_OF(elements))
        td_onnx_fail(onnx, TD_UNSUPPORTED, "tensord does not support element type %" PRId64, code);
    else if (!elements[code].type || (elements[code].packed_bits && !may_be_packed))
        td_onnx_fail(onnx, TD_UNSUPPORTED, "tensord does not support type %s", elements[code].name);
    else
        return &elements[code];
    return &elements[0];
}

td_type td_onnx_type(td_onnx *onnx, int64_t code) {
    return find_element(onnx, code, false)->type;
}

static void *read_external(td_onnx *onnx, td_proto tensor, size_t bytes) {
    const char *location = "";
    uint64_t offset = 0, length = bytes;
    for (td_proto entry; td_proto_next(&tensor, TENSOR_EXTERNAL, &entry);) {
        td_string key = td_proto_string(entry, ENTRY_KEY);
        const char *text = td_onnx_keep(onnx, td_proto_string(entry, ENTRY_VALUE));
        if (td_text_is(key, "location")) {
            location = text;
        } else if (td_text_is(key, "offset") || td_text_is(key, "length")) {
            char *end;
            *(key.data[0] == 'o' ? &offset : &length) = strtoull(text, &end, 10);
            if (*end || end == text)
                td_onnx_fail(onnx, TD_INVALID, "its %.6s is '%.40s'; expected a number", key.data,
                             text);
        }
    }
    if (length != bytes)
        td_onnx_fail(onnx, TD_INVALID, "it has %" PRIu64 " bytes; expected %zu", length, bytes);
    if (!onnx->source->folder)
        td_onnx_fail(onnx, TD_INVALID, "its data is in %.200s, and the model has no folder",
                     location);
    char *data = NULL;
    if (!td_build_afford(&onnx->builder, bytes))
        return NULL;
    td_hub_blob blob;
    bool is_blob = td_hub_blob_find(onnx->source->folder, location, &blob);
    td_file_read_part_inside(is_blob ? blob.folder : onnx->source->folder,
                             is_blob ? blob.name : location, offset, bytes,
                             &onnx->builder.graph->pool, &data, onnx->builder.error);
    return data;
}

/* The fields before the data have been read, so it can slide over them to an aligned address. */
static void *align_raw(td_onnx *onnx, td_proto tensor, td_string raw, size_t alignment) {
    size_t excess = (uintptr_t)raw.data % alignment;
    if (!onnx->scope->call && excess <= (size_t)(raw.data - tensor.bytes.data))
        return memmove((char *)raw.data - excess, raw.data, raw.size);
    void *copy = td_build_alloc(&onnx->builder, raw.size, 1);
    return copy ? memcpy(copy, raw.data, raw.size) : NULL;
}

static bool has_count(td_onnx *onnx, size_t count, size_t expected, const char *unit) {
    if (count != expected)
        td_onnx_fail(onnx, TD_INVALID, "it has %zu %s; expected %zu", count, unit, expected);
    return count == expected;
}

static void *read_strings(td_onnx *onnx, td_proto tensor, size_t count) {
    if (!has_count(onnx, td_proto_count(tensor, TENSOR_STRINGS), count, "strings"))
        return NULL;
    td_string *strings = td_build_alloc(&onnx->builder, count, sizeof *strings);
    td_proto string;
    for (size_t i = 0; strings && td_proto_next(&tensor, TENSOR_STRINGS, &string); i++)
        strings[i] = string.bytes;
    return strings;
}

static void *read_stored(td_onnx *onnx, td_proto tensor, const struct element *element,
                         size_t count) {
    size_t size = td_types[element->type].size;
    if (td_proto_int(tensor, TENSOR_LOCATION, 0))
        return read_external(onnx, tensor, count * size);
    td_string raw = td_proto_message(tensor, TENSOR_RAW).bytes;
    if (raw.data)
        return has_count(onnx, raw.size, count * size, "bytes") ? align_raw(onnx, tensor, raw, size)
                                                                : NULL;
    size_t stored = td_proto_numbers(tensor, element->field, element->wire, NULL, 0);
    void *data = has_count(onnx, stored, count, "values")
                     ? td_build_alloc(&onnx->builder, count, size)
                     : NULL;
    td_proto_numbers(tensor, element->field, element->wire, data, size);
    return data;
}

static void *read_data(td_onnx *onnx, td_proto tensor, const struct element *element,
                       size_t count) {
    if (element->type == TD_STRING)
        return read_strings(onnx, tensor, count);
    size_t bits = (size_t)element->packed_bits;
    uint8_t *data =
        read_stored(onnx, tensor, element, bits ? td_divide_up(count * bits, 8) : count);
    for (size_t i = 0; data && element->type == TD_BOOL && i < count; i++)
        data[i] = data[i] != 0;
    if (!data || !bits)
        return data;
    /* As a constant that nothing reads, the packed form is given back once the model is planned. */
    td_tensor packed = {"", TD_UINT8, TD_SHAPE((int64_t)td_divide_up(count * bits, 8)),
                        .data = data};
    td_build_value(&onnx->builder, &(td_value){packed, .is_private = true});
    uint8_t *wide = td_build_alloc(&onnx->builder, count, 1);
    unsigned sign = element->type == TD_INT8 ? 1u << (bits - 1) : 0;
    for (size_t i = 0; wide && i < count; i++)
        wide[i] =
            (uint8_t)((((data[i * bits / 8] >> i * bits % 8) & ((1u << bits) - 1)) ^ sign) - sign);
    return wide;
}

static bool has_supported_rank(td_onnx *onnx, size_t rank) {
    if (rank > TD_MAX_RANK)
        td_onnx_fail(onnx, TD_OVER_LIMIT, "it has %zu axes; the limit is %d", rank, TD_MAX_RANK);
    return td_onnx_ok(onnx);
}

static bool read_dims(td_onnx *onnx, td_proto message, uint32_t field, td_shape *shape) {
    if (!has_supported_rank(onnx, td_proto_numbers(message, field, TD_WIRE_VARINT, NULL, 0)))
        return false;
    shape->rank =
        (int)td_proto_numbers(message, field, TD_WIRE_VARINT, shape->dims, sizeof(int64_t));
    return td_shape_check(shape, onnx->builder.error) == TD_OK;
}

td_tensor td_onnx_read_tensor(td_onnx *onnx, td_proto message, const char *name, bool *is_packed) {
    const struct element *element = find_element(onnx, td_proto_int(message, TENSOR_TYPE, 0), true);
    td_tensor tensor = {.name = name, .type = element->type};
    *is_packed = element->packed_bits;
    if (read_dims(onnx, message, TENSOR_DIMS, &tensor.shape))
        tensor.data = read_data(onnx, message, element, td_tensor_count(&tensor));
    if (!td_onnx_ok(onnx))
        td_error_prefix(onnx->builder.error, "tensor '%.200s'", name);
    return tensor;
}

/* Each value has a place in the flattened tensor, or one along each axis. SIZE_MAX if it is
 * outside. */
static size_t sparse_place(const td_tensor *indices, size_t value, const td_shape *dense) {
    td_shape shape = indices->shape.rank == 1 ? TD_SHAPE((int64_t)td_shape_count(dense)) : *dense;
    size_t place = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t index = td_tensor_int(indices, value * (size_t)shape.rank + (size_t)axis);
        if (index < 0 || index >= shape.dims[axis])
            return SIZE_MAX;
        place = place * (size_t)shape.dims[axis] + (size_t)index;
    }
    return place;
}

td_tensor td_onnx_read_sparse(td_onnx *onnx, td_proto message, const char *name) {
    td_tensor values =
        td_onnx_read_tensor(onnx, td_proto_message(message, SPARSE_VALUES), name, &(bool){0});
    td_tensor indices =
        td_onnx_read_tensor(onnx, td_proto_message(message, SPARSE_INDICES), name, &(bool){0});
    td_tensor dense = {name, .type = values.type};
    if (!read_dims(onnx, message, SPARSE_DIMS, &dense.shape))
        return dense;
    size_t count = td_tensor_count(&values), size = td_types[dense.type].size;
    if (!td_types[indices.type].is_integer || dense.type == TD_STRING ||
        td_tensor_count(&indices) !=
            count * (indices.shape.rank == 1 ? 1 : (size_t)dense.shape.rank))
        td_onnx_fail(onnx, TD_INVALID, "sparse tensor '%.200s' needs numbers, and indices for each",
                     name);
    dense.data = td_build_alloc(&onnx->builder, td_tensor_count(&dense), size);
    for (size_t i = 0; values.data && dense.data && td_onnx_ok(onnx) && i < count; i++) {
        size_t place = sparse_place(&indices, i, &dense.shape);
        if (place == SIZE_MAX)
            td_onnx_fail(onnx, TD_INVALID, "sparse tensor '%.200s' has an index out of range",
                         name);
        else
            memcpy((char *)dense.data + place * size, (const char *)values.data + i * size, size);
    }
    return dense;
}

static void declare_shape(td_proto shape, td_value *value) {
    td_shape *declared = &value->tensor.shape;
    *declared = (td_shape){0};
    value->free_axes = 0;
    for (td_proto dim; td_proto_next(&shape, SHAPE_DIM, &dim); declared->rank++) {
        /* A symbol, a blank, or the -1 that some exporters write. */
        int64_t size = td_proto_int(dim, DIM_VALUE, TD_ANY_SIZE);
        value->free_axes |= (uint8_t)((size < 0) << declared->rank);
        declared->dims[declared->rank] = size < 0 ? 1 : size;
    }
    td_shape rank_alone = td_shape_of_rank(declared->rank);
    if (!value->known.has_rank)
        td_value_learn_shape(value, &rank_alone);
}

td_onnx_content td_onnx_read_content(td_onnx *onnx, td_proto type) {
    td_proto sequence = td_proto_message(type, TYPE_SEQUENCE);
    td_proto tensor = td_proto_message(
        sequence.bytes.data ? td_proto_message(sequence, TYPE_ELEMENT) : type, TYPE_TENSOR);
    return (td_onnx_content){sequence.bytes.data ? TD_ONNX_SEQUENCE : TD_ONNX_TENSOR,
                             td_onnx_type(onnx, td_proto_int(tensor, TYPE_ELEMENT, 0))};
}

void td_onnx_declare(td_onnx *onnx, td_proto info, int index) {
    if (index == TD_NO_VALUE || !td_onnx_ok(onnx))
        return;
    td_value *value = &onnx->builder.subgraph->values[index];
    td_proto type = td_proto_message(info, INFO_TYPE);
    td_proto tensor = td_proto_message(type, TYPE_TENSOR);
    td_proto shape = td_proto_message(tensor, TYPE_SHAPE);
    bool is_tensor = td_onnx_note_of(onnx, index)->content.kind == TD_ONNX_TENSOR;
    /* Inside, a value is what its node makes of it. */
    if (onnx->scope->outer && (!is_tensor || td_proto_count(type, TYPE_OPTIONAL)))
        return;
    if (!is_tensor || (type.bytes.size && !tensor.bytes.data))
        td_onnx_fail(onnx, TD_UNSUPPORTED, "it is a sequence, map or optional; expected a tensor");
    int64_t code = td_proto_int(tensor, TYPE_ELEMENT, 0);
    if (code && value->tensor.type == TD_UNTYPED)
        value->tensor.type = td_onnx_type(onnx, code);
    if (shape.bytes.data && has_supported_rank(onnx, td_proto_count(shape, SHAPE_DIM)))
        declare_shape(shape, value);
    if (!td_onnx_ok(onnx))
        td_error_prefix(onnx->builder.error, "'%.200s'", value->tensor.name);
}
