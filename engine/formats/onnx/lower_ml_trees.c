/* ai.onnx.ml: TreeEnsemble, and the classifier and regressor that it replaces. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "engine/builder/forest.h"
#include "engine/formats/onnx/lower_ml.h"

enum { MOST_TARGETS = 1 << 20 };

/* Numbered as in TreeEnsemble, which has no LEAF. */
typedef enum mode { LEQ, LT, GTE, GT, EQ, NEQ, MEMBER, LEAF, MODE_COUNT } mode;
typedef enum aggregate { AVERAGE, SUM, MIN, MAX, AGGREGATE_COUNT } aggregate;

/* 0 after a failure. */
static size_t as_index(const td_onnx_node *node, const td_attr *list, size_t at, size_t end) {
    int64_t value = list->ints[at];
    if (value >= 0 && (uint64_t)value < end)
        return (size_t)value;
    td_build_fail(node->builder, TD_INVALID,
                  "attribute '%s' has %" PRId64 "; expected 0 to %" PRId64, list->name, value,
                  (int64_t)end - 1);
    return 0;
}

static td_attr ints_like(td_onnx_node *node, const char *name, const td_attr *other) {
    td_attr list = td_ml_numbers(node, name, TD_ATTR_INTS);
    td_ml_expect_count(node, &list, other->count);
    return list;
}

static td_attr reals_like(td_onnx_node *node, const char *name, const td_attr *other) {
    td_attr list = td_ml_numbers(node, name, TD_ATTR_REALS);
    td_ml_expect_count(node, &list, other->count);
    return list;
}

/* ---- Branches ---- */

typedef struct branches {
    td_attr features, thresholds, trues, falses, missing;
} branches;

static branches read_branches(td_onnx_node *node, const char *thresholds) {
    branches self = {.features = td_ml_list(node, "nodes_featureids", TD_ATTR_INTS)};
    self.thresholds = reals_like(node, thresholds, &self.features);
    self.trues = ints_like(node, "nodes_truenodeids", &self.features);
    self.falses = ints_like(node, "nodes_falsenodeids", &self.features);
    self.missing = td_ml_list(node, "nodes_missing_value_tracks_true", TD_ATTR_INTS);
    return self;
}

/* The members of a set are drafted before this. Comparisons with NaN are false, but for NEQ. */
static void draft_branch(const td_onnx_node *node, td_forest_draft *forest, const branches *all,
                         size_t at, mode test, int32_t yes, int32_t no) {
    double threshold = all->thresholds.reals[at];
    if (test != MEMBER)
        td_draft_number(forest, threshold);
    bool is_negated = test == NEQ || ((test == GT || test == GTE) && !isnan(threshold));
    bool missing_is_true = test == NEQ || (at < all->missing.count && all->missing.ints[at]);
    int32_t flags = test >= EQ ? TD_SPLIT_SET : test == LT || test == GTE ? TD_SPLIT_STRICT : 0;
    td_draft_split(
        forest,
        (td_split){.feature = (int32_t)as_index(node, &all->features, at, TD_MAX_ELEMENTS),
                   .flags = flags | (missing_is_true != is_negated ? TD_SPLIT_MISSING_LEFT : 0),
                   .left = is_negated ? no : yes,
                   .right = is_negated ? yes : no});
}

/* What a leaf gives to a target that it has no vote for. */
static double no_vote(aggregate how) {
    return how == MIN || how == MAX ? NAN : 0;
}

static size_t read_target_count(const td_onnx_node *node, int64_t count) {
    if (count < 1 || count > MOST_TARGETS)
        td_build_fail(node->builder, TD_INVALID, "it has %" PRId64 " targets; expected 1 to %d",
                      count, MOST_TARGETS);
    return td_build_ok(node->builder) ? (size_t)count : 1;
}

