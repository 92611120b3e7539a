#include <string.h>

#include "kernels/amx.h"
#include "kernels/bfloat.h"
#include "kernels/gemm_thin.h"
#include "kernels/reduced.h"
#include "tests/kernels/requantiser.h"

/* A product in no tier's layout. Rows overlap, as the windows of a convolution do. */
typedef struct problem {
    size_t rows, columns, segments, length;
    size_t row_step, segment_step; /* In values. */
    bool is_real, has_offsets;
    bool as_bf16;            /* The floats lose nothing by that. */
    const void *x, *weights; /* float or int8; the weights by column. */
    const void *bias;
    int32_t weight_zero;
    const td_requantiser *requantiser;
} problem;

static size_t x_count(const problem *p) {
    return (p->rows - 1) * p->row_step + (p->segments - 1) * p->segment_step + p->length;
}

static void pack(const problem *p, const td_gemm_kernels *kernels, size_t size, td_gemm *gemm) {
    size_t words = td_gemm_words(gemm), padded = td_round_up(p->columns, kernels->lanes);
    words += words & kernels->pairs_words;
    size_t bytes = 4 * padded * words * p->segments;
    uint8_t *packed = memset(check_bytes(bytes + TD_AMX_WEIGHT_SLACK), 0,
                             bytes + (p->as_bf16 ? TD_AMX_WEIGHT_SLACK : 0));
    int32_t *bias = memcpy(check_bytes(4 * padded), p->bias, 4 * p->columns);
    for (size_t n = 0; n < p->columns; n++) {
        td_packed_column at = td_gemm_column(kernels, n, p->columns, words * p->segments);
        for (size_t k = 0; k < p->segments * p->length; k++) {
            size_t from = n * p->segments * p->length + k, byte = k % p->length * size;
            void *to = packed + 4 * td_packed_word(at, k / p->length * words + byte / 4) + byte % 4;
            if (p->as_bf16) {
                *(uint16_t *)to = td_float_to_bfloat(((const float *)p->weights)[from]);
                continue;
            }
            if (p->is_real) {
                *(float *)to = ((const float *)p->weights)[from];
                continue;
            }
            int8_t weight = ((const int8_t *)p->weights)[from];
            if (size == 2)
                *(int16_t *)to = (int16_t)(weight - p->weight_zero);
            else
                *(int8_t *)to = weight;
            if (kernels->dot == TD_DOT_UNSIGNED_QUADS)
                bias[n] -= 128 * (weight - p->weight_zero);
        }
    }
    gemm->weights = packed;
    gemm->bias = bias;
}

static const void *staged_reals(const problem *p) {
    if (!p->as_bf16)
        return p->x;
    uint16_t *x = check_bytes(2 * x_count(p));
    for (size_t i = 0; i < x_count(p); i++)
        x[i] = td_float_to_bfloat(((const float *)p->x)[i]);
    return x;
}

static td_gemm lay_out(const problem *p, const td_gemm_kernels *kernels) {
    size_t size = p->as_bf16 ? 2 : p->is_real ? 4 : kernels->dot == TD_DOT_PAIRS ? 2 : 1;
    size_t *offsets = check_bytes(p->rows * sizeof(size_t));
    size_t *segments = check_bytes(p->segments * sizeof(size_t));
    for (size_t row = 0; row < p->rows; row++)
        offsets[row] = (p->rows - 1 - row) * p->row_step * size;
    for (size_t segment = 0; segment < p->segments; segment++)
        segments[segment] = segment * p->segment_step * size;
    td_gemm gemm = {
        .x = p->is_real ? staged_reals(p) : staged_values(p->x, x_count(p), kernels->dot),
        .rows = p->rows,
        .x_stride = p->row_step * size,
        .x_offsets = p->has_offsets ? offsets : NULL,
        .segments = segments,
        .segment_count = p->segments,
        .segment_bytes = p->length * size,
        .end = p->columns,
        .y_stride = (p->columns + p->has_offsets) * (p->requantiser ? 1 : 4),
        .min = -2,
        .max = 3,
        .requantiser = p->requantiser,
    };
    pack(p, kernels, size, &gemm);
    gemm.y = memset(check_output(p->rows * gemm.y_stride), 0, p->rows * gemm.y_stride);
    if (size == 1 && p->weight_zero) {
        int32_t *sums = check_output(4 * p->rows);
        kernels->row_sums(&gemm, sums);
        gemm.row_terms = sums;
        gemm.column_terms = random_ints(p->columns, -p->weight_zero, -p->weight_zero);
    }
    return gemm;
}

