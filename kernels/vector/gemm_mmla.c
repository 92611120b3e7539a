/* Products on BFMMLA and SMMLA, which multiply two rows by two columns over a depth of two words.
 * A vector of sums is such a square, row by row. */
#include "kernels/reduced.h"

#ifdef __aarch64__
#include "kernels/vector/gemm_tile.h"

enum { PAIR_BYTES = 8, TILE_ROWS = 6 };

typedef vi squares[TILE_ROWS / 2][2 * MAX_VECTORS];

#define EACH_ROW_PAIR(r) TD_UNROLL for (size_t r = 0; 2 * (r) < shape.rows; (r)++)
#define EACH_COLUMN_PAIR(c) TD_UNROLL for (size_t c = 0; (c) < 2 * shape.vectors; (c)++)

TD_INLINE vi add_square(vi sums, vi rows, vi columns, tile shape) {
    if (shape.values == 1)
        __asm__("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(rows), "w"(columns));
    else
        __asm__("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(columns));
    return sums;
}

/* A row that has no partner is paired with itself. */
TD_INLINE void accumulate(const td_gemm *gemm, const panel *at, size_t row, tile shape,
                          squares sums) {
    const uint8_t *x[TILE_ROWS], *weights = at->weights;
    EACH_ROW(r) x[r] = td_gemm_row(gemm, row + r);
    EACH_ROW_PAIR(r) EACH_COLUMN_PAIR(c) sums[r][c] = (vi){0};
    const size_t *segment = gemm->segments, *last = segment + gemm->segment_count - 1;
    do {
        size_t k = *segment, end = k + gemm->segment_bytes;
        do {
            vi rows[TILE_ROWS / 2];
            EACH_ROW_PAIR(r) {
                rows[r] = (vi)vcombine_u8(vld1_u8(x[2 * r] + k),
                                          vld1_u8(x[TD_MIN(2 * r + 1, shape.rows - 1)] + k));
            }
            EACH_COLUMN_PAIR(c) {
                vi columns = vi_load(weights + c * TD_VECTOR_BYTES);
                EACH_ROW_PAIR(r) sums[r][c] = add_square(sums[r][c], rows[r], columns, shape);
            }
            weights += 2 * shape.vectors * TD_VECTOR_BYTES;
        } while ((k += PAIR_BYTES) < end);
    } while (segment++ != last);
    EACH_ROW_PAIR(r) EACH_COLUMN_PAIR(c) sums[r][c] = vi_settled(sums[r][c]);
}

/* Computes whole tiles from `row` on, and gives the first row that is left. */
TD_INLINE size_t multiply_tiles(const td_gemm *gemm, const panel *at, size_t row, tile shape) {
    for (; row + shape.rows <= gemm->rows; row += shape.rows) {
        squares products;
        tile_sums sums;
        accumulate(gemm, at, row, shape, products);
        start_sums(gemm, row, at->column, shape, sums);
        EACH_ROW(r) EACH_VECTOR(v) {
            uint64x2_t left = (uint64x2_t)products[r / 2][2 * v];
            uint64x2_t right = (uint64x2_t)products[r / 2][2 * v + 1];
            vi terms = (vi)(r % 2 ? vzip2q_u64(left, right) : vzip1q_u64(left, right));
            sums[r][v] = add_sums(sums[r][v], terms, shape);
        }
        store_tile(gemm, at, row, shape, sums);
    }
    return row;
}

TD_INLINE void multiply_panel(const td_gemm *gemm, const panel *at, size_t vectors, size_t values) {
    size_t row = multiply_tiles(gemm, at, 0, (tile){TILE_ROWS, vectors, values, values == 1});
    row = multiply_tiles(gemm, at, row, (tile){2, vectors, values, values == 1});
    multiply_tiles(gemm, at, row, (tile){1, vectors, values, values == 1});
}

TD_INLINE void multiply(const td_gemm *gemm, size_t values) {
    for (size_t column = gemm->first; column < gemm->end; column += PANEL) {
        panel at = panel_at(gemm, column, values);
        size_t vectors = td_divide_up(at.count, TD_LANES);
        if (vectors == 1)
            multiply_panel(gemm, &at, 1, values);
        else if (vectors == 2)
            multiply_panel(gemm, &at, 2, values);
        else if (vectors == 3)
            multiply_panel(gemm, &at, 3, values);
        else
            multiply_panel(gemm, &at, 4, values);
    }
}

static void multiply_bfloats(const td_gemm *gemm) {
    multiply(gemm, 1);
}

static void multiply_bytes(const td_gemm *gemm) {
    multiply(gemm, 4);
}

const td_gemm_kernels td_gemm_bfmmla = {
    .lanes = TD_LANES,
    .panel = PANEL,
    .real = multiply_bfloats,
    .pairs_words = true,
};

const td_gemm_kernels td_gemm_smmla = {
    .lanes = TD_LANES,
    .panel = PANEL,
    .dot = TD_DOT_SIGNED_QUADS,
    .integer = multiply_bytes,
    .pairs_words = true,
};
#endif
