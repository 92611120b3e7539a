/* Queues and the dispatcher, with no socket, no model and a clock that the tests move. The test
 * plays the worker; only the last uses real ones. Tasks are named by letters. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/numeric.h"
#include "server/schedule/batch.h"
#include "server/schedule/dispatcher.h"
#include "server/schedule/parent_runner.h"
#include "server/schedule/scheduler.h"

#define MS UINT64_C(1000000)

enum { MAX_COST = 4, TOKEN_BUDGET = 256, BUDGET_BYTES = 1000, MIB = 1 << 20 };

typedef struct fake_task {
    td_task task;
    td_status decoding, running, encoding; /* What each will give. */
    size_t reply_bytes, taken_bytes;       /* Encoding really allocates the second. */
    bool ignores_stop;                     /* Its run is over before it looks. */
    int encodings, finishings;
} fake_task;

typedef struct fake_model {
    td_queue queue;
    td_runner runner;
    td_statistics statistics;
} fake_model;

static struct {
    uint64_t now_ns;
    td_dispatcher dispatcher;
    td_budget budget, state_budget;
    td_pool pool;
    fake_model models[2];
    fake_task tasks[26];
} world;

static fake_task *fake_of(const td_task *task) {
    return TD_CONTAINER(task, fake_task, task);
}

static fake_task *fake(char name) {
    return &world.tasks[name - 'a'];
}

static td_status status_of(char name) {
    return fake(name)->task.error.status;
}

static td_status decode(td_task *task) {
    return fake_of(task)->decoding;
}

static td_status encode(td_task *task) {
    fake_of(task)->encodings++;
    if (fake_of(task)->taken_bytes) {
        void *reply = td_alloc_padded(fake_of(task)->taken_bytes);
        if (!reply)
            return td_fail_memory(&task->error);
        free(reply);
        fake_of(task)->reply_bytes = fake_of(task)->taken_bytes;
    }
    return fake_of(task)->encoding;
}

static size_t count_bytes(const td_task *task) {
    return fake_of(task)->encodings ? fake_of(task)->reply_bytes : 0;
}

static void finished(td_task *task) {
    fake_of(task)->finishings++;
}

static td_run_size run(const td_runner *runner, td_task_list *tasks, td_run_space *space) {
    (void)runner, (void)space;
    size_t cost = 0;
    for (td_task *task = TAILQ_FIRST(tasks); task; task = TAILQ_NEXT(task, link)) {
        bool is_stopped = task->batch->is_stopped && !fake_of(task)->ignores_stop;
        task->error.status = is_stopped ? TD_CANCELLED : fake_of(task)->running;
        task->cost_done += task->slice;
        cost += task->slice;
    }
    return (td_run_size){cost, cost};
}

static bool merges_unless_second_signature(const td_runner *runner, int signature) {
    (void)runner;
    return signature != 1;
}

/* Gives both models these settings, and a bound where they have none. */
static void start(td_queue_settings settings) {
    settings.max_queue_size = settings.max_queue_size ? settings.max_queue_size : 100;
    settings.max_sequences = settings.max_sequences ? settings.max_sequences : 100;
    world.now_ns = 1000 * MS;
    world.budget.limit = BUDGET_BYTES;
    td_dispatcher_init(&world.dispatcher);
    for (fake_model *model = world.models; model < world.models + 2; model++) {
        td_error error;
        assert_int_equal(td_statistics_init(&model->statistics, MAX_COST, &world.pool, &error),
                         TD_OK);
        td_queue_init(&model->queue, &settings, &model->statistics);
        model->runner =
            (td_runner){.run = run, .merges = merges_unless_second_signature, .max_cost = MAX_COST};
    }
}

static int stop(void **state) {
    (void)state;
    td_queue_free(&world.models[0].queue);
    td_queue_free(&world.models[1].queue);
    td_pool_clear(&world.pool);
    memset(&world, 0, sizeof world);
    return 0;
}

static td_task *make_for(fake_model *model, char name, size_t cost) {
    static const td_task_callbacks callbacks = {decode, encode, count_bytes, finished};
    td_task *task = &fake(name)->task;
    td_task_init(task, &callbacks, &model->queue, world.now_ns);
    task->stage = TD_TASK_DECODED;
    task->runner = &model->runner;
    task->cost = task->rows = cost;
    return task;
}

static td_task *make(char name, size_t cost) {
    return make_for(world.models, name, cost);
}

enum { STARTS = 1, ENDS = 2 };

static td_task *make_step(char name, const char *id, int flags) {
    td_task *task = make(name, 1);
    task->step = (td_sequence_step){id, .starts = flags & STARTS, .ends = flags & ENDS};
    return task;
}

