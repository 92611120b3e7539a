#include "server/schedule/parent_runner.h"

static bool merges(const td_runner *runner, int signature) {
    (void)runner, (void)signature;
    return false;
}

static td_run_size run(const td_runner *runner, td_task_list *tasks, td_run_space *space) {
    (void)runner, (void)space;
    td_task *task = TAILQ_FIRST(tasks);
    bool is_done = task->family.advance(task);
    task->cost_done = is_done ? task->cost : 0;
    return (td_run_size){task->cost, is_done ? task->rows : 0};
}

void td_parent_runner_init(td_runner *runner) {
    *runner = (td_runner){.run = run, .merges = merges, .max_cost = 1};
}
