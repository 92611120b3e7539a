/* Models named hf:OWNER/NAME[@REVISION], kept in Hugging Face's standard cache. Whatever needs the
 * network happens in a child process, so the caller never holds libcurl. Main thread. */
#ifndef TD_SERVER_HUB_HUB_H
#define TD_SERVER_HUB_HUB_H

#include <stdint.h>

#include "base/error.h"
#include "base/memory.h"

#define TD_HUB_PREFIX "hf:"

typedef enum td_hub_event_kind {
    TD_HUB_NOTE,
    TD_HUB_WARNING,
    TD_HUB_FILE_BEGUN,    /* `text` is its path, and `done` what an earlier download left. */
    TD_HUB_FILE_PROGRESS, /* A few times a second. */
} td_hub_event_kind;

typedef struct td_hub_event {
    td_hub_event_kind kind;
    uint64_t done, total; /* Bytes. */
    char text[TD_MESSAGE_BYTES];
} td_hub_event;

typedef struct td_hub_options {
    const char *onnx_file; /* As in td_model_options. */
    bool refreshes;        /* Asks what the revision stands for now, even if it is cached. */
    void (*report)(void *context, const td_hub_event *event);
    void *context;
} td_hub_options;

typedef struct td_hub_model {
    const char *name;   /* NAME. */
    const char *folder; /* The snapshot. */
    const char *path;   /* What to load: the snapshot, or a file in it that is a model by itself. */
} td_hub_model;

/* Whether an argument has the prefix, and is not the name of a file. */
bool td_is_hub_name(const char *argument);

/* Finds the model in the cache, or else fetches it. The prefix may be left out. The strings are in
 * `pool`. SIGINT and SIGTERM stop a download, and then have their usual effect. */
td_status td_hub_get(const char *argument, const td_hub_options *options, td_pool *pool,
                     td_hub_model *model, td_error *error);

#endif
