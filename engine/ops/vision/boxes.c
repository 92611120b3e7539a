#include "engine/ops/vision/boxes.h"

#include <math.h>

td_status td_expect_reals(td_prep *prep, const td_tensor *tensor, const td_shape *shape) {
    TD_TRY(td_expect_type(prep, tensor, TD_TYPES_BOTH_FLOATS | TD_TYPES_8BIT | TD_TYPE(UINT16)));
    TD_TRY(td_expect_rank(prep, tensor, shape->rank, shape->rank));
    td_shape expected = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (expected.dims[axis] == TD_ANY_SIZE)
            expected.dims[axis] = tensor->shape.dims[axis];
    TD_TRY(td_expect_shape(prep, tensor, &expected));
    return td_types[tensor->type].is_float ? TD_OK : td_expect_quantised(prep, tensor);
}

td_status td_prep_real_output(td_prep *prep, int index, const td_tensor *like,
                              const td_shape *shape) {
    td_tensor *output = prep->outputs[index];
    TD_TRY(td_prep_output(prep, index, like->type, shape));
    if (td_types[like->type].is_float)
        return TD_OK;
    if (!output->quant.count)
        output->quant = like->quant;
    return td_expect_quantised(prep, output);
}

void td_set_real(const td_tensor *tensor, size_t index, float value) {
    if (tensor->type == TD_FP32) {
        ((float *)tensor->data)[index] = value;
        return;
    }
    if (tensor->type == TD_FP16) {
        ((uint16_t *)tensor->data)[index] = td_float_to_half(value);
        return;
    }
    const td_type_traits *type = &td_types[tensor->type];
    float whole = roundf(value / td_tensor_scale(tensor)) + (float)td_tensor_zero_point(tensor);
    int32_t stored = (int32_t)fminf(fmaxf(whole, (float)type->min), (float)type->max);
    if (type->size == 1)
        ((uint8_t *)tensor->data)[index] = (uint8_t)stored;
    else
        ((uint16_t *)tensor->data)[index] = (uint16_t)stored;
}

td_box td_box_at(const td_tensor *tensor, size_t index) {
    return (td_box){{td_real_at(tensor, 4 * index), td_real_at(tensor, 4 * index + 1)},
                    {td_real_at(tensor, 4 * index + 2), td_real_at(tensor, 4 * index + 3)}};
}

void td_set_box(const td_tensor *tensor, size_t index, td_box box) {
    for (size_t axis = 0; axis < 2; axis++) {
        td_set_real(tensor, 4 * index + axis, box.low[axis]);
        td_set_real(tensor, 4 * index + 2 + axis, box.high[axis]);
    }
}

td_status td_check_image_indices(td_run *run, const td_tensor *indices, size_t count) {
    for (size_t i = 0; i < td_tensor_count(indices); i++) {
        long long index = td_tensor_int(indices, i);
        if (index < 0 || (size_t)index >= count)
            return td_run_fail(run, "tensor '%s' holds %lld; expected an image's index, below %zu",
                               indices->name, index, count);
    }
    return TD_OK;
}

td_map_layout td_map_layout_of(const td_shape *shape, bool channels_first) {
    int y = channels_first ? 2 : 1, channel = channels_first ? 1 : 3;
    return (td_map_layout){(size_t)shape->dims[0],         (size_t)shape->dims[y],
                           (size_t)shape->dims[y + 1],     (size_t)shape->dims[channel],
                           td_shape_span(shape, 1, 4),     td_shape_span(shape, y + 1, 4),
                           td_shape_span(shape, y + 2, 4), td_shape_span(shape, channel + 1, 4)};
}
