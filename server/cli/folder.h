/* A folder that a command writes files into. Main thread. */
#ifndef TD_SERVER_CLI_FOLDER_H
#define TD_SERVER_CLI_FOLDER_H

#include "base/buffer.h"
#include "base/memory.h"
#include "engine/graph/tensor.h"

/* Set `path` and zero the rest. The folder is made with its first file; its parent must exist. */
typedef struct td_folder {
    const char *path;
    void *written; /* A tree of paths. */
    td_pool pool;
} td_folder;

/* Writes STEM.SUFFIX, replacing any file from an earlier command. The stem is cut short and rid of
 * whatever a shell or a path would take amiss; one that was already used gets "-2", "-3" and so
 * on. `*path` lasts as long as the folder. */
td_status td_folder_write(td_folder *folder, const char *stem, const char *suffix,
                          const td_buffer *contents, const char **path, td_error *error);
td_status td_folder_write_npy(td_folder *folder, const char *stem, const td_tensor *tensor,
                              const char **path, td_error *error);
void td_folder_free(td_folder *folder);

#endif
