#include "kernels/depthwise.h"

#include <assert.h>

enum { LANES = 4, PAIR = 2, STRETCH = LANES * PAIR };

/* With four lanes, every output is computed in its own place. */
static void convolve_stretch(const td_depthwise *job, size_t row, size_t at, size_t place,
                             size_t count) {
    const uint8_t *window = job->x + row * job->x_stride + at * sizeof(int16_t);
    const int16_t *weights = (const int16_t *)job->weights + place * job->words * PAIR;
    uint32_t sums[STRETCH];
    for (size_t i = 0; i < STRETCH; i++)
        sums[i] = (uint32_t)job->bias[place + i];
    for (size_t word = 0; word < job->words; word++, weights += (size_t)STRETCH * PAIR) {
        const int16_t *first = (const void *)(window + job->taps[PAIR * word]);
        const int16_t *second = (const void *)(window + job->taps[PAIR * word + 1]);
        for (size_t i = 0; i < STRETCH; i++)
            sums[i] += (uint32_t)(first[i] * weights[PAIR * i] + second[i] * weights[PAIR * i + 1]);
    }
    for (size_t i = 0, to = row * job->count + at; i < count; i++, to++) {
        if (job->requantiser)
            ((uint8_t *)job->y)[to] = td_requantise(job->requantiser, (int32_t)sums[i], place + i);
        else
            ((uint32_t *)job->y)[to] = sums[i];
    }
}

static void convolve(const td_depthwise *job) {
    assert(job->values == PAIR);
    for (size_t row = 0; row < job->rows; row++) {
        for (size_t start = 0; start < job->count; start += job->period) {
            size_t length = TD_MIN(job->period, job->count - start);
            for (size_t place = 0; place < length; place += STRETCH)
                convolve_stretch(job, row, start + place, place, TD_MIN(STRETCH, length - place));
        }
    }
}

const td_depthwise_kernels td_depthwise_c = {LANES, convolve};
