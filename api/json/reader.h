/* Reads a request's JSON. cJSON parses the envelope, after the values that it must not see have
 * been lifted out: tensor data, which would be slow and large as nodes, and ids, which it would
 * round or cut. Any thread.
 *
 * All text here lies in a request's body, so a NUL and TD_SLACK readable bytes come after it. */
#ifndef TD_API_JSON_READER_H
#define TD_API_JSON_READER_H

#include <cJSON.h>

#include "api/json/limits.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

/* The key of members to lift, and how many brackets are open around them. */
typedef struct td_lifted_key {
    const char *name;
    size_t depth;
} td_lifted_key;

typedef struct td_envelope {
    const cJSON *root; /* An object, in `tree`. */
    struct td_json_tree *tree;
    td_buffer lifted;
} td_envelope;

/* `keys` ends with a zeroed entry. Free the envelope on success only. */
td_status td_envelope_parse(td_envelope *envelope, td_string text, const td_lifted_key *keys,
                            const td_json_limits *limits, td_error *error);
void td_envelope_free(td_envelope *envelope);

/* NULL if the member is absent or null, or `object` is NULL or not an object. */
const cJSON *td_json_member(const cJSON *object, const char *name);

/* The text of a lifted member; `data` is NULL if it is absent or null. Its quotes and brackets
 * pair up and a delimiter follows it, so a scanner needs no other bound. Nothing else is checked.
 */
td_string td_envelope_lifted(const td_envelope *envelope, const cJSON *object, const char *name);
/* The same for a member at hand, with null as its text. `data` is NULL if it was not lifted. */
td_string td_envelope_text(const td_envelope *envelope, const cJSON *member);

static inline const char *td_json_skip_space(const char *at) {
    while (td_is_space(*at))
        at++;
    return at;
}

/* The end of the value that starts at `at`, or NULL if it does not end by `end` or nests more than
 * `depth` deep; `*too_deep`, if given, tells which. */
const char *td_json_skip_value(const char *at, const char *end, size_t depth, bool *too_deep);

/* Reads the string at `*at` and moves past it. The result is in the text, or else in `pool`. */
td_status td_json_read_string(const char **at, const char *end, td_pool *pool, td_string *string,
                              td_error *error);

/* The same for prose, in which half of a surrogate pair, as left by cutting a string in UTF-16,
 * becomes U+FFFD. */
td_status td_json_read_prose(const char **at, const char *end, td_pool *pool, td_string *string,
                             td_error *error);

/* Fails with "expected EXPECTED, but found" and the text at `at`. */
td_status td_json_unexpected(const char *expected, const char *at, const char *end,
                             td_error *error);

#endif
