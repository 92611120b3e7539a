#include "server/hub/download.h"

#include <fcntl.h>
#include <gnutls/crypto.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "server/hub/cache.h"

enum { REPORT_INTERVAL_NS = 100000000 };

typedef struct download {
    const td_hub_job *job;
    const td_hub_file *file;
    const char *url, *blob, *partial;
    int handle; /* Of `partial`. */
    uint64_t reported_ns;
} download;

static bool has_checksum(const char *path, const td_hub_file *file) {
    bool is_git = strlen(file->checksum) == TD_SHA1_DIGITS;
    gnutls_hash_hd_t hash;
    if (gnutls_hash_init(&hash, is_git ? GNUTLS_DIG_SHA1 : GNUTLS_DIG_SHA256) != 0)
        return false;
    char chunk[1 << 16];
    if (is_git) /* Git hashes a header first, with its NUL. */
        gnutls_hash(hash, chunk, (size_t)sprintf(chunk, "blob %" PRIu64, file->size) + 1);
    uint64_t size = 0;
    ssize_t count = -1;
    int handle = open(path, O_RDONLY | O_CLOEXEC);
    for (; handle >= 0 && (count = read(handle, chunk, sizeof chunk)) > 0; size += (size_t)count)
        gnutls_hash(hash, chunk, (size_t)count);
    if (handle >= 0)
        close(handle);
    unsigned char digest[TD_SHA256_DIGITS / 2] = {0};
    gnutls_hash_deinit(hash, digest);
    for (size_t i = 0; i < sizeof digest; i++)
        sprintf(chunk + 2 * i, "%02x", digest[i]);
    return count == 0 && size == file->size && td_text_starts(td_text(chunk), file->checksum);
}

static void report(download *self, td_hub_event_kind kind, uint64_t done) {
    td_hub_event event = {kind, done, .total = self->file->size};
    snprintf(event.text, sizeof event.text, "%s", self->file->path);
    self->job->options.report(self->job->options.context, &event);
    self->reported_ns = td_now_ns();
}

static td_status write_part(void *context, uint64_t offset, const char *bytes, size_t size,
                            td_error *error) {
    download *self = context;
    if (size > self->file->size - offset)
        return td_fail(error, TD_OVER_LIMIT,
                       "the hub sent more than the %" PRIu64 " bytes it listed", self->file->size);
    if (!offset && ftruncate(self->handle, 0) != 0)
        return td_hub_fail_to_write(self->partial, error);
    for (size_t done = 0; done < size;) {
        ssize_t count = write(self->handle, bytes + done, size - done);
        if (count < 0)
            return td_hub_fail_to_write(self->partial, error);
        done += (size_t)count;
    }
    if (!offset || td_now_ns() - self->reported_ns >= REPORT_INTERVAL_NS)
        report(self, TD_HUB_FILE_PROGRESS, offset + size);
    return TD_OK;
}

static td_status check_room(const download *self, uint64_t needed, td_error *error) {
    struct statvfs disk;
    /* Some network file systems give no size. */
    if (fstatvfs(self->handle, &disk) != 0 || !disk.f_blocks ||
        needed <= (uint64_t)disk.f_bfree * disk.f_frsize)
        return TD_OK;
    return td_fail(error, TD_SYSTEM,
                   "it needs %.1f MB, and the disk of %s has %.1f MB free; HF_HOME sets where the "
                   "cache is",
                   (double)needed / 1e6, self->job->folder,
                   (double)disk.f_bfree * (double)disk.f_frsize / 1e6);
}

/* Leaves in `partial` only what is worth resuming. */
static td_status fill(download *self, td_hub_client *client, td_error *error) {
    struct stat facts;
    if (fstat(self->handle, &facts) != 0)
        return td_hub_fail_to_write(self->partial, error);
    uint64_t size = self->file->size, kept = TD_MIN((uint64_t)facts.st_size, size);
    TD_TRY(check_room(self, size - kept, error));
    report(self, TD_HUB_FILE_BEGUN, kept);
    for (int round = 0; round < 2; round++, kept = 0) {
        td_hub_transfer transfer = {self->url, write_part, self, .size = size, .offset = kept};
        td_status status = kept < size ? td_hub_client_get(client, &transfer, error) : TD_OK;
        if (status == TD_OK && has_checksum(self->partial, self->file))
            return TD_OK;
        if (status == TD_OK)
            td_error_set(error, TD_INVALID, "what arrived does not have the checksum %s",
                         self->file->checksum);
        else if (status != TD_OVER_LIMIT)
            return status;
        if (ftruncate(self->handle, 0) != 0)
            return td_hub_fail_to_write(self->partial, error);
    }
    return error->status;
}

static td_status make_blob(download *self, td_hub_client *client, td_error *error) {
    self->handle =
        open(self->partial, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (self->handle < 0)
        return td_hub_fail_to_write(self->partial, error);
    td_status status = fill(self, client, error);
    if (status == TD_OK && (fsync(self->handle) != 0 || rename(self->partial, self->blob) != 0))
        status = td_hub_fail_to_write(self->blob, error);
    if (status != TD_OK && lseek(self->handle, 0, SEEK_END) == 0)
        unlink(self->partial);
    close(self->handle);
    return status;
}

td_status td_hub_download(const td_hub_job *job, td_hub_client *client, const char *commit,
                          td_hub_file *file, td_error *error) {
    if (!file->checksum)
        return td_fail(error, TD_INVALID,
                       "the hub gives no valid size and checksum for %s; if the model is gated, "
                       "accept its terms and set HF_TOKEN",
                       file->path);
    const char *route = td_pool_format(job->pool, "/%s/resolve/%s/", job->repository, commit);
    download self = {
        .job = job,
        .file = file,
        .url = td_hub_url(client, route, file->path, true),
        .blob = td_pool_format(job->pool, "%s/blobs/%s", job->folder, file->checksum),
        .partial = td_pool_format(job->pool, "%s/blobs/%s.incomplete", job->folder, file->checksum),
    };
    if (!self.url || !self.blob || !self.partial)
        return td_fail_memory(error);
    file->local = self.blob;
    if (has_checksum(self.blob, file))
        return TD_OK;
    int lock;
    TD_TRY(td_hub_cache_lock(job, file, &lock, error));
    td_status status = has_checksum(self.blob, file) ? TD_OK : make_blob(&self, client, error);
    close(lock);
    if (status != TD_OK)
        td_error_prefix(error, "%s", file->path);
    return status;
}
