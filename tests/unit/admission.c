/* Which large bodies are read when, with no socket and a clock that the tests move. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "server/schedule/admission.h"

#define MS UINT64_C(1000000)
#define MIB ((size_t)1 << 20)

static td_budget budget;
static td_admission admission;
static td_ticket tickets[300];
static size_t wakings;

static void wake(td_ticket *ticket) {
    (void)ticket;
    wakings++;
}

static int start(void **state) {
    (void)state;
    budget.used = wakings = 0;
    budget.limit = 64 * MIB;
    td_admission_init(&admission, &budget, wake);
    return 0;
}

static td_ticket_state ask(size_t index, size_t size) {
    tickets[index] = (td_ticket){.size = size, .expansion = 3};
    td_admission_ask(&admission, &tickets[index], 0);
    return tickets[index].state;
}

static void complete(size_t index, size_t size) {
    budget.used += tickets[index].arrived = size;
    td_admission_complete(&admission, &tickets[index]);
}

#define TEST(name) static void name(void **state __attribute__((unused)))

TEST(whole_requests_are_admitted_and_the_rest_wait_their_turn) {
    assert_int_equal(ask(0, 10 * MIB), TD_TICKET_ARRIVING);
    assert_int_equal(ask(1, 10 * MIB), TD_TICKET_ARRIVING);
    assert_int_equal(ask(2, 10 * MIB), TD_TICKET_WAITING);
    assert_int_equal(ask(3, MIB), TD_TICKET_ARRIVING);
    complete(0, 10 * MIB);
    td_admission_review(&admission, 0);
    assert_int_equal(wakings, 0); /* It has yet to be decoded. */
    budget.used = 0;
    td_admission_leave(&admission, &tickets[0]);
    assert_int_equal(ask(4, 10 * MIB), TD_TICKET_WAITING);
    assert_int_equal(tickets[2].state, TD_TICKET_ARRIVING);
    assert_int_equal(wakings, 1);
    for (size_t i = 0; i < 5; i++)
        td_admission_leave(&admission, &tickets[i]);
    assert_int_equal(admission.promised + admission.promised_to_arriving, 0);
    assert_int_equal(admission.waiting_count, 0);
}

TEST(a_body_that_falls_behind_loses_its_promise) {
    ask(0, 10 * MIB), ask(1, 10 * MIB), ask(2, 10 * MIB);
    tickets[0].arrived = 2 * MIB, tickets[1].arrived = MIB;
    td_admission_review(&admission, 499 * MS);
    assert_int_equal(tickets[2].state, TD_TICKET_WAITING);
    td_admission_review(&admission, 500 * MS);
    assert_int_equal(tickets[0].state, TD_TICKET_ARRIVING);
    assert_int_equal(tickets[1].state, TD_TICKET_SPENT);
    assert_int_equal(tickets[2].state, TD_TICKET_ARRIVING);
}

TEST(the_wait_is_bounded_in_time_and_in_number) {
    ask(0, 60 * MIB);
    complete(0, 60 * MIB);
    size_t count = 0;
    while (count < 299 && ask(count + 1, 2 * MIB) == TD_TICKET_WAITING)
        count++;
    assert_int_equal(count, 64 * MIB / 8 / (32 << 10) + 1);
    td_admission_review(&admission, 4999 * MS);
    assert_int_equal(wakings, 0);
    td_admission_review(&admission, 5000 * MS);
    assert_int_equal(wakings, count);
    assert_int_equal(tickets[1].state, TD_TICKET_REFUSED);
}

TEST(a_very_large_body_gets_in_beside_small_ones) {
    ask(0, MIB);
    assert_int_equal(ask(1, 40 * MIB), TD_TICKET_ARRIVING);
}

TEST(a_body_of_unknown_size_is_measured_once_it_is_in) {
    ask(0, 0);
    complete(0, 7 * MIB);
    assert_int_equal(admission.promised, 21 * MIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(whole_requests_are_admitted_and_the_rest_wait_their_turn, start),
        cmocka_unit_test_setup(a_body_that_falls_behind_loses_its_promise, start),
        cmocka_unit_test_setup(the_wait_is_bounded_in_time_and_in_number, start),
        cmocka_unit_test_setup(a_very_large_body_gets_in_beside_small_ones, start),
        cmocka_unit_test_setup(a_body_of_unknown_size_is_measured_once_it_is_in, start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