/* They arrive a nanosecond apart. */
static void submit(const char *names) {
    for (; *names; names++)
        td_dispatcher_add(&world.dispatcher, &fake(*names)->task, ++world.now_ns);
}

static void expect_list(const td_task_list *list, const char *expected) {
    char names[32] = "", *at = names;
    for (const td_task *task = TAILQ_FIRST(list); task; task = TAILQ_NEXT(task, link))
        *at++ = (char)('a' + (fake_of(task) - world.tasks));
    assert_string_equal(names, expected);
}

static void expect_finished(const char *expected) {
    expect_list(&world.dispatcher.finished, expected);
    TAILQ_INIT(&world.dispatcher.finished);
}

static void expect_nothing_until(uint64_t expected_ns) {
    uint64_t due_ns;
    assert_null(td_dispatcher_choose(&world.dispatcher, world.now_ns, &due_ns));
    assert_int_equal(due_ns, expected_ns);
}

static void take(td_batch *batch, size_t idle_workers, const char *expected) {
    uint64_t due_ns;
    td_queue *queue = td_dispatcher_choose(&world.dispatcher, world.now_ns, &due_ns);
    assert_non_null(queue);
    td_dispatcher_take(&world.dispatcher, queue, idle_workers, world.now_ns, batch);
    expect_list(&batch->tasks, expected);
}

static void work(td_batch *batch, uint64_t spent_ns) {
    td_batch_work(batch, &(td_run_space){0}, &world.budget, &world.state_budget);
    td_dispatcher_return(&world.dispatcher, batch, spent_ns, world.now_ns += spent_ns);
}

/* A lone worker's next batch, which takes a millisecond. */
static void serve(const char *expected) {
    td_batch batch;
    take(&batch, 0, expected);
    work(&batch, MS);
}

static void advance(uint64_t ns) {
    world.now_ns += ns;
    if (world.dispatcher.next_sweep_ns <= world.now_ns)
        td_dispatcher_sweep(&world.dispatcher, world.now_ns);
}

static void abandon(char name) {
    td_dispatcher_abandon(&world.dispatcher, &fake(name)->task);
}

#define TEST(name) static void name(void **state __attribute__((unused)))

TEST(batches_fill_by_cost_in_order_of_arrival) {
    start((td_queue_settings){0});
    make('a', 1), make('b', 3), make('c', 2), make('d', 3), make('e', 1);
    submit("abcde");
    serve("ab");
    serve("c");
    serve("de");
    expect_finished("abcde");
    expect_nothing_until(TD_NEVER);
    assert_int_equal(fake('a')->task.timing.batch_size, 4);
    assert_int_equal(world.models->statistics.by_rows[4].runs, 2);
}

TEST(a_preferred_size_waits_for_no_more) {
    static const size_t sizes[] = {2, 3};
    start(
        (td_queue_settings){.max_delay_us = 5000, .preferred_sizes = sizes, .preferred_count = 2});
    make('a', 1), make('b', 1), make('c', 1), make('d', 1), make('e', 1), make('f', 1);
    submit("a");
    expect_nothing_until(world.now_ns + 5 * MS);
    submit("b");
    serve("ab");
    submit("cdef");
    uint64_t last_ns = world.now_ns;
    serve("cde");
    expect_nothing_until(last_ns + 5 * MS);
    advance(5 * MS);
    serve("f");
}

TEST(a_late_task_goes_behind_the_others_of_its_priority_if_so_told) {
    start((td_queue_settings){.default_timeout_us = 1000, .delays_late = true});
    make('a', 4)->priority = 1, make('b', 4)->priority = 1, make('c', 4)->priority = 2;
    submit("a");
    advance(2 * MS);
    submit("bc");
    expect_finished("");
    serve("b");
    serve("a");
    serve("c");
    assert_int_equal(status_of('a'), TD_OK);
}

TEST(each_priority_has_its_own_size_and_timeout) {
    static const td_queue_policy urgent = {1, .timeout_us = 1000, .max_size = 1};
    start((td_queue_settings){
        .priority_levels = 3, .max_level_size = 2, .policies = &urgent, .policy_count = 1});
    const uint64_t priorities[] = {1, 1, 2, 2, 2, 3};
    for (int i = 0; i < 6; i++)
        make((char)('a' + i), 1)->priority = priorities[i];
    submit("abcdef");
    expect_finished("be");
    assert_int_equal(status_of('e'), TD_UNAVAILABLE);
    advance(2 * MS);
    expect_finished("a");
    assert_int_equal(status_of('a'), TD_DEADLINE);
    serve("cdf");
}

