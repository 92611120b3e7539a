/* Vision transformers: a class token and a token for each patch, through layers whose norms come
 * first. Tokens are [images, tokens, width]. */
#include "engine/builder/idioms.h"
#include "engine/formats/transformers/ports.h"
#include "engine/formats/transformers/vision.h"

/* What a classifier reads. */
typedef enum summary { CLASS_TOKEN, MEAN_PATCH, BOTH } summary;

/* A name is NULL where it has no such thing. */
typedef struct vit_names {
    const char *patches, *class_token, *positions, *first_norm;
    bool is_plain_table; /* Those two parameters have no axes of size 1, and patches no bias. */
    const char *layers;  /* Followed by a layer's number. */
    const char *attention_norm, *qkv[3], *attention_output, *attention_scale, *mlp_norm;
    td_mlp_modules mlp, gated_mlp;
    const char *final_norm;  /* Of all tokens. */
    const char *pooled_norm; /* Of the class token, for all but a classifier. */
    const char *pooler;
    summary summary;
} vit_names;

#define VIT_NAMES                                                                                  \
    .patches = "embeddings.patch_embeddings.projection", .class_token = "embeddings.cls_token",    \
    .positions = "embeddings.position_embeddings", .layers = "encoder.layer",                      \
    .qkv = {"attention.attention.query", "attention.attention.key", "attention.attention.value"},  \
    .attention_output = "attention.output.dense", .final_norm = "layernorm"

static const vit_names families[] = {
    [TD_VISION_VIT] = {VIT_NAMES, .attention_norm = "layernorm_before",
                       .mlp_norm = "layernorm_after",
                       .mlp = {.up = {"intermediate.dense"}, .down = "output.dense"},
                       .pooler = "pooler.dense", .summary = CLASS_TOKEN},
    [TD_VISION_DINOV2] = {VIT_NAMES, .attention_norm = "norm1",
                          .attention_scale = "layer_scale1.lambda1", .mlp_norm = "norm2",
                          .mlp = {.up = {"mlp.fc1"},
                                  .down = "mlp.fc2",
                                  .scale = "layer_scale2.lambda1"},
                          .gated_mlp = {.up = {"mlp.weights_in", 0, 2},
                                        .gate = {"mlp.weights_in", 1, 2},
                                        .down = "mlp.weights_out",
                                        .scale = "layer_scale2.lambda1"},
                          .summary = BOTH},
    [TD_VISION_CLIP] = {.patches = "embeddings.patch_embedding",
                        .class_token = "embeddings.class_embedding",
                        .positions = "embeddings.position_embedding.weight",
                        .first_norm = "pre_layrnorm",
                        .is_plain_table = true,
                        .layers = "encoder.layers",
                        .attention_norm = "layer_norm1",
                        .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                        .attention_output = "self_attn.out_proj",
                        .mlp_norm = "layer_norm2",
                        .mlp = {.up = {"mlp.fc1"}, .down = "mlp.fc2"},
                        .pooled_norm = "post_layernorm",
                        .summary = MEAN_PATCH},
};

typedef struct vit {
    td_builder *builder;
    td_layers layers;
    const td_vision_settings *settings;
    const td_vit_settings *sizes;
    const vit_names *names;
} vit;

static int norm(vit *self, const char *module, int x) {
    return td_layers_norm(&self->layers, module, self->sizes->width, x);
}

static int first_token(td_builder *b, int x) {
    return td_build_slice(b, x, 1, TD_LIST(b, 0), TD_LIST(b, 1));
}

static int other_tokens(td_builder *b, int x) {
    return td_build_slice(b, x, 1, TD_LIST(b, 1), TD_LIST(b, INT32_MAX));
}

static int read_tokens(vit *self, const char *name, td_shape plain, int64_t count) {
    td_builder *b = self->builder;
    int64_t width = self->sizes->width;
    int stored = td_layers_parameter(
        &self->layers, name, self->names->is_plain_table ? plain : TD_SHAPE(1, count, width));
    return td_build_reshape(b, stored, TD_LIST(b, 1, count, width));
}

