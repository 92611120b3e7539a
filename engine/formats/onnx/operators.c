/* Every ONNX operator that is read, and what it becomes. formula.c explains the notation. */
#include "engine/formats/onnx/reader.h"

static const struct {
    const char *name, *formula;
} helpers[] = {
    {"int", "CAST(%0, as='INT64')"},
    {"scalar", "RESHAPE(%0, [])"},
    {"gather", "GATHER(%0, %1, axis=%2, negative_indices=1)"},
    {"dim", "gather(SHAPE(%0), %1, 0)"},
    {"iota", "RANGE(0, %0, 1, allow_empty=1)"},
    {"spatial_axes", "RANGE(2, RANK(%0), 1, allow_empty=1)"},
    {"global_axes", "RANK(%0) == 4 ? [2, 3] : spatial_axes(%0)"},
    {"to_last", "TRANSPOSE(%0, [0, 2, 3, 1], for_layout=1)"},
    {"to_first", "TRANSPOSE(%0, [0, 3, 1, 2], for_layout=1)"},
    {"groups", "RESHAPE(%0, [0, @num_groups, -1], zero_copies_dimension=1)"},
    {"old_resize", "ONNX_RESIZE($0, none, %0, mode=@mode, nearest_mode='floor',"
                   "            coordinate_transformation_mode='asymmetric')"},
    {"axes_from", "RANGE(FLOOR_MOD(%1, RANK(%0)), RANK(%0), 1)"},
    /* A vector, shaped to broadcast along axis 1 of a tensor. */
    {"per_channel", "RESHAPE(%0, [-1, FILL([RANK(%1) == 1 ? 0 : RANK(%1) - 2], 1)])"},
    /* Column minus row, for each element of the last two axes. */
    {"diagonals", "iota(dim(%0, -1)) - EXPAND_DIMS(iota(dim(%0, -2)), [1])"},
    {"as_matrix", "ONNX_FLATTEN(%0, axis=@axis|1)"},
    {"hardmax", "ONE_HOT(ARG_MAX(%0, %1), dim(%0, %1), CAST(1, as=%0), CAST(0, as=%0), axis=%1)"},
    {"below_max", "%0 - REDUCE_MAX(%0, [%1], keep_dims=1)"},
    {"softmax", "e = TYPE(%0) == 'FP64' ? EXP(below_max(%0, %1)) : none;"
                "(e / SUM(e, [%1], keep_dims=1)) | SOFTMAX(%0, axis=%1)"},
    /* The largest term is kept out of the sum, so that a log probability near 0 keeps its digits.
     */
    {"log_softmax", "d = below_max(%0, %1); is_top = EQUAL(d, 0.0);"
                    "ties = SUM(CAST(is_top, as=d), [%1], keep_dims=1) - 1.0;"
                    "d - LOG1P(SUM(SELECT_V2(is_top, 0.0, EXP(d)), [%1], keep_dims=1) + ties)"},
    {"gelu", "is_tanh = @approximate == 'tanh'; TYPE(%0) == 'FP64' ? %0 * 0.5 * (1.0 + (is_tanh"
             "? TANH((%0 + %0 * %0 * %0 * 0.044715) * 0.7978845608028654)"
             ": ERF(%0 * 0.7071067811865476))) : GELU(%0, approximate=is_tanh)"},
    {"scatter", "%3 ? ONNX_SCATTER_ND(%0, $1, %1, reduction=%2)"
                "   : ONNX_SCATTER_ELEMENTS(%0, $1, %1, reduction=%2, axis=@axis)"},
    {"scatter_mean", "is_real = TYPE($0) == 'FP32' ? 1 : TYPE($0) == 'FP64';"
                     "wide = is_real ? CAST($0, as='FP64') : int($0); one = CAST(1, as=wide);"
                     "sums = scatter(wide, CAST($2, as=wide), 'add', %0);"
                     "counts = scatter(FILL(SHAPE($0), one), FILL(SHAPE($2), one), 'add', %0);"
                     "CAST(is_real ? sums / counts : FLOOR_DIV(sums, counts), as=$0)"},
    {"normal",
     "CAST(RANDOM_STANDARD_NORMAL(%0, as='FP32') * @scale|1.0 + @mean|0.0, as=@dtype|%1)"},
    {"uniform", "CAST(RANDOM_UNIFORM(%0, as='FP32') * (@high|1.0 - @low|0.0) + @low|0.0,"
                "     as=@dtype|%1)"},
    {"power_norm", "POW(SUM(POW(ABS(%0), CAST(%1, as=%0)), %2, keep_dims=1), 1.0 / %1)"},
    {"centred", "%0 - MEAN(%0, %1, keep_dims=1)"},
    {"variance", "MEAN(SQUARE(centred(%0, %1)), %1, keep_dims=1)"},
    {"batch_norm", "gain = CAST($1, as=$0) / SQRT(CAST(%1, as=$0) + @epsilon|1e-5);"
                   "shift = CAST($2, as=$0) - CAST(%0, as=$0) * gain;"
                   "$0 * per_channel(gain, $0) + per_channel(shift, $0)"},
    {"running", "%0 * @momentum|0.9 + CAST(%1, as=%0) * (1.0 - CAST(@momentum|0.9, as=%0))"},
    {"loss", "labels = int($1); kept = NOT_EQUAL(labels, @ignore_index|-9223372036854775807);"
             "classes = SELECT_V2(kept, labels, 0);"
             "picked = SQUEEZE(ONNX_GATHER_ELEMENTS(%0, EXPAND_DIMS(classes, [1]), axis=1), [1]);"
             "weights = SELECT_V2(kept, gather($2, classes, 0) | CAST(1.0, as=%0), 0.0);"
             "each = SELECT_V2(kept, NEG(picked) * weights, 0.0);"
             "@reduction == 'none' ? each : @reduction == 'sum' ? SUM(each)"
             ": SUM(each) / SUM(weights)"},
    {"window", "n = CAST($0, as='FP64'); turn = 6.283185307179586 / (@periodic|1 ? n : n - 1.0);"
               "x = CAST(iota(int($0)), as='FP64') * turn;"
               "CAST(%0 - %1 * COS(x) + %2 * COS(x * 2.0), as=@output_datatype|1)"},
    {"dequantise", "ONNX_DEQUANTIZE_LINEAR(%0, %1, %2, axis=%3)"},
    {"quantise", "ONNX_QUANTIZE_LINEAR(%0, %1, %2, as=%2|%3)"},
    {"split_heads",
     "TRANSPOSE(RESHAPE(%0, [0, 0, %1, -1], zero_copies_dimension=1), [0, 2, 1, 3])"},
    {"join_heads", "RESHAPE(TRANSPOSE(%0, [0, 2, 1, 3]), [0, 0, -1], zero_copies_dimension=1)"},
    {"with_past", "new = RANK(%0) == 3 ? split_heads(%0, @kv_num_heads) : %0;"
                  "%1 ? CONCATENATION(%1, new, axis=2) : new"},
    {"head_for_each", "gather(%0, iota(dim(%1, 1)) / (dim(%1, 1) / dim(%0, 1)), 1)"},
    {"both", "LOGICAL_AND(%0, %1) | %0 | %1"},
    {"blocked", "SELECT_V2(%0, CAST(0.0, as=%1), -1e999)"},
    /* What Attention adds to its scores, for queries %0 and keys %1. It may be absent. */
    {"attention_bias",
     "keys = iota(dim(%1, 2)); valid = RESHAPE($6, [-1, 1, 1, 1]);"
     "offset = (valid - dim(%0, 2)) | dim($4, 2) | 0;"
     "ahead = keys - (EXPAND_DIMS(iota(dim(%0, 2)), [1]) + offset);"
     "window = both(@left_window_size|-1 == -1 ? none : GREATER_EQUAL(ahead, "
     "NEG(@left_window_size)),"
     "              @right_window_size|-1 == -1 ? none : LESS_EQUAL(ahead, @right_window_size));"
     "seen = both(both(@is_causal ? LESS_EQUAL(ahead, 0) : none, LESS(keys, valid)), window);"
     "given = TYPE($3) == 'BOOL' ? blocked($3, %0) : CAST($3, as=%0);"
     "pads = RESHAPE([FILL([RANK($3) * 2 - 1], 0), dim(%1, 2) - dim($3, -1)], [-1, 2]);"
     "mask = PAD(given, SELECT_V2(EQUAL(dim($3, -1), 1), 0, pads), -1e999);"
     "(mask + blocked(seen, %0)) | mask | blocked(seen, %0)"},
};

