/* Where one request's time went, in nanoseconds. */
#ifndef TD_BASE_TIMING_H
#define TD_BASE_TIMING_H

#include <stddef.h>
#include <stdint.h>

typedef struct td_timing {
    uint64_t decode, queue, infer, encode;
    uint64_t total;    /* Since it arrived. */
    size_t batch_size; /* The rows of the largest batch that it was in. */
    /* For an ensemble: its steps that ran, in the order of its configuration. */
    const struct td_step_timing *steps;
} td_timing;

typedef struct td_step_timing {
    int index;
    const char *model;
    const td_timing *timing;
    const struct td_step_timing *next;
} td_step_timing;

#endif
