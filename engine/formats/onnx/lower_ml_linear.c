/* ai.onnx.ml: linear models and support vector machines, which compute in FP32. */
#include "engine/formats/onnx/lower_ml.h"

enum { MOST_SVM_CLASSES = 1024 };

static int features_of(const td_onnx_node *node) {
    return td_build_cast(node->builder, td_ml_table(node, td_onnx_input(node, 0)), TD_FP32);
}

/* An attribute as a constant of that many rows. */
static int matrix_of(const td_onnx_node *node, const char *name, size_t rows) {
    td_attr list = td_ml_list(node, name, TD_ATTR_REALS);
    if (!rows || list.count % rows)
        return td_build_fail(node->builder, TD_INVALID,
                             "attribute '%s' has %zu elements, which do not make %zu rows", name,
                             list.count, rows);
    return td_ml_floats(node, &list, TD_SHAPE((int64_t)rows, (int64_t)(list.count / rows)));
}

static int vector_of(const td_onnx_node *node, const char *name, size_t count) {
    td_attr list = td_ml_list(node, name, TD_ATTR_REALS);
    return td_ml_floats(node, &list, TD_SHAPE((int64_t)count));
}

/* Without keep_num_dims, rows of the wrong width could be read as another number of rows. */
static int multiply(td_builder *b, int x, int weights, int bias) {
    return TD_OP_TRIMMED(b, "FULLY_CONNECTED", TD_ATTRS(TD_INT("keep_num_dims", 1)), x, weights,
                         bias);
}

/* ---- Linear models ---- */

static int linear_scores(const td_onnx_node *node, size_t count) {
    int weights = matrix_of(node, "coefficients", count);
    td_attr intercepts = td_ml_list(node, "intercepts", TD_ATTR_REALS);
    bool has_bias = intercepts.count && td_ml_expect_count(node, &intercepts, count);
    return multiply(node->builder, features_of(node), weights,
                    has_bias ? vector_of(node, "intercepts", count) : TD_NO_VALUE);
}

static int lower_linear_regressor(td_onnx_node *node) {
    size_t targets = (size_t)td_onnx_int(node, "targets", 1);
    int scores = linear_scores(node, targets);
    return targets > 1 || td_ml_transform_is(node, "PROBIT") ? td_ml_transform(node, scores)
                                                             : scores;
}

static int lower_linear_classifier(td_onnx_node *node) {
    int labels = td_ml_labels(node);
    size_t count = td_ml_list(node, "intercepts", TD_ATTR_REALS).count,
           classes = td_ml_count(node, labels);
    count = count ? count : classes;
    int scores = linear_scores(node, count);
    if (count == 1 && classes == 2) {
        bool is_raw = td_ml_transform_is(node, "NONE");
        td_onnx_set_output(node, 1,
                           td_ml_transform(node, td_ml_both_classes(node, scores, is_raw)));
        return td_ml_binary_label(node, labels, scores, 0);
    }
    if (count != classes)
        return td_build_fail(node->builder, TD_INVALID, "it has %zu intercepts for %zu classes",
                             count, classes);
    td_onnx_set_output(node, 1, td_ml_transform(node, scores));
    return td_ml_best_label(node, labels, scores);
}

/* ---- Support vector machines ---- */

