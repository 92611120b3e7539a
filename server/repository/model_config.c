#include "server/repository/model_config.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "server/observe/log.h"
#include "server/repository/config_json.h"
#include "server/repository/layout.h"
#include "server/settings/settings.h"
#include "server/settings/suggest.h"

enum { MOST_WARNINGS = 100 };

/* 31 years, which still fits a clock that counts nanoseconds. */
#define LONGEST_US 1000000000000000

typedef struct reader {
    td_model_config *config;
    const char *folder;
    bool names_backend; /* Then its parameters were written for that back end. */
    td_pool *pool;
    td_error *error;
    const td_config_warning **last_warning;
    size_t warning_count;
    bool is_fil;
    const char *fil_filename; /* That its model_type stands for. */
} reader;

typedef struct rule rule;
typedef td_status read_fn(reader *self, const rule *how, const td_pbtxt *field, const char *path);

struct rule {
    const char *path; /* Names from the top, with dots between. */
    read_fn *read;    /* NULL: the field is read along with the message that holds it. */
    size_t offset;
    uint64_t most; /* A larger number counts as this. */
};

static td_status read_members(reader *self, const td_pbtxt *fields, const char *parent);

static void *target(reader *self, const rule *how) {
    return (char *)self->config + how->offset;
}

static td_status expected(reader *self, const td_pbtxt *field, const char *what) {
    return td_fail(self->error, TD_INVALID, "line %zu: %s should be %s", field->line, field->name,
                   what);
}

static const td_pbtxt *find(const td_pbtxt *field, const char *name) {
    return td_pbtxt_find(field, name);
}

static const td_pbtxt *member(const td_pbtxt *message, const char *name) {
    return td_pbtxt_member(message, name);
}

static const char *member_value(const td_pbtxt *message, const char *name) {
    return td_pbtxt_value(message, name);
}

static td_status warn_ignored(reader *self, size_t line, const char *what, const char *nearest) {
    td_config_warning *warning = TD_POOL_NEW(self->pool, td_config_warning, 1);
    if (!warning)
        return td_fail_memory(self->error);
    if (self->warning_count++ >= MOST_WARNINGS)
        return TD_OK;
    warning->text = nearest
                        ? td_pool_format(self->pool, "line %zu: %s is ignored; did you mean %s?",
                                         line, what, nearest)
                        : td_pool_format(self->pool, "line %zu: %s is ignored", line, what);
    *self->last_warning = warning;
    self->last_warning = &warning->next;
    return warning->text ? TD_OK : td_fail_memory(self->error);
}

static td_status read_message(reader *self, const rule *how, const td_pbtxt *field,
                              const char *path) {
    (void)how;
    return field->value ? expected(self, field, "a message in braces")
                        : read_members(self, field->members, path);
}

static td_status read_presence(reader *self, const rule *how, const td_pbtxt *field,
                               const char *path) {
    *(bool *)target(self, how) = true;
    return read_message(self, how, field, path);
}

static td_status read_text(reader *self, const rule *how, const td_pbtxt *field, const char *path) {
    (void)path;
    *(const char **)target(self, how) = field->value && *field->value ? field->value : NULL;
    return field->value ? TD_OK : expected(self, field, "a string");
}

static td_status parse_number(reader *self, const rule *how, const td_pbtxt *field,
                              uint64_t *value) {
    if (!td_pbtxt_unsigned(field, value))
        return expected(self, field, "a whole number from 0 to 2^64 - 1");
    *value = TD_MIN(*value, how->most);
    return TD_OK;
}

static td_status read_number(reader *self, const rule *how, const td_pbtxt *field,
                             const char *path) {
    (void)path;
    td_config_number *number = target(self, how);
    number->is_given = true;
    return parse_number(self, how, field, &number->value);
}

static td_status read_version(reader *self, const rule *how, const td_pbtxt *field,
                              const char *path) {
    (void)path;
    uint64_t number;
    TD_TRY(parse_number(self, how, field, &number));
    td_config_version version = {(int64_t)number, self->config->specific_versions};
    self->config->specific_versions = td_pool_copy(self->pool, &version, 1, sizeof version);
    return self->config->specific_versions ? TD_OK : td_fail_memory(self->error);
}

