/* td_catalogue_refresh: from the current catalogue and the disk to the next catalogue. */
#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numeric.h"
#include "media/folder/hub_folder.h"
#include "server/observe/log.h"
#include "server/repository/catalogue.h"
#include "server/repository/discovery.h"

typedef struct builder {
    td_refresh *refresh;
    td_catalogue *next;
    const td_found_model *found; /* By name. */
    size_t found_count;
    struct candidate *ensembles; /* Which wait until all other models have their entries. */
    td_pool scratch;
    bool lacks_memory;
} builder;

/* One model while its entry is built. */
typedef struct candidate {
    const td_found_model *found;
    const td_catalogue_model *old;
    td_catalogue_model *entry;
    td_model_config config;
    td_error config_error;
    bool has_warned;
    /* For an ensemble. */
    struct candidate *next_ensemble;
    enum { WAITING, BEING_BUILT, BUILT } progress;
    td_servable **members;
    uint64_t members_stamp;
} candidate;

static const char *keep_text(builder *self, const char *text) {
    const char *copy = text ? td_pool_string(&self->next->pool, text, strlen(text)) : NULL;
    self->lacks_memory |= text && !copy;
    return copy;
}

/* Takes the place of the entry with that name, or else comes last. */
static td_catalogue_model *add_model(builder *self, const char *name, size_t most_versions) {
    td_catalogue *next = self->next;
    const td_catalogue_model *same = td_catalogue_find(next, name);
    td_catalogue_model fresh = {.name = keep_text(self, name),
                                .versions =
                                    TD_POOL_NEW(&next->pool, td_catalogue_version, most_versions)};
    if ((self->lacks_memory |= !fresh.versions))
        return NULL;
    td_catalogue_model *model = &next->models[same ? (size_t)(same - next->models) : next->count++];
    *model = fresh;
    return model;
}

static void add_version(builder *self, td_catalogue_model *model, td_catalogue_version version) {
    version.reason = keep_text(self, version.reason);
    model->versions[model->version_count++] = version;
}

static void copy_model(builder *self, const td_catalogue_model *old, bool unloads) {
    td_catalogue_model *model = add_model(self, old->name, old->version_count);
    if (!model)
        return;
    model->is_unloaded = old->is_unloaded || unloads;
    model->is_part = old->is_part;
    model->is_ensemble = old->is_ensemble;
    model->config = keep_text(self, unloads ? NULL : old->config);
    for (const td_catalogue_version *v = old->versions; v < old->versions + old->version_count; v++)
        add_version(self, model,
                    unloads ? (td_catalogue_version){.number = v->number, .reason = "unloaded"}
                            : *v);
}

static td_status read_config(builder *self, candidate *model, td_error *error) {
    const char *json = model->entry->config;
    if (json) {
        td_status status = td_model_config_parse_json(td_text(json), model->found->path,
                                                      &self->scratch, &model->config, error);
        if (status != TD_OK) {
            td_error_prefix(error, "the config of the request");
            model->config = (td_model_config){0};
        }
        return status;
    }
    if (!model->found->is_folder)
        return TD_OK;
    const char *path = td_pool_format(&self->scratch, "%s/" TD_CONFIG_NAME, model->found->path);
    if (!path)
        return td_fail_memory(error);
    char *text;
    size_t size;
    td_status status = td_file_read(path, TD_MAX_CONFIG_BYTES, &self->scratch, &text, &size, error);
    if (status != TD_OK)
        return status == TD_NOT_FOUND ? TD_OK : status;
    status = td_model_config_parse((td_string){text, size}, model->found->path, &self->scratch,
                                   &model->config, error);
    if (status != TD_OK) {
        td_error_prefix(error, "%s", path);
        model->config = (td_model_config){0};
    }
    return status;
}

