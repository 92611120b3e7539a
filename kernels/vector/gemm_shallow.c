/* Products of bytes with so little depth that starting and storing a tile cost as much as its sums.
 * Tiles are small, so that the processor overlaps the storing of one with the sums of the next, and
 * all that a panel's tiles share is worked out once. */
#include "kernels/vector/gemm_tile.h"

#if TD_HAS_QUADS
typedef struct shallow_panel {
    const uint8_t *weights;
    size_t column, count;
    size_t words;
    size_t places[TD_SHALLOW_WORDS + TD_EXCESS_WORDS]; /* Of each word in a row of x. */
} shallow_panel;

typedef struct shallow_output {
    uint8_t *y;
    size_t stride, count;
    bool is_dense; /* Whole words, with no gap between rows, so that they can share a store. */
    vi order;
    td_requantiser requantiser;
    vb_narrower narrower;
} shallow_output;

TD_INLINE size_t span_of(tile shape) {
    return shape.vectors == 3 ? 4 : shape.vectors;
}

TD_INLINE shallow_output shallow_output_at(const td_gemm *gemm, const shallow_panel *at, size_t row,
                                           tile shape) {
    shallow_output to = {
        .y = (uint8_t *)gemm->y + row * gemm->y_stride + at->column - gemm->first,
        .stride = gemm->y_stride,
        .count = at->count,
        .is_dense = span_of(shape) < 4 && shape.rows > 1 && gemm->y_stride == at->count &&
                    at->count % 4 == 0,
        .requantiser = td_requantiser_from(gemm->requantiser, at->column),
        .narrower = vb_narrower_of(gemm->requantiser),
    };
    vi lane = vi_lane_numbers();
    if (to.is_dense) {
        int32_t words = (int32_t)at->count / 4,
                gap = (int32_t)span_of(shape) * TD_LANES / 4 - words;
        lane += ((lane >= words) + (lane >= 2 * words) + (lane >= 3 * words)) * -gap;
    }
    to.order = vi_permute((vi)vb_order_packed((vb)vi_lane_numbers()), lane & (TD_LANES - 1));
    return to;
}

TD_INLINE void store_shallow(shallow_output *to, tile shape, tile_sums sums, scaling how) {
    const size_t span = span_of(shape), together = TD_MIN(4 / span, shape.rows);
    vi_factors factors[MAX_VECTORS];
    EACH_VECTOR(v) factors[v] = vi_load_factors(&to->requantiser, v * TD_LANES, how);
    TD_UNROLL
    for (size_t first = 0; first < shape.rows; first += together) {
        vi four[4];
        TD_UNROLL
        for (size_t i = 0; i < 4; i++) {
            size_t r = first + i / span, v = i % span;
            four[i] = r < shape.rows && v < shape.vectors
                          ? vi_apply_factors(sums[r][v], factors[v], how)
                          : four[i - 1];
        }
        vb bytes = (vb)vi_permute((vi)vb_narrow_as(&to->narrower, four, how), to->order);
        if (to->is_dense) {
            vb_store_piece(to->y, bytes, 0, TD_VECTOR_BYTES, together * to->count);
        } else {
            TD_UNROLL
            for (size_t i = 0; i < together; i++)
                vb_store_piece(to->y + i * to->stride, bytes, i, span * TD_LANES, to->count);
        }
        to->y += together * to->stride;
    }
}

