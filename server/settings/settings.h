/* All that the user can set, and the flags that set it. Constant once the flags are parsed. */
#ifndef TD_SERVER_SETTINGS_SETTINGS_H
#define TD_SERVER_SETTINGS_SETTINGS_H

#include "api/core/request.h"
#include "server/settings/flags.h"

/* For any command that loads a model: the values are a td_model_options, which starts as
 * td_model_defaults. */
extern const td_flag td_engine_flags[];

/* For any command that takes images or shows labels. Starts zeroed. */
typedef struct td_image_settings {
    const char *labels; /* A path. */
    td_declared declared;
} td_image_settings;
extern const td_flag td_image_flags[];

/* For any command that decodes requests: a td_api_limits, which starts as td_api_default_limits. */
extern const td_flag td_request_flags[];

#define TD_DEFAULT_HOST "127.0.0.1"
#define TD_NO_PORT SIZE_MAX
enum {
    TD_DEFAULT_PORT = 8000,
    TD_MAX_WORKERS = 1024,
    TD_MAX_BATCH = 4096,
    TD_CONNECTION_BYTES = 32 << 10,
    TD_MAX_BATCH_TOKENS = 65536
};

typedef struct td_settings {
    char *const *paths;
    size_t path_count;
    const char *const *path_names; /* For the one model at each path; NULL leaves it its own. */
    const char *name, *default_path;
    td_text_list load_models;
    bool watch, model_control, strict_readiness;
    double watch_interval;

    const char *host;
    size_t port, grpc_port;
    double drain_delay, grace_period;

    size_t workers, threads, max_batch, max_batch_tokens, max_delay_us;
    const char *cgroup_root;

    size_t max_queue, max_connections, max_in_flight, max_sequences, max_sequence_memory;
    size_t response_cache;
    double queue_timeout, run_timeout, request_timeout, idle_timeout, sequence_timeout;

    const char *api_keys, *api_key_file, *tls_cert, *tls_key, *allow_origin;
    bool shared_memory;

    int log_format, log_level; /* A td_log_format and a td_log_level. */
    bool access_log;

    td_model_options engine;
    td_image_settings image;
    td_api_limits request;
} td_settings;

/* Reads the command line of `serve`. Ends the process after --help or a mistake. */
void td_settings_parse(td_settings *settings, int argc, char **argv);

/* Gives each limit that the user has not set its default, for a process that may take `memory`
 * bytes, or SIZE_MAX. Until then they are 0. */
void td_settings_fit(td_settings *settings, size_t memory);

#endif
