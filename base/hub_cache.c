#include "base/hub_cache.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Ends an absolute path before its last part, and gives that part. */
static char *split(char *path) {
    char *slash = strrchr(path, '/');
    *slash = '\0';
    return slash + 1;
}

static bool is_within(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]);
}

bool td_hub_blob_find(const char *folder, const char *name, td_hub_blob *blob) {
    char root[PATH_MAX], link[PATH_MAX], parent[PATH_MAX];
    if (name[0] == '/' || !realpath(folder, root) ||
        snprintf(link, sizeof link, "%s/%s", root, name) >= (int)sizeof link ||
        !realpath(link, blob->folder))
        return false;
    split(link);
    if (!realpath(link, parent) || !is_within(parent, root))
        return false;
    blob->name = split(blob->folder);
    const char *last = strrchr(blob->folder, '/');
    if (!last || strcmp(last, "/blobs") != 0)
        return false;
    size_t model = (size_t)(last - blob->folder);
    return strncmp(root, blob->folder, model) == 0 &&
           strncmp(root + model, "/snapshots/", strlen("/snapshots/")) == 0;
}
