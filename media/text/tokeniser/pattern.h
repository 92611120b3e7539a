/* What a Split or a Replace looks for: a string, or a regular expression. Once loaded, any thread
 * may search with it. */
#ifndef TD_MEDIA_TEXT_TOKENISER_PATTERN_H
#define TD_MEDIA_TEXT_TOKENISER_PATTERN_H

#include "media/text/tokeniser/job.h"
#include "media/text/tokeniser/json.h"

/* A zeroed struct may be freed. */
typedef struct td_pattern {
    td_string literal;
    struct pcre2_real_code_8 *code;
} td_pattern;

/* From the member "pattern" of `component`. A literal is copied to `pool`. */
td_status td_pattern_load(td_pattern *pattern, const td_setting *component, td_pool *pool,
                          td_error *error);
void td_pattern_free(td_pattern *pattern);
size_t td_pattern_bytes(const td_pattern *pattern);

/* Zeroed before the first search. */
typedef struct td_pattern_match {
    size_t start, end;
    bool is_found;
} td_pattern_match;

/* Moves `match` on to the next. An empty one never touches the one before. */
td_status td_pattern_next(const td_pattern *pattern, td_string text, td_pattern_match *match,
                          td_token_job *job);

#endif
