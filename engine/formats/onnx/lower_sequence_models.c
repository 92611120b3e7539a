/* The layers of transformers and of recurrent networks. Heads are [batch, heads, length, size]. */
#include <math.h>

#include "engine/formats/onnx/lowering.h"

enum { HEADS_AXIS = 1, LENGTH_AXIS, SIZE_AXIS };

/* A tensor of rank 3 has its heads side by side, as many as the attribute says. */
static int split_heads(td_onnx_node *node, int x, const char *count) {
    td_builder *b = node->builder;
    if (td_rank_of(b, x) != 3)
        return x;
    int64_t heads = td_onnx_int(node, count, 0);
    if (heads < 1)
        return td_build_fail(b, TD_INVALID, "an input of rank 3 needs the attribute '%s'", count);
    int split = td_build_reshape(b, x, TD_LIST(b, 0, 0, heads, -1));
    return TD_OP(b, "TRANSPOSE", split, TD_LIST(b, 0, 2, 1, 3));
}

/* Gives `y` the form that the node's first input has. */
static int join_heads(td_onnx_node *node, int y) {
    td_builder *b = node->builder;
    if (td_rank_of(b, td_onnx_input(node, 0)) != 3)
        return y;
    return td_build_reshape(b, TD_OP(b, "TRANSPOSE", y, TD_LIST(b, 0, 2, 1, 3)),
                            TD_LIST(b, 0, 0, -1));
}

/* ---- Attention ---- */

enum { QUERIES, KEYS, VALUES, MASK, PAST_KEYS, PAST_VALUES, VALID_KEYS };

static int after_past(td_onnx_node *node, int input, int past_input) {
    int fresh = split_heads(node, td_onnx_input(node, input), "kv_num_heads");
    int past = td_onnx_input(node, past_input);
    if (past == TD_NO_VALUE)
        return fresh;
    return TD_OP_WITH(node->builder, "CONCATENATION", TD_ATTRS(TD_INT("axis", LENGTH_AXIS)), past,
                      fresh);
}

int td_onnx_head_for_each(td_builder *b, int shared, int queries) {
    int heads = td_build_size(b, queries, HEADS_AXIS);
    int sharers = TD_OP(b, "DIV", heads, td_build_size(b, shared, HEADS_AXIS));
    return td_build_gather(b, shared, TD_OP(b, "DIV", td_build_iota(b, heads), sharers),
                           HEADS_AXIS);
}

/* Whether each query's place lets it see each key; TD_NO_VALUE if all do. */
static int visible_keys(td_onnx_node *node, int queries, int keys) {
    td_builder *b = node->builder;
    int64_t left = td_onnx_int(node, "left_window_size", -1),
            right = td_onnx_int(node, "right_window_size", -1);
    if (td_onnx_int(node, "is_causal", 0))
        right = 0;
    int valid = td_onnx_input(node, VALID_KEYS), past = td_onnx_input(node, PAST_KEYS);
    int query_count = td_build_size(b, queries, LENGTH_AXIS);
    int key_places = td_build_iota(b, td_build_size(b, keys, LENGTH_AXIS));
    int query_places = td_build_unsqueeze(b, td_build_iota(b, query_count), 1);
    int is_seen = TD_NO_VALUE;
    if (valid != TD_NO_VALUE) {
        valid = TD_OP(b, "RESHAPE", valid, TD_LIST(b, -1, 1, 1, 1));
        is_seen = TD_OP(b, "LESS", key_places, valid);
        query_places = TD_OP(b, "ADD", query_places, TD_OP(b, "SUB", valid, query_count));
    } else if (past != TD_NO_VALUE) {
        query_places = TD_OP(b, "ADD", query_places, td_build_size(b, past, LENGTH_AXIS));
    }
    int ahead = TD_OP(b, "SUB", key_places, query_places);
    if (left >= 0)
        is_seen = td_build_combine(b, "LOGICAL_AND", is_seen,
                                   TD_OP(b, "GREATER_EQUAL", ahead, td_build_int(b, -left)));
    if (right >= 0)
        is_seen = td_build_combine(b, "LOGICAL_AND", is_seen,
                                   TD_OP(b, "LESS_EQUAL", ahead, td_build_int(b, right)));
    return is_seen;
}

/* A mask of truths or of numbers as what it adds to the scores. */
static int as_bias(td_builder *b, int mask, td_type type) {
    if (td_type_of(b, mask) != TD_BOOL)
        return td_build_cast(b, mask, type);
    return TD_OP(b, "SELECT_V2", mask, td_build_number(b, type, 0),
                 td_build_number(b, type, -INFINITY));
}

