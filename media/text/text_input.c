/* From a text, a pair or given ids to what a text model runs on. */
#include <inttypes.h>

#include "base/buffer.h"
#include "media/text/loaded_text.h"

static const td_text_encode_options usual_options = {0};

static size_t limit_for(const td_text_model *model, const td_text_encode_options *options) {
    size_t own = options->ignores_limit ? SIZE_MAX : model->info.max_tokens;
    return options->max_tokens ? TD_MIN(options->max_tokens, own) : own;
}

static td_status fail_long(size_t limit, td_error *error) {
    return td_fail(error, TD_OVER_LIMIT, "the text has more than the limit of %zu tokens", limit);
}

static td_status find_prompt(const td_text_info *info, const char *name, td_string *prompt,
                             td_error *error) {
    const td_prompt *found = name ? NULL : info->default_prompt;
    for (size_t i = 0; name && i < info->prompt_count; i++)
        if (strcmp(info->prompts[i].name, name) == 0)
            found = &info->prompts[i];
    *prompt = td_text(found ? found->text : NULL);
    if (found || !name)
        return TD_OK;
    td_buffer names = {0};
    for (size_t i = 0; i < info->prompt_count; i++)
        td_buffer_format(&names, ", '%s'", info->prompts[i].name);
    td_error_set(error, TD_INVALID, "the model has no prompt '%.100s'; it has %s", name,
                 names.failed ? "others"
                 : names.size ? names.data + 2
                              : "none");
    td_buffer_free(&names);
    return TD_INVALID;
}

/* sentence-transformers counts the tokens of the prompt alone, less a special one at the end. */
static td_status count_unpooled(const td_text_model *model, td_string prompt, bool has_specials,
                                td_pool *pool, size_t *count, td_error *error) {
    td_encoding alone;
    td_encode_options options = {.omits_special_tokens = !has_specials, .wants_details = true};
    TD_TRY(td_tokeniser_encode(model->tokeniser, prompt, NULL, &options, pool, &alone, error));
    *count = alone.count - (alone.count && alone.details[alone.count - 1].is_special);
    return TD_OK;
}

td_status td_text_encode(const td_text_model *model, td_string text, const td_string *second,
                         const td_text_encode_options *options, td_pool *pool, td_text_input *input,
                         td_error *error) {
    options = options ? options : &usual_options;
    td_string prompt;
    TD_TRY(find_prompt(&model->info, options->prompt_name, &prompt, error));
    *input = (td_text_input){.text = text, .prompt_bytes = prompt.size};
    if (prompt.size) {
        char *joined = td_pool_alloc(pool, prompt.size + text.size, 1);
        if (!joined)
            return td_fail_memory(error);
        memcpy(joined, prompt.data, prompt.size);
        if (text.size)
            memcpy(joined + prompt.size, text.data, text.size);
        input->text = (td_string){joined, prompt.size + text.size};
    }
    if (prompt.size && model->pools_without_prompt)
        TD_TRY(count_unpooled(model, prompt, !options->omits_special_tokens, pool, &input->unpooled,
                              error));
    size_t limit = limit_for(model, options);
    td_encode_options encoding = {
        .max_tokens = limit == SIZE_MAX ? 0 : limit,
        .truncates_left = options->truncates_left || model->truncates_left,
        .truncates_only_second = options->truncates_only_second,
        .omits_special_tokens = options->omits_special_tokens,
        .wants_details = options->wants_details || model->info.kind == TD_TEXT_TOKEN_CLASSIFIER,
    };
    TD_TRY(td_tokeniser_encode(model->tokeniser, input->text, second, &encoding, pool,
                               &input->tokens, error));
    return input->tokens.is_truncated && options->refuses_long ? fail_long(limit, error) : TD_OK;
}

td_status td_text_encode_ids(const td_text_model *model, const int64_t *ids, size_t count,
                             const td_text_encode_options *options, td_pool *pool,
                             td_text_input *input, td_error *error) {
    options = options ? options : &usual_options;
    if (!count)
        return td_fail(error, TD_INVALID, "the list of token ids is empty");
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || (size_t)ids[i] >= model->info.vocabulary_size)
            return td_fail(error, TD_INVALID,
                           "token id %" PRId64 " is outside the model's vocabulary, 0 to %zu",
                           ids[i], model->info.vocabulary_size - 1);
    size_t limit = limit_for(model, options), kept = TD_MIN(count, limit);
    if (kept < count && options->refuses_long)
        return fail_long(limit, error);
    int32_t *both = TD_POOL_NEW(pool, int32_t, 2 * kept);
    if (!both)
        return td_fail_memory(error);
    ids += options->truncates_left || model->truncates_left ? count - kept : 0;
    for (size_t i = 0; i < kept; i++)
        both[i] = (int32_t)ids[i];
    *input = (td_text_input){{kept, both, both + kept, .is_truncated = kept < count},
                             .text = td_text("")};
    return TD_OK;
}
