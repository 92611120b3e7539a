#include <math.h>
#include <string.h>

#include "kernels/trees.h"
#include "tests/kernels/check.h"

enum { TREES = 64, COLUMNS = 120, SHIFT = 16, RANKS = 256, SET_BITS = 1024 };

/* Thresholds 0, 1, 2 and so on below `count`, which is less than 4096. */
static const float *make_cuts(size_t count, td_cuts *cuts) {
    enum { ROOM = 4096 };
    float *table = check_output(sizeof(float) * 3 * ROOM);
    cuts->level_count = count < 16 ? 1 : count < 256 ? 2 : 3;
    for (uint32_t level = 0; level < cuts->level_count; level++) {
        size_t step = (size_t)1 << 4 * (cuts->level_count - 1 - level);
        cuts->levels[level] = level * ROOM;
        for (size_t i = 0, last = step - 1; i < ROOM; i++, last += step)
            table[cuts->levels[level] + i] = last < count ? (float)last : INFINITY;
    }
    return table;
}

static void compare_ranks(const td_trees_kernels *kernels) {
    size_t count = check_size(600), rows = check_size(40);
    td_cuts cuts = {.feature = 1, .zero = check_int(0, 1) ? -1 : 0.5f};
    const float *table = make_cuts(count, &cuts);
    float *x = check_reals(2 * rows, -2, (float)count + 1);
    uint32_t *expected = check_output(rows * sizeof *expected);
    for (size_t r = 0; r < rows; r++) {
        float *at = &x[2 * r + 1];
        const float choices[] = {*at, *at, floorf(*at), NAN, INFINITY, -INFINITY, -0.0f};
        *at = choices[check_int(0, TD_COUNT_OF(choices) - 1)];
        expected[r] =
            fabsf(*at) > cuts.zero ? 1 + (uint32_t)TD_CLAMP(ceilf(*at), 0, (float)count) : 0;
    }
    for (int twin = 0; twin < 2; twin++) {
        uint32_t *actual = check_output(rows * sizeof *actual);
        (twin ? &td_trees_c : kernels)->rank(&cuts, 1, table, x, 2, rows, actual);
        check_same(expected, actual, rows * sizeof *actual, "rank among %zu", count);
    }
}

/* Full trees if `stop_odds` is 0. With sets, the last column is for them. */
static td_walk make_walk(uint32_t trees, uint32_t depth, int stop_odds, bool has_sets) {
    td_walk_node *nodes = check_output(sizeof *nodes * trees * ((size_t)2 << depth));
    uint32_t *depths = check_output(sizeof *depths * trees), end = trees;
    for (uint32_t level = 0, at = 0; level <= depth; level++) {
        for (uint32_t level_end = end; at < level_end; at++) {
            uint32_t low = (uint32_t)check_int(0, RANKS - 1);
            bool is_leaf = level == depth || (stop_odds && !check_int(0, stop_odds));
            nodes[at] =
                is_leaf ? (td_walk_node){low, at}
                        : (td_walk_node){(uint32_t)check_int(1, COLUMNS - 1) << SHIFT | low, end};
            end += is_leaf ? 0 : 2;
        }
    }
    for (uint32_t t = 0; t < trees; t++)
        depths[t] = depth;
    return (td_walk){nodes, depths, has_sets ? check_bytes(SET_BITS / 8) : NULL, SHIFT,
                     has_sets ? ((COLUMNS - 1) << SHIFT) - 1 : UINT32_MAX};
}

static const uint32_t *make_keys(bool has_sets) {
    uint32_t *keys = check_output(COLUMNS * sizeof *keys);
    for (uint32_t c = 0; c < COLUMNS; c++)
        keys[c] = c ? c << SHIFT | (uint32_t)check_int(0, RANKS) : 0;
    if (has_sets)
        keys[COLUMNS - 1] = (uint32_t)check_int(0, SET_BITS - RANKS) - ((COLUMNS - 1) << SHIFT);
    return keys;
}

static uint32_t plain_walk(const td_walk *walk, uint32_t at, const uint32_t *keys) {
    for (uint32_t test; (test = walk->nodes[at].test) >> SHIFT;) {
        uint32_t key = keys[test >> SHIFT], bit = key + test;
        at = walk->nodes[at].next +
             (test > walk->last_ordered ? walk->sets[bit / 32] >> bit % 32 & 1 : key > test);
    }
    return walk->nodes[at].test;
}

