/* How a tile of a matrix product's sums starts, and how it is stored. */
#ifndef TD_KERNELS_VECTOR_GEMM_TILE_H
#define TD_KERNELS_VECTOR_GEMM_TILE_H

#include <assert.h>

#include "kernels/vector/dot.h"

/* A file whose weights are narrower than their words says so, and how a vector of them is read. */
#ifndef TD_GEMM_WEIGHT_BYTES
#define TD_GEMM_WEIGHT_BYTES 4
#define TD_GEMM_LOAD_WEIGHTS vi_load
#endif

enum {
    WEIGHT_VECTOR_BYTES = TD_LANES * TD_GEMM_WEIGHT_BYTES,
    MAX_VECTORS = TD_VECTOR_REGISTERS == 32 ? 4 : 2,
    PANEL = MAX_VECTORS * TD_LANES,
    MAX_ROWS = 8,
    LINE_BYTES = 64,
    WORD_LINES = (PANEL * TD_GEMM_WEIGHT_BYTES + LINE_BYTES - 1) / LINE_BYTES,
    INTEGER_VALUES = TD_HAS_QUADS ? 4 : 2,
};

/* The sums of `rows` by `vectors` stay in registers over the whole depth. */
typedef struct tile {
    size_t rows, vectors;
    size_t values; /* To a word. A pair of bf16 counts as one float. */
    bool is_fused; /* Floats with a td_fused, which have loops of their own. */
} tile;

typedef vi tile_sums[MAX_ROWS][MAX_VECTORS];

#define EACH_ROW(r) TD_UNROLL for (size_t r = 0; (r) < shape.rows; (r)++)
#define EACH_VECTOR(v) TD_UNROLL for (size_t v = 0; (v) < shape.vectors; (v)++)

/* The tier's td_gemm_kernels.shallow. */
#define TD_MULTIPLY_SHALLOW TD_JOIN_TIER(gemm_shallow, TD_THIS_TIER)
void TD_MULTIPLY_SHALLOW(const td_gemm *gemm);

typedef struct panel {
    const uint8_t *weights;
    size_t weight_step, words;
    size_t column, count;
    uint8_t *y;
} panel;

TD_INLINE panel panel_at(const td_gemm *gemm, size_t column, size_t values) {
    size_t words = gemm->weight_stride ? 1 : td_gemm_words(gemm) * gemm->segment_count;
    size_t y_size = values > 1 && gemm->requantiser ? 1 : 4;
    return (panel){
        .weights = (const uint8_t *)gemm->weights + TD_GEMM_WEIGHT_BYTES * column * words,
        .words = words,
        .column = column,
        .count = TD_MIN(PANEL, gemm->end - column),
        .y = (uint8_t *)gemm->y + (column - gemm->first) * y_size,
    };
}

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

/* For a tile of floats that is about to be summed. Its rows lie too far apart for the core to guess
 * them. */
TD_INLINE void fetch_destination(const td_gemm *gemm, const uint8_t *y, tile shape) {
    const uint8_t *residual = (const uint8_t *)gemm->fused.residual;
    if (!residual)
        return;
    residual += y - (const uint8_t *)gemm->y;
    EACH_ROW(r) {
        TD_UNROLL
        for (size_t at = 0; at < shape.vectors * TD_VECTOR_BYTES; at += LINE_BYTES)
            fetch((uintptr_t)residual + r * gemm->y_stride + at);
    }
}

TD_INLINE vi add_sums(vi a, vi b, tile shape) {
    return shape.values == 1 ? (vi)((vf)a + (vf)b) : (vi)((vu)a + (vu)b);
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

/* The function is the one that its operator calls, so the values are the same. It is given the
 * whole tile as one run on the stack. */
TD_INLINE void store_fused(const td_gemm *gemm, const panel *at, uint8_t *y, tile shape,
                           tile_sums sums) {
    assert(shape.rows && shape.vectors);
    vf min = vf_splat(gemm->min), max = vf_splat(gemm->max), values[MAX_ROWS * MAX_VECTORS];
    size_t y_stride = gemm->y_stride, last = shape.vectors - 1;
    size_t last_bytes = 4 * (at->count - last * TD_LANES);
    if (gemm->fused.residual) {
        const uint8_t *residual = (const uint8_t *)gemm->fused.residual + (y - (uint8_t *)gemm->y);
        EACH_ROW(r) EACH_VECTOR(v) {
            vf term = (vf)vi_load(residual + r * y_stride + v * TD_VECTOR_BYTES);
            sums[r][v] = (vi)((vf)sums[r][v] + term);
        }
    }
    if (!gemm->fused.function) {
        store_words(gemm, at, y, shape, sums);
        return;
    }
    EACH_ROW(r) EACH_VECTOR(v) values[r * shape.vectors + v] = vf_clamp((vf)sums[r][v], min, max);
    gemm->fused.function((float *)values, (float *)values, shape.rows * shape.vectors * TD_LANES, 1,
                         1);
    EACH_ROW(r) EACH_VECTOR(v) {
        vb_store_piece(y + r * y_stride + v * TD_VECTOR_BYTES, (vb)values[r * shape.vectors + v], 0,
                       TD_VECTOR_BYTES, v < last ? TD_VECTOR_BYTES : last_bytes);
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
        vb bytes = vb_order_packed(vb_narrow_as(&narrower, four, how));
        TD_UNROLL
        for (size_t i = 0; i < TD_MIN(together, shape.rows - first); i++, y += y_stride)
            vb_store_piece(y, bytes, i, span * TD_LANES, count);
    }
}

TD_INLINE void store_tile(const td_gemm *gemm, const panel *at, size_t row, tile shape,
                          tile_sums sums) {
    uint8_t *y = at->y + row * gemm->y_stride;
    if (shape.is_fused)
        store_fused(gemm, at, y, shape, sums);
    else if (shape.values == 1 || !gemm->requantiser)
        store_words(gemm, at, y, shape, sums);
    else if (gemm->requantiser->offsets)
        store_bytes(gemm, at, y, shape, sums, LIFTED);
    else if (!gemm->requantiser->mantissas)
        store_bytes(gemm, at, y, shape, sums, IN_FLOAT);
    else if (gemm->requantiser->is_rectified)
        store_bytes(gemm, at, y, shape, sums, EXACT_RECTIFIED);
    else
        store_bytes(gemm, at, y, shape, sums, EXACT);
}

#endif
