#include "media/text/tokeniser/job.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "media/text/tokeniser/byte_level.h"

/* Real tokenisers lengthen a text 11 times at the worst, and take some 30 steps for a byte. */
enum { MAX_GROWTH = 64, SPARE_BYTES = 1 << 16, MAX_BYTES = 1 << 30 };
enum { STEPS_PER_BYTE = 512, SPARE_STEPS = 1 << 22 };

void td_token_job_init(td_token_job *job, size_t size, td_error *error) {
    *job = (td_token_job){
        .error = error,
        .enough = SIZE_MAX,
        .max_bytes = TD_MIN((uint64_t)size * MAX_GROWTH + SPARE_BYTES, MAX_BYTES),
        .patience = (uint64_t)size * STEPS_PER_BYTE + SPARE_STEPS,
    };
}

void td_token_job_free(td_token_job *job) {
    td_buffer_free(&job->ids);
    td_buffer_free(&job->places);
    td_buffer_free(&job->spans);
    for (size_t i = 0; i < 2; i++) {
        td_rewriter_free(&job->normalised[i]);
        td_buffer_free(&job->scratch[i]);
    }
    for (size_t i = 0; i < TD_MAX_STEPS; i++)
        if (job->pre_tokenised[i].limit)
            td_rewriter_free(&job->pre_tokenised[i]);
    pcre2_match_data_free(job->match);
    pcre2_match_context_free(job->match_context);
}

td_status td_token_job_spend(td_token_job *job, size_t steps) {
    if (steps > job->patience)
        return td_fail(job->error, TD_OVER_LIMIT,
                       "the tokeniser's patterns take over %d steps a byte on this text",
                       STEPS_PER_BYTE);
    job->patience -= steps;
    return TD_OK;
}

static bool is_trimmed(int32_t code) {
    return code == td_byte_character(' ') || td_char_classes(code) & TD_CHAR_SPACE;
}

td_status td_token_job_place(td_token_job *job, const td_piece *word, size_t start, size_t end,
                             td_string spelling) {
    td_token_place *place = td_scratch_extend(&job->places, sizeof *place);
    if (!place)
        return td_fail_memory(job->error);
    /* BPE's byte fallback counts the bytes of an affix too, and so may run past the word. */
    size_t last = word->text.size - 1;
    td_span span = {word->spans[TD_MIN(start, last)].start, word->spans[TD_MIN(end - 1, last)].end};
    *place = (td_token_place){.span = span, .word = job->word};
    if (!job->counts_spaces)
        return TD_OK;
    for (size_t at = 0; at < spelling.size && is_trimmed(td_utf8_next(spelling.data, &at));)
        place->leading_spaces++;
    for (size_t at = spelling.size; at && is_trimmed(td_utf8_previous(spelling.data, &at));)
        place->trailing_spaces++;
    return TD_OK;
}
