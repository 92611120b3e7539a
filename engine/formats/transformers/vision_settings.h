/* The sizes and options of one vision model, from its config.json. For one thread. Texts live as
 * long as the config, through which the functions fail. */
#ifndef TD_ENGINE_FORMATS_TRANSFORMERS_VISION_SETTINGS_H
#define TD_ENGINE_FORMATS_TRANSFORMERS_VISION_SETTINGS_H

#include "engine/formats/safetensors/config.h"

#define TD_VISION_MODEL_TYPES "vit, dinov2, resnet, clip_vision_model and timm's ResNets"

enum { TD_MOST_RESNET_STAGES = 8 };

typedef enum td_vision_family {
    TD_VISION_VIT,
    TD_VISION_DINOV2,
    TD_VISION_CLIP,
    TD_VISION_RESNET,
    TD_VISION_TIMM_RESNET,
} td_vision_family;

typedef enum td_vision_head {
    TD_VISION_FEATURES,   /* last_hidden_state and pooler_output */
    TD_VISION_LOGITS,     /* One for each of `outputs` classes. */
    TD_VISION_PROJECTION, /* image_embeds, of `outputs` numbers. */
    TD_VISION_EMBEDDING,  /* The same at length 1, as a whole CLIP gives them. */
} td_vision_head;

typedef struct td_vit_settings {
    int64_t patch[2];
    int64_t grid[2]; /* The patches that have a position embedding, down and across. */
    int64_t width, inner, layers, heads;
    double epsilon;
    bool has_qkv_bias, is_gated;
    int64_t pooler_outputs;
    const char *pooler_activation;
} td_vit_settings;

typedef struct td_resnet_stage {
    int64_t blocks, outputs, stride;
    int64_t inner; /* The channels within a bottleneck; 0 for a basic block. */
} td_resnet_stage;

typedef struct td_resnet_settings {
    /* The channels after each 3x3 of a deep stem; or two zeros, and those after its one 7x7. */
    int64_t stem[3];
    td_resnet_stage stages[TD_MOST_RESNET_STAGES];
    int stage_count;
    int64_t groups;       /* Of a bottleneck's 3x3. */
    bool strides_first;   /* A bottleneck's first 1x1 has the stride, in place of its 3x3. */
    bool pools_shortcuts; /* They shrink by averaging, in place of a stride. */
    const char *inner_activation; /* Within a block. */
} td_resnet_settings;

typedef struct td_vision_settings {
    td_vision_family family;
    td_vision_head head;
    int64_t outputs;
    int64_t channels, size[2]; /* Height and width: the only ones, or else an example. */
    bool takes_any_size;
    const char *activation;
    td_vit_settings vit;
    td_resnet_settings resnet;
} td_vision_settings;

/* Whether it describes a model that takes images alone. Any of timm's counts, built or not. */
bool td_is_vision_config(const td_config *config);
/* Also takes the config of a whole CLIP, and gives its half for images. */
void td_vision_settings_read(const td_config *config, td_vision_settings *settings);

/* timm.c */
void td_timm_settings_read(const td_config *config, td_vision_settings *settings);

#endif
