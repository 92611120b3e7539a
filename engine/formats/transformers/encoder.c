#include "engine/formats/transformers/encoder.h"

#include <math.h>

/* T5's buckets: half for each direction, of which half count single steps, and the rest grow
 * geometrically up to the reach. */
enum { BUCKETS = 32, EXACT_BUCKETS = BUCKETS / 4, BUCKET_REACH = 128 };

typedef struct encoder {
    td_builder *builder;
    td_layers layers;
    const td_encoder_settings *settings;
    const td_architecture *names;
    const int *inputs;
    int positions, distance_bias;
    int rotations[2]; /* Made when a layer first needs them. */
} encoder;

static int norm(encoder *self, const char *module, int x) {
    return td_layers_norm(&self->layers, module, self->settings->width, x);
}

static int find_positions(encoder *self) {
    const td_encoder_settings *settings = self->settings;
    self->builder->name = "input_ids";
    return TD_OP_WITH(self->builder, "TOKEN_POSITIONS",
                      TD_ATTRS(TD_INT("limit", settings->facts.max_tokens),
                               TD_INT("padding_id", TD_MAX(settings->padding_id, 0))),
                      self->inputs[TD_PACKED_TEXTS],
                      settings->padding_id >= 0 ? self->inputs[TD_PACKED_IDS] : TD_NO_VALUE);
}

static int add_embedding(encoder *self, const char *module, int64_t rows, int indices, int x) {
    int found = td_layers_embedding(&self->layers, module, rows, self->settings->width, indices);
    return TD_OP(self->builder, "ADD", x, found);
}

static int embed(encoder *self) {
    const td_encoder_settings *settings = self->settings;
    int x = td_layers_embedding(&self->layers, self->names->embeddings.words,
                                settings->facts.vocabulary, settings->width,
                                self->inputs[TD_PACKED_IDS]);
    if (settings->token_types) {
        int types = self->inputs[TD_PACKED_TYPES];
        x = add_embedding(self, self->names->embeddings.token_types, settings->token_types,
                          types == TD_NO_VALUE ? td_build_int(self->builder, 0) : types, x);
    }
    if (self->names->embeddings.positions)
        x = add_embedding(self, self->names->embeddings.positions, settings->positions,
                          self->positions, x);
    return norm(self, self->names->embeddings.norm, x);
}

/* `distance` is the key's place less the query's. */
static int64_t bucket_of(int64_t distance) {
    int64_t size = distance < 0 ? -distance : distance, bucket = TD_MIN(size, EXACT_BUCKETS);
    /* Each of the rest starts at the square root of 2 times the one before. */
    for (int64_t square = (int64_t)2 * EXACT_BUCKETS * EXACT_BUCKETS;
         square <= size * size && bucket < BUCKETS / 2 - 1; square *= 2)
        bucket++;
    return bucket + (distance > 0 ? BUCKETS / 2 : 0);
}

static int spread_distance_bias(encoder *self) {
    td_builder *b = self->builder;
    int64_t buckets[2 * BUCKET_REACH + 1];
    for (int64_t i = 0; i < (int64_t)TD_COUNT_OF(buckets); i++)
        buckets[i] = bucket_of(i - BUCKET_REACH);
    int table = td_layers_weights(&self->layers, self->names->distance_bias,
                                  TD_SHAPE(BUCKETS, self->settings->heads));
    int spread = TD_OP(b, "GATHER", table, td_build_list(b, buckets, TD_COUNT_OF(buckets)));
    return TD_OP(b, "TRANSPOSE", spread, TD_LIST(b, 1, 0));
}

/* A bias by distance, whose ends stand for all that lie further off. */
static int hide_later_tokens(encoder *self) {
    td_builder *b = self->builder;
    b->name = "causal_mask";
    int each = td_build_constant(b, TD_FP32, TD_SHAPE(1, 3), (float[]){0, 0, -INFINITY});
    return TD_OP(b, "BROADCAST_TO", each, TD_LIST(b, self->settings->heads, 3));
}

/* The angles are rounded to FP32 as in training, which shows at thousands of tokens. */
static int make_rotations(encoder *self, double base) {
    td_builder *b = self->builder;
    int64_t size = self->settings->width / self->settings->heads;
    b->name = "rotations";
    int frequencies = td_build_constant(b, TD_FP32, TD_SHAPE(size / 2), NULL);
    for (int64_t i = 0; td_build_ok(b) && i < size / 2; i++)
        ((float *)b->subgraph->values[frequencies].tensor.data)[i] =
            1 / powf((float)base, (float)(2 * i) / (float)size);
    int places = td_build_cast(b, self->positions, TD_FP32);
    int column = TD_OP(b, "EXPAND_DIMS", places, TD_LIST(b, 1));
    int angles = TD_OP(b, "MUL", column, frequencies);
    int cosines = TD_OP(b, "COS", angles), sines = TD_OP(b, "SIN", angles);
    return TD_OP_WITH(b, "CONCATENATION", TD_ATTRS(TD_INT("axis", 1)), cosines, sines);
}

