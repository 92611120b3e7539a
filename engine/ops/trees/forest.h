/* Trees in the forms that kernels/trees.h reads. Made by one thread, and then read by any.
 *
 * A scale is one way in which the trees read a feature: by its rank among thresholds, with or
 * without zero as missing, or as a member of sets. An ordered scale gives a row two keys, in one of
 * which a missing value is the lowest and in the other the highest. A scale for sets gives one. */
#ifndef TD_ENGINE_OPS_TREES_FOREST_H
#define TD_ENGINE_OPS_TREES_FOREST_H

#include "engine/ops/trees/outline.h"
#include "kernels/trees.h"

typedef struct td_scale {
    uint32_t feature;
    uint32_t first,
        count; /* Its thresholds or members in TD_FOREST_NUMBERS, distinct and rising. */
    /* For sets. Their bits come in runs of `set_count`: for a missing value, for each member, and
     * for any other value. */
    uint32_t first_bit, set_count;
    double zero; /* As in td_cuts. */
} td_scale;

/* The arguments of the kernel `narrow`, for one column of a scanned block. */
typedef struct td_byte_column {
    uint32_t scale;
    int32_t offset;
    int8_t missing;
} td_byte_column;

typedef struct td_packed_tree {
    uint32_t output, first_leaf;
    uint32_t first_scanned, scanned_count; /* Nodes; it has one more leaf. */
} td_packed_tree;

typedef enum td_forest_array {
    TD_FOREST_SCALES, /* The ordered ones come first. */
    TD_FOREST_NUMBERS,
    TD_FOREST_CUTS, /* This and the next are for an input of floats. */
    TD_FOREST_CUT_TABLE,
    TD_FOREST_TREES,
    TD_FOREST_BASE,
    TD_FOREST_NODES,
    TD_FOREST_DEPTHS,
    TD_FOREST_SETS,
    TD_FOREST_LEAVES,
    TD_FOREST_BYTE_COLUMNS, /* This and the rest are for scans. */
    TD_FOREST_SCAN_NODES,
    TD_FOREST_SCAN_LEAVES,
    TD_FOREST_ARRAYS,
} td_forest_array;

typedef struct td_forest {
    const void *arrays[TD_FOREST_ARRAYS];
    size_t sizes[TD_FOREST_ARRAYS]; /* In bytes. */
    size_t tree_count, width, scale_count, ordered_count, byte_column_count, least_features;
    uint32_t shift;
    uint64_t steps;       /* That walking one row takes at most. */
    size_t least_scanned; /* The fewest rows for which a scan is faster; SIZE_MAX for none. */
} td_forest;

/* The first column is the leaves'. */
static inline size_t td_scale_column(const td_forest *forest, size_t scale) {
    return 1 + scale + TD_MIN(scale, forest->ordered_count);
}

/* How many of `count` rising numbers are below `x`. */
static inline uint32_t td_count_below(const double *numbers, uint32_t count, double x) {
    uint32_t below = 0;
    for (; count > 1; count -= count / 2)
        below += numbers[below + count / 2 - 1] < x ? count / 2 : 0;
    return below + (count && numbers[below] < x);
}

/* Checks the source. The arrays are in `pool`, or are the source's own. */
td_status td_forest_pack(const td_forest_source *source, td_pool *pool, td_forest *forest,
                         td_error *error);

/* A copy in one block, which starts with the td_forest. */
size_t td_forest_block_bytes(const td_forest *forest);
void td_forest_copy(const td_forest *forest, void *block);

#endif
