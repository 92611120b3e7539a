/* Tensors: their types, shapes, quantisation and data. */
#include <string.h>

#include "engine/formats/tflite/reader.h"

enum {
    TENSOR_SHAPE,
    TENSOR_TYPE,
    TENSOR_BUFFER,
    TENSOR_NAME,
    TENSOR_QUANTISATION,
    TENSOR_IS_VARIABLE,
    TENSOR_SPARSITY,
    TENSOR_SHAPE_SIGNATURE,
    TENSOR_EXTERNAL_BUFFER = 10,
    CIRCLE_TENSOR_COMPRESSION = 10
};
enum { BUFFER_DATA, BUFFER_OFFSET, BUFFER_SIZE };
enum { QUANT_SCALES = 2, QUANT_ZERO_POINTS, QUANT_DETAILS_TAG, QUANT_DETAILS, QUANT_AXIS };
enum { BLOCKS_SCALES, BLOCKS_ZERO_POINTS, BLOCKS_SIZE, BLOCKS_SHAPE };
enum { DETAILS_CUSTOM = 1, DETAILS_BLOCKS, CIRCLE_DETAILS_BLOCKS };

typedef struct file_type {
    td_type type;
    const char *name; /* Where it is not td_type's. */
    unsigned bits;    /* Where elements are packed, lowest bits first. */
    bool is_signed;
} file_type;

static const file_type types[] = {
    {.type = TD_FP32},         {.type = TD_FP16},          {.type = TD_INT32},
    {.type = TD_UINT8},        {.type = TD_INT64},         {.type = TD_STRING},
    {.type = TD_BOOL},         {.type = TD_INT16},         {.type = TD_COMPLEX64},
    {.type = TD_INT8},         {.type = TD_FP64},          {.name = "COMPLEX128"},
    {.type = TD_UINT64},       {.type = TD_RESOURCE},      {.name = "VARIANT"},
    {.type = TD_UINT32},       {.type = TD_UINT16},        {TD_INT8, "INT4", 4, true},
    {.type = TD_BF16},         {TD_INT8, "INT2", 2, true}, {TD_INT8, "UINT4", 4, false},
    {.name = "FLOAT8_E4M3FN"}, {.name = "FLOAT8_E5M2"},
};

/* Codes -1, -2 and so on. */
static const file_type circle_types[] = {
    {TD_INT8, "UINT4", 4, false}, {.name = "GGML_Q4_0"}, {.name = "GGML_Q4_1"},
    {.name = "GGML_Q8_0"},        {.name = "GGML_Q8_1"}, {.name = "MXFP4"},
    {.name = "MXINT8"},
};

static const file_type *find_type(const td_tflite *reader, int code) {
    static const file_type unknown = {.name = "of unknown code"};
    if (code >= 0 && (size_t)code < TD_COUNT_OF(types))
        return &types[code];
    if (code < 0 && reader->is_circle && (size_t)-code <= TD_COUNT_OF(circle_types))
        return &circle_types[-code - 1];
    return &unknown;
}

const char *td_tflite_type_name(const td_tflite *reader, int code) {
    const file_type *type = find_type(reader, code);
    return type->name ? type->name : td_types[type->type].name;
}

td_status td_tflite_span(td_tflite *reader, uint64_t offset, uint64_t size, td_string *bytes) {
    *bytes = (td_string){reader->file.data, 0};
    if (offset <= 1) /* The converter's placeholder. */
        return TD_OK;
    if (offset > reader->file.size || size > reader->file.size - offset)
        return td_tflite_fail(reader, "the file is cut short: data lies past its %zu bytes",
                              reader->file.size);
    *bytes = (td_string){reader->file.data + offset, size};
    return TD_OK;
}

td_status td_tflite_buffer(td_tflite *reader, size_t index, td_string *bytes) {
    *bytes = (td_string){reader->file.data, 0};
    if (index == 0) /* By convention the empty one, whatever it holds. */
        return TD_OK;
    if (index >= reader->buffers.count)
        return td_tflite_fail(reader, "it refers to buffer %zu, and there are %zu", index,
                              reader->buffers.count);
    td_fb_table buffer = td_fb_table_item(reader->buffers, index);
    td_fb_vector data = td_fb_blob(buffer, BUFFER_DATA);
    *bytes = (td_string){reader->file.data + data.at, data.count};
    return data.count ? TD_OK
                      : td_tflite_span(reader, td_fb_uint(buffer, BUFFER_OFFSET, 8),
                                       td_fb_uint(buffer, BUFFER_SIZE, 8), bytes);
}