/* `rows` are the tokens to compute, or TD_NO_VALUE for all. */
static int attend(encoder *self, bool is_local, int rows, int x) {
    const td_encoder_settings *settings = self->settings;
    if (settings->rotary_base[is_local] > 0 && self->rotations[is_local] == TD_NO_VALUE)
        self->rotations[is_local] = make_rotations(self, settings->rotary_base[is_local]);
    td_linear_layer all = {self->names->layer.qkv, 3, .inputs = settings->width,
                           .outputs = settings->width};
    int qkv = td_layers_linear(&self->layers, all, x, TD_NO_VALUE);
    td_attrs attributes = TD_ATTRS(TD_INT("heads", settings->heads),
                                   TD_INT(is_local ? "window" : NULL, settings->window));
    return TD_OP_WITH(self->builder, "PACKED_ATTENTION", attributes, qkv,
                      self->inputs[TD_PACKED_TEXTS], rows, self->rotations[is_local],
                      self->distance_bias);
}

static int add_layer(encoder *self, int index, int rows, int x) {
    const td_encoder_settings *settings = self->settings;
    const td_architecture *names = self->names;
    td_layers_enter(&self->layers, "%s%s.%d.", self->layers.prefix, names->layers, index);
    bool norms_first = names->final_norm != NULL;

    bool is_normed = index == 0 && names->embeddings.norm;
    int y = norm(self, norms_first && !is_normed ? names->layer.attention_norm : NULL, x);
    y = attend(self, settings->is_local[index], rows, y);
    x = rows == TD_NO_VALUE ? x : TD_OP(self->builder, "GATHER", x, rows);
    td_linear_layer output = {TD_MODULE(names->layer.attention_output), .inputs = settings->width,
                              .outputs = settings->width};
    x = td_layers_linear(&self->layers, output, y, x);
    x = norm(self, norms_first ? NULL : names->layer.attention_norm, x);

    td_mlp mlp = {&names->layer.mlp, settings->width, settings->inner, settings->activation,
                  settings->activation_key};
    y = norm(self, norms_first ? names->layer.mlp_norm : NULL, x);
    x = td_layers_mlp(&self->layers, mlp, y, x);
    return norm(self, norms_first ? NULL : names->layer.mlp_norm, x);
}

static int mean_of_each_text(encoder *self, int x) {
    td_builder *b = self->builder;
    b->name = "mean";
    int texts = self->inputs[TD_PACKED_TEXTS];
    int count = TD_OP(b, "SHAPE", self->inputs[TD_PACKED_ROWS]);
    int tokens = TD_OP(b, "SHAPE", texts);
    int ones = TD_OP(b, "FILL", tokens, td_build_number(b, TD_FP32, 1));
    int lengths = TD_OP(b, "UNSORTED_SEGMENT_SUM", ones, texts, count);
    int sums = TD_OP(b, "UNSORTED_SEGMENT_SUM", x, texts, count);
    return TD_OP(b, "DIV", sums, TD_OP(b, "EXPAND_DIMS", lengths, TD_LIST(b, 1)));
}

static int classify(encoder *self, const td_classifier *head, int x) {
    const td_encoder_settings *settings = self->settings;
    td_layers *layers = &self->layers;
    if (head->dense) {
        layers->scope = head->dense_is_in_base ? layers->prefix : "";
        td_linear_layer dense = {TD_MODULE(head->dense), settings->width, settings->width,
                                 head->activation ? head->activation : settings->head_activation,
                                 .activation_key = "classifier_activation"};
        x = td_layers_linear(layers, dense, x, TD_NO_VALUE);
    }
    layers->scope = "";
    td_linear_layer output = {TD_MODULE(head->output), .inputs = settings->width,
                              .outputs = settings->facts.labels};
    return td_layers_linear(layers, output, norm(self, head->norm, x), TD_NO_VALUE);
}

static int project(encoder *self, int x) {
    self->layers.scope = "";
    td_linear_layer layer = {TD_MODULE(self->names->projection), self->settings->width,
                             self->settings->facts.projection, .has_no_bias = true};
    x = td_layers_linear(&self->layers, layer, x, TD_NO_VALUE);
    return TD_OP(self->builder, "L2_NORMALIZATION", x);
}

int td_build_encoder(td_builder *builder, const td_checkpoint *checkpoint,
                     const td_encoder_settings *settings, const int inputs[TD_PACKED_INPUT_COUNT]) {
    const td_architecture *names = settings->architecture;
    encoder self = {
        .builder = builder,
        .layers = {builder, checkpoint, .biases_are_optional = names->biases_are_optional,
                   .epsilon = settings->epsilon},
        .settings = settings,
        .names = names,
        .inputs = inputs,
        .rotations = {TD_NO_VALUE, TD_NO_VALUE},
    };
    td_layers_find_prefix(&self.layers, names->embeddings.words);
    self.layers.scope = self.layers.prefix;
    self.positions = find_positions(&self);
    self.distance_bias = names->distance_bias ? spread_distance_bias(&self)
                         : names->projection  ? hide_later_tokens(&self)
                                              : TD_NO_VALUE;
    int x = embed(&self);

    td_task_head head = settings->facts.head;
    bool takes_mean = head == TD_HEAD_SEQUENCE && settings->head_takes_mean;
    for (int i = 0; i < settings->layers && td_build_ok(builder); i++) {
        bool is_cut = i == settings->layers - 1 && !takes_mean;
        x = add_layer(&self, i, is_cut ? inputs[TD_PACKED_ROWS] : TD_NO_VALUE, x);
    }
    self.layers.scope = self.layers.prefix;
    x = norm(&self, names->final_norm, x);
    if (takes_mean)
        x = mean_of_each_text(&self, x);
    if (names->projection)
        return project(&self, x);
    if (head == TD_HEAD_NONE)
        return x;
    return classify(&self, head == TD_HEAD_SEQUENCE ? &names->sequence_head : &names->token_head,
                    x);
}
