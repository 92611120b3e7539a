/* Shared by the checks of kernels that take floats and quantised values alike. */
#ifndef TD_TESTS_KERNELS_ELEMENTS_H
#define TD_TESTS_KERNELS_ELEMENTS_H

#include "kernels/elements.h"
#include "tests/kernels/check.h"

static inline td_storage check_storage(void) {
    return (td_storage)check_int(0, TD_STORED_F32);
}

static inline void *check_elements(td_storage storage, size_t count) {
    return storage == TD_STORED_F32 ? check_reals(count, -4, 4)
                                    : check_bytes(count * td_stored_size(storage));
}

/* Lines that lie end to end as often as side by side. */
static inline td_lines check_lines(void) {
    if (check_int(0, 1))
        return (td_lines){check_size(3), check_size(40), check_size(40)};
    return check_int(0, 15) ? (td_lines){check_size(40), check_size(check_int(0, 1) ? 14 : 150), 1}
                            : (td_lines){2, check_size(9000), 1};
}

/* Runs `call` with `kernels` as portable C and then as `tier`, each time with a new output `y` of
 * `count` elements. Floats may differ by `tolerance`, and integers not at all. */
#define CHECK_ELEMENTS(family, storage, count, tolerance, call)                                    \
    do {                                                                                           \
        size_t bytes = (count)*td_stored_size(storage);                                            \
        void *results[2] = {check_output(bytes), check_output(bytes)};                             \
        for (int turn = 0; turn < 2; turn++) {                                                     \
            const td_##family##_kernels *kernels = td_##family##_for(turn ? tier : TD_TIER_C);     \
            void *y = results[turn];                                                               \
            call;                                                                                  \
        }                                                                                          \
        if ((storage) == TD_STORED_F32)                                                            \
            check_close(results[0], results[1], count, tolerance, "%s", #call);                    \
        else                                                                                       \
            check_same(results[0], results[1], bytes, "%s, storage %d", #call, storage);           \
    } while (0)

#endif
