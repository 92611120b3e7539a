/* NumPy's .npy format, in memory: versions 1 to 3, either byte order, C or Fortran order, numbers,
 * flags and strings of fixed width. Any thread. */
#ifndef TD_ENGINE_FORMATS_NPY_NPY_H
#define TD_ENGINE_FORMATS_NPY_NPY_H

#include "base/buffer.h"
#include "engine/graph/tensor.h"

/* A parsed file. It points into the file's bytes. */
typedef struct td_npy {
    td_type type;
    td_shape shape;
    /* The stored elements, perhaps unaligned. If `is_plain`, they are the tensor's data. */
    const char *data;
    bool is_plain;
    size_t tensor_bytes; /* The room that td_npy_copy needs: at most 17 times the file's size. */

    size_t item_bytes;
    bool is_swapped, is_fortran, is_unicode;
} td_npy;

bool td_npy_has_magic(const void *bytes, size_t size);

/* Reads the header, and checks that exactly the elements that it describes follow. */
td_status td_npy_parse(const void *bytes, size_t size, td_npy *npy, td_error *error);

/* Writes the tensor's data, row-major, to aligned memory of `tensor_bytes`. The bytes of strings,
 * as UTF-8 if they were Unicode, follow their td_string array there. */
void td_npy_copy(const td_npy *npy, void *destination);

/* Appends a whole file. Fails for BF16, which the format lacks, and when memory is short. */
td_status td_npy_write(td_buffer *out, const td_tensor *tensor, td_error *error);

#endif
