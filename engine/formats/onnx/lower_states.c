/* Layers that take the state left by earlier tokens, and give the next one. */
#include "engine/formats/onnx/lowering.h"

static int lower_tensor_scatter(td_onnx_node *node) {
    enum { CACHE, UPDATE, STARTS };
    td_builder *b = node->builder;
    int cache = td_onnx_input(node, CACHE), update = td_onnx_input(node, UPDATE),
        starts = td_onnx_input(node, STARTS);
    int64_t axis = td_onnx_int(node, "axis", -2);
    int ones =
        TD_OP(b, "FILL", td_build_as_vector(b, td_build_rank(b, update)), td_build_int(b, 1));
    int along = TD_OP(b, "ONNX_SCATTER_ELEMENTS", ones, TD_LIST(b, axis), TD_LIST(b, -1));
    int places = TD_OP(b, "RESHAPE", td_build_iota(b, td_build_size(b, update, axis)), along);
    if (starts != TD_NO_VALUE) {
        int by_row = TD_OP(b, "ONNX_SCATTER_ELEMENTS", ones, TD_LIST(b, 0), TD_LIST(b, -1));
        places = TD_OP(b, "ADD", places, TD_OP(b, "RESHAPE", starts, by_row));
    }
    if (td_onnx_text_is(node, "mode", "circular"))
        places = TD_OP(b, "FLOOR_MOD", places, td_build_size(b, cache, axis));
    places = TD_OP(b, "BROADCAST_TO", places, TD_OP(b, "SHAPE", update));
    return TD_OP_WITH(b, "ONNX_SCATTER_ELEMENTS", TD_ATTRS(TD_INT("axis", axis)), cache, places,
                      update);
}

static int lower_causal_conv(td_onnx_node *node) {
    enum { X, WEIGHTS, BIAS, PAST };
    enum { TIME_AXIS = 2 };
    td_builder *b = node->builder;
    int x = td_onnx_input(node, X), weights = td_onnx_input(node, WEIGHTS),
        past = td_onnx_input(node, PAST);
    td_shape filter = td_shape_of(b, weights);
    int64_t dilation, channels = td_known_size(&filter, 0),
                      taps = td_known_size(&filter, TIME_AXIS);
    td_onnx_ints(node, "dilation", &dilation, 1, 1);
    if (channels < 1 || taps < 1)
        return td_build_fail(b, TD_UNSUPPORTED, "the shape of its weights must be known");
    if (past == TD_NO_VALUE)
        past = TD_OP(b, "FILL",
                     TD_JOIN(b, td_build_sizes(b, x, 0, 2), TD_LIST(b, (taps - 1) * dilation)),
                     td_build_number_like(b, x, 0));
    int all = td_build_concat(b, TIME_AXIS, past, x), length = td_build_size(b, x, TIME_AXIS);
    td_onnx_set_output(node, 1, td_build_slice(b, all, TIME_AXIS, length, TD_LIST(b, INT32_MAX)));
    td_attrs attrs = TD_ATTRS(TD_INT("group", channels), TD_INT("dilations", dilation));
    /* One sample more, so that the window fits when there are no new ones. */
    int padded =
        TD_OP(b, "PAD", all, td_build_constant(b, TD_INT64, TD_SHAPE(3, 2), (int64_t[6]){[5] = 1}));
    int y = TD_ONNX_APPLY(node, "Conv", attrs, padded, weights, td_onnx_input(node, BIAS));
    y = td_build_slice(b, y, TIME_AXIS, TD_LIST(b, 0), length);
    const char *activation = td_onnx_text(node, "activation", "none");
    if (strcmp(activation, "silu") == 0 || strcmp(activation, "swish") == 0)
        return TD_OP(b, "SWISH", y);
    return strcmp(activation, "none") == 0
               ? y
               : td_build_fail(b, TD_INVALID, "expected the activation none, silu or swish");
}

/* ---- LinearAttention. The state is [batch, heads, key size, value size]. ---- */

/* What a step takes. All but the state are [batch, heads, rows, columns]. */
enum { STATE, STEP_QUERIES, STEP_KEYS, STEP_VALUES, STEP_DECAYS, STEP_RATES, STEP_INPUTS };

static void attend_one_token(td_builder *b, const td_onnx_scan *scan, const int *inputs,
                             int *outputs) {
    int state = TD_OP(b, "MUL", inputs[STATE], inputs[STEP_DECAYS]), written = inputs[STEP_VALUES];
    if (scan->input_count > STEP_RATES) {
        int recalled = TD_OP(b, "BATCH_MATMUL", inputs[STEP_KEYS], state);
        written = TD_OP(b, "MUL", inputs[STEP_RATES], TD_OP(b, "SUB", written, recalled));
    }
    int column = TD_OP(b, "TRANSPOSE", inputs[STEP_KEYS], TD_LIST(b, 0, 1, 3, 2));
    outputs[0] = TD_OP(b, "ADD", state, TD_OP(b, "MUL", column, written));
    outputs[1] = TD_OP(b, "BATCH_MATMUL", inputs[STEP_QUERIES], outputs[0]);
    if (scan->output_count > 2)
        outputs[2] = TD_OP(b, "IDENTITY", outputs[0]);
}

