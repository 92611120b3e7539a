/* timm's config.json, which names an architecture where that of transformers describes one. */
#include "engine/formats/transformers/settings.h"
#include "engine/formats/transformers/vision_settings.h"

enum { STAGES = 4, EXPANSION = 4, USUAL_WIDTH = 64 };

typedef enum block { BASIC, BOTTLENECK } block;

/* By the letter that follows the depth in a name. */
typedef enum style { PLAIN, C, D, S, T } style;

static const struct {
    int64_t stem[3];
    bool pools_shortcuts;
} styles[] = {
    [PLAIN] = {{0, 0, 64}, false}, [C] = {{32, 32, 64}, false}, [D] = {{32, 32, 64}, true},
    [S] = {{64, 64, 128}, false},  [T] = {{24, 32, 64}, true},
};

/* Each is only convolutions, batch norms, ReLU and plain pools. */
static const struct variant {
    const char *name;
    block block;
    style style;
    int64_t blocks[STAGES];
    int64_t groups, group_width; /* The channels of a group, in the first stage. */
} variants[] = {
    {"resnet10t", BASIC, T, {1, 1, 1, 1}, 1, 64},
    {"resnet14t", BOTTLENECK, T, {1, 1, 1, 1}, 1, 64},
    {"resnet18", BASIC, PLAIN, {2, 2, 2, 2}, 1, 64},
    {"resnet18d", BASIC, D, {2, 2, 2, 2}, 1, 64},
    {"resnet26", BOTTLENECK, PLAIN, {2, 2, 2, 2}, 1, 64},
    {"resnet26d", BOTTLENECK, D, {2, 2, 2, 2}, 1, 64},
    {"resnet26t", BOTTLENECK, T, {2, 2, 2, 2}, 1, 64},
    {"resnet34", BASIC, PLAIN, {3, 4, 6, 3}, 1, 64},
    {"resnet34d", BASIC, D, {3, 4, 6, 3}, 1, 64},
    {"resnet50", BOTTLENECK, PLAIN, {3, 4, 6, 3}, 1, 64},
    {"resnet50c", BOTTLENECK, C, {3, 4, 6, 3}, 1, 64},
    {"resnet50d", BOTTLENECK, D, {3, 4, 6, 3}, 1, 64},
    {"resnet50s", BOTTLENECK, S, {3, 4, 6, 3}, 1, 64},
    {"resnet50t", BOTTLENECK, T, {3, 4, 6, 3}, 1, 64},
    {"resnet101", BOTTLENECK, PLAIN, {3, 4, 23, 3}, 1, 64},
    {"resnet101c", BOTTLENECK, C, {3, 4, 23, 3}, 1, 64},
    {"resnet101d", BOTTLENECK, D, {3, 4, 23, 3}, 1, 64},
    {"resnet101s", BOTTLENECK, S, {3, 4, 23, 3}, 1, 64},
    {"resnet152", BOTTLENECK, PLAIN, {3, 8, 36, 3}, 1, 64},
    {"resnet152c", BOTTLENECK, C, {3, 8, 36, 3}, 1, 64},
    {"resnet152d", BOTTLENECK, D, {3, 8, 36, 3}, 1, 64},
    {"resnet152s", BOTTLENECK, S, {3, 8, 36, 3}, 1, 64},
    {"resnet200", BOTTLENECK, PLAIN, {3, 24, 36, 3}, 1, 64},
    {"resnet200d", BOTTLENECK, D, {3, 24, 36, 3}, 1, 64},
    {"wide_resnet50_2", BOTTLENECK, PLAIN, {3, 4, 6, 3}, 1, 128},
    {"wide_resnet101_2", BOTTLENECK, PLAIN, {3, 4, 23, 3}, 1, 128},
    {"resnext50_32x4d", BOTTLENECK, PLAIN, {3, 4, 6, 3}, 32, 4},
    {"resnext50d_32x4d", BOTTLENECK, D, {3, 4, 6, 3}, 32, 4},
    {"resnext101_32x4d", BOTTLENECK, PLAIN, {3, 4, 23, 3}, 32, 4},
    {"resnext101_32x8d", BOTTLENECK, PLAIN, {3, 4, 23, 3}, 32, 8},
    {"resnext101_32x16d", BOTTLENECK, PLAIN, {3, 4, 23, 3}, 32, 16},
    {"resnext101_32x32d", BOTTLENECK, PLAIN, {3, 4, 23, 3}, 32, 32},
    {"resnext101_64x4d", BOTTLENECK, PLAIN, {3, 4, 23, 3}, 64, 4},
};

