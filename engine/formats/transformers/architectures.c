/* The text encoders that are built from safetensors. Fallbacks are those of transformers. */
#include "engine/formats/transformers/architecture.h"

/* ---- BERT and its close kin ---- */

static const td_config_rule absolute_positions[] = {{"position_embedding_type", "\"absolute\""},
                                                    {0}};

#define BERT_KEYS                                                                                  \
    .positions = {"max_position_embeddings", .fallback = 512},                                     \
    .width = {"hidden_size", .fallback = 768}, .inner = {"intermediate_size", .fallback = 3072},   \
    .layers = {"num_hidden_layers", .fallback = 12},                                               \
    .heads = {"num_attention_heads", .fallback = 12},                                              \
    .epsilon = {"layer_norm_eps", .fallback = 1e-12}, .activation = "hidden_act"

#define BERT_EMBEDDINGS                                                                            \
    .words = "embeddings.word_embeddings", .positions = "embeddings.position_embeddings",          \
    .norm = "embeddings.LayerNorm"

#define BERT_MLP                                                                                   \
    .mlp = {.up = {"intermediate.dense"}, .down = "output.dense"}, .mlp_norm = "output.LayerNorm"

#define BERT_LAYER                                                                                 \
    .qkv = {{"attention.self.query"}, {"attention.self.key"}, {"attention.self.value"}},           \
    .attention_output = "attention.output.dense", .attention_norm = "attention.output.LayerNorm",  \
    BERT_MLP

#define BERT_HEAD "pooler.dense", "tanh", .output = "classifier", .dense_is_in_base = true
#define ROBERTA_HEAD "classifier.dense", "tanh", .output = "classifier.out_proj"

static const td_architecture bert = {
    .model_types = "bert",
    .keys = {BERT_KEYS, .vocabulary = {"vocab_size", .fallback = 30522},
             .token_types = {"type_vocab_size", .fallback = 2}},
    .rules = absolute_positions,
    .embeddings = {BERT_EMBEDDINGS, .token_types = "embeddings.token_type_embeddings"},
    .layers = "encoder.layer",
    .layer = {BERT_LAYER},
    .sequence_head = {BERT_HEAD},
    .token_head = {.output = "classifier"},
};

static const td_architecture roberta = {
    .model_types = "roberta xlm-roberta camembert",
    .keys = {BERT_KEYS, .vocabulary = {"vocab_size", .fallback = 50265},
             .token_types = {"type_vocab_size", .fallback = 2},
             .padding_id = {"pad_token_id", .fallback = 1}},
    .rules = absolute_positions,
    .embeddings = {BERT_EMBEDDINGS, .token_types = "embeddings.token_type_embeddings"},
    .layers = "encoder.layer",
    .layer = {BERT_LAYER},
    .sequence_head = {ROBERTA_HEAD},
    .token_head = {.output = "classifier"},
};

static const td_architecture mpnet = {
    .model_types = "mpnet",
    .keys = {BERT_KEYS, .vocabulary = {"vocab_size", .fallback = 30527},
             .padding_id = {.fallback = 1}},
    .rules = (const td_config_rule[]){{"relative_attention_num_buckets", "32"}, {0}},
    .embeddings = {BERT_EMBEDDINGS},
    .distance_bias = "encoder.relative_attention_bias",
    .layers = "encoder.layer",
    .layer = {.qkv = {{"attention.attn.q"}, {"attention.attn.k"}, {"attention.attn.v"}},
              .attention_output = "attention.attn.o",
              .attention_norm = "attention.LayerNorm",
              BERT_MLP},
    .sequence_head = {ROBERTA_HEAD},
    .token_head = {.output = "classifier"},
};

static const td_architecture distilbert = {
    .model_types = "distilbert",
    .keys = {.vocabulary = {"vocab_size", .fallback = 30522},
             .positions = {"max_position_embeddings", .fallback = 512},
             .width = {"dim", "hidden_size", 768},
             .inner = {"hidden_dim", .fallback = 3072},
             .layers = {"n_layers", "num_hidden_layers", 6},
             .heads = {"n_heads", "num_attention_heads", 12},
             .epsilon = {.fallback = 1e-12},
             .activation = "activation"},
    .embeddings = {BERT_EMBEDDINGS},
    .layers = "transformer.layer",
    .layer = {.qkv = {{"attention.q_lin"}, {"attention.k_lin"}, {"attention.v_lin"}},
              .attention_output = "attention.out_lin",
              .attention_norm = "sa_layer_norm",
              .mlp = {.up = {"ffn.lin1"}, .down = "ffn.lin2"},
              .mlp_norm = "output_layer_norm"},
    .sequence_head = {"pre_classifier", "relu", .output = "classifier"},
    .token_head = {.output = "classifier"},
};