/* From [batch, time, all] to [time, batch, heads, rows, the rest]. */
static int by_token(td_builder *b, int x, int64_t heads, int64_t rows) {
    int rest = TD_OP(b, "DIV", td_build_size(b, x, 2), td_build_int(b, heads * rows));
    return td_build_reshape(b, TD_OP(b, "TRANSPOSE", x, TD_LIST(b, 1, 0, 2)),
                            TD_JOIN(b, TD_LIST(b, 0, 0, heads, rows), rest));
}

static int lower_linear_attention(td_onnx_node *node) {
    enum { QUERIES, KEYS, VALUES, PAST, DECAYS, RATES };
    td_builder *b = node->builder;
    int64_t key_heads, query_heads, heads;
    td_onnx_ints(node, "kv_num_heads", &key_heads, 1, 1);
    td_onnx_ints(node, "v_num_heads", &heads, 1, 0);
    heads = heads ? heads : key_heads;
    td_onnx_ints(node, "q_num_heads", &query_heads, 1, 1);
    int queries = td_onnx_input(node, QUERIES), decays = td_onnx_input(node, DECAYS),
        rates = td_onnx_input(node, RATES);
    int inputs[STEP_INPUTS] = {
        td_onnx_input(node, PAST),
        by_token(b, queries, key_heads, query_heads / key_heads),
        by_token(b, td_onnx_input(node, KEYS), key_heads, 1),
        by_token(b, td_onnx_input(node, VALUES), heads, 1),
    };
    for (int i = STEP_QUERIES; heads != key_heads && i <= STEP_KEYS; i++) {
        int shared = TD_OP(b, "DIV", td_build_iota(b, td_build_int(b, heads)),
                           td_build_int(b, heads / key_heads));
        inputs[i] = td_build_gather(b, inputs[i], shared, 2);
    }
    int key_size = td_build_size(b, inputs[STEP_KEYS], -1),
        zero = td_build_number_like(b, queries, 0);
    if (decays == TD_NO_VALUE)
        decays =
            TD_OP(b, "FILL", TD_JOIN(b, td_build_sizes(b, queries, 0, 2), TD_LIST(b, heads)), zero);
    inputs[STEP_DECAYS] =
        td_build_move_axis(b, by_token(b, TD_OP(b, "EXP", decays), heads, 1), -1, -2);
    if (rates != TD_NO_VALUE)
        inputs[STEP_RATES] = td_build_move_axis(b, by_token(b, rates, 1, 1), -1, 2);
    if (inputs[STATE] == TD_NO_VALUE)
        inputs[STATE] = TD_OP(b, "FILL",
                              TD_JOIN(b, td_build_size(b, queries, 0), TD_LIST(b, heads), key_size,
                                      td_build_size(b, inputs[STEP_VALUES], -1)),
                              zero);

    int count = rates == TD_NO_VALUE ? STEP_RATES : STEP_INPUTS, outputs[3];
    td_onnx_build_scan(node,
                       &(td_onnx_scan){inputs, count, 1, count - 1,
                                       TD_CLAMP(node->output_count, 2, 3),
                                       .body = attend_one_token},
                       outputs);
    td_onnx_set_output(node, 1, outputs[0]);
    /* Without tokens, the stacks have no other sizes. */
    int tokens = td_build_sizes(b, inputs[STEP_KEYS], 0, 2);
    if (node->output_count > 2) {
        int states = TD_OP(b, "RESHAPE", outputs[2],
                           TD_JOIN(b, tokens, td_build_sizes(b, inputs[STATE], 1, 4)));
        node->outputs[2] = TD_OP(b, "TRANSPOSE", states, TD_LIST(b, 1, 0, 2, 3, 4));
    }
    int width = TD_OP(b, "MUL", td_build_size(b, td_onnx_input(node, VALUES), 2),
                      td_build_int(b, query_heads / key_heads));
    int y = TD_OP(b, "TRANSPOSE", TD_OP(b, "RESHAPE", outputs[1], TD_JOIN(b, tokens, width)),
                  TD_LIST(b, 1, 0, 2));
    if (td_onnx_real(node, "scale", 0) != 0)
        return td_build_scaled(b, y, td_onnx_real(node, "scale", 0));
    return TD_OP(b, "MUL", y, TD_OP(b, "RSQRT", td_build_cast(b, key_size, td_type_of(b, y))));
}

/* The state may have another type than the tokens. */
static int lower_linear_attention_in_halves(td_onnx_node *node) {
    enum { PAST = 3 };
    td_type type = td_type_of(node->builder, td_onnx_input(node, 0));
    td_type state_type = td_type_of(
        node->builder, td_onnx_either(td_onnx_input(node, PAST), td_onnx_input(node, 0)));
    for (int i = 0; i < node->input_count; i++)
        node->inputs[i] = td_onnx_widen(node, node->inputs[i]);
    int y = lower_linear_attention(node);
    for (int i = 1; i < node->output_count; i++)
        node->outputs[i] = td_onnx_narrow(node, node->outputs[i], state_type);
    return td_onnx_narrow(node, y, type);
}

const td_onnx_rule td_onnx_state_rules[] = {
    {"TensorScatter", .lower = lower_tensor_scatter},
    {"CausalConvWithState", .lower = lower_causal_conv},
    {"LinearAttention", .lower = lower_linear_attention_in_halves, .keeps_halves = true},
    {0},
};