/* As PyTorch's bicubic interpolation, which changes nothing if the grids are the same. */
static int fit_positions(vit *self, int positions, int patches) {
    td_builder *b = self->builder;
    const td_vit_settings *sizes = self->sizes;
    int grid =
        td_build_reshape(b, positions, TD_LIST(b, 1, sizes->grid[0], sizes->grid[1], sizes->width));
    td_attrs bicubic = TD_ATTRS(TD_TEXT("coordinate_transformation_mode", "half_pixel"),
                                TD_REAL_ATTR("cubic_coeff_a", -0.75));
    int fitted = TD_OP_WITH(b, "RESIZE_BICUBIC", bicubic, grid, td_build_sizes(b, patches, 1, 3));
    return td_build_reshape(b, fitted, TD_LIST(b, 1, -1, sizes->width));
}

/* The class token is the same for every image, so it comes with its position, onto zeros. */
static int embed(vit *self, int image) {
    td_builder *b = self->builder;
    const td_vit_settings *sizes = self->sizes;
    const vit_names *names = self->names;
    int64_t width = sizes->width, count = sizes->grid[0] * sizes->grid[1] + 1;
    td_convolution_layer cut = {.module = names->patches,
                                .inputs = self->settings->channels,
                                .outputs = width,
                                .groups = 1,
                                .kernel = {sizes->patch[0], sizes->patch[1]},
                                .stride = {sizes->patch[0], sizes->patch[1]},
                                .has_bias = !names->is_plain_table};
    int patches = td_layers_convolution(&self->layers, cut, image, TD_NO_VALUE);

    int class_token = read_tokens(self, names->class_token, TD_SHAPE(width), 1);
    int table = read_tokens(self, names->positions, TD_SHAPE(count, width), count);
    int positions = other_tokens(b, table);
    if (self->settings->takes_any_size)
        positions = fit_positions(self, positions, patches);
    int first = TD_OP(b, "ADD", class_token, first_token(b, table));
    positions = td_build_concat(b, 1, first, positions);

    int room = td_build_constant(b, TD_INT32, TD_SHAPE(3, 2), (int32_t[]){0, 0, 1, 0, 0, 0});
    int tokens = TD_OP(b, "PAD", td_build_reshape(b, patches, TD_LIST(b, 0, -1, width)), room);
    return norm(self, names->first_norm, TD_OP(b, "ADD", tokens, positions));
}

/* If `is_cut`, only the class token is computed. */
static int add_layer(vit *self, int index, bool is_cut, int x) {
    td_builder *b = self->builder;
    const td_vit_settings *sizes = self->sizes;
    const vit_names *names = self->names;
    td_layers *layers = &self->layers;
    td_layers_enter(layers, "%s%s.%d.", layers->prefix, names->layers, index);

    int y = norm(self, names->attention_norm, x), qkv[3];
    for (int i = 0; i < 3; i++) {
        td_linear_layer part = {TD_MODULE(names->qkv[i]), sizes->width, sizes->width,
                                .has_no_bias = !sizes->has_qkv_bias};
        qkv[i] = td_layers_linear(layers, part, is_cut && !i ? first_token(b, y) : y, TD_NO_VALUE);
    }
    y = TD_OP_WITH(b, "ATTENTION", TD_ATTRS(TD_INT("heads", sizes->heads)), qkv[0], qkv[1], qkv[2]);
    td_linear_layer output = {TD_MODULE(names->attention_output), sizes->width, sizes->width,
                              .scale = names->attention_scale};
    x = td_layers_linear(layers, output, y, is_cut ? first_token(b, x) : x);

    td_mlp mlp = {sizes->is_gated ? &names->gated_mlp : &names->mlp, sizes->width, sizes->inner,
                  self->settings->activation, "hidden_act"};
    return td_layers_mlp(layers, mlp, norm(self, names->mlp_norm, x), x);
}