static td_status add_labels(reader *self, const char *output, const char *file) {
    td_config_labels labels = {output, file, self->config->labels};
    self->config->labels = td_pool_copy(self->pool, &labels, 1, sizeof labels);
    return self->config->labels ? TD_OK : td_fail_memory(self->error);
}

static td_status read_output(reader *self, const rule *how, const td_pbtxt *field,
                             const char *path) {
    const char *file = member_value(field, "label_filename");
    const td_pbtxt *dims = member(field, "dims");
    uint64_t size;
    if (td_text_is(td_text(member_value(field, "name")), "output__0"))
        for (; dims; dims = find(dims->next, "dims"))
            self->config->classes.columns = td_pbtxt_unsigned(dims, &size) ? size : 0;
    if (file && *file)
        TD_TRY(add_labels(self, member_value(field, "name"), file));
    return read_message(self, how, field, path);
}

/* Any name but labels, mean and std may stand in a stored file with a value that was meant for
 * another program. That file must still load, so such a value gets this and not an error. */
static td_status ignore_parameter(reader *self, const td_pbtxt *field, const char *key,
                                  const char *reason) {
    char what[384];
    snprintf(what, sizeof what, "parameters '%.100s'%s", key ? key : "", reason);
    return warn_ignored(self, field->line, what, NULL);
}

/* Other back ends list the classes themselves under this name. A text file that is missing is more
 * likely a mistake, which loading it will report. */
static bool names_label_file(const reader *self, const char *value) {
    const char *dot = strrchr(value, '.');
    if (!self->names_backend && dot && strcasecmp(dot, ".txt") == 0)
        return true;
    char path[PATH_MAX];
    struct stat facts;
    int length = snprintf(path, sizeof path, "%s/%s", self->folder, value);
    return (size_t)length < sizeof path && stat(path, &facts) == 0 && !S_ISDIR(facts.st_mode);
}

/* Whether it was meant as numbers. To drop those for a slip would give wrong answers. */
static bool starts_with_number(const char *value) {
    return td_is_digit(value[strspn(value, "[( \t+-.")]);
}

static td_status read_setting(reader *self, const td_pbtxt *field, const char *key,
                              td_setting setting, const char *value) {
    bool is_numbers = setting == TD_SETTING_MEAN || setting == TD_SETTING_STD;
    if (self->names_backend && is_numbers && !starts_with_number(value))
        return ignore_parameter(self, field, key, ", which is not numbers,");
    td_error fault;
    td_declared declared = self->config->declared;
    if (td_declared_set(&declared, setting, value, TD_CONFIG_NAME, &fault) == TD_OK) {
        self->config->declared = declared;
        return TD_OK;
    }
    if (is_numbers)
        return td_fail(self->error, TD_INVALID, "line %zu: %s: %s", field->line, key,
                       fault.message);
    char reason[256];
    snprintf(reason, sizeof reason, " (%.240s)", fault.message);
    return ignore_parameter(self, field, key, reason);
}

static td_status read_batch_tokens(reader *self, const td_pbtxt *field, const char *value) {
    uint64_t tokens;
    if (!td_text_to_unsigned(td_text_trim(td_text(value)), &tokens) || !tokens)
        return ignore_parameter(self, field, "max_batch_tokens",
                                ", which is not a whole number from 1,");
    self->config->max_batch_tokens = TD_MIN(tokens, TD_MAX_BATCH_TOKENS);
    return TD_OK;
}

static td_status read_run_timeout(reader *self, const td_pbtxt *field, const char *value) {
    double seconds;
    if (!td_parse_seconds(td_text_trim(td_text(value)), &seconds))
        return ignore_parameter(self, field, "run_timeout",
                                ", which is not a time such as 2.5 or 500ms,");
    self->config->run_timeout_us =
        (td_config_number){.value = (uint64_t)(seconds * 1e6), .is_given = true};
    return TD_OK;
}