TEST(no_more_batches_run_at_once_than_there_are_instances) {
    start((td_queue_settings){.max_running = 2});
    make('a', 4), make('b', 4), make('c', 4);
    submit("abc");
    td_batch first, second;
    take(&first, 3, "a");
    take(&second, 2, "b");
    expect_nothing_until(TD_NEVER);
    work(&second, MS);
    serve("c");
    work(&first, MS);
}

/* Has children 'b' and 'c' in the second model, and fails as soon as the first does. */
static bool advance_parent(td_task *task) {
    td_task *b = &fake('b')->task, *c = &fake('c')->task;
    if (!b->callbacks) {
        make_for(&world.models[1], 'b', 4), make_for(&world.models[1], 'c', 4);
        TAILQ_INSERT_TAIL(&task->family.born, b, link);
        TAILQ_INSERT_TAIL(&task->family.born, c, link);
    }
    task->error.status = b->family.has_returned ? b->error.status : TD_OK;
    return b->family.has_returned && c->family.has_returned;
}

/* Leaves each of its children with a worker. */
static void start_parent(td_batch *b, td_batch *c) {
    start((td_queue_settings){0});
    td_parent_runner_init(&world.models->runner);
    make('a', 1)->family.advance = advance_parent;
    submit("a");
    serve("a");
    if (b) {
        take(b, 0, "b");
        take(c, 0, "c");
    }
}

TEST(a_parent_keeps_no_worker_while_its_children_run) {
    td_batch b, c;
    start_parent(&b, &c);
    expect_nothing_until(TD_NEVER);
    work(&c, MS);
    serve("a");
    expect_nothing_until(TD_NEVER);
    work(&b, MS);
    expect_finished("");
    serve("a");
    expect_finished("a");
    assert_int_equal(fake('a')->encodings, 1);
}

TEST(a_parent_that_fails_outlasts_its_children) {
    td_batch b, c;
    start_parent(&b, &c);
    fake('b')->running = TD_INVALID;
    work(&b, MS);
    serve("a");
    expect_finished("");
    assert_true(c.is_stopped);
    work(&c, MS);
    expect_finished("a");
    assert_int_equal(status_of('a'), TD_INVALID);
}

TEST(cancelling_a_parent_drops_its_children) {
    start_parent(NULL, NULL);
    td_dispatcher_cancel(&world.dispatcher, &fake('a')->task);
    advance(100 * MS);
    advance(MS);
    expect_finished("a");
    assert_int_equal(status_of('a'), TD_CANCELLED);
    assert_int_equal(status_of('c'), TD_CANCELLED);
}

TEST(shutting_down_ends_a_parent_and_its_children) {
    start_parent(NULL, NULL);
    td_dispatcher_refuse_all(&world.dispatcher);
    expect_finished("a");
    assert_int_equal(status_of('c'), TD_UNAVAILABLE);
}

TEST(a_batch_has_one_signature_and_one_runner) {
    start((td_queue_settings){0});
    make('a', 1), make('b', 1)->signature = 2, make('c', 1)->signature = 2;
    fake('c')->task.runner = &world.models[1].runner;
    submit("abc");
    serve("a");
    serve("b");
    serve("c");
}

TEST(idle_workers_get_a_share) {
    start((td_queue_settings){0});
    make('a', 1), make('b', 1), make('c', 1), make('d', 1);
    submit("abcd");
    td_batch batch;
    take(&batch, 1, "ab");
    work(&batch, MS);
}

TEST(the_most_urgent_go_first_and_the_unmarked_last) {
    start((td_queue_settings){0});
    const uint64_t priorities[] = {0, UINT64_MAX - 1, 2, UINT64_MAX - 2, 1, 2};
    for (int i = 0; i < 6; i++)
        make((char)('a' + i), 1)->priority = priorities[i];
    submit("abcdef");
    serve("ecfd");
    serve("ba");
}

TEST(a_priority_beyond_the_levels_is_the_default) {
    start((td_queue_settings){.priority_levels = 3, .default_priority = 2});
    make('a', 1)->priority = 3, make('b', 1)->priority = 9, make('c', 1),
              make('d', 1)->priority = 1;
    submit("abcd");
    serve("dbca");
}

TEST(a_delay_ends_when_the_oldest_has_waited_or_the_batch_is_full) {
    start((td_queue_settings){.max_delay_us = 5000});
    make('a', 1), make('b', 1)->priority = 1, make('c', 3), make('d', 1);
    submit("a");
    uint64_t due_ns = world.now_ns + 5 * MS;
    advance(3 * MS);
    submit("b");
    expect_nothing_until(due_ns);
    world.now_ns = due_ns;
    serve("ba");
    submit("cd");
    serve("cd");
}

