#include "engine/formats/transformers/settings.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "engine/formats/transformers/architecture.h"

enum { LARGEST_SIZE = 1 << 24, MOST_LABELS = 1 << 20 };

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
    return setting.fallback > 0 ? read_int(config, setting, 0, LARGEST_SIZE) : -1;
}

static td_task_head read_head(const td_config *config) {
    td_config classes = td_config_list(config, "architectures");
    const char *name = cJSON_GetStringValue(cJSON_GetArrayItem(classes.json, 0));
    return !name                                       ? TD_HEAD_NONE
           : strstr(name, "ForSequenceClassification") ? TD_HEAD_SEQUENCE
           : strstr(name, "ForTokenClassification")    ? TD_HEAD_TOKEN
                                                       : TD_HEAD_NONE;
}

td_transformer_facts td_transformer_facts_of(const td_config *config) {
    td_transformer_facts facts = {.head = read_head(config)};
    if (facts.head != TD_HEAD_NONE) {
        int named = cJSON_GetArraySize(td_config_object(config, "id2label").json);
        facts.labels = named ? named : td_config_int(config, "num_labels", 2, 1, MOST_LABELS);
    }
    const td_architecture *known = td_architecture_named(td_config_text(config, "model_type", ""));
    if (!known) {
        facts.vocabulary = td_config_int(config, "vocab_size", 0, 1, LARGEST_SIZE);
        int64_t positions = td_config_int(config, "max_position_embeddings", 0, -1, INT32_MAX);
        facts.max_tokens = TD_MAX(positions, 0);
        return facts;
    }
    facts.vocabulary = read_int(config, known->keys.vocabulary, 1, LARGEST_SIZE);
    int64_t skipped = read_padding_id(config, known) + 1;
    facts.max_tokens = read_int(config, known->keys.positions, 1, LARGEST_SIZE) - skipped;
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
                   "model_type is \"%.100s\"; from safetensors, tensord builds only these%s%s. "
                   "Export the model with `optimum-cli export onnx`, and serve that folder",
                   model_type, names.failed ? "" : ":", names.failed ? "" : names.data + 1);
    td_buffer_free(&names);
}

void td_encoder_settings_read(const td_config *config, td_encoder_settings *settings) {
    static const td_config_rule common_rules[] = {
        {"is_decoder", "false"},         {"add_cross_attention", "false"}, {"pruned_heads", "{}"},
        {"quantization_config", "null"}, {"is_encoder_decoder", "false"},  {0},
    };
    const char *model_type = td_config_text(config, "model_type", NULL);
    const td_architecture *known = model_type ? td_architecture_named(model_type) : NULL;
    *settings = (td_encoder_settings){.architecture = known};
    if (!model_type)
        td_config_fail(config, TD_INVALID, "it has no model_type, such as \"bert\"");
    else if (!known)
        fail_unknown(config, model_type);
    if (!known)
        return;
    td_config_require(config, common_rules);
    td_config_require(config, known->rules);
    const char *epsilon_key = key_in_use(config, known->keys.epsilon);
    double epsilon = known->keys.epsilon.fallback;
    settings->facts = td_transformer_facts_of(config);
    settings->positions = read_int(config, known->keys.positions, 1, LARGEST_SIZE);
    settings->token_types = read_int(config, known->keys.token_types, 0, LARGEST_SIZE);
    settings->width = read_int(config, known->keys.width, 1, LARGEST_SIZE);
    settings->inner = read_int(config, known->keys.inner, 1, LARGEST_SIZE);
    settings->layers = read_int(config, known->keys.layers, 1, TD_MOST_LAYERS);
    settings->heads = read_int(config, known->keys.heads, 1, LARGEST_SIZE);
    settings->padding_id = read_padding_id(config, known);
    settings->epsilon = epsilon_key ? td_config_real(config, epsilon_key, epsilon) : epsilon;
    settings->activation_key = known->keys.activation;
    settings->activation = td_config_text(config, known->keys.activation, "gelu");
    if (settings->width % settings->heads)
        td_config_fail(config, TD_INVALID,
                       "a width of %" PRId64 " does not divide into %" PRId64 " heads",
                       settings->width, settings->heads);
    if (known->configure)
        known->configure(config, settings);
}