/* ---- The parameters of Triton's FIL back end that bear on answers ---- */

static td_status read_fil_flag(reader *self, const td_pbtxt *field, td_string name, td_string value,
                               bool *flag) {
    *flag = td_text_is_like(value, "true") || td_text_is(value, "1");
    if (*flag || td_text_is_like(value, "false") || td_text_is(value, "0"))
        return TD_OK;
    return td_fail(self->error, TD_INVALID, "line %zu: %.*s should be true or false", field->line,
                   TD_QUOTE(name));
}

static td_status read_fil_type(reader *self, const td_pbtxt *field, td_string value) {
    static const char *const files[][2] = {{"xgboost_json", "xgboost.json"},
                                           {"xgboost_ubj", "xgboost.ubj"},
                                           {"xgboost", "xgboost.model"},
                                           {"lightgbm", "model.txt"}};
    for (size_t i = 0; i < TD_COUNT_OF(files); i++) {
        if (td_text_is_like(value, files[i][0])) {
            self->fil_filename = files[i][1];
            return TD_OK;
        }
    }
    return td_fail(self->error, TD_UNSUPPORTED,
                   "line %zu: model_type '%.*s' is not supported; save the model from XGBoost or "
                   "LightGBM, or export it to ONNX",
                   field->line, TD_QUOTE(value));
}

/* TD_NOT_FOUND, with no message, for any other parameter. `value` is terminated. */
static td_status read_fil_parameter(reader *self, const td_pbtxt *field, td_string name,
                                    td_string value) {
    td_class_output *classes = &self->config->classes;
    if (td_text_is_like(name, "model_type"))
        return read_fil_type(self, field, value);
    if (td_text_is_like(name, "is_classifier") || td_text_is_like(name, "output_class"))
        return read_fil_flag(self, field, name, value, &classes->is_classifier);
    if (td_text_is_like(name, "predict_proba"))
        return read_fil_flag(self, field, name, value, &classes->gives_probabilities);
    if (!td_text_is_like(name, "threshold"))
        return TD_NOT_FOUND;
    char *end;
    classes->threshold = strtod(value.data, &end);
    if (value.size && end == value.data + value.size && isfinite(classes->threshold))
        return TD_OK;
    return td_fail(self->error, TD_INVALID, "line %zu: threshold should be a number", field->line);
}

static td_status read_precision(reader *self, const td_pbtxt *field, const char *value) {
    for (td_precision precision = 0; precision < TD_PRECISION_COUNT; precision++) {
        if (td_text_is_like(td_text_trim(td_text(value)), td_precision_name(precision))) {
            self->config->precision = (td_config_number){true, precision};
            return TD_OK;
        }
    }
    return ignore_parameter(self, field, "precision",
                            ", which is none of " TD_PRECISION_CHOICES ",");
}

static td_status read_parameter(reader *self, const rule *how, const td_pbtxt *field,
                                const char *path) {
    (void)how;
    (void)path;
    if (field->value || member_value(field, "value"))
        return expected(self, field, "{ key: \"NAME\" value: { string_value: \"TEXT\" } }");
    const char *key = member_value(field, "key");
    const char *value = member_value(member(field, "value"), "string_value");
    td_string name = td_text_trim(td_text(key));
    td_status for_fil = self->is_fil
                            ? read_fil_parameter(self, field, name, td_text_trim(td_text(value)))
                            : TD_NOT_FOUND;
    if (for_fil != TD_NOT_FOUND)
        return for_fil;
    if (td_text_is_like(name, "max_batch_tokens") || td_text_is_like(name, "max-batch-tokens"))
        return read_batch_tokens(self, field, value);
    if (td_text_is_like(name, "run_timeout") || td_text_is_like(name, "run-timeout"))
        return read_run_timeout(self, field, value);
    if (value && (td_text_is_like(name, "onnx_file") || td_text_is_like(name, "onnx-file"))) {
        self->config->onnx_file = value;
        return TD_OK;
    }
    if (td_text_is_like(name, "precision"))
        return read_precision(self, field, value);
    bool is_labels = td_text_is_like(name, "labels");
    td_setting setting = td_setting_named(name);
    if (!is_labels && setting == TD_SETTING_COUNT)
        return ignore_parameter(self, field, key, "");
    if (!value || !td_text_trim(td_text(value)).size)
        return ignore_parameter(self, field, key, ", which has no string_value,");
    if (is_labels)
        return names_label_file(self, value)
                   ? add_labels(self, NULL, value)
                   : ignore_parameter(self, field, key,
                                      ", which is no file in the model's folder,");
    return read_setting(self, field, key, setting, value);
}

