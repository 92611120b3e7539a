/* A model's folder in the cache, laid out as huggingface_hub has it:
 *
 *   blobs/CHECKSUM          a file's bytes, and CHECKSUM.incomplete while they arrive
 *   snapshots/COMMIT/PATH   a relative link to a blob
 *   refs/REVISION           the commit that a branch or a tag stood for
 *   .no_exist/COMMIT/PATH   empty: the commit has no such file
 *
 * Any number of processes may share it. One thread in each. */
#ifndef TD_SERVER_HUB_CACHE_H
#define TD_SERVER_HUB_CACHE_H

#include "server/hub/choice.h"

typedef struct td_hub_snapshot {
    char commit[TD_SHA1_DIGITS + 1];
    char model[TD_HUB_PATH_BYTES]; /* What to load, within it. Empty for the whole folder. */
} td_hub_snapshot;

/* Finds the job's revision, if the cache has enough of it to load. Another program may have fetched
 * only some files, so `*doubt` names one that matters and that the hub may have, or is NULL. */
td_status td_hub_cache_find(const td_hub_job *job, td_hub_snapshot *snapshot, const char **doubt,
                            td_error *error);

/* Makes the folders that a download needs, and waits for the blob's lock. Close `*lock` after. */
td_status td_hub_cache_lock(const td_hub_job *job, const td_hub_file *file, int *lock,
                            td_error *error);

/* Links the chosen files, whose blobs are all there, and then points the revision at them. Stopped
 * at any step, it leaves nothing that passes for a whole snapshot. */
td_status td_hub_cache_publish(const td_hub_job *job, const td_hub_choice *choice,
                               td_hub_snapshot *snapshot, td_error *error);

/* For a failure in `errno`. */
td_status td_hub_fail_to_write(const char *path, td_error *error);

#endif
