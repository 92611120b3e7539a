#include "server/observe/statistics.h"

#include "base/clock.h"
#include "base/numeric.h"

const uint64_t td_time_bounds_ns[TD_TIME_BOUND_COUNT] = {
    10000,     25000,      50000,      100000,     250000,     500000,    1000000,
    2500000,   5000000,    10000000,   25000000,   50000000,   100000000, 250000000,
    500000000, 1000000000, 2500000000, 5000000000, 10000000000};

td_status td_statistics_init(td_statistics *statistics, size_t max_batch, td_pool *pool,
                             td_error *error) {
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

void td_statistics_count_request(td_statistics *statistics, const td_task *task) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    statistics->last_request_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
    statistics->requests[task->outcome]++;
    uint64_t total_ns = td_now_ns() - task->arrival_ns;
    if (task->outcome != TD_SUCCEEDED) {
        statistics->failed_ns += total_ns;
        return;
    }
    statistics->rows += task->request.schedule.rows;
    observe(&statistics->phases[TD_PHASE_DECODE], task->timing.decode);
    observe(&statistics->phases[TD_PHASE_QUEUE], task->timing.queue);
    observe(&statistics->phases[TD_PHASE_INFER], task->timing.infer);
    observe(&statistics->phases[TD_PHASE_ENCODE], task->timing.encode);
    observe(&statistics->phases[TD_PHASE_TOTAL], total_ns);
}

bool td_statistics_report(const td_statistics *statistics, td_pool *pool,
                          td_model_statistics *report) {
    td_batch_statistics *batches =
        TD_POOL_NEW(pool, td_batch_statistics, statistics->max_batch + 1);
    if (!batches)
        return false;
    uint64_t succeeded = statistics->requests[TD_SUCCEEDED];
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
        .batches = batches,
    };
    for (int outcome = TD_SUCCEEDED + 1; outcome < TD_OUTCOME_COUNT; outcome++)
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
