#include "kernels/fold.h"
#include "tests/kernels/elements.h"

static td_fold_shape random_shape(void) {
    td_fold_shape shape = {.channels = check_int(0, 2) ? check_size(140) : 1,
                           .rows = (size_t)check_int(0, 3),
                           .outputs = check_size(3)};
    shape.columns = check_int(0, 2) ? (size_t)check_int(0, 3) : check_size(300);
    shape.column_stride = shape.channels * (check_int(0, 3) ? 1 : 2);
    shape.row_stride = shape.column_stride * (shape.columns + (size_t)check_int(0, 2));
    shape.output_stride = shape.channels * (size_t)check_int(1, 3);
    return shape;
}

static td_fold_stage random_stage(td_storage storage, size_t cells) {
    float scale = check_real(0.2f, 2) / (float)TD_MAX(cells, 1);
    if (storage == TD_STORED_F32) {
        float bound = check_int(0, 1) ? INFINITY : check_real(0, 4);
        return (td_fold_stage){.storage = storage, .min = -bound, .max = bound, .scale = scale};
    }
    int32_t min = td_stored_min(storage), max = td_stored_max(storage);
    return (td_fold_stage){.storage = storage,
                           .min = (float)(min + check_int(0, 1) * check_int(0, 100)),
                           .max = (float)(max - check_int(0, 1) * check_int(0, 100)),
                           .scale = scale,
                           .bias = (int64_t)cells * check_int(-100, 100),
                           .rounding = (td_fold_rounding)check_int(0, TD_FOLD_BY_DIVISOR),
                           .multiplier = td_multiplier_of(scale),
                           .divisor = (int32_t)TD_MAX(cells, 1),
                           .zero_point = check_int(0, 100)};
}

static void compare_windows(td_tier tier, td_storage storage) {
    td_fold_shape shape = random_shape();
    td_fold_stage stage = random_stage(storage, shape.rows * shape.columns);
    size_t count = shape.outputs * shape.channels;
    size_t reach = shape.outputs * shape.output_stride + shape.rows * shape.row_stride;
    void *x = check_elements(storage, reach);
    CHECK_ELEMENTS(fold, storage, count, 1e-5f, kernels->sum(&shape, &stage, x, y));
    if (storage == TD_STORED_F32) {
        CHECK_ELEMENTS(fold, storage, count, 1e-5f, kernels->root_of_squares(&shape, &stage, x, y));
        ((float *)x)[check_int(0, (int32_t)reach - 1)] = NAN;
    }
    CHECK_ELEMENTS(fold, storage, count, 0, kernels->max(&shape, &stage, x, y));
    CHECK_ELEMENTS(fold, storage, count, 0, kernels->min(&shape, &stage, x, y));
}

static void compare_search(td_tier tier, td_storage storage) {
    static const float special[] = {NAN, INFINITY, -INFINITY, 4, -4};
    td_lines lines = check_lines();
    td_fold_search search = {storage,     lines.outer,     lines.length,
                             lines.inner, check_int(0, 1), check_int(0, 1)};
    size_t count = lines.outer * lines.inner, bytes = count * sizeof(int32_t);
    void *x = check_elements(storage, count * lines.length);
    for (size_t i = 0; storage == TD_STORED_F32 && i < count * lines.length; i += check_size(30))
        ((float *)x)[i] = special[check_int(0, TD_COUNT_OF(special) - 1)];
    int32_t *expected = check_output(bytes), *actual = check_output(bytes);
    td_fold_c.search(&search, x, expected);
    td_fold_for(tier)->search(&search, x, actual);
    check_same(expected, actual, bytes, "search of %zu by %zu", lines.length, lines.inner);
}

static void compare(td_tier tier) {
    compare_windows(tier, check_storage());
    compare_search(tier, check_storage());
}

static void time_all(td_tier tier) {
    enum { COUNT = 49 * 256 };
    const td_fold_kernels *kernels = td_fold_for(tier);
    const void *reals = check_reals(COUNT, -1, 1), *bytes = check_bytes(COUNT);
    void *y = check_output(COUNT * sizeof(float));
    td_fold_stage real = random_stage(TD_STORED_F32, 49), byte = random_stage(TD_STORED_I8, 49);
    td_fold_shape global = {256, 1, 0, 49, 256, 1, 0}, halving = {64, 2, COUNT / 2, 2, 64, 49, 128};
    td_fold_search classes = {TD_STORED_F32, COUNT / 21, 21, 1, false, false};
    td_fold_search heatmaps = {TD_STORED_I8, 1, COUNT / 17, 17, false, false};
    CHECK_TIME("mean 7x7, float", COUNT, kernels->sum(&global, &real, reals, y));
    CHECK_TIME("mean 7x7, int8", COUNT, kernels->sum(&global, &byte, bytes, y));
    CHECK_TIME("root of squares", COUNT, kernels->root_of_squares(&global, &real, reals, y));
    CHECK_TIME("max 2x2, float", COUNT, kernels->max(&halving, &real, reals, y));
    CHECK_TIME("min 2x2, int8", COUNT, kernels->min(&halving, &byte, bytes, y));
    CHECK_TIME("search along 21", COUNT, kernels->search(&classes, reals, y));
    CHECK_TIME("search across 17", COUNT, kernels->search(&heatmaps, bytes, y));
}

CHECK_FAMILY(fold, compare, time_all)