TEST(the_longest_times_do_not_wrap_round) {
    start((td_queue_settings){.max_delay_us = UINT64_MAX, .default_timeout_us = UINT64_MAX});
    make('a', 1), make('b', 1)->timeout_us = UINT64_MAX / 1000 + 1;
    submit("ab");
    advance(1000000 * MS);
    expect_finished("");
    assert_null(td_dispatcher_choose(&world.dispatcher, world.now_ns, &(uint64_t){0}));
}

TEST(a_task_times_out_by_its_own_time_or_else_the_models) {
    start((td_queue_settings){.default_timeout_us = 10000});
    make('a', 1), make('b', 1)->timeout_us = 2000, make('c', 1)->timeout_us = 50000;
    submit("abc");
    advance(2 * MS - 2);
    expect_finished("");
    advance(1);
    expect_finished("b");
    world.now_ns += 10 * MS; /* With no sweep, the worker finds out. */
    serve("c");
    expect_finished("ac");
    assert_int_equal(status_of('a'), TD_DEADLINE);
    assert_int_equal(status_of('b'), TD_DEADLINE);
    assert_int_equal(status_of('c'), TD_OK);
}

TEST(a_long_task_runs_in_slices_and_gives_way) {
    start((td_queue_settings){0});
    make('a', 10)->timeout_us = 500, make('b', 1)->priority = 1, make('c', 1);
    submit("ac");
    serve("a");
    submit("b");
    serve("b");
    serve("a");
    assert_int_equal(fake('a')->task.cost_done, 8);
    assert_int_equal(fake('a')->encodings, 0);
    serve("a");
    serve("c");
    expect_finished("bac");
    assert_int_equal(status_of('a'), TD_OK); /* It began in time. */
    assert_int_equal(fake('a')->encodings, 1);
}

/* The first model's costs are then tokens. */
static void start_text(void) {
    start((td_queue_settings){0});
    world.models->runner.max_cost = TOKEN_BUDGET;
    world.models->runner.favours_short = true;
}

TEST(texts_are_packed_up_to_the_budget_with_the_shortest_first) {
    start_text();
    make('a', 120), make('b', 70), make('c', 100), make('d', 80), make('e', 120);
    submit("abcde");
    serve("bdc");
    serve("ae");
}

TEST(a_query_shares_no_batch_with_a_long_text) {
    start_text();
    make('a', 8), make('b', 200), make('c', 12);
    submit("abc");
    serve("ac");
    expect_finished("ac");
    serve("b");
}

TEST(a_query_waits_for_no_later_text_to_be_tokenised) {
    start_text();
    make('a', 8), make('b', 5000)->stage = TD_TASK_UNREAD, make('c', 8);
    submit("ab");
    serve("a");
    submit("c");
    serve("b"); /* It came before this one. */
    serve("c");
    assert_int_equal(fake('b')->task.cost_done, 0);
}

TEST(long_requests_take_turns_and_a_query_goes_next) {
    start_text();
    const char *bulk = "abcdefghijklmnop";
    for (const char *name = bulk; *name; name++)
        make(*name, (size_t)2000 * 100);
    submit(bulk);
    for (int turn = 0; turn < 100; turn++) {
        serve((char[]){bulk[turn % 16], '\0'});
        make('q', 8);
        submit("q");
        serve("q");
        expect_finished("q");
    }
    assert_int_equal(fake('p')->task.cost_done, 6 * TOKEN_BUDGET);
}

TEST(endless_queries_do_not_starve_a_long_text) {
    start_text();
    make('a', TOKEN_BUDGET);
    submit("a");
    size_t passed = 0;
    for (; !fake('a')->encodings; passed += 32) {
        assert_true(passed <= (size_t)64 * TOKEN_BUDGET);
        make('q', 32);
        submit("q");
        td_batch batch;
        td_dispatcher_take(&world.dispatcher, &world.models->queue, 0, world.now_ns, &batch);
        work(&batch, MS);
        TAILQ_INIT(&world.dispatcher.finished);
    }
    assert_true(passed > TOKEN_BUDGET);
}

TEST(priority_comes_before_length) {
    start_text();
    make('a', 8), make('b', TOKEN_BUDGET)->priority = 1;
    submit("ab");
    serve("b");
    serve("a");
}

TEST(tensors_run_between_the_slices_of_texts) {
    start_text();
    make('a', (size_t)10 * TOKEN_BUDGET), make('b', 1)->runner = &world.models[1].runner;
    submit("a");
    serve("a");
    submit("b");
    serve("b");
    serve("a");
}

