/* A tokeniser's parts, and a text's way through them:
 *
 *   raw added tokens -> normaliser -> normalised added tokens -> pre-tokeniser -> model
 *
 * Each hands on a piece as soon as it has one, so the work can stop when there are tokens enough.
 */
#ifndef TD_MEDIA_TEXT_TOKENISER_PIPELINE_H
#define TD_MEDIA_TEXT_TOKENISER_PIPELINE_H

#include "media/text/tokeniser/added_tokens.h"
#include "media/text/tokeniser/post_processor.h"
#include "media/text/tokeniser/pre_tokeniser.h"

struct td_tokeniser {
    td_pool pool;
    td_added_tokens added;
    td_normaliser normaliser;
    td_pre_tokeniser pre_tokeniser;
    td_token_model model;
    td_post_processor post_processor;
};

/* Adds the tokens of `text`, which is UTF-8, to a new job: all, or at least `job->enough`. */
td_status td_pipeline_run(const td_tokeniser *tokeniser, td_string text, td_token_job *job);

#endif
