/* The subgraphs and signatures of a folder's model. */
#include "engine/formats/transformers/transformers.h"

#include "engine/builder/idioms.h"
#include "engine/formats/transformers/encoder.h"
#include "engine/formats/transformers/ports.h"
#include "engine/formats/transformers/vision.h"

/* The size of a free axis in the example. With 1, a list of tokens would pass for a row. */
enum { EXAMPLE_TOKENS = 16 };

static int add_tokens(td_builder *b, const char *name, td_type type, td_shape example) {
    return td_add_input(b, name, type, td_shape_of_rank(example.rank), example);
}

/* `rank` free axes come before that of the numbers. */
static void finish_encoder(td_builder *b, const td_encoder_settings *settings, int rank,
                           int value) {
    const td_transformer_facts *facts = &settings->facts;
    td_shape shape = td_shape_of_rank(rank + 1);
    bool classifies = facts->head != TD_HEAD_NONE;
    shape.dims[rank] = facts->projection ? facts->projection
                       : classifies      ? facts->labels
                                         : settings->width;
    td_add_output(b,
                  facts->projection ? "text_embeds"
                  : classifies      ? "logits"
                                    : "last_hidden_state",
                  shape, value);
}

static void build_packed(td_builder *b, const td_checkpoint *checkpoint,
                         const td_encoder_settings *settings) {
    td_shape tokens = TD_SHAPE(EXAMPLE_TOKENS);
    int inputs[TD_PACKED_INPUT_COUNT];
    inputs[TD_PACKED_TEXTS] = add_tokens(b, "texts", TD_INT32, tokens);
    inputs[TD_PACKED_ROWS] = add_tokens(b, "rows", TD_INT32, tokens);
    inputs[TD_PACKED_IDS] = add_tokens(b, "input_ids", TD_INT64, tokens);
    inputs[TD_PACKED_TYPES] =
        settings->token_types > 1 ? add_tokens(b, "token_type_ids", TD_INT64, tokens) : TD_NO_VALUE;
    finish_encoder(b, settings, 1, td_build_encoder(b, checkpoint, settings, inputs));
}

/* Of the packed tokens, the one that ends each text. */
static int find_ends(td_builder *b, int64_t end_id, int ids, int places) {
    int marks = end_id == TD_HIGHEST_ID ? ids : TD_OP(b, "EQUAL", ids, td_build_int(b, end_id));
    int columns = TD_OP(b, "ARG_MAX", marks, td_build_int(b, 1));
    return TD_OP_WITH(b, "GATHER", TD_ATTRS(TD_INT("axis", 1), TD_INT("batch_dims", 1)), places,
                      columns);
}

static void build_padded(td_builder *b, const td_encoder_settings *settings) {
    enum { TEXTS, FIRSTS, TOKENS, PLACES, IDS, TYPES, UNPADDED_COUNT };
    const td_transformer_facts *facts = &settings->facts;
    td_shape cells = TD_SHAPE(1, TD_MIN(EXAMPLE_TOKENS, facts->max_tokens));
    bool has_types = settings->token_types > 1;
    bool is_whole = facts->head == TD_HEAD_SEQUENCE || facts->projection;
    int ids = add_tokens(b, "input_ids", TD_INT64, cells);
    int mask = add_tokens(b, "attention_mask", TD_INT64, cells);
    int types = has_types ? add_tokens(b, "token_type_ids", TD_INT64, cells) : TD_NO_VALUE;

    int unpadded[UNPADDED_COUNT] = {0};
    td_call_spec call = {"UNPAD_TOKENS", TD_INPUTS(mask, ids, types)};
    call.input_count -= !has_types;
    b->name = "";
    td_build_node(b, &call, unpadded, UNPADDED_COUNT - !has_types);
    int rows = facts->projection ? find_ends(b, facts->end_id, ids, unpadded[PLACES])
                                 : unpadded[is_whole ? FIRSTS : TOKENS];

    /* A call, so that both signatures share the packed weights. */
    int always = td_build_constant(b, TD_BOOL, (td_shape){0}, &(bool){true});
    call = (td_call_spec){"IF",
                          TD_INPUTS(always, unpadded[TEXTS], rows, unpadded[IDS], unpadded[TYPES]),
                          TD_ATTRS(TD_INT("then_subgraph_index", TD_PACKED_SIGNATURE),
                                   TD_INT("else_subgraph_index", TD_PACKED_SIGNATURE)),
                          TD_FP32};
    call.input_count -= !has_types;
    int y = td_build_op(b, &call);
    if (!is_whole) {
        int one_row = td_build_constant(b, TD_INT32, TD_SHAPE(2, 2), (int32_t[]){0, 1, 0, 0});
        y = TD_OP(b, "GATHER", TD_OP(b, "PAD", y, one_row), unpadded[PLACES]);
    }
    finish_encoder(b, settings, is_whole ? 1 : cells.rank, y);
}

