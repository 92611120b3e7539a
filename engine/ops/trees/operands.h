/* The inputs of TREE_ENSEMBLE, as readers write them. docs/trees.md describes them too. */
#ifndef TD_ENGINE_OPS_TREES_OPERANDS_H
#define TD_ENGINE_OPS_TREES_OPERANDS_H

#include <stdint.h>

enum td_ensemble_operand {
    TD_ENSEMBLE_INPUT,
    TD_ENSEMBLE_TREES,   /* INT32 [trees, 2]: td_tree. */
    TD_ENSEMBLE_SPLITS,  /* INT32 [splits, 6]: td_split. */
    TD_ENSEMBLE_NUMBERS, /* FP64: thresholds and the members of sets. */
    TD_ENSEMBLE_LEAVES,  /* FP64 [leaves, width]. */
    TD_ENSEMBLE_BASE,    /* FP64 [outputs]. */
    TD_ENSEMBLE_OPERANDS,
};

/* A root or a child is the index of a split, or else ~N for leaf N. */
typedef struct td_tree {
    int32_t root;
    int32_t output; /* The first of the `width` that its leaves vote for. */
} td_tree;

/* With no flags, a row goes left if x <= threshold, and right if x is NaN. */
enum td_split_flags {
    TD_SPLIT_STRICT = 1 << 0,          /* Left if x < threshold. */
    TD_SPLIT_SET = 1 << 1,             /* Left if x is one of the numbers. */
    TD_SPLIT_MISSING_LEFT = 1 << 2,    /* Left if x is missing. */
    TD_SPLIT_ZERO_IS_MISSING = 1 << 3, /* So are magnitudes up to the attribute "zero". */
    TD_SPLIT_ALL_FLAGS = (1 << 4) - 1,
};

typedef struct td_split {
    int32_t feature, flags, left, right;
    int32_t first, count; /* Its numbers: one, unless it is for a set. */
} td_split;

#endif
