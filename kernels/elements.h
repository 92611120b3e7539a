/* For kernels with one body for floats and for every quantised storage. */
#ifndef TD_KERNELS_ELEMENTS_H
#define TD_KERNELS_ELEMENTS_H

#include "kernels/convert.h"

/* Each calls a TD_STORAGE_BODY with the storage as a constant first argument. */
#define TD_WITH_QUANTISED_STORAGE(storage, body, ...)                                              \
    ((storage) == TD_STORED_I16  ? body(TD_STORED_I16, __VA_ARGS__)                                \
     : (storage) == TD_STORED_I8 ? body(TD_STORED_I8, __VA_ARGS__)                                 \
                                 : body(TD_STORED_U8, __VA_ARGS__))
#define TD_WITH_STORAGE(storage, body, ...)                                                        \
    ((storage) == TD_STORED_F32 ? body(TD_STORED_F32, __VA_ARGS__)                                 \
                                : TD_WITH_QUANTISED_STORAGE(storage, body, __VA_ARGS__))

#define TD_STORAGE_BODY static inline __attribute__((always_inline))

/* A shape seen as [outer, length, inner] around one axis. None is 0 in a kernel. */
typedef struct td_lines {
    size_t outer, length, inner;
} td_lines;

/* The address of an element of an input, and of an output. */
static inline const void *td_element_in(td_storage storage, const void *data, size_t index) {
    return (const char *)data + index * td_stored_size(storage);
}

static inline void *td_element_out(td_storage storage, void *data, size_t index) {
    return (char *)data + index * td_stored_size(storage);
}

static inline float td_element_get(td_storage storage, const void *data, size_t index) {
    return storage == TD_STORED_F32 ? ((const float *)data)[index]
                                    : (float)td_stored_get(data, index, storage);
}

/* Integers are saturated, and rounded with ties to even. */
static inline void td_element_set(td_storage storage, void *data, size_t index, float value) {
    if (storage == TD_STORED_F32)
        ((float *)data)[index] = value;
    else
        td_stored_set(data, index, storage,
                      td_round_clamped(value, 0, td_stored_min(storage), td_stored_max(storage)));
}

#endif
