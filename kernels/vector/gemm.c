#include "kernels/gemm.h"

#include "kernels/vector/dot.h"

enum {
    MAX_VECTORS = TD_VECTOR_REGISTERS == 32 ? 4 : 2,
    PANEL = MAX_VECTORS * TD_LANES,
    MAX_ROWS = 8,
    LINE_BYTES = 64,
    WORD_LINES = PANEL * 4 / LINE_BYTES,
    INTEGER_VALUES = TD_HAS_QUADS ? 4 : 2,
};

/* The sums of `rows` by `vectors` stay in registers over the whole depth. */
typedef struct tile {
    size_t rows, vectors;
    size_t values; /* To a word. */
} tile;

typedef vi tile_sums[MAX_ROWS][MAX_VECTORS];

#define EACH_ROW(r) TD_UNROLL for (size_t r = 0; (r) < shape.rows; (r)++)
#define EACH_VECTOR(v) TD_UNROLL for (size_t v = 0; (v) < shape.vectors; (v)++)

typedef struct panel {
    const uint8_t *weights;
    size_t weight_step, words;
    size_t column, count;
    uint8_t *y;
} panel;

/* Into the second-level cache. The address may lie past the weights, where no pointer may go. */
TD_INLINE void fetch(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

TD_INLINE void start_sums(const td_gemm *gemm, size_t row, size_t column, tile shape,
                          tile_sums sums) {
    EACH_VECTOR(v) {
        vi bias = {0};
        if (gemm->bias)
            bias = vi_load((const int32_t *)gemm->bias + column + v * TD_LANES);
        EACH_ROW(r) sums[r][v] = bias;
    }
    if (shape.values == 4 && gemm->row_terms) {
        EACH_VECTOR(v) {
            vu terms = (vu)vi_load(gemm->column_terms + column + v * TD_LANES);
            EACH_ROW(r) {
                sums[r][v] = (vi)((vu)sums[r][v] + terms * (uint32_t)gemm->row_terms[row + r]);
            }
        }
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

TD_INLINE void store_words(const td_gemm *gemm, const panel *at, uint8_t *y, tile shape,
                           tile_sums sums) {
    vf min = vf_splat(gemm->min), max = vf_splat(gemm->max);
    size_t y_stride = gemm->y_stride, last = shape.vectors - 1;
    size_t last_bytes = 4 * (at->count - last * TD_LANES);
    EACH_ROW(r) {
        EACH_VECTOR(v) {
            vb words = shape.values == 1 ? (vb)vf_clamp((vf)sums[r][v], min, max) : (vb)sums[r][v];
            if (v < last)
                vb_store(y + v * TD_VECTOR_BYTES, words);
            else
                vb_store_piece(y + v * TD_VECTOR_BYTES, words, 0, TD_VECTOR_BYTES, last_bytes);
        }
        y += y_stride;
    }
}

/* Narrowing takes four vectors at a time, so the rows of a thin tile share it. */
TD_INLINE void store_bytes(const td_gemm *gemm, const panel *at, uint8_t *y, tile shape,
                           tile_sums sums, scaling how) {
    const size_t span = shape.vectors == 3 ? 4 : shape.vectors, together = 4 / span;
    size_t y_stride = gemm->y_stride, count = at->count;
    vb_narrower narrower = vb_narrower_of(gemm->requantiser);
    EACH_VECTOR(v) {
        vi_factors factors = vi_load_factors(gemm->requantiser, at->column + v * TD_LANES, how);
        EACH_ROW(r) sums[r][v] = vi_apply_factors(sums[r][v], factors, how);
    }
    TD_UNROLL
    for (size_t first = 0; first < shape.rows; first += together) {
        vi four[4];
        TD_UNROLL
        for (size_t i = 0; i < 4; i++)
            four[i] =
                sums[TD_MIN(first + i / span, shape.rows - 1)][TD_MIN(i % span, shape.vectors - 1)];
        vb bytes = vb_order_packed(vb_narrow(&narrower, four[0], four[1], four[2], four[3]));
        TD_UNROLL
        for (size_t i = 0; i < TD_MIN(together, shape.rows - first); i++, y += y_stride)
            vb_store_piece(y, bytes, i, span * TD_LANES, count);
    }
}

/* Computes whole tiles from `row` on, and gives the first row that is left. */
TD_INLINE size_t multiply_tiles(const td_gemm *gemm, const panel *at, size_t row, tile shape) {
    for (; row + shape.rows <= gemm->rows; row += shape.rows) {
        tile_sums sums;
        start_sums(gemm, row, at->column, shape, sums);
        accumulate(gemm, at, row, shape, sums);
        uint8_t *y = at->y + row * gemm->y_stride;
        if (shape.values == 1 || !gemm->requantiser)
            store_words(gemm, at, y, shape, sums);
        else if (!gemm->requantiser->mantissas)
            store_bytes(gemm, at, y, shape, sums, IN_FLOAT);
        else if (gemm->requantiser->is_rectified)
            store_bytes(gemm, at, y, shape, sums, EXACT_RECTIFIED);
        else
            store_bytes(gemm, at, y, shape, sums, EXACT);
    }
    return row;
}

TD_INLINE void multiply_panel(const td_gemm *gemm, panel at, size_t vectors, size_t values) {
    const size_t rows = vectors == MAX_VECTORS ? 6 : MAX_ROWS;
    at.weight_step =
        values == 1 && gemm->weight_stride ? gemm->weight_stride : vectors * TD_VECTOR_BYTES;
    size_t row = multiply_tiles(gemm, &at, 0, (tile){rows, vectors, values});
    row = multiply_tiles(gemm, &at, row, (tile){4, vectors, values});
    row = multiply_tiles(gemm, &at, row, (tile){2, vectors, values});
    multiply_tiles(gemm, &at, row, (tile){1, vectors, values});
}

TD_INLINE void multiply(const td_gemm *gemm, size_t values) {
    size_t words = gemm->weight_stride ? 1 : td_gemm_words(gemm) * gemm->segment_count;
    size_t y_size = values > 1 && gemm->requantiser ? 1 : 4;
    for (size_t column = gemm->first; column < gemm->end; column += PANEL) {
        panel at = {
            .weights = (const uint8_t *)gemm->weights + 4 * column * words,
            .words = words,
            .column = column,
            .count = TD_MIN(PANEL, gemm->end - column),
            .y = (uint8_t *)gemm->y + (column - gemm->first) * y_size,
        };
        size_t vectors = td_divide_up(at.count, TD_LANES);
        if (vectors == 1)
            multiply_panel(gemm, at, 1, values);
        else if (vectors == MAX_VECTORS || MAX_VECTORS == 2)
            multiply_panel(gemm, at, MAX_VECTORS, values);
        else if (vectors == 2)
            multiply_panel(gemm, at, 2, values);
        else
            multiply_panel(gemm, at, MAX_VECTORS - 1, values);
    }
}

static void multiply_reals(const td_gemm *gemm) {
    multiply(gemm, 1);
}

static void multiply_integers(const td_gemm *gemm) {
    multiply(gemm, INTEGER_VALUES);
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

TD_TIER_KERNELS(gemm) = {
    .lanes = TD_LANES,
    .panel = PANEL,
    .dot = TD_THIS_DOT,
    .real = multiply_reals,
    .integer = multiply_integers,
#if TD_HAS_QUADS
    .row_sums = row_sums,
#endif
};
