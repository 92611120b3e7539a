#include "engine/formats/xgboost/xgboost.h"

#include <math.h>
#include <stdlib.h>

#include "engine/formats/booster/booster.h"
#include "engine/formats/xgboost/document.h"

/* XGBoost takes no value from here on for a category, since floats no longer count exactly. */
enum { CATEGORY_END = 1 << 24 };

typedef struct reader {
    td_builder *builder;
    td_booster booster;
    td_pool items;
    td_pool lists; /* Of one tree. */
} reader;

bool td_is_xgboost(const td_model_file *source) {
    td_string head = td_text_trim(td_text_without_bom(
        (td_string){source->data, TD_MIN(source->size, TD_BOOSTER_HEAD_BYTES)}));
    /* A graph file may have anything in its description, but not this member. */
    const char *name =
        td_text_starts(head, "{") ? memmem(head.data, head.size, "learner", 7) : NULL;
    td_string after = name ? td_text_between(name + 7, head.data + head.size) : td_text("");
    return name && ((name[-1] == '"' && td_text_starts(after, "\"") &&
                     td_text_starts(td_text_trim(td_text_after(after, 1)), ":")) ||
                    (name[-1] == 7 && td_text_starts(after, "{")));
}

/* ---- Members ---- */

/* NULL after a failure. */
static const td_item *require(reader *self, const td_item *object, const char *path,
                              td_item_kind kind) {
    const td_item *item = td_item_at(object, path);
    if (!item || item->kind != kind)
        td_build_fail(self->builder, TD_INVALID, "it lacks the %s '%s'",
                      kind == TD_ITEM_TEXT ? "text" : "list", path);
    return td_build_ok(self->builder) ? item : NULL;
}

static td_string read_text(reader *self, const td_item *object, const char *path) {
    const td_item *item = require(self, object, path, TD_ITEM_TEXT);
    return item ? item->bytes : td_text("");
}

/* Parameters are numbers written as text. One that is absent or 0 counts as 1. */
static size_t read_count(reader *self, const td_item *object, const char *path, size_t max) {
    uint64_t count = 0;
    if (td_item_at(object, path) &&
        !(td_text_to_unsigned(read_text(self, object, path), &count) && count <= max))
        td_build_fail(self->builder, TD_INVALID, "'%s' is not a whole number up to %zu", path, max);
    return td_build_ok(self->builder) && count ? count : 1;
}

static size_t length_of(const td_item *object, const char *path) {
    const td_item *list = td_item_at(object, path);
    return list ? list->count : 0;
}

/* NULL after a failure. An empty list may be absent. */
static double *read_list(reader *self, td_pool *pool, const td_item *object, const char *path,
                         size_t count) {
    const td_item *list = td_item_at(object, path);
    bool fits = length_of(object, path) == count;
    double *numbers = fits ? TD_POOL_NEW(pool, double, count) : NULL;
    if (!fits ||
        (td_build_allocated(self->builder, numbers) && count && !td_item_numbers(list, numbers)))
        td_build_fail(self->builder, TD_INVALID, "expected a list '%s' of %zu numbers", path,
                      count);
    return td_build_ok(self->builder) ? numbers : NULL;
}

/* 0 after a failure. */
static size_t as_index(reader *self, const char *path, double number, size_t end) {
    if (number >= 0 && number < (double)end && number == floor(number))
        return (size_t)number;
    td_build_fail(self->builder, TD_INVALID, "'%s' has %.10g; expected a whole number below %zu",
                  path, number, end);
    return 0;
}

/* ---- The objective ---- */

static const struct {
    const char *name;
    td_link link;
} objectives[] = {
    {"reg:squarederror", TD_LINK_IDENTITY},
    {"reg:linear", TD_LINK_IDENTITY},
    {"reg:squaredlogerror", TD_LINK_IDENTITY},
    {"reg:pseudohubererror", TD_LINK_IDENTITY},
    {"reg:absoluteerror", TD_LINK_IDENTITY},
    {"reg:quantileerror", TD_LINK_IDENTITY},
    {"binary:logitraw", TD_LINK_IDENTITY},
    {"rank:pairwise", TD_LINK_IDENTITY},
    {"rank:ndcg", TD_LINK_IDENTITY},
    {"rank:map", TD_LINK_IDENTITY},
    {"reg:logistic", TD_LINK_SIGMOID},
    {"binary:logistic", TD_LINK_SIGMOID},
    {"binary:hinge", TD_LINK_STEP},
    {"count:poisson", TD_LINK_EXP},
    {"reg:gamma", TD_LINK_EXP},
    {"reg:tweedie", TD_LINK_EXP},
    {"survival:cox", TD_LINK_EXP},
    {"survival:aft", TD_LINK_EXP},
    {"multi:softprob", TD_LINK_SOFTMAX},
    {"multi:softmax", TD_LINK_BEST_CLASS},
};

