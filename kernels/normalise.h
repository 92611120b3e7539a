/* Layer, instance, RMS and L2 normalisation along the lines of a tensor. `y` may be `x`. */
#ifndef TD_KERNELS_NORMALISE_H
#define TD_KERNELS_NORMALISE_H

#include "kernels/elements.h"

/* With d the deviations from the line's mean if `centre`, and else the values:
 *
 *   y = clamp(d / max(sqrt(weight * sum(d^2) + epsilon), floor) * scale + bias) */
typedef struct td_norm {
    bool centre;
    double weight;
    float epsilon, floor;
    /* One for each position in a line if `inner` is 1, and else for each of the `inner` lines. */
    const float *scales, *biases;
    float gain, offset; /* Stand in for whichever of those is NULL. */
    float min, max;
} td_norm;

typedef struct td_normalise_kernels {
    void (*normalise)(const td_norm *norm, td_lines lines, const float *x, float *y);
} td_normalise_kernels;

TD_DECLARE_KERNELS(normalise);

#endif