TEST(slow_work_that_does_not_merge_runs_in_thin_slices) {
    start((td_queue_settings){0});
    make('a', 10)->signature = 1;
    submit("a");
    td_batch batch;
    take(&batch, 0, "a");
    work(&batch, MAX_COST * 20 * MS);
    take(&batch, 0, "a");
    assert_int_equal(batch.cost, 2);
    work(&batch, MS);
}

TEST(an_unread_task_is_decoded_alone_and_then_takes_its_place) {
    start((td_queue_settings){0});
    make('a', 1), make('b', 1)->priority = 1, make('c', 1), make('d', 1)->runner = NULL;
    fake('b')->task.stage = fake('c')->task.stage = fake('d')->task.stage = TD_TASK_UNREAD;
    fake('c')->decoding = TD_INVALID;
    submit("abcd");
    serve("b");
    serve("c");
    serve("d");
    expect_finished("cd");
    serve("ba");
    assert_int_equal(status_of('c'), TD_INVALID);
    assert_int_equal(status_of('d'), TD_OK);
}

TEST(each_task_of_a_batch_fails_alone_and_is_counted_by_its_reason) {
    start((td_queue_settings){0});
    make('a', 1)->stage = TD_TASK_DESCRIBED, make('b', 1), make('c', 1), make('d', 1);
    fake('a')->decoding = fake('b')->running = TD_INVALID;
    fake('c')->reply_bytes = BUDGET_BYTES + 1;
    submit("abcd");
    serve("abcd");
    for (const char *name = "abcd"; *name; name++)
        td_task_count(&fake(*name)->task);
    assert_int_equal(status_of('c'), TD_OVER_LIMIT);
    const uint64_t expected[TD_OUTCOME_COUNT] = {
        [TD_OUTCOME_SUCCEEDED] = 1, [TD_OUTCOME_BACKEND] = 1, [TD_OUTCOME_OTHER] = 2};
    assert_memory_equal(world.models->statistics.requests, expected, sizeof expected);
}

TEST(a_cancelled_task_is_dropped_after_a_moment_or_between_slices) {
    start((td_queue_settings){0});
    make('a', 10), make('b', 1);
    submit("ab");
    td_batch batch;
    take(&batch, 0, "a");
    td_dispatcher_cancel(&world.dispatcher, &fake('a')->task);
    td_dispatcher_cancel(&world.dispatcher, &fake('b')->task);
    advance(19 * MS);
    expect_finished("");
    work(&batch, 2 * MS);
    advance(0);
    expect_finished("ab");
    assert_int_equal(status_of('a'), TD_CANCELLED);
    assert_int_equal(status_of('b'), TD_CANCELLED);
}

TEST(a_full_queue_takes_only_what_was_admitted) {
    start((td_queue_settings){.max_queue_size = 2});
    make('a', 1), make('b', 1), make('c', 1), make('d', 1)->is_admitted = true, make('e', 1);
    submit("abcd");
    expect_finished("c");
    assert_int_equal(status_of('c'), TD_UNAVAILABLE);
    serve("abd");
    submit("e");
    serve("e");
}

TEST(a_slow_model_does_not_starve_a_quick_one) {
    start((td_queue_settings){0});
    make('a', MAX_COST), make('b', MAX_COST);
    for (const char *name = "xyz"; *name; name++)
        make_for(&world.models[1], *name, MAX_COST);
    submit("abxyz");
    td_batch batch;
    take(&batch, 0, "a");
    work(&batch, 100 * MS);
    serve("x");
    serve("y");
    serve("z");
    serve("b");
}

TEST(steps_run_one_at_a_time_in_order_whatever_their_priority) {
    start((td_queue_settings){.is_stateful = true});
    make_step('a', "7", STARTS), make_step('b', "7", 0)->priority = 2;
    make_step('c', "7", ENDS)->priority = 1, make_step('d', "7", 0);
    make_step('x', "7", STARTS)->step.id_is_string = true;
    submit("abcdx");
    td_batch batch;
    take(&batch, 0, "ax");
    expect_nothing_until(TD_NEVER);
    work(&batch, MS);
    serve("b");
    serve("c");
    expect_finished("axbcd");
    assert_true(fake('d')->task.lacks_sequence);
    assert_int_equal(world.models->queue.sequences.count, 1);
    assert_int_equal(world.models->queue.length, 0);
}

TEST(no_step_passes_one_that_is_unread) {
    start((td_queue_settings){.is_stateful = true});
    make_step('a', "s", STARTS)->stage = TD_TASK_UNREAD, make_step('b', "s", 0);
    submit("ab");
    td_batch batch;
    take(&batch, 1, "a");
    expect_nothing_until(TD_NEVER);
    work(&batch, MS);
    serve("b");
    serve("a");
    serve("b");
    assert_int_equal(status_of('b'), TD_OK);
}

