/* Moving elements without looking at them. Strides are in bytes and may be zero or negative. What
 * is read never overlaps what is written. */
#ifndef TD_KERNELS_MOVE_H
#define TD_KERNELS_MOVE_H

#include <stddef.h>
#include <stdint.h>

#include "kernels/tier.h"

/* One element, repeated. Every element size divides this. */
typedef struct td_pattern {
    uint8_t bytes[16];
} td_pattern;

typedef struct td_move_kernels {
    void (*copy)(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride,
                 size_t rows, size_t bytes);
    /* `bytes` is a whole number of the pattern's elements. */
    void (*fill)(char *to, ptrdiff_t to_stride, const td_pattern *pattern, size_t rows,
                 size_t bytes);
    /* Row i of a dense output is row `indices[i]` of a dense input. */
    void (*gather)(char *to, const char *from, const uint32_t *indices, size_t rows, size_t bytes);
    /* The output has `rows` by `columns` elements of 1, 2, 4 or 8 bytes, and the input has
     * `columns` by `rows`. */
    void (*transpose)(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride,
                      size_t rows, size_t columns, size_t element_size);
} td_move_kernels;

TD_DECLARE_KERNELS(move);

#endif
