/* The header of a safetensors file: its length in eight bytes, then JSON that gives the type, the
 * shape and the place of each tensor. Nothing in it is trusted. Any thread. */
#ifndef TD_ENGINE_FORMATS_SAFETENSORS_SAFETENSORS_H
#define TD_ENGINE_FORMATS_SAFETENSORS_SAFETENSORS_H

#include "base/file.h"
#include "engine/graph/tensor.h"

typedef struct td_stored_tensor {
    const char *name;
    const char *dtype; /* As the file spells it. */
    td_type type;      /* FP32, FP16 or BF16, with as many bytes as the shape says; or untyped. */
    td_shape shape;
    const td_file *file;
    size_t offset, bytes; /* Within the file, and apart from every other tensor. */
} td_stored_tensor;

/* Whether a file begins as one does. */
bool td_is_safetensors(td_string start);

/* Lists the tensors, in memory of `pool`. */
td_status td_safetensors_list(const td_file *file, td_pool *pool, td_stored_tensor **tensors,
                              size_t *count, td_error *error);

#endif
