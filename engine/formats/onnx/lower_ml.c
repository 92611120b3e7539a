#include "engine/formats/onnx/lower_ml.h"

#include <math.h>
#include <stdio.h>

/* ---- Attributes ---- */

td_attr td_ml_list(const td_onnx_node *node, const char *name, td_attr_kind kind) {
    td_attr list = td_onnx_pass(node, name);
    if (list.count && list.kind != kind)
        td_build_fail(node->builder, TD_INVALID, "attribute '%s' is not a list of %s", name,
                      kind == TD_ATTR_INTS    ? "integers"
                      : kind == TD_ATTR_REALS ? "floats"
                                              : "strings");
    return list.count && td_build_ok(node->builder) ? list : (td_attr){name, .kind = kind};
}

td_attr td_ml_numbers(td_onnx_node *node, const char *name, td_attr_kind kind) {
    char other[64];
    snprintf(other, sizeof other, "%s_as_tensor", name);
    td_attr given = td_onnx_pass(node, td_onnx_find_attr(node, other) ? other : name);
    if (given.kind != TD_ATTR_TENSOR || !given.tensor->data)
        return td_ml_list(node, name, kind);
    const td_tensor *tensor = given.tensor;
    if (kind == TD_ATTR_INTS ? !td_types[tensor->type].is_integer
                             : !td_types[tensor->type].is_float)
        td_build_fail(node->builder, TD_INVALID, "attribute '%s' has type %s", given.name,
                      td_types[tensor->type].name);
    size_t count = td_tensor_count(tensor);
    void *numbers =
        td_build_ok(node->builder) ? td_pool_alloc(&node->pool, count, sizeof(double)) : NULL;
    if (!td_build_allocated(node->builder, numbers))
        return (td_attr){name, .kind = kind};
    for (size_t i = 0; i < count; i++) {
        if (kind == TD_ATTR_INTS)
            ((int64_t *)numbers)[i] = td_tensor_int(tensor, i);
        else
            ((double *)numbers)[i] = td_tensor_real(tensor, i);
    }
    return kind == TD_ATTR_INTS ? (td_attr){name, kind, count, {.ints = numbers}}
                                : (td_attr){name, kind, count, {.reals = numbers}};
}

bool td_ml_expect_count(const td_onnx_node *node, const td_attr *list, size_t count) {
    if (list->count != count)
        td_build_fail(node->builder, TD_INVALID, "attribute '%s' has %zu elements; expected %zu",
                      list->name, list->count, count);
    return td_build_ok(node->builder);
}

int td_ml_first_of(const td_onnx_node *node, const char *names) {
    for (td_string rest = td_text(names); rest.size;) {
        char name[64];
        td_string word = td_text_take(&rest, ' ');
        snprintf(name, sizeof name, "%.*s", (int)word.size, word.data);
        if (!td_onnx_pass(node, name).count)
            continue;
        int value = td_onnx_attr_value(node, name);
        if (td_ml_count(node, value)) {
            td_tensor *tensor = &node->builder->subgraph->values[value].tensor;
            tensor->shape = TD_SHAPE((int64_t)td_tensor_count(tensor));
            return value;
        }
    }
    return TD_NO_VALUE;
}

int td_ml_floats(const td_onnx_node *node, const td_attr *list, td_shape shape) {
    td_builder *b = node->builder;
    size_t count = td_shape_count(&shape);
    if (!count || list->count < count)
        return td_build_fail(b, TD_INVALID, "attribute '%s' has only %zu elements", list->name,
                             list->count);
    int value = td_build_constant(b, TD_FP32, shape, NULL);
    for (size_t i = 0; value != TD_NO_VALUE && i < count; i++)
        ((float *)b->subgraph->values[value].tensor.data)[i] = (float)list->reals[i];
    return value;
}

size_t td_ml_count(const td_onnx_node *node, int constant) {
    const td_tensor *tensor = td_known_constant(node->builder->subgraph, constant, TD_TYPES_ANY);
    return tensor ? td_tensor_count(tensor) : 0;
}

/* ---- Models ---- */

int td_ml_table(const td_onnx_node *node, int x) {
    td_builder *b = node->builder;
    int rank = td_rank_of(b, x);
    if (rank == 2)
        return x;
    if (rank != TD_ANY_RANK)
        return rank < 2 ? TD_OP(b, "RESHAPE", x, TD_LIST(b, 1, -1))
                        : td_build_reshape(b, x, TD_LIST(b, 0, -1));
    return TD_OP_WITH(b, "ONNX_FLATTEN", TD_ATTRS(TD_INT("axis", -1)), x);
}

