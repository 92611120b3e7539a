#include "kernels/amx.h"

#include "kernels/vector/gemm_tile.h"
#include "kernels/x86/tiles.h"

enum { TILE_WORDS = TD_AMX_ROW_BYTES / 4, BLOCK_ROWS = 2 * TD_AMX_ROWS };

/* Registers 0 to 3 hold a 2 by 2 square of sums, 4 and 5 its rows of x, 6 and 7 its weights. */
#define DOT(sums, x, weights)                                                                      \
    do {                                                                                           \
        if (shape.is_real)                                                                         \
            DOT_BFLOATS(sums, x, weights);                                                         \
        else                                                                                       \
            DOT_BYTES(sums, x, weights);                                                           \
    } while (0)

static void gather(const td_gemm *gemm, uint8_t flip, uint8_t *to) {
    const size_t length = 4 * td_gemm_words(gemm), count = gemm->segment_count;
    const size_t stride = td_amx_stride(length / 4 * count), rows = gemm->rows;
    const size_t *segments = gemm->segments;
    const size_t whole = (length - 1) / TD_VECTOR_BYTES * TD_VECTOR_BYTES;
    const vb flips = vb_splat(flip);
    const vb live = (vb)(vi_lane_numbers() < (int32_t)(length - whole) / 4);
    for (size_t row = 0; row < rows; row++, to += stride) {
        const uint8_t *x = td_gemm_row(gemm, row);
        uint8_t *run = to;
        for (size_t segment = 0; segment < count; segment++, run += length) {
            const uint8_t *from = x + segments[segment];
            for (size_t at = 0; at < whole; at += TD_VECTOR_BYTES)
                vb_store(run + at, vb_load(from + at) ^ flips);
            vb_store(run + whole, (vb_load(from + whole) ^ flips) & live);
        }
        /* What fills the last tile meets other columns' weights, so it must be 0. */
        if (count > 1)
            vb_store(run, (vb){0});
    }
}

/* A square is 1 or 2 tiles each way. */
typedef struct square {
    bool is_high, is_wide;
    bool is_real;
} square;

TD_INLINE void clear_square(square shape) {
    CLEAR(0);
    if (shape.is_wide)
        CLEAR(1);
    if (shape.is_high)
        CLEAR(2);
    if (shape.is_high && shape.is_wide)
        CLEAR(3);
}

TD_INLINE void add_to_square(square shape, const uint8_t *x, size_t x_stride,
                             const uint8_t *weights, size_t weight_step) {
    STREAM(4, x, x_stride);
    LOAD(6, weights, weight_step);
    DOT(0, 4, 6);
    if (shape.is_wide) {
        LOAD(7, weights + TD_VECTOR_BYTES, weight_step);
        DOT(1, 4, 7);
    }
    if (shape.is_high) {
        STREAM(5, x + TD_AMX_ROWS * x_stride, x_stride);
        DOT(2, 5, 6);
    }
    if (shape.is_high && shape.is_wide)
        DOT(3, 5, 7);
}

/* Sums wait here for the vector unit: two blocks of rows, used in turn. */
typedef vi waiting_sums[2 * BLOCK_ROWS][MAX_VECTORS];

TD_INLINE void store_square(square shape, waiting_sums to, size_t row, size_t vector) {
    row %= 2 * BLOCK_ROWS;
    STORE(0, &to[row][vector], sizeof *to);
    if (shape.is_wide)
        STORE(1, &to[row][vector + 1], sizeof *to);
    if (shape.is_high)
        STORE(2, &to[row + TD_AMX_ROWS][vector], sizeof *to);
    if (shape.is_high && shape.is_wide)
        STORE(3, &to[row + TD_AMX_ROWS][vector + 1], sizeof *to);
}

/* Finishes whole tiles from `row` up to `end`, and gives the first row that is left. */
TD_INLINE size_t finish_tiles(const td_gemm *gemm, const panel *at, waiting_sums from, size_t row,
                              size_t end, tile shape) {
    for (; row + shape.rows <= end; row += shape.rows) {
        tile_sums sums;
        vi(*products)[MAX_VECTORS] = &from[row % (2 * BLOCK_ROWS)];
        start_sums(gemm, row, at->column, shape, sums);
        EACH_ROW(r) EACH_VECTOR(v) sums[r][v] = add_sums(sums[r][v], products[r][v], shape);
        store_tile(gemm, at, row, shape, sums);
    }
    return row;
}

/* The two units work side by side: each step along a block's depth also finishes a few rows of the
 * block before, and fetches some lines of the next panel. */
TD_INLINE void multiply_panel(const td_gemm *gemm, panel at, size_t vectors, size_t values) {
    waiting_sums waiting;
    const tile finished = {vectors > 2 ? 4 : 8, vectors, values, values == 1};
    const size_t words = td_gemm_words(gemm) * gemm->segment_count, stride = td_amx_stride(words);
    const size_t step = gemm->weight_stride ? gemm->weight_stride : vectors * TD_VECTOR_BYTES;
    const size_t depth = td_divide_up(words, TILE_WORDS), rows = gemm->rows;
    const size_t pace = td_divide_up(BLOCK_ROWS, depth * td_divide_up(vectors, 2));
    const size_t blocks = td_divide_up(rows, BLOCK_ROWS);
    const size_t lines =
        blocks > 16 || gemm->weight_stride ? 0 : td_divide_up(2 * TILE_WORDS, blocks);
    uintptr_t ahead = (uintptr_t)at.weights + at.words * step;
    size_t done = 0;
    for (size_t row = 0; row < rows; row += BLOCK_ROWS) {
        size_t due = done;
        for (size_t v = 0; v < vectors; v += 2) {
            square shape = {rows - row > TD_AMX_ROWS, v + 1 < vectors, values == 1};
            const uint8_t *x = gemm->x + row * stride, *weights = at.weights + v * TD_VECTOR_BYTES;
            clear_square(shape);
            for (size_t k = 0; k < depth;
                 k++, x += TD_AMX_ROW_BYTES, weights += TILE_WORDS * step) {
                add_to_square(shape, x, stride, weights, step);
                for (size_t i = 0; i < lines; i++, ahead += LINE_BYTES)
                    fetch(ahead);
                due = TD_MIN(due + pace, row);
                done = finish_tiles(gemm, &at, waiting, done, due, finished);
            }
            store_square(shape, waiting, row, v);
        }
    }
    done = finish_tiles(gemm, &at, waiting, done, rows, finished);
    finish_tiles(gemm, &at, waiting, done, rows, (tile){1, vectors, values, values == 1});
}

TD_INLINE void multiply(const td_gemm *gemm, size_t values) {
    take_registers();
    for (size_t column = gemm->first; column < gemm->end; column += PANEL) {
        panel at = panel_at(gemm, column, values);
        size_t vectors = td_divide_up(at.count, TD_LANES);
        if (vectors == 1)
            multiply_panel(gemm, at, 1, values);
        else if (vectors == 2)
            multiply_panel(gemm, at, 2, values);
        else if (vectors == 3)
            multiply_panel(gemm, at, 3, values);
        else
            multiply_panel(gemm, at, 4, values);
    }
    release_registers();
}

static void multiply_bytes(const td_gemm *gemm) {
    multiply(gemm, 4);
}

static void multiply_bfloats(const td_gemm *gemm) {
    multiply(gemm, 1);
}

const td_amx_kernels td_amx = {gather, multiply_bytes, multiply_bfloats};
