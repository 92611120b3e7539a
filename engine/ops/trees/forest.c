#include "engine/ops/trees/forest.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A byte tells this many thresholds apart, with a value above and below them all. */
enum { BYTE_THRESHOLDS = 255 };
/* A scan holds the ranks of a whole block, which should stay in cache. */
enum { MOST_SCANNED_SCALES = 2048 };
/* Relative costs, as measured with AVX2: of a row's step in a walk, and of a block's passing a
 * node, a tree or a column in a scan. */
enum { STEP_COST = 4, NODE_COST = 9, TREE_COST = 256, COLUMN_COST = 64 };

typedef struct packer {
    const td_forest_source *source;
    td_forest_outline outline;
    td_pool *pool;
    td_forest *forest;
    td_error *error;

    td_scale *scales;
    double *numbers;
    /* For each split: its scale, and the rank that goes left at most or its set's number there. */
    uint32_t *scale_of, *place_of;

    uint32_t *first_slice; /* For each scale, in `slices`. */
    uint32_t *slices;      /* 1 more than the byte column that each has got. */
    td_byte_column *byte_columns;
    td_scan_node *next_node;
    double *next_leaf;
} packer;

/* NULL, with the error set, when memory is short. */
static void *allocate(packer *self, size_t count, size_t size) {
    void *memory = td_pool_alloc(self->pool, count, size);
    if (!memory)
        (void)td_fail_memory(self->error);
    return memory;
}

static void *new_array(packer *self, td_forest_array array, size_t count, size_t size) {
    void *memory = allocate(self, count, size);
    self->forest->arrays[array] = memory;
    self->forest->sizes[array] = count * size;
    return memory;
}

/* ---- Scales ---- */

/* The greatest value of the input's type that goes left; NaN if none does. */
static double greatest_left(const td_forest_source *source, const td_split *split) {
    double threshold = source->numbers[split->first];
    if (split->flags & TD_SPLIT_STRICT)
        threshold = threshold > -INFINITY ? nextafter(threshold, -INFINITY) : NAN;
    if (source->takes_doubles || !isfinite(threshold))
        return threshold;
    float nearest = (float)TD_CLAMP(threshold, -FLT_MAX, FLT_MAX);
    return nearest > threshold ? nextafterf(nearest, -INFINITY) : nearest;
}

typedef struct use {
    uint64_t scale; /* Whether it is for sets, its feature, and whether zero is missing. */
    uint32_t split;
} use;

static int by_scale(const void *left, const void *right) {
    const use *a = left, *b = right;
    return a->scale != b->scale ? (a->scale < b->scale ? -1 : 1)
                                : (a->split > b->split) - (a->split < b->split);
}

static int by_value(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static uint32_t keep_distinct(double *numbers, size_t count) {
    qsort(numbers, count, sizeof *numbers, by_value);
    uint32_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!kept || numbers[i] != numbers[kept - 1])
            numbers[kept++] = numbers[i];
    return kept;
}

static void add_scale(packer *self, const use *uses, size_t count) {
    const td_forest_source *source = self->source;
    const td_split *model = &source->splits[uses->split];
    bool is_set = model->flags & TD_SPLIT_SET;
    uint32_t index = (uint32_t)self->forest->scale_count++;
    td_scale *scale = &self->scales[index];
    *scale = (td_scale){(uint32_t)model->feature, index ? scale[-1].first + scale[-1].count : 0,
                        .set_count = is_set ? (uint32_t)count : 0,
                        .zero = model->flags & TD_SPLIT_ZERO_IS_MISSING ? source->zero : -1};
    self->forest->ordered_count += !is_set;
    double *numbers = self->numbers + scale->first;
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        const td_split *split = &source->splits[uses[i].split];
        for (int32_t k = 0; k < split->count; k++) {
            numbers[found] =
                is_set ? source->numbers[split->first + k] : greatest_left(source, split);
            found += !isnan(numbers[found]);
        }
    }
    scale->count = keep_distinct(numbers, found);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t split = uses[i].split;
        double threshold = is_set ? 0 : greatest_left(source, &source->splits[split]);
        self->scale_of[split] = index;
        self->place_of[split] = is_set ? i
                                : isnan(threshold)
                                    ? 0
                                    : 1 + td_count_below(numbers, scale->count, threshold);
    }
}