TEST(a_first_step_that_fails_opens_nothing) {
    start((td_queue_settings){.is_stateful = true});
    make_step('a', "s", STARTS)->timeout_us = 1000, make_step('b', "s", 0), make_step('c', "s", 0);
    submit("ab");
    advance(MS);
    submit("c");
    expect_finished("abc");
    assert_int_equal(status_of('b'), TD_INVALID);
    assert_int_equal(status_of('c'), TD_INVALID);
    assert_int_equal(world.models->queue.sequences.count, 0);
}

TEST(a_last_step_that_fails_ends_nothing) {
    start((td_queue_settings){.is_stateful = true});
    make_step('a', "s", STARTS), make_step('b', "s", ENDS)->timeout_us = 1000;
    make_step('c', "s", ENDS), make_step('d', "s", ENDS);
    fake('c')->encoding = TD_NO_MEMORY;
    submit("a");
    serve("a");
    submit("b");
    advance(MS);
    submit("cd");
    serve("c");
    serve("d");
    assert_int_equal(status_of('b'), TD_DEADLINE);
    assert_int_equal(status_of('d'), TD_OK);
    assert_int_equal(world.models->queue.sequences.count, 0);
}

TEST(an_idle_sequence_expires_and_makes_room) {
    start((td_queue_settings){.is_stateful = true, .max_sequences = 1, .sequence_idle_us = 5000});
    make_step('a', "s", STARTS), make_step('b', "t", STARTS), make_step('c', "t", STARTS);
    submit("a");
    serve("a");
    submit("b");
    assert_int_equal(status_of('b'), TD_UNAVAILABLE);
    advance(5 * MS);
    submit("c");
    serve("c");
}

TEST(shutting_down_refuses_all_but_the_run_in_hand) {
    start((td_queue_settings){.is_stateful = true});
    make_step('a', "s", STARTS), make_step('b', "s", 0), make('c', MAX_COST);
    make('d', 1)->stage = TD_TASK_UNREAD, make('e', 1);
    fake('a')->ignores_stop = true;
    submit("abc");
    td_batch batch;
    take(&batch, 0, "a");
    submit("d");
    td_dispatcher_refuse_all(&world.dispatcher);
    submit("e");
    work(&batch, MS);
    expect_finished("dceab");
    assert_int_equal(status_of('a'), TD_OK);
    for (const char *name = "bcde"; *name; name++)
        assert_int_equal(status_of(*name), TD_UNAVAILABLE);
    expect_nothing_until(TD_NEVER);
}

TEST(a_run_stops_as_soon_as_all_its_clients_have_gone) {
    start((td_queue_settings){0});
    make('a', 1), make('b', 1);
    submit("ab");
    td_batch batch;
    take(&batch, 0, "ab");
    td_dispatcher_cancel(&world.dispatcher, &fake('b')->task); /* It may still be listening. */
    abandon('a'), abandon('a');
    assert_false(batch.is_stopped);
    abandon('b');
    assert_true(batch.is_stopped);
    work(&batch, MS);
    expect_finished("ab");
    assert_int_equal(status_of('a'), TD_CANCELLED);
    assert_int_equal(status_of('b'), TD_CANCELLED);
}

TEST(an_overdue_batch_that_one_has_left_stops_and_the_others_run_alone) {
    start((td_queue_settings){0});
    world.models->runner.unit_ns = MS;
    make('a', 1), make('b', 1), make('c', 1);
    submit("abc");
    td_batch batch;
    take(&batch, 0, "abc");
    abandon('b');
    advance(4 * (3 * MS) + 19 * MS);
    assert_false(batch.is_stopped);
    advance(MS);
    assert_true(batch.is_stopped);
    work(&batch, 0);
    expect_finished("b");
    serve("a");
    serve("c");
    expect_finished("ac");
    assert_int_equal(status_of('a'), TD_OK);
    assert_int_equal(fake('c')->encodings, 1);
}

TEST(only_a_task_that_overruns_alone_is_blamed) {
    start((td_queue_settings){.run_timeout_us = 100000});
    make('a', 1), make('b', 1);
    submit("ab");
    for (const char *const *names = (const char *[]){"ab", "a", NULL}; *names; names++) {
        td_batch batch;
        take(&batch, 0, *names);
        advance(100 * MS - 1);
        assert_false(batch.is_stopped);
        advance(1);
        work(&batch, 0);
    }
    serve("b");
    expect_finished("ab");
    assert_int_equal(status_of('a'), TD_DEADLINE);
    assert_int_equal(status_of('b'), TD_OK);
}

