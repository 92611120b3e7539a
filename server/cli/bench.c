/* tensord bench: the latency and throughput of the engine alone, one run after another. */
#include <inttypes.h>

#include "api/json/writer.h"
#include "base/clock.h"
#include "base/text.h"
#include "server/cli/drift.h"
#include "server/cli/input.h"
#include "server/cli/profile.h"
#include "server/cli/sample.h"
#include "server/cli/terminal.h"
#include "server/cli/thread_pool.h"

enum { FEWEST_RUNS = 5, MOST_RUNS = 10000000, MOST_PROFILED_RUNS = 200 };

typedef struct bench {
    double duration, warm_up;
    size_t runs, threads;
    bool wants_profile, json;
    td_sample_settings sample;

    td_loaded_model loaded;
    td_input input;
    td_tensor *inputs;
    td_thread_pool *thread_pool;

    size_t rows;
    uint64_t first_ns, total_ns, macs;
    td_buffer times; /* Of `runs` runs, in rising order. */
    td_profile profile;
    td_drift drift;
} bench;

static const td_flag flags[] = {
    {"duration", TD_FLAG_SECONDS, offsetof(bench, duration), "SECONDS",
     .help = "Measure for this long, and at least 5 runs"},
    {"runs", TD_FLAG_COUNT, offsetof(bench, runs), "N", .help = "Measure this many runs instead",
     .least = 1, .most = MOST_RUNS},
    {"warm-up", TD_FLAG_SECONDS, offsetof(bench, warm_up), "SECONDS",
     .help = "Run for this long before measuring"},
    {"threads", TD_FLAG_COUNT, offsetof(bench, threads), "N", .help = "Threads that share each run",
     .least = 1, .most = TD_MAX_WORKERS},
    {"profile", TD_FLAG_SWITCH, offsetof(bench, wants_profile),
     .help = "Then time each step, in runs of their own"},
    {"json", TD_FLAG_SWITCH, offsetof(bench, json), .help = "Print JSON"},
    {0},
};