static td_status find_scales(packer *self) {
    const td_forest_source *source = self->source;
    use *uses = allocate(self, source->split_count, sizeof *uses);
    self->scale_of = allocate(self, source->split_count, sizeof *self->scale_of);
    self->place_of = allocate(self, source->split_count, sizeof *self->place_of);
    self->scales = new_array(self, TD_FOREST_SCALES, source->split_count, sizeof *self->scales);
    self->numbers = new_array(self, TD_FOREST_NUMBERS, source->number_count, sizeof *self->numbers);
    if (!uses || !self->scale_of || !self->place_of || !self->scales || !self->numbers)
        return TD_NO_MEMORY;
    size_t count = 0;
    for (uint32_t i = 0; i < source->split_count; i++) {
        const td_split *split = &source->splits[i];
        uint64_t is_set = (split->flags & TD_SPLIT_SET) != 0,
                 has_zero = (split->flags & TD_SPLIT_ZERO_IS_MISSING) != 0;
        if (self->outline.owners[i])
            uses[count++] = (use){is_set << 32 | (uint64_t)split->feature << 1 | has_zero, i};
    }
    qsort(uses, count, sizeof *uses, by_scale);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && uses[end].scale == uses[first].scale)
            end++;
        add_scale(self, uses + first, end - first);
    }
    td_forest *forest = self->forest;
    const td_scale *end = self->scales + forest->scale_count;
    forest->sizes[TD_FOREST_SCALES] = forest->scale_count * sizeof(td_scale);
    forest->sizes[TD_FOREST_NUMBERS] = count ? (end[-1].first + end[-1].count) * sizeof(double) : 0;
    return TD_OK;
}

/* Places the levels from `*end` on, and fills them if there is a table. */
static void lay_cuts(const packer *self, const td_scale *scale, td_cuts *cuts, float *table,
                     size_t *end) {
    *cuts = (td_cuts){scale->feature, (float)scale->zero, .level_count = 1};
    size_t step = 1;
    for (; step * TD_CUT_FANOUT <= scale->count; step *= TD_CUT_FANOUT)
        cuts->level_count++;
    for (uint32_t level = 0; step; level++, step /= TD_CUT_FANOUT) {
        size_t size = td_round_up(scale->count / step + 1, TD_CUT_FANOUT);
        for (size_t i = 0, last = step - 1; table && i < size; i++, last += step)
            table[*end + i] =
                last < scale->count ? (float)self->numbers[scale->first + last] : INFINITY;
        cuts->levels[level] = (uint32_t)*end;
        *end += size;
    }
}

static td_status pack_cuts(packer *self) {
    size_t count = self->source->takes_doubles ? 0 : self->forest->ordered_count, size = 0, end = 0;
    for (size_t i = 0; i < count; i++)
        lay_cuts(self, &self->scales[i], &(td_cuts){0}, NULL, &size);
    if (size > UINT32_MAX)
        return td_fail(self->error, TD_OVER_LIMIT, "the trees test too many features");
    td_cuts *cuts = new_array(self, TD_FOREST_CUTS, count, sizeof *cuts);
    float *table = new_array(self, TD_FOREST_CUT_TABLE, size, sizeof *table);
    for (size_t i = 0; cuts && table && i < count; i++)
        lay_cuts(self, &self->scales[i], &cuts[i], table, &end);
    return self->error->status;
}

/* ---- Walks ---- */

static void clear_bit(uint32_t *words, const td_scale *scale, uint32_t run, uint32_t set) {
    uint32_t bit = scale->first_bit + run * scale->set_count + set;
    words[bit / 32] &= ~(1u << bit % 32);
}

static td_status pack_sets(packer *self) {
    const td_forest_source *source = self->source;
    uint64_t bits = 0;
    for (size_t i = self->forest->ordered_count; i < self->forest->scale_count; i++) {
        self->scales[i].first_bit = (uint32_t)bits;
        bits += ((uint64_t)self->scales[i].count + 2) * self->scales[i].set_count;
    }
    if (bits > UINT32_MAX)
        return td_fail(self->error, TD_OVER_LIMIT,
                       "categories times categorical splits pass the limit of 2^32");
    uint32_t *words = new_array(self, TD_FOREST_SETS, td_divide_up(bits, 32), sizeof *words);
    if (!words)
        return TD_NO_MEMORY;
    memset(words, 0xff, self->forest->sizes[TD_FOREST_SETS]);
    for (size_t i = 0; i < source->split_count; i++) {
        const td_split *split = &source->splits[i];
        if (!self->outline.owners[i] || !(split->flags & TD_SPLIT_SET))
            continue;
        const td_scale *scale = &self->scales[self->scale_of[i]];
        if (split->flags & TD_SPLIT_MISSING_LEFT)
            clear_bit(words, scale, 0, self->place_of[i]);
        const double *members = source->numbers + split->first;
        for (int32_t k = 0; k < split->count; k++)
            if (!isnan(members[k]))
                clear_bit(
                    words, scale,
                    1 + td_count_below(self->numbers + scale->first, scale->count, members[k]),
                    self->place_of[i]);
    }
    return TD_OK;
}