/* A name may have the tag of its weights after a dot. */
static const struct variant *find_variant(const td_config *config) {
    td_string whole = td_text(td_config_text(config, "architecture", "")), rest = whole;
    td_string name = td_text_take(&rest, '.');
    for (size_t i = 0; i < TD_COUNT_OF(variants); i++)
        if (td_text_is(name, variants[i].name))
            return &variants[i];
    td_config_fail(config, TD_UNSUPPORTED,
                   "architecture is \"%.*s\"; of timm's models, tensord builds only the resnet, "
                   "wide_resnet and resnext families, without attention, anti-aliasing or group "
                   "norm. Export the model to ONNX, and serve that file",
                   TD_QUOTE(whole));
    return NULL;
}

/* timm passes them all to the model's constructor. */
static void check_arguments(const td_config *arguments) {
    static const char *const honoured[] = {
        "num_classes", "in_chans", "layers", "channels", "global_pool",
        /* These matter only in training. */
        "drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last"};
    for (const cJSON *at = arguments->json ? arguments->json->child : NULL; at; at = at->next) {
        bool is_honoured = cJSON_IsNull(at);
        for (size_t i = 0; i < TD_COUNT_OF(honoured); i++)
            is_honoured |= strcmp(at->string, honoured[i]) == 0;
        if (!is_honoured)
            td_config_fail(arguments, TD_UNSUPPORTED,
                           "model_args has %.100s, which tensord does not support", at->string);
    }
}

static void read_stages(const struct variant *variant, const td_config *arguments,
                        td_resnet_settings *resnet) {
    int64_t blocks[STAGES], planes[STAGES] = {64, 128, 256, 512};
    memcpy(blocks, variant->blocks, sizeof blocks);
    td_config_ints(arguments, "layers", STAGES, STAGES, TD_MOST_LAYERS, blocks);
    td_config_ints(arguments, "channels", STAGES, STAGES, TD_LARGEST_SIZE, planes);
    *resnet = (td_resnet_settings){.stage_count = STAGES,
                                   .groups = variant->groups,
                                   .pools_shortcuts = styles[variant->style].pools_shortcuts,
                                   .inner_activation = "relu"};
    memcpy(resnet->stem, styles[variant->style].stem, sizeof resnet->stem);
    for (int i = 0; i < STAGES; i++) {
        td_resnet_stage *stage = &resnet->stages[i];
        *stage = (td_resnet_stage){blocks[i], planes[i], .stride = i ? 2 : 1};
        if (variant->block == BASIC)
            continue;
        stage->outputs *= EXPANSION;
        if (!(stage->inner = planes[i] * variant->group_width / USUAL_WIDTH * variant->groups))
            td_config_fail(arguments, TD_INVALID, "channels leaves a bottleneck no channels");
    }
}

static int64_t read_classes(const td_config *config, int64_t fallback) {
    return td_config_int(config, "num_classes", fallback, 0, TD_MOST_LABELS);
}

void td_timm_settings_read(const td_config *config, td_vision_settings *settings) {
    static const td_config_rule rules[] = {{"global_pool", "\"avg\""}, {"do_pooling", "true"}, {0}};
    const struct variant *variant = find_variant(config);
    if (!variant)
        return;
    td_config arguments = td_config_object(config, "model_args");
    td_config nested = td_config_object(config, "pretrained_cfg");
    const td_config *pretrained = nested.json ? &nested : config; /* Early files are flat. */
    check_arguments(&arguments);
    td_config_require(config, rules);
    td_config_require(&arguments, rules);

    int64_t input[] = {3, 224, 224};
    td_config_ints(pretrained, "input_size", 3, 3, TD_LARGEST_SIZE, input);
    int64_t classes =
        read_classes(&arguments, read_classes(config, read_classes(pretrained, 1000)));
    bool has_head = classes && !td_text_is(td_text(td_class_name(config)), "TimmWrapperModel");
    *settings = (td_vision_settings){
        .family = TD_VISION_TIMM_RESNET,
        .head = has_head ? TD_VISION_LOGITS : TD_VISION_FEATURES,
        .outputs = classes,
        .channels = td_config_int(&arguments, "in_chans", input[0], 1, TD_LARGEST_SIZE),
        .size = {input[1], input[2]},
        .takes_any_size = true,
        .activation = "relu",
    };
    read_stages(variant, &arguments, &settings->resnet);
}
