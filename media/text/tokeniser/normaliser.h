/* The steps that tidy a text before it is split. Once loaded, any thread may use them. */
#ifndef TD_MEDIA_TEXT_TOKENISER_NORMALISER_H
#define TD_MEDIA_TEXT_TOKENISER_NORMALISER_H

#include "media/text/tokeniser/job.h"
#include "media/text/tokeniser/json.h"
#include "media/text/tokeniser/tokeniser.h"

/* A zeroed struct may be freed. */
typedef struct td_normaliser {
    struct td_normaliser_step *steps;
    size_t count;
} td_normaliser;

/* `settings` may be NULL. Most of it lives in `pool`. */
td_status td_normaliser_load(td_normaliser *normaliser, const td_setting *settings,
                             const td_tokeniser_options *options, td_pool *pool, td_error *error);
void td_normaliser_free(td_normaliser *normaliser);
/* What it holds outside the pool. */
size_t td_normaliser_bytes(const td_normaliser *normaliser);

/* Whether a text that is cut before a space, which is a grapheme by itself, gives the same in two
 * parts as whole, the second still starting with a space. */
bool td_normaliser_works_in_parts(const td_normaliser *normaliser, bool with_offsets);

/* The new piece may be empty, and lasts until the job's next call. */
td_status td_normalise(const td_normaliser *normaliser, td_piece *piece, td_token_job *job);

#endif