/* Columns get the bits that they need, and all else must fit in the rest. */
static td_status choose_shift(packer *self) {
    td_forest *forest = self->forest;
    uint64_t columns = td_scale_column(forest, forest->scale_count), largest = 0;
    for (size_t i = 0; i < forest->scale_count; i++)
        largest = TD_MAX(largest, i < forest->ordered_count ? self->scales[i].count + 1
                                                            : self->scales[i].set_count);
    for (const td_tree_outline *tree = self->outline.trees;
         tree < self->outline.trees + forest->tree_count; tree++)
        largest = TD_MAX(largest, tree->last_leaf - tree->first_leaf);
    int shift = __builtin_clzll(columns) - 32;
    if (shift < 1 || largest >> shift ||
        forest->tree_count + 2 * self->source->split_count >= 1u << 30)
        return td_fail(self->error, TD_OVER_LIMIT,
                       "the features in use times the most leaves of a tree, or thresholds of a "
                       "feature, pass the limit of 2^30");
    forest->shift = (uint32_t)shift;
    return TD_OK;
}

static bool sends_missing_right(const packer *self, int32_t split) {
    return !(self->source->splits[split].flags & (TD_SPLIT_MISSING_LEFT | TD_SPLIT_SET));
}

/* Each split has two places for copies of its children, so they are neighbours even if shared. */
static void put_node(const packer *self, td_walk_node *nodes, size_t at,
                     const td_tree_outline *tree, int32_t child) {
    if (child < 0) {
        nodes[at] = (td_walk_node){(uint32_t)~child - tree->first_leaf, (uint32_t)at};
        return;
    }
    size_t column =
        td_scale_column(self->forest, self->scale_of[child]) + sends_missing_right(self, child);
    size_t roots = td_round_up(self->forest->tree_count, TD_WALK_GROUP);
    nodes[at] = (td_walk_node){(uint32_t)column << self->forest->shift | self->place_of[child],
                               (uint32_t)roots + 2 * (uint32_t)child};
}

static td_status pack_walks(packer *self) {
    const td_forest_source *source = self->source;
    size_t roots = td_round_up(source->tree_count, TD_WALK_GROUP);
    td_walk_node *nodes =
        new_array(self, TD_FOREST_NODES, roots + 2 * source->split_count, sizeof *nodes);
    uint32_t *depths = new_array(self, TD_FOREST_DEPTHS, roots / TD_WALK_GROUP, sizeof *depths);
    if (!nodes || !depths)
        return TD_NO_MEMORY;
    for (size_t t = 0; t < source->tree_count; t++) {
        const td_tree_outline *tree = &self->outline.trees[t];
        put_node(self, nodes, t, tree, tree->tree.root);
        depths[t / TD_WALK_GROUP] = TD_MAX(depths[t / TD_WALK_GROUP], tree->depth);
        self->forest->steps += tree->depth + source->width;
    }
    for (size_t t = source->tree_count; t < roots; t++)
        nodes[t].next = (uint32_t)t;
    for (size_t i = 0; i < source->split_count; i++) {
        if (!self->outline.owners[i])
            continue;
        const td_tree_outline *tree = &self->outline.trees[self->outline.owners[i] - 1];
        put_node(self, nodes, roots + 2 * i, tree, source->splits[i].left);
        put_node(self, nodes, roots + 2 * i + 1, tree, source->splits[i].right);
    }
    return TD_OK;
}

/* ---- Scans ---- */

static uint32_t in_every_byte(uint32_t value) {
    return (value & 0xff) * 0x01010101;
}

/* A scale with more thresholds than a byte tells apart has a column for each slice of them. */
static uint32_t byte_column_of(packer *self, int32_t split) {
    uint32_t scale = self->scale_of[split], slice = self->place_of[split] / BYTE_THRESHOLDS;
    bool is_right = sends_missing_right(self, split);
    uint32_t *known = &self->slices[2 * (self->first_slice[scale] + slice) + is_right];
    if (!*known) {
        *known = (uint32_t)++self->forest->byte_column_count;
        self->byte_columns[*known - 1] = (td_byte_column){
            scale, (int32_t)(slice * BYTE_THRESHOLDS) - INT8_MIN, is_right ? INT8_MAX : INT8_MIN};
    }
    return *known - 1;
}

/* Gives the number of the first leaf after the subtree. */
static uint32_t lay_scan(packer *self, int32_t child, uint32_t first) {
    const td_forest_source *source = self->source;
    if (child < 0) {
        self->next_leaf = mempcpy(self->next_leaf, source->leaves + (size_t)~child * source->width,
                                  source->width * sizeof(double));
        return first + 1;
    }
    td_scan_node *node = self->next_node++;
    uint32_t second = lay_scan(self, source->splits[child].left, first);
    *node = (td_scan_node){byte_column_of(self, child) * TD_SCAN_ROWS,
                           in_every_byte(self->place_of[child] % BYTE_THRESHOLDS - 128),
                           in_every_byte(first), in_every_byte(second)};
    return lay_scan(self, source->splits[child].right, second);
}