/* A mask that stops short of the last key hides the rest, unless it broadcasts. */
static int reach_last_key(td_builder *b, int bias, int keys) {
    int zero = td_build_int(b, 0), one = td_build_int(b, 1), length = td_build_size(b, bias, -1);
    int lacking = TD_OP(b, "SUB", td_build_size(b, keys, LENGTH_AXIS), length);
    lacking = TD_OP(b, "SELECT_V2", TD_OP(b, "EQUAL", length, one), zero, lacking);
    int rank = td_build_rank(b, bias), others = TD_OP(b, "SUB", TD_OP(b, "ADD", rank, rank), one);
    int amounts = TD_JOIN(b, TD_OP(b, "FILL", td_build_as_vector(b, others), zero), lacking);
    int pairs = TD_OP(b, "RESHAPE", amounts, TD_LIST(b, -1, 2));
    return TD_OP(b, "PAD", bias, pairs, td_build_number_like(b, bias, -INFINITY));
}

/* All that is added to the scores, or TD_NO_VALUE. */
static int attention_bias(td_onnx_node *node, int queries, int keys) {
    td_builder *b = node->builder;
    td_type type = td_type_of(b, queries);
    int given = as_bias(b, td_onnx_input(node, MASK), type);
    if (given != TD_NO_VALUE)
        given = reach_last_key(b, given, keys);
    return td_build_combine(b, "ADD", given, as_bias(b, visible_keys(node, queries, keys), type));
}

/* A query that may see no key gets zeros, where the softmax has NaN. */
static int zero_if_blind(td_builder *b, int x, int bias) {
    if (bias == TD_NO_VALUE)
        return x;
    int best = td_build_reduce(b, "REDUCE_MAX", bias, TD_LIST(b, -1));
    return TD_OP(b, "SELECT_V2", td_build_with_number(b, "EQUAL", best, -INFINITY),
                 td_build_number_like(b, x, 0), x);
}

static int scale_queries(td_onnx_node *node, int queries) {
    td_builder *b = node->builder;
    if (td_onnx_find_attr(node, "scale"))
        return td_build_with_number(b, "MUL", queries, td_onnx_real(node, "scale", 1));
    int size = td_build_cast(b, td_build_size(b, queries, SIZE_AXIS), td_type_of(b, queries));
    return TD_OP(b, "MUL", queries, TD_OP(b, "RSQRT", size));
}

int td_onnx_cap_softly(td_builder *b, int x, double cap) {
    if (cap == 0)
        return x;
    return td_build_with_number(b, "MUL", TD_OP(b, "TANH", td_build_with_number(b, "DIV", x, cap)),
                                cap);
}

static int products_with_keys(td_onnx_node *node, int queries, int keys) {
    td_builder *b = node->builder;
    if (td_type_of(b, queries) == TD_FP64)
        return TD_ONNX_APPLY(node, "MatMul", TD_NO_ATTRS, queries,
                             td_build_move_axis(b, keys, -1, -2));
    return TD_OP_WITH(b, "BATCH_MATMUL", TD_ATTRS(TD_INT("adj_y", 1)), queries, keys);
}

static int swap_heads_and_length(td_builder *b, int x) {
    return TD_OP_WITH(b, "TRANSPOSE", TD_ATTRS(TD_INT("for_layout", 1)), x, TD_LIST(b, 0, 2, 1, 3));
}

/* Where the engine's operator does it all, since it lets heads share keys without copying them. */
static bool is_plain(td_onnx_node *node, const int operands[3], int bias) {
    td_builder *b = node->builder;
    for (int i = 0; i < 3; i++)
        if (td_type_of(b, operands[i]) != TD_FP32 || td_rank_of(b, operands[i]) != 4)
            return false;
    return node->output_count <= 3 && td_onnx_real(node, "softcap", 0) == 0 &&
           isnormal((float)td_onnx_real(node, "scale", 1)) && td_rank_of(b, bias) <= 4;
}

static int attend_at_once(td_onnx_node *node, const int operands[3], int bias) {
    td_builder *b = node->builder;
    int y = TD_OP_TRIMMED(b, "ATTENTION", TD_ATTRS(td_onnx_pass(node, "scale")),
                          swap_heads_and_length(b, operands[QUERIES]),
                          swap_heads_and_length(b, operands[KEYS]),
                          swap_heads_and_length(b, operands[VALUES]), bias);
    return swap_heads_and_length(b, y);
}

