/* The types of new values, and their ranks where those do not depend on a request. Exporters build
 * shapes from vectors, so the lengths of vectors are followed too. */
#include "engine/formats/onnx/reader.h"
#include "engine/passes/rewrite.h"

/* A letter for each output, of which the last repeats: a digit copies that input's type. Other
 * operators give the type of their first input. */
static const struct {
    const char *operators, *types;
} type_rules[] = {
    {"EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL IS_NAN IS_INF", "b"},
    {"SHAPE RANK ARG_MAX ARG_MIN WHERE ONNX_NON_MAX_SUPPRESSION", "i"},
    {"TOPK_V2 ONNX_POOL", "0i"},
    {"SELECT_V2 SPLIT FILL ONNX_DEQUANTIZE_LINEAR", "1"},
    {"ONE_HOT TRANSPOSE_CONV", "2"},
    {"ONNX_DYNAMIC_QUANTIZE_LINEAR", "ufu"},
    {"IF ONNX_LOOP", "?"},
};

static td_type type_of(const td_onnx *onnx, const td_node *node, int output) {
    const char *types = "0";
    for (size_t i = 0; i < TD_COUNT_OF(type_rules); i++)
        if (td_node_is(node, type_rules[i].operators))
            types = type_rules[i].types;
    char letter = types[TD_MIN((size_t)output, strlen(types) - 1)];
    if (letter >= '0' && letter - '0' < TD_MIN(node->input_count, 10))
        return td_onnx_tensor(onnx, node->inputs[letter - '0'])->type;
    return letter == 'b'   ? TD_BOOL
           : letter == 'i' ? TD_INT64
           : letter == 'u' ? TD_UINT8
           : letter == 'f' ? TD_FP32
                           : TD_UNTYPED;
}

typedef struct extent {
    int64_t rank, length;
} extent;

static const extent unknown = {TD_UNKNOWN, TD_UNKNOWN};

typedef struct operands {
    const td_onnx *onnx;
    const td_node *node;
} operands;

static int value_at(operands given, int index) {
    return index < given.node->input_count ? given.node->inputs[index] : TD_NO_VALUE;
}

static extent input(operands given, int index) {
    td_facts facts = td_onnx_facts(given.onnx, value_at(given, index));
    return (extent){facts.rank, facts.rank == 0 ? 1 : facts.length};
}

static extent of_rank(int64_t rank) {
    return (extent){rank, TD_UNKNOWN};
}

/* The sum of a rank and a count, or their difference. */
static extent shifted(int64_t rank, int64_t count, int sign) {
    return rank < 0 || count < 0 ? unknown : of_rank(rank + sign * count);
}

static bool read_single(operands given, int index, int64_t *number) {
    const td_tensor *tensor = td_onnx_tensor(given.onnx, value_at(given, index));
    bool is_known =
        tensor->data && td_types[tensor->type].is_integer && td_tensor_count(tensor) == 1;
    *number = is_known ? td_tensor_int(tensor, 0) : 0;
    return is_known;
}

static int64_t part_of(int64_t length, int64_t start, int64_t end) {
    if (length < 0)
        return TD_UNKNOWN;
    start = TD_CLAMP(start < 0 ? start + length : start, 0, length);
    end = TD_CLAMP(end < 0 ? end + length : end, start, length);
    return end - start;
}

static extent broadcast(operands given) {
    extent result = {0, 1};
    for (int i = 0; i < given.node->input_count; i++) {
        extent part = input(given, i);
        if (part.rank < 0)
            return unknown;
        result = (extent){TD_MAX(result.rank, part.rank),
                          result.length == 1 || part.length > 1 ? part.length : result.length};
    }
    return result;
}

static extent same_shape(operands given) {
    return input(given, 0);
}

static extent same_rank(operands given) {
    return of_rank(input(given, given.node->op->typed_input).rank);
}

static extent matrix(operands given) {
    (void)given;
    return of_rank(2);
}

static extent vector(operands given) {
    (void)given;
    return of_rank(1);
}

static extent scalar(operands given) {
    (void)given;
    return of_rank(0);
}

static extent transposed(operands given) {
    return of_rank(value_at(given, 1) == TD_NO_VALUE ? input(given, 0).rank
                                                     : input(given, 1).length);
}

static extent reshaped(operands given) {
    return (extent){input(given, 1).length, input(given, 0).length};
}

static extent widened(operands given) {
    return (extent){shifted(input(given, 0).rank, input(given, 1).length, 1).rank,
                    input(given, 0).length};
}

static extent reduced(operands given) {
    if (td_node_int(given.node, "keep_dims", 0))
        return same_rank(given);
    if (value_at(given, 1) == TD_NO_VALUE)
        return td_node_is(given.node, "SQUEEZE") ? unknown : of_rank(0);
    return shifted(input(given, 0).rank, input(given, 1).length, -1);
}

static extent gathered(operands given) {
    return (extent){shifted(input(given, 0).rank, input(given, 1).rank, 1).rank - 1,
                    input(given, 1).rank == 1 ? input(given, 1).length : TD_UNKNOWN};
}

