/* Reads the JSON bodies of the text APIs. Texts stay where they lie, out of cJSON's sight, so a
 * NUL in one is a character like any other. Any thread. */
#ifndef TD_API_TEXT_BODY_H
#define TD_API_TEXT_BODY_H

#include "api/core/exchange.h"
#include "api/core/texts.h"
#include "api/json/reader.h"

#define TD_TEXT_KIND(name) (1u << TD_TEXT_##name)
#define TD_ANY_TEXT_KIND (~0u)

/* The model that a request names, in its body or else its query; "" if none. It may inflate the
 * body, and takes time in step with it. */
td_status td_text_body_model(const td_http_request *http, const td_api_limits *limits,
                             td_pool *pool, const char **name, td_error *error);

/* ---- The rest is private to api/. ---- */

typedef struct td_text_body {
    td_request *request;
    const td_text_info *model;
    td_envelope envelope;
    td_error *error;
} td_text_body;

/* Parses the body, opens the request's texts, sets the options that all of these APIs share, and
 * calls `read`. `texts->form` has `form_bytes` of zeros by then. */
td_status td_text_body_read(td_request *request, td_status (*read)(td_text_body *body),
                            size_t form_bytes, td_error *error);

/* An option, at the top or in "parameters". NULL if it is absent or null. */
const cJSON *td_body_option(const td_text_body *body, const char *name);
/* These leave `*value` as it is if the option is absent. A count is from 1 to `most`. */
td_status td_body_flag(const td_text_body *body, const char *name, bool *value);
td_status td_body_count(const td_text_body *body, const char *name, size_t most, size_t *value);

/* The JSON of a member that holds texts; `data` is NULL if it is absent. The second insists. */
td_string td_body_find(const td_text_body *body, const char *name);
td_status td_body_require(const td_text_body *body, const char *name, td_string *json);

/* These take such JSON, or a part of it. */

td_status td_body_string(const td_text_body *body, td_string json, td_string *text);
/* The JSON of a member of an object, which must have it. */
td_status td_body_member(const td_text_body *body, td_string object, const char *name,
                         td_string *json);

typedef td_status td_element_fn(const td_text_body *body, td_string json, void *context);
td_status td_body_each(const td_text_body *body, td_string list, td_element_fn *visit,
                       void *context);
typedef td_status td_member_fn(const td_text_body *body, td_string key, td_string json,
                               void *context);
td_status td_body_each_member(const td_text_body *body, td_string object, td_member_fn *visit,
                              void *context);

#endif