/* ---- Those with rotary positions ---- */

static double read_rotary_base(const td_config *config, const td_config *parameters,
                               const char *older_key, double fallback) {
    static const td_config_rule plain[] = {
        {"rope_type", "\"default\""}, {"type", "\"default\""}, {"partial_rotary_factor", "1"}, {0}};
    td_config_require(config, (const td_config_rule[]){{"rope_scaling", "null"}, {0}});
    td_config_require(parameters, plain);
    double base =
        td_config_real(parameters, "rope_theta", td_config_real(config, older_key, fallback));
    if (base < 1)
        td_config_fail(config, TD_INVALID, "the rotary base is %g; expected 1 or more", base);
    return base;
}

static void read_local_layers(const td_config *config, td_encoder_settings *settings) {
    int64_t period = td_config_int(config, "global_attn_every_n_layers", 3, 1, INT32_MAX);
    td_config kinds = td_config_list(config, "layer_types");
    for (int i = 0; i < settings->layers; i++) {
        td_string kind = td_text(cJSON_GetStringValue(cJSON_GetArrayItem(kinds.json, i)));
        settings->is_local[i] =
            kinds.json ? td_text_is(kind, "sliding_attention") : i % period != 0;
        if (kinds.json && !settings->is_local[i] && !td_text_is(kind, "full_attention"))
            td_config_fail(config, TD_UNSUPPORTED,
                           "layer_types has \"%.*s\" for layer %d; tensord supports only "
                           "full_attention and sliding_attention",
                           TD_QUOTE(kind), i);
    }
    settings->window = td_config_int(config, "local_attention", 128, 0, INT32_MAX) / 2;
}

static void configure_modernbert(const td_config *config, td_encoder_settings *settings) {
    td_config rope = td_config_object(config, "rope_parameters");
    td_config global = td_config_object(&rope, "full_attention");
    td_config local = td_config_object(&rope, "sliding_attention");
    if (rope.json && !global.json && !local.json)
        td_config_fail(config, TD_UNSUPPORTED,
                       "rope_parameters has neither full_attention nor sliding_attention");
    settings->rotary_base[0] = read_rotary_base(config, &global, "global_rope_theta", 160000);
    bool follows = cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(config->json, "local_rope_theta"));
    settings->rotary_base[1] = read_rotary_base(config, &local, "local_rope_theta",
                                                follows ? settings->rotary_base[0] : 10000);
    read_local_layers(config, settings);
    settings->head_activation = td_config_text(config, "classifier_activation", "gelu");
    settings->head_takes_mean =
        strcmp(td_config_text(config, "classifier_pooling", "cls"), "mean") == 0;
    if (!settings->head_takes_mean)
        td_config_require(config, (const td_config_rule[]){{"classifier_pooling", "\"cls\""}, {0}});
}

static const td_architecture modernbert = {
    .model_types = "modernbert",
    .keys = {.vocabulary = {"vocab_size", .fallback = 50368},
             .positions = {"max_position_embeddings", .fallback = 8192},
             .width = {"hidden_size", .fallback = 768},
             .inner = {"intermediate_size", .fallback = 1152},
             .layers = {"num_hidden_layers", .fallback = 22},
             .heads = {"num_attention_heads", .fallback = 12},
             .epsilon = {"norm_eps", .fallback = 1e-5},
             .activation = "hidden_activation"},
    .rules = (const td_config_rule[]){{"is_causal", "false"}, {"causal_mask", "false"}, {0}},
    .configure = configure_modernbert,
    .embeddings = {.words = "embeddings.tok_embeddings", .norm = "embeddings.norm"},
    .layers = "layers",
    .layer = {.qkv = {{"attn.Wqkv", 0, 3}, {"attn.Wqkv", 1, 3}, {"attn.Wqkv", 2, 3}},
              .attention_output = "attn.Wo",
              .attention_norm = "attn_norm",
              .mlp = {.up = {"mlp.Wi", 0, 2}, .gate = {"mlp.Wi", 1, 2}, .down = "mlp.Wo"},
              .mlp_norm = "mlp_norm"},
    .final_norm = "final_norm",
    .biases_are_optional = true,
    .sequence_head = {"head.dense", .norm = "head.norm", .output = "classifier"},
    .token_head = {"head.dense", .norm = "head.norm", .output = "classifier"},
};