/* Frees the draft. */
static int finish_forest(const td_onnx_node *node, td_forest_draft *forest, aggregate how,
                         const double *base, size_t targets, td_type type) {
    td_builder *b = node->builder;
    int x = td_ml_table(node, td_onnx_input(node, 0));
    x = td_type_of(b, x) == TD_FP64 ? x : td_build_cast(b, x, TD_FP32);
    size_t trees = forest->trees.size / sizeof(td_tree);
    td_attrs attrs = TD_ATTRS(TD_TEXT("aggregate", how == MIN   ? "MIN"
                                                   : how == MAX ? "MAX"
                                                                : "SUM"),
                              TD_REAL_ATTR("divisor", how == AVERAGE && trees ? (double)trees : 1));
    int y = td_build_forest(forest, x, base, targets, attrs, type);
    td_forest_draft_free(forest);
    return y;
}

/* ---- Opset 5 ---- */

typedef struct children {
    const td_attr *ids;
    td_attr are_leaves;
} children;

static int32_t child_of(const td_onnx_node *node, const children *side, size_t at,
                        size_t leaf_count) {
    bool is_leaf = side->are_leaves.ints[at];
    int32_t index = (int32_t)as_index(node, side->ids, at, is_leaf ? leaf_count : side->ids->count);
    return is_leaf ? ~index : index;
}

/* The one target of all leaves under `root`, or -1 if they differ. */
static int64_t only_target(const td_forest_draft *forest, const td_attr *targets, int32_t root,
                           bool *is_seen, int32_t *stack) {
    const td_split *splits = (const td_split *)forest->splits.data;
    int64_t target = -1;
    size_t height = 0;
    for (stack[height++] = root; height;) {
        int32_t at = stack[--height];
        if (at < 0 && target >= 0 && targets->ints[~at] != target)
            return -1;
        if (at < 0) {
            target = targets->ints[~at];
        } else if (!is_seen[at]) {
            is_seen[at] = true;
            stack[height++] = splits[at].left;
            stack[height++] = splits[at].right;
        }
    }
    return target;
}

/* Leaves are one value wide if each tree keeps to one target. */
static void draft_roots(td_onnx_node *node, td_forest_draft *forest, const td_attr *targets,
                        size_t target_count) {
    td_builder *b = node->builder;
    td_attr roots = td_ml_list(node, "tree_roots", TD_ATTR_INTS);
    size_t split_count = (size_t)td_draft_split_count(forest);
    bool *is_seen = TD_POOL_NEW(&node->pool, bool, split_count);
    int32_t *stack = TD_POOL_NEW(&node->pool, int32_t, split_count + 1),
            *outputs = TD_POOL_NEW(&node->pool, int32_t, roots.count);
    if (!td_build_allocated(b, is_seen && stack && outputs))
        return;
    for (size_t i = 0; i < roots.count; i++) {
        int32_t root = (int32_t)as_index(node, &roots, i, split_count);
        if (!td_build_ok(b) || !forest->splits.data)
            return;
        outputs[i] = (int32_t)only_target(forest, targets, root, is_seen, stack);
        if (outputs[i] < 0)
            forest->width = target_count;
    }
    for (size_t i = 0; i < roots.count; i++)
        td_draft_tree(forest, (int32_t)roots.ints[i],
                      forest->width == target_count ? 0 : outputs[i]);
}

