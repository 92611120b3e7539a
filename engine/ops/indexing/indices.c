#include "engine/ops/indexing/indices.h"

#include "engine/graph/runtime.h"

td_status td_prepare_indices(td_prep *prep, const td_tensor *indices, size_t count,
                             const td_shape *shape, int first, int depth, td_index_space *space) {
    *space = (td_index_space){
        .depth = depth, .from_end = td_attr_flag(prep, "negative_indices", false), .count = count};
    for (int i = 0; i < depth; i++)
        space->sizes[i] = shape->dims[first + i];
    prep->action.scratch_bytes = count * sizeof(uint32_t);
    return td_expect_type(prep, indices, TD_TYPES_INDEX | TD_TYPE(INT16));
}

static inline int64_t index_at(const td_tensor *indices, size_t at) {
    if (indices->type == TD_INT32)
        return ((const int32_t *)indices->data)[at];
    return indices->type == TD_INT64 ? ((const int64_t *)indices->data)[at]
                                     : ((const int16_t *)indices->data)[at];
}

td_status td_locate_indices(td_run *run, const td_index_space *space, const td_tensor *indices) {
    uint32_t *positions = run->scratch;
    for (size_t i = 0, at = 0, count = space->count; i < count; i++, at += space->skipped) {
        if (td_run_is_stopped_at(i))
            return td_run_fail_stopped(run);
        int64_t position = 0;
        for (int axis = 0; axis < space->depth; axis++, at++) {
            int64_t index = index_at(indices, at), size = space->sizes[axis];
            int64_t least = space->from_end ? -size : 0;
            if (index < least || index >= size)
                return td_run_fail(run,
                                   "index %" PRId64 ", element %zu of '%s', is out of range; "
                                   "expected %" PRId64 " to %" PRId64,
                                   index, at, indices->name, least, size - 1);
            position = position * size + (index < 0 ? index + size : index);
        }
        positions[i] = (uint32_t)position;
    }
    return TD_OK;
}

td_status td_prepare_element_indices(td_prep *prep, td_element_indices *self) {
    const td_tensor *data = prep->inputs[TD_GATHER_INPUT],
                    *indices = prep->inputs[TD_GATHER_INDICES];
    TD_TRY(td_attr_axis(prep, "axis", 0, data->shape.rank, &self->axis));
    TD_TRY(td_expect_rank(prep, indices, data->shape.rank, data->shape.rank));
    for (int axis = 0; axis < data->shape.rank; axis++)
        TD_REQUIRE(prep, axis == self->axis || indices->shape.dims[axis] <= data->shape.dims[axis],
                   "indices of shape %s reach outside shape %s",
                   td_shape_text(&indices->shape).text, td_shape_text(&data->shape).text);
    TD_TRY(td_prepare_indices(prep, indices, td_tensor_count(indices), &data->shape, self->axis, 1,
                              &self->space));
    self->space.from_end = true;
    td_rows_keep_all(prep, prep->input_count, 1u << self->axis);
    return TD_OK;
}

td_status td_locate_elements(td_run *run, const td_element_indices *self) {
    TD_TRY(td_locate_indices(run, &self->space, run->inputs[TD_GATHER_INDICES]));
    const td_shape *data = &run->inputs[TD_GATHER_INPUT]->shape,
                   *indices = &run->inputs[TD_GATHER_INDICES]->shape;
    uint32_t *positions = run->scratch;
    int64_t at[TD_MAX_RANK] = {0};
    for (size_t i = 0; i < self->space.count; i++) {
        if (td_run_is_stopped_at(i))
            return td_run_fail_stopped(run);
        int64_t position = 0;
        for (int axis = 0; axis < data->rank; axis++)
            position = position * data->dims[axis] + (axis == self->axis ? positions[i] : at[axis]);
        positions[i] = (uint32_t)position;
        for (int axis = data->rank - 1; axis >= 0 && ++at[axis] == indices->dims[axis]; axis--)
            at[axis] = 0;
    }
    return TD_OK;
}