static td_link read_link(reader *self, const td_item *learner) {
    td_string name = read_text(self, learner, "objective.name");
    for (size_t i = 0; i < TD_COUNT_OF(objectives); i++)
        if (td_text_is(name, objectives[i].name))
            return objectives[i].link;
    td_build_fail(self->builder, TD_UNSUPPORTED, TD_LACKS "XGBoost's objective '%.*s'",
                  TD_QUOTE(name));
    return TD_LINK_IDENTITY;
}

/* A base score is a prediction, so it goes back through the link, in floats as XGBoost has it. */
static float margin_of(td_link link, float score) {
    const float least = 1e-6f;
    if (link == TD_LINK_SIGMOID)
        return -logf(1 / TD_CLAMP(score, least, 1 - least) - 1);
    return link == TD_LINK_EXP ? logf(score) : score;
}

/* One number for all outputs, or a list in brackets with one for each. */
static const double *read_base(reader *self, const td_item *learner) {
    size_t wanted = self->booster.output_count, count = 0;
    double *base = td_build_alloc(self->builder, wanted, sizeof *base);
    td_string rest = td_text_trim(read_text(self, learner, "learner_model_param.base_score"));
    if (rest.size >= 2 && rest.data[0] == '[' && rest.data[rest.size - 1] == ']')
        rest = (td_string){rest.data + 1, rest.size - 2};
    bool fits = base;
    while (fits && rest.size && count < wanted) {
        td_string word = td_text_take(&rest, ',');
        char copy[64] = "", *end;
        memcpy(copy, word.data, TD_MIN(word.size, sizeof copy - 1));
        base[count++] = margin_of(self->booster.link, strtof(copy, &end));
        fits = word.size && (size_t)(end - copy) == word.size;
    }
    if (!fits || rest.size || (count != 1 && count != wanted))
        td_build_fail(self->builder, TD_INVALID,
                      "'base_score' is neither one number nor one for each of %zu outputs", wanted);
    for (size_t i = count; fits && i < wanted; i++)
        base[i] = base[0];
    return base;
}

/* ---- Trees ---- */

/* The lists that run parallel to a tree's nodes, and its sets of categories. */
typedef struct tree {
    size_t count;
    const double *lefts, *rights, *features, *conditions, *default_lefts, *types;
    size_t *sets; /* 1 more than the index of each node's set. */
    const double *set_starts, *set_sizes, *categories;
    size_t category_count, categories_left;
    const double *vectors;
    size_t vector_count;
    bool has_leaf_vectors; /* The vectors are the leaves', named by their right children. */
} tree;

static void read_sets(reader *self, const td_item *item, tree *nodes) {
    td_pool *pool = &self->lists;
    size_t count = length_of(item, "categories_nodes");
    const double *owners = read_list(self, pool, item, "categories_nodes", count);
    nodes->set_starts = read_list(self, pool, item, "categories_segments", count);
    nodes->set_sizes = read_list(self, pool, item, "categories_sizes", count);
    nodes->category_count = nodes->categories_left = length_of(item, "categories");
    nodes->categories = read_list(self, pool, item, "categories", nodes->category_count);
    td_build_allocated(self->builder, (nodes->sets = TD_POOL_NEW(pool, size_t, nodes->count)));
    for (size_t i = 0; td_build_ok(self->builder) && i < count; i++)
        nodes->sets[as_index(self, "categories_nodes", owners[i], nodes->count)] = i + 1;
}