/* The leaves that scanning all trees would list, or 0 if they cannot be scanned. */
static size_t count_scanned_leaves(const packer *self) {
    const td_forest *forest = self->forest;
    size_t count = 0;
    for (size_t t = 0; t < forest->tree_count; t++) {
        if (self->outline.trees[t].paths > TD_SCAN_LEAVES)
            return 0;
        count += self->outline.trees[t].paths;
    }
    bool suits =
        forest->scale_count == forest->ordered_count && forest->scale_count <= MOST_SCANNED_SCALES;
    return suits && count <= 2 * self->source->leaf_count ? count : 0;
}

static td_status pack_scans(packer *self, td_packed_tree *trees) {
    td_forest *forest = self->forest;
    size_t leaf_count = count_scanned_leaves(self), slice_count = 0;
    if (!leaf_count)
        return TD_OK;
    if (!(self->first_slice = allocate(self, forest->scale_count, sizeof *self->first_slice)))
        return TD_NO_MEMORY;
    for (size_t i = 0; i < forest->scale_count; i++) {
        self->first_slice[i] = (uint32_t)slice_count;
        slice_count += self->scales[i].count / BYTE_THRESHOLDS + 1;
    }
    size_t node_count = leaf_count - forest->tree_count;
    self->slices = allocate(self, 2 * slice_count, sizeof *self->slices);
    self->byte_columns =
        new_array(self, TD_FOREST_BYTE_COLUMNS, 2 * slice_count, sizeof *self->byte_columns);
    const td_scan_node *nodes = self->next_node =
        new_array(self, TD_FOREST_SCAN_NODES, node_count, sizeof *nodes);
    self->next_leaf =
        new_array(self, TD_FOREST_SCAN_LEAVES, leaf_count * forest->width, sizeof(double));
    if (!self->slices || !self->byte_columns || !nodes || !self->next_leaf)
        return TD_NO_MEMORY;
    for (size_t t = 0; t < forest->tree_count; t++) {
        trees[t].first_scanned = (uint32_t)(self->next_node - nodes);
        trees[t].scanned_count = lay_scan(self, self->outline.trees[t].tree.root, 0) - 1;
    }
    size_t cost = node_count * NODE_COST + forest->tree_count * TREE_COST +
                  forest->byte_column_count * COLUMN_COST;
    forest->least_scanned = TD_MAX(td_divide_up(cost, forest->steps * STEP_COST), 2);
    return TD_OK;
}

td_status td_forest_pack(const td_forest_source *source, td_pool *pool, td_forest *forest,
                         td_error *error) {
    error->status = TD_OK;
    *forest = (td_forest){
        .arrays = {[TD_FOREST_BASE] = source->base, [TD_FOREST_LEAVES] = source->leaves},
        .sizes = {[TD_FOREST_BASE] = source->output_count * sizeof(double),
                  [TD_FOREST_LEAVES] = source->leaf_count * source->width * sizeof(double)},
        .tree_count = source->tree_count,
        .width = source->width,
        .least_scanned = SIZE_MAX};
    packer self = {source, .pool = pool, .forest = forest, .error = error};
    TD_TRY(td_outline_forest(source, pool, &self.outline, error));
    forest->least_features = self.outline.least_features;
    td_packed_tree *trees = new_array(&self, TD_FOREST_TREES, source->tree_count, sizeof *trees);
    if (!trees)
        return TD_NO_MEMORY;
    for (size_t t = 0; t < source->tree_count; t++)
        trees[t] = (td_packed_tree){(uint32_t)self.outline.trees[t].tree.output,
                                    .first_leaf = self.outline.trees[t].first_leaf};
    TD_TRY(find_scales(&self));
    TD_TRY(choose_shift(&self));
    TD_TRY(pack_cuts(&self));
    TD_TRY(pack_sets(&self));
    TD_TRY(pack_walks(&self));
    return pack_scans(&self, trees);
}

size_t td_forest_block_bytes(const td_forest *forest) {
    size_t bytes = td_round_up(sizeof *forest, TD_ALIGNMENT);
    for (int i = 0; i < TD_FOREST_ARRAYS; i++)
        bytes += td_round_up(forest->sizes[i], TD_ALIGNMENT);
    return bytes;
}

void td_forest_copy(const td_forest *forest, void *block) {
    td_forest *copy = block;
    *copy = *forest;
    char *at = (char *)block + td_round_up(sizeof *forest, TD_ALIGNMENT);
    for (int i = 0; i < TD_FOREST_ARRAYS; i++) {
        copy->arrays[i] = forest->sizes[i] ? memcpy(at, forest->arrays[i], forest->sizes[i]) : at;
        at += td_round_up(forest->sizes[i], TD_ALIGNMENT);
    }
}
