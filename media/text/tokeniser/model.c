#include "media/text/tokeniser/model.h"

static const struct model_row {
    const char *name;
    const td_token_model_kind *kind;
} kinds[] = {{"BPE", &td_bpe}, {"Unigram", &td_unigram}, {"WordPiece", &td_word_piece}};

/* Older files do not say. */
static const char *evident_type(const td_setting *settings) {
    const td_setting *vocab = td_setting_member(settings, "vocab");
    if (td_setting_member(settings, "merges"))
        return "BPE";
    if (!vocab || vocab->kind == TD_SETTING_ARRAY)
        return "Unigram";
    return td_setting_member(settings, "continuing_subword_prefix") ? "WordPiece" : "WordLevel";
}

td_status td_token_model_load(td_token_model *self, const td_setting *settings, td_pool *pool,
                              td_error *error) {
    td_string type = td_text(evident_type(settings));
    TD_TRY(td_setting_text(settings, "type", &type, error));
    const struct model_row *row = TD_SETTING_ROW(type, "model", kinds, error);
    if (!row)
        return TD_UNSUPPORTED;
    self->kind = row->kind;
    self->unknown = TD_NO_TOKEN;
    TD_TRY(self->kind->load(self, settings, pool, error));
    td_vocabulary_finish(&self->vocabulary);
    return TD_OK;
}

static td_status add_token(void *vocabulary, const td_setting *member, td_error *error) {
    int32_t id;
    if (!td_setting_to_index(member, &id))
        return td_fail(error, TD_INVALID, "the id of '%.*s' must be a whole number, 0 or more",
                       TD_QUOTE(member->key));
    return td_vocabulary_add(vocabulary, member->key, id, error);
}

td_status td_token_model_load_ids(td_token_model *self, const td_setting *settings,
                                  td_error *error) {
    const td_setting *vocab;
    TD_TRY(td_setting_require(settings, "vocab", TD_SETTING_OBJECT, &vocab, error));
    TD_TRY(td_vocabulary_init(&self->vocabulary, vocab->count, error));
    TD_TRY(td_setting_each(vocab, add_token, &self->vocabulary, error));
    self->token_count = self->vocabulary.distinct;
    td_string unknown = {0};
    TD_TRY(td_setting_text(settings, "unk_token", &unknown, error));
    self->unknown = unknown.data ? td_vocabulary_find(&self->vocabulary, unknown) : TD_NO_TOKEN;
    return TD_OK;
}

td_status td_token_model_load_affix(const td_setting *settings, const char *key, td_pool *pool,
                                    td_string *affix, td_error *error) {
    TD_TRY(td_setting_text(settings, key, affix, error));
    if (affix->size > TD_MAX_AFFIX_BYTES)
        return td_fail(error, TD_OVER_LIMIT, "'%s' has over %d bytes", key, TD_MAX_AFFIX_BYTES);
    affix->data = td_pool_string(pool, affix->data, affix->size);
    return affix->data ? TD_OK : td_fail_memory(error);
}

td_status td_token_model_load_bytes(const td_token_model *self, const td_setting *settings,
                                    td_pool *pool, const int32_t **byte_ids, td_error *error) {
    static const char digits[] = "0123456789ABCDEF";
    bool falls_back = false;
    TD_TRY(td_setting_flag(settings, "byte_fallback", &falls_back, error));
    int32_t *ids = falls_back ? TD_POOL_NEW(pool, int32_t, 256) : NULL;
    for (size_t byte = 0; ids && byte < 256; byte++) {
        char name[] = {'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'};
        ids[byte] = td_vocabulary_find(&self->vocabulary, (td_string){name, sizeof name});
    }
    *byte_ids = ids;
    return falls_back && !ids ? td_fail_memory(error) : TD_OK;
}

bool td_has_byte_tokens(const int32_t *byte_ids, td_string text) {
    for (size_t i = 0; byte_ids && i < text.size; i++)
        if (byte_ids[(uint8_t)text.data[i]] == TD_NO_TOKEN)
            return false;
    return byte_ids;
}

td_status td_fail_without_unknown(td_error *error) {
    return td_fail(error, TD_INVALID,
                   "part of the text is not in the vocabulary, which has no unknown token");
}
