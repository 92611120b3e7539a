/* The attention layers of the domain com.microsoft. Heads are [batch, length, heads, size], as the
 * engine's ATTENTION takes them; caches of past keys and values are [batch, heads, length, size].
 */
#include <float.h>

#include "engine/formats/onnx/lowering.h"

enum { QUERIES, KEYS, VALUES, PARTS };
enum { LENGTH_AXIS = 1, HEADS_AXIS, SIZE_AXIS, CACHE_LENGTH_AXIS = 2 };

typedef struct attention {
    int parts[PARTS];
    int bias; /* What is added to the scores, or TD_NO_VALUE. */
} attention;

static int64_t head_count(const td_onnx_node *node, const char *name) {
    int64_t heads;
    if (!td_onnx_find_attr(node, name))
        td_build_fail(node->builder, TD_INVALID, "it needs the attribute '%s'", name);
    td_onnx_ints(node, name, &heads, 1, 1);
    return heads;
}

static int split_heads(td_builder *b, int x, int64_t heads) {
    return td_build_reshape(b, x, TD_LIST(b, 0, 0, heads, -1));
}

static int join_heads(td_builder *b, int x) {
    return td_build_reshape(b, x, TD_LIST(b, 0, 0, -1));
}

/* To the layout of a cache, or back. */
static int swap_heads(td_builder *b, int x) {
    return TD_OP(b, "TRANSPOSE", x, TD_LIST(b, 0, 2, 1, 3));
}

static int places_along(td_builder *b, int x, int64_t axis) {
    return td_build_iota(b, td_build_size(b, x, axis));
}

static int attend(td_onnx_node *node, const attention *self) {
    double scale = td_onnx_real(node, "scale", 0);
    td_attrs attrs = TD_ATTRS(scale == 0 ? (td_attr){0} : TD_REAL_ATTR("scale", scale));
    return join_heads(node->builder,
                      TD_OP_TRIMMED(node->builder, "ATTENTION", attrs, self->parts[QUERIES],
                                    self->parts[KEYS], self->parts[VALUES], self->bias));
}

/* The scaled products, as [batch, heads, queries, keys], for what ATTENTION does not do or tell. */
static int products_of(td_onnx_node *node, const attention *self) {
    td_builder *b = node->builder;
    int queries = swap_heads(b, self->parts[QUERIES]);
    int keys = td_onnx_head_for_each(b, swap_heads(b, self->parts[KEYS]), queries);
    int products = TD_OP_WITH(b, "BATCH_MATMUL", TD_ATTRS(TD_INT("adj_y", 1)), queries, keys);
    if (td_onnx_real(node, "scale", 0) != 0)
        return td_build_scaled(b, products, td_onnx_real(node, "scale", 0));
    return TD_OP(
        b, "MUL", products,
        TD_OP(b, "RSQRT", td_build_cast(b, td_build_size(b, queries, SIZE_AXIS), TD_FP32)));
}

/* ---- Masks ---- */

static int hide_unless(td_builder *b, int is_seen, int bias, double low) {
    return TD_OP(b, "SELECT_V2", is_seen, td_onnx_either(bias, td_build_number(b, TD_FP32, 0)),
                 td_build_number(b, TD_FP32, low));
}

/* A mask of rank 1 has where each row's keys end, and then perhaps where they start. */
static int within_bounds(td_builder *b, int mask, const attention *self) {
    int batch = td_build_size(b, self->parts[QUERIES], 0);
    int bounds = TD_OP(b, "RESHAPE", mask, TD_JOIN(b, TD_LIST(b, -1), batch, TD_LIST(b, 1, 1, 1)));
    int ends = td_build_gather(b, bounds, td_build_int(b, 0), 0);
    int starts = TD_OP(b, "SUB", TD_OP(b, "SUM", bounds, TD_LIST(b, 0)), ends);
    int places =
        td_build_cast(b, places_along(b, self->parts[KEYS], LENGTH_AXIS), td_type_of(b, mask));
    return TD_OP(b, "LOGICAL_AND", TD_OP(b, "LESS", places, ends),
                 TD_OP(b, "GREATER_EQUAL", places, starts));
}

