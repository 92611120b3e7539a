/* Operators on text. Casts to and from it are in half.c. */
#include "engine/formats/onnx/lowering.h"

static int lower_concat(td_onnx_node *node) {
    td_builder *b = node->builder;
    int left = td_onnx_input(node, 0), right = td_onnx_input(node, 1);
    left = TD_OP_WITH(b, "BROADCAST_TO", TD_ATTRS(TD_INT("both_ways", 1)), left,
                      TD_OP(b, "SHAPE", right));
    return TD_OP(b, "STRING_JOIN", left, TD_OP(b, "BROADCAST_TO", right, TD_OP(b, "SHAPE", left)));
}

/* Lists that may be long become constants. */
static int lower_normaliser(td_onnx_node *node) {
    td_attrs attrs =
        TD_ATTRS(td_onnx_pass(node, "case_change_action"), td_onnx_pass(node, "is_case_sensitive"));
    int stop_words =
        td_onnx_pass(node, "stopwords").count ? td_onnx_attr_value(node, "stopwords") : TD_NO_VALUE;
    return TD_OP_TRIMMED(node->builder, "STRING_NORMALIZER", attrs, td_onnx_input(node, 0),
                         stop_words);
}

static int lower_tf_idf(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    bool has_text = td_type_of(b, x) == TD_STRING;
    bool is_once = td_onnx_text_is(node, "mode", "IDF"),
         is_weighted = is_once || td_onnx_text_is(node, "mode", "TFIDF");
    if (!is_weighted && !td_onnx_text_is(node, "mode", "TF"))
        td_build_fail(b, TD_INVALID, "expected the mode TF, IDF or TFIDF");
    int weights = is_weighted && td_onnx_pass(node, "weights").count
                      ? td_onnx_attr_value(node, "weights")
                      : TD_NO_VALUE;
    td_attrs attrs =
        TD_ATTRS(td_onnx_pass(node, "min_gram_length"), td_onnx_pass(node, "max_gram_length"),
                 td_onnx_pass(node, "max_skip_count"), TD_INT("once", is_once));
    return TD_OP_TRIMMED(b, "NGRAM_COUNTS", attrs, has_text ? x : td_build_cast(b, x, TD_INT64),
                         td_onnx_attr_value(node, has_text ? "pool_strings" : "pool_int64s"),
                         td_onnx_attr_value(node, "ngram_counts"),
                         td_onnx_attr_value(node, "ngram_indexes"), weights);
}

const td_onnx_rule td_onnx_string_rules[] = {
    {"StringConcat", .lower = lower_concat},         {"StringSplit", .op = "STRING_SPLIT"},
    {"StringNormalizer", .lower = lower_normaliser}, {"RegexFullMatch", .op = "REGEX_FULL_MATCH"},
    {"TfIdfVectorizer", .lower = lower_tf_idf},      {0},
};

const td_onnx_rule td_onnx_microsoft_string_rules[] = {
    {"Tokenizer", .op = "REGEX_TOKENS"},
    {0},
};
