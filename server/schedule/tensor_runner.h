/* The runner that gives each task's tensors to the engine as a job. A task costs its rows. */
#ifndef TD_SERVER_SCHEDULE_TENSOR_RUNNER_H
#define TD_SERVER_SCHEDULE_TENSOR_RUNNER_H

#include "engine/run/model.h"
#include "server/schedule/runner.h"
#include "server/schedule/supply.h"

typedef struct td_tensor_runner {
    td_runner runner;
    td_model *model;
    const td_supply *supplies; /* By the default signature's inputs, or NULL. */
} td_tensor_runner;

void td_tensor_runner_init(td_tensor_runner *runner, td_model *model, size_t max_rows);

#endif