static int padding_bias(td_onnx_node *node, int mask, const attention *self) {
    td_builder *b = node->builder;
    int rank = td_rank_of(b, mask), is_seen;
    if (rank == 1)
        is_seen = within_bounds(b, mask, self);
    else if (rank == 2 || rank == 3)
        is_seen = TD_OP(b, "EXPAND_DIMS", td_build_with_number(b, "GREATER", mask, 0),
                        rank == 2 ? TD_LIST(b, 1, 2) : TD_LIST(b, 1));
    else
        return td_build_fail(b, TD_UNSUPPORTED, "its mask must be known to have 1, 2 or 3 axes");
    return hide_unless(b, is_seen, TD_NO_VALUE, td_onnx_real(node, "mask_filter_value", -10000));
}

/* `past` is a cache. Any of the three may be TD_NO_VALUE. */
static void set_bias(td_onnx_node *node, attention *self, int mask, int added, int past) {
    td_builder *b = node->builder;
    int bias = mask == TD_NO_VALUE ? mask : padding_bias(node, mask, self);
    if (td_onnx_int(node, "unidirectional", 0)) {
        int queries = td_build_unsqueeze(b, places_along(b, self->parts[QUERIES], LENGTH_AXIS), 1);
        if (past != TD_NO_VALUE)
            queries = TD_OP(b, "ADD", queries, td_build_size(b, past, CACHE_LENGTH_AXIS));
        int keys = places_along(b, self->parts[KEYS], LENGTH_AXIS);
        bias = hide_unless(b, TD_OP(b, "LESS_EQUAL", keys, queries), bias, -FLT_MAX);
    }
    self->bias = td_build_combine(b, "ADD", bias, added);
}

/* Puts the past, if there is any, before the keys or the values, and gives their new cache. */
static int extend_cache(td_builder *b, int *part, int past) {
    int cache = swap_heads(b, *part);
    if (past != TD_NO_VALUE) {
        cache = td_build_concat(b, CACHE_LENGTH_AXIS, past, cache);
        *part = swap_heads(b, cache);
    }
    return cache;
}

/* ---- Attention and QAttention, which project their input themselves ---- */

static void read_widths(const td_onnx_node *node, int weights, int64_t widths[PARTS]) {
    td_shape shape = td_shape_of(node->builder, weights);
    td_onnx_ints(node, "qkv_hidden_sizes", widths, PARTS, 1);
    for (int i = 0; !td_onnx_find_attr(node, "qkv_hidden_sizes") && i < PARTS; i++)
        widths[i] = td_known_size(&shape, 1) / PARTS;
}

/* One cache holds both the keys and the values. */
static int attend_to_self(td_onnx_node *node, attention *self, int mask, int added, int past) {
    td_builder *b = node->builder;
    td_onnx_refuse_flag(node, "do_rotary");
    td_onnx_refuse_flag(node, "past_present_share_buffer");
    int pasts[PARTS] = {TD_NO_VALUE, TD_NO_VALUE, TD_NO_VALUE}, caches[PARTS];
    for (int i = QUERIES; i < PARTS; i++)
        self->parts[i] = split_heads(b, self->parts[i], head_count(node, "num_heads"));
    for (int i = KEYS; i < PARTS; i++) {
        if (past != TD_NO_VALUE)
            pasts[i] = td_build_gather(b, past, td_build_int(b, i - KEYS), 0);
        caches[i] = extend_cache(b, &self->parts[i], pasts[i]);
    }
    if (node->output_count > 1)
        td_onnx_set_output(node, 1, TD_OP(b, "PACK", caches[KEYS], caches[VALUES]));
    set_bias(node, self, mask, added, pasts[KEYS]);
    return attend(node, self);
}

/* The numbers of one projection, from a vector for all three or a single number. */
static int share_of(const td_onnx_node *node, int vector, const int64_t widths[PARTS], int part) {
    td_builder *b = node->builder;
    td_shape shape = td_shape_of(b, vector);
    if (vector == TD_NO_VALUE || td_known_count(&shape) == 1)
        return vector;
    int64_t first = (part > QUERIES ? widths[QUERIES] : 0) + (part > KEYS ? widths[KEYS] : 0);
    const td_tensor *known = td_known_constant(b->subgraph, vector, TD_TYPES_8BIT | TD_TYPE(FP32));
    if (!known || !td_build_ok(b) || (int64_t)td_tensor_count(known) < first + widths[part])
        return td_build_slice(b, vector, 0, TD_LIST(b, first), TD_LIST(b, first + widths[part]));
    return td_build_constant(b, known->type, TD_SHAPE(widths[part]),
                             (const char *)known->data +
                                 (size_t)first * td_types[known->type].size);
}

