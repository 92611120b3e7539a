/* The loops of a matrix product. The file that includes this defines its step,
 * TD_GEMM_DOT(sum, x, weights, values), as vi_dot is. */
#ifndef TD_KERNELS_VECTOR_GEMM_LOOPS_H
#define TD_KERNELS_VECTOR_GEMM_LOOPS_H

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
            EACH_VECTOR(v) factors[v] = TD_GEMM_LOAD_WEIGHTS(weights + v * WEIGHT_VECTOR_BYTES);
            weights += at->weight_step;
            if (fetches) {
                fetch(ahead);
                ahead += LINE_BYTES;
            }
            EACH_ROW(r) {
                int32_t word;
                memcpy(&word, x[r] + k, sizeof word);
                vi repeated = vi_splat(word);
                EACH_VECTOR(v)
                sums[r][v] = TD_GEMM_DOT(sums[r][v], repeated, factors[v], shape.values);
            }
        } while ((k += 4) < end);
    } while (segment++ != last);
    EACH_ROW(r) EACH_VECTOR(v) sums[r][v] = vi_settled(sums[r][v]);
}

/* Computes whole tiles from `row` on, and gives the first row that is left. */
TD_INLINE size_t multiply_tiles(const td_gemm *gemm, const panel *at, size_t row, tile shape) {
    for (; row + shape.rows <= gemm->rows; row += shape.rows) {
        tile_sums sums;
        if (shape.is_fused)
            fetch_destination(gemm, at->y + row * gemm->y_stride, shape);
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
        values == 1 && gemm->weight_stride ? gemm->weight_stride : vectors * WEIGHT_VECTOR_BYTES;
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

#endif
