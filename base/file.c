#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static td_status fail_errno(td_error *error, const char *path) {
    td_status status = errno == ENOENT ? TD_NOT_FOUND : errno == ENOMEM ? TD_NO_MEMORY : TD_SYSTEM;
    return td_fail(error, status, "cannot read %s: %s", path, strerror(errno));
}

/* Some bytes of a file. */
typedef struct span {
    uint64_t offset;
    size_t size;
} span;

static td_status read_open_file(int file, const char *path, const span *part, size_t limit,
                                td_pool *pool, char **data, size_t *size, td_error *error) {
    struct stat facts;
    if (fstat(file, &facts) != 0)
        return fail_errno(error, path);
    if (!S_ISREG(facts.st_mode))
        return td_fail(error, TD_INVALID, "%s is not a regular file", path);
    size_t length = (size_t)facts.st_size;
    if (part && (part->offset > length || part->size > length - part->offset))
        return td_fail(error, TD_INVALID, "%s has %zu bytes; expected %zu from offset %" PRIu64,
                       path, length, part->size, part->offset);
    if (part && lseek(file, (off_t)part->offset, SEEK_SET) < 0)
        return fail_errno(error, path);
    length = part ? part->size : length;
    if (length > limit)
        return td_fail(error, TD_OVER_LIMIT, "%s has %zu bytes; the limit is %zu", path, length,
                       limit);
    if (!(*data = td_pool_alloc(pool, length + 1, 1)))
        return td_fail_memory(error);
    for (*size = 0; *size < length;) {
        ssize_t got = read(file, *data + *size, length - *size);
        if (got == 0)
            return td_fail(error, TD_INVALID, "%s shrank while it was being read", path);
        if (got < 0 && errno != EINTR)
            return fail_errno(error, path);
        *size += got > 0 ? (size_t)got : 0;
    }
    return TD_OK;
}

static td_status read_file(const char *path, const span *part, size_t limit, td_pool *pool,
                           char **data, size_t *size, td_error *error) {
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return fail_errno(error, path);
    td_status status = read_open_file(file, path, part, limit, pool, data, size, error);
    close(file);
    return status;
}

td_status td_file_read(const char *path, size_t limit, td_pool *pool, char **data, size_t *size,
                       td_error *error) {
    return read_file(path, NULL, limit, pool, data, size, error);
}

static td_status resolve_inside(const char *folder, const char *name, char resolved[PATH_MAX],
                                td_error *error) {
    char root[PATH_MAX], joined[PATH_MAX];
    if (!realpath(folder, root))
        return fail_errno(error, folder);
    if (snprintf(joined, sizeof joined, "%s/%s", root, name) >= (int)sizeof joined)
        return td_fail(error, TD_INVALID, "the name %.40s... is too long", name);
    if (name[0] != '/' && !realpath(joined, resolved))
        return fail_errno(error, name);
    size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (name[0] == '/' || strncmp(resolved, root, length) != 0 || resolved[length] != '/')
        return td_fail(error, TD_INVALID, "%s lies outside the model's folder", name);
    return TD_OK;
}

td_status td_file_read_inside(const char *folder, const char *name, size_t limit, td_pool *pool,
                              char **data, size_t *size, td_error *error) {
    char resolved[PATH_MAX];
    TD_TRY(resolve_inside(folder, name, resolved, error));
    return read_file(resolved, NULL, limit, pool, data, size, error);
}

td_status td_file_read_part_inside(const char *folder, const char *name, uint64_t offset,
                                   size_t size, td_pool *pool, char **data, td_error *error) {
    char resolved[PATH_MAX];
    TD_TRY(resolve_inside(folder, name, resolved, error));
    return read_file(resolved, &(span){offset, size}, SIZE_MAX, pool, data, &(size_t){0}, error);
}