static int lower_attention(td_onnx_node *node) {
    enum { X, WEIGHTS, BIAS, MASK, PAST, ADDED };
    int64_t widths[PARTS];
    int weights[PARTS];
    attention self;
    read_widths(node, td_onnx_input(node, WEIGHTS), widths);
    td_onnx_split_columns(node, td_onnx_input(node, WEIGHTS), widths, PARTS, weights);
    for (int i = 0; i < PARTS; i++) {
        int product =
            TD_ONNX_APPLY(node, "MatMul", TD_NO_ATTRS, td_onnx_input(node, X), weights[i]);
        self.parts[i] = td_build_if_given(node->builder, "ADD", product,
                                          share_of(node, td_onnx_input(node, BIAS), widths, i));
    }
    return attend_to_self(node, &self, td_onnx_input(node, MASK), td_onnx_input(node, ADDED),
                          td_onnx_input(node, PAST));
}

static int lower_quantised_attention(td_onnx_node *node) {
    enum { X, WEIGHTS, BIAS, X_SCALE, WEIGHT_SCALE, MASK, X_ZERO, WEIGHT_ZERO, PAST };
    int64_t widths[PARTS];
    int weights[PARTS];
    attention self;
    read_widths(node, td_onnx_input(node, WEIGHTS), widths);
    td_onnx_split_columns(node, td_onnx_input(node, WEIGHTS), widths, PARTS, weights);
    td_onnx_quantised x = {td_onnx_input(node, X), td_onnx_input(node, X_SCALE),
                           td_onnx_input(node, X_ZERO)};
    for (int i = 0; i < PARTS; i++) {
        td_onnx_quantised columns = {weights[i],
                                     share_of(node, td_onnx_input(node, WEIGHT_SCALE), widths, i),
                                     share_of(node, td_onnx_input(node, WEIGHT_ZERO), widths, i)};
        int product = td_onnx_scaled_product(node, x, columns);
        self.parts[i] = td_build_if_given(node->builder, "ADD", product,
                                          share_of(node, td_onnx_input(node, BIAS), widths, i));
    }
    return attend_to_self(node, &self, td_onnx_input(node, MASK), TD_NO_VALUE,
                          td_onnx_input(node, PAST));
}

/* ---- MultiHeadAttention ---- */

/* A constant where it is known, so that a bias can be cut when the model is loaded. */
static int width_of(td_builder *b, int x) {
    td_shape shape = td_shape_of(b, x);
    int64_t width = td_known_size(&shape, -1);
    return width == TD_ANY_SIZE ? td_build_size(b, x, -1) : td_build_int(b, width);
}

