/* What turns a word into tokens. Once loaded, any thread may use it. */
#ifndef TD_MEDIA_TEXT_TOKENISER_MODEL_H
#define TD_MEDIA_TEXT_TOKENISER_MODEL_H

#include "media/text/tokeniser/job.h"
#include "media/text/tokeniser/json.h"
#include "media/text/tokeniser/vocabulary.h"

typedef struct td_token_model td_token_model;

typedef struct td_token_model_kind {
    /* Fills the vocabulary, and makes `state` in `pool`. */
    td_status (*load)(td_token_model *model, const td_setting *settings, td_pool *pool,
                      td_error *error);
    /* Adds the tokens of a word, which is not empty, to the job. */
    td_status (*encode)(const td_token_model *model, const td_piece *word, td_token_job *job);
} td_token_model_kind;

extern const td_token_model_kind td_word_piece, td_bpe, td_unigram;

struct td_token_model {
    const td_token_model_kind *kind;
    td_vocabulary vocabulary; /* The owner frees it, whether or not loading succeeds. */
    size_t token_count;       /* Added tokens are numbered on from here. */
    int32_t unknown;          /* Or TD_NO_TOKEN. */
    const void *state;
};

td_status td_token_model_load(td_token_model *model, const td_setting *settings, td_pool *pool,
                              td_error *error);

/* The rest is for the kinds. */

enum { TD_MAX_AFFIX_BYTES = 32 };

/* Reads a "vocab" that maps tokens to ids. */
td_status td_token_model_load_ids(td_token_model *model, const td_setting *settings,
                                  td_error *error);
/* Reads a prefix or suffix into `pool`. `*affix` holds the default. */
td_status td_token_model_load_affix(const td_setting *settings, const char *key, td_pool *pool,
                                    td_string *affix, td_error *error);
/* Where "byte_fallback" is on, the ids of <0x00> to <0xFF>, or TD_NO_TOKEN; otherwise NULL. */
td_status td_token_model_load_bytes(const td_token_model *model, const td_setting *settings,
                                    td_pool *pool, const int32_t **byte_ids, td_error *error);
/* Whether there is a token for every byte of `text`. */
bool td_has_byte_tokens(const int32_t *byte_ids, td_string text);
td_status td_fail_without_unknown(td_error *error);

static inline td_status td_token_model_add(const td_token_model *model, int32_t id,
                                           const td_piece *word, size_t start, size_t end,
                                           td_token_job *job) {
    td_string spelling =
        job->counts_spaces ? td_vocabulary_text(&model->vocabulary, id) : (td_string){0};
    return td_token_job_add(job, id, word, start, end, spelling);
}

#endif
