/* Float products with few columns. A vector holds two steps of the depth for half as many columns,
 * and its neighbouring lanes are added at the end. So half a vector of columns leaves no lane idle,
 * and each load of x serves twice the products. */
#include "kernels/gemm_thin.h"

#include "kernels/vector/gemm_tile.h"

enum { HALF = TD_LANES / 2, THIN_PANEL = MAX_VECTORS * HALF, PAIR_BYTES = 2 * sizeof(float) };

typedef uint64_t vq __attribute__((vector_size(TD_VECTOR_BYTES)));

/* What follows a segment of odd length may not be finite, so a weight of 0 is not enough. */
TD_INLINE void add_pair(const uint8_t *const *x, size_t k, const uint8_t *weights, tile shape,
                        bool is_whole, tile_sums sums) {
    vi factors[MAX_VECTORS];
    EACH_VECTOR(v) factors[v] = vi_load(weights + v * TD_VECTOR_BYTES);
    EACH_ROW(r) {
        uint64_t pair;
        memcpy(&pair, x[r] + k, sizeof pair);
        vq repeated = pair - (vq){0};
        if (!is_whole)
            repeated &= UINT32_MAX;
        EACH_VECTOR(v) sums[r][v] = vi_dot_reals(sums[r][v], (vi)repeated, factors[v]);
    }
}

TD_INLINE void accumulate(const td_gemm *gemm, const panel *at, size_t row, tile shape,
                          tile_sums sums) {
    const uint8_t *x[MAX_ROWS], *weights = at->weights;
    if (gemm->x_offsets) {
        EACH_ROW(r) x[r] = gemm->x + gemm->x_offsets[row + r];
    } else {
        EACH_ROW(r) x[r] = gemm->x + (row + r) * gemm->x_stride;
    }
    EACH_ROW(r) EACH_VECTOR(v) sums[r][v] = (vi){0};
    const size_t step = shape.vectors * TD_VECTOR_BYTES;
    const size_t *segment = gemm->segments, *last = segment + gemm->segment_count - 1;
    do {
        size_t k = *segment, end = k + gemm->segment_bytes / PAIR_BYTES * PAIR_BYTES;
        do {
            add_pair(x, k, weights, shape, true, sums);
            weights += step;
        } while ((k += PAIR_BYTES) < end);
        if (gemm->segment_bytes % PAIR_BYTES) {
            add_pair(x, k, weights, shape, false, sums);
            weights += step;
        }
    } while (segment++ != last);
    EACH_ROW(r) EACH_VECTOR(v) sums[r][v] = vi_settled(sums[r][v]);
}

/* Computes whole tiles from `row` on, and gives the first row that is left. */
TD_INLINE size_t multiply_tiles(const td_gemm *gemm, const panel *at, size_t row, tile paired) {
    tile shape = paired;
    shape.vectors = (paired.vectors + 1) / 2;
    for (; row + shape.rows <= gemm->rows; row += shape.rows) {
        tile_sums halves, sums;
        accumulate(gemm, at, row, paired, halves);
        start_sums(gemm, row, at->column, shape, sums);
        EACH_ROW(r) EACH_VECTOR(v) {
            vf low = (vf)halves[r][2 * v];
            vf high = (vf)halves[r][TD_MIN(2 * v + 1, paired.vectors - 1)];
            sums[r][v] = (vi)(vf_evens(low, high) + vf_odds(low, high) + (vf)sums[r][v]);
        }
        store_tile(gemm, at, row, shape, sums);
    }
    return row;
}

TD_INLINE void multiply_panel(const td_gemm *gemm, const panel *at, size_t vectors, bool is_fused) {
    const size_t rows = vectors == MAX_VECTORS ? 6 : MAX_ROWS;
    size_t row = multiply_tiles(gemm, at, 0, (tile){rows, vectors, 1, is_fused});
    row = multiply_tiles(gemm, at, row, (tile){4, vectors, 1, is_fused});
    multiply_tiles(gemm, at, row, (tile){1, vectors, 1, is_fused});
}

TD_INLINE void multiply(const td_gemm *job, bool is_fused) {
    const td_gemm gemm = *job; /* A copy, which stores to y cannot change. */
    size_t words = td_round_up(td_gemm_words(&gemm), 2) * gemm.segment_count;
    for (size_t column = gemm.first; column < gemm.end; column += THIN_PANEL) {
        panel at = {.weights = (const uint8_t *)gemm.weights + sizeof(float) * column * words,
                    .column = column,
                    .count = TD_MIN(THIN_PANEL, gemm.end - column),
                    .y = (uint8_t *)gemm.y + sizeof(float) * (column - gemm.first)};
        size_t vectors = td_divide_up(at.count, HALF);
        if (vectors == 1)
            multiply_panel(&gemm, &at, 1, is_fused);
        else if (vectors == MAX_VECTORS || MAX_VECTORS == 2)
            multiply_panel(&gemm, &at, MAX_VECTORS, is_fused);
        else if (vectors == 2)
            multiply_panel(&gemm, &at, 2, is_fused);
        else
            multiply_panel(&gemm, &at, MAX_VECTORS - 1, is_fused);
    }
}

__attribute__((noinline)) static void multiply_plain(const td_gemm *gemm) {
    multiply(gemm, false);
}

__attribute__((noinline)) static void multiply_fused(const td_gemm *gemm) {
    multiply(gemm, true);
}

static void multiply_reals(const td_gemm *gemm) {
    (td_is_fused(gemm->fused) ? multiply_fused : multiply_plain)(gemm);
}

const td_gemm_kernels TD_JOIN_TIER(gemm_thin, TD_THIS_TIER) = {
    .lanes = HALF,
    .panel = THIN_PANEL,
    .real = multiply_reals,
    .pairs_words = true,
};