static int lower_multi_head_attention(td_onnx_node *node) {
    enum {
        BIAS = PARTS,
        MASK,
        ADDED,
        PAST_KEYS,
        PAST_VALUES,
        PAST_LENGTH,
        BEAMS,
        SCORES_OUTPUT = 3
    };
    td_builder *b = node->builder;
    td_onnx_refuse_input(node, PAST_LENGTH, "past_sequence_length");
    td_onnx_refuse_input(node, BEAMS, "cache_indirection");
    if (td_onnx_input(node, VALUES) == TD_NO_VALUE)
        return td_build_fail(b, TD_UNSUPPORTED,
                             "its keys and values are packed; expected three inputs");
    attention self;
    int bias = td_onnx_input(node, BIAS), width = width_of(b, td_onnx_input(node, QUERIES));
    const int bounds[] = {td_build_int(b, 0), width, TD_OP(b, "ADD", width, width),
                          td_build_int(b, INT32_MAX)};
    for (int i = 0; i < PARTS; i++) {
        int x = td_onnx_input(node, i);
        if (i != QUERIES && td_rank_of(b, x) == 4) { /* A cache, which has had its bias. */
            self.parts[i] = swap_heads(b, x);
            continue;
        }
        if (td_rank_of(b, x) != 3) /* This fails for a cache whose rank was not known. */
            x = TD_OP(b, "TRANSPOSE", x, TD_LIST(b, 0, 1, 2));
        if (bias != TD_NO_VALUE)
            x = TD_OP(b, "ADD", x, td_build_slice(b, bias, 0, bounds[i], bounds[i + 1]));
        self.parts[i] = split_heads(b, x, head_count(node, "num_heads"));
    }
    for (int i = KEYS; i < PARTS; i++)
        td_onnx_set_output(
            node, i, extend_cache(b, &self.parts[i], td_onnx_input(node, PAST_KEYS + i - KEYS)));
    set_bias(node, &self, td_onnx_input(node, MASK), td_onnx_input(node, ADDED),
             td_onnx_input(node, PAST_KEYS));
    if (node->output_count > SCORES_OUTPUT)
        td_onnx_set_output(node, SCORES_OUTPUT,
                           td_build_if_given(b, "ADD", products_of(node, &self), self.bias));
    return attend(node, &self);
}

/* ---- Rotary embedding ---- */

/* `positions` is [batch, length]; `others` lists the remaining axes of `x`, but for its last. */
static int rotate(td_builder *b, int x, int others, int positions, const int tables[2],
                  bool is_interleaved) {
    int places = TD_OP(b, "EXPAND_DIMS", positions, others);
    return td_onnx_rotate(b, x, TD_OP(b, "GATHER", tables[0], places),
                          TD_OP(b, "GATHER", tables[1], places), is_interleaved);
}

static int lower_rotary_embedding(td_onnx_node *node) {
    enum { X, POSITIONS, COSINES, SINES };
    td_builder *b = node->builder;
    td_onnx_refuse_flag(node, "is_packed_batching");
    int x = td_onnx_input(node, X), positions = td_onnx_input(node, POSITIONS);
    const int tables[] = {td_onnx_input(node, COSINES), td_onnx_input(node, SINES)};
    bool is_interleaved = td_onnx_int(node, "interleaved", 0);
    if (td_rank_of(b, positions) != 2) { /* A single number is the position of the first token. */
        int is_offset = td_build_cast(
            b, td_build_with_number(b, "LESS", td_build_rank(b, positions), 2), TD_INT64);
        int steps = td_build_unsqueeze(b, TD_OP(b, "MUL", places_along(b, x, -2), is_offset), 0);
        positions = TD_OP(b, "ADD", positions, steps);
    }
    int size = td_build_scaled(b, width_of(b, tables[0]), 2);
    if (td_onnx_int(node, "rotary_embedding_dim", 0)) {
        int heads = td_build_int(b, head_count(node, "num_heads"));
        int is_flat = td_build_with_number(b, "EQUAL", td_build_rank(b, x), 3);
        size = TD_OP(b, "DIV", width_of(b, x),
                     TD_OP(b, "SELECT_V2", is_flat, heads, td_build_int(b, 1)));
    }
    /* The heads stand before the length at rank 4, and after it at rank 3. This has room for both.
     */
    int split =
        TD_OP(b, "RESHAPE", x,
              TD_JOIN(b, td_build_sizes(b, x, 0, 1), TD_LIST(b, -1), td_build_sizes(b, x, -2, -1),
                      TD_OP(b, "DIV", width_of(b, x), size), size));
    int y = rotate(b, split, TD_LIST(b, 1, 3), positions, tables, is_interleaved);
    return TD_OP(b, "RESHAPE", y, TD_OP(b, "SHAPE", x));
}

/* ---- GroupQueryAttention, whose rows each have a past of their own length ---- */

enum {
    GROUP_PAST_KEYS = PARTS,
    GROUP_PAST_VALUES,
    GROUP_LAST_KEYS,
    GROUP_TOTAL,
    GROUP_COSINES,
    GROUP_SINES,
    GROUP_POSITIONS,
    GROUP_ADDED,
    GROUP_SINKS,
    GROUP_KEY_SCALE,
    GROUP_VALUE_SCALE,
    GROUP_QUERY_GAIN,
    GROUP_KEY_GAIN,
    GROUP_QUERY_COUNTS,
};