typedef struct rule {
    const char *name;
    const char *as;     /* A formula. */
    td_lowering *lower; /* In place of a formula. */
    int since;          /* The first opset with this meaning. Later meanings stand first. */
    bool is_wide;       /* Computed in FP32 for 16-bit floats, so as to round only once. */
} rule;

static void lower_max(td_onnx *onnx) {
    onnx->node->outputs[0] = td_onnx_fold_inputs(onnx, "MAXIMUM(%0, %1)");
}

static void lower_min(td_onnx *onnx) {
    onnx->node->outputs[0] = td_onnx_fold_inputs(onnx, "MINIMUM(%0, %1)");
}

static void lower_sum(td_onnx *onnx) {
    onnx->node->outputs[0] = td_onnx_fold_inputs(onnx, "%0 + %1");
}

static void lower_mean(td_onnx *onnx) {
    int sum = td_onnx_fold_inputs(onnx, "%0 + %1");
    TD_DEFINE(onnx, "%0 / %1", sum,
              td_onnx_scalar(onnx, td_onnx_tensor(onnx, sum)->type, onnx->node->input_count));
}

/* clang-format off */
#define WIDE .is_wide = true
/* The same operands and attributes under another name. */
#define SAME(name, engine_name) {name, .as = engine_name "($*, @*)"}
#define REDUCTION(name, engine_name) \
    {name, .as = "axes = $1|@axes; is_empty = axes ? LENGTH(axes) == 0 : 1;" engine_name \
                 "($0, is_empty ? (@noop_with_empty_axes ? [] : none) : axes, keep_dims=@keepdims|1)"}
