#include "server/observe/statistics.h"

#include "base/clock.h"
#include "base/numeric.h"

const uint64_t td_time_bounds_ns[TD_TIME_BOUND_COUNT] = {
    10000,     25000,      50000,      100000,     250000,     500000,    1000000,
    2500000,   5000000,    10000000,   25000000,   50000000,   100000000, 250000000,
    500000000, 1000000000, 2500000000, 5000000000, 10000000000};

td_status td_statistics_init(td_statistics *statistics, size_t max_batch, td_pool *pool,
                             td_error *error) {
    enum { MOST_SIZES = 65536 };
    max_batch = TD_MIN(max_batch, MOST_SIZES);
    *statistics = (td_statistics){.by_rows = TD_POOL_NEW(pool, td_run_totals, max_batch + 1),
                                  .max_batch = max_batch};
    return statistics->by_rows ? TD_OK : td_fail_memory(error);
}

void td_statistics_count_run(td_statistics *statistics, size_t rows, uint64_t decode_ns,
                             uint64_t infer_ns, uint64_t encode_ns) {
    td_run_totals *totals = &statistics->by_rows[TD_MIN(rows, statistics->max_batch)];
    totals->runs++;
    totals->decode_ns += decode_ns;
    totals->infer_ns += infer_ns;
    totals->encode_ns += encode_ns;
}

static void observe(td_histogram *histogram, uint64_t ns) {
    size_t bucket = 0;
    while (bucket < TD_TIME_BOUND_COUNT && ns > td_time_bounds_ns[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_ns += ns;
}

void td_statistics_count_request(td_statistics *statistics, td_outcome outcome, uint64_t arrival_ns,
                                 size_t rows, const td_timing *timing) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    statistics->last_request_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
    statistics->requests[outcome]++;
    uint64_t total_ns = td_now_ns() - arrival_ns;
    if (outcome != TD_OUTCOME_SUCCEEDED) {
        statistics->failed_ns += total_ns;
        return;
    }
    statistics->rows += rows;
    observe(&statistics->phases[TD_PHASE_DECODE], timing->decode);
    observe(&statistics->phases[TD_PHASE_QUEUE], timing->queue);
    observe(&statistics->phases[TD_PHASE_INFER], timing->infer);
    observe(&statistics->phases[TD_PHASE_ENCODE], timing->encode);
    observe(&statistics->phases[TD_PHASE_TOTAL], total_ns);
}
