/* Finding the leaves that rows reach in decision trees.
 *
 * No tree looks at a number. Each value is first replaced by its rank among the thresholds of its
 * feature, so that every test compares integers, whatever the type of the input and wherever
 * missing values go. There are then two ways to the same leaves. A walk takes one row down many
 * trees side by side. A scan takes a block of rows, a byte each, past every node of a small tree.
 */
#ifndef TD_KERNELS_TREES_H
#define TD_KERNELS_TREES_H

#include "kernels/tier.h"

enum {
    TD_CUT_FANOUT = 16,
    TD_CUT_LEVELS = 8,
    TD_WALK_GROUP = 8,   /* Trees that share an entry of `depths`. */
    TD_SCAN_ROWS = 128,  /* In a block. */
    TD_SCAN_LEAVES = 256 /* The most in a tree. */
};

/* One feature's thresholds, as a search tree. The last level is the thresholds in rising order,
 * and each level before it has the last of every TD_CUT_FANOUT of the next. All end with
 * infinities, at least one in the last level, up to a multiple of TD_CUT_FANOUT. */
typedef struct td_cuts {
    uint32_t feature;
    float zero; /* Magnitudes up to this are missing, as NaN is. Negative if none are. */
    uint32_t level_count;
    uint32_t levels[TD_CUT_LEVELS]; /* Where each starts in the table. */
} td_cuts;

/* A row's `keys` have one for each column: the column's number above `shift` bits, and a rank in
 * them. A node's `test` is likewise a column and a threshold, and the row goes on to node
 * `next + (keys[test >> shift] > test)`.
 *
 * Column 0 is for leaves, and its key is 0: a leaf's `test` is its number, and `next` is itself.
 * A test above `last_ordered` is for a set, and adds bit `keys[test >> shift] + test` of `sets`. */
typedef struct td_walk_node {
    uint32_t test, next;
} td_walk_node;

typedef struct td_walk {
    const td_walk_node *nodes; /* Tree N starts at node N. Fewer than 2^30. */
    const uint32_t *depths;    /* The most tests on any path of each group. */
    const uint32_t *sets;      /* NULL if there are none. */
    uint32_t shift, last_ordered;
} td_walk;

/* A scanned tree lists its nodes parent first, then left, then right, and numbers its leaves from
 * the left. A row starts at leaf 0. If it is at `first`, the leftmost leaf under the node, and its
 * byte exceeds `threshold`, it moves to `second`, the leftmost under the right child. The last
 * three members hold one byte four times, which loads into every lane at no cost. */
typedef struct td_scan_node {
    uint32_t column; /* The offset of the block's TD_SCAN_ROWS signed bytes. */
    uint32_t threshold, first, second;
} td_scan_node;

/* Gives the leaf in each of `count` trees from `first` on; both are multiples of TD_WALK_GROUP.
 * All tiers share it: a step is three dependent loads, and AVX2's gathers take twice as long over
 * them as scalar code does. */
void td_walk_trees(const td_walk *walk, size_t first, size_t count, const uint32_t *keys,
                   uint32_t *leaves);

typedef struct td_trees_kernels {
    /* ranks[f * rows + r] is 0 if row r's value for cuts[f] is missing, and otherwise 1 more than
     * the number of thresholds below it. Rows of `x` have `width` values. */
    void (*rank)(const td_cuts *cuts, size_t count, const float *table, const float *x,
                 size_t width, size_t rows, uint32_t *ranks);
    /* A block's bytes: each rank less `offset`, clamped, or `missing` for rank 0. */
    void (*narrow)(const uint32_t *ranks, int32_t offset, int8_t missing, int8_t *bytes);
    /* Gives the leaf of each row of a block. */
    void (*scan)(const td_scan_node *nodes, size_t count, const int8_t *bytes, uint8_t *leaves);
} td_trees_kernels;

TD_DECLARE_KERNELS(trees);

#endif
