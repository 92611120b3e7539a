#include "media/text/tokeniser/added_tokens.h"

typedef struct td_added_token {
    int32_t id; /* TD_NO_TOKEN if it is empty, or listed again later. */
    bool is_single_word, strips_left, strips_right, is_normalised, is_special;
} added_token;

static td_status read_token(const td_setting *item, added_token *token, td_string *content,
                            td_error *error) {
    const td_setting *member;
    TD_TRY(td_setting_require(item, "content", TD_SETTING_STRING, &member, error));
    *content = member->text;
    TD_TRY(td_setting_flag(item, "single_word", &token->is_single_word, error));
    TD_TRY(td_setting_flag(item, "lstrip", &token->strips_left, error));
    TD_TRY(td_setting_flag(item, "rstrip", &token->strips_right, error));
    TD_TRY(td_setting_flag(item, "special", &token->is_special, error));
    token->is_normalised = !token->is_special;
    return td_setting_flag(item, "normalized", &token->is_normalised, error);
}

/* `tokenizers` pays no heed to the ids in the list. A token has the model's id if there is one, and
 * otherwise the next that is free. `contents` gets each text, under its index in `tokens`. */
static td_status number_tokens(td_added_tokens *self, const td_setting *item,
                               const td_token_model *model, added_token *tokens,
                               td_vocabulary *contents, td_error *error) {
    int32_t next_id = (int32_t)model->token_count;
    for (int32_t index = 0; item; item = item->next, index++) {
        added_token *token = &tokens[index];
        td_string content;
        TD_TRY(read_token(item, token, &content, error));
        int32_t earlier = td_vocabulary_find(contents, content);
        TD_TRY(td_vocabulary_add(contents, content, index, error));
        if (!content.size) {
            token->id = TD_NO_TOKEN;
        } else if (earlier != TD_NO_TOKEN) {
            token->id = tokens[earlier].id;
            tokens[earlier].id = TD_NO_TOKEN;
        } else if ((token->id = td_vocabulary_find(&model->vocabulary, content)) == TD_NO_TOKEN) {
            token->id = next_id;
            TD_TRY(td_vocabulary_add(&self->beyond_model, content,
                                     token->id - (int32_t)model->token_count, error));
        }
        next_id = TD_MAX(next_id, token->id + 1);
    }
    return TD_OK;
}

static bool reaches_over_cut(const added_token *token, td_string pattern) {
    bool has_space = memchr(pattern.data, ' ', pattern.size);
    bool is_all_space = td_spaces_end(pattern, 0) == pattern.size;
    return token->strips_right || (has_space && (token->is_single_word || !is_all_space));
}

static td_status add_pattern(td_added_tokens *self, int32_t index, td_string content,
                             const td_normaliser *normaliser, td_error *error) {
    const added_token *token = &self->raw.tokens[index];
    td_added_set *set = token->is_normalised ? &self->normalised : &self->raw;
    td_token_job job;
    td_token_job_init(&job, content.size, error);
    td_piece pattern = {.text = content};
    td_status status = token->is_normalised ? td_normalise(normaliser, &pattern, &job) : TD_OK;
    /* `tokenizers` would find it between every two bytes. */
    if (status == TD_OK && !pattern.text.size)
        status = td_fail(error, TD_UNSUPPORTED, "nothing is left of '%.*s' once it is normalised",
                         TD_QUOTE(content));
    if (status == TD_OK && td_vocabulary_find(&set->patterns, pattern.text) == TD_NO_TOKEN) {
        set->starts_with[(uint8_t)pattern.text.data[0]] = true;
        self->works_in_parts &= !token->is_normalised || !reaches_over_cut(token, pattern.text);
        status = td_vocabulary_add(&set->patterns, pattern.text, index, error);
    }
    td_token_job_free(&job);
    return status;
}

td_status td_added_tokens_load(td_added_tokens *self, const td_setting *list,
                               const td_token_model *model, const td_normaliser *normaliser,
                               td_pool *pool, td_error *error) {
    if (list && list->kind != TD_SETTING_ARRAY)
        return td_fail(error, TD_INVALID, "it must be a list");
    size_t count = list ? list->count : 0;
    TD_TRY(td_vocabulary_init(&self->raw.patterns, count, error));
    TD_TRY(td_vocabulary_init(&self->normalised.patterns, count, error));
    TD_TRY(td_vocabulary_init(&self->beyond_model, count, error));
    added_token *tokens = TD_POOL_NEW(pool, added_token, count);
    if (!tokens)
        return td_fail_memory(error);
    self->raw.tokens = self->normalised.tokens = tokens;
    self->works_in_parts = true;
    td_vocabulary contents = {0};
    td_status status = td_vocabulary_init(&contents, count, error);
    if (status == TD_OK && list)
        status = number_tokens(self, list->first, model, tokens, &contents, error);
    /* Of two that are alike once normalised, a special one wins, or else the first. */
    for (int is_special = 1; is_special >= 0; is_special--)
        for (int32_t i = 0; status == TD_OK && (size_t)i < count; i++)
            if (tokens[i].id != TD_NO_TOKEN && tokens[i].is_special == is_special)
                status = add_pattern(self, i, td_vocabulary_text(&contents, i), normaliser, error);
    td_vocabulary_free(&contents);
    return status;
}

void td_added_tokens_free(td_added_tokens *self) {
    td_vocabulary_free(&self->raw.patterns);
    td_vocabulary_free(&self->normalised.patterns);
    td_vocabulary_free(&self->beyond_model);
}

size_t td_added_tokens_bytes(const td_added_tokens *self) {
    return td_vocabulary_bytes(&self->raw.patterns) +
           td_vocabulary_bytes(&self->normalised.patterns) +
           td_vocabulary_bytes(&self->beyond_model);
}

static bool touches_word(td_string text, size_t start, size_t end) {
    return (start > 0 && td_char_classes(td_utf8_before(text.data, start)) & TD_CHAR_WORD) ||
           (end < text.size && td_char_classes(td_utf8_at(text.data, end)) & TD_CHAR_WORD);
}

void td_added_set_next(const td_added_set *self, td_string text, td_added_match *match) {
    for (size_t at = self->patterns.distinct ? match->resume : text.size; at < text.size;) {
        if (!self->starts_with[(uint8_t)text.data[at]]) {
            at++;
            continue;
        }
        td_token_match found =
            td_vocabulary_longest(&self->patterns, td_text(""), td_text_after(text, at));
        size_t start = at;
        at += TD_MAX(found.size, 1);
        if (found.id == TD_NO_TOKEN)
            continue;
        const added_token *token = &self->tokens[found.id];
        if (token->is_single_word && touches_word(text, start, at))
            continue;
        if (token->strips_left)
            start = td_spaces_start(text, match->end, start);
        /* What the last match stripped is known to be space. */
        size_t end = token->strips_right ? td_spaces_end(text, TD_MAX(at, match->end)) : at;
        if (start < end) {
            *match = (td_added_match){token->id, start, end, at};
            return;
        }
    }
    *match = (td_added_match){TD_NO_TOKEN, text.size, text.size, text.size};
}