static td_status read_shape(td_tflite *reader, td_fb_table entry, td_value *value) {
    td_fb_vector sizes = td_fb_list(entry, TENSOR_SHAPE, 4);
    td_fb_vector signature = td_fb_list(entry, TENSOR_SHAPE_SIGNATURE, 4);
    if (sizes.count > TD_MAX_RANK)
        return td_fail(reader->error, TD_UNSUPPORTED, "it has %zu axes; the most is %d",
                       sizes.count, TD_MAX_RANK);
    td_shape *shape = &value->tensor.shape;
    shape->rank = (int)sizes.count;
    for (size_t axis = 0; axis < sizes.count; axis++) {
        int64_t size = td_fb_int_item(sizes, axis);
        shape->dims[axis] = size == TD_ANY_SIZE ? 1 : size;
        if (size == TD_ANY_SIZE ||
            (signature.count == sizes.count && td_fb_int_item(signature, axis) < 0))
            value->free_axes |= 1u << axis;
    }
    return td_shape_check(shape, reader->error);
}

/* A count, then that many offsets and one for the end, then the bytes. */
static td_status read_strings(td_tflite *reader, td_string bytes, td_tensor *tensor) {
    td_fb table = td_fb_open(bytes.data, bytes.size);
    size_t count = td_tensor_count(tensor);
    if (td_fb_uint_at(&table, 0, 4) != count || (count && bytes.size / 4 < count + 2))
        return td_tflite_fail(reader, "its data does not hold %zu strings", count);
    TD_TFLITE_NEW(reader, td_string, strings, count);
    for (size_t i = 0; i < count; i++) {
        size_t start = td_fb_uint_at(&table, 4 * (i + 1), 4);
        size_t end = td_fb_uint_at(&table, 4 * (i + 2), 4);
        if (start > end || end > bytes.size)
            return td_tflite_fail(reader, "string %zu lies outside its data", i);
        strings[i] = (td_string){bytes.data + start, end - start};
    }
    tensor->data = strings;
    return TD_OK;
}

static td_status widen(td_tflite *reader, const file_type *type, size_t count, td_tensor *tensor) {
    TD_TFLITE_NEW(reader, int8_t, wide, count);
    const uint8_t *packed = tensor->data;
    int mask = (1 << type->bits) - 1, sign = type->is_signed << (type->bits - 1);
    for (size_t i = 0, bit = 0; i < count; i++, bit += type->bits)
        wide[i] = (int8_t)((((packed[bit / 8] >> bit % 8) & mask) ^ sign) - sign);
    tensor->data = wide;
    return TD_OK;
}

/* Leaves `count` elements where they are in the file if the engine can use them there. */
static td_status make_native(td_tflite *reader, const file_type *type, size_t count,
                             td_tensor *tensor) {
    size_t size = td_types[tensor->type].size;
    if (type->bits)
        return widen(reader, type, count, tensor);
    if (tensor->type != TD_BOOL && (uintptr_t)tensor->data % size == 0)
        return TD_OK;
    TD_TFLITE_NEW(reader, char, copy, count *size);
    tensor->data = memcpy(copy, tensor->data, count * size);
    for (size_t i = 0; tensor->type == TD_BOOL && i < count; i++)
        copy[i] = copy[i] != 0;
    return TD_OK;
}

static td_status read_data(td_tflite *reader, td_fb_table entry, const file_type *type,
                           td_tensor *tensor) {
    td_string bytes;
    TD_TRY(td_tflite_buffer(reader, td_fb_uint(entry, TENSOR_BUFFER, 4), &bytes));
    if (!bytes.size || tensor->type == TD_RESOURCE)
        return TD_OK;
    if (tensor->type == TD_STRING)
        return read_strings(reader, bytes, tensor);
    size_t bits = type->bits ? type->bits : 8 * td_types[tensor->type].size;
    size_t stored = bytes.size * 8 / bits, count = td_tensor_count(tensor);
    tensor->data = (char *)bytes.data;
    td_fb_table sparsity = td_fb_child(entry, TENSOR_SPARSITY);
    if (sparsity.at) {
        TD_TRY(make_native(reader, type, stored, tensor));
        return td_tflite_densify(reader, sparsity, stored, tensor);
    }
    if (stored < count)
        return td_tflite_fail(reader, "its shape, %s, needs %zu bytes, and it has %zu",
                              td_shape_text(&tensor->shape).text, td_divide_up(count * bits, 8),
                              bytes.size);
    return make_native(reader, type, count, tensor);
}

static td_status read_scales(td_tflite *reader, td_fb_table entry, td_tensor *tensor) {
    td_fb_vector scale_list = td_fb_list(entry, QUANT_SCALES, 4);
    td_fb_vector zero_list = td_fb_list(entry, QUANT_ZERO_POINTS, 8);
    size_t count = scale_list.count;
    if (!count || !td_types[tensor->type].is_integer)
        return TD_OK;
    if (zero_list.count > 1 && zero_list.count != count)
        return td_tflite_fail(reader, "it has %zu scales and %zu zero points", count,
                              zero_list.count);
    TD_TFLITE_NEW(reader, float, scales, count);
    TD_TFLITE_NEW(reader, int32_t, zero_points, count);
    for (size_t i = 0; i < count; i++) {
        int64_t zero = zero_list.count ? td_fb_int_item(zero_list, i % zero_list.count) : 0;
        scales[i] = (float)td_fb_float_item(scale_list, i);
        zero_points[i] = (int32_t)TD_CLAMP(zero, INT32_MIN, INT32_MAX);
    }
    tensor->quant =
        (td_quant){count, (int)td_fb_int(entry, QUANT_AXIS, 4, 0), 0, scales, zero_points};
    return TD_OK;
}

