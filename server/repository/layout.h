/* Finds the models under a path: a file, a folder of files, a hub folder, one model's
 * folder of versions, or a repository of those. Hidden names are passed over and links are
 * followed, which is how a Kubernetes volume presents itself. Blocks on the disk; any thread. */
#ifndef TD_SERVER_REPOSITORY_LAYOUT_H
#define TD_SERVER_REPOSITORY_LAYOUT_H

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"

#define TD_CONFIG_NAME "config.pbtxt"

typedef struct td_found_version {
    int64_t number;
    const char *path; /* A model file, or the folder that should hold one. */
} td_found_version;

typedef struct td_found_model {
    const char *name, *path;
    bool is_folder;                   /* Then `path` may hold a configuration and labels. */
    const td_found_version *versions; /* The highest first. There may be none. */
    size_t version_count;
    /* Set for the hub folder at the top of a path, and for its parts: the models that the files
     * in its folder are by themselves. It comes before them. */
    const char *hub_folder;
    bool is_part;
    const td_found_version *namesake; /* The caller's: of a part that the hub folder replaces. */
} td_found_model;

/* Appends a td_found_model to `models` for each. What they point to is in `pool`. */
td_status td_layout_scan(const char *path, td_pool *pool, td_buffer *models, td_error *error);

/* The model file of a version. `preferred` is the name that the configuration gives, or NULL. */
td_status td_layout_model_file(const td_found_version *version, const char *preferred,
                               td_pool *pool, const char **path, td_error *error);

/* The name of the model in a folder: that of its repository, for a snapshot in the hub's cache.
 * NULL when memory is short. */
const char *td_layout_folder_name(const char *path, td_pool *pool);

/* Mixes into `stamp` what changes when a file does, or any file directly in a folder or in its
 * NAME.onnx folders, or in any subfolder of a hub folder. */
uint64_t td_layout_stamp(uint64_t stamp, const char *path);
/* The same for the files beside a model file in which it declares its preprocessing. */
uint64_t td_layout_stamp_beside(uint64_t stamp, const char *file);

#endif
