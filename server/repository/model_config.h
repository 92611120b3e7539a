/* The parts of Triton's config.pbtxt that we act on. Any thread. */
#ifndef TD_SERVER_REPOSITORY_MODEL_CONFIG_H
#define TD_SERVER_REPOSITORY_MODEL_CONFIG_H

#include "base/memory.h"
#include "engine/graph/metadata.h"
#include "media/declared/declared.h"
#include "server/repository/pbtxt.h"
#include "server/settings/flags.h"

enum { TD_MAX_CONFIG_BYTES = 1 << 20 };

/* A number that the file may leave out. */
typedef struct td_config_number {
    bool is_given;
    uint64_t value;
} td_config_number;

typedef struct td_config_labels {
    const char *output; /* NULL: for any. */
    const char *file;
    const struct td_config_labels *next;
} td_config_labels;

typedef struct td_config_version {
    int64_t number;
    const struct td_config_version *next;
} td_config_version;

typedef struct td_config_warning {
    const char *text;
    const struct td_config_warning *next;
} td_config_warning;

/* A zeroed struct stands for no file. */
typedef struct td_model_config {
    /* The whole of it, for the parts that can only be read beside the model. */
    td_pbtxt root;
    const char *folder;
    bool is_ensemble;

    const char *name, *model_filename, *onnx_file;
    size_t max_batch_tokens; /* 0 if it is not given. */
    td_config_number max_batch, max_delay_us, max_queue, timeout_us, priority_levels,
        default_priority, sequence_idle_us, run_timeout_us;
    td_config_number precision; /* A td_precision. */
    bool no_batch_axis;         /* The file states max_batch_size: 0. */
    const td_config_labels *labels;
    td_declared declared;
    td_class_output classes;

    /* The version policy: these, or else all, or else the latest few; by default the latest. */
    const td_config_version *specific_versions;
    bool all_versions;
    td_config_number latest_versions;

    const td_config_warning *warnings; /* One for each field that is ignored. */
} td_model_config;

/* `folder` is the model's, where a label file is looked for. `config` points into `pool`, and not
 * into `text`. */
td_status td_model_config_parse(td_string text, const char *folder, td_pool *pool,
                                td_model_config *config, td_error *error);
/* The same for the file in `folder`. If there is none, `config` is left as it is. */
td_status td_model_config_read(const char *folder, td_pool *pool, td_model_config *config,
                               td_error *error);
/* The same for JSON. */
td_status td_model_config_parse_json(td_string text, const char *folder, td_pool *pool,
                                     td_model_config *config, td_error *error);

/* Logs that `field` is ignored, for the reason in `error`. A part that does not fit its model costs
 * no more than that, so the result is TD_OK unless memory was short. */
td_status td_config_forgive(const td_model_config *config, const td_pbtxt *field, td_status status,
                            const td_error *error);

#endif
