/* The vision models of transformers, whose fallbacks these are. */
#include "engine/formats/transformers/vision_settings.h"

#include <math.h>

#include "engine/formats/transformers/settings.h"

/* What models that take any size are mostly given. */
enum { USUAL_SIDE = 224 };

static int64_t read_size(const td_config *config, const char *key, int64_t fallback) {
    return td_config_int(config, key, fallback, 1, TD_LARGEST_SIZE);
}

/* One number for both, or a height and a width. */
static void read_sides(const td_config *config, const char *key, int64_t fallback,
                       int64_t sides[2]) {
    bool is_list = cJSON_IsArray(td_config_member(config, key));
    sides[0] = sides[1] = is_list ? fallback : read_size(config, key, fallback);
    if (is_list)
        td_config_ints(config, key, 2, 2, TD_LARGEST_SIZE, sides);
}

typedef struct vit_fallbacks {
    int64_t patch;
    double epsilon;
    const char *activation;
} vit_fallbacks;

static void read_transformer(const td_config *config, vit_fallbacks fallbacks,
                             td_vision_settings *settings) {
    td_vit_settings *vit = &settings->vit;
    read_sides(config, "image_size", USUAL_SIDE, settings->size);
    read_sides(config, "patch_size", fallbacks.patch, vit->patch);
    for (int axis = 0; axis < 2; axis++)
        if (!(vit->grid[axis] = settings->size[axis] / vit->patch[axis]))
            td_config_fail(config, TD_INVALID, "patch_size is larger than image_size");
    vit->width = read_size(config, "hidden_size", 768);
    vit->inner = read_size(config, "intermediate_size", 3072);
    vit->layers = td_config_int(config, "num_hidden_layers", 12, 1, TD_MOST_LAYERS);
    vit->heads = read_size(config, "num_attention_heads", 12);
    vit->epsilon = td_config_real(config, "layer_norm_eps", fallbacks.epsilon);
    vit->has_qkv_bias = true;
    settings->activation = td_config_text(config, "hidden_act", fallbacks.activation);
    td_check_heads(config, vit->width, vit->heads);
}

static void read_vit(const td_config *config, td_vision_settings *settings) {
    td_vit_settings *vit = &settings->vit;
    read_transformer(config, (vit_fallbacks){16, 1e-12, "gelu"}, settings);
    vit->has_qkv_bias = td_config_flag(config, "qkv_bias", true);
    vit->pooler_outputs = read_size(config, "pooler_output_size", vit->width);
    vit->pooler_activation = td_config_text(config, "pooler_act", "tanh");
}

static void read_dinov2(const td_config *config, td_vision_settings *settings) {
    td_vit_settings *vit = &settings->vit;
    read_transformer(config, (vit_fallbacks){14, 1e-6, "gelu"}, settings);
    if (vit->grid[0] != vit->grid[1] || vit->patch[0] != vit->patch[1])
        td_config_fail(config, TD_UNSUPPORTED, "image_size and patch_size must be square");
    vit->has_qkv_bias = td_config_flag(config, "qkv_bias", true);
    double inner = (double)vit->width * td_config_real(config, "mlp_ratio", 4);
    if (inner < 2 || inner > TD_LARGEST_SIZE)
        td_config_fail(config, TD_INVALID, "mlp_ratio makes layers of %g channels", inner);
    vit->inner = (int64_t)fmin(inner, TD_LARGEST_SIZE);
    if ((vit->is_gated = td_config_flag(config, "use_swiglu_ffn", false))) {
        vit->inner = (vit->inner * 2 / 3 + 7) / 8 * 8;
        settings->activation = "silu";
    }
    /* Its image_size is only that of its last training. */
    settings->takes_any_size = true;
    settings->size[0] = settings->size[1] =
        TD_CLAMP(USUAL_SIDE, vit->patch[0], TD_MAX(settings->size[0], vit->patch[0]));
}

static void read_clip(const td_config *config, td_vision_settings *settings) {
    read_transformer(config, (vit_fallbacks){32, 1e-5, "quick_gelu"}, settings);
}

