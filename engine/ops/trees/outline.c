#include "engine/ops/trees/outline.h"

#include <stdlib.h>

#include "base/numeric.h"

enum { MOST_PATHS = 1 << 30 };

/* Of the subtree under a split. Zero until all of it has been seen. */
typedef struct measure {
    uint32_t depth, paths;
} measure;

typedef struct search {
    const td_forest_source *source;
    uint32_t *owners;
    measure *measures;
    int32_t *stack;
    size_t height, numbers_used, least_features;
    td_tree_outline *tree;
    uint32_t owner;
    td_error *error;
} search;

static td_status check_split(search *self, const td_split *split) {
    const td_forest_source *source = self->source;
    if (split->feature < 0)
        return td_fail(self->error, TD_INVALID, "it tests feature %d", split->feature);
    self->least_features = TD_MAX(self->least_features, (size_t)split->feature + 1);
    if (split->flags & ~TD_SPLIT_ALL_FLAGS)
        return td_fail(self->error, TD_INVALID, "a split has the unknown flags %d", split->flags);
    self->numbers_used += (uint32_t)split->count;
    if (split->first < 0 || split->count < 0 ||
        (split->count != 1 && !(split->flags & TD_SPLIT_SET)) ||
        (size_t)split->first + (size_t)split->count > source->number_count ||
        self->numbers_used > source->number_count)
        return td_fail(self->error, TD_INVALID, "a split has no threshold or set of its own");
    return TD_OK;
}

/* Measures a child, or else puts it on the stack and gives no paths. */
static td_status visit(search *self, int32_t child, measure *found) {
    if (child < 0) {
        uint32_t leaf = (uint32_t)~child;
        if (leaf >= self->source->leaf_count)
            return td_fail(self->error, TD_INVALID, "it leads to a leaf that does not exist");
        self->tree->first_leaf = TD_MIN(self->tree->first_leaf, leaf);
        self->tree->last_leaf = TD_MAX(self->tree->last_leaf, leaf);
        *found = (measure){0, 1};
        return TD_OK;
    }
    if ((size_t)child >= self->source->split_count)
        return td_fail(self->error, TD_INVALID, "it leads to a split that does not exist");
    *found = self->measures[child];
    if (!self->owners[child]) {
        self->owners[child] = self->owner;
        self->stack[self->height++] = child;
        return check_split(self, &self->source->splits[child]);
    }
    if (self->owners[child] != self->owner)
        return td_fail(self->error, TD_UNSUPPORTED, "it shares a split with another tree");
    return found->paths ? TD_OK : td_fail(self->error, TD_INVALID, "its splits form a cycle");
}

static td_status measure_tree(search *self) {
    td_tree_outline *tree = self->tree;
    if (tree->tree.output < 0 ||
        (size_t)tree->tree.output + self->source->width > self->source->output_count)
        return td_fail(self->error, TD_INVALID, "it votes for output %d, and there are %zu",
                       tree->tree.output, self->source->output_count);
    measure whole, left, right;
    TD_TRY(visit(self, tree->tree.root, &whole));
    while (self->height) {
        int32_t top = self->stack[self->height - 1];
        TD_TRY(visit(self, self->source->splits[top].left, &left));
        if (!left.paths)
            continue;
        TD_TRY(visit(self, self->source->splits[top].right, &right));
        if (!right.paths)
            continue;
        whole = (measure){1 + TD_MAX(left.depth, right.depth),
                          TD_MIN(left.paths + right.paths, (uint32_t)MOST_PATHS)};
        self->measures[top] = whole;
        self->height--;
    }
    tree->depth = whole.depth;
    tree->paths = whole.paths;
    return TD_OK;
}

static int by_output(const void *left, const void *right) {
    const td_tree_outline *a = left, *b = right;
    if (a->tree.output != b->tree.output)
        return a->tree.output < b->tree.output ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

td_status td_outline_forest(const td_forest_source *source, td_pool *pool,
                            td_forest_outline *outline, td_error *error) {
    search self = {source, .owners = TD_POOL_NEW(pool, uint32_t, source->split_count),
                   .measures = TD_POOL_NEW(pool, measure, source->split_count),
                   .stack = TD_POOL_NEW(pool, int32_t, source->split_count), .error = error};
    *outline = (td_forest_outline){TD_POOL_NEW(pool, td_tree_outline, source->tree_count),
                                   .owners = self.owners};
    if (!self.owners || !self.measures || !self.stack || !outline->trees)
        return td_fail_memory(error);
    for (uint32_t t = 0; t < source->tree_count; t++)
        outline->trees[t] = (td_tree_outline){source->trees[t], t, .first_leaf = UINT32_MAX};
    qsort(outline->trees, source->tree_count, sizeof *outline->trees, by_output);
    for (uint32_t t = 0; t < source->tree_count; t++) {
        self.tree = &outline->trees[t];
        self.owner = t + 1;
        if (measure_tree(&self) != TD_OK) {
            td_error_prefix(error, "tree %u", self.tree->index);
            return error->status;
        }
    }
    outline->least_features = self.least_features;
    return TD_OK;
}
