/* Builtin options: each field of the schema's tables becomes the attribute of the same name. */
#include <inttypes.h>
#include <string.h>

#include "engine/formats/tflite/reader.h"

enum { OPERATOR_OPTIONS_TAG = 3, OPERATOR_OPTIONS_2_TAG = 11 };

typedef enum field_kind { END, UNUSED, INTEGER, REAL, CHOICE, TYPE, TEXT, INTS, REALS } field_kind;

typedef struct field {
    field_kind kind;
    const char *name;
    size_t width;
    int64_t fallback;
    const char *choices;
} field;

/* clang-format off */
/* A table's fields, in the order of their slots. */
#define TABLE(...) (const field[]){__VA_ARGS__, {.kind = END}}
#define FIELD(field_kind, field_name) {.kind = (field_kind), .name = #field_name}
#define NUMBER(name, width, fallback) {INTEGER, #name, width, fallback, NULL}
#define INT(name) NUMBER(name, 4, 0)
#define FLAG(name) NUMBER(name, 1, 0)
#define FLOAT(name) FIELD(REAL, name)
#define ENUM(name, choices) {CHOICE, #name, 1, 0, choices}
#define SKIP {.kind = UNUSED}

#define ACTIVATION ENUM(fused_activation_function, TD_TFLITE_ACTIVATIONS)
#define PADDING ENUM(padding, "SAME VALID")
#define STRIDES INT(stride_w), INT(stride_h)
#define DILATIONS NUMBER(dilation_w_factor, 4, 1), NUMBER(dilation_h_factor, 4, 1)
#define ASYMMETRIC FLAG(asymmetric_quantize_inputs)
#define BIAS_TYPE FIELD(TYPE, quantized_bias_type)
#define CLIPS FLOAT(cell_clip), FLOAT(proj_clip)