static int lower_tree_ensemble(td_onnx_node *node) {
    td_builder *b = node->builder;
    size_t target_count = read_target_count(node, td_onnx_int(node, "n_targets", 1));
    int64_t how = td_onnx_int(node, "aggregate_function", SUM);
    if (how < 0 || how >= AGGREGATE_COUNT)
        return td_build_fail(b, TD_INVALID,
                             "its aggregate_function is %" PRId64 "; expected 0 to 3", how);
    branches all = read_branches(node, "nodes_splits");
    td_attr modes = ints_like(node, "nodes_modes", &all.features);
    children yes = {&all.trues, ints_like(node, "nodes_trueleafs", &all.features)};
    children no = {&all.falses, ints_like(node, "nodes_falseleafs", &all.features)};
    td_attr members = td_ml_numbers(node, "membership_values", TD_ATTR_REALS);
    td_attr targets = td_ml_list(node, "leaf_targetids", TD_ATTR_INTS),
            weights = reals_like(node, "leaf_weights", &targets);

    td_forest_draft forest = {b, .width = 1};
    for (size_t i = 0, next = 0; td_build_ok(b) && i < modes.count; i++) {
        mode test = (mode)as_index(node, &modes, i, LEAF);
        /* Each set ends with a NaN. */
        while (test == MEMBER && next < members.count && !isnan(members.reals[next++]))
            td_draft_number(&forest, members.reals[next - 1]);
        draft_branch(node, &forest, &all, i, test, child_of(node, &yes, i, targets.count),
                     child_of(node, &no, i, targets.count));
    }
    draft_roots(node, &forest, &targets, target_count);
    for (size_t i = 0; td_build_ok(b) && i < targets.count; i++) {
        size_t target = as_index(node, &targets, i, target_count);
        for (size_t k = 0; k < forest.width; k++)
            td_draft_value(&forest, forest.width == 1 || k == target ? weights.reals[i]
                                                                     : no_vote((aggregate)how));
    }
    int y = finish_forest(node, &forest, (aggregate)how, NULL, target_count, TD_UNTYPED);
    return target_count > 1 || td_ml_transform_is(node, "PROBIT") ? td_ml_transform(node, y) : y;
}

/* ---- Before opset 5. Nodes, leaves among them, go by a tree's id and their own. ---- */

typedef struct named_node {
    int64_t tree, id;
    size_t at;
} named_node;

typedef struct listed_forest {
    td_onnx_node *node;
    td_forest_draft draft;
    td_attr tree_ids, ids;
    named_node *by_name;
    int32_t *references; /* For each node, as a child of td_split. */
    size_t *roots;       /* For each node, the first of its tree. */
    td_attr vote_trees, vote_nodes, vote_targets, vote_weights;
} listed_forest;

static int by_name(const void *left, const void *right) {
    const named_node *a = left, *b = right;
    return a->tree != b->tree ? (a->tree < b->tree ? -1 : 1) : (a->id > b->id) - (a->id < b->id);
}

/* The node's place in the lists; 0 after a failure. */
static size_t find_node(const listed_forest *self, int64_t tree, int64_t id) {
    const named_node *found = bsearch(&(named_node){tree, .id = id}, self->by_name, self->ids.count,
                                      sizeof *found, by_name);
    if (!found)
        td_build_fail(self->node->builder, TD_INVALID, "tree %" PRId64 " has no node %" PRId64,
                      tree, id);
    return found ? found->at : 0;
}

static mode mode_named(const td_onnx_node *node, td_string name) {
    static const char *const names[MODE_COUNT] = {
        "BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",   "BRANCH_GT",
        "BRANCH_EQ",  "BRANCH_NEQ", [LEAF] = "LEAF"};
    for (mode test = LEQ; test < MODE_COUNT; test++)
        if (names[test] && td_text_is(name, names[test]))
            return test;
    td_build_fail(node->builder, TD_INVALID, "a node has the unknown mode '%.*s'", TD_QUOTE(name));
    return LEAF;
}

