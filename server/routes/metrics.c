/* GET /metrics, in Prometheus's text format. The nv_ names are Triton's, for its dashboards. */
#include <inttypes.h>
#include <sys/resource.h>

#include "api/json/writer.h"
#include "base/text.h"
#include "server/observe/log.h"
#include "server/routes/report.h"
#include "server/routes/routes.h"

/* One version that is being served. */
typedef struct sample {
    const char *labels;
    const td_statistics *statistics;
    td_model_statistics report;
    uint64_t tokens, waiting, sequences, load_ns;
} sample;

typedef struct page {
    td_buffer *out;
    const sample *samples, *end;
} page;

typedef struct scalar {
    const char *name, *type, *help;
    size_t offset; /* Of a uint64_t in a sample. */
    uint64_t divisor;
} scalar;

#define COUNTER(name, member, divisor, help)                                                       \
    { "nv_inference_" name, "counter", help, offsetof(sample, report.member), divisor }

static const scalar scalars[] = {
    COUNTER("request_success", success.count, 1, "Requests that were answered."),
    COUNTER("count", inference_count, 1, "Rows that were answered."),
    COUNTER("exec_count", execution_count, 1, "Batches that were run."),
    COUNTER("request_duration_us", success.ns, 1000, "Time from arrival to reply."),
    COUNTER("queue_duration_us", queue.ns, 1000, "Time that requests waited."),
    COUNTER("compute_input_duration_us", compute_input.ns, 1000, "Time spent decoding."),
    COUNTER("compute_infer_duration_us", compute_infer.ns, 1000, "Time that requests ran."),
    COUNTER("compute_output_duration_us", compute_output.ns, 1000, "Time spent encoding."),
    {"nv_inference_pending_request_count", "gauge", "Requests in the queue.",
     offsetof(sample, waiting), 1},
    {"nv_cache_num_hits_per_model", "counter", "Requests that the response cache answered.",
     offsetof(sample, report.cache_hit.count), 1},
    {"nv_cache_num_misses_per_model", "counter", "Requests that the response cache did not hold.",
     offsetof(sample, report.cache_miss.count), 1},
    {"nv_cache_hit_duration_per_model", "counter", "Microseconds spent on the cache's hits.",
     offsetof(sample, report.cache_hit.ns), 1000},
    {"nv_cache_miss_duration_per_model", "counter",
     "Microseconds spent looking for and storing its misses.",
     offsetof(sample, report.cache_miss.ns), 1000},
    {"tensord_tokens_total", "counter", "Tokens of the texts that were answered.",
     offsetof(sample, tokens), 1},
    {"tensord_open_sequences", "gauge", "Sequences whose state is held.",
     offsetof(sample, sequences), 1},
};

