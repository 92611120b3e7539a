/* Hugging Face's cache, where MODEL/snapshots/REVISION/ holds only links into MODEL/blobs/. Any
 * thread. */
#ifndef TD_BASE_HUB_CACHE_H
#define TD_BASE_HUB_CACHE_H

#include <limits.h>
#include <stdbool.h>

typedef struct td_hub_blob {
    char folder[PATH_MAX]; /* MODEL/blobs, with every link followed. */
    const char *name;      /* Points into the storage of `folder`. */
} td_hub_blob;

/* Whether `folder` is in a snapshot, and `name`, which comes from a user's file, is a link inside
 * `folder` that leads to one of that same model's blobs. */
bool td_hub_blob_find(const char *folder, const char *name, td_hub_blob *blob);

#endif
