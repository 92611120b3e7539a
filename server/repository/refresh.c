/* td_catalogue_refresh: from the current catalogue and the disk to the next catalogue. */
#include "server/repository/refresh.h"

#include <assert.h>

static void copy_model(td_refresher *self, const td_catalogue_model *old, bool unloads) {
    td_catalogue_model *model = td_refresh_add_model(self, old->name, old->version_count);
    if (!model)
        return;
    model->is_unloaded = old->is_unloaded || unloads;
    model->is_part = old->is_part;
    model->is_ensemble = old->is_ensemble;
    model->config = td_refresh_keep_text(self, unloads ? NULL : old->config);
    for (const td_catalogue_version *v = old->versions; v < old->versions + old->version_count; v++)
        td_refresh_add_version(
            self, model,
            unloads ? (td_catalogue_version){.number = v->number, .reason = "unloaded"} : *v);
}

/* A part repeats the weights of its hub folder, so it takes no memory until it is asked for. */
static void defer_part(td_refresher *self, const td_found_model *found) {
    td_catalogue_model *entry = td_refresh_add_model(self, found->name, 1);
    if (!entry)
        return;
    entry->is_part = true;
    td_refresh_add_version(self, entry,
                           (td_catalogue_version){.number = 1,
                                                  .reason = "loaded when a request names it",
                                                  .awaits_use = true});
}

/* Where the hub folder has failed, its parts are all that there is. */
static void load_parts_of_failed(td_refresher *self, const td_found_model *found, size_t count) {
    for (const td_found_model *whole = found; whole < found + count; whole++) {
        if (!whole->hub_folder || whole->is_part)
            continue;
        const td_catalogue_model *entry = td_catalogue_find(self->next, whole->name);
        if (!td_catalogue_failure(entry) || td_catalogue_find_version(entry, -1))
            continue;
        for (const td_found_model *part = found; part < found + count; part++) {
            entry = td_catalogue_find(self->next, part->name);
            if (part->hub_folder == whole->hub_folder && td_catalogue_awaits_use(entry))
                td_refresh_model(self, part, NULL);
        }
    }
}

/* Calls `matches` with each name of --load-model, and gives the first that it is true for. */
static td_string first_chosen(const td_refresher *self,
                              bool (*matches)(const td_refresher *, td_string, const char *),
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

static bool chooses(const td_refresher *self, td_string item, const char *name) {
    (void)self;
    return td_text_is(item, "*") || td_text_is(item, name);
}

static bool chooses_nothing(const td_refresher *self, td_string item, const char *unused) {
    (void)unused;
    for (size_t i = 0; i < self->found_count; i++)
        if (chooses(self, item, self->found[i].name))
            return false;
    return !td_text_is(item, "*");
}

static void leave_unloaded(td_refresher *self, const td_found_model *found) {
    td_catalogue_model *entry = td_refresh_add_model(self, found->name, 1);
    if (!entry)
        return;
    entry->is_unloaded = true;
    td_refresh_add_version(
        self, entry, (td_catalogue_version){.number = -1, .reason = "not chosen by --load-model"});
}

/* Either of `found` and `old` may be NULL. */
static void carry_over(td_refresher *self, const td_found_model *found,
                       const td_catalogue_model *old) {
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
        td_refresh_model(self, found, old);
    else if (!looks_at_disk && old)
        copy_model(self, old, is_named);
}

static td_status merge(td_refresher *self, const td_found_model *found, size_t count,
                       td_error *error) {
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
    td_refresh_ensembles(self);
    return self->lacks_memory ? td_fail_memory(error) : TD_OK;
}

td_status td_catalogue_refresh(td_refresh *refresh, td_catalogue *next, td_error *error) {
    td_refresher self = {.refresh = refresh, .next = next};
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
