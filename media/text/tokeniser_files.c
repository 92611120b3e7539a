/* A folder's tokeniser, as transformers makes it from tokenizer.json or vocab.txt and the settings
 * beside them. */
#include "base/file.h"
#include "media/text/loaded_text.h"

/* transformers writes 10^30 for no limit. */
enum { LARGEST_LIMIT = 1 << 24 };

static td_override read_override(const td_config *config, const char *key) {
    return !td_config_member(config, key)       ? TD_OVERRIDE_NONE
           : td_config_flag(config, key, false) ? TD_OVERRIDE_TRUE
                                                : TD_OVERRIDE_FALSE;
}

/* A special token is a string, or an object that holds one. */
static const char *read_token(const td_config *config, const char *key, const char *fallback) {
    if (!cJSON_IsObject(td_config_member(config, key)))
        return td_config_text(config, key, fallback);
    td_config token = td_config_object(config, key);
    return td_config_text(&token, "content", fallback);
}

static bool is_listed(const cJSON *list, const char *name) {
    for (const cJSON *at = list->child; at; at = at->next)
        if (td_text_is(td_text(cJSON_GetStringValue(at)), name))
            return true;
    return false;
}

/* Other tokenisers have a vocab.txt too, and would silently get BERT's rules. */
static void check_vocab_is_enough(const char *folder, const td_config *config, const char *class) {
    static const char *const kin[] = {"BertTokenizer",     "DistilBertTokenizer",
                                      "ElectraTokenizer",  "MobileBertTokenizer",
                                      "ConvBertTokenizer", "SqueezeBertTokenizer"};
    bool is_kin = !class[0];
    for (size_t i = 0; i < TD_COUNT_OF(kin); i++)
        is_kin |= td_text_starts(td_text(class), kin[i]);
    if (!is_kin)
        td_config_fail(
            config, TD_UNSUPPORTED,
            "tokenizer_class is \"%.100s\", which needs a tokenizer.json; write one with "
            "AutoTokenizer's save_pretrained()",
            class);
    td_config added = td_config_open(folder, "added_tokens.json", false, config->error);
    if (added.json && added.json->child)
        td_config_fail(&added, TD_UNSUPPORTED,
                       "added tokens need a tokenizer.json; write one with AutoTokenizer's "
                       "save_pretrained()");
    td_config_close(&added);
}

static void load(td_text_model *model, const td_modules *modules, const char *name,
                 const td_config *config, const td_config *specials) {
    const char *class = td_config_text(config, "tokenizer_class", "");
    td_tokeniser_options options = {.lowercases_first = modules->lowercases};
    /* The general classes take tokenizer.json as it is. */
    if (strcmp(class, "PreTrainedTokenizerFast") != 0 && strcmp(class, "TokenizersBackend") != 0) {
        options.lowercase = read_override(config, "do_lower_case");
        options.strip_accents = read_override(config, "strip_accents");
        options.splits_chinese = read_override(config, "tokenize_chinese_chars");
    }
    options.adds_prefix_space = read_override(config, "add_prefix_space");
    if (strcmp(name, "vocab.txt") == 0) {
        check_vocab_is_enough(modules->transformer, config, class);
        const char *keys[] = {"unk_token", "cls_token", "sep_token", "pad_token", "mask_token"};
        const char **tokens[] = {&options.unk_token, &options.cls_token, &options.sep_token,
                                 &options.pad_token, &options.mask_token};
        for (size_t i = 0; i < TD_COUNT_OF(keys); i++)
            *tokens[i] = read_token(config, keys[i], read_token(specials, keys[i], NULL));
    }
    const char *path = td_pool_format(&model->pool, "%s/%s", modules->transformer, name);
    td_error *error = config->error;
    if (!path)
        (void)td_fail_memory(error);
    else if (td_config_ok(config))
        error->status = td_tokeniser_load(path, &options, &model->tokeniser, error);
}

td_status td_text_load_tokeniser(td_text_model *model, const td_modules *modules,
                                 size_t *max_tokens, td_error *error) {
    const char *folder = modules->transformer, *name = td_hub_folder_tokeniser(folder);
    if (!name)
        return td_fail(error, TD_NOT_FOUND,
                       "the folder has no tokenizer.json and no vocab.txt; write one with "
                       "AutoTokenizer's save_pretrained()");
    td_config config = td_config_open(folder, "tokenizer_config.json", false, error);
    td_config specials = td_config_open(folder, "special_tokens_map.json", false, error);
    double limit =
        td_config_real(&config, "model_max_length", td_config_real(&config, "max_len", 0));
    *max_tokens = limit <= LARGEST_LIMIT ? (size_t)limit : 0;
    model->truncates_left = strcmp(td_config_text(&config, "truncation_side", ""), "left") == 0;
    const cJSON *inputs = td_config_list(&config, "model_input_names").json;
    model->ignores_type_ids = inputs && !is_listed(inputs, "token_type_ids");
    load(model, modules, name, &config, &specials);
    td_config_close(&specials);
    td_config_close(&config);
    return error->status;
}
