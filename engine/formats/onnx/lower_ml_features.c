/* ai.onnx.ml: the operators that prepare features. */
#include <math.h>

#include "engine/formats/onnx/lower_ml.h"

static int required_list(const td_onnx_node *node, const char *names) {
    int list = td_ml_first_of(node, names);
    return list != TD_NO_VALUE ? list
                               : td_build_fail(node->builder, TD_INVALID,
                                               "it needs one of the attributes %s", names);
}

/* ---- Numbers ---- */

static int lower_array_feature_extractor(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    int y = TD_OP_WITH(b, "GATHER", TD_ATTRS(TD_INT("axis", -1)), x,
                       td_build_as_vector(b, td_onnx_input(node, 1)));
    int rank = td_rank_of(b, x);
    if (rank != TD_ANY_RANK)
        return rank == 1 ? td_build_unsqueeze(b, y, 0) : y;
    return TD_OP_WITH(b, "BROADCAST_TO", TD_ATTRS(TD_INT("both_ways", 1)), y, TD_LIST(b, 1, 1));
}

static int lower_binarizer(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    td_type type = td_type_of(b, x);
    x = td_types[type].is_float ? x : td_build_cast(b, x, TD_FP64);
    return td_build_cast(
        b, td_build_with_number(b, "GREATER", x, td_onnx_real(node, "threshold", 0)), type);
}

/* Each input is cut, or filled with zeros, to its stated width. */
static int lower_feature_vectorizer(td_onnx_node *node) {
    td_builder *b = node->builder;
    td_attr widths = td_ml_list(node, "inputdimensions", TD_ATTR_INTS);
    if (!td_ml_expect_count(node, &widths, (size_t)node->input_count))
        return TD_NO_VALUE;
    for (int i = 0; i < node->input_count; i++) {
        int x = td_build_cast(b, td_ml_table(node, node->inputs[i]), TD_FP32);
        td_shape shape = td_shape_of(b, x);
        if (td_known_size(&shape, 1) != widths.ints[i]) {
            x = TD_OP(b, "PAD", x,
                      td_build_constant(b, TD_INT64, TD_SHAPE(2, 2),
                                        (int64_t[]){0, 0, 0, widths.ints[i]}));
            x = TD_OP(b, "ONNX_SLICE", x, TD_LIST(b, 0), TD_LIST(b, widths.ints[i]), TD_LIST(b, 1));
        }
        node->inputs[i] = x;
    }
    return td_build_op(b, &(td_call_spec){"CONCATENATION", node->inputs, node->input_count,
                                          .attrs = TD_ATTRS(TD_INT("axis", 1))});
}

static int lower_imputer(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0), is_missing;
    td_type type = td_type_of(b, x);
    double replaced = td_onnx_real(node, "replaced_value_float", 0);
    if (!td_types[type].is_float)
        is_missing = TD_OP(
            b, "EQUAL", x,
            td_build_cast(b, td_build_int(b, td_onnx_int(node, "replaced_value_int64", 0)), type));
    else
        is_missing =
            isnan(replaced) ? TD_OP(b, "IS_NAN", x) : td_build_with_number(b, "EQUAL", x, replaced);
    int values = required_list(node, "imputed_value_floats imputed_value_int64s");
    return TD_OP(b, "SELECT_V2", is_missing, td_build_cast(b, values, type), x);
}

/* A row whose norm is zero stays as it is. */
static int lower_normalizer(td_onnx_node *node) {
    td_builder *b = node->builder;
    const char *norm = td_onnx_text(node, "norm", "MAX");
    const char *op = strcmp(norm, "MAX") == 0  ? "REDUCE_MAX"
                     : strcmp(norm, "L1") == 0 ? "REDUCE_L1"
                     : strcmp(norm, "L2") == 0 ? "REDUCE_L2"
                                               : NULL;
    if (!op)
        return td_build_fail(b, TD_INVALID, "its norm is '%.100s'; expected MAX, L1 or L2", norm);
    int x = td_build_cast(b, td_onnx_input(node, 0), TD_FP32);
    int size = td_build_reduce(b, op, x, TD_LIST(b, -1));
    int is_zero = td_build_with_number(b, "EQUAL", size, 0);
    return TD_OP(b, "DIV", x, TD_OP(b, "SELECT_V2", is_zero, td_build_number(b, TD_FP32, 1), size));
}

static int lower_scaler(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    td_type type = td_type_of(b, x) == TD_FP64 ? TD_FP64 : TD_FP32;
    x = td_build_if_given(b, "SUB", td_build_cast(b, x, type),
                          td_build_cast(b, td_ml_first_of(node, "offset"), type));
    x = td_build_if_given(b, "MUL", x, td_build_cast(b, td_ml_first_of(node, "scale"), type));
    return td_build_cast(b, x, TD_FP32);
}

