/* One model's entry in the next catalogue: its configuration, and which versions are loaded. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "media/folder/hub_folder.h"
#include "server/observe/log.h"
#include "server/repository/refresh.h"

const char *td_refresh_keep_text(td_refresher *self, const char *text) {
    const char *copy = text ? td_pool_string(&self->next->pool, text, strlen(text)) : NULL;
    self->lacks_memory |= text && !copy;
    return copy;
}

td_catalogue_model *td_refresh_add_model(td_refresher *self, const char *name,
                                         size_t most_versions) {
    td_catalogue *next = self->next;
    const td_catalogue_model *same = td_catalogue_find(next, name);
    td_catalogue_model fresh = {.name = td_refresh_keep_text(self, name),
                                .versions =
                                    TD_POOL_NEW(&next->pool, td_catalogue_version, most_versions)};
    if ((self->lacks_memory |= !fresh.versions))
        return NULL;
    td_catalogue_model *model = &next->models[same ? (size_t)(same - next->models) : next->count++];
    *model = fresh;
    return model;
}

void td_refresh_add_version(td_refresher *self, td_catalogue_model *model,
                            td_catalogue_version version) {
    version.reason = td_refresh_keep_text(self, version.reason);
    model->versions[model->version_count++] = version;
}

static td_status read_config(td_refresher *self, td_model_draft *model, td_error *error) {
    const char *json = model->entry->config, *folder = model->found->path;
    td_status status = TD_OK;
    if (json)
        status = td_model_config_parse_json(td_text(json), folder, &self->scratch, &model->config,
                                            error);
    else if (model->found->is_folder)
        status = td_model_config_read(folder, &self->scratch, &model->config, error);
    if (status != TD_OK && json)
        td_error_prefix(error, "the config of the request");
    if (status != TD_OK)
        model->config = (td_model_config){0};
    return status;
}

static void warn_about_config(td_model_draft *model) {
    const td_found_model *found = model->found;
    if (model->has_warned)
        return;
    model->has_warned = true;
    for (const td_config_warning *next = model->config.warnings; next; next = next->next)
        td_log(TD_LOG_WARNING, "%s/" TD_CONFIG_NAME ": %s", found->path, next->text);
    if (model->config.name && strcmp(model->config.name, found->name) != 0)
        td_log(TD_LOG_WARNING, "%s/" TD_CONFIG_NAME ": the name '%s' is ignored; serving as '%s'",
               found->path, model->config.name, found->name);
}

static uint64_t stamp_files(td_refresher *self, const td_model_draft *model,
                            const td_found_version *version) {
    const char *labels = self->refresh->settings->image.labels;
    uint64_t stamp = labels ? td_layout_stamp(1, labels) : 1;
    stamp = td_stamp_mix(stamp, model->members_stamp);
    for (const char *at = model->entry->config; at && *at; at++)
        stamp = td_stamp_mix(stamp, (unsigned char)*at);
    if (model->found->is_part)
        stamp = td_layout_stamp(stamp, model->found->hub_folder);
    if (model->found->is_folder)
        stamp = td_layout_stamp(stamp, model->found->path);
    else if (version->path)
        stamp = td_layout_stamp_beside(stamp, version->path);
    return version->path ? td_layout_stamp(stamp, version->path) : stamp;
}

static void note_load(td_refresher *self, const char *name, int64_t number) {
    td_load_note *note = TD_POOL_NEW(&self->next->pool, td_load_note, 1);
    if ((self->lacks_memory |= !note || !name))
        return;
    *note = (td_load_note){name, number, self->refresh->begun};
    self->refresh->begun = note;
}

static bool is_onnx(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ".onnx") == 0;
}

/* A model file that its folder would be served by, were it no hub folder, keeps its name and its
 * tensors. It gains any text if it is ONNX. */
static td_status find_files(td_refresher *self, const td_model_draft *model,
                            const td_found_version *version, td_servable_source *source,
                            td_error *error) {
    const td_found_model *found = model->found;
    const char *preferred = model->config.model_filename, *folder = found->hub_folder;
    const td_found_version *plain = folder && !found->is_part ? found->namesake : version;
    if (!folder && td_hub_folder_at(version->path))
        folder = version->path;
    td_status status =
        plain ? td_layout_model_file(plain, preferred, &self->scratch, &source->path, error)
              : TD_OK;
    if (!folder || status == TD_NO_MEMORY || (status != TD_OK && (preferred || found->is_part)))
        return status;
    bool is_chosen = model->config.onnx_file || self->refresh->settings->engine.onnx_file;
    if (status != TD_OK || (preferred && strstr(preferred, ".safetensors")))
        source->path = NULL;
    if (source->path && !is_onnx(source->path))
        return TD_OK;
    source->hub_folder = folder;
    source->needs_path = source->path && (found->is_part || preferred || !is_chosen);
    return TD_OK;
}

static td_status load(td_refresher *self, td_model_draft *model, const td_found_version *found,
                      td_catalogue_version *version, td_error *error) {
    if (model->config_error.status != TD_OK) {
        *error = model->config_error;
        return error->status;
    }
    warn_about_config(model);
    note_load(self, model->entry->name, found->number);
    td_servable_source source = {.name = model->found->name,
                                 .version = found->number,
                                 .folder = model->found->path,
                                 .config = &model->config,
                                 .members = model->members};
    if (found->path && !model->members)
        TD_TRY(find_files(self, model, found, &source, error));
    td_servable *servable;
    TD_TRY(td_servable_load(&source, self->refresh->settings, &servable, error));
    /* What was read while it was being overwritten could parse and yet mix two models. */
    if (version->servable && stamp_files(self, model, found) != version->stamp) {
        td_servable_free(servable);
        return td_fail(error, TD_INVALID, "its files changed while they were being read");
    }
    td_servable_announce(servable);
    servable->next_unused = self->refresh->loaded;
    version->servable = self->refresh->loaded = servable;
    return TD_OK;
}