/* For a message that is read later, beside the model: only its unknown members matter here. */
static td_status read_later(reader *self, const rule *how, const td_pbtxt *field,
                            const char *path) {
    (void)how;
    return field->value ? warn_ignored(self, field->line, path, NULL)
                        : read_members(self, field->members, path);
}

static td_status read_platform(reader *self, const rule *how, const td_pbtxt *field,
                               const char *path) {
    (void)how;
    return self->config->is_ensemble ? TD_OK : warn_ignored(self, field->line, path, NULL);
}

#define AT(name) offsetof(td_model_config, name)
#define QUEUE_POLICY "dynamic_batching.default_queue_policy"

static const rule rules[] = {
    {"name", read_text, AT(name), 0},
    {"default_model_filename", read_text, AT(model_filename), 0},
    {"max_batch_size", read_number, AT(max_batch), INT32_MAX},
    {"version_policy", read_message, 0, 0},
    {"version_policy.all", read_presence, AT(all_versions), 0},
    {"version_policy.latest", read_message, 0, 0},
    {"version_policy.latest.num_versions", read_number, AT(latest_versions), UINT32_MAX},
    {"version_policy.specific", read_message, 0, 0},
    {"version_policy.specific.versions", read_version, 0, INT64_MAX},
    {"platform", read_platform, 0, 0},
    {"input", read_later, 0, 0},
    {"input.name", NULL, 0, 0},
    {"input.data_type", NULL, 0, 0},
    {"input.dims", NULL, 0, 0},
    {"input.reshape", NULL, 0, 0},
    {"input.format", NULL, 0, 0},
    {"input.optional", NULL, 0, 0},
    {"output", read_output, 0, 0},
    {"output.name", NULL, 0, 0},
    {"output.data_type", NULL, 0, 0},
    {"output.dims", NULL, 0, 0},
    {"output.reshape", NULL, 0, 0},
    {"output.label_filename", NULL, 0, 0},
    {"parameters", read_parameter, 0, 0},
    {"dynamic_batching", read_message, 0, 0},
    {"dynamic_batching.max_queue_delay_microseconds", read_number, AT(max_delay_us), LONGEST_US},
    {"dynamic_batching.priority_levels", read_number, AT(priority_levels), SIZE_MAX},
    {"dynamic_batching.default_priority_level", read_number, AT(default_priority), SIZE_MAX},
    {"dynamic_batching.preferred_batch_size", NULL, 0, 0},
    {"dynamic_batching.priority_queue_policy", NULL, 0, 0},
    {QUEUE_POLICY, read_message, 0, 0},
    {QUEUE_POLICY ".timeout_action", NULL, 0, 0},
    {QUEUE_POLICY ".allow_timeout_override", NULL, 0, 0},
    {QUEUE_POLICY ".max_queue_size", read_number, AT(max_queue), UINT32_MAX},
    {QUEUE_POLICY ".default_timeout_microseconds", read_number, AT(timeout_us), LONGEST_US},
    {"sequence_batching", read_message, 0, 0},
    {"sequence_batching.max_sequence_idle_microseconds", read_number, AT(sequence_idle_us),
     LONGEST_US},
    {"sequence_batching.state", NULL, 0, 0},
    {"sequence_batching.control_input", NULL, 0, 0},
    {"instance_group", read_later, 0, 0},
    {"instance_group.name", NULL, 0, 0},
    {"instance_group.kind", NULL, 0, 0},
    {"instance_group.count", NULL, 0, 0},
    {"model_warmup", NULL, 0, 0},
    {"response_cache", NULL, 0, 0},
    {"ensemble_scheduling", read_message, 0, 0},
    {"ensemble_scheduling.step", NULL, 0, 0},
};

