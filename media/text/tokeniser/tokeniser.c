/* Loading a tokeniser, and what it says of itself. */
#include "media/text/tokeniser/tokeniser.h"

#include <stdlib.h>

#include "base/file.h"
#include "media/text/tokeniser/pipeline.h"

enum { MAX_FILE_BYTES = 256 << 20 };

static td_status within(const char *section, td_status status, td_error *error) {
    if (status != TD_OK)
        td_error_prefix(error, "%s", section);
    return status;
}

/* The model is last but for what needs it, so that a refusal comes before the long part. */
static td_status load_parts(td_tokeniser *self, const td_setting *root,
                            const td_tokeniser_options *options, td_error *error) {
    const td_setting *model;
    TD_TRY(td_setting_require(root, "model", TD_SETTING_OBJECT, &model, error));
    td_status status = td_normaliser_load(&self->normaliser, td_setting_member(root, "normalizer"),
                                          options, &self->pool, error);
    TD_TRY(within("normalizer", status, error));
    status = td_pre_tokeniser_load(&self->pre_tokeniser, td_setting_member(root, "pre_tokenizer"),
                                   options, &self->pool, error);
    TD_TRY(within("pre_tokenizer", status, error));
    status = td_post_processor_load(&self->post_processor,
                                    td_setting_member(root, "post_processor"), options, error);
    TD_TRY(within("post_processor", status, error));
    TD_TRY(within("model", td_token_model_load(&self->model, model, &self->pool, error), error));
    status = td_added_tokens_load(&self->added, td_setting_member(root, "added_tokens"),
                                  &self->model, &self->normaliser, &self->pool, error);
    return within("added_tokens", status, error);
}

td_status td_tokeniser_from_json(td_string json, const td_tokeniser_options *options,
                                 td_tokeniser **tokeniser, td_error *error) {
    static const td_tokeniser_options defaults;
    if (!(*tokeniser = calloc(1, sizeof **tokeniser)))
        return td_fail_memory(error);
    td_pool tree = {0};
    td_setting root;
    td_status status = td_json_settings_parse(json, &tree, &root, error);
    if (status == TD_OK)
        status = load_parts(*tokeniser, &root, options ? options : &defaults, error);
    td_pool_clear(&tree);
    if (status != TD_OK) {
        td_tokeniser_free(*tokeniser);
        *tokeniser = NULL;
    }
    return status;
}

td_status td_tokeniser_load(const char *path, const td_tokeniser_options *options,
                            td_tokeniser **tokeniser, td_error *error) {
    td_pool pool = {0};
    char *data;
    size_t size;
    *tokeniser = NULL;
    td_status status = td_file_read(path, MAX_FILE_BYTES, &pool, &data, &size, error);
    if (status == TD_OK) {
        td_string contents = {data, size};
        status = td_text_is_like(td_text(strrchr(path, '.')), ".txt")
                     ? td_tokeniser_from_vocab(contents, options, tokeniser, error)
                     : td_tokeniser_from_json(contents, options, tokeniser, error);
        within(path, status, error);
    }
    td_pool_clear(&pool);
    return status;
}

void td_tokeniser_free(td_tokeniser *self) {
    if (!self)
        return;
    td_added_tokens_free(&self->added);
    td_normaliser_free(&self->normaliser);
    td_pre_tokeniser_free(&self->pre_tokeniser);
    td_vocabulary_free(&self->model.vocabulary);
    td_pool_clear(&self->pool);
    free(self);
}

size_t td_tokeniser_vocabulary_size(const td_tokeniser *self) {
    size_t size = self->model.token_count + self->added.beyond_model.size;
    size = TD_MAX(size, self->model.vocabulary.size);
    for (size_t i = 0; i < TD_COUNT_OF(self->post_processor.templates); i++) {
        const td_template *template = &self->post_processor.templates[i];
        for (size_t j = 0; j < template->count; j++)
            if (template->items[j].sequence == TD_SPECIAL_ITEM)
                size = TD_MAX(size, (size_t) template->items[j].id + 1);
    }
    return size;
}

td_string td_tokeniser_token(const td_tokeniser *self, int32_t id) {
    int32_t first_added = (int32_t)self->model.token_count;
    td_string added = id >= first_added
                          ? td_vocabulary_text(&self->added.beyond_model, id - first_added)
                          : (td_string){0};
    return added.data ? added : td_vocabulary_text(&self->model.vocabulary, id);
}

size_t td_tokeniser_special_count(const td_tokeniser *self, bool is_pair) {
    return self->post_processor.templates[is_pair].special_count;
}

size_t td_tokeniser_bytes(const td_tokeniser *self) {
    return sizeof *self + self->pool.bytes + td_vocabulary_bytes(&self->model.vocabulary) +
           td_added_tokens_bytes(&self->added) + td_normaliser_bytes(&self->normaliser) +
           td_pre_tokeniser_bytes(&self->pre_tokeniser);
}