#define ARG_EXTREME(name, engine_name) \
    {name, .as = engine_name "($0, @axis|0, keep_dims=@keepdims|1," \
                             " select_last_index=@select_last_index)"}
#define SCATTER(name, is_nd) \
    {name, .as = "@reduction == 'mean' ? scatter_mean(" is_nd ")" \
                 ": scatter($0, $2, @reduction, " is_nd ")", WIDE}
/* Before opset 13 these worked on the matrix that `axis` divides the tensor into. */
#define ALONG_AXIS(name, helper) \
    {name, .as = helper "($0, @axis|-1)", .since = 13, WIDE}, \
    {name, .as = "is_last = @axis == -1 ? 1 : RANK($0) == @axis|1 + 1; is_last ? " helper "($0, -1)" \
                 ": RESHAPE(" helper "(as_matrix($0), -1), SHAPE($0))", WIDE}

static const rule rules[] = {
    /* Arithmetic and logic. */
    {"Add", .as = "$0 + $1"}, {"Sub", .as = "$0 - $1"}, {"Mul", .as = "$0 * $1"}, {"Div", .as = "$0 / $1"},
    {"Mod", .as = "@fmod ? TRUNCATE_MOD($*) : FLOOR_MOD($*)"},
    {"Pow", .as = "TYPE($0) == TYPE($1) ? POW($*) : TYPE($0) == 'FP32' ? POW($0, CAST($1, as=$0))"
            ": CAST(POW(CAST($0, as='FP64'), CAST($1, as='FP64')), as=$0)"},
    {"Max", .lower = lower_max}, {"Min", .lower = lower_min},
    {"Sum", .lower = lower_sum, WIDE}, {"Mean", .lower = lower_mean, WIDE},
    {"BitShift", .as = "by = SELECT_V2(LESS($1, CAST(0, as=$1)), CAST(64, as=$1), $1);"
                       "@direction == 'LEFT' ? LEFT_SHIFT($0, by) : RIGHT_SHIFT($0, by)"},
    SAME("BitwiseAnd", "BITWISE_AND"), SAME("BitwiseOr", "BITWISE_OR"),
    SAME("BitwiseXor", "BITWISE_XOR"), SAME("BitwiseNot", "BITWISE_NOT"),
    SAME("And", "LOGICAL_AND"), SAME("Or", "LOGICAL_OR"),
    SAME("Xor", "LOGICAL_XOR"), SAME("Not", "LOGICAL_NOT"),
    SAME("Equal", "EQUAL"), SAME("Less", "LESS"), SAME("LessOrEqual", "LESS_EQUAL"),
    SAME("Greater", "GREATER"), SAME("GreaterOrEqual", "GREATER_EQUAL"),
    SAME("Where", "SELECT_V2"), SAME("IsNaN", "IS_NAN"), SAME("IsInf", "IS_INF"),
    {"Cast", .as = "CAST($0, as=@to)"}, {"CastLike", .as = "CAST($0, as=$1)"},
    {"BitCast", .as = "BITCAST(TYPE($0) == 'BOOL' ? CAST($0, as='UINT8') : $0, as=@to)"},

    /* Functions of one number. */
    SAME("Abs", "ABS"), SAME("Neg", "NEG"), SAME("Sign", "SIGN"), SAME("Sqrt", "SQRT"),
    SAME("Reciprocal", "RECIPROCAL"), SAME("Floor", "FLOOR"), SAME("Ceil", "CEIL"),
    SAME("Round", "ROUND"), SAME("Exp", "EXP"), SAME("Expm1", "EXPM1"), SAME("Log", "LOG"),
    SAME("Log1p", "LOG1P"), SAME("Erf", "ERF"),
    SAME("Sin", "SIN"), SAME("Cos", "COS"), SAME("Tan", "TAN"),
    SAME("Asin", "ASIN"), SAME("Acos", "ACOS"), SAME("Atan", "ATAN"),
    SAME("Sinh", "SINH"), SAME("Cosh", "COSH"), SAME("Tanh", "TANH"),
    SAME("Asinh", "ASINH"), SAME("Acosh", "ACOSH"), SAME("Atanh", "ATANH"),

    /* Activations. */
    SAME("Relu", "RELU"), SAME("PRelu", "PRELU"), SAME("Sigmoid", "LOGISTIC"),
    SAME("Elu", "ELU"), SAME("Selu", "SELU"), SAME("Celu", "CELU"), SAME("Mish", "MISH"),
    SAME("HardSigmoid", "HARD_SIGMOID"), SAME("HardSwish", "HARD_SWISH"), SAME("Swish", "SWISH"),
    SAME("Softplus", "SOFTPLUS"), SAME("Softsign", "SOFTSIGN"), SAME("Shrink", "SHRINK"),
    SAME("ThresholdedRelu", "THRESHOLDED_RELU"),
    {"LeakyRelu", .as = "LEAKY_RELU($0, alpha=@alpha|0.01)"},
    {"Gelu", .as = "gelu($0)"}, {"GeGLU", .as = "gelu($0) * $1", WIDE},
    {"SwiGLU", .as = "SWISH($0, alpha=@alpha) * $1", WIDE},
    {"Clip", .lower = td_lower_clip},
    {"Dropout", .lower = td_lower_dropout},
    ALONG_AXIS("Softmax", "softmax"), ALONG_AXIS("LogSoftmax", "log_softmax"),
    ALONG_AXIS("Hardmax", "hardmax"),

    /* Reductions. */
    REDUCTION("ReduceSum", "SUM"), REDUCTION("ReduceMean", "MEAN"),
    REDUCTION("ReduceProd", "REDUCE_PROD"), REDUCTION("ReduceSumSquare", "REDUCE_SUM_SQUARE"),
    REDUCTION("ReduceMax", "REDUCE_MAX"), REDUCTION("ReduceMin", "REDUCE_MIN"),
    REDUCTION("ReduceL1", "REDUCE_L1"), REDUCTION("ReduceL2", "REDUCE_L2"),
    REDUCTION("ReduceLogSum", "REDUCE_LOG_SUM"), REDUCTION("ReduceLogSumExp", "REDUCE_LOG_SUM_EXP"),
    ARG_EXTREME("ArgMax", "ARG_MAX"), ARG_EXTREME("ArgMin", "ARG_MIN"),
    {"TopK", .as = "TOPK_V2($0, $1|@k, axis=@axis, largest=@largest)"},
    SAME("CumSum", "CUMSUM"), SAME("CumProd", "ONNX_CUM_PROD"),
    {"LogCumSumExp", .as = "ONNX_LOG_CUM_SUM_EXP($0, @axis|0)"},
    {"NegativeLogLikelihoodLoss", .as = "loss($0)", WIDE},
    {"SoftmaxCrossEntropyLoss", .as = "logs = log_softmax($0, 1); loss(logs), logs", WIDE},

    /* Shapes, and tensors made from them. */
    {"Constant", .lower = td_lower_constant},
    {"ConstantOfShape", .lower = td_lower_constant_of_shape},
    {"Identity", .as = "$0"}, SAME("Shape", "SHAPE"), {"Size", .as = "REDUCE_PROD(SHAPE($0))"},
    {"Reshape", .as = "RESHAPE($0, $1|@shape, zero_copies_dimension=@allowzero|0 == 0)"},
    {"Flatten", .as = "as_matrix($0)"},
    {"Squeeze", .as = "SQUEEZE($0, $1|@axes)"}, {"Unsqueeze", .as = "EXPAND_DIMS($0, $1|@axes)"},
    {"Range", .as = "RANGE(scalar($0), scalar($1), scalar($2), allow_empty=1)", WIDE},
    {"Expand", .as = "BROADCAST_TO($0, $1, both_ways=1)"}, SAME("Tile", "TILE"),
    {"EyeLike", .as = "CAST(EQUAL(diagonals($0), @k|0), as=@dtype|$0)"},
    {"Trilu", .as = "k = $1|0; at = diagonals($0);"
              "SELECT_V2(@upper|1 ? GREATER_EQUAL(at, k) : LESS_EQUAL(at, k), $0, CAST(0, as=$0))"},
    {"OneHot", .as = "ONE_HOT(int($0), int(scalar($1)), gather($2, 1, 0), gather($2, 0, 0),"
               "        axis=@axis|-1, negative_indices=1)"},
    {"HannWindow", .as = "window(0.5, 0.5, 0.0)"},
    {"HammingWindow", .as = "window(@alpha|0.54, @beta|0.46, 0.0)", .since = 29},
    {"HammingWindow", .as = "window(25.0 / 46.0, 21.0 / 46.0, 0.0)"},
    /* Of real signals, as a product with the table of sines and cosines. */
    {"STFT", .as = "n = int(scalar($3)) | dim($2, 0); step = int(scalar($1));"
                   "at = EXPAND_DIMS(iota((dim($0, 1) - n) / step + 1) * step, [1]) + iota(n);"
                   "frames = gather(RESHAPE($0, SHAPE($0, end=2)), at, 1);"
                   "turns = FLOOR_MOD(EXPAND_DIMS(iota(n), [1]) * iota(@onesided|1 ? n / 2 + 1 : n), n);"
                   "angles = CAST(turns, as='FP64') * -6.283185307179586 / CAST(n, as='FP64');"
                   "table = RESHAPE(CAST(PACK(COS(angles), SIN(angles), axis=2), as=$0), [n, -1]);"
                   "y = BATCH_MATMUL((frames * $2) | frames, table);"
                   "RESHAPE(y, [0, 0, -1, 2], zero_copies_dimension=1)", WIDE},
    {"RandomNormal", .as = "normal(@shape, 'FP32')"},
    {"RandomNormalLike", .as = "normal(SHAPE($0), $0)"},
    {"RandomUniform", .as = "uniform(@shape, 'FP32')"},
    {"RandomUniformLike", .as = "uniform(SHAPE($0), $0)"},
    {"BlackmanWindow", .as = "window(0.42, 0.5, 0.08)"},

    /* Moving elements. */
    {"Transpose", .as = "TRANSPOSE($0, @perm)"}, SAME("Concat", "CONCATENATION"),
    {"Split", .as = "SPLIT_V($0, $1|@split, @axis|0) | SPLIT(@axis|0, $0, uneven=1)"},
    {"Slice", .as = "ONNX_SLICE($0, $1|@starts, $2|@ends, $3|@axes, $4)"},
    {"Pad", .lower = td_lower_pad},
    {"CenterCropPad",
     .as = "sizes = SHAPE($0); axes = EXPAND_DIMS(@axes|iota(RANK($0)), [1]);"
     "more = ONNX_SCATTER_ND(sizes, axes, int($1)) - sizes; before = more / 2;"
     "PAD($0, PACK(before, more - before, axis=1))"},
    {"Gather", .as = "gather($0, $1, @axis|0)"},
    {"GatherND", .as = "GATHER_ND($*, batch_dims=@batch_dims, negative_indices=1)"},
    SAME("GatherElements", "ONNX_GATHER_ELEMENTS"), SAME("Scatter", "ONNX_SCATTER_ELEMENTS"),
    SCATTER("ScatterElements", "0"), SCATTER("ScatterND", "1"),
    {"NonZero", .as = "TRANSPOSE(WHERE($0))"},
    {"Compress", .as = "gather(@axis|'none' == 'none' ? RESHAPE($0, [-1]) : $0,"
                 "       RESHAPE(WHERE($1), [-1]), @axis|0)"},
    {"ReverseSequence", .as = "REVERSE_SEQUENCE($*, batch_dim=@batch_axis|1, seq_dim=@time_axis|0)"},
    {"DepthToSpace", .as = "to_first(DEPTH_TO_SPACE(to_last($0), block_size=@blocksize, mode=@mode))"},
    {"SpaceToDepth",
     .as = "y = SPACE_TO_DEPTH(to_last($0), block_size=@blocksize);"
     "to_first(@mode == 'CRD' ? CHANNEL_SHUFFLE(y, num_groups=@blocksize * @blocksize) : y)"},

    /* Layers. */
    {"Conv", .lower = td_lower_conv}, {"ConvTranspose", .lower = td_lower_conv_transpose},
    {"MatMul", .lower = td_lower_matmul}, {"Gemm", .lower = td_lower_gemm, WIDE},
    {"Einsum", .lower = td_lower_einsum},
    {"MaxPool", .lower = td_lower_pool}, {"AveragePool", .lower = td_lower_pool},
    {"LpPool", .as = "ONNX_POOL($0, @*, mode='LP')"},
    {"MaxUnpool",
     .as = "pads = SUM(RESHAPE(@pads, [2, -1]), [0]) | 0;"
           "sizes = (SHAPE($0, start=2) - 1) * @strides|1 + @kernel_shape - pads;"
           "shape = $2|[SHAPE($0, end=2), sizes]; zeros = FILL([REDUCE_PROD(shape)], CAST(0, as=$0));"
           "RESHAPE(ONNX_SCATTER_ELEMENTS(zeros, RESHAPE($1, [-1]), RESHAPE($0, [-1])), shape)"},
    {"GlobalAveragePool", .as = "MEAN($0, global_axes($0), keep_dims=1)"},
    {"GlobalMaxPool", .as = "REDUCE_MAX($0, global_axes($0), keep_dims=1)"},
    {"GlobalLpPool", .as = "power_norm($0, @p|2, global_axes($0))", WIDE},
    {"Resize", .as = "ONNX_RESIZE($*, @*)", .since = 11},
    {"Resize", .as = "old_resize($1)"}, {"Upsample", .as = "old_resize($1|@scales)"},
    SAME("GridSample", "ONNX_GRID_SAMPLE"),
    {"RoiAlign", .as = "ONNX_ROI_ALIGN($*, @*)", .since = 16},
    {"RoiAlign", .as = "ONNX_ROI_ALIGN($*, @*, coordinate_transformation_mode='output_half_pixel')"},
    SAME("NonMaxSuppression", "ONNX_NON_MAX_SUPPRESSION"),
    SAME("LSTM", "ONNX_LSTM"), SAME("GRU", "ONNX_GRU"), SAME("RNN", "ONNX_RNN"),

    /* Normalisation. */
    {"BatchNormalization",
     .as = "axes = @training_mode ? [0, spatial_axes($0)] : none;"
     "mean = axes ? MEAN($0, axes) : $3; spread = axes ? RESHAPE(variance($0, axes), [-1]) : $4;"
     "batch_norm(mean, spread), running($3, mean), running($4, spread)", WIDE},
    {"InstanceNormalization", .as = "INSTANCE_NORM($*, axis=1, epsilon=@epsilon|1e-5)"},
    {"LayerNormalization",
     .as = "LAYER_NORM($*, axis=@axis, epsilon=@epsilon), MEAN($0, axes_from($0, @axis|-1), keep_dims=1),"
     "RSQRT(variance($0, axes_from($0, @axis|-1)) + @epsilon|1e-5)"},
    {"RMSNormalization", .as = "RMS_NORM($*, axis=@axis, epsilon=@epsilon)"},
    {"GroupNormalization",
     .as = "RESHAPE(LAYER_NORM(groups($0), epsilon=@epsilon), SHAPE($0)) * per_channel($1, $0)"
     "+ per_channel($2, $0)", .since = 21, WIDE},
    {"GroupNormalization",
     .as = "RESHAPE(INSTANCE_NORM(groups($0), $1, $2, axis=1, epsilon=@epsilon|1e-5), SHAPE($0))"},
    {"MeanVarianceNormalization",
     .as = "axes = @axes|[0, 2, 3]; centred($0, axes) / (SQRT(variance($0, axes)) + @epsilon|1e-9)", WIDE},
    {"LpNormalization", .as = "norm = @p == 1 ? REDUCE_L1($0, [@axis|-1], keep_dims=1)"
                        "               : REDUCE_L2($0, [@axis|-1], keep_dims=1);"
                        "SELECT_V2(EQUAL(norm, 0.0), 0.0, $0 / norm)", WIDE},
    {"LRN", .as = "LOCAL_RESPONSE_NORMALIZATION($0, axis=1, size=@size, alpha=@alpha|1e-4 / @size,"
            "                             beta=@beta|0.75, bias=@bias|1.0)"},

    /* Transformers. */
    {"Attention",
     .as = "flat = RANK($0) == 3; q = flat ? split_heads($0, @q_num_heads) : $0;"
     "k = with_past($1, $4); v = with_past($2, $5); bias = attention_bias(q, k);"
     "raw = BATCH_MATMUL(q * @scale|RSQRT(CAST(dim(q, 3), as=q)), head_for_each(k, q), adj_y=1);"
     "capped = @softcap ? TANH(raw / @softcap) * @softcap : raw; scores = (capped + bias) | capped;"
     "shares = SOFTMAX(scores); all = BATCH_MATMUL(shares, head_for_each(v, q));"
     "blind = EQUAL(REDUCE_MAX(bias, [-1], keep_dims=1), -1e999);"
     "y = bias ? SELECT_V2(blind, 0.0, all) : all; mode = @qk_matmul_output_mode|0;"
     "flat ? join_heads(y) : y, k, v, mode == 0 ? raw : mode == 1 ? capped : mode == 2 ? scores"
     ": bias ? SELECT_V2(blind, 0.0, shares) : shares", WIDE},
    {"RotaryEmbedding",
     .as = "flat = RANK($0) == 3; x = flat ? split_heads($0, @num_heads) : $0;"
     "cos = EXPAND_DIMS(gather($1, $3, 0) | $1, [1]); sin = EXPAND_DIMS(gather($2, $3, 0) | $2, [1]);"
     "half = dim(cos, -1); end = [half * 2];"
     "a = @interleaved ? ONNX_SLICE(x, [0], end, [3], [2]) : ONNX_SLICE(x, [0], [half], [3]);"
     "b = @interleaved ? ONNX_SLICE(x, [1], end, [3], [2]) : ONNX_SLICE(x, [half], end, [3]);"
     "pairs = PACK(a * cos - b * sin, a * sin + b * cos, axis=@interleaved ? 4 : 3);"
     "y = CONCATENATION(RESHAPE(pairs, [0, 0, 0, -1], zero_copies_dimension=1),"
     "                  ONNX_SLICE(x, end, [2147483647], [3]), axis=3);"
     "flat ? join_heads(y) : y", WIDE},

    /* Quantisation. */
    {"QuantizeLinear", .as = "ONNX_QUANTIZE_LINEAR($*, axis=@axis, block_size=@block_size,"
                       "                     as=$2|(@output_dtype ? @output_dtype : 2))"},
    {"DequantizeLinear", .as = "ONNX_DEQUANTIZE_LINEAR($*, axis=@axis, block_size=@block_size,"
                         "                       as=@output_dtype ? @output_dtype : $1)"},
    SAME("DynamicQuantizeLinear", "ONNX_DYNAMIC_QUANTIZE_LINEAR"),
    {"QLinearConv", .lower = td_lower_qlinear_conv},
    {"QLinearMatMul", .lower = td_lower_qlinear_matmul},
    {"ConvInteger", .lower = td_lower_conv_integer},
    {"MatMulInteger", .lower = td_lower_matmul_integer},

    /* Control flow. */
    {"If", .lower = td_lower_if}, {"Loop", .lower = td_lower_loop},
    {"Scan", .lower = td_lower_scan, .since = 9},
};

