/* The bodies of the routes that run no model. Each td_describe_ function fills an empty reply,
 * which then refers to none of the arguments. Any thread. */
#ifndef TD_API_V2_DOCUMENTS_H
#define TD_API_V2_DOCUMENTS_H

#include "api/core/request.h"

/* GET /v2, /v2/health/live (and /), /v2/health/ready and MODEL/ready. Not ready is a 503. */
void td_describe_server(td_reply *reply);
void td_describe_live(td_reply *reply);
void td_describe_ready(bool ready, td_reply *reply);
void td_describe_model_ready(const char *name, bool ready, td_reply *reply);

/* GET MODEL. `versions` are all that are ready under the model's name. */
void td_describe_model(const td_presentation *model, const int64_t *versions, size_t version_count,
                       td_reply *reply);

typedef struct td_queue_settings {
    uint64_t max_delay_us, default_timeout_us, sequence_idle_us;
    size_t max_queue_size, priority_levels, default_priority, workers;
} td_queue_settings;

/* GET MODEL/config. */
void td_describe_config(const td_presentation *model, const td_queue_settings *queue,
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
    const td_batch_statistics *batches; /* Those that never ran are left out of the reply. */
    size_t batch_count;
} td_model_statistics;

/* GET MODEL/stats and /v2/models/stats. */
void td_describe_statistics(const td_model_statistics *models, size_t count, td_reply *reply);

/* From the most available to the least. */
typedef enum td_version_state {
    TD_VERSION_READY,
    TD_VERSION_LOADING,
    TD_VERSION_UNAVAILABLE,
} td_version_state;

typedef struct td_index_entry {
    const char *name;
    int64_t version; /* Negative: the model has none to show. */
    td_version_state state;
    const char *reason; /* May be NULL. */
} td_index_entry;

/* POST /v2/repository/index, whose body may ask for the ready models alone. */
void td_describe_index(const td_index_entry *entries, size_t count, const td_message *message,
                       const td_api_limits *limits, td_reply *reply);

/* Checks the body of a load or an unload. Uploaded files and configurations are refused. */
td_status td_check_model_control(const td_message *message, const td_api_limits *limits,
                                 td_error *error);

/* TF Serving's GET MODEL, for the versions of one name, and GET MODEL/metadata. */
void td_describe_tf_status(const td_index_entry *versions, size_t count, td_reply *reply);
void td_describe_tf_metadata(const td_presentation *model, td_reply *reply);

/* GET /openapi.json and GET /ui. */
void td_describe_openapi(td_reply *reply);
void td_describe_console(td_reply *reply);

#endif