static void index_nodes(listed_forest *self, const td_attr *modes) {
    td_onnx_node *node = self->node;
    size_t count = self->ids.count;
    self->by_name = TD_POOL_NEW(&node->pool, named_node, count);
    self->references = TD_POOL_NEW(&node->pool, int32_t, count);
    self->roots = TD_POOL_NEW(&node->pool, size_t, count);
    if (!td_build_allocated(node->builder, self->by_name && self->references && self->roots) ||
        !td_build_ok(node->builder))
        return;
    int32_t splits = 0, leaves = 0;
    for (size_t i = 0; i < count; i++) {
        self->by_name[i] = (named_node){self->tree_ids.ints[i], self->ids.ints[i], i};
        self->references[i] = mode_named(node, modes->texts[i]) == LEAF ? ~leaves++ : splits++;
    }
    qsort(self->by_name, count, sizeof *self->by_name, by_name);
    for (size_t first = 0, end = 0; first < count; first = end) {
        size_t root = count;
        for (; end < count && self->by_name[end].tree == self->by_name[first].tree; end++) {
            root = TD_MIN(root, self->by_name[end].at);
            if (end > first && self->by_name[end].id == self->by_name[end - 1].id)
                td_build_fail(node->builder, TD_INVALID,
                              "tree %" PRId64 " has node %" PRId64 " twice",
                              self->by_name[end].tree, self->by_name[end].id);
        }
        for (size_t i = first; i < end; i++)
            self->roots[self->by_name[i].at] = root;
    }
}

static void draft_listed_branches(listed_forest *self) {
    td_onnx_node *node = self->node;
    branches all = read_branches(node, "nodes_values");
    self->tree_ids = ints_like(node, "nodes_treeids", &all.features);
    self->ids = ints_like(node, "nodes_nodeids", &all.features);
    td_attr modes = td_ml_list(node, "nodes_modes", TD_ATTR_TEXTS);
    td_ml_expect_count(node, &modes, all.features.count);
    index_nodes(self, &modes);
    for (size_t i = 0; td_build_ok(node->builder) && i < modes.count; i++) {
        if (self->references[i] < 0)
            continue;
        int32_t yes = self->references[find_node(self, self->tree_ids.ints[i], all.trues.ints[i])];
        int32_t no = self->references[find_node(self, self->tree_ids.ints[i], all.falses.ints[i])];
        draft_branch(node, &self->draft, &all, i, mode_named(node, modes.texts[i]), yes, no);
    }
}

static void add_vote(double *value, aggregate how, double weight) {
    *value = how == MIN   ? fmin(*value, weight)
             : how == MAX ? fmax(*value, weight)
                          : *value + weight;
}

/* Leaves are one value wide if each tree keeps to one target. With `target_count` 1, all votes are
 * for that one. Votes of nodes that are no leaves do not count. */
static void draft_votes(listed_forest *self, aggregate how, size_t target_count) {
    td_onnx_node *node = self->node;
    td_builder *b = node->builder;
    td_forest_draft *draft = &self->draft;
    size_t *voters = TD_POOL_NEW(&node->pool, size_t, self->vote_targets.count);
    size_t *outputs = TD_POOL_NEW(&node->pool, size_t, self->ids.count); /* By root, plus 1. */
    if (!td_build_allocated(b, voters && outputs))
        return;
    for (size_t i = 0; td_build_ok(b) && i < self->vote_targets.count; i++) {
        voters[i] = find_node(self, self->vote_trees.ints[i], self->vote_nodes.ints[i]);
        size_t target = target_count > 1 ? as_index(node, &self->vote_targets, i, target_count) : 0;
        if (!td_build_ok(b))
            return;
        size_t *output = &outputs[self->roots[voters[i]]];
        if (*output && *output != target + 1)
            draft->width = target_count;
        *output = target + 1;
    }
    for (size_t i = 0; td_build_ok(b) && i < self->ids.count; i++) {
        if (self->roots[i] == i)
            td_draft_tree(draft, self->references[i],
                          draft->width == 1 && outputs[i] ? (int32_t)outputs[i] - 1 : 0);
        for (size_t k = 0; self->references[i] < 0 && k < draft->width; k++)
            td_draft_value(draft, no_vote(how));
    }
    for (size_t i = 0; td_build_ok(b) && i < self->vote_targets.count; i++) {
        int32_t leaf = ~self->references[voters[i]];
        size_t column = draft->width > 1 ? (size_t)self->vote_targets.ints[i] : 0;
        if (leaf >= 0)
            add_vote((double *)draft->leaves.data + (size_t)leaf * draft->width + column, how,
                     self->vote_weights.reals[i]);
    }
}

