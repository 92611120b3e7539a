#include "kernels/softmax.h"
#include "tests/kernels/elements.h"

static td_softmax random_softmax(td_storage from) {
    int32_t *tables = check_bytes(2 * sizeof(int32_t[TD_SOFTMAX_TABLE_SIZE]));
    double step = check_real(0.001f, 0.2f);
    for (int i = 0; i < TD_SOFTMAX_TABLE_SIZE; i++) {
        tables[i] = (int32_t)(from == TD_STORED_I16 ? INT16_MAX * exp((i - 512) / 51.2)
                                                    : INT32_MAX * exp(-i * step));
        tables[TD_SOFTMAX_TABLE_SIZE + i] = INT16_MAX * 512 / (512 + i);
    }
    td_storage to = check_int(0, 3) ? from : TD_STORED_I16;
    return (td_softmax){.from = from,
                        .to = to,
                        .exps = tables,
                        .reciprocals = tables + TD_SOFTMAX_TABLE_SIZE,
                        .to_table = td_multiplier_of(step * 20),
                        .exact = check_int(0, 1),
                        .steps_per_unit = to == TD_STORED_I16 ? 65536 : 256,
                        .zero_point = td_stored_min(to)};
}

static void compare(td_tier tier) {
    td_lines lines = check_lines();
    size_t count = lines.outer * lines.length * lines.inner;
    float *reals = check_reals(count, -20, 20), beta = check_real(0.1f, 2);
    reals[check_int(0, (int32_t)count - 1)] = check_int(0, 1) ? -INFINITY : NAN;
    CHECK_ELEMENTS(softmax, TD_STORED_F32, count, 1e-6f,
                   kernels->real(lines, beta, false, reals, y));
    CHECK_ELEMENTS(softmax, TD_STORED_F32, count, 1e-6f,
                   kernels->real(lines, beta, true, reals, y));

    td_softmax softmax = random_softmax((td_storage)check_int(0, TD_STORAGE_COUNT - 1));
    const void *x = check_elements(softmax.from, count);
    int32_t *exps = check_bytes(lines.length * sizeof *exps);
    CHECK_ELEMENTS(softmax, softmax.to, count, 0, kernels->quantised(&softmax, lines, x, y, exps));
}

static void time_all(td_tier tier) {
    enum { COUNT = 4032 };
    const td_softmax_kernels *kernels = td_softmax_for(tier);
    const void *reals = check_reals(COUNT, -9, 9), *stored = check_bytes(2 * (size_t)COUNT);
    void *y = check_output(COUNT * sizeof(float)), *exps = check_bytes(COUNT * sizeof(int32_t));
    td_lines classes = {4, COUNT / 4, 1}, pixels = {COUNT / 21, 21, 1}, pairs = {COUNT / 2, 2, 1};
    td_softmax narrow = random_softmax(TD_STORED_I8), wide = random_softmax(TD_STORED_I16);
    CHECK_TIME("float, lines of 1008", COUNT, kernels->real(classes, 1, false, reals, y));
    CHECK_TIME("float, lines of 21", COUNT, kernels->real(pixels, 1, false, reals, y));
    CHECK_TIME("float, lines of 2", COUNT, kernels->real(pairs, 1, false, reals, y));
    CHECK_TIME("int8, lines of 1008", COUNT, kernels->quantised(&narrow, classes, stored, y, exps));
    CHECK_TIME("int8, lines of 21", COUNT, kernels->quantised(&narrow, pixels, stored, y, exps));
    CHECK_TIME("int16, lines of 1008", COUNT, kernels->quantised(&wide, classes, stored, y, exps));
}

CHECK_FAMILY(softmax, compare, time_all)