/* The kernel of each row with each of `count` support vectors. */
static int apply_kernel(const td_onnx_node *node, size_t count) {
    enum { GAMMA, OFFSET, DEGREE, PARAMETERS };
    td_builder *b = node->builder;
    td_attr given = td_ml_list(node, "kernel_params", TD_ATTR_REALS);
    const double *parameters = given.count && td_ml_expect_count(node, &given, PARAMETERS)
                                   ? given.reals
                                   : (const double[PARAMETERS]){0};
    const char *kernel = td_onnx_text(node, "kernel_type", "LINEAR");
    int x = features_of(node), vectors = matrix_of(node, "support_vectors", count);
    if (strcmp(kernel, "RBF") == 0)
        return TD_OP(b, "EXP",
                     td_build_with_number(b, "MUL", TD_OP(b, "SQUARED_DISTANCES", x, vectors),
                                          -parameters[GAMMA]));
    int products = multiply(b, x, vectors, TD_NO_VALUE);
    if (strcmp(kernel, "LINEAR") == 0)
        return products;
    products = td_build_with_number(
        b, "ADD", td_build_with_number(b, "MUL", products, parameters[GAMMA]), parameters[OFFSET]);
    if (strcmp(kernel, "POLY") == 0)
        return td_build_with_number(b, "POW", products, parameters[DEGREE]);
    if (strcmp(kernel, "SIGMOID") == 0)
        return TD_OP(b, "TANH", products);
    return td_build_fail(b, TD_INVALID,
                         "its kernel_type is '%.100s'; expected LINEAR, POLY, RBF or SIGMOID",
                         kernel);
}

static int lower_svm_regressor(td_onnx_node *node) {
    td_builder *b = node->builder;
    int64_t count = td_onnx_int(node, "n_supports", 0);
    int x = count > 0 ? apply_kernel(node, (size_t)count) : features_of(node);
    int y = multiply(b, x, matrix_of(node, "coefficients", 1), vector_of(node, "rho", 1));
    if (!td_onnx_int(node, "one_class", 0))
        return y;
    return TD_OP(b, "SELECT_V2", td_build_with_number(b, "GREATER", y, 0),
                 td_build_number(b, TD_FP32, 1), td_build_number(b, TD_FP32, -1));
}

/* A classifier has a duel for each pair of classes i < j. A table with a row for each class and a
 * column for each of its rivals has that duel at [i][j - 1] and at [j][i]. */
typedef struct duels {
    size_t classes, count;
    int firsts, seconds; /* Constants: each duel's two places in the table. */
    int outcomes;        /* For each place, the duel; plus `count` where it is the second's. */
} duels;

static int32_t *indices_of(const td_builder *b, int constant) {
    return b->subgraph->values[constant].tensor.data;
}

static duels list_duels(td_builder *b, size_t classes) {
    duels self = {classes, .count = classes * (classes - 1) / 2};
    self.firsts = td_build_constant(b, TD_INT32, TD_SHAPE((int64_t)self.count), NULL);
    self.seconds = td_build_constant(b, TD_INT32, TD_SHAPE((int64_t)self.count), NULL);
    self.outcomes =
        td_build_constant(b, TD_INT32, TD_SHAPE((int64_t)classes, (int64_t)classes - 1), NULL);
    for (size_t i = 0, duel = 0; td_build_ok(b) && i < classes; i++) {
        for (size_t j = i + 1; j < classes; j++, duel++) {
            size_t first = i * (classes - 1) + j - 1, second = j * (classes - 1) + i;
            indices_of(b, self.firsts)[duel] = (int32_t)first;
            indices_of(b, self.seconds)[duel] = (int32_t)second;
            indices_of(b, self.outcomes)[first] = (int32_t)duel;
            indices_of(b, self.outcomes)[second] = (int32_t)(self.count + duel);
        }
    }
    return self;
}

static int join_columns(td_builder *b, const int *parts, size_t count) {
    return td_build_op(b, &(td_call_spec){"CONCATENATION", parts, (int)count,
                                          .attrs = TD_ATTRS(TD_INT("axis", 1))});
}