static void read_resnet(const td_config *config, td_vision_settings *settings) {
    enum { REDUCTION = 4 };
    int64_t depths[TD_MOST_RESNET_STAGES] = {3, 4, 6, 3};
    int64_t widths[TD_MOST_RESNET_STAGES] = {256, 512, 1024, 2048};
    int count = td_config_ints(config, "depths", 1, TD_MOST_RESNET_STAGES, TD_MOST_LAYERS, depths);
    int width_count =
        td_config_ints(config, "hidden_sizes", 1, TD_MOST_RESNET_STAGES, TD_LARGEST_SIZE, widths);
    count = count ? count : 4;
    if (count != (width_count ? width_count : 4))
        td_config_fail(config, TD_INVALID, "depths and hidden_sizes differ in length");
    const char *kind = td_config_text(config, "layer_type", "bottleneck");
    bool is_basic = strcmp(kind, "basic") == 0;
    if (!is_basic && strcmp(kind, "bottleneck") != 0)
        td_config_fail(config, TD_UNSUPPORTED,
                       "layer_type is \"%.100s\"; tensord supports basic and bottleneck", kind);
    settings->resnet = (td_resnet_settings){
        .stem = {0, 0, read_size(config, "embedding_size", 64)},
        .stage_count = count,
        .groups = 1,
        .strides_first = td_config_flag(config, "downsample_in_bottleneck", false),
        .inner_activation = "relu", /* Whatever hidden_act says. */
    };
    bool shrinks_first = td_config_flag(config, "downsample_in_first_stage", false);
    for (int i = 0; i < count; i++) {
        if (!is_basic && widths[i] < REDUCTION)
            td_config_fail(config, TD_INVALID, "hidden_sizes leaves a bottleneck no channels");
        settings->resnet.stages[i] = (td_resnet_stage){
            depths[i], widths[i], i || shrinks_first ? 2 : 1, is_basic ? 0 : widths[i] / REDUCTION};
    }
    settings->activation = td_config_text(config, "hidden_act", "relu");
    settings->takes_any_size = true;
    settings->size[0] = settings->size[1] = USUAL_SIDE;
}

/* A row for each class that is built. The first of a model_type is that of a config with none. */
static const struct vision_class {
    const char *model_type, *name;
    td_vision_family family;
    td_vision_head head;
    void (*read)(const td_config *config, td_vision_settings *settings);
} classes[] = {
    {"vit", "ViTModel", TD_VISION_VIT, TD_VISION_FEATURES, read_vit},
    {"vit", "ViTForImageClassification", TD_VISION_VIT, TD_VISION_LOGITS, read_vit},
    {"dinov2", "Dinov2Model", TD_VISION_DINOV2, TD_VISION_FEATURES, read_dinov2},
    {"dinov2", "Dinov2ForImageClassification", TD_VISION_DINOV2, TD_VISION_LOGITS, read_dinov2},
    {"resnet", "ResNetModel", TD_VISION_RESNET, TD_VISION_FEATURES, read_resnet},
    {"resnet", "ResNetForImageClassification", TD_VISION_RESNET, TD_VISION_LOGITS, read_resnet},
    {"clip", "CLIPModel", TD_VISION_CLIP, TD_VISION_EMBEDDING, read_clip},
    {"clip", "CLIPForImageClassification", TD_VISION_CLIP, TD_VISION_LOGITS, read_clip},
    {"clip_vision_model", "CLIPVisionModel", TD_VISION_CLIP, TD_VISION_FEATURES, read_clip},
    {"clip_vision_model", "CLIPVisionModelWithProjection", TD_VISION_CLIP, TD_VISION_PROJECTION,
     read_clip},
};

static bool is_timm(const td_config *config) {
    const char *model_type = td_config_text(config, "model_type", NULL);
    return model_type ? strcmp(model_type, "timm_wrapper") == 0
                      : td_config_member(config, "architecture") != NULL;
}

/* The one that the config names, or else the first of its model_type, or NULL. */
static const struct vision_class *nearest_class(const td_config *config) {
    const char *model_type = td_config_text(config, "model_type", "");
    const struct vision_class *found = NULL;
    for (const struct vision_class *at = classes; at < classes + TD_COUNT_OF(classes); at++)
        if (strcmp(at->model_type, model_type) == 0 &&
            (!found || td_text_is(td_text(td_class_name(config)), at->name)))
            found = at;
    return found;
}

bool td_is_vision_config(const td_config *config) {
    const struct vision_class *found = nearest_class(config);
    return found ? found->head != TD_VISION_EMBEDDING : is_timm(config);
}

void td_vision_settings_read(const td_config *config, td_vision_settings *settings) {
    static const td_config_rule rules[] = {
        {"output_hidden_states", "false"}, {"output_attentions", "false"}, {0}};
    const struct vision_class *found = nearest_class(config);
    *settings = (td_vision_settings){0};
    td_require_plain_encoder(config);
    td_config_require(config, rules);
    if (!found) {
        td_timm_settings_read(config, settings);
        return;
    }
    const char *name = td_class_name(config);
    if (name && strcmp(name, found->name) != 0)
        td_config_fail(config, TD_UNSUPPORTED,
                       "architectures has \"%.100s\"; of its kind, tensord builds only %s and %s",
                       name, found[0].name, found[1].name);
    settings->family = found->family;
    settings->head = found->head;
    if (found->head != TD_VISION_FEATURES)
        settings->outputs = found->head == TD_VISION_LOGITS
                                ? td_label_count(config)
                                : read_size(config, "projection_dim", 512);
    td_config own = strcmp(found->model_type, "clip") == 0
                        ? td_config_part(config, "vision_config", "vision_config_dict")
                        : *config;
    td_require_plain_encoder(&own);
    settings->channels = read_size(&own, "num_channels", 3);
    found->read(&own, settings);
}
