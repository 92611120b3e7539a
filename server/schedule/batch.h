/* What a worker does with a batch: decode, run and encode, outside the scheduler's lock. */
#ifndef TD_SERVER_SCHEDULE_BATCH_H
#define TD_SERVER_SCHEDULE_BATCH_H

#include "server/schedule/budget.h"
#include "server/schedule/queue.h"

/* Afterwards each task has failed, is done, or has more to do, which td_queue_return tells apart.
 * May raise `batch->cost` to what was really run. Requests hold `budget`, and sequences
 * `state_budget`. */
void td_batch_work(td_batch *batch, td_run_space *space, td_budget *budget,
                   td_budget *state_budget);

#endif
