/* Every model and version that is known, loaded or not, at one moment.
 *
 * A catalogue never changes. A reload builds the next one off the loop, sharing the versions that
 * have not changed, and the loop then swaps a pointer: so no request sees half a reload, and
 * looking a model up takes no lock. */
#ifndef TD_SERVER_REPOSITORY_CATALOGUE_H
#define TD_SERVER_REPOSITORY_CATALOGUE_H

#include "server/repository/servable.h"

typedef struct td_catalogue_version {
    int64_t number;        /* Negative in the one entry of a model that has no version to show. */
    td_servable *servable; /* NULL if it is not being served. */
    const char *reason;    /* Why not, or why what is served is out of date. May be NULL. */
    bool has_failed;
    bool awaits_use; /* It is a part's, and is loaded when a request first names it. */
    uint64_t stamp;  /* Of its files when they were last tried. */
} td_catalogue_version;

typedef struct td_catalogue_model {
    const char *name;
    td_catalogue_version *versions; /* The highest first. */
    size_t version_count;
    bool is_unloaded; /* By request, which holds until a request loads it. */
    bool is_ensemble;
    const char *config; /* JSON that a load gave in place of its config.pbtxt, or NULL. */
    bool is_part;       /* Of another model's folder, and reached only by its own name. */
} td_catalogue_model;

/* A zeroed struct is empty. */
typedef struct td_catalogue {
    td_catalogue_model *models; /* By name. */
    size_t count;
    td_pool pool;
} td_catalogue;

typedef enum td_refresh_kind {
    TD_REFRESH_CHANGED, /* Loads what has changed on the disk. */
    TD_REFRESH_ALL,     /* Also tries again what failed before. */
    TD_REFRESH_LOAD,    /* The same, for one model, and even if it was unloaded. */
    TD_REFRESH_UNLOAD,  /* One model. */
} td_refresh_kind;

typedef struct td_load_note {
    const char *name;
    int64_t number;
    const struct td_load_note *earlier;
} td_load_note;

typedef struct td_refresh {
    td_refresh_kind kind;
    const char *name, *config; /* As in a td_refresh_request. */
    const td_settings *settings;
    const td_catalogue *current;
    const atomic_bool *is_cancelled;
    /* Gets what was loaded, linked by `next_unused`, whether or not `next` comes to list it. */
    td_servable *loaded;
    /* The loads begun so far, which any thread may read until `next` is freed. */
    _Atomic(const td_load_note *) begun;
} td_refresh;

/* Builds `next` from the disk, and logs what changes. A model that fails to load is recorded, and
 * is no failure of the call. Free `next` either way. Blocks; any one thread at a time. */
td_status td_catalogue_refresh(td_refresh *refresh, td_catalogue *next, td_error *error);

/* Leaves the servables alone. */
void td_catalogue_free(td_catalogue *catalogue);

/* Each gives NULL if there is none. A negative `number` asks for the highest that is served. */
const td_catalogue_model *td_catalogue_find(const td_catalogue *catalogue, const char *name);
const td_catalogue_version *td_catalogue_find_version(const td_catalogue_model *model,
                                                      int64_t number);

static inline bool td_catalogue_awaits_use(const td_catalogue_model *model) {
    return model && model->version_count && model->versions->awaits_use;
}

/* The first version whose last load failed, or NULL. */
const td_catalogue_version *td_catalogue_failure(const td_catalogue_model *model);

/* Fails with TD_NOT_FOUND, and the nearest name if there is one. */
td_status td_catalogue_unknown(const td_catalogue *catalogue, const char *name, td_error *error);

#endif