TEST(slices_share_one_run_timeout) {
    start((td_queue_settings){.run_timeout_us = 100000});
    make('a', 10);
    submit("a");
    serve("a");
    fake('a')->task.timing.infer = 60 * MS;
    td_batch batch;
    take(&batch, 0, "a");
    advance(40 * MS);
    work(&batch, 0);
    assert_int_equal(status_of('a'), TD_DEADLINE);
}

TEST(a_step_behind_a_running_one_times_out_on_time) {
    start((td_queue_settings){.is_stateful = true});
    make_step('a', "s", STARTS), make_step('b', "s", 0)->timeout_us = 9000;
    make_step('c', "s", 0)->timeout_us = 5000, make_step('d', "s", 0);
    submit("abcd");
    td_batch batch;
    take(&batch, 0, "a");
    advance(5 * MS);
    expect_finished("c");
    advance(4 * MS);
    expect_finished("b");
    work(&batch, MS);
    serve("d");
    assert_int_equal(status_of('b'), TD_DEADLINE);
    assert_int_equal(status_of('d'), TD_OK);
    assert_int_equal(world.models->queue.length, 0);
}

TEST(memory_is_refused_before_it_is_taken) {
    start((td_queue_settings){0});
    world.budget.limit = 8 * MIB;
    make('a', 1), make('b', 1), make('c', 1);
    fake('a')->taken_bytes = 9 * MIB, fake('b')->taken_bytes = fake('c')->taken_bytes = 5 * MIB;
    submit("abc");
    serve("abc");
    assert_int_equal(status_of('a'), TD_OVER_LIMIT);
    assert_int_equal(status_of('b'), TD_OK);
    assert_int_equal(status_of('c'), TD_UNAVAILABLE);
    assert_int_equal(fake('a')->reply_bytes + fake('c')->reply_bytes, 0);
    assert_int_equal(world.budget.used, 5 * MIB);
}

TEST(real_workers_hand_every_task_back_once) {
    start((td_queue_settings){0});
    uv_loop_t loop;
    td_scheduler *scheduler;
    td_error error;
    assert_int_equal(uv_loop_init(&loop), 0);
    td_scheduler_settings pool = {3, 1, &world.budget, &world.state_budget, SIZE_MAX};
    assert_int_equal(td_scheduler_start(&loop, &pool, &scheduler, &error), TD_OK);
    for (size_t i = 0; i < TD_COUNT_OF(world.tasks); i++)
        td_scheduler_submit(scheduler, make_for(&world.models[i % 2], (char)('a' + i), i + 1));
    while (!td_scheduler_is_idle(scheduler))
        uv_run(&loop, UV_RUN_ONCE);
    td_scheduler_stop(scheduler);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);
    for (size_t i = 0; i < TD_COUNT_OF(world.tasks); i++) {
        assert_int_equal(world.tasks[i].task.cost_done, i + 1);
        assert_int_equal(world.tasks[i].encodings, 1);
        assert_int_equal(world.tasks[i].finishings, 1);
    }
}

static bool is_tiny_unless_second_signature(const td_runner *runner, const td_task *task) {
    return merges_unless_second_signature(runner, task->signature);
}

