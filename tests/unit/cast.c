/* The casts that no small model file shows: scales along an axis, and wide stored types. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "engine/run/cast.h"

static void each_index_of_an_axis_has_its_own_scale(void **state) {
    (void)state;
    const td_shape shape = TD_SHAPE(2, 2, 2);
    const td_quant quant = {2, 1, 0, (const float[]){0.5f, 4}, (const int32_t[]){0, 10}};
    double real[] = {1, 2, 4, 8, -1, -2, -4, -8};
    int16_t stored[8];
    float back[8];
    td_tensor quantised = {NULL, TD_INT16, shape, quant, stored};
    td_error error;
    assert_int_equal(td_cast(&(td_tensor){NULL, TD_FP64, shape, {0}, real}, &quantised, &error),
                     TD_OK);
    assert_memory_equal(stored, ((int16_t[]){2, 4, 11, 12, -2, -4, 9, 8}), sizeof stored);
    assert_int_equal(td_cast(&quantised, &(td_tensor){NULL, TD_FP32, shape, {0}, back}, &error),
                     TD_OK);
    assert_memory_equal(back, ((float[]){1, 2, 4, 8, -1, -2, -4, -8}), sizeof back);
}

static void int32_saturates_and_ties_to_even(void **state) {
    (void)state;
    const td_shape shape = TD_SHAPE(4);
    const td_quant quant = {1, 0, 0, (const float[]){2}, (const int32_t[]){1}};
    float real[] = {5, INFINITY, -1e30f, NAN};
    int32_t stored[4];
    td_error error;
    assert_int_equal(td_cast(&(td_tensor){NULL, TD_FP32, shape, {0}, real},
                             &(td_tensor){NULL, TD_INT32, shape, quant, stored}, &error),
                     TD_OK);
    assert_memory_equal(stored, ((int32_t[]){3, INT32_MAX, INT32_MIN, INT32_MIN}), sizeof stored);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_index_of_an_axis_has_its_own_scale),
        cmocka_unit_test(int32_saturates_and_ties_to_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
