/* A file is a header and a section for each tree, all of them lines of KEY=VALUE. */
#include "engine/formats/lightgbm/lightgbm.h"

#include <math.h>
#include <stdlib.h>

#include "engine/formats/booster/booster.h"

/* LightGBM reads any value of at most this magnitude as 0. */
#define ZERO_BOUND ((double)1e-35f)

/* The bits of `decision_type`. */
enum { CATEGORICAL = 1, DEFAULT_LEFT = 2, MISSING_SHIFT = 2, MOST_DECISION = 11 };
enum { MISSING_NONE, MISSING_ZERO, MISSING_NAN };

enum { MOST_LINES = 64 };

typedef struct section {
    td_string keys[MOST_LINES], values[MOST_LINES];
    size_t count;
} section;

typedef struct reader {
    td_builder *builder;
    td_booster booster;
    td_string rest;
    section section;
    td_pool lists; /* Of one tree. */
} reader;

bool td_is_lightgbm(const td_model_file *source) {
    td_string rest = td_text_trim(td_text_without_bom(
        (td_string){source->data, TD_MIN(source->size, TD_BOOSTER_HEAD_BYTES)}));
    return td_text_is(td_text_take_line(&rest), "tree") &&
           td_text_starts(td_text_trim(rest), "version=");
}

/* ---- Lines ---- */

/* Says whether a tree follows. */
static bool read_section(reader *self) {
    section *lines = &self->section;
    lines->count = 0;
    while (self->rest.size) {
        td_string line = td_text_take_line(&self->rest);
        if (td_text_starts(line, "Tree="))
            return true;
        if (td_text_is(line, "end of trees"))
            return false;
        if (line.size && lines->count < MOST_LINES) {
            lines->keys[lines->count] = td_text_take(&line, '=');
            lines->values[lines->count++] = line;
        }
    }
    td_build_fail(self->builder, TD_INVALID,
                  "the LightGBM file is cut short: it lacks the line 'end of trees'");
    return false;
}

/* NULL if there is no such line. */
static const td_string *find_line(const reader *self, const char *key) {
    for (size_t i = 0; i < self->section.count; i++)
        if (td_text_is(self->section.keys[i], key))
            return &self->section.values[i];
    return NULL;
}

/* Takes a word off the front of `rest`, which is part of the terminated file. */
static bool take_number(td_string *rest, double *number) {
    *rest = td_text_trim(*rest);
    td_string word = td_text_take(rest, ' ');
    char *end;
    *number = word.size ? strtod(word.data, &end) : 0;
    return word.size && end == word.data + word.size;
}

/* NULL after a failure. */
static const double *read_reals(reader *self, const char *key, size_t count) {
    const td_string *line = find_line(self, key);
    td_string rest = line ? *line : td_text("");
    bool fits = count <= rest.size;
    double *numbers = fits ? TD_POOL_NEW(&self->lists, double, count) : NULL;
    if (fits && !td_build_allocated(self->builder, numbers))
        return NULL;
    for (size_t i = 0; fits && i < count; i++)
        fits = take_number(&rest, &numbers[i]);
    if (!fits || rest.size)
        td_build_fail(self->builder, TD_INVALID, "expected a line '%s=' with %zu number%s", key,
                      count, count == 1 ? "" : "s");
    return td_build_ok(self->builder) ? numbers : NULL;
}

static bool check_whole(reader *self, const char *key, double number, double min, double max) {
    if (!(number >= min && number <= max && number == floor(number)))
        td_build_fail(self->builder, TD_INVALID,
                      "%s has %.10g; expected a whole number from %.0f to %.0f", key, number, min,
                      max);
    return td_build_ok(self->builder);
}

static const double *read_wholes(reader *self, const char *key, size_t count, double min,
                                 double max) {
    const double *numbers = read_reals(self, key, count);
    for (size_t i = 0; numbers && i < count; i++)
        if (!check_whole(self, key, numbers[i], min, max))
            return NULL;
    return numbers;
}

/* `min` after a failure. */
static size_t read_count(reader *self, const char *key, size_t min, size_t max) {
    const double *number = read_wholes(self, key, 1, (double)min, (double)max);
    return number ? (size_t)*number : min;
}

/* ---- The header ---- */