/* By their tags in the BuiltinOptions union. Tables with no fields are not listed. */
static const field *const tables[] = {
    [1] /* Conv2D */ = TABLE(PADDING, STRIDES, ACTIVATION, DILATIONS, BIAS_TYPE),
    [2] /* DepthwiseConv2D */ = TABLE(PADDING, STRIDES, INT(depth_multiplier), ACTIVATION,
                                      DILATIONS),
    [3] /* ConcatEmbeddings */ = TABLE(INT(num_channels), FIELD(INTS, num_columns_per_channel),
                                       FIELD(INTS, embedding_dim_per_channel)),
    [4] /* LSHProjection */ = TABLE(ENUM(type, "UNKNOWN SPARSE DENSE")),
    [5] /* Pool2D */ = TABLE(PADDING, STRIDES, INT(filter_width), INT(filter_height), ACTIVATION),
    [6] /* SVDF */ = TABLE(INT(rank), ACTIVATION, ASYMMETRIC),
    [7] /* RNN */ = TABLE(ACTIVATION, ASYMMETRIC),
    [8] /* FullyConnected */ = TABLE(ACTIVATION, ENUM(weights_format, "DEFAULT SHUFFLED4x16INT8"),
                                     FLAG(keep_num_dims), ASYMMETRIC, BIAS_TYPE),
    [9] /* Softmax */ = TABLE(FLOAT(beta)),
    [10] /* Concatenation */ = TABLE(INT(axis), ACTIVATION),
    [11] /* Add */ = TABLE(ACTIVATION, NUMBER(pot_scale_int16, 1, 1)),
    [12] /* L2Norm */ = TABLE(ACTIVATION),
    [13] /* LocalResponseNormalization */ = TABLE(INT(radius), FLOAT(bias), FLOAT(alpha),
                                                  FLOAT(beta)),
    [14] /* LSTM */ = TABLE(ACTIVATION, CLIPS, ENUM(kernel_type, "FULL BASIC"), ASYMMETRIC),
    [15] /* ResizeBilinear */ = TABLE(SKIP, SKIP, FLAG(align_corners), FLAG(half_pixel_centers)),
    [16] /* Call */ = TABLE(INT(subgraph)),
    [17] /* Reshape */ = TABLE(FIELD(INTS, new_shape)),
    [18] /* SkipGram */ = TABLE(INT(ngram_size), INT(max_skip_size), FLAG(include_all_ngrams)),
    [19] /* SpaceToDepth */ = TABLE(INT(block_size)),
    [20] /* EmbeddingLookupSparse */ = TABLE(ENUM(combiner, "SUM MEAN SQRTN")),
    [21] /* Mul */ = TABLE(ACTIVATION),
    [23] /* Gather */ = TABLE(INT(axis), INT(batch_dims)),
    [27] /* Reducer */ = TABLE(FLAG(keep_dims)),
    [28] /* Sub */ = TABLE(ACTIVATION, NUMBER(pot_scale_int16, 1, 1)),
    [29] /* Div */ = TABLE(ACTIVATION),
    [30] /* Squeeze */ = TABLE(FIELD(INTS, squeeze_dims)),
    [31] /* SequenceRNN */ = TABLE(FLAG(time_major), ACTIVATION, ASYMMETRIC),
    [32] /* StridedSlice */ = TABLE(INT(begin_mask), INT(end_mask), INT(ellipsis_mask),
                                    INT(new_axis_mask), INT(shrink_axis_mask), FLAG(offset)),
    [35] /* Split */ = TABLE(INT(num_splits)),
    [37] /* Cast */ = TABLE(FIELD(TYPE, in_data_type), FIELD(TYPE, out_data_type)),
    [40] /* ArgMax */ = TABLE(FIELD(TYPE, output_type)),
    [49] /* TransposeConv */ = TABLE(PADDING, STRIDES, ACTIVATION, BIAS_TYPE),
    [50] /* SparseToDense */ = TABLE(FLAG(validate_indices)),
    [55] /* Shape */ = TABLE(FIELD(TYPE, out_type)),
    [57] /* ArgMin */ = TABLE(FIELD(TYPE, output_type)),
    [58] /* FakeQuant */ = TABLE(FLOAT(min), FLOAT(max), INT(num_bits), FLAG(narrow_range)),
    [59] /* Pack */ = TABLE(INT(values_count), INT(axis)),
    [61] /* OneHot */ = TABLE(INT(axis)),
    [64] /* Unpack */ = TABLE(INT(num), INT(axis)),
    [69] /* BidirectionalSequenceLSTM */ = TABLE(ACTIVATION, CLIPS, FLAG(merge_outputs),
                                                 NUMBER(time_major, 1, 1), ASYMMETRIC),
    [70] /* BidirectionalSequenceRNN */ = TABLE(FLAG(time_major), ACTIVATION, FLAG(merge_outputs),
                                                ASYMMETRIC),
    [71] /* UnidirectionalSequenceLSTM */ = TABLE(ACTIVATION, CLIPS, FLAG(time_major), ASYMMETRIC,
                                                  FLAG(diagonal_recurrent_tensors)),
    [74] /* ResizeNearestNeighbor */ = TABLE(FLAG(align_corners), FLAG(half_pixel_centers)),
    [75] /* LeakyRelu */ = TABLE(FLOAT(alpha)),
    [77] /* MirrorPad */ = TABLE(ENUM(mode, "REFLECT SYMMETRIC")),
    [79] /* SplitV */ = TABLE(INT(num_splits)),
    [80] /* Unique */ = TABLE(FIELD(TYPE, idx_out_type)),
    [87] /* ReverseSequence */ = TABLE(INT(seq_dim), INT(batch_dim)),
    [92] /* If */ = TABLE(INT(then_subgraph_index), INT(else_subgraph_index)),
    [93] /* While */ = TABLE(INT(cond_subgraph_index), INT(body_subgraph_index)),
    [94] /* DepthToSpace */ = TABLE(INT(block_size)),
    [101] /* BatchMatMul */ = TABLE(FLAG(adj_x), FLAG(adj_y), ASYMMETRIC),
    [102] /* Cumsum */ = TABLE(FLAG(exclusive), FLAG(reverse)),
    [103] /* CallOnce */ = TABLE(INT(init_subgraph_index)),
    [106] /* Conv3D */ = TABLE(PADDING, INT(stride_d), STRIDES, ACTIVATION,
                               NUMBER(dilation_d_factor, 4, 1), DILATIONS),
    [107] /* Hashtable */ = TABLE(INT(table_id), FIELD(TYPE, key_dtype), FIELD(TYPE, value_dtype)),
    [111] /* VarHandle */ = TABLE(FIELD(TEXT, container), FIELD(TEXT, shared_name)),
    [114] /* Random */ = TABLE(NUMBER(seed, 8, 0), NUMBER(seed2, 8, 0)),
    [115] /* Bucketize */ = TABLE(FIELD(REALS, boundaries)),
    [116] /* Gelu */ = TABLE(FLAG(approximate)),
};

