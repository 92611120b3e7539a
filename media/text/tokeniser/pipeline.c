#include "media/text/tokeniser/pipeline.h"

/* A long text is normalised in parts of about this size, where that gives the same result. They
 * stay in the cache, and those after a cut are never looked at. */
enum { PART_BYTES = 1024 };

static bool needs_offsets(const td_tokeniser *self, const td_token_job *job) {
    return job->has_places || self->pre_tokeniser.needs_offsets;
}

/* The bytes of the caller's text from `start` to `end`. The piece lasts until the next call. */
static td_status take_raw(const td_tokeniser *self, td_string text, size_t start, size_t end,
                          td_piece *piece, td_token_job *job) {
    *piece = (td_piece){{text.data + start, end - start}, NULL, (uint32_t)start};
    if (!needs_offsets(self, job))
        return TD_OK;
    td_span *spans = td_scratch_array(&job->spans, end - start, sizeof *spans);
    if (!spans)
        return td_fail_memory(job->error);
    piece->spans = spans;
    for (size_t at = start; at < end;) {
        td_span span = {(uint32_t)at, (uint32_t)(at + td_utf8_size(text.data[at]))};
        for (; at < span.end; at++)
            *spans++ = span;
    }
    return TD_OK;
}

static td_status add_whole(int32_t id, const td_piece *piece, td_token_job *job) {
    TD_TRY(td_token_job_add(job, id, piece, 0, piece->text.size, piece->text));
    job->word++;
    return TD_OK;
}

static td_status run_normalised(const td_tokeniser *self, const td_piece *piece,
                                td_token_job *job) {
    for (td_added_match match = {0}; !td_token_job_is_done(job);) {
        size_t at = match.end;
        td_added_set_next(&self->added.normalised, piece->text, &match);
        if (at < match.start) {
            td_piece between = td_piece_slice(piece, at, match.start);
            TD_TRY(td_pre_tokenise(&self->pre_tokeniser, &self->model, &between, job));
        }
        if (match.id == TD_NO_TOKEN || td_token_job_is_done(job))
            break;
        td_piece token = td_piece_slice(piece, match.start, match.end);
        TD_TRY(td_token_job_spend(job, token.text.size)); /* Stripped spaces may overlap. */
        TD_TRY(add_whole(match.id, &token, job));
    }
    return TD_OK;
}

/* The first space from `at` that comes after a letter or number and is a grapheme by itself. */
static size_t next_cut(td_string text, size_t at) {
    for (const char *space; at < text.size; at++) {
        if (!(space = memchr(text.data + at, ' ', text.size - at)))
            break;
        at = (size_t)(space - text.data);
        size_t before = at;
        if (td_char_classes(td_utf8_previous(text.data, &before)) &
                (TD_CHAR_LETTER | TD_CHAR_NUMBER) &&
            td_grapheme_end(text, before) == at && td_grapheme_end(text, at) == at + 1)
            return at;
    }
    return text.size;
}

static bool ends_visibly(td_string text) {
    return text.size && !(td_char_classes(td_utf8_before(text.data, text.size)) & TD_CHAR_SPACE);
}

/* The text from `start` on, in which there is no raw added token. */
static td_status run_raw(const td_tokeniser *self, td_string text, size_t start,
                         td_token_job *job) {
    bool works_in_parts = self->pre_tokeniser.works_in_parts && self->added.works_in_parts &&
                          td_normaliser_works_in_parts(&self->normaliser, needs_offsets(self, job));
    for (size_t size = PART_BYTES; start < text.size && !td_token_job_is_done(job);) {
        size_t end = works_in_parts ? next_cut(text, start + size) : text.size;
        td_piece piece;
        TD_TRY(take_raw(self, text, start, end, &piece, job));
        TD_TRY(td_normalise(&self->normaliser, &piece, job));
        /* If the letter became a space, it may belong with the next part. Doubling stays linear. */
        if (end < text.size && !ends_visibly(piece.text)) {
            size = 2 * (end - start);
            continue;
        }
        TD_TRY(run_normalised(self, &piece, job));
        start = end;
        size = PART_BYTES;
    }
    return TD_OK;
}

td_status td_pipeline_run(const td_tokeniser *self, td_string text, td_token_job *job) {
    for (td_added_match match = {0}; !td_token_job_is_done(job);) {
        size_t at = match.end;
        td_added_set_next(&self->added.raw, text, &match);
        TD_TRY(run_raw(self, (td_string){text.data, match.start}, at, job));
        if (match.id == TD_NO_TOKEN || td_token_job_is_done(job))
            break;
        td_piece token;
        TD_TRY(td_token_job_spend(job, match.end - match.start));
        TD_TRY(take_raw(self, text, match.start, match.end, &token, job));
        TD_TRY(add_whole(match.id, &token, job));
    }
    return TD_OK;
}
