/* The ceiling on memory, with a resident size that the tests set, and other threads that act at the
 * worst moment. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/heap.h"
#include "base/memory.h"
#include "base/numeric.h"

#define MIB ((size_t)1 << 20)

enum { LIMIT_MIB = 512, CEILING_MIB = 472, THREADS = 64 };

static size_t resident;
static void *(*after_reading)(void *);

static bool on_another_thread(void *(*work)(void *)) {
    pthread_t thread;
    void *result;
    assert_int_equal(pthread_create(&thread, NULL, work, &resident), 0);
    pthread_join(thread, &result);
    return result != NULL;
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name. */
ssize_t __wrap_pread(int file, void *text, size_t room, off_t offset) {
    (void)file, (void)offset;
    int size = snprintf(text, room, "0 %zu 0 0", resident / (size_t)sysconf(_SC_PAGESIZE));
    void *(*work)(void *) = after_reading;
    after_reading = NULL;
    if (work)
        assert_true(on_another_thread(work));
    return size;
}

static void *take_300_mib(void *yes) {
    td_heap_set_meter(&td_heap_ceiling);
    if (!td_heap_reserve(300 * MIB))
        return NULL;
    resident += 300 * MIB;
    td_heap_commit(NULL);
    return yes;
}

static int start(void **state) {
    (void)state;
    resident = 0;
    td_heap_set_meter(&td_heap_ceiling);
    return 0;
}

static void room_that_is_taken_during_the_check_is_not_granted_again(void **state) {
    (void)state;
    after_reading = take_300_mib;
    assert_false(td_heap_reserve(300 * MIB));
    assert_int_equal(resident, 300 * MIB);
}

static void a_thread_with_no_meter_holds_room_while_it_copies(void **state) {
    (void)state;
    td_heap_set_meter(NULL);
    assert_true(td_heap_reserve_growth(200 * MIB, 200 * MIB));
    assert_false(on_another_thread(take_300_mib));
    td_heap_commit(NULL);
    assert_true(on_another_thread(take_300_mib));
    assert_false(td_heap_reserve_growth(200 * MIB, 1));
}

static void a_swept_pool_asks_for_what_it_hands_out(void **state) {
    (void)state;
    td_pool pool = {.is_swept = true};
    assert_non_null(td_pool_alloc(&pool, 2, MIB));
    resident = (CEILING_MIB - 1) * MIB;
    assert_null(td_pool_alloc(&pool, 4, MIB));
    resident = 0;
    assert_non_null(td_pool_alloc(&pool, 4, MIB));
    assert_int_equal(pool.bytes, 6 * MIB);
    td_pool_clear(&pool);
}

static void what_all_threads_take_unasked_fits_the_margin(void **state) {
    (void)state;
    assert_true(td_heap_has_room(MIB));
    resident = LIMIT_MIB * MIB;
    size_t taken = 0;
    while (td_heap_has_room(1000))
        taken += 1000;
    assert_in_range(taken * THREADS, 1, (LIMIT_MIB - CEILING_MIB) * MIB / 4);
}

static void a_thread_with_no_meter_asks_soon_after_taking_much(void **state) {
    (void)state;
    td_heap_set_meter(NULL);
    assert_true(td_heap_has_room(MIB));
    td_pool pool = {0};
    assert_non_null(td_pool_alloc(&pool, 1, MIB));
    resident = LIMIT_MIB * MIB;
    assert_false(td_heap_has_room(1));
    td_pool_clear(&pool);
}

static void what_is_set_aside_can_make_it_critical(void **state) {
    (void)state;
    resident = CEILING_MIB * MIB;
    assert_false(td_heap_is_critical());
    td_heap_set_aside(30 << 20);
    assert_true(td_heap_is_critical());
    td_heap_set_aside(-(30 << 20));
}

/* As in a model's loop. Blocks that wandered through free heap would make all of it resident. */
static void small_blocks_that_come_and_go_stay_in_one_place(void **state) {
    (void)state;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    print_message("a sanitizer's allocator keeps freed memory\n");
    skip();
#endif
    td_heap_favour_reuse();
    void *volatile hole = malloc(MIB / 2), *volatile after = malloc(MIB / 2);
    free(hole);
    void *last = NULL;
    uintptr_t lowest = UINTPTR_MAX, highest = 0;
    for (int turn = 0; turn < 100000; turn++) {
        void *block = td_alloc_padded(4);
        if (turn > 1000) {
            lowest = TD_MIN(lowest, (uintptr_t)block);
            highest = TD_MAX(highest, (uintptr_t)block);
        }
        free(last);
        last = block;
    }
    free(last);
    free(after);
    assert_in_range(highest - lowest, 0, MIB / 8);
}

int main(void) {
    td_heap_limit(LIMIT_MIB * MIB, THREADS);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(room_that_is_taken_during_the_check_is_not_granted_again, start),
        cmocka_unit_test_setup(a_thread_with_no_meter_holds_room_while_it_copies, start),
        cmocka_unit_test_setup(a_swept_pool_asks_for_what_it_hands_out, start),
        cmocka_unit_test_setup(what_all_threads_take_unasked_fits_the_margin, start),
        cmocka_unit_test_setup(a_thread_with_no_meter_asks_soon_after_taking_much, start),
        cmocka_unit_test_setup(what_is_set_aside_can_make_it_critical, start),
        cmocka_unit_test_setup(small_blocks_that_come_and_go_stay_in_one_place, start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
