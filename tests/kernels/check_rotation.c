#include <math.h>

#include "kernels/rotation.h"
#include "tests/kernels/check.h"

static float dot(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return (float)sum;
}

static void compare(td_tier tier) {
    const td_rotation_kernels *kernels = td_rotation_for(tier);
    size_t count = TD_ROTATION_BLOCK - 1 + check_size(400);
    float *x = check_reals(count, -1, 1), *other = check_reals(count, -1, 1);
    bool is_finite = check_int(0, 4);
    x[check_int(0, (int32_t)count - 1)] = is_finite ? 100 : check_int(0, 1) ? NAN : -INFINITY;
    float *expected = check_output(4 * count), *actual = check_output(4 * count);
    float largest[] = {td_rotation_c.rotate(x, expected, count), kernels->rotate(x, actual, count)};
    check_close(expected, actual, count, 0, "rotate %zu", count);
    check_close(&largest[0], &largest[1], 1, 0, "largest of %zu", count);
    check_same(&is_finite, &(bool){isfinite(largest[1])}, 1, "finite, of %zu", count);
    if (!is_finite)
        return;
    /* A value of 100 in one block becomes 8.8 in each place. */
    check_same(&(bool){true}, &(bool){largest[1] < 36}, 1, "spread to %g", largest[1]);
    float before = dot(x, other, count);
    kernels->rotate(other, other, count);
    check_close(&before, &(float){dot(actual, other, count)}, 1, 1e-4f, "product of %zu", count);
}

static void time_kernels(td_tier tier) {
    enum { COUNT = 1536 };
    float *x = check_reals(COUNT, -1, 1), *y = check_output(COUNT * sizeof *y);
    CHECK_TIME("rotate", COUNT, td_rotation_for(tier)->rotate(x, y, COUNT));
}

CHECK_FAMILY(rotation, compare, time_kernels)