static void split_groups(td_onnx_node *node, attention *self) {
    td_builder *b = node->builder;
    int64_t heads = head_count(node, "num_heads"), shared = head_count(node, "kv_num_heads");
    const int64_t bounds[] = {0, heads, heads + shared, heads + 2 * shared};
    bool is_packed = td_onnx_input(node, KEYS) == TD_NO_VALUE;
    int all = is_packed ? split_heads(b, td_onnx_input(node, QUERIES), bounds[PARTS]) : TD_NO_VALUE;
    for (int i = 0; i < PARTS; i++)
        self->parts[i] = is_packed
                             ? td_build_slice(b, all, HEADS_AXIS, TD_LIST(b, bounds[i]),
                                              TD_LIST(b, bounds[i + 1]))
                             : split_heads(b, td_onnx_input(node, i), bounds[i + 1] - bounds[i]);
    static const char *const epsilons[] = {"q_norm_epsilon", "k_norm_epsilon"};
    for (int i = QUERIES; i <= KEYS; i++) {
        int gain = td_onnx_input(node, GROUP_QUERY_GAIN + i);
        double epsilon =
            td_onnx_real(node, epsilons[i], td_onnx_real(node, "qk_norm_epsilon", 1e-6));
        if (gain != TD_NO_VALUE)
            self->parts[i] =
                td_onnx_norm(b, "RMS_NORM", self->parts[i], gain, TD_NO_VALUE, -1, epsilon);
    }
}

/* The cache with each row's fresh keys or values after its `kept` past ones, and then zeros. */
static int write_cache(td_onnx_node *node, int fresh, int past, int kept) {
    td_builder *b = node->builder;
    int count = td_build_size(b, fresh, LENGTH_AXIS), held = td_build_int(b, 0),
        all = swap_heads(b, fresh);
    if (past != TD_NO_VALUE) {
        held = td_build_size(b, past, CACHE_LENGTH_AXIS);
        all = td_build_concat(b, CACHE_LENGTH_AXIS, past, all);
    }
    all =
        TD_OP(b, "PAD", all, td_build_constant(b, TD_INT64, TD_SHAPE(4, 2), (int64_t[8]){[5] = 1}));
    int places = td_build_iota(
        b, TD_OP(b, "MAXIMUM", td_build_as_integer(b, td_onnx_input(node, GROUP_TOTAL)), held));
    int later = TD_OP(b, "ADD", held, TD_OP(b, "MINIMUM", TD_OP(b, "SUB", places, kept), count));
    int sources = TD_OP(b, "SELECT_V2", TD_OP(b, "LESS", places, kept), places, later);
    return TD_OP_WITH(b, "GATHER",
                      TD_ATTRS(TD_INT("axis", CACHE_LENGTH_AXIS), TD_INT("batch_dims", 1)), all,
                      sources);
}

/* `positions` is [batch, queries], and `totals` is [batch, 1]. */
static int group_bias(td_onnx_node *node, const attention *self, int positions, int totals) {
    td_builder *b = node->builder;
    int keys = places_along(b, self->parts[KEYS], LENGTH_AXIS), spread = TD_LIST(b, 1, 3);
    int is_seen = TD_OP(b, "LESS", keys, TD_OP(b, "EXPAND_DIMS", totals, spread));
    int behind = TD_OP(b, "SUB", TD_OP(b, "EXPAND_DIMS", positions, spread), keys);
    int64_t window = td_onnx_int(node, "local_window_size", -1);
    if (td_onnx_int(node, "causal", 1))
        is_seen =
            TD_OP(b, "LOGICAL_AND", is_seen, td_build_with_number(b, "GREATER_EQUAL", behind, 0));
    if (window >= 0)
        is_seen =
            TD_OP(b, "LOGICAL_AND", is_seen, TD_OP(b, "LESS", behind, td_build_int(b, window)));
    int added = td_onnx_input(node, GROUP_ADDED);
    if (added != TD_NO_VALUE) { /* The cache may be longer. */
        int last = td_build_with_number(b, "SUB", td_build_size(b, added, -1), 1);
        added = td_build_gather(b, added, TD_OP(b, "MINIMUM", keys, last), -1);
    }
    return hide_unless(b, is_seen, added, -FLT_MAX);
}