/* Computes whole tiles from `row` on, and gives the first row that is left. */
TD_INLINE size_t multiply_shallow_tiles(const td_gemm *gemm, const shallow_panel *at, size_t row,
                                        tile shape, scaling how) {
    const td_gemm own = *gemm;
    if (row + shape.rows > own.rows)
        return row;
    shallow_output to = shallow_output_at(&own, at, row, shape);
    const uint8_t *first_weights = at->weights;
    const size_t *end = at->places + at->words;
    const int32_t *bias = (const int32_t *)own.bias + at->column;
    /* The tiles fetch the next panel between them. */
    uintptr_t ahead = (uintptr_t)first_weights + at->words * shape.vectors * TD_VECTOR_BYTES;
    const size_t pace = own.rows < 8 * shape.rows ? LINE_BYTES : LINE_BYTES / 2;
    const uintptr_t last = at->column + PANEL < own.end ? 2 * ahead - (uintptr_t)first_weights : 0;
    for (; row + shape.rows <= own.rows; row += shape.rows) {
        if (shape.rows > 1 && shape.vectors == MAX_VECTORS && ahead < last)
            for (size_t i = 0; i < at->words * pace; i += LINE_BYTES, ahead += LINE_BYTES)
                fetch(ahead);
        const uint8_t *x[MAX_ROWS], *weights = first_weights;
        if (own.x_offsets) {
            EACH_ROW(r) x[r] = own.x + own.x_offsets[row + r];
        } else {
            EACH_ROW(r) x[r] = r ? x[r - 1] + own.x_stride : own.x + row * own.x_stride;
        }
        tile_sums sums;
        EACH_VECTOR(v) {
            vi start = vi_load(bias + v * TD_LANES);
            EACH_ROW(r) sums[r][v] = start;
        }
        const size_t *place = at->places;
        do {
            vi factors[MAX_VECTORS];
            EACH_VECTOR(v) factors[v] = vi_load(weights + v * TD_VECTOR_BYTES);
            weights += shape.vectors * TD_VECTOR_BYTES;
            EACH_ROW(r) {
                int32_t word;
                memcpy(&word, x[r] + *place, sizeof word);
                EACH_VECTOR(v) sums[r][v] = vi_dot_quads(sums[r][v], vi_splat(word), factors[v]);
            }
        } while (++place != end);
        EACH_ROW(r) EACH_VECTOR(v) sums[r][v] = vi_settled(sums[r][v]);
        store_shallow(&to, shape, sums, how);
    }
    return row;
}

TD_INLINE void multiply_shallow_as(const td_gemm *gemm, const shallow_panel *at, size_t vectors,
                                   scaling how) {
    const size_t rows = TD_MIN(12 / vectors, MAX_ROWS);
    size_t row = multiply_shallow_tiles(gemm, at, 0, (tile){rows, vectors, 4, false}, how);
    multiply_shallow_tiles(gemm, at, row, (tile){1, vectors, 4, false}, how);
}

#define DEFINE_SHALLOW(vectors)                                                                    \
    __attribute__((noinline)) static void multiply_shallow_##vectors(const td_gemm *gemm,          \
                                                                     const shallow_panel *at) {    \
        if (gemm->requantiser->offsets)                                                            \
            multiply_shallow_as(gemm, at, TD_MIN(vectors, MAX_VECTORS), LIFTED);                   \
        else                                                                                       \
            multiply_shallow_as(gemm, at, TD_MIN(vectors, MAX_VECTORS), IN_FLOAT);                 \
    }

DEFINE_SHALLOW(1)
DEFINE_SHALLOW(2)
DEFINE_SHALLOW(3)
DEFINE_SHALLOW(4)

void TD_MULTIPLY_SHALLOW(const td_gemm *gemm) {
    shallow_panel at;
    size_t words = 0;
    for (size_t segment = 0; segment < gemm->segment_count; segment++)
        for (size_t k = 0; k < gemm->segment_bytes; k += 4)
            at.places[words++] = gemm->segments[segment] + k;
    const size_t packed_words = words + (gemm->has_excess ? TD_EXCESS_WORDS + 1 : 0);
    for (at.column = gemm->first; at.column < gemm->end; at.column += PANEL) {
        at.weights = (const uint8_t *)gemm->weights + 4 * at.column * packed_words;
        at.count = TD_MIN(PANEL, gemm->end - at.column);
        at.words = words;
        size_t vectors = td_divide_up(at.count, TD_LANES);
        if (gemm->has_excess) {
            const td_excess *excess =
                (const void *)(at.weights + (packed_words - 1) * vectors * TD_VECTOR_BYTES);
            for (size_t i = 0; i < excess->count; i++)
                at.places[at.words++] = at.places[excess->words[i]];
        }
        (vectors == 1                       ? multiply_shallow_1
         : vectors == 2 || MAX_VECTORS == 2 ? multiply_shallow_2
         : vectors == 3                     ? multiply_shallow_3
                                            : multiply_shallow_4)(gemm, &at);
    }
}
#endif
