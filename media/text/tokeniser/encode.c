/* From texts to an encoding: tokenises each, cuts them to length and lays them out. */
#include "media/text/tokeniser/pipeline.h"

enum { MAX_TEXT_BYTES = 256 << 20 };

/* One text, and which of its tokens are kept. */
typedef struct sequence {
    td_string text;
    td_token_job job;
    size_t first, count;
} sequence;

static td_status check_text(td_string text, const char *what, td_error *error) {
    if (text.size > MAX_TEXT_BYTES)
        return td_fail(error, TD_OVER_LIMIT, "%s has %zu bytes, and the limit is %d", what,
                       text.size, MAX_TEXT_BYTES);
    return td_utf8_check(text, what, error);
}

/* Makes all of the text's tokens, or at least `enough`. */
static td_status tokenise(const td_tokeniser *self, sequence *sequence, size_t enough,
                          bool wants_details) {
    td_token_job *job = &sequence->job;
    job->enough = enough;
    job->has_places = wants_details;
    job->counts_spaces = wants_details && self->post_processor.trim_count;
    td_status status = td_pipeline_run(self, sequence->text, job);
    sequence->count = job->count;
    return status;
}

/* Where both texts were stopped early, goes on until it is plain which is longer. */
static td_status find_longer(const td_tokeniser *self, sequence pair[2], bool wants_details) {
    while (td_token_job_is_done(&pair[0].job) && td_token_job_is_done(&pair[1].job)) {
        size_t enough = 2 * TD_MAX(pair[0].count, pair[1].count);
        for (size_t i = 0; i < 2; i++) {
            td_error *error = pair[i].job.error;
            td_token_job_free(&pair[i].job);
            td_token_job_init(&pair[i].job, pair[i].text.size, error);
            TD_TRY(tokenise(self, &pair[i], enough, wants_details));
        }
    }
    return TD_OK;
}

/* The shorter text stays whole if it fits in half the room. Otherwise each gets half, and the
 * longer, or else the second, gets the odd token. */
static void share_room(sequence pair[2], size_t room) {
    sequence *shorter = &pair[pair[0].count > pair[1].count];
    sequence *longer = &pair[pair[0].count <= pair[1].count];
    shorter->count = TD_MIN(shorter->count, room / 2);
    longer->count = room - shorter->count;
}

static td_status cut_to(const td_tokeniser *self, sequence pair[2], bool is_pair, size_t room,
                        const td_encode_options *options, td_error *error) {
    if (is_pair && options->truncates_only_second) {
        if (pair[0].count >= room)
            return td_fail(error, TD_OVER_LIMIT,
                           "the first text leaves no room for the second in %zu tokens",
                           options->max_tokens);
        pair[1].count = room - pair[0].count;
    } else {
        if (room % 2)
            TD_TRY(find_longer(self, pair, options->wants_details));
        share_room(pair, room);
    }
    for (size_t i = 0; options->truncates_left && i < 2; i++)
        pair[i].first = pair[i].job.count - pair[i].count;
    return TD_OK;
}

static void describe(const td_tokeniser *self, const sequence *sequence, int8_t index,
                     const int32_t *ids, td_token_detail *details) {
    const td_token_place *places = (const td_token_place *)sequence->job.places.data;
    for (size_t i = 0; i < sequence->count; i++) {
        const td_token_place *place = &places[sequence->first + i];
        td_span span = td_post_processor_span(&self->post_processor, sequence->text, place, i == 0);
        details[i] = (td_token_detail){span.start, span.end, place->word,
                                       index,      false,    td_tokeniser_token(self, ids[i])};
    }
}

static td_status lay_out(const td_tokeniser *self, const td_template *template,
                         const sequence pair[2], const td_encode_options *options, td_pool *pool,
                         td_encoding *out, td_error *error) {
    const td_template_item *end = template->items + template->count;
    for (const td_template_item *item = template->items; item < end; item++)
        out->count += item->sequence == TD_SPECIAL_ITEM ? !options->omits_special_tokens
                                                        : pair[item->sequence].count;
    out->ids = TD_POOL_NEW(pool, int32_t, out->count);
    out->type_ids = TD_POOL_NEW(pool, int32_t, out->count);
    out->details = options->wants_details ? TD_POOL_NEW(pool, td_token_detail, out->count) : NULL;
    if (!out->ids || !out->type_ids || (options->wants_details && !out->details))
        return td_fail_memory(error);
    size_t at = 0;
    for (const td_template_item *item = template->items; item < end; item++) {
        size_t count = 0;
        if (item->sequence != TD_SPECIAL_ITEM) {
            const sequence *text = &pair[item->sequence];
            if ((count = text->count))
                memcpy(out->ids + at, (const int32_t *)text->job.ids.data + text->first,
                       count * sizeof *out->ids);
            if (out->details)
                describe(self, text, (int8_t)item->sequence, out->ids + at, out->details + at);
        } else if (!options->omits_special_tokens) {
            count = 1;
            out->ids[at] = item->id;
            if (out->details)
                out->details[at] =
                    (td_token_detail){0, 0, -1, -1, true, td_tokeniser_token(self, item->id)};
        }
        for (; count; count--)
            out->type_ids[at++] = item->type_id;
    }
    return TD_OK;
}

static td_status encode(const td_tokeniser *self, sequence pair[2], bool is_pair,
                        const td_encode_options *options, td_pool *pool, td_encoding *encoding,
                        td_error *error) {
    const td_template *template = &self->post_processor.templates[is_pair];
    size_t specials = options->omits_special_tokens ? 0 : template->special_count;
    size_t limit = options->max_tokens ? options->max_tokens : SIZE_MAX;
    if (limit < specials)
        return td_fail(error, TD_OVER_LIMIT, "%zu tokens are too few for the %zu special ones",
                       limit, specials);
    size_t room = limit - specials;
    /* One token more than fits shows that the text was cut. */
    size_t enough = options->truncates_left || room == SIZE_MAX ? SIZE_MAX : room + 1;
    for (size_t i = 0; i <= is_pair; i++)
        TD_TRY(tokenise(self, &pair[i], enough, options->wants_details));
    encoding->is_truncated = pair[0].count + pair[1].count > room;
    if (encoding->is_truncated)
        TD_TRY(cut_to(self, pair, is_pair, room, options, error));
    return lay_out(self, template, pair, options, pool, encoding, error);
}

td_status td_tokeniser_encode(const td_tokeniser *self, td_string text, const td_string *second,
                              const td_encode_options *options, td_pool *pool,
                              td_encoding *encoding, td_error *error) {
    static const td_encode_options defaults;
    *encoding = (td_encoding){0};
    TD_TRY(check_text(text, "the text", error));
    if (second)
        TD_TRY(check_text(*second, "the second text", error));
    sequence pair[2];
    for (size_t i = 0; i < 2; i++) {
        pair[i].text = !i ? text : second ? *second : td_text("");
        pair[i].first = pair[i].count = 0;
        td_token_job_init(&pair[i].job, pair[i].text.size, error);
    }
    td_status status =
        encode(self, pair, second != NULL, options ? options : &defaults, pool, encoding, error);
    for (size_t i = 0; i < 2; i++)
        td_token_job_free(&pair[i].job);
    return status;
}

td_status td_tokeniser_count(const td_tokeniser *self, td_string text, size_t *count,
                             td_error *error) {
    TD_TRY(check_text(text, "the text", error));
    td_token_job job;
    td_token_job_init(&job, text.size, error);
    td_status status = td_pipeline_run(self, text, &job);
    *count = job.count;
    td_token_job_free(&job);
    return status;
}