/* Nomic's own code and transformers have different keys for the same things. */
static void configure_nomic(const td_config *config, td_encoder_settings *settings) {
    td_config rope = td_config_object(config, "rope_parameters");
    const char *older_key =
        td_config_member(config, "rope_theta") ? "rope_theta" : "rotary_emb_base";
    settings->rotary_base[0] = read_rotary_base(config, &rope, older_key, 1000);
    int64_t size = settings->width / settings->heads;
    if (td_config_int(config, "head_dim", size, 1, INT32_MAX) != size)
        td_config_fail(config, TD_UNSUPPORTED,
                       "head_dim is not the width over the number of heads");
}

static const td_architecture nomic_bert = {
    .model_types = "nomic_bert",
    .keys = {.vocabulary = {"vocab_size", .fallback = 30528},
             .positions = {"max_position_embeddings", "n_positions", 2048},
             .token_types = {"type_vocab_size", .fallback = 2},
             .width = {"n_embd", "hidden_size", 768},
             .inner = {"n_inner", "intermediate_size", 3072},
             .layers = {"n_layer", "num_hidden_layers", 12},
             .heads = {"n_head", "num_attention_heads", 12},
             .epsilon = {"layer_norm_epsilon", "layer_norm_eps", 1e-12},
             .activation = "hidden_act",
             .usual_activation = "silu"},
    .rules = (const td_config_rule[]){{"moe_every_n_layers", "0"},
                                      {"activation_function", "\"swiglu\""},
                                      {"causal", "false"},
                                      {"prenorm", "false"},
                                      {"parallel_block", "false"},
                                      {"use_rms_norm", "false"},
                                      {"norm_mlp", "false"},
                                      {"scale_attn_weights", "true"},
                                      {"scale_attn_by_inverse_layer_idx", "false"},
                                      {"rotary_emb_fraction", "1"},
                                      {"rotary_emb_interleaved", "false"},
                                      {"rotary_emb_scale_base", "null"},
                                      {"rotary_scaling_factor", "null"},
                                      {0}},
    .configure = configure_nomic,
    .embeddings = {.words = "embeddings.word_embeddings",
                   .token_types = "embeddings.token_type_embeddings",
                   .norm = "emb_ln"},
    .layers = "encoder.layers",
    .layer = {.qkv = {{"attn.Wqkv", 0, 3}, {"attn.Wqkv", 1, 3}, {"attn.Wqkv", 2, 3}},
              .attention_output = "attn.out_proj",
              .attention_norm = "norm1",
              .mlp = {.up = {"mlp.fc12"}, .gate = {"mlp.fc11"}, .down = "mlp.fc2"},
              .mlp_norm = "norm2"},
    .biases_are_optional = true,
    .sequence_head = {BERT_HEAD},
    .token_head = {.output = "classifier"},
};

/* ---- CLIP's half for texts ---- */

static const td_architecture clip = {
    .model_types = "clip",
    .projection = "text_projection",
    .keys = {.vocabulary = {"vocab_size", .fallback = 49408},
             .positions = {"max_position_embeddings", .fallback = 77},
             .width = {"hidden_size", .fallback = 512},
             .inner = {"intermediate_size", .fallback = 2048},
             .layers = {"num_hidden_layers", .fallback = 12},
             .heads = {"num_attention_heads", .fallback = 8},
             .epsilon = {"layer_norm_eps", .fallback = 1e-5},
             .activation = "hidden_act",
             .usual_activation = "quick_gelu"},
    .embeddings = {.words = "embeddings.token_embedding",
                   .positions = "embeddings.position_embedding"},
    .layers = "encoder.layers",
    .layer = {.qkv = {{"self_attn.q_proj"}, {"self_attn.k_proj"}, {"self_attn.v_proj"}},
              .attention_output = "self_attn.out_proj",
              .attention_norm = "layer_norm1",
              .mlp = {.up = {"mlp.fc1"}, .down = "mlp.fc2"},
              .mlp_norm = "layer_norm2"},
    .final_norm = "final_layer_norm",
};

const td_architecture *td_architecture_at(size_t index) {
    static const td_architecture *const all[] = {&bert,       &distilbert, &roberta, &mpnet,
                                                 &modernbert, &nomic_bert, &clip};
    return index < TD_COUNT_OF(all) ? all[index] : NULL;
}

const td_architecture *td_architecture_named(const char *model_type) {
    for (size_t i = 0; td_architecture_at(i); i++)
        for (td_string rest = td_text(td_architecture_at(i)->model_types); rest.size;)
            if (td_text_is(td_text_take(&rest, ' '), model_type))
                return td_architecture_at(i);
    return NULL;
}
