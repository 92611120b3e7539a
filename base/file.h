/* Reading files, whole or in parts. Any thread. */
#ifndef TD_BASE_FILE_H
#define TD_BASE_FILE_H

#include <stdint.h>
#include <time.h>

#include "base/error.h"
#include "base/memory.h"

/* Reads a regular file of at most `limit` bytes into `pool`, with a NUL after it. It is a copy,
 * not a mapping, so that overwriting or truncating the file later does no harm. */
td_status td_file_read(const char *path, size_t limit, td_pool *pool, char **data, size_t *size,
                       td_error *error);

/* The same for `name` in `folder`, where `name` comes from a user's file: once links are
 * followed, it must still lie inside `folder`. */
td_status td_file_read_inside(const char *folder, const char *name, size_t limit, td_pool *pool,
                              char **data, size_t *size, td_error *error);
/* The same for exactly `size` bytes from `offset`. */
td_status td_file_read_part_inside(const char *folder, const char *name, uint64_t offset,
                                   size_t size, td_pool *pool, char **data, td_error *error);

/* Whether `name` in `folder` is a regular file, once links are followed. */
bool td_file_exists(const char *folder, const char *name);

/* A regular file that is read part by part. */
typedef struct td_file {
    const char *path; /* The caller's, for messages. */
    int descriptor;
    size_t size;
    struct timespec modified;
} td_file;

/* After a success, the caller closes it. */
td_status td_file_open(const char *path, td_file *file, td_error *error);
void td_file_close(const td_file *file);
/* Exactly `size` bytes from `offset`. */
td_status td_file_read_at(const td_file *file, uint64_t offset, size_t size, void *data,
                          td_error *error);
/* Fails if it has been written to since it was opened, so that its parts may not belong together.
 */
td_status td_file_check_unchanged(const td_file *file, td_error *error);

#endif
