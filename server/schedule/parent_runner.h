/* The runner of tasks whose work is other tasks: see td_task_family. Such a task costs 1. */
#ifndef TD_SERVER_SCHEDULE_PARENT_RUNNER_H
#define TD_SERVER_SCHEDULE_PARENT_RUNNER_H

#include "server/schedule/runner.h"

void td_parent_runner_init(td_runner *runner);

#endif
