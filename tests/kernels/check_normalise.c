#include "kernels/normalise.h"
#include "tests/kernels/elements.h"

static void compare(td_tier tier) {
    td_lines lines = check_lines();
    size_t count = lines.outer * lines.length * lines.inner;
    size_t features = lines.inner == 1 ? lines.length : lines.inner;
    td_norm norm = {.centre = check_int(0, 1),
                    .weight = check_int(0, 1) ? 1 : 1 / (float)lines.length,
                    .epsilon = 0.1f,
                    .floor = check_real(0, 2),
                    .scales = check_int(0, 1) ? check_reals(features, -2, 2) : NULL,
                    .biases = check_int(0, 1) ? check_reals(features, -2, 2) : NULL,
                    .gain = check_real(-2, 2),
                    .offset = check_real(-2, 2),
                    .min = check_int(0, 1) ? 0 : -INFINITY,
                    .max = check_int(0, 1) ? 1 : INFINITY};
    const float *x = check_reals(count, -2, 6);
    CHECK_ELEMENTS(normalise, TD_STORED_F32, count, 1e-5f, kernels->normalise(&norm, lines, x, y));
}

static void time_all(td_tier tier) {
    enum { WIDTH = 384, COUNT = 8 * WIDTH };
    const td_normalise_kernels *kernels = td_normalise_for(tier);
    const float *x = check_reals(COUNT, -1, 1), *features = check_reals(WIDTH, -1, 1);
    float *y = check_output(COUNT * sizeof(float));
    td_norm norm = {true, 1.0f / WIDTH, 1e-5f, 0, features, features, 1, 0, -INFINITY, INFINITY};
    td_lines layer = {COUNT / WIDTH, WIDTH, 1}, instance = {1, COUNT / 32, 32};
    CHECK_TIME("layer of 384", COUNT, kernels->normalise(&norm, layer, x, y));
    CHECK_TIME("instance of 32", COUNT, kernels->normalise(&norm, instance, x, y));
}

CHECK_FAMILY(normalise, compare, time_all)