void td_refresh_log_failure(const char *name, const td_catalogue_version *version) {
    td_log(TD_LOG_ERROR, "cannot load %s version %" PRId64 ": %s%s", name, version->number,
           version->reason, version->servable ? "; what was loaded before keeps serving" : "");
}

/* True if the version is being served. */
static bool refresh_version(td_refresher *self, td_model_draft *model,
                            const td_found_version *found) {
    const td_catalogue_version *old = td_catalogue_find_version(model->old, found->number);
    td_catalogue_version version = {.number = found->number,
                                    .servable = old ? old->servable : NULL,
                                    .stamp = stamp_files(self, model, found)};
    td_error error;
    if (old && old->stamp == version.stamp &&
        (!old->has_failed || self->refresh->kind == TD_REFRESH_CHANGED)) {
        version = *old;
    } else if (load(self, model, found, &version, &error) != TD_OK) {
        version.has_failed = true;
        version.reason = error.message;
        td_refresh_log_failure(model->found->name, &version);
    }
    td_refresh_add_version(self, model->entry, version);
    return version.servable != NULL;
}

static bool is_wanted(const td_model_draft *model, int64_t number, size_t served) {
    const td_model_config *config = &model->config;
    if (model->config_error.status != TD_OK) { /* With no policy to go by, change nothing. */
        const td_catalogue_version *old = td_catalogue_find_version(model->old, number);
        return !served || (old && old->servable);
    }
    for (const td_config_version *named = config->specific_versions; named; named = named->next)
        if (named->number == number)
            return true;
    return !config->specific_versions &&
           (config->all_versions || served < TD_MAX(config->latest_versions.value, 1));
}

static int highest_first(const void *a, const void *b) {
    int64_t left = ((const td_catalogue_version *)a)->number;
    int64_t right = ((const td_catalogue_version *)b)->number;
    return (left < right) - (left > right);
}

/* When one version's folder is replaced by another's that does not load, the first serves on. */
static void keep_vanished_versions(td_refresher *self, td_model_draft *model) {
    td_catalogue_model *entry = model->entry;
    for (size_t i = 0; model->old && i < model->old->version_count; i++) {
        td_catalogue_version version = model->old->versions[i];
        if (version.servable && !td_catalogue_find_version(entry, version.number))
            td_refresh_add_version(self, entry, version);
    }
    qsort(entry->versions, entry->version_count, sizeof *entry->versions, highest_first);
}

static void note_no_version(td_refresher *self, td_model_draft *model) {
    const char *reason = model->config_error.status ? model->config_error.message
                         : model->found->version_count
                             ? "no version folder matches the version_policy"
                             : "it has no version folder, such as 1/, and no model file";
    const td_catalogue_version *old = td_catalogue_failure(model->old);
    if (!old || old->number >= 0 || self->refresh->kind != TD_REFRESH_CHANGED)
        td_log(TD_LOG_ERROR, "cannot load %s: %s", model->found->name, reason);
    td_refresh_add_version(
        self, model->entry,
        (td_catalogue_version){.number = -1, .reason = reason, .has_failed = true});
}

void td_refresh_versions(td_refresher *self, td_model_draft *model) {
    /* An ensemble's version folder is empty, and so is easily lost. */
    static const td_found_version first = {1, NULL};
    bool takes_first = model->config.is_ensemble && !model->found->version_count;
    size_t served = 0;
    for (size_t i = 0; i < model->found->version_count + takes_first; i++) {
        const td_found_version *version = takes_first ? &first : &model->found->versions[i];
        if (is_wanted(model, version->number, served))
            served += refresh_version(self, model, version);
        else
            td_refresh_add_version(
                self, model->entry,
                (td_catalogue_version){.number = version->number,
                                       .reason = "not chosen by the version policy"});
    }
    if (!served && !td_catalogue_failure(model->entry))
        note_no_version(self, model);
    if (!served)
        keep_vanished_versions(self, model);
    /* A request's config that has failed is not tried again. */
    if (self->refresh->config && td_catalogue_failure(model->entry))
        model->entry->config = td_refresh_keep_text(self, model->old ? model->old->config : NULL);
}

void td_refresh_model(td_refresher *self, const td_found_model *found,
                      const td_catalogue_model *old) {
    td_model_draft model = {.found = found, .old = old};
    model.entry = td_refresh_add_model(self, found->name,
                                       found->version_count + (old ? old->version_count : 0) + 1);
    if (!model.entry)
        return;
    model.entry->is_part = found->is_part;
    model.entry->config = td_refresh_keep_text(
        self, td_refresh_is_loading(self->refresh, found->name) ? self->refresh->config
              : old                                             ? old->config
                                                                : NULL);
    model.config_error.status = read_config(self, &model, &model.config_error);
    model.entry->is_ensemble = model.config.is_ensemble;
    if (!model.config.is_ensemble) {
        td_refresh_versions(self, &model);
        return;
    }
    model.next_ensemble = self->ensembles;
    td_model_draft *waiting = td_pool_copy(&self->scratch, &model, 1, sizeof model);
    self->lacks_memory |= !waiting;
    self->ensembles = waiting ? waiting : self->ensembles;
}
