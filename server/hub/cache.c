#include "server/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

td_status td_hub_fail_to_write(const char *path, td_error *error) {
    return td_fail(error, TD_SYSTEM, "cannot write %s: %s; HF_HOME sets where the cache is", path,
                   strerror(errno));
}

static void note_model(const td_hub_choice *choice, td_hub_snapshot *snapshot) {
    snprintf(snapshot->model, sizeof snapshot->model, "%s",
             choice->needs_folder ? "" : choice->model->path);
}

static bool read_commit(const td_hub_job *job, td_hub_snapshot *snapshot) {
    td_string commit = td_text(job->revision);
    if (!td_hub_is_hash(job->revision, TD_SHA1_DIGITS)) {
        char *path = td_pool_format(job->pool, "%s/refs/%s", job->folder, job->revision), *text;
        td_error ignored;
        if (!path || td_file_read(path, 100, job->pool, &text, &commit.size, &ignored) != TD_OK)
            return false;
        commit = td_text_trim((td_string){text, commit.size});
    }
    snprintf(snapshot->commit, sizeof snapshot->commit, "%.*s", TD_QUOTE(commit));
    return td_hub_is_hash(snapshot->commit, TD_SHA1_DIGITS);
}

/* A link whose blob is gone is left out. */
static td_status list_snapshot(const td_hub_job *job, const char *commit, td_hub_choice *choice,
                               td_error *error) {
    char *folder = td_pool_format(job->pool, "%s/snapshots/%s", job->folder, commit);
    FTS *walk = folder ? fts_open((char *[]){folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL) : NULL;
    if (!walk)
        return td_fail_memory(error);
    td_buffer list = {0};
    for (const FTSENT *entry; !list.failed && (entry = fts_read(walk));) {
        if (entry->fts_info != FTS_F || !entry->fts_level)
            continue;
        const char *local = td_pool_string(job->pool, entry->fts_path, entry->fts_pathlen);
        td_hub_file file = {.path = local ? local + strlen(folder) + 1 : NULL,
                            .size = (uint64_t)entry->fts_statp->st_size,
                            .local = local};
        list.failed = !local;
        if (td_hub_is_safe_path(file.path))
            td_buffer_append(&list, &file, sizeof file);
    }
    fts_close(walk);
    td_status status = td_hub_choice_take(job, choice, &list, error);
    td_buffer_free(&list);
    return status;
}

static char *absence_path(const td_hub_job *job, const char *commit, const char *path) {
    return td_pool_format(job->pool, "%s/.no_exist/%s/%s", job->folder, commit, path);
}

td_status td_hub_cache_find(const td_hub_job *job, td_hub_snapshot *snapshot, const char **doubt,
                            td_error *error) {
    td_hub_choice choice = {0};
    if (read_commit(job, snapshot))
        TD_TRY(list_snapshot(job, snapshot->commit, &choice, error));
    if (!choice.count)
        return td_fail(error, TD_NOT_FOUND, "it is not in %s", job->folder);
    if (td_hub_choose(job, &choice, error) != TD_OK) {
        td_error_prefix(error, "the copy in %s is not whole", job->folder);
        return error->status;
    }
    note_model(&choice, snapshot);
    *doubt = NULL;
    for (size_t i = 0; i < choice.absent_count && !*doubt; i++) {
        const char *mark = absence_path(job, snapshot->commit, choice.absent[i]);
        if (!mark || access(mark, F_OK) != 0)
            *doubt = choice.absent[i];
    }
    return TD_OK;
}

/* Makes every folder that a slash follows. */
static td_status make_folders(char *path, td_error *error) {
    if (!path)
        return td_fail_memory(error);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST)
            return td_hub_fail_to_write(path, error);
    }
    return TD_OK;
}

