/* One request's way through an ensemble. Each step is a task of its own in its member's queue, made
 * once its inputs exist, and reads them where they lie. */
#ifndef TD_SERVER_ROUTES_ENSEMBLE_RUN_H
#define TD_SERVER_ROUTES_ENSEMBLE_RUN_H

#include "server/routes/request_task.h"

typedef struct td_ensemble_run td_ensemble_run;

/* The `advance` of a td_request_task. It makes the run, and leaves it in `steps`. */
bool td_ensemble_run_advance(td_task *task);

/* On the loop, once the task is over. Both take NULL. The first adds each step to its member's
 * statistics. */
void td_ensemble_run_count(td_ensemble_run *run);
void td_ensemble_run_free(td_ensemble_run *run, td_budget *budget);

#endif