/* What ONNX Runtime's optimiser and quantiser write, in the domain com.microsoft. */
static const rule runtime_rules[] = {
    {"Gelu", .as = "GELU($0)"}, {"BiasGelu", .as = "GELU($0 + $1)"},
    {"FastGelu", .as = "GELU(($0 + $1) | $0, approximate=1)"},
    {"QuickGelu", .as = "SWISH($0, alpha=@alpha|1.702)"},
    {"SkipLayerNormalization",
     .as = "sum = (($0 + $4) | $0) + $1; LAYER_NORM(sum, $2, $3, epsilon=@epsilon|1e-12), none, none, sum"},
    {"QLinearAdd", .as = "quantise(dequantise($0, $1, $2) + dequantise($3, $4, $5), $6, $7, $0)"},
    {"QLinearMul", .as = "quantise(dequantise($0, $1, $2) * dequantise($3, $4, $5), $6, $7, $0)"},
    {"QLinearSigmoid", .as = "quantise(LOGISTIC(dequantise($0, $1, $2)), $3, $4, $0)"},
    {"QLinearLeakyRelu",
     .as = "quantise(LEAKY_RELU(dequantise($0, $1, $2), alpha=@alpha|0.01), $3, $4, $0)"},
    {"QLinearGlobalAveragePool", .as = "axes = @channels_last ? spatial_axes($0) - 1 : global_axes($0);"
                                 "quantise(MEAN(dequantise($0, $1, $2), axes, keep_dims=1), $3, $4)"},
    {"QGemm", .lower = td_lower_qgemm},
};
/* clang-format on */

