#include "tests/kernels/check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { CASES = 200, MAX_BUFFERS = 1024, GUARD_BYTES = 128, PATTERN = 0xa5, MAX_REPORTS = 20 };

static check_family *families;
static const check_family *current_family;
static td_tier current_tier;
static uint64_t random_state;
static size_t passed, failed;

static struct {
    uint8_t *block;
    size_t guarded_bytes;
    bool is_guarded;
} buffers[MAX_BUFFERS];
static size_t buffer_count;

void check_register(check_family *family) {
    check_family **at = &families;
    while (*at && strcmp((*at)->name, family->name) < 0)
        at = &(*at)->next;
    family->next = *at;
    *at = family;
}

static uint32_t next_random(void) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(random_state >> 32);
}

int32_t check_int(int32_t min, int32_t max) {
    return (int32_t)(min + (int64_t)((next_random() * (uint64_t)((int64_t)max - min + 1)) >> 32));
}

float check_real(float min, float max) {
    return min + (max - min) * (float)(next_random() >> 8) * 0x1p-24f;
}

size_t check_size(size_t max) {
    int32_t size = check_int(1, (int32_t)max);
    if (check_int(0, 1)) {
        int32_t width = 4 << check_int(0, 4);
        size = size / width * width + check_int(-1, 1);
    }
    return (size_t)TD_CLAMP(size, 1, (int32_t)max);
}

static uint8_t *new_buffer(size_t bytes) {
    uint8_t *block = buffer_count < MAX_BUFFERS ? td_alloc_padded(bytes) : NULL;
    if (!block) {
        fputs("out of buffers\n", stderr);
        exit(EXIT_FAILURE);
    }
    buffers[buffer_count].block = memset(block, PATTERN, bytes + TD_SLACK);
    buffers[buffer_count++].is_guarded = false;
    return block;
}

void *check_bytes(size_t bytes) {
    static const uint8_t extremes[] = {0x00, 0x7f, 0x80, 0xff};
    uint8_t *values = new_buffer(bytes);
    for (size_t i = 0; i < bytes; i++) {
        uint32_t bits = next_random();
        values[i] = bits >> 29 ? (uint8_t)(bits >> 16) : extremes[(bits >> 24) & 3];
    }
    return values;
}

float *check_reals(size_t count, float min, float max) {
    float *values = (void *)new_buffer(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = check_real(min, max);
    return values;
}

void *check_output(size_t bytes) {
    uint8_t *block = new_buffer(bytes + 2 * (size_t)GUARD_BYTES);
    buffers[buffer_count - 1].is_guarded = true;
    buffers[buffer_count - 1].guarded_bytes = bytes;
    return block + GUARD_BYTES;
}

/* Counts a failure and starts its line, or returns false if enough have been shown. */
static bool begin_failure(void) {
    if (++failed > MAX_REPORTS)
        return false;
    printf("FAIL %s on %s: ", current_family->name, td_tier_name(current_tier));
    return true;
}

static void release_buffers(void) {
    for (size_t i = 0; i < buffer_count; i++) {
        const uint8_t *before = buffers[i].block;
        bool intact = true;
        for (size_t at = 0; buffers[i].is_guarded && at < GUARD_BYTES; at++)
            intact &= before[at] == PATTERN &&
                      before[GUARD_BYTES + buffers[i].guarded_bytes + at] == PATTERN;
        if (!intact && begin_failure())
            printf("wrote outside an output of %zu bytes\n", buffers[i].guarded_bytes);
        free(buffers[i].block);
    }
    buffer_count = 0;
}

static void judge(size_t at, size_t count, double expected, double actual, const char *what,
                  va_list arguments) {
    if (at == count) {
        passed++;
    } else if (begin_failure()) {
        vprintf(what, arguments);
        printf(": at %zu of %zu, expected %.9g, got %.9g\n", at, count, expected, actual);
    }
}

void check_same(const void *expected, const void *actual, size_t bytes, const char *what, ...) {
    const uint8_t *a = expected, *b = actual;
    size_t at = 0;
    while (at < bytes && a[at] == b[at])
        at++;
    va_list arguments;
    va_start(arguments, what);
    judge(at, bytes, at < bytes ? a[at] : 0, at < bytes ? b[at] : 0, what, arguments);
    va_end(arguments);
}

static bool is_close(float expected, float actual, float tolerance) {
    if (!isfinite(expected))
        return isnan(expected) ? isnan(actual) : expected == actual;
    return fabsf(expected - actual) <= tolerance * fmaxf(1, fabsf(expected));
}

void check_close(const float *expected, const float *actual, size_t count, float tolerance,
                 const char *what, ...) {
    size_t at = 0;
    while (at < count && is_close(expected[at], actual[at], tolerance))
        at++;
    va_list arguments;
    va_start(arguments, what);
    judge(at, count, at < count ? expected[at] : 0, at < count ? actual[at] : 0, what, arguments);
    va_end(arguments);
}

void check_report_time(const char *kernel, double operations, uint64_t best_ns) {
    printf("%-12s %-36s %-11s %10.3f us %9.2f GOP/s\n", current_family->name, kernel,
           td_tier_name(current_tier), (double)best_ns / 1e3, operations / (double)best_ns);
}

static void run_family(bool timing, uint64_t seed) {
    for (current_tier = TD_TIER_C; current_tier <= td_tier_best(); current_tier++) {
        if (td_tier_up_to(current_tier) != current_tier)
            continue;
        random_state = seed;
        for (int turn = 0; turn < (timing ? 1 : CASES); turn++) {
            (timing ? current_family->time : current_family->compare)(current_tier);
            release_buffers();
        }
    }
}

int main(int argc, char **argv) {
    bool timing = false;
    uint64_t seed = 1;
    int first_name = 1;
    for (; first_name < argc && argv[first_name][0] == '-'; first_name++) {
        if (strcmp(argv[first_name], "--time") == 0) {
            timing = true;
        } else if (strcmp(argv[first_name], "--seed") == 0 && first_name + 1 < argc) {
            seed = strtoull(argv[++first_name], NULL, 10);
        } else {
            fputs("usage: check_kernels [--time] [--seed N] [FAMILY...]\n", stderr);
            return 2;
        }
    }
    printf("best tier on this CPU: %s\n", td_tier_name(td_tier_best()));
    for (current_family = families; current_family; current_family = current_family->next) {
        bool wanted = first_name == argc;
        for (int i = first_name; i < argc; i++)
            wanted |= strcmp(argv[i], current_family->name) == 0;
        if (wanted)
            run_family(timing, seed);
    }
    if (!timing)
        printf("%zu passed, %zu failed\n", passed, failed);
    return failed || !(timing || passed) ? EXIT_FAILURE : EXIT_SUCCESS;
}