static void begin_family(td_buffer *out, const char *name, const char *type, const char *help) {
    td_buffer_format(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void write_scalars(const page *self) {
    for (const scalar *family = scalars; family < scalars + TD_COUNT_OF(scalars); family++) {
        begin_family(self->out, family->name, family->type, family->help);
        for (const sample *model = self->samples; model < self->end; model++) {
            uint64_t value = *(const uint64_t *)((const char *)model + family->offset);
            td_buffer_format(self->out, "%s{%s} %" PRIu64 "\n", family->name, model->labels,
                             value / family->divisor);
        }
    }
    const char *name = "nv_model_load_duration_secs";
    begin_family(self->out, name, "gauge", "Time that the model took to load.");
    for (const sample *model = self->samples; model < self->end; model++)
        td_buffer_format(self->out, "%s{%s} %.6f\n", name, model->labels, model->load_ns / 1e9);
}

static void write_failures(const page *self) {
    static const char *const reasons[] = {NULL, "REJECTED", "CANCELED", "BACKEND", "OTHER"};
    const char *name = "nv_inference_request_failure";
    begin_family(self->out, name, "counter", "Requests that failed.");
    for (const sample *model = self->samples; model < self->end; model++)
        for (int outcome = TD_OUTCOME_SUCCEEDED + 1; outcome < TD_OUTCOME_COUNT; outcome++)
            td_buffer_format(self->out, "%s{%s,reason=\"%s\"} %" PRIu64 "\n", name, model->labels,
                             reasons[outcome], model->statistics->requests[outcome]);
}

static void write_phase(td_buffer *out, const char *name, const char *labels, const char *phase,
                        const td_histogram *histogram) {
    uint64_t count = 0;
    for (size_t i = 0; i <= TD_TIME_BOUND_COUNT; i++) {
        count += histogram->counts[i];
        td_buffer_format(out, "%s_bucket{%s,phase=\"%s\",le=\"", name, labels, phase);
        if (i < TD_TIME_BOUND_COUNT)
            td_buffer_format(out, "%g\"} %" PRIu64 "\n", td_time_bounds_ns[i] / 1e9, count);
        else
            td_buffer_format(out, "+Inf\"} %" PRIu64 "\n", count);
    }
    td_buffer_format(out, "%s_sum{%s,phase=\"%s\"} %.9f\n%s_count{%s,phase=\"%s\"} %" PRIu64 "\n",
                     name, labels, phase, histogram->sum_ns / 1e9, name, labels, phase, count);
}

static void write_phases(const page *self) {
    static const char *const phases[] = {"decode", "queue", "infer", "encode", "total"};
    const char *name = "tensord_request_phase_seconds";
    begin_family(self->out, name, "histogram", "Time of each phase of an answered request.");
    for (const sample *model = self->samples; model < self->end; model++)
        for (int phase = 0; phase < TD_PHASE_COUNT; phase++)
            write_phase(self->out, name, model->labels, phases[phase],
                        &model->statistics->phases[phase]);
}

static void write_batch_sizes(const page *self) {
    const char *name = "tensord_batch_size";
    begin_family(self->out, name, "histogram", "Rows in each batch that was run.");
    for (const sample *model = self->samples; model < self->end; model++) {
        const td_batch_statistics *batch = model->report.batches;
        const td_batch_statistics *end = batch + model->report.batch_count;
        uint64_t count = 0, rows = 0;
        for (size_t bound = 1; bound / 2 < model->statistics->max_batch; bound *= 2) {
            for (; batch < end && batch->batch_size <= bound; batch++) {
                count += batch->compute_infer.count;
                rows += batch->compute_infer.count * batch->batch_size;
            }
            td_buffer_format(self->out, "%s_bucket{%s,le=\"%zu\"} %" PRIu64 "\n", name,
                             model->labels, bound, count);
        }
        td_buffer_format(self->out,
                         "%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n%s_sum{%s} %" PRIu64
                         "\n%s_count{%s} %" PRIu64 "\n",
                         name, model->labels, count, name, model->labels, rows, name, model->labels,
                         count);
    }
}

static void write_single(td_buffer *out, const char *name, const char *type, const char *help,
                         double value) {
    begin_family(out, name, type, help);
    td_buffer_format(out, "%s %.15g\n", name, value);
}

static void write_process(const td_server *server, td_buffer *out) {
    struct rusage usage = {0};
    size_t resident = 0;
    getrusage(RUSAGE_SELF, &usage);
    uv_resident_set_memory(&resident);
    write_single(out, "tensord_workers", "gauge", "Threads that run models.",
                 (double)server->settings.workers);
    write_single(out, "tensord_connections", "gauge", "Open connections.",
                 (double)td_http_connection_count(server->http));
    write_single(out, "tensord_in_flight_bytes", "gauge", "Memory that requests hold.",
                 (double)server->budget.used);
    write_single(out, "tensord_sequence_bytes", "gauge", "Memory that open sequences hold.",
                 (double)server->state_budget.used);
    write_single(out, "tensord_waiting_uploads", "gauge", "Large bodies that wait to be read.",
                 (double)td_http_waiting_uploads(server->http));
    write_single(out, "tensord_log_dropped_lines_total", "counter",
                 "Lines that were dropped while the log was not read.",
                 (double)td_log_dropped_lines());
    write_single(out, "process_resident_memory_bytes", "gauge", "Resident memory.",
                 (double)resident);
    write_single(out, "process_cpu_seconds_total", "counter", "User and system CPU time.",
                 (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                     (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6);
}

static void write_grpc(const td_grpc_totals *totals, td_buffer *out) {
    write_single(out, "tensord_grpc_connections", "gauge", "Open gRPC connections.",
                 (double)totals->connections);
    begin_family(out, "tensord_grpc_calls_total", "counter", "gRPC calls, by how they ended.");
    for (int code = 0; code < TD_GRPC_CODE_COUNT; code++)
        if (td_grpc_code_names[code])
            td_buffer_format(out, "tensord_grpc_calls_total{code=\"%s\"} %" PRIu64 "\n",
                             td_grpc_code_names[code], totals->calls[code]);
}

/* A label must be UTF-8, and escapes just three characters. */
static const char *make_labels(const td_presentation *model, td_pool *pool) {
    bool is_utf8 = td_is_utf8(td_text(model->name));
    td_buffer name = {0};
    for (const char *at = model->name; *at; at++) {
        if (*at == '\n' || *at == '"' || *at == '\\')
            td_buffer_format(&name, "\\%c", *at == '\n' ? 'n' : *at);
        else if (!is_utf8 && (unsigned char)*at > 0x7f)
            td_buffer_format(&name, "%%%02X", (unsigned char)*at);
        else
            td_buffer_append(&name, at, 1);
    }
    const char *labels = name.failed ? NULL
                                     : td_pool_format(pool, "model=\"%s\",version=\"%" PRId64 "\"",
                                                      name.data ? name.data : "", model->version);
    td_buffer_free(&name);
    return labels;
}

static void add_sample(td_server *server, td_servable *servable, td_buffer *samples,
                       td_pool *pool) {
    td_queue_load load = td_scheduler_load(server->scheduler, &servable->queue);
    sample next = {.labels = make_labels(&servable->presentation, pool),
                   .statistics = &servable->statistics,
                   .tokens = servable->statistics.tokens,
                   .waiting = load.waiting,
                   .sequences = load.sequences,
                   .load_ns = servable->load_ns};
    samples->failed |= !next.labels || !td_statistics_report(next.statistics, pool, &next.report);
    td_buffer_append(samples, &next, sizeof next);
}

void td_route_metrics(td_server *server, td_call *call, const td_target *target) {
    (void)target;
    const td_catalogue *catalogue = &server->repository.catalogue;
    td_buffer samples = {0}, *out = &call->reply.text;
    td_pool pool = {0};
    for (size_t m = 0; m < catalogue->count; m++)
        for (size_t v = 0; v < catalogue->models[m].version_count; v++)
            if (catalogue->models[m].versions[v].servable)
                add_sample(server, catalogue->models[m].versions[v].servable, &samples, &pool);
    if (samples.size && !samples.failed) {
        page self = {out, (sample *)samples.data, (sample *)(samples.data + samples.size)};
        write_scalars(&self);
        write_failures(&self);
        write_phases(&self);
        write_batch_sizes(&self);
    }
    write_process(server, out);
    if (server->settings.grpc_port != TD_NO_PORT)
        write_grpc(&server->grpc_totals, out);
    out->failed |= samples.failed;
    td_reply_finish(&call->reply, 200, "text/plain; version=0.0.4; charset=utf-8");
    td_buffer_free(&samples);
    td_pool_clear(&pool);
}
