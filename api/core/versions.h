/* The state of one version of a model, as the protocols report it. */
#ifndef TD_API_CORE_VERSIONS_H
#define TD_API_CORE_VERSIONS_H

#include <stdbool.h>
#include <stdint.h>

/* From the most available to the least. */
typedef enum td_version_state {
    TD_VERSION_READY,
    TD_VERSION_LOADING,
    TD_VERSION_UNAVAILABLE,
} td_version_state;

typedef struct td_index_entry {
    const char *name;
    int64_t version; /* Negative: the model has none to show. */
    td_version_state state;
    const char *reason; /* May be NULL. */
    bool has_failed;    /* Rather than being left out on purpose. */
} td_index_entry;

#endif
