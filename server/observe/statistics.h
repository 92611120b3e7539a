/* What one version of a model has done since it was loaded. Workers count runs; the loop counts
 * requests, and reads it all. */
#ifndef TD_SERVER_OBSERVE_STATISTICS_H
#define TD_SERVER_OBSERVE_STATISTICS_H

#include "api/v2/documents.h"
#include "server/schedule/task.h"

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

typedef struct td_statistics {
    uint64_t requests[TD_OUTCOME_COUNT];
    uint64_t rows, failed_ns, last_request_ms;
    td_histogram phases[TD_PHASE_COUNT]; /* Of requests that succeeded. */
    td_run_totals *by_rows;              /* From 0 to `max_batch`, which takes any more too. */
    size_t max_batch;
} td_statistics;

td_status td_statistics_init(td_statistics *statistics, size_t max_batch, td_pool *pool,
                             td_error *error);

void td_statistics_count_run(td_statistics *statistics, size_t rows, uint64_t decode_ns,
                             uint64_t infer_ns, uint64_t encode_ns);
void td_statistics_count_request(td_statistics *statistics, const td_task *task);

/* Fills in all but the name and version. False when memory is short. */
bool td_statistics_report(const td_statistics *statistics, td_pool *pool,
                          td_model_statistics *report);

#endif
