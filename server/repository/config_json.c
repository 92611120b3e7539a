#include "server/repository/config_json.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "api/json/reader.h"
#include "api/json/writer.h"

typedef enum form { SINGLE, LIST, MAP } form;

/* What the text format does not show of a field. Others are left out of the JSON. */
typedef struct known_field {
    const char *name;
    form form;
    bool is_flag;
} known_field;

#define ONE(name)                                                                                  \
    { name, SINGLE, false }
#define FLAG(name)                                                                                 \
    { name, SINGLE, true }
#define MANY(name)                                                                                 \
    { name, LIST, false }
#define KEYED(name)                                                                                \
    { name, MAP, false }

/* clang-format off */
static const known_field known_fields[] = {
    KEYED("parameters"), ONE("string_value"), ONE("default_model_filename"),
    ONE("version_policy"), ONE("all"), ONE("latest"), ONE("num_versions"), ONE("specific"),
    MANY("versions"),
    ONE("response_cache"), FLAG("enable"),
    MANY("model_warmup"), ONE("name"), ONE("batch_size"), ONE("count"), KEYED("inputs"),
    ONE("data_type"), MANY("dims"), FLAG("zero_data"), FLAG("random_data"), ONE("input_data_file"),
    ONE("ensemble_scheduling"), MANY("step"), ONE("model_name"), ONE("model_version"),
    KEYED("input_map"), KEYED("output_map"),
    MANY("preferred_batch_size"), KEYED("priority_queue_policy"), ONE("timeout_action"),
    ONE("default_timeout_microseconds"), FLAG("allow_timeout_override"), ONE("max_queue_size"),
    MANY("state"), ONE("input_name"), ONE("output_name"), MANY("initial_state"), ONE("data_file"),
    MANY("control_input"), MANY("control"), ONE("kind"), MANY("int32_false_true"),
    MANY("fp32_false_true"), {"bool_false_true", LIST, true},
};
/* clang-format on */

static const known_field *find_known(const char *name) {
    for (size_t i = 0; i < TD_COUNT_OF(known_fields); i++)
        if (strcmp(known_fields[i].name, name) == 0)
            return &known_fields[i];
    return NULL;
}

/* ---- Writing ---- */

static void write_message(td_buffer *out, const td_pbtxt *message);

static void write_word(td_buffer *out, const td_pbtxt *field) {
    uint64_t whole;
    char *end;
    double real = strtod(field->value, &end);
    bool is_text = field->is_quoted && strcmp(field->name, "dims") != 0 &&
                   strcmp(field->name, "model_version") != 0;
    if (!is_text && td_pbtxt_unsigned(field, &whole))
        td_buffer_format(out, "%" PRIu64, whole);
    else if (!is_text && end > field->value && !*end && isfinite(real))
        td_buffer_format(out, "%.17g", real);
    else
        td_json_text(out, field->value);
}

static void write_value(td_buffer *out, const known_field *known, const td_pbtxt *field) {
    if (!field || !field->value)
        write_message(out, field);
    else if (known->is_flag)
        td_buffer_text(out, td_pbtxt_is_true(field) ? "true" : "false");
    else
        write_word(out, field);
    TD_WRITE(out, ",");
}

static void write_member(td_buffer *out, const td_pbtxt *message, const known_field *known) {
    const td_pbtxt *first = td_pbtxt_member(message, known->name);
    if (!first)
        return;
    td_buffer_format(out, "\"%s\":", known->name);
    if (known->form == SINGLE) {
        write_value(out, known, first);
        return;
    }
    td_buffer_text(out, known->form == MAP ? "{" : "[");
    TD_PBTXT_EACH (item, message, known->name) {
        if (known->form == MAP) {
            td_json_string(out, td_text(td_pbtxt_value(item, "key")));
            TD_WRITE(out, ":");
        }
        write_value(out, known, known->form == MAP ? td_pbtxt_member(item, "value") : item);
    }
    td_json_close(out, known->form == MAP ? '}' : ']');
    TD_WRITE(out, ",");
}

static void write_message(td_buffer *out, const td_pbtxt *message) {
    TD_WRITE(out, "{");
    for (size_t i = 0; i < TD_COUNT_OF(known_fields); i++)
        write_member(out, message, &known_fields[i]);
    td_json_close(out, '}');
}

/* `names` ends with NULL. Gives NULL when memory is short. */
static const char *members_text(const td_pbtxt *message, const char *const *names, const char *more,
                                td_pool *pool) {
    td_buffer out = {0};
    for (; *names; names++)
        write_member(&out, message, find_known(*names));
    const char *text =
        out.failed ? NULL : td_pool_format(pool, "%s%s", out.size ? out.data : "", more);
    td_buffer_free(&out);
    return text;
}