/* Half the time x is flipped first, for the gathering to flip it back. */
static td_gemm gathered(const problem *p, const td_amx_kernels *amx, td_gemm gemm) {
    uint8_t flip = check_int(0, 1) ? 0x80 : 0;
    uint8_t *x = check_bytes(x_count(p));
    for (size_t i = 0; i < x_count(p); i++)
        x[i] = gemm.x[i] ^ flip;
    gemm.x = x;
    uint8_t *rows =
        check_output(td_amx_gathered_bytes(p->rows, td_gemm_words(&gemm) * p->segments));
    amx->gather(&gemm, flip, rows);
    gemm.x = rows;
    return gemm;
}

static void draw_values(problem *p) {
    size_t count = p->columns * p->segments * p->length;
    p->x = p->is_real ? check_reals(x_count(p), -1, 1) : check_bytes(x_count(p));
    p->weights = p->is_real ? check_reals(count, -1, 1) : check_bytes(count);
    p->bias = p->is_real ? (void *)check_reals(p->columns, -1, 1)
                         : (void *)random_bias(p->requantiser, p->columns);
}

/* A third are at each limit, where a sum of products would saturate first. */
static void draw_small_weights(problem *p) {
    size_t count = p->columns * p->segments * p->length;
    int8_t *weights = check_bytes(count);
    for (size_t i = 0; i < count; i++) {
        int32_t weight = check_int(-3 * TD_SMALL_WEIGHT, 3 * TD_SMALL_WEIGHT);
        weights[i] = (int8_t)TD_CLAMP(weight, -TD_SMALL_WEIGHT, TD_SMALL_WEIGHT);
    }
    p->weights = weights;
}

static void compare_plain_matrices(td_tier tier) {
    size_t rows = check_size(20), depth = check_size(20), columns = check_size(90);
    td_gemm gemm =
        td_gemm_of_matrices(check_reals(rows * depth, -1, 1), check_reals(depth * columns, -1, 1),
                            NULL, rows, depth, columns);
    float *expected = gemm.y = check_output(4 * rows * columns);
    td_gemm_c.real(&gemm);
    gemm.y = check_output(4 * rows * columns);
    td_gemm_for(tier)->real(&gemm);
    check_close(expected, gemm.y, rows * columns, 1e-5f, "plain %zux%zux%zu", rows, depth, columns);
}

static problem random_shape(bool for_amx) {
    problem p = {.rows = check_size(for_amx ? 110 : 24), .columns = check_size(140)};
    p.segments = (size_t)check_int(1, 3);
    p.length = check_size(p.segments == 1 || for_amx ? 140 : 20);
    p.row_step = check_size(40);
    p.segment_step = check_size(40);
    p.has_offsets = check_int(0, 1);
    return p;
}

/* Against the portable output stage, on the sums of the kernels' own plain product. */
static void compare_scaled(problem p, const td_gemm_kernels *kernels) {
    p.requantiser = NULL;
    td_gemm gemm = lay_out(&p, kernels);
    gemm.end -= gemm.end % kernels->panel;
    size_t count = p.rows * gemm.y_stride / 4;
    kernels->integer(&gemm);
    td_sums sums = {gemm.y, .stride = gemm.y_stride / 4, .rows = p.rows, .count = gemm.end};
    td_real_stage stage = {.row_scales = check_reals(p.rows, 0, 0.01f),
                           .row_zeros = random_ints(p.rows, -128, 255),
                           .row_step = (size_t)check_int(0, 1),
                           .column_sums = random_ints(p.columns, -999, 999),
                           .column_scales = check_reals(p.columns, 0, 0.01f),
                           .bias = check_reals(p.columns, -1, 1),
                           .min = gemm.min,
                           .max = gemm.max,
                           .fused = gemm.fused = random_fused(count)};
    void *expected = memset(check_output(4 * count), 0, 4 * count);
    td_output_stage_c.real(&sums, &stage, expected, gemm.y_stride);
    gemm.y = memset(check_output(4 * count), 0, 4 * count);
    kernels->scaled(&gemm, &stage);
    check_same(expected, gemm.y, 4 * count, "scaled %zux%zu", p.rows, p.columns);
}

