/* What a worker does with a batch: decode, run and encode, outside the scheduler's lock. */
#ifndef TD_SERVER_SCHEDULE_BATCH_H
#define TD_SERVER_SCHEDULE_BATCH_H

#include "server/schedule/budget.h"
#include "server/schedule/queue.h"

/* Makes a batch of those at the front of `tasks` that can share one. They are decoded, cost 1 each,
 * and are in no queue. */
void td_batch_gather(td_batch *batch, td_task_list *tasks);

/* Afterwards each task has failed, is done, or has more to do, which td_queue_return tells apart.
 * May raise `batch->cost` to what was really run. Requests hold `budget`, and sequences
 * `state_budget`. */
void td_batch_work(td_batch *batch, td_run_space *space, td_budget *budget,
                   td_budget *state_budget);

#endif
