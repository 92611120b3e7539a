/* The sizes and options of one text encoder, from its config.json, and what vision models read in
 * the same way. For one thread. */
#ifndef TD_ENGINE_FORMATS_TRANSFORMERS_SETTINGS_H
#define TD_ENGINE_FORMATS_TRANSFORMERS_SETTINGS_H

#include "engine/formats/transformers/transformers.h"

enum { TD_MOST_LAYERS = 256, TD_LARGEST_SIZE = 1 << 24, TD_MOST_LABELS = 1 << 20 };

/* Texts live as long as the config. */
typedef struct td_encoder_settings {
    const struct td_architecture *architecture;
    td_transformer_facts facts;
    int64_t positions, token_types, width, inner, layers, heads;
    int64_t padding_id; /* -1 if positions take no notice of it. */
    double epsilon;
    const char *activation_key, *activation;

    bool is_local[TD_MOST_LAYERS]; /* Such a layer sees only `window` tokens to each side. */
    int64_t window;
    double rotary_base[2]; /* For the other layers and for local ones; 0 for no rotation. */

    const char *head_activation; /* If not NULL, it replaces the architecture's. */
    bool head_takes_mean;        /* Of all tokens, in place of the first. */
} td_encoder_settings;

/* These fail through the config. */

void td_encoder_settings_read(const td_config *whole, td_encoder_settings *settings);

/* The first of its `architectures`, or NULL. */
const char *td_class_name(const td_config *config);
int64_t td_label_count(const td_config *config);
/* The settings of one half of a CLIP. Those under the older key, if any, replace the others. */
td_config td_config_part(const td_config *config, const char *key, const char *older_key);
/* Refuses what any config may ask for, and no architecture here does. */
void td_require_plain_encoder(const td_config *config);
void td_check_heads(const td_config *config, int64_t width, int64_t heads);

#endif