/* Moves half of the weights of a few words in each panel to their excess. */
static void split_weights(td_gemm *gemm, const td_gemm_kernels *kernels) {
    size_t words = td_gemm_words(gemm) * gemm->segment_count, spread = words + TD_EXCESS_WORDS + 1;
    size_t bytes = 4 * spread * td_round_up(gemm->end, kernels->lanes);
    int8_t *split = memset(check_bytes(bytes), 0, bytes);
    for (size_t first = 0; first < gemm->end; first += kernels->panel) {
        size_t step = 4 * td_gemm_column(kernels, first, gemm->end, words).step;
        int8_t *panel = memcpy(split + 4 * first * spread,
                               (const int8_t *)gemm->weights + 4 * first * words, words * step);
        td_excess *list = (void *)(panel + (spread - 1) * step);
        list->count = (uint8_t)check_int(0, TD_EXCESS_WORDS);
        for (size_t i = 0; i < list->count; i++) {
            list->words[i] = (uint8_t)check_int(0, (int32_t)words - 1);
            int8_t *word = panel + list->words[i] * step, *excess = panel + (words + i) * step;
            for (size_t at = 0; at < step; at++) {
                excess[at] = (int8_t)(word[at] / 2);
                word[at] = (int8_t)(word[at] - excess[at]);
            }
        }
    }
    gemm->weights = split;
    gemm->has_excess = true;
}

static void compare_shallow(const problem *p, const td_gemm_kernels *kernels,
                            const void *expected) {
    td_gemm gemm = lay_out(p, kernels);
    if (check_int(0, 1))
        split_weights(&gemm, kernels);
    kernels->shallow(&gemm);
    check_same(expected, gemm.y, p->rows * gemm.y_stride, "shallow %zux%zu", p->rows, p->columns);
}

static void compare(td_tier tier) {
    const td_amx_kernels *amx = td_amx_for(tier);
    problem p = random_shape(amx);
    int32_t kind = check_int(amx ? 1 : 0, 3);
    td_requantiser requantiser = random_requantiser(p.columns, kind == 3);
    p.is_real = kind == 0;
    p.requantiser = kind >= 2 ? &requantiser : NULL;
    p.weight_zero = p.is_real || check_int(0, 1) ? 0 : check_int(INT8_MIN, INT8_MAX);
    draw_values(&p);

    const td_gemm_kernels *kernels = td_gemm_for(tier);
    if (kernels->for_small_weights && !p.is_real && !p.weight_zero && check_int(0, 1)) {
        kernels = kernels->for_small_weights;
        draw_small_weights(&p);
    }
    td_gemm expected = lay_out(&p, &td_gemm_c), actual = lay_out(&p, kernels);
    size_t bytes = p.rows * actual.y_stride;
    if (p.is_real) {
        expected.fused = actual.fused = random_fused(bytes / 4);
        td_gemm_c.real(&expected);
        kernels->real(&actual);
        check_close(expected.y, actual.y, bytes / 4, 1e-5f, "real %zux%zu", p.rows, p.columns);
        compare_plain_matrices(tier);
    } else {
        td_gemm_c.integer(&expected);
        if (kernels->scaled && !amx)
            compare_scaled(p, kernels);
        if (amx)
            actual = gathered(&p, amx, actual);
        (amx ? amx->multiply : kernels->integer)(&actual);
        check_same(expected.y, actual.y, bytes, "integer %zux%zu, kind %d", p.rows, p.columns,
                   kind);
        if (kind == 2 && kernels->shallow && !amx && !p.weight_zero &&
            td_gemm_words(&actual) * p.segments <= TD_SHALLOW_WORDS)
            compare_shallow(&p, kernels, expected.y);
    }
}