static void only_a_tiny_task_that_passes_nobody_runs_in_place(void **state) {
    (void)state;
    start((td_queue_settings){0});
    td_runner *runner = &world.models[0].runner;
    td_task *task = make('a', 1);
    const td_batch batch = {.runner = runner, .cost = 10};
    td_batch_note_time(&batch, 10000);
    assert_false(td_dispatcher_is_quicker_in_place(&world.dispatcher, task));
    runner->is_tiny = is_tiny_unless_second_signature;
    assert_true(td_dispatcher_is_quicker_in_place(&world.dispatcher, task));
    task->signature = 1;
    assert_false(td_dispatcher_is_quicker_in_place(&world.dispatcher, task));
    task->signature = 0;
    td_batch_note_time(&batch, MS); /* An interruption. */
    assert_true(td_dispatcher_is_quicker_in_place(&world.dispatcher, task));
    for (int i = 0; i < 8; i++)
        td_batch_note_time(&batch, MS);
    assert_false(td_dispatcher_is_quicker_in_place(&world.dispatcher, task));
    td_batch_note_time(&batch, 10000);
    assert_true(td_dispatcher_is_quicker_in_place(&world.dispatcher, task));
    world.models[0].queue.settings.max_delay_us = 1;
    assert_false(td_dispatcher_is_quicker_in_place(&world.dispatcher, task));
    world.models[0].queue.settings.max_delay_us = 0;
    make_for(&world.models[1], 'b', 1);
    submit("b");
    assert_false(td_dispatcher_is_quicker_in_place(&world.dispatcher, task));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(batches_fill_by_cost_in_order_of_arrival, stop),
        cmocka_unit_test_teardown(a_batch_has_one_signature_and_one_runner, stop),
        cmocka_unit_test_teardown(idle_workers_get_a_share, stop),
        cmocka_unit_test_teardown(the_most_urgent_go_first_and_the_unmarked_last, stop),
        cmocka_unit_test_teardown(a_priority_beyond_the_levels_is_the_default, stop),
        cmocka_unit_test_teardown(a_delay_ends_when_the_oldest_has_waited_or_the_batch_is_full,
                                  stop),
        cmocka_unit_test_teardown(a_preferred_size_waits_for_no_more, stop),
        cmocka_unit_test_teardown(a_late_task_goes_behind_the_others_of_its_priority_if_so_told,
                                  stop),
        cmocka_unit_test_teardown(each_priority_has_its_own_size_and_timeout, stop),
        cmocka_unit_test_teardown(no_more_batches_run_at_once_than_there_are_instances, stop),
        cmocka_unit_test_teardown(a_parent_keeps_no_worker_while_its_children_run, stop),
        cmocka_unit_test_teardown(a_parent_that_fails_outlasts_its_children, stop),
        cmocka_unit_test_teardown(cancelling_a_parent_drops_its_children, stop),
        cmocka_unit_test_teardown(shutting_down_ends_a_parent_and_its_children, stop),
        cmocka_unit_test_teardown(the_longest_times_do_not_wrap_round, stop),
        cmocka_unit_test_teardown(a_task_times_out_by_its_own_time_or_else_the_models, stop),
        cmocka_unit_test_teardown(a_long_task_runs_in_slices_and_gives_way, stop),
        cmocka_unit_test_teardown(texts_are_packed_up_to_the_budget_with_the_shortest_first, stop),
        cmocka_unit_test_teardown(a_query_shares_no_batch_with_a_long_text, stop),
        cmocka_unit_test_teardown(a_query_waits_for_no_later_text_to_be_tokenised, stop),
        cmocka_unit_test_teardown(long_requests_take_turns_and_a_query_goes_next, stop),
        cmocka_unit_test_teardown(endless_queries_do_not_starve_a_long_text, stop),
        cmocka_unit_test_teardown(priority_comes_before_length, stop),
        cmocka_unit_test_teardown(tensors_run_between_the_slices_of_texts, stop),
        cmocka_unit_test_teardown(slow_work_that_does_not_merge_runs_in_thin_slices, stop),
        cmocka_unit_test_teardown(an_unread_task_is_decoded_alone_and_then_takes_its_place, stop),
        cmocka_unit_test_teardown(each_task_of_a_batch_fails_alone_and_is_counted_by_its_reason,
                                  stop),
        cmocka_unit_test_teardown(a_cancelled_task_is_dropped_after_a_moment_or_between_slices,
                                  stop),
        cmocka_unit_test_teardown(a_full_queue_takes_only_what_was_admitted, stop),
        cmocka_unit_test_teardown(a_slow_model_does_not_starve_a_quick_one, stop),
        cmocka_unit_test_teardown(steps_run_one_at_a_time_in_order_whatever_their_priority, stop),
        cmocka_unit_test_teardown(no_step_passes_one_that_is_unread, stop),
        cmocka_unit_test_teardown(a_first_step_that_fails_opens_nothing, stop),
        cmocka_unit_test_teardown(a_last_step_that_fails_ends_nothing, stop),
        cmocka_unit_test_teardown(an_idle_sequence_expires_and_makes_room, stop),
        cmocka_unit_test_teardown(shutting_down_refuses_all_but_the_run_in_hand, stop),
        cmocka_unit_test_teardown(a_run_stops_as_soon_as_all_its_clients_have_gone, stop),
        cmocka_unit_test_teardown(an_overdue_batch_that_one_has_left_stops_and_the_others_run_alone,
                                  stop),
        cmocka_unit_test_teardown(only_a_task_that_overruns_alone_is_blamed, stop),
        cmocka_unit_test_teardown(slices_share_one_run_timeout, stop),
        cmocka_unit_test_teardown(a_step_behind_a_running_one_times_out_on_time, stop),
        cmocka_unit_test_teardown(memory_is_refused_before_it_is_taken, stop),
        cmocka_unit_test_teardown(real_workers_hand_every_task_back_once, stop),
        cmocka_unit_test_teardown(only_a_tiny_task_that_passes_nobody_runs_in_place, stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