static void read_nodes(reader *self, const td_item *item, tree *nodes) {
    td_pool *pool = &self->lists;
    size_t count = nodes->count = TD_MAX(length_of(item, "left_children"), 1);
    nodes->lefts = read_list(self, pool, item, "left_children", count);
    nodes->rights = read_list(self, pool, item, "right_children", count);
    nodes->features = read_list(self, pool, item, "split_indices", count);
    nodes->conditions = read_list(self, pool, item, "split_conditions", count);
    nodes->default_lefts = read_list(self, pool, item, "default_left", count);
    nodes->types =
        td_item_at(item, "split_type") ? read_list(self, pool, item, "split_type", count) : NULL;
    read_sets(self, item, nodes);
    size_t width = self->booster.forest.width;
    if (read_count(self, item, "tree_param.size_leaf_vector", TD_MOST_BOOSTER_OUTPUTS) != width)
        td_build_fail(self->builder, TD_UNSUPPORTED,
                      TD_LACKS "XGBoost's trees with leaves of different sizes");
    if (width > 1) {
        nodes->has_leaf_vectors = td_item_at(item, "leaf_weights");
        const char *path = nodes->has_leaf_vectors ? "leaf_weights" : "base_weights";
        nodes->vector_count = length_of(item, path) / width;
        nodes->vectors = read_list(self, pool, item, path, nodes->vector_count * width);
    }
}

static void draft_leaf(reader *self, const tree *nodes, size_t at, double weight) {
    td_forest_draft *forest = &self->booster.forest;
    const double *values = &nodes->conditions[at];
    if (nodes->vectors)
        values = nodes->vectors +
                 forest->width * as_index(self, "right_children",
                                          nodes->has_leaf_vectors ? nodes->rights[at] : (double)at,
                                          nodes->vector_count);
    for (size_t i = 0; td_build_ok(self->builder) && i < forest->width; i++)
        td_draft_value(forest, (float)values[i] * weight);
}

static void draft_set(reader *self, tree *nodes, size_t at) {
    if (!nodes->sets[at]) {
        td_build_fail(self->builder, TD_INVALID, "node %zu is categorical, and has no categories",
                      at);
        return;
    }
    size_t set = nodes->sets[at] - 1;
    size_t size =
        as_index(self, "categories_sizes", nodes->set_sizes[set], nodes->categories_left + 1);
    size_t start = as_index(self, "categories_segments", nodes->set_starts[set],
                            nodes->category_count - size + 1);
    nodes->categories_left -= size;
    for (size_t i = start; i < start + size; i++)
        td_draft_number(&self->booster.forest,
                        (double)as_index(self, "categories", nodes->categories[i], CATEGORY_END));
}

/* The members of a set go right in XGBoost and left for us, so such a node's sides are swapped. */
static void draft_split(reader *self, tree *nodes, size_t at, int32_t left, int32_t right) {
    td_forest_draft *forest = &self->booster.forest;
    bool is_set = nodes->types && as_index(self, "split_type", nodes->types[at], 2);
    if (is_set)
        draft_set(self, nodes, at);
    else
        td_draft_number(forest, (float)nodes->conditions[at]);
    bool missing_goes_left = (nodes->default_lefts[at] != 0) != is_set;
    td_draft_split(
        forest, (td_split){.feature = (int32_t)as_index(self, "split_indices", nodes->features[at],
                                                        self->booster.feature_count),
                           .flags = (is_set ? TD_SPLIT_SET : TD_SPLIT_STRICT) |
                                    (missing_goes_left ? TD_SPLIT_MISSING_LEFT : 0),
                           .left = is_set ? right : left,
                           .right = is_set ? left : right});
}

/* The splits that the root reaches, level by level. Pruning leaves others behind. */
typedef struct queue {
    size_t *nodes, count;
    bool *is_reached;
    int32_t first_split;
} queue;

/* What a parent calls the node. */
static int32_t reach(reader *self, const tree *nodes, queue *splits, size_t at, double weight) {
    if (splits->is_reached[at])
        return td_build_fail(self->builder, TD_INVALID, "node %zu is reached twice", at);
    splits->is_reached[at] = true;
    if (nodes->lefts[at] != -1) {
        splits->nodes[splits->count] = at;
        return splits->first_split + (int32_t)splits->count++;
    }
    int32_t leaf = td_draft_leaf_count(&self->booster.forest);
    draft_leaf(self, nodes, at, weight);
    return ~leaf;
}

