#include "engine/formats/safetensors/config.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

#include "base/file.h"

/* Lists of added tokens and of labels reach a few megabytes. */
enum { MOST_BYTES = 32 << 20 };

void td_config_fail(const td_config *config, td_status status, const char *format, ...) {
    if (!td_config_ok(config))
        return;
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(config->error, status, format, arguments);
    va_end(arguments);
    td_error_prefix(config->error, "%s", config->name);
}

static void parse(td_config *config, td_string text, bool is_list) {
    const char *end = text.data;
    errno = 0;
    config->json = cJSON_ParseWithOpts(text.data, &end, true);
    if (!config->json && errno == ENOMEM)
        (void)td_fail_memory(config->error);
    size_t line = 1;
    for (const char *at = text.data; !config->json && at < end; at++)
        line += *at == '\n';
    if (td_text_starts(text, "version https://git-lfs"))
        td_config_fail(config, TD_INVALID, "it is a Git LFS pointer; run `git lfs pull`");
    else if (td_text_starts(text, "\xff\xfe") || td_text_starts(text, "\xfe\xff"))
        td_config_fail(config, TD_INVALID, "it is in UTF-16; save it as UTF-8");
    else if (!config->json)
        td_config_fail(config, TD_INVALID, "it is not valid JSON, at line %zu", line);
    else if (!(is_list ? cJSON_IsArray : cJSON_IsObject)(config->json))
        td_config_fail(config, TD_INVALID, "expected a JSON %s", is_list ? "list" : "object");
    if (!td_config_ok(config))
        td_config_close(config);
}

td_config td_config_open(const char *folder, const char *name, bool is_list, td_error *error) {
    td_config config = {.name = name, .error = error};
    if (!td_config_ok(&config) || !td_file_exists(folder, name))
        return config;
    td_pool pool = {0};
    char *path = td_pool_format(&pool, "%s/%s", folder, name), *text;
    size_t size;
    if (!path)
        (void)td_fail_memory(error);
    else if (td_file_read(path, MOST_BYTES, &pool, &text, &size, error) == TD_OK)
        parse(&config, td_text_without_bom((td_string){text, size}), is_list);
    td_pool_clear(&pool);
    return config;
}

void td_config_close(td_config *config) {
    cJSON_Delete(config->json);
    config->json = NULL;
}

const cJSON *td_config_member(const td_config *config, const char *key) {
    const cJSON *found = NULL;
    /* The last of several counts, as in Python. */
    for (const cJSON *at = cJSON_IsObject(config->json) ? config->json->child : NULL; at;
         at = at->next)
        if (strcmp(at->string, key) == 0)
            found = at;
    return cJSON_IsNull(found) ? NULL : found;
}

static const cJSON *member_of_kind(const td_config *config, const char *key,
                                   cJSON_bool (*is_kind)(const cJSON *), const char *kind) {
    const cJSON *member = td_config_member(config, key);
    if (!member || is_kind(member))
        return member;
    td_config_fail(config, TD_INVALID, "%s is not %s", key, kind);
    return NULL;
}

td_config td_config_object(const td_config *config, const char *key) {
    const cJSON *member = member_of_kind(config, key, cJSON_IsObject, "an object");
    return (td_config){config->name, (cJSON *)member, config->error};
}

td_config td_config_list(const td_config *config, const char *key) {
    const cJSON *member = member_of_kind(config, key, cJSON_IsArray, "a list");
    return (td_config){config->name, (cJSON *)member, config->error};
}

int64_t td_config_int(const td_config *config, const char *key, int64_t fallback, int64_t min,
                      int64_t max) {
    const cJSON *member = member_of_kind(config, key, cJSON_IsNumber, "a number");
    if (!member)
        return fallback;
    double value = member->valuedouble;
    if (value >= (double)min && value <= (double)max && value == floor(value))
        return (int64_t)value;
    td_config_fail(config, TD_INVALID,
                   "%s is %.15g; expected a whole number from %" PRId64 " to %" PRId64, key, value,
                   min, max);
    return fallback;
}

int td_config_ints(const td_config *config, const char *key, int fewest, int most, int64_t max,
                   int64_t *values) {
    const cJSON *list = td_config_list(config, key).json;
    if (!list)
        return 0;
    int count = cJSON_GetArraySize(list);
    if (count < fewest || count > most) {
        td_config_fail(config, TD_INVALID, "%s has %d elements; expected %s %d", key, count,
                       count < fewest ? "at least" : "at most", count < fewest ? fewest : most);
        return 0;
    }
    for (const cJSON *at = list->child; at; at = at->next) {
        double value = cJSON_GetNumberValue(at);
        if (value >= 1 && value <= (double)max && value == floor(value))
            continue;
        td_config_fail(config, TD_INVALID, "%s is not a list of whole numbers from 1 to %" PRId64,
                       key, max);
        return 0;
    }
    for (const cJSON *at = list->child; at; at = at->next)
        *values++ = (int64_t)at->valuedouble;
    return count;
}

double td_config_real(const td_config *config, const char *key, double fallback) {
    const cJSON *member = member_of_kind(config, key, cJSON_IsNumber, "a number");
    if (member && isfinite(member->valuedouble) && member->valuedouble >= 0)
        return member->valuedouble;
    if (member)
        td_config_fail(config, TD_INVALID, "%s is %g; expected 0 or more", key,
                       member->valuedouble);
    return fallback;
}

bool td_config_flag(const td_config *config, const char *key, bool fallback) {
    const cJSON *member = member_of_kind(config, key, cJSON_IsBool, "true or false");
    return member ? cJSON_IsTrue(member) : fallback;
}

const char *td_config_text(const td_config *config, const char *key, const char *fallback) {
    const cJSON *member = member_of_kind(config, key, cJSON_IsString, "a string");
    return member ? member->valuestring : fallback;
}

void td_config_require(const td_config *config, const td_config_rule *rules) {
    for (; rules && rules->key && td_config_ok(config); rules++) {
        const cJSON *member = td_config_member(config, rules->key);
        char *value = member ? cJSON_PrintUnformatted(member) : NULL;
        if (member && !value)
            (void)td_fail_memory(config->error);
        else if (member && strcmp(value, rules->value) != 0)
            td_config_fail(config, TD_UNSUPPORTED, "%s is %.200s; tensord supports only %s",
                           rules->key, value, rules->value);
        cJSON_free(value);
    }
}
