#include "server/repository/catalogue.h"

#include <stdlib.h>
#include <string.h>

#include "server/settings/suggest.h"

void td_catalogue_free(td_catalogue *catalogue) {
    td_pool_clear(&catalogue->pool);
    *catalogue = (td_catalogue){0};
}

static int compare_with_name(const void *name, const void *model) {
    return strcmp(name, ((const td_catalogue_model *)model)->name);
}

const td_catalogue_model *td_catalogue_find(const td_catalogue *catalogue, const char *name) {
    if (!catalogue->count)
        return NULL;
    return bsearch(name, catalogue->models, catalogue->count, sizeof *catalogue->models,
                   compare_with_name);
}

const td_catalogue_version *td_catalogue_find_version(const td_catalogue_model *model,
                                                      int64_t number) {
    for (size_t i = 0; model && i < model->version_count; i++) {
        const td_catalogue_version *version = &model->versions[i];
        if (number < 0 ? version->servable != NULL : version->number == number)
            return version;
    }
    return NULL;
}

const td_catalogue_version *td_catalogue_failure(const td_catalogue_model *model) {
    for (size_t i = 0; model && i < model->version_count; i++)
        if (model->versions[i].has_failed)
            return &model->versions[i];
    return NULL;
}

td_status td_catalogue_unknown(const td_catalogue *catalogue, const char *name, td_error *error) {
    td_suggestion suggestion = {.typed = name, .best = NULL};
    for (size_t i = 0; i < catalogue->count; i++)
        td_suggestion_consider(&suggestion, catalogue->models[i].name);
    if (!suggestion.best && catalogue->count == 1)
        suggestion.best = catalogue->models[0].name;
    td_error_set(error, TD_NOT_FOUND, "Request for unknown model: '%.200s' is not found; %s%s%s",
                 name, suggestion.best ? "did you mean '" : "POST /v2/repository/index lists them",
                 suggestion.best ? suggestion.best : "", suggestion.best ? "'?" : "");
    return TD_NOT_FOUND;
}