const char *td_onnx_helper(td_string name) {
    for (size_t i = 0; i < TD_COUNT_OF(helpers); i++)
        if (td_string_is(name, helpers[i].name))
            return helpers[i].formula;
    return NULL;
}

static const rule *find_rule(td_string domain, td_string type, int64_t opset) {
    bool is_standard = !domain.size || td_string_is(domain, "ai.onnx");
    const rule *table = is_standard ? rules : runtime_rules;
    size_t count = is_standard ? TD_COUNT_OF(rules) : TD_COUNT_OF(runtime_rules);
    for (size_t i = 0; (is_standard || td_string_is(domain, "com.microsoft")) && i < count; i++)
        if (td_string_is(type, table[i].name) && opset >= table[i].since)
            return &table[i];
    return NULL;
}

bool td_onnx_has_operator(const td_onnx *onnx, td_string domain, td_string type) {
    return find_rule(domain, type, onnx->opset);
}

static bool is_half(td_type type) {
    return type == TD_FP16 || type == TD_BF16;
}

void td_onnx_lower(td_onnx *onnx) {
    td_onnx_node *node = onnx->node;
    const rule *found = find_rule(node->domain, node->type, onnx->opset);
    if (td_onnx_attr_named(onnx, "broadcast") && td_onnx_attr_named(onnx, "axis"))
        td_onnx_fail(onnx, TD_UNSUPPORTED, "it broadcasts as before opset 7; convert the model");
    if (td_string_is(node->type, "QuantizeLinear") &&
        td_onnx_facts(onnx, td_onnx_input(onnx, 2)).is_narrow)
        td_onnx_fail(onnx, TD_UNSUPPORTED, "only constants may have fewer than 8 bits");
    td_type type = td_onnx_tensor(onnx, td_onnx_input(onnx, 0))->type;
    bool widens = found->is_wide && is_half(type);
    for (int i = 0; widens && i < node->input_count; i++)
        if (is_half(td_onnx_tensor(onnx, node->inputs[i])->type))
            node->inputs[i] = td_onnx_cast(onnx, node->inputs[i], TD_FP32);
    if (found->lower)
        found->lower(onnx);
    else
        td_onnx_define(onnx, found->as, NULL);
    for (int i = 0; widens && i < node->output_count; i++)
        node->outputs[i] = td_onnx_cast(onnx, node->outputs[i], type);
}
