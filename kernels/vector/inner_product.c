#include "kernels/inner_product.h"

#include "kernels/vector/gemm_tile.h"
#include "kernels/x86/in_place.h"

/* Beside the sums, registers hold two steps' weights, two values of x and the two factors. */
enum { TALL = TD_VECTOR_REGISTERS == 32 ? 5 : 4, SHORT = TALL - 1 };
enum { GROUP_BYTES = TD_INNER_STEPS * sizeof(float), GROUP_LINES = TD_INNER_STEPS * WORD_LINES };

typedef uint64_t vector_of_pairs __attribute__((vector_size(TD_VECTOR_BYTES)));

typedef struct vector_moments {
    vf squares, pairs, pair_squares;
} vector_moments;

TD_INLINE void add_moments(vector_moments *to, vf values) {
    vf pairs = values * (vf)((vector_of_pairs)values >> 32);
    to->squares = vf_fma(values, values, to->squares);
    to->pairs += pairs;
    to->pair_squares = vf_fma(pairs, pairs, to->pair_squares);
}

static td_inner_moments stage(const float *x, const float *factors, float *y, size_t count) {
    vector_moments sums[2] = {0};
    size_t at = 0;
    while (at + (size_t)2 * TD_LANES <= count) {
        TD_UNROLL
        for (size_t i = 0; i < 2; i++, at += TD_LANES) {
            vf values = vf_load(x + at) * vf_load(factors + at);
            vf_store(y + at, values);
            add_moments(&sums[i], values);
        }
    }
    for (; at < count; at += TD_LANES) {
        size_t left = TD_MIN(TD_LANES, count - at);
        vf values = vf_load(x + at) * vf_load(factors + at);
        vf_store_part(y + at, values, left);
        add_moments(&sums[0], (vf)((vi)values & (vi_lane_numbers() < (int32_t)left)));
    }
    vi is_first = vi_lane_numbers() % TD_INNER_STEPS == 0;
    return (td_inner_moments){
        vf_sum(sums[0].squares + sums[1].squares),
        vf_sum((vf)((vi)(sums[0].pairs + sums[1].pairs) & is_first)),
        vf_sum((vf)((vi)(sums[0].pair_squares + sums[1].pair_squares) & is_first)),
    };
}

static void scale(float *y, float factor, size_t count) {
    size_t at = 0;
    for (; at + TD_LANES <= count; at += TD_LANES)
        vf_store(y + at, vf_load(y + at) * factor);
    if (at < count)
        vf_store_part(y + at, vf_load(y + at) * factor, count - at);
}

TD_INLINE vf repeated(const uint8_t *x) {
    int32_t word;
    memcpy(&word, x, sizeof word);
    return (vf)vi_splat(word);
}

/* Tiles fetch the next panel between them, each `lines` for every four steps. */
TD_INLINE void accumulate(const td_gemm *gemm, const panel *at, size_t row, tile shape,
                          size_t lines, vf sums[MAX_ROWS][MAX_VECTORS]) {
    const size_t step = shape.vectors * TD_VECTOR_BYTES, shares = GROUP_LINES / lines;
    const uint8_t *x[MAX_ROWS], *weights = at->weights;
    EACH_ROW(r) x[r] = gemm->x + (row + r) * gemm->x_stride;
    size_t share = td_divide_up(row, TALL) % shares;
    uintptr_t ahead = (uintptr_t)weights +
                      at->words / TD_INNER_STEPS * (GROUP_LINES + share * lines) * LINE_BYTES;
    for (size_t k = 0; k < gemm->segment_bytes; k += GROUP_BYTES) {
        vf w0[MAX_VECTORS], w1[MAX_VECTORS];
        EACH_VECTOR(v) w0[v] = vf_load(weights + v * TD_VECTOR_BYTES);
        EACH_VECTOR(v) w1[v] = vf_load(weights + step + v * TD_VECTOR_BYTES);
        EACH_ROW(r) {
            vf x0 = repeated(x[r] + k), x1 = repeated(x[r] + k + sizeof(float));
            EACH_VECTOR(v) sums[r][v] = vf_add_product_of_sums(sums[r][v], x0, w1[v], x1, w0[v]);
        }
        TD_UNROLL
        for (size_t i = 2; i < TD_INNER_STEPS; i++) {
            EACH_VECTOR(v) w0[v] = vf_load(weights + i * step + v * TD_VECTOR_BYTES);
            EACH_ROW(r) {
                vf value = repeated(x[r] + k + i * sizeof(float));
                EACH_VECTOR(v) sums[r][v] = vf_add_product(sums[r][v], value, w0[v]);
            }
        }
        weights += TD_INNER_STEPS * step;
        TD_UNROLL
        for (size_t i = 0; i < lines; i++, ahead += LINE_BYTES)
            fetch(ahead);
    }
}