static int attend_in_stages(td_onnx_node *node, const int operands[3], int bias) {
    td_builder *b = node->builder;
    int queries = operands[QUERIES], scaled = scale_queries(node, queries);
    int products =
        products_with_keys(node, scaled, td_onnx_head_for_each(b, operands[KEYS], queries));
    int capped = td_onnx_cap_softly(b, products, td_onnx_real(node, "softcap", 0));
    int scores = td_build_if_given(b, "ADD", capped, bias),
        shares = TD_ONNX_APPLY(node, "Softmax", TD_NO_ATTRS, scores);
    if (node->output_count > 3) {
        const int stages[] = {products, capped, scores, zero_if_blind(b, shares, bias)};
        int64_t stage = td_onnx_int(node, "qk_matmul_output_mode", 0);
        node->outputs[3] = stages[TD_CLAMP(stage, 0, 3)];
    }
    return TD_ONNX_APPLY(node, "MatMul", TD_NO_ATTRS, shares,
                         td_onnx_head_for_each(b, operands[VALUES], queries));
}

static int lower_attention(td_onnx_node *node) {
    int queries = split_heads(node, td_onnx_input(node, QUERIES), "q_num_heads");
    int keys = after_past(node, KEYS, PAST_KEYS), values = after_past(node, VALUES, PAST_VALUES);
    int bias = attention_bias(node, queries, keys), operands[] = {queries, keys, values};
    int y = is_plain(node, operands, bias) ? attend_at_once(node, operands, bias)
                                           : attend_in_stages(node, operands, bias);
    td_onnx_set_output(node, 1, keys);
    td_onnx_set_output(node, 2, values);
    return join_heads(node, zero_if_blind(node->builder, y, bias));
}

/* ---- Rotary embedding ---- */

static int angle_table(td_onnx_node *node, int input) {
    int table = td_onnx_input(node, input), positions = td_onnx_input(node, 3);
    if (positions != TD_NO_VALUE)
        table = td_build_gather(node->builder, table, positions, 0);
    return td_build_unsqueeze(node->builder, table, HEADS_AXIS);
}

static int slice_heads(td_builder *b, int x, int start, int end, int64_t step) {
    return TD_OP(b, "ONNX_SLICE", x, start, end, TD_LIST(b, -1), TD_LIST(b, step));
}

int td_onnx_rotate(td_builder *b, int x, int cosines, int sines, bool is_interleaved) {
    int half = td_build_sizes(b, cosines, -1, TD_MAX_RANK), end = TD_OP(b, "ADD", half, half);
    int real = is_interleaved ? slice_heads(b, x, TD_LIST(b, 0), end, 2)
                              : slice_heads(b, x, TD_LIST(b, 0), half, 1);
    int imaginary =
        is_interleaved ? slice_heads(b, x, TD_LIST(b, 1), end, 2) : slice_heads(b, x, half, end, 1);

    int first = TD_OP(b, "SUB", TD_OP(b, "MUL", real, cosines), TD_OP(b, "MUL", imaginary, sines));
    int second = TD_OP(b, "ADD", TD_OP(b, "MUL", real, sines), TD_OP(b, "MUL", imaginary, cosines));
    int pairs =
        TD_OP_WITH(b, "PACK", TD_ATTRS(TD_INT("axis", is_interleaved ? -1 : -2)), first, second);
    int turned = TD_OP(b, "RESHAPE", pairs, TD_JOIN(b, td_build_sizes(b, x, 0, -1), end));
    int rest = slice_heads(b, x, end, TD_LIST(b, INT32_MAX), 1);
    return td_build_concat(b, -1, turned, rest);
}

static int lower_rotary_embedding(td_onnx_node *node) {
    int x = split_heads(node, td_onnx_input(node, 0), "num_heads");
    int cosines = angle_table(node, 1), sines = angle_table(node, 2);
    return join_heads(node, td_onnx_rotate(node->builder, x, cosines, sines,
                                           td_onnx_int(node, "interleaved", 0)));
}

const td_onnx_rule td_onnx_sequence_model_rules[] = {
    {"Attention", .lower = lower_attention},
    {"RotaryEmbedding", .lower = lower_rotary_embedding},
    {"LSTM", .op = "ONNX_LSTM"},
    {"GRU", .op = "ONNX_GRU"},
    {"RNN", .op = "ONNX_RNN"},
    {0},
};
