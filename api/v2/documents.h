/* The bodies of the v2 routes that run no model. Each td_describe_ function fills an empty reply,
 * which then refers to none of the arguments. Any thread. */
#ifndef TD_API_V2_DOCUMENTS_H
#define TD_API_V2_DOCUMENTS_H

#include "api/core/request.h"
#include "api/core/versions.h"

/* GET /v2, /v2/health/live (and /), /v2/health/ready and MODEL/ready. Not ready is a 503. */
void td_describe_server(bool has_shared_memory, td_reply *reply);
void td_describe_live(td_reply *reply);
void td_describe_ready(bool ready, td_reply *reply);
void td_describe_model_ready(const char *name, bool ready, td_reply *reply);

/* GET MODEL. `versions` are all that are ready under the model's name. */
void td_describe_model(const td_presentation *model, const int64_t *versions, size_t version_count,
                       td_reply *reply);

/* What a configuration gets back as it was written: JSON members, each before a comma. */
typedef struct td_written_config {
    const char *top, *dynamic_batching, *sequence_batching;
} td_written_config;

typedef struct td_queue_description {
    const td_written_config *written;
    bool delays_late, is_ensemble;
    uint64_t max_delay_us, default_timeout_us, sequence_idle_us;
    size_t max_queue_size, priority_levels, default_priority, workers;
} td_queue_description;

/* GET MODEL/config. */
void td_describe_config(const td_presentation *model, const td_queue_description *queue,
                        td_reply *reply);

typedef struct td_duration {
    uint64_t count, ns;
} td_duration;

typedef struct td_batch_statistics {
    size_t batch_size;
    td_duration compute_input, compute_infer, compute_output;
} td_batch_statistics;

typedef struct td_model_statistics {
    const char *name;
    int64_t version;
    uint64_t last_inference_ms;                /* Since the epoch. */
    uint64_t inference_count, execution_count; /* Rows, and runs. */
    td_duration success, fail, queue, compute_input, compute_infer, compute_output;
    td_duration cache_hit, cache_miss;
    const td_batch_statistics *batches; /* Those that never ran are left out of the reply. */
    size_t batch_count;
} td_model_statistics;

/* GET MODEL/stats and /v2/models/stats. */
void td_describe_statistics(const td_model_statistics *models, size_t count, td_reply *reply);

/* POST /v2/repository/index, whose body may ask for the ready models alone. */
void td_describe_index(const td_index_entry *entries, size_t count, const td_http_request *http,
                       const td_json_limits *limits, td_reply *reply);

/* Reads the body of a load or an unload: its configuration, into `pool`, or NULL. Uploaded files
 * are refused. */
td_status td_read_model_control(const td_http_request *http, const td_json_limits *limits,
                                td_pool *pool, const char **config, td_error *error);

#endif
