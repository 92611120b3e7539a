/* Which of a repository's files make up its model. The same rules say what to fetch from the hub's
 * list, and whether a snapshot in the cache is whole. One thread. */
#ifndef TD_SERVER_HUB_CHOICE_H
#define TD_SERVER_HUB_CHOICE_H

#include "base/buffer.h"
#include "server/hub/job.h"

typedef struct td_hub_file {
    const char *path;     /* Within the repository. Has passed td_hub_is_safe_path. */
    const char *checksum; /* Git's SHA-1, or SHA-256 for LFS. NULL if it is not known. */
    uint64_t size;
    const char *local; /* Where its bytes are; NULL until they are here. */
    bool is_chosen;
} td_hub_file;

typedef struct td_hub_choice {
    td_hub_file *files;
    size_t count;
    /* Sets `local`, for a chosen file that names others. */
    td_status (*obtain)(void *context, td_hub_file *file, td_error *error);
    void *context;

    /* The weights, their index or the model file. A snapshot is not whole without it. */
    const td_hub_file *model;
    bool needs_folder; /* Otherwise `model` is loaded by itself. */
    /* Files that are not listed, and that would change the choice or the model's answers. */
    const char *absent[16];
    size_t absent_count;
} td_hub_choice;

/* Copies a list of td_hub_file into the job's pool, as `files`. */
td_status td_hub_choice_take(const td_hub_job *job, td_hub_choice *choice, const td_buffer *list,
                             td_error *error);

/* Marks the files that are needed. */
td_status td_hub_choose(const td_hub_job *job, td_hub_choice *choice, td_error *error);

#endif