td_status td_config_to_json(const td_pbtxt *root, td_pool *pool, td_written_config *written,
                            td_error *error) {
    static const char *const top[] = {"parameters",   "default_model_filename", "version_policy",
                                      "model_warmup", "ensemble_scheduling",    NULL};
    static const char *const dynamic[] = {"preferred_batch_size", "priority_queue_policy", NULL};
    static const char *const sequence[] = {"state", "control_input", NULL};
    const td_pbtxt *batching = td_pbtxt_member(root, "dynamic_batching");
    bool caches =
        td_pbtxt_is_true(td_pbtxt_member(td_pbtxt_member(root, "response_cache"), "enable"));
    bool prefers = td_pbtxt_member(batching, "preferred_batch_size");
    *written = (td_written_config){
        members_text(root, top, caches ? "\"response_cache\":{\"enable\":true}," : "", pool),
        members_text(batching, dynamic, prefers ? "" : "\"preferred_batch_size\":[],", pool),
        members_text(td_pbtxt_member(root, "sequence_batching"), sequence, "", pool)};
    return written->top && written->dynamic_batching && written->sequence_batching
               ? TD_OK
               : td_fail_memory(error);
}

/* ---- Reading. These give false when memory is short. ---- */

static bool read_object(const cJSON *object, td_pool *pool, const td_pbtxt **tail);

static td_pbtxt *append(const char *name, td_pool *pool, const td_pbtxt ***tail) {
    td_pbtxt *field = td_pool_copy(pool, &(td_pbtxt){name, .line = 1}, 1, sizeof *field);
    if (field) {
        **tail = field;
        *tail = &field->next;
    }
    return field;
}

static bool read_value(const char *name, const cJSON *value, td_pool *pool,
                       const td_pbtxt ***tail) {
    const cJSON *item;
    if (cJSON_IsArray(value) || cJSON_IsNull(value)) {
        cJSON_ArrayForEach(item, value) {
            if (!read_value(name, item, pool, tail))
                return false;
        }
        return true;
    }
    td_pbtxt *field = append(name, pool, tail);
    if (!field || cJSON_IsObject(value))
        return field && read_object(value, pool, &field->members);
    field->is_quoted = cJSON_IsString(value);
    field->value = field->is_quoted      ? td_pool_format(pool, "%s", value->valuestring)
                   : cJSON_IsBool(value) ? cJSON_IsTrue(value) ? "true" : "false"
                                         : td_pool_format(pool, "%.17g", value->valuedouble);
    return field->value != NULL;
}

static bool read_map(const char *name, const cJSON *map, td_pool *pool, const td_pbtxt ***tail) {
    const cJSON *item;
    cJSON_ArrayForEach(item, map) {
        td_pbtxt *entry = append(name, pool, tail);
        if (!entry)
            return false;
        const td_pbtxt **members = &entry->members;
        td_pbtxt *key = append("key", pool, &members);
        if (!key || !(key->value = td_pool_format(pool, "%s", item->string)) ||
            !read_value("value", item, pool, &members))
            return false;
    }
    return true;
}

/* Protobuf's JSON may spell max_batch_size as maxBatchSize. */
static const char *field_name(const char *written, td_pool *pool) {
    char *name = td_pool_alloc(pool, strlen(written) + 1, 2);
    for (char *at = name; name && *written; written++) {
        if (isupper((unsigned char)*written))
            *at++ = '_';
        *at++ = (char)tolower((unsigned char)*written);
    }
    return name;
}

static bool read_object(const cJSON *object, td_pool *pool, const td_pbtxt **tail) {
    const cJSON *member;
    cJSON_ArrayForEach(member, object) {
        const char *name = field_name(member->string, pool);
        if (!name)
            return false;
        const known_field *known = find_known(name);
        bool is_map = known && known->form == MAP && cJSON_IsObject(member);
        if (!(is_map ? read_map : read_value)(name, member, pool, &tail))
            return false;
    }
    return true;
}

td_status td_config_from_json(td_string text, td_pool *pool, const td_pbtxt **fields,
                              td_error *error) {
    td_envelope envelope;
    td_json_limits limits = {.envelope_bytes = text.size + 1, .depth = 32};
    *fields = NULL;
    TD_TRY(td_envelope_parse(&envelope, text, &(td_lifted_key){0}, &limits, error));
    bool is_read = read_object(envelope.root, pool, fields);
    td_envelope_free(&envelope);
    return is_read ? TD_OK : td_fail_memory(error);
}
