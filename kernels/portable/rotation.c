#include "kernels/rotation.h"

#include <math.h>
#include <string.h>

#define P 0.08838834764831845f
#define M (-P)
/* Drawn at random, keeping a set that spreads a constant row evenly. */
const float td_rotation_factors[TD_ROTATION_BLOCK] = {
    M, P, M, P, M, P, M, M, P, M, P, P, P, M, M, P, P, M, M, M, M, M, M, P, M, P, M, M, M, P, M, P,
    M, M, P, P, M, M, P, P, P, P, M, M, P, M, P, M, M, M, M, M, P, P, M, P, P, M, M, P, P, P, M, M,
    P, M, P, M, P, P, M, P, P, M, M, P, M, P, M, P, P, M, M, P, P, P, P, P, P, M, P, P, P, P, M, P,
    M, M, P, P, M, M, P, M, M, M, P, P, M, M, M, P, M, P, P, M, M, P, M, M, M, P, P, P, M, P, M, P,
};

static float rotate_block(float *y, float largest) {
    for (size_t i = 0; i < TD_ROTATION_BLOCK; i++)
        y[i] *= td_rotation_factors[i];
    for (size_t span = 1; span < TD_ROTATION_BLOCK; span *= 2) {
        for (size_t start = 0; start < TD_ROTATION_BLOCK; start += 2 * span) {
            for (size_t i = start; i < start + span; i++) {
                float difference = y[i] - y[i + span];
                y[i] += y[i + span];
                y[i + span] = difference;
            }
        }
    }
    for (size_t i = 0; i < TD_ROTATION_BLOCK; i++)
        if (fabsf(y[i]) > largest || isnan(y[i]))
            largest = fabsf(y[i]);
    return largest;
}

static float rotate(const float *x, float *y, size_t count) {
    float largest = 0;
    memmove(y, x, count * sizeof *y);
    for (size_t at = 0; at < count; at += TD_ROTATION_BLOCK)
        largest = rotate_block(y + TD_MIN(at, count - TD_ROTATION_BLOCK), largest);
    return largest;
}

const td_rotation_kernels td_rotation_c = {rotate};