static int class_token_of(vit *self, int tokens) {
    return td_build_gather(self->builder, tokens, td_build_int(self->builder, 0), 1);
}

static void add_logits(vit *self, int tokens) {
    td_builder *b = self->builder;
    summary reads = self->names->summary;
    int x = reads == MEAN_PATCH ? TD_NO_VALUE : class_token_of(self, tokens);
    if (reads != CLASS_TOKEN) {
        int mean = TD_OP(b, "MEAN", other_tokens(b, tokens), TD_LIST(b, 1));
        x = reads == BOTH ? td_build_concat(b, 1, x, mean) : mean;
    }
    self->layers.scope = "";
    td_linear_layer classifier = {TD_MODULE("classifier"),
                                  .inputs = self->sizes->width * (reads == BOTH ? 2 : 1),
                                  .outputs = self->settings->outputs};
    td_add_output(b, "logits", TD_SHAPE(TD_ANY_SIZE, classifier.outputs),
                  td_layers_linear(&self->layers, classifier, x, TD_NO_VALUE));
}

static void add_embedding(vit *self, int tokens) {
    td_builder *b = self->builder;
    int x = norm(self, self->names->pooled_norm, class_token_of(self, tokens));
    self->layers.scope = "";
    td_linear_layer projection = {TD_MODULE("visual_projection"), self->sizes->width,
                                  self->settings->outputs, .has_no_bias = true};
    x = td_layers_linear(&self->layers, projection, x, TD_NO_VALUE);
    td_add_output(b, "image_embeds", TD_SHAPE(TD_ANY_SIZE, projection.outputs),
                  self->settings->head == TD_VISION_EMBEDDING ? TD_OP(b, "L2_NORMALIZATION", x)
                                                              : x);
}

/* A ViT that was saved without its pooler has no pooler_output, where transformers makes one up. */
static void add_features(vit *self, int tokens) {
    td_builder *b = self->builder;
    const td_vit_settings *sizes = self->sizes;
    const char *pooler = self->names->pooler;
    int64_t count =
        self->settings->takes_any_size ? TD_ANY_SIZE : sizes->grid[0] * sizes->grid[1] + 1;
    td_add_output(b, "last_hidden_state", TD_SHAPE(TD_ANY_SIZE, count, sizes->width), tokens);
    if (pooler && !td_layers_has(&self->layers, pooler))
        return;
    int x = norm(self, self->names->pooled_norm, class_token_of(self, tokens));
    td_linear_layer dense = {TD_MODULE(pooler), sizes->width, sizes->pooler_outputs,
                             sizes->pooler_activation, .activation_key = "pooler_act"};
    td_add_output(b, "pooler_output", TD_SHAPE(TD_ANY_SIZE, pooler ? dense.outputs : sizes->width),
                  pooler ? td_layers_linear(&self->layers, dense, x, TD_NO_VALUE) : x);
}

void td_build_vit(td_builder *builder, const td_checkpoint *checkpoint,
                  const td_vision_settings *settings, int image) {
    vit self = {builder,
                {builder, checkpoint, .epsilon = settings->vit.epsilon},
                settings,
                &settings->vit,
                &families[settings->family]};
    td_layers_find_prefix(&self.layers, self.names->patches);
    self.layers.scope = self.layers.prefix;
    int x = embed(&self, image);

    bool reads_patches = settings->head == TD_VISION_FEATURES ||
                         (settings->head == TD_VISION_LOGITS && self.names->summary != CLASS_TOKEN);
    for (int i = 0; i < self.sizes->layers && td_build_ok(builder); i++)
        x = add_layer(&self, i, i == self.sizes->layers - 1 && !reads_patches, x);
    self.layers.scope = self.layers.prefix;
    x = norm(&self, self.names->final_norm, x);
    if (settings->head == TD_VISION_FEATURES)
        add_features(&self, x);
    else if (settings->head == TD_VISION_LOGITS)
        add_logits(&self, x);
    else
        add_embedding(&self, x);
}
