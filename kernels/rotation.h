/* A fixed rotation of a row, which spreads each value over a block of channels. Rotating both sides
 * leaves a dot product as it was, but no value then stands far out, so one scale suits them all.
 *
 * Each whole block is multiplied by arbitrary signs and then by the Walsh-Hadamard matrix. If
 * values are left over, the last block's worth is then rotated likewise. The signs keep a row's
 * mean, or a block that is rotated twice, from gathering in a few channels. */
#ifndef TD_KERNELS_ROTATION_H
#define TD_KERNELS_ROTATION_H

#include "kernels/tier.h"

enum { TD_ROTATION_BLOCK = 128 };

/* The signs, over the root of the block's size. */
extern const float td_rotation_factors[TD_ROTATION_BLOCK];

typedef struct td_rotation_kernels {
    /* `count` is at least a block, and `y` may be `x`. Gives the largest magnitude that it stored,
     * which is not finite if any value is not. All tiers give the same numbers. */
    float (*rotate)(const float *x, float *y, size_t count);
} td_rotation_kernels;

TD_DECLARE_KERNELS(rotation);

#endif
