/* The kernel test program: every tier against portable C on awkward sizes, then the same calls
 * timed. It needs only libc, so that it also runs under emulators.
 *
 *   check_kernels [--time] [--seed N] [FAMILY...] */
#ifndef TD_TESTS_KERNELS_CHECK_H
#define TD_TESTS_KERNELS_CHECK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "kernels/tier.h"

typedef struct check_family {
    const char *name;
    /* Draws one random case and compares `tier` with C. Called many times. */
    void (*compare)(td_tier tier);
    /* Runs CHECK_TIME for each kernel. Called once per tier, C included. */
    void (*time)(td_tier tier);
    struct check_family *next;
} check_family;

void check_register(check_family *family);

#define CHECK_FAMILY(name, compare, time)                                                          \
    __attribute__((constructor)) static void register_##name(void) {                               \
        static check_family family = {#name, compare, time, NULL};                                 \
        check_register(&family);                                                                   \
    }

/* Seeded. Both bounds can be drawn. */
int32_t check_int(int32_t min, int32_t max);
float check_real(float min, float max);
/* From 1 to `max`, often just below, at or above a multiple of a vector width. */
size_t check_size(size_t max);

/* Buffers last until the family's function returns, and have TD_SLACK after them. */
void *check_bytes(size_t bytes); /* Random, with extreme values more often than by chance. */
float *check_reals(size_t count, float min, float max);
/* Filled with a pattern, and guarded on both sides: a write outside it fails the case. */
void *check_output(size_t bytes);

/* Each counts one comparison. `what` is a printf format that names the kernel and the case. */
void check_same(const void *expected, const void *actual, size_t bytes, const char *what, ...)
    TD_PRINTF(4, 5);
/* Within tolerance * max(1, |expected|); NaN must meet NaN. */
void check_close(const float *expected, const float *actual, size_t count, float tolerance,
                 const char *what, ...) TD_PRINTF(5, 6);

void check_report_time(const char *kernel, double operations, uint64_t best_ns);

/* Prints the best time of `statement`, and its rate given how many operations it does. */
#define CHECK_TIME(kernel, operations, statement)                                                  \
    do {                                                                                           \
        uint64_t best_ns = UINT64_MAX;                                                             \
        for (uint64_t start = td_now_ns(), stop = start + 20000000; start < stop;) {               \
            for (int repeat = 0; repeat < 8; repeat++) {                                           \
                statement;                                                                         \
            }                                                                                      \
            uint64_t end = td_now_ns();                                                            \
            best_ns = TD_MIN(best_ns, (end - start) / 8);                                          \
            start = end;                                                                           \
        }                                                                                          \
        check_report_time(kernel, (double)(operations), best_ns);                                  \
    } while (0)

#endif