/* Circle's own, by 256 less their tags. */
static const field *const circle_tables[] = {
    [2] /* InstanceNorm */ = TABLE(FLOAT(epsilon), ACTIVATION),
    [5] /* GRU */ = TABLE(ACTIVATION, FLAG(return_sequences), FLAG(time_major)),
    [6] /* RmsNorm */ = TABLE(FLOAT(epsilon)),
    [7] /* RoPE */ = TABLE({CHOICE, "mode", 4, 0, "GPT_NEOX GPT_J"}),
};

/* By their tags in the BuiltinOptions2 union. */
static const field *const second_tables[] = {
    [21] /* StableHLOComposite */ = TABLE(FIELD(TEXT, name), INT(decomposition_subgraph_index)),
};
/* clang-format on */

static td_status stored(td_tflite *reader, bool success) {
    return success ? TD_OK : td_fail_memory(reader->error);
}

td_status td_tflite_set_choice(td_tflite *reader, td_node *node, const char *name,
                               const char *choices, int64_t value) {
    const char *word = value >= 0 ? choices : "";
    for (int64_t i = 0; i < value && *word; i++) {
        word += strcspn(word, " ");
        word += *word == ' ';
    }
    if (!*word)
        return td_fail(reader->error, TD_UNSUPPORTED, "its %s has the unknown value %" PRId64, name,
                       value);
    const char *text = td_pool_string(&reader->graph->pool, word, strcspn(word, " "));
    return stored(reader, text && td_node_set_text(reader->graph, node, name, text));
}

static td_status read_list(td_tflite *reader, td_fb_vector list, const field *f, td_node *node) {
    if (!list.at)
        return TD_OK;
    if (f->kind == REALS) {
        TD_TFLITE_NEW(reader, double, reals, list.count);
        for (size_t i = 0; i < list.count; i++)
            reals[i] = td_fb_float_item(list, i);
        return stored(reader, td_node_set_reals(reader->graph, node, f->name, reals, list.count));
    }
    TD_TFLITE_NEW(reader, int64_t, ints, list.count);
    for (size_t i = 0; i < list.count; i++)
        ints[i] = td_fb_int_item(list, i);
    return stored(reader, td_node_set_ints(reader->graph, node, f->name, ints, list.count));
}

static td_status read_field(td_tflite *reader, td_fb_table table, int slot, const field *f,
                            td_node *node) {
    td_graph *graph = reader->graph;
    const char *text = NULL;
    switch (f->kind) {
    case INTEGER:
        return stored(reader, td_node_set_int(graph, node, f->name,
                                              td_fb_int(table, slot, f->width, f->fallback)));
    case REAL:
        return stored(reader, td_node_set_real(graph, node, f->name, td_fb_float(table, slot)));
    case CHOICE:
        return td_tflite_set_choice(reader, node, f->name, f->choices,
                                    td_fb_int(table, slot, f->width, 0));
    case INTS:
    case REALS:
        return read_list(reader, td_fb_list(table, slot, 4), f, node);
    case TYPE: {
        /* 0 is FLOAT32, but also what writers leave unset. The tensors say which type is meant. */
        int code = (int)td_fb_int(table, slot, 1, 0);
        text = code ? td_tflite_type_name(reader, code) : NULL;
        break;
    }
    case TEXT:
        text = td_fb_string(table, slot);
        break;
    case END:
    case UNUSED:
        break;
    }
    return stored(reader, !text || td_node_set_text(graph, node, f->name, text));
}

td_status td_tflite_builtin_options(td_tflite *reader, td_fb_table entry, td_node *node) {
    int tag_slot = OPERATOR_OPTIONS_TAG;
    size_t tag = td_fb_uint(entry, tag_slot, 1);
    const field *fields = tag < TD_COUNT_OF(tables) ? tables[tag] : NULL;
    if (reader->is_circle && 256 - tag < TD_COUNT_OF(circle_tables))
        fields = circle_tables[256 - tag];
    if (tag == 0) {
        tag_slot = OPERATOR_OPTIONS_2_TAG;
        tag = td_fb_uint(entry, tag_slot, 1);
        fields = tag < TD_COUNT_OF(second_tables) ? second_tables[tag] : NULL;
    }
    td_fb_table table = td_fb_child(entry, tag_slot + 1);
    for (int slot = 0; table.at && fields && fields[slot].kind != END; slot++)
        TD_TRY(read_field(reader, table, slot, &fields[slot], node));
    return TD_OK;
}
