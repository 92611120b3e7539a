#include <math.h>

#include "base/memory.h"
#include "kernels/staging.h"
#include "tests/kernels/check.h"

static void compare_range(td_tier tier) {
    size_t count = check_size(200);
    float *x = check_reals(count, check_real(-2, 1), 1), expected[2], actual[2];
    x[check_int(0, (int32_t)count - 1)] = NAN;
    td_staging_c.range(x, count, &expected[0], &expected[1]);
    td_staging_for(tier)->range(x, count, &actual[0], &actual[1]);
    check_close(expected, actual, 2, 0, "range of %zu", count);
}

/* Random bits, of which a quarter are ties. */
static void compare_bfloats(td_tier tier) {
    const td_staging staging = {.from = TD_FROM_REALS_AS_BF16};
    size_t count = check_size(150);
    td_runs runs = {2, count, 4 * count, 2 * count};
    uint32_t *x = check_bytes(8 * count);
    for (size_t i = 0; i < 2 * count; i += 4)
        x[i] = (x[i] & 0xffff0000) | 0x8000;
    void *expected = check_output(4 * count + TD_SLACK),
         *actual = check_output(4 * count + TD_SLACK);
    td_staging_c.stage(&staging, x, expected, &runs);
    td_staging_for(tier)->stage(&staging, x, actual, &runs);
    check_same(expected, actual, 4 * count, "stage %zu as bf16", count);
}

static void compare(td_tier tier) {
    td_staging staging = {.from = (td_staged_from)check_int(0, TD_FROM_REALS), .factor = 0.25f};
    staging.flip = (uint8_t)(check_int(0, 1) << 7);
    staging.widens = check_int(0, 1);
    staging.zero = (uint8_t)check_int(0, 255);
    staging.offset = (float)check_int(-50, 50);
    staging.zero_point = check_int(-50, 50);
    staging.ties_away = check_int(0, 1);
    staging.divides = check_int(0, 1);
    if (staging.divides)
        staging.factor = 6;
    td_runs runs = {.runs = (size_t)check_int(1, 3), .count = check_size(150)};
    runs.x_stride = runs.count * (staging.from == TD_FROM_REALS   ? 4
                                  : staging.from == TD_FROM_BYTES ? 1
                                                                  : 2);
    runs.y_stride = runs.count * (staging.widens ? 2 : 1);
    float *x = check_bytes(runs.runs * runs.x_stride);
    /* Whole numbers, so that many are ties. The rest stay random bits, NaN and all. */
    for (size_t i = 0; staging.from == TD_FROM_REALS && i < runs.runs * runs.count; i++)
        x[i] = check_int(0, 9) ? (float)check_int(-600, 600) : x[i];
    size_t bytes = runs.runs * runs.y_stride;
    void *expected = check_output(bytes + TD_SLACK), *actual = check_output(bytes + TD_SLACK);
    td_staging_c.stage(&staging, x, expected, &runs);
    td_staging_for(tier)->stage(&staging, x, actual, &runs);
    check_same(expected, actual, bytes, "stage %zu from %d", runs.count, staging.from);
    compare_range(tier);
    compare_bfloats(tier);
}

static void time_kernels(td_tier tier) {
    enum { COUNT = 4096 };
    const td_staging_kernels *kernels = td_staging_for(tier);
    float *x = check_reals(COUNT, -1, 1), min, max;
    void *y = check_output(2 * COUNT + TD_SLACK);
    td_runs runs = {.runs = 1, .count = COUNT};
    CHECK_TIME("bytes", COUNT, kernels->stage(&(td_staging){.flip = 0x80}, x, y, &runs));
    CHECK_TIME("widen", COUNT, kernels->stage(&(td_staging){.widens = true}, x, y, &runs));
    td_staging quantise = {.from = TD_FROM_REALS, .factor = 99};
    CHECK_TIME("quantise", COUNT, kernels->stage(&quantise, x, y, &runs));
    quantise.divides = true;
    CHECK_TIME("quantise by division", COUNT, kernels->stage(&quantise, x, y, &runs));
    CHECK_TIME("bf16", COUNT,
               kernels->stage(&(td_staging){.from = TD_FROM_REALS_AS_BF16}, x, y, &runs));
    CHECK_TIME("range", COUNT, kernels->range(x, COUNT, &min, &max));
}

CHECK_FAMILY(staging, compare, time_kernels)