static td_status read_tensor(td_tflite *reader, td_fb_table entry, td_value *value) {
    td_tensor *tensor = &value->tensor;
    const char *name = td_fb_string(entry, TENSOR_NAME);
    const file_type *type = find_type(reader, (int)td_fb_int(entry, TENSOR_TYPE, 1, 0));
    tensor->name = name ? name : "";
    tensor->type = type->type;
    value->is_variable = td_fb_uint(entry, TENSOR_IS_VARIABLE, 1);
    TD_TRY(read_shape(reader, entry, value));
    if (tensor->type == TD_UNTYPED)
        value->foreign_type = type->name;
    else if (reader->is_circle && td_fb_uint(entry, CIRCLE_TENSOR_COMPRESSION, 1))
        value->foreign_type = "with Huffman compression";
    else if (!reader->is_circle && td_fb_uint(entry, TENSOR_EXTERNAL_BUFFER, 4))
        value->foreign_type = "with data in an external file";
    else if (!value->is_variable)
        TD_TRY(read_data(reader, entry, type, tensor));
    if (type->bits && !tensor->data && !value->foreign_type)
        value->foreign_type = type->name;
    return read_scales(reader, td_fb_child(entry, TENSOR_QUANTISATION), tensor);
}

static const td_tensor *constant_at(const td_subgraph *subgraph, int64_t index) {
    if (index < 0 || index >= subgraph->value_count || !subgraph->values[index].tensor.data)
        return NULL;
    return &subgraph->values[index].tensor;
}

/* The scales of blocks are other tensors, so this follows the reading of them all. */
static td_status read_block_scales(td_tflite *reader, td_fb_table entry,
                                   const td_subgraph *subgraph, td_value *value) {
    uint64_t tag = td_fb_uint(entry, QUANT_DETAILS_TAG, 1);
    if (tag <= DETAILS_CUSTOM || value->foreign_type)
        return TD_OK;
    td_fb_table details = td_fb_child(entry, QUANT_DETAILS);
    if (tag != (reader->is_circle ? CIRCLE_DETAILS_BLOCKS : DETAILS_BLOCKS) ||
        td_fb_list(details, BLOCKS_SHAPE, 4).count || !value->tensor.data) {
        value->foreign_type = "with scales on several axes";
        return TD_OK;
    }
    int64_t block = td_fb_int(details, BLOCKS_SIZE, 4, 0);
    int64_t zero_index = td_fb_int(details, BLOCKS_ZERO_POINTS, 4, 0);
    const td_tensor *scale_tensor = constant_at(subgraph, td_fb_int(details, BLOCKS_SCALES, 4, 0));
    const td_tensor *zero_tensor = constant_at(subgraph, zero_index);
    if (block < 1 || !scale_tensor || !td_types[scale_tensor->type].is_float ||
        scale_tensor->type == TD_COMPLEX64)
        return td_tflite_fail(reader,
                              "its blocks need a size, and scales that are a float constant");
    size_t count = td_tensor_count(scale_tensor);
    if (zero_index >= 0 && (!zero_tensor || !td_types[zero_tensor->type].is_integer ||
                            td_tensor_count(zero_tensor) != count))
        return td_tflite_fail(reader, "its blocks need %zu constant integer zero points", count);
    TD_TFLITE_NEW(reader, float, scales, count);
    TD_TFLITE_NEW(reader, int32_t, zero_points, count);
    for (size_t i = 0; i < count; i++) {
        int64_t zero = zero_tensor ? td_tensor_int(zero_tensor, i) : 0;
        scales[i] = (float)td_tensor_real(scale_tensor, i);
        zero_points[i] = (int32_t)TD_CLAMP(zero, INT32_MIN, INT32_MAX);
    }
    value->tensor.quant = (td_quant){count, 0, count > 1 ? (size_t)block : 0, scales, zero_points};
    return TD_OK;
}

static td_status blame(td_tflite *reader, const td_value *value) {
    td_error_prefix(reader->error, "tensor '%s'", value->tensor.name);
    return reader->error->status;
}

td_status td_tflite_tensors(td_tflite *reader, td_fb_vector tensors, td_subgraph *subgraph) {
    TD_TFLITE_NEW(reader, td_value, values, tensors.count);
    subgraph->values = values;
    subgraph->value_count = subgraph->value_capacity = (int)tensors.count;
    for (size_t i = 0; i < tensors.count; i++)
        if (read_tensor(reader, td_fb_table_item(tensors, i), &values[i]) != TD_OK)
            return blame(reader, &values[i]);
    for (size_t i = 0; i < tensors.count; i++) {
        td_fb_table quant = td_fb_child(td_fb_table_item(tensors, i), TENSOR_QUANTISATION);
        if (read_block_scales(reader, quant, subgraph, &values[i]) != TD_OK)
            return blame(reader, &values[i]);
    }
    return TD_OK;
}
