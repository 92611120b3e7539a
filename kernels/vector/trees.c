#include "kernels/trees.h"

#include <math.h>

#include "kernels/vector/simd.h"

typedef int8_t vc __attribute__((vector_size(TD_VECTOR_BYTES)));

TD_INLINE uint32_t count_below(const float *values, vf x) {
    uint32_t bits = 0;
    TD_UNROLL
    for (int i = 0; i < TD_CUT_FANOUT; i += TD_LANES)
        bits |= vi_mask_bits(vf_load(values + i) < x) << i;
    return (uint32_t)__builtin_popcount(bits);
}

TD_INLINE void rank_feature(const td_cuts *cuts, uint32_t level_count, const float *table,
                            const float *x, size_t width, size_t rows, uint32_t *restrict ranks) {
    for (size_t r = 0; r < rows; r++) {
        float value = x[r * width + cuts->feature];
        uint32_t at = 0;
        for (uint32_t level = 0; level < level_count; level++) {
            at *= TD_CUT_FANOUT;
            at += count_below(table + cuts->levels[level] + at, vf_splat(value));
        }
        ranks[r] = (at + 1) & -(uint32_t)(fabsf(value) > cuts->zero);
    }
}

/* Boosters bin a feature into at most 256 values by default, which makes two levels. */
static void rank(const td_cuts *cuts, size_t count, const float *table, const float *x,
                 size_t width, size_t rows, uint32_t *ranks) {
    for (size_t f = 0; f < count; f++, ranks += rows) {
        if (cuts[f].level_count == 2)
            rank_feature(&cuts[f], 2, table, x, width, rows, ranks);
        else
            rank_feature(&cuts[f], cuts[f].level_count, table, x, width, rows, ranks);
    }
}

static void narrow(const uint32_t *ranks, int32_t offset, int8_t missing, int8_t *bytes) {
    for (size_t r = 0; r < TD_SCAN_ROWS; r += TD_VECTOR_BYTES) {
        vi parts[4];
        TD_UNROLL
        for (size_t i = 0; i < 4; i++) {
            vi rank = vi_load(ranks + r + i * TD_LANES);
            parts[i] = vi_select(rank == 0, vi_splat(missing), rank - offset);
        }
        vb_store(bytes + r,
                 vs_pack_i8(vi_pack_i16(parts[0], parts[1]), vi_pack_i16(parts[2], parts[3])));
    }
}

static void scan(const td_scan_node *nodes, size_t count, const int8_t *bytes, uint8_t *leaves) {
    enum { VECTORS = TD_SCAN_ROWS / TD_VECTOR_BYTES };
    vb at[VECTORS] = {0};
    for (const td_scan_node *node = nodes; node < nodes + count; node++) {
        const int8_t *column = bytes + node->column;
        vc threshold = (vc)vi_splat((int32_t)node->threshold);
        vb first = (vb)vi_splat((int32_t)node->first), second = (vb)vi_splat((int32_t)node->second);
        TD_UNROLL
        for (size_t v = 0; v < VECTORS; v++) {
            vc goes_right = (vc)vb_load(column + v * TD_VECTOR_BYTES) > threshold;
            at[v] = vb_select((vb)(goes_right & (at[v] == first)), second, at[v]);
        }
    }
    TD_UNROLL
    for (size_t v = 0; v < VECTORS; v++)
        vb_store(leaves + v * TD_VECTOR_BYTES, at[v]);
}

TD_TIER_KERNELS(trees) = {rank, narrow, scan};