static const struct {
    const char *name;
    td_link link;
} objectives[] = {
    {"regression", TD_LINK_IDENTITY},
    {"regression_l1", TD_LINK_IDENTITY},
    {"huber", TD_LINK_IDENTITY},
    {"fair", TD_LINK_IDENTITY},
    {"quantile", TD_LINK_IDENTITY},
    {"mape", TD_LINK_IDENTITY},
    {"lambdarank", TD_LINK_IDENTITY},
    {"rank_xendcg", TD_LINK_IDENTITY},
    {"custom", TD_LINK_IDENTITY},
    {"poisson", TD_LINK_EXP},
    {"gamma", TD_LINK_EXP},
    {"tweedie", TD_LINK_EXP},
    {"binary", TD_LINK_SIGMOID},
    {"multiclassova", TD_LINK_SIGMOID},
    {"cross_entropy", TD_LINK_SIGMOID},
    {"xentropy", TD_LINK_SIGMOID},
    {"multiclass", TD_LINK_SOFTMAX},
    {"cross_entropy_lambda", TD_LINK_SOFTPLUS},
    {"xentlambda", TD_LINK_SOFTPLUS},
};

/* Gives the factor by which the sum of the trees goes into the link. */
static double read_objective(reader *self) {
    const td_string *line = find_line(self, "objective");
    td_string rest = line ? td_text_trim(*line) : td_text("custom"),
              name = td_text_take(&rest, ' ');
    size_t at = 0;
    while (at < TD_COUNT_OF(objectives) && !td_text_is(name, objectives[at].name))
        at++;
    if (at == TD_COUNT_OF(objectives))
        return td_build_fail(self->builder, TD_UNSUPPORTED, TD_LACKS "LightGBM's objective '%.*s'",
                             TD_QUOTE(name));
    td_link *link = &self->booster.link;
    *link = objectives[at].link;
    double factor = 1;
    while (rest.size) {
        td_string value = td_text_take(&rest, ' '), option = td_text_take(&value, ':');
        if (td_text_is(option, "sqrt") && *link == TD_LINK_IDENTITY)
            *link = TD_LINK_SIGNED_SQUARE;
        if (td_text_is(option, "sigmoid") && *link == TD_LINK_SIGMOID &&
            !(take_number(&value, &factor) && factor > 0))
            td_build_fail(self->builder, TD_INVALID,
                          "the objective's sigmoid is not a positive number");
    }
    return factor;
}

/* ---- Trees ---- */

typedef struct category_sets {
    size_t count;
    const double *bounds, *words;
    size_t words_left; /* Splits that shared sets could multiply the size of a small file. */
} category_sets;

static category_sets read_sets(reader *self, size_t split_count) {
    category_sets sets = {.count = read_count(self, "num_cat", 0, split_count)};
    if (sets.count &&
        (sets.bounds = read_wholes(self, "cat_boundaries", sets.count + 1, 0, INT32_MAX))) {
        sets.words_left = (size_t)sets.bounds[sets.count];
        sets.words = read_wholes(self, "cat_threshold", sets.words_left, 0, UINT32_MAX);
    }
    return sets;
}

static int32_t draft_set(reader *self, category_sets *sets, double number) {
    if (!check_whole(self, "a categorical threshold", number, 0, (double)sets->count - 1))
        return 0;
    size_t first = (size_t)sets->bounds[(size_t)number],
           end = (size_t)sets->bounds[(size_t)number + 1];
    if (first > end || end > (size_t)sets->bounds[sets->count] || end - first > sets->words_left)
        return td_build_fail(self->builder, TD_INVALID,
                             "cat_boundaries do not give each split a set of its own");
    sets->words_left -= end - first;
    for (size_t word = first; word < end; word++)
        for (uint32_t bits = (uint32_t)sets->words[word]; bits; bits &= bits - 1)
            td_draft_number(&self->booster.forest,
                            (double)(word - first) * 32 + __builtin_ctz(bits));
    return TD_SPLIT_SET;
}

