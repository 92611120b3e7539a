#include "server/hub/fetch.h"

#include <cJSON.h>

#include "base/text.h"
#include "server/hub/download.h"

enum { LARGEST_REPLY = 64 << 20, MOST_PAGES = 1000 };

typedef struct fetch {
    const td_hub_job *job;
    td_hub_client *client;
    td_hub_snapshot *snapshot;
} fetch;

static td_status collect(void *context, uint64_t offset, const char *bytes, size_t size,
                         td_error *error) {
    td_buffer *body = context;
    if (offset + size > LARGEST_REPLY)
        return td_fail(error, TD_OVER_LIMIT, "the hub's reply is over %d MiB", LARGEST_REPLY >> 20);
    body->size = offset;
    td_buffer_append(body, bytes, size);
    return body->failed ? td_fail_memory(error) : TD_OK;
}

/* Moves `*url` on to the next page, or NULL. */
static td_status get_json(fetch *self, const char **url, cJSON **json, td_error *error) {
    td_buffer body = {0};
    td_hub_transfer transfer = {*url, collect, .context = &body};
    td_status status = td_hub_client_get(self->client, &transfer, error);
    if (status == TD_OK && !(*json = cJSON_ParseWithLength(body.data, body.size)))
        status = td_fail(error, TD_INVALID, "the hub's reply is not JSON; check HF_ENDPOINT");
    td_buffer_free(&body);
    *url = transfer.next_page;
    return status;
}

static const char *text_of(const cJSON *object, const char *key) {
    return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(object, key));
}

static td_status find_commit(fetch *self, td_error *error) {
    const td_hub_job *job = self->job;
    const char *route = td_pool_format(job->pool, "/api/models/%s/revision/", job->repository);
    const char *url = td_hub_url(self->client, route, job->revision, false);
    cJSON *json;
    TD_TRY(get_json(self, &url, &json, error));
    const char *commit = text_of(json, "sha");
    bool is_valid =
        td_hub_is_hash(commit, TD_SHA1_DIGITS) &&
        (!td_hub_is_hash(job->revision, TD_SHA1_DIGITS) || strcmp(commit, job->revision) == 0);
    if (is_valid)
        memcpy(self->snapshot->commit, commit, sizeof self->snapshot->commit);
    cJSON_Delete(json);
    return is_valid ? TD_OK : td_fail(error, TD_INVALID, "the hub names no valid commit for it");
}

static void add_file(td_pool *pool, const cJSON *entry, td_buffer *list) {
    const char *path = text_of(entry, "path");
    if (!td_text_is(td_text(text_of(entry, "type")), "file") || !td_hub_is_safe_path(path))
        return;
    const cJSON *lfs = cJSON_GetObjectItemCaseSensitive(entry, "lfs");
    bool is_lfs = cJSON_IsObject(lfs);
    const char *checksum = text_of(is_lfs ? lfs : entry, "oid");
    double size = cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(entry, "size"));
    td_hub_file file = {.path = td_pool_string(pool, path, strlen(path)), .size = 1};
    list->failed |= !file.path;
    if (td_hub_is_hash(checksum, is_lfs ? TD_SHA256_DIGITS : TD_SHA1_DIGITS) && size >= 0 &&
        size <= 0x1p53) {
        file.size = (uint64_t)size;
        file.checksum = td_pool_string(pool, checksum, strlen(checksum));
        list->failed |= !file.checksum;
    }
    td_buffer_append(list, &file, sizeof file);
}

static td_status list_files(fetch *self, td_buffer *list, td_error *error) {
    const td_hub_job *job = self->job;
    const char *route = td_pool_format(job->pool, "/api/models/%s/tree/%s?recursive=true",
                                       job->repository, self->snapshot->commit);
    const char *url = td_hub_url(self->client, route, "", false);
    for (int page = 0; page < MOST_PAGES; page++) {
        cJSON *json;
        TD_TRY(get_json(self, &url, &json, error));
        for (const cJSON *entry = json->child; entry; entry = entry->next)
            add_file(job->pool, entry, list);
        cJSON_Delete(json);
        if (!url)
            return TD_OK;
    }
    return td_fail(error, TD_OVER_LIMIT, "its list of files has over %d pages", MOST_PAGES);
}

static td_status obtain(void *context, td_hub_file *file, td_error *error) {
    fetch *self = context;
    return td_hub_download(self->job, self->client, self->snapshot->commit, file, error);
}

static td_status fetch_revision(fetch *self, td_buffer *list, td_error *error) {
    td_hub_choice choice = {.obtain = obtain, .context = self};
    TD_TRY(find_commit(self, error));
    TD_TRY(list_files(self, list, error));
    TD_TRY(td_hub_choice_take(self->job, &choice, list, error));
    TD_TRY(td_hub_choose(self->job, &choice, error));
    for (td_hub_file *file = choice.files; file < choice.files + choice.count; file++)
        if (file->is_chosen && !file->local)
            TD_TRY(obtain(self, file, error));
    return td_hub_cache_publish(self->job, &choice, self->snapshot, error);
}

td_status td_hub_fetch(const td_hub_job *job, td_hub_snapshot *snapshot, td_error *error) {
    fetch self = {job, NULL, snapshot};
    *snapshot = (td_hub_snapshot){0};
    TD_TRY(td_hub_client_open(job, &self.client, error));
    td_buffer list = {0};
    td_status status = fetch_revision(&self, &list, error);
    td_buffer_free(&list);
    td_hub_client_close(self.client);
    return status;
}