static void compare_walks(const td_trees_kernels *kernels) {
    (void)kernels;
    uint32_t count = TD_WALK_GROUP * (uint32_t)check_int(1, TREES / TD_WALK_GROUP);
    bool has_sets = check_int(0, 1);
    td_walk walk =
        make_walk(TD_WALK_GROUP + count, (uint32_t)check_int(0, 5), check_int(0, 3), has_sets);
    const uint32_t *keys = make_keys(has_sets);
    uint32_t expected[TREES], *actual = check_output(count * sizeof *actual);
    for (uint32_t t = 0; t < count; t++)
        expected[t] = plain_walk(&walk, TD_WALK_GROUP + t, keys);
    td_walk_trees(&walk, TD_WALK_GROUP, count, keys, actual);
    check_same(expected, actual, count * sizeof *actual, "walk of %u", count);
}

static void compare_narrowing(const td_trees_kernels *kernels) {
    uint32_t ranks[TD_SCAN_ROWS];
    int32_t offset = check_int(0, 1) ? 128 : check_int(0, 100000);
    for (size_t r = 0; r < TD_SCAN_ROWS; r++)
        ranks[r] = check_int(0, 5) ? (uint32_t)check_int(0, 2 * offset + 9) : 0;
    int8_t missing = check_int(0, 1) ? INT8_MIN : INT8_MAX, expected[TD_SCAN_ROWS];
    int8_t *actual = check_output(TD_SCAN_ROWS);
    td_trees_c.narrow(ranks, offset, missing, expected);
    kernels->narrow(ranks, offset, missing, actual);
    check_same(expected, actual, TD_SCAN_ROWS, "narrow by %d", offset);
}

/* The tree over leaves `first` up to `end`. Gives the end of its nodes. */
static td_scan_node *make_scan(td_scan_node *node, int32_t first, int32_t end) {
    if (end - first < 2)
        return node;
    const uint32_t bytes = 0x01010101;
    int32_t second = check_int(first + 1, end - 1);
    *node = (td_scan_node){(uint32_t)check_int(0, COLUMNS - 1) * TD_SCAN_ROWS,
                           (uint32_t)check_int(0, 255) * bytes, (uint32_t)first * bytes,
                           (uint32_t)second * bytes};
    return make_scan(make_scan(node + 1, first, second), second, end);
}

static void compare_scans(const td_trees_kernels *kernels) {
    td_scan_node nodes[TD_SCAN_LEAVES];
    size_t count = (size_t)(make_scan(nodes, 0, (int32_t)check_size(TD_SCAN_LEAVES)) - nodes);
    const int8_t *bytes = check_bytes((size_t)COLUMNS * TD_SCAN_ROWS);
    uint8_t expected[TD_SCAN_ROWS], *actual = check_output(TD_SCAN_ROWS);
    td_trees_c.scan(nodes, count, bytes, expected);
    kernels->scan(nodes, count, bytes, actual);
    check_same(expected, actual, TD_SCAN_ROWS, "scan of %zu", count);
}

static void compare(td_tier tier) {
    void (*const parts[])(const td_trees_kernels *) = {compare_ranks, compare_walks,
                                                       compare_narrowing, compare_scans};
    parts[check_int(0, TD_COUNT_OF(parts) - 1)](td_trees_for(tier));
}

static void time_all(td_tier tier) {
    enum { DEPTH = 7, LEAVES = 1 << DEPTH };
    const td_trees_kernels *kernels = td_trees_for(tier);
    td_cuts cuts = {.zero = -1};
    const float *table = make_cuts(RANKS - 1, &cuts), *x = check_reals(TD_SCAN_ROWS, 0, RANKS);
    uint32_t *ranks = check_output(TD_SCAN_ROWS * sizeof *ranks);
    CHECK_TIME("rank among 255", TD_SCAN_ROWS,
               kernels->rank(&cuts, 1, table, x, 1, TD_SCAN_ROWS, ranks));
    int8_t *bytes = check_bytes((size_t)COLUMNS * TD_SCAN_ROWS);
    CHECK_TIME("narrow", TD_SCAN_ROWS, kernels->narrow(ranks, 128, INT8_MIN, bytes));

    td_walk walk = make_walk(TREES, DEPTH, 0, false);
    const uint32_t *keys = make_keys(false);
    CHECK_TIME("walk to depth 7", TREES * DEPTH, td_walk_trees(&walk, 0, TREES, keys, ranks));
    td_scan_node nodes[LEAVES];
    make_scan(nodes, 0, LEAVES);
    uint8_t *leaves = check_output(TD_SCAN_ROWS);
    CHECK_TIME("scan to depth 7", TD_SCAN_ROWS * DEPTH,
               kernels->scan(nodes, LEAVES - 1, bytes, leaves));
}

CHECK_FAMILY(trees, compare, time_all)
