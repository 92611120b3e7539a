#include "server/settings/settings.h"

#include <string.h>

#include "base/numeric.h"
#include "server/observe/log.h"

/* clang-format off */
#define FLAG(type, name, kind, member, ...) {name, TD_FLAG_##kind, offsetof(type, member), __VA_ARGS__}
#define ENGINE(...) FLAG(td_model_options, __VA_ARGS__)
#define IMAGE(...) FLAG(td_image_settings, __VA_ARGS__)
#define REQUEST(...) FLAG(td_api_limits, __VA_ARGS__)
#define SERVE(...) FLAG(td_settings, __VA_ARGS__)

const td_flag td_engine_flags[] = {
    ENGINE("exact", SWITCH, exact,
           .help = "Give the same integer results as LiteRT's reference kernels"),
    ENGINE("precision", CHOICE, precision, TD_PRECISION_CHOICES,
           .help = "Let a float model's layers multiply in this, where the CPU gains from it"),
    ENGINE("force-precision", SWITCH, forces_precision,
           .help = "Use --precision even where it is slower, to see its answers"),
    ENGINE("disable-passes", TEXT, disabled_passes, "NAME,...",
           .help = "Switch off these graph optimisations, or 'all'"),
    ENGINE("independent-rows", SWITCH, independent_rows,
           .help = "Batch along a free first axis even if the operators do not prove that safe"),
    ENGINE("onnx-file", TEXT, onnx_file, "PATH",
           .help = "Take this ONNX file of a Hugging Face model, in place of its usual weights"),
    ENGINE("max-model-memory", BYTES, limits.model_bytes, "SIZE",
           .help = "Most memory for one loaded model, with its file; when serving, by default 8G, "
                   "or twice the cgroup's limit if that is less", .least = 1),
    ENGINE("max-run-memory", BYTES, limits.run_bytes, "SIZE",
           .help = "Most memory for the tensors of one run; when serving, by default 2G, or half "
                   "of the cgroup's limit if that is less", .least = 1),
    ENGINE("max-loop-iterations", COUNT, limits.loop_iterations, "N",
           .help = "Most turns of a model's loops in one run", .least = 1),
    ENGINE("max-subgraph-depth", COUNT, limits.subgraph_depth, "N",
           .help = "Deepest nesting of subgraphs", .least = 1, .most = 256),
    {0},
};

const td_flag td_image_flags[] = {
    IMAGE("labels", TEXT, labels, "FILE", .help = "Class names, one on each line"),
    IMAGE("resize", DECLARED, declared, TD_RESIZE_CHOICES,
          .help = "Stretch a photo to the size, cover the size, fit in it, or fit in its middle"),
    IMAGE("image-size", DECLARED, declared, "N|WxH",
          .help = "The size that a photo is resized to; by default the input's"),
    IMAGE("max-side", DECLARED, declared, "N",
          .help = "With --resize shorter, the most that the longer side may become"),
    IMAGE("size-multiple", DECLARED, declared, "N",
          .help = "Round the resized sides to a multiple of this"),
    IMAGE("crop", DECLARED, declared, "N|WxH|none", .help = "Then keep this much of the middle"),
    IMAGE("resize-filter", DECLARED, declared, "NAME",
          .help = "area, OpenCV's linear, or Pillow's bilinear, bicubic, nearest, lanczos, box or "
                  "hamming"),
    IMAGE("pad-value", DECLARED, declared, "X[,X,X]",
          .help = "The pixel that fills what a photo leaves of the input"),
    IMAGE("channel-order", DECLARED, declared, TD_CHANNEL_ORDER_CHOICES,
          .help = "The order of colours in the input"),
    IMAGE("mean", DECLARED, declared, "X[,X,X]",
          .help = "Pixels from 0 to 255 become (pixel - mean) / std"),
    IMAGE("std", DECLARED, declared, "X[,X,X]", .help = "The divisor that goes with --mean"),
    IMAGE("sample-rate", DECLARED, declared, "HZ", .help = "The rate that sound is resampled to"),
    IMAGE("sound-channels", DECLARED, declared, "N",
          .help = "How many channels alternate in an input that has no axis for them"),
    IMAGE("sound-features", DECLARED, declared, TD_SOUND_FEATURE_CHOICES,
          .help = "Give the samples as they are, at unit variance, or as Whisper's log-mel features"),
    IMAGE("output-sample-rate", DECLARED, declared, "HZ",
          .help = "The rate of a waveform that the model gives; by default --sample-rate"),
    {0},
};

