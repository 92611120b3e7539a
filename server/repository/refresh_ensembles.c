/* The ensembles' entries in the next catalogue, each made after those of its members. */
#include <stdlib.h>

#include "server/repository/refresh.h"

static int compare_with_found(const void *name, const void *found) {
    return strcmp(name, ((const td_found_model *)found)->name);
}

static const td_found_model *find_found(const td_refresher *self, const char *name) {
    return self->found_count ? bsearch(name, self->found, self->found_count, sizeof *self->found,
                                       compare_with_found)
                             : NULL;
}

static void build_ensemble(td_refresher *self, td_model_draft *model, int depth);

/* An ensemble that is new or is asked for brings its members with it. */
static td_status find_member(td_refresher *self, const td_model_draft *ensemble,
                             const td_pbtxt *step, int depth, td_servable **member,
                             td_error *error) {
    const char *name = td_text(td_pbtxt_value(step, "model_name")).data;
    const td_catalogue_model *entry = td_catalogue_find(self->next, name), *old = ensemble->old;
    bool brings = !old || old->is_unloaded || td_refresh_is_loading(self->refresh, old->name);
    if (find_found(self, name) && entry &&
        (td_catalogue_awaits_use(entry) || (entry->is_unloaded && brings)))
        td_refresh_model(self, find_found(self, name),
                         td_catalogue_find(self->refresh->current, name));
    for (td_model_draft *inner = self->ensembles; inner; inner = inner->next_ensemble) {
        if (inner->entry != entry)
            continue;
        if (inner->progress == TD_DRAFT_BEING_BUILT)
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

static td_status find_members(td_refresher *self, td_model_draft *model, int depth,
                              td_error *error) {
    const td_pbtxt *step = td_ensemble_first_step(&model->config);
    size_t count = td_pbtxt_count(&(td_pbtxt){.members = step}, "step");
    if (!(model->members = TD_POOL_NEW(&self->scratch, td_servable *, count)))
        return td_fail_memory(error);
    for (size_t i = 0; i < count; i++, step = td_pbtxt_find(step->next, "step")) {
        TD_TRY(find_member(self, model, step, depth, &model->members[i], error));
        model->members_stamp =
            td_stamp_mix(td_stamp_mix(model->members_stamp, (uintptr_t)model->members[i]),
                         model->members[i]->load_ns);
    }
    return TD_OK;
}

/* One whose member has gone stops too, rather than keep that in memory and in use. */
static void build_ensemble(td_refresher *self, td_model_draft *model, int depth) {
    if (model->progress != TD_DRAFT_WAITING)
        return;
    model->progress = TD_DRAFT_BEING_BUILT;
    td_error error;
    if (find_members(self, model, depth, &error) == TD_OK) {
        td_refresh_versions(self, model);
    } else {
        const td_catalogue_version *old = td_catalogue_failure(model->old);
        td_catalogue_version version = {
            .number = model->found->version_count ? model->found->versions->number : 1,
            .reason = error.message,
            .has_failed = true};
        if (!old || strcmp(old->reason, error.message) != 0)
            td_refresh_log_failure(model->found->name, &version);
        td_refresh_add_version(self, model->entry, version);
    }
    model->progress = TD_DRAFT_BUILT;
}

void td_refresh_ensembles(td_refresher *self) {
    for (td_model_draft *next = self->ensembles; next && !self->lacks_memory;
         next = next->next_ensemble)
        build_ensemble(self, next, 1);
}
