/* Copies activations into the form that the dot-product kernels read. */
#ifndef TD_KERNELS_STAGING_H
#define TD_KERNELS_STAGING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/tier.h"

/* Where each staged byte comes from. A 16-bit layer is two 8-bit ones, on the low and high bytes.
 */
typedef enum td_staged_from {
    TD_FROM_BYTES,
    TD_FROM_LOW_BYTES,
    TD_FROM_HIGH_BYTES,
    TD_FROM_REALS,         /* x * factor + offset, rounded, plus zero_point, saturated to int8. */
    TD_FROM_REALS_AS_BF16, /* No bytes, but td_float_to_bfloat of each; the other fields are 0. */
} td_staged_from;

typedef struct td_staging {
    td_staged_from from;
    uint8_t flip; /* XORed into each byte. */
    bool widens;  /* Stores that byte less `zero` as an int16. */
    uint8_t zero; /* The flipped byte of a real 0. */
    float factor, offset;
    bool divides; /* x / factor instead, as ONNX has it: a reciprocal differs near ties. */
    int32_t zero_point;
    bool ties_away; /* Otherwise to even. */
} td_staging;

/* `runs` runs of `count` values each; the strides are in bytes. */
typedef struct td_runs {
    size_t runs, count;
    size_t x_stride, y_stride;
} td_runs;

typedef struct td_staging_kernels {
    /* Goes in order, and may overwrite TD_SLACK bytes after each run: most are shorter than a
     * vector, and their target is scratch. */
    void (*stage)(const td_staging *staging, const void *x, void *y, const td_runs *runs);
    /* The least and greatest of 0 and the values that are not NaN. */
    void (*range)(const float *x, size_t count, float *min, float *max);
} td_staging_kernels;

TD_DECLARE_KERNELS(staging);

#endif
