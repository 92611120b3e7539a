/* Residual networks, under the names of transformers or of timm. */
#include "engine/builder/idioms.h"
#include "engine/formats/transformers/ports.h"
#include "engine/formats/transformers/vision.h"

#define BATCH_NORM_EPSILON 1e-5

/* A convolution and its batch norm. */
typedef struct unit_names {
    const char *convolution, *norm;
} unit_names;

typedef struct resnet_names {
    unit_names stem, deep_stem[3];
    const char *stages, *blocks; /* Each is followed by a number. */
    int first_stage;
    unit_names units[3], shortcut, pooled_shortcut;
    const char *classifier;
    bool has_one_model;  /* Its classifier has the same prefix as the rest. */
    bool pools_in_place; /* Its pooler_output keeps the axes of the image. */
} resnet_names;

#define UNIT(scope)                                                                                \
    { scope ".convolution", scope ".normalization" }

static const resnet_names transformers_names = {
    .stem = UNIT("embedder.embedder"),
    .stages = "encoder.stages.",
    .blocks = ".layers.",
    .units = {UNIT("layer.0"), UNIT("layer.1"), UNIT("layer.2")},
    .shortcut = UNIT("shortcut"),
    .classifier = "classifier.1",
    .pools_in_place = true,
};

static const resnet_names timm_names = {
    .stem = {"conv1", "bn1"},
    .deep_stem = {{"conv1.0", "conv1.1"}, {"conv1.3", "conv1.4"}, {"conv1.6", "bn1"}},
    .stages = "layer",
    .blocks = ".",
    .first_stage = 1,
    .units = {{"conv1", "bn1"}, {"conv2", "bn2"}, {"conv3", "bn3"}},
    .shortcut = {"downsample.0", "downsample.1"},
    .pooled_shortcut = {"downsample.1", "downsample.2"},
    .classifier = "fc",
    .has_one_model = true,
};

typedef struct resnet {
    td_builder *builder;
    td_layers layers;
    const td_vision_settings *settings;
    const td_resnet_settings *sizes;
    const resnet_names *names;
} resnet;

typedef struct features {
    int value;
    int64_t channels;
} features;

typedef struct unit {
    unit_names names;
    int64_t outputs, kernel, stride, groups;
    const char *activation;
} unit;

static features convolve(resnet *self, unit layer, features x, int residual) {
    td_convolution_layer convolution = {.module = layer.names.convolution,
                                        .norm = layer.names.norm,
                                        .inputs = x.channels,
                                        .outputs = layer.outputs,
                                        .groups = layer.groups,
                                        .kernel = {layer.kernel, layer.kernel},
                                        .stride = {layer.stride, layer.stride},
                                        .padding = layer.kernel / 2,
                                        .activation = layer.activation,
                                        .activation_key = "hidden_act"};
    return (features){td_layers_convolution(&self->layers, convolution, x.value, residual),
                      layer.outputs};
}

/* With a stride of 2. Padding counts for nothing. */
static int pool(td_builder *b, const char *op, int64_t size, const int64_t pads[4], int x) {
    td_attrs window =
        TD_ATTRS(TD_INT("filter_height", size), TD_INT("filter_width", size), TD_INT("stride_h", 2),
                 TD_INT("stride_w", 2), TD_INTS("pads", pads, 4), TD_INT("strict", true));
    return TD_OP_WITH(b, op, window, x);
}

static features add_stem(resnet *self, features x) {
    const int64_t *widths = self->sizes->stem;
    const char *activation = self->settings->activation;
    for (int i = 0; widths[0] && i < 3; i++)
        x = convolve(self,
                     (unit){self->names->deep_stem[i], widths[i], 3, i ? 1 : 2, 1, activation}, x,
                     TD_NO_VALUE);
    if (!widths[0])
        x = convolve(self, (unit){self->names->stem, widths[2], 7, 2, 1, activation}, x,
                     TD_NO_VALUE);
    x.value = pool(self->builder, "MAX_POOL_2D", 3, (const int64_t[]){1, 1, 1, 1}, x.value);
    return x;
}

