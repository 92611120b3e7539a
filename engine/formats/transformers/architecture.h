/* What tells one text encoder from another, as data: the keys of its config.json and the names of
 * its modules. A name is NULL where it has no such thing. Any thread. */
#ifndef TD_ENGINE_FORMATS_TRANSFORMERS_ARCHITECTURE_H
#define TD_ENGINE_FORMATS_TRANSFORMERS_ARCHITECTURE_H

#include "engine/formats/transformers/layers.h"
#include "engine/formats/transformers/settings.h"

/* With no key it is fixed. With no fallback either, it is 0. */
typedef struct td_setting {
    const char *key, *newer_key;
    double fallback;
} td_setting;

/* output(norm(activation(dense(x)))) */
typedef struct td_classifier {
    const char *dense, *activation, *norm, *output;
    bool dense_is_in_base; /* Its name has the base model's prefix. */
} td_classifier;

typedef struct td_architecture {
    const char *model_types; /* Separated by spaces. */
    /* If not NULL, it is half of a CLIP: it sees only earlier tokens, its keys are in text_config,
     * and this module makes the embedding from the token that ends the text. */
    const char *projection;

    struct {
        td_setting vocabulary, positions, token_types, width, inner, layers, heads, epsilon;
        /* If there is one, positions count from after this id, and skip it. */
        td_setting padding_id;
        const char *activation;
        const char *usual_activation; /* Where the config names none; NULL for "gelu". */
    } keys;
    const td_config_rule *rules;
    /* Reads what no key above can say. May be NULL. */
    void (*configure)(const td_config *config, td_encoder_settings *settings);

    struct {
        const char *words, *positions, *token_types, *norm;
    } embeddings;
    /* A table by bucket of distance and head, which all layers add to their scores. */
    const char *distance_bias;

    const char *layers; /* Followed by a layer's number. */
    struct {
        td_linear_module qkv[3];
        const char *attention_output, *attention_norm;
        td_mlp_modules mlp;
        const char *mlp_norm;
    } layer;
    /* If there is one, each layer's norms come before its parts. That of the embeddings, if any,
     * then stands for the first of all. */
    const char *final_norm;
    bool biases_are_optional;

    td_classifier sequence_head, token_head;
} td_architecture;

/* NULL if it is not known. */
const td_architecture *td_architecture_named(const char *model_type);
/* NULL past the last. */
const td_architecture *td_architecture_at(size_t index);

#endif