/* Each class's support vectors fill its row of the table. */
static int score_duels(td_onnx_node *node, const duels *all, const td_attr *sizes,
                       size_t vector_count) {
    td_builder *b = node->builder;
    int kernels = apply_kernel(node, vector_count),
        coefficients = matrix_of(node, "coefficients", all->classes - 1);
    td_attr given = td_ml_list(node, "coefficients", TD_ATTR_REALS);
    td_ml_expect_count(node, &given, (all->classes - 1) * vector_count);
    int rows[MOST_SVM_CLASSES];
    int64_t start = 0;
    for (size_t i = 0; i < all->classes; start += sizes->ints[i++]) {
        int from = TD_LIST(b, start), to = TD_LIST(b, start + sizes->ints[i]), axis = TD_LIST(b, 1);
        rows[i] = multiply(b, TD_OP(b, "ONNX_SLICE", kernels, from, to, axis),
                           TD_OP(b, "ONNX_SLICE", coefficients, from, to, axis), TD_NO_VALUE);
    }
    int table = join_columns(b, rows, all->classes);
    int sums = TD_OP(b, "ADD", td_build_gather(b, table, all->firsts, 1),
                     td_build_gather(b, table, all->seconds, 1));
    return TD_OP(b, "ADD", sums, vector_of(node, "rho", all->count));
}

static int count_wins(td_builder *b, const duels *all, int scores) {
    int wins = td_build_with_number(b, "GREATER", scores, 0);
    int outcomes =
        td_build_cast(b, join_columns(b, (int[]){wins, TD_OP(b, "LOGICAL_NOT", wins)}, 2), TD_FP32);
    return TD_OP(b, "SUM", td_build_gather(b, outcomes, all->outcomes, 1), TD_LIST(b, 2));
}

static int class_scores(const td_onnx_node *node, const duels *all, int scores) {
    td_builder *b = node->builder;
    if (!td_ml_list(node, "prob_a", TD_ATTR_REALS).count)
        return all->classes == 2 ? td_ml_both_classes(node, scores, 0) : scores;
    int odds = TD_OP(b, "ADD", TD_OP(b, "MUL", scores, vector_of(node, "prob_a", all->count)),
                     vector_of(node, "prob_b", all->count));
    return TD_OP_WITH(b, "PAIRWISE_COUPLING", TD_ATTRS(TD_INT("classes", (int64_t)all->classes)),
                      TD_OP(b, "LOGISTIC", TD_OP(b, "NEG", odds)));
}

static int lower_svm_classifier(td_onnx_node *node) {
    td_builder *b = node->builder;
    int labels = td_ml_labels(node);
    size_t classes = td_ml_count(node, labels), vector_count = 0;
    td_attr sizes = td_ml_list(node, "vectors_per_class", TD_ATTR_INTS);
    for (size_t i = 0; i < sizes.count; i++) {
        if (sizes.ints[i] < 0 || sizes.ints[i] > TD_MAX_ELEMENTS)
            return td_build_fail(b, TD_INVALID,
                                 "attribute 'vectors_per_class' has an impossible count");
        vector_count += (size_t)sizes.ints[i];
    }
    if (!vector_count) {
        int scores =
            multiply(b, features_of(node), matrix_of(node, "coefficients", classes), TD_NO_VALUE);
        scores = TD_OP(b, "ADD", scores, vector_of(node, "rho", 1));
        td_onnx_set_output(node, 1, td_ml_transform(node, scores));
        return td_ml_best_label(node, labels, scores);
    }
    if (classes < 2 || classes > MOST_SVM_CLASSES)
        return td_build_fail(b, TD_UNSUPPORTED, "it has %zu classes; expected 2 to %d", classes,
                             MOST_SVM_CLASSES);
    if (!td_ml_expect_count(node, &sizes, classes))
        return TD_NO_VALUE;
    duels all = list_duels(b, classes);
    int scores = score_duels(node, &all, &sizes, vector_count);
    td_onnx_set_output(node, 1, td_ml_transform(node, class_scores(node, &all, scores)));
    return td_ml_best_label(node, labels, count_wins(b, &all, scores));
}

const td_onnx_rule td_onnx_ml_linear_rules[] = {
    {"LinearClassifier", .lower = lower_linear_classifier, .keeps_halves = true},
    {"LinearRegressor", .lower = lower_linear_regressor, .keeps_halves = true},
    {"SVMClassifier", .lower = lower_svm_classifier, .keeps_halves = true},
    {"SVMRegressor", .lower = lower_svm_regressor, .keeps_halves = true},
    {0},
};
