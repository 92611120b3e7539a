#include "kernels/move.h"

#include <string.h>

#include "base/numeric.h"

static void copy(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride,
                 size_t rows, size_t bytes) {
    for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++)
        memcpy(to + row * to_stride, from + row * from_stride, bytes);
}

static void fill(char *to, ptrdiff_t to_stride, const td_pattern *pattern, size_t rows,
                 size_t bytes) {
    for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++)
        for (size_t at = 0; at < bytes; at += sizeof *pattern)
            memcpy(to + row * to_stride + at, pattern, TD_MIN(bytes - at, sizeof *pattern));
}

static void gather(char *to, const char *from, const uint32_t *indices, size_t rows, size_t bytes) {
    for (size_t row = 0; row < rows; row++)
        memcpy(to + row * bytes, from + indices[row] * bytes, bytes);
}

static void transpose(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride,
                      size_t rows, size_t columns, size_t element_size) {
    for (size_t row = 0; row < rows; row++)
        copy(to + (ptrdiff_t)row * to_stride, (ptrdiff_t)element_size, from + row * element_size,
             from_stride, columns, element_size);
}

const td_move_kernels td_move_c = {copy, fill, gather, transpose};
