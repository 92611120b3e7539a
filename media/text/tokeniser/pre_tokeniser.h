/* The steps that split a text into words. Once loaded, any thread may use them. */
#ifndef TD_MEDIA_TEXT_TOKENISER_PRE_TOKENISER_H
#define TD_MEDIA_TEXT_TOKENISER_PRE_TOKENISER_H

#include "media/text/tokeniser/model.h"
#include "media/text/tokeniser/tokeniser.h"

/* A zeroed struct may be freed. */
typedef struct td_pre_tokeniser {
    struct td_pre_tokeniser_step *steps;
    size_t count;
    /* A text that is cut between something visible and a space gives the same words in two parts.
     */
    bool works_in_parts;
    bool needs_offsets; /* Even for ids alone. */
} td_pre_tokeniser;

/* `settings` may be NULL. Most of it lives in `pool`. */
td_status td_pre_tokeniser_load(td_pre_tokeniser *pre_tokeniser, const td_setting *settings,
                                const td_tokeniser_options *options, td_pool *pool,
                                td_error *error);
void td_pre_tokeniser_free(td_pre_tokeniser *pre_tokeniser);
/* What it holds outside the pool. */
size_t td_pre_tokeniser_bytes(const td_pre_tokeniser *pre_tokeniser);

/* Gives each word of `piece`, which is not empty, to `model` as it is found, until the job has
 * enough tokens. */
td_status td_pre_tokenise(const td_pre_tokeniser *pre_tokeniser, const td_token_model *model,
                          const td_piece *piece, td_token_job *job);

#endif
