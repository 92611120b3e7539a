/* Tokens that are found in the text as they are written, before it is split into words. Once
 * loaded, any thread may use them. */
#ifndef TD_MEDIA_TEXT_TOKENISER_ADDED_TOKENS_H
#define TD_MEDIA_TEXT_TOKENISER_ADDED_TOKENS_H

#include "media/text/tokeniser/model.h"
#include "media/text/tokeniser/normaliser.h"

/* Those that are sought in the raw text, or those that are sought once it is normalised. */
typedef struct td_added_set {
    td_vocabulary patterns; /* Its ids are indices of `tokens`. */
    const struct td_added_token *tokens;
    bool starts_with[256];
} td_added_set;

/* A zeroed struct may be freed. */
typedef struct td_added_tokens {
    td_added_set raw, normalised;
    td_vocabulary beyond_model; /* The texts of those that the model lacks, by id. */
    /* No normalised token reaches over a cut between something visible and a space. */
    bool works_in_parts;
} td_added_tokens;

/* `list` may be NULL. Part of it lives in `pool`. */
td_status td_added_tokens_load(td_added_tokens *added, const td_setting *list,
                               const td_token_model *model, const td_normaliser *normaliser,
                               td_pool *pool, td_error *error);
void td_added_tokens_free(td_added_tokens *added);
/* What it holds outside the pool. */
size_t td_added_tokens_bytes(const td_added_tokens *added);

/* Zeroed before the first search. */
typedef struct td_added_match {
    int32_t id;        /* TD_NO_TOKEN when there are no more; `start` is then the text's end. */
    size_t start, end; /* With the spaces that it strips. */
    size_t resume;
} td_added_match;

/* Moves `match` on to the next: the leftmost, and of those the longest. */
void td_added_set_next(const td_added_set *set, td_string text, td_added_match *match);

#endif