static int add_shortcut(resnet *self, int64_t outputs, int64_t stride, features x) {
    if (outputs == x.channels && stride == 1)
        return x.value;
    unit projection = {self->names->shortcut, outputs, 1, stride, 1, NULL};
    if (self->sizes->pools_shortcuts) {
        projection.names = self->names->pooled_shortcut;
        projection.stride = 1;
    }
    if (projection.stride != stride)
        x.value = pool(self->builder, "AVERAGE_POOL_2D", 2, (const int64_t[]){0, 0, 1, 1}, x.value);
    return convolve(self, projection, x, TD_NO_VALUE).value;
}

static features add_block(resnet *self, const td_resnet_stage *stage, int64_t stride, features x) {
    const td_resnet_settings *sizes = self->sizes;
    const unit_names *names = self->names->units;
    const char *inner = sizes->inner_activation, *last = self->settings->activation;
    int shortcut = add_shortcut(self, stage->outputs, stride, x);
    if (!stage->inner) {
        x = convolve(self, (unit){names[0], stage->outputs, 3, stride, 1, inner}, x, TD_NO_VALUE);
        return convolve(self, (unit){names[1], stage->outputs, 3, 1, 1, last}, x, shortcut);
    }
    int64_t early = sizes->strides_first ? stride : 1, late = stride / early;
    x = convolve(self, (unit){names[0], stage->inner, 1, early, 1, inner}, x, TD_NO_VALUE);
    x = convolve(self, (unit){names[1], stage->inner, 3, late, sizes->groups, inner}, x,
                 TD_NO_VALUE);
    return convolve(self, (unit){names[2], stage->outputs, 1, 1, 1, last}, x, shortcut);
}

static void add_outputs(resnet *self, features x) {
    td_builder *b = self->builder;
    b->name = "pooler";
    int pooled = TD_OP(b, "MEAN", x.value, TD_LIST(b, 1, 2));
    if (self->settings->head == TD_VISION_LOGITS) {
        self->layers.scope = self->names->has_one_model ? self->layers.prefix : "";
        td_linear_layer classifier = {TD_MODULE(self->names->classifier), .inputs = x.channels,
                                      .outputs = self->settings->outputs};
        td_add_output(b, "logits", TD_SHAPE(TD_ANY_SIZE, classifier.outputs),
                      td_layers_linear(&self->layers, classifier, pooled, TD_NO_VALUE));
        return;
    }
    td_add_output(b, "last_hidden_state",
                  TD_SHAPE(TD_ANY_SIZE, x.channels, TD_ANY_SIZE, TD_ANY_SIZE),
                  td_build_channels_first(b, x.value, 4));
    if (self->names->pools_in_place)
        td_add_output(b, "pooler_output", TD_SHAPE(TD_ANY_SIZE, x.channels, 1, 1),
                      td_build_reshape(b, pooled, TD_LIST(b, 0, x.channels, 1, 1)));
    else
        td_add_output(b, "pooler_output", TD_SHAPE(TD_ANY_SIZE, x.channels), pooled);
}

void td_build_resnet(td_builder *builder, const td_checkpoint *checkpoint,
                     const td_vision_settings *settings, int image) {
    const resnet_names *names =
        settings->family == TD_VISION_TIMM_RESNET ? &timm_names : &transformers_names;
    resnet self = {builder,
                   {builder, checkpoint, .epsilon = BATCH_NORM_EPSILON},
                   settings,
                   &settings->resnet,
                   names};
    td_layers_find_prefix(&self.layers, names->stem.norm);
    self.layers.scope = self.layers.prefix;
    features x = add_stem(&self, (features){image, settings->channels});
    for (int s = 0; s < self.sizes->stage_count; s++) {
        const td_resnet_stage *stage = &self.sizes->stages[s];
        for (int i = 0; i < stage->blocks && td_build_ok(builder); i++) {
            td_layers_enter(&self.layers, "%s%s%d%s%d.", self.layers.prefix, names->stages,
                            names->first_stage + s, names->blocks, i);
            x = add_block(&self, stage, i ? 1 : stage->stride, x);
        }
    }
    add_outputs(&self, x);
}
