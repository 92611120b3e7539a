#include "engine/ops/common/operands.h"

#include <string.h>

td_status td_output_from(td_prep *prep, int index, const td_tensor *source, const td_shape *shape) {
    td_tensor *output = prep->outputs[index];
    if (output->type == TD_UNTYPED && !output->quant.count && source->quant.count == 1)
        output->quant = source->quant;
    return td_prep_output(prep, index, source->type, shape);
}

td_status td_index_output(td_prep *prep, int index, td_type fallback, const td_shape *shape) {
    TD_TRY(td_prep_output(prep, index, td_declared_type(prep, index, fallback), shape));
    return td_expect_type(prep, prep->outputs[index], TD_TYPES_INDEX);
}

td_status td_attr_axis(td_prep *prep, const char *name, int fallback, int rank, int *axis) {
    int64_t given = td_attr_int(prep, name, fallback, INT32_MIN, INT32_MAX);
    return td_resolve_axis(prep, given, rank, axis);
}

td_status td_read_shape(td_prep *prep, const td_tensor *tensor, td_shape *shape) {
    *shape = (td_shape){0};
    return td_read_ints(prep, tensor, shape->dims, TD_MAX_RANK, &shape->rank);
}

td_status td_read_exactly(td_prep *prep, const td_tensor *tensor, int count, int64_t *values) {
    TD_REQUIRE(prep, td_tensor_count(tensor) == (size_t)count,
               "'%s' has shape %s; expected %d values", tensor->name,
               td_shape_text(&tensor->shape).text, count);
    return td_read_ints(prep, tensor, values, count, &count);
}

td_status td_axis_set(td_prep *prep, const int64_t *axes, int count, int rank, unsigned *set) {
    *set = 0;
    for (int i = 0; i < count; i++) {
        int axis;
        TD_TRY(td_resolve_axis(prep, axes[i], rank, &axis));
        TD_REQUIRE(prep, !(*set >> axis & 1), "axis %d is listed twice; expected each once", axis);
        *set |= 1u << axis;
    }
    return TD_OK;
}

td_status td_expect_scalar(td_prep *prep, const td_tensor *tensor, td_type type) {
    TD_REQUIRE(prep, td_tensor_count(tensor) == 1, "'%s' has shape %s; expected one element",
               tensor->name, td_shape_text(&tensor->shape).text);
    return td_expect_type(prep, tensor, 1u << type);
}

td_status td_append_dims(td_prep *prep, td_shape *shape, const td_shape *source, int first,
                         int end) {
    if (shape->rank + end - first > TD_MAX_RANK)
        return td_prep_unsupported(prep, "the output would have more than %d axes", TD_MAX_RANK);
    for (int axis = first; axis < end; axis++)
        shape->dims[shape->rank++] = source->dims[axis];
    return TD_OK;
}

td_status td_insert_axis(td_prep *prep, const td_shape *source, int axis, int64_t size,
                         td_shape *shape) {
    *shape = *source;
    shape->rank = axis;
    TD_TRY(td_append_dims(prep, shape, &TD_SHAPE(size), 0, 1));
    return td_append_dims(prep, shape, source, axis, source->rank);
}

td_shape td_without_axes(const td_shape *source, unsigned set) {
    td_shape shape = {0};
    for (int axis = 0; axis < source->rank; axis++)
        if (!(set >> axis & 1))
            shape.dims[shape.rank++] = source->dims[axis];
    return shape;
}

bool td_constant_from(const td_prep *prep, int first) {
    for (int i = first; i < prep->input_count; i++)
        if (prep->inputs[i] && !td_prep_is_constant(prep, i))
            return false;
    return true;
}

td_pattern td_pattern_of(const void *element, size_t size) {
    td_pattern pattern;
    memcpy(pattern.bytes, element, size);
    for (size_t i = size; i < sizeof pattern; i++)
        pattern.bytes[i] = pattern.bytes[i - size];
    return pattern;
}

td_pattern td_zero_pattern(const td_tensor *tensor) {
    if (!td_type_in(tensor->type, TD_TYPES_QUANTISED))
        return (td_pattern){{0}};
    uint16_t wide = (uint16_t)td_tensor_zero_point(tensor);
    uint8_t narrow = (uint8_t)wide;
    return tensor->type == TD_INT16 ? td_pattern_of(&wide, 2) : td_pattern_of(&narrow, 1);
}
