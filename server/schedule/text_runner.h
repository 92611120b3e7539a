/* The runner that packs the texts of its tasks into one run of a text model. A task costs its
 * tokens, and is sliced between texts. */
#ifndef TD_SERVER_SCHEDULE_TEXT_RUNNER_H
#define TD_SERVER_SCHEDULE_TEXT_RUNNER_H

#include "media/text/text_model.h"
#include "server/schedule/runner.h"

typedef struct td_text_runner {
    td_runner runner;
    const td_text_model *model;
} td_text_runner;

void td_text_runner_init(td_text_runner *runner, const td_text_model *model);

#endif
