/* kernels/elements.h for vectors: TD_LANES elements of any storage, from `index` on. */
#ifndef TD_KERNELS_VECTOR_ELEMENTS_H
#define TD_KERNELS_VECTOR_ELEMENTS_H

#include "kernels/elements.h"
#include "kernels/vector/stored.h"

TD_INLINE vf vf_load_elements(td_storage storage, const void *data, size_t index) {
    return storage == TD_STORED_F32 ? vf_load((const float *)data + index)
                                    : vf_from_int(vi_load_stored(data, index, storage));
}

/* Lane i has the element at index + i * step, so that short lines can lie side by side. */
TD_INLINE vf vf_load_spaced(td_storage storage, const void *data, size_t index, size_t step) {
    vf reals = {0};
    vi ints = {0};
    TD_UNROLL for (int lane = 0; lane < TD_LANES; lane++, index += step) {
        if (storage == TD_STORED_F32)
            reals[lane] = ((const float *)data)[index];
        else
            ints[lane] = td_stored_get(data, index, storage);
    }
    return storage == TD_STORED_F32 ? reals : vf_from_int(ints);
}

/* Each writes those lanes that fall before element `end`, which is above `index`. They must be in
 * the storage's range. */
TD_INLINE void vi_store_until(td_storage storage, void *data, size_t index, size_t end, vi value) {
    void *at = td_element_out(storage, data, index);
    vb narrow = storage == TD_STORED_F32   ? (vb)value
                : storage == TD_STORED_I16 ? vi_narrow_16(value)
                                           : vi_narrow_8(value);
    if (__builtin_expect(end - index >= TD_LANES, 1))
        memcpy(at, &narrow, TD_LANES * td_stored_size(storage));
    else
        vb_store_part(at, narrow, (end - index) * td_stored_size(storage));
}

TD_INLINE void vf_store_until(td_storage storage, void *data, size_t index, size_t end, vf value) {
    vi_store_until(storage, data, index, end,
                   storage == TD_STORED_F32 ? (vi)value : vf_to_int(value));
}

/* `value` in the lanes that fall before element `end`, and `filler` in the rest. */
TD_INLINE vf vf_until(size_t index, size_t end, vf value, float filler) {
    if (__builtin_expect(end - index >= TD_LANES, 1))
        return value;
    return vf_select(vi_lane_numbers() < (int32_t)(end - index), value, vf_splat(filler));
}

#endif