static listed_forest read_votes(td_onnx_node *node, bool is_classifier) {
    listed_forest self = {node, .draft = {node->builder, .width = 1}};
    self.vote_targets = td_ml_list(node, is_classifier ? "class_ids" : "target_ids", TD_ATTR_INTS);
    self.vote_trees =
        ints_like(node, is_classifier ? "class_treeids" : "target_treeids", &self.vote_targets);
    self.vote_nodes =
        ints_like(node, is_classifier ? "class_nodeids" : "target_nodeids", &self.vote_targets);
    self.vote_weights =
        reals_like(node, is_classifier ? "class_weights" : "target_weights", &self.vote_targets);
    return self;
}

static int build_listed(listed_forest *self, aggregate how, const td_attr *base,
                        size_t target_count) {
    if (base->count)
        td_ml_expect_count(self->node, base, target_count);
    draft_listed_branches(self);
    draft_votes(self, how, target_count);
    return finish_forest(self->node, &self->draft, how, base->count ? base->reals : NULL,
                         target_count, TD_FP32);
}

static int lower_tree_regressor(td_onnx_node *node) {
    static const char *const names[AGGREGATE_COUNT] = {"AVERAGE", "SUM", "MIN", "MAX"};
    const char *name = td_onnx_text(node, "aggregate_function", "SUM");
    aggregate how = AVERAGE;
    while (how < AGGREGATE_COUNT && strcmp(names[how], name) != 0)
        how++;
    if (how == AGGREGATE_COUNT)
        return td_build_fail(
            node->builder, TD_INVALID,
            "its aggregate_function is '%.100s'; expected AVERAGE, SUM, MIN or MAX", name);
    listed_forest forest = read_votes(node, false);
    td_attr base = td_ml_numbers(node, "base_values", TD_ATTR_REALS);
    size_t target_count = read_target_count(node, td_onnx_int(node, "n_targets", 1));
    int y = build_listed(&forest, how, &base, target_count);
    return target_count > 1 || td_ml_transform_is(node, "PROBIT") ? td_ml_transform(node, y) : y;
}

static int lower_tree_classifier(td_onnx_node *node) {
    listed_forest forest = read_votes(node, true);
    td_attr base = td_ml_numbers(node, "base_values", TD_ATTR_REALS);
    int labels = td_ml_labels(node);
    size_t classes = read_target_count(node, (int64_t)td_ml_count(node, labels));
    bool has_one_score = classes == 2,
         is_probability = td_ml_transform_is(node, "NONE") || td_ml_transform_is(node, "PROBIT");
    for (size_t i = 0; td_build_ok(node->builder) && i < forest.vote_targets.count; i++) {
        has_one_score &= forest.vote_targets.ints[i] == forest.vote_targets.ints[0];
        is_probability &= forest.vote_weights.reals[i] >= 0;
    }
    if (!has_one_score) {
        int scores = build_listed(&forest, SUM, &base, classes);
        td_onnx_set_output(node, 1, td_ml_transform(node, scores));
        return td_ml_best_label(node, labels, scores);
    }
    /* Whichever class the leaves name, their sum is the second's probability or margin. */
    if (base.count == 2 && base.reals[0] != base.reals[1])
        return td_build_fail(node->builder, TD_UNSUPPORTED,
                             "it has two different base_values for one score");
    base.count = base.count == 2 ? 1 : base.count;
    int score = build_listed(&forest, SUM, &base, 1);
    td_onnx_set_output(node, 1,
                       td_ml_transform(node, td_ml_both_classes(node, score, is_probability)));
    return td_ml_binary_label(node, labels, score, is_probability ? 0.5 : 0);
}

const td_onnx_rule td_onnx_ml_tree_rules[] = {
    {"TreeEnsemble", .lower = lower_tree_ensemble},
    {"TreeEnsembleClassifier", .lower = lower_tree_classifier, .keeps_halves = true},
    {"TreeEnsembleRegressor", .lower = lower_tree_regressor, .keeps_halves = true},
    {0},
};
