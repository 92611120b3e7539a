#include "engine/ops/indexing/indices.h"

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