/* Gives the flags. */
static int32_t draft_threshold(reader *self, double threshold, int decision) {
    /* All values that read as 0 must fall on the same side. */
    bool zero_goes_left = threshold >= 0;
    if (fabs(threshold) <= ZERO_BOUND)
        threshold = zero_goes_left ? ZERO_BOUND : nextafter(-ZERO_BOUND, -1);
    td_draft_number(&self->booster.forest, threshold);
    int missing = decision >> MISSING_SHIFT;
    bool missing_goes_left = missing == MISSING_NONE ? zero_goes_left : decision & DEFAULT_LEFT;
    return (missing_goes_left ? TD_SPLIT_MISSING_LEFT : 0) |
           (missing == MISSING_ZERO ? TD_SPLIT_ZERO_IS_MISSING : 0);
}

static void read_tree(reader *self, int32_t output) {
    td_forest_draft *forest = &self->booster.forest;
    if (find_line(self, "is_linear") && read_count(self, "is_linear", 0, 1))
        td_build_fail(self->builder, TD_UNSUPPORTED, TD_LACKS "LightGBM's linear_tree");
    size_t leaf_count = read_count(self, "num_leaves", 1, INT32_MAX), count = leaf_count - 1;
    const double *values = read_reals(self, "leaf_value", leaf_count);
    const double *features =
        read_wholes(self, "split_feature", count, 0, (double)self->booster.feature_count - 1);
    const double *thresholds = read_reals(self, "threshold", count);
    const double *decisions = read_wholes(self, "decision_type", count, 0, MOST_DECISION);
    const double *lefts =
        read_wholes(self, "left_child", count, -(double)leaf_count, (double)count - 1);
    const double *rights =
        read_wholes(self, "right_child", count, -(double)leaf_count, (double)count - 1);
    category_sets sets = read_sets(self, count);

    int32_t first_split = td_draft_split_count(forest), first_leaf = td_draft_leaf_count(forest);
    td_draft_tree(forest, count ? first_split : ~first_leaf, output);
    for (size_t i = 0; td_build_ok(self->builder) && i < leaf_count; i++)
        td_draft_value(forest, values[i]);
    for (size_t i = 0; td_build_ok(self->builder) && i < count; i++) {
        int decision = (int)decisions[i];
        int32_t left = (int32_t)lefts[i], right = (int32_t)rights[i];
        td_draft_split(forest,
                       (td_split){.feature = (int32_t)features[i],
                                  .flags = decision & CATEGORICAL
                                               ? draft_set(self, &sets, thresholds[i])
                                               : draft_threshold(self, thresholds[i], decision),
                                  .left = left < 0 ? left - first_leaf : left + first_split,
                                  .right = right < 0 ? right - first_leaf : right + first_split});
    }
    td_pool_clear(&self->lists);
}

td_status td_read_lightgbm(td_graph *graph, const td_model_file *source, td_error *error) {
    graph->format = "lightgbm";
    error->status = TD_OK;
    td_builder builder = {graph, .limit = source->limit, .error = error};
    reader self = {&builder,
                   {{&builder, .width = 1}, .compares_doubles = true},
                   .rest = {source->data, source->size}};
    td_booster *booster = &self.booster;
    bool has_tree = read_section(&self), averages = find_line(&self, "average_output");
    booster->feature_count = read_count(&self, "max_feature_idx", 0, TD_MAX_ELEMENTS - 1) + 1;
    booster->output_count = read_count(
        &self, find_line(&self, "num_tree_per_iteration") ? "num_tree_per_iteration" : "num_class",
        1, TD_MOST_BOOSTER_OUTPUTS);
    double factor = read_objective(&self);
    size_t count = 0;
    for (; has_tree && td_build_ok(&builder); count++) {
        has_tree = read_section(&self);
        read_tree(&self, (int32_t)(count % booster->output_count));
        if (!td_build_ok(&builder))
            td_error_prefix(error, "tree %zu", count);
    }
    if (count % booster->output_count)
        td_build_fail(&builder, TD_INVALID,
                      "it has %zu trees; expected as many for each of %zu classes", count,
                      booster->output_count);
    size_t rounds = averages && count ? count / booster->output_count : 1;
    booster->attrs = TD_ATTRS(TD_REAL_ATTR("divisor", (double)rounds / factor),
                              TD_REAL_ATTR("zero", ZERO_BOUND), TD_TEXT("categories", "TRUNCATE"));
    td_build_booster(booster, &source->classes);
    td_forest_draft_free(&booster->forest);
    td_pool_clear(&self.lists);
    return error->status;
}