const td_flag td_request_flags[] = {
    REQUEST("max-body", BYTES, body_bytes, "SIZE",
            .help = "Largest body, before and after inflating", .least = 1),
    REQUEST("max-envelope", BYTES, json.envelope_bytes, "SIZE",
            .help = "Most JSON in a request, apart from tensor data", .least = 1),
    REQUEST("max-json-depth", COUNT, json.depth, "N",
            .help = "Deepest nesting of JSON", .least = 1, .most = 1000),
    REQUEST("max-image-pixels", COUNT, image_pixels, "N",
            .help = "Most pixels in one image; by default 67108864, or 268435456 in a JPEG that "
                    "is reduced as it is decoded", .least = 1),
    REQUEST("max-sound-samples", COUNT, sound_samples, "N",
            .help = "Most samples in a channel of one sound, before or after resampling", .least = 1),
    REQUEST("max-rows", COUNT, rows, "N",
            .help = "Most rows in a request, or items in a stream; by default 65536, and any "
                    "number along a free axis", .least = 1),
    {0},
};

static const td_flag network_flags[] = {
    SERVE("host", TEXT, host, "ADDRESS", .help = "Where to listen; 0.0.0.0 or :: is everywhere"),
    SERVE("port", COUNT, port, "N", .help = "The port; 0 takes a free one", .most = 65535),
    SERVE("grpc-port", COUNT, grpc_port, "N",
          .help = "Also serve gRPC, on this port; 0 takes a free one", .most = 65535),
    SERVE("drain-delay", SECONDS, drain_delay, "SECONDS",
          .help = "After SIGTERM, fail readiness but keep serving for this long"),
    SERVE("grace-period", SECONDS, grace_period, "SECONDS",
          .help = "Then wait this long for accepted requests to finish"),
    {0},
};

static const td_flag repository_flags[] = {
    SERVE("name", TEXT, name, "NAME", .help = "Serve the only model under this name"),
    SERVE("default-path", TEXT, default_path, "PATH",
          .help = "With no PATH, serve this if it exists, rather than the demo"),
    SERVE("watch", SWITCH, watch, .help = "Reload models as their files change, as SIGHUP does"),
    SERVE("watch-interval", SECONDS, watch_interval, "SECONDS", .help = "How often --watch looks"),
    SERVE("model-control", SWITCH, model_control, .help = "Enable the load and unload routes"),
    SERVE("load-model", TEXTS, load_models, "NAME,...",
          .help = "Start with only these models, and those that their ensembles need"),
    SERVE("strict-readiness", SWITCH, strict_readiness,
          .help = "Fail readiness while any model has failed to load"),
    {0},
};

static const td_flag scheduling_flags[] = {
    SERVE("workers", COUNT, workers, "N",
          .help = "Threads that run models; by default one for each CPU that may be used",
          .least = 1, .most = TD_MAX_WORKERS),
    SERVE("threads", COUNT, threads, "N",
          .help = "Most workers that one run may use while they are idle; by default all",
          .least = 1, .most = TD_MAX_WORKERS),
    SERVE("max-batch", COUNT, max_batch, "N",
          .help = "Most rows in one batch", .least = 1, .most = TD_MAX_BATCH),
    SERVE("max-batch-tokens", COUNT, max_batch_tokens, "N",
          .help = "Most tokens in one batch of texts, unless one text has more; by default 256",
          .least = 1, .most = TD_MAX_BATCH_TOKENS),
    SERVE("max-delay-us", COUNT, max_delay_us, "N",
          .help = "Microseconds that a request may wait for its batch to fill", .most = 3600000000),
    SERVE("cgroup-root", TEXT, cgroup_root, "PATH", .help = "Where to read the CPU quota and the memory limit"),
    {0},
};

static const td_flag limit_flags[] = {
    SERVE("max-queue", COUNT, max_queue, "N",
          .help = "Most requests that wait for one model", .least = 1),
    SERVE("queue-timeout", SECONDS, queue_timeout, "SECONDS",
          .help = "Longest wait in the queue, for requests that set no timeout"),
    SERVE("run-timeout", SECONDS, run_timeout, "SECONDS",
          .help = "Stop a run that takes longer than this"),
    SERVE("max-connections", COUNT, max_connections, "N",
          .help = "Most open connections; by default 16384, or as many as a quarter of the "
                  "cgroup's limit holds", .least = 1, .most = 1 << 24),
    SERVE("max-in-flight", BYTES, max_in_flight, "SIZE",
          .help = "Most memory for all bodies, tensors and replies together; by default 1G, or "
                  "half of the cgroup's limit if that is less", .least = 1),
    SERVE("request-timeout", SECONDS, request_timeout, "SECONDS",
          .help = "Longest that a client may take to send a request"),
    SERVE("idle-timeout", SECONDS, idle_timeout, "SECONDS",
          .help = "Close a connection that is unused, or unread, for this long"),
    SERVE("max-sequences", COUNT, max_sequences, "N",
          .help = "Most open sequences of one model", .least = 1),
    SERVE("max-sequence-memory", BYTES, max_sequence_memory, "SIZE",
          .help = "Most memory for the state of all open sequences; by default half of the "
                  "cgroup's limit", .least = 1),
    SERVE("response-cache", BYTES, response_cache, "SIZE",
          .help = "Most memory for the answers of each model whose config.pbtxt caches them"),
    SERVE("sequence-timeout", SECONDS, sequence_timeout, "SECONDS",
          .help = "Forget a sequence that is idle for this long"),
    {0},
};

