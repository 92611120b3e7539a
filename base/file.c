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

bool td_file_exists(const char *folder, const char *name) {
    char path[PATH_MAX];
    struct stat facts;
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path &&
           stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
}

static td_status measure(td_file *file, td_error *error) {
    struct stat facts;
    if (fstat(file->descriptor, &facts) != 0)
        return fail_errno(error, file->path);
    if (!S_ISREG(facts.st_mode))
        return td_fail(error, TD_INVALID, "%s is not a regular file", file->path);
    file->size = (size_t)facts.st_size;
    file->modified = facts.st_mtim;
    return TD_OK;
}

td_status td_file_open(const char *path, td_file *file, td_error *error) {
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    *file = (td_file){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file->descriptor < 0)
        return fail_errno(error, path);
    td_status status = measure(file, error);
    if (status != TD_OK)
        td_file_close(file);
    return status;
}

void td_file_close(const td_file *file) {
    close(file->descriptor);
}

td_status td_file_read_at(const td_file *file, uint64_t offset, size_t size, void *data,
                          td_error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t got =
            pread(file->descriptor, (char *)data + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return td_fail(error, TD_INVALID, "%s shrank while it was being read", file->path);
        if (got < 0 && errno != EINTR)
            return fail_errno(error, file->path);
        done += got > 0 ? (size_t)got : 0;
    }
    return TD_OK;
}

td_status td_file_check_unchanged(const td_file *file, td_error *error) {
    td_file now = *file;
    TD_TRY(measure(&now, error));
    if (now.size != file->size || now.modified.tv_sec != file->modified.tv_sec ||
        now.modified.tv_nsec != file->modified.tv_nsec)
        return td_fail(error, TD_INVALID, "%s changed while it was being read", file->path);
    return TD_OK;
}

/* Some bytes of a file. */
typedef struct span {
    uint64_t offset;
    size_t size;
} span;

static td_status read_span(const td_file *file, span part, size_t limit, td_pool *pool, char **data,
                           size_t *size, td_error *error) {
    if (part.offset > file->size || part.size > file->size - part.offset)
        return td_fail(error, TD_INVALID, "%s has %zu bytes; expected %zu from offset %" PRIu64,
                       file->path, file->size, part.size, part.offset);
    if (part.size > limit)
        return td_fail(error, TD_OVER_LIMIT, "%s has %zu bytes; the limit is %zu", file->path,
                       part.size, limit);
    if (!(*data = td_pool_alloc(pool, part.size + 1, 1)))
        return td_fail_memory(error);
    *size = part.size;
    return td_file_read_at(file, part.offset, part.size, *data, error);
}

static td_status read_file(const char *path, const span *part, size_t limit, td_pool *pool,
                           char **data, size_t *size, td_error *error) {
    td_file file;
    TD_TRY(td_file_open(path, &file, error));
    td_status status =
        read_span(&file, part ? *part : (span){0, file.size}, limit, pool, data, size, error);
    td_file_close(&file);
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
