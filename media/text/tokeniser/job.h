/* What the tokenising of one text works with, and the tokens that it has made. One thread. */
#ifndef TD_MEDIA_TEXT_TOKENISER_JOB_H
#define TD_MEDIA_TEXT_TOKENISER_JOB_H

#include "media/text/tokeniser/piece.h"

/* Normalisers, and pre-tokenisers, once their Sequences are flattened. */
enum { TD_MAX_STEPS = 16 };

/* Where a token came from. */
typedef struct td_token_place {
    td_span span;
    int32_t word;
    uint32_t leading_spaces, trailing_spaces; /* Characters, for trim_offsets. */
} td_token_place;

typedef struct td_token_job {
    td_error *error;
    bool has_places, counts_spaces;
    size_t enough;     /* Work stops once there are this many tokens. */
    size_t max_bytes;  /* Of any copy of the text. */
    uint64_t patience; /* Steps left for the searches that might take quadratic time. */

    size_t count;
    int32_t word;
    td_buffer ids;    /* int32_t */
    td_buffer places; /* td_token_place */

    /* Memory that is used again for each piece. */
    td_rewriter normalised[2], pre_tokenised[TD_MAX_STEPS];
    td_buffer spans, scratch[2];
    struct pcre2_real_match_data_8 *match;
    struct pcre2_real_match_context_8 *match_context;
} td_token_job;

/* For a text of `size` bytes. */
void td_token_job_init(td_token_job *job, size_t size, td_error *error);
void td_token_job_free(td_token_job *job);

static inline bool td_token_job_is_done(const td_token_job *job) {
    return job->count >= job->enough;
}

/* Takes from `patience`, and fails when there is none left. */
td_status td_token_job_spend(td_token_job *job, size_t steps);

td_status td_token_job_place(td_token_job *job, const td_piece *word, size_t start, size_t end,
                             td_string spelling);

/* Adds a token for the bytes of `word` from `start` to `end`. */
static inline td_status td_token_job_add(td_token_job *job, int32_t id, const td_piece *word,
                                         size_t start, size_t end, td_string spelling) {
    int32_t *slot = td_scratch_extend(&job->ids, sizeof id);
    if (!slot)
        return td_fail_memory(job->error);
    *slot = id;
    job->count++;
    return job->has_places ? td_token_job_place(job, word, start, end, spelling) : TD_OK;
}

/* Takes back the tokens after the first `count`. */
static inline void td_token_job_rewind(td_token_job *job, size_t count) {
    job->count = count;
    job->ids.size = count * sizeof(int32_t);
    job->places.size = job->has_places ? count * sizeof(td_token_place) : 0;
}

#endif
