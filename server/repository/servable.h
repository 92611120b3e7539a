/* One loaded version of a model, with its queue and its statistics.
 *
 * It is made and freed off the loop. In between, the loop counts references to it: one for each
 * catalogue that lists it and one for each request and each step of an ensemble's configuration, so
 * a request finishes on the version that it began with, whatever is loaded or unloaded meanwhile.
 * One that has been replaced also stays until its sequences end. */
#ifndef TD_SERVER_REPOSITORY_SERVABLE_H
#define TD_SERVER_REPOSITORY_SERVABLE_H

#include "api/core/presentation.h"
#include "api/v2/documents.h"
#include "server/repository/ensemble.h"
#include "server/repository/model_config.h"
#include "server/schedule/queue.h"
#include "server/schedule/tensor_runner.h"
#include "server/schedule/text_runner.h"
#include "server/settings/settings.h"

typedef struct td_servable {
    /* Constant. */
    td_model *model;
    td_text_model *text;   /* Or NULL. It owns `model`. */
    td_ensemble *ensemble; /* Or NULL. There is then no `model`. */
    td_model_info info;    /* As the configuration makes it. */
    td_written_config written;
    td_presentation presentation;
    size_t run_bytes;
    uint64_t load_ns;
    td_pool pool;

    /* The scheduler's. */
    td_queue queue;
    td_tensor_runner tensors;
    /* Its model, if any, is a second copy in which optional inputs are not constants. */
    td_tensor_runner overriding;
    td_text_runner texts;
    td_runner steps;
    struct td_response_cache *cache;
    td_statistics statistics;

    /* The repository's. */
    size_t references;
    struct td_servable *next_unused;
    LIST_ENTRY(td_servable) stateful_link;
} td_servable;

typedef struct td_servable_source {
    const char *name;
    int64_t version;
    const char *path;   /* NULL for the demo. */
    const char *folder; /* Which the configuration's label files must lie in. */
    const td_model_config *config;
    /* A hub folder, or NULL. `path` is then NULL, or an ONNX file in it whose tensors
     * clients may count on, and which is served by itself if the folder cannot be. */
    const char *hub_folder;
    bool needs_path;             /* No other weights may stand in for that file. */
    td_servable *const *members; /* For an ensemble, by step. */
} td_servable_source;

/* Loads the model and runs it once, so that no request pays for first use. */
td_status td_servable_load(const td_servable_source *source, const td_settings *settings,
                           td_servable **servable, td_error *error);
void td_servable_free(td_servable *servable);

/* Gives `shown` the file that --labels names, or else those of `config`. They lie in `pool`. */
td_status td_read_label_files(const char *flag, const td_model_config *config, bool is_demo,
                              td_pool *pool, td_presentation_settings *shown, td_error *error);

/* Logs what it is, with its inputs and outputs. */
void td_servable_announce(const td_servable *servable);

#endif
