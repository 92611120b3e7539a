/* WordPiece: the longest token that starts the word, and so on for the rest of it. */
#include "media/text/tokeniser/model.h"

typedef struct word_piece {
    td_string prefix;
    int32_t max_characters;
} word_piece;

static td_status load(td_token_model *model, const td_setting *settings, td_pool *pool,
                      td_error *error) {
    word_piece *self = TD_POOL_NEW(pool, word_piece, 1);
    if (!self)
        return td_fail_memory(error);
    *self = (word_piece){td_text("##"), 100};
    model->state = self;
    TD_TRY(td_setting_index(settings, "max_input_chars_per_word", &self->max_characters, error));
    TD_TRY(td_token_model_load_affix(settings, "continuing_subword_prefix", pool, &self->prefix,
                                     error));
    return td_token_model_load_ids(model, settings, error);
}

static bool is_longer_than(td_string text, size_t characters) {
    if (text.size <= characters)
        return false;
    size_t at = 0;
    for (; characters && at < text.size; characters--)
        at += td_utf8_size(text.data[at]);
    return at < text.size;
}

static td_status encode(const td_token_model *model, const td_piece *word, td_token_job *job) {
    const word_piece *self = model->state;
    td_string text = word->text;
    size_t at = 0, count_before = job->count;
    if (!is_longer_than(text, (size_t)self->max_characters)) {
        int32_t whole = td_vocabulary_find(&model->vocabulary, text);
        if (whole != TD_NO_TOKEN)
            return td_token_model_add(model, whole, word, 0, text.size, job);
        while (at < text.size) {
            td_token_match match = td_vocabulary_longest(
                &model->vocabulary, at ? self->prefix : td_text(""), td_text_after(text, at));
            if (match.id == TD_NO_TOKEN)
                break;
            TD_TRY(td_token_model_add(model, match.id, word, at, at + match.size, job));
            at += match.size;
        }
    }
    if (at == text.size)
        return TD_OK;
    td_token_job_rewind(job, count_before);
    if (model->unknown == TD_NO_TOKEN)
        return td_fail_without_unknown(job->error);
    return td_token_model_add(model, model->unknown, word, 0, text.size, job);
}

const td_token_model_kind td_word_piece = {load, encode};
