/* How a batch is run. A runner also gives cost its unit, such as rows or tokens: each task names
 * its runner and says what it costs, and the queue only adds costs up. */
#ifndef TD_SERVER_SCHEDULE_RUNNER_H
#define TD_SERVER_SCHEDULE_RUNNER_H

#include "base/buffer.h"
#include "engine/run/workspace.h"
#include "server/schedule/task.h"

/* What a worker keeps from one run to the next. */
typedef struct td_run_space {
    td_workspace *workspace;
    td_budget *budget; /* In which tasks hold their outputs. */
    td_buffer scratch; /* Empty at the start of each run, with the room that it had. */
} td_run_space;

typedef struct td_run_size {
    size_t cost, rows;
} td_run_size;

typedef struct td_runner td_runner;
struct td_runner {
    /* On any number of workers at once. The tasks are decoded and share a signature. Does about
     * `slice` more of each and moves its `cost_done`, or fails it. Returns what was tried. */
    td_run_size (*run)(const td_runner *runner, td_task_list *tasks, td_run_space *space);
    /* Whether tasks share kernel calls, so that a large batch pays. */
    bool (*merges)(const td_runner *runner, int signature);
    /* If set: whether the work for this decoded task has a small bound, whatever its data. */
    bool (*is_tiny)(const td_runner *runner, const td_task *task);
    size_t max_cost; /* Of a batch. */
    /* Its tasks differ widely in cost, so short ones go first and long ones take turns. */
    bool favours_short;

    /* Its queue's. */
    size_t ready_cost;
    uint64_t unit_ns; /* What a unit of cost has lately taken; 0 before the first. */
    int quick_credit; /* Not 0 if a recent batch took less than handing its tasks over does. */
};

#endif
