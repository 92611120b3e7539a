#include <string.h>

#include "kernels/convert.h"
#include "tests/kernels/check.h"

static td_affine random_affine(void) {
    td_storage storage = (td_storage)check_int(0, TD_STORAGE_COUNT - 1);
    float scale = ldexpf(check_int(0, 1) ? 1 : check_real(1, 2), check_int(-10, 2));
    return (td_affine){storage, scale, check_int(td_stored_min(storage), td_stored_max(storage))};
}

/* Ties, their neighbours and values that no integer holds. */
static float *reals_to_round(size_t count, float scale) {
    static const float special[] = {NAN, INFINITY, -INFINITY, 3e9f, -3e9f, 0x1.fffffep-2f, 65519};
    float *x = check_reals(count, -300, 300);
    for (size_t i = 0; i < count; i++) {
        int32_t kind = check_int(0, 7);
        if (kind == 0)
            x[i] = special[check_int(0, TD_COUNT_OF(special) - 1)];
        else if (kind < 3)
            x[i] = floorf(x[i]) + 0.5f;
        x[i] *= kind == 3 ? 200 * scale : scale;
    }
    return x;
}

/* Calls a kernel of both tables with `y` as its output, and compares the bytes. */
#define COMPARE(kernel, bytes, ...)                                                                \
    do {                                                                                           \
        void *expected = check_output(bytes), *y = expected;                                       \
        td_convert_c.kernel(__VA_ARGS__);                                                          \
        y = check_output(bytes);                                                                   \
        td_convert_for(tier)->kernel(__VA_ARGS__);                                                 \
        check_same(expected, y, bytes, #kernel " of %zu", count);                                  \
    } while (0)

static void compare(td_tier tier) {
    size_t count = check_size(300);
    td_affine from = random_affine(), to = random_affine();
    bool exact = check_int(0, 1);
    const float *reals = reals_to_round(count, to.scale);
    const void *stored = check_bytes(4 * count);
    float factor = from.scale / to.scale * (check_int(0, 9) ? 1 : 1e6f);
    td_rescale rescale = {from, to, factor, td_multiplier_of(factor), exact};
    COMPARE(quantise, count * td_stored_size(to.storage), reals, y, count, &to, exact);
    COMPARE(dequantise, count * sizeof(float), stored, y, count, &from);
    COMPARE(requantise, count * td_stored_size(to.storage), stored, y, count, &rescale);
    COMPARE(flip_sign, count, stored, y, count);
    COMPARE(from_int, 4 * count, stored, y, count);
    COMPARE(to_int, 4 * count, reals, y, count);
    COMPARE(to_half, 2 * count, reals, y, count);

    float *expected = check_output(4 * count), *actual = check_output(4 * count);
    td_convert_c.from_half(stored, expected, count);
    td_convert_for(tier)->from_half(stored, actual, count);
    check_close(expected, actual, count, 0, "from_half of %zu", count);

    float reach = ldexpf(1, check_int(-80, 80));
    const float *pairs =
        check_int(0, 3) ? check_reals(2 * count, -reach, reach) : reals_to_round(2 * count, 1);
    td_convert_c.magnitude(pairs, expected, count);
    td_convert_for(tier)->magnitude(pairs, actual, count);
    check_close(expected, actual, count, 0, "magnitude of %zu", count);
}

static void time_all(td_tier tier) {
    enum { COUNT = 2048, PAIRS = COUNT / 2 };
    const td_convert_kernels *kernels = td_convert_for(tier);
    const float *reals = check_reals(COUNT, -5, 5);
    const void *stored = check_bytes(COUNT * sizeof(int32_t));
    void *y = check_output(COUNT * sizeof(float));
    td_affine affine = {TD_STORED_I8, 0.03f, 5};
    td_rescale rescale = {affine, affine, 0.7f, td_multiplier_of(0.7), false};
    CHECK_TIME("quantise", COUNT, kernels->quantise(reals, y, COUNT, &affine, false));
    CHECK_TIME("quantise, exact", COUNT, kernels->quantise(reals, y, COUNT, &affine, true));
    CHECK_TIME("dequantise", COUNT, kernels->dequantise(stored, y, COUNT, &affine));
    CHECK_TIME("requantise", COUNT, kernels->requantise(stored, y, COUNT, &rescale));
    rescale.exact = true;
    CHECK_TIME("requantise, exact", COUNT, kernels->requantise(stored, y, COUNT, &rescale));
    CHECK_TIME("flip_sign", COUNT, kernels->flip_sign(stored, y, COUNT));
    CHECK_TIME("from_int", COUNT, kernels->from_int(stored, y, COUNT));
    CHECK_TIME("to_int", COUNT, kernels->to_int(reals, y, COUNT));
    CHECK_TIME("magnitude", PAIRS, kernels->magnitude(reals, y, PAIRS));
    CHECK_TIME("from_half", COUNT, kernels->from_half(stored, y, COUNT));
    CHECK_TIME("to_half", COUNT, kernels->to_half(reals, y, COUNT));
}

CHECK_FAMILY(convert, compare, time_all)
