/* Whole files. Any thread. */
#ifndef TD_BASE_FILE_H
#define TD_BASE_FILE_H

#include <stdint.h>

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

#endif
