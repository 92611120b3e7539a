#include "kernels/trees.h"

#include <math.h>

static uint32_t rank_of(const td_cuts *cuts, const float *table, float x) {
    uint32_t at = 0;
    for (uint32_t level = 0; level < cuts->level_count; level++) {
        const float *values = table + cuts->levels[level];
        at *= TD_CUT_FANOUT;
        for (uint32_t half = TD_CUT_FANOUT / 2; half; half /= 2)
            at += values[at + half - 1] < x ? half : 0;
    }
    return fabsf(x) > cuts->zero ? at + 1 : 0;
}

static void rank(const td_cuts *cuts, size_t count, const float *table, const float *x,
                 size_t width, size_t rows, uint32_t *ranks) {
    for (size_t f = 0; f < count; f++)
        for (size_t r = 0; r < rows; r++)
            *ranks++ = rank_of(&cuts[f], table, x[r * width + cuts[f].feature]);
}

/* The trees of a group take their steps in turn, with no branch, so that their loads overlap. */
static inline __attribute__((always_inline)) void walk_group(const td_walk *walk, size_t first,
                                                             const uint32_t *keys, bool has_sets,
                                                             uint32_t *leaves) {
    const td_walk_node *nodes = walk->nodes;
    uint32_t at[TD_WALK_GROUP], shift = walk->shift;
#pragma GCC unroll 8
    for (size_t t = 0; t < TD_WALK_GROUP; t++)
        at[t] = (uint32_t)(first + t);
    for (uint32_t left = walk->depths[first / TD_WALK_GROUP]; left; left--) {
        uint32_t tests = 0;
#pragma GCC unroll 8
        for (size_t t = 0; t < TD_WALK_GROUP; t++) {
            uint32_t test = nodes[at[t]].test, key = keys[test >> shift], side = key > test;
            if (has_sets) {
                uint32_t is_set = test > walk->last_ordered, bit = (key + test) & -is_set;
                side = (side & ~is_set) | (walk->sets[bit / 32] >> bit % 32 & is_set);
            }
            at[t] = nodes[at[t]].next + side;
            tests |= test;
        }
        if (!(tests >> shift))
            break;
    }
#pragma GCC unroll 8
    for (size_t t = 0; t < TD_WALK_GROUP; t++)
        leaves[t] = nodes[at[t]].test;
}

void td_walk_trees(const td_walk *walk, size_t first, size_t count, const uint32_t *keys,
                   uint32_t *leaves) {
    for (size_t t = 0; t < count; t += TD_WALK_GROUP) {
        if (walk->sets)
            walk_group(walk, first + t, keys, true, leaves + t);
        else
            walk_group(walk, first + t, keys, false, leaves + t);
    }
}

static void narrow(const uint32_t *ranks, int32_t offset, int8_t missing, int8_t *bytes) {
    for (size_t r = 0; r < TD_SCAN_ROWS; r++)
        bytes[r] =
            (int8_t)(ranks[r] ? TD_CLAMP((int32_t)ranks[r] - offset, INT8_MIN, INT8_MAX) : missing);
}

static void scan(const td_scan_node *nodes, size_t count, const int8_t *restrict bytes,
                 uint8_t *restrict leaves) {
    for (size_t r = 0; r < TD_SCAN_ROWS; r++)
        leaves[r] = 0;
    for (size_t n = 0; n < count; n++) {
        const int8_t *column = bytes + nodes[n].column;
        int8_t threshold = (int8_t)nodes[n].threshold;
        uint8_t first = (uint8_t)nodes[n].first, second = (uint8_t)nodes[n].second;
        for (size_t r = 0; r < TD_SCAN_ROWS; r++)
            leaves[r] = (leaves[r] == first) & (column[r] > threshold) ? second : leaves[r];
    }
}

const td_trees_kernels td_trees_c = {rank, narrow, scan};