static void build_vision(td_builder *b, const td_checkpoint *checkpoint,
                         const td_vision_settings *settings) {
    td_shape example = TD_SHAPE(1, settings->channels, settings->size[0], settings->size[1]);
    td_shape shape = example;
    shape.dims[0] = TD_ANY_SIZE;
    if (settings->takes_any_size)
        shape.dims[2] = shape.dims[3] = TD_ANY_SIZE;
    int pixels = td_add_input(b, "pixel_values", TD_FP32, shape, example);
    b->name = "pixels";
    (settings->resnet.stage_count ? td_build_resnet : td_build_vit)(
        b, checkpoint, settings, td_build_channels_last(b, pixels, shape.rank));
}

typedef struct model_settings {
    td_modalities takes;
    td_encoder_settings text;
    td_vision_settings vision;
} model_settings;

static void read_settings(const td_config *config, model_settings *settings) {
    *settings = (model_settings){.takes.texts = !td_is_vision_config(config)};
    if (settings->takes.texts)
        td_encoder_settings_read(config, &settings->text);
    if ((settings->takes.images = !settings->takes.texts || settings->text.facts.projection))
        td_vision_settings_read(config, &settings->vision);
}

td_modalities td_transformers_check(const td_config *config) {
    model_settings settings;
    read_settings(config, &settings);
    return settings.takes;
}

static void read_model(td_builder *b, const td_model_file *source, const td_config *config,
                       td_checkpoint *checkpoint) {
    static const char *const names[] = {"packed", "image"};
    model_settings settings;
    read_settings(config, &settings);
    if (source->omits_head)
        settings.text.facts.head = TD_HEAD_NONE;
    if (!td_build_ok(b) || td_checkpoint_open(checkpoint, source->folder, b->error) != TD_OK ||
        !td_make_signatures(b, names, settings.takes.texts ? 1 + settings.takes.images : 0))
        return;
    if (settings.takes.texts) {
        build_padded(b, &settings.text);
        b->subgraph = &b->graph->subgraphs[TD_PACKED_SIGNATURE];
        build_packed(b, checkpoint, &settings.text);
    }
    if (settings.takes.images) {
        b->subgraph = &b->graph->subgraphs[settings.takes.texts ? TD_IMAGE_SIGNATURE : 0];
        build_vision(b, checkpoint, &settings.vision);
    }
}

static void read_dense(td_builder *b, const td_model_file *source, const td_config *config,
                       td_checkpoint *checkpoint) {
    static const td_config_rule rules[] = {{"module_input_name", "\"sentence_embedding\""},
                                           {"module_output_name", "\"sentence_embedding\""},
                                           {"use_residual", "false"},
                                           {0}};
    td_config_require(config, rules);
    int64_t inputs = td_config_int(config, "in_features", 1, 1, TD_MAX_ELEMENTS);
    int64_t outputs = td_config_int(config, "out_features", 1, 1, TD_MAX_ELEMENTS);
    const char *activation = td_config_text(config, "activation_function", "tanh");
    td_layers layers = {b, checkpoint, "", "",
                        .biases_are_optional = !td_config_flag(config, "bias", true)};
    if (!td_build_ok(b) || td_checkpoint_open(checkpoint, source->folder, b->error) != TD_OK ||
        !td_make_signatures(b, NULL, 0))
        return;
    int x =
        td_add_input(b, "features", TD_FP32, TD_SHAPE(TD_ANY_SIZE, inputs), TD_SHAPE(1, inputs));
    td_linear_layer linear = {TD_MODULE("linear"), inputs, outputs, activation,
                              .activation_key = "activation_function"};
    x = td_layers_linear(&layers, linear, x, TD_NO_VALUE);
    td_add_output(b, "sentence_embedding", TD_SHAPE(TD_ANY_SIZE, outputs), x);
}

td_status td_transformers_read(td_graph *graph, const td_model_file *source, td_error *error) {
    graph->format = "safetensors";
    error->status = TD_OK;
    td_builder builder = {.graph = graph, .limit = source->limit, .error = error};
    td_checkpoint checkpoint = {0};
    td_config config = td_config_open(source->folder, "config.json", false, error);
    bool is_dense =
        td_config_member(&config, "in_features") && !td_config_member(&config, "model_type");
    (is_dense ? read_dense : read_model)(&builder, source, &config, &checkpoint);
    if (error->status == TD_OK)
        td_checkpoint_check_unchanged(&checkpoint, error);
    td_checkpoint_close(&checkpoint);
    td_config_close(&config);
    return error->status;
}
