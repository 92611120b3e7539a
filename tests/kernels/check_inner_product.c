#include <math.h>
#include <string.h>

#include "kernels/inner_product.h"
#include "tests/kernels/check.h"

static void compare_staging(td_tier tier) {
    const td_inner_product_kernels *kernels = td_inner_product_for(tier);
    size_t count = TD_INNER_STEPS * check_size(60);
    float *x = check_reals(count + 1, -2, 2), *factors = check_reals(count, -1, 1);
    float *expected = check_output(4 * count), *actual = check_output(4 * count);
    x[count] = NAN;
    td_inner_moments wanted = td_inner_product_c.stage(x, factors, expected, count);
    td_inner_moments got = kernels->stage(x, factors, actual, count);
    check_close((float[]){wanted.squares, wanted.pairs, wanted.pair_squares},
                (float[]){got.squares, got.pairs, got.pair_squares}, 3, 1e-5f, "moments of %zu",
                count);
    td_inner_product_c.scale(expected, 0.25f, count);
    kernels->scale(actual, 0.25f, count);
    check_same(expected, actual, 4 * count, "staging %zu", count);
}

typedef struct problem {
    size_t rows, depth, columns;
    const float *x, *weights, *bias; /* The weights are a row for each column. */
    td_inner_terms of_rows, of_columns;
} problem;

static td_inner_terms terms_of(const float *values, size_t count, size_t depth) {
    float *pairs = memset(check_bytes(4 * count), 0, 4 * count);
    for (size_t i = 0; i < count * depth; i += TD_INNER_STEPS)
        pairs[i / depth] += values[i] * values[i + 1];
    return (td_inner_terms){pairs, check_reals(count, 0.5f, 1)};
}

static problem draw(size_t rows, size_t depth, size_t columns) {
    problem p = {.rows = rows,
                 .depth = depth,
                 .columns = columns,
                 .x = check_reals(rows * depth, -1, 1),
                 .weights = check_reals(columns * depth, -1, 1),
                 .bias = check_int(0, 1) ? check_reals(columns, -1, 1) : NULL};
    p.of_rows = terms_of(p.x, rows, depth);
    p.of_columns = terms_of(p.weights, columns, depth);
    return p;
}

static td_gemm lay_out(const problem *p, const td_inner_product_kernels *kernels) {
    size_t bytes = 4 * p->depth * td_round_up(p->columns, kernels->layout.lanes);
    float *packed = memset(check_bytes(bytes), 0, bytes);
    for (size_t n = 0; n < p->columns; n++) {
        td_packed_column place = td_gemm_column(&kernels->layout, n, p->columns, p->depth);
        for (size_t k = 0; k < p->depth; k++)
            packed[td_packed_word(place, k)] = p->weights[n * p->depth + k];
    }
    td_gemm gemm = td_gemm_of_matrices(p->x, packed, check_output(4 * p->rows * p->columns),
                                       p->rows, p->depth, p->columns);
    gemm.weight_stride = 0;
    gemm.bias = p->bias;
    return gemm;
}

/* Against the definition of the product. */
static void compare_product(const problem *p, td_tier tier, bool is_plain) {
    const td_inner_product_kernels *kernels = td_inner_product_for(tier);
    size_t count = p->rows * p->columns;
    td_gemm gemm = lay_out(p, kernels);
    float *expected = check_reals(count, -1, 1);
    gemm.min = -3;
    gemm.fused.residual = memcpy(gemm.y, expected, 4 * count);
    for (size_t at = 0; at < count; at++) {
        size_t row = at / p->columns, n = at % p->columns;
        double sum = 0;
        for (size_t k = 0; k < p->depth; k++)
            sum += (double)p->x[row * p->depth + k] * p->weights[n * p->depth + k];
        sum *= p->of_columns.scales[n] * (is_plain ? 1 : p->of_rows.scales[row]);
        expected[at] = fmaxf((float)sum + (p->bias ? p->bias[n] : 0) + expected[at], gemm.min);
    }
    if (is_plain)
        kernels->multiply_plainly(&gemm, p->of_columns.scales);
    else
        kernels->multiply(&gemm, p->of_rows, p->of_columns);
    check_close(expected, gemm.y, count, 2e-5f, "%s %zux%zux%zu", is_plain ? "plain" : "crossed",
                p->rows, p->depth, p->columns);
}

static void compare(td_tier tier) {
    compare_staging(tier);
    problem p = draw(check_size(check_int(0, 7) ? 20 : 90), TD_INNER_STEPS * check_size(10),
                     check_size(140));
    for (int is_plain = 0; is_plain < 2; is_plain++) {
        compare_product(&p, TD_TIER_C, is_plain);
        compare_product(&p, tier, is_plain);
    }
}

static void time_kernels(td_tier tier) {
    enum { ROWS = 120, DEPTH = 384, COLUMNS = 128 };
    const td_inner_product_kernels *kernels = td_inner_product_for(tier);
    problem p = draw(ROWS, DEPTH, COLUMNS);
    td_gemm gemm = lay_out(&p, kernels);
    float *staged = check_output(DEPTH * sizeof *staged);
    CHECK_TIME("stage", DEPTH, kernels->stage(p.x, p.weights, staged, DEPTH));
    CHECK_TIME("scale", DEPTH, kernels->scale(staged, -1, DEPTH));
    CHECK_TIME("multiply", 2 * ROWS * DEPTH * COLUMNS,
               kernels->multiply(&gemm, p.of_rows, p.of_columns));
    CHECK_TIME("multiply plainly", 2 * ROWS * DEPTH * COLUMNS,
               kernels->multiply_plainly(&gemm, p.of_columns.scales));
}

CHECK_FAMILY(inner_product, compare, time_kernels)