static const struct {
    const char *name;
    size_t percent;
} percentiles[] = {{"min", 0}, {"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};

static td_precision precision_of(const bench *self) {
    return td_model_describe(self->loaded.model)->precision;
}

/* By nearest rank, so it is a time that some run took. */
static double percentile(const bench *self, size_t percent) {
    size_t rank = td_divide_up(self->runs * percent, 100);
    return (double)((const uint64_t *)self->times.data)[rank ? rank - 1 : 0];
}

static double per_second(const bench *self, uint64_t each_run) {
    return (double)each_run * (double)self->runs * 1e9 / (double)self->total_ns;
}

static td_status time_one(bench *self, uint64_t *ns, td_error *error) {
    uint64_t start = td_now_ns();
    td_status status = td_loaded_model_run(&self->loaded, self->inputs, error);
    *ns = td_now_ns() - start;
    return status;
}

static void count_macs(void *context, const td_step_report *report) {
    *(uint64_t *)context += report->macs;
}

static td_status warm_up(bench *self, td_error *error) {
    uint64_t ns;
    td_workspace_observe(self->loaded.workspace, count_macs, &self->macs);
    td_status status = time_one(self, &self->first_ns, error);
    td_workspace_observe(self->loaded.workspace, NULL, NULL);
    if (status != TD_OK && !self->input.request.inputs)
        td_error_prefix(error, "made-up inputs failed; try --shape, or an INPUT file");
    for (uint64_t spent = self->first_ns; status == TD_OK && (double)spent < self->warm_up * 1e9;
         spent += ns)
        status = time_one(self, &ns, error);
    return status;
}

static td_status measure(bench *self, td_error *error) {
    size_t fewest = self->runs ? self->runs : FEWEST_RUNS,
           most = self->runs ? self->runs : MOST_RUNS;
    for (self->runs = 0; self->runs < fewest ||
                         (self->runs < most && (double)self->total_ns < self->duration * 1e9);
         self->runs++) {
        uint64_t ns;
        TD_TRY(time_one(self, &ns, error));
        td_buffer_append(&self->times, &ns, sizeof ns);
        self->total_ns += ns;
    }
    if (self->times.failed)
        return td_fail_memory(error);
    td_sort_times((uint64_t *)self->times.data, self->runs);
    return TD_OK;
}

static td_status print_json(const bench *self, td_error *error) {
    const td_loaded_model *loaded = &self->loaded;
    td_buffer text = {0}, *out = &text;
    TD_WRITE(out, "{\"model\":");
    td_json_text(out, loaded->name);
    td_buffer_format(out, ",\"tier\":\"%s\",\"exact\":%s,\"threads\":%zu,\"rows\":%zu,\"inputs\":[",
                     td_engine_tier(), loaded->engine.exact ? "true" : "false", self->threads,
                     self->rows);
    for (int i = 0; i < loaded->signature->input_count; i++) {
        const td_tensor *input = &self->inputs[i];
        TD_WRITE(out, "{");
        td_json_tensor_members(out, input->name, input->type, &input->shape);
        TD_WRITE(out, "},");
    }
    td_json_close(out, ']');
    td_buffer_format(out, ",\"load_ms\":%.6f,\"first_ms\":%.6f,\"runs\":%zu,\"latency_ms\":{",
                     (double)loaded->load_ns / 1e6, (double)self->first_ns / 1e6, self->runs);
    for (size_t i = 0; i < TD_COUNT_OF(percentiles); i++)
        td_buffer_format(out, "\"%s\":%.6f,", percentiles[i].name,
                         percentile(self, percentiles[i].percent) / 1e6);
    td_buffer_format(out,
                     "\"mean\":%.6f},\"rows_per_second\":%.6g,\"macs\":%" PRIu64 ",\"gops\":%.6g",
                     1e3 / per_second(self, 1), per_second(self, self->rows), self->macs,
                     per_second(self, 2 * self->macs) / 1e9);
    if (loaded->tokens)
        td_buffer_format(out, ",\"tokens\":%zu,\"tokens_per_second\":%.6g", loaded->tokens,
                         per_second(self, loaded->tokens));
    td_buffer_format(out, ",\"precision\":\"%s\"", td_precision_name(precision_of(self)));
    if (precision_of(self) != TD_PRECISION_FP32) {
        TD_WRITE(out, ",\"from_fp32\":");
        td_drift_write(&self->drift, out);
    }
    if (self->wants_profile) {
        TD_WRITE(out, ",\"profile\":");
        td_profile_write(&self->profile, out);
    }
    TD_WRITE(out, "}\n");
    return td_print_buffer(out, error);
}

static td_status print_text(const bench *self, td_error *error) {
    const td_loaded_model *loaded = &self->loaded;
    bool is_unshared = self->threads > 1 && !td_thread_pool_was_used(self->thread_pool);
    td_put_plain(td_text(loaded->name), stdout);
    printf(" on %s%s, %zu thread%s%s\n", td_engine_tier(), loaded->engine.exact ? ", exact" : "",
           self->threads, self->threads > 1 ? "s" : "",
           is_unshared ? " (but the run is too small to share)" : "");
    td_table table = {.columns = "ll"};
    for (int i = 0; i < loaded->signature->input_count; i++) {
        const td_tensor *input = &self->inputs[i];
        td_table_cell(&table, "input");
        td_table_cell(&table, "%s: %s %s", input->name, td_types[input->type].name,
                      td_shape_text(&input->shape).text);
    }
    if (loaded->engine.precision != TD_PRECISION_FP32) {
        td_table_cell(&table, "precision");
        td_table_cell(&table, "%s%s",
                      precision_of(self) == TD_PRECISION_FP32
                          ? "fp32, since this CPU gains nothing from "
                          : "",
                      td_precision_name((td_precision)loaded->engine.precision));
    }
    td_table_cell(&table, "start");
    td_table_cell(&table, "%s to load, %s for the first run",
                  td_time_text((double)loaded->load_ns).text,
                  td_time_text((double)self->first_ns).text);
    td_table_cell(&table, "throughput");
    td_table_cell(&table, "%.1f rows/s, %.1f GOP/s", per_second(self, self->rows),
                  per_second(self, 2 * self->macs) / 1e9);
    if (loaded->tokens) {
        td_table_cell(&table, "tokens");
        td_table_cell(&table, "%zu in each run, %.0f a second", loaded->tokens,
                      per_second(self, loaded->tokens));
    }
    TD_TRY(td_table_print(&table, error));

    printf("\nLatency of %zu runs\n", self->runs);
    table.columns = "rrrrrr";
    for (size_t i = 0; i < TD_COUNT_OF(percentiles); i++)
        td_table_cell(&table, "%s", percentiles[i].name);
    td_table_cell(&table, "mean");
    for (size_t i = 0; i < TD_COUNT_OF(percentiles); i++)
        td_table_cell(&table, "%s", td_time_text(percentile(self, percentiles[i].percent)).text);
    td_table_cell(&table, "%s", td_time_text(1e9 / per_second(self, 1)).text);
    TD_TRY(td_table_print(&table, error));
    if (precision_of(self) != TD_PRECISION_FP32)
        TD_TRY(td_drift_print(&self->drift, error));
    return self->wants_profile ? td_profile_print(&self->profile, error) : TD_OK;
}

/* One run is timed, so a long sound gives its first window. */
static void keep_first_window(const td_signature *signature, td_tensor *inputs) {
    for (int i = 0; i < signature->input_count; i++) {
        td_shape *shape = &inputs[i].shape;
        if (!signature->inputs[i].has_any_rank && shape->rank > signature->inputs[i].shape.rank)
            memmove(shape->dims, shape->dims + 1, (size_t)--shape->rank * sizeof(int64_t));
    }
}

static td_status find_inputs(bench *self, char *const *operands, int count, td_error *error) {
    td_loaded_model *loaded = &self->loaded;
    if (count) {
        td_field *option = TD_POOL_NEW(&loaded->pool, td_field, 1);
        if (!option)
            return td_fail_memory(error);
        *option = (td_field){"signature", loaded->signature_name};
        TD_TRY(td_input_read(&self->input, loaded, operands, count, option, 1, error));
        self->inputs = self->input.request.inputs;
        loaded->signature_index = self->input.request.schedule.signature;
        loaded->signature = &loaded->presentation.info->signatures[loaded->signature_index];
        if (self->input.request.schedule.windows)
            keep_first_window(loaded->signature, self->input.request.inputs);
    } else {
        TD_TRY(td_sample_make(loaded, &self->sample, &self->inputs, error));
    }
    self->rows = loaded->signature->takes_rows ? (size_t)self->inputs->shape.dims[0]
                                               : TD_MAX(self->sample.rows, 1);
    return TD_OK;
}

static td_status benchmark(bench *self, char *const *operands, int count, td_error *error) {
    TD_TRY(td_loaded_model_open(&self->loaded, operands[0], error));
    TD_TRY(find_inputs(self, operands + 1, count - 1, error));
    TD_TRY(td_thread_pool_start(self->loaded.workspace, self->threads, &self->thread_pool, error));
    TD_TRY(warm_up(self, error));
    TD_TRY(measure(self, error));
    if (self->wants_profile)
        TD_TRY(td_profile_take(&self->profile, &self->loaded, self->inputs,
                               TD_MIN(self->runs, MOST_PROFILED_RUNS), error));
    if (precision_of(self) != TD_PRECISION_FP32)
        TD_TRY(td_drift_measure(&self->drift, &self->loaded, self->inputs, error));
    return self->json ? print_json(self, error) : print_text(self, error);
}

static int run(int argc, char **argv) {
    const td_command *command = &td_bench_command;
    bench self = {.duration = 1, .warm_up = 0.2, .threads = 1};
    td_loaded_model_init(&self.loaded);
    const td_flag_group groups[] = {
        {"Measuring", flags, &self},
        {"Model", td_loaded_model_flags, &self.loaded},
        {"Made-up inputs", td_sample_flags, &self.sample},
        {"Text", td_loaded_text_flags, &self.loaded},
        {"Images, sound and labels", td_image_flags, &self.loaded.image},
        {"Engine", td_engine_flags, &self.loaded.engine},
        {"Limits on an INPUT", td_request_flags, &self.loaded.limits},
        {0},
    };
    int count = td_parse_flags(command, groups, argc, argv);
    if (count < 1)
        td_usage_error(command, "expected a model");
    if (!td_input_check(command, argv[0], argv + 1, count - 1) && count > 2)
        td_usage_error(command, "expected one model, and one input or NAME=FILE for each");
    if (count > 1 && (self.sample.rows || self.sample.shapes.count))
        td_usage_error(command, "--rows and --shape are for made-up inputs, not for '%s'", argv[1]);
    td_sample_check(command, &self.sample);

    td_error error;
    td_status status = benchmark(&self, argv, count, &error);
    td_thread_pool_stop(self.thread_pool);
    td_profile_free(&self.profile);
    td_buffer_free(&self.times);
    td_input_free(&self.input);
    td_loaded_model_free(&self.loaded);
    return td_exit_code(command, status, &error);
}

const td_command td_bench_command = {
    "bench", "MODEL [INPUT...]", "Measure a model's latency and throughput",
    "Times the engine alone, one run after another, as the 'infer' of a reply's Server-Timing "
    "does.\n"
    "The inputs are made up, unless they are given as for 'tensord run'.\n"
    "With --precision, it also says how far the outputs are from those of fp32.\n\n"
    "  tensord bench mobilenet.tflite --profile\n"
    "  tensord bench encoder.onnx --shape 1x128 --threads 2 --json\n"
    "  tensord bench hf:sentence-transformers/all-MiniLM-L6-v2 passages.txt\n",
    run};