/* ONNX Runtime and ONNX's own reference both take Winitzki's approximation of the inverse of erf.
 */
static int probit(td_builder *b, int p) {
    const double a = 0.147;
    int x = td_build_with_number(b, "SUB", td_build_with_number(b, "MUL", p, 2), 1);
    int one = td_build_number_like(b, x, 1);
    int log = TD_OP(b, "LOG", TD_OP(b, "MUL", TD_OP(b, "SUB", one, x), TD_OP(b, "ADD", one, x)));
    int v =
        td_build_with_number(b, "ADD", td_build_with_number(b, "MUL", log, 0.5), 2 / (M_PI * a));
    int root = TD_OP(
        b, "SQRT", TD_OP(b, "SUB", TD_OP(b, "MUL", v, v), td_build_with_number(b, "DIV", log, a)));
    int size = TD_OP(b, "SQRT", td_build_with_number(b, "MUL", TD_OP(b, "SUB", root, v), 2));
    return TD_OP(b, "MUL", TD_OP(b, "SIGN", x), size);
}

/* Scores that are zero stay so. */
static int softmax_of_nonzero(td_builder *b, int x) {
    int is_nonzero = td_build_with_number(b, "GREATER", TD_OP(b, "ABS", x), 1e-7);
    return TD_OP(b, "SOFTMAX",
                 TD_OP(b, "SELECT_V2", is_nonzero, x, td_build_number_like(b, x, -INFINITY)));
}

bool td_ml_transform_is(const td_onnx_node *node, const char *name) {
    static const char *const numbered[] = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
    if (td_onnx_pass(node, "post_transform").kind == TD_ATTR_TEXT)
        return td_onnx_text_is(node, "post_transform", name);
    uint64_t number = (uint64_t)td_onnx_int(node, "post_transform", 0);
    return number < TD_COUNT_OF(numbered) && strcmp(numbered[number], name) == 0;
}

int td_ml_transform(const td_onnx_node *node, int scores) {
    td_builder *b = node->builder;
    if (td_ml_transform_is(node, "NONE"))
        return scores;
    if (td_ml_transform_is(node, "LOGISTIC"))
        return TD_OP(b, "LOGISTIC", scores);
    if (td_ml_transform_is(node, "PROBIT"))
        return probit(b, scores);
    td_type type = td_type_of(b, scores);
    scores = td_build_cast(b, scores, TD_FP32);
    if (td_ml_transform_is(node, "SOFTMAX"))
        return td_build_cast(b, TD_OP(b, "SOFTMAX", scores), type);
    if (td_ml_transform_is(node, "SOFTMAX_ZERO"))
        return td_build_cast(b, softmax_of_nonzero(b, scores), type);
    return td_build_fail(
        b, TD_INVALID,
        "its post_transform is none of NONE, SOFTMAX, LOGISTIC, SOFTMAX_ZERO and PROBIT");
}

int td_ml_labels(const td_onnx_node *node) {
    int labels = td_ml_first_of(node, "classlabels_strings classlabels_int64s classlabels_ints");
    return labels != TD_NO_VALUE
               ? labels
               : td_build_fail(node->builder, TD_INVALID, "it has no class labels");
}

int td_ml_best_label(const td_onnx_node *node, int labels, int scores) {
    td_builder *b = node->builder;
    return TD_OP(b, "GATHER", labels, TD_OP(b, "ARG_MAX", scores, td_build_int(b, 1)));
}

int td_ml_binary_label(const td_onnx_node *node, int labels, int score, double threshold) {
    td_builder *b = node->builder;
    int is_second =
        td_build_with_number(b, "GREATER", TD_OP(b, "SQUEEZE", score, TD_LIST(b, 1)), threshold);
    return TD_OP(b, "GATHER", labels, td_build_cast(b, is_second, TD_INT32));
}

int td_ml_both_classes(const td_onnx_node *node, int score, double total) {
    td_builder *b = node->builder;
    int rest = TD_OP(b, "SUB", td_build_number_like(b, score, total), score);
    return TD_OP_WITH(b, "CONCATENATION", TD_ATTRS(TD_INT("axis", 1)), rest, score);
}
