/* One model to be found or fetched: its name, and what the hub's variables say. One thread. */
#ifndef TD_SERVER_HUB_JOB_H
#define TD_SERVER_HUB_JOB_H

#include "server/hub/hub.h"

enum { TD_SHA1_DIGITS = 40, TD_SHA256_DIGITS = 64, TD_HUB_PATH_BYTES = 512 };

typedef struct td_hub_job {
    td_hub_options options;
    td_pool *pool;
    const char *repository; /* OWNER/NAME */
    const char *name, *revision;
    const char *folder, *locks; /* The model's own, in the cache. */
    const char *home;           /* HF_HOME, or its default. NULL for a user with no home. */
    bool is_offline;
    /* The cache can stand in, so the hub gets one short try at the first request. */
    bool is_impatient;
} td_hub_job;

td_status td_hub_job_init(td_hub_job *job, const char *argument, const td_hub_options *options,
                          td_pool *pool, td_error *error);

void td_hub_say(const td_hub_job *job, td_hub_event_kind kind, const char *format, ...)
    TD_PRINTF(3, 4);

/* NULL if it is unset or empty. */
const char *td_hub_variable(const char *name);
/* With a leading ~ expanded, since a unit file or a manifest has no shell to do that. */
const char *td_hub_expand(const char *path, td_pool *pool);

/* Whatever the hub or a model's file names must pass one of these to be part of a path. */
bool td_hub_is_hash(const char *text, size_t digits);
bool td_hub_is_safe_path(const char *path);

#endif
