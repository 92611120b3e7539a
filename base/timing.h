/* Where one request's time went, in nanoseconds. */
#ifndef TD_BASE_TIMING_H
#define TD_BASE_TIMING_H

#include <stddef.h>
#include <stdint.h>

typedef struct td_timing {
    uint64_t decode, queue, infer, encode;
    uint64_t total;    /* Since it arrived. */
    size_t batch_size; /* The rows of the largest batch that it was in. */
} td_timing;

#endif
