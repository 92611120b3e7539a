#include "engine/formats/transformers/settings.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "engine/formats/transformers/architecture.h"
#include "engine/formats/transformers/vision_settings.h"

static const char *key_in_use(const td_config *config, td_setting setting) {
    bool is_newer = setting.newer_key && td_config_member(config, setting.newer_key);
    return is_newer ? setting.newer_key : setting.key;
}

static int64_t read_int(const td_config *config, td_setting setting, int64_t min, int64_t max) {
    const char *key = key_in_use(config, setting);
    int64_t fallback = (int64_t)setting.fallback;
    return key ? td_config_int(config, key, fallback, min, max) : fallback;
}

static int64_t read_padding_id(const td_config *config, const td_architecture *architecture) {
    td_setting setting = architecture->keys.padding_id;
    return setting.fallback > 0 ? read_int(config, setting, 0, TD_LARGEST_SIZE) : -1;
}

const char *td_class_name(const td_config *config) {
    return cJSON_GetStringValue(
        cJSON_GetArrayItem(td_config_list(config, "architectures").json, 0));
}

int64_t td_label_count(const td_config *config) {
    int named = cJSON_GetArraySize(td_config_object(config, "id2label").json);
    return named ? named : td_config_int(config, "num_labels", 2, 1, TD_MOST_LABELS);
}

td_config td_config_part(const td_config *config, const char *key, const char *older_key) {
    return td_config_object(config, td_config_member(config, older_key) ? older_key : key);
}

void td_require_plain_encoder(const td_config *config) {
    static const td_config_rule rules[] = {
        {"is_decoder", "false"},         {"add_cross_attention", "false"}, {"pruned_heads", "{}"},
        {"quantization_config", "null"}, {"is_encoder_decoder", "false"},  {0},
    };
    td_config_require(config, rules);
}

void td_check_heads(const td_config *config, int64_t width, int64_t heads) {
    if (width % heads)
        td_config_fail(config, TD_INVALID,
                       "a width of %" PRId64 " does not divide into %" PRId64 " heads", width,
                       heads);
}

static td_config text_settings(const td_config *whole, const td_architecture *known) {
    return known->projection ? td_config_part(whole, "text_config", "text_config_dict") : *whole;
}

static void read_projection(const td_config *whole, const td_config *text,
                            td_transformer_facts *facts) {
    /* Early files have BERT's 2 in place of the id, which is the highest of their vocabulary. */
    enum { USUAL_END_ID = 49407, UNSET_END_ID = 2 };
    facts->projection = td_config_int(whole, "projection_dim", 512, 1, TD_LARGEST_SIZE);
    facts->end_id = td_config_int(text, "eos_token_id", USUAL_END_ID, 0, TD_LARGEST_SIZE);
    if (facts->end_id == UNSET_END_ID)
        facts->end_id = TD_HIGHEST_ID;
}

static td_task_head read_head(const td_config *config) {
    const char *name = td_class_name(config);
    return !name                                       ? TD_HEAD_NONE
           : strstr(name, "ForSequenceClassification") ? TD_HEAD_SEQUENCE
           : strstr(name, "ForTokenClassification")    ? TD_HEAD_TOKEN
                                                       : TD_HEAD_NONE;
}

td_transformer_facts td_transformer_facts_of(const td_config *config) {
    td_transformer_facts facts = {.head = read_head(config)};
    if (facts.head != TD_HEAD_NONE)
        facts.labels = td_label_count(config);
    const td_architecture *known = td_architecture_named(td_config_text(config, "model_type", ""));
    if (!known) {
        facts.vocabulary = td_config_int(config, "vocab_size", 0, 1, TD_LARGEST_SIZE);
        int64_t positions = td_config_int(config, "max_position_embeddings", 0, -1, INT32_MAX);
        facts.max_tokens = TD_MAX(positions, 0);
        return facts;
    }
    td_config text = text_settings(config, known);
    if (known->projection)
        read_projection(config, &text, &facts);
    facts.vocabulary = read_int(&text, known->keys.vocabulary, 1, TD_LARGEST_SIZE);
    int64_t skipped = read_padding_id(&text, known) + 1;
    facts.max_tokens = read_int(&text, known->keys.positions, 1, TD_LARGEST_SIZE) - skipped;
    if (facts.max_tokens < 1)
        td_config_fail(config, TD_INVALID, "pad_token_id leaves no position for a token");
    return facts;
}

static void fail_unknown(const td_config *config, const char *model_type) {
    td_buffer names = {0};
    for (size_t i = 0; td_architecture_at(i); i++)
        for (td_string rest = td_text(td_architecture_at(i)->model_types); rest.size;) {
            td_string name = td_text_take(&rest, ' ');
            td_buffer_format(&names, ", %.*s", TD_QUOTE(name));
        }
    td_config_fail(config, TD_UNSUPPORTED,
                   "model_type is \"%.100s\"; from safetensors, tensord builds only "
                   "these%s%s, " TD_VISION_MODEL_TYPES
                   ". Export the model with `optimum-cli export onnx`, and serve that folder",
                   model_type, names.failed ? "" : ":", names.failed ? "" : names.data + 1);
    td_buffer_free(&names);
}

void td_encoder_settings_read(const td_config *whole, td_encoder_settings *settings) {
    const char *model_type = td_config_text(whole, "model_type", NULL);
    const td_architecture *known = model_type ? td_architecture_named(model_type) : NULL;
    *settings = (td_encoder_settings){.architecture = known};
    if (!model_type)
        td_config_fail(whole, TD_INVALID, "it has no model_type, such as \"bert\"");
    else if (!known)
        fail_unknown(whole, model_type);
    if (!known)
        return;
    settings->facts = td_transformer_facts_of(whole);
    const td_config text = text_settings(whole, known), *config = &text;
    td_require_plain_encoder(config);
    td_config_require(config, known->rules);
    const char *epsilon_key = key_in_use(config, known->keys.epsilon);
    double epsilon = known->keys.epsilon.fallback;
    settings->positions = read_int(config, known->keys.positions, 1, TD_LARGEST_SIZE);
    settings->token_types = read_int(config, known->keys.token_types, 0, TD_LARGEST_SIZE);
    settings->width = read_int(config, known->keys.width, 1, TD_LARGEST_SIZE);
    settings->inner = read_int(config, known->keys.inner, 1, TD_LARGEST_SIZE);
    settings->layers = read_int(config, known->keys.layers, 1, TD_MOST_LAYERS);
    settings->heads = read_int(config, known->keys.heads, 1, TD_LARGEST_SIZE);
    settings->padding_id = read_padding_id(config, known);
    settings->epsilon = epsilon_key ? td_config_real(config, epsilon_key, epsilon) : epsilon;
    settings->activation_key = known->keys.activation;
    const char *usual = known->keys.usual_activation;
    settings->activation = td_config_text(config, known->keys.activation, usual ? usual : "gelu");
    td_check_heads(config, settings->width, settings->heads);
    if (known->configure)
        known->configure(config, settings);
}
