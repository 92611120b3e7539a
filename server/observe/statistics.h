/* What one version of a model has done since it was loaded. Workers count runs; the loop counts
 * requests, and reads it all. */
#ifndef TD_SERVER_OBSERVE_STATISTICS_H
#define TD_SERVER_OBSERVE_STATISTICS_H

#include "base/error.h"
#include "base/memory.h"
#include "base/timing.h"

/* After the first, these are Triton's reasons for a failure. */
typedef enum td_outcome {
    TD_OUTCOME_SUCCEEDED,
    TD_OUTCOME_REJECTED,  /* No room, or no time left. */
    TD_OUTCOME_CANCELLED, /* The client has gone. */
    TD_OUTCOME_BACKEND,   /* The run failed. */
    TD_OUTCOME_OTHER,     /* The request was wrong. */
    TD_OUTCOME_COUNT,
} td_outcome;

typedef enum td_phase {
    TD_PHASE_DECODE,
    TD_PHASE_QUEUE,
    TD_PHASE_INFER,
    TD_PHASE_ENCODE,
    TD_PHASE_TOTAL,
    TD_PHASE_COUNT,
} td_phase;

enum { TD_TIME_BOUND_COUNT = 19 };
extern const uint64_t td_time_bounds_ns[TD_TIME_BOUND_COUNT];

typedef struct td_histogram {
    uint64_t counts[TD_TIME_BOUND_COUNT + 1]; /* Not cumulative. The last has no bound. */
    uint64_t sum_ns;
} td_histogram;

typedef struct td_run_totals {
    _Atomic uint64_t runs, decode_ns, infer_ns, encode_ns;
} td_run_totals;

typedef struct td_cache_totals {
    _Atomic uint64_t count, ns;
} td_cache_totals;

typedef struct td_statistics {
    td_cache_totals cache_hits, cache_misses;
    uint64_t requests[TD_OUTCOME_COUNT];
    uint64_t rows, tokens, failed_ns, last_request_ms;
    td_histogram phases[TD_PHASE_COUNT]; /* Of requests that succeeded. */
    td_run_totals *by_rows;              /* From 0 to `max_batch`, which takes any more too. */
    size_t max_batch;
} td_statistics;

td_status td_statistics_init(td_statistics *statistics, size_t max_batch, td_pool *pool,
                             td_error *error);

void td_statistics_count_run(td_statistics *statistics, size_t rows, uint64_t decode_ns,
                             uint64_t infer_ns, uint64_t encode_ns);
/* `rows` and `timing` are read only for a success. */
void td_statistics_count_request(td_statistics *statistics, td_outcome outcome, uint64_t arrival_ns,
                                 size_t rows, const td_timing *timing);

#endif
