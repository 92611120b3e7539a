#include "kernels/gemm.h"

#include "kernels/vector/gemm_tile.h"

TD_INLINE void accumulate(const td_gemm *gemm, const panel *at, size_t row, tile shape,
                          tile_sums sums) {
    const uint8_t *x[MAX_ROWS], *weights = at->weights;
    if (gemm->x_offsets) {
        EACH_ROW(r) x[r] = gemm->x + gemm->x_offsets[row + r];
    } else {
        EACH_ROW(r) x[r] = gemm->x + (row + r) * gemm->x_stride;
    }
    /* Weights come from memory, so while one panel is in use its tiles fetch the next, a line for
     * each word. */
    const bool fetches = shape.rows > 4 && shape.vectors == MAX_VECTORS;
    uintptr_t ahead =
        (uintptr_t)weights + at->words * (WORD_LINES + row / shape.rows % WORD_LINES) * LINE_BYTES;
    const size_t *segment = gemm->segments, *last = segment + gemm->segment_count - 1;
    do {
        size_t k = *segment, end = k + gemm->segment_bytes;
        do {
            vi factors[MAX_VECTORS];
            EACH_VECTOR(v) factors[v] = vi_load(weights + v * TD_VECTOR_BYTES);
            weights += at->weight_step;
            if (fetches) {
                fetch(ahead);
                ahead += LINE_BYTES;
            }
            EACH_ROW(r) {
                int32_t word;
                memcpy(&word, x[r] + k, sizeof word);
                vi repeated = vi_splat(word);
                EACH_VECTOR(v) sums[r][v] = vi_dot(sums[r][v], repeated, factors[v], shape.values);
            }
        } while ((k += 4) < end);
    } while (segment++ != last);
    EACH_ROW(r) EACH_VECTOR(v) sums[r][v] = vi_settled(sums[r][v]);
}

/* Computes whole tiles from `row` on, and gives the first row that is left. */
TD_INLINE size_t multiply_tiles(const td_gemm *gemm, const panel *at, size_t row, tile shape) {
    for (; row + shape.rows <= gemm->rows; row += shape.rows) {
        tile_sums sums;
        start_sums(gemm, row, at->column, shape, sums);
        accumulate(gemm, at, row, shape, sums);
        store_tile(gemm, at, row, shape, sums);
    }
    return row;
}

TD_INLINE void multiply_panel(const td_gemm *gemm, panel at, size_t vectors, size_t values,
                              bool is_fused) {
    const size_t rows = vectors == MAX_VECTORS ? 6 : MAX_ROWS;
    at.weight_step =
        values == 1 && gemm->weight_stride ? gemm->weight_stride : vectors * TD_VECTOR_BYTES;
    size_t row = multiply_tiles(gemm, &at, 0, (tile){rows, vectors, values, is_fused});
    row = multiply_tiles(gemm, &at, row, (tile){4, vectors, values, is_fused});
    row = multiply_tiles(gemm, &at, row, (tile){2, vectors, values, is_fused});
    multiply_tiles(gemm, &at, row, (tile){1, vectors, values, is_fused});
}

TD_INLINE void multiply(const td_gemm *gemm, size_t values, bool is_fused) {
    for (size_t column = gemm->first; column < gemm->end; column += PANEL) {
        panel at = panel_at(gemm, column, values);
        size_t vectors = td_divide_up(at.count, TD_LANES);
        if (vectors == 1)
            multiply_panel(gemm, at, 1, values, is_fused);
        else if (vectors == MAX_VECTORS || MAX_VECTORS == 2)
            multiply_panel(gemm, at, MAX_VECTORS, values, is_fused);
        else if (vectors == 2)
            multiply_panel(gemm, at, 2, values, is_fused);
        else
            multiply_panel(gemm, at, MAX_VECTORS - 1, values, is_fused);
    }
}

__attribute__((noinline)) static void multiply_plain(const td_gemm *gemm) {
    multiply(gemm, 1, false);
}

__attribute__((noinline)) static void multiply_fused(const td_gemm *gemm) {
    multiply(gemm, 1, true);
}

static void multiply_reals(const td_gemm *gemm) {
    (td_is_fused(gemm->fused) ? multiply_fused : multiply_plain)(gemm);
}

static void multiply_integers(const td_gemm *gemm) {
    multiply(gemm, INTEGER_VALUES, false);
}

#if TD_HAS_QUADS
/* Four rows' sums, each spread over a quarter of the lanes. Rows past the last repeat it. */
TD_INLINE vi sum_four_rows(const td_gemm *gemm, size_t row, size_t whole, vi tail) {
    const tile shape = {.rows = 4};
    const uint8_t *x[4];
    vi sums[4] = {0}, ones = (vi)vb_splat(1);
    EACH_ROW(r) x[r] = td_gemm_row(gemm, TD_MIN(row + r, gemm->rows - 1));
    for (size_t segment = 0; segment < gemm->segment_count; segment++) {
        size_t at = gemm->segments[segment];
        for (size_t end = at + whole; at < end; at += TD_VECTOR_BYTES)
            EACH_ROW(r) sums[r] = vi_dot_quads(sums[r], vi_load(x[r] + at), ones);
        EACH_ROW(r) sums[r] = vi_dot_quads(sums[r], vi_load(x[r] + at), tail);
    }
    return vi_add_neighbours(vi_add_neighbours(sums[0], sums[1]),
                             vi_add_neighbours(sums[2], sums[3]));
}

static void row_sums(const td_gemm *gemm, int32_t *sums) {
    size_t whole = (gemm->segment_bytes - 1) / TD_VECTOR_BYTES * TD_VECTOR_BYTES;
    uint8_t tail[TD_VECTOR_BYTES] = {0};
    memset(tail, 1, gemm->segment_bytes - whole);
    for (size_t row = 0; row < gemm->rows; row += TD_LANES) {
        vi parts[TD_LANES / 4];
        TD_UNROLL
        for (size_t i = 0; i < TD_LANES / 4; i++)
            parts[i] = row + 4 * i < gemm->rows
                           ? sum_four_rows(gemm, row + 4 * i, whole, vi_load(tail))
                           : (vi){0};
        TD_UNROLL
        for (size_t count = TD_LANES / 8; count > 0; count /= 2)
            for (size_t i = 0; i < count; i++)
                parts[i] = vi_add_neighbours(parts[2 * i], parts[2 * i + 1]);
        vi_store_part(sums + row, parts[0], TD_MIN(TD_LANES, gemm->rows - row));
    }
}
#endif

#ifdef TD_HAS_SMALL_QUADS
static void multiply_small_quads(const td_gemm *gemm) {
    multiply(gemm, 4, false);
}

static const td_gemm_kernels small_quads = {
    .lanes = TD_LANES,
    .panel = PANEL,
    .dot = TD_DOT_UNSIGNED_QUADS,
    .integer = multiply_small_quads,
};
#endif

TD_TIER_KERNELS(gemm) = {
    .lanes = TD_LANES,
    .panel = PANEL,
    .dot = TD_THIS_DOT,
    .real = multiply_reals,
    .integer = multiply_integers,
#if TD_HAS_QUADS
    .row_sums = row_sums,
#endif
#ifdef TD_HAS_SMALL_QUADS
    .for_small_weights = &small_quads,
#endif
};