static void time_kernels(td_tier tier) {
    const td_gemm_kernels *kernels = td_gemm_for(tier);
    problem p = {.rows = 48, .columns = 128, .segments = 1, .length = 128, .row_step = 128};
    double operations = 2.0 * 48 * 128 * 128;
    td_requantiser scaled = random_requantiser(p.columns, false);
    td_requantiser exact = random_requantiser(p.columns, true);
    p.requantiser = &scaled;
    draw_values(&p);
    td_gemm gemm = lay_out(&p, kernels);
    const td_amx_kernels *amx = td_amx_for(tier);
    td_gemm ready = amx ? gathered(&p, amx, gemm) : gemm;
    void (*integer)(const td_gemm *) = amx ? amx->multiply : kernels->integer;
    if (amx)
        CHECK_TIME("gather", p.rows * p.length, amx->gather(&gemm, 0, (uint8_t *)ready.x));
    CHECK_TIME("integer", operations, integer(&ready));
    if (kernels->shallow)
        CHECK_TIME("integer, shallow", operations, kernels->shallow(&gemm));
    ready.requantiser = &exact;
    CHECK_TIME("integer, exact", operations, integer(&ready));
    int32_t *sums = check_output(4 * p.rows);
    if (kernels->row_sums)
        CHECK_TIME("row sums", p.rows * p.length, kernels->row_sums(&gemm, sums));
    if (kernels->scaled) {
        const float *reals = check_reals(p.columns, 0, 1);
        const int32_t *ints = random_ints(p.columns, -99, 99);
        td_real_stage stage = {reals, ints, 1, ints, reals, .bias = reals};
        p.requantiser = NULL;
        gemm = lay_out(&p, kernels);
        CHECK_TIME("integer, to floats", operations, kernels->scaled(&gemm, &stage));
        p.requantiser = &scaled;
    }
    if (kernels->for_small_weights) {
        draw_small_weights(&p);
        gemm = lay_out(&p, kernels->for_small_weights);
        CHECK_TIME("integer, small weights", operations,
                   kernels->for_small_weights->integer(&gemm));
    }
    p.is_real = true;
    p.requantiser = NULL;
    draw_values(&p);
    gemm = lay_out(&p, kernels);
    CHECK_TIME("real", operations, kernels->real(&gemm));
    gemm.fused.residual = check_reals(p.rows * p.columns, -1, 1);
    CHECK_TIME("real, residual", operations, kernels->real(&gemm));
    gemm.fused.function = td_unary_for(tier)->real[TD_UNARY_GELU];
    CHECK_TIME("real, residual, GELU", operations, kernels->real(&gemm));
}

CHECK_FAMILY(gemm, compare, time_kernels)

/* ---- Few columns ---- */

/* Where rows do not overlap, what follows each is made NaN. */
static void compare_thin(td_tier tier) {
    const td_gemm_kernels *kernels = td_gemm_thin_for(tier);
    if (!kernels)
        return;
    problem p = random_shape(false);
    p.length = TD_MAX(p.length, 2);
    p.is_real = true;
    draw_values(&p);
    for (size_t row = 0; p.segments == 1 && p.row_step > p.length && row + 1 < p.rows; row++)
        ((float *)p.x)[row * p.row_step + p.length] = NAN;
    td_gemm expected = lay_out(&p, &td_gemm_c), actual = lay_out(&p, kernels);
    size_t count = p.rows * actual.y_stride / 4;
    expected.fused = actual.fused = random_fused(count);
    td_gemm_c.real(&expected);
    kernels->real(&actual);
    check_close(expected.y, actual.y, count, 2e-5f, "thin %zux%zu", p.rows, p.columns);
}

static void time_thin(td_tier tier) {
    const td_gemm_kernels *kernels = td_gemm_thin_for(tier);
    if (!kernels)
        return;
    problem p = {.rows = 48, .columns = 24, .segments = 1, .length = 64, .row_step = 64};
    p.is_real = true;
    draw_values(&p);
    td_gemm gemm = lay_out(&p, kernels);
    CHECK_TIME("24 columns", 2.0 * 48 * 24 * 64, kernels->real(&gemm));
}