static void warn_about_config(candidate *model) {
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

static uint64_t mix(uint64_t stamp, uint64_t value) {
    return (stamp ^ value) * UINT64_C(0x100000001b3);
}

static uint64_t stamp_files(builder *self, const candidate *model,
                            const td_found_version *version) {
    const char *labels = self->refresh->settings->image.labels;
    uint64_t stamp = labels ? td_layout_stamp(1, labels) : 1;
    stamp = mix(stamp, model->members_stamp);
    for (const char *at = model->entry->config; at && *at; at++)
        stamp = mix(stamp, (unsigned char)*at);
    if (model->found->is_part)
        stamp = td_layout_stamp(stamp, model->found->hub_folder);
    if (model->found->is_folder)
        stamp = td_layout_stamp(stamp, model->found->path);
    else if (version->path)
        stamp = td_layout_stamp_beside(stamp, version->path);
    return version->path ? td_layout_stamp(stamp, version->path) : stamp;
}

static void note_load(builder *self, const char *name, int64_t number) {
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
static td_status find_files(builder *self, const candidate *model, const td_found_version *version,
                            td_servable_source *source, td_error *error) {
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

static td_status load(builder *self, candidate *model, const td_found_version *found,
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

static void log_failure(const char *name, const td_catalogue_version *version) {
    td_log(TD_LOG_ERROR, "cannot load %s version %" PRId64 ": %s%s", name, version->number,
           version->reason, version->servable ? "; what was loaded before keeps serving" : "");
}

/* True if the version is being served. */
static bool refresh_version(builder *self, candidate *model, const td_found_version *found) {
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
        log_failure(model->found->name, &version);
    }
    add_version(self, model->entry, version);
    return version.servable != NULL;
}

static bool is_wanted(const candidate *model, int64_t number, size_t served) {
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
static void keep_vanished_versions(builder *self, candidate *model) {
    td_catalogue_model *entry = model->entry;
    for (size_t i = 0; model->old && i < model->old->version_count; i++) {
        td_catalogue_version version = model->old->versions[i];
        if (version.servable && !td_catalogue_find_version(entry, version.number))
            add_version(self, entry, version);
    }
    qsort(entry->versions, entry->version_count, sizeof *entry->versions, highest_first);
}

static void note_no_version(builder *self, candidate *model) {
    const char *reason = model->config_error.status ? model->config_error.message
                         : model->found->version_count
                             ? "no version folder matches the version_policy"
                             : "it has no version folder, such as 1/, and no model file";
    const td_catalogue_version *old = td_catalogue_failure(model->old);
    if (!old || old->number >= 0 || self->refresh->kind != TD_REFRESH_CHANGED)
        td_log(TD_LOG_ERROR, "cannot load %s: %s", model->found->name, reason);
    add_version(self, model->entry,
                (td_catalogue_version){.number = -1, .reason = reason, .has_failed = true});
}

static void refresh_versions(builder *self, candidate *model) {
    /* An ensemble's version folder is empty, and so is easily lost. */
    static const td_found_version first = {1, NULL};
    bool takes_first = model->config.is_ensemble && !model->found->version_count;
    size_t served = 0;
    for (size_t i = 0; i < model->found->version_count + takes_first; i++) {
        const td_found_version *version = takes_first ? &first : &model->found->versions[i];
        if (is_wanted(model, version->number, served))
            served += refresh_version(self, model, version);
        else
            add_version(self, model->entry,
                        (td_catalogue_version){.number = version->number,
                                               .reason = "not chosen by the version policy"});
    }
    if (!served && !td_catalogue_failure(model->entry))
        note_no_version(self, model);
    if (!served)
        keep_vanished_versions(self, model);
    /* A request's config that has failed is not tried again. */
    if (self->refresh->config && td_catalogue_failure(model->entry))
        model->entry->config = keep_text(self, model->old ? model->old->config : NULL);
}

static bool is_being_loaded(const td_refresh *refresh, const char *name) {
    return refresh->kind == TD_REFRESH_LOAD && strcmp(refresh->name, name) == 0;
}

static void refresh_model(builder *self, const td_found_model *found,
                          const td_catalogue_model *old) {
    candidate model = {.found = found, .old = old};
    model.entry =
        add_model(self, found->name, found->version_count + (old ? old->version_count : 0) + 1);
    if (!model.entry)
        return;
    model.entry->is_part = found->is_part;
    model.entry->config =
        keep_text(self, is_being_loaded(self->refresh, found->name) ? self->refresh->config
                        : old                                       ? old->config
                                                                    : NULL);
    model.config_error.status = read_config(self, &model, &model.config_error);
    model.entry->is_ensemble = model.config.is_ensemble;
    if (!model.config.is_ensemble) {
        refresh_versions(self, &model);
        return;
    }
    model.next_ensemble = self->ensembles;
    candidate *waiting = td_pool_copy(&self->scratch, &model, 1, sizeof model);
    self->lacks_memory |= !waiting;
    self->ensembles = waiting ? waiting : self->ensembles;
}

static int compare_with_found(const void *name, const void *found) {
    return strcmp(name, ((const td_found_model *)found)->name);
}

static const td_found_model *find_found(const builder *self, const char *name) {
    return self->found_count ? bsearch(name, self->found, self->found_count, sizeof *self->found,
                                       compare_with_found)
                             : NULL;
}

static void build_ensemble(builder *self, candidate *model, int depth);

/* An ensemble that is new or is asked for brings its members with it. */
static td_status find_member(builder *self, const candidate *ensemble, const td_pbtxt *step,
                             int depth, td_servable **member, td_error *error) {
    const char *name = td_text(td_pbtxt_value(step, "model_name")).data;
    const td_catalogue_model *entry = td_catalogue_find(self->next, name), *old = ensemble->old;
    bool brings = !old || old->is_unloaded || is_being_loaded(self->refresh, old->name);
    if (find_found(self, name) && entry &&
        (td_catalogue_awaits_use(entry) || (entry->is_unloaded && brings)))
        refresh_model(self, find_found(self, name),
                      td_catalogue_find(self->refresh->current, name));
    for (candidate *inner = self->ensembles; inner; inner = inner->next_ensemble) {
        if (inner->entry != entry)
            continue;
        if (inner->progress == BEING_BUILT)
            return td_fail(error, TD_INVALID, "ensembles '%s' and '%s' are part of a circle",
                           ensemble->found->name, name);
        if (depth == TD_MAX_ENSEMBLE_DEPTH)
            return td_fail(error, TD_OVER_LIMIT, "ensembles nest more than %d deep", depth);
        build_ensemble(self, inner, depth + 1);
    }
    int64_t number = td_ensemble_step_version(step);
    const td_catalogue_version *version = td_catalogue_find_version(entry, number);
    if ((*member = version ? version->servable : NULL))
        return TD_OK;
    version = version                                       ? version
              : number < 0 && entry && entry->version_count ? entry->versions
                                                            : NULL;
    return td_fail(error, TD_INVALID, "its member '%.100s' is not served: %s", name,
                   version && version->reason ? version->reason
                   : entry                    ? "it has no such version"
                                              : "there is no such model");
}

static td_status find_members(builder *self, candidate *model, int depth, td_error *error) {
    const td_pbtxt *step = td_ensemble_first_step(&model->config);
    size_t count = td_pbtxt_count(&(td_pbtxt){.members = step}, "step");
    if (!(model->members = TD_POOL_NEW(&self->scratch, td_servable *, count)))
        return td_fail_memory(error);
    for (size_t i = 0; i < count; i++, step = td_pbtxt_find(step->next, "step")) {
        TD_TRY(find_member(self, model, step, depth, &model->members[i], error));
        model->members_stamp = mix(mix(model->members_stamp, (uintptr_t)model->members[i]),
                                   model->members[i]->load_ns);
    }
    return TD_OK;
}

/* One whose member has gone stops too, rather than keep that in memory and in use. */
static void build_ensemble(builder *self, candidate *model, int depth) {
    if (model->progress != WAITING)
        return;
    model->progress = BEING_BUILT;
    td_error error;
    if (find_members(self, model, depth, &error) == TD_OK) {
        refresh_versions(self, model);
    } else {
        const td_catalogue_version *old = td_catalogue_failure(model->old);
        td_catalogue_version version = {
            .number = model->found->version_count ? model->found->versions->number : 1,
            .reason = error.message,
            .has_failed = true};
        if (!old || strcmp(old->reason, error.message) != 0)
            log_failure(model->found->name, &version);
        add_version(self, model->entry, version);
    }
    model->progress = BUILT;
}

/* A part repeats the weights of its hub folder, so it takes no memory until it is asked for. */
static void defer_part(builder *self, const td_found_model *found) {
    td_catalogue_model *entry = add_model(self, found->name, 1);
    if (!entry)
        return;
    entry->is_part = true;
    add_version(self, entry,
                (td_catalogue_version){
                    .number = 1, .reason = "loaded when a request names it", .awaits_use = true});
}

/* Where the hub folder has failed, its parts are all that there is. */
static void load_parts_of_failed(builder *self, const td_found_model *found, size_t count) {
    for (const td_found_model *whole = found; whole < found + count; whole++) {
        if (!whole->hub_folder || whole->is_part)
            continue;
        const td_catalogue_model *entry = td_catalogue_find(self->next, whole->name);
        if (!td_catalogue_failure(entry) || td_catalogue_find_version(entry, -1))
            continue;
        for (const td_found_model *part = found; part < found + count; part++) {
            entry = td_catalogue_find(self->next, part->name);
            if (part->hub_folder == whole->hub_folder && td_catalogue_awaits_use(entry))
                refresh_model(self, part, NULL);
        }
    }
}

/* Calls `matches` with each name of --load-model, and gives the first that it is true for. */
static td_string first_chosen(const builder *self,
                              bool (*matches)(const builder *, td_string, const char *),
                              const char *name) {
    const td_text_list *chosen = &self->refresh->settings->load_models;
    for (size_t i = 0; i < chosen->count; i++) {
        for (td_string rest = td_text(chosen->items[i]); rest.size;) {
            td_string item = td_text_take(&rest, ',');
            if (item.size && matches(self, item, name))
                return item;
        }
    }
    return (td_string){0};
}

static bool chooses(const builder *self, td_string item, const char *name) {
    (void)self;
    return td_text_is(item, "*") || td_text_is(item, name);
}

static bool chooses_nothing(const builder *self, td_string item, const char *unused) {
    (void)unused;
    for (size_t i = 0; i < self->found_count; i++)
        if (chooses(self, item, self->found[i].name))
            return false;
    return !td_text_is(item, "*");
}

static void leave_unloaded(builder *self, const td_found_model *found) {
    td_catalogue_model *entry = add_model(self, found->name, 1);
    if (!entry)
        return;
    entry->is_unloaded = true;
    add_version(self, entry,
                (td_catalogue_version){.number = -1, .reason = "not chosen by --load-model"});
}

/* Either of `found` and `old` may be NULL. */
static void carry_over(builder *self, const td_found_model *found, const td_catalogue_model *old) {
    assert(found || old);
    const td_refresh *refresh = self->refresh;
    bool is_named = refresh->name && strcmp(refresh->name, found ? found->name : old->name) == 0;
    bool looks_at_disk =
        refresh->name ? is_named && refresh->kind == TD_REFRESH_LOAD : !(old && old->is_unloaded);
    /* An ensemble follows its members, whichever of them is loaded or unloaded. */
    looks_at_disk |= !is_named && found && old && old->is_ensemble && !old->is_unloaded;
    bool has_choice = refresh->settings->load_models.count > 0;
    if (looks_at_disk && found && !old && !is_named && has_choice &&
        !first_chosen(self, chooses, found->name).data)
        leave_unloaded(self, found);
    else if (looks_at_disk && found && found->is_part && !is_named &&
             (!old || td_catalogue_awaits_use(old)))
        defer_part(self, found);
    else if (looks_at_disk && found)
        refresh_model(self, found, old);
    else if (!looks_at_disk && old)
        copy_model(self, old, is_named);
}

static td_status merge(builder *self, const td_found_model *found, size_t count, td_error *error) {
    const td_catalogue *current = self->refresh->current;
    assert(found || !count);
    self->found = found;
    self->found_count = count;
    td_string unknown =
        current->models ? (td_string){0} : first_chosen(self, chooses_nothing, NULL);
    if (unknown.data)
        return td_fail(error, TD_NOT_FOUND, "--load-model: there is no model '%.*s'",
                       TD_QUOTE(unknown));
    self->next->models = TD_POOL_NEW(&self->next->pool, td_catalogue_model, count + current->count);
    self->lacks_memory = !self->next->models;
    for (size_t f = 0, c = 0; (f < count || c < current->count) && !self->lacks_memory;) {
        if (*self->refresh->is_cancelled)
            return td_fail(error, TD_SYSTEM, "the server is shutting down");
        int order = f == count            ? 1
                    : c == current->count ? -1
                                          : strcmp(found[f].name, current->models[c].name);
        carry_over(self, order <= 0 ? &found[f] : NULL, order >= 0 ? &current->models[c] : NULL);
        f += order <= 0;
        c += order >= 0;
    }
    if (!self->lacks_memory)
        load_parts_of_failed(self, found, count);
    for (candidate *next = self->ensembles; next && !self->lacks_memory; next = next->next_ensemble)
        build_ensemble(self, next, 1);
    return self->lacks_memory ? td_fail_memory(error) : TD_OK;
}

td_status td_catalogue_refresh(td_refresh *refresh, td_catalogue *next, td_error *error) {
    builder self = {.refresh = refresh, .next = next};
    td_buffer found = {0};
    td_status status = td_discover_models(refresh->settings, refresh->kind != TD_REFRESH_ALL,
                                          &self.scratch, &found, error);
    if (status != TD_OK && refresh->kind == TD_REFRESH_UNLOAD) { /* It can do without the disk. */
        found.size = 0;
        status = TD_OK;
    }
    if (status == TD_OK)
        status =
            merge(&self, (td_found_model *)found.data, found.size / sizeof(td_found_model), error);
    td_buffer_free(&found);
    td_pool_clear(&self.scratch);
    return status;
}
