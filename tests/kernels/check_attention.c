#include <math.h>

#include "base/memory.h"
#include "kernels/attention.h"
#include "kernels/bfloat.h"
#include "tests/kernels/check.h"

static void plant(float *x, size_t count) {
    static const float odd[] = {-INFINITY, -3.4e38f, -10000, INFINITY, NAN};
    for (int32_t left = check_int(0, 2); left; left--)
        x[check_int(0, (int32_t)count - 1)] = odd[check_int(0, TD_COUNT_OF(odd) - 1)];
}

/* What multiplies the values, once the row is divided by its sum. */
static float *shares_of(const td_weighing *done) {
    size_t count = td_round_up(done->count, done->as_bfloats ? 2 : 1);
    float *shares = check_output(done->rows * (done->count + 1) * sizeof *shares);
    for (size_t row = 0; row < done->rows; row++) {
        const float *x = done->scores + row * done->stride;
        for (size_t i = 0; i < count; i++) {
            uint16_t narrow;
            memcpy(&narrow, (const char *)x + i * sizeof narrow, sizeof narrow);
            shares[row * (done->count + 1) + i] =
                (done->as_bfloats ? td_bfloat_to_float(narrow) : x[i]) * done->inverses[row];
        }
    }
    return shares;
}

static void compare_weights(const td_attention_kernels *kernels) {
    size_t rows = check_size(12), count = check_size(300);
    size_t stride = td_round_up(count, TD_SCORE_UNIT), bytes = rows * stride * sizeof(float);
    float *scores = check_reals(rows * stride, -8, 8), *terms = check_reals(rows * count, -2, 2);
    plant(scores, rows * stride);
    plant(terms, rows * count);
    td_weighing expected = {memcpy(check_output(bytes), scores, bytes),
                            stride,
                            rows,
                            count,
                            .scale = check_int(0, 1) ? 1 : check_real(-2, 2),
                            .terms = check_int(0, 1) ? terms : NULL,
                            .term_stride = check_int(0, 1) ? count : 0,
                            .factor = check_real(0.1f, 8),
                            .as_bfloats = check_int(0, 1),
                            .inverses = check_output(rows * sizeof(float))};
    td_weighing actual = expected;
    actual.scores = memcpy(check_output(bytes), scores, bytes);
    actual.inverses = check_output(rows * sizeof(float));
    td_attention_c.weigh(&expected);
    kernels->weigh(&actual);
    check_close(expected.inverses, actual.inverses, rows, actual.as_bfloats ? 2e-4f : 1e-6f,
                "inverse sums of %zu", count);
    check_close(shares_of(&expected), shares_of(&actual), rows * (count + 1),
                actual.as_bfloats ? 0x1p-7f : 1e-6f, "weights of %zu", count);
}

/* Attention leaves keys out on the strength of this. */
static void check_reach(const td_attention_kernels *kernels) {
    float *scores = check_output(TD_SCORE_UNIT * sizeof *scores), inverse;
    float factor = check_real(0.01f, 8);
    scores[0] = check_real(-100, 100);
    scores[1] = scores[0] - TD_WEIGHT_REACH / factor;
    kernels->weigh(
        &(td_weighing){scores, TD_SCORE_UNIT, 1, 2, 1, .factor = factor, .inverses = &inverse});
    check_same((float[]){1, 0}, scores, 2 * sizeof *scores, "a weight out of reach");
}

static void compare_rows(const td_attention_kernels *kernels) {
    size_t rows = check_size(9), count = check_size(100), stride = count + (size_t)check_int(0, 3);
    size_t bytes = rows * stride * sizeof(float), words = td_divide_up(rows, 2) * count;
    float *x = check_reals(rows * stride, -9, 3), *factors = check_reals(rows, -1, 1);
    plant(x, rows * stride);
    float found[2][2], *scaled[2];
    uint32_t *pairs[2];
    for (int i = 0; i < 2; i++) {
        const td_attention_kernels *table = i ? kernels : &td_attention_c;
        found[i][0] = table->largest(x, count);
        found[i][1] = table->magnitude(x, stride, rows, count);
        table->scale_rows(scaled[i] = memcpy(check_output(bytes), x, bytes), stride, rows, count,
                          factors);
        table->pair_rows(x, stride, rows, count, pairs[i] = check_output(4 * words + TD_SLACK));
    }
    check_close(found[0], found[1], 2, 0, "largest of %zu by %zu", rows, count);
    check_close(scaled[0], scaled[1], rows * stride, 0, "scale %zu by %zu", rows, count);
    check_same(pairs[0], pairs[1], 4 * words, "pair %zu by %zu", rows, count);
}

static void compare(td_tier tier) {
    compare_weights(td_attention_for(tier));
    check_reach(td_attention_for(tier));
    compare_rows(td_attention_for(tier));
}

static void time_kernels(td_tier tier) {
    enum { ROWS = 12, COUNT = 512, ALL = ROWS * COUNT };
    const td_attention_kernels *kernels = td_attention_for(tier);
    float *x = check_reals(ALL, -1, 1), *ones = check_reals(ROWS, 1, 1), inverses[ROWS];
    uint32_t *pairs = check_output(2 * ALL + TD_SLACK);
    CHECK_TIME("largest", ALL, kernels->largest(x, ALL));
    CHECK_TIME("magnitude", ALL, kernels->magnitude(x, COUNT, ROWS, COUNT));
    CHECK_TIME("scale rows", ALL, kernels->scale_rows(x, COUNT, ROWS, COUNT, ones));
    CHECK_TIME("pair rows", ALL, kernels->pair_rows(x, COUNT, ROWS, COUNT, pairs));
    td_weighing weighing = {x, COUNT, ROWS, COUNT, 1, .factor = 1, .inverses = inverses};
    CHECK_TIME("weigh", ALL, kernels->weigh(&weighing));
    weighing.as_bfloats = true;
    CHECK_TIME("weigh as bf16", ALL, kernels->weigh(&weighing));
}

CHECK_FAMILY(attention, compare, time_kernels)