static void read_tree(reader *self, const td_item *item, size_t output, double weight) {
    td_forest_draft *forest = &self->booster.forest;
    tree nodes = {0};
    read_nodes(self, item, &nodes);
    queue splits = {TD_POOL_NEW(&self->lists, size_t, nodes.count), 0,
                    TD_POOL_NEW(&self->lists, bool, nodes.count), td_draft_split_count(forest)};
    if (td_build_allocated(self->builder, splits.nodes && splits.is_reached) &&
        td_build_ok(self->builder))
        td_draft_tree(forest, reach(self, &nodes, &splits, 0, weight), (int32_t)output);
    for (size_t i = 0; td_build_ok(self->builder) && i < splits.count; i++) {
        size_t at = splits.nodes[i];
        int32_t left = reach(self, &nodes, &splits,
                             as_index(self, "left_children", nodes.lefts[at], nodes.count), weight);
        int32_t right =
            reach(self, &nodes, &splits,
                  as_index(self, "right_children", nodes.rights[at], nodes.count), weight);
        draft_split(self, &nodes, at, left, right);
    }
    td_pool_clear(&self->lists);
}

static void read_trees(reader *self, const td_item *booster) {
    td_string name = read_text(self, booster, "name");
    bool is_dart = td_text_is(name, "dart");
    if (!is_dart && !td_text_is(name, "gbtree"))
        td_build_fail(self->builder, TD_UNSUPPORTED, TD_LACKS "XGBoost's booster '%.*s'",
                      TD_QUOTE(name));
    const td_item *holder = td_item_at(booster, "gbtree") ? td_item_at(booster, "gbtree") : booster;
    if (!td_item_at(holder, "model"))
        td_build_fail(self->builder, TD_INVALID,
                      "it has XGBoost's settings, and no trees; save the model with save_model()");
    const td_item *trees = require(self, holder, "model.trees", TD_ITEM_LIST);
    if (!trees)
        return;
    const double *outputs = read_list(self, &self->items, holder, "model.tree_info", trees->count);
    const double *weights =
        is_dart || td_item_at(booster, "weight_drop")
            ? read_list(self, &self->items, booster, "weight_drop", trees->count)
            : NULL;
    self->booster.forest.width =
        read_count(self, trees->first, "tree_param.size_leaf_vector", self->booster.output_count);
    const td_item *item = trees->first;
    for (size_t i = 0; td_build_ok(self->builder) && i < trees->count;
         i++, item = item ? item->next : NULL) {
        read_tree(self, item, as_index(self, "tree_info", outputs[i], self->booster.output_count),
                  weights ? weights[i] : 1);
        if (!td_build_ok(self->builder))
            td_error_prefix(self->builder->error, "tree %zu", i);
    }
}

static void read_learner(reader *self, const td_item *learner) {
    td_booster *booster = &self->booster;
    size_t classes =
        read_count(self, learner, "learner_model_param.num_class", TD_MOST_BOOSTER_OUTPUTS);
    size_t targets =
        read_count(self, learner, "learner_model_param.num_target", TD_MOST_BOOSTER_OUTPUTS);
    booster->output_count = TD_MAX(classes, targets);
    booster->feature_count =
        read_count(self, learner, "learner_model_param.num_feature", TD_MAX_ELEMENTS);
    booster->link = read_link(self, learner);
    read_trees(self, td_item_at(learner, "gradient_booster"));
    booster->base = read_base(self, learner);
}

td_status td_read_xgboost(td_graph *graph, const td_model_file *source, td_error *error) {
    graph->format = "xgboost";
    error->status = TD_OK;
    td_builder builder = {graph, .limit = source->limit, .error = error};
    reader self = {&builder, .booster = {{&builder, .width = 1},
                                         .attrs = TD_ATTRS(TD_TEXT("categories", "FLOOR"))}};
    const td_item *root;
    if (td_document_read((td_string){source->data, source->size}, &self.items, source->limit, &root,
                         error) == TD_OK)
        read_learner(&self, td_item_at(root, "learner"));
    td_pool_clear(&self.items);
    td_build_booster(&self.booster, &source->classes);
    td_forest_draft_free(&self.booster.forest);
    return error->status;
}