TD_INLINE vf bias_at(const td_gemm *gemm, size_t column) {
    return gemm->bias ? vf_load((const float *)gemm->bias + column) : (vf){0};
}

typedef struct product {
    const td_gemm *gemm;
    td_inner_terms rows, columns;
} product;

TD_INLINE void multiply_tile(const product *p, const panel *at, size_t row, size_t rows,
                             size_t vectors, size_t lines) {
    const tile shape = {.rows = rows, .vectors = vectors, .values = 1};
    uint8_t *y = at->y + row * p->gemm->y_stride;
    vf sums[MAX_ROWS][MAX_VECTORS];
    tile_sums results;
    fetch_destination(p->gemm, y, shape);
    EACH_VECTOR(v) {
        vf start = -vf_load(p->columns.pairs + at->column + v * TD_LANES);
        EACH_ROW(r) sums[r][v] = start - p->rows.pairs[row + r];
    }
    accumulate(p->gemm, at, row, shape, lines, sums);
    EACH_VECTOR(v) {
        size_t column = at->column + v * TD_LANES;
        vf scales = vf_load(p->columns.scales + column), bias = bias_at(p->gemm, column);
        EACH_ROW(r) {
            results[r][v] =
                (vi)vf_fma(sums[r][v] * scales, vf_splat(p->rows.scales[row + r]), bias);
        }
    }
    store_fused(p->gemm, at, y, shape, results);
}

/* Short tiles take the place of tall ones until no rows are left over. */
TD_INLINE void multiply_panel(const product *p, const panel *at) {
    size_t rows = p->gemm->rows, row = 0;
    size_t short_rows = (TALL - rows % TALL) % TALL * SHORT;
    size_t tall_rows = short_rows <= rows ? rows - short_rows : rows - rows % TALL;
    for (; rows >= (size_t)GROUP_LINES * TALL && row < tall_rows; row += TALL)
        multiply_tile(p, at, row, TALL, MAX_VECTORS, 1);
    for (; row < tall_rows; row += TALL)
        multiply_tile(p, at, row, TALL, MAX_VECTORS, TD_INNER_STEPS);
    for (; row + SHORT <= rows; row += SHORT)
        multiply_tile(p, at, row, SHORT, MAX_VECTORS, TD_INNER_STEPS);
    for (; row + 2 <= rows; row += 2)
        multiply_tile(p, at, row, 2, MAX_VECTORS, 1);
    if (row < rows)
        multiply_tile(p, at, row, 1, MAX_VECTORS, 1);
}

TD_INLINE void multiply_narrow_panel(const product *p, const panel *at, size_t vectors) {
    size_t row = 0;
    for (; row + TALL <= p->gemm->rows; row += TALL)
        multiply_tile(p, at, row, TALL, vectors, 1);
    for (; row < p->gemm->rows; row++)
        multiply_tile(p, at, row, 1, vectors, 1);
}

static void multiply(const td_gemm *gemm, td_inner_terms rows, td_inner_terms columns) {
    const product p = {gemm, rows, columns};
    for (size_t column = gemm->first; column < gemm->end; column += PANEL) {
        panel at = panel_at(gemm, column, 1);
        size_t vectors = td_divide_up(at.count, TD_LANES);
        if (vectors == 1)
            multiply_narrow_panel(&p, &at, 1);
        else if (vectors == MAX_VECTORS || MAX_VECTORS == 2)
            multiply_panel(&p, &at);
        else if (vectors == 2)
            multiply_narrow_panel(&p, &at, 2);
        else
            multiply_narrow_panel(&p, &at, MAX_VECTORS - 1);
    }
}

/* One vector of one row at a time, since such rows are rare. */
static void multiply_plainly(const td_gemm *gemm, const float *column_scales) {
    const tile shape = {.rows = 1, .vectors = 1, .values = 1};
    for (size_t column = gemm->first; column < gemm->end; column += TD_LANES) {
        panel whole = panel_at(gemm, column - column % PANEL, 1), at = panel_at(gemm, column, 1);
        const uint8_t *weights = whole.weights + column % PANEL * sizeof(float);
        size_t step = td_round_up(whole.count, TD_LANES) * sizeof(float);
        vf scales = vf_load(column_scales + column);
        at.count = TD_MIN(at.count, TD_LANES);
        for (size_t row = 0; row < gemm->rows; row++) {
            const uint8_t *x = gemm->x + row * gemm->x_stride;
            vf sum = bias_at(gemm, column);
            for (size_t k = 0; k < at.words; k++)
                sum = vf_fma(repeated(x + k * sizeof(float)), vf_load(weights + k * step) * scales,
                             sum);
            tile_sums sums;
            sums[0][0] = (vi)sum;
            store_fused(gemm, &at, at.y + row * gemm->y_stride, shape, sums);
        }
    }
}

TD_TIER_KERNELS(inner_product) = {
    {.lanes = TD_LANES, .panel = PANEL}, stage, scale, multiply, multiply_plainly};
