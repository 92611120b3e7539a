/* The JSON of a tokenizer.json. cJSON will not do: it cuts strings at \u0000, its tree of a large
 * vocabulary is ten times the file, and it rounds scores otherwise than `tokenizers` does, which
 * would break ties between Unigram pieces differently. One thread at a time. */
#ifndef TD_MEDIA_TEXT_TOKENISER_JSON_H
#define TD_MEDIA_TEXT_TOKENISER_JSON_H

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

typedef enum td_setting_kind {
    TD_SETTING_NULL,
    TD_SETTING_BOOL,
    TD_SETTING_NUMBER,
    TD_SETTING_STRING,
    TD_SETTING_ARRAY,
    TD_SETTING_OBJECT,
} td_setting_kind;

/* A JSON value. Strings are UTF-8, and lie in the file's text or in the pool. */
typedef struct td_setting {
    td_setting_kind kind;
    td_string key;
    td_string text; /* A string's value, or the source of an array or object. */
    double number;  /* 0 or 1 for a bool. */
    size_t count;   /* Of items or members. */
    const struct td_setting *first, *next;
} td_setting;

/* Checks all of `json`, but makes no nodes below a member called "vocab" or "merges". */
td_status td_json_settings_parse(td_string json, td_pool *pool, td_setting *root, td_error *error);

/* Gives each item or member of such a table to `visit`. It lasts only for that call. */
typedef td_status td_setting_visitor(void *context, const td_setting *item, td_error *error);
td_status td_setting_each(const td_setting *table, td_setting_visitor *visit, void *context,
                          td_error *error);

/* NULL if the member is absent or null, or `object` is NULL or not an object. */
const td_setting *td_setting_member(const td_setting *object, const char *key);
/* Fails unless the member is there, and of that kind. */
td_status td_setting_require(const td_setting *object, const char *key, td_setting_kind kind,
                             const td_setting **member, td_error *error);

/* These leave `*value` alone if the member is absent or null. */
td_status td_setting_flag(const td_setting *object, const char *key, bool *value, td_error *error);
td_status td_setting_text(const td_setting *object, const char *key, td_string *value,
                          td_error *error);
td_status td_setting_index(const td_setting *object, const char *key, int32_t *value,
                           td_error *error);
/* False unless it is a whole number from 0 to INT32_MAX. Takes NULL. */
bool td_setting_to_index(const td_setting *setting, int32_t *value);

/* The row of `table` that `name` names; each row starts with its name, a `const char *`. Otherwise
 * NULL, with TD_UNSUPPORTED and a message that lists the rows. */
const void *td_setting_row(td_string name, const char *what, const void *table, size_t count,
                           size_t row_bytes, td_error *error);
#define TD_SETTING_ROW(name, what, table, error)                                                   \
    td_setting_row(name, what, table, TD_COUNT_OF(table), sizeof((table)[0]), error)

/* Gives `visit` the component, or each that its Sequences list under `list_key`. Takes NULL. */
typedef td_status td_component_visitor(void *context, td_string type, const td_setting *component,
                                       td_error *error);
td_status td_setting_components(const td_setting *component, const char *list_key,
                                td_component_visitor *visit, void *context, td_error *error);

#endif
