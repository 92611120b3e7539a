#include "server/cli/folder.h"

#include <ctype.h>
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/formats/npy/npy.h"

enum { LONGEST_STEM = 160 };

/* The path comes first, so that a pointer to a path can be looked up. */
typedef struct written_file {
    const char *path;
    size_t twins;
} written_file;

static int by_path(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void make_safe(char safe[LONGEST_STEM], const char *stem) {
    size_t size = strnlen(stem, LONGEST_STEM - 1);
    while (size && (stem[size] & 0xc0) == 0x80)
        size--;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)stem[i];
        safe[i] = isalnum(byte) || byte >= 0x80 || (i && strchr(".-", byte)) ? stem[i] : '_';
    }
    safe[size] = '\0';
}

/* NULL when memory is short. */
static const char *claim_path(td_folder *self, const char *stem, const char *suffix) {
    char safe[LONGEST_STEM];
    make_safe(safe, stem);
    const char *slash = self->path[strlen(self->path) - 1] == '/' ? "" : "/";
    written_file *file = TD_POOL_NEW(&self->pool, written_file, 1), *first = NULL;
    const char *path = td_pool_format(&self->pool, "%s%s%s.%s", self->path, slash, safe, suffix);
    while (file && (file->path = path)) {
        written_file **found = tsearch(file, &self->written, by_path);
        if (!found || *found == file)
            return found ? path : NULL;
        first = first ? first : *found;
        path = td_pool_format(&self->pool, "%s%s%s-%zu.%s", self->path, slash, safe,
                              ++first->twins + 1, suffix);
    }
    return NULL;
}

td_status td_folder_write(td_folder *self, const char *stem, const char *suffix,
                          const td_buffer *contents, const char **path, td_error *error) {
    if (!self->written && mkdir(self->path, 0777) != 0 && errno != EEXIST)
        return td_fail(error, TD_SYSTEM, "cannot make %s: %s", self->path, strerror(errno));
    if (contents->failed || !(*path = claim_path(self, stem, suffix)))
        return td_fail_memory(error);
    FILE *file = fopen(*path, "wbe");
    bool is_written = file && fwrite(contents->data, 1, contents->size, file) == contents->size;
    if (!file || fclose(file) != 0 || !is_written)
        return td_fail(error, TD_SYSTEM, "cannot write %s: %s", *path, strerror(errno));
    return TD_OK;
}

td_status td_folder_write_npy(td_folder *self, const char *stem, const td_tensor *tensor,
                              const char **path, td_error *error) {
    td_buffer file = {0};
    td_status status = td_npy_write(&file, tensor, error);
    if (status == TD_OK)
        status = td_folder_write(self, stem, "npy", &file, path, error);
    td_buffer_free(&file);
    return status;
}

static void free_nothing(void *file) {
    (void)file;
}

void td_folder_free(td_folder *self) {
    tdestroy(self->written, free_nothing);
    td_pool_clear(&self->pool);
}