static extent joined(operands given) {
    extent result = {TD_UNKNOWN, 0};
    for (int i = 0; i < given.node->input_count; i++) {
        extent part = input(given, i);
        result.rank = TD_MAX(result.rank, part.rank);
        result.length =
            result.length < 0 || part.length < 0 ? TD_UNKNOWN : result.length + part.length;
    }
    return result;
}

static extent sliced(operands given) {
    int64_t start, end, step = 1;
    bool is_known = read_single(given, 1, &start) && read_single(given, 2, &end) &&
                    (value_at(given, 4) == TD_NO_VALUE || read_single(given, 4, &step));
    return (extent){input(given, 0).rank, is_known && step == 1
                                              ? part_of(input(given, 0).length, start, end)
                                              : TD_UNKNOWN};
}

static extent measured(operands given) {
    return (extent){1, part_of(input(given, 0).rank, td_node_int(given.node, "start", 0),
                               td_node_int(given.node, "end", TD_MAX_RANK))};
}

static extent filled(operands given) {
    int64_t length;
    return (extent){input(given, 0).length, read_single(given, 0, &length) ? length : TD_UNKNOWN};
}

static extent expanded(operands given) {
    int64_t rank = input(given, 0).rank, length = input(given, 1).length;
    return rank < 0 || length < 0 ? unknown : of_rank(TD_MAX(rank, length));
}

static extent multiplied(operands given) {
    int64_t a = input(given, 0).rank, b = input(given, 1).rank;
    return a < 2 || b < 2 ? unknown : of_rank(TD_MAX(a, b));
}

static const struct {
    const char *operators;
    extent (*rule)(operands given);
    bool for_all_outputs;
} rank_rules[] = {
    {"IDENTITY SOFTMAX LOG_SOFTMAX CUMSUM ONNX_QUANTIZE_LINEAR ONNX_DEQUANTIZE_LINEAR "
     "ONNX_DYNAMIC_QUANTIZE_LINEAR ONNX_SCATTER_ND ONNX_SCATTER_ELEMENTS REVERSE_V2",
     .rule = same_shape},
    {"CONV_2D DEPTHWISE_CONV_2D CONV_3D MAX_POOL_2D AVERAGE_POOL_2D FULLY_CONNECTED LAYER_NORM "
     "RMS_NORM INSTANCE_NORM LOCAL_RESPONSE_NORMALIZATION L2_NORMALIZATION PAD MIRROR_PAD TILE "
     "SPLIT SPLIT_V TOPK_V2 ONNX_POOL ONNX_RESIZE ONNX_GATHER_ELEMENTS ONNX_GRID_SAMPLE "
     "ONNX_ROI_ALIGN",
     same_rank, true},
    {"MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_L1 REDUCE_L2 REDUCE_SUM_SQUARE "
     "REDUCE_LOG_SUM REDUCE_LOG_SUM_EXP ARG_MAX ARG_MIN SQUEEZE",
     .rule = reduced},
    {"ONNX_FLATTEN ONNX_NON_MAX_SUPPRESSION WHERE", .rule = matrix},
    {"RANGE", .rule = vector},
    {"RANK", .rule = scalar},
    {"TRANSPOSE", .rule = transposed},
    {"RESHAPE", .rule = reshaped},
    {"EXPAND_DIMS", .rule = widened},
    {"GATHER", .rule = gathered},
    {"CONCATENATION", .rule = joined},
    {"ONNX_SLICE", .rule = sliced},
    {"SHAPE", .rule = measured},
    {"FILL", .rule = filled},
    {"BROADCAST_TO", .rule = expanded},
    {"BATCH_MATMUL", .rule = multiplied},
};

static extent extent_of(operands given, int output) {
    if (td_node_is_elementwise(given.node))
        return broadcast(given);
    if (output > 0 && td_node_is(given.node, "ONNX_DYNAMIC_QUANTIZE_LINEAR"))
        return of_rank(0);
    for (size_t i = 0; i < TD_COUNT_OF(rank_rules); i++)
        if (td_node_is(given.node, rank_rules[i].operators))
            return output == 0 || rank_rules[i].for_all_outputs ? rank_rules[i].rule(given)
                                                                : unknown;
    return unknown;
}

void td_onnx_infer(td_onnx *onnx, const td_node *node) {
    bool is_constant = !(node->op->flags & TD_OP_EFFECTS);
    for (int i = 0; i < node->input_count; i++)
        is_constant &=
            node->inputs[i] == TD_NO_VALUE || td_onnx_facts(onnx, node->inputs[i]).is_constant;
    for (int i = 0; i < node->output_count; i++) {
        td_tensor *tensor = &td_onnx_value(onnx, node->outputs[i])->tensor;
        if (tensor->type == TD_UNTYPED)
            tensor->type = type_of(onnx, node, i);
        extent found = extent_of((operands){onnx, node}, i);
        bool has_length = found.rank == 1 && found.length >= 0 && found.length <= TD_MAX_ELEMENTS;
        *td_onnx_facts_of(onnx, node->outputs[i]) = (td_facts){
            .rank = found.rank >= 0 && found.rank <= TD_MAX_RANK ? (int)found.rank : TD_UNKNOWN,
            .length = has_length ? found.length : TD_UNKNOWN,
            .producer = (int)(node - onnx->names->body->subgraph.nodes),
            .is_constant = is_constant,
        };
    }
}
