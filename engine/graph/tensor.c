#include "engine/graph/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/half.h"
#include "base/memory.h"
#include "base/numeric.h"

const td_type_traits td_types[TD_TYPE_COUNT] = {
    [TD_UNTYPED] = {"UNTYPED", 0, false, false, 0, 0},
    [TD_BOOL] = {"BOOL", 1, false, false, 0, 1},
    [TD_UINT8] = {"UINT8", 1, false, true, 0, UINT8_MAX},
    [TD_INT8] = {"INT8", 1, false, true, INT8_MIN, INT8_MAX},
    [TD_UINT16] = {"UINT16", 2, false, true, 0, UINT16_MAX},
    [TD_INT16] = {"INT16", 2, false, true, INT16_MIN, INT16_MAX},
    [TD_UINT32] = {"UINT32", 4, false, true, 0, UINT32_MAX},
    [TD_INT32] = {"INT32", 4, false, true, INT32_MIN, INT32_MAX},
    [TD_UINT64] = {"UINT64", 8, false, true, 0, UINT64_MAX},
    [TD_INT64] = {"INT64", 8, false, true, INT64_MIN, INT64_MAX},
    [TD_FP16] = {"FP16", 2, true, false, 0, 0},
    [TD_BF16] = {"BF16", 2, true, false, 0, 0},
    [TD_FP32] = {"FP32", 4, true, false, 0, 0},
    [TD_FP64] = {"FP64", 8, true, false, 0, 0},
    [TD_COMPLEX64] = {"COMPLEX64", 8, false, false, 0, 0},
    [TD_STRING] = {"BYTES", sizeof(td_string), false, false, 0, 0},
    [TD_RESOURCE] = {"RESOURCE", sizeof(td_string), false, false, 0, 0},
};

td_type td_type_named(const char *name) {
    for (td_type type = TD_BOOL; type < TD_TYPE_COUNT; type++)
        if (strcasecmp(name, td_types[type].name) == 0)
            return type;
    return TD_UNTYPED;
}

td_status td_shape_check(const td_shape *shape, td_error *error) {
    if (shape->rank < 0 || shape->rank > TD_MAX_RANK)
        return td_fail(error, TD_UNSUPPORTED, "a tensor has rank %d; the limit is %d", shape->rank,
                       TD_MAX_RANK);
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis];
        if (size < 0)
            return td_fail(error, TD_INVALID, "shape %s has a negative dimension",
                           td_shape_text(shape).text);
        if (size > TD_MAX_ELEMENTS || (count *= size ? size : 1) > TD_MAX_ELEMENTS)
            return td_fail(error, TD_OVER_LIMIT, "shape %s has more than %d elements",
                           td_shape_text(shape).text, TD_MAX_ELEMENTS);
    }
    return TD_OK;
}

bool td_shape_equal(const td_shape *a, const td_shape *b) {
    if (a->rank != b->rank)
        return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->dims[axis] != b->dims[axis])
            return false;
    return true;
}

td_shape_string td_shape_text(const td_shape *shape) {
    td_shape_string result = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                                   axis ? "," : "", shape->dims[axis]);
    result.text[length] = ']';
    return result;
}

bool td_quant_equal(const td_quant *a, const td_quant *b) {
    if (a->count != b->count || a->block != b->block || (a->count > 1 && a->axis != b->axis))
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (a->scales[i] != b->scales[i] || a->zero_points[i] != b->zero_points[i])
            return false;
    return true;
}

int64_t td_tensor_int(const td_tensor *tensor, size_t index) {
    switch (tensor->type) {
    case TD_BOOL:
    case TD_UINT8:
        return ((const uint8_t *)tensor->data)[index];
    case TD_INT8:
        return ((const int8_t *)tensor->data)[index];
    case TD_UINT16:
        return ((const uint16_t *)tensor->data)[index];
    case TD_INT16:
        return ((const int16_t *)tensor->data)[index];
    case TD_UINT32:
        return ((const uint32_t *)tensor->data)[index];
    case TD_INT32:
        return ((const int32_t *)tensor->data)[index];
    case TD_UINT64:
    case TD_INT64:
        return ((const int64_t *)tensor->data)[index];
    default:
        return 0;
    }
}

double td_tensor_real(const td_tensor *tensor, size_t index) {
    switch (tensor->type) {
    case TD_FP16:
        return td_half_to_float(((const uint16_t *)tensor->data)[index]);
    case TD_BF16: {
        uint32_t bits = (uint32_t)((const uint16_t *)tensor->data)[index] << 16;
        float value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    case TD_FP32:
        return ((const float *)tensor->data)[index];
    case TD_FP64:
        return ((const double *)tensor->data)[index];
    case TD_UINT64:
        return (double)((const uint64_t *)tensor->data)[index];
    default:
        return (double)td_tensor_int(tensor, index);
    }
}

/* Far more than any memory, and small enough for callers to add a few sizes to it. */
#define MAX_TEXT_BYTES (SIZE_MAX / 8)

size_t td_tensor_text_bytes(const td_tensor *tensor) {
    size_t total = 0, count = tensor->type == TD_STRING ? td_tensor_count(tensor) : 0;
    for (size_t i = 0; i < count && total < MAX_TEXT_BYTES; i++)
        total += ((const td_string *)tensor->data)[i].size;
    return total;
}

void td_tensor_fill(td_tensor *tensor, const void *elements, char *text) {
    size_t count = td_tensor_count(tensor);
    if (count)
        memcpy(tensor->data, elements, td_tensor_bytes(tensor));
    for (size_t i = 0; tensor->type == TD_STRING && i < count; i++) {
        td_string *string = (td_string *)tensor->data + i;
        if (string->size)
            memcpy(text, string->data, string->size);
        string->data = text;
        text += string->size;
    }
}

td_status td_tensor_clone(const td_tensor *source, td_tensor *copy, td_error *error) {
    size_t bytes = td_tensor_bytes(source);
    td_tensor result = *source;
    if (!(result.data = td_alloc_padded(bytes + td_tensor_text_bytes(source))))
        return td_fail_memory(error);
    td_tensor_fill(&result, source->data, (char *)result.data + bytes);
    *copy = result;
    return TD_OK;
}
