#include "server/routes/report.h"

bool td_statistics_report(const td_statistics *statistics, td_pool *pool,
                          td_model_statistics *report) {
    td_batch_statistics *batches =
        TD_POOL_NEW(pool, td_batch_statistics, statistics->max_batch + 1);
    if (!batches)
        return false;
    uint64_t succeeded = statistics->requests[TD_OUTCOME_SUCCEEDED];
    const td_histogram *phases = statistics->phases;
    *report = (td_model_statistics){
        .last_inference_ms = statistics->last_request_ms,
        .inference_count = statistics->rows,
        .success = {succeeded, phases[TD_PHASE_TOTAL].sum_ns},
        .fail = {0, statistics->failed_ns},
        .queue = {succeeded, phases[TD_PHASE_QUEUE].sum_ns},
        .compute_input = {succeeded, phases[TD_PHASE_DECODE].sum_ns},
        .compute_infer = {succeeded, phases[TD_PHASE_INFER].sum_ns},
        .compute_output = {succeeded, phases[TD_PHASE_ENCODE].sum_ns},
        .cache_hit = {statistics->cache_hits.count, statistics->cache_hits.ns},
        .cache_miss = {statistics->cache_misses.count, statistics->cache_misses.ns},
        .batches = batches,
    };
    for (int outcome = TD_OUTCOME_SUCCEEDED + 1; outcome < TD_OUTCOME_COUNT; outcome++)
        report->fail.count += statistics->requests[outcome];
    for (size_t rows = 0; rows <= statistics->max_batch; rows++) {
        const td_run_totals *totals = &statistics->by_rows[rows];
        uint64_t runs = totals->runs;
        report->execution_count += runs;
        if (runs)
            batches[report->batch_count++] = (td_batch_statistics){rows,
                                                                   {runs, totals->decode_ns},
                                                                   {runs, totals->infer_ns},
                                                                   {runs, totals->encode_ns}};
    }
    return true;
}