td_status td_hub_cache_lock(const td_hub_job *job, const td_hub_file *file, int *lock,
                            td_error *error) {
    char *path = td_pool_format(job->pool, "%s/%s.lock", job->locks, file->checksum);
    TD_TRY(make_folders(td_pool_format(job->pool, "%s/blobs/", job->folder), error));
    TD_TRY(make_folders(td_pool_format(job->pool, "%s/snapshots/", job->folder), error));
    TD_TRY(make_folders(path, error));
    for (;; close(*lock)) {
        if ((*lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)) < 0)
            return td_hub_fail_to_write(path, error);
        int result = flock(*lock, LOCK_EX | LOCK_NB);
        if (result != 0 && errno == EWOULDBLOCK) {
            td_hub_say(job, TD_HUB_NOTE, "waiting for another download of %s", file->path);
            result = flock(*lock, LOCK_EX);
        }
        struct stat facts;
        if (result != 0 || fstat(*lock, &facts) != 0) {
            td_error_set(error, TD_SYSTEM, "cannot lock %s: %s", path, strerror(errno));
            close(*lock);
            return TD_SYSTEM;
        }
        if (facts.st_nlink) /* Some holders delete the file as they let go. */
            return TD_OK;
    }
}

/* Outside snapshots/ and refs/, where huggingface_hub would take a leftover for an entry. */
static const char *temporary_path(const td_hub_job *job) {
    return td_pool_format(job->pool, "%s/.%d-%" PRIu64, job->folder, getpid(), td_now_ns());
}

static td_status put_in_place(bool is_made, const char *temporary, const char *path,
                              td_error *error) {
    if (is_made && rename(temporary, path) == 0)
        return TD_OK;
    td_status status = td_hub_fail_to_write(path, error);
    unlink(temporary);
    return status;
}

/* What is already right is left alone, here and for links, so a cache may be read-only. */
static td_status put_text(const td_hub_job *job, char *path, const char *text, td_error *error) {
    const char *temporary = temporary_path(job);
    if (!path || !temporary)
        return td_fail_memory(error);
    char *old;
    size_t size;
    if (td_file_read(path, 100, job->pool, &old, &size, error) == TD_OK && strcmp(old, text) == 0)
        return TD_OK;
    TD_TRY(make_folders(path, error));
    FILE *file = fopen(temporary, "wxe");
    bool is_written = file && fputs(text, file) >= 0 && !fflush(file) && !fsync(fileno(file));
    return put_in_place(file && !fclose(file) && is_written, temporary, path, error);
}

static td_status put_link(const td_hub_job *job, const char *commit, const td_hub_file *file,
                          td_error *error) {
    char *path = td_pool_format(job->pool, "%s/snapshots/%s/%s", job->folder, commit, file->path);
    const char *target = td_pool_format(job->pool, "../../blobs/%s", file->checksum);
    for (const char *slash = file->path; target && (slash = strchr(slash + 1, '/'));)
        target = td_pool_format(job->pool, "../%s", target);
    const char *temporary = temporary_path(job);
    if (!path || !target || !temporary)
        return td_fail_memory(error);
    char old[2 * TD_HUB_PATH_BYTES] = "";
    if (readlink(path, old, sizeof old - 1) > 0 && strcmp(old, target) == 0)
        return TD_OK;
    TD_TRY(make_folders(path, error));
    return put_in_place(symlink(target, temporary) == 0, temporary, path, error);
}

td_status td_hub_cache_publish(const td_hub_job *job, const td_hub_choice *choice,
                               td_hub_snapshot *snapshot, td_error *error) {
    const char *commit = snapshot->commit;
    note_model(choice, snapshot);
    for (const td_hub_file *file = choice->files; file < choice->files + choice->count; file++)
        if (file->is_chosen && file != choice->model)
            TD_TRY(put_link(job, commit, file, error));
    TD_TRY(put_link(job, commit, choice->model, error));
    /* Without these marks the next start only has to ask again. */
    for (size_t i = 0; i < choice->absent_count; i++)
        put_text(job, absence_path(job, commit, choice->absent[i]), "", error);
    if (strcmp(job->revision, commit) == 0)
        return TD_OK;
    return put_text(job, td_pool_format(job->pool, "%s/refs/%s", job->folder, job->revision),
                    commit, error);
}