/* With capped scores, or with a sink: one more score for each head, which has no value. */
static int attend_in_steps(td_onnx_node *node, const attention *self, int sinks) {
    td_builder *b = node->builder;
    int capped = td_onnx_cap_softly(b, products_of(node, self), td_onnx_real(node, "softcap", 0));
    int scores = TD_OP(b, "ADD", capped, self->bias), shares = TD_OP(b, "SOFTMAX", scores);
    if (sinks != TD_NO_VALUE) {
        int total = td_build_reduce(b, "REDUCE_LOG_SUM_EXP", scores, TD_LIST(b, -1));
        int lead = TD_OP(b, "SUB", total, TD_OP(b, "RESHAPE", sinks, TD_LIST(b, -1, 1, 1)));
        shares = TD_OP(b, "MUL", shares, TD_OP(b, "LOGISTIC", lead));
    }
    int values = td_onnx_head_for_each(b, swap_heads(b, self->parts[VALUES]), shares);
    return join_heads(b, swap_heads(b, TD_OP(b, "BATCH_MATMUL", shares, values)));
}

static int lower_group_query_attention(td_onnx_node *node) {
    td_builder *b = node->builder;
    td_onnx_refuse_input(node, GROUP_KEY_SCALE, "k_scale");
    td_onnx_refuse_input(node, GROUP_VALUE_SCALE, "v_scale");
    td_onnx_refuse_input(node, GROUP_QUERY_COUNTS, "query_seqlens");
    td_onnx_refuse_flag(node, "sliding_window_cache");
    td_onnx_refuse_flag(node, "qk_output");
    attention self;
    split_groups(node, &self);
    int last = TD_OP(b, "RESHAPE", td_build_cast(b, td_onnx_input(node, GROUP_LAST_KEYS), TD_INT64),
                     TD_LIST(b, -1, 1));
    int totals = td_build_with_number(b, "ADD", last, 1);
    /* A first prompt may be padded beyond its total. */
    int kept =
        TD_OP(b, "RELU", TD_OP(b, "SUB", totals, td_build_size(b, self.parts[KEYS], LENGTH_AXIS)));
    int positions = TD_OP(b, "ADD", kept, places_along(b, self.parts[QUERIES], LENGTH_AXIS));
    const int tables[] = {td_onnx_input(node, GROUP_COSINES), td_onnx_input(node, GROUP_SINES)};
    for (int i = QUERIES; td_onnx_int(node, "do_rotary", 0) && i <= KEYS; i++)
        self.parts[i] = rotate(b, self.parts[i], TD_LIST(b, HEADS_AXIS),
                               td_onnx_either(td_onnx_input(node, GROUP_POSITIONS), positions),
                               tables, td_onnx_int(node, "rotary_interleaved", 0));
    for (int i = KEYS; i < PARTS; i++) {
        int cache =
            write_cache(node, self.parts[i], td_onnx_input(node, GROUP_PAST_KEYS + i - KEYS), kept);
        td_onnx_set_output(node, i, cache);
        self.parts[i] = swap_heads(b, cache);
    }
    self.bias = group_bias(node, &self, positions, totals);
    int sinks = td_onnx_input(node, GROUP_SINKS);
    if (sinks == TD_NO_VALUE && td_onnx_int(node, "smooth_softmax", 0) == 1)
        sinks = td_build_number(b, TD_FP32, 0);
    bool is_plain = sinks == TD_NO_VALUE && td_onnx_real(node, "softcap", 0) == 0;
    return is_plain ? attend(node, &self) : attend_in_steps(node, &self, sinks);
}

const td_onnx_rule td_onnx_microsoft_attention_rules[] = {
    {"Attention", .lower = lower_attention},
    {"QAttention", .lower = lower_quantised_attention, .typed_input = 2},
    {"MultiHeadAttention", .lower = lower_multi_head_attention},
    {"GroupQueryAttention", .lower = lower_group_query_attention},
    {"RotaryEmbedding", .lower = lower_rotary_embedding},
    {0},
};
