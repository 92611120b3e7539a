/* The JSON files of a Hugging Face folder, read member by member. For one thread.
 *
 * Failure is sticky: the first one stays in `error`, whose status starts as TD_OK, and every
 * function here is safe to call after it. Each takes a member that is null for one that is absent,
 * and gives the fallback for one that is absent or wrong. */
#ifndef TD_ENGINE_FORMATS_SAFETENSORS_CONFIG_H
#define TD_ENGINE_FORMATS_SAFETENSORS_CONFIG_H

#include <cJSON.h>

#include "base/error.h"
#include "base/text.h"

typedef struct td_config {
    const char *name; /* Of the file, for messages. The caller's. */
    cJSON *json;      /* NULL if there is no such file. */
    td_error *error;
} td_config;

/* A file that does not exist has no members. Anything but an object, or a list if `is_list`, fails.
 * Close it in any case; texts that came from it go with it. */
td_config td_config_open(const char *folder, const char *name, bool is_list, td_error *error);
void td_config_close(td_config *config);

static inline bool td_config_ok(const td_config *config) {
    return config->error->status == TD_OK;
}

/* Puts the file's name before the message. */
void td_config_fail(const td_config *config, td_status status, const char *format, ...)
    TD_PRINTF(3, 4);

const cJSON *td_config_member(const td_config *config, const char *key);
/* An object or a list inside it, which is not closed. */
td_config td_config_object(const td_config *config, const char *key);
td_config td_config_list(const td_config *config, const char *key);

int64_t td_config_int(const td_config *config, const char *key, int64_t fallback, int64_t min,
                      int64_t max);
/* A list of `fewest` to `most` whole numbers, each from 1 to `max`. Gives how many there are, or 0
 * with `values` as they were. */
int td_config_ints(const td_config *config, const char *key, int fewest, int most, int64_t max,
                   int64_t *values);
/* Finite and not negative. */
double td_config_real(const td_config *config, const char *key, double fallback);
bool td_config_flag(const td_config *config, const char *key, bool fallback);
const char *td_config_text(const td_config *config, const char *key, const char *fallback);

/* A member of which just one value is implemented, besides null. */
typedef struct td_config_rule {
    const char *key, *value; /* The value is written as compact JSON. */
} td_config_rule;

/* Any other value is TD_UNSUPPORTED, by name. The rules end with a zeroed one, and may be NULL. */
void td_config_require(const td_config *config, const td_config_rule *rules);

#endif