static const td_flag access_flags[] = {
    SERVE("api-key-file", TEXT, api_key_file, "FILE",
          .help = "Require one of these bearer keys, one on each line"),
    SERVE("api-keys", TEXT, api_keys, "KEY,...",
          .help = "The same, best given as TENSORD_API_KEYS, which ps does not show"),
    SERVE("tls-cert", TEXT, tls_cert, "FILE", .help = "Serve HTTPS with this PEM certificate chain"),
    SERVE("tls-key", TEXT, tls_key, "FILE", .help = "The certificate's PEM private key"),
    SERVE("shared-memory", SWITCH, shared_memory,
          .help = "Let clients on this machine pass tensors through shared memory"),
    SERVE("allow-origin", TEXT, allow_origin, "ORIGIN,...",
          .help = "Let web pages from these origins call the server, or '*' for any"),
    {0},
};

static const td_flag log_flags[] = {
    SERVE("log-format", CHOICE, log_format, "text|json", .help = "The form of log lines"),
    SERVE("log-level", CHOICE, log_level, "info|warning|error", .help = "The least that is logged"),
    SERVE("access-log", SWITCH, access_log, .help = "Log each request, with its id and timings"),
    {0},
};
/* clang-format on */

void td_settings_parse(td_settings *settings, int argc, char **argv) {
    *settings = (td_settings){
        .paths = argv,
        .watch_interval = 1,
        .host = TD_DEFAULT_HOST,
        .port = TD_DEFAULT_PORT,
        .grpc_port = TD_NO_PORT,
        .grace_period = 30,
        .max_batch = 32,
        .cgroup_root = "/sys/fs/cgroup",
        .max_queue = 1024,
        .response_cache = 64 << 20,
        .max_sequences = 1024,
        .request_timeout = 60,
        .idle_timeout = 120,
        .sequence_timeout = 60,
        .log_format = TD_LOG_TEXT,
        .log_level = TD_LOG_INFO,
        .engine = td_model_defaults,
        .request = td_api_default_limits,
    };
    settings->engine.limits.model_bytes = settings->engine.limits.run_bytes = 0;
    const td_flag_group groups[] = {
        {"Listening and stopping", network_flags, settings},
        {"Models", repository_flags, settings},
        {"Images, sound and labels", td_image_flags, &settings->image},
        {"Scheduling", scheduling_flags, settings},
        {"Engine", td_engine_flags, &settings->engine},
        {"Limits on one request", td_request_flags, &settings->request},
        {"Limits on load (a time of 0 sets none)", limit_flags, settings},
        {"Access", access_flags, settings},
        {"Logging", log_flags, settings},
        {0},
    };
    const td_command *command = &td_serve_command;
    settings->path_count = (size_t)td_parse_flags(command, groups, argc, argv);
    if (!settings->tls_cert != !settings->tls_key)
        td_usage_error(command, "--tls-cert and --tls-key go together");
    if (settings->name && strchr(settings->name, '/'))
        td_usage_error(command, "--name cannot hold a slash, since it is one part of a URL");
}

static void fill_in(size_t *limit, size_t usual, size_t affordable) {
    if (!*limit)
        *limit = TD_CLAMP(affordable, 1, usual);
}

/* The shares add up to more than the whole: each says what one thing may take, and the heap's
 * ceiling holds their sum. */
void td_settings_fit(td_settings *settings, size_t memory) {
    enum { USUAL_IN_FLIGHT_BYTES = 1 << 30, USUAL_CONNECTIONS = 16384, FEWEST_CONNECTIONS = 64 };
    td_limits *engine = &settings->engine.limits;
    fill_in(&settings->max_in_flight, USUAL_IN_FLIGHT_BYTES, memory / 2);
    fill_in(&settings->max_sequence_memory, SIZE_MAX, memory / 2);
    fill_in(&settings->max_connections, USUAL_CONNECTIONS,
            TD_MAX(memory / 4 / TD_CONNECTION_BYTES, FEWEST_CONNECTIONS));
    fill_in(&engine->run_bytes, td_model_defaults.limits.run_bytes, memory / 2);
    /* This one counts the model's file too, whose pages the kernel can drop. */
    fill_in(&engine->model_bytes, td_model_defaults.limits.model_bytes,
            2 * TD_MIN(memory, SIZE_MAX / 2));
}