static td_status read_field(reader *self, const td_pbtxt *field, const char *path) {
    td_suggestion suggestion = {.typed = path};
    for (const rule *how = rules; how < rules + TD_COUNT_OF(rules); how++) {
        if (strcmp(how->path, path) == 0)
            return how->read ? how->read(self, how, field, path) : TD_OK;
        td_suggestion_consider(&suggestion, how->path);
    }
    /* Triton's other fields have names that are near ours, so only a slip is worth a hint. */
    return warn_ignored(self, field->line, path, suggestion.distance <= 1 ? suggestion.best : NULL);
}

static td_status read_members(reader *self, const td_pbtxt *fields, const char *parent) {
    size_t warnings_before = self->warning_count;
    for (const td_pbtxt *field = fields, *previous = NULL; field; field = field->next) {
        /* The items of a list share their name, and an ignored list gets one warning. */
        if (previous && previous->name == field->name && field->value &&
            self->warning_count > warnings_before)
            continue;
        char path[192];
        snprintf(path, sizeof path, "%s%s%s", parent, *parent ? "." : "", field->name);
        warnings_before = self->warning_count;
        TD_TRY(read_field(self, field, path));
        previous = field;
    }
    return TD_OK;
}

static td_status read_fields(const td_pbtxt *fields, const char *folder, td_pool *pool,
                             td_model_config *config, td_error *error) {
    *config = (td_model_config){.root.members = fields,
                                .folder = folder,
                                .is_ensemble = find(fields, "ensemble_scheduling") != NULL};
    const td_pbtxt *backend = find(fields, "backend");
    bool names_backend = backend || find(fields, "platform");
    reader self = {config,
                   folder,
                   names_backend,
                   pool,
                   error,
                   &config->warnings,
                   .is_fil = backend && td_text_is_like(td_text(backend->value), "fil")};
    config->classes.threshold = 0.5;
    TD_TRY(read_members(&self, fields, ""));
    if (!config->model_filename)
        config->model_filename = self.fil_filename;
    config->no_batch_axis = config->max_batch.is_given && config->max_batch.value == 0;
    return TD_OK;
}

td_status td_model_config_parse(td_string text, const char *folder, td_pool *pool,
                                td_model_config *config, td_error *error) {
    const td_pbtxt *fields;
    TD_TRY(td_pbtxt_parse(text, pool, &fields, error));
    return read_fields(fields, folder, pool, config, error);
}

td_status td_model_config_read(const char *folder, td_pool *pool, td_model_config *config,
                               td_error *error) {
    const char *path = td_pool_format(pool, "%s/" TD_CONFIG_NAME, folder);
    if (!path)
        return td_fail_memory(error);
    char *text;
    size_t size;
    td_status status = td_file_read(path, TD_MAX_CONFIG_BYTES, pool, &text, &size, error);
    if (status != TD_OK)
        return status == TD_NOT_FOUND ? TD_OK : status;
    status = td_model_config_parse((td_string){text, size}, folder, pool, config, error);
    if (status != TD_OK)
        td_error_prefix(error, "%s", path);
    return status;
}

td_status td_model_config_parse_json(td_string text, const char *folder, td_pool *pool,
                                     td_model_config *config, td_error *error) {
    const td_pbtxt *fields;
    TD_TRY(td_config_from_json(text, pool, &fields, error));
    return read_fields(fields, folder, pool, config, error);
}

td_status td_config_forgive(const td_model_config *config, const td_pbtxt *field, td_status status,
                            const td_error *error) {
    if (status == TD_OK || status == TD_NO_MEMORY)
        return status;
    td_log(TD_LOG_WARNING, "%s/" TD_CONFIG_NAME ": line %zu: %s is ignored: %s", config->folder,
           field->line, field->name, error->message);
    return TD_OK;
}
