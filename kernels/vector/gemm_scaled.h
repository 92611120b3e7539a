/* td_gemm_kernels.scaled. Its stores wait for memory while the next tile is summed, which those of
 * a separate output stage cannot. */
#ifndef TD_KERNELS_VECTOR_GEMM_SCALED_H
#define TD_KERNELS_VECTOR_GEMM_SCALED_H

#include "kernels/vector/gemm_loops.h"

TD_INLINE void scale_sums(const td_real_stage *stage, size_t row, size_t column, tile shape,
                          tile_sums sums) {
    EACH_VECTOR(v) {
        size_t at = column + v * TD_LANES;
        vu column_sums = (vu)vi_load(stage->column_sums + at);
        vf scales = vf_load(stage->column_scales + at), bias = vf_load(stage->bias + at);
        EACH_ROW(r) {
            size_t own = (row + r) * stage->row_step;
            vi sum = (vi)((vu)sums[r][v] - column_sums * (uint32_t)stage->row_zeros[own]);
            sums[r][v] = (vi)(vf_from_int(sum) * (stage->row_scales[own] * scales) + bias);
        }
    }
}

TD_INLINE size_t scale_tiles(const td_gemm *gemm, const td_real_stage *stage, const panel *at,
                             size_t row, size_t rows, size_t values) {
    const tile shape = {.rows = rows, .vectors = MAX_VECTORS, .values = values};
    for (; row + rows <= gemm->rows; row += rows) {
        tile_sums sums;
        uint8_t *y = at->y + row * gemm->y_stride;
        fetch_destination(gemm, y, shape);
        start_sums(gemm, row, at->column, shape, sums);
        accumulate(gemm, at, row, shape, sums);
        scale_sums(stage, row, at->column, shape, sums);
        store_fused(gemm, at, y, (tile){.rows = rows, .vectors = MAX_VECTORS, .values = 1}, sums);
    }
    return row;
}

TD_INLINE void multiply_and_scale(const td_gemm *gemm, const td_real_stage *stage, size_t values) {
    for (size_t column = gemm->first; column < gemm->end; column += PANEL) {
        panel at = panel_at(gemm, column, values);
        at.weight_step = (size_t)MAX_VECTORS * TD_VECTOR_BYTES;
        at.count = PANEL;
        size_t row = scale_tiles(gemm, stage, &at, 0, 6, values);
        row = scale_tiles(gemm, stage, &at, row, 4, values);
        row = scale_tiles(gemm, stage, &at, row, 2, values);
        scale_tiles(gemm, stage, &at, row, 1, values);
    }
}

#endif