/* ---- Categories ---- */

/* The value for keys that are not listed, as a list of one. */
static int default_value(const td_onnx_node *node, td_type type) {
    td_builder *b = node->builder;
    int given = td_ml_first_of(node, "default_tensor");
    if (given == TD_NO_VALUE)
        given = td_ml_first_of(node, type == TD_STRING         ? "default_string"
                                     : td_types[type].is_float ? "default_float"
                                                               : "default_int64");
    if (given != TD_NO_VALUE)
        return td_build_cast(b, given, type);
    if (type == TD_STRING)
        return td_build_constant(b, TD_STRING, TD_SHAPE(1),
                                 &(td_string){"_Unused", strlen("_Unused")});
    return td_build_as_vector(b, td_build_number(b, type, td_types[type].is_float ? -0.0 : -1));
}

static int map_keys(const td_onnx_node *node, int keys, int values, size_t value_count) {
    td_builder *b = node->builder;
    if (td_ml_count(node, keys) != value_count)
        return td_build_fail(b, TD_INVALID, "it has %zu keys and %zu values",
                             td_ml_count(node, keys), value_count);
    int x = td_onnx_input(node, 0);
    if (td_types[td_type_of(b, keys)].is_integer && td_types[td_type_of(b, x)].is_integer) {
        keys = td_build_cast(b, keys, TD_INT64);
        x = td_build_cast(b, x, TD_INT64);
    }
    int table = TD_OP(b, "CONCATENATION", values, default_value(node, td_type_of(b, values)));
    return TD_OP(b, "GATHER", table, TD_OP(b, "FIND_KEY", x, keys));
}

static int lower_label_encoder(td_onnx_node *node) {
    int keys = required_list(node, "keys_tensor keys_strings keys_int64s keys_floats");
    int values = required_list(node, "values_tensor values_strings values_int64s values_floats");
    return map_keys(node, keys, values, td_ml_count(node, values));
}

/* From whichever of the two lists has the input's type, to the other. */
static int map_either_way(const td_onnx_node *node, int strings, int numbers) {
    if (td_type_of(node->builder, td_onnx_input(node, 0)) == TD_STRING)
        return map_keys(node, strings, numbers, td_ml_count(node, numbers));
    return map_keys(node, numbers, strings, td_ml_count(node, strings));
}

static int lower_first_label_encoder(td_onnx_node *node) {
    td_builder *b = node->builder;
    int strings = required_list(node, "classes_strings");
    size_t count = td_ml_count(node, strings);
    int numbers = td_build_list(b, NULL, count);
    for (size_t i = 0; numbers != TD_NO_VALUE && i < count; i++)
        ((int64_t *)b->subgraph->values[numbers].tensor.data)[i] = (int64_t)i;
    return map_either_way(node, strings, numbers);
}

static int lower_category_mapper(td_onnx_node *node) {
    int strings = required_list(node, "cats_strings");
    return map_either_way(node, strings, required_list(node, "cats_int64s"));
}

static int lower_one_hot_encoder(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    bool is_text = td_type_of(b, x) == TD_STRING;
    int keys = required_list(node, is_text ? "cats_strings" : "cats_int64s");
    td_attrs attrs = TD_ATTRS(TD_INT("required", !td_onnx_int(node, "zeros", 1)));
    int places =
        TD_OP_WITH(b, "FIND_KEY", attrs, is_text ? x : td_build_cast(b, x, TD_INT64), keys);
    return TD_OP_WITH(b, "ONE_HOT", TD_ATTRS(TD_INT("axis", -1)), places,
                      td_build_int(b, (int64_t)td_ml_count(node, keys)),
                      td_build_number(b, TD_FP32, 1), td_build_number(b, TD_FP32, 0));
}

const td_onnx_rule td_onnx_ml_feature_rules[] = {
    {"ArrayFeatureExtractor", .lower = lower_array_feature_extractor, .keeps_halves = true},
    {"Binarizer", .lower = lower_binarizer},
    {"CategoryMapper", .lower = lower_category_mapper},
    {"FeatureVectorizer", .lower = lower_feature_vectorizer, .keeps_halves = true},
    {"Imputer", .lower = lower_imputer},
    {"LabelEncoder", .lower = lower_label_encoder, .since = 2},
    {"LabelEncoder", .lower = lower_first_label_encoder},
    {"Normalizer", .lower = lower_normalizer, .keeps_halves = true},
    {"OneHotEncoder", .lower = lower_one_hot_encoder, .keeps_halves = true},
    {"Scaler", .lower = lower_scaler, .keeps_halves = true},
    {0},
};
