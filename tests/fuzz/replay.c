/* usage: replay [--fail-allocations] TARGET FILE...
 *
 * Runs each file in each of the target's variants, and prints "ANSWERS ALLOCATIONS FILE". With the
 * flag it runs the first variant only, and then again with the Nth allocation failing, for every N:
 * once alone, and once with all that follow. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "tests/fuzz/allocator.h"
#include "tests/fuzz/fuzz.h"

/* Whatever does not report the shortage must give the usual answers. */
static void fail_each_allocation(const fuzz_target *target, td_string input, uint64_t count,
                                 const fuzz_outcome *usual) {
    for (uint64_t trial = 0; trial < 2 * count; trial++) {
        *allocator = (allocator_faults){0, trial / 2, trial % 2 ? UINT64_MAX : trial / 2 + 1};
        fuzz_outcome outcome = {0};
        target->run(input, 0, &outcome);
        allocator->end = 0;
        if (!outcome.ran_out_of_memory && outcome.digest != usual->digest) {
            fprintf(stderr, "allocation %" PRIu64 " failed, ", trial / 2);
            fuzz_fail("a shortage is reported, or changes nothing", __FILE__, __LINE__);
        }
    }
}

static void replay(const fuzz_target *target, td_string input, bool fails_allocations) {
    fuzz_outcome usual = {0};
    allocator->count = 0;
    target->run(input, 0, &usual);
    uint64_t count = allocator->count;
    FUZZ_REQUIRE(!usual.ran_out_of_memory);
    if (fails_allocations)
        fail_each_allocation(target, input, count, &usual);
    for (unsigned variant = 0; !fails_allocations && variant < target->variants; variant++)
        usual.answers += fuzz_try(target, input, variant).answers;
    printf("%zu %" PRIu64 " ", usual.answers, count);
}

int main(int argc, char **argv) {
    bool fails_allocations = argc > 1 && strcmp(argv[1], "--fail-allocations") == 0;
    int first = 1 + fails_allocations;
    const fuzz_target *target = fuzz_target_named(first < argc ? argv[first] : "");
    for (int i = first + 1; i < argc; i++) {
        td_pool pool = {0};
        td_error error;
        char *data;
        size_t size;
        if (td_file_read(argv[i], 1 << 20, &pool, &data, &size, &error) != TD_OK) {
            fprintf(stderr, "%s\n", error.message);
            td_pool_clear(&pool);
            return 2;
        }
        replay(target, (td_string){data, size}, fails_allocations);
        puts(argv[i]);
        fflush(stdout);
        td_pool_clear(&pool);
    }
    return 0;
}