CHECK_FAMILY(gemm_thin, compare_thin, time_thin)

/* ---- Reduced precision ---- */

static void round_to_bf16(const void *values, size_t count) {
    for (float *value = (float *)values; count--; value++)
        *value = td_bfloat_to_float(td_float_to_bfloat(*value));
}

static const td_amx_kernels *amx_for_bf16(td_tier tier) {
    return td_cpu_has(TD_CPU_AMX_BF16) ? td_amx_for(tier) : NULL;
}

static const td_gemm_kernels *bf16_kernels(td_tier tier) {
    return amx_for_bf16(tier)       ? td_gemm_for(tier)
           : td_gemm_bf16_for(tier) ? td_gemm_bf16_for(tier)
                                    : td_gemm_bf16_emulated_for(tier);
}

static td_gemm gathered_bfloats(const td_amx_kernels *amx, td_gemm gemm) {
    uint8_t *rows =
        check_output(td_amx_gathered_bytes(gemm.rows, td_gemm_words(&gemm) * gemm.segment_count));
    amx->gather(&gemm, 0, rows);
    gemm.x = rows;
    return gemm;
}

/* Against the float kernel, on values that bf16 holds exactly. */
static void compare_bf16(td_tier tier) {
    const td_amx_kernels *amx = amx_for_bf16(tier);
    problem p = random_shape(amx);
    p.length = td_round_up(p.length, 4);
    p.is_real = true;
    draw_values(&p);
    round_to_bf16(p.x, x_count(&p));
    round_to_bf16(p.weights, p.columns * p.segments * p.length);
    td_gemm expected = lay_out(&p, &td_gemm_c);
    p.as_bf16 = true;
    td_gemm actual = lay_out(&p, bf16_kernels(tier));
    size_t count = p.rows * actual.y_stride / 4;
    expected.fused = actual.fused = random_fused(count);
    td_gemm_c.real(&expected);
    if (amx)
        actual = gathered_bfloats(amx, actual);
    (amx ? amx->multiply_bf16 : bf16_kernels(tier)->real)(&actual);
    check_close(expected.y, actual.y, count, 2e-5f, "bf16 %zux%zu", p.rows, p.columns);
}

static void compare_i8mm(const td_gemm_kernels *kernels) {
    problem p = random_shape(false);
    p.length = td_round_up(p.length, 8);
    td_requantiser requantiser = random_requantiser(p.columns, check_int(0, 1));
    p.requantiser = check_int(0, 1) ? &requantiser : NULL;
    draw_values(&p);
    td_gemm expected = lay_out(&p, &td_gemm_c), actual = lay_out(&p, kernels);
    td_gemm_c.integer(&expected);
    kernels->integer(&actual);
    check_same(expected.y, actual.y, p.rows * actual.y_stride, "i8mm %zux%zu", p.rows, p.columns);
}

static void compare_reduced(td_tier tier) {
    compare_bf16(tier);
    if (td_gemm_i8mm_for(tier))
        compare_i8mm(td_gemm_i8mm_for(tier));
}

static void time_reduced(td_tier tier) {
    problem p = {.rows = 48, .columns = 128, .segments = 1, .length = 128, .row_step = 128};
    double operations = 2.0 * 48 * 128 * 128;
    if (td_gemm_i8mm_for(tier)) {
        draw_values(&p);
        td_gemm gemm = lay_out(&p, td_gemm_i8mm_for(tier));
        CHECK_TIME("i8mm", operations, td_gemm_i8mm_for(tier)->integer(&gemm));
    }
    p.is_real = p.as_bf16 = true;
    draw_values(&p);
    const td_amx_kernels *amx = amx_for_bf16(tier);
    td_gemm gemm = lay_out(&p, bf16_kernels(tier));
    if (amx)
        gemm = gathered_bfloats(amx, gemm);
    void (*multiply)(const td_gemm *) = amx ? amx->multiply_bf16 : bf16_kernels(tier)->real;
    CHECK_TIME(amx || td_gemm_bf16_for(tier) ? "bf16" : "bf16, emulated", operations,
               multiply(&gemm));
}

CHECK_FAMILY(reduced, compare_reduced, time_reduced)
