/* What the parts of td_catalogue_refresh share. Private to them, and to the one thread that
 * refreshes. */
#ifndef TD_SERVER_REPOSITORY_REFRESH_H
#define TD_SERVER_REPOSITORY_REFRESH_H

#include <string.h>

#include "server/repository/catalogue.h"
#include "server/repository/discovery.h"

typedef struct td_refresher {
    td_refresh *refresh;
    td_catalogue *next;
    const td_found_model *found; /* By name. */
    size_t found_count;
    struct td_model_draft *ensembles; /* Which wait until all other models have their entries. */
    td_pool scratch;
    bool lacks_memory;
} td_refresher;

/* One model while its entry is built. */
typedef struct td_model_draft {
    const td_found_model *found;
    const td_catalogue_model *old;
    td_catalogue_model *entry;
    td_model_config config;
    td_error config_error;
    bool has_warned;
    /* For an ensemble. */
    struct td_model_draft *next_ensemble;
    enum { TD_DRAFT_WAITING, TD_DRAFT_BEING_BUILT, TD_DRAFT_BUILT } progress;
    td_servable **members;
    uint64_t members_stamp;
} td_model_draft;

static inline uint64_t td_stamp_mix(uint64_t stamp, uint64_t value) {
    return (stamp ^ value) * UINT64_C(0x100000001b3);
}

static inline bool td_refresh_is_loading(const td_refresh *refresh, const char *name) {
    return refresh->kind == TD_REFRESH_LOAD && strcmp(refresh->name, name) == 0;
}

/* refresh_model.c. A shortage of memory sets `lacks_memory`. */
const char *td_refresh_keep_text(td_refresher *self, const char *text);
/* Takes the place of the entry with that name, or else comes last. */
td_catalogue_model *td_refresh_add_model(td_refresher *self, const char *name,
                                         size_t most_versions);
void td_refresh_add_version(td_refresher *self, td_catalogue_model *model,
                            td_catalogue_version version);
void td_refresh_log_failure(const char *name, const td_catalogue_version *version);
/* Makes a model's entry, and loads what has changed. An ensemble is only put among `ensembles`. */
void td_refresh_model(td_refresher *self, const td_found_model *found,
                      const td_catalogue_model *old);
void td_refresh_versions(td_refresher *self, td_model_draft *model);

/* refresh_ensembles.c. Once all other models have their entries. */
void td_refresh_ensembles(td_refresher *self);

#endif
