#include <string.h>

#include "tests/kernels/requantiser.h"

/* The tables reach a whole vector of doubles past the last column, and hold sound values there. */
enum { SPARE = 16 };

static td_sums random_sums(size_t rows, size_t count, bool has_high) {
    int32_t bound = check_int(0, 5) ? 99999 : INT32_MAX;
    return (td_sums){.low = random_ints(rows * count, -bound, bound),
                     .high = has_high ? random_ints(rows * count, -bound, bound) : NULL,
                     .stride = count,
                     .rows = rows,
                     .first = 3,
                     .count = count};
}

static td_integer_stage random_integer_stage(size_t columns, td_rounding rounding) {
    td_requantiser factors = random_requantiser(columns, true);
    double *bias = check_bytes(8 * columns), *scales = check_bytes(8 * columns);
    for (size_t i = 0; i < columns; i++) {
        bias[i] = ldexp(check_int(-9999, 9999), check_int(0, 9) ? 0 : 25);
        scales[i] = factors.scales[i];
    }
    td_storage storage = (td_storage)check_int(0, TD_STORAGE_COUNT - 1);
    int32_t min = td_stored_min(storage), max = td_stored_max(storage);
    return (td_integer_stage){
        rounding, bias, scales, factors.mantissas, factors.shifts, storage, check_int(min, max),
        min + 3,  max};
}

static td_real_stage random_real_stage(size_t rows, size_t columns) {
    return (td_real_stage){.row_scales = check_reals(rows, 0, 0.01f),
                           .row_zeros = random_ints(rows, -128, 255),
                           .row_step = (size_t)check_int(0, 1),
                           .column_sums = random_ints(columns, -999, 999),
                           .column_scales = check_reals(columns, 0, 0.01f),
                           .bias = check_reals(columns, -1, 1),
                           .min = -3,
                           .max = 6};
}

static void compare(td_tier tier) {
    size_t rows = (size_t)check_size(36), count = check_size(70), bytes = 4 * rows * count;
    td_sums sums = random_sums(rows, count, check_int(0, 1));
    size_t columns = sums.first + count + SPARE;
    td_integer_stage integer =
        random_integer_stage(columns, (td_rounding)check_int(0, TD_ROUND_NONE));
    void *expected = memset(check_output(bytes), 0, bytes);
    void *actual = memset(check_output(bytes), 0, bytes);
    td_output_stage_c.integer(&sums, &integer, expected, 4 * count);
    td_output_stage_for(tier)->integer(&sums, &integer, actual, 4 * count);
    check_same(expected, actual, bytes, "integer, rounding %d", integer.rounding);

    td_real_stage real = random_real_stage(rows, columns);
    real.fused = random_fused(rows * count);
    td_output_stage_c.real(&sums, &real, expected, 4 * count);
    td_output_stage_for(tier)->real(&sums, &real, actual, 4 * count);
    check_same(expected, actual, bytes, "real of %zu", count);
}

static void time_kernels(td_tier tier) {
    enum { ROWS = 32, COUNT = 64, STRIDE = 4 * COUNT };
    const td_output_stage_kernels *kernels = td_output_stage_for(tier);
    td_sums sums = random_sums(ROWS, COUNT, true);
    size_t columns = sums.first + COUNT + SPARE;
    void *y = check_output((size_t)ROWS * STRIDE);
    td_integer_stage integer = random_integer_stage(columns, TD_ROUND_FLOAT);
    CHECK_TIME("integer", ROWS * COUNT, kernels->integer(&sums, &integer, y, STRIDE));
    integer.rounding = TD_ROUND_FIXED_WIDE;
    CHECK_TIME("integer, exact", ROWS * COUNT, kernels->integer(&sums, &integer, y, STRIDE));
    td_real_stage real = random_real_stage(ROWS, columns);
    CHECK_TIME("real", ROWS * COUNT, kernels->real(&sums, &real, y, STRIDE));
    real.fused = (td_fused){check_reals((size_t)ROWS * COUNT, -1, 1),
                            td_unary_for(tier)->real[TD_UNARY_GELU]};
    CHECK_TIME("real, residual, GELU", ROWS * COUNT, kernels->real(&sums, &real, y, STRIDE));
}

CHECK_FAMILY(output_stage, compare, time_kernels)
