/* The subgraphs and signatures of a folder's model. */
#include "engine/formats/transformers/transformers.h"

#include "engine/formats/transformers/encoder.h"

/* The size of a free axis in the example. With 1, a list of tokens would pass for a row. */
enum { EXAMPLE_TOKENS = 16 };

static bool make_subgraphs(td_builder *b, int count) {
    td_graph *graph = b->graph;
    graph->subgraphs = td_build_alloc(b, (size_t)count, sizeof *graph->subgraphs);
    for (int i = 0; td_build_ok(b) && i < count; i++) {
        graph->subgraphs[i].inputs = td_build_alloc(b, TD_PACKED_INPUT_COUNT, sizeof(int));
        graph->subgraphs[i].outputs = td_build_alloc(b, 1, sizeof(int));
    }
    graph->subgraph_count = td_build_ok(b) ? count : 0;
    b->subgraph = graph->subgraphs;
    return td_build_ok(b);
}

/* All axes are free but for the last `fixed`. */
static uint8_t free_axes(td_shape shape, int fixed) {
    return (uint8_t)((1u << (shape.rank - fixed)) - 1);
}

static int add_input(td_builder *b, const char *name, td_type type, td_shape example, int fixed) {
    td_value input = {.tensor = {name, type, example}, .free_axes = free_axes(example, fixed)};
    return b->subgraph->inputs[b->subgraph->input_count++] = td_build_value(b, &input);
}

static void set_output(td_builder *b, const char *name, td_shape example, int value) {
    if (!td_build_ok(b))
        return;
    td_value *output = &b->subgraph->values[value];
    output->tensor = (td_tensor){.name = name, .type = TD_FP32, .shape = example};
    output->free_axes = free_axes(example, 1);
    b->subgraph->outputs[b->subgraph->output_count++] = value;
}

static void finish_encoder(td_builder *b, const td_encoder_settings *settings, td_shape leading,
                           int value) {
    bool classifies = settings->facts.head != TD_HEAD_NONE;
    leading.dims[leading.rank++] = classifies ? settings->facts.labels : settings->width;
    set_output(b, classifies ? "logits" : "last_hidden_state", leading, value);
}

static void build_packed(td_builder *b, const td_checkpoint *checkpoint,
                         const td_encoder_settings *settings) {
    td_shape tokens = TD_SHAPE(EXAMPLE_TOKENS);
    int inputs[TD_PACKED_INPUT_COUNT];
    inputs[TD_PACKED_TEXTS] = add_input(b, "texts", TD_INT32, tokens, 0);
    inputs[TD_PACKED_ROWS] = add_input(b, "rows", TD_INT32, tokens, 0);
    inputs[TD_PACKED_IDS] = add_input(b, "input_ids", TD_INT64, tokens, 0);
    inputs[TD_PACKED_TYPES] = settings->token_types > 1
                                  ? add_input(b, "token_type_ids", TD_INT64, tokens, 0)
                                  : TD_NO_VALUE;
    finish_encoder(b, settings, tokens, td_build_encoder(b, checkpoint, settings, inputs));
}

static void build_padded(td_builder *b, const td_encoder_settings *settings) {
    enum { TEXTS, FIRSTS, TOKENS, PLACES, IDS, TYPES, UNPADDED_COUNT };
    td_shape cells = TD_SHAPE(1, TD_MIN(EXAMPLE_TOKENS, settings->facts.max_tokens));
    bool has_types = settings->token_types > 1, is_whole = settings->facts.head == TD_HEAD_SEQUENCE;
    int ids = add_input(b, "input_ids", TD_INT64, cells, 0);
    int mask = add_input(b, "attention_mask", TD_INT64, cells, 0);
    int types = has_types ? add_input(b, "token_type_ids", TD_INT64, cells, 0) : TD_NO_VALUE;

    int unpadded[UNPADDED_COUNT] = {0};
    td_call_spec call = {"UNPAD_TOKENS", TD_INPUTS(mask, ids, types)};
    call.input_count -= !has_types;
    b->name = "";
    td_build_node(b, &call, unpadded, UNPADDED_COUNT - !has_types);

    /* Unlike a composite, a branch is not inlined, so both signatures share the packed weights. */
    int always = td_build_constant(b, TD_BOOL, (td_shape){0}, &(bool){true});
    call = (td_call_spec){"IF",
                          TD_INPUTS(always, unpadded[TEXTS], unpadded[is_whole ? FIRSTS : TOKENS],
                                    unpadded[IDS], unpadded[TYPES]),
                          TD_ATTRS(TD_INT("then_subgraph_index", TD_PACKED_SIGNATURE),
                                   TD_INT("else_subgraph_index", TD_PACKED_SIGNATURE)),
                          TD_FP32};
    call.input_count -= !has_types;
    int y = td_build_op(b, &call);
    if (!is_whole) {
        int one_row = td_build_constant(b, TD_INT32, TD_SHAPE(2, 2), (int32_t[]){0, 1, 0, 0});
        y = TD_OP(b, "GATHER", TD_OP(b, "PAD", y, one_row), unpadded[PLACES]);
    }
    finish_encoder(b, settings, is_whole ? TD_SHAPE(1) : cells, y);
}

static void read_encoder(td_builder *b, const td_model_file *source, const td_config *config,
                         td_checkpoint *checkpoint) {
    td_encoder_settings settings;
    td_encoder_settings_read(config, &settings);
    if (source->omits_head)
        settings.facts.head = TD_HEAD_NONE;
    if (!td_build_ok(b) || td_checkpoint_open(checkpoint, source->folder, b->error) != TD_OK ||
        !make_subgraphs(b, 2))
        return;
    build_padded(b, &settings);
    b->subgraph = &b->graph->subgraphs[TD_PACKED_SIGNATURE];
    build_packed(b, checkpoint, &settings);
    td_graph_signature *signature = b->graph->signatures = td_build_alloc(b, 1, sizeof *signature);
    if (signature) {
        *signature = (td_graph_signature){.name = "packed", .subgraph = TD_PACKED_SIGNATURE};
        b->graph->signature_count = 1;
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
        !make_subgraphs(b, 1))
        return;
    int x = add_input(b, "features", TD_FP32, TD_SHAPE(1, inputs), 1);
    td_linear_layer linear = {TD_MODULE("linear"), inputs, outputs, activation,
                              "activation_function"};
    x = td_layers_linear(&layers, linear, x, TD_NO_VALUE);
    set_output(b, "sentence_embedding", TD_SHAPE(1, outputs), x);
}

td_status td_transformers_read(td_graph *graph, const td_model_file *source, td_error *error) {
    graph->format = "safetensors";
    error->status = TD_OK;
    td_builder builder = {.graph = graph, .limit = source->limit, .error = error};
    td_checkpoint checkpoint = {0};
    td_config config = td_config_open(source->folder, "config.json", false, error);
    bool is_dense =
        td_config_member(&config, "in_features") && !td_config_member(&config, "model_type");
    (is_dense ? read_dense : read_encoder)(&builder, source, &config, &checkpoint);
    if (error->status == TD_OK)
        td_checkpoint_check_unchanged(&checkpoint, error);
    td_checkpoint_close(&checkpoint);
    td_config_close(&config);
    return error->status;
}
